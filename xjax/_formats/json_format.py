"""The JSON format."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from xjax._arrays import is_jax, to_device
from xjax._errors import import_extra
from xjax._formats.document import (
    VERSION,
    check_version,
    fetched,
    from_document,
    on_jax_if_exact,
    to_document,
)
from xjax._formats.lists import from_lists, infer_array, to_lists
from xjax._formats.reading import Budget, fault, located
from xjax._formats.values import is_plain
from xjax._formats.xarray_dict import from_xarray_dict
from xjax._pytree.parts import LABELLED, disassemble

_NOT_STRUCTURE = bytes(byte for byte in range(256) if byte not in b'"[]{}')


def orjson() -> Any:
    """The orjson module, or an error that says how to get it."""
    return import_extra("orjson", extra="json", package="orjson")


def plain_array(obj: Any) -> np.ndarray:
    """The values of a bare array that is to be written."""
    if not (is_jax(obj) or isinstance(obj, np.ndarray | np.generic)):
        raise TypeError(
            f"Expected an array, Variable, DataArray or Dataset, not a {type(obj).__name__}."
        )
    values = fetched(obj, "the array")
    if not is_plain(values.dtype) or isinstance(obj, np.ma.MaskedArray):
        raise fault(
            "the array",
            f"a masked array, or the dtype {values.dtype}, cannot be written. Use numbers, "
            "dates or text.",
        )
    return values


def with_lists(tree: Any) -> Any:
    """A plain tree with lists for its arrays."""
    if type(tree) is np.ndarray:
        return {"$array": to_lists(tree)}
    if type(tree) is dict:
        return {key: with_lists(item) for key, item in tree.items()}
    return [with_lists(item) for item in tree] if type(tree) is list else tree


def with_arrays(tree: Any, budget: Budget, where: str = "", depth: int = 0) -> Any:
    """The reverse of `with_lists`."""
    budget.check_depth(depth, where)
    if type(tree) is list:
        return [
            with_arrays(item, budget, f"{where}[{i}]", depth + 1) for i, item in enumerate(tree)
        ]
    if type(tree) is not dict:
        return tree
    if tree.keys() == {"$array"}:
        return from_lists(tree["$array"], budget, where)
    if type(tree.get("name")) is str and depth == 2:
        where += f" ({tree['name'][:40]!r})"
    dot = f"{where}." if where else ""
    return {
        str(key): with_arrays(item, budget, dot + str(key)[:40], depth + 1)
        for key, item in tree.items()
    }


def to_tree(obj: Any) -> dict[str, Any]:
    """An array or labelled object as dicts and lists that any JSON writer takes."""
    if isinstance(obj, LABELLED):
        return {"xjax": VERSION, **with_lists(to_document(disassemble(obj)))}
    return {"xjax": VERSION, "kind": "array", **to_lists(plain_array(obj))}


def has_dtypes(tree: Any) -> bool:
    """Whether parsed JSON states its dtypes."""
    return isinstance(tree, Mapping) and (
        "xjax" in tree or ("dtype" in tree and "dims" not in tree)
    )


def from_tree(tree: Any, budget: Budget, *, from_text: bool) -> Any:
    """The array or labelled object in parsed JSON."""
    if not isinstance(tree, Mapping):
        values = infer_array(tree, budget, "data", numbers_only=True)
        with located("data"):
            return to_device(values, "the lists")
    if "xjax" in tree:
        check_version(tree["xjax"], "JSON")
        if tree.get("kind") != "array":
            return from_document(with_arrays(dict(tree), budget), budget)
    if has_dtypes(tree):
        return on_jax_if_exact(from_lists(dict(tree), budget, ""))
    if "data_vars" in tree or "dims" in tree:
        return from_xarray_dict(tree, budget, from_text=from_text)
    raise fault(
        "", "expected xjax's JSON, what xarray's to_dict() gives, or nested lists of numbers."
    )


def _check_depth(text: bytes, budget: Budget) -> None:
    marks = text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    codes = np.frombuffer(marks, np.uint8)
    outside = codes[~np.logical_xor.accumulate(codes == ord('"'))]
    steps = np.isin(outside, list(b"[{")).astype(np.int8) - np.isin(outside, list(b"]}"))
    budget.check_depth(int(steps.cumsum(dtype=np.int32).max(initial=0)), "")


def parse(text: str | bytes, budget: Budget) -> Any:
    """Parse JSON text in any Unicode encoding, with or without a byte order mark."""
    library = orjson()
    with located("the encoding"):
        decoded = text if isinstance(text, str) else text.decode(json.detect_encoding(text))
        # Some Windows tools end a file with Ctrl-Z.
        utf8 = decoded.lstrip("\ufeff").rstrip("\x1a").encode()
    _check_depth(utf8, budget)
    try:
        try:
            return library.loads(utf8)
        except library.JSONDecodeError:
            # Python's own writer gives NaN and Infinity bare, which strict JSON does not have.
            return json.loads(utf8.decode())
    except json.JSONDecodeError as error:
        raise fault(
            f"line {error.lineno}, column {error.colno}", f"this is not JSON: {error.msg}."
        ) from None
    except RecursionError:
        raise fault("", "the nesting is too deep to parse.") from None
