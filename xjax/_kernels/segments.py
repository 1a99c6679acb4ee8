"""Grouped reductions, as one gather and one masked reduction.

A gather sums pairwise and deterministically. A scatter-add does neither, and loses digits on large
float32 groups. Groups that are static, dynamic or cut among devices all list their cells in a table
of `Members`. Those that depend on traced values have a mask each. All end in `reduce_cells`.
"""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from xjax._base.types import Values
from xjax._jax.tracing import is_tracer
from xjax._kernels import quantiles, reductions
from xjax._kernels.floats import float_dtype, is_inexact, is_valid
from xjax._kernels.framework.dispatch import is_large, run
from xjax._kernels.framework.kernel import Arrays, Axes, Form, Kernel, Shapes, resized

# Groups are padded to one size unless that takes this many times the memory of the data.
MOST_PADDING = 4

_MASKED = {
    "sum": reductions.total,
    "prod": reductions.product,
    "mean": reductions.mean,
    "var": reductions.variance,
    "std": reductions.deviation,
    "median": quantiles.median,
}
_EXTREMES = {"min": reductions.minimum, "max": reductions.maximum}
_SKIPPING = frozenset({*_MASKED, *_EXTREMES, "count", "quantile"})
REDUCTIONS = frozenset({*_MASKED, *_EXTREMES, "count", "any", "all", "first", "last", "quantile"})


def reduce_cells(
    name: str,
    cells: jax.Array,
    axes: tuple[int, ...],
    mask: jax.Array | None,
    skipna: bool | None,
    **options: Any,
) -> jax.Array:
    """One of `REDUCTIONS` over `axes`, of the cells that `mask` marks."""
    skipna = is_inexact(cells) if skipna is None else skipna
    masking = {} if mask is None else {"where": mask}
    if name == "count":
        return reductions.total(is_valid(cells), axes, skipna=False, **masking)
    if name in ("any", "all"):
        return getattr(reductions, f"{name}_true")(cells, axes)
    if name in ("first", "last"):
        return reductions.end_value(cells, axes[0], last=name == "last", skipna=skipna)
    if name in _EXTREMES:
        # Padding repeats a group's last cell. It must not take a share of the gradient of a tie.
        if mask is not None and is_inexact(cells):
            never_picked = np.nan if skipna else np.inf if name == "min" else -np.inf
            cells = jnp.where(mask, cells, never_picked)
        return _EXTREMES[name](cells, axes, skipna=skipna)
    if name == "quantile":
        return quantiles.quantile(cells, axis=axes, skipna=skipna, where=mask, **options)
    min_count = options.pop("min_count", None)
    result = _MASKED[name](cells, axes, skipna=skipna, where=mask, **options)
    if min_count is None or not skipna:
        return result
    result = jnp.where(is_valid(cells).sum(axes, where=mask) < min_count, jnp.nan, result)
    return reductions.showing_nan(result, cells, axes)


def _size_classes(sizes: np.ndarray) -> list[np.ndarray]:
    if len(sizes) * sizes.max() <= MOST_PADDING * sizes.sum():
        return [np.arange(len(sizes))]
    classes = (np.log(sizes) / np.log(MOST_PADDING)).astype(int)
    return [np.flatnonzero(classes == each) for each in np.unique(classes)]


class Members(NamedTuple):
    """Which cells are in each group. It is on the host, or traced if it changes between calls."""

    # A row of positions for each group, padded with its last one.
    table: Values
    sizes: Values

    @classmethod
    def of_runs(cls, positions: np.ndarray, sizes: np.ndarray, width: int) -> "Members":
        """Those of groups whose positions are listed one group after another."""
        starts, offsets = np.cumsum(sizes) - sizes, np.minimum(np.arange(width), sizes[:, None] - 1)
        return cls(positions[starts[:, None] + offsets], sizes)

    @classmethod
    def of(cls, groups: Sequence[np.ndarray], width: int | None = None) -> "Members":
        """Those of some groups that are not empty. By default the largest sets the width."""
        sizes = np.array([len(group) for group in groups], int)
        return cls.of_runs(np.concatenate([sizes[:0], *groups]), sizes, width or sizes.max())

    @property
    def is_member(self) -> Values:
        """Where the table is not padding."""
        return self.sizes[:, None] > np.arange(self.table.shape[1], dtype=np.int32)


def reduce_members(
    name: str,
    values: jax.Array,
    members: Members,
    axis: int,
    other_axes: Sequence[int] = (),
    *,
    skipna: bool | None = None,
    **options: Any,
) -> jax.Array:
    """Reduce each group of positions along `axis`, together with `other_axes`.

    The result's axes are the groups, then the quantiles if there are several, then the rest.
    """
    table, is_member = members.table, members.is_member
    skips_gaps = is_inexact(values) and skipna in (None, True) and name in _SKIPPING
    if isinstance(table, np.ndarray) and skips_gaps and is_large(values):
        cells, mask = _gather_with_gaps(values, np.where(is_member, table, -1), axis), None
    else:
        cells = _gather(values, table, axis)
        used = is_member.reshape(table.shape + (1,) * (values.ndim - axis - 1))
        is_full = isinstance(used, np.ndarray) and used.all()
        mask = None if is_full else jnp.broadcast_to(used, cells.shape)
    axes = (axis + 1, *(each + (each > axis) for each in other_axes))
    group_axis = axis - sum(each < axis for each in other_axes) + np.ndim(options.get("q", 0))
    return jnp.moveaxis(reduce_cells(name, cells, axes, mask, skipna, **options), group_axis, 0)


