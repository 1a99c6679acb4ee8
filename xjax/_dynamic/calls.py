"""Taking dynamic labels out of a call's arguments, and putting them into its results."""

import functools
from collections.abc import Hashable, Sequence, Set
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr
from xarray.indexes import PandasIndex, PandasMultiIndex

from xjax._dynamic.origins import Origins, Source, StackedOrigins, as_variable
from xjax._dynamic.stand_ins import LabelTrace, stand_ins_in
from xjax._errors import XjaxError
from xjax._pytree.labels import Defer, Deferred, Labels, Supply, leaf_key, split
from xjax._pytree.objects import is_xarray
from xjax._pytree.statics import Rebuilt
from xjax._xarray.datatree import DATATREE, Outline, direct_tree, nodes
from xjax._xarray.parts import LABELLED, disassemble


class Stripped:
    """An xarray object on its way through `jax.jit`, with holes for its dynamic labels."""

    __slots__ = ("labels", "leaves")

    def __init__(self, labels: Any, leaves: Any) -> None:
        self.labels, self.leaves = labels, leaves


def _keyed(stripped: Stripped) -> tuple[list[tuple[Any, Any]], Any]:
    names = getattr(stripped.labels, "leaf_names", None) or range(len(stripped.leaves))
    return list(zip(map(leaf_key, names), stripped.leaves, strict=True)), stripped.labels


jax.tree_util.register_pytree_with_keys(Stripped, _keyed, Stripped, lambda s: (s.leaves, s.labels))


def _strip_one(defer: Defer | None, obj: Any) -> Any:
    if isinstance(obj, LABELLED):
        leaves, labels = split(disassemble(obj), defer)
        return Stripped(labels, leaves)
    if isinstance(obj, DATATREE):
        outline, datasets = nodes(obj, inherit=False)
        return Stripped(outline, [_strip_one(defer, dataset) for dataset in datasets])
    return obj


def strip(tree: Any, defer: Defer | None) -> Any:
    """`tree` with each xarray object stripped. A tree that has none is returned as it is."""
    if is_xarray(tree):
        return _strip_one(defer, tree)
    items, treedef = jax.tree.flatten(tree, is_leaf=is_xarray)
    if not any(map(is_xarray, items)):
        return tree
    return jax.tree.unflatten(treedef, [_strip_one(defer, item) for item in items])


def is_stripped(value: Any) -> bool:
    """Whether `value` is a stripped object."""
    return type(value) is Stripped


def restore(tree: Any, fill: Supply) -> Any:
    """`tree` with each stripped object made whole."""
    if type(tree) is Stripped:
        if isinstance(tree.labels, Outline):
            return direct_tree(tree.labels, [restore(node, fill) for node in tree.leaves])
        return tree.labels.build(tree.leaves, fill)
    items, treedef = jax.tree.flatten(tree, is_leaf=is_stripped)
    if Stripped not in map(type, items):
        return tree
    return jax.tree.unflatten(
        treedef, [restore(x, fill) if type(x) is Stripped else x for x in items]
    )


class _AnyLabels:
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Labels | _AnyLabels)

    def __hash__(self) -> int:
        return 0


def as_prefix(tree: Any) -> Any:
    """A tree of shardings in the shape of xarray objects, made to match them once stripped."""

    def loosened(item: Any) -> Any:
        if type(item) is not Stripped:
            return item
        if isinstance(item.labels, Outline):
            return Stripped(item.labels, list(map(loosened, item.leaves)))
        return Stripped(_AnyLabels(), item.leaves)

    return jax.tree.map(loosened, strip(tree, None), is_leaf=is_stripped)


