"""`groupby` and `indexes` of objects with dynamic labels.

Making either would pin labels that the code may never need. So something stands in for it, which
answers what it can without them, and makes the real thing for the rest.
"""

import functools
import operator
from collections.abc import Callable, Hashable, Iterator, Mapping

import numpy as np
import pandas as pd
import xarray as xr
from xarray.indexes import PandasIndex

from xjax._base.listed import listed
from xjax._base.types import DataWithCoords
from xjax._dynamic.arrays import as_array
from xjax._dynamic.graph import true_in_all_slices
from xjax._dynamic.nodes import Value
from xjax._dynamic.operations import apply, holds_dynamic, node_of
from xjax._kernels.segments import REDUCTIONS
from xjax._routing.dynamic import groups
from xjax._routing.dynamic.lookups import with_values
from xjax._routing.patch import Function
from xjax._xarray.parts import disassemble

_COMPARISONS = "lt le gt ge eq ne".split()
_ARITHMETIC = "add sub mul truediv floordiv mod pow and or xor lshift rshift".split()


class _Postponed:
    """Stands for an object whose making would pin labels, and makes it only if it must."""

    def __init__(self, cls: type, make: Callable[[], object]) -> None:
        self._cls = cls
        self._made: Callable[[], Value] = functools.cache(make)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._cls

    def __getattr__(self, name: str) -> Value:
        return getattr(self._made(), name)

    def __getitem__(self, key: Hashable) -> Value:
        return self._made()[key]

    def __iter__(self) -> Iterator[Value]:
        return iter(self._made())

    def __len__(self) -> int:
        return len(self._made())

    def __repr__(self) -> str:
        return repr(self._made())


class _PandasIndexes(_Postponed, Mapping[Hashable, pd.Index]):
    """`obj.indexes`, which pins only the index that is asked for."""

    def __init__(self, make: Callable[[], object], indexes: Mapping[Hashable, xr.Index]) -> None:
        super().__init__(type(indexes), make)
        self._own = indexes

    def __getitem__(self, key: Hashable) -> pd.Index:
        return self._own[key].to_pandas_index()

    def __contains__(self, key: object) -> bool:
        return key in self._own

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._own)

    def __len__(self) -> int:
        return len(self._own)


def has_dynamic_index(obj: DataWithCoords, /) -> bool:
    """Whether an index of an object is dynamic."""
    return any(map(node_of, disassemble(obj).indexes.values()))


def pandas_indexes(original: Function, obj: DataWithCoords, /) -> Mapping[Hashable, pd.Index]:
    """`obj.indexes`."""
    return _PandasIndexes(lambda: original(obj), obj.xindexes)


@listed("group_positions")
def _group_positions(index: PandasIndex, groups: np.ndarray) -> np.ndarray:
    """Where the group of each cell is in `index`, or -1."""
    flat = np.ravel(groups)
    return np.where(pd.isna(flat), -1, index.index.get_indexer(flat))


@listed("all_found")
def _all_found(positions: np.ndarray) -> bool:
    return bool((positions >= 0).all())


class _DynamicGroups(_Postponed):
    """`obj.groupby(labels)`. Its arithmetic needs only a look-up, and not the groups themselves.

    For that, each cell is made a group of its own, and the other operand gets a row for each. So
    xarray's own code labels the result, all but the coord of the groups. `groups.py` has its
    reductions.
    """

    def __init__(self, groupby: Function, obj: DataWithCoords, labels: xr.DataArray) -> None:
        self._obj, self._labels, self._name = obj, labels, labels.name or "group"
        self._groupby = groupby
        cells = np.arange(labels.size).reshape(labels.shape)
        one_each = with_values(labels.drop_vars([self._name], errors="ignore"), cells).rename(
            self._name
        )
        self._by_cell = groupby(obj.drop_vars([self._name], errors="ignore"), one_each)
        super().__init__(type(self._by_cell), lambda: groupby(obj, labels))

    def __getattr__(self, name: str) -> Value:
        if name not in REDUCTIONS:
            return super().__getattr__(name)

        def reduce(*args: object, **options: object) -> DataWithCoords:
            call = operator.methodcaller(name, *args, **options)
            result = groups.reduced(self._groupby, self._obj, self._labels, call)
            return call(self._made()) if result is None else result

        return reduce

    def _positions_in(self, other: Value) -> Value:
        """For each cell, the position of its group in `other`, if it has them all."""
        index = other.xindexes.get(self._name) if hasattr(other, "xindexes") else None
        if type(index) is not PandasIndex or index.dim != self._name:
            return None
        positions = apply(_group_positions, index, self._labels.data)
        return as_array(positions) if true_in_all_slices(apply(_all_found, positions)) else None

    def combine(self, other: Value, method: str) -> Value:
        """One of the operators."""
        if (positions := self._positions_in(other)) is None:
            return getattr(self._made(), method)(other)
        name, labels = self._name, self._labels.variable
        rows = other.drop_vars(name).isel({name: xr.Variable((name,), positions)})
        rows = rows.assign_coords({name: ((name,), np.arange(labels.size), other[name].attrs)})
        result = getattr(self._by_cell, method)(rows)
        if name in self._obj.coords:
            return result.assign_coords({name: (labels.dims, labels.data, self._obj[name].attrs)})
        # xarray takes the coord from the groups' index, in which text is objects.
        data = labels.data.astype(object) if labels.dtype.kind in "SU" else labels.data
        return result.assign_coords({name: (labels.dims, data, result[name].attrs)})


for _name in (*_COMPARISONS, *_ARITHMETIC, *(f"r{each}" for each in _ARITHMETIC)):
    _method = functools.partialmethod(_DynamicGroups.combine, method=f"__{_name}__")
    setattr(_DynamicGroups, f"__{_name}__", _method)


def groupby(
    original: Function,
    obj: DataWithCoords,
    /,
    group: object = None,
    *args: object,
    **options: object,
) -> object:
    """`groupby`, where a variable or an argument is dynamic."""
    labels = obj[group] if isinstance(group, str) else group
    if args or not isinstance(labels, xr.DataArray) or not _can_wait(obj, labels):
        return original(obj, group, *args, **options)
    return _DynamicGroups(functools.partial(original, **options), obj, labels)


def _can_wait(obj: DataWithCoords, labels: xr.DataArray) -> bool:
    """Whether the groups are dynamic, and their name stands for nothing else."""
    if not (holds_dynamic(labels) and labels.ndim and labels.size):
        return False
    namesakes = [x[labels.name].variable for x in (obj, labels) if labels.name in x.coords]
    is_taken = labels.name in {*obj.dims, *getattr(obj, "data_vars", ())}
    return not is_taken and all(map(labels.variable.equals, namesakes))
