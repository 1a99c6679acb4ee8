"""What labels add to a jitted call that is already compiled."""

import itertools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr

from benchmarks.timing import Row, compare

DIMS, SHAPE = ("time", "level", "lat", "lon"), (2, 3, 4, 8)


def raw(variables: int) -> dict[str, jax.Array]:
    return {f"v{i}": jnp.full(SHAPE, float(i), "float32") for i in range(variables)}


def coords(day: int = 0) -> dict[str, Any]:
    time = pd.date_range("2000-01-01", periods=2, freq="6h") + pd.Timedelta(days=day)
    return {
        "time": time,
        "level": [250, 500, 850],
        "lat": np.linspace(-60, 60, 4),
        "lon": np.arange(8) * 45.0,
    }


def dataset(arrays: dict[str, jax.Array], day: int = 0) -> xr.Dataset:
    attrs = {"units": "K", "long_name": "a field"}
    return xr.Dataset({name: (DIMS, array, attrs) for name, array in arrays.items()}, coords(day))


def doubled(tree: Any) -> Any:
    return jax.tree.map(lambda array: array * 2, tree)


def summed(tree: Any) -> jax.Array:
    return sum(array.sum() for array in jax.tree.leaves(tree))


def against_dict(
    measure: str,
    jitted: Any,
    inputs: list[Any],
    variables: int,
    function: Any = doubled,
    target: Any = None,
) -> Row:
    """Calls on each of `inputs` in turn, against the same function on a dict of arrays."""
    turns, plain, arrays = itertools.cycle(inputs), jax.jit(function), raw(variables)
    return compare(measure, lambda: jitted(next(turns)), lambda: plain(arrays), target)


def relabelled(like: xr.Dataset, days: Any, names: Any) -> list[xr.Dataset]:
    return [
        like.assign_coords({k: v for k, v in coords(day).items() if k in names}) for day in days
    ]


def run(sizes: tuple[int, ...] = (1, 13, 100)) -> Iterator[Row]:
    import xjax

    results = ("Dataset", doubled), ("scalar", summed)
    for n, (result, function) in itertools.product(sizes, results):
        like, title = dataset(raw(n)), f"Call, {n} variable(s) to a {result}"
        # So many that each call gets labels which it has not seen.
        count, target = 250_000 // (n + 12), 4 if n == 1 else 2
        yield against_dict(f"{title}, same labels", jax.jit(function), [like], n, function, target)
        rebuilt = relabelled(like, [0] * count, DIMS)
        yield against_dict(
            f"{title}, rebuilt labels", jax.jit(function), rebuilt, n, function, target
        )
        del rebuilt
        traces = []
        step = xjax.jit(lambda x, f=function, seen=traces: seen.append(1) or f(x), dynamic="time")
        dated = relabelled(like, range(count), ["time"])
        row = against_dict(f"{title}, new dates", step, dated, n, function, 10 if n == 1 else 5)
        del dated
        yield row._replace(note=f"{len(traces)} compile")


def trees() -> Iterator[Row]:
    """Ten times the variables, against the fewer."""
    import xjax

    many, few = dataset(raw(2000)), dataset(raw(200))
    walks = {
        "jax.tree.flatten": jax.tree.flatten,
        "xjax.tree.leaves": xjax.tree.leaves,
        "xjax.tree.map": lambda tree: xjax.tree.map(lambda array: array, tree),
    }
    for name, walk in walks.items():
        # The result is dropped, since to wait for it would flatten it again.
        pair = (lambda walk=walk, tree=tree: walk(tree) and None for tree in (many, few))
        yield compare(f"{name}, 2,000 variables against 200", *pair, 12, rounds=9)


def curvilinear() -> Iterator[Row]:
    """Large 2-D coords. The data is small, so that it is the labels that are timed."""
    import xjax

    for side in (316, 1000):
        grid = np.random.default_rng(0).random((side, side))
        writable = dataset(raw(13)).assign_coords(
            lat2d=(("y", "x"), grid), lon2d=(("y", "x"), grid + 1)
        )
        for kind, data in (("writable", writable), ("after to_jax", xjax.to_jax(writable))):
            yield against_dict(
                f"Call, two coords of {side**2:,} points, {kind}", jax.jit(doubled), [data], 13
            )
