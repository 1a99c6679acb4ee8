"""The labels of a treedef as bytes, for `jax.export`."""

import json
from typing import Any

from xjax._formats.document import VERSION, check_version, parts_of, to_document
from xjax._formats.json_format import with_arrays, with_lists
from xjax._formats.reading import Budget
from xjax._pytree.datatree import Outline
from xjax._pytree.labels import Labels, split
from xjax._pytree.parts import disassemble


def labels_to_bytes(static: Any) -> bytes:
    """Write the static part of an object's treedef, or of a DataTree's."""
    outline, all_labels = (None, [static]) if isinstance(static, Labels) else static
    templates = [labels.build([None] * len(labels.leaf_names)) for labels in all_labels]
    nodes = [with_lists(to_document(disassemble(each))) for each in templates]
    return json.dumps({"xjax": VERSION, "outline": outline, "nodes": nodes}).encode()


def labels_from_bytes(data: bytes) -> Any:
    """The reverse of `labels_to_bytes`."""
    tree, budget = json.loads(data), Budget(len(data))
    check_version(tree["xjax"], "export")
    parts = (
        parts_of(with_arrays(node, budget), budget, as_template=True) for node in tree["nodes"]
    )
    all_labels = tuple(split(each)[1] for each in parts)
    if tree["outline"] is None:
        return all_labels[0]
    name, paths = tree["outline"]
    return Outline(name, tuple(map(tuple, paths))), all_labels
