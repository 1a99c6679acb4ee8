"""Turning arrays of tokens back into the labels of one call."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from xarray.indexes import PandasIndex, PandasMultiIndex

from xjax._dynamic.stand_ins import LabelTrace, StandInIndex
from xjax._pytree.statics import Rebuilt, with_index, with_multiindex
from xjax._xarray.parts import host_values


class Source(NamedTuple):
    """The labels that an array of tokens stands for."""

    labels: np.ndarray | pd.Index
    dtype: Any

    @classmethod
    def of(cls, variable: xr.Variable, index: xr.Index | None) -> "Source":
        """The labels of a static variable, which has the default index or none."""
        if isinstance(index, PandasIndex):
            return cls(index.index, variable._data.dtype)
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


def as_variable(name: Hashable, dims: tuple[Hashable, ...], tokens: Any, indexed: bool) -> Rebuilt:
    """A static variable that holds `tokens`."""
    if indexed:
        return with_index(name, dims[0], StandInIndex.of(tokens, name), tokens.dtype)
    return Rebuilt(xr.Variable, tokens, None)


class Origins:
    """Where each label of an array comes from: a position in a source, or a fixed value."""

    def __init__(self, slots: np.ndarray, positions: np.ndarray, fixed: np.ndarray) -> None:
        # A slot of -1 marks a fixed value.
        self.slots, self.positions, self.fixed = slots, positions, fixed
        self.used: list[int] = np.unique(slots[slots >= 0]).tolist()
        self.has_fixed = bool((slots < 0).any())
        self.in_order = np.array_equal(positions.ravel(), np.arange(positions.size))

    @classmethod
    def of(cls, labels: Any, ledger: LabelTrace) -> "Origins":
        """The recipe for an array that holds tokens of `ledger`."""
        fixed = np.array(labels, object)
        slots, positions = np.full(fixed.shape, -1), np.zeros(fixed.shape, int)
        for i, item in enumerate(fixed.ravel().tolist()):
            if type(item) is ledger.stand_in_type:
                slots.flat[i], positions.flat[i], fixed.flat[i] = item.slot, item.position, None
        return cls(slots, positions, fixed)

    def _dtype(self, sources: Sequence[Source]) -> Any:
        dtypes = {sources[slot].dtype for slot in self.used}
        return dtypes.pop() if len(dtypes) == 1 else np.result_type(*dtypes)

    def _objects(self, sources: Sequence[Source]) -> np.ndarray:
        labels = self.fixed.copy()
        for slot in self.used:
            mine = self.slots == slot
            labels[mine] = sources[slot].as_index().astype(object).to_numpy()[self.positions[mine]]
        return labels

    def index(self, sources: Sequence[Source]) -> tuple[pd.Index, Any]:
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

    def variable(
        self, name: Hashable, dims: Any, sources: Sequence[Source], indexed: bool
    ) -> Rebuilt:
        """The labels as a static variable."""
        if indexed:
            return with_index(name, dims[0], *self.index(sources))
        return Rebuilt(xr.Variable, self.array(sources), None)


class StackedOrigins:
    """A recipe for one of the coords of a MultiIndex that has tokens in some levels."""

    def __init__(self, variable: xr.Variable, index: PandasMultiIndex, ledger: LabelTrace) -> None:
        self.labels, self.level = index.index, getattr(variable._data, "level", None)
        self.dtypes = dict(index.level_coords_dtype)
        self.columns = {name: self.labels.get_level_values(name) for name in self.labels.names}
        recipes = {name: Origins.of(column, ledger) for name, column in self.columns.items()}
        self.recipes = {name: recipe for name, recipe in recipes.items() if recipe.used}

    def variable(
        self, name: Hashable, dims: Any, sources: Sequence[Source], indexed: bool
    ) -> Rebuilt:
        """The coord, with this call's labels in those levels."""
        columns, dtypes = dict(self.columns), dict(self.dtypes)
        for level, recipe in self.recipes.items():
            columns[level], dtypes[level] = recipe.index(sources)
        labels = pd.MultiIndex.from_arrays(list(columns.values()), names=list(columns))
        return with_multiindex(dims[0], labels, dtypes.get(self.level, object), self.level, dtypes)
