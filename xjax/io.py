"""Arrays, DataArrays and Datasets as JSON and protobuf, exactly and with no code run on reading.

Numeric data comes back as JAX arrays, unless JAX lacks its dtype (64 bits, without x64); then
it stays NumPy. Bad input raises a ValueError that says where. The readers check three limits
before they allocate: `max_bytes` on the input and on its arrays, `max_depth` on nesting, and
`max_expansion` on the size of the arrays relative to the input.
"""

from collections.abc import Mapping
from typing import Any

from xjax._formats import json_format, protobuf_format
from xjax._formats.reading import MAX_BYTES, MAX_DEPTH, MAX_EXPANSION, Budget, located

__all__ = ["from_json", "from_protobuf", "to_json", "to_protobuf"]


def to_json(obj: Any) -> str:
    """Strict JSON for an array, Variable, DataArray or Dataset.

    >>> import numpy as np
    >>> to_json(np.array([1.5, np.nan], "float32"))
    '{"xjax":1,"kind":"array","dtype":"float32","shape":[2],"data":[1.5,"NaN"]}'
    """
    orjson, tree = json_format.orjson(), json_format.to_tree(obj)
    with located(""):
        return str(orjson.dumps(tree), "utf-8")


def from_json(
    text: str | bytes | Mapping[str, Any],
    *,
    max_bytes: int = MAX_BYTES,
    max_depth: int = MAX_DEPTH,
    max_expansion: int = MAX_EXPANSION,
) -> Any:
    """Read what `to_json` or xarray's `to_dict()` gave, or nested lists of numbers.

    Bytes may be UTF-8, UTF-16 or UTF-32. A dict is taken as JSON that is already parsed.

    >>> from_json('{"dims": ["x"], "data": [1, 2], "name": "t"}').sizes
    Frozen({'x': 2})
    """
    limits = max_bytes, max_depth, max_expansion
    if isinstance(text, Mapping | list):
        return json_format.from_tree(text, Budget(None, *limits), from_text=False)
    if not isinstance(text, str | bytes | bytearray | memoryview):
        raise TypeError(
            f"from_json takes text or bytes, not a {type(text).__name__}. For a file, use "
            "path.read_bytes()."
        )
    budget = Budget(len(text) if isinstance(text, str) else memoryview(text).nbytes, *limits)
    tree = json_format.parse(text if isinstance(text, str) else bytes(text), budget)
    return json_format.from_tree(tree, budget, from_text=True)


def to_protobuf(obj: Any) -> bytes:
    """The serialised `xjax.Object` message for an array, Variable, DataArray or Dataset.

    For a bare array it is also a serialised docarray `NdArrayProto`.
    """
    return protobuf_format.write(obj)


def from_protobuf(
    data: Any,
    *,
    max_bytes: int = MAX_BYTES,
    max_depth: int = MAX_DEPTH,
    max_expansion: int = MAX_EXPANSION,
) -> Any:
    """Read what `to_protobuf` gave, or a docarray `NdArrayProto`, as bytes or as a message."""
    data = data.SerializeToString() if hasattr(data, "SerializeToString") else data
    if not isinstance(data, bytes | bytearray | memoryview):
        raise TypeError(f"from_protobuf takes bytes or a message, not a {type(data).__name__}.")
    return protobuf_format.read(
        bytes(data), Budget(memoryview(data).nbytes, max_bytes, max_depth, max_expansion)
    )
