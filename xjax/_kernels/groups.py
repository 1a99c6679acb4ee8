"""Reductions over groups, along an axis that may be cut among devices.

With few groups, each device reduces the members that it holds, and only those partial results
travel. With many, the result is cut too, and each device fetches the members of its own groups.
"""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xjax._base.types import PyTree
from xjax._kernels import folds, moments, overflow, reductions, segments
from xjax._kernels.floats import is_half, is_inexact, is_valid, once_for_gradient, widened
from xjax._kernels.framework.dispatch import is_large
from xjax._kernels.framework.gradients import safe_sqrt, with_nan_gradient
from xjax._kernels.framework.kernel import Arrays, Axes, Form, Shapes
from xjax._kernels.framework.whole import Whole, run_whole
from xjax._kernels.quotients import quotient
from xjax._mesh.shards import Cuts, Exchange, ShardedAxis
from xjax._mesh.specs import may_be_cut

_BY_PARTS = frozenset("all any count max mean min std sum var".split())


class _Reduction(NamedTuple):
    """What to compute, in a form that can be hashed."""

    name: str
    # The positions in each group, as int32.
    packed_groups: tuple[bytes, ...]
    options: tuple[tuple[str, PyTree], ...]

    @property
    def groups(self) -> list[np.ndarray]:
        return [np.frombuffer(each, np.int32) for each in self.packed_groups]


def _with_axes_kept(arrays: Arrays, axes: Axes, reduction: _Reduction) -> Arrays:
    """The results along the first of `axes`, with any quantiles of each group side by side."""
    (values,), (name, _, options) = arrays, reduction
    results = segments.reduce_groups(
        name, values, reduction.groups, axes[0], axes[1:], **dict(options)
    )
    kept = [size for axis, size in enumerate(values.shape) if axis not in axes]
    return [jnp.moveaxis(results.reshape(-1, *[1] * len(axes[1:]), *kept), range(len(axes)), axes)]


def _ddof(options: Mapping[str, float]) -> float:
    return options.get("ddof") or options.get("correction") or 0


class _Parts:
    """One device's members of the groups, along the first two axes; and sums over all devices."""

    def __init__(self, count: int, numbers: jax.Array, axes: Axes, names: tuple[str, ...]) -> None:
        # `numbers` has the group of each row, or `count` for a row of padding.
        self._count, self._numbers, self._axes, self._names = count, numbers, axes, names

    def _of_all(self, operation: folds.Operation, own: jax.Array) -> jax.Array:
        blank = jnp.full((self._count, *own.shape[1:]), operation.empty(own.dtype), own.dtype)
        rows = blank.at[self._numbers]
        placed = (rows.add if operation is folds.SUM else rows.set)(own, mode="drop")
        return operation.across_devices(placed, self._names)

    def total(self, cells: jax.Array, mask: jax.Array | None = None) -> jax.Array:
        own = reductions.total(cells, self._axes, skipna=False, where=mask, keepdims=True)
        return self._of_all(folds.SUM, own)

    def at_cells(self, results: jax.Array) -> jax.Array:
        return jnp.take(results, self._numbers, 0, mode="clip")

    def extreme(self, operation: folds.Operation, cells: jax.Array, valid: jax.Array) -> jax.Array:
        @jax.custom_jvp
        def pick(cells: jax.Array) -> jax.Array:
            own = operation.plain(jnp.where(valid, cells, jnp.nan), self._axes, keepdims=True)
            return self._of_all(operation, own)

        @pick.defjvp
        def shared_by_ties(primals: Arrays, tangents: Arrays) -> tuple[jax.Array, jax.Array]:
            picked = pick(*primals)
            ties = valid & (primals[0] == self.at_cells(picked))
            return picked, self.total(tangents[0], ties) / jnp.maximum(self.total(ties), 1)

        return pick(once_for_gradient(cells))

    def reduced(
        self, name: str, cells: jax.Array, mask: jax.Array, options: Mapping[str, float]
    ) -> jax.Array:
        """What `segments.reduce_cells` gives, with the axes kept."""
        if name in ("any", "all"):
            found = self.total(cells.astype(bool) == (name == "any"), mask) > 0
            return found == (name == "any")
        if name == "count":
            return self.total(is_valid(cells), mask)
        skipna = is_inexact(cells) if options.get("skipna") is None else options["skipna"]
        valid = mask & is_valid(cells) if skipna else mask
        if name == "sum":
            fewest = options.get("min_count") if skipna else None
            total = self.total(cells, valid)
            return (
                total if fewest is None else jnp.where(self.total(valid) < fewest, jnp.nan, total)
            )
        cells = widened(cells)
        if name in ("mean", "var", "std"):
            total, count = self.total(cells, valid), self.total(valid).astype(cells.dtype)
            if name == "mean":
                return quotient(total, count)
            squares = moments.squared_departures(
                cells, valid, total, count, lambda x: list(map(self.total, x)), self.at_cells
            )
            variance = moments.per_degree_of_freedom(squares, count, _ddof(options), bool(skipna))
            return safe_sqrt(variance) if name == "std" else variance
        picked = self.extreme(folds.LARGEST if name == "max" else folds.SMALLEST, cells, valid)
        return (
            picked if skipna else jnp.where(self.total(jnp.isnan(cells), mask) > 0, jnp.nan, picked)
        )


