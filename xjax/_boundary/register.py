"""Telling JAX how to flatten xarray's classes."""

import contextvars
import sys
import traceback
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import islice
from typing import NamedTuple, cast

import jax
import xarray as xr
from jax.tree_util import DictKey, GetAttrKey

from xjax._base import hook
from xjax._base.types import Dims, Labelled, PyTree, T
from xjax._boundary.labels import Labels, leaf_key
from xjax._boundary.recent import split_again
from xjax._jax.internals import module_of
from xjax._xarray.datatree import Outline, direct_tree, nodes, view_classes
from xjax._xarray.features import DATATREE
from xjax._xarray.parts import disassemble
from xjax._xarray.subclasses import REGISTERED, added_slots

DimsChange = Callable[[Dims], Dims]

# While this is set, unflatten passes the dims of each leaf through it.
dims_change: contextvars.ContextVar[DimsChange | None] = contextvars.ContextVar(
    "dims", default=None
)


def with_dims(labels: Labels, change: DimsChange) -> Labels:
    """`labels` with new dims for each leaf, less the static variables on dims that went away."""
    record = labels.record
    old = dict(zip(record.names, record.all_dims, strict=True))
    attrs = dict(zip(record.names, record.all_attrs, strict=True))
    new = {name: tuple(change(old[name])) for name in labels.leaf_names}
    gone = {dim for name in new for dim in old[name]}.difference(*new.values())
    kept = tuple(name for name in record.names if name in new or gone.isdisjoint(old[name]))
    changed = record._replace(
        coord_names=record.coord_names.intersection(kept),
        names=kept,
        all_dims=[new.get(name, old[name]) for name in kept],
        all_attrs=[attrs[name] for name in kept],
        statics={name: static for name, static in record.statics.items() if name in kept},
    )
    links = labels.links and {name: own for name, own in labels.links.items() if name in kept}
    return Labels(changed, labels.leaf_names, labels.only_text, links=links)


Keyed = list[tuple[GetAttrKey | DictKey, PyTree]]


class TreeLabels(NamedTuple):
    """The static part of a DataTree's treedef."""

    outline: Outline
    nodes: tuple[Labels, ...]


class _ForHost:
    """In place of the labels of an object whose one child is a `CallbackPayload`."""

    def build(self, children: Sequence[PyTree]) -> PyTree:
        return children[0].opened()


# Makes that of an object with dynamic labels. `_dynamic.shipping` has it, and `_setup` sets it.
payload_makers: list[Callable[[PyTree], PyTree]] = []


def _is_for_debug_callback() -> bool:
    """Whether `jax.debug.print` or `jax.debug.callback` is what asks for the leaves.

    Those rebuild an object as the program runs, so its dynamic labels must go along as one more
    leaf. Any other caller would take that for data. Only the stack tells the two apart.
    """
    modules = (
        frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(sys._getframe())
    )
    flattening = __name__, module_of(jax.tree_util.tree_flatten)
    callers = (name for name in modules if name not in flattening)
    return next(callers, None) == module_of(jax.debug.callback)


def _leaves_and_labels(obj: Labelled) -> tuple[list[PyTree], Labels]:
    leaves, labels = split_again(disassemble(obj))
    hook.active.before_reading(leaves)
    return leaves, labels


def _flatten(obj: Labelled) -> tuple[list[PyTree], Labels | _ForHost]:
    leaves, labels = split_again(disassemble(obj))
    if labels.is_dynamic and _is_for_debug_callback():
        return [payload_makers[0](obj)], _ForHost()
    hook.active.before_reading(leaves)
    return leaves, labels


def _unflatten(labels: Labels, leaves: Iterable[PyTree]) -> Labelled:
    change = dims_change.get()
    return (labels if change is None else with_dims(labels, change)).build(tuple(leaves))


