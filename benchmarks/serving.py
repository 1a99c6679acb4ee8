"""A call of an export that was loaded from its file, against the same function under `xjax.jit`."""

import itertools
import tempfile
from collections.abc import Callable, Iterator

import numpy as np
import xarray as xr

import xjax
from benchmarks.timing import Row, compare

GRID = {"level": np.arange(13), "lat": np.linspace(-90, 90, 181), "lon": np.arange(360.0)}


def on_new_dates(f: Callable[[xr.DataArray], object], field: xr.DataArray) -> Callable[[], object]:
    """A call with another date each time. It keeps its last result, as a server's loop does."""
    days = (np.datetime64("2030-01-01", "ns") + np.timedelta64(i, "D") for i in range(3000))
    requests, kept = itertools.cycle([field.assign_coords(time=day) for day in days]), [None]

    def call() -> object:
        kept[0] = f(next(requests))
        return kept[0]

    return call


def run() -> Iterator[Row]:
    rng, shape = np.random.default_rng(0), tuple(map(len, GRID.values()))
    field = xr.DataArray(rng.random(shape, "float32"), GRID)
    field = field.assign_coords(time=np.datetime64("2020-01-01", "ns"))
    normals = xr.DataArray(rng.random((12, *shape), "float32"), {"month": range(1, 13), **GRID})
    normals = xjax.to_jax(normals)

    def step(state: xr.DataArray, _: None = None) -> tuple[xr.DataArray, xr.DataArray]:
        valid = state.time + np.timedelta64(6, "h")
        anomaly = state - normals.sel(month=state.time.dt.month, drop=True)
        new = 0.9 * anomaly.roll(lon=1) + np.cos(2 * np.pi * valid.dt.dayofyear.variable / 365)
        new = new.assign_coords(time=valid)
        return new, new

    cases = {
        "one step": lambda state: step(state)[0],
        "a rollout of 8 steps": lambda state: xjax.scan(step, state, dim="time", length=8)[1],
    }
    for (name, f), place in itertools.product(cases.items(), ("JAX", "NumPy")):
        with tempfile.TemporaryDirectory() as folder:
            xjax.export(f, field, dynamic="time").save(f"{folder}/model")
            pair = xjax.load(f"{folder}/model"), xjax.jit(f, dynamic="time")
        request = xjax.to_jax(field) if place == "JAX" else field
        calls = (on_new_dates(each, request) for each in pair)
        yield compare(f"Export of {name}, with a request on {place}", *calls, 1.2)
