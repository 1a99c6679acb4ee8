"""The weighted loss of a weather model, against the same loss in jax.numpy."""

import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

import xjax
from benchmarks.timing import Row, compare


def fields(seed: int, lons: int, gaps: bool = False) -> xr.Dataset:
    rng = np.random.default_rng(seed)
    sizes = {"batch": 1, "time": 2, "level": 13, "lat": 181, "lon": lons}
    surface = {dim: size for dim, size in sizes.items() if dim != "level"}

    def field(sizes: dict[str, int]) -> tuple:
        values = rng.standard_normal(list(sizes.values()), "float32")
        return list(sizes), np.where(
            rng.random(values.shape) < 0.25, np.nan, values
        ) if gaps else values

    variables = {f"v{i:02}": field(sizes if i < 6 else surface) for i in range(11)}
    coords = {
        "level": np.linspace(50, 1000, 13),
        "lat": np.linspace(-90, 90, 181),
        "lon": np.arange(lons) * 360 / lons,
    }
    return xjax.to_jax(xr.Dataset(variables, coords))


def run(scale: int = 1) -> Iterator[Row]:
    prediction, target, gappy = (
        fields(0, 360 * scale),
        fields(1, 360 * scale),
        fields(1, 360 * scale, gaps=True),
    )
    weights = xjax.weights.latitude(target), xjax.weights.level(target)
    by_lat, by_level = (each.values.astype("float32") for each in weights)
    raw = xjax.unwrap((prediction, target))

    def by_hand(p: dict, t: dict) -> jax.Array:
        errors = ((p[name] - t[name]) ** 2 * by_lat[:, None] for name in p)
        return sum(jnp.mean(x * by_level[:, None, None] if x.ndim == 5 else x) for x in errors)

    def labelled(skipna: bool):
        return lambda p, t: xjax.losses.mse(p, t, weights=weights, skipna=skipna).total.data

    np.testing.assert_allclose(labelled(False)(prediction, target), by_hand(*raw), rtol=1e-4)
    size = "" if scale == 1 else f", {scale}x the grid"
    for name, loss, data, targets in (
        ("no mask", labelled(False), target, (0.8, 1)),
        ("NaN targets", labelled(True), gappy, (1.5, 1.2)),
    ):
        for suffix, transform, limit in zip(
            ("", " and gradient"), (lambda f: f, jax.value_and_grad), targets, strict=True
        ):
            mine, theirs = jax.jit(transform(loss)), jax.jit(transform(by_hand))
            memory = mine.lower(prediction, data).compile().memory_analysis().temp_size_in_bytes
            yield compare(
                f"mse{suffix}, {name}{size}",
                lambda f=mine, data=data: f(prediction, data),
                lambda f=theirs: f(*raw),
                limit,
                rounds=21 if scale == 1 else 7,
                note=f"{memory / prediction.nbytes:.2f}x input in scratch",
            )
    if scale == 1:
        yield from tracing(labelled(True), (prediction, gappy), by_hand, raw)


def crps() -> Iterator[Row]:
    """The fair CRPS on 4x181x360 points, against the pairwise formula."""

    def pairwise(members: jax.Array, truth: jax.Array) -> jax.Array:
        size = len(members)
        distances = abs(members[:, None] - members).sum((0, 1))
        return (abs(members - truth).mean(0) - distances / (2 * size * (size - 1))).mean()

    def labelled(members: xr.DataArray, truth: xr.DataArray) -> jax.Array:
        return xjax.losses.crps(members, truth).total.data

    rng = np.random.default_rng(0)
    for size in (2, 4, 8, 16, 50):
        raw = [
            jnp.asarray(rng.standard_normal((*lead, 4, 181, 360), "float32"))
            for lead in ([size], [])
        ]
        data = [xr.DataArray(x, dims=("member", "time", "lat", "lon")[-x.ndim :]) for x in raw]
        np.testing.assert_allclose(labelled(*data), pairwise(*raw), rtol=1e-4)
        for suffix, transform in (("", lambda f: f), (" and gradient", jax.value_and_grad)):
            mine, theirs = jax.jit(transform(labelled)), jax.jit(transform(pairwise))
            pair = functools.partial(mine, *data), functools.partial(theirs, *raw)
            yield compare(f"crps{suffix}, {size} members", *pair, 1, most_seconds=3)


def tracing(loss, data, by_hand, raw) -> Iterator[Row]:
    def trace(function, args, cold: bool):
        def once() -> None:
            if cold:
                jax.clear_caches()
            jax.make_jaxpr(lambda *inside: function(*inside))(*args)

        return once

    for cold, name in ((False, "Tracing mse again"), (True, "Tracing mse with all caches cleared")):
        yield compare(name, trace(loss, data, cold), trace(by_hand, raw, cold), 3)
