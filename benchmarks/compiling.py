"""Everyday operations, compiled, against NumPy-backed xarray with its accelerators."""

from collections.abc import Iterator

import jax
import numpy as np
import pandas as pd
import xarray as xr

import xjax
from benchmarks.timing import Row, compare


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


OPERATIONS = {
    "Rolling mean, window 30": lambda a: a.rolling(time=30, min_periods=15).mean(),
    "Day-of-year anomaly": anomaly,
    "Linear regrid": lambda a: a.interp(
        lat=np.linspace(-88, 88, 60), lon=np.linspace(1, 357, a.sizes["lon"] * 2 // 3)
    ),
    "ffill": lambda a: a.ffill("time"),
}


def run(scale: int = 1) -> Iterator[Row]:
    xr.set_options(use_bottleneck=True, use_flox=True)  # newer xarray has bottleneck off by default
    host = daily(lons=180 * scale)
    data = xjax.to_jax(host)
    for name, operation in OPERATIONS.items():
        compiled = jax.jit(operation).lower(data).compile()
        xr.testing.assert_allclose(xjax.to_numpy(compiled(data)), operation(host), atol=1e-4)
        scratch = compiled.memory_analysis().temp_size_in_bytes / host.nbytes
        yield compare(
            name if scale == 1 else f"{name}, {scale}x the grid",
            lambda f=compiled: f(data),
            lambda f=operation: f(host).data,
            0.5,
            rounds=15 if scale == 1 else 5,
            note=f"{scratch:.1f}x input in scratch",
        )


def compile_times() -> Iterator[Row]:
    """Tracing and compiling at ten times the groups or the window, against the smaller."""
    data = xjax.to_jax(daily(days=3650, lons=18))

    def build(operation, data):
        def once() -> None:
            jax.clear_caches()
            jax.jit(operation).lower(data).compile()

        return once

    def grouped(groups: int):
        return build(
            lambda a: anomaly(a, "group"),
            data.assign_coords(group=("time", np.arange(3650) % groups)),
        )

    def rolled(window: int):
        return build(lambda a: a.rolling(time=window).mean(), data)

    yield compare("Compile time, 1,800 groups against 180", grouped(1800), grouped(180), rounds=3)
    yield compare("Compile time, window 300 against 30", rolled(300), rolled(30), rounds=3)
    means = [jax.jit(lambda a, n=n: a.rolling(time=n).mean()) for n in (300, 30)]
    yield compare(
        "Run time, window 300 against 30", lambda: means[0](data), lambda: means[1](data), rounds=7
    )
