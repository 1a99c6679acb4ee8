"""Reading and writing the cells of one Variable, by any key that xarray accepts.

xarray indexes dims one at a time, or pairs them up by name. NumPy's rules differ from that, and
xarray's translation between the two reads the positions. Here xarray still checks the key and names
the dims of the result, with zeros for traced positions; `_select` then makes JAX's key.
"""

import operator
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from xjax._base.errors import dynamic_size, untraceable
from xjax._base.types import Dims, PyTree, T
from xjax._boundary.walk import contains
from xjax._jax.arrays import as_jax_operand, is_jax, is_numeric, to_device, to_host
from xjax._jax.notes import Notes
from xjax._jax.tracing import is_eager, is_tracer
from xjax._kernels.floats import is_half, spread, with_wide_gradient
from xjax._kernels.framework.modes import numpy_rules
from xjax._kernels.locate import check_positions
from xjax._kernels.moves import take
from xjax._mesh.specs import may_be_cut
from xjax._routing.duck import on_raw_arrays
from xjax._routing.eager import as_one_program
from xjax._routing.numpy_api import operand
from xjax._xarray.internals import private
from xjax._xarray.parts import data_of, own_data, set_data, with_data

# Whatever xarray takes along one dim: a number, a slice, a list, or an array with or without dims.
Indexer: TypeAlias = Any


# The traced positions that need no check, each with the id of what it was looked up by.
_in_range = Notes[int]()


def known_in_range(positions: T, source: object = None) -> T:
    """`positions`, noted as checked. `source` has the labels that they were looked up by."""
    if is_tracer(positions):
        _in_range.add(positions, id(positions if source is None else source))
    return positions


def _raw(indexer: Indexer) -> Indexer:
    return indexer.data if isinstance(indexer, xr.DataArray | xr.Variable) else indexer


def source_of(indexer: Indexer) -> int:
    """A number that two traced indexers share if they come from the same array."""
    return _in_range.get(_raw(indexer)) or id(_raw(indexer))


def check_indexer(indexer: Indexer, dim: Hashable, size: int) -> None:
    """Raise for a position that is out of range."""
    if not _in_range.get(positions := _raw(indexer)):
        check_positions(positions, size, f"dim {dim!r} with ")


def on_host_if_known(indexer: Indexer) -> Indexer:
    """An indexer on the host if its values are known, else as one traced array."""
    if isinstance(indexer, xr.DataArray | xr.Variable):
        data = own_data(indexer)
        is_known = is_jax(data) and not is_tracer(data)
        return indexer.copy(deep=False, data=to_host(data)) if is_known else indexer
    if isinstance(indexer, list) and contains(indexer, is_tracer):
        return jnp.asarray(indexer)
    return to_host(indexer) if is_jax(indexer) and not is_tracer(indexer) else indexer


def is_traced(indexer: Indexer) -> bool:
    """Whether the positions of an indexer are traced."""
    return is_tracer(
        own_data(indexer) if isinstance(indexer, xr.DataArray | xr.Variable) else indexer
    )


def mask_error(dim: Hashable, subject: str) -> Exception:
    """The error for selecting by a traced boolean mask."""
    return dynamic_size(
        f"Indexing {subject} along {dim!r} with a boolean mask",
        "Keep the shape and mask instead, with obj.where(mask), or index before jit.",
    )


class _Selection(NamedTuple):
    """A key for a raw array, the dims of what it selects, and the order that xarray wants."""

    key: tuple[Indexer, ...]
    raw_dims: Dims
    dims: Dims
    masked_dims: list[Hashable]
    # Positions to take first, along axes that may be cut among devices.
    taken: dict[int, np.ndarray]


def _stand_in(indexer: Indexer) -> Indexer:
    if not is_traced(indexer):
        return indexer
    zeros = np.zeros(indexer.shape, indexer.dtype)
    return xr.Variable(indexer.dims, zeros) if isinstance(indexer, xr.Variable) else zeros


def _positions(indexer: Indexer, dim: Hashable, size: int) -> slice | int | xr.Variable:
    """A slice, an int, or a Variable of positions. Static ones are checked and made positive."""
    if isinstance(indexer, slice):
        return slice(
            *(
                x if x is None else operator.index(x)
                for x in (indexer.start, indexer.stop, indexer.step)
            )
        )
    dims = indexer.dims if isinstance(indexer, xr.Variable) else (dim,)[: np.ndim(indexer)]
    if is_traced(indexer):
        values = indexer.data if isinstance(indexer, xr.Variable) else indexer
        # A masked-out cell gets a position out of range, where nothing is written.
        is_mask = values.dtype == bool
        check_indexer(values, dim, size)
        return xr.Variable(dims, jnp.where(values, jnp.arange(size), size) if is_mask else values)
    values = np.asarray(indexer)
    values = np.flatnonzero(values) if values.dtype == bool else values.astype(np.int64)
    if ((values < -size) | (values >= size)).any():
        check_indexer(values, dim, size)
    values = np.where(values < 0, values + size, values).astype(np.int32)
    return xr.Variable(dims, values) if dims else int(values)


