"""The everyday operations as one would write them in `jax.numpy`, on data of (time, lat, lon)."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import lax
from jax.scipy import stats


def weighted_mean(x: jax.Array) -> jax.Array:
    area = np.cos(np.deg2rad(np.linspace(-89, 89, x.shape[1], dtype="float32")))[:, None]
    total = functools.partial(jnp.sum, axis=(1, 2), keepdims=True, where=~jnp.isnan(x))
    return total(x * area) / total(jnp.broadcast_to(area, x.shape))


def moving(x: jax.Array, empty: float, merge, axis: int = 0, reach=(29, 0)) -> jax.Array:
    window, padding = [1] * 3, [(0, 0)] * 3
    window[axis], padding[axis] = sum(reach) + 1, reach
    return lax.reduce_window(jnp.nan_to_num(x, nan=empty), empty, merge, window, [1] * 3, padding)


def moving_mean(x: jax.Array, **window) -> jax.Array:
    return moving(x, 0.0, lax.add, **window) / moving(x * 0 + 1, 0.0, lax.add, **window)


def moving_max(x: jax.Array) -> jax.Array:
    greatest = moving(x, jnp.finfo(x.dtype).min.item(), lax.max)
    return jnp.where(greatest > jnp.finfo(x.dtype).min, greatest, jnp.nan)


def exponential_mean(x: jax.Array, decay: float = 9 / 11) -> jax.Array:
    def merge(earlier, later):
        return earlier[0] * later[0], *(earlier[i] * later[0] + later[i] for i in (1, 2))

    cells = jnp.full_like(x, decay), jnp.nan_to_num(x), jnp.nan_to_num(x * 0 + 1)
    _, total, weight = lax.associative_scan(merge, cells)
    return total / weight


def by_month(reduce, x: jax.Array) -> jax.Array:
    months = pd.date_range("2001", periods=len(x)).month
    return jnp.stack([reduce(x[months == each], 0) for each in months.unique()])


def last_valid(x: jax.Array, axis: int) -> jax.Array:
    return lax.cummax(jnp.where(jnp.isnan(x), 0, lax.broadcasted_iota(int, x.shape, axis)), axis)


def interpolate_na(x: jax.Array) -> jax.Array:
    low, high = last_valid(x, 2), x.shape[2] - 1 - last_valid(x[..., ::-1], 2)[..., ::-1]
    share = (jnp.arange(x.shape[2]) - low) / jnp.maximum(high - low, 1)
    return jnp.take_along_axis(x, low, 2) * (1 - share) + jnp.take_along_axis(x, high, 2) * share


def rank(x: jax.Array) -> jax.Array:
    return stats.rankdata(jnp.nan_to_num(x, nan=jnp.inf), axis=0) + 0 * x


def lagged_correlation(x: jax.Array) -> jax.Array:
    a, b = x[1:] + 0 * x[:-1], x[:-1] + 0 * x[1:]
    covariance = jnp.nanmean((a - jnp.nanmean(a, 0)) * (b - jnp.nanmean(b, 0)), 0)
    return covariance / (jnp.nanstd(a, 0) * jnp.nanstd(b, 0))


def pairwise_crps(members: jax.Array, truth: jax.Array, fair: float = 1) -> jax.Array:
    size = len(members)
    share = fair / (2 * size * (size - 1)) + (1 - fair) / (2 * size**2)
    return (
        abs(members - truth).mean(0) - abs(members[:, None] - members).sum((0, 1)) * share
    ).mean()


BY_HAND = {
    'mean("time")': lambda x: jnp.nanmean(x, 0),
    'mean(["lat", "lon"])': lambda x: jnp.nanmean(x, (1, 2)),
    "mean()": jnp.nanmean,
    'std("time")': lambda x: jnp.nanstd(x, 0),
    'max("time")': lambda x: jnp.nanmax(x, 0),
    'argmax("time")': lambda x: jnp.nanargmax(x, 0),
    "weighted(area).mean": lambda x: weighted_mean(x).ravel(),
    "weighted(area).std": lambda x: jnp.sqrt(weighted_mean((x - weighted_mean(x)) ** 2)).ravel(),
    'cumsum("time")': lambda x: jnp.nancumsum(x, 0),
    'median("time")': lambda x: jnp.nanmedian(x, 0),
    'quantile([0.1, 0.9], "time")': lambda x: jnp.nanquantile(x, jnp.array([0.1, 0.9]), 0),
    'rank("time")': rank,
    "rolling(time=30).mean": moving_mean,
    "rolling(lon=5).mean": lambda x: moving_mean(x, axis=2, reach=(2, 2)),
    "rolling(time=30).std": lambda x: jnp.sqrt(abs(moving_mean(x**2) - moving_mean(x) ** 2)),
    "rolling(time=30).max": moving_max,
    "rolling_exp(time=10).mean": exponential_mean,
    "coarsen(lat=2, lon=2).mean": lambda x: jnp.nanmean(
        x.reshape(len(x), x.shape[1] // 2, 2, -1, 2), (2, 4)
    ),
    'resample(time="MS").mean': functools.partial(by_month, jnp.nanmean),
    "groupby(month).std": functools.partial(by_month, jnp.nanstd),
    'ffill("time")': lambda x: jnp.take_along_axis(x, last_valid(x, 0), 0),
    'interpolate_na("lon")': interpolate_na,
    'differentiate("lat")': lambda x: jnp.gradient(x, 178 / (x.shape[1] - 1), axis=1),
    'corr(a, a.shift(time=1), "time")': lagged_correlation,
}
