"""Taking dynamic labels out of a call's arguments, and putting them into its results.

The arguments cross `jax.jit` as split objects whose dynamic labels are deferred, so the treedef
knows only their layouts. Inside, they are rebuilt round nodes of the graph. The results cross back
with each dynamic label deferred in turn, and its slot says which output of the graph it is.
"""

from collections.abc import Hashable, Sequence, Set
from typing import NamedTuple

import jax
import numpy as np
import xarray as xr
from xarray.indexes import PandasIndex

from xjax._base.errors import XjaxError
from xjax._base.types import Dims, PyTree
from xjax._boundary.building import LabelResolver
from xjax._boundary.frozen import freeze_array
from xjax._boundary.keys import layout_of, pandas_inside
from xjax._boundary.loading import loaded
from xjax._boundary.objects import is_xarray
from xjax._boundary.record import Deferred
from xjax._boundary.split_objects import split_objects
from xjax._dynamic.indexes import as_dynamic, coord_data
from xjax._dynamic.nodes import CallScope, Node, Value
from xjax._dynamic.operations import in_static_parts, node_of
from xjax._xarray.indexes import Static, is_multiindex_wrapper, with_index
from xjax._xarray.internals import require
from xjax._xarray.parts import data_of, dims_of


class _ArgumentSlot(NamedTuple):
    """Which of a call's sources has the labels of an argument. A new layout needs a new trace."""

    number: int
    cls: type[xr.Variable]
    layout: tuple[object, ...]


class ResultSlots(NamedTuple):
    """Which outputs are the data and the index of a result's variable."""

    cls: type[xr.Variable]
    data: int
    xindex: int | None


class Sources:
    """The dynamic labels of one call. `dynamic` names their dims or coords."""

    __slots__ = ("dynamic", "layouts", "names", "values")

    def __init__(self, dynamic: Set[Hashable]) -> None:
        self.dynamic = dynamic
        self.names: list[Hashable] = []
        self.values: list[Value] = []
        self.layouts: list[object] = []

    def defer(
        self, name: Hashable, variable: xr.Variable, index: xr.Index | None
    ) -> Deferred | None:
        """Set a static variable's values aside if they are dynamic."""
        if name not in self.dynamic and self.dynamic.isdisjoint(dims_of(variable)):
            return None
        data = data_of(variable)
        value: Value
        if type(index) is PandasIndex:
            value = with_index(name, index.dim, index.index, data.dtype).xindex
        elif index is not None or is_multiindex_wrapper(data):
            return None
        elif type(data) is not np.ndarray and pandas_inside(data) is not None:
            value = data
        else:
            value = loaded(data)
        slot = _ArgumentSlot(len(self.values), type(variable), layout_of(value))
        self.names.append(name)
        self.values.append(value)
        self.layouts.append(slot.layout)
        return Deferred(data.shape, index is not None, slot)

    def resolver(self, scope: CallScope, *, all_pinned: bool) -> LabelResolver:
        """Supplies the arguments of a trace with dynamic labels, or else with plain ones."""
        if not all_pinned:
            require("variable:as_compatible_data", "duck_array_ops:isnull")
        for name, value in zip(self.names, self.values, strict=True):
            kept = freeze_array(value).value if type(value) is np.ndarray else value
            scope.sources.append(Node(kept, name, scope))

        def resolve(name: Hashable, dims: Dims, deferred: Deferred) -> Static:
            assert isinstance(deferred.slot, _ArgumentSlot)
            node = scope.sources[deferred.slot.number]
            value = node.value if all_pinned else as_dynamic(node)
            if deferred.has_index:
                return Static(xr.IndexVariable, coord_data(value, name), value)
            return Static(deferred.slot.cls, value, None)

        return resolve


class Outputs:
    """The dynamic labels of what leaves a trace."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []

    def _position(self, value: object) -> int:
        node = node_of(value) or Node(value)
        if node not in self.nodes:
            self.nodes.append(node)
        return self.nodes.index(node)

    def _defer(
        self, name: Hashable, variable: xr.Variable, index: xr.Index | None
    ) -> Deferred | None:
        data = data_of(variable)
        if node_of(data) is None and node_of(index) is None:
            return None
        indexed = None if index is None else self._position(index)
        slot = ResultSlots(type(variable), self._position(data), indexed)
        return Deferred(data.shape, index is not None, slot)

    def split(self, tree: PyTree) -> PyTree:
        """`tree`, split, with a slot in place of each dynamic label."""
        # This makes a traced array of each dynamic one that is not in an xarray object.
        tree = jax.tree.map(lambda item: item, tree, is_leaf=is_xarray)
        for node in in_static_parts(tree):
            raise XjaxError(f"an attr, a name or a key of the result is made from {node.name!r}")
        return split_objects(tree, self._defer)


def resolver_of_outputs(outputs: Sequence[Value]) -> LabelResolver:
    """Supplies the deferred labels of what has left a trace, from the values of its outputs."""

    def resolve(name: Hashable, dims: Dims, deferred: Deferred) -> Static:
        assert isinstance(deferred.slot, ResultSlots)
        cls, data, index = deferred.slot
        values = outputs[data]
        # It may be a view of an argument, or a constant of the program.
        values = values.copy() if type(values) is np.ndarray else values
        return Static(cls, values, None if index is None else outputs[index])

    return resolve
