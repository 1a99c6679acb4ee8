"""The JSON format."""

import json
import math
import sys
from collections.abc import Mapping
from itertools import chain
from types import ModuleType

import numpy as np

from xjax._base.errors import import_extra
from xjax._base.types import Labelled, Values
from xjax._formats.document import (
    VERSION,
    check_version,
    fetched,
    from_document,
    on_jax_if_exact,
    to_document,
)
from xjax._formats.lists import NON_FINITE, from_lists, infer_array, narrowed, to_lists
from xjax._formats.reading import Budget, Tree, fault, inside, located, named
from xjax._formats.values import is_plain
from xjax._formats.xarray_dict import from_xarray_dict
from xjax._jax.arrays import canonical, is_jax, to_device
from xjax._xarray.parts import LABELLED, disassemble


def orjson() -> ModuleType:
    """The orjson module, or an error that says how to get it."""
    return import_extra("orjson", extra="json", package="orjson")


def plain_array(obj: object) -> np.ndarray:
    """The values of a bare array that is to be written."""
    if not (is_jax(obj) or isinstance(obj, np.ndarray | np.generic)):
        raise TypeError(
            f"Expected an array, Variable, DataArray or Dataset, not a {type(obj).__name__}."
        )
    values = fetched(obj, "the array")
    if not is_plain(values.dtype) or isinstance(obj, np.ma.MaskedArray):
        problem = f"a masked array, or the dtype {values.dtype}, cannot be written."
        raise fault("the array", f"{problem} Use numbers, dates or text.")
    return values


def with_lists(tree: Tree) -> Tree:
    """A plain tree with lists for its arrays."""
    if type(tree) is np.ndarray:
        return {"$array": to_lists(tree)}
    if type(tree) is dict:
        return {key: with_lists(item) for key, item in tree.items()}
    return [with_lists(item) for item in tree] if type(tree) is list else tree


def with_arrays(tree: Tree, budget: Budget, where: str = "", depth: int = 0) -> Tree:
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
    where = named(where, tree.get("name")) if depth == 2 else where
    return {
        str(k): with_arrays(item, budget, inside(where, k), depth + 1) for k, item in tree.items()
    }


def to_tree(obj: object) -> dict[str, Tree]:
    """An array or labelled object as dicts and lists that any JSON writer takes."""
    if isinstance(obj, LABELLED):
        return {"xjax": VERSION, **with_lists(to_document(disassemble(obj)))}
    return {"xjax": VERSION, "kind": "array", **to_lists(plain_array(obj))}


def has_dtypes(tree: object) -> bool:
    """Whether parsed JSON states its dtypes."""
    return isinstance(tree, Mapping) and (
        "xjax" in tree or ("dtype" in tree and "dims" not in tree)
    )


def from_tree(tree: Tree, budget: Budget, *, from_text: bool) -> Labelled | Values:
    """The array or labelled object in parsed JSON."""
    if not isinstance(tree, Mapping):
        values = infer_array(tree, budget, "data", numbers_only=True)
        with located("data"):
            if values.dtype.kind == "f":
                values = narrowed(values, canonical(values.dtype), "data")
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


class _Decoder(json.JSONDecoder):
    def decode(self, s: str, *args: Tree, **kwargs: Tree) -> Tree:
        # Some Windows tools end a file with Ctrl-Z, or add a byte order mark to one that has one.
        return super().decode(s.lstrip("\ufeff").rstrip("\x1a"), *args, **kwargs)


def _check_limits(tree: object, budget: Budget) -> None:
    """Refuse deep nesting, and a number that became infinite because no float holds it."""
    spelled = set(map(id, NON_FINITE.values()))
    level, depth = [tree], 0
    while level:
        has_infinity = math.inf in level or -math.inf in level
        if has_infinity and any(x in (math.inf, -math.inf) and id(x) not in spelled for x in level):
            raise fault("", 'a number is too large for a float. Write "Infinity" if that is meant.')
        if {list, dict}.isdisjoint(map(type, level)):
            return
        depth += 1
        budget.check_depth(depth, "")
        inner = (x.values() if type(x) is dict else x for x in level if isinstance(x, list | dict))
        level = list(chain.from_iterable(inner))


def parse(text: str | bytes, budget: Budget) -> Tree:
    """Parse JSON text in any Unicode encoding, with or without a byte order mark."""
    try:
        text = text.lstrip("\ufeff") if isinstance(text, str) else text
        # Python's own writer gives NaN and Infinity bare, though strict JSON does not have them.
        tree = json.loads(text, cls=_Decoder, parse_constant=NON_FINITE.__getitem__)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise fault(place, f"this is not JSON: {error.msg}.") from None
    except UnicodeError as error:
        raise fault("the encoding", f"this is not UTF-8, UTF-16 or UTF-32: {error}") from None
    except ValueError as error:  # an integer of more digits than Python will convert
        raise fault("", str(error)) from None
    except RecursionError:
        budget.check_depth(sys.getrecursionlimit(), "")
        raise fault("", "the nesting is too deep to parse.") from None
    _check_limits(tree, budget)
    return tree