def _flatten_with_keys(obj: Labelled) -> tuple[Keyed, Labels]:
    leaves, labels = _leaves_and_labels(obj)
    return list(zip(map(leaf_key, labels.leaf_names), leaves, strict=True)), labels


def _flatten_tree_with_keys(tree: "xr.DataTree") -> tuple[Keyed, TreeLabels | _ForHost]:
    outline, datasets = nodes(tree, inherit=False)
    flat = dict(zip(outline.paths, map(_leaves_and_labels, datasets), strict=True))
    if any(labels.is_dynamic for _, labels in flat.values()) and _is_for_debug_callback():
        return [(GetAttrKey("payload"), payload_makers[0](tree))], _ForHost()
    keyed: Keyed = [
        (DictKey("/".join(map(str, (*path, name)))), leaf)
        for path, (leaves, labels) in sorted(flat.items(), key=lambda item: item[0])
        for name, leaf in zip(labels.leaf_names, leaves, strict=True)
    ]
    return keyed, TreeLabels(outline, tuple(labels for _, labels in flat.values()))


def unflatten_tree(static: TreeLabels | _ForHost, leaves: Iterable[PyTree]) -> "xr.DataTree":
    """The DataTree with these labels and leaves."""
    if isinstance(static, _ForHost):
        return static.build(tuple(leaves))
    outline, all_labels = static
    if change := dims_change.get():
        all_labels = tuple(with_dims(labels, change) for labels in all_labels)
    labels, remaining = dict(zip(outline.paths, all_labels, strict=True)), iter(leaves)
    datasets: dict[tuple[str, ...], xr.Dataset] = {}
    sizes: dict[tuple[str, ...], dict[Hashable, int]] = {}
    for path in sorted(labels):
        own = list(islice(remaining, len(labels[path].leaf_names)))
        inherited = sizes[path[:-1]] if path else {}
        datasets[path] = cast(xr.Dataset, labels[path].build(own, inherited=inherited))
        sizes[path] = {**inherited, **datasets[path].sizes}
    return direct_tree(outline, [datasets[path] for path in outline.paths])


def object_classes() -> list[type]:
    """The classes that hold one set of variables."""
    return [xr.Variable, xr.IndexVariable, xr.DataArray, xr.Dataset, *view_classes()]


def _register_class(cls: type) -> None:
    jax.tree_util.register_pytree_with_keys(cls, _flatten_with_keys, _unflatten, _flatten)  # type: ignore[misc]


def register(cls: type[T]) -> type[T]:
    """Make a subclass of DataArray or Dataset a pytree, so that transforms give it back as itself.

    Args:
        cls: The subclass. Its objects are rebuilt without calling `__init__`. The fields that it
            adds are static: they are compared with `==`, and must not be edited in place.

    Returns:
        The class, so that this can be a decorator.

    Examples:
        >>> @register
        ... class Field(xr.DataArray):
        ...     __slots__ = ()
        >>> type(jax.jit(lambda a: a + 1)(Field([1.0]))).__name__
        'Field'
    """
    if not (isinstance(cls, type) and issubclass(cls, xr.DataArray | xr.Dataset)):
        raise TypeError(f"register takes a subclass of DataArray or Dataset, not {cls!r}.")
    if cls not in REGISTERED and cls not in object_classes():
        _register_class(cls)
        REGISTERED[cls] = added_slots(cls)
    return cls


def register_xarray() -> None:
    """Make xarray's classes pytrees."""
    try:
        for cls in object_classes():
            _register_class(cls)
        for cls in DATATREE:
            jax.tree_util.register_pytree_with_keys(cls, _flatten_tree_with_keys, unflatten_tree)
    except ValueError as error:
        raise ImportError(
            f"Another library has already registered xarray.{cls.__name__} as a JAX pytree, and "
            "JAX allows only one. It is probably xarray_jax or GraphCast's copy of it.\n"
            "Remove that import. For code that needs xarray_jax, run `import xjax; "
            "xjax.compat.install()` first, and xjax stands in for it."
        ) from error
