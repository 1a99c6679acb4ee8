"""Selecting and sorting by dynamic labels.

A look-up of dynamic labels, such as the day's climatology, has the same shape whatever they are.
So the positions are found on the host for each call, and are dynamic themselves.
"""

from collections.abc import Callable, Hashable, Mapping

import numpy as np
import pandas as pd
import xarray as xr
from xarray.indexes import PandasIndex

from xjax._base.listed import listed
from xjax._base.types import DataWithCoords, Dims
from xjax._boundary.keys import pandas_inside
from xjax._dynamic.arrays import as_array, with_sizes_pinned
from xjax._dynamic.graph import pin, true_in_all_slices
from xjax._dynamic.indexes import computed
from xjax._dynamic.nodes import Value
from xjax._dynamic.operations import apply, ask, holds_dynamic, node_of, on_examples, pinned
from xjax._jax.arrays import OTHER_DUCK_TYPES, Dynamic, is_lazy
from xjax._routing.conditions import any_operand
from xjax._routing.ops.indexing import Indexer, known_in_range
from xjax._routing.ops.selection import with_default_indexes
from xjax._routing.patch import Function
from xjax._xarray.indexes import is_multiindex_wrapper
from xjax._xarray.internals import private
from xjax._xarray.parts import DATA, assemble, data_of, disassemble, with_data


def _raw(indexer: Indexer) -> Indexer:
    return indexer.data if isinstance(indexer, xr.DataArray | xr.Variable) else indexer


def with_values(like: Indexer, data: object) -> Indexer:
    """`data` with the dims and coords of `like`, if that has any."""
    if not isinstance(like, xr.DataArray | xr.Variable):
        return data
    parts = disassemble(like)
    variables = parts.variables | {DATA: xr.Variable(like.dims, data)}
    return assemble(parts._replace(variables=variables))


def has_dynamic_key(variable: xr.Variable, key: Indexer, /) -> bool:
    """Whether the key of `variable[key]` has dynamic positions."""
    return type(key) is not slice and holds_dynamic(key)


@listed("in_range")
def _in_range(positions: np.ndarray, size: int) -> bool:
    return bool(((positions >= -size) & (positions < size)).all())


def _for_jax(indexer: Indexer, size: int) -> Indexer:
    """Dynamic positions as traced ones, once they have been checked on the host."""
    positions = _raw(indexer)
    if not isinstance(positions, Dynamic):
        return indexer
    fits = positions.dtype.kind in "iu" and true_in_all_slices(apply(_in_range, positions, size))
    return with_values(indexer, known_in_range(positions.for_jax()) if fits else pinned(positions))


@listed("taken")
def _taken(values: np.ndarray, axis: int, positions: np.ndarray) -> np.ndarray:
    key: Indexer = (*[slice(None)] * axis, positions, ...)
    return values[key]


@listed("picked")
def _picked(original: Function, cls: type, dims: Dims, data: object, key: Indexer) -> Value:
    picked: Value = original(cls(dims, data, fastpath=True), key)
    return picked.values if pandas_inside(data_of(picked)) is None else data_of(picked)


def get_item(original: Callable[..., xr.Variable], variable: xr.Variable, key: Indexer) -> Value:
    """`variable[key]`. Host data is picked on the host, and so keeps its dtype and precision."""
    if isinstance(key, Mapping):
        key = tuple(key.get(dim, slice(None)) for dim in variable.dims)
    expanded = private("indexing:expanded_indexer")(key, variable.ndim)
    key = [getattr(x, "variable", x) for x in expanded]
    key = [with_values(x, with_sizes_pinned(_raw(x))) if holds_dynamic(x) else x for x in key]
    if any_operand(variable, key) or not holds_dynamic(key):
        return original(variable, tuple(map(_for_jax, key, variable.shape)))

    data, dims = data_of(variable), variable.dims
    if OTHER_DUCK_TYPES[type(data)] and not is_lazy(data):  # it may have units, which must stay
        return original(variable, pinned(tuple(key)))
    layout = on_examples(original, [xr.Variable(dims, np.broadcast_to(0, data.shape)), (*key,)], {})
    axis, *others = (
        i for i, x in enumerate(key) if not (isinstance(x, slice) and x == slice(None))
    )
    example = node.example if (node := node_of(data)) else data
    is_in_memory = type(example) is np.ndarray or pandas_inside(example) is not None
    in_place = (*dims[:axis], *getattr(key[axis], "dims", [None]), *dims[axis + 1 :])
    if is_in_memory and isinstance(data.dtype, np.dtype) and not others and layout.dims == in_place:
        # The usual case, and several times quicker to replay than xarray's indexing.
        picked = computed(_taken, variable.data, axis, _raw(key[axis]))
    else:
        picked = computed(_picked, original, type(variable), dims, data, tuple(key))
    return with_data(variable, picked, layout.dims)


