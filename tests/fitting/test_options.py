"""`curvefit` takes xarray's options, and raises where it does."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import xarray as xr

import xjax
from tests.fitting.curves import (
    HOURS,
    TRUE,
    assert_as_scipy,
    assert_same_fit,
    curves,
    decay,
    fit,
    gappy,
)
from tests.samples import message_of
from xjax.errors import UnsupportedError

pytestmark = pytest.mark.filterwarnings("ignore::scipy.optimize.OptimizeWarning")
LONG = pytest.mark.long


def eagerly(f):
    return f


def long(*cases):
    return [pytest.param(each, marks=LONG) for each in cases]


@pytest.mark.parametrize("data", [curves(), gappy(), gappy().T], ids=["full", "gaps", "transposed"])
@pytest.mark.sampled
def test_a_fit_is_scipys(data):
    assert_as_scipy(fit, data, transform=eagerly)


def test_each_variable_of_a_dataset_is_fitted_wherever_it_lies():
    data = xr.Dataset({"u": gappy(), "host": curves(1)}, attrs={"title": "two"})
    got = fit(data.assign(u=xjax.to_jax(data.u)))
    assert_same_fit(xjax.to_jax(got), fit(data))
    assert isinstance(got.u_curvefit_coefficients.data, jax.Array)


@pytest.mark.parametrize(
    "options",
    [
        {"p0": {"dose": TRUE.dose + 0.5}, "bounds": {"tau": (0.1, TRUE.tau * 0 + 2)}},
        {"kwargs": {"sigma": 0.1 + HOURS / 9, "absolute_sigma": True}},
        *long(
            {"p0": {"tau": TRUE.tau * 2, "dose": 4}},
            {"p0": {"dose": 0}},
            {"bounds": {"dose": (2.5, np.inf), "tau": (0, 1)}},
            {"p0": {"tau": 0.5}, "bounds": {"tau": (0.5, 9)}},
            {"kwargs": {"sigma": 0.1 * 0.5 ** abs(HOURS[:, None] - HOURS)}},
            {"kwargs": {"sigma": 3, "ftol": 1e-10, "xtol": 1e-10, "gtol": 1e-10, "maxfev": 900}},
            {"param_names": ["height", "time"], "skipna": False},
            {"reduce_dims": "site"},
        ),
    ],
)
def test_an_option_is_as_in_xarray(options):
    assert_as_scipy(lambda a: fit(a, **options), curves())


def test_errors_go_with_their_points_where_there_are_gaps():
    sigma, data = 0.1 + HOURS / 9, gappy()
    got = fit(xjax.to_jax(data), kwargs={"sigma": sigma}).isel(site=2)
    valid = data[2].notnull().values
    assert_same_fit(got, fit(data[2, valid], kwargs={"sigma": sigma[valid]}))


def test_several_coords_make_a_surface():
    def bell(xy, height, x0, y0):
        x, y = xy
        return height * np.exp(-((x - x0) ** 2) - (y - y0) ** 2)

    x, y = (xr.DataArray(np.linspace(0, 2, n), dims=dim) for dim, n in (("x", 5), ("y", 6)))
    values = bell((x, y), xr.DataArray([2, 3], dims="case"), 0.7, 1.2) + 0.02 * np.sin(40 * x * y)
    data = values.where(values < 2.7).assign_coords(x=x, y=y).astype("float32")
    assert_as_scipy(lambda a: a.curvefit(["x", "y"], bell), data)


def test_another_variable_is_the_coord_with_gaps_of_its_own():
    times = (0.1 * TRUE.tau + curves().hour).where(curves().hour != 1).astype("float32")
    data = xr.Dataset({"level": curves(), "own": times, "shared": ("hour", 2 * HOURS)})

    def f(ds):
        return [ds.level.curvefit(ds[name], decay, "hour") for name in ("own", "shared")]

    for got, want in zip(jax.jit(f)(data), f(data), strict=True):
        assert_same_fit(got, want)


@LONG
def test_a_traced_copy_of_the_labels_names_the_dim():
    assert_as_scipy(
        lambda a, t: a.curvefit(t, decay), curves(), curves().hour.reset_coords(drop=True) * 1
    )


@LONG
def test_first_guesses_and_bounds_may_be_traced():
    def f(data, top):
        return fit(data, p0={"dose": data.max("hour")}, bounds={"tau": (0.1, top)})

    assert_same_fit(jax.jit(f)(curves(), 2.0), f(curves(), 2.0))


@LONG
@pytest.mark.parametrize("dtype", ["int16", "bfloat16", "bool"])
def test_the_data_may_have_any_dtype(dtype):
    data = xjax.to_jax(3 * curves() if dtype != "bool" else curves() > 1).astype(jnp.dtype(dtype))
    assert_same_fit(fit(data), fit(xjax.to_numpy(data).astype(float)))


def piecewise(t, dose, tau):
    values = np.zeros_like(t)
    values[t > 1] = 0.1
    return values + np.where(t < 5, decay(t, dose, tau), 0)


@pytest.mark.parametrize(
    "function",
    [
        lambda t, dose, tau=2: decay(t - t[0], dose, tau),
        *long(
            piecewise,
            lambda t, a, b: a * scipy.special.erfc(t / b),
            lambda t, a, b: np.polyval([a, b, 2], t),
            lambda t, top, k, h: top / (1 + (t / k) ** h),
            lambda t, a: a,
        ),
    ],
)
def test_a_function_is_written_for_numpy(function):
    assert_as_scipy(lambda a: a.curvefit("hour", function), gappy())


@LONG
def test_a_function_may_use_jax_or_take_any_number_of_parameters():
    def with_jax(t, *params):
        return params[0] * jnp.exp(-t / params[1])

    got = xjax.to_jax(curves()).curvefit("hour", with_jax, param_names=["dose", "tau"])
    assert_same_fit(got, fit(curves()))


def test_a_function_that_needs_values_runs_in_scipy_or_is_refused_with_its_line():
    def branching(t, dose, tau):
        return decay(t, dose, tau if tau > 0 else math.inf)

    assert_as_scipy(lambda a: a.curvefit("hour", branching), gappy(), transform=eagerly)
    with pytest.raises(TypeError) as error:
        jax.jit(lambda a: a.curvefit("hour", branching))(curves())
    assert "tau if tau > 0" in message_of(error)
    with pytest.raises(ZeroDivisionError):
        xjax.to_jax(curves()).curvefit("hour", lambda t, a: 1 / 0)


@pytest.mark.parametrize(
    "function",
    [
        lambda t, a, b: a + b * (t - t.mean()),
        *long(
            lambda t, a, b: a + b * t / t[-1],
            lambda t, a, b: a + b * np.cumsum(np.exp(-t)),
            lambda t, a, b: a + b * t / len(t),
        ),
    ],
)
def test_a_function_of_all_the_points_is_right_or_refuses_gaps(function):
    assert_as_scipy(lambda a: a.curvefit("hour", function), curves(), transform=eagerly)
    with pytest.raises(UnsupportedError, match="needs all the points"):
        xjax.to_jax(gappy()).curvefit("hour", function)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (curves().where(curves() > 0.1, np.inf), {"errors": "ignore"}),
        (curves().where(curves().hour == 1), {"errors": "ignore"}),
        (gappy(), {"skipna": False}),
        (curves(), {"p0": {"tau": 5}, "bounds": {"tau": (0, 1)}}),
        (curves(), {"p0": {"tau": 1}, "bounds": {"tau": (1, 1)}}),
        (curves(), {"kwargs": {"sigma": [1, 2]}}),
        (curves(), {"kwargs": {"maxfev": 4}}),
    ],
)
@pytest.mark.sampled
def test_it_raises_where_xarray_does(data, options):
    with pytest.raises((TypeError, ValueError, RuntimeError)) as want:
        fit(data, **options)
    with pytest.raises(want.type):
        fit(xjax.to_jax(data), **options)


def test_an_option_of_scipys_that_it_lacks_is_refused_by_name():
    with pytest.raises(UnsupportedError, match="'loss'"):
        fit(xjax.to_jax(curves()), kwargs={"loss": "huber"})


def test_a_fit_that_has_not_converged_raises_or_is_nan():
    def f(data, errors):
        return fit(
            data, p0={"tau": TRUE.tau * [1, 1e-9, 1], "dose": TRUE.dose * [1, 0, 1]}, errors=errors
        )

    late = curves()[:, 1:]  # where such a quick decay is 0, whatever its parameters
    with pytest.raises(Exception, match=r"(?s)RuntimeError.*series number 1 has not converged"):
        jax.block_until_ready(jax.jit(f, static_argnums=1)(late, "raise"))
    got = f(xjax.to_jax(late), "ignore")
    assert_same_fit(got, fit(late.where(late.site != "b")))


@LONG
@pytest.mark.parametrize("empty", [{"hour": slice(0)}, {"hour": slice(2)}])
def test_there_may_be_no_points_or_none_to_spare(empty):
    assert_as_scipy(fit, curves().isel(empty))


def test_an_eager_fit_compiles_once_and_sees_what_its_function_closes_over(caplog):
    shift = np.zeros(())

    def shifted(seed):
        data = xjax.to_jax(curves(seed))
        return data.curvefit("hour", lambda t, dose, tau: decay(t, dose, tau) + shift)

    shifted(0)
    with jax.log_compiles():
        shifted(1)
    assert "Finished XLA compilation" not in caplog.text
    shift += 0.5
    assert_same_fit(shifted(0), fit(curves() - 0.5))
