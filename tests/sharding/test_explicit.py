"""On explicit mesh axes, results get their shardings from the names of their dims."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.samples import assert_same
from tests.sharding.meshes import needs_typed_meshes, on_mesh

pytestmark = needs_typed_meshes

FIELD = xr.DataArray(
    np.random.default_rng(0).normal(size=(16, 3, 8)).astype("float32"),
    {"time": xr.date_range("2001-01-24", periods=16), "lat": [-1.0, 0, 1], "lon": np.arange(8.0)},
    name="t",
)
START = xr.zeros_like(FIELD[0].drop_vars("time"))


def written_to(a):
    a = a.copy()
    a[{"time": [3, 12, 5]}] = 1.0
    a += a.mean("lon")
    return a


def packed(a):
    array, unpack = xjax.pack(xr.Dataset({"a": a, "b": a.mean("lon")}), keep=("time", "lat"))
    return unpack(array * 2).a


def numpy_code(a):
    values = a.values.copy()
    values[1:] -= values[:-1] * np.sort(values, 0)[[2]]
    return a.copy(data=values.reshape(-1, 8)[::-1].reshape(a.shape))


def ensemble(a):
    members = a[:8, 0, 0].drop_vars(["time", "lat", "lon"]).rename(time="member")
    return xjax.vmap(lambda scale: a * scale, "member")(members)


def running(carry, x):
    return carry / 2 + x.drop_vars("time") * x.time.dt.day.data, carry


# Each function of data that is cut along time, and the dim of its result that is cut.
CASES = {
    "dot": (lambda a: xr.dot(a, a, dim="time"), None),
    "stack": (lambda a: a.stack(cell=("lon", "time")), "cell"),
    "unstack": (lambda a: a.stack(cell=("lon", "lat")).unstack(), "time"),
    "to_dataarray": (lambda a: xr.Dataset({"a": a, "b": a.mean("time")}).to_dataarray(), "time"),
    "slice that divides": (lambda a: a[2:10].roll(time=3).shift(time=1), "time"),
    "slice that does not": (lambda a: a.diff("time"), "lon"),
    "two cuts meet": (lambda a: a[1:].drop_vars("time").pad(time=(1, 0)) * a, "lon"),
    "anomaly": (lambda a: a.groupby("time.month") - a.groupby("time.month").mean(), "time"),
    "traced bins": (lambda a: a.groupby_bins(a.rename("b"), [-9, 0, 9]).mean(), None),
    "labels": (lambda a: a.sel(time=a.time[[1, 9, 4, 2]].values, lon=a.lon[3].item()), "time"),
    "traced labels": (
        lambda a: a.sel(lon=a[:, 0, 0].drop_vars(["lat", "lon"]), method="nearest"),
        "time",
    ),
    "interp": (lambda a: a.interp(lon=[0.5, 3.2]).differentiate("time", datetime_unit="D"), "time"),
    "rolling_exp": (lambda a: a.rolling_exp(time=3).mean(), "time"),
    "assignment": (written_to, "time"),
    "pack": (packed, "time"),
    "noise": (lambda a: xjax.random.normal(jax.random.key(0), a), "time"),
    "interp_along": (lambda a: xjax.interp_along(a, a.cumsum("lon"), "lon", {"p": [0.1]}), "time"),
    "loss": (lambda a: xjax.losses.mse(a[::-1] * 2, a, keep="time").total, "time"),
    "vmap": (
        xjax.vmap(lambda a: a.cumsum("lon")[[2, 0]] * a.time.dt.day, "time", keep_coords=True),
        "time",
    ),
    "scan": (lambda a: xjax.scan(running, START, a, dim="time", keep_coords=True)[1], "lon"),
    "cond": (lambda a: xjax.cond(a.sum() > 0, abs, lambda x: FIELD * x.max(), a), "time"),
    "fori_loop": (
        lambda a: xjax.fori_loop(
            0, 2, lambda _, x: x[1:].pad(time=(0, 1)).assign_coords(time=a.time), a
        ),
        "time",
    ),
    "grad": (xjax.grad(lambda a: a.isel(time=[1, 9]).std()), "time"),
    "members take the axis": (ensemble, "member"),
    "own loss": (
        lambda a: (
            xjax.losses.weighted(
                np.subtract,
                a[1:].pad(time=(1, 0)).assign_coords(time=a.time).fillna(0),
                a,
                keep="time",
            ).total
        ),
        "time",
    ),
    "traceable": (xjax.traceable(numpy_code), "time"),
    "own function": (lambda a: xr.apply_ufunc(lambda x: jnp.sin(x) * a.data, a), "time"),
}


@pytest.mark.parametrize("name", CASES)
def test_the_cut_is_where_the_rule_puts_it(name):
    f, dim = CASES[name]

    def checked(a):
        result = f(a)
        spec = jax.typeof(result.data).sharding.spec
        assert [x for x, axis in zip(result.dims, spec, strict=False) if axis] == [dim] * bool(dim)

    with on_mesh("explicit", m=4) as mesh:
        jax.eval_shape(checked, xjax.shard(FIELD, mesh, {"time": "m"}))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    "is_jitted",
    [pytest.param(True, marks=pytest.mark.thorough), pytest.param(False, marks=pytest.mark.long)],
)
def test_the_result_is_that_of_one_device(name, is_jitted):
    f = jax.jit(CASES[name][0]) if is_jitted else CASES[name][0]
    want = xjax.to_numpy(f(xjax.to_jax(FIELD)))
    with on_mesh("explicit", m=4) as mesh:
        assert_same(f(xjax.shard(FIELD, mesh, {"time": "m"})), want, atol=1e-5)


@pytest.mark.parametrize("transform", [jax.jit, lambda f: f])
def test_a_parameter_on_no_mesh_gets_a_gradient_that_can_be_used(transform):
    def step(scale, a):
        return scale - xjax.grad(lambda x: (x * a).diff("time").sum())(scale)

    scale = jnp.ones(())
    with on_mesh("explicit", m=4) as mesh:
        got = transform(step)(scale, xjax.shard(FIELD, mesh, {"time": "m"}))
    np.testing.assert_allclose(got, 1 - FIELD.diff("time").sum(), rtol=1e-5)


def test_dynamic_labels_reach_an_operation():
    def f(a):
        return a.groupby("time.month").sum() + (a * a.time.dt.day).isel(time=[0, 9]).sum()

    with on_mesh("explicit", m=4) as mesh:
        assert_same(
            xjax.jit(f, dynamic="time")(xjax.shard(FIELD, mesh, {"time": "m"})), f(FIELD), atol=1e-4
        )


@pytest.mark.parametrize("transform", [jax.jit, lambda f: f])
def test_data_on_explicit_axes_needs_no_context(transform):
    def f(a):
        return a.isel(time=[9, 0, 3, 3]).idxmax("lon")

    with on_mesh("explicit", m=4) as mesh:
        data = xjax.shard(FIELD, mesh, {"time": "m"})
    assert_same(transform(f)(data), f(FIELD))


def test_shard_map_places_its_arguments():
    with on_mesh("explicit", m=4) as mesh:
        mapped = xjax.shard_map(lambda a: a.cumsum("time"), mesh, {"lon": "m"})
        assert_same(
            jax.jit(mapped)(xjax.shard(FIELD, mesh, {"time": "m"})), FIELD.cumsum("time"), atol=1e-5
        )
