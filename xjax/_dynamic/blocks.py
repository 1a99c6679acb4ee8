"""Labels that differ between the slices or shards which one traced function stands for.

`vmap`, `scan` and `shard_map` trace one block of their arguments. A coord that differs from block
to block, such as `valid_time(batch, lead)`, is dynamic there: a node with a value for each block.
Numbers from it can be fed, since the trace knows which block it is. But it cannot be pinned.
"""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np
import xarray as xr
from xarray.indexes import PandasIndex

from xjax._base.errors import XjaxError
from xjax._base.listed import listed
from xjax._base.types import PyTree
from xjax._boundary.flat import Label
from xjax._boundary.keys import pandas_inside
from xjax._boundary.slices import Cut
from xjax._boundary.variables import host_values
from xjax._dynamic.graph import record
from xjax._dynamic.indexes import as_dynamic, computed, indexed_label
from xjax._dynamic.nodes import BlockScope, Node, Value, ancestry
from xjax._dynamic.operations import apply, holds_dynamic, in_static_parts, node_of
from xjax._xarray.parts import data_of


def _key(position: int, thickness: int | None) -> int | slice:
    return (
        position if thickness is None else slice(position * thickness, (position + 1) * thickness)
    )


@listed("block")
def _block(data: Value, axis: int, position: int, thickness: int | None) -> Value:
    if type(data) is np.ndarray:
        return data[(*[slice(None)] * axis, _key(position, thickness), ...)]
    return data_of(xr.Variable(("cut",), data, fastpath=True)[_key(position, thickness)])


def _block_of_index(index: PandasIndex, position: int, thickness: int) -> Value:
    return index.isel({index.dim: _key(position, thickness)})


@listed("in_each_block")
def in_each_block(value: Value, *marks: object) -> Value:
    """The first argument. Given a position too, its node has a value for each block."""
    return value


@listed("stacked")
def _stacked(blocks: Sequence[Value]) -> np.ndarray:
    return np.stack([np.asarray(block) for block in blocks])


@functools.cache
def _joining(axis: int | None, dim: Hashable = None) -> Callable[[Sequence[Value]], Value]:
    if axis is None:
        return lambda indexes: PandasIndex.concat(indexes, dim)
    return lambda blocks: np.concatenate([np.asarray(block) for block in blocks], axis)


