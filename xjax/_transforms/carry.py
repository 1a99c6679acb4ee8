"""The static labels of a scan's carry: which of them a step changes, and what they become."""

import operator
from collections.abc import Hashable, Iterable, Mapping

import xarray as xr
from xarray.indexes import PandasIndex

from xjax._base.types import PyTree
from xjax._boundary.objects import is_xarray, take_objects
from xjax._boundary.variables import is_leaf_variable
from xjax._dynamic.blocks import Label, always_equal, in_each_block
from xjax._dynamic.indexes import as_dynamic
from xjax._dynamic.nodes import Node, Value
from xjax._dynamic.operations import apply, node_of
from xjax._xarray.parts import assemble, data_of, disassemble

# The path of an object in the carry, and the name of one of its variables.
Key = tuple[str, Hashable]


def labels_of(tree: PyTree) -> dict[Key, Label]:
    """The static variables of the objects in a tree."""
    items, skeleton = take_objects(tree)
    objects = [
        (p, disassemble(x)) for p, x in zip(skeleton.paths, items, strict=True) if is_xarray(x)
    ]
    return {
        (path, name): Label(variable, parts.indexes.get(name))
        for path, parts in objects
        for name, variable in parts.variables.items()
        if not is_leaf_variable(parts, name)
    }


def relabelled(tree: PyTree, changes: Mapping[Key, Label | None]) -> PyTree:
    """`tree` with some static variables replaced, added as coords, or with None dropped."""
    if not changes:
        return tree
    items, skeleton = take_objects(tree)
    for i, path in enumerate(skeleton.paths):
        if own := {name: label for (where, name), label in changes.items() if where == path}:
            parts = disassemble(items[i])
            variables, indexes = dict(parts.variables), dict(parts.indexes)
            for name, label in own.items():
                indexes.pop(name, None)
                if label is None:
                    variables.pop(name, None)
                    continue
                variables[name] = label.variable
                indexes |= {} if label.xindex is None else {name: label.xindex}
            coords = {*parts.coord_names, *(own.keys() - parts.variables.keys())}
            items[i] = assemble(
                parts._replace(indexes=indexes, coord_names=coords).having(variables)
            )
    return skeleton.rebuild(items)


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
            return Label.indexed(name, value, variable)
        return Label.plain(variable.dims, value, variable)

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
