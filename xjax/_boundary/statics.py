"""How a variable that is not a leaf is kept in a treedef, and brought back.

xarray holds labels in several ways: a plain array, a pandas index, a level of a MultiIndex, or a
custom index. A snapshot freezes the values, and names the function that rebuilds that way.
"""

from collections.abc import Callable, Hashable, Mapping
from typing import Generic, cast

import numpy as np
import pandas as pd
import xarray as xr
from xarray.indexes import PandasIndex, PandasMultiIndex

from xjax._base.types import Dims, Shaped, T
from xjax._boundary.attrs import freeze_value
from xjax._boundary.frozen import Frozen, freeze_array, freeze_index
from xjax._boundary.loading import loaded
from xjax._boundary.record import Snapshot
from xjax._jax.arrays import Dynamic
from xjax._xarray.indexes import (
    LabelDtype,
    Static,
    is_index_wrapper,
    is_multiindex_wrapper,
    level_of,
    unwrapped,
    with_index,
    with_multiindex,
    wrap_index,
)
from xjax._xarray.parts import data_of


class _Kept(Generic[T]):
    """Something needed to rebuild a variable, which is kept as it is and compared by type."""

    def __init__(self, value: T) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Kept) or type(self.value) is not type(other.value):
            return False
        # The values are compared elsewhere; a custom index may hold more, such as a projection.
        if self.value is other.value or not isinstance(self.value, xr.Index):
            return True
        try:
            return bool(self.value.equals(cast(xr.Index, other.value)))
        except NotImplementedError:
            return freeze_value(vars(self.value)) == freeze_value(vars(other.value))

    def __hash__(self) -> int:
        return hash(type(self.value))


def snapshot(variable: xr.Variable, index: xr.Index | None) -> Snapshot:
    """A record of a static variable's values and index that later edits do not reach."""
    data = data_of(variable)
    if isinstance(data, Dynamic):
        return data.snapshot(type(variable), index)  # type: ignore[attr-defined]
    if type(index) is PandasIndex:
        return Snapshot(_indexed, freeze_index(index.index), (data.dtype,))
    if type(index) is PandasMultiIndex and is_multiindex_wrapper(data):
        level, dtypes = level_of(variable), _Kept(dict(index.level_coords_dtype))
        return Snapshot(_stacked, freeze_index(index.index), (data.dtype, level, dtypes))
    if index is not None:
        details = _Kept(data), _Kept(index), type(variable)
        return Snapshot(_custom, freeze_array(np.asarray(data)), details)
    if isinstance(levels := unwrapped(variable), pd.MultiIndex) and level_of(variable) is None:
        return Snapshot(_with_levels, freeze_index(levels), (type(variable), type(data)))
    # Only pandas can hold time zones and categories.
    is_pandas = not isinstance(data.dtype, np.dtype) or isinstance(variable, xr.IndexVariable)
    if is_pandas and len(variable.dims) == 1 and not is_multiindex_wrapper(data):
        values = unwrapped(variable)
        frozen = freeze_index(values if isinstance(values, pd.Index) else pd.Index(values))
        kinds = _Kept(type(variable)), _Kept(is_index_wrapper(data))
        return Snapshot(_unindexed, frozen, (data.dtype, *kinds))
    return Snapshot(_plain, freeze_array(loaded(data)))


def restore(record: Snapshot, name: Hashable, dims: Dims) -> Static:
    """The variable that `record` describes. Its data can be shared: it is read-only."""
    return record.rebuild(name, dims, record.frozen, *record.details)


def _indexed(name: Hashable, dims: Dims, frozen: Frozen, dtype: LabelDtype) -> Static:
    return with_index(name, dims[0], frozen.value, dtype)


def _stacked(
    name: Hashable,
    dims: Dims,
    frozen: Frozen,
    dtype: LabelDtype,
    level: Hashable | None,
    dtypes: _Kept[Mapping[Hashable, LabelDtype]],
) -> Static:
    rebuilt = with_multiindex(dims[0], frozen.value, level, dtypes.value)
    if rebuilt.data.dtype == dtype:
        return rebuilt
    # After `broadcast`, a level's coord has another dtype than its index has noted for it.
    return rebuilt._replace(data=with_multiindex(dims[0], frozen.value, level, {level: dtype}).data)


def _custom(
    name: Hashable,
    dims: Dims,
    frozen: Frozen,
    data: _Kept[Shaped],
    index: _Kept[xr.Index],
    cls: type[xr.Variable],
) -> Static:
    return Static(cls, data.value, index.value)


def _unindexed(
    name: Hashable,
    dims: Dims,
    frozen: Frozen,
    dtype: LabelDtype,
    cls: _Kept[type[xr.Variable]],
    was_wrapped: _Kept[bool],
) -> Static:
    labels: pd.Index = frozen.value
    if was_wrapped.value:
        return Static(cls.value, wrap_index(labels, dtype), None)
    return Static(cls.value, data_of(xr.Variable(dims, labels.array.copy())), None)


def _with_levels(
    name: Hashable,
    dims: Dims,
    frozen: Frozen,
    cls: type[xr.Variable],
    wrapper: Callable[[pd.MultiIndex], Shaped],
) -> Static:
    return Static(cls, wrapper(frozen.value), None)


def _plain(name: Hashable, dims: Dims, frozen: Frozen) -> Static:
    return Static(xr.Variable, frozen.value, None)
