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


def by_fours(a):
    return a.groupby((a.x // 4).rename("g"))


def packed(a):
    array, unpack = xjax.pack(a.to_dataset(name="v"), keep="batch")
    return unpack(array * 2)


def scores(a):
    ensemble = a.fillna(0) * xr.DataArray([1.0, 3.0], dims="member") + 1
    return (
        xjax.losses.mse(a.fillna(0) + 1, a, weights=a.x + 1).total
        + xjax.losses.rmse(a.fillna(0) * 2, a.fillna(0), skipna=False).total
        + xjax.losses.crps(ensemble, a, keep="batch").total
        + xjax.losses.crps(ensemble, a, keep="batch", skip_missing_members=True).total
        + xjax.losses.energy(ensemble, a, keep="batch").total
        + xjax.losses.weighted(lambda p, t: abs(p - t), a.fillna(0) * 2, a).total
    )


EXPORTED = ALONG_X | {
    "groupby": lambda a: by_fours(a).mean() + a.groupby_bins("x", [-1, 9]).std().sum(),
    "groupby_anomaly": lambda a: by_fours(a) - by_fours(a).max(),
    "scan": lambda a: xjax.scan(lambda c, x: (c + x, c), a[:, 0].drop_vars("x"), a, dim="x")[1],
    "vmap": lambda a: xjax.vmap(lambda row: row.cumsum("x"), "batch")(a),
    "fori_loop": lambda a: xjax.fori_loop(0, 2, lambda _, c: c.roll(x=1), a),
    "scores": scores,
    "noise": lambda a: xjax.random.uniform(jax.random.key(0), a) >= 0,
    "interp": lambda a: a.interp(x=[0.5, 3]),
    "interp_along": lambda a: xjax.interp_along(a, a.fillna(0).cumsum("x"), "x", {"z": [0.1]}),
    "pack": packed,
}


@pytest.mark.parametrize("name", EXPORTED)
@pytest.mark.sampled
def test_an_export_with_a_symbolic_batch_serves_any_batch(name):
    like = jax.export.symbolic_args_specs((FIELD,), "batch, _")
    exported = jax.export.export(jax.jit(EXPORTED[name]))(*like)
    for size in 3, 4:
        with xr.set_options(use_numbagg=False):  # which takes many seconds to compile a median
            assert_same(exported.call(FIELD[:size]), EXPORTED[name](FIELD[:size]), atol=1e-5)


@pytest.mark.parametrize("f", [lambda a: xr.concat([a, a], "m"), lambda a: a.polyfit("x", 1)])
def test_a_symbolic_batch_that_older_xarray_would_number_is_explained(f):
    like = jax.export.symbolic_args_specs((FIELD,), "batch, _")
    try:
        exported = jax.export.export(jax.jit(f))(*like)
    except TypeError as error:
        assert "needs fixed sizes. Upgrade" in str(error.__notes__) and xr.__version__ < "2026"
    else:
        assert_same(exported.call(FIELD[:3]), f(FIELD[:3]), atol=1e-5)


@pytest.mark.parametrize("name", ["rolling", "median", "weighted"])
def test_an_export_for_several_platforms_runs_on_one_of_them(name):
    exported = jax.export.export(jax.jit(ALONG_X[name]), platforms=["cuda", "cpu"])(FIELD)
    assert_same(exported.call(FIELD), ALONG_X[name](FIELD))


@pytest.mark.skipif(not hasattr(jax, "set_mesh"), reason="needs jax.set_mesh")
@pytest.mark.parametrize("name", ALONG_X)
@pytest.mark.sampled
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
