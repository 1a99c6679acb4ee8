"""Check and time xjax on whatever device JAX finds: `python -m benchmarks.accelerator`.

It needs only a clone and xjax's own requirements. It exits with 1 if a result is wrong.
"""

import argparse
import functools
import os
import platform
import statistics
import sys
import warnings
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr

import xjax
from benchmarks.by_hand import BY_HAND, pairwise_crps
from benchmarks.operations import OPERATIONS, daily
from benchmarks.timing import best_times
from tests.kernels.paths import on_path

Function = Callable[[xr.DataArray], xr.DataArray]

# The greatest error of a result or a gradient, relative to its norm.
TOLERANCES = {"float32": 1e-4, "bfloat16": 3e-2}
# The kernels that the everyday operations do not reach.
MORE_KERNELS: dict[str, Function] = {
    "cumprod": lambda a: a.cumprod("lat"),
    "rolling.prod": lambda a: a.rolling(lat=2, min_periods=1).prod(),
    "rolling_exp.std": lambda a: a.rolling_exp(time=10).std(),
    "quantile, by a sort": lambda a: a.quantile([0.2, 0.5, 0.7], "time"),
    "interp": lambda a: a.fillna(0).interp(lat=[-70, 3, 50]),
    "interp, cubic": lambda a: a.fillna(0).interp(lat=[-70, 3, 50], method="cubic"),
    "polyfit": lambda a: a.polyfit("lon", 1).polyfit_coefficients,
    "crps": lambda a: xjax.losses.crps(*as_ensemble(a), keep=("lat", "lon")).total,
}