def _as_slice(positions: np.ndarray) -> slice | None:
    """Evenly spaced positions as a slice, which XLA runs faster than a gather."""
    steps = np.diff(positions)
    if not positions.size or (steps.size and (steps[0] == 0 or (steps != steps[0]).any())):
        return None
    step = int(steps[0]) if steps.size else 1
    stop = int(positions[-1]) + (1 if step > 0 else -1)
    return slice(int(positions[0]), stop if stop >= 0 else None, step)


def _select(variable: xr.Variable, key: Indexer, *, writing: bool) -> _Selection:
    if isinstance(key, Mapping):
        key = tuple(key.get(dim, slice(None)) for dim in variable.dims)
    key = private("indexing:expanded_indexer")(key, variable.ndim)
    key = [on_host_if_known(each.data if isinstance(each, xr.DataArray) else each) for each in key]
    # `sel` gives the slice of a repeated label in a 0-d array.
    key = [
        np.asarray(x).item() if getattr(x, "dtype", None) == np.dtype(object) and not x.ndim else x
        for x in key
    ]
    masked_dims = []
    for dim, each in zip(variable.dims, key, strict=True):
        if is_traced(each) and each.dtype == bool:
            if not (writing and each.ndim):
                raise mask_error(dim, "an array")
            masked_dims.append(dim)
    # xarray checks the key and names the dims; only the positions are hidden from it.
    dims = private("Variable._broadcast_indexes")(variable, tuple(map(_stand_in, key)))[0]
    key = list(map(_positions, key, variable.dims, variable.shape))

    def can_take(axis: int) -> bool:
        return not writing and may_be_cut(data_of(variable), [axis])

    own_dims, taken = list(variable.dims), {}
    used = [
        dim
        for own, each in zip(own_dims, key, strict=True)
        for dim in ((own,) if isinstance(each, slice) else getattr(each, "dims", ()))
    ]
    for axis, each in enumerate(key):
        if isinstance(each, slice):
            if used.count(own_dims[axis]) > variable.dims.count(own_dims[axis]):
                # Another indexer runs along this dim, so the two pair up.
                key[axis] = xr.Variable((own_dims[axis],), np.arange(variable.shape[axis])[each])
        elif np.ndim(each) == 1 and not is_traced(each) and used.count(each.dims[0]) == 1:
            stride = _as_slice(each.data)
            if stride is None and can_take(axis):
                stride, taken[axis] = slice(None), each.data
            if stride is not None:
                key[axis], own_dims[axis] = stride, each.dims[0]

    # In JAX 0.12, XLA can fail to partition the gradient of a slice that skips cells.
    for axis, each in enumerate(key):
        if isinstance(each, slice) and abs(each.step or 1) > 1 and can_take(axis):
            key[axis], taken[axis] = slice(None), np.arange(variable.shape[axis])[each]

    arrays = [each for each in key if isinstance(each, xr.Variable)]
    array_dims = tuple(dict.fromkeys(dim for each in arrays for dim in each.dims))
    picked = [axis for axis, each in enumerate(key) if not isinstance(each, slice)]
    sliced = [own_dims[axis] for axis in range(len(key)) if axis not in picked]
    for axis in picked:
        if isinstance(key[axis], xr.Variable):
            key[axis] = key[axis].set_dims(array_dims).data
        elif array_dims:  # JAX versions disagree on whether an int counts as an array here
            key[axis] = np.full((1,) * len(array_dims), key[axis], np.int32)
    # NumPy's rule: the new axes stay in place only if the arrays are next to each other.
    at = picked[0] if picked and picked[-1] - picked[0] < len(picked) else 0
    raw_dims = (*sliced[:at], *array_dims, *sliced[at:])
    return _Selection(tuple(key), raw_dims, dims, masked_dims, taken)


def _reordered(array: jax.Array, dims: Dims, order: Dims) -> jax.Array:
    return array if dims == order else array.transpose([dims.index(dim) for dim in order])


