"""Splitting an xarray object into leaves and static labels, and putting it back."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import xarray as xr
from jax.tree_util import DictKey, GetAttrKey
from xarray.core.indexing import ExplicitlyIndexed
from xarray.indexes import PandasMultiIndex

from xjax._arrays import JAX_TYPES, holdable, is_lazy, is_numeric
from xjax._pytree.attrs import freeze_all, thaw
from xjax._pytree.loading import leaf_values
from xjax._pytree.placeholder import Placeholder, has_rank
from xjax._pytree.statics import Rebuilt, Snapshot, rebuild, snapshot
from xjax._xarray.parts import DATA, TRACED, Parts, as_transformed, assemble, is_traced_coord

_STATIC = object()
_PLAIN_NAMES = frozenset({str, np.str_, type(None), type(DATA)})


class Deferred(tuple[Any, ...]):
    """Stands for a static variable whose values are given on each `Labels.build`.

    Its first item is the variable's shape.
    """


Defer = Callable[[Hashable, xr.Variable, xr.Index | None], Deferred | None]
Supply = Callable[[Hashable, tuple[Hashable, ...], Deferred], Rebuilt]


class Labels:
    """Everything about an xarray object but its leaves: the static part of its treedef."""

    __slots__ = ("_by_name", "_fitted", "_plan", "dim_order", "leaf_names", "only_text", "record")

    def __init__(
        self, record: tuple[Any, ...], leaf_names: tuple, only_text: bool, dim_order: tuple = ()
    ) -> None:
        # kind, name, variable names, coord names, dims, attrs (the object's own last), statics
        self.record = record
        self.leaf_names = leaf_names
        self.only_text = only_text
        self.dim_order = dim_order
        self._by_name: tuple[Any, ...] | None = None
        self._plan: _Plan | None = None
        self._fitted: tuple[Any, dict[Hashable, int]] = (None, {})

    def by_name(self) -> tuple[Any, ...]:
        """Kind, name, attrs, data order and a dict of (is coord, dims, attrs, static) by name.

        The order of coords is left out, since plain arithmetic changes it.
        """
        if self._by_name is None:
            kind, name, names, coord_names, dims, attrs, statics = self.record
            variables = {
                key: (key in coord_names, dims[i], attrs[i], statics.get(key))
                for i, key in enumerate(names)
            }
            order = tuple(key for key in names if key not in coord_names)
            self._by_name = kind, name, attrs[-1], order, variables
        return self._by_name

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Labels):
            return NotImplemented
        if self.record != other.record and self.by_name() != other.by_name():
            return False
        return self._odd_names() == other._odd_names()

    def _odd_names(self) -> set[tuple[Hashable, type]] | None:
        """The names that are not text, with their types, since the names 1 and 1.0 are equal."""
        names = (self.record[1], *self.record[2])
        if _PLAIN_NAMES.issuperset(map(type, names)):
            return None
        return {(name, type(name)) for name in names if type(name) not in _PLAIN_NAMES}

    def __hash__(self) -> int:
        return hash((self.record[0], self.leaf_names))

    def __reduce__(self) -> tuple[Any, ...]:
        return Labels, (self.record, self.leaf_names, self.only_text, self.dim_order)

    def __repr__(self) -> str:
        from xjax._pytree.describe import summary

        return summary(self)

    def build(
        self,
        leaves: Sequence[Any],
        fill: Supply | None = None,
        inherited: Mapping[Hashable, int] | None = None,
    ) -> Any:
        """A new object with these labels and `leaves`. `inherited` gives more sizes to fit."""
        plan = self._plan
        if plan is None:
            plan = self._plan = _Plan(self)
        try:
            shapes = [leaf.aval.shape for leaf in leaves if JAX_TYPES[type(leaf)]]
        except AttributeError:  # an array of PRNG keys
            shapes = []
        all_jax = len(shapes) == len(leaves)
        known_shapes, sizes = self._fitted
        if not all_jax or shapes != known_shapes or inherited:
            leaves, sizes = plan.fit(leaves, inherited or {})
            if all_jax and not inherited and Placeholder not in map(type, leaves):
                self._fitted = shapes, sizes

        data, indexes = [*leaves, *plan.static_data], plan.indexes
        rows = plan.rows
        if plan.holes:
            rows, indexes = plan.filled(fill, data)
        copy_attrs = dict.copy if self.only_text else thaw
        new = object.__new__
        variables = {}
        for name, cls, dims, attrs, position in rows:
            variables[name] = variable = new(cls)
            variable._dims = dims
            variable._data = data[position]
            variable._attrs = attrs and copy_attrs(attrs)
            variable._encoding = None
        if not all_jax:
            for name in plan.traced_coords:
                variables[name]._encoding = {TRACED: True}
        kind, name, _, coord_names, _, attrs, _ = self.record
        parts = Parts(kind, name, thaw(attrs[-1]), variables, coord_names, indexes)
        return assemble(parts, sizes.copy())


class _Plan:
    """The work of `Labels.build` that is the same for all leaves."""

    def __init__(self, labels: Labels) -> None:
        _, _, names, coord_names, all_dims, all_attrs, statics = labels.record
        position = {name: i for i, name in enumerate(labels.leaf_names)}
        self.leaf_dims = [all_dims[names.index(name)] for name in labels.leaf_names]
        self.traced_coords = [name for name in labels.leaf_names if name in coord_names]
        self.dim_order = list(dict.fromkeys(chain(labels.dim_order, *all_dims)))
        self.rows: list[tuple[Any, ...]] = []
        self.holes: list[tuple[int, Deferred]] = []
        self.static_data: list[Any] = []
        self.indexes: dict[Hashable, xr.Index] = {}
        self.sizes: dict[Hashable, int] = {}
        for name, dims, attrs in zip(names, all_dims, all_attrs, strict=False):
            cls: type = xr.Variable
            record = statics.get(name)
            if isinstance(record, Deferred):
                self.holes.append((len(self.rows), record))
                self.sizes.update(zip(dims, record[0], strict=True))
            elif record is not None:
                cls, data, index = rebuild(record, name, dims)
                position[name] = len(labels.leaf_names) + len(self.static_data)
                self.static_data.append(data)
                self.sizes.update(zip(dims, data.shape, strict=True))
                _add_index(self.indexes, name, index)
            self.rows.append((name, cls, dims, attrs, position.get(name)))

    def filled(self, fill: Any, data: list[Any]) -> tuple[list[Any], dict[Hashable, xr.Index]]:
        """The rows and indexes with this call's values in the holes, which extend `data`."""
        rows, indexes = self.rows.copy(), self.indexes.copy()
        for row, hole in self.holes:
            name, _, dims, attrs, _ = rows[row]
            cls, values, index = fill(name, dims, hole)
            rows[row] = name, cls, dims, attrs, len(data)
            data.append(values)
            _add_index(indexes, name, index)
        return rows, indexes

    def fit(
        self, leaves: Sequence[Any], inherited: Mapping[Hashable, int]
    ) -> tuple[list[Any], dict[Hashable, int]]:
        """Each leaf, or a placeholder where it does not fit; and the size of each dim."""
        sizes = {**inherited, **self.sizes}
        fitted = [_as_data(leaf) for leaf in leaves]
        for i, (data, dims) in enumerate(zip(fitted, self.leaf_dims, strict=True)):
            own = zip(dims, getattr(data, "shape", ()), strict=False)
            if data is None or data.ndim != len(dims) or any(sizes.get(d, n) != n for d, n in own):
                fitted[i] = None
            else:
                sizes.update(zip(dims, data.shape, strict=True))
        # Leaves that have a shape come first, so that shapeless ones do not decide a size.
        misfits = [i for i, data in enumerate(fitted) if data is None]
        shape_of = [getattr(leaf, "shape", None) for leaf in leaves]
        for i in sorted(misfits, key=lambda i: not has_rank(shape_of[i], len(self.leaf_dims[i]))):
            fitted[i] = Placeholder(leaves[i], self.leaf_dims[i], sizes)
            sizes.update(zip(self.leaf_dims[i], fitted[i].shape, strict=True))
        return fitted, {dim: sizes[dim] for dim in self.dim_order}


