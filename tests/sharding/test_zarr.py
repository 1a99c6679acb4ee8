import jax
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.samples import needs, weather
from tests.sharding.meshes import on_mesh

pytestmark = [needs("zarr"), pytest.mark.filterwarnings("ignore:.*Zarr:UserWarning")]

DATA = weather().isel(time=slice(8)).astype("float32").drop_encoding()
DATA = DATA.assign(
    wet=DATA.wind > 0, count=DATA.wind.argmax("lon").astype("int32"), total=np.float32(3)
)
DATA = DATA.assign_coords(site=("time", list("abcdefgh")), cell=DATA.height * 2.5)


def placed(data, **cuts):
    with on_mesh("automatic", m=2, n=2) as mesh:
        return xjax.shard(data, mesh, cuts or {"time": "m", "lon": "n"})


def assert_holds(path, want):
    xr.testing.assert_identical(xr.open_zarr(path).load(), want)


def test_it_reads_back_the_same_with_a_chunk_for_each_shard(tmp_path):
    xjax.io.to_zarr(placed(DATA), tmp_path)
    assert_holds(tmp_path, DATA)
    assert xr.open_zarr(tmp_path).wind.encoding["chunks"] == (4, 3, 4, 3)


def test_a_large_shard_is_several_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr("xjax._zarr.writing._LARGEST_CHUNK_BYTES", 100)
    xjax.io.to_zarr(placed(DATA), tmp_path)
    assert_holds(tmp_path, DATA)
    assert xr.open_zarr(tmp_path).wind.encoding["chunks"] == (1, 1, 4, 3)


def test_an_array_of_half_floats_with_no_name(tmp_path):
    array = xjax.to_jax(DATA.sst.rename(None), "bfloat16")
    xjax.io.to_zarr(array, str(tmp_path))
    xr.testing.assert_identical(xr.open_dataarray(tmp_path, engine="zarr"), xjax.to_numpy(array))


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_appending_matches_by_name_and_takes_finer_dates(tmp_path, calendar):
    data = DATA.assign_coords(time=xr.date_range("2020", periods=8, freq="6h", calendar=calendar))
    xjax.io.to_zarr(placed(data.isel(time=[0]), lon="m"), tmp_path, append_dim="time")
    xjax.io.to_zarr(placed(data.isel(time=slice(1, 7))), tmp_path, append_dim="time")
    last = data.isel(time=[7], lat=slice(None, None, -1)).transpose("lon", ...)
    xjax.io.to_zarr(placed(last, lat="m"), tmp_path, append_dim="time")
    assert_holds(tmp_path, data)


@pytest.mark.parametrize("version", [2, 3])
def test_appending_to_xarrays_own_store_packs_as_that_does(tmp_path, version):
    packing = {"sst": {"dtype": "int16", "scale_factor": 0.001, "_FillValue": -32768}}
    DATA.isel(time=slice(2)).to_zarr(tmp_path, encoding=packing, zarr_format=version)
    xjax.io.to_zarr(placed(DATA.isel(time=slice(2, None))), tmp_path, append_dim="time")
    xr.testing.assert_allclose(xr.open_zarr(tmp_path).load(), DATA, atol=0.0006)


MISFITS = {
    "labels of 'lat' differ": lambda d: d.assign_coords(lat=d.lat + 1),
    "only one of .* has 'wind'": lambda d: d.drop_vars("wind"),
    "only one of .* has 'new'": lambda d: d.assign(new=d.wind),
    "units of 'temp' are 'degC'": lambda d: d.assign(temp=d.temp.assign_attrs(units="degC")),
    "has the sizes": lambda d: d.isel(level=[0]),
    "'count' is float32": lambda d: d.assign(count=d["count"].astype("float32")),
    "has the label .* already": lambda d: d.assign_coords(time=DATA.time[1:7].values),
    "'site' as .* cannot hold": lambda d: d.assign_coords(site=("time", ["long"] * 6)),
    "'time' as .* cannot hold": lambda d: d.assign_coords(time=d.time + np.timedelta64(1, "ms")),
}


@pytest.mark.parametrize("words", MISFITS)
@pytest.mark.filterwarnings("ignore:Times can't be serialized")
def test_what_does_not_fit_is_refused_and_nothing_is_lost(tmp_path, words):
    xjax.io.to_zarr(DATA.isel(time=slice(2)), tmp_path)
    with pytest.raises(ValueError, match=words):
        xjax.io.to_zarr(MISFITS[words](DATA.isel(time=slice(2, None))), tmp_path, append_dim="time")
    assert_holds(tmp_path, DATA.isel(time=slice(2)))


def test_a_store_is_replaced_only_when_asked(tmp_path):
    xjax.io.to_zarr(DATA, tmp_path)
    with pytest.raises(FileExistsError, match='mode="w"'):
        xjax.io.to_zarr(DATA[["height"]], tmp_path)
    with pytest.raises(ValueError, match="Did you mean 'time'"):
        xjax.io.to_zarr(DATA, tmp_path, append_dim="tiem")
    with pytest.raises(TypeError, match="cannot run under jit"):
        jax.jit(lambda d: xjax.io.to_zarr(d, tmp_path, mode="w"))(DATA)
    assert_holds(tmp_path, DATA)
    xjax.io.to_zarr(DATA[["height"]], tmp_path, mode="w")
    assert_holds(tmp_path, DATA[["height"]])


@pytest.mark.parametrize("appends", [False, True])
def test_a_write_that_is_cut_short_at_any_point_shows_nothing_and_can_be_repeated(
    tmp_path, appends
):
    from zarr.storage import LocalStore

    class Failing(LocalStore):
        async def set(self, key, value):
            self.left -= 1
            if self.left < 0:
                raise OSError("The disk is full.")
            await super().set(key, value)

    data = DATA[["wind"]].drop_vars(["site", "cell", "level", "lat", "lon"]).isel(time=slice(4))
    first, rest = (
        data.isel(time=slice(2 * appends)),
        placed(data.isel(time=slice(2 * appends, None)), time="m"),
    )
    if appends:
        xjax.io.to_zarr(first, tmp_path)
    for writes in range(20):
        store = Failing(tmp_path)
        store.left = writes
        try:
            xjax.io.to_zarr(rest, store, append_dim="time")
            break
        except OSError:
            if appends:
                assert_holds(tmp_path, first)
            else:
                with pytest.raises(FileNotFoundError):
                    xr.open_zarr(tmp_path)
    assert writes > 3
    assert_holds(tmp_path, data)
