import jax
import numpy as np
import pytest
import xarray as xr
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import xjax
from tests.samples import assert_same, needs, weather
from tests.transforms.worker import run_two_processes

DATA = weather().isel(time=slice(8))
CUTS = {"time": "data", "lon": "model"}


@pytest.fixture(params=["Mesh", "make_mesh"])
def mesh(request):
    devices = jax.devices("cpu")
    if request.param == "Mesh":
        return Mesh(np.reshape(devices, (4, 2)), ("data", "model"))
    return jax.make_mesh((4, 2), ("data", "model"), devices=devices)


def block_shape(array):
    return array.data.addressable_shards[0].data.shape


def loss(scale, d):
    smooth = d.wind.rolling(lon=2, min_periods=1).mean().isel(lat=[3, 0, 1, 2])
    return xjax.losses.mse(smooth * scale * d.height, d.sst, weights=xjax.weights.latitude(d)).total


def test_data_is_placed_by_dim_name_and_the_rest_replicated(mesh):
    placed = xjax.shard({"data": DATA.assign(flat=DATA.lat * 2), "raw": np.ones(3)}, mesh, CUTS)
    data = placed["data"]
    assert (block_shape(data.wind), block_shape(data.height)) == ((2, 3, 4, 3), (4, 3))
    for array in (data.flat.data, placed["raw"]):
        assert array.sharding.is_fully_replicated and len(array.sharding.device_set) == 8
    assert_same(data.drop_vars("flat"), DATA)
    assert block_shape(xjax.shard(data.wind, mesh, {"time": ("data", "model")})) == (1, 3, 4, 6)


def test_inside_jit_it_is_a_constraint(mesh):
    data = xjax.shard(DATA.wind, mesh, {})
    assert block_shape(jax.jit(lambda a: xjax.shard(a * 2, mesh, CUTS))(data)) == (2, 3, 4, 3)


def test_loss_and_gradient_equal_those_of_one_device(mesh):
    step = jax.jit(xjax.value_and_grad(loss))
    value, slope = step(0.7, xjax.shard(DATA, mesh, CUTS))
    np.testing.assert_allclose([value, slope], [*step(0.7, DATA)], rtol=1e-5)
    assert float(value) == pytest.approx(float(loss(0.7, DATA)), rel=1e-5)


def test_mistakes_are_named(mesh):
    with pytest.raises(ValueError, match=r"'level' has size 3.*4 devices"):
        xjax.shard(DATA, mesh, {"level": "data"})
    with pytest.raises(ValueError, match=r"'level' has size 3"):
        xjax.shard_map(abs, mesh, {"level": "data"})(DATA)
    with pytest.raises(ValueError, match="Did you mean 'model'"):
        xjax.shard(DATA, mesh, {"lon": "modle"})
    with pytest.raises(ValueError, match="labels of 'lon' differ from part to part"):
        xjax.shard_map(lambda a: a * a.lon.values, mesh, CUTS)(DATA.wind)
    with pytest.raises(ValueError, match="replicat"):
        xjax.shard_map(lambda a: a.sum("lon"), mesh, CUTS)(DATA.wind)


def test_shard_map_matches_a_loop_over_blocks(mesh):
    def reverse_and_trim(d):
        assert dict(d.wind.sizes) == {"time": 2, "level": 3, "lat": 4, "lon": 3}
        return (d.wind * d.height).isel(lon=[2, 0], lat=slice(None, None, -1)).transpose("lon", ...)

    data = DATA.assign_coords(cell=(("lat", "lon"), np.arange(24).reshape(4, 6)))
    blocks = [
        [reverse_and_trim(data.isel(time=slice(t, t + 2), lon=slice(x, x + 3))) for x in (0, 3)]
        for t in range(0, 8, 2)
    ]
    want = xr.concat([xr.concat(row, "lon") for row in blocks], "time")
    assert_same(jax.jit(xjax.shard_map(reverse_and_trim, mesh, CUTS))(data), want)


def test_a_block_computes_from_its_own_labels(mesh):
    def f(a):
        return a * np.cos(a.lon) * a.time.dt.dayofyear

    step = xjax.jit(xjax.shard_map(f, mesh, CUTS), dynamic="time")
    for days in (0, 100):
        data = DATA.wind.assign_coords(time=DATA.time + np.timedelta64(days, "D"))
        assert_same(step(data), f(data), atol=1e-4)


def test_shard_map_with_collectives_has_the_right_gradient(mesh):
    def zonal_sum(scale, a):
        return jax.lax.psum((scale * a**2).sum("lon"), "model")

    mapped = xjax.shard_map(zonal_sum, mesh, CUTS)
    placed = xjax.shard(DATA.wind, mesh, CUTS)
    assert_same(jax.jit(mapped)(2.0, placed), (2 * DATA.wind**2).sum("lon"))
    slope = jax.jit(xjax.grad(lambda a: mapped(2.0, a).sum()))(placed)
    xr.testing.assert_allclose(xjax.to_numpy(slope), 4 * DATA.wind)


@pytest.mark.skipif(not hasattr(jax, "set_mesh"), reason="this JAX has no explicit sharding")
def test_an_explicit_mesh_that_is_the_context_is_respected():
    kinds = (jax.sharding.AxisType.Explicit,) * 2
    mesh = jax.make_mesh((4, 2), ("data", "model"), kinds, devices=jax.devices("cpu"))
    with jax.set_mesh(mesh):
        data = xjax.shard(DATA.wind, mesh, CUTS)
        assert data.data.sharding == NamedSharding(mesh, P("data", None, None, "model"))
        moved = jax.jit(lambda a: xjax.shard(a * 2, mesh, {"lat": "data"}))(data)
    assert block_shape(moved) == (8, 3, 1, 6)


@pytest.mark.parametrize(
    "store",
    [
        pytest.param("data.nc", marks=needs("netCDF4")),
        pytest.param("data.zarr", marks=[needs("zarr"), pytest.mark.thorough]),
    ],
)
@pytest.mark.thorough
def test_two_processes_read_their_own_slabs_and_agree_with_one(tmp_path, store):
    path = tmp_path / store
    DATA.to_netcdf(path) if store.endswith(".nc") else DATA.to_zarr(path)
    reports = run_two_processes("tests.transforms.worker:loss_and_reads", path)
    want = [float(each) for each in xjax.value_and_grad(loss)(0.7, DATA)]
    for i, report in enumerate(reports):
        np.testing.assert_allclose(report["loss_and_gradient"], want, rtol=1e-5)
        assert report["times_read"] == list(range(4 * i, 4 * i + 4))
        assert report["cells_read"] == DATA.wind.size // 2