def _add_index(indexes: dict[Hashable, xr.Index], name: Hashable, index: xr.Index | None) -> None:
    if type(index) is PandasMultiIndex:
        # xarray knows that coords share an index by its identity.
        index = next((indexes[k] for k in (index.dim, *index.index.names) if k in indexes), index)
    if index is not None:
        indexes[name] = index


def _as_data(leaf: Any) -> Any:
    """`leaf` as an array that xarray can hold, or None."""
    if JAX_TYPES[type(leaf)]:
        return leaf
    if isinstance(leaf, type) or not is_numeric(getattr(leaf, "dtype", None)):
        return None
    if type(leaf) is np.ndarray:
        return leaf
    # Some JAX versions pass NumPy arguments through in a wrapper of their own.
    from_jax = type(leaf).__module__.startswith("jax") and hasattr(leaf, "__array__")
    if from_jax or isinstance(leaf, np.generic):
        return np.asarray(leaf)
    is_duck = hasattr(leaf, "__array_function__") or hasattr(leaf, "__array_namespace__")
    return leaf if is_duck and not isinstance(leaf, Placeholder) else None


def _host_leaf(variable: xr.Variable) -> Any:
    """The leaf of a variable that does not hold a JAX array, or `_STATIC` if it has none."""
    data = variable._data
    if isinstance(data, Placeholder):
        return data.leaf
    if not is_numeric(data.dtype):
        return _STATIC
    if isinstance(data, np.ndarray | ExplicitlyIndexed) or is_lazy(data):
        values = leaf_values(variable)
        # JAX would wrap large integers round. As static values they stay right.
        return values if not isinstance(values, np.ndarray) or holdable(values) else _STATIC
    return data


