"""How two pytrees differ in everything but the values of their arrays."""

from collections.abc import Collection, Hashable, Iterator
from typing import NamedTuple

import jax
import numpy as np

from xjax._base.types import PyTree
from xjax._boundary.describe import Difference, brief
from xjax._boundary.flat import Flat
from xjax._boundary.keys import checksum
from xjax._boundary.labels import leaf_key
from xjax._boundary.split_objects import SplitObject, is_split, split_objects
from xjax._boundary.variables import host_values
from xjax._jax.arrays import canonical, is_numeric
from xjax._xarray.datatree import Outline
from xjax._xarray.parts import DATA


class Finding(NamedTuple):
    """A difference, where it is, and whether it is one of labels alone."""

    path: str
    difference: Difference
    in_labels: bool

    def __str__(self) -> str:
        return f"{self.path}: {self.difference.text}" if self.path else self.difference.text


def _kind_of(leaf: PyTree) -> str:
    if hasattr(leaf, "shape") and hasattr(leaf, "dtype"):
        dtype = jax.dtypes.canonicalize_dtype(leaf.dtype, allow_extended_dtype=True)
        return f"{dtype}{list(leaf.shape)}"
    return type(leaf).__name__ if isinstance(leaf, int | float | complex) else repr(leaf)


def _items(tree: PyTree) -> tuple[dict[str, PyTree], jax.tree_util.PyTreeDef]:
    keyed, treedef = jax.tree_util.tree_flatten_with_path(tree, is_leaf=is_split)
    return {jax.tree_util.keystr(keys): item for keys, item in keyed}, treedef


def _children(item: SplitObject) -> dict[str, PyTree]:
    if isinstance(item.labels, Outline):
        paths = ["".join(f"[{name!r}]" for name in path) for path in item.labels.paths]
    else:
        paths = [str(leaf_key(name)) for name in getattr(item.labels, "leaf_names", ())]
    return dict(zip(paths, item.leaves, strict=True))


def _compare_all(path: str, left: dict[str, PyTree], right: dict[str, PyTree]) -> Iterator[Finding]:
    for key in {**left, **right}:
        if key in left and key in right:
            yield from _compare(path + key, left[key], right[key])
        else:
            side = "first" if key in left else "second"
            yield Finding(path + key, Difference(f"only in the {side}"), False)


def _compare(path: str, left: PyTree, right: PyTree) -> Iterator[Finding]:
    if not (is_split(left) and is_split(right) and type(left.labels) is type(right.labels)):
        kinds = ["an xarray object" if is_split(x) else _kind_of(x) for x in (left, right)]
        if kinds[0] != kinds[1] or is_split(left):
            yield Finding(path, Difference(" against ".join(kinds)), False)
        return
    mine, theirs = _children(left), _children(right)
    if isinstance(left.labels, Outline):
        if left.labels != right.labels and mine.keys() == theirs.keys():
            yield Finding(path, Difference("the name or the order of the nodes differs"), True)
    else:
        yield from (Finding(path, each, True) for each in left.labels.differences(right.labels))
        mine, theirs = (
            {k: v for k, v in x.items() if k in y} for x, y in ((mine, theirs), (theirs, mine))
        )
    yield from _compare_all(path, mine, theirs)


def findings(left: PyTree, right: PyTree, path: str = "") -> list[Finding]:
    """Each difference in structure, labels, shape or dtype."""
    (mine, treedef), (theirs, other) = (_items(split_objects(tree)) for tree in (left, right))
    found = list(_compare_all(path, mine, theirs))
    if treedef != other and mine.keys() == theirs.keys():
        found.append(
            Finding(path, Difference(f"the containers differ: {treedef} against {other}"), False)
        )
    return found


# For each variable, some words that differ if its labels or its sizes do.
Summary = dict[str, str]


def _summary_of(values: np.ndarray) -> str:
    return f"{brief(values.ravel())} (checksum {checksum(values):08x})"


def summary(
    tree: PyTree, apart_from: Collection[Hashable] = (), *, with_data: bool = False
) -> Summary:
    """What another process needs to compare a tree's labels, and perhaps its data, with its own.

    Of a variable along one of the dims `apart_from`, it has only the sizes.
    """
    flat, values, sizes = Flat(tree), {}, {}
    for path, item in flat.items.items() if with_data else ():
        if isinstance(item, np.ndarray):
            values[f"obj{path}"] = _summary_of(item)
    for key, array in flat.arrays.items() if with_data else ():
        if is_numeric(getattr(array, "dtype", None)):
            sizes[f"the dtype of obj{key}"] = str(canonical(array.dtype))
    for (path, name), variable in flat.variables.items():
        title = f"{'the data' if name is DATA else repr(name)} of obj{path}"
        if (with_data or (path, name) in flat.labels) and set(apart_from).isdisjoint(variable.dims):
            values[title] = f"{_summary_of(host_values(variable))} along {variable.dims}"
        else:
            sizes[title] = f"of sizes {dict(variable.sizes)}"
    return values | sizes
