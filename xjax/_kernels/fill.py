"""Filling NaNs from their neighbours along an axis."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from xjax._base.types import Values
from xjax._kernels import splines
from xjax._kernels.blends import blend
from xjax._kernels.floats import is_inexact, is_valid, widened
from xjax._kernels.framework.dispatch import run
from xjax._kernels.framework.gradients import with_nan_gradient
from xjax._kernels.framework.kernel import Arrays, Axes, Form, Kernel
from xjax._kernels.running import Running
from xjax._kernels.sliding import materialize


@dataclasses.dataclass(frozen=True)
class _Greatest(Running[jax.Array]):
    """The greatest so far, of integers that are at least -1."""

    def lift(self, *cells: jax.Array) -> jax.Array:
        return cells[0]

    def merge(self, earlier: jax.Array, later: jax.Array) -> jax.Array:
        return jnp.maximum(earlier, later)

    def finish(self, state: jax.Array, *cells: jax.Array) -> jax.Array:
        return state

    def empty(self, *cells: jax.Array) -> jax.Array:
        return jnp.full_like(cells[0], -1)


def _nearest_valid(valid: jax.Array, axis: int) -> tuple[jax.Array, jax.Array]:
    """The last valid position at or before each cell, or -1; and the next one, or the length."""
    positions, last = lax.broadcasted_iota(jnp.int32, valid.shape, axis), valid.shape[axis] - 1
    (before,) = run(_Greatest(), [jnp.where(valid, positions, -1)], [axis])
    (to_end,) = run(_Greatest(reverse=True), [jnp.where(valid, last - positions, -1)], [axis])
    return before, last - to_end


# The sum since the last valid cell but one; whether the last cell is valid; whether no other is.
_Copies = tuple[jax.Array, jax.Array, jax.Array]


@dataclasses.dataclass(frozen=True)
class _SumOfCopies(Running[_Copies]):
    """Gives each valid cell of its second operand the sum of the first over the gap up to it."""

    def lift(self, *cells: jax.Array) -> _Copies:
        return cells[0], is_valid(cells[1]), jnp.ones(cells[0].shape, bool)

    def merge(self, earlier: _Copies, later: _Copies) -> _Copies:
        goes_on = later[2] & ~earlier[1]
        return later[0] + jnp.where(goes_on, earlier[0], 0), later[1], earlier[2] & goes_on

    def finish(self, state: _Copies, *cells: jax.Array) -> jax.Array:
        return jnp.where(is_valid(cells[1]), state[0], 0)

    def empty(self, *cells: jax.Array) -> _Copies:
        return self.lift(jnp.zeros_like(cells[0]), jnp.full_like(cells[1], jnp.nan))


_Last = tuple[jax.Array, jax.Array]


@dataclasses.dataclass(frozen=True)
class _Fill(Running[_Last]):
    """Its state is the last valid value, and how many gaps have followed it."""

    derivatives_need_scratch = False

    def lift(self, *cells: jax.Array) -> _Last:
        return cells[0], jnp.isnan(cells[0]).astype(jnp.int32)

    def merge(self, earlier: _Last, later: _Last) -> _Last:
        is_gap = jnp.isnan(later[0])
        return jnp.where(is_gap, earlier[0], later[0]), later[1] + jnp.where(is_gap, earlier[1], 0)

    def finish(self, state: _Last, *cells: jax.Array) -> jax.Array:
        last, age = state
        return last if self.limit is None else jnp.where(age > self.limit, jnp.nan, last)

    def cotangents(self, form: Form, arrays: Arrays, directions: Arrays, axes: Axes) -> Arrays:
        (values,), (pulls,) = arrays, directions
        if self.limit is not None:
            pulls = jnp.where(is_valid(form(arrays, axes)[0]), pulls, 0)
        return run(_SumOfCopies(reverse=not self.reverse), [pulls, values], axes)


def fill(values: jax.Array, limit: int | None, axis: int, *, backward: bool) -> jax.Array:
    """Replace each NaN with the nearest valid value at most `limit` steps before it, or after."""
    if not is_inexact(values) or not values.size:
        return values
    limit = None if limit is None or limit >= values.shape[axis] else int(limit)
    (filled,) = run(_Fill(limit=limit, reverse=backward), [values], [axis])
    return with_nan_gradient(filled, values)


class _Grid(NamedTuple):
    """Tables with an item for each position. They are operands, so new labels compile nothing."""

    # The bits of two floats whose sum is the position, which keeps differences of timestamps exact.
    parts: Sequence[Values]
    # For `max_gap`, the last position that is within it.
    reach: Sequence[Values]
    # For "nearest", what `_is_past_midpoint` needs.
    digits: Sequence[Values]


@dataclasses.dataclass(frozen=True)
class _Gaps(Kernel):
    """Its operands are the data, a `_Grid` and, unless it extrapolates, a value for each end."""

    method: str
    limit: int | None
    # How many tables each field of the grid has.
    counts: tuple[int, ...]
    # The most steps from one end of a gap that is filled to the other, if only the ends matter.
    widest: int | None

    @property
    def reach(self) -> list[tuple[int, int]] | None:
        return None if self.widest is None else [(self.widest, self.widest)]

    def portable(self, arrays: Arrays, axes: Axes) -> Arrays:
        (axis,), (values, *rest) = axes, arrays
        first_series = tuple(slice(None) if i == axis else 0 for i in range(values.ndim))
        tables = (each[first_series] for each in rest)
        grid = _Grid(*(list(itertools.islice(tables, count)) for count in self.counts))
        ends = [jnp.moveaxis(each, axis, 0) for each in rest[sum(self.counts) :]]
        rows = materialize(jnp.moveaxis(values, axis, 0))
        return [jnp.moveaxis(materialize(self._along_first(rows, grid, ends)), 0, axis)]

    def _along_first(self, values: jax.Array, grid: _Grid, ends: Arrays) -> jax.Array:
        size, valid = len(values), is_valid(values)
        own = np.arange(size, dtype=np.int32).reshape(-1, *[1] * (values.ndim - 1))
        known = materialize(jnp.where(valid, widened(values), 0))
        before, after = _nearest_valid(valid, 0)
        leading, trailing = before < 0, after >= size
        low, high = before, after
        if not ends:  # outside the valid range, the line runs through the two nearest valid cells
            low = jnp.where(leading, after, jnp.where(trailing, _pick(before, before - 1), before))
            high = jnp.where(trailing, before, jnp.where(leading, _pick(after, after + 1), after))

        parts = [lax.bitcast_convert_type(each, known.real.dtype) for each in grid.parts]
        from_low = sum(part[own] - _look_up(part, low) for part in parts)
        to_high = sum(_look_up(part, high) - part[own] for part in parts)
        span = jnp.where(from_low + to_high == 0, 1, from_low + to_high)
        done, left, at_low, at_high = materialize(
            (from_low / span, to_high / span, _pick(known, low), _pick(known, high))
        )
        if self.method == "nearest":
            filled = jnp.where(_is_past_midpoint(grid.digits, own, low, high), at_high, at_low)
        elif self.method == "zero":
            filled = jnp.where(trailing, at_high, at_low)
        else:
            filled = blend(at_low, at_high, done, left)
        if self.method in splines.FEWEST_POINTS:
            start, end = self._tilts(known, valid, parts, low)
            filled += splines.bend(self.method, start, end, done, left)

        if ends:
            filled = jnp.where(leading, ends[0], jnp.where(trailing, ends[1], filled))
        allowed = after[:1] < before[-1:]  # which takes two valid cells
        if self.limit is not None:
            allowed &= own - before <= self.limit
        for reach in grid.reach:
            allowed &= jnp.minimum(after, size - 1) <= _look_up(reach, before)
        return jnp.where(valid | ~allowed, values, filled.astype(values.dtype))

    def _tilts(self, known: jax.Array, valid: jax.Array, parts: Arrays, low: jax.Array) -> Arrays:
        """Those of the spline in the cell that starts at `low`."""
        # With the valid cells of each series moved to its front, all can be fitted at once.
        order = jnp.argsort(~valid, 0)
        widths = sum(jnp.diff(part[order], axis=0) for part in parts)
        series = _pick(known, order), widths, valid.sum(0, keepdims=True)
        tilts = splines.tilts(self.method, *(jnp.moveaxis(each, 0, -1) for each in series))
        cell = _pick(jnp.argsort(order, 0), low)
        return [_pick(jnp.moveaxis(each, -1, 0), cell) for each in tilts]


def _midpoint_digits(x: np.ndarray) -> list[np.ndarray]:
    """Whether each of `x` is odd; its digits; and those of its sum with the float before it."""

    def digits(values: np.ndarray) -> np.ndarray:
        rest, found = np.ldexp(values, -np.frexp(abs(x).max())[1]), []
        for _ in range(3):
            rest, whole = np.modf(np.ldexp(rest, 28))
            found.append(whole)
        return np.array(found[::-1], np.int32)

    is_odd = (x.view(np.int64) & 1).astype(np.int32)
    return [is_odd, *digits(x), *(digits(x) + digits(np.nextafter(x, -np.inf)))]


def _is_past_midpoint(
    digits: Sequence[Values], own: np.ndarray, low: jax.Array, high: jax.Array
) -> jax.Array:
    """Whether `x[own]` is above `x[low] / 2 + x[high] / 2`, as float64 rounds that sum.

    A gap of one cell in an even grid is a tie, so SciPy's choice there hangs on that rounding. The
    sum rounds to less than `x` if it is below the middle of `x` and the float before, or on that
    middle if `x` is odd. This is worked out exactly, in three integer digits of 28 bits.
    """
    carry = -jnp.asarray(digits[0])[own]
    for digit, twice_middle in zip(digits[1:4], digits[4:], strict=True):
        carry = (_look_up(digit, low) + _look_up(digit, high) - twice_middle[own] + carry) >> 28
    return carry < 0


def _inside(positions: jax.Array, size: int) -> jax.Array:
    # An unsigned position spares JAX the test for a negative one.
    return jnp.clip(positions, 0, size - 1).astype(jnp.uint32)


def _look_up(table: Values, positions: jax.Array) -> jax.Array:
    return jnp.asarray(table).at[_inside(positions, len(table))].get(mode="promise_in_bounds")


def _pick(array: jax.Array, positions: jax.Array) -> jax.Array:
    return jnp.take_along_axis(array, _inside(positions, len(array)), 0, mode="promise_in_bounds")


def fill_gaps(
    values: jax.Array,
    x: np.ndarray,
    axis: int,
    *,
    method: str,
    ends: tuple[ArrayLike, ArrayLike] | None,
    limit: int | None = None,
    max_gap: float | None = None,
) -> jax.Array:
    """Interpolate over the NaNs along `axis`, whose positions are `x`.

    `method` is "linear", "nearest", "zero" or a spline. Beyond the first and last valid values
    the result is `ends`, or is extrapolated if that is None.
    """
    if not is_inexact(values) or len(x) < 2:
        return values
    x, dtype = np.asarray(x, np.float64), np.dtype(f"f{max(jnp.finfo(values.dtype).bits // 8, 4)}")
    scaled = np.ldexp(x - x[0], -np.frexp((x[-1] - x[0]) / len(x))[1])
    parts = scaled, scaled - scaled.astype(dtype)
    grid = _Grid(
        [each.astype(dtype).view(f"i{dtype.itemsize}") for each in parts],
        [] if max_gap is None else [_furthest_within(x, max_gap)],
        _midpoint_digits(x) if method == "nearest" else [],
    )
    along = [-1 if i == axis else 1 for i in range(values.ndim)]
    tables = [jnp.asarray(each.reshape(along)) for each in itertools.chain(*grid)]
    one_cell = jnp.zeros_like(lax.slice_in_dim(values, 0, 1, axis=axis))
    is_bounded = grid.reach and method not in splines.FEWEST_POINTS
    widest = int((grid.reach[0] - np.arange(len(x))).max()) if is_bounded else None
    kernel = _Gaps(method, limit, tuple(map(len, grid)), widest)
    return run(kernel, [values, *tables, *(one_cell + each for each in ends or ())], [axis])[0]


def _furthest_within(x: np.ndarray, distance: float) -> np.ndarray:
    """For each position, the last one that is at most `distance` further on."""
    found = np.searchsorted(x, x + distance, side="right") - 1
    # x + distance rounds, and xarray compares differences, so look one step either way.
    ahead = np.minimum(found + 1, len(x) - 1)
    found = np.where(x[ahead] - x <= distance, ahead, found)
    return np.where(x[found] - x > distance, found - 1, found).astype(np.int32)
