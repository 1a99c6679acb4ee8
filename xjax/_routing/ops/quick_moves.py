"""The usual indexing and transposing without jit, each as one call of a cached program.

The general ways take several times as long as xarray does on small NumPy data. And JAX would
compile a program for each position, whereas here all selections of one size share a program.
Each function gives None for a call that is not usual, or is wrong: the general way has the error.
"""

import functools
from collections.abc import Callable, Hashable

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import lax

from xjax._base.types import Dims
from xjax._jax.arrays import is_jax
from xjax._jax.tracing import is_tracer
from xjax._kernels.framework.dispatch import is_large
from xjax._kernels.framework.kernel import Axes
from xjax._kernels.framework.modes import allowing_transfers
from xjax._mesh.explicit import explicit_mesh
from xjax._routing.eager import may_compile
from xjax._xarray.parts import data_of, new_variable, slots_of

_WHOLE = slice(None)
_POSITIONS = frozenset({int, np.int64})
_ENDS = _POSITIONS | {type(None)}


def _is_usual(variable: xr.Variable) -> bool:
    """Not on a mesh, where XLA must know the positions to see which cells travel."""
    data = data_of(variable)
    if type(variable) is not xr.Variable or not may_compile() or not is_jax(data):
        return False
    return not is_tracer(data) and data.sharding.num_devices == 1 and explicit_mesh([data]) is None


@functools.lru_cache(maxsize=512)
def _selection(
    sizes: tuple[int, ...], cut: Axes, dropped: Axes, flipped: Axes
) -> Callable[..., jax.Array]:
    def select(data: jax.Array, *positions: jax.Array) -> jax.Array:
        for axis, at in zip(cut, positions, strict=True):
            if at.ndim:
                data = jnp.take(data, at, axis, mode="clip")
            else:
                data = lax.dynamic_slice_in_dim(data, at, sizes[axis], axis)
        return lax.squeeze(lax.rev(data, flipped) if flipped else data, dropped)

    return jax.jit(select)


def _are_positions(item: np.ndarray, size: int) -> bool:
    is_list = item.ndim == 1 and item.dtype.kind == "i" and item.size > 0
    return is_list and item.min() >= 0 and item.max() < size


def selected(variable: xr.Variable, key: object) -> xr.Variable | None:
    """`variable[key]`, for single positions, slices of neighbours, and arrays of positions."""
    dims, data, attrs, encoding = slots_of(variable)
    if type(key) is not tuple or len(key) != len(dims) or not _is_usual(variable):
        return None
    sizes, dropped, flipped = list(data.shape), [], []
    positions: dict[int, int | np.ndarray] = {}
    for axis, (item, size) in enumerate(zip(key, data.shape, strict=True)):
        if type(item) is slice:
            if not _ENDS.issuperset((type(item.start), type(item.stop), type(item.step))):
                return None
            if item == _WHOLE:
                continue
            if item.step not in (None, 1, -1) or not (cells := range(size)[item]):
                return None
            sizes[axis], positions[axis] = len(cells), min(cells[0], cells[-1])
            flipped += [axis] if item.step == -1 else []
        elif type(item) in _POSITIONS and -size <= item < size:
            sizes[axis], positions[axis] = 1, int(item) % size
            dropped.append(axis)
        # For large data it pays to look for a slice in an array, as the general way does.
        elif type(item) is np.ndarray and not is_large(data) and _are_positions(item, size):  # type: ignore[arg-type]
            positions[axis] = item.astype(np.int32)
        else:
            return None
    program = _selection(tuple(sizes), tuple(positions), tuple(dropped), tuple(flipped))
    kept = tuple(dim for axis, dim in enumerate(dims) if axis not in dropped)
    values = allowing_transfers(program)(data, *positions.values())
    return new_variable(kept, values, attrs, encoding)


@functools.lru_cache(maxsize=512)
def _transposition(
    transpose: Callable[..., xr.Variable], dims: Dims, asked: tuple[Hashable, ...]
) -> tuple[Dims, Callable[[jax.Array], jax.Array]]:
    """The order that xarray's own function gives, and a program for it."""
    order = transpose(new_variable(dims, np.empty((0,) * len(dims))), *asked).dims
    return order, jax.jit(functools.partial(jnp.transpose, axes=tuple(map(dims.index, order))))


def transposed(
    original: Callable[..., xr.Variable], variable: xr.Variable, asked: tuple[object, ...]
) -> xr.Variable | None:
    """`variable.transpose(*asked)`, if that changes the order of dims that are named by text."""
    dims, data, attrs, encoding = slots_of(variable)
    are_names = {str, type(...)}.issuperset(map(type, dims + asked))
    if not (are_names and len(set(dims)) == len(dims) and _is_usual(variable)):
        return None
    order, program = _transposition(original, dims, asked)
    return None if order == dims else new_variable(order, program(data), attrs, encoding)  # type: ignore[arg-type]
