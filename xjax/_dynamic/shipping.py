"""Sending dynamic labels through a compiled program to a callback on the host.

A callback runs after its trace has ended, perhaps after later calls have begun, and once for each
step of a scan. So each run must be handed its own labels. They are pickled into an array of bytes,
which is fed to the program like any other numbers.
"""

import pickle
from collections.abc import Sequence

import jax
import numpy as np

from xjax._dynamic.graph import feed
from xjax._dynamic.nodes import Node, Value
from xjax._dynamic.operations import apply


def _packed(values: Sequence[Value], size: int) -> np.ndarray:
    data = pickle.dumps(values)
    # Labels that need more room raise here, and so get a trace of their own.
    return np.frombuffer(data + bytes(size - len(data)), np.uint8)


def ship(nodes: Sequence[Node]) -> jax.Array | None:
    """The values of some nodes, as traced bytes."""
    if not nodes:
        return None
    longest = max(map(len, apply(pickle.dumps, list(nodes)).values))
    return feed(apply(_packed, list(nodes), 2 * longest))


def receive(shipped: jax.Array | None) -> list[Value]:
    """The values that `ship` was given."""
    return [] if shipped is None else pickle.loads(np.asarray(shipped).tobytes())
