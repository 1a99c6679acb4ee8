import contextlib

import jax
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.samples import needs, weather
from tests.sharding.meshes import on_mesh

pytestmark = [
    needs("zarr"),
    pytest.mark.filterwarnings("ignore:.*Zarr:UserWarning", "ignore:.*consolidated:RuntimeWarning"),
    # A killed writer's heartbeat fails too.
    pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning"),
]

DATA = weather().isel(time=slice(8)).astype("float32").drop_encoding()
DATA = DATA.assign(
    wet=DATA.wind > 0, count=DATA.wind.argmax("lon").astype("int32"), total=np.float32(3)
)
DATA = DATA.assign_coords(
    site=("time", list("abcdefgh")),
    cell=DATA.height * 2.5,
    lead=("time", np.arange(8, dtype="float32")),
)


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
    monkeypatch.setattr("xjax._zarr.plans._LARGEST_CHUNK_BYTES", 100)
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
    "'count' as int32, which cannot hold": lambda d: d.assign(count=d["count"] + 0.5),
    "'wind' as float32, which cannot hold": lambda d: d.assign(wind=d.wind.astype(float) * 1e60),
    "'lead' as float32, which cannot hold": lambda d: d.assign_coords(
        lead=d.lead.astype(float) + 0.1
    ),
    "packed already": lambda d: d.assign(wind=d.wind.assign_attrs(scale_factor=0.1)),
    "has the label .* already": lambda d: d.assign_coords(time=DATA.time[1:7].values),
    "cannot hold the new 'site'": lambda d: d.assign_coords(site=("time", ["long"] * 6)),
    "'time' as .* cannot hold": lambda d: d.assign_coords(time=d.time + np.timedelta64(1, "ms")),
}


@pytest.mark.parametrize("words", MISFITS)
@pytest.mark.filterwarnings("ignore:Times can't be serialized")
@pytest.mark.sampled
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


def test_packed_values_that_would_wrap_round_are_refused(tmp_path):
    packing = {"t": {"dtype": "int16", "scale_factor": 0.01, "_FillValue": -32768}}
    first, large = (xr.Dataset({"t": ("x", [value])}, {"x": [value]}) for value in (1.0, 500.0))
    with pytest.raises(ValueError, match=r"500.0 would read back as -155"):
        xjax.io.to_zarr(large, tmp_path, encoding=packing)
    xjax.io.to_zarr(first, tmp_path, encoding=packing)
    with pytest.raises(ValueError, match=r"500.0 would read back as -155"):
        xjax.io.to_zarr(large, tmp_path, append_dim="x")
    assert_holds(tmp_path, first)


@pytest.mark.parametrize("versions", [(3, 3, 3, 2), (2, 3, 2, 3)])
def test_a_store_may_be_replaced_by_what_is_read_from_it(tmp_path, versions):
    data = DATA[["wind", "total"]]
    data.to_zarr(tmp_path, zarr_format=versions[0])
    for version in versions[1:]:
        lazy = xr.open_zarr(tmp_path).drop_vars("total").assign(total=xjax.to_jax(data.total))
        xjax.io.to_zarr(lazy, tmp_path, mode="w", zarr_format=version)
        assert_holds(tmp_path, data)
    xjax.io.to_zarr(DATA[["height"]].reset_coords(drop=True), tmp_path, mode="w")
    assert not any("wind" in str(x) for x in tmp_path.rglob("*") if x.is_file())


def test_format_2_is_not_replaced_in_place(tmp_path):
    xjax.io.to_zarr(DATA, tmp_path, zarr_format=2)
    with pytest.raises(ValueError, match="side by side"):
        xjax.io.to_zarr(DATA, tmp_path, mode="w", zarr_format=2)
    assert_holds(tmp_path, DATA)


@pytest.mark.parametrize("region", [{"time": slice(2, 6)}, {"time": "auto"}, "auto"], ids=str)
def test_a_region_is_matched_by_label_and_written_in_place(tmp_path, region):
    data = DATA[["wind", "count"]]
    data.to_zarr(tmp_path)
    want = data + (data.time.isin(data.time[2:6])).astype("int8")
    part = want.isel(time=slice(2, 6), lat=slice(None, None, -1))
    with pytest.raises(ValueError, match="cannot hold"):
        xjax.io.to_zarr(placed(part + 0.5), tmp_path, region=region)
    xr.testing.assert_equal(xr.open_zarr(tmp_path).load(), data)
    xjax.io.to_zarr(placed(part), tmp_path, region=region)
    xr.testing.assert_equal(xr.open_zarr(tmp_path).load(), want)


