"""Symbolic sizes, explicit meshes, and the stages of a jitted function."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.samples import assert_same

VALUES = np.random.default_rng(0).normal(size=(4, 6)).astype("float32")
VALUES[1, 2] = np.nan
FIELD = xr.DataArray(VALUES, {"x": np.arange(6.0)}, ("batch", "x"))
ALONG_X = {
    "arithmetic": lambda a: (a - a.mean("x")) ** 2 / a.std("batch"),
    "weighted": lambda a: a.weighted(a.x + 1).mean("x") + a.sum(),
    "rolling": lambda a: a.rolling(x=2).max().cumsum("x"),
    "median": lambda a: a.median("x"),
    "quantile": lambda a: a.quantile([0.2, 0.7], "x"),
    "interpolate_na": lambda a: a.interpolate_na("x"),
    "idxmax": lambda a: a.idxmax("x"),
}


@pytest.mark.parametrize("name", ALONG_X)
def test_an_export_with_a_symbolic_batch_serves_any_batch(name):
    like = jax.export.symbolic_args_specs((FIELD,), "batch, _")
    exported = jax.export.export(jax.jit(ALONG_X[name]))(*like)
    for size in 3, 4:
        assert_same(exported.call(FIELD[:size]), xjax.to_numpy(ALONG_X[name](FIELD[:size])))


@pytest.mark.skipif(not hasattr(jax, "set_mesh"), reason="needs jax.set_mesh")
@pytest.mark.parametrize("name", ALONG_X)
def test_another_dim_may_be_sharded_on_an_explicit_mesh(name):
    mesh = jax.make_mesh((2,), ("m",), axis_types=(jax.sharding.AxisType.Explicit,))
    want = ALONG_X[name](FIELD)
    with jax.set_mesh(mesh):
        data = xjax.shard(FIELD, mesh, {"batch": "m"})
        for f in ALONG_X[name], jax.jit(ALONG_X[name]):
            got = f(data)
            assert_same(got, want)
            assert got.data.sharding.spec[got.get_axis_num("batch")] == "m"


@pytest.mark.parametrize("dynamic", [(), "x"])
def test_the_stages_of_a_jitted_function_show_xarrays_classes(dynamic):
    traced = xjax.jit(lambda a: {"d": a.diff("x") * a.x}, dynamic=dynamic).trace(FIELD)
    assert "sub" in str(traced.jaxpr)
    for stage in traced, traced.lower():
        info = stage.out_info["d"]
        assert type(info) is xr.DataArray and info.x.equals(FIELD.x[1:]) and info.shape == (4, 5)
    got = traced.lower().compile()(FIELD.copy(data=jnp.asarray(VALUES)))
    assert_same(got["d"], FIELD.diff("x") * FIELD.x)
