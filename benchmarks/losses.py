"""The weighted loss of a weather model, against the same loss in jax.numpy."""

import functools
import itertools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

import xjax
from benchmarks.by_hand import pairwise_crps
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


def energy_formula(members: jax.Array, truth: jax.Array) -> jax.Array:
    def distance(differences: jax.Array) -> jax.Array:
        return jnp.sqrt((differences**2).mean((-3, -2, -1)) + 1e-30)

    pairs = 2 * len(members) * (len(members) - 1)
    return distance(members - truth).mean() - distance(members[:, None] - members).sum() / pairs


def gappy_crps_formula(members: jax.Array, truth: jax.Array) -> jax.Array:
    known, has = jnp.nan_to_num(members), ~jnp.isnan(members)
    count, sizes = has.sum(0), jnp.where(has, abs(known - truth), 0).sum(0)
    distances = jnp.where(has[:, None] & has, abs(known[:, None] - known), 0).sum((0, 1))
    each = sizes / jnp.maximum(count, 1) - distances / jnp.maximum(2 * count * (count - 1), 1)
    return each.mean(where=count > 1)


def gappy_spread_formula(members: jax.Array, truth: jax.Array) -> jax.Array:
    has = ~jnp.isnan(members)
    enough = has.sum(0) > 1
    variance = jnp.var(jnp.nan_to_num(members), 0, ddof=1, where=has | ~enough)
    return jnp.sqrt(variance.mean(where=enough))


SKIPPING = {"skip_missing_members": True}
# Each score, its options, and its formula.
ENSEMBLE_SCORES = {
    "crps": (xjax.losses.crps, {}, pairwise_crps),
    "almost-fair crps": (
        xjax.losses.crps,
        {"fair": 0.95},
        functools.partial(pairwise_crps, fair=0.95),
    ),
    "crps, missing members": (xjax.losses.crps, SKIPPING, gappy_crps_formula),
    "spread, missing members": (xjax.losses.spread, SKIPPING, gappy_spread_formula),
    "energy": (xjax.losses.energy, {}, energy_formula),
}


def ensembles(sizes: tuple[int, ...] = (2, 8, 16, 50)) -> Iterator[Row]:
    """The scores of an ensemble on 4x181x360 points, against their formulas."""
    rng = np.random.default_rng(0)
    for (name, (score, options, formula)), size in itertools.product(
        ENSEMBLE_SCORES.items(), sizes
    ):
        values = rng.standard_normal((size + 1, 4, 181, 360), "float32")
        values[1:][(rng.random(values[1:].shape) < 0.1) & (options is SKIPPING)] = np.nan
        raw = jnp.asarray(values[1:]), jnp.asarray(values[0])
        data = [xr.DataArray(x, dims=("member", "time", "lat", "lon")[-x.ndim :]) for x in raw]

        def labelled(*pair: xr.DataArray, score=score, options=options) -> jax.Array:
            return score(*pair, **options).total.data

        for suffix, transform in (("", lambda f: f), (" and gradient", jax.value_and_grad)):
            mine, theirs = jax.jit(transform(labelled)), jax.jit(transform(formula))
            pair = functools.partial(mine, *data), functools.partial(theirs, *raw)
            np.testing.assert_allclose(*(jax.tree.leaves(f())[0] for f in pair), rtol=1e-3)
            yield compare(f"{name}{suffix}, {size} members", *pair, 1, rounds=9, most_seconds=1)


def areas() -> Iterator[Row]:
    """A million cells with corners, against one sine and one cosine of each corner's angles."""
    lon, lat = np.meshgrid(np.linspace(0, 360, 1001), np.linspace(-90, 90, 1001))
    corners = {
        name: np.stack([x[:-1, :-1], x[:-1, 1:], x[1:, 1:], x[1:, :-1]], -1)
        for name, x in {"lat": lat, "lon": lon}.items()
    }
    grid = xr.Dataset(
        {f"{name}_bnds": (("y", "x", "nv"), x) for name, x in corners.items()},
        {name: (("y", "x"), x.mean(-1), {"bounds": f"{name}_bnds"}) for name, x in corners.items()},
    )
    yield compare(
        "weights.area of a million cells",
        lambda: xjax.weights.area(grid).data,
        lambda: [f(np.deg2rad(x)) for x in corners.values() for f in (np.sin, np.cos)],
        rounds=3,
    )


def tracing(loss, data, by_hand, raw) -> Iterator[Row]:
    def trace(function, args, cold: bool):
        def once() -> None:
            if cold:
                jax.clear_caches()
            jax.make_jaxpr(lambda *inside: function(*inside))(*args)

        return once

    for cold, name in ((False, "Tracing mse again"), (True, "Tracing mse with all caches cleared")):
        yield compare(name, trace(loss, data, cold), trace(by_hand, raw, cold), 3)
