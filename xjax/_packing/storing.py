"""A layout as text, for checkpoints and exports."""

import json

from xjax._boundary.labels import Labels
from xjax._formats.export import labels_from_bytes, labels_to_bytes
from xjax._formats.json_format import with_arrays, with_lists
from xjax._formats.reading import Budget, expect
from xjax._formats.values import decode, encode
from xjax._packing.layout import Layout, Recorded, layout_from


def layout_to_bytes(layout: Layout) -> bytes:
    """Write a layout."""
    keep, dynamic, sizes, labels = layout.recorded
    dims = {
        "keep": list(keep),
        "dynamic": sorted(dynamic, key=str),
        "sizes": list(map(list, sizes)),
    }
    fields = with_lists(encode(dims, "the layout")) | {"labels": labels_to_bytes(labels).decode()}
    return json.dumps(fields).encode()


def layout_from_bytes(data: bytes) -> Layout:
    """The reverse of `layout_to_bytes`."""
    budget = Budget(len(data))
    fields = decode(with_arrays(json.loads(data), budget), budget, "the layout")
    labels = expect(labels_from_bytes(fields["labels"].encode()), Labels, "the layout")
    sizes = tuple((dim, size) for dim, size in fields["sizes"])
    return layout_from(Recorded(tuple(fields["keep"]), frozenset(fields["dynamic"]), sizes, labels))