class CallLabels:
    """The dynamic labels of one call."""

    __slots__ = ("dynamic", "layout", "sources")

    def __init__(self, dynamic: Set[Hashable]) -> None:
        self.dynamic = dynamic
        self.sources: list[Source] = []
        self.layout: list[Deferred] = []

    def take(
        self, name: Hashable, variable: xr.Variable, index: xr.Index | None
    ) -> Deferred | None:
        """Set a static variable's values aside if they are dynamic."""
        if name not in self.dynamic and self.dynamic.isdisjoint(variable._dims):
            return None
        if index is not None and type(index) is not PandasIndex:
            return None
        source = Source.of(variable, index)
        labels: Any = source.labels
        # NaN and NaT are unequal to themselves, which a token cannot show. They stay static.
        if not labels.size or (labels.hasnans if index is not None else pd.isna(labels).any()):
            return None
        hole = Deferred((labels.shape, len(self.sources), source.dtype, index is not None))
        self.sources.append(source)
        self.layout.append(hole)
        return hole

    def tokens(self, ledger: LabelTrace) -> Supply:
        """Fills the holes of the arguments with tokens."""
        issued: dict[int, np.ndarray] = {}
        for slot, source in enumerate(self.sources):
            # pandas' scalars hash alike whatever their unit; NumPy's dates do not.
            lookup = pd.Index(source.flat()).__getitem__
            issued[slot] = ledger.issue(None, source.labels.shape, lookup)

        def fill(name: Hashable, dims: tuple[Hashable, ...], hole: Deferred) -> Rebuilt:
            _, slot, _, indexed = hole
            ledger.names[slot] = name
            return as_variable(name, dims, issued[slot], indexed)

        return fill

    def labels(self, name: Hashable, dims: tuple[Hashable, ...], hole: Deferred) -> Rebuilt:
        """Fills the holes of the results with this call's labels."""
        _, recipe, indexed = hole
        rebuilt: Rebuilt = recipe.variable(name, dims, self.sources, indexed)
        return rebuilt


def recipe_for(
    ledger: LabelTrace, name: Hashable, variable: xr.Variable, index: Any
) -> Deferred | None:
    """Note where the labels of a result come from, if they are tokens."""
    if not variable.size and variable.dtype == object and name in ledger.names:
        # With no token left to say where they came from, the name gives the dtype.
        recipe = Origins.of(variable.values, ledger)
        recipe.used = [ledger.names.index(name)]
        return Deferred((variable.shape, recipe, index is not None))
    if not ledger.owns(variable):
        return None
    if isinstance(index, PandasMultiIndex):
        return Deferred((variable.shape, StackedOrigins(variable, index, ledger), True))
    return Deferred((variable.shape, Origins.of(variable.values, ledger), index is not None))


def strip_result(tree: Any, ledger: LabelTrace) -> Any:
    """A traced result with recipes in place of its tokens."""
    for item in jax.tree.leaves(tree, is_leaf=is_xarray):
        held = [item]
        if isinstance(item, LABELLED):
            parts = disassemble(item)
            every = [parts.attrs, *(variable._attrs for variable in parts.variables.values())]
            held = [parts.name, *(value for attrs in every if attrs for value in attrs.values())]
        if not isinstance(item, DATATREE) and any(
            type(t) is ledger.stand_in_type for t in stand_ins_in(held)
        ):
            raise XjaxError(
                "A dynamic label can leave xjax.jit only as a coord or a variable, not bare or in "
                "attrs.\nReturn obj.time, not obj.time.values, and set attrs outside."
            )
    return strip(tree, functools.partial(recipe_for, ledger))


class Questions:
    """The comparisons of labels that traces have depended on."""

    def __init__(self) -> None:
        self._pairs: dict[tuple[Any, int, int], set[tuple[int, int]]] = {}
        self._hashed: set[int] = set()
        self._checks: list[tuple[Any, ...]] = []

    def learn(self, ledger: LabelTrace) -> bool:
        """Add what one more trace has asked, and say whether any of it is new."""
        is_new = not ledger.hashed <= self._hashed
        self._hashed |= ledger.hashed
        for key, pairs in ledger.compared.items():
            is_new |= not pairs <= self._pairs.setdefault(key, set())
            self._pairs[key] |= pairs
        self._checks = [(*key, *np.array(sorted(pairs)).T) for key, pairs in self._pairs.items()]
        return is_new

    def outcome(self, sources: Sequence[Source]) -> tuple[bytes, ...]:
        """How they all come out on these labels."""
        results = [
            relation(sources[left].flat()[i], sources[right].flat()[j]).tobytes()
            for relation, left, right, i, j in self._checks
        ]
        if self._hashed:
            # A hash table compares nothing when it misses, so record which labels are equal.
            flats = [sources[slot].flat() for slot in sorted(self._hashed)]
            if len({flat.dtype.kind for flat in flats}) > 1:
                flats = [pd.Index(flat).astype(object).to_numpy() for flat in flats]
            results.append(pd.factorize(np.concatenate(flats))[0].tobytes())
        return tuple(results)
