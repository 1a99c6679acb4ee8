"""Labels that each step of a scan computes from those of the step before.

One step is traced with a node for each such label, so the graph shows how the next ones follow from
them. That part of the graph is then copied once for each step, each copy reading the last.
"""

from collections.abc import Iterable, Mapping

from xjax._base.types import T
from xjax._dynamic.graph import record
from xjax._dynamic.nodes import Node, ancestry


def unrolled(
    position: Node,
    positions: Iterable[int],
    first: Mapping[T, Node],
    before: Mapping[T, Node],
    after: Mapping[T, Node],
) -> list[Mapping[T, Node]]:
    """The labels before each step and after the last.

    The traced step was at `position`, and made the labels `after` out of those `before`.
    """
    (scope,) = position.blocks
    given = {position, *before.values()}
    body = [x for x in ancestry(after.values()) if scope in x.blocks and x not in given]
    history = [first]
    for at in positions:
        copies = {position: Node(at)} | {before[key]: node for key, node in history[-1].items()}
        for node in body:
            assert node.recipe is not None
            inputs = [copies.get(each, each) for each in node.inputs]
            copies[node] = record(node.recipe.function, inputs, node.gathers)
        history.append({key: copies.get(node, node) for key, node in after.items()})
    return history