@dataclasses.dataclass(frozen=True)
class _Grouped(Whole):
    @property
    def reduction(self) -> _Reduction:
        assert isinstance(self.options[0], _Reduction)
        return self.options[0]

    @property
    def is_linear(self) -> bool:  # type: ignore[override]
        return self.reduction.name in ("sum", "mean")

    def spanning(self, operands: Shapes, axes: Axes, cuts: Cuts) -> Form | None:
        (values,), (result,) = operands, self.results(operands, axes)
        name, groups, options = (
            self.reduction.name,
            self.reduction.groups,
            dict(self.reduction.options),
        )
        if any(result.shape[axis] in cut.sizes for axis, cut in cuts.items()):
            is_simple = list(cuts) == [axes[0]] and not np.ndim(options.get("q", 0))
            return self._by_fetching(values.shape[axes[0]], cuts[axes[0]]) if is_simple else None
        # With too few members for `ddof`, NumPy's answer depends on more than the sums.
        has_enough = min(map(len, groups)) > _ddof(options)
        is_ordered = jnp.issubdtype(values.dtype, jnp.floating) or name not in ("min", "max")
        if name in _BY_PARTS and has_enough and is_ordered and values.dtype.kind != "c":
            return self._by_parts(values.shape, axes, cuts)
        return None

    def _by_fetching(self, size: int, cut: ShardedAxis) -> Form | None:
        groups, own = self.reduction.groups, cut.cells(len(self.reduction.groups))
        members = segments.Members.of(groups)
        table, is_member = np.asarray(members.table), np.asarray(members.is_member)
        exchange = Exchange.plan(cut, cut.cells(size), table[own].reshape(cut.count, -1))
        if exchange is None or table.size > segments.MOST_PADDING * is_member.sum():
            return None
        options = {"skipna": None} | dict(self.reduction.options)

        def form(blocks: Arrays, axes: Axes) -> Arrays:
            cells, mask, inner = _in_rows(
                exchange.fetch(blocks[0], axes[0], 0), axes, cut.own(is_member[own])
            )
            result = segments.reduce_cells(self.reduction.name, cells, inner, mask, **options)
            return [
                jnp.moveaxis(jnp.expand_dims(result, range(1, len(axes))), range(len(axes)), axes)
            ]

        return form

    def _by_parts(self, shape: tuple[int, ...], axes: Axes, cuts: Cuts) -> Form | None:
        groups, cut = self.reduction.groups, cuts.get(axes[0])
        held = cut.cells(shape[axes[0]]) if cut else np.arange(shape[axes[0]])[None]
        length = held.shape[1]
        parts = [dict[int, np.ndarray]() for _ in held]
        for number, group in enumerate(groups):
            for block in np.unique(group // length):
                parts[block][number] = group[group // length == block] % length
        height, width = max(map(len, parts)), max(len(x) for own in parts for x in own.values())
        if height * width > segments.MOST_PADDING * length:
            return None
        numbers = np.full((len(held), height), len(groups))
        tables, are_members = (np.zeros((len(held), height, width), x) for x in (int, bool))
        for block, own in enumerate(parts):
            numbers[block, : len(own)] = list(own)
            members = segments.Members.of(list(own.values()), width)
            tables[block, : len(own)], are_members[block, : len(own)] = (
                members.table,
                members.is_member,
            )
        row = cut.own if cut else lambda table: jnp.asarray(table[0])
        names = tuple(name for each in cuts.values() for name in each.names)

        def form(blocks: Arrays, axes: Axes) -> Arrays:
            members = jnp.take(blocks[0], row(tables).ravel(), axes[0], mode="clip")
            cells, mask, inner = _in_rows(members, axes, row(are_members))
            for at, axis in enumerate(axes[1:], 2):
                mask = cuts[axis].padded(mask, at, shape[axis], False) if axis in cuts else mask
            partial = _Parts(len(groups), row(numbers), inner, names)
            result = partial.reduced(self.reduction.name, cells, mask, dict(self.reduction.options))
            return [jnp.moveaxis(result.squeeze(1), range(len(axes)), axes)]

        return form


def _in_rows(
    members: jax.Array, axes: Axes, is_member: jax.Array
) -> tuple[jax.Array, jax.Array, Axes]:
    """The members with a first axis of groups, and then those to reduce; a mask; and those axes."""
    moved = jnp.moveaxis(members, axes, range(len(axes)))
    cells = moved.reshape(is_member.shape + moved.shape[1:])
    mask = jnp.broadcast_to(jnp.expand_dims(is_member, range(2, cells.ndim)), cells.shape)
    return cells, mask, tuple(range(1, len(axes) + 1))


def _on_any_devices(
    name: str,
    values: jax.Array,
    groups: Sequence[np.ndarray],
    axis: int,
    other_axes: Sequence[int] = (),
    **options: Hashable | np.ndarray,
) -> jax.Array:
    axes = axis, *other_axes
    if not may_be_cut(values, axes):
        return segments.reduce_groups(name, values, groups, axis, other_axes, **options)
    q = np.asarray(options.get("q", 0))
    static = options | ({"q": tuple(q.tolist()) if q.ndim else q.item()} if "q" in options else {})
    packed = tuple(np.asarray(group, np.int32).tobytes() for group in groups)
    kernel = _Grouped(_with_axes_kept, (_Reduction(name, packed, tuple(static.items())),))
    is_counted = name in ("count", "any", "all")
    wide = widened(values) if is_half(values.dtype) else values
    (results,) = run_whole(kernel, [lax.stop_gradient(wide) if is_counted else wide], axes)
    results = with_nan_gradient(results, wide)
    results = results if wide is values or is_counted else results.astype(values.dtype)
    moved = jnp.moveaxis(results, axes, range(len(axes)))
    return moved.reshape(len(groups), *q.shape, *moved.shape[len(axes) :])


@dataclasses.dataclass(frozen=True)
class _InTiles(Whole):
    """A dynamic table has room to spare. In tiles, the copy that it gathers stays in the cache."""

    needs_scratch = is_plain = True


def _by_table(arrays: Arrays, axes: Axes, name: str, count: int) -> Arrays:
    values, table, sizes = arrays
    members = segments.Members(table.reshape(count, -1), sizes.ravel())
    results = segments.reduce_members(name, values, members, axes[0], axes[1:])
    return [jnp.moveaxis(jnp.expand_dims(results, range(1, len(axes))), range(len(axes)), axes)]


def _of_dynamic_groups(
    name: str,
    values: jax.Array,
    members: segments.Members,
    axis: int,
    other_axes: Sequence[int] = (),
    **options: PyTree,
) -> jax.Array:
    axes, skipna = (axis, *other_axes), options.get("skipna") in (None, True)
    is_plain = name in ("sum", "mean") and skipna and options.get("min_count") is None
    if not (is_plain and values.dtype == np.float32 and is_large(values)) or may_be_cut(
        values, axes
    ):
        return segments.reduce_members(name, values, members, axis, other_axes, **options)
    along = [-1 if i == axis else 1 for i in range(values.ndim)]
    tables = [jnp.reshape(each, along) for each in members]
    (results,) = run_whole(_InTiles(_by_table, (name, len(members.sizes))), [values, *tables], axes)
    moved = jnp.moveaxis(with_nan_gradient(results, values), axes, range(len(axes)))
    return moved.squeeze(tuple(range(1, len(axes))))


def reduce_groups(
    name: str,
    values: jax.Array,
    groups: Sequence[np.ndarray] | segments.Members,
    axis: int,
    other_axes: Sequence[int] = (),
    **options: Hashable | np.ndarray,
) -> jax.Array:
    """As `segments.reduce_members`, for static or dynamic groups, on any devices."""
    reduce = _of_dynamic_groups if isinstance(groups, segments.Members) else _on_any_devices

    def of_groups(cells: jax.Array, **options: object) -> jax.Array:
        return reduce(name, cells, groups, axis, other_axes, **options)  # type: ignore[arg-type]

    result = of_groups(values, **options)
    if name in ("sum", "prod") and not is_inexact(values):
        # With `min_count` the result is a float, which would hide that it has wrapped round.
        whole = of_groups(values) if is_inexact(result) else result
        is_bounded = name == "sum" or values.dtype == bool
        most = overflow.most_of_products(values) if is_bounded else np.inf
        overflow.check_fits(f"a grouped {name}", whole, of_groups, [values], most)
    return result