def reduce_groups(
    name: str,
    values: jax.Array,
    groups: Sequence[np.ndarray],
    axis: int,
    other_axes: Sequence[int] = (),
    **options: Any,
) -> jax.Array:
    """As `reduce_members`, for static groups. Those of very unlike sizes get separate tables."""
    classes = _size_classes(np.array([len(group) for group in groups]))
    tables = (Members.of([groups[i] for i in chosen]) for chosen in classes)
    results = [reduce_members(name, values, x, axis, other_axes, **options) for x in tables]
    if len(results) == 1:
        return results[0]
    return jnp.concatenate(results)[np.argsort(np.concatenate(classes))]


def _gather(values: jax.Array, table: Values, axis: int) -> jax.Array:
    if isinstance(table, np.ndarray) and np.array_equal(
        table.ravel(), np.arange(values.shape[axis])
    ):
        return values.reshape(values.shape[:axis] + table.shape + values.shape[axis + 1 :])
    return jnp.take(values, table.astype(np.int32), axis, mode="clip")


def _take(values: jax.Array, positions: np.ndarray, axis: int, fill: float) -> jax.Array:
    """The cells at `positions` along `axis`, and `fill` for a position of -1."""
    cells = values.at[(slice(None),) * axis + (np.maximum(positions, 0),)].get(
        mode="promise_in_bounds"
    )
    is_used = np.expand_dims(positions >= 0, tuple(range(1, values.ndim - axis)))
    return cells if is_used.all() else jnp.where(is_used, cells, fill)


@dataclasses.dataclass(frozen=True)
class _Regroup(Kernel):
    """Moves cells to new positions, and leaves NaN in those that get none.

    No cell is taken twice, so the gradient is a gather too. JAX's own would be a slow scatter.
    """

    needs_scratch = derivatives_need_scratch = False
    is_plain = True
    # For each new position, the old one or -1, as int32. Bytes can be hashed.
    packed_sources: bytes

    @property
    def sources(self) -> np.ndarray:
        return np.frombuffer(self.packed_sources, np.int32)

    def portable(self, arrays: Arrays, axes: Axes) -> Arrays:
        return [_take(arrays[0], self.sources, axes[0], np.nan)]

    def results(self, operands: Shapes, axes: Axes) -> Shapes:
        return [resized(operands[0], axes, len(self.sources))]

    def cotangents(self, form: Form, arrays: Arrays, directions: Arrays, axes: Axes) -> Arrays:
        (filled,) = np.nonzero(self.sources >= 0)
        destinations = np.full(arrays[0].shape[axes[0]], -1, np.int32)
        destinations[self.sources[filled]] = filled
        return [_take(directions[0], destinations, axes[0], 0)]


def _gather_with_gaps(values: jax.Array, table: np.ndarray, axis: int) -> jax.Array:
    """As `_gather`, with NaN where the table has -1."""
    sources = table[table >= 0]
    if np.array_equal(table.ravel(), np.arange(values.shape[axis])):
        cells = values
    # The kernel serves only the gradient, and not for groups that overlap, such as some seasons.
    elif not is_tracer(values) or len(np.unique(sources)) < len(sources):
        cells = _take(values, table.ravel(), axis, np.nan)
    else:
        (cells,) = run(_Regroup(table.astype(np.int32).tobytes()), [values], [axis])
    return cells.reshape(values.shape[:axis] + table.shape + values.shape[axis + 1 :])


def _group_sizes(codes: jax.Array, count: int) -> jax.Array:
    return jax.ops.segment_sum(jnp.ones_like(codes), codes, count)


def where_any_member(codes: jax.Array, count: int, results: jax.Array) -> jax.Array:
    """The `results` of each group along their first axis, or NaN if no cell has its code."""
    has_members = jnp.expand_dims(_group_sizes(codes, count) > 0, range(1, results.ndim))
    return jnp.where(has_members, results.astype(float_dtype(results)), jnp.nan)


def reduce_traced_groups(
    name: str,
    values: jax.Array,
    codes: jax.Array,
    count: int,
    more_axes: int,
    options: Mapping[str, object],
) -> jax.Array:
    """Reduce the cells of each code along the last axis, and over `more_axes` before that one."""
    axes = tuple(range(values.ndim - more_axes - 1, values.ndim))
    if name == "count":  # integers lose nothing in a scatter, which takes one pass for all groups
        valid = is_valid(values).sum(axes[:-1])
        counts = jax.ops.segment_sum(jnp.moveaxis(valid, -1, 0), codes, count)
        return where_any_member(codes, count, counts)
    skipna, floats = options.get("skipna") is not False, values.astype(float_dtype(values))
    rest = {name: value for name, value in options.items() if name != "skipna"}

    # One group at a time, and again for the gradient, so that only one mask is ever in memory.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def of_group(code: jax.Array) -> jax.Array:
        mask = jnp.broadcast_to(codes == code, values.shape)
        # Another group's gap must not get the NaN of this one's gradient.
        return reduce_cells(name, jnp.where(mask, floats, 0), axes, mask, skipna, **rest)

    return where_any_member(codes, count, jax.lax.map(of_group, jnp.arange(count)))