@listed("positions")
def _positions(
    sel: Function, index: PandasIndex, name: Hashable, label: Value, **how: Value
) -> Value:
    found: Value = sel(index, {name: label}, **how)
    positions = found.dim_indexers[index.dim]
    return positions if isinstance(positions, slice) else np.asarray(positions)


def has_dynamic_labels(
    index: PandasIndex, /, labels: Mapping[Hashable, Indexer], *args: object, **options: object
) -> bool:
    """Whether `sel` involves a dynamic index or dynamic labels, and nothing traced."""
    return holds_dynamic((index, *labels.values())) and not any_operand(*map(_raw, labels.values()))


def sel(
    original: Callable[..., xr.IndexSelResult],
    index: PandasIndex,
    /,
    labels: Mapping[Hashable, Indexer],
    **options: object,
) -> xr.IndexSelResult:
    """`PandasIndex.sel`. The positions of dynamic labels are dynamic, and others are pinned."""
    ((name, label),) = labels.items()
    wanted = _raw(label)
    if isinstance(label, slice):
        wanted = apply(slice, *map(_raw, (label.start, label.stop, label.step)))
    elif holds_dynamic(wanted) and (not isinstance(wanted, Dynamic) or hasattr(wanted.dtype, "tz")):
        # xarray drops the time zone of a DataArray's dates, which it would keep for bare ones.
        return original(index, labels, **options)
    label = with_default_indexes(label)
    found = apply(_positions, original, index, name, wanted, **options)
    # A repeated label gives a slice or a mask, and so decides the shape.
    are_positions = all(type(x) is np.ndarray and x.dtype.kind == "i" for x in found.values)
    if isinstance(wanted, Dynamic) and are_positions:
        return xr.IndexSelResult({index.dim: with_values(label, as_array(found))})
    positions = pin(found)
    is_one = not isinstance(positions, slice) and not positions.ndim
    return xr.IndexSelResult(
        {index.dim: with_values(label, int(positions) if is_one else positions)}
    )


def has_dynamic_indexers(obj: DataWithCoords, /, *args: object, **options: object) -> bool:
    """Whether an argument after the first is dynamic."""
    return holds_dynamic((args, options))


def reindex(
    original: Function,
    obj: DataWithCoords,
    /,
    indexers: object = None,
    *args: object,
    **options: object,
) -> object:
    """`reindex`, which is given dynamic labels as indexes, since it would read arrays."""
    by_keyword = {name: options[name] for name in obj.dims if name in options}
    targets: Mapping[Indexer, Indexer] = (
        indexers if isinstance(indexers, dict) and not by_keyword else by_keyword
    )
    variables: dict[Hashable, Indexer] = {
        name: getattr(each, "variable", each) for name, each in targets.items()
    }
    are_dynamic = all(
        isinstance(x, xr.Variable)
        and x.dims == (name,)
        and holds_dynamic(x)
        and not is_multiindex_wrapper(data_of(x))
        for name, x in variables.items()
    )
    if not (variables and are_dynamic) or (indexers is not None and by_keyword):
        return original(obj, indexers, *args, **options)
    coords = xr.Coordinates(
        {name: xr.Variable(x.dims, targets[name]) for name, x in variables.items()}
    )
    return original(
        obj, coords.xindexes, *args, **{k: x for k, x in options.items() if k not in by_keyword}
    )


@listed("ranks", is_about_form=True)
def _ranks(values: Value) -> np.ndarray:
    values = np.asarray(values)
    return np.where(pd.isna(values), np.nan, np.unique(values, return_inverse=True)[1])


def has_dynamic_variables(obj: DataWithCoords, /, *args: object, **options: object) -> bool:
    """Whether a variable of an object, or an argument, is dynamic."""
    return holds_dynamic((*disassemble(obj).variables.values(), args, options))


def sortby(
    original: Callable[..., xr.Dataset],
    dataset: xr.Dataset,
    /,
    variables: object,
    *args: object,
    **options: object,
) -> xr.Dataset:
    """`sortby`, which depends on the order of dynamic keys and not on their values."""
    variables = variables(dataset) if callable(variables) else variables
    listed = variables if isinstance(variables, list) else [variables]
    keys = [each if isinstance(each, xr.DataArray) else dataset[each] for each in listed]
    ranked = [with_values(x, ask(_ranks, x.data)) if holds_dynamic(x) else x for x in keys]
    return original(dataset, ranked, *args, **options)
