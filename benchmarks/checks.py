"""What a check on values costs a compiled program, against the same under `unchecked`."""

from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np
import xarray as xr

import xjax
from benchmarks.timing import Row, compare

SIDE = 1000


def grid(values: np.ndarray) -> xr.DataArray:
    return xr.DataArray(values, {"x": 2 * np.arange(SIDE), "y": np.arange(SIDE)})


def repeated(f: Callable[..., object], args: Sequence[object]) -> Callable[[], object]:
    """A jitted call that keeps its last result, as a loop does. Otherwise page faults swamp it."""
    jitted, kept = jax.jit(f), [None]

    def call() -> object:
        kept[0] = jitted(*args)
        return kept[0]

    return call


def run() -> Iterator[Row]:
    """Each kind of check, on a million cells."""
    rng = np.random.default_rng(0)
    floats = grid(rng.random((SIDE, SIDE), "float32"))
    integers = grid(rng.integers(0, SIDE, (SIDE, SIDE), "int32"))
    rows = xr.DataArray(rng.integers(0, SIDE, SIDE, "int32"), dims="row")
    cases = {
        "sel of traced labels": (lambda a, i: a.sel(x=i), floats, 2 * rows),
        "isel of a traced position for each cell": (
            lambda a, i: a.isel(x=i),
            floats,
            xr.DataArray(integers.values, dims=("row", "y")),
        ),
        "a mean with traced weights": (lambda a, w: a.weighted(w).mean(), floats, floats + 1),
        "argmax": (lambda a: a.argmax("x"), floats),
        "a sum of integers": (lambda a: a.sum("x"), integers),
        "a * b + a on integers": (lambda a, b: a * b + a, integers, integers + 1),
    }
    for name, (f, *args) in cases.items():
        calls = (repeated(each, xjax.to_jax(args)) for each in (f, xjax.debug.unchecked()(f)))
        yield compare(f"The check in {name}", *calls, 1.1, rounds=61)
