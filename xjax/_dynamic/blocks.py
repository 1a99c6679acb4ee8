"""Labels that differ between the slices or shards which one traced function stands for.

`vmap`, `scan` and `shard_map` trace one block of their arguments. A coord that differs from block
to block, such as `valid_time(batch, lead)`, is dynamic there: a node with a value for each block.
Numbers from it can be fed, since the trace knows which block it is. But it cannot be pinned.
"""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr
from xarray.indexes import PandasIndex

from xjax._base.errors import XjaxError
from xjax._base.types import Dims
from xjax._boundary.keys import pandas_inside
from xjax._boundary.variables import host_values
from xjax._dynamic.graph import record
from xjax._dynamic.indexes import as_dynamic, computed, coord_data
from xjax._dynamic.nodes import BlockScope, Node, Value, ancestry
from xjax._dynamic.operations import apply, holds_dynamic, node_of
from xjax._xarray.parts import attrs_of, data_of, links_of


class Label(NamedTuple):
    """A static variable and its index."""

    variable: xr.Variable
    xindex: xr.Index | None

    @classmethod
    def indexed(cls, name: Hashable, index: PandasIndex, like: xr.Variable) -> "Label":
        """The coord of an index, with the attrs of `like`."""
        data = coord_data(index, name)
        return cls(
            xr.IndexVariable((index.dim,), data, attrs_of(like), links_of(like), fastpath=True),
            index,
        )

    @classmethod
    def plain(cls, dims: Dims, data: object, like: xr.Variable) -> "Label":
        """A variable with no index, with the attrs of `like`."""
        return cls(xr.Variable(dims, data, attrs_of(like), links_of(like), fastpath=True), None)


def always_equal(left: xr.Variable, right: xr.Variable) -> bool:
    """Whether two static variables are equal in all blocks, whatever the order of their dims."""
    try:
        return left.sizes == right.sizes and bool(left.equals(right.transpose(*left.dims)))
    except XjaxError:  # in some blocks and not in others
        return False


def _key(position: int, thickness: int | None) -> int | slice:
    return (
        position if thickness is None else slice(position * thickness, (position + 1) * thickness)
    )


def _block(data: Value, axis: int, position: int, thickness: int | None) -> Value:
    if type(data) is np.ndarray:
        return data[(*[slice(None)] * axis, _key(position, thickness), ...)]
    return data_of(xr.Variable(("cut",), data, fastpath=True)[_key(position, thickness)])


def _block_of_index(index: PandasIndex, position: int, thickness: int) -> Value:
    return index.isel({index.dim: _key(position, thickness)})


def in_each_block(value: Value, *marks: object) -> Value:
    """The first argument. Given a position too, its node has a value for each block."""
    return value


def _stacked(blocks: Sequence[Value]) -> np.ndarray:
    return np.stack([np.asarray(block) for block in blocks])


@functools.cache
def _joining(axis: int | None, dim: Hashable = None) -> Callable[[Sequence[Value]], Value]:
    if axis is None:
        return lambda indexes: PandasIndex.concat(indexes, dim)
    return lambda blocks: np.concatenate([np.asarray(block) for block in blocks], axis)


class BlockLabels:
    """Cuts static variables into blocks for one trace of a function, and joins those of its result.

    `scopes` has a scope for each dim that is cut. With `squeeze` there is one, and a block is a
    slice that lacks the dim. `first` is for a scope of one block, which may be any of the slices.
    """

    def __init__(
        self, scopes: Mapping[Hashable, BlockScope], *, squeeze: bool, first: int = 0
    ) -> None:
        self.scopes, self._squeeze = scopes, squeeze
        self.positions = {
            dim: Node({(i,): first + i for i in range(scope.count)}, blocks=(scope,))
            for dim, scope in scopes.items()
        }
        # The node of each variable that has been cut, and what it was cut from.
        self._wholes: dict[Node, Label] = {}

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
        block = Label.indexed(name, index, variable) if index else Label.plain(dims, data, variable)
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
            return Label.plain(dims, as_dynamic(record(_stacked, [node], scope)), variable)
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
            return Label.indexed(name, as_dynamic(node), variable)
        return Label.plain(dims, as_dynamic(node), variable)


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
