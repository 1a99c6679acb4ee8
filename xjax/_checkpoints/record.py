"""The labels of a checkpoint: what is stored of them, and how they meet a template.

Orbax stores the arrays of a tree by their key paths, as it would without xjax. The labels go in its
`custom_metadata`, so they are written and committed together with the arrays. This module knows
that record, and nothing of Orbax's handlers.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import jax

from xjax._base.context import setting
from xjax._base.errors import FormatError, XjaxError
from xjax._base.types import PyTree
from xjax._boundary.labels import Labels
from xjax._boundary.loading import Reads, current_reads
from xjax._boundary.match import Template
from xjax._boundary.objects import is_xarray
from xjax._boundary.register import TreeLabels, unflatten_tree
from xjax._checkpoints.casts import as_stored, check_fits, dtype_wanted, is_key, placed, survives
from xjax._checkpoints.paths import (
    Path,
    leaves_by_path,
    name_clashes,
    nested,
    path_of,
    shown,
    unnested,
    with_leaves,
)
from xjax._formats.export import labels_from_bytes, labels_to_bytes
from xjax._formats.reading import expect, located
from xjax._jax.arrays import canonical, is_jax, is_numeric, zeros

VERSION = 1
_KEY = "xjax"
# Reads the arrays that a tree describes, or with None all of them.
Reader = Callable[[PyTree], PyTree]


def _objects(tree: PyTree) -> Iterator[tuple[Path, PyTree]]:
    keyed = jax.tree_util.tree_flatten_with_path(tree, is_leaf=is_xarray)[0]
    return ((path_of(keys), item) for keys, item in keyed if is_xarray(item))


def _replaced(tree: PyTree, new: Mapping[Path, PyTree]) -> PyTree:
    return jax.tree_util.tree_map_with_path(
        lambda keys, item: new.get(path_of(keys), item), tree, is_leaf=is_xarray
    )


def _opened(obj: PyTree) -> tuple[dict[str, PyTree], Labels | TreeLabels]:
    """An object's arrays by key, and its labels."""
    keyed, treedef = jax.tree_util.tree_flatten_with_path(obj, is_leaf=lambda x: x is not obj)
    arrays = {path_of(keys)[0]: array for keys, array in keyed}
    if len(arrays) < len(keyed):
        raise FormatError(f"Two variables have names that are one as text: {list(arrays)}.")
    return arrays, treedef.node_data()[1]  # type: ignore[attr-defined]


def _for_orbax(arrays: dict[str, PyTree]) -> dict[str, PyTree]:
    # Orbax refuses a tree that has no arrays at all, as that of a Dataset of text would.
    return arrays or {"no_arrays": 0}


def for_saving(tree: PyTree) -> tuple[PyTree, dict[str, object]]:
    """A tree with dicts of arrays for its objects, and the record of their labels."""
    records, plain = [], {}
    for path, obj in _objects(tree):
        arrays, labels = _opened(obj)
        # As text, so that Orbax cannot change the order of the attrs.
        text = labels_to_bytes(labels).decode()
        records.append({"path": list(path), "arrays": list(arrays), "labels": text})
        plain[path] = _for_orbax(arrays)
    arrays, record = _replaced(tree, plain), {"version": VERSION, "objects": records}
    if clashes := name_clashes(arrays):
        record["nested"] = list(map(list, clashes))
    return nested(arrays, clashes), {_KEY: record}


class _Stored(NamedTuple):
    """One object of a checkpoint: the keys of its arrays, and its labels."""

    keys: list[str]
    labels: Labels | TreeLabels

    def holding(self, arrays: Mapping[str, PyTree]) -> PyTree:
        leaves = [arrays[key] for key in self.keys]
        if isinstance(self.labels, Labels):
            return self.labels.build(leaves)
        return unflatten_tree(self.labels, leaves)


def _stored_objects(record: object) -> dict[Path, _Stored]:
    version = expect(record, dict, "the checkpoint's labels").get("version")
    if version not in range(1, VERSION + 1):
        raise FormatError(
            f"This is xjax checkpoint format version {version!r}, and this xjax reads up to "
            f"version {VERSION}. Upgrade xjax."
        )
    with located("the checkpoint's labels"):
        return {
            tuple(each["path"]): _Stored(each["arrays"], labels_from_bytes(each["labels"].encode()))
            for each in record["objects"]  # type: ignore[index]
        }


def _at(tree: PyTree, path: Path) -> PyTree:
    """A node among the dicts and lists that Orbax gives for a tree."""
    for key in path:
        tree = tree[int(key) if isinstance(tree, list | tuple) else key]
    return tree


def _put(tree: PyTree, path: Path, node: PyTree) -> PyTree:
    """That tree, edited to have another node at a path. The tuples on the way become lists."""
    root = [tree]
    parent: PyTree = root
    key: int | str = 0
    for step in path:
        if isinstance(parent[key], tuple):
            parent[key] = list(parent[key])
        parent = parent[key]
        key = int(step) if isinstance(parent, list) else step
    parent[key] = node
    return root[0]


