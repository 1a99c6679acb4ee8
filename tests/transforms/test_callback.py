import jax
import numpy as np
import pytest
import scipy.signal
import xarray as xr

import xjax
from tests.samples import assert_same, counting, dated, series, weather

DATA = weather()[["wind", "temp"]]


def detrended(d, kind):
    assert isinstance(d.wind.data, np.ndarray) and d.lon.values[1] == 60
    result = xr.apply_ufunc(scipy.signal.detrend, d, kwargs={"type": kind}, keep_attrs=True)
    return result[["temp", "wind"]].transpose(*d.wind.dims[::-1])


def on_host(d):
    return xjax.callback(detrended, d, "linear", like=d)


@pytest.mark.parametrize(
    "transform",
    [lambda f: f, jax.jit, lambda f: jax.jit(xjax.vmap(f, "time"))],
    ids=["eager", "jit", "vmap"],
)
def test_scipy_runs_on_labelled_host_arrays_and_is_matched_by_name(transform):
    want = detrended(DATA, "linear")[["wind", "temp"]].transpose(*DATA.wind.dims)
    assert_same(transform(on_host)(DATA), want, atol=1e-5)


def test_like_may_be_shapes_and_any_pytree():
    like = {
        "mean": jax.eval_shape(lambda a: a.mean(), series()),
        "count": jax.ShapeDtypeStruct((), "int32"),
    }
    got = jax.jit(
        lambda a: xjax.callback(lambda x: {"mean": x.mean(), "count": x.size}, a, like=like)
    )(series())
    assert (float(got["mean"]), got["mean"].name, int(got["count"])) == (2, "t", 3)


def test_traced_coords_and_dynamic_labels_come_back():
    def f(a):
        a = a.assign_coords(peak=a.max("x"))
        return xjax.callback(lambda host: host.cumsum("time"), a, like=a)

    jitted, traces = counting(f, xjax.jit, dynamic="time")
    for start in ("2020", "2021"):
        assert_same(
            jitted(dated(start)),
            dated(start).cumsum("time").assign_coords(peak=dated(start).max("x")),
        )
    assert len(traces) == 2  # both in the first call, since the labels are fed to the callback


def test_a_result_with_other_labels_is_refused():
    with pytest.raises(Exception, match="labels of 'x' differ"):
        jax.block_until_ready(
            jax.jit(lambda a: xjax.callback(lambda x: x[::-1], a, like=a))(series())
        )


def test_under_grad_it_says_what_to_do_and_that_works():
    def loss(a, prepare):
        return (a * xjax.callback(np.exp, prepare(a), like=a)).sum()

    with pytest.raises(TypeError, match="stop_gradient"):
        xjax.grad(loss)(series(), lambda a: a)
    assert_same(
        jax.jit(xjax.grad(loss), static_argnums=1)(series(), jax.lax.stop_gradient),
        np.exp(series()),
    )
