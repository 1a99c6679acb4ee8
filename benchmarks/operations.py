"""Everyday operations, with jit and without, against NumPy-backed xarray at its best."""

import dataclasses
import functools
import json
import os
import statistics
import subprocess
import sys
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
from benchmarks.timing import best_times, clock

DIMS = ("time", "lat", "lon")
CHART = Path(__file__).parents[1] / "docs" / "performance.png"


def daily(days: int = 365, lats: int = 90, lons: int = 180) -> xr.DataArray:
    rng = np.random.default_rng(0)
    values = rng.standard_normal((days, lats, lons), "float32")
    values[rng.random(values.shape, "float32") < 0.1] = np.nan
    coords = {
        "time": pd.date_range("2001", periods=days),
        "lat": np.linspace(-89, 89, lats),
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


@dataclasses.dataclass(frozen=True)
class Operation:
    """`call` takes the data and a dim: the first of `dims`, and then each of the others."""

    call: Callable[[xr.DataArray, str], xr.DataArray]
    dims: tuple[str, ...] = DIMS
    has_gradient: bool = True

    def __call__(self, a: xr.DataArray) -> xr.DataArray:
        return self.call(a, self.dims[0])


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
    'ffill("time")': Operation(lambda a, d: a.ffill(d)),
    'interpolate_na("lon")': Operation(lambda a, d: a.interpolate_na(d), DIMS[::-1]),
    'differentiate("lat")': Operation(lambda a, d: a.differentiate(d), ("lat", "lon", "time")),
    'corr(a, a.shift(time=1), "time")': Operation(lambda a, d: xr.corr(a, a.shift({d: 1}), d)),
}
# These are timed too, but are not in the geometric mean.
FURTHER = {
    'bfill("lon")': Operation(lambda a, d: a.bfill(d), DIMS[::-1]),
    "rolling(lat=3).sum": Operation(lambda a, d: a.rolling({d: 3}).sum(), ("lat", "lon", "time")),
    'cumulative("time").sum': Operation(lambda a, d: a.cumulative(d).sum()),
    "rolling_exp(time=10).sum": Operation(lambda a, d: a.rolling_exp({d: 10}).sum()),
    'resample(time="MS").max': Operation(lambda a, d: a.resample(time="MS").max(), DIMS[:1]),
    'min("lat")': Operation(lambda a, d: a.min(d), ("lat",)),
    "day-of-year anomaly": Operation(lambda a, d: anomaly(a), DIMS[:1]),
    "linear regrid": Operation(lambda a, d: regrid(a), DIMS[:1], False),
}


class Figures(NamedTuple):
    """The first four are times against xarray's."""

    jitted: float
    eager: float
    first_call: float
    other_dim: float | None
    compiles: int
    passes: float
    # Against the jitted time.
    gradient: float | None


HEADINGS = (
    "With jit | Without jit | First call | Along another dim | Programs compiled | "
    "Against `x + 1` | Gradient, against the operation"
)
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


def on_numpy(function: Callable, host: xr.DataArray) -> Callable[[], object]:
    """The quicker of xarray's defaults and of all its accelerators, as a trial shows it."""

    def call(data: xr.DataArray, **options: bool) -> object:
        with xr.set_options(**options):
            return function(data).data

    accelerated = functools.partial(call, use_bottleneck=True, use_numbagg=True, use_flox=True)
    trial = host.isel(lon=slice(180))
    times = best_times(lambda: call(trial), lambda: accelerated(trial), most_seconds=0.3)
    return functools.partial((call, accelerated)[np.argmin(times)], host)


def compiled(function: Callable, data: xr.DataArray) -> Callable[[], object]:
    return functools.partial(jax.jit(function), data)


def measure(operation: Operation, host: xr.DataArray, compiles: list[str]) -> Figures:
    data, others = xjax.to_jax(host), []
    jax.clear_caches()
    compiles.clear()
    first_call, count = clock(lambda: operation(data)), len(compiles)
    xr.testing.assert_allclose(xjax.to_numpy(operation(data)), operation(host), 1e-3, 1e-3)
    calls = [compiled(operation, data), lambda: operation(data), on_numpy(operation, host)]
    calls.append(compiled(lambda values: values + 1, data.data))
    if operation.has_gradient:
        calls.append(compiled(jax.grad(lambda a: jnp.nansum((operation(a) ** 2).data)), data))
    jitted, eager, theirs, one_pass, *gradient = best_times(*calls)
    for dim in operation.dims[1:]:
        along = dataclasses.replace(operation, dims=(dim,))
        pair = best_times(compiled(along, data), on_numpy(along, host), most_seconds=0.5)
        others.append(pair[0] / pair[1])
    against_xarray = jitted / theirs, eager / theirs, first_call / theirs, max(others, default=None)
    backward = gradient[0] / jitted if gradient else None
    return Figures(*against_xarray, count, jitted / one_pass, backward)


def on_a_large_grid() -> dict[str, float]:
    """Each jitted operation against xarray, at ten times the longitudes."""
    warnings.simplefilter("ignore")
    data, ratios = xjax.to_jax(host := daily(lons=1800)), {}
    for name, operation in (OPERATIONS | FURTHER).items():
        (ours,) = best_times(compiled(operation, data), most_seconds=0.5)
        ratios[name] = ours / clock(on_numpy(operation, host))
    return ratios


def in_a_new_process(environment: dict[str, str]) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.operations"]
    return json.loads(subprocess.check_output(command, env=os.environ | environment))


def cell(figure: float | None) -> str:
    if figure is None or isinstance(figure, int):
        return str(figure or "")
    return f"{figure:.2f}" if figure < 2 else f"{figure:.1f}"


def draw(results: dict[str, Figures]) -> None:
    import matplotlib.pyplot as plt

    names = sorted(results, key=lambda name: -results[name].jitted)
    figure, axes = plt.subplots(figsize=(7.5, 8), layout="constrained")
    axes.axvline(1, color="0.4", linewidth=1)
    series = {
        "with jit": ("jitted", "o"),
        "without": ("eager", "+"),
        "with jit, along the slowest other dim": ("other_dim", "x"),
    }
    for label, (field, marker) in series.items():
        ratios = np.array([getattr(results[name], field) for name in names], float)
        axes.plot(ratios, names, marker, label=label)
    axes.set(xscale="log", xlabel="Time of xjax over that of xarray (left is faster)")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.grid(axis="y", color="0.92")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(CHART, dpi=90)


def report() -> None:
    """Print the table, and draw the chart."""
    warnings.simplefilter("ignore")
    host, compiles = daily(), []
    jax.monitoring.register_event_duration_secs_listener(
        lambda name, _, **__: compiles.append(name) if "backend_compile" in name else None
    )
    results = {k: measure(v, host, compiles) for k, v in (OPERATIONS | FURTHER).items()}
    large = in_a_new_process({}), in_a_new_process(HUGE_PAGES)
    rows = {name: (*own, *(each[name] for each in large)) for name, own in results.items()}
    columns = zip(*map(rows.get, OPERATIONS), strict=True)
    means = [statistics.geometric_mean(filter(None, column)) for column in columns]
    print(
        f"\n| Operation | {HEADINGS} | Ten times the grid | That with huge pages |\n"
        + "|---" * 10
        + "|"
    )
    for name, row in {f"Geometric mean of the first {len(OPERATIONS)}": means, **rows}.items():
        print(f"| {name} | {' | '.join(map(cell, row))} |")
    draw(results)


if __name__ == "__main__":
    print(json.dumps(on_a_large_grid()))
