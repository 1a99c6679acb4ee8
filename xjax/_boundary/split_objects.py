"""xarray objects that are already split, so that some of their labels can be left out.

JAX calls a class's flatten with no way to pass it an option. So `xjax.jit` splits the objects
itself, and hands JAX a `SplitObject` for each, which has the same leaves and key paths.
"""

from collections.abc import Hashable, Sequence

import jax
from jax.tree_util import DictKey, GetAttrKey

from xjax._base import hook
from xjax._base.types import PyTree
from xjax._boundary.building import LabelResolver
from xjax._boundary.labels import Defer, Labels, leaf_key
from xjax._boundary.objects import is_xarray
from xjax._boundary.recent import split_again
from xjax._xarray.datatree import Outline, direct_tree, nodes
from xjax._xarray.features import DATATREE
from xjax._xarray.parts import LABELLED, disassemble


class _AnyLabels:
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Labels | _AnyLabels)

    def __hash__(self) -> int:
        return 0


class SplitObject:
    """An object's labels and leaves. For a DataTree, its outline and its split nodes."""

    __slots__ = ("labels", "leaves")

    def __init__(self, labels: Labels | Outline | _AnyLabels, leaves: Sequence[PyTree]) -> None:
        self.labels, self.leaves = labels, leaves


def _keyed(obj: SplitObject) -> tuple[list[tuple[GetAttrKey | DictKey, PyTree]], Hashable]:
    names = getattr(obj.labels, "leaf_names", None) or range(len(obj.leaves))
    return list(zip(map(leaf_key, names), obj.leaves, strict=True)), obj.labels


jax.tree_util.register_pytree_with_keys(  # type: ignore[misc]
    SplitObject,
    _keyed,
    SplitObject,  # type: ignore[arg-type]
    lambda obj: (obj.leaves, obj.labels),
)


def is_split(value: object) -> bool:
    """Whether `value` is a SplitObject."""
    return type(value) is SplitObject


def _split_one(defer: Defer | None, item: PyTree) -> PyTree:
    if isinstance(item, LABELLED):
        leaves, labels = split_again(disassemble(item), defer)
        hook.active.before_reading(leaves)
        return SplitObject(labels, leaves)
    if isinstance(item, DATATREE):
        outline, datasets = nodes(item, inherit=False)
        return SplitObject(outline, [_split_one(defer, dataset) for dataset in datasets])
    return item


def split_objects(tree: PyTree, defer: Defer | None = None) -> PyTree:
    """`tree` with each xarray object split. A tree that has none is returned as it is."""
    if is_xarray(tree):
        return _split_one(defer, tree)
    items, treedef = jax.tree.flatten(tree, is_leaf=is_xarray)
    if not any(map(is_xarray, items)):
        return tree
    return jax.tree.unflatten(treedef, [_split_one(defer, item) for item in items])


def rebuild_objects(tree: PyTree, resolve: LabelResolver | None) -> PyTree:
    """`tree` with each split object made whole."""
    if type(tree) is SplitObject:
        if isinstance(tree.labels, Outline):
            return direct_tree(
                tree.labels, [rebuild_objects(node, resolve) for node in tree.leaves]
            )
        assert isinstance(tree.labels, Labels)
        return tree.labels.build(tree.leaves, resolve)
    items, treedef = jax.tree.flatten(tree, is_leaf=is_split)
    if SplitObject not in map(type, items):
        return tree
    return jax.tree.unflatten(
        treedef, [rebuild_objects(x, resolve) if is_split(x) else x for x in items]
    )


def as_prefix(tree: PyTree) -> PyTree:
    """Shardings in the shape of xarray objects, made to match them once they are split."""

    def loosened(item: PyTree) -> PyTree:
        if not is_split(item):
            return item
        if isinstance(item.labels, Outline):
            return SplitObject(item.labels, list(map(loosened, item.leaves)))
        return SplitObject(_AnyLabels(), item.leaves)

    return jax.tree.map(loosened, split_objects(tree), is_leaf=is_split)
