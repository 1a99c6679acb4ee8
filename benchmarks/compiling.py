"""What more groups, variables or steps, and a longer window or axis, do to the time to compile."""

from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

import xjax
from benchmarks.calls import dataset, raw
from benchmarks.operations import anomaly, daily
from benchmarks.timing import Row, compare


def build(function: Callable, *arguments: object) -> Callable[[], None]:
    def once() -> None:
        jax.clear_caches()
        jax.jit(function).lower(*arguments).compile()

    return once


def labelled_rollout(state: xr.Dataset) -> xr.Dataset:
    """Advection, growth, and a pull towards the area mean."""
    area = np.cos(np.deg2rad(state.lat)).astype("float32")
    for _ in range(20):
        flow = state * (state.roll(lon=-1) - state.roll(lon=1)) / 2
        mean = (state * (area / area.mean())).mean(["lat", "lon"], skipna=False)
        state = state + 0.1 * (np.tanh(state) - flow + (mean - state))
    return state


def plain_rollout(arrays: dict[str, jax.Array]) -> dict[str, jax.Array]:
    area = np.cos(np.deg2rad(np.linspace(-60, 60, 4))).astype("float32")[:, None]

    def step(state: jax.Array) -> jax.Array:
        flow = state * (jnp.roll(state, -1, 3) - jnp.roll(state, 1, 3)) / 2
        mean = (state * (area / area.mean())).mean((2, 3), keepdims=True)
        return state + 0.1 * (jnp.tanh(state) - flow + (mean - state))

    for _ in range(20):
        arrays = {name: step(state) for name, state in arrays.items()}
    return arrays


def many_variables() -> Iterator[Row]:
    def gradient(count: int) -> Callable[[], None]:
        data = dataset(raw(count))
        weights = xjax.weights.latitude(data)
        loss = xjax.grad(lambda p, t: xjax.losses.mse(p, t, weights=weights).total)
        return build(loss, data, data)

    title = "Compile time of the gradient of mse, 130 variables against 13"
    yield compare(title, gradient(130), gradient(13), 10, rounds=3)
    arrays = raw(13)
    pair = build(labelled_rollout, dataset(arrays)), build(plain_rollout, arrays)
    yield compare("Compile time of 20 steps on 13 variables", *pair, 1.5, rounds=3)


def run() -> Iterator[Row]:
    """Tracing and compiling at ten times the groups or the window, against the smaller."""
    data = xjax.to_jax(daily(days=3650, lons=18))

    def grouped(groups: int):
        return build(
            lambda a: anomaly(a, "group"),
            data.assign_coords(group=("time", np.arange(3650) % groups)),
        )

    def rolled(window: int):
        return build(lambda a: a.rolling(time=window).mean(), data)

    yield compare("Compile time, 1,800 groups against 180", grouped(1800), grouped(180), rounds=3)
    yield compare("Compile time, window 300 against 30", rolled(300), rolled(30), rounds=3)
    longer = xjax.to_jax(daily(days=36500, lons=18))
    for name, operation in (
        ("std", lambda a: a.std("time")),
        ("cumsum", lambda a: a.cumsum("time")),
    ):
        title = f"Compile time of {name}, 36,500 days against 3,650"
        yield compare(title, build(operation, longer), build(operation, data), rounds=3)
    means = [jax.jit(lambda a, n=n: a.rolling(time=n).mean()) for n in (300, 30)]
    yield compare(
        "Run time, window 300 against 30", lambda: means[0](data), lambda: means[1](data), rounds=7
    )
