"""Named channels: packing by a layout, moving weights between two, and storing one."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import xjax
from tests.samples import assert_same, counting, message_of, needs, weather
from xjax import Layout
from xjax.errors import XjaxError

DATA = weather().fillna(0).astype("float32")
KEEP = ("time", "lat", "lon")


def layout_of(data):
    return Layout(data, KEEP, dynamic="time")


LAYOUT = layout_of(DATA)


def later(data, times=3):
    return data.isel(time=slice(times)).assign_coords(
        time=data.time[:times] + np.timedelta64(9, "D")
    )


@settings(max_examples=8, derandomize=True, deadline=None)
@given(st.randoms(use_true_random=False))
def test_each_channel_holds_what_it_says_whatever_the_order(random):
    def shuffled(items):
        return random.sample(list(items), len(items))

    data = later(DATA)[shuffled(DATA)].transpose(*shuffled(DATA.dims))
    data = data.isel({dim: shuffled(range(data.sizes[dim])) for dim in ("level", "lat", "lon")})
    packed = LAYOUT.pack(data)
    for number, (name, labels) in enumerate(LAYOUT.channels):
        want = later(DATA)[name].sel(labels).broadcast_like(later(DATA).time).transpose(*KEEP)
        np.testing.assert_array_equal(packed[..., number], want)
    assert packed.shape[-1] == len(LAYOUT.channels) == 10
    assert_same(LAYOUT.unpack(packed, like=data), data, rtol=0, atol=0)


def test_a_layout_is_an_argument_of_jit_and_new_dates_do_not_retrace():
    def doubled(layout, data):
        return layout.unpack(2 * layout.pack(data), like=data)

    step, traces = counting(doubled, xjax.jit, dynamic="time")
    for data in (DATA.isel(time=slice(3)), later(DATA)):
        got = step(layout_of(data[sorted(data)].transpose()), data)
        xr.testing.assert_allclose(xjax.to_numpy(got), 2 * data)
    assert len(traces) == 1 and jax.tree.leaves(LAYOUT) == []
    assert pickle.loads(pickle.dumps(LAYOUT)) == LAYOUT != layout_of(DATA.isel(level=[1, 0, 2]))
    assert xjax.jit(layout_of, dynamic="time")(DATA) == LAYOUT


def test_a_later_edit_of_the_sample_does_not_reach_the_layout():
    sample = DATA.copy(deep=True)
    layout = layout_of(sample)
    sample.temp.attrs["units"] = "degC"
    assert layout == LAYOUT


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda d: d.rename(temp="tepm"), "'tepm'.*layout lacks.*'temp'"),
        (lambda d: d.drop_vars("sst"), "layout has.*'sst'"),
        (lambda d: d.assign_coords(level=[200, 500, 700]), r"Only in the layout: \[850\]"),
        (lambda d: d.assign_coords(lat=d.lat + 1), r"(?s)'lat'.*Layout\(dynamic=\)"),
        (lambda d: d.isel(lon=slice(3)), "'lon'"),
        (lambda d: d.drop_vars("lat"), "has none"),
        (lambda d: d.assign(temp=d.temp.assign_attrs(units="degC")), "units of 'temp'"),
        (lambda d: d.assign_coords(level=d.level.assign_attrs(units="Pa")), "units of 'level'"),
        (lambda d: d.assign(sst=d.sst.isel(level=0, drop=True)), "channels would differ"),
    ],
)
def test_other_data_is_refused(change, words):
    with pytest.raises(XjaxError) as error:
        LAYOUT.pack(change(DATA))
    error.match(words)


def test_another_width_or_convention_is_the_same_grid():
    sample = DATA.assign_coords(level=np.float32([0.1, 0.3, 0.7]), lat=DATA.lat + 0.1)
    today = sample.assign_coords(
        level=[0.1, 0.3, 0.7], lat=sample.lat.astype("float32"), lon=(sample.lon + 180) % 360 - 180
    ).sortby("lon")
    np.testing.assert_array_equal(layout_of(sample).pack(today), LAYOUT.pack(DATA))
    assert_same(layout_of(sample).unpack(LAYOUT.pack(DATA), like=today), today)


def test_coords_with_no_index_tell_the_grid():
    coords = {"name": ("site", ["a", "b", "c"]), "lat": ("site", [1.5, 2.5, 3.5])}
    sites = xr.Dataset({"t": ("site", np.float32([1, 2, 3]))}, coords)
    layout = Layout(sites, "site")
    np.testing.assert_array_equal(layout.pack(sites.isel(site=[2, 0, 1]))[:, 0], [1, 2, 3])
    with pytest.raises(XjaxError, match="'lat' differ"):
        layout.pack(sites.assign_coords(lat=sites.lat + 1))
    with pytest.raises(Exception, match="'lat' differ"):
        jax.jit(layout.pack)(sites.assign_coords(lat=("site", jnp.zeros(3)))).block_until_ready()
    with pytest.raises(XjaxError, match="size 2"):
        layout.pack(sites.isel(site=[0, 1]))


def test_a_dynamic_dim_that_is_folded_goes_by_position():
    layout = Layout(DATA.isel(time=[0, 1])[["temp"]], ("lat", "lon"), dynamic="time")
    assert layout.channels[1] == ("temp", {"level": 200, "time": 1})
    data = later(DATA, 2)[["temp"]]
    np.testing.assert_array_equal(layout.pack(data)[..., 1], data.temp[1, 0])
    with pytest.raises(XjaxError, match="size 3"):
        layout.pack(later(DATA, 3)[["temp"]])


def test_the_input_of_a_model_can_label_its_output():
    outputs, inputs = DATA[["temp"]].sel(level=[850, 200]), later(DATA).drop_vars("sst")
    want = later(outputs)
    array = layout_of(outputs).pack(want)
    xr.testing.assert_equal(xjax.to_numpy(layout_of(outputs).unpack(array, like=inputs)), want)
    bare = layout_of(outputs).unpack(array)
    xr.testing.assert_equal(xjax.to_numpy(bare).transpose(*want.temp.dims), want.drop_vars("time"))
    assert bare.temp.units == "K"
    with pytest.raises(XjaxError, match=r"shape \(10, 4, 6, 2\)"):
        layout_of(outputs).unpack(array, like=DATA)
    with pytest.raises(XjaxError, match="'lat'"):
        layout_of(outputs).unpack(array, like=inputs.assign_coords(lat=inputs.lat + 1))


def test_a_layout_prints_as_a_table():
    assert repr(LAYOUT).splitlines()[:3] == [
        "Layout on time (any), lat [45.0, 15.0, -15.0, -45.0], lon [0.0, 60.0, ..., 300.0]",
        "channels  variable  units  along",
        "0         height",
    ]
    assert repr(LAYOUT).endswith("7-9       wind      m s-1  level [200, 500, 850]")


NEW = (
    DATA.rename(wind="a_wind").assign(rain=DATA.sst**2).reindex(level=[850, 700, 200], fill_value=1)
)
RENAME = {"wind": "a_wind"}


def test_a_layer_gives_what_it_gave_once_its_inputs_have_moved():
    kernel = np.random.default_rng(0).normal(size=(10, 5)).astype("float32")
    moved = layout_of(NEW).transfer(kernel, LAYOUT, axis=0, fill=0, rename=RENAME)
    still_there = DATA.map(lambda x: x.where(x.level != 500, 0) if "level" in x.dims else x)
    want = np.asarray(LAYOUT.pack(still_there)) @ kernel
    np.testing.assert_allclose(np.asarray(layout_of(NEW).pack(NEW)) @ moved, want, atol=1e-5)


def test_outputs_keep_their_weights_and_new_ones_get_the_fresh_ones():
    rng, new = np.random.default_rng(0), layout_of(NEW)
    old, fresh = ({"w": rng.normal(size=(4, n)), "b": rng.normal(size=n)} for n in (10, 13))
    moved = jax.jit(lambda w: new.transfer(w, LAYOUT, axis=-1, fill=fresh, rename=RENAME))(old)
    for number, (name, labels) in enumerate(new.channels):
        was = name.removeprefix("a_"), labels
        source, at = (
            (old, LAYOUT.channels.index(was)) if was in LAYOUT.channels else (fresh, number)
        )
        for key in "wb":
            np.testing.assert_allclose(moved[key][..., number], source[key][..., at], rtol=1e-6)


def test_levels_of_another_width_keep_their_weights():
    narrow, wide = (DATA.assign_coords(level=np.array([0.1, 0.3, 0.7], x)) for x in "fd")
    moved = layout_of(wide).transfer(np.arange(10.0), layout_of(narrow), axis=0, fill=-1)
    np.testing.assert_array_equal(moved, np.arange(10))


@pytest.mark.parametrize(
    ("new", "options", "words"),
    [
        (DATA, {"axis": 1}, r"10 channels.*\(10, 5\)"),
        (DATA, {"fill": np.ones(5)}, r"shape \(10, 5\)"),
        (DATA, {"rename": {"tepm": "t"}}, "'tepm'.*'temp'"),
        (DATA.assign(temp=DATA.temp.assign_attrs(units="degC")), {}, "units of 'temp'"),
        (DATA.assign_coords(level=DATA.level.assign_attrs(units="Pa")), {}, "units of 'level'"),
        (DATA.drop_vars("level"), {}, "which channel is which"),
        (DATA[["temp"]].rename(temp="t"), {}, "(?s)no channel in common.*rename="),
    ],
)
def test_a_transfer_that_would_be_wrong_is_refused(new, options, words):
    with pytest.raises(XjaxError, match=words):
        layout_of(new).transfer(np.ones((10, 5)), LAYOUT, **{"axis": 0, "fill": 0} | options)


@needs("flatbuffers")
def test_a_layout_crosses_jax_export():
    data = xjax.to_jax(DATA)
    stored = jax.export.export(jax.jit(Layout.pack))(LAYOUT, data).serialize()
    np.testing.assert_array_equal(
        jax.export.deserialize(stored).call(LAYOUT, data), LAYOUT.pack(DATA)
    )


@needs("orbax")
@pytest.mark.parametrize(
    ("other", "words"),
    [
        (layout_of(DATA.rename(temp="air")), "(?s)'temp'.*4-6 +temp.*0-2 +air"),
        (layout_of(DATA.isel(level=[1, 0, 2])), "'level' are in another order"),
        (layout_of(DATA.isel(lat=[3, 2, 1, 0])), "'lat' are in another order"),
        (layout_of(DATA.assign(temp=DATA.temp.assign_attrs(units="degC"))), "units"),
        (Layout(DATA, ("time", "lon", "lat"), dynamic="time"), "keep is"),
    ],
    ids=["name", "levels", "grid", "units", "keep"],
)
def test_a_checkpoint_is_not_restored_into_another_layout(tmp_path, other, words):
    state = {"model": [LAYOUT, jnp.ones(10)]}
    xjax.orbax.save(tmp_path / "c", state)
    assert xjax.orbax.restore(tmp_path / "c")["model"][0] == LAYOUT
    narrow = layout_of(DATA.assign_coords(lat=DATA.lat.astype("float32")))
    assert (
        xjax.orbax.restore(tmp_path / "c", {"model": [narrow, jnp.ones(10)]})["model"][0] is narrow
    )
    with pytest.raises(XjaxError, match=words) as error:
        xjax.orbax.restore(tmp_path / "c", {"model": [other, jnp.ones(10)]})
    assert "Layout.transfer" in message_of(error)


@needs("orbax", "flax")
def test_the_layout_of_an_nnx_module_is_stored_with_it(tmp_path):
    from flax import nnx

    class Model(nnx.Module):
        def __init__(self, layout, seed):
            self.layout = layout
            self.linear = nnx.Linear(len(layout.channels), 1, rngs=nnx.Rngs(seed))

        def __call__(self, data):
            return self.linear(self.layout.pack(data))

    model = Model(LAYOUT, 0)
    xjax.orbax.save(tmp_path / "c", {"model": model})
    back = xjax.orbax.restore(tmp_path / "c", {"model": Model(LAYOUT, 1)})["model"]
    np.testing.assert_allclose(nnx.jit(Model.__call__)(back, DATA), model(DATA), atol=1e-5)
    assert xjax.orbax.restore(tmp_path / "c")["model"]["layouts"] == [LAYOUT]
    with pytest.raises(XjaxError, match="layout of the checkpoint"):
        xjax.orbax.restore(tmp_path / "c", {"model": Model(layout_of(DATA.rename(temp="t")), 1)})
