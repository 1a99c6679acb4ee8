"""JAX's own functions, on xarray objects and on real files."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from jax import lax

import xjax
from tests.samples import assert_same, needs, series, weather

DATA = weather()[["wind", "height"]]


def square(d):
    return (d * d).assign_attrs(d.attrs)


def test_forward_and_reverse_derivatives():
    data = xjax.to_jax(DATA)
    value, tangent = jax.jvp(square, (data,), (data,))
    assert_same(value, square(DATA))
    xr.testing.assert_allclose(xjax.to_numpy(tangent), 2 * DATA**2)
    value, pull_back = jax.vjp(jax.checkpoint(square), DATA)
    xr.testing.assert_allclose(xjax.to_numpy(pull_back(value)[0]), 2 * DATA**3, rtol=1e-4)
    np.testing.assert_allclose(jax.grad(lambda a: (a**3).sum().data)(series()), [3, 12, 27])
    np.testing.assert_allclose(
        xjax.unwrap(jax.jacobian(lambda a: (a**2).data)(series())), np.diag([2, 4, 6])
    )


def test_numpy_data_passes_through_derivatives_of_the_identity():
    assert_same(jax.vjp(lambda d: d, DATA)[0] * 2, DATA * 2)


def test_shapes_lowering_and_donation():
    shapes = jax.eval_shape(lambda d: d.mean("lon"), DATA)
    assert (shapes.wind.shape, shapes.wind.dtype) == ((10, 3, 4), np.float32)
    compiled = jax.jit(square, donate_argnums=0).lower(jax.eval_shape(lambda d: d, DATA)).compile()
    data = jax.tree.map(jnp.copy, jax.device_put(DATA))
    assert_same(jax.block_until_ready(compiled(data)), square(DATA))
    assert data.wind.data.is_deleted() and "deleted" in repr(data)


def test_control_flow_carries():
    start = series()
    assert_same(lax.cond(True, lambda a: a * 2, lambda a: -a, start), start * 2)
    assert_same(lax.while_loop(lambda a: a.sum().data < 20, lambda a: a * 2, start), start * 4)
    assert_same(lax.scan(lambda a, x: (a + x, None), start, jnp.ones(3))[0], start + 3)


def test_a_raw_tracer_meets_numpy_data_on_either_side():
    weights = xr.DataArray([1.0, 2.0, 3.0], dims="x")
    assert float(xjax.grad(lambda s: (s * weights + weights * s).sum())(2.0)) == 12


def test_big_endian_data_is_accepted():
    array = xr.DataArray(np.arange(3, dtype=">f4"), {"y": ("x", np.arange(3, dtype=">f8"))}, "x")
    assert (
        float(jax.jit(lambda a: (a * a.y).sum())(array))
        == 5
        == float((series().drop_vars("x") * array).sum()) - 3
    )


@needs("iris_sample_data", "netCDF4")
@pytest.mark.parametrize(
    "options",
    [{}, {"use_cftime": True}, pytest.param({"chunks": {}}, marks=needs("dask"))],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:.*use_cftime")
def test_a_real_file_is_an_argument_as_it_is(options):
    from iris_sample_data import path

    def zonal_anomaly(ds):
        return ds.assign(
            surface_temperature=ds.surface_temperature - ds.surface_temperature.mean("longitude")
        )

    with xr.open_dataset(f"{path}/ostia_monthly.nc", **options) as ds:
        assert_same(jax.jit(zonal_anomaly)(ds), zonal_anomaly(ds.compute()), atol=2e-3)
        assert (
            float(xjax.losses.mse(xjax.to_jax(ds), ds, weights=xjax.weights.latitude(ds)).total)
            == 0
        )


@needs("netCDF4")
def test_packed_integers_are_unpacked(tmp_path):
    packing = {"dtype": "int16", "scale_factor": 0.001, "add_offset": 1.0, "_FillValue": -32767}
    weather().sst.to_netcdf(tmp_path / "packed.nc", encoding={"sst": packing})
    with xr.open_dataarray(tmp_path / "packed.nc") as packed:
        result = jax.jit(lambda a: a)(packed)
    assert_same(result, weather().sst, atol=1e-3)
    assert result.encoding == {}
