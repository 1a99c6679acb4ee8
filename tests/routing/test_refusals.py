"""What cannot be traced raises an error that names the cause, and the fix it gives works."""

from datetime import timedelta

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.special
import xarray as xr

import xjax
from tests.samples import assert_same, message_of, weather

SST = weather().sst.isel(level=0, lat=0, drop=True)


def branch(a):
    return a if a.mean() > 0 else -a


def assign_under_mask(a):
    a[a.isel(lon=0, drop=True) > 0] = a[:2].data
    return a


def by_position(a):
    return a.drop_vars("time").isel(time=a.argmax("time"))


def by_class(a):
    return a.where(classes(a) == xr.DataArray([0, 1], dims="class")).mean("time")


def classes(a):
    return (a.fillna(0).sum("lon") > 0).astype(int).rename("sign")


def lagged(a):
    return a.copy(data=np.sort(a.values))


# The expression; words that its error must have; the fix; and what the fix must give on NumPy.
REFUSED = {
    "dropna": (
        lambda a: a.dropna("time").sum(),
        ["dropna('time') on 'sst' cannot run under jit", "size of the result", "sst.fillna(0)"],
        lambda a: a.fillna(0).sum(),
    ),
    "where_drop": (
        lambda a: a.where(a > 0, drop=True).mean(),
        ["where(drop=True) on 'sst'", "sst.where(cond)"],
        lambda a: a.where(a > 0).mean(),
    ),
    "mask": (
        lambda a: a[a.sum("lon") > 0].mean(),
        ["along 'time' with a boolean mask", "obj.where(mask)"],
        lambda a: a.where(a.sum("lon") > 0).mean(),
    ),
    "assignment_under_mask": (
        assign_under_mask,
        ["boolean mask", "xr.where(mask, value, obj)"],
        lambda a: xr.where(a.isel(lon=0, drop=True) > 0, a * 2, a),
    ),
    "groupby": (
        lambda a: a.groupby(classes(a)).mean(),
        ["groupby('sign') on 'sst'", "obj.where(labels == xr.DataArray(classes, dims='class'))"],
        by_class,
    ),
    "values": (
        lagged,
        [".values", "on 'sst'", "xjax.callback"],
        lambda a: xjax.callback(lagged, a, like=a),
    ),
    "if": (branch, ["`if`", "on 'sst'", "xr.where"], lambda a: xr.where(a.mean() > 0, a, -a)),
    "picked_dates": (
        lambda a: a.isel(time=a.argmax("time")),
        ["labels of 'time'", "datetime64", "obj.drop_vars('time')"],
        by_position,
    ),
    "idxmax_of_dates": (
        lambda a: a.idxmax("time"),
        ["datetime64", "obj.argmax('time')"],
        lambda a: a.argmax("time"),
    ),
    "equals": (
        lambda a: a.equals(a + 0),
        ["equals", "(a == b).all()"],
        lambda a: (a == a + 0).all(),
    ),
    "text": (
        lambda a: xr.where(a > 0, "warm", "cold"),
        ["JAX holds only numbers"],
        lambda a: xr.where(a > 0, 1, 0),
    ),
    "barycentric": (
        lambda a: a.interp(lon=[5.0], method="barycentric"),
        ["interp(method='barycentric')", "method='linear'"],
        lambda a: a.interp(lon=[5.0], method="linear"),
    ),
    "spline_fill": (
        lambda a: a.interpolate_na("lon", method="krogh"),
        ["interpolate_na(method='krogh')", "method='linear'"],
        lambda a: a.interpolate_na("lon"),
    ),
    "curvefit": (
        lambda a: a.curvefit("lon", lambda x, k: k * x, kwargs={"method": "dogbox"}),
        ["curvefit", "'method'", "sigma"],
        lambda a: a.curvefit("lon", lambda x, k: k * x),
    ),
    "high_powers_of_dates": (
        lambda a: a.polyfit("time", 3),
        ["too large for float32", "assign_coords"],
        lambda a: a.assign_coords(time=(a.time - a.time[0]) / np.timedelta64(30, "D")).polyfit(
            "time", 3
        ),
    ),
    "unknown_ufunc": (
        lambda a: scipy.special.struve(0, a),
        ["struve", "xjax.callback"],
        lambda a: xjax.callback(lambda host: scipy.special.struve(0, host), a, like=a.rename(None)),
    ),
    "numpy_in_callback": (
        lambda a: xr.apply_ufunc(lambda x: np.tanh(x), a),
        ["jax.numpy in place of numpy"],
        lambda a: xr.apply_ufunc(jnp.tanh, a),
    ),
}


