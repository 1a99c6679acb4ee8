"""How a variable that is not a leaf is kept in a treedef, and brought back."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from xarray.core.indexing import PandasIndexingAdapter, PandasMultiIndexingAdapter
from xarray.indexes import PandasIndex, PandasMultiIndex

from xjax._pytree.attrs import freeze_value
from xjax._pytree.frozen import Frozen, freeze_array, freeze_index
from xjax._pytree.loading import loaded


class _Kept:
    """Something needed to rebuild a variable, which is kept as it is and compared by type."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Kept) or type(self.value) is not type(other.value):
            return False
        # The values are compared elsewhere; a custom index may hold more, such as a projection.
        if self.value is other.value or not isinstance(self.value, xr.Index):
            return True
        try:
            return bool(self.value.equals(other.value))
        except NotImplementedError:
            return freeze_value(vars(self.value)) == freeze_value(vars(other.value))

    def __hash__(self) -> int:
        return hash(type(self.value))


class Rebuilt(NamedTuple):
    """A static variable, ready to be put in an object."""

    cls: type
    data: Any
    xindex: xr.Index | None


# A snapshot is a plain tuple, which compares fastest: how to rebuild it, then with what.
Snapshot = tuple[Any, ...]


def snapshot(variable: xr.Variable, index: xr.Index | None) -> Snapshot:
    """A record of a static variable's values and index that later edits do not reach."""
    data: Any = variable._data
    if type(index) is PandasIndex:
        return _indexed, freeze_index(index.index), data.dtype
    if type(index) is PandasMultiIndex and isinstance(data, PandasMultiIndexingAdapter):
        dtypes = _Kept(dict(index.level_coords_dtype))
        return _stacked, freeze_index(index.index), data.dtype, data.level, dtypes
    if index is not None:
        return _custom, freeze_array(np.asarray(data)), _Kept(data), _Kept(index), type(variable)
    if not isinstance(data.dtype, np.dtype) or isinstance(variable, xr.IndexVariable):
        # Only pandas can hold time zones and categories.
        values = data.array if hasattr(data, "array") else data
        if values.ndim == 1 and not isinstance(data, PandasMultiIndexingAdapter):
            values = values if isinstance(values, pd.Index) else pd.Index(values)
            return (
                _unindexed,
                freeze_index(values),
                data.dtype,
                _Kept(type(variable)),
                _Kept(type(data)),
            )
    return _plain, freeze_array(loaded(data))


def rebuild(record: Snapshot, name: Hashable, dims: tuple[Hashable, ...]) -> Rebuilt:
    """The variable that `record` describes. Its data can be shared: it is read-only."""
    build: Callable[..., Rebuilt] = record[0]
    return build(name, dims, *record[1:])


def to_variable(rebuilt: Rebuilt, dims: tuple[Hashable, ...], attrs: Any) -> xr.Variable:
    """The Variable for some rebuilt labels."""
    variable: xr.Variable = rebuilt.cls(dims, rebuilt.data, attrs, fastpath=True)
    return variable


def with_index(name: Hashable, dim: Hashable, labels: pd.Index, dtype: Any) -> Rebuilt:
    """A coord with the default index on `labels`."""
    index = object.__new__(PandasIndex)
    index.index = labels if labels.name == name else labels.rename(name)
    index.dim, index.coord_dtype = dim, dtype
    data = object.__new__(PandasIndexingAdapter)
    data.array, data._dtype = index.index, dtype
    return Rebuilt(xr.IndexVariable, data, index)


def with_multiindex(
    dim: Hashable, labels: pd.Index, dtype: Any, level: Any, dtypes: Any
) -> Rebuilt:
    """One of the coords of a stacked dim."""
    index = PandasMultiIndex(labels.view(), dim, dict(dtypes))
    return Rebuilt(xr.IndexVariable, PandasMultiIndexingAdapter(index.index, dtype, level), index)


def _indexed(name: Hashable, dims: Any, frozen: Frozen, dtype: Any) -> Rebuilt:
    return with_index(name, dims[0], frozen.value, dtype)


def _stacked(
    name: Hashable, dims: Any, frozen: Frozen, dtype: Any, level: Any, dtypes: _Kept
) -> Rebuilt:
    return with_multiindex(dims[0], frozen.value, dtype, level, dtypes.value)


def _custom(name: Hashable, dims: Any, _: Frozen, data: _Kept, index: _Kept, cls: type) -> Rebuilt:
    return Rebuilt(cls, data.value, index.value)


def _unindexed(
    name: Hashable, dims: Any, frozen: Frozen, dtype: Any, cls: _Kept, holder: _Kept
) -> Rebuilt:
    if holder.value is PandasIndexingAdapter:
        return Rebuilt(cls.value, PandasIndexingAdapter(frozen.value, dtype), None)
    return Rebuilt(cls.value, xr.Variable(dims, frozen.value.array.copy())._data, None)


def _plain(name: Hashable, dims: Any, frozen: Frozen) -> Rebuilt:
    return Rebuilt(xr.Variable, frozen.value, None)
