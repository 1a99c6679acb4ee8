"""A result that is exact on NumPy data is exact, and a tie breaks as NumPy's and SciPy's do."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.kernels.paths import PATHS, on_path
from tests.samples import assert_as_on_numpy, assert_numpy_code_agrees, line

EXACTLY = {"rtol": 0, "atol": 0}
# Each column has as many wet members as its number says.
WET = xr.DataArray(np.arange(50)[:, None] < np.arange(51), dims=("member", "x"))
ONES = xr.ones_like(WET.member, "f4")
SHARES = {
    "mean": lambda a: a.mean("member"),
    "mean_of_floats": lambda a: (a * np.float32(1)).mean("member", skipna=False),
    "weighted": lambda a: a.weighted(ONES).mean("member"),
    "weighted_keeping_nan": lambda a: a.weighted(ONES).mean("member", skipna=False),
    "rolling": lambda a: a.rolling(member=50).mean().isel(member=-1),
    "coarsen": lambda a: a.coarsen(member=50).mean().isel(member=0),
    "groupby": lambda a: a.groupby(ONES.rename("g")).mean().isel(g=0, drop=True),
    "average": lambda a: a.reduce(np.average, "member", weights=np.ones(50)),
    "pad": lambda a: a.astype("f4").pad(member=1, mode="mean").isel(member=0),
    "loss": lambda a: xjax.losses.mae(a * 1.0, 0.0 * a, keep="x", skipna=False).total,
}


@pytest.mark.parametrize("name", SHARES)
def test_five_members_of_fifty_are_a_tenth(name):
    for run in SHARES[name], jax.jit(SHARES[name]):
        np.testing.assert_array_equal(run(xjax.to_jax(WET)), np.float32(np.arange(51) / 50))


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("skipna", [True, False])
@pytest.mark.sampled
def test_constant_data_has_no_gradient_of_std(path, skipna):
    with on_path(path):
        for size in 3, 21, 41:
            constant = xr.DataArray(np.full((size, 2), 273.15, "f4"), dims=("t", "x"))
            gradient = jax.jit(xjax.grad(lambda a: a.std("t", skipna=skipna).sum()))(constant)
            assert not gradient.any()


def test_a_percentile_rank_is_a_true_quotient():
    got = jax.jit(lambda a: a.rank("x", pct=True))(line(np.arange(50)))
    np.testing.assert_array_equal(got, np.float32(np.arange(1, 51) / 50))


@pytest.mark.parametrize("decimals", [1, 2, 3, -1])
def test_rounding_gives_the_nearest_float_to_each_decimal(decimals):
    values = np.random.default_rng(0).normal(size=500) * 30
    assert_as_on_numpy(lambda a: a.round(decimals), line(values), **EXACTLY)


GRIDS = {
    "tenths": np.linspace(0, 1, 41),
    "through_zero": np.linspace(-1.3, 1.3, 41),
    "julian_days": 2459000 + np.arange(41) / 24,
    "whole": np.arange(41),
}


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.sampled
def test_nearest_at_a_midpoint(grid):
    x = GRIDS[grid]
    array = line(np.arange(41), x=x)
    assert_as_on_numpy(lambda a: a.interp(x=x[:-1] / 2 + x[1:] / 2, method="nearest"), array)
    for period in 2, 4:
        gappy = array.where(np.arange(41) % period == 0)
        assert_as_on_numpy(lambda a: a.interpolate_na("x", method="nearest"), gappy)


@pytest.mark.parametrize("method", ["sel", "interp"])
def test_nearest_to_a_traced_midpoint(method):
    x = GRIDS["tenths"]
    targets = xr.DataArray(np.float32(x[:-1] / 2 + x[1:] / 2), dims="point")

    def nearest(a, targets):
        return getattr(a, method)(x=targets, method="nearest").drop_vars("x")

    assert_as_on_numpy(nearest, line(np.arange(41), x=x), targets)


EDGES = np.arange(21) / 10
AMONG_EDGES = {
    "digitize": lambda x: [np.digitize(x, e, r) for e in (EDGES, EDGES[::-1]) for r in (0, 1)],
    "searchsorted": lambda x: [np.searchsorted(EDGES, x, side) for side in ("left", "right")],
    "searched": lambda x: [np.searchsorted(x, EDGES, side) for side in ("left", "right")],
    "histogram": lambda x: [np.histogram(x, e)[0] for e in (EDGES, EDGES[:10], EDGES[7:12])],
    "histogram_in_a_range": lambda x: np.histogram(x, 20, (0, 2))[0],
    "histogram2d": lambda x: np.histogram2d(x, x[::-1], [EDGES, EDGES[::4]])[0],
    # With few elements NumPy 1 compares with each as a scalar, and so rounds it to float32.
    "isin": lambda x: [np.isin(*pair) for pair in ((x, EDGES), (x, EDGES[:18]), (EDGES, x))],
}


@pytest.mark.parametrize("name", AMONG_EDGES)
@pytest.mark.sampled
def test_float32_among_float64_edges(name):
    assert_numpy_code_agrees(AMONG_EDGES[name], np.float32(EDGES), **EXACTLY)


def test_integers_are_searched_exactly():
    seconds = np.int32(1_700_000_000 + np.arange(40))
    wanted = [-np.inf, 1_700_000_003, 1_700_000_003.5, 1e12, np.nan]

    def f(x):
        return np.searchsorted(x, wanted), np.searchsorted(x, wanted, "right"), np.isin(x, x[::2])

    assert_numpy_code_agrees(f, seconds, **EXACTLY)


def test_a_true_quotient_has_its_derivatives():
    def mean(x):
        return xr.DataArray(x).mean(skipna=False).data

    np.testing.assert_allclose(jax.linear_transpose(mean, jnp.ones(4))(1.0)[0], 0.25)
    np.testing.assert_allclose(jax.hessian(lambda x: mean(x) ** 2)(jnp.ones(4)), 0.125)