def test_a_region_with_other_labels_is_refused(tmp_path):
    DATA[["wind"]].to_zarr(tmp_path)
    with pytest.raises(ValueError, match="labels of 'time' differ"):
        xjax.io.to_zarr(DATA[["wind"]].isel(time=[0, 1]), tmp_path, region={"time": slice(2, 4)})


def test_paths_and_urls_are_those_of_xarray(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    for path in "~/home.zarr", (tmp_path / "url.zarr").as_uri(), f"memory://{tmp_path.name}":
        xjax.io.to_zarr(DATA[["height"]], path)
        assert_holds(path, DATA[["height"]])


SMALL = DATA[["wind"]].drop_vars(["site", "cell", "lead", "level", "lat", "lon"])


def meanwhile(action, data):
    """`data` as lazy data, whose reading does something first."""

    def read(block):
        action()
        return block

    lazy = data.wind.chunk().data
    return data.copy(data={"wind": lazy.map_blocks(read, meta=np.empty(0, lazy.dtype))})


def test_of_two_appends_at_once_one_is_refused_and_none_is_lost(tmp_path, monkeypatch):
    monkeypatch.setattr("xjax._zarr.claims._BEAT_SECONDS", 0.2)
    first, second, third = (SMALL.isel(time=[i]) for i in range(3))
    xjax.io.to_zarr(first, tmp_path)

    def refused():
        with pytest.raises(ValueError, match="Another writer"):
            xjax.io.to_zarr(third, tmp_path, append_dim="time")

    xjax.io.to_zarr(meanwhile(refused, second), tmp_path, append_dim="time")
    assert_holds(tmp_path, SMALL.isel(time=[0, 1]))


def test_an_append_gives_way_to_xarrays_own_writer(tmp_path):
    first, second, third = (SMALL.isel(time=[i]) for i in range(3))
    xjax.io.to_zarr(first, tmp_path)
    lazy = meanwhile(lambda: third.to_zarr(tmp_path, append_dim="time"), second)
    with pytest.raises(ValueError, match="Another writer"):
        xjax.io.to_zarr(lazy, tmp_path, append_dim="time")
    assert_holds(tmp_path, SMALL.isel(time=[0, 2]))


@pytest.mark.parametrize(
    "how",
    [
        "new",
        "append",
        "replace",
        pytest.param("replace unconsolidated", marks=pytest.mark.thorough),
    ],
)
@pytest.mark.sampled
def test_a_write_that_is_killed_at_any_stage_leaves_a_whole_store(how, monkeypatch):
    from zarr.storage import MemoryStore, WrapperStore

    class Dying(WrapperStore):
        """After some changes it makes no more, not even those that would clean up."""

        def count(self, key):
            self.left -= key != "xjax-writer" or self.left <= 0
            if self.left < 0:
                raise OSError("The process is dead.")

        async def set(self, key, value):
            self.count(key)
            await super().set(key, value)

        async def delete(self, key):
            self.count(key)
            await super().delete(key)

    monkeypatch.setattr("xjax._zarr.claims._BEAT_SECONDS", 0.01)
    data, old, files = SMALL.isel(time=slice(4)), None, {}
    given, options = data, {"mode": "w"} if "replace" in how else {"append_dim": "time"}
    if how != "new":
        old = data.isel(time=slice(2)) if how == "append" else 2 * SMALL.isel(time=[5, 6])
        old.to_zarr(MemoryStore(files), consolidated="unconsolidated" not in how)
        given = data.isel(time=slice(2, None)) if how == "append" else data
    outcomes = []
    for changes in range(40):
        dying = Dying(store := MemoryStore(dict(files)))
        dying.left = changes
        with contextlib.suppress(OSError):
            xjax.io.to_zarr(placed(given, time="m"), dying, **options)
        try:
            found = xr.open_zarr(store).load()
        except FileNotFoundError:
            found = None
        outcomes.append(is_new := found is not None and found.identical(data))
        if not is_new:
            assert found is old if old is None else found.identical(old)
            xjax.io.to_zarr(given, store, **options)
            assert_holds(store, data)
        if dying.left >= 0:
            break
    assert outcomes == sorted(outcomes) and outcomes[-1] and outcomes.count(False) > 3
