"""Reductions over static groups, as one gather and one masked reduction.

A gather sums pairwise and deterministically. A scatter-add does neither, and loses
digits on large float32 groups.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xjax._kernels import quantiles, reductions
from xjax._kernels.floats import is_inexact, is_valid

# Groups are padded to one size unless that takes this many times the memory of the data.
_MOST_PADDING = 4

_MASKED = {
    "sum": reductions.total,
    "prod": reductions.product,
    "mean": reductions.mean,
    "var": reductions.variance,
    "std": reductions.deviation,
    "median": quantiles.median,
}
# Padding repeats a group's last cell, which these do not notice.
_UNMASKED = {"min": reductions.minimum, "max": reductions.maximum}
REDUCTIONS = frozenset({*_MASKED, *_UNMASKED, "count", "any", "all", "first", "last", "quantile"})


def _reduce(
    name: str,
    cells: jax.Array,
    axes: tuple[int, ...],
    mask: jax.Array | None,
    skipna: bool | None,
    **options: Any,
) -> jax.Array:
    skipna = is_inexact(cells) if skipna is None else skipna
    if name == "count":
        return is_valid(cells).sum(axes, where=mask)
    if name in ("any", "all"):
        return getattr(reductions, f"{name}_true")(cells, axes)
    if name in ("first", "last"):
        return reductions.end_value(cells, axes[0], last=name == "last", skipna=skipna)
    if name in _UNMASKED:
        return _UNMASKED[name](cells, axes, skipna=skipna)
    if name == "quantile":
        return quantiles.quantile(cells, axis=axes, skipna=skipna, where=mask, **options)
    min_count = options.pop("min_count", None)
    result = _MASKED[name](cells, axes, skipna=skipna, where=mask, **options)
    if min_count is None or not skipna:
        return result
    return jnp.where(is_valid(cells).sum(axes, where=mask) < min_count, jnp.nan, result)


def _size_classes(sizes: np.ndarray) -> list[np.ndarray]:
    if len(sizes) * sizes.max() <= _MOST_PADDING * sizes.sum():
        return [np.arange(len(sizes))]
    classes = (np.log(sizes) / np.log(_MOST_PADDING)).astype(int)
    return [np.flatnonzero(classes == each) for each in np.unique(classes)]


def reduce_groups(
    name: str,
    values: jax.Array,
    groups: Sequence[np.ndarray],
    axis: int,
    other_axes: Sequence[int] = (),
    *,
    skipna: bool | None = None,
    **options: Any,
) -> jax.Array:
    """Reduce each non-empty group of positions along `axis`, together with `other_axes`.

    The result's axes are the groups, then the quantiles if there are several, then the rest.
    """
    sizes = np.array([len(group) for group in groups])
    starts, members = np.cumsum(sizes) - sizes, np.concatenate(groups)
    axes = (axis + 1, *(each + (each > axis) for each in other_axes))
    group_axis = axis - sum(each < axis for each in other_axes) + np.ndim(options.get("q", 0))
    classes, results = _size_classes(sizes), []
    for chosen in classes:
        offsets, lengths = np.arange(sizes[chosen].max()), sizes[chosen, None]
        table = members[starts[chosen, None] + np.minimum(offsets, lengths - 1)]
        used = (offsets < lengths).reshape(table.shape + (1,) * (values.ndim - axis - 1))
        cells = _gather(values, table, axis)
        mask = None if used.all() else jnp.broadcast_to(used, cells.shape)
        result = _reduce(name, cells, axes, mask, skipna, **options)
        results.append(jnp.moveaxis(result, group_axis, 0))
    if len(results) == 1:
        return results[0]
    return jnp.concatenate(results)[np.argsort(np.concatenate(classes))]


def _gather(values: jax.Array, table: np.ndarray, axis: int) -> jax.Array:
    if np.array_equal(table.ravel(), np.arange(values.shape[axis])):
        return values.reshape(values.shape[:axis] + table.shape + values.shape[axis + 1 :])
    return jnp.take(values, table.astype(np.int32), axis, mode="clip")
