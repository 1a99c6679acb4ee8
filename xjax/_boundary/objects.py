"""Pytrees seen down to xarray objects, not down to their arrays."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import jax

from xjax._base import hook
from xjax._base.errors import XjaxError
from xjax._base.types import PyTree, T
from xjax._xarray.datatree import Outline, checked_tree, nodes
from xjax._xarray.features import DATATREE
from xjax._xarray.parts import LABELLED

_XARRAY = (*LABELLED, *DATATREE)


class _XarrayTypes(dict[type, bool]):
    def __missing__(self, cls: type) -> bool:
        self[cls] = issubclass(cls, _XARRAY)
        return self[cls]


_XARRAY_TYPES = _XarrayTypes()


def is_xarray(value: object) -> bool:
    """Whether `value` is a Variable, DataArray, Dataset or DataTree."""
    return _XARRAY_TYPES[type(value)]


def _is_whole(value: object) -> bool:
    # A proxy must count as the plain one that it stands for, and not as a container of it.
    return isinstance(value, (*_XARRAY, hook.Proxy))


def outer_leaves(tree: PyTree) -> tuple[list[PyTree], jax.tree_util.PyTreeDef]:
    """The xarray objects and other leaves of a pytree. It is quick enough for each jitted call."""
    return jax.tree.flatten(tree, is_xarray)


class Skeleton(NamedTuple):
    """What is left of a pytree once its xarray objects and other leaves are taken out."""

    treedef: jax.tree_util.PyTreeDef
    outlines: tuple[Outline | None, ...]
    paths: tuple[str, ...]

    def rebuild(self, items: Iterable[PyTree]) -> PyTree:
        """The pytree with `items` put back."""
        rest = iter(items)
        return self.treedef.unflatten(
            checked_tree(outline, islice(rest, len(outline.paths))) if outline else next(rest)
            for outline in self.outlines
        )


def take_objects(tree: PyTree) -> tuple[list[PyTree], Skeleton]:
    """The xarray objects and other leaves of a pytree. A DataTree gives a Dataset per node."""
    keyed, treedef = jax.tree_util.tree_flatten_with_path(tree, is_leaf=_is_whole)
    items: list[PyTree] = []
    outlines: list[Outline | None] = []
    paths: list[str] = []
    for keys, item in keyed:
        path = jax.tree_util.keystr(keys)
        if isinstance(item, DATATREE):
            outline, datasets = nodes(item, inherit=True)
            outlines.append(outline)
            items += datasets
            paths += [path + "".join(f"[{name!r}]" for name in node) for node in outline.paths]
        else:
            outlines.append(None)
            items.append(item.array if isinstance(item, hook.Proxy) else item)
            paths.append(path)
    if len(set(paths)) < len(paths):  # two keys that print alike
        paths = [f"{path}#{number}" for number, path in enumerate(paths)]
    if hook.active.is_inside():
        hook.active.before_reading(list(filter(is_xarray, items)))
    return items, Skeleton(treedef, tuple(outlines), tuple(paths))


def map_objects(
    on_object: Callable[[PyTree], PyTree],
    tree: PyTree,
    on_other: Callable[[PyTree], PyTree] = lambda leaf: leaf,
) -> PyTree:
    """Apply one function to each Variable, DataArray and Dataset, and another to other leaves."""
    items, skeleton = take_objects(tree)
    return skeleton.rebuild((on_object if is_xarray(item) else on_other)(item) for item in items)


def check_same_names(first: Mapping[T, PyTree], others: Sequence[PyTree]) -> None:
    """Refuse `others` unless they have the keys of `first`, in any order."""
    for other in others:
        if not isinstance(other, Mapping):
            raise XjaxError(f"Cannot match a {type(first).__name__} with a {type(other).__name__}.")
        ours, theirs = set(first), set(other)
        if ours != theirs:
            raise XjaxError(
                f"The names differ: {[x for x in first if x not in theirs]} only in the first "
                f"tree, {[x for x in other if x not in ours]} only in another."
            )


def map_together(f: Callable[..., PyTree], tree: PyTree, *others: PyTree) -> PyTree:
    """`f` of the objects or other leaves at each place in some trees. Dicts keep their order."""
    if type(tree) is dict:
        check_same_names(tree, others)
        return {key: map_together(f, tree[key], *(x[key] for x in others)) for key in tree}
    if is_xarray(tree) or jax.tree_util.all_leaves([tree]):
        return f(tree, *others)
    deeper = functools.partial(map_together, f)
    return jax.tree.map(deeper, tree, *others, is_leaf=lambda x: x is not tree)
