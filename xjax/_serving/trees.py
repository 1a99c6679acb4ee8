"""The samples and the result of an export without their arrays: containers, and labels."""

import collections
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import cast

import jax

from xjax._base.errors import FormatError, UnsupportedError
from xjax._base.types import PyTree
from xjax._boundary.labels import Labels
from xjax._boundary.objects import is_xarray, take_objects
from xjax._boundary.record import Deferred
from xjax._boundary.register import unflatten_tree
from xjax._boundary.split_objects import SplitObject, is_split, split_objects
from xjax._dynamic.calls import ResultSlots
from xjax._formats.export import labels_from_bytes, labels_to_bytes
from xjax._formats.reading import Budget, Tree
from xjax._formats.values import decode, encode
from xjax._packing.layout import Layout
from xjax._packing.storing import layout_from_bytes, layout_to_bytes

# What stands for an array, in the file and in the tree that is read from it.
_ARRAY = 0


def _encode_node(node: PyTree, where: str) -> Tree:
    if is_xarray(node):
        labels = jax.tree.structure(node).node_data()[1]  # type: ignore[attr-defined]
        return {"$object": [labels_to_bytes(labels).decode()]}
    if isinstance(node, Layout):
        return {"$layout": [layout_to_bytes(node).decode()]}
    if isinstance(node, tuple) and hasattr(node, "_asdict"):
        return {"$record": [type(node).__name__, encode(node._asdict(), where, _encode_node)]}
    return None


def _object(text: str) -> PyTree:
    labels = labels_from_bytes(text.encode())
    if isinstance(labels, Labels):
        return labels.build([_ARRAY] * len(labels.leaf_names))
    return unflatten_tree(labels, [_ARRAY] * sum(len(x.leaf_names) for x in labels.nodes))


_MAKERS: dict[str, Callable[..., PyTree]] = {
    "$object": _object,
    "$layout": lambda text: layout_from_bytes(text.encode()),
    "$record": lambda name, fields: collections.namedtuple(name, fields)(**fields),
}


def decode_tree(tree: Tree, budget: Budget, where: str) -> PyTree:
    """A pytree with a number in place of each array."""
    return decode(tree, budget, where, more=_MAKERS)


def encode_tree(tree: PyTree, what: str, *, must_be_matched: bool) -> Tree:
    """The plain tree of a pytree. If others `must_be_matched` to it, its classes must survive."""
    hollow = jax.tree.map(lambda x: x if is_xarray(x) else _ARRAY, tree, is_leaf=is_xarray)
    fix = "Use dicts, lists and tuples, or let the function close over the object."
    try:
        encoded = encode(hollow, what, _encode_node)
    except FormatError as error:
        raise UnsupportedError(f"export cannot store {what}. {error}\n{fix}") from None
    before, after = (take_objects(x)[1] for x in (hollow, decode_tree(encoded, Budget(None), what)))
    if before.paths != after.paths or (must_be_matched and before.treedef != after.treedef):
        raise UnsupportedError(
            f"export cannot store {what}, whose classes a server would lack: "
            f"{before.treedef}.\n{fix}"
        )
    return encoded


def _plain_objects(split: PyTree) -> Iterator[SplitObject]:
    """The objects of a split tree, with the nodes of a DataTree in its place."""
    for obj in filter(is_split, jax.tree.leaves(split, is_leaf=is_split)):
        yield from [obj] if isinstance(obj.labels, Labels) else obj.leaves


def _deferred_in(split: PyTree) -> Iterator[tuple[int, Hashable, PyTree]]:
    """Each dynamic label: the number of its object, its name, and its `Deferred`."""
    for number, obj in enumerate(_plain_objects(split)):
        statics = cast(Labels, obj.labels).record.statics.items()
        yield from ((number, name, x) for name, x in statics if isinstance(x, Deferred))


def sources_of(split: PyTree) -> list[list[Hashable]]:
    """The object and the name of each dynamic label of some arguments, in a plan's order."""
    in_order = sorted(_deferred_in(split), key=lambda each: each[2].slot.number)
    return [[number, name] for number, name, _ in in_order]


def result_slots(split: PyTree) -> list[list[object]]:
    """For each dynamic label of a result, where it is, and which outputs of the plan it holds."""
    return [[number, name, list(x.shape), *x.slot] for number, name, x in _deferred_in(split)]


def with_slots(hollow: PyTree, slots: Sequence[Tree]) -> jax.tree_util.PyTreeDef:
    """The reverse: the treedef of a split result."""
    objects = list(_plain_objects(split := split_objects(hollow)))
    for number, name, shape, cls, data, index in slots:
        old = cast(Labels, objects[number].labels)
        deferred = Deferred(tuple(shape), index is not None, ResultSlots(cls, data, index))
        record = old.record._replace(statics=old.record.statics | {name: deferred})
        objects[number].labels = Labels(record, old.leaf_names, old.only_text)
    return jax.tree.structure(split)
