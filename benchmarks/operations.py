"""Everyday operations, compiled, against NumPy-backed xarray with its accelerators."""

import statistics
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr

import xjax
from benchmarks.timing import compare

DIMS = ("time", "lat", "lon")
CHART = Path(__file__).parents[1] / "docs" / "performance.png"


def daily(days: int = 365, lons: int = 180) -> xr.DataArray:
    rng = np.random.default_rng(0)
    values = rng.standard_normal((days, 90, lons), "float32")
    values[rng.random(values.shape, "float32") < 0.1] = np.nan
    coords = {
        "time": pd.date_range("2001", periods=days),
        "lat": np.linspace(-89, 89, 90),
        "lon": np.arange(lons) * 360 / lons,
    }
    return xr.DataArray(values, coords)


def anomaly(a: xr.DataArray, by: str = "time.dayofyear") -> xr.DataArray:
    return a.groupby(by) - a.groupby(by).mean()


def regrid(a: xr.DataArray) -> xr.DataArray:
    return a.interp(lat=np.linspace(-88, 88, 60), lon=np.linspace(1, 357, a.sizes["lon"] * 2 // 3))


def but(dim: str) -> list[str]:
    return [each for each in DIMS if each != dim]


def by_area(a: xr.DataArray):
    return a.weighted(np.cos(np.deg2rad(a.lat)).astype("float32"))


def twelve_groups(a: xr.DataArray, dim: str):
    labels = a.time.dt.month.values if dim == "time" else np.arange(a.sizes[dim]) % 12
    return a.assign_coords(group=(dim, labels)).groupby("group")


class Operation(NamedTuple):
    """`call` takes the data and a dim: the first of `dims`, and then each of the others."""

    call: Callable[[xr.DataArray, str], xr.DataArray]
    dims: tuple[str, ...] = DIMS
    # Whether it is a reduction, a window or a group, whose gradient has a target.
    has_gradient: bool = True


OPERATIONS = {
    'mean("time")': Operation(lambda a, d: a.mean(d)),
    'mean(["lat", "lon"])': Operation(lambda a, d: a.mean(but(d))),
    "mean()": Operation(lambda a, d: a.mean(), DIMS[:1]),
    'std("time")': Operation(lambda a, d: a.std(d)),
    'max("time")': Operation(lambda a, d: a.max(d)),
    'argmax("time")': Operation(lambda a, d: a.argmax(d), has_gradient=False),
    "weighted(area).mean": Operation(lambda a, d: by_area(a).mean(but(d))),
    "weighted(area).std": Operation(lambda a, d: by_area(a).std(but(d))),
    'cumsum("time")': Operation(lambda a, d: a.cumsum(d)),
    'median("time")': Operation(lambda a, d: a.median(d)),
    'quantile([0.1, 0.9], "time")': Operation(lambda a, d: a.quantile([0.1, 0.9], d)),
    'rank("time")': Operation(lambda a, d: a.rank(d), has_gradient=False),
    "rolling(time=30).mean": Operation(lambda a, d: a.rolling({d: 30}, min_periods=1).mean()),
    "rolling(lon=5).mean": Operation(
        lambda a, d: a.rolling({d: 5}, center=True, min_periods=1).mean(), DIMS[::-1]
    ),
    "rolling(time=30).std": Operation(lambda a, d: a.rolling({d: 30}, min_periods=1).std()),
    "rolling(time=30).max": Operation(lambda a, d: a.rolling({d: 30}, min_periods=1).max()),
    "rolling_exp(time=10).mean": Operation(lambda a, d: a.rolling_exp({d: 10}).mean()),
    "coarsen(lat=2, lon=2).mean": Operation(
        lambda a, d: a.coarsen(dict.fromkeys(but(d), 2), boundary="trim").mean()
    ),
    'resample(time="MS").mean': Operation(lambda a, d: a.resample(time="MS").mean(), DIMS[:1]),
    "groupby(month).std": Operation(lambda a, d: twelve_groups(a, d).std()),
    'ffill("time")': Operation(lambda a, d: a.ffill(d), has_gradient=False),
    'interpolate_na("lon")': Operation(lambda a, d: a.interpolate_na(d), DIMS[::-1], False),
    'differentiate("lat")': Operation(
        lambda a, d: a.differentiate(d), ("lat", "lon", "time"), False
    ),
    'corr(a, a.shift(time=1), "time")': Operation(lambda a, d: xr.corr(a, a.shift({d: 1}), d)),
}
# These are timed too, but are not in the geometric mean.
FURTHER = {
    'bfill("lon")': Operation(lambda a, d: a.bfill(d), DIMS[::-1], False),
    "rolling(lat=3).sum": Operation(lambda a, d: a.rolling({d: 3}).sum(), ("lat", "lon", "time")),
    'cumulative("time").sum': Operation(lambda a, d: a.cumulative(d).sum()),
    "day-of-year anomaly": Operation(lambda a, d: anomaly(a), DIMS[:1]),
    "linear regrid": Operation(lambda a, d: regrid(a), DIMS[:1], False),
}


class Figures(NamedTuple):
    """Times against xarray's, and then against xjax's own on the plain grid."""

    plain: float
    worst_other_dim: float | None
    at_ten_times: float
    growth: float
    gradient: float | None


TARGETS = Figures(1.1, 1.1, 1.1, 13, 4)


def measure(operation: Operation, host: xr.DataArray, large: xr.DataArray) -> Figures:
    def compiled(
        function: Callable[[xr.DataArray], object], of: xr.DataArray
    ) -> Callable[[], object]:
        data, jitted = xjax.to_jax(of), jax.jit(function)
        return lambda: jitted(data)

    def along(dim: str) -> Callable[[xr.DataArray], xr.DataArray]:
        return lambda a: operation.call(a, dim)

    def ratio(ours: Callable[[], object], theirs: Callable[[], object]) -> float:
        return compare("", ours, theirs, rounds=9, most_seconds=2).ratio

    first, *others = map(along, operation.dims)
    forward, at_scale = compiled(first, host), compiled(first, large)
    xr.testing.assert_allclose(xjax.to_numpy(forward()), first(host), rtol=1e-3, atol=1e-3)
    gradient = compiled(jax.grad(lambda a: jnp.nansum(first(a).data ** 2)), host)
    return Figures(
        ratio(forward, lambda: first(host).data),
        max((ratio(compiled(f, host), lambda f=f: f(host).data) for f in others), default=None),
        ratio(at_scale, lambda: first(large).data),
        ratio(at_scale, forward),
        ratio(gradient, forward) if operation.has_gradient else None,
    )


def cell(figure: float | None, target: float) -> str:
    if figure is None:
        return ""
    text = f"{figure:.2f}x" if target < 2 else f"{figure:.1f}x"
    return f"**{text}**" if figure > target else text


def draw(results: dict[str, Figures]) -> None:
    import matplotlib.pyplot as plt

    names = sorted(results, key=lambda name: -results[name].plain)
    figure, axes = plt.subplots(figsize=(7.5, 7.5), layout="constrained")
    axes.axvline(1, color="0.4", linewidth=1)
    series = {
        "365x90x180": ("plain", "o"),
        "along the slowest other dim": ("worst_other_dim", "x"),
        "ten times the grid": ("at_ten_times", "+"),
    }
    for label, (field, marker) in series.items():
        ratios = np.array([getattr(results[name], field) for name in names], float)
        axes.plot(ratios, names, marker, label=label)
    axes.set(xscale="log", xlabel="Time of jitted xjax over that of xarray (left is faster)")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.grid(axis="y", color="0.92")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(CHART, dpi=90)


def report() -> None:
    """Print the table, and draw the chart."""
    warnings.simplefilter("ignore")
    xr.set_options(use_bottleneck=True, use_numbagg=True, use_flox=True)
    host, large, results = daily(), daily(lons=1800), {}
    print("\n| Operation | Ratio | Slowest other dim | At 10x the grid | Growth | Gradient |")
    print("|---" * 6 + "|")
    for name, operation in (OPERATIONS | FURTHER).items():
        results[name] = measure(operation, host, large)
        print(f"| {name} | {' | '.join(map(cell, results[name], TARGETS))} |", flush=True)
    mean = statistics.geometric_mean(results[name].plain for name in OPERATIONS)
    print(f"\nGeometric mean of the first {len(OPERATIONS)}: {cell(mean, 0.3)}")
    data, copy = (xjax.to_jax(x).data for x in (host, large)), jax.jit(lambda x: x + 1)
    small, big = data
    print(f"Growth of x + 1: {compare('', lambda: copy(big), lambda: copy(small)).ratio:.1f}x")
    draw(results)
