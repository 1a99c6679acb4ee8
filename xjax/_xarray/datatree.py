"""A DataTree as a list of Datasets. xarray has the class from 2024.10."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import xarray as xr

from xjax._xarray.features import DATATREE
from xjax._xarray.internals import private, refusal

Path = tuple[str, ...]


class Outline(NamedTuple):
    """The shape of a DataTree: its name, and the path of each node with parents first."""

    name: str | None
    paths: tuple[Path, ...]


def view_classes() -> list[type]:
    """The read-only subclass of Dataset that `tree.dataset` gives, if there are DataTrees."""
    return [type(cls().dataset) for cls in DATATREE]


def _walk(node: "xr.DataTree", path: Path) -> Iterator[tuple[Path, "xr.DataTree"]]:
    yield path, node
    for name, child in node.children.items():
        yield from _walk(child, (*path, name))


def nodes(tree: "xr.DataTree", *, inherit: bool) -> tuple[Outline, list[xr.Dataset]]:
    """The Dataset of each node. The top one always has the coords that it inherits."""
    found = list(_walk(tree, ()))
    datasets = [node.to_dataset(inherit=inherit or not path) for path, node in found]
    return Outline(tree.name, tuple(path for path, _ in found)), datasets


def checked_tree(outline: Outline, datasets: Iterable[xr.Dataset]) -> "xr.DataTree":
    """The DataTree of `datasets`, which xarray checks and rids of repeated coords."""
    paths = ("/".join(path) or "/" for path in outline.paths)
    return xr.DataTree.from_dict(dict(zip(paths, datasets, strict=True)), name=outline.name)


def direct_tree(outline: Outline, datasets: Sequence[xr.Dataset]) -> "xr.DataTree":
    """The DataTree of `datasets`, which are known to agree and to repeat no coords."""
    built: dict[Path, xr.DataTree] = {}
    for path, dataset in zip(outline.paths, datasets, strict=True):
        built[path] = node = xr.DataTree(name=path[-1] if path else outline.name)
        # Only an instance has these two, so `internals` cannot look for them.
        if not (hasattr(node, "_parent") and hasattr(node, "_children")):
            raise refusal("Building a DataTree", "its nodes have no _parent and _children")
        private("DataTree._set_node_data")(node, dataset)
        if path:
            node._parent = built[path[:-1]]
            node._parent._children[path[-1]] = node
    return built[()]
