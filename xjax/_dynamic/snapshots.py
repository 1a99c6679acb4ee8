"""Dynamic labels in a treedef, as when an inner `jax.jit` or `jax.grad` flattens an object."""

from collections.abc import Hashable

import numpy as np
import xarray as xr

from xjax._base.listed import listed
from xjax._base.types import Dims
from xjax._boundary.keys import content_of, layout_of
from xjax._boundary.record import Snapshot
from xjax._dynamic.graph import true_in_all_slices
from xjax._dynamic.nodes import Node, Value
from xjax._dynamic.operations import apply, node_of
from xjax._jax.arrays import Dynamic
from xjax._xarray.indexes import Static


@listed("are_same")
def _are_same(left: Value, right: Value) -> bool:
    return content_of(left) == content_of(right)


class _Held:
    """Stands where a snapshot has its frozen values.

    It never equals fixed labels, or those of a trace that has ended. JAX compares a treedef with
    all those in its cache, and an answer that depended on them would recompile for no reason.
    """

    def __init__(self, static: Static, node: Node) -> None:
        self.static, self.node = static, node

    @property
    def value(self) -> np.ndarray:
        """The labels to show in a message."""
        return np.asarray(self.node.example)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Held):
            return False
        mine, theirs = self.node, other.node
        if mine is theirs:
            return True
        can_compare = mine.is_current and theirs.is_current
        can_compare &= mine.call is theirs.call or None in (mine.call, theirs.call)
        if not can_compare or layout_of(mine.example) != layout_of(theirs.example):
            return False
        return true_in_all_slices(apply(_are_same, mine, theirs))

    def __hash__(self) -> int:
        return hash(self.static.data.shape)


def _restored(name: Hashable, dims: Dims, held: _Held, *details: object) -> Static:
    # A copy, because assignment to a dynamic array gives it a new node.
    return held.static._replace(data=held.static.data.__copy__())  # type: ignore[attr-defined]


def snapshot_of(data: Dynamic, cls: type[xr.Variable], index: xr.Index | None) -> Snapshot:
    """The snapshot of a variable of the class `cls` whose data is dynamic."""
    node = node_of(data)
    assert node is not None
    held = _Held(Static(cls, data.__copy__(), index), node)  # type: ignore[attr-defined]
    return Snapshot(_restored, held, (cls, type(index)))  # type: ignore[arg-type]
