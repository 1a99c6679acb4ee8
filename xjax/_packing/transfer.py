"""Moving the weights of a layer from one set of channels to another."""

import functools
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from xjax._base.errors import XjaxError
from xjax._base.types import PyTree, Values
from xjax._boundary.units import check_units
from xjax._jax.arrays import to_device
from xjax._packing.folding import Folds, spans_of

_ROLES = "the old layout", "the new one"


class Side(NamedTuple):
    """The labels of a layout, and how it folds them."""

    sample: xr.Dataset
    folds: Folds


def _old_positions(dim: Hashable, old: xr.Dataset, new: xr.Dataset) -> np.ndarray:
    """For each new label along a dim, where it was, or -1."""
    own, wanted = old.indexes.get(dim), new.indexes.get(dim)
    if own is None and wanted is None and old.sizes[dim] == new.sizes[dim]:
        return np.arange(new.sizes[dim])
    if own is None or wanted is None or not (own.is_unique or own.equals(wanted)):
        raise XjaxError(
            f"{dim!r} differs between the layouts, and its labels do not tell which channel is "
            f"which.\nGive both distinct labels along it, with .assign_coords({dim}=...)."
        )
    check_units(repr(dim), old.variables[dim], new.variables[dim], _ROLES)
    if own.dtype.kind == wanted.dtype.kind == "f":  # one file may have them in fewer bits
        narrow = min(own.dtype, wanted.dtype, key=lambda dtype: dtype.itemsize)
        own, wanted = own.astype(narrow), wanted.astype(narrow)
    return np.arange(len(own)) if own.equals(wanted) else own.get_indexer(wanted)


def old_channels(old: Side, new: Side, former: Mapping[Hashable, Hashable]) -> np.ndarray:
    """For each new channel, the old one that it is, or -1. `former` has variables' old names."""
    old_spans, all_sources = spans_of(old.folds), []
    for name, sizes in new.folds.items():
        was, sources = former.get(name), np.full(tuple(sizes.values()), -1)
        if was is not None and old.folds[was].keys() == sizes.keys():
            check_units(repr(name), old.sample.variables[was], new.sample.variables[name], _ROLES)
            sources = np.reshape(old_spans[was], tuple(old.folds[was].values()))
            for axis, dim in enumerate(sizes):
                # Position -1 takes this padding.
                widths = [(0, int(each == dim)) for each in sizes]
                padded = np.pad(sources, widths, constant_values=-1)
                sources = padded.take(_old_positions(dim, old.sample, new.sample), axis)
        all_sources.append(sources.ravel())
    return np.concatenate(all_sources)


def _moved(sources: np.ndarray, count: int, axis: int, weights: Values, fill: Values) -> jax.Array:
    weights = to_device(weights, "the weights")
    if not -weights.ndim <= axis < weights.ndim or weights.shape[axis] != count:
        raise XjaxError(
            f"The old layout has {count} channels, but the weights have the shape {weights.shape}"
            f" and axis={axis}.\nGive the axis that runs over the channels: in Haiku and Flax, -2 "
            "for a layer's inputs and -1 for its outputs."
        )
    taken = jnp.take(weights, np.maximum(sources, 0), axis)
    if np.shape(fill) not in ((), taken.shape):
        raise XjaxError(
            f"fill must be a number or have the shape {taken.shape}, not {np.shape(fill)}."
        )
    is_new = np.moveaxis((sources < 0).reshape(-1, *[1] * (taken.ndim - 1)), 0, axis)
    return jnp.where(is_new, jnp.asarray(fill, taken.dtype), taken)


def moved(weights: PyTree, fill: PyTree, sources: np.ndarray, count: int, axis: int) -> PyTree:
    """Each array of `weights`, which has `count` channels, with those that `sources` lists."""
    if np.isscalar(fill) or getattr(fill, "ndim", None) == 0:
        fill = jax.tree.map(lambda _: fill, weights)
    return jax.tree.map(functools.partial(_moved, sources, count, axis), weights, fill)
