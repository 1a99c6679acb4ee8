"""The labels of a checkpoint: what is stored of them, and how they meet a template.

Orbax stores the arrays of a tree by their key paths, as it would without xjax. The labels go in its
`custom_metadata`, so they are written and committed together with the arrays. This module knows
that record, and nothing of Orbax's handlers.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import jax
import xarray as xr

from xjax._base.context import setting
from xjax._base.errors import FormatError, XjaxError
from xjax._base.types import PyTree
from xjax._boundary.labels import Labels, split
from xjax._boundary.loading import Reads, current_reads
from xjax._boundary.match import Template
from xjax._boundary.objects import is_xarray
from xjax._boundary.register import TreeLabels, unflatten_tree
from xjax._checkpoints.casts import as_stored, check_fits, dtype_wanted, is_key, placed
from xjax._checkpoints.layouts import Place, check_layouts, is_layout, layouts_in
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
from xjax._jax.arrays import canonical, is_jax, is_numeric, survives, zeros
from xjax._packing.layout import Layout
from xjax._packing.storing import layout_from_bytes, layout_to_bytes
from xjax._xarray.parts import disassemble

VERSION = 1
_KEY = "xjax"
_READ_A_PART = "\nTo read only what like has, pass partial=True."
# Reads the arrays that a tree describes, or with None all of them.
Reader = Callable[[PyTree], PyTree]


def _objects(tree: PyTree) -> Iterator[tuple[Path, PyTree]]:
    keyed = jax.tree_util.tree_flatten_with_path(tree, is_leaf=is_xarray)[0]
    return ((path_of(keys), item) for keys, item in keyed if is_xarray(item))


def _is_labelled(node: PyTree) -> bool:
    return is_xarray(node) or is_layout(node)


def _replaced(tree: PyTree, new: Mapping[Path, PyTree]) -> PyTree:
    """The tree as Orbax sees it, with `new` for its objects and no arrays for its layouts."""
    return jax.tree_util.tree_map_with_path(
        lambda keys, item: _for_orbax({}) if is_layout(item) else new.get(path_of(keys), item),
        tree,
        is_leaf=_is_labelled,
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
    if layouts := dict(layouts_in(tree)):
        record["layouts"] = [
            {"path": list(path), "held": held, "layout": layout_to_bytes(layout).decode()}
            for (path, held), layout in layouts.items()
        ]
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

    def within(self, like: PyTree) -> "_Stored":
        """Of a Dataset, only the data variables that `like` has."""
        if not (isinstance(self.labels, Labels) and isinstance(like, xr.Dataset)):
            return self
        parts = disassemble(self.labels.build([None] * len(self.keys)))
        unwanted = {name for name, _ in parts.data_vars() if name not in like.variables}
        if parts.kind is not xr.Dataset or not unwanted:
            return self
        labels = split(
            parts.having({k: v for k, v in parts.variables.items() if k not in unwanted})
        )[1]
        return _Stored(list(map(str, labels.leaf_names)), labels)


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


def _stored_layouts(record: Mapping[str, PyTree]) -> dict[Place, Layout]:
    with located("the checkpoint's layouts"):
        return {
            Place(tuple(each["path"]), each["held"]): layout_from_bytes(each["layout"].encode())
            for each in record.get("layouts", ())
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

    `shapes` is Orbax's tree of their shapes and dtypes, and `metadata` is its `custom_metadata`.
    """

    def __init__(self, shapes: PyTree, metadata: object, read: Reader) -> None:
        record = metadata.get(_KEY) if isinstance(metadata, Mapping) else None
        self._stored = None if record is None else _stored_objects(record)
        self._layouts = _stored_layouts(record or {})
        for path in name_clashes(shapes):
            raise FormatError(
                f"The checkpoint{shown(path)} and another array were saved under one name, so one "
                "has overwritten the other.\nRead the rest with plain Orbax, and save it again."
            )
        self._clashes = [tuple(path) for path in (record or {}).get("nested", ())]
        self._shapes, self._reader = unnested(shapes, self._clashes), read

    def _read(self, request: PyTree) -> PyTree:
        return unnested(self._reader(nested(request, self._clashes)), self._clashes)

    def _whole_arrays(self) -> PyTree:
        """All the arrays. One that had 64 bits on JAX stays on the host if 32 cannot hold it."""
        tree, shapes = self._read(None), leaves_by_path(self._shapes)
        cut = {
            path: zeros(array.shape, shapes[path].dtype)
            for path, array in leaves_by_path(tree).items()
            if is_jax(array) and is_numeric(array.dtype) and array.dtype != shapes[path].dtype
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
        for (path, held), layout in self._layouts.items():
            if held is None:
                tree = _put(tree, path, layout)
            else:  # a node that had no arrays comes back empty
                node = dict(_at(tree, path) or {})
                tree = _put(tree, path, node | {"layouts": [*node.get("layouts", ()), layout]})
        return tree

    def like(self, like: PyTree, *, partial: bool) -> PyTree:
        """The tree in the order, dtypes and shardings of a template, which may be `partial`.

        Orbax reads an object that has the template's very labels straight to its devices. Any other
        is read to the host, and put in order there.
        """
        objects = dict(_objects(like))
        with setting(current_reads, Reads({}, is_abstract=True)):
            opened = {path: _opened(obj) for path, obj in objects.items()}
        check_layouts(self._layouts, like)
        if self._stored is None:
            return self._checked_read(like, partial)
        for path in (x for x in objects if x not in self._stored):
            raise XjaxError(f"Only like has an xarray object at tree{shown(path)}.")
        asked = leaves_by_path(_replaced(like, dict.fromkeys(objects, 0)))
        for path in (x for x in self._stored if x not in objects):
            # Plain arrays would be read by position.
            if not partial or any(each[: len(path)] == path for each in asked):
                problem = f"Only the checkpoint has an xarray object at tree{shown(path)}."
                raise XjaxError(problem + ("" if partial else _READ_A_PART))
        stored = {path: self._stored[path].within(obj) for path, obj in objects.items()}
        for path in (x for x in objects if not partial and stored[x] is not self._stored[x]):
            names = list(self._stored[path].labels.by_name().data_order)  # type: ignore[union-attr]
            raise XjaxError(
                f"The checkpoint{shown(path)} does not match like{shown(path)}: its variables are "
                f"{names}, not {list(objects[path])}.{_READ_A_PART}"
            )
        moved = [path for path in objects if stored[path].labels != opened[path][1]]
        wanted = {path: arrays for path, (arrays, _) in opened.items()}
        requests = {x: self._on_host(x, stored[x], objects[x], wanted[x]) for x in moved}
        plain = {path: _for_orbax(arrays) for path, arrays in (wanted | requests).items()}
        tree = self._checked_read(_replaced(like, plain), partial)

        def rebuilt(keys: jax.tree_util.KeyPath, item: PyTree, read: PyTree) -> PyTree:
            if (path := path_of(keys)) not in objects:
                return item if is_layout(item) else read
            arrays, labels = opened[path]
            if path in moved:
                arrays, labels = _opened(_conformed(path, stored[path].holding(read), item))
                # Integers that are too large for JAX count as labels, so the keys may differ.
                read = {
                    k: jax.tree.map(
                        functools.partial(placed, (*path, k)), x, wanted[path].get(k, x)
                    )
                    for k, x in arrays.items()
                }
            return _Stored(list(arrays), labels).holding(read)

        return jax.tree_util.tree_map_with_path(rebuilt, like, tree, is_leaf=_is_labelled)

    def _on_host(
        self, path: Path, stored: _Stored, like: PyTree, wanted: Mapping[str, PyTree]
    ) -> dict[str, PyTree]:
        """What to ask Orbax for, to get an object as it was stored. One that differs is refused."""
        shapes, request = _at(self._shapes, path), {}
        for key in stored.keys:
            found, own = shapes[key], wanted.get(key)
            if not hasattr(found, "shape"):  # such as Optax's mark for a masked parameter
                request[key] = own
            elif own is not None and is_key(own):  # Orbax counts the axis of each key's own bits
                request[key] = jax.numpy.zeros(found.shape[: own.ndim], own.dtype)
            else:
                request[key] = zeros(found.shape, found.dtype)
                if hasattr(own, "dtype"):
                    check_fits((*path, key), found, own, by_shape=False)
        _conformed(path, stored.holding(jax.tree.map(lambda x: zeros(x.shape), request)), like)
        return request

    def _checked_read(self, request: PyTree, partial: bool) -> PyTree:
        """Orbax's own casts would wrap round in silence, so they are made here."""
        shapes, asked, cast = leaves_by_path(self._shapes), leaves_by_path(request), {}
        for path in (x for x in shapes if not partial and x not in asked):
            raise XjaxError(f"Only the checkpoint has tree{shown(path)}.{_READ_A_PART}")
        for path, wanted in asked.items():
            if path not in shapes:  # with `partial`, Orbax would give the template's own values
                raise XjaxError(f"Only like has tree{shown(path)}.\nLeave it out of like.")
            check_fits(path, shapes[path], wanted, by_shape=True)
            dtypes = getattr(shapes[path], "dtype", None), dtype_wanted(wanted)
            if all(map(is_numeric, dtypes)) and dtypes[0] != dtypes[1]:
                cast[path] = wanted
        tree = self._read(
            with_leaves(request, {k: as_stored(shapes[k], x) for k, x in cast.items()})
        )
        found = leaves_by_path(tree) if cast else {}
        return with_leaves(tree, {k: placed(k, found[k], like) for k, like in cast.items()})


def _conformed(path: Path, obj: PyTree, like: PyTree) -> PyTree:
    return Template(like, f"The checkpoint{shown(path)}", f"like{shown(path)}").conformed(obj)
