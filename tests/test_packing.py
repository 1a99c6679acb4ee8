import jax
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.samples import assert_same, weather

DATA = weather().assign(station=("time", list("abcdefghij")))
KEEP = ("time", "lat", "lon")


def test_channels_go_by_name_and_variables_are_broadcast():
    packed, _ = xjax.pack(DATA, keep=KEEP)
    height = np.broadcast_to(DATA.height.values[..., None], (10, 4, 6, 1))
    levels = [DATA[name].transpose(*KEEP, "level").values for name in ("sst", "temp", "wind")]
    np.testing.assert_allclose(packed, np.concatenate([height, *levels], -1), rtol=1e-6)


def test_how_a_file_was_written_makes_no_difference():
    rewritten = DATA[["height", "temp", "sst", "wind"]].transpose()
    np.testing.assert_array_equal(xjax.pack(DATA, "lat")[0], xjax.pack(rewritten, "lat")[0])


def test_the_way_back_restores_labels_order_and_float_dtypes():
    def round_trip(d):
        packed, unpack = xjax.pack(d, KEEP)
        return unpack(packed)

    assert_same(jax.jit(round_trip)(DATA), DATA)
    mixed = xjax.to_jax(DATA).assign(wind=xjax.to_jax(DATA.wind, "bfloat16"))
    assert round_trip(mixed).dtypes == mixed.dtypes
    gradient = xjax.grad(lambda d: round_trip(d).height.sum())(DATA)
    assert (gradient.height == 1).all() and not gradient.wind.any()


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="keep has 'batch'"):
        xjax.pack(DATA)
    with pytest.raises(ValueError, match=r"\(10, 4, 6, 10\)"):
        xjax.pack(DATA, KEEP)[1](np.ones((10, 6, 4, 10)))
    with pytest.raises(ValueError, match="no numeric"):
        xjax.pack(xr.Dataset({"id": ("x", ["a"])}), "x")


def test_a_template_gives_the_order_of_the_channels_and_the_rows():
    data, keep = weather(), ("time", "lat", "lon")
    want, _ = xjax.pack(data, keep)
    later = data.assign_coords(time=data.time + np.timedelta64(1, "D"))
    shuffled = later.isel(level=[2, 0, 1], lat=slice(None, None, -1))
    assert not np.allclose(xjax.pack(shuffled, keep)[0], want, equal_nan=True)
    for like in (data, data.coords.to_dataset()):
        got, unpack = xjax.pack(shuffled, keep, like=like)
        np.testing.assert_array_equal(got, want)
        xr.testing.assert_allclose(xjax.to_numpy(unpack(got)), later)
    packed = xjax.jit(lambda d: xjax.pack(d, keep, like=data)[0], dynamic="time")
    np.testing.assert_array_equal(packed(shuffled), want)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda d: d.assign_coords(level=[200, 500, 700]), "Only in the template: \\[850\\]"),
        (lambda d: d.drop_vars("level"), "has none"),
        (lambda d: d.drop_vars("wind"), "'wind'"),
        (lambda d: d.assign(rain=d.wind), "'rain'"),
        (lambda d: d.assign(wind=d.wind.isel(level=0, drop=True)), "channels would differ"),
    ],
)
def test_other_channels_than_the_templates_are_refused(change, words):
    with pytest.raises(ValueError, match=words):
        xjax.pack(change(weather()), ("time", "lat", "lon"), like=weather())


def globe(lat, lon):
    """Each cell's value says where it is."""
    values = 1000 * np.float32(lat)[:, None] + np.float32(lon) % 360
    return xr.Dataset({"t": (("lat", "lon"), values)}, {"lat": lat, "lon": lon})


TRAINING = globe(np.float32([60.1, 0.1, -60.1]), np.float32([0.0, 90.1, 180, 270.1]))


@pytest.mark.parametrize(
    "today",
    [
        globe(np.array([-60.1, 0.1, 60.1]), np.array([0.0, 90.1, 180, 270.1])),
        globe(np.array([60.1, 0.1, -60.1]), np.array([-180, -89.9, 0, 90.1])),
        globe(np.array([-60.1, 0.1, 60.1]), np.array([180, 90.1, 0, -89.9])),
    ],
    ids=["width", "convention", "both"],
)
def test_the_templates_grid_is_known_in_another_width_or_convention(today):
    packed, unpack = xjax.pack(today, keep=("lat", "lon"), like=TRAINING)
    np.testing.assert_allclose(packed[..., 0], TRAINING.t, atol=0.01)
    xr.testing.assert_equal(xjax.to_numpy(unpack(packed)).reindex_like(today), today)


@pytest.mark.parametrize(
    ("today", "words"),
    [
        (globe(np.arange(-80.0, 90, 40), TRAINING.lon.values), "run the other way"),
        (globe(TRAINING.lat.values, np.arange(-180.0, 180, 30)), "another meridian"),
        (TRAINING.assign(t=TRAINING.t.assign_attrs(units="degC")), "units of 't'"),
    ],
)
def test_a_turned_globe_or_other_units_are_refused(today, words):
    like = TRAINING.assign(t=TRAINING.t.assign_attrs(units="K"))
    with pytest.raises(xjax.errors.XjaxError, match=words):
        xjax.pack(today, keep=("lat", "lon"), like=like)


@pytest.mark.parametrize("times", [[1.7e9 + 2, 1.7e9 + 1], [7.5, 6.5], [9, 8]])
def test_another_region_and_other_times_are_left_as_they_are(times):
    like = TRAINING.expand_dims(time=[1.7e9, 1.7e9 + 1])
    today = globe(np.array([50.0, 40]), np.array([-10.0, 0, 10])) * xr.DataArray(
        [1, 2], {"time": times}
    )
    packed, _ = xjax.pack(today, keep=("lat", "lon", "time"), like=like)
    np.testing.assert_array_equal(packed[..., 0], today.t)