@as_one_program
def gathered(data: jax.Array, picks: tuple[Indexer, ...], mode: str | None = None) -> jax.Array:
    """`data[picks]`, which JAX does in six steps."""
    return with_wide_gradient(lambda wide: wide.at[picks].get(mode=mode), data)


@on_raw_arrays
def get_item(
    original: Callable[..., xr.Variable], variable: xr.Variable, key: Indexer
) -> xr.Variable:
    """`variable[key]`. Unchecked, a traced position out of range gives NaN."""
    holds_labels = isinstance(variable, xr.IndexVariable) or not is_numeric(variable.dtype)
    if holds_labels and not is_jax(data_of(variable)) and not contains(key, is_tracer):
        return original(variable, _map_key(on_host_if_known, key))
    data = to_device(data_of(variable), "a variable that is indexed by traced positions")
    key, raw_dims, dims, _, taken = _select(variable, key, writing=False)
    for axis, positions in taken.items():
        data = take(data, positions, axis)
    traced = any(map(is_tracer, key))
    if traced or any(isinstance(each, np.ndarray) for each in key):
        whole = slice(None)
        slices = tuple(each if isinstance(each, slice) else whole for each in key)
        picks = tuple(whole if isinstance(each, slice) else each for each in key)
        data = data[slices] if any(each != whole for each in slices) else data
        if is_eager():  # as JAX arrays, other positions need no new trace
            picks = tuple(x if isinstance(x, slice) else jax.device_put(x) for x in picks)
        data = gathered(data, picks, "fill" if traced else None)
    else:
        data = data[key]
    return with_data(variable, _reordered(data, raw_dims, dims), dims)


def _map_key(function: Callable[[Indexer], Indexer], key: Indexer) -> Indexer:
    if isinstance(key, Mapping):
        return {dim: function(each) for dim, each in key.items()}
    return tuple(map(function, key)) if isinstance(key, tuple) else function(key)


def _last_wins(key: tuple[Indexer, ...], shape: tuple[int, ...]) -> tuple[Indexer, ...]:
    """`key` with all but the last write to each cell sent out of range. XLA promises no order."""
    axes = [axis for axis, each in enumerate(key) if isinstance(each, np.ndarray)]
    if not axes or any(map(is_tracer, key)):
        return key
    cells = np.ravel_multi_index([key[axis] for axis in axes], [shape[axis] for axis in axes])
    last = cells.size - 1 - np.unique(cells.ravel()[::-1], return_index=True)[1]
    if len(last) == cells.size:
        return key
    first = axes[0]
    kept = np.isin(np.arange(cells.size), last).reshape(cells.shape)
    return (*key[:first], np.where(kept, key[first], shape[first]), *key[first + 1 :])


@numpy_rules()
def set_item(
    original: Callable[..., xr.Variable], variable: xr.Variable, key: Indexer, value: PyTree
) -> None:
    """`variable[key] = value`. The variable gets a new array."""
    data = to_device(data_of(variable), "a variable that is assigned JAX data")
    selection = _select(variable, key, writing=True)
    dims = selection.dims
    if not isinstance(value, xr.Variable):
        value = value.data if isinstance(value, xr.DataArray) else value
        value = jnp.asarray(value) if contains(value, is_jax) else np.asarray(value)
        if value.ndim > len(dims):
            raise ValueError(
                f"shape mismatch: value array of shape {value.shape} could not be broadcast to "
                f"indexing result with {len(dims)} dimensions"
            )
        value = xr.Variable(dims[len(dims) - value.ndim :], value)
    for dim in selection.masked_dims:
        if value.sizes.get(dim, 1) != 1:
            raise untraceable(
                f"Assigning an array to the cells that a boolean mask picks along {dim!r}",
                "their number would depend on traced values",
                "Use xr.where(mask, value, obj), with a value as long as the whole dim.",
            )
    set_data(variable, _written(data, selection.key, dims, selection.raw_dims, value))


@as_one_program
def _written(
    data: jax.Array, key: tuple[Indexer, ...], dims: Dims, raw_dims: Dims, value: xr.Variable
) -> jax.Array:
    values = as_jax_operand(value.set_dims(dims).data)
    values = values if is_jax(values) or data.dtype.kind in "iu" else np.asarray(values, data.dtype)
    values = _reordered(jnp.asarray(operand(values)), dims, raw_dims)
    if is_half(data.dtype):
        values = spread(values, jax.eval_shape(lambda x: x[key], data).shape, data.dtype)
    return data.at[_last_wins(key, data.shape)].set(values.astype(data.dtype), mode="drop")
