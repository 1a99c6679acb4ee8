"""Whole jobs over a Zarr store of about 1 GB, beside xarray with dask and flox.

Each job runs in a fresh process, so its time includes compiling and its memory is its own. The
store is in the system's file cache for both.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import dask
import dask.array
import numpy as np
import xarray as xr

import xjax
from benchmarks.timing import Row

DAYS, CHUNK, GRID = 3600, 100, {"lat": np.linspace(-90, 90, 181), "lon": np.arange(360.0)}
ROUNDS = 3


def record(days: int) -> xr.DataArray:
    noise = dask.array.random.default_rng(0).standard_normal(
        (days, 181, 360), dtype="float32", chunks=(CHUNK, -1, -1)
    )
    return xr.DataArray(
        280 + 5 * noise, {"time": xr.date_range("1900", periods=days), **GRID}, name="t"
    )


def write_stores(folder: Path) -> None:
    """One store, and another of ten times the length whose chunks are links to the first's."""
    record(DAYS).to_zarr(folder / "short", zarr_format=2)
    record(10 * DAYS).to_zarr(folder / "long", zarr_format=2, compute=False)
    for i in range(10 * DAYS // CHUNK):
        os.link(folder / f"short/t/{i % (DAYS // CHUNK)}.0.0", folder / f"long/t/{i}.0.0")


def squared_anomaly(data: xr.DataArray, normals: xr.DataArray) -> xr.DataArray:
    anomaly = data.groupby("time.month") - normals
    return (anomaly**2).weighted(np.cos(np.deg2rad(data.lat))).mean(["lat", "lon"])


def is_warm(data: xr.DataArray) -> xr.DataArray:
    return data.rolling(time=7, center=True, min_periods=1).mean() > 283


def monthly(data: xr.DataArray) -> xr.DataArray:
    return data.groupby("time.month").sum()


def normals() -> xr.DataArray:
    return xr.DataArray(np.full((12, 181, 360), 280, "float32"), {"month": range(1, 13), **GRID})


Job = Callable[[xr.DataArray], xr.DataArray]
# With xjax, and without.
JOBS: dict[str, tuple[Job, Job]] = {
    "RMSE of anomalies": (
        lambda a: xjax.dask.map_blocks(squared_anomaly, a, normals()).mean() ** 0.5,
        lambda a: squared_anomaly(a, normals()).mean() ** 0.5,
    ),
    "Rolling mean with a threshold": (
        lambda a: xjax.dask.map_blocks(is_warm, a).sum("time"),
        lambda a: is_warm(a).sum("time"),
    ),
    "Monthly sums": (lambda a: xjax.dask.sum_blocks(monthly, a), monthly),
}


def only_read(data: xr.DataArray) -> xr.DataArray:
    first_cells = data.data.map_blocks(lambda block: block[:1, :1, :1].copy(), chunks=(1, 1, 1))
    return xr.DataArray(first_cells).sum()


def run_here(store: str, name: str, side: str, threads: str) -> None:
    data = xr.open_zarr(store).t
    start = time.perf_counter()
    with dask.config.set(num_workers=int(threads)):
        result = (JOBS[name][int(side)] if name in JOBS else only_read)(data).compute()
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps([seconds, peak, float(result.mean())]))


def fresh(store: Path, name: str, side: int, threads: int | None = None) -> list[float]:
    """The seconds, the peak memory and the mean result of one job."""
    arguments = map(str, (store, name, side, threads or os.cpu_count()))
    return json.loads(subprocess.check_output([sys.executable, "-m", __spec__.name, *arguments]))


def graph_building() -> Row:
    time_coord = xr.date_range("1900", periods=100_000)
    data = xr.DataArray(
        dask.array.zeros((100_000, 4), chunks=(10, 4)), {"time": time_coord}, ("time", "x")
    )

    def seconds(build: Callable[..., object], obj: xr.DataArray) -> float:
        start = time.perf_counter()
        build(lambda a: a * a.time.dt.month, obj)
        return time.perf_counter() - start

    def theirs(f: Job, obj: xr.DataArray) -> xr.DataArray:
        return xr.map_blocks(f, obj, template=obj)

    tenth, mine = (seconds(xjax.dask.map_blocks, x) for x in (data[:10_000], data))
    other, note = seconds(theirs, data), f"{mine / tenth:.1f}x the time for 1,000"
    return Row(
        "The graph of 10,000 blocks, against xr.map_blocks", mine, other, mine / other, 3, note
    )


def run() -> Iterator[Row]:
    """Each job against xarray, and against only reading; then threads, memory and the graph."""
    with tempfile.TemporaryDirectory() as folder:
        write_stores(Path(folder))
        short, long = Path(folder, "short"), Path(folder, "long")
        reading = statistics.median(fresh(short, "reading", 1)[0] for _ in range(ROUNDS))
        times = []
        for name in JOBS:
            rounds = [[fresh(short, name, side) for side in (0, 1)] for _ in range(ROUNDS)]
            (mine, peak, got), (theirs, their_peak, want) = np.median(rounds, 0)
            np.testing.assert_allclose(got, want, rtol=1e-3)
            memory = fresh(long, name, 0)[1] / peak
            note = (
                f"{mine / reading:.1f}x reading; {fresh(short, name, 0, 1)[0] / mine:.1f}x as long "
                f"on one thread; {peak / their_peak:.2f}x xarray's memory, and {memory:.2f}x as "
                "much at ten times the length"
            )
            yield Row(f"{name}, against xarray", mine, theirs, mine / theirs, 1, note)
            times.append((mine, theirs))
    mine, theirs = map(statistics.geometric_mean, zip(*times, strict=True))
    yield Row("The geometric mean of those jobs", mine, theirs, mine / theirs, 0.35)
    yield graph_building()


if __name__ == "__main__":
    run_here(*sys.argv[1:])
