"""Kernels against NumPy, pandas and closed forms, where float32 or odd sizes could trip them."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import xjax
from xjax._kernels import quantiles

RNG = np.random.default_rng(0)
# Pressure in Pa, with a trend far larger than its noise.
PRESSURE = (101325 + np.linspace(0, 5000, 20000) + RNG.normal(size=20000)).astype("float32")
PRESSURE[RNG.random(20000) < 0.05] = np.nan


@pytest.mark.parametrize("name", ["sum", "mean", "std", "var"])
def test_rolling_is_accurate_in_float32_on_a_large_offset(name):
    got = getattr(
        xr.DataArray(jnp.asarray(PRESSURE), dims="t").rolling(t=30, min_periods=20), name
    )()
    windows = np.lib.stride_tricks.sliding_window_view(PRESSURE.astype(float), 30)
    want = getattr(np, "nan" + name)(windows, axis=1)
    np.testing.assert_allclose(got.values[29:], want, rtol=3e-6)


def test_rolling_exp_is_accurate_in_float32_on_a_large_offset():
    got = xr.DataArray(jnp.asarray(PRESSURE[:500]), dims="t").rolling_exp(t=9).std()
    np.testing.assert_allclose(
        got, pd.Series(PRESSURE[:500].astype(float)).ewm(span=9).std(), rtol=1e-4
    )


def test_a_large_group_is_accurate_in_float32():
    values = np.tile(PRESSURE, 50)
    array = xr.DataArray(jnp.asarray(values), {"g": ("t", np.arange(values.size) % 2)}, "t")
    want = [np.nanmean(values[i::2], dtype=float) for i in range(2)]
    np.testing.assert_allclose(array.groupby("g").mean(), want, rtol=2e-6)


def test_an_infinity_spoils_only_its_own_windows():
    rolled = xr.DataArray(jnp.array([1, np.inf, 2, 3, 4]), dims="t").rolling(t=2)
    np.testing.assert_array_equal(rolled.sum(), [np.nan, np.inf, np.inf, 5, 7])
    np.testing.assert_array_equal(rolled.var(), [np.nan, np.nan, np.nan, 0.25, 0.25])


@pytest.mark.thorough
@given(
    st.integers(1, 9),
    st.integers(1, 20),
    st.booleans(),
    st.sampled_from(["sum", "max", "var"]),
    st.data(),
)
def test_any_window_matches_pandas(length, size, center, name, data):
    values = np.array(
        data.draw(
            st.lists(st.sampled_from([np.nan, 1.0, 2.5, -4.0]), min_size=length, max_size=length)
        )
    )
    least = data.draw(st.integers(1, size))
    options = {"ddof": 1} if name == "var" else {}
    rolled = xr.DataArray(jnp.asarray(values), dims="t").rolling(
        t=size, center=center, min_periods=least
    )
    want = getattr(pd.Series(values).rolling(size, least, center), name)()
    np.testing.assert_allclose(getattr(rolled, name)(**options), want, rtol=1e-5, atol=1e-6)


METHODS = "linear lower higher nearest midpoint inverted_cdf averaged_inverted_cdf interpolated_inverted_cdf hazen weibull median_unbiased normal_unbiased"  # noqa: E501


@pytest.mark.parametrize("method", METHODS.split())
def test_each_quantile_method_matches_numpy(method):
    values = np.where(np.tri(12, 11, -1, bool), np.nan, RNG.normal(size=(12, 11)))[:-1]
    q = [0, 0.1, 0.25, 0.3, 0.5, 0.77, 1]
    got = quantiles.quantile(jnp.asarray(values), q, 1, skipna=True, method=method)
    np.testing.assert_allclose(got, np.nanquantile(values, q, 1, method=method), atol=1e-6)


def test_a_quantile_of_many_samples_matches_numpy():
    got = quantiles.quantile(jnp.asarray(PRESSURE), [0.01, 0.5], skipna=True)
    np.testing.assert_allclose(got, np.nanquantile(PRESSURE, [0.01, 0.5]), rtol=1e-6)


def test_seconds_a_century_on_survive_float32():
    time = np.array(
        ["1950", "2050-01-01T00:00:00", "2050-01-01T00:00:01", "2050-01-01T00:00:04"], "M8[ns]"
    )
    array = xjax.to_jax(xr.DataArray([0.0, 0.0, np.nan, 4.0], {"time": time}))
    filled = array.interpolate_na("time", max_gap="4s")
    np.testing.assert_allclose(filled, [0, 0, 1, 4], rtol=1e-4)
    assert np.isnan(array.interpolate_na("time", max_gap="3s")[2])
    np.testing.assert_allclose(filled.interp(time="2050-01-01T00:00:03"), 3, rtol=1e-4)
    np.testing.assert_allclose(filled.differentiate("time", datetime_unit="s")[2:], 1, rtol=1e-4)


GRIDS = {
    "even": np.arange(6.0) * 60,
    "even_but_for_rounding": np.linspace(0, 1, 6),
    "stretched": np.array([0, 1, 2, 1e6, 1e6 + 1, 2e6]),
    "descending": np.array([9.0, 8, 4, 3, 2, 0]),
}


@pytest.mark.parametrize("odd", [1e20, np.nan, np.inf])
@pytest.mark.parametrize("grid", GRIDS)
def test_an_odd_cell_moves_a_derivative_no_more_than_its_weight_says(grid, odd):
    values = np.where(np.eye(6), odd, [4, 0, 3, 1, 2, 5]).astype("float32")
    known, traced = GRIDS[grid], GRIDS[grid].astype("float32")

    def slopes(values, x):
        return np.gradient(values, x, axis=1, edge_order=2)

    on_jax = xjax.traceable(slopes)
    with np.errstate(invalid="ignore"):
        want = [slopes(values.astype(float), x.astype(float)) for x in (known, traced)]
    np.testing.assert_allclose(jax.jit(lambda y: on_jax(y, known))(values), want[0], rtol=1e-5)
    np.testing.assert_allclose(jax.jit(on_jax)(values, traced), want[1], rtol=1e-5)


def test_a_derivative_on_an_even_grid_has_a_gradient_in_the_positions():
    values, x = np.float32([4, 0, 3, 1, 2, 5]), np.arange(6.0)
    got = jax.jacobian(xjax.traceable(np.gradient), 1)(jnp.asarray(values), jnp.asarray(x))
    ahead, behind = (
        np.stack([np.gradient(values.astype(float), x + step) for step in size * np.eye(6)], 1)
        for size in (1e-6, -1e-6)
    )
    np.testing.assert_allclose(got, (ahead - behind) / 2e-6, atol=1e-5)


def test_the_gradient_in_the_target_position_is_the_slope():
    profile = xjax.to_jax(xr.DataArray([9.0, 3.0, 1.0], {"z": [3.0, 1.0, 0.0]}))
    slope = xjax.grad(lambda z: profile.interp(z=z).sum())(jnp.array([0.5, 2.0, 7.0]))
    np.testing.assert_allclose(slope, [2, 3, 0])


def test_the_rate_of_rolling_exp_can_be_learned():
    data = xjax.to_jax(xr.DataArray([1.0, 0.0], dims="t"))
    last = xjax.grad(lambda alpha: data.rolling_exp(t=alpha, window_type="alpha").sum()[-1])
    assert float(jax.jit(last)(0.3)) == pytest.approx(-1)


def test_std_has_a_finite_gradient_where_the_data_is_constant():
    data = xr.DataArray([[1.0, 1.0], [np.nan, 2.0], [np.nan, np.nan]], dims=("x", "t"))
    weights = xr.DataArray([1.0, 3.0], dims="t")
    for std in (
        lambda a: a.std("t"),
        lambda a: a.rolling(t=2, min_periods=1).std(),
        lambda a: a.weighted(weights).std("t"),
    ):
        assert np.isfinite(xjax.grad(lambda a, std=std: std(a).sum())(data)).all()


def test_x64_gives_numpys_dtypes_and_precision(x64):
    host = xr.DataArray(PRESSURE[:99].astype(float), {"t": np.arange(99)})
    for f in (
        lambda a: a.rolling(t=5, min_periods=1).mean(),
        lambda a: a.polyfit("t", 3).polyfit_coefficients,
        lambda a: a.argmax("t"),
    ):
        got, want = jax.jit(f)(host), f(host)
        assert got.dtype == want.dtype
        np.testing.assert_allclose(got, want, rtol=1e-7)


@pytest.mark.parametrize("dtype", ["bool", "int8", "int32"])
def test_x64_averages_integers_in_float64(x64, dtype):
    host = xr.DataArray(np.arange(7).astype(dtype), {"t": np.arange(7) // 3})
    for f in (
        lambda a: a.mean(),
        lambda a: a.std(),
        lambda a: a.var(),
        lambda a: a.groupby("t").mean(),
        lambda a: a.coarsen(t=3, boundary="trim").mean(),
    ):
        got, want = jax.jit(f)(host), f(host)
        assert got.dtype == want.dtype
        np.testing.assert_allclose(got, want, rtol=1e-12)
