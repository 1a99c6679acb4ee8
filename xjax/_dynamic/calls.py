"""Taking dynamic labels out of a call's arguments, and putting them into its results.

The arguments cross `jax.jit` as split objects whose dynamic labels are deferred, so the treedef
knows only their shapes and dtypes. Inside, they are rebuilt with stand-ins. The results cross back
with each array of stand-ins deferred in turn, with its `Origins` as the ticket. Those are part of
the cached treedef, and each later call looks its own labels up by them.
"""

import functools
from collections.abc import Hashable, Set
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
import xarray as xr
from xarray.indexes import PandasIndex, PandasMultiIndex

from xjax._dynamic.origins import Origins, Source, StackedOrigins, holding
from xjax._dynamic.stand_ins import LabelTrace, stand_ins_in
from xjax._errors import XjaxError
from xjax._pytree.building import Supply
from xjax._pytree.objects import is_xarray
from xjax._pytree.record import Deferred
from xjax._pytree.split_objects import split_objects
from xjax._types import Dims, PyTree
from xjax._xarray.features import DATATREE
from xjax._xarray.indexes import LabelDtype, Static
from xjax._xarray.parts import LABELLED, attrs_of, dims_of, disassemble


class _ArgumentTicket(NamedTuple):
    """Which of a call's sources has the labels of an argument. A new dtype needs a new trace."""

    slot: int
    dtype: LabelDtype


class CallLabels:
    """The dynamic labels of one call. `dynamic` names their dims or coords."""

    __slots__ = ("dynamic", "layout", "sources")

    def __init__(self, dynamic: Set[Hashable]) -> None:
        self.dynamic = dynamic
        self.sources: list[Source] = []
        self.layout: list[Deferred] = []

    def defer(
        self, name: Hashable, variable: xr.Variable, index: xr.Index | None
    ) -> Deferred | None:
        """Set a static variable's values aside if they are dynamic."""
        if name not in self.dynamic and self.dynamic.isdisjoint(dims_of(variable)):
            return None
        if index is not None and type(index) is not PandasIndex:
            return None
        source = Source.of(variable, index)
        labels = source.labels
        # NaN and NaT are unequal to themselves, which a stand-in cannot show. They stay static.
        if not labels.size or (
            labels.hasnans if isinstance(labels, pd.Index) else pd.isna(labels).any()
        ):
            return None
        deferred = Deferred(
            labels.shape, index is not None, _ArgumentTicket(len(self.sources), source.dtype)
        )
        self.sources.append(source)
        self.layout.append(deferred)
        return deferred

    def stand_ins(self, trace: LabelTrace) -> Supply:
        """Supplies the deferred labels of the arguments, as stand-ins."""
        # pandas' scalars hash alike whatever their unit; NumPy's dates do not.
        issued: list[np.ndarray] = [
            trace.issue(None, source.labels.shape, pd.Index(source.flat()).__getitem__)
            for source in self.sources
        ]

        def supply(name: Hashable, dims: Dims, deferred: Deferred) -> Static:
            assert isinstance(deferred.ticket, _ArgumentTicket)
            trace.names[deferred.ticket.slot] = name
            return holding(issued[deferred.ticket.slot], name, dims, deferred.has_index)

        return supply

    def real_labels(self, name: Hashable, dims: Dims, deferred: Deferred) -> Static:
        """Supplies the deferred labels of the results, from this call's."""
        assert isinstance(deferred.ticket, Origins | StackedOrigins)
        return deferred.ticket.look_up(self.sources, name, dims, deferred.has_index)


def _defer_stand_ins(
    trace: LabelTrace, name: Hashable, variable: xr.Variable, index: xr.Index | None
) -> Deferred | None:
    """Note where the labels of a result come from, if they are stand-ins."""
    if not variable.size and variable.dtype == object and name in trace.names:
        # With no stand-in left to say where they came from, the name gives the dtype.
        origins = Origins.of(variable.values, trace)
        origins.used = [trace.names.index(name)]
        return Deferred(variable.shape, index is not None, origins)
    if not trace.owns(variable):
        return None
    if isinstance(index, PandasMultiIndex):
        return Deferred(variable.shape, True, StackedOrigins(variable, index, trace))
    return Deferred(variable.shape, index is not None, Origins.of(variable.values, trace))


def split_result(tree: PyTree, trace: LabelTrace) -> PyTree:
    """A traced result, split, with origins in place of its stand-ins."""
    for item in jax.tree.leaves(tree, is_leaf=is_xarray):
        outside_variables = [] if isinstance(item, DATATREE) else [item]
        if isinstance(item, LABELLED):
            parts = disassemble(item)
            every = filter(None, [parts.attrs, *map(attrs_of, parts.variables.values())])
            outside_variables = [
                parts.name,
                *(value for attrs in every for value in attrs.values()),
            ]
        if any(type(each) is trace.stand_in_type for each in stand_ins_in(outside_variables)):
            raise XjaxError(
                "A dynamic label can leave xjax.jit only as a coord or a variable, not bare or in "
                "attrs.\nReturn obj.time, not obj.time.values, and set attrs outside."
            )
    return split_objects(tree, functools.partial(_defer_stand_ins, trace))
