"""Labels that lie far from 0 keep their digits, wherever they meet JAX data."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.samples import assert_as_on_numpy, assert_numpy_code_agrees, assert_same, line
from xjax._base.errors import XjaxError

STEPS = np.array([0, 1, 2, 4, 5, 7, 10.0])
LABELS = {
    "julian_days": 2459000 + STEPS / 24,
    "float_seconds": 1.7e9 + 60 * STEPS,
    "whole_seconds": (1.7e9 + 60 * STEPS).astype(int),
}
VALUES = np.float32([-0.1, 1.4, -0.7, 0.4, 0.9, 0.1, -0.8])
trapezoid = getattr(np, "trapezoid", None) or np.trapz


@pytest.fixture(params=LABELS)
def times(request):
    return LABELS[request.param]


LABELLED = {
    "corr": lambda a: xr.corr(a, a.x),
    "cov": lambda a: xr.cov(a.x, a.where(a > -0.5), "x"),
    "width_of_a_pulse": lambda a: a.x.weighted(abs(a).astype(float)).std("x"),
    "comparison": lambda a: (0 * a + np.float32(a.x.values[3])) >= a.x,
}


@pytest.mark.parametrize("name", LABELLED)
@pytest.mark.sampled
def test_xarray_code_agrees(name, times):
    if name == "comparison":
        times = times.astype(float)
    assert_as_on_numpy(LABELLED[name], line(VALUES, x=times), rtol=1e-4)


def test_a_difference_from_the_labels_is_exact():
    seconds = LABELS["float_seconds"]
    for dtype in "int32", "float32":
        assert_as_on_numpy(lambda a: a - a.x, line(seconds[::-1], dtype, x=seconds))


def test_floats_that_stand_for_labels_equal_them():
    array = line(VALUES, x=np.linspace(0.1, 0.7, 7))
    assert_as_on_numpy(lambda a: a.x == a.idxmax("x").drop_vars("x", errors="ignore"), array)


RAW = {
    "gradient": lambda y, t: (np.gradient(y, t), np.gradient(y, t, edge_order=2)),
    "trapezoid": trapezoid,
    "interp_with_a_period": lambda y, t: np.interp(t[:3] + 0.01, t, y, period=11 * (t[1] - t[0])),
    "corrcoef": lambda y, t: (np.corrcoef(y, t), np.cov(t, y)),
    "polyfit": lambda y, t: np.polyfit(t, y, 1),
    "lstsq": lambda y, t: np.linalg.lstsq(np.c_[t / t[0], np.ones(7)], y, rcond=None)[:3],
    "searchsorted": lambda y, t: np.searchsorted(t, 0 * y + np.float32(t[3])),
    "histogram": lambda y, t: np.histogram(t, t[::2], weights=y)[0],
}


@pytest.mark.parametrize("name", RAW)
@pytest.mark.sampled
def test_numpy_code_agrees(name, times):
    assert_numpy_code_agrees(lambda y: RAW[name](y, times), VALUES, rtol=1e-3)


@pytest.mark.parametrize("options", [{}, {"cov": True}, {"w": STEPS + 1, "cov": "unscaled"}])
@pytest.mark.sampled
def test_a_parabola_through_years(options):
    years = 2000 + STEPS
    assert_numpy_code_agrees(lambda y: np.polyfit(years, y, 2, **options), VALUES, rtol=2e-3)
    fit = jax.jit(xjax.traceable(lambda x, y: np.polyfit(x, y, 2, **options)))
    want = np.polyfit(years, VALUES, 2, **options)
    jax.tree.map(lambda *x: np.testing.assert_allclose(*x, rtol=2e-3), fit(years, VALUES), want)


def test_a_polynomial_that_rounding_would_swamp_is_refused():
    seconds = LABELS["float_seconds"]
    with pytest.raises(XjaxError, match="too coarse"):
        xjax.traceable(lambda y: np.polyval(np.polyfit(seconds, y, 1), seconds))(jnp.array(VALUES))


DYNAMIC = {
    "corr": LABELLED["corr"],
    "difference": lambda a: (0 * a + np.float32(2459000)) - a.x,
    "gradient": lambda a: a.copy(data=np.gradient(a.data, a.x.data)),
    "interp_along": lambda a: xjax.interp_along(a, "x", "x", {"at": [2459000.1, 2459000.3]}),
}


@pytest.mark.parametrize("name", DYNAMIC)
def test_dynamic_labels_keep_their_digits_too(name):
    f = xjax.traceable(DYNAMIC[name])
    jitted = xjax.jit(f, dynamic="x")
    for shift in 0, 0.013:
        array = xjax.to_jax(line(VALUES, x=LABELS["julian_days"] + shift))
        assert_same(jitted(array), f(array), rtol=1e-4)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
def test_interp_along_agrees_with_numpy(times, transform):
    targets = times[0] + (times[1] - times[0]) * np.array([-0.1, 0, 0.5, 3.25, 10, 10.1])
    at = transform(lambda a: xjax.interp_along(a, "when", "x", {"at": targets}))
    want = np.interp(targets, times, VALUES, np.nan, np.nan)
    np.testing.assert_allclose(at(xjax.to_jax(line(VALUES, when=times))), want, atol=1e-5)


def test_interp_along_takes_traced_integers_and_refuses_rounded_floats():
    array = line(VALUES, when=LABELS["float_seconds"])
    at = jax.jit(lambda a, t: xjax.interp_along(a, "when", "x", {"at": t}))
    np.testing.assert_allclose(at(array, 1_700_000_030), VALUES[:2].mean(), rtol=1e-6)
    with pytest.raises(XjaxError, match="too coarse for the labels of 'when'"):
        at(array, 1.7e9 + 30)


def test_interp_along_hits_a_float32_position_at_the_end_of_its_range():
    sigma = xjax.to_jax(line([0.1, 0.4, 0.7]))
    got = xjax.interp_along(xjax.to_jax(line([1, 2, 3])), sigma, "x", {"sigma": [0.1, 0.7, 0.71]})
    np.testing.assert_allclose(got, [1, 3, np.nan], rtol=1e-6)


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("first", [0, 7000, 14590])
@pytest.mark.sampled
def test_the_trend_at_a_station_with_ten_valid_days(first, degree):
    values = np.full((14600, 2), np.nan, "f4")
    values[first : first + 10, 0] = 289 - 0.1 * np.arange(10) + 0.05 * np.arange(10) ** 2
    values[:, 1] = 280 + 1e-3 * np.arange(14600) + 1e-7 * np.arange(14600) ** 2
    array = xr.DataArray(values, {"x": np.arange(14600)}, ("x", "station"))
    assert_as_on_numpy(lambda a: a.polyfit("x", degree), array, rtol=5e-3, atol=0)


def test_a_fit_that_repeated_labels_leave_open_is_numpys():
    array = line([1, 3, np.nan, np.nan, 2, np.nan], x=[1, 1, 2, 3, 4, 5])
    with pytest.warns(Warning, match="poorly conditioned"):
        assert_as_on_numpy(lambda a: a.polyfit("x", 2), array, rtol=1e-4)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_polyval_at_one_label_is_right_or_refused(transform):
    years = np.arange(2000, 2020)
    series = xr.DataArray(0.01 * (years - 2010.0) ** 3 + 1, {"x": years})

    def at(label, degree):
        return lambda a: xr.polyval(
            xr.DataArray(label), a.polyfit("x", degree).polyfit_coefficients
        )

    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="too coarse for the labels"):
        jax.block_until_ready(transform(at(2025, 3))(xjax.to_jax(series)))
    got = transform(at(2025, 1))(xjax.to_jax(series))
    np.testing.assert_allclose(got, at(2025, 1)(series), rtol=1e-3)


def test_the_weighted_spread_of_julian_days_is_exact_where_numpys_is_not():
    # NumPy adds float32 weights up in float32, which moves its mean by hours.
    hours, weights = np.arange(7), np.float32([0.1, 1.4, 0.7, 0.4, 0.9, 0.1, 0.8])
    days = xjax.to_jax(xr.DataArray(weights, {"x": 2459000 + hours / 24}))
    want = np.sqrt(np.cov(hours / 24, aweights=weights, ddof=0))
    np.testing.assert_allclose(days.x.weighted(days).std(), want, rtol=1e-5)