class Checkpoint:
    """What is known of a checkpoint before its arrays are read.

    `layout` is Orbax's tree of their shapes and dtypes, and `metadata` is its `custom_metadata`.
    """

    def __init__(self, layout: PyTree, metadata: object, read: Reader) -> None:
        record = metadata.get(_KEY) if isinstance(metadata, Mapping) else None
        self._stored = None if record is None else _stored_objects(record)
        for path in name_clashes(layout):
            raise FormatError(
                f"The checkpoint{shown(path)} and another array were saved under one name, so one "
                "has overwritten the other.\nRead the rest with plain Orbax, and save it again."
            )
        self._clashes = [tuple(path) for path in (record or {}).get("nested", ())]
        self._layout, self._reader = unnested(layout, self._clashes), read

    def _read(self, request: PyTree) -> PyTree:
        return unnested(self._reader(nested(request, self._clashes)), self._clashes)

    def _whole_arrays(self) -> PyTree:
        """All the arrays. One that had 64 bits on JAX stays on the host if 32 cannot hold it."""
        tree, layouts = self._read(None), leaves_by_path(self._layout)
        cut = {
            path: zeros(array.shape, layouts[path].dtype)
            for path, array in leaves_by_path(tree).items()
            if is_jax(array) and is_numeric(array.dtype) and array.dtype != layouts[path].dtype
        }
        wide = leaves_by_path(self._read(with_leaves(tree, cut))) if cut else {}
        return with_leaves(
            tree, {x: wide[x] for x in cut if not survives(wide[x], canonical(wide[x].dtype))}
        )

    def whole(self) -> PyTree:
        """The tree as it was saved."""
        if self._stored is None:
            raise FormatError(
                "This checkpoint has no labels, since xjax.orbax did not write it.\nPass like=, a "
                "template whose dims and labels are in the order that they were saved in."
            )
        tree = self._whole_arrays()
        for path, stored in self._stored.items():
            tree = _put(tree, path, stored.holding(_at(tree, path)))
        return tree

    def like(self, like: PyTree) -> PyTree:
        """The tree in the order, dtypes and shardings of a template.

        Orbax reads an object that has the template's very labels straight to its devices. Any other
        is read to the host, and put in order there.
        """
        objects = dict(_objects(like))
        with setting(current_reads, Reads({}, is_abstract=True)):
            opened = {path: _opened(obj) for path, obj in objects.items()}
        if self._stored is None:
            return self._checked_read(like)
        if unmatched := [
            x for x in objects | self._stored if (x in objects) != (x in self._stored)
        ]:
            side = "like" if unmatched[0] in objects else "the checkpoint"
            raise XjaxError(f"Only {side} has an xarray object at tree{shown(unmatched[0])}.")
        moved = [path for path in objects if self._stored[path].labels != opened[path][1]]
        wanted = {path: arrays for path, (arrays, _) in opened.items()}
        requests = {path: self._on_host(path, objects[path], wanted[path]) for path in moved}
        plain = {path: _for_orbax(arrays) for path, arrays in (wanted | requests).items()}
        tree = self._checked_read(_replaced(like, plain))

        def rebuilt(keys: jax.tree_util.KeyPath, item: PyTree, read: PyTree) -> PyTree:
            if (path := path_of(keys)) not in objects or self._stored is None:
                return read
            arrays, labels = opened[path]
            if path in moved:
                arrays, labels = _opened(_conformed(path, self._stored[path].holding(read), item))
                # Integers that are too large for JAX count as labels, so the keys may differ.
                read = {
                    k: jax.tree.map(
                        functools.partial(placed, (*path, k)), x, wanted[path].get(k, x)
                    )
                    for k, x in arrays.items()
                }
            return _Stored(list(arrays), labels).holding(read)

        return jax.tree_util.tree_map_with_path(rebuilt, like, tree, is_leaf=is_xarray)

    def _on_host(self, path: Path, like: PyTree, wanted: Mapping[str, PyTree]) -> dict[str, PyTree]:
        """What to ask Orbax for, to get an object as it was stored. One that differs is refused."""
        assert self._stored is not None
        stored, layouts, request = self._stored[path], _at(self._layout, path), {}
        for key in stored.keys:
            layout, own = layouts[key], wanted.get(key)
            if not hasattr(layout, "shape"):  # such as Optax's mark for a masked parameter
                request[key] = own
            elif own is not None and is_key(own):  # Orbax counts the axis of each key's own bits
                request[key] = jax.numpy.zeros(layout.shape[: own.ndim], own.dtype)
            else:
                request[key] = zeros(layout.shape, layout.dtype)
                if hasattr(own, "dtype"):
                    check_fits((*path, key), layout, own, by_shape=False)
        _conformed(path, stored.holding(jax.tree.map(lambda x: zeros(x.shape), request)), like)
        return request

    def _checked_read(self, request: PyTree) -> PyTree:
        """Orbax's own casts would wrap round in silence, so they are made here."""
        layouts, cast = leaves_by_path(self._layout), {}
        # Orbax has its own words for trees that differ.
        for path, wanted in (x for x in leaves_by_path(request).items() if x[0] in layouts):
            check_fits(path, layouts[path], wanted, by_shape=True)
            dtypes = getattr(layouts[path], "dtype", None), dtype_wanted(wanted)
            if all(map(is_numeric, dtypes)) and dtypes[0] != dtypes[1]:
                cast[path] = wanted
        tree = self._read(
            with_leaves(request, {k: as_stored(layouts[k], x) for k, x in cast.items()})
        )
        found = leaves_by_path(tree) if cast else {}
        return with_leaves(tree, {k: placed(k, found[k], like) for k, like in cast.items()})


def _conformed(path: Path, obj: PyTree, like: PyTree) -> PyTree:
    return Template(like, f"The checkpoint{shown(path)}", f"like{shown(path)}").conformed(obj)
