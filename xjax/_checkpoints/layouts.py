"""The layouts in a checkpoint's tree, which say what the channels of its plain weights are.

A layout may be a node of the tree. Or a node may hold it out of sight, as an NNX module holds an
attribute that is no variable, and an Equinox module a static field.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax

from xjax._base.errors import XjaxError
from xjax._base.types import PyTree
from xjax._boundary.objects import is_xarray
from xjax._boundary.walk import flattened
from xjax._checkpoints.paths import Path, path_of, shown
from xjax._packing.layout import Layout, difference


class Place(NamedTuple):
    """The path of a node. For a layout that the node holds, also which of its layouts that is."""

    path: Path
    held: int | None = None


def is_layout(node: PyTree) -> bool:
    """Whether it is a `Layout`."""
    return isinstance(node, Layout)


def layouts_in(node: PyTree, path: Path = ()) -> Iterator[tuple[Place, Layout]]:
    """The layouts in a tree."""
    if is_layout(node):
        yield Place(path), node
    elif not is_xarray(node):
        keyed, treedef = jax.tree_util.tree_flatten_with_path(node, lambda x: x is not node)
        if (static := treedef.node_data()) is not None:  # type: ignore[attr-defined]
            held = (each for each in flattened(static) if isinstance(each, Layout))
            yield from ((Place(path, number), each) for number, each in enumerate(held))
            for keys, child in keyed:
                yield from layouts_in(child, (*path, *path_of(keys)))


def check_layouts(stored: dict[Place, Layout], like: PyTree) -> None:
    """Refuse a template that has another layout than the checkpoint at some place."""
    for place, wanted in layouts_in(like):
        if place in stored and (
            why := difference(stored[place], wanted, ("checkpoint", "template"))
        ):
            raise XjaxError(
                f"The layout of the checkpoint{shown(place.path)} is not that of like. {why}\n\n"
                f"In the checkpoint: {stored[place]}\n\nIn like: {wanted}\n\nTo move the weights "
                "to the new channels, restore with no like, and use Layout.transfer."
            )
        # A module may have gained the attribute since, and could not be restored without it.
        if place not in stored and place.held is None:
            raise XjaxError(f"Only like has a layout at tree{shown(place.path)}.")