def as_ensemble(a: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    members = a.fillna(0).drop_vars("time").rename(time="member")
    return members, xr.full_like(members[0], 0.01)


def crps_on_numpy(a: xr.DataArray) -> xr.DataArray:
    members, truth = as_ensemble(a)
    pairs = abs(members - members.rename(member="other")).sum(["member", "other"])
    return abs(members - truth).mean("member") - pairs / (2 * len(a) * (len(a) - 1))


def by_pandas(method: Callable[[pd.DataFrame], pd.DataFrame]) -> Function:
    def along_time(a: xr.DataArray) -> xr.DataArray:
        return a.copy(
            data=method(pd.DataFrame(a.values.reshape(len(a), -1))).values.reshape(a.shape)
        )

    return along_time


# xarray has these only with bottleneck or numbagg, or not at all.
REFERENCES = {
    'rank("time")': by_pandas(pd.DataFrame.rank),
    'ffill("time")': by_pandas(pd.DataFrame.ffill),
    "rolling_exp(time=10).mean": by_pandas(lambda table: table.ewm(span=10).mean()),
    "rolling_exp.std": by_pandas(lambda table: table.ewm(span=10).std()),
    "crps": crps_on_numpy,
}


def without_ties() -> xr.DataArray:
    """Small data with gaps, whose values bfloat16 holds and tells apart."""
    like = daily(40, 6, 8)
    sizes = np.outer(2.0 ** np.arange(-6, 2), 1 + np.arange(128) / 128).ravel()
    values = np.random.default_rng(0).permutation([*sizes, *-sizes])[: like.size]
    return like.copy(data=values.reshape(like.shape)).where(like.notnull())


def relative_error(got: np.ndarray, want: np.ndarray) -> float:
    if not np.array_equal(np.isnan(got), np.isnan(want)):
        return np.inf
    return np.linalg.norm(np.nan_to_num(got - want)) / np.linalg.norm(np.nan_to_num(want))


def errors_of(function: Function, reference: Function) -> Iterator[tuple[str, float]]:
    """For each dtype, the greater of the errors of the result and of its gradient."""
    host, rng = without_ties(), np.random.default_rng(1)

    def on_numpy(values: np.ndarray) -> np.ndarray:
        with xr.set_options(use_bottleneck=False, use_numbagg=False, use_flox=False):
            return reference(host.copy(data=values)).values

    want, directions = on_numpy(host.values), rng.normal(size=(3, *host.shape))
    pulls = np.where(np.isnan(want), 0, rng.normal(size=want.shape))
    changes = [
        on_numpy(host.values + 1e-7 * x) - on_numpy(host.values - 1e-7 * x) for x in directions
    ]
    slopes = np.array([np.nansum(pulls * each) / 2e-7 for each in changes])

    def pulled(values: jax.Array) -> tuple[jax.Array, jax.Array]:
        result = function(host.copy(data=values)).data.astype("float32")
        return jnp.where(pulls == 0, 0, result * pulls).sum(), result

    for dtype in TOLERANCES:
        found = jax.jit(jax.grad(pulled, has_aux=True))(jnp.asarray(host.values, dtype))
        gradient, got = (np.asarray(each).astype(float) for each in found)
        # Along a random direction, an error in the gradient shows at about its own norm.
        missed = abs(np.tensordot(directions, gradient, 3) - slopes).max()
        yield (
            dtype,
            np.max([relative_error(got, want), missed / max(np.linalg.norm(gradient), 1e-9)]),
        )


def check(functions: dict[str, Function]) -> bool:
    print("| Portable form and gradient | Error in float32 | In bfloat16 |\n|---|---|---|")
    is_right = True
    with on_path("portable"):
        for name, function in functions.items():
            cells = []
            for dtype, error in errors_of(function, REFERENCES.get(name, function)):
                passes = bool(error <= TOLERANCES[dtype])
                cells.append(f"{error:.0e}{'' if passes else ' WRONG'}")
                is_right &= passes
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return is_right


def losses(data: xr.DataArray) -> dict[str, tuple[Callable, Callable]]:
    """Each with its gradient, by xjax and by hand. The first days stand for an ensemble."""
    area = xjax.weights.latitude(data)

    def mse(x: jax.Array) -> jax.Array:
        errors = jnp.where(jnp.isnan(x), 0, jnp.nan_to_num(x[::-1]) - x)
        weights = area.values.astype("float32")[:, None] * ~jnp.isnan(x)
        return (errors**2 * weights).sum() / weights.sum()

    def labelled_mse(a: xr.DataArray) -> jax.Array:
        prediction = a.copy(data=jnp.nan_to_num(a.data[::-1]))
        return xjax.losses.mse(prediction, a, weights=area).total.data

    pairs = {
        "mse": (labelled_mse, mse),
        "crps of 16": (
            lambda a: xjax.losses.crps(*as_ensemble(a[:16])).total.data,
            lambda x: pairwise_crps(jnp.nan_to_num(x[:16]), 0.01),
        ),
    }
    gradients = {f"{k}, gradient": tuple(map(jax.grad, pair)) for k, pair in pairs.items()}
    return pairs | gradients


def time(data: xr.DataArray, pairs: dict[str, tuple[Callable, Callable]]) -> bool:
    print("\n| Operation | Milliseconds | Against `jax.numpy` | Passes |\n|---|---|---|---|")
    one_pass, is_right, ratios = jax.jit(lambda x: x + 1), True, []
    for name, (ours, by_hand) in pairs.items():
        calls = [(jax.jit(ours), data), (jax.jit(by_hand), data.data), (one_pass, data.data)]
        got, want = (np.asarray(f(x), float) for f, x in calls[:2])
        passes = relative_error(got, want) <= 10 * TOLERANCES["float32"]
        mine, theirs, copy = best_times(*(functools.partial(*x) for x in calls), most_seconds=1)
        ratios.append(mine / theirs)
        cells = (
            f"{mine * 1e3:.3g} | {ratios[-1]:.2f}x{'' if passes else ' WRONG'} | {mine / copy:.1f}"
        )
        print(f"| {name} | {cells} |", flush=True)
        is_right &= bool(passes)
    print(f"| Geometric mean | | {statistics.geometric_mean(ratios):.2f}x | |")
    return is_right


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accelerator", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only what has one of these in its name")
    parser.add_argument("--lons", type=int, help="an even size of the last dim, for the timing")
    options, device = parser.parse_args(), jax.devices()[0]
    warnings.simplefilter("ignore")

    def chosen(items: dict) -> dict:
        return {k: v for k, v in items.items() if any(x in k for x in options.words or [""])}

    # An accelerator needs more data before its time is more than that of a launch.
    data = xjax.to_jax(daily(lons=options.lons or (180 if device.platform == "cpu" else 1800)))
    pairs = {name: (each, BY_HAND[name]) for name, each in OPERATIONS.items()} | losses(data)
    if not chosen(pairs):
        parser.error(f"nothing to time has such a name. The names are: {', '.join(pairs)}")
    print(f"{device.device_kind} ({device.platform}); {os.cpu_count()} {platform.machine()} cores")
    print(f"JAX {jax.__version__}, xarray {xr.__version__}; data of shape {data.shape}\n")
    return int(not all([check(chosen(OPERATIONS | MORE_KERNELS)), time(data, chosen(pairs))]))


if __name__ == "__main__":
    sys.exit(main())
