"""Inputs and checks that the tests share."""

import importlib.util
import subprocess
import sys
import textwrap

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xjax


def needs(*modules):
    """Skip where a cell of the matrix leaves out a package that the independent answer needs."""
    missing = [name for name in modules if importlib.util.find_spec(name) is None]
    return pytest.mark.skipif(bool(missing), reason=f"needs {missing}")


needs_datatree = pytest.mark.skipif(not hasattr(xr, "DataTree"), reason="xarray has no DataTree")


def weather(seed=0):
    """`temp` and `wind` are full, `sst` has gaps and one cell of land, `height` is 2-D."""
    rng = np.random.default_rng(seed)
    dims, shape = ("time", "level", "lat", "lon"), (10, 3, 4, 6)
    sst = np.where(rng.random(shape) < 0.2, np.nan, rng.normal(size=shape))
    sst[:, :, 1, 2] = np.nan
    return xr.Dataset(
        {
            "wind": (dims, rng.normal(size=shape), {"units": "m s-1"}),
            "temp": (dims, rng.normal(size=shape), {"units": "K"}),
            "sst": (dims, sst),
            "height": (("lat", "lon"), rng.uniform(1, 2, shape[2:])),
        },
        {
            "time": pd.date_range("2021-02-10", periods=10, freq="7D"),
            "level": ("level", [200, 500, 850], {"units": "hPa"}),
            "lat": [45.0, 15.0, -15.0, -45.0],
            "lon": np.arange(0.0, 360.0, 60.0),
        },
        {"title": "weather"},
    )


def series(values=(1.0, 2.0, 3.0), x=(10, 20, 30), dtype="float32", **attrs):
    return xr.DataArray(jax.numpy.asarray(values, dtype), {"x": list(x)}, "x", "t", attrs)


def dated(start="2020-01-01", periods=4, freq="6h", seed=0):
    time = pd.date_range(start, periods=periods, freq=freq)
    values = np.random.default_rng(seed).normal(size=(periods, 3)).astype("float32")
    return xr.DataArray(values, {"time": time, "x": [1, 2, 3]}, ("time", "x"), "t")


def counting(f, jit=jax.jit, **options):
    """A jitted `f`, and a list that grows by one with each trace."""
    traces = []

    def counted(*args, **kwargs):
        traces.append(None)
        return f(*args, **kwargs)

    return jit(counted, **options), traces


def assert_same(got, want, rtol=1e-5, atol=1e-6):
    """Close values, and identical dims, coords, names, attrs and variable order."""
    got, want = xjax.to_numpy(got), xjax.to_numpy(want)
    xr.testing.assert_allclose(got, want, rtol=rtol, atol=atol)
    if isinstance(want, xr.Dataset):
        assert list(got.data_vars) == list(want.data_vars)
    xr.testing.assert_identical(got.copy(data=xjax.unwrap(want)), want)


def line(values, dtype="float32", **coords):
    """A NumPy-backed array along x. A keyword gives the labels of x, or another coord along it."""
    return xr.DataArray(np.array(values, dtype), {k: ("x", v) for k, v in coords.items()}, "x")


def assert_as_on_numpy(f, *args, **tolerance):
    """Eagerly and under jit, `f` stays on JAX and gives what xarray's own code gives on NumPy."""
    with (
        xr.set_options(use_bottleneck=False, use_numbagg=False, use_flox=False),
        np.errstate(all="ignore"),
    ):
        want = f(*args)
    for run in (f, jax.jit(lambda *traced: f(*traced))):
        got = run(*(xjax.to_jax(x) if hasattr(x, "dims") else x for x in args))
        assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(got))
        assert_same(got, want, **tolerance)


def message_of(error):
    return "\n".join([str(error.value), *getattr(error.value, "__notes__", [])])


def equation_count(f, *args):
    """The size of a program, with the insides of its loops and calls."""

    def count(jaxpr):
        inner = (x for eqn in jaxpr.eqns for x in jax.tree.leaves(list(eqn.params.values())))
        programs = (getattr(x, "jaxpr", x) for x in inner if hasattr(x, "eqns"))
        return len(jaxpr.eqns) + sum(map(count, programs))

    return count(jax.make_jaxpr(f)(*args).jaxpr)


def run_python(code):
    """Run code in a new interpreter, and return what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_numpy_code_agrees(f, *arrays, rtol=1e-4, atol=1e-6):
    """Inside `traceable`, eagerly and under jit, `f` gives what it gives on NumPy arrays."""
    want = jax.tree.leaves(f(*(np.copy(each) for each in arrays)))
    for run in (xjax.traceable(f), jax.jit(xjax.traceable(f))):
        for mine, theirs in zip(jax.tree.leaves(run(*jax.device_put(arrays))), want, strict=True):
            assert np.shape(mine) == np.shape(theirs)
            np.testing.assert_allclose(np.asarray(mine), theirs, rtol=rtol, atol=atol)


# JAX passes an error on from a running program as the first, and on later calls as the second.
FROM_A_PROGRAM = jax.errors.JaxRuntimeError, ValueError
