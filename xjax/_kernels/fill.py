"""Filling NaNs from their neighbours along an axis."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from xjax._kernels.dispatch import run
from xjax._kernels.floats import blend, is_inexact, is_valid, widened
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


def fill_gaps(
    values: jax.Array,
    x: np.ndarray,
    *,
    method: str,
    ends: tuple[ArrayLike, ArrayLike] | None,
    limit: int | None = None,
    max_gap: float | None = None,
) -> jax.Array:
    """Interpolate over the NaNs along the last axis, whose float64 positions are `x`.

    `method` is "linear", "nearest" or "zero". Beyond the first and last valid values the
    result is `ends`, or is extrapolated if that is None.
    """
    size, axis = len(x), values.ndim - 1
    if not is_inexact(values) or size < 2:
        return values
    valid = is_valid(values)
    known = jnp.where(valid, widened(values), 0)
    before, after = _previous_valid(valid, axis), _next_valid(valid, axis)
    leading, trailing = before < 0, after >= size

    def pick(array: jax.Array, positions: jax.Array) -> jax.Array:
        return jnp.take_along_axis(array, jnp.clip(positions, 0, size - 1), axis)

    # Outside the valid range, the line runs through the two nearest valid cells.
    low = jnp.where(leading, after, jnp.where(trailing, pick(before, before - 1), before))
    high = jnp.where(trailing, before, jnp.where(leading, pick(after, after + 1), after))
    low, high = jnp.clip(low, 0, size - 1), jnp.clip(high, 0, size - 1)

    # Two floats for each position keep differences between timestamps exact in float32.
    scaled = np.ldexp(x - x[0], -np.frexp(x[-1] - x[0])[1])
    coarse = scaled.astype(known.real.dtype)
    parts = jnp.asarray(coarse), jnp.asarray((scaled - coarse).astype(coarse.dtype))
    from_low = sum(part - part[low] for part in parts)
    to_high = sum(part[high] - part for part in parts)
    at_low, at_high = pick(known, low), pick(known, high)
    if method == "linear":
        span = jnp.where(low == high, 1, from_low + to_high)
        filled = blend(at_low, at_high, from_low / span, to_high / span)
    else:
        filled = jnp.where(from_low > to_high if method == "nearest" else trailing, at_high, at_low)

    if ends is not None:
        filled = jnp.where(leading, ends[0], jnp.where(trailing, ends[1], filled))
    allowed = valid.sum(axis, keepdims=True) >= 2
    if limit is not None:
        allowed &= jnp.arange(size) - before <= limit
    if max_gap is not None:
        reach = jnp.asarray(_furthest_within(x, max_gap))
        allowed &= jnp.minimum(after, size - 1) <= reach[jnp.maximum(before, 0)]
    return jnp.where(valid | ~allowed, values, filled.astype(values.dtype))


def _furthest_within(x: np.ndarray, distance: float) -> np.ndarray:
    """For each position, the last one that is at most `distance` further on."""
    found = np.searchsorted(x, x + distance, side="right") - 1
    # x + distance rounds, and xarray compares differences, so look one step either way.
    ahead = np.minimum(found + 1, len(x) - 1)
    found = np.where(x[ahead] - x <= distance, ahead, found)
    return np.where(x[found] - x > distance, found - 1, found).astype(np.int32)