@pytest.mark.parametrize("name", REFUSED)
@pytest.mark.sampled
def test_the_error_names_the_cause_and_a_fix_that_works(name):
    expression, words, fix = REFUSED[name]
    with pytest.raises((TypeError, ValueError)) as error:
        jax.jit(expression)(SST)
    assert [word for word in words if word not in message_of(error)] == []
    assert_same(jax.jit(fix)(SST), fix(SST), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", ["dropna", "where_drop", "mask", "groupby", "if", "picked_dates"])
def test_eagerly_it_just_works_and_stays_on_jax(name):
    expression = REFUSED[name][0]
    got = expression(xjax.to_jax(SST))
    assert isinstance(got.data, jax.Array)
    assert_same(got, expression(SST))


def test_errors_from_jax_keep_their_type():
    with pytest.raises(jax.errors.TracerArrayConversionError):
        jax.jit(lambda a: a.values)(SST)
    with pytest.raises(
        (jax.errors.TracerBoolConversionError, jax.errors.TracerArrayConversionError)
    ):
        jax.jit(branch)(SST)


STATIC = {
    "the pad width": lambda a, n: a.pad(lon=n),
    "the pad width ": lambda a, n: a.to_dataset().pad({"lon": (0, n)}, mode="edge"),
    "the window size": lambda a, n: a.rolling(time=n).mean(),
    "the window size ": lambda a, n: a.coarsen(time=n).mean(),
    "the shift": lambda a, n: a.shift(time=n),
    "the shift ": lambda a, n: a.roll(lon=n),
    "the count": lambda a, n: a.diff("time", n),
    "the count ": lambda a, n: a.head(time=n),
    "the end of a slice": lambda a, n: a.isel(time=slice(n, n + 2)),
    "q": lambda a, n: a.quantile(n / 4, "time"),
}


@pytest.mark.parametrize("what", STATIC)
def test_a_traced_size_is_fixed_by_static_argnames(what):
    with pytest.raises(
        TypeError, match=f"(?s)'sst'.*{what.strip()} must be known.*static_argnames"
    ):
        jax.jit(STATIC[what])(SST, 2)
    with xr.set_options(use_numbagg=False):
        want = STATIC[what](SST, 2)
    assert_same(jax.jit(STATIC[what], static_argnames="n")(SST, n=2), want)


def test_nan_weights_raise_and_unchecked_give_nan():
    data, weights = xjax.to_jax(SST.fillna(0)), xjax.to_jax(SST.lon.where(SST.lon > 0))
    with pytest.raises(ValueError, match="missing values"):
        data.weighted(weights)
    with xjax.debug.unchecked():
        assert np.isnan(jax.jit(lambda a, w: a.weighted(w).mean())(data, weights).data)


def test_large_host_integers_are_refused_not_wrapped():
    whole, large = xjax.to_jax(xr.DataArray([1, 2], dims="x")), xr.DataArray([2**40, 1], dims="x")
    for combine in (
        lambda: whole + large,
        lambda: whole.where(whole > 1, large),
        lambda: xr.concat([whole, large], "x"),
    ):
        with pytest.raises(ValueError, match="32 bits"):
            combine()


def test_text_and_dates_can_be_chosen_eagerly():
    data = xjax.to_jax(SST)
    xr.testing.assert_identical(
        xr.where(data > 0, "warm", "cold"), xr.where(SST > 0, "warm", "cold")
    )
    assert_same(data.time.where(data > 0), SST.time.where(SST > 0))


@pytest.mark.parametrize("step", [np.timedelta64(6, "h"), pd.Timedelta("6h"), timedelta(hours=6)])
def test_a_traced_number_times_a_duration_gets_the_refusal_for_dates(step):
    start = xr.DataArray(0.0, {"time": np.datetime64("2020-01-01", "ns")})
    with pytest.raises(xjax.errors.UnsupportedError, match="JAX holds only numbers") as error:
        xjax.fori_loop(0, 4, lambda i, a: a.assign_coords(time=start.time + i * step), start)
    assert "state.assign_coords(time=state.time + step)" in message_of(error)
    step = pd.Timedelta(step).to_timedelta64()
    last = xjax.fori_loop(0, 4, lambda i, a: a.assign_coords(time=a.time + step), start)
    assert last.time == np.datetime64("2020-01-02")
