"""The arrays of a checkpoint by their paths, and the names that Orbax gives them."""

from collections.abc import Mapping, Sequence

import jax

from xjax._base.errors import FormatError
from xjax._base.types import PyTree

# The keys of a node, as the text by which Orbax knows them.
Path = tuple[str, ...]


def path_of(keys: jax.tree_util.KeyPath) -> Path:
    """The path for JAX's keys."""
    return tuple(
        str(next(getattr(key, x) for x in ("key", "name", "idx") if hasattr(key, x)))
        for key in keys
    )


def shown(path: Path) -> str:
    """A path as a message has it."""
    return "".join(f"[{key!r}]" for key in path)


def leaves_by_path(tree: PyTree) -> dict[Path, PyTree]:
    """The leaves of a tree."""
    keyed = jax.tree_util.tree_flatten_with_path(tree)[0]
    if len(leaves := {path_of(keys): leaf for keys, leaf in keyed}) < len(keyed):
        raise FormatError("Two keys of the tree are one as text, as 1 and '1' are.\nRename one.")
    return leaves


def with_leaves(tree: PyTree, new: Mapping[Path, PyTree]) -> PyTree:
    """The tree with some leaves replaced."""
    if not new:
        return tree
    return jax.tree_util.tree_map_with_path(lambda keys, leaf: new.get(path_of(keys), leaf), tree)


def name_clashes(tree: PyTree) -> list[Path]:
    """Orbax joins an array's keys with dots. These would then take an earlier one's name."""
    firsts: dict[str, Path] = {}
    return [
        path for path in leaves_by_path(tree) if firsts.setdefault(".".join(path), path) != path
    ]


def nested(tree: PyTree, clashes: Sequence[Path]) -> PyTree:
    """A tree with those arrays one level down, each under a key of its own."""
    leaves = leaves_by_path(tree) if clashes else {}
    return with_leaves(
        tree, {x: {f"xjax_{i}": leaves[x]} for i, x in enumerate(clashes) if x in leaves}
    )


def unnested(tree: PyTree, clashes: Sequence[Path]) -> PyTree:
    """The reverse of `nested`."""
    keys = [[f"xjax_{number}"] for number in range(len(clashes))]

    def is_nest(node: PyTree) -> bool:
        return isinstance(node, dict) and list(node) in keys

    if not clashes:
        return tree
    return jax.tree.map(
        lambda x: next(iter(x.values())) if is_nest(x) else x, tree, is_leaf=is_nest
    )
