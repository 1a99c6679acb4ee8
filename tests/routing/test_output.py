import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.samples import assert_same, needs, series, weather

RESULT = jax.jit(lambda d: d.assign_coords(z=d.height * 2))


@needs("netCDF4")
def test_a_result_goes_straight_to_netcdf(tmp_path):
    result = RESULT(weather())
    result.to_netcdf(tmp_path / "all.nc")
    assert_same(xr.load_dataset(tmp_path / "all.nc"), result)
    result.sst.astype("bfloat16").to_netcdf(tmp_path / "half.nc")
    assert_same(xr.load_dataarray(tmp_path / "half.nc"), result.sst, rtol=0.01)


@needs("zarr")
def test_a_result_goes_straight_to_zarr(tmp_path):
    result = RESULT(weather())
    result.to_zarr(tmp_path / "store")
    xr.testing.assert_identical(xr.open_zarr(tmp_path / "store").load(), xjax.to_numpy(result))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_result_goes_straight_to_pandas(dtype):
    assert series(dtype=dtype).to_pandas().to_dict() == {10: 1, 20: 2, 30: 3}
    assert series(dtype=dtype).to_dataframe().t.sum() == 6


@needs("matplotlib")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_result_goes_straight_to_a_plot(dtype):
    from matplotlib.figure import Figure

    height = RESULT(weather()).height.astype(dtype)
    mesh = height.plot(ax=Figure().subplots())
    np.testing.assert_array_equal(mesh.get_array(), np.asarray(height.data, "float32"))


def test_tracers_print():
    printed = []
    jax.jit(lambda d: printed.extend([repr(d), repr(d.sst), d._repr_html_(), d.sst._repr_html_()]))(
        weather()
    )
    assert all("traced float32" in text for text in printed)


def test_small_arrays_print_their_values():
    assert "1.0 2.0 3.0" in repr(series().to_dataset())


def test_sharded_arrays_print_without_being_fetched(monkeypatch):
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], ("model",))
    data = xjax.shard(weather(), mesh, {"lon": "model"})
    monkeypatch.setattr(type(data.sst.data), "_value", property(lambda _: pytest.fail("fetched")))
    for text in (repr(data.sst), data._repr_html_(), data.sst._repr_html_()):
        assert "on 2 devices" in text
    assert "jax.Array" in repr(data)


def test_text_stays_text_in_html():
    array = xr.DataArray(jnp.ones(2000), dims="x", name="<b>", attrs={"note": "<script>"})
    assert "<script>" not in array._repr_html_()
    held = jax.tree.map(lambda _: "<script>", array.to_dataset())
    assert "<script>" not in held._repr_html_()
