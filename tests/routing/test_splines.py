"""Splines and `interp_along`, against SciPy and `np.interp`."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.interpolate as scipy
import xarray as xr

import xjax
from tests.samples import FROM_A_PROGRAM, assert_as_on_numpy, line

RNG = np.random.default_rng(0)
X = np.array([0.0, 1.0, 1.5, 4.0, 4.25, 6.0, 9.0, 10.0])
FIELD = xr.DataArray(RNG.normal(size=(8, 5)).astype("float32"), {"x": X, "y": X[:5]})
TARGETS = np.float32([-1, 0, 0.3, 1.2, 2.9, 4.1, 8.0, 9.9, 10, 11])
CURVES = {
    "quadratic": lambda x, y: scipy.make_interp_spline(x, y, 2),
    "cubic": scipy.CubicSpline,
    "pchip": scipy.PchipInterpolator,
    "akima": scipy.Akima1DInterpolator,
    "makima": lambda x, y: scipy.Akima1DInterpolator(x, y, method="makima"),
}


def beyond(method):
    is_global = method in ("quadratic", "cubic")
    return {"fill_value": "extrapolate"} if is_global else {"extrapolate": True}


@pytest.mark.long
@pytest.mark.parametrize("method", CURVES)
def test_interp_and_its_gradients_match_scipy(method):
    def at(a, targets):
        return a.isel(x=slice(None, None, -1)).interp(
            x=targets, method=method, kwargs=beyond(method)
        )

    def want(values, nu=0):
        return CURVES[method](X, values)(TARGETS.astype(float), nu, extrapolate=True)

    values, direction = FIELD.values.astype(float), RNG.normal(size=FIELD.shape)
    got = at(xjax.to_jax(FIELD), TARGETS)
    np.testing.assert_allclose(got, want(values), rtol=1e-4, atol=1e-5)
    np.testing.assert_array_equal(got.x, TARGETS)
    in_data, in_targets = jax.jit(xjax.grad(lambda *x: at(*x).sum(), (0, 1)))(FIELD, TARGETS)
    np.testing.assert_allclose(in_targets, want(values, 1).sum(1), rtol=1e-3, atol=1e-4)
    slope = (want(values + 1e-6 * direction) - want(values - 1e-6 * direction)).sum() / 2e-6
    assert float((in_data * direction).sum()) == pytest.approx(slope, rel=1e-3)


@pytest.mark.long
@pytest.mark.parametrize("method", CURVES)
def test_interpolate_na_fits_each_series_to_its_own_valid_cells(method):
    gappy = FIELD.copy(deep=True)
    gappy[[0, 3], 0] = gappy[[2, 3, 7], 1] = gappy[1:5, 2] = gappy[1:, 3] = np.nan

    def fill(a):
        return a.interpolate_na("x", method=method, **beyond(method))

    def want(values):
        valid = ~np.isnan(values)
        return (
            CURVES[method](X[valid], values[valid])(X, extrapolate=True)
            if valid.sum() > 1
            else values
        )

    values, direction = gappy.values.astype(float), RNG.normal(size=FIELD.shape)
    low, middle, high = (
        np.apply_along_axis(want, 0, values + k * direction) for k in (-1e-6, 0, 1e-6)
    )
    np.testing.assert_allclose(jax.jit(fill)(gappy), middle, rtol=1e-4, atol=1e-5)
    gradient = jax.jit(xjax.grad(lambda a: fill(a).sum()))(gappy)
    assert np.vdot(gradient.values, direction) == pytest.approx(
        np.nansum(high - low) / 2e-6, rel=1e-3
    )


DATED = FIELD.assign_coords(x=pd.Timestamp("2050") + pd.to_timedelta(X, "D"))
AS_XARRAY = {
    "outside": lambda a: a.interp(x=TARGETS, method="cubic"),
    "fill_value": lambda a: a.interp(x=TARGETS, method="quadratic", kwargs={"fill_value": 7}),
    "nan": lambda a: a.where((a.x != 1) | (a.y != 0)).interp(x=[5, 8], method="cubic"),
    "dates": lambda a: a.assign_coords(x=DATED.x).interp(x="2050-01-04T05", method="cubic"),
    "gaps": lambda a: a.where(a.x % 4 != 0).interpolate_na("x", method="pchip", limit=1),
    "ends": lambda a: a.where(a.x % 4 != 0).interpolate_na("x", method="akima"),
}


@pytest.mark.parametrize("name", AS_XARRAY)
@pytest.mark.sampled
def test_options_and_labels_are_xarrays(name):
    assert_as_on_numpy(AS_XARRAY[name], FIELD, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("method", ["cubic", "pchip"])
def test_two_dims_are_interpolated_at_stations_and_on_a_grid(method):
    x, y = np.array([0.4, 5.0, 9.5]), np.array([4.1, 0.2, 2.0])
    want = CURVES[method](X, CURVES[method](X[:5], FIELD.values.T.astype(float))(y).T)(x)
    data = xjax.to_jax(FIELD)
    np.testing.assert_allclose(data.interp(x=x, y=y, method=method), want, atol=1e-5)
    stations = {"x": xr.DataArray(x, dims="station"), "y": xr.DataArray(y, dims="station")}
    np.testing.assert_allclose(data.interp(stations, method=method), np.diag(want), atol=1e-5)


@pytest.mark.parametrize("order", ["xy", "yx"])
@pytest.mark.parametrize("along", ["x", "y"])
@pytest.mark.parametrize("count", [3, FIELD.sizes["y"]])
@pytest.mark.sampled
def test_stations_may_lie_along_a_dim_that_is_named_as_the_grids(order, along, count):
    at = {"x": np.linspace(0.4, 9.5, count), "y": np.linspace(4.1, 0.2, count)}
    rows = CURVES["cubic"](X[:5], FIELD.values.T.astype(float))(at["y"]).T
    stations = {dim: xr.DataArray(at[dim], dims=along) for dim in order}
    got = xjax.to_jax(FIELD).interp(stations, method="cubic")
    np.testing.assert_allclose(got, np.diag(CURVES["cubic"](X, rows)(at["x"])), atol=1e-5)


def test_what_scipy_rejects_raises_or_unchecked_is_nan():
    gappy = xjax.to_jax(line([1, np.nan, 2, 5], x=[0, 1, 2, 3]))
    for words, f in {
        "needs 4 points": lambda a: a.interpolate_na("x", method="cubic")[1],
        "finite values": lambda a: a.interp(x=2.5, method="pchip"),
    }.items():
        with pytest.raises(ValueError, match=words):
            f(gappy)
        with pytest.raises(FROM_A_PROGRAM, match=words):
            jax.block_until_ready(jax.jit(f)(gappy))
        with xjax.debug.unchecked():
            assert np.isnan(jax.jit(f)(gappy))


LEVELS = np.float32([1000, 850, 500, 200, 10])
PRESSURE = xr.DataArray(
    np.float32([[1000, 800, 400, 100], [150, 500, 700, 900], [np.nan, 850, 600, 200]]),
    {"x": ["sea", "flipped", "hill"]},
    ("x", "level"),
)
WIND = xr.DataArray(
    RNG.normal(size=(2, 4, 3)).astype("float32"),
    {"x": PRESSURE.x, "level": range(4)},
    ("t", "level", "x"),
    "wind",
    {"units": "m/s"},
)


def by_columns(wind, pressure, levels):
    def column(values, p):
        order = np.argsort(p)[: np.isfinite(p).sum()]
        return np.interp(levels, p[order], values[order], np.nan, np.nan)

    cores = {"input_core_dims": [["level"]] * 2, "output_core_dims": [["pressure"]]}
    return xr.apply_ufunc(column, wind, pressure, **cores, vectorize=True).transpose("t", ..., "x")


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_interp_along_matches_a_loop_over_columns(wrap):
    data = xr.Dataset({"wind": WIND, "p": PRESSURE, "orography": PRESSURE.min("level")})
    got = wrap(lambda d: xjax.interp_along(d, "p", "level", {"pressure": LEVELS}))(data)
    np.testing.assert_allclose(got.wind, by_columns(WIND, PRESSURE, LEVELS), rtol=1e-5)
    assert got.wind.dims == ("t", "pressure", "x") and got.wind.attrs == WIND.attrs
    assert got.indexes["pressure"].tolist() == LEVELS.tolist() and "level" not in got.coords
    np.testing.assert_array_equal(got.orography, data.orography)
    back = xjax.interp_along(got.p, got.pressure, "pressure", {"at": PRESSURE[::-1]})
    np.testing.assert_allclose(back.sel(x="sea"), [1000, 800, 400, np.nan])


def test_interp_along_has_a_gradient_in_the_data_the_position_and_the_targets():
    at = WIND, PRESSURE, LEVELS - np.float32(20)
    total = xjax.grad(lambda a, p, t: xjax.interp_along(a, p, "level", {"p": t}).sum(), (0, 1, 2))
    directions = [RNG.normal(size=each.shape) for each in at]
    low, high = (
        by_columns(*(x + k * d for x, d in zip(at, directions, strict=True))).sum()
        for k in (-1e-6, 1e-6)
    )
    got = sum(
        jnp.vdot(np.asarray(g), d) for g, d in zip(jax.jit(total)(*at), directions, strict=True)
    )
    assert got == pytest.approx(float(high - low) / 2e-6, rel=1e-3)


def test_interp_along_refuses_labels_that_differ():
    with pytest.raises(ValueError, match="exact"):
        xjax.interp_along(WIND, PRESSURE[:2], "level", {"pressure": LEVELS})
    with pytest.raises(ValueError, match="Did you mean 'level'"):
        xjax.interp_along(WIND, PRESSURE, "levels", {"pressure": LEVELS})
