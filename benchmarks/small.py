"""Without jit on small data, where nearly all the time is Python's."""

import statistics
from collections.abc import Iterator

import numpy as np
import xarray as xr

import xjax
from benchmarks.operations import by_area, daily
from benchmarks.timing import Row, compare

OPERATIONS = {
    "a + a": lambda a: a + a,
    "a / 3 + 1": lambda a: a / 3 + 1,
    "np.sin(a)": np.sin,
    "where": lambda a: a.where(a > 0),
    "isel": lambda a: a.isel(time=5),
    "sel of a slice": lambda a: a.sel(lon=slice(40, 200)),
    "transpose": lambda a: a.transpose(..., "time"),
    "shift": lambda a: a.shift(lon=2),
    "sortby": lambda a: a.sortby("lon", ascending=False),
    "concat": lambda a: xr.concat([a, a], "run"),
    "mean": lambda a: a.mean("lon"),
    "weighted.mean": lambda a: by_area(a).mean("lat"),
    "rolling.mean": lambda a: a.rolling(lon=3).mean(),
    "groupby.mean": lambda a: a.groupby("time.dayofweek").mean(),
}


def arrays_of(result: xr.DataArray | xr.Dataset) -> list[object]:
    """To wait for a labelled result would also time its flattening."""
    if isinstance(result, xr.DataArray):
        return [result.data]
    return [result.variables[name].data for name in result]


def run() -> Iterator[Row]:
    """Against xarray on NumPy. Its accelerators are off, since at this size they only cost time."""
    one, rows = daily(14, 8, 16), []
    many = xr.Dataset({f"v{i}": one * i for i in range(12)})
    for kind, host in {"a DataArray": one, "12 variables": many}.items():
        both = xjax.to_jax(host), host
        for name, operation in OPERATIONS.items():
            pair = (lambda f=operation, x=x: arrays_of(f(x)) for x in both)
            with xr.set_options(use_bottleneck=False, use_numbagg=False, use_flox=False):
                row = compare(f"Small, {kind}, `{name}`", *pair, 3, rounds=9)
            rows.append(row)
            yield row
    means = (statistics.geometric_mean(column) for column in list(zip(*rows, strict=True))[1:4])
    yield Row("Small, geometric mean", *means, 1.3)
