"""A request is matched to the samples by name, and its labels, units and values are checked."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from jax import lax

import xjax
from tests.samples import assert_same, dated, line, message_of, needs_datatree, weather
from xjax.errors import IntegerOverflowError, NotFiniteError, UnsupportedError, XjaxError

SAMPLE = weather().astype("float32").assign_coords(member=1)
REQUEST = weather(1).assign_coords(time=SAMPLE.time + np.timedelta64(400, "D"), member=1)


def model(data):
    return (data.temp * data.time.dt.month - data.wind).cumsum("lon").diff("lat") * data.height


@pytest.fixture(scope="module")
def served():
    return xjax.export(model, SAMPLE, dynamic="time")


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d,
        xjax.to_jax,
        lambda d: d[sorted(d)].transpose().isel(lat=[3, 2, 1, 0], level=[1, 2, 0]),
        lambda d: d.assign_coords(lon=(d.lon + 180) % 360 - 180).sortby("lon"),
        lambda d: d.assign_coords(lat=d.lat.astype("float32") + 1e-5),
        lambda d: d.assign_coords(time=d.time.values.astype("M8[s]"), source="radar"),
        lambda d: d.assign(wind=d.wind.assign_attrs(units="m s**-1")).assign_attrs(history="new"),
        lambda d: d.drop_indexes("time"),
    ],
    ids=["same", "jax", "order", "longitudes", "width", "seconds", "attrs", "no_index"],
)
def test_a_request_gives_the_same_however_it_was_saved(served, change):
    assert_same(served(change(REQUEST)), model(REQUEST), atol=1e-4)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda d: d.assign_coords(lat=d.lat + 1), "labels of 'lat' differ"),
        (lambda d: d.assign_coords(member=2), "labels of 'member' differ"),
        (lambda d: d.drop_vars("lat"), "lacks 'lat'"),
        (lambda d: d.drop_vars("time"), "lacks 'time'"),
        (lambda d: d.rename(temp="t"), "its variables are"),
        (lambda d: d.assign(temp=d.temp.assign_attrs(units="degC")), "units of 'temp'"),
        (lambda d: d.assign_coords(level=d.level.assign_attrs(units="Pa")), "units of 'level'"),
        (lambda d: d.isel(time=[0]), "not new sizes"),
        (lambda d: d.assign(height=d.height[0].drop_vars("lat")), "'height' has sizes"),
        (lambda d: d.convert_calendar("noleap"), "calendar 'noleap'"),
        (lambda d: d.assign_coords(time=range(10)), "'time' has int64"),
        (lambda d: d.assign(temp=d.temp * 1j), "complex"),
        (lambda d: d.temp, "it is a DataArray"),
        (lambda d: d.temp.values, "it is a ndarray"),
    ],
)
def test_another_request_is_refused_with_the_cause(served, change, words):
    with pytest.raises(XjaxError, match=words):
        served(change(REQUEST))


def test_it_compiles_once_for_all_dates():
    compiles, served = [], xjax.export(model, SAMPLE, dynamic="time")
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compiles.extend([event] * ("jaxpr_to_mlir" in event))
    )
    for days in (0, 100, 5000):
        served(SAMPLE.assign_coords(time=SAMPLE.time + np.timedelta64(days, "D")))
    assert len(compiles) == 1


def test_it_says_what_it_takes(served):
    (sample,) = served.samples
    assert sample.sizes == SAMPLE.sizes and sample.temp.units == "K"
    xr.testing.assert_identical(sample.coords.to_dataset(), SAMPLE.coords.to_dataset())
    with pytest.raises(TypeError, match="takes 1 arguments"):
        served()


def test_containers_numbers_keys_and_layouts_are_arguments_and_results():
    layout = xjax.Layout(SAMPLE, ("time", "lat", "lon"), dynamic="time")

    def f(weights, layout, inputs, gain, key):
        packed = layout.pack(inputs[0].fillna(0)) @ weights["w"] * gain + jax.random.normal(key)
        new = layout.unpack(packed, like=inputs[0])
        return {"loss": xjax.losses.mse(new, inputs[0]), "when": inputs[0].time[-1], "none": None}

    def arguments(data, seed):
        weights = {"w": np.random.default_rng(seed).normal(size=(10, 10))}
        return weights, layout, [data], seed + 0.5, jax.random.PRNGKey(seed)

    served = xjax.export(f, *arguments(SAMPLE, 0), dynamic="time")
    got, want = served(*arguments(REQUEST, 1)), f(*arguments(REQUEST, 1))
    assert_same(got["loss"].per_variable, want["loss"].per_variable, rtol=1e-4)
    assert got["when"].identical(want["when"]) and got["none"] is None
    with pytest.raises(XjaxError, match=r"\['w'\] has the shape \(3,\)"):
        served({"w": np.ones(3)}, *arguments(REQUEST, 1)[1:])


def test_a_class_that_a_server_would_lack_is_refused_as_a_sample():
    with pytest.raises(UnsupportedError, match="close over"):
        xjax.export(lambda p: p.x, collections.namedtuple("Params", "x")(np.ones(2)))


@needs_datatree
def test_a_tree_is_an_argument_and_a_result():
    def f(tree):
        return xr.DataTree.from_dict({k: x.dataset * x.time.dt.month for k, x in tree.items()})

    def tree_of(start):
        return xr.DataTree.from_dict({k: dated(start, seed=ord(k)).to_dataset() for k in "za"})

    got = xjax.export(f, tree_of("2020-01"), dynamic="time")(tree_of("2031-05"))
    for name, want in f(tree_of("2031-05")).items():
        assert_same(got[name].to_dataset(), want.to_dataset())


def test_integers_are_not_wrapped_or_cut():
    served = xjax.export(lambda a, n: a + n, line([1, 2], "int32"), np.int8(1))
    assert served(line([1, 2], "int64"), 5).values.tolist() == [6, 7]
    for request in [(line([1, 2**40], "int64"), 1), (line([1.5, 2]), 1), (line([1, 2], int), 300)]:
        with pytest.raises(XjaxError, match=r"do not fit|cannot hold"):
            served(*request)


def test_the_weights_are_those_at_the_export():
    weights = np.ones(3, "float32")
    served = xjax.export(
        lambda a: a * weights * (a.time.dt.hour * weights[:1]), dated(), dynamic="time"
    )
    weights[:] = 0
    assert_same(served(dated()), dated() * dated().time.dt.hour)


STATIONS = xjax.to_jax(line([1, 2, 3], x=[10, 20, 30]))


def look_up(label):
    return STATIONS.sel(x=label).data


PLACES = {
    "plain": look_up,
    "jit": jax.jit(look_up),
    "remat": jax.checkpoint(look_up),
    "vmap": lambda x: jax.vmap(look_up)(jnp.array([10, x]))[1],
    "scan": lambda x: lax.scan(lambda c, y: (c + x, look_up(y)), 0, jnp.array([10, x, 10]))[1][1],
    "cond": lambda x: lax.cond(x > 0, look_up, lambda _: np.float32(0), x),
    "while": lambda x: lax.while_loop(lambda c: c < 1, lambda c: c + look_up(x), np.float32(0)),
    "test_of_while": lambda x: lax.while_loop(lambda c: c < look_up(x), lambda c: c + 1, 0),
    "batched_while": lambda x: jax.vmap(
        lambda n: lax.while_loop(lambda c: c < n, lambda c: c + look_up(x), np.float32(0))
    )(jnp.array([1, 5]))[0],
    "grad": lambda x: jax.grad(lambda w: w * look_up(x))(1.0),
}


@pytest.mark.parametrize("place", PLACES)
def test_checks_on_values_run_in_the_server(place):
    served = xjax.export(PLACES[place], np.int32(10))
    assert served(20) == 2
    with pytest.raises(KeyError, match=r"(?s)\b25\b.*STATIONS.sel"):
        served(25)


def test_the_first_fault_is_raised_and_one_in_a_branch_that_is_not_taken_is_not():
    served = xjax.export(lambda a, x: (PLACES["cond"](x), a * a), line([1], "int32"), np.int32(10))
    assert served(line([3], "int32"), -5)[0] == 0
    with pytest.raises(IntegerOverflowError):
        served(line([2**30], "int32"), 10)
    with pytest.raises(KeyError):
        served(line([2**30], "int32"), 11)


def test_check_finite_runs_in_the_server():
    def f(a):
        with xjax.debug.unchecked():
            return xjax.scan(lambda c, x: (c, xjax.debug.check_finite(1 / x)), 0, a, dim="time")[1]

    served = xjax.export(f, dated(), dynamic="time")
    assert_same(served(dated("2031")), 1 / dated("2031"))
    with pytest.raises(NotFiniteError, match="value of 't' is inf"):
        served(abs(dated("2031")) * 0)


def test_an_export_can_be_a_part_of_a_jitted_function():
    served = jax.jit(xjax.export(look_up, np.int32(10)))
    assert served(30) == 3
    with pytest.raises(Exception, match="25") as error:
        served(25).block_until_ready()
    assert "KeyError" in message_of(error)


def test_a_gradient_is_refused_outside_an_export_and_works_inside():
    with pytest.raises(UnsupportedError, match="no gradient"):
        jax.grad(xjax.export(jnp.square, 1.0))(3.0)
    assert xjax.export(jax.grad(jnp.square), 1.0)(3.0) == 6


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_a_key_is_an_argument_and_a_result(impl):
    def f(key):
        return jax.random.normal(key, (3,)), jax.random.split(key)

    key = jax.random.key(1, impl=impl)
    got, want = xjax.export(f, jax.random.key(0, impl=impl))(key), f(key)
    np.testing.assert_allclose(got[0], want[0], rtol=1e-6)
    assert (got[1] == want[1]).all()


def test_a_program_for_a_mesh_takes_a_request_on_that_mesh():
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")[:2]), ("p",))
    served = xjax.export(lambda a: xjax.shard(a, mesh, {"time": "p"}).cumsum("time"), dated())
    assert_same(
        served(xjax.shard(dated(seed=1), mesh, {"time": "p"})), dated(seed=1).cumsum("time")
    )
