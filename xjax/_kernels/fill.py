"""Filling NaNs from their neighbours along an axis."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from xjax._kernels import splines
from xjax._kernels.blends import blend
from xjax._kernels.floats import is_inexact, is_valid, widened
from xjax._kernels.framework.dispatch import run
from xjax._kernels.framework.kernel import Arrays, Axes, Kernel
from xjax._kernels.running import Running


def _previous_valid(valid: jax.Array, axis: int) -> jax.Array:
    """The position of the last valid cell at or before each cell, or -1."""
    positions = lax.broadcasted_iota(jnp.int32, valid.shape, axis)
    return lax.cummax(jnp.where(valid, positions, -1), axis)


def _next_valid(valid: jax.Array, axis: int) -> jax.Array:
    """The position of the first valid cell at or after each cell, or the length."""
    positions = lax.broadcasted_iota(jnp.int32, valid.shape, axis)
    return lax.cummin(jnp.where(valid, positions, valid.shape[axis]), axis, reverse=True)


_Last = tuple[jax.Array, jax.Array]


@dataclasses.dataclass(frozen=True)
class _Fill(Running[_Last]):
    """Its state is the last valid value, and how many gaps have followed it."""

    limit: int | None

    def lift(self, *cells: jax.Array) -> _Last:
        return cells[0], jnp.isnan(cells[0]).astype(jnp.int32)

    def merge(self, earlier: _Last, later: _Last) -> _Last:
        is_gap = jnp.isnan(later[0])
        return jnp.where(is_gap, earlier[0], later[0]), later[1] + jnp.where(is_gap, earlier[1], 0)

    def finish(self, state: _Last, *cells: jax.Array) -> jax.Array:
        last, age = state
        return last if self.limit is None else jnp.where(age > self.limit, jnp.nan, last)


def fill(values: jax.Array, limit: int | None, axis: int, *, backward: bool) -> jax.Array:
    """Replace each NaN with the nearest valid value at most `limit` steps before it, or after."""
    if not is_inexact(values) or not values.size:
        return values
    limit = None if limit is None or limit >= values.shape[axis] else int(limit)
    return run(_Fill(limit, reverse=backward), [values], [axis])[0]


@dataclasses.dataclass(frozen=True)
class _Gaps(Kernel):
    """Its operands are the data and, unless it extrapolates, a value for each end of a series."""

    method: str
    # The positions, as float64. Bytes can be hashed.
    packed_positions: bytes
    limit: int | None
    max_gap: float | None

    def portable(self, arrays: Arrays, axes: Axes) -> Arrays:
        values, *ends = (jnp.moveaxis(each, axes[0], -1) for each in arrays)
        return [jnp.moveaxis(self._along_last(values, ends), -1, axes[0])]

    def _along_last(self, values: jax.Array, ends: Arrays) -> jax.Array:
        x, axis = np.frombuffer(self.packed_positions), values.ndim - 1
        size, valid = len(x), is_valid(values)
        known = jnp.where(valid, widened(values), 0)
        before, after = _previous_valid(valid, axis), _next_valid(valid, axis)
        leading, trailing = before < 0, after >= size
        # Outside the valid range, the line runs through the two nearest valid cells.
        low = jnp.where(leading, after, jnp.where(trailing, _pick(before, before - 1), before))
        high = jnp.where(trailing, before, jnp.where(leading, _pick(after, after + 1), after))
        low, high = jnp.clip(low, 0, size - 1), jnp.clip(high, 0, size - 1)

        # Two floats for each position keep differences between timestamps exact in float32.
        scaled = np.ldexp(x - x[0], -np.frexp((x[-1] - x[0]) / size)[1])
        coarse = scaled.astype(known.real.dtype)
        parts = jnp.asarray(coarse), jnp.asarray((scaled - coarse).astype(coarse.dtype))
        from_low = sum(part - part[low] for part in parts)
        to_high = sum(part[high] - part for part in parts)
        at_low, at_high = _pick(known, low), _pick(known, high)
        if self.method in ("nearest", "zero"):
            takes_high = _is_past_midpoint(x, low, high) if self.method == "nearest" else trailing
            filled = jnp.where(takes_high, at_high, at_low)
        else:
            span = jnp.where(low == high, 1, from_low + to_high)
            filled = blend(at_low, at_high, from_low / span, to_high / span)
        count = valid.sum(axis, keepdims=True)
        if self.method in splines.FEWEST_POINTS:
            # With the valid cells of each series moved to its front, all can be fitted at once.
            order = jnp.argsort(~valid, axis)
            widths = sum(jnp.diff(part[order]) for part in parts)
            tilts = splines.tilts(self.method, _pick(known, order), widths, count)
            cell = _pick(jnp.argsort(order, axis), low)
            start, end = (_pick(each, cell) for each in tilts)
            filled += splines.bend(self.method, start, end, from_low / span, to_high / span)

        if ends:
            filled = jnp.where(leading, ends[0], jnp.where(trailing, ends[1], filled))
        allowed = count >= 2
        if self.limit is not None:
            allowed &= jnp.arange(size) - before <= self.limit
        if self.max_gap is not None:
            reach = jnp.asarray(_furthest_within(x, self.max_gap))
            allowed &= jnp.minimum(after, size - 1) <= reach[jnp.maximum(before, 0)]
        return jnp.where(valid | ~allowed, values, filled.astype(values.dtype))


def _is_past_midpoint(x: np.ndarray, low: jax.Array, high: jax.Array) -> jax.Array:
    """Whether each of `x` is above `x[low] / 2 + x[high] / 2`, as float64 rounds that sum.

    A gap of one cell in an even grid is a tie, so SciPy's choice there hangs on that rounding. The
    sum rounds to less than `x` if it is below the middle of `x` and the float before, or on that
    middle if `x` is odd. This is worked out exactly, in three integer digits of 28 bits.
    """

    def digits(values: np.ndarray) -> np.ndarray:
        rest, found = np.ldexp(values, -np.frexp(abs(x).max())[1]), []
        for _ in range(3):
            rest, whole = np.modf(np.ldexp(rest, 28))
            found.append(whole)
        return np.array(found[::-1], np.int32)

    own = digits(x)
    carry = jnp.asarray(-(x.view(np.int64) & 1), jnp.int32)
    for digit, twice_middle in zip(own, own + digits(np.nextafter(x, -np.inf)), strict=True):
        carry = (jnp.asarray(digit)[low] + jnp.asarray(digit)[high] - twice_middle + carry) >> 28
    return carry < 0


def _pick(array: jax.Array, positions: jax.Array) -> jax.Array:
    return jnp.take_along_axis(array, jnp.clip(positions, 0, array.shape[-1] - 1), -1)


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
    one_cell = jnp.zeros_like(lax.slice_in_dim(values, 0, 1, axis=axis))
    kernel = _Gaps(method, np.asarray(x, np.float64).tobytes(), limit, max_gap)
    return run(kernel, [values, *(one_cell + each for each in ends or ())], [axis])[0]


def _furthest_within(x: np.ndarray, distance: float) -> np.ndarray:
    """For each position, the last one that is at most `distance` further on."""
    found = np.searchsorted(x, x + distance, side="right") - 1
    # x + distance rounds, and xarray compares differences, so look one step either way.
    ahead = np.minimum(found + 1, len(x) - 1)
    found = np.where(x[ahead] - x <= distance, ahead, found)
    return np.where(x[found] - x > distance, found - 1, found).astype(np.int32)
