import tempfile

import jax
import numpy as np
import pytest
import scipy.signal
import xarray as xr

import xjax
from tests.samples import assert_same, counting, dated, message_of, series, weather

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
            jax.jit(lambda a: xjax.callback(lambda x: x.assign_coords(x=x.x + 1), a, like=a))(
                series()
            )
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


def summary(d, kind):
    trend = detrended(d, kind).mean("lat").assign_coords(method=kind).assign_attrs(of="weather")
    return {"trend": trend, "ranks": d.temp.argsort().rename("ranks"), "size": d.temp.size}


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_without_like_the_labels_come_from_one_call_on_stand_ins(transform):
    calls = []

    def counted(*args):
        calls.append(args[0].temp.values)
        return summary(*args)

    run = transform(lambda d: xjax.callback(counted, d, "linear"))
    for data in (DATA, DATA.copy(data={k: 2 * x.values for k, x in DATA.items()})):
        got, want = run(xjax.to_jax(data)), summary(data, "linear")
        assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(got))
        assert_same(got["trend"], want["trend"], atol=1e-5)
        assert_same(got["ranks"], want["ranks"])
        assert got["size"] == want["size"]
    assert len(calls) == 2 + (transform is jax.jit)


def test_without_like_it_runs_under_vmap_and_scan():
    def peak(a):
        return xjax.callback(lambda host: host.quantile([0.5, 1.0], "x", skipna=False), a)

    want = dated().quantile([0.5, 1.0], "x", skipna=False).transpose("time", ...)
    assert_same(jax.jit(xjax.vmap(peak, "time"))(dated()).transpose("time", ...), want)
    assert_same(xjax.scan(lambda c, a: (c, peak(a)), 0, dated(), dim="time")[1], want)


def only_flags(a):
    if not np.isin(a, [0, 1]).all():
        raise ValueError("not flags")
    return a


def increasing(a):
    if (np.diff(a) <= 0).any():
        raise ValueError("not increasing")
    return a


@pytest.mark.parametrize(
    ("function", "values"),
    [
        (only_flags, [0.0, 1.0]),
        (increasing, [1.0, 5.0]),
        (np.linalg.cholesky, [[2.0, 1.0], [1.0, 2.0]]),
        (lambda a: np.log(a - 1), [2.0, 3.0]),
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_function_that_is_particular_about_its_input_gets_other_stand_ins(function, values):
    got = jax.jit(lambda a: xjax.callback(function, a))(np.float32(values))
    np.testing.assert_allclose(got, function(np.float32(values)))


def test_if_no_stand_in_will_do_the_error_says_to_pass_like():
    def only_large(a):
        assert a.min() > 100
        return a

    with pytest.raises(AssertionError) as error:
        jax.jit(lambda a: xjax.callback(only_large, a))(series() + 100)
    assert "like=" in message_of(error)
    large = series() + 100
    assert_same(jax.jit(lambda a: xjax.callback(only_large, a, like=a))(large), large)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: a.where(a < 2, drop=True),
        lambda a: a.sortby(-abs(a - 2)),
        lambda a: a.assign_attrs(top=float(a.max())),
        lambda a: a.assign_coords(top=a.max()),
        lambda a: a.assign_coords(top=a.max()) if a.max() > 1 else a,
        lambda a: a.rename("large" if a.max() > 1 else "small"),
        lambda a: np.emath.sqrt(1 - a.values),
        lambda a: (a, str(a.values)),
    ],
)
def test_a_result_whose_labels_or_dtype_depend_on_the_values_is_refused(function):
    with pytest.raises(Exception, match="does not match its result on stand-in data"):
        jax.block_until_ready(
            jax.jit(lambda a: jax.tree.leaves(xjax.callback(function, a))[0])(series())
        )


def test_a_history_attr_may_differ():
    stamps = iter(range(9))
    stamped = lambda a: a.assign_attrs(history=f"call {next(stamps)}")  # noqa: E731
    got = jax.jit(lambda a: xjax.callback(stamped, a))(series())
    assert got.values.tolist() == [1, 2, 3] and got.history == "call 0"


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_without_like_traced_coords_are_results_too(transform):
    def f(a, call):
        return call(lambda host: host[1:] * host.peak, a.assign_coords(peak=a.max(), c=a * 2))

    got = transform(lambda a: f(a, xjax.callback))(series())
    assert isinstance(got.peak.data, jax.Array)
    assert_same(got, f(series(), lambda g, a: g(a)))


@pytest.mark.parametrize(
    ("function", "compiles_once"),
    [
        (lambda a: a.cumsum("time") * a.time.dt.year, True),
        (lambda a: a.mean("time"), True),
        (lambda a: a.resample(time="1D").mean(), False),
    ],
)
def test_without_like_dynamic_labels_that_pass_through_stay_dynamic(function, compiles_once):
    jitted, traces = counting(lambda a: xjax.callback(function, a), xjax.jit, dynamic="time")
    counts = []
    for start in ("2020", "2021"):
        assert_same(jitted(dated(start)), function(dated(start)))
        counts.append(len(traces))
    assert (counts[0] == counts[1]) == compiles_once


@pytest.mark.parametrize("transform", [jax.jit, lambda f: xjax.jit(xjax.grad(f))])
def test_a_call_for_its_effect_sees_only_the_real_values(transform):
    seen, field = [], xr.DataArray([3.0, 1.0], {"x": [10, 20]})

    def step(a):
        xjax.callback(seen.append, 2 * a)
        return xjax.callback(seen.append, 3 * a, like=()) or a.sum()

    jitted = transform(step)
    jax.block_until_ready((jitted(field), jitted(field)))
    jax.effects_barrier()
    assert sorted(each.sel(x=10).item() for each in seen) == [6, 6, 9, 9]


@pytest.mark.parametrize(
    "save",
    [lambda a, path: np.save(path, a.values), lambda a, path: a.to_netcdf(path)],
    ids=["NumPy", "netCDF"],
)
def test_stand_ins_reach_no_file(save, tmp_path):
    def saving(a):
        save(a, tmp_path / "saved.npy")
        return a

    with pytest.raises(xjax.errors.XjaxError, match=r"writes to .*saved\.npy"):
        jax.jit(lambda a: xjax.callback(saving, a))(xr.DataArray([3.0, 1.0]))
    assert not list(tmp_path.iterdir())


def test_a_function_may_use_temporary_files():
    def by_way_of_a_file(a):
        with tempfile.TemporaryDirectory() as folder:
            np.save(f"{folder}/a.npy", a.values)
            return a.copy(data=np.load(f"{folder}/a.npy"))

    result = jax.jit(lambda a: xjax.callback(by_way_of_a_file, a))(xr.DataArray([3.0, 1.0]))
    assert result.values.tolist() == [3, 1]


def test_a_function_that_returns_nothing_is_not_taken_for_a_pure_one():
    with pytest.raises(xjax.errors.XjaxError, match="returns nothing"):
        jax.jit(lambda a: xjax.callback(lambda host: None, a))(xr.DataArray([3.0, 1.0]))
