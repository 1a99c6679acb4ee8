"""The static labels of a loop's carry: which of them a step changes, and what they become.

Each step is traced with the indexes of the first carry. If a step adds one or drops one, a Python
loop would give the next step another carry, which xarray may align or select otherwise. Mostly that
changes nothing, as when zeros with no labels are added to labelled data. To find out, the step is
traced with each of the two carries, and the programs are compared.
"""

import operator
import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import NamedTuple

import jax
import numpy as np
import xarray as xr
from xarray.indexes import PandasIndex

from xjax._base.errors import XjaxError
from xjax._base.types import PyTree
from xjax._boundary.flat import Changes, Key, Label, always_equal
from xjax._dynamic.blocks import in_each_block
from xjax._dynamic.indexes import as_dynamic, indexed_label
from xjax._dynamic.nodes import Node, Value
from xjax._dynamic.operations import apply, node_of
from xjax._jax.tracing import is_tracer
from xjax._xarray.parts import data_of


def can_become(before: Label, after: Label) -> bool:
    """Whether one label can take the other's place in the next step of one trace."""
    is_alike = (
        type(before.xindex) is type(after.xindex) and before.variable.sizes == after.variable.sizes
    )
    return is_alike and (before.xindex is None or type(before.xindex) is PandasIndex)


def changed(before: Mapping[Key, Label], after: Mapping[Key, Label]) -> list[Key]:
    """The labels to which a step has given other values."""
    alike = [key for key in before if key in after and can_become(before[key], after[key])]
    return [key for key in alike if not always_equal(before[key].variable, after[key].variable)]


def as_nodes(
    labels: Mapping[Key, Label], like: Mapping[Key, Label], keys: Iterable[Key]
) -> dict[Key, Node]:
    """The node of each label's index, or else of its data, with its dims in the order of `like`."""

    def node(key: Key) -> Node:
        variable, index = labels[key]
        value = data_of(variable.transpose(*like[key].variable.dims)) if index is None else index
        return node_of(value) or Node(value, key[1])

    return {key: node(key) for key in keys}


def as_labels(nodes: Mapping[Key, Node], like: Mapping[Key, Label]) -> dict[Key, Label]:
    """Labels that hold these nodes, with the dims and attrs of `like`."""

    def label(name: Hashable, value: Value, variable: xr.Variable) -> Label:
        if isinstance(value, PandasIndex):
            return indexed_label(name, value, variable)
        return Label.holding(variable, variable.dims, value)

    return {key: label(key[1], as_dynamic(node), like[key].variable) for key, node in nodes.items()}


def at_each_step(history: Mapping[int, Mapping[Key, Node]], position: Node) -> dict[Key, Node]:
    """For each label, one node that has at each position the value that `history` has there."""
    nodes = {}
    for key in next(iter(history.values())):
        # The key keeps apart two labels that start out equal.
        values = apply(in_each_block, {at: each[key] for at, each in history.items()}, key)
        nodes[key] = apply(operator.getitem, values, position)
        nodes[key].name = key[1]
    return nodes


class StepFingerprint(NamedTuple):
    """What a step computes, and whether it leaves the labels of its carry as they should be."""

    program: str
    constants: list[bytes]
    moves_labels: bool

    @classmethod
    def of(cls, step: Callable[[], tuple[PyTree, bool]]) -> "StepFingerprint":
        """Trace a function that gives its arrays, and whether it has moved the labels."""
        moves: list[bool] = []

        def arrays() -> list[PyTree]:
            result, has_moved = step()
            moves.append(has_moved)
            return jax.tree.leaves(result)

        traced = jax.make_jaxpr(arrays)()
        known = (x for x in traced.consts if not is_tracer(x) and isinstance(x.dtype, np.dtype))
        # The text has the addresses of some functions.
        text = re.sub(r"0x[0-9a-f]+", "", str(traced))
        return cls(text, [np.asarray(x).tobytes() for x in jax.device_get(list(known))], moves[0])


def index_changes(first: Mapping[Key, Label], later: Mapping[Key, Label]) -> Changes:
    """The labels that have an index in only one of two carries, as the later one has them."""
    indexed = [{key for key, x in each.items() if x.xindex is not None} for each in (first, later)]
    return {key: later.get(key) for key in first | later if key in indexed[0] ^ indexed[1]}  # type: ignore[operator]


def check_later_steps(
    operation: str, changes: Changes, fingerprint: Callable[[Changes], StepFingerprint]
) -> None:
    """Refuse if a step does something else once its carry has these changes."""
    if changes and fingerprint({}) != fingerprint(changes):
        (path, name), label = next(iter(changes.items()))
        verb, fix = (
            ("drops", f"Drop it from the first too, with .drop_vars({name!r}).")
            if label is None or label.xindex is None
            else ("adds", f"Give it to the first too, with .assign_coords({name}=...).")
        )
        raise XjaxError(
            f"{operation}: a step {verb} the index of {name!r} in the carry{path}, and the next "
            f"step would then do something else. One trace serves them all.\n{fix}"
        )
