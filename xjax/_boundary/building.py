"""Putting an object back together from its record and new leaves.

This runs for each result of each jitted call, so all that does not depend on the leaves is worked
out once, in a `Builder`. JAX also unflattens with things that are not arrays, or that have other
shapes. Such a leaf goes in a placeholder, so that the labels are never silently wrong.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import chain

import numpy as np
import xarray as xr
from xarray.indexes import PandasMultiIndex

from xjax._base.types import Attrs, Dims, Labelled, PyTree, Shaped
from xjax._boundary.attrs import thaw
from xjax._boundary.placeholder import Placeholder, has_rank
from xjax._boundary.record import Deferred, Links, Record
from xjax._boundary.statics import restore
from xjax._boundary.variables import TRACED
from xjax._jax.arrays import JAX_TYPES, is_numeric
from xjax._xarray.indexes import Static
from xjax._xarray.parts import Blueprint, Parts, assemble, build_variables

# Gives the values of a deferred variable, from its name and dims.
LabelResolver = Callable[[Hashable, Dims, Deferred], Static]
Sizes = dict[Hashable, int]


class Builder:
    """Builds objects that have one record."""

    def __init__(
        self,
        record: Record,
        leaf_names: Sequence[Hashable],
        dim_order: Iterable[Hashable],
        links: Links,
        copy_attrs: Callable[[Attrs], Attrs | None],
    ) -> None:
        self._record, self._links, self._copy_attrs = record, links, copy_attrs
        dims_by_name = dict(zip(record.names, record.all_dims, strict=True))
        self._leaf_dims = [dims_by_name[name] for name in leaf_names]
        self._traced_coords = [name for name in leaf_names if name in record.coord_names]
        self._dim_order = list(dict.fromkeys(chain(dim_order, *record.all_dims)))
        # A blueprint's position is in the leaves, followed by the static data.
        self._blueprints: list[Blueprint] = []
        self._static_data: list[Shaped] = []
        self._deferred: list[tuple[int, Deferred]] = []
        self._indexes: dict[Hashable, xr.Index] = {}
        self._static_sizes: Sizes = {}
        # The shapes of the last leaves that fitted, and the sizes that they gave.
        self._last_fit: tuple[list[tuple[int, ...]] | None, Sizes] = (None, {})
        positions = {name: i for i, name in enumerate(leaf_names)}
        for name, dims, attrs in zip(record.names, record.all_dims, record.all_attrs, strict=True):
            cls: type[xr.Variable] = xr.Variable
            static = record.statics.get(name)
            if isinstance(static, Deferred):
                self._deferred.append((len(self._blueprints), static))
                self._static_sizes.update(zip(dims, static.shape, strict=True))
            elif static is not None:
                cls, data, index = restore(static, name, dims)
                positions[name] = len(leaf_names) + len(self._static_data)
                self._static_data.append(data)
                self._static_sizes.update(zip(dims, data.shape, strict=True))
                _add_index(self._indexes, name, index)
            self._blueprints.append(Blueprint(name, cls, dims, attrs, positions.get(name, -1)))

    def build(
        self,
        leaves: Sequence[PyTree],
        resolve: LabelResolver | None,
        inherited: Mapping[Hashable, int],
    ) -> Labelled:
        """A new object that holds `leaves`. `inherited` gives more sizes that they must fit."""
        try:
            shapes = [leaf.aval.shape for leaf in leaves if JAX_TYPES[type(leaf)]]
        except AttributeError:  # an array of PRNG keys
            shapes = []
        all_jax = len(shapes) == len(leaves)
        last_shapes, sizes = self._last_fit
        if not all_jax or shapes != last_shapes or inherited:
            leaves, sizes = self._fit(leaves, inherited)
            if all_jax and not inherited and Placeholder not in map(type, leaves):
                self._last_fit = shapes, sizes

        blueprints, indexes, data = self._blueprints, self._indexes, [*leaves, *self._static_data]
        if self._deferred and resolve is not None:
            blueprints, indexes = blueprints.copy(), indexes.copy()
            for row, deferred in self._deferred:
                name, _, dims, attrs, _ = blueprints[row]
                cls, values, index = resolve(name, dims, deferred)
                blueprints[row] = Blueprint(name, cls, dims, attrs, len(data))
                data.append(values)
                _add_index(indexes, name, index)
        variables = build_variables(blueprints, data, self._copy_attrs)
        for name, links in self._links.items():
            variables[name].encoding = links.copy()
        for name in () if all_jax else self._traced_coords:
            variables[name].encoding[TRACED] = True
        record = self._record
        kind, name, coord_names = record.kind, record.name, record.coord_names
        attrs = thaw(record.attrs)
        parts = Parts(kind, name, attrs, variables, coord_names, indexes, (), record.subclass)
        return assemble(parts, sizes.copy())

    def _fit(
        self, leaves: Sequence[PyTree], inherited: Mapping[Hashable, int]
    ) -> tuple[list[Shaped], Sizes]:
        """Each leaf, or a placeholder where it does not fit; and the size of each dim."""
        sizes, fitted = {**inherited, **self._static_sizes}, {}
        for i, (data, dims) in enumerate(zip(map(_as_data, leaves), self._leaf_dims, strict=True)):
            if data is not None and data.ndim == len(dims):
                own = list(zip(dims, data.shape, strict=True))
                if all(sizes.get(dim, size) == size for dim, size in own):
                    fitted[i] = data
                    sizes.update(own)

        def lacks_shape(i: int) -> bool:
            return not has_rank(getattr(leaves[i], "shape", None), len(self._leaf_dims[i]))

        # Leaves that have a shape come first, so that shapeless ones do not decide a size.
        for i in sorted((i for i in range(len(leaves)) if i not in fitted), key=lacks_shape):
            fitted[i] = Placeholder(leaves[i], self._leaf_dims[i], sizes)
            sizes.update(zip(self._leaf_dims[i], fitted[i].shape, strict=True))
        return [fitted[i] for i in range(len(leaves))], {dim: sizes[dim] for dim in self._dim_order}


def _add_index(indexes: dict[Hashable, xr.Index], name: Hashable, index: xr.Index | None) -> None:
    if type(index) is PandasMultiIndex:
        # xarray knows that coords share an index by its identity.
        index = next((indexes[k] for k in (index.dim, *index.index.names) if k in indexes), index)
    if index is not None:
        indexes[name] = index


def _as_data(leaf: PyTree) -> Shaped | None:
    """`leaf` as an array that xarray can hold, or None."""
    if JAX_TYPES[type(leaf)]:
        return leaf
    if isinstance(leaf, type) or not is_numeric(getattr(leaf, "dtype", None)):
        return None
    if type(leaf) is np.ndarray:
        return leaf
    # JAX 0.8 passes NumPy arguments through in a wrapper of its own.
    from_jax = type(leaf).__module__.startswith("jax") and hasattr(leaf, "__array__")
    if from_jax or isinstance(leaf, np.generic):
        return np.asarray(leaf)
    is_duck = hasattr(leaf, "__array_function__") or hasattr(leaf, "__array_namespace__")
    return leaf if is_duck and not isinstance(leaf, Placeholder) else None
