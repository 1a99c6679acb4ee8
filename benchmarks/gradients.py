"""What it costs to keep gradients right through gaps, on data that has none.

The baseline is the last release without that guard. It comes from this clone's git history, and
runs in a process of its own. The two processes take turns.
"""

import concurrent.futures
import functools
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np
import xarray as xr

from benchmarks.timing import Row, clock

UNGUARDED_RELEASE = "94a5dcd"
ROOT = Path(__file__).parents[1]
STEPS = 20


def field(seed: int, **sizes: int) -> xr.DataArray:
    values = np.random.default_rng(seed).random(tuple(sizes.values()), "float32")
    coords = {"lat": np.linspace(-89, 89, sizes["lat"]), "lon": np.arange(sizes["lon"])}
    return xr.DataArray(jax.device_put(values), coords, tuple(sizes))


def weighted_mse(bias: xr.DataArray, forecast: xr.DataArray, truth: xr.DataArray) -> jax.Array:
    error = (forecast + bias - truth) ** 2
    return error.weighted(np.cos(np.deg2rad(truth.lat))).mean().data


def step(state: xr.DataArray, diffusivity: xr.DataArray) -> xr.DataArray:
    """Burgers' equation with logistic growth, on a torus."""
    east, west, north, south = (state.roll({d: n}) for d in ("lon", "lat") for n in (-1, 1))
    diffusion = diffusivity * (east + west + north + south - 4 * state)
    return state + 0.1 * (diffusion - state * (east - west) / 2 + state * (1 - state))


def scanned(diffusivity: xr.DataArray, state: xr.DataArray, truth: xr.DataArray) -> jax.Array:
    state, _ = jax.lax.scan(lambda x, _: (step(x, diffusivity), None), state, length=STEPS)
    return ((state - truth) ** 2).mean().data


def unrolled(diffusivity: xr.DataArray, state: xr.DataArray, truth: xr.DataArray) -> jax.Array:
    for _ in range(STEPS):
        state = step(state, diffusivity)
    return ((state - truth) ** 2).mean().data


# Each loss, the number of fields in its batch, and how often its compile is timed.
CASES = {
    "a weighted MSE": (weighted_mse, 100, 9),
    f"{STEPS} steps of a stencil, in a scan": (scanned, 8, 9),
    f"{STEPS} steps of a stencil, in a Python loop": (unrolled, 1, 1),
}


@functools.cache
def arguments(case: str) -> list[xr.DataArray]:
    batches = (field(i, time=CASES[case][1], lat=180, lon=360) for i in (1, 2))
    return [field(0, lat=180, lon=360), *batches]


def build(case: str) -> jax.stages.Compiled:
    return jax.jit(jax.grad(CASES[case][0])).lower(*arguments(case)).compile()


built = functools.cache(build)


def time_to_run(case: str) -> float:
    return min(clock(lambda: built(case)(*arguments(case))) for _ in range(3))


def time_to_build(case: str) -> float:
    arguments(case)
    jax.clear_caches()
    start = time.perf_counter()
    build(case)
    return time.perf_counter() - start


def scratch(case: str) -> int:
    return built(case).memory_analysis().temp_size_in_bytes


def use_xjax_in(folder: str) -> None:
    sys.path.insert(0, folder)
    import xjax

    assert Path(xjax.__file__).is_relative_to(folder)


def run() -> Iterator[Row]:
    """The time to run each gradient, its scratch memory, and the time to trace and compile it."""
    with tempfile.TemporaryDirectory() as release:
        archive = Path(release, "release.zip")
        command = ["git", "archive", f"--output={archive}", UNGUARDED_RELEASE, "xjax"]
        subprocess.run(command, cwd=ROOT, check=True)
        zipfile.ZipFile(archive).extractall(release)
        spawn = multiprocessing.get_context("spawn")
        workers = [
            concurrent.futures.ProcessPoolExecutor(1, spawn, use_xjax_in, (folder,))
            for folder in (str(ROOT), release)
        ]

        def in_turn(measure: Callable[[str], float], case: str, rounds: int) -> list[float]:
            """The median for each release, and that of their ratio."""
            pairs = [[x.submit(measure, case).result() for x in workers] for _ in range(rounds)]
            columns = *zip(*pairs, strict=True), [mine / theirs for mine, theirs in pairs]
            return list(map(statistics.median, columns))

        for case, (_, _, builds) in CASES.items():
            mine, _, ratio = in_turn(scratch, case, 1)
            memory = f"scratch memory {ratio:.2f}x, {mine / 2**20:.0f} MiB; its target is 1.1x"
            yield Row(f"Gradient of {case}", *in_turn(time_to_run, case, 11), 1.1, memory)
            yield Row("Tracing and compiling it", *in_turn(time_to_build, case, builds), 1.3)
        for worker in workers:
            worker.shutdown()
