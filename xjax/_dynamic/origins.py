"""Turning arrays of stand-ins back into the labels of one call.

After a trace, each stand-in of a result says which argument it came from, and from which position.
`Origins` keeps that as arrays of integers, so a later call finds its labels with one `take`.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from xarray.indexes import PandasIndex, PandasMultiIndex

from xjax._dynamic.stand_ins import LabelTrace, StandInIndex
from xjax._pytree.variables import host_values
from xjax._types import Dims
from xjax._xarray.indexes import LabelDtype, Static, level_of, with_index, with_multiindex
from xjax._xarray.parts import data_of


class Source(NamedTuple):
    """The labels that an array of stand-ins stands for."""

    labels: np.ndarray | pd.Index
    dtype: LabelDtype

    @classmethod
    def of(cls, variable: xr.Variable, index: xr.Index | None) -> "Source":
        """The labels of a static variable, which has the default index or none."""
        if isinstance(index, PandasIndex):
            return cls(index.index, data_of(variable).dtype)
        if isinstance(variable.dtype, np.dtype):
            return cls(host_values(variable), variable.dtype)
        return cls(variable.to_index_variable().to_index(), variable.dtype)

    def as_index(self) -> pd.Index:
        """The labels as a 1-D pandas index."""
        is_index = isinstance(self.labels, pd.Index)
        return self.labels if is_index else PandasIndex(self.flat(), "labels").index

    def flat(self) -> np.ndarray:
        """The labels as a 1-D NumPy array. Dates with a time zone are given in UTC."""
        labels = self.labels
        if isinstance(labels, np.ndarray):
            return labels.reshape(-1)
        if isinstance(labels.dtype, np.dtype):
            return labels.values
        return np.asarray(labels.tz_convert(None) if hasattr(labels, "tz") else labels)


def holding(stand_ins: np.ndarray, name: Hashable, dims: Dims, indexed: bool) -> Static:
    """A static variable that holds `stand_ins`."""
    if indexed:
        return with_index(name, dims[0], StandInIndex.of(stand_ins, name), stand_ins.dtype)
    return Static(xr.Variable, stand_ins, None)


class Origins:
    """Where each label of an array comes from: a position in a source, or a fixed value."""

    def __init__(self, slots: np.ndarray, positions: np.ndarray, fixed: np.ndarray) -> None:
        # A slot of -1 marks a fixed value.
        self.slots, self.positions, self.fixed = slots, positions, fixed
        self.used: list[int] = np.unique(slots[slots >= 0]).tolist()
        self.has_fixed = bool((slots < 0).any())
        self.in_order = np.array_equal(positions.ravel(), np.arange(positions.size))

    @classmethod
    def of(cls, labels: np.ndarray | pd.Index, trace: LabelTrace) -> "Origins":
        """The origins of an array that holds stand-ins of `trace`."""
        fixed = np.array(labels, object)
        slots, positions = np.full(fixed.shape, -1), np.zeros(fixed.shape, int)
        for i, item in enumerate(fixed.ravel().tolist()):
            if type(item) is trace.stand_in_type:
                slots.flat[i], positions.flat[i], fixed.flat[i] = item.slot, item.position, None
        return cls(slots, positions, fixed)

    def _dtype(self, sources: Sequence[Source]) -> LabelDtype:
        dtypes = {sources[slot].dtype for slot in self.used}
        return dtypes.pop() if len(dtypes) == 1 else np.result_type(*dtypes)

    def _objects(self, sources: Sequence[Source]) -> np.ndarray:
        labels = self.fixed.copy()
        for slot in self.used:
            mine = self.slots == slot
            labels[mine] = sources[slot].as_index().astype(object).to_numpy()[self.positions[mine]]
        return labels

    def index(self, sources: Sequence[Source]) -> tuple[pd.Index, LabelDtype]:
        """The labels as a pandas index, and the dtype of their coord."""
        if self.has_fixed:
            inferred = PandasIndex(pd.Index(self._objects(sources).tolist()), "labels")
            return inferred.index, inferred.coord_dtype
        first, *others = (sources[slot].as_index() for slot in self.used)
        if not others:
            whole = self.in_order and len(first) == self.positions.size
            return first if whole else first.take(self.positions), sources[self.used[0]].dtype
        starts = np.cumsum([0, len(first), *map(len, others)])
        labels = first.append(others).take(
            starts[np.searchsorted(self.used, self.slots)] + self.positions
        )
        return PandasIndex(labels, "labels").index, self._dtype(sources)

    def array(self, sources: Sequence[Source]) -> np.ndarray:
        """The labels as a NumPy array."""
        if self.has_fixed:
            return np.asarray(pd.Index(self._objects(sources).ravel().tolist())).reshape(
                self.slots.shape
            )
        flats = {slot: sources[slot].flat() for slot in self.used}
        dtype = self._dtype(sources)
        labels = np.empty(
            self.slots.shape, dtype if isinstance(dtype, np.dtype) else flats[self.used[0]].dtype
        )
        for slot, flat in flats.items():
            mine = self.slots == slot
            labels[mine] = flat[self.positions[mine]]
        return labels

    def look_up(
        self, sources: Sequence[Source], name: Hashable, dims: Dims, indexed: bool
    ) -> Static:
        """The labels as a static variable."""
        if indexed:
            return with_index(name, dims[0], *self.index(sources))
        return Static(xr.Variable, self.array(sources), None)


class StackedOrigins:
    """The origins of one of the coords of a MultiIndex that has stand-ins in some levels."""

    def __init__(self, variable: xr.Variable, index: PandasMultiIndex, trace: LabelTrace) -> None:
        self.labels, self.level = index.index, level_of(variable)
        self.dtypes = dict(index.level_coords_dtype)
        self.columns = {name: self.labels.get_level_values(name) for name in self.labels.names}
        found = {name: Origins.of(column, trace) for name, column in self.columns.items()}
        self.origins = {name: each for name, each in found.items() if each.used}

    def look_up(
        self, sources: Sequence[Source], name: Hashable, dims: Dims, indexed: bool
    ) -> Static:
        """The coord, with this call's labels in those levels."""
        columns, dtypes = dict(self.columns), dict(self.dtypes)
        for level, origins in self.origins.items():
            columns[level], dtypes[level] = origins.index(sources)
        labels = pd.MultiIndex.from_arrays(list(columns.values()), names=list(columns))
        return with_multiindex(dims[0], labels, self.level, dtypes)