@functools.lru_cache(maxsize=256)
def _leaf_order(names: tuple, static_names: tuple, coord_names: frozenset) -> tuple:
    leaves = [name for name in names if name not in static_names]
    try:
        return tuple(sorted(leaves, key=lambda name: (name in coord_names, name)))
    except TypeError:  # names of mixed types
        return tuple(sorted(leaves, key=lambda name: (name in coord_names, repr(name))))


def split(parts: Parts, defer: Defer | None = None) -> tuple[list[Any], Labels]:
    """The leaves and labels of an object. `defer` may put holes in place of static variables."""
    kind, own_name, own_attrs, variables, coord_names, indexes, dim_order = as_transformed(parts)
    data = {name: variable._data for name, variable in variables.items()}
    statics: dict[Hashable, Snapshot] = {}
    for name in [name for name, values in data.items() if not JAX_TYPES[type(values)]]:
        variable, index = variables[name], indexes.get(name)
        if name in coord_names:
            may_be_leaf = index is None and is_traced_coord(variable)
        else:
            may_be_leaf = kind is not xr.Variable or type(variable) is not xr.IndexVariable
        if may_be_leaf:
            data[name] = _host_leaf(variable)
            if data[name] is not _STATIC:
                continue
        statics[name] = (defer and defer(name, variable, index)) or snapshot(variable, index)

    names, coord_names = tuple(variables), frozenset(coord_names)
    leaf_names = _leaf_order(names, tuple(statics), coord_names)
    dims = [variable._dims for variable in variables.values()]
    attrs, only_text = freeze_all([*[v._attrs for v in variables.values()], own_attrs])
    record = kind, own_name, names, coord_names, dims, attrs, statics
    return [data[name] for name in leaf_names], Labels(
        record, leaf_names, only_text, tuple(dim_order)
    )


def leaf_key(name: Hashable) -> Any:
    """The key path entry of a leaf."""
    return GetAttrKey("data") if name is DATA else DictKey(name)
