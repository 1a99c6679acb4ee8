"""The labels of a treedef as bytes, for `jax.export`."""

import json
from collections.abc import Sequence

from xjax._base.errors import FormatError
from xjax._base.types import PyTree
from xjax._boundary.labels import Labels, split
from xjax._boundary.objects import take_objects
from xjax._boundary.register import TreeLabels, unflatten_tree
from xjax._boundary.variables import STORED
from xjax._formats.document import VERSION, check_version, parts_of, to_document
from xjax._formats.json_format import with_arrays, with_lists
from xjax._formats.reading import Budget
from xjax._xarray.datatree import Outline
from xjax._xarray.parts import disassemble


def _document(labels: Labels) -> dict[str, object]:
    return to_document(disassemble(labels.build([None] * len(labels.leaf_names))))


def _labels(document: object, budget: Budget) -> Labels:
    labels = split(parts_of(document, budget, as_template=True))[1]
    labels.dim_order, labels.links = (), None  # which the format does not have
    return labels


class _WithIndexFrequenciesOnly(Labels):
    """Labels from an export that recorded the `freq` of plain indexes only, as xjax 0.1 did.

    They match any labels that would have been stored in the same way.
    """

    __slots__ = ()
    __hash__ = Labels.__hash__

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Labels):
            return NotImplemented
        if Labels.__eq__(self, other):
            return True
        try:
            document = _document(other)
        except FormatError:
            return False
        for variable in document["variables"]:  # type: ignore[attr-defined]
            if variable["role"] != "index":
                variable.pop("freq", None)
        return Labels.__eq__(self, _labels(document, Budget(None)))


def labels_to_bytes(static: Labels | TreeLabels) -> bytes:
    """Write the static part of an object's treedef, or of a DataTree's."""
    outline, all_labels = (None, [static]) if isinstance(static, Labels) else static
    nodes = [with_lists(_document(labels)) for labels in all_labels]
    tree = {"xjax": VERSION, "outline": outline, "nodes": nodes, "all_frequencies": True}
    return json.dumps(tree).encode()


def labels_from_bytes(data: bytes) -> Labels | TreeLabels:
    """The reverse of `labels_to_bytes`."""
    tree, budget = json.loads(data), Budget(len(data))
    check_version(tree["xjax"], "export")
    all_labels = tuple(_labels(with_arrays(node, budget), budget) for node in tree["nodes"])
    if not tree.get("all_frequencies"):
        for labels in all_labels:
            labels.__class__ = _WithIndexFrequenciesOnly
    if tree["outline"] is None:
        return all_labels[0]
    name, paths = tree["outline"]
    return TreeLabels(Outline(name, tuple(map(tuple, paths))), all_labels)


def template_of(static: Labels | TreeLabels, children: Sequence[PyTree]) -> PyTree:
    """The object from which JAX takes a stored treedef, with the mark of stored labels."""
    template = (
        static.build(children) if isinstance(static, Labels) else unflatten_tree(static, children)
    )
    for obj in take_objects(template)[0]:
        for variable in disassemble(obj).variables.values():
            variable.encoding[STORED] = True
    return template
