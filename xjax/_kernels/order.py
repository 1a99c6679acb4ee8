"""Statistics that sort: quantiles and ranks."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xjax._kernels.floats import float_dtype, is_inexact, is_valid, widened
from xjax._kernels.reductions import merge_axes

# Hyndman and Fan's (alpha, beta) for the continuous methods.
_PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (0.5, 0.5),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
# Up to this many samples, positions come from a float64 table with a row for each count.
_TABLE_LIMIT = 8192


def _position(xp: Any, count: Any, q: Any, method: str) -> Any:
    """Where quantile `q` lies among `count` sorted samples, as a fractional index."""
    if method in _PLOTTING_POSITIONS:
        alpha, beta = _PLOTTING_POSITIONS[method]
        return count * q + (alpha + q * (1 - alpha - beta)) - 1
    linear, below = (count - 1) * q, count * q - 1
    match method:
        case "linear":
            return linear
        case "lower":
            return xp.floor(linear)
        case "higher":
            return xp.ceil(linear)
        case "nearest":
            return xp.round(linear)
        case "midpoint":
            return (xp.floor(linear) + xp.ceil(linear)) / 2
        case "inverted_cdf":
            return xp.ceil(below)
        case "averaged_inverted_cdf":
            return (xp.ceil(below) + xp.floor(below) + 1) / 2
        case "closest_observation":
            return xp.round(count * q) - 1
    raise ValueError(f"{method!r} is not a valid method of quantile; see numpy.quantile.")


def _neighbours(xp: Any, count: Any, q: Any, method: str) -> tuple[Any, Any]:
    position = xp.clip(_position(xp, count, q, method), 0, xp.maximum(count - 1, 0))
    return xp.floor(position).astype(np.int32), position % 1


def quantile(
    values: jax.Array,
    q: Any,
    axis: Any = None,
    *,
    skipna: bool,
    method: str = "linear",
    where: Any = None,
    keepdims: bool = False,
) -> jax.Array:
    """As `numpy.quantile`, by any of its methods. `q` is static."""
    q = np.asarray(q, np.float64)
    if not np.all((q >= 0) & (q <= 1)):
        raise ValueError("Quantiles must be in the range [0, 1]")
    wide = widened(values)
    rows, axes = merge_axes(wide if where is None else jnp.where(where, wide, jnp.nan), axis)
    size = rows.shape[-1]
    count = is_valid(rows).sum(-1)
    if size <= _TABLE_LIMIT:
        tables = _neighbours(np, np.arange(size + 1)[:, None], q.ravel(), method)
        low, fraction = (jnp.asarray(table)[count] for table in tables)
    else:
        low, fraction = _neighbours(jnp, count[..., None], q.ravel(), method)
    ordered = jnp.sort(rows, axis=-1) if size else jnp.full((*rows.shape[:-1], 1), jnp.nan)
    below = jnp.take_along_axis(ordered, low, -1)
    above = jnp.take_along_axis(ordered, low + (fraction > 0), -1)
    result = jnp.where(fraction > 0, below + fraction.astype(below.dtype) * (above - below), below)
    if not skipna:
        spoiled = jnp.isnan(wide).any(axes, where=where)
        result = jnp.where(spoiled[..., None], jnp.nan, result)
    result = jnp.moveaxis(result, -1, 0).astype(float_dtype(values))
    if keepdims:
        result = jnp.expand_dims(result, [each + 1 for each in axes])
    return result.reshape(q.shape + result.shape[1:])


def median(values: jax.Array, axis: Any = None, **options: Any) -> jax.Array:
    """As `numpy.median`."""
    return quantile(values, 0.5, axis, **options)


def weighted_quantile(values: Any, weights: Any, q: np.ndarray, skipna: bool) -> jax.Array:
    """Quantiles of all of `values`, by Akinshin's weighted form of the linear method."""
    samples = widened(jnp.ravel(values))
    valid = is_valid(samples)
    weights = jnp.where(valid, jnp.ravel(weights).astype(samples.dtype), 0)
    used = weights != 0
    order = jnp.argsort(jnp.where(used, samples, jnp.inf))
    samples, weights = jnp.where(used, samples, 0)[order], weights[order]
    empty = ~used.any()
    shares = jnp.where(empty, 1, weights / jnp.where(empty, 1, weights.sum()))
    effective_size = 1 / (shares**2).sum()
    edges = jnp.concatenate([jnp.zeros(1, shares.dtype), shares.cumsum()])
    # Each quantile is the mean of the samples under a window one effective sample wide.
    start = (effective_size - 1) * jnp.asarray(q, samples.dtype)[:, None]
    covered = jnp.clip(edges * effective_size - start, 0, 1)
    portions = jnp.diff(covered, axis=-1)
    result = (samples * portions).sum(-1) / portions.sum(-1)
    spoiled = empty if skipna else empty | ~valid.all()
    return jnp.where(spoiled, jnp.nan, result).astype(float_dtype(values))


def rank(values: jax.Array, axis: int = -1) -> jax.Array:
    """Ranks from 1, with ties given their mean rank and NaN left as NaN."""
    rows = jnp.moveaxis(lax.stop_gradient(values), axis, -1)
    search = jnp.vectorize(
        lambda ordered, row: ordered.searchsorted(row) + ordered.searchsorted(row, side="right"),
        signature="(n),(n)->(n)",
    )
    ranks = (search(jnp.sort(rows, axis=-1), rows).astype(float) + 1) / 2
    if is_inexact(rows):
        ranks = jnp.where(jnp.isnan(rows), jnp.nan, ranks)
    return jnp.moveaxis(ranks, -1, axis)
