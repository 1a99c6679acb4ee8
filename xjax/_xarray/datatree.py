"""A DataTree as a list of Datasets. xarray has the class from 2024.10."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import xarray as xr

DATATREE: tuple[type, ...] = (xr.DataTree,) if hasattr(xr, "DataTree") else ()


class Outline(NamedTuple):
    """The shape of a DataTree: its name, and the path of each node with parents first."""

    name: str | None
    paths: tuple[tuple[str, ...], ...]


def _walk(node: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    yield path, node
    for name, child in node.children.items():
        yield from _walk(child, (*path, name))


def nodes(tree: Any, *, inherit: bool) -> tuple[Outline, list[xr.Dataset]]:
    """The Dataset of each node. The top one always has the coords that it inherits."""
    found = list(_walk(tree, ()))
    datasets = [node.to_dataset(inherit=inherit or not path) for path, node in found]
    return Outline(tree.name, tuple(path for path, _ in found)), datasets


def checked_tree(outline: Outline, datasets: Iterable[xr.Dataset]) -> Any:
    """The DataTree of `datasets`, which xarray checks and rids of repeated coords."""
    paths = ("/".join(path) or "/" for path in outline.paths)
    return xr.DataTree.from_dict(dict(zip(paths, datasets, strict=True)), name=outline.name)


def direct_tree(outline: Outline, datasets: Sequence[xr.Dataset]) -> Any:
    """The DataTree of `datasets`, which are known to agree and to repeat no coords."""
    built: dict[tuple[Hashable, ...], Any] = {}
    for path, dataset in zip(outline.paths, datasets, strict=True):
        built[path] = node = xr.DataTree(name=path[-1] if path else outline.name)
        node._set_node_data(dataset)
        if path:
            node._parent = built[path[:-1]]
            node._parent._children[path[-1]] = node
    return built[()]
