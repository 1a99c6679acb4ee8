"""Work that needs no other device's data, on a mesh of CPU devices and on none."""

import statistics
from collections.abc import Callable, Iterator

import jax
import numpy as np
import xarray as xr

import xjax
from benchmarks.operations import daily
from benchmarks.timing import Row, compare

ALONG_TIME: dict[str, Callable[[xr.DataArray], xr.DataArray]] = {
    "mean": lambda a: a.mean("time"),
    "std": lambda a: a.std("time"),
    "max": lambda a: a.max("time"),
    "cumsum": lambda a: a.cumsum("time"),
    "median": lambda a: a.median("time"),
    "ffill": lambda a: a.ffill("time"),
    "rolling.mean": lambda a: a.rolling(time=30, min_periods=1).mean(),
    "rolling_exp.mean": lambda a: a.rolling_exp(time=10).mean(),
    "groupby.mean": lambda a: a.groupby("time.month").mean(),
}


def run() -> Iterator[Row]:
    """For each kind of mesh, the geometric mean over the operations, and the slowest of them."""
    jax.config.update("jax_num_cpu_devices", 2)
    plain, cuts = xjax.to_jax(daily()), {"lat": "m"}
    one, two = (jax.sharding.Mesh(np.array(jax.devices("cpu")[:n]), ("m",)) for n in (1, 2))
    for title, mesh, by_hand in [
        ("A mesh of one device", one, False),
        ("Two devices, cut along another dim", two, False),
        ("Two devices, in shard_map", two, True),
    ]:
        data, rows = xjax.shard(plain, mesh, cuts), {}
        for name, f in ALONG_TIME.items():
            on_mesh, alone = jax.jit(xjax.shard_map(f, mesh, cuts) if by_hand else f), jax.jit(f)
            pair = (lambda f=f, x=x: f(x) for f, x in ((on_mesh, data), (alone, plain)))
            rows[name] = compare(name, *pair, rounds=9)
        worst = max(rows.values(), key=lambda row: row.ratio)
        means = (
            statistics.geometric_mean(column)
            for column in zip(*(x[1:4] for x in rows.values()), strict=True)
        )
        yield Row(title, *means, 1.5, f"the slowest is {worst.measure}, at {worst.ratio:.2f}x")
