"""Sending dynamic labels through a compiled program to a callback on the host.

A callback runs after its trace has ended, perhaps after later calls have begun, and once for each
step of a scan. So each run must be handed its own labels. They are pickled into an array of bytes,
which is fed to the program like any other numbers.
"""

import dataclasses
import pickle
from collections.abc import Sequence

import jax
import numpy as np

from xjax._base.types import PyTree
from xjax._boundary.split_objects import rebuild_objects
from xjax._dynamic.calls import Outputs, resolver_of_outputs
from xjax._dynamic.graph import feed
from xjax._dynamic.nodes import Node, Value
from xjax._dynamic.operations import apply


def _packed(values: Sequence[Value], size: int) -> np.ndarray:
    data = pickle.dumps(values)
    # Labels that need more room raise here, and so get a trace of their own.
    return np.frombuffer(data + bytes(size - len(data)), np.uint8)


def serialize_labels(nodes: Sequence[Node]) -> jax.Array | None:
    """The values of some nodes, as traced bytes."""
    if not nodes:
        return None
    longest = max(map(len, apply(pickle.dumps, list(nodes)).values))
    return feed(apply(_packed, list(nodes), 2 * longest))


def receive(shipped: jax.Array | None) -> list[Value]:
    """The values that `serialize_labels` was given."""
    return [] if shipped is None else pickle.loads(np.asarray(shipped).tobytes())


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class CallbackPayload:
    """A pytree that may have dynamic labels, as arrays that can outlive its trace."""

    split: PyTree
    shipped: jax.Array | None

    @classmethod
    def of(cls, tree: PyTree) -> "CallbackPayload":
        """Pack a tree, during its trace."""
        labels = Outputs()
        split = labels.split(tree)
        return cls(split, serialize_labels(labels.nodes))

    def opened(self) -> PyTree:
        """The tree, on the host, with the labels of this run."""
        return rebuild_objects(self.split, resolver_of_outputs(receive(self.shipped)))
