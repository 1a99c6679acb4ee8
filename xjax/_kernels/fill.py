"""Filling NaNs from their neighbours along an axis."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from xjax._kernels.floats import blend, is_inexact, is_valid, widened


def _previous_valid(valid: jax.Array, axis: int) -> jax.Array:
    """The position of the last valid cell at or before each cell, or -1."""
    positions = lax.broadcasted_iota(jnp.int32, valid.shape, axis)
    return lax.cummax(jnp.where(valid, positions, -1), axis)


def _next_valid(valid: jax.Array, axis: int) -> jax.Array:
    """The position of the first valid cell at or after each cell, or the length."""
    positions = lax.broadcasted_iota(jnp.int32, valid.shape, axis)
    return lax.cummin(jnp.where(valid, positions, valid.shape[axis]), axis, reverse=True)


def forward_fill(values: jax.Array, limit: int | None = None, axis: int = -1) -> jax.Array:
    """Replace each NaN with the last valid value at most `limit` steps before it."""
    if not is_inexact(values):
        return values
    axis %= values.ndim
    if limit is not None and limit >= values.shape[axis]:
        limit = None

    def by_scan(values: jax.Array) -> jax.Array:
        def step(
            carry: tuple[jax.Array, jax.Array], row: jax.Array
        ) -> tuple[tuple[jax.Array, jax.Array], jax.Array]:
            last, age = carry
            gap = jnp.isnan(row)
            last = jnp.where(gap, last, row)
            if limit is None:
                return (last, age), last
            age = jnp.where(gap, age + 1, 0)
            return (last, age), jnp.where(age > limit, jnp.nan, last)

        rows = jnp.moveaxis(values, axis, 0)
        start = jnp.full_like(rows[0], jnp.nan), jnp.zeros_like(rows[0], jnp.int32)
        return jnp.moveaxis(lax.scan(step, start, rows)[1], 0, axis)

    def by_gather(values: jax.Array) -> jax.Array:
        source = _previous_valid(is_valid(values), axis)
        filled = jnp.take_along_axis(values, jnp.maximum(source, 0), axis)
        if limit is None:
            return filled
        age = lax.broadcasted_iota(jnp.int32, values.shape, axis) - source
        return jnp.where(age > limit, jnp.nan, filled)

    # A CPU runs the scan much faster; an accelerator pays a kernel launch for each step.
    return lax.platform_dependent(values, cpu=by_scan, default=by_gather) if values.size else values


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