class BlockLabels:
    """Cuts static variables into blocks for one trace, and joins those of its result."""

    def __init__(self, operation: str, counts: Mapping[Hashable, int], *, squeeze: bool) -> None:
        self.layout, self._squeeze = Cut(operation, counts, squeeze), squeeze
        self.refusals: list[Exception] = []
        # For each dim that is cut. There are none if no label needs them.
        self.scopes: dict[Hashable, BlockScope] = {}
        self.positions: dict[Hashable, Node] = {}
        # The node of each variable that has been cut, and what it was cut from.
        self._wholes: dict[Node, Label] = {}

    def start(self, positions: Sequence[PyTree], only: int | None) -> None:
        """Begin a trace, of all the blocks or `only` of one. JAX may trace a function twice."""
        self._wholes = {}
        for (dim, count), at in zip(self.layout.counts.items(), positions, strict=True):
            numbers = range(count) if only is None else [only]
            scope = BlockScope(len(numbers), at.reshape(()), self._explain, self.refusals.append)
            self.scopes[dim] = scope
            self.positions[dim] = Node({(i,): x for i, x in enumerate(numbers)}, blocks=(scope,))

    def _explain(self, name: Hashable) -> str:
        return (
            f"The labels of {name!r} differ from part to part of {self.layout.operation}, and one "
            "trace serves all the parts. So they cannot be read into Python, or decide a shape or "
            "an `if`.\nCompute with them as xarray objects or through .data, not .values, and "
            "choose with xr.where. Or do this step outside, and pass it as an argument."
        )

    def check_static_parts(self, result: PyTree) -> None:
        """Refuse a result whose attrs, names or keys are made from the labels of one block."""
        for node in in_static_parts(result) if self.scopes else ():
            if not set(node.blocks).isdisjoint(self.scopes.values()):
                raise XjaxError(
                    f"{self.layout.operation}: an attr, a name or a key of the result is made from "
                    f"the labels of {node.name!r}, which differ from part to part.\nKeep it as a "
                    "coord, with .assign_coords(name=value)."
                )

    def close(self) -> None:
        """End the trace. Its labels can still be joined."""
        for scope in self.scopes.values():
            scope.close()

    def cut(self, name: Hashable, whole: Label) -> Label:
        """What one block sees of a variable."""
        variable, index = whole
        data: Value = data_of(variable)
        if isinstance(data.dtype, np.dtype) and (
            holds_dynamic(data) or pandas_inside(data) is None
        ):
            data = variable.data if holds_dynamic(data) else host_values(variable)
        index = index if type(index) is PandasIndex and not self._squeeze else None
        for dim in (dim for dim in variable.dims if dim in self.scopes):
            position = self.positions[dim]
            thickness = None if self._squeeze else variable.sizes[dim] // self.scopes[dim].count
            if index is None:
                data = computed(_block, data, variable.dims.index(dim), position, thickness)
            else:
                index = computed(_block_of_index, index, position, thickness)
                _name(index, name)
        dims = tuple(dim for dim in variable.dims if not (self._squeeze and dim in self.scopes))
        block = (
            indexed_label(name, index, variable) if index else Label.holding(variable, dims, data)
        )
        self._wholes[_name(data_of(block.variable), name)] = whole
        return block

    def varies(self, variable: xr.Variable) -> bool:
        """Whether a variable differs from one of these blocks to the next."""
        node = node_of(data_of(variable))
        return node is not None and any(scope in node.blocks for scope in self.scopes.values())

    def is_from_arguments(self, variable: xr.Variable) -> bool:
        """Whether a variable is computed from one that was cut."""
        node = node_of(data_of(variable))
        return node is not None and not self._wholes.keys().isdisjoint(ancestry([node]))

    def join(self, name: Hashable, block: Label) -> Label | None:
        """The whole variable. There is none if it differs along a cut dim that it has lost."""
        variable, index = block
        dims = (*self.scopes, *variable.dims) if self._squeeze else variable.dims
        node = node_of(data_of(variable))
        assert node is not None
        whole = self._wholes.get(node)
        if whole and set(whole.variable.dims) == set(dims) and _is_as_cut(whole, block):
            # Only so do the labels keep a time zone, categories or a frequency.
            same = whole.variable.transpose(*dims)
            same.attrs = variable.attrs
            return Label(same, whole.xindex)
        if self._squeeze:
            (scope,) = self.scopes.values()
            return Label.holding(variable, dims, as_dynamic(record(_stacked, [node], scope)))
        is_indexed = type(index) is PandasIndex
        node = node_of(index) or node if is_indexed else node
        for dim, scope in reversed(list(self.scopes.items())):
            if dim in dims:
                joining = _joining(None, dim) if is_indexed else _joining(dims.index(dim))
                node = record(joining, [apply(in_each_block, node, self.positions[dim])], scope)
            elif scope in node.blocks and scope.count > 1:
                return None
            elif scope in node.blocks:
                node = record(_only, [node], scope)
        if is_indexed:
            return indexed_label(name, as_dynamic(node), variable)
        return Label.holding(variable, dims, as_dynamic(node))


def _only(blocks: Sequence[Value]) -> Value:
    return blocks[0]


def _name(value: object, name: Hashable) -> Node:
    """Tell the node of a dynamic value which label it is, for messages."""
    node = node_of(value)
    assert node is not None
    node.name = name
    return node


def _is_as_cut(whole: Label, block: Label) -> bool:
    """Whether a block's own dims have the names and the order that they had in the whole."""
    return [dim for dim in whole.variable.dims if dim in block.variable.dims] == [
        *block.variable.dims
    ]
