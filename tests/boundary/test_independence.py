"""A result depends on its own call alone: not on an earlier one, nor on a later write."""

import collections
import functools
import gc
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.samples import assert_same, counting, line, needs, needs_datatree, run_python

TABLE = xr.DataArray(
    np.float32([[1, 2, 4], [3, 5, 9]]), {"x": [10, 20, 30], "g": ("x", [0, 0, 1])}, ("y", "x")
)
SETTING = {}


@functools.wraps(np.mean)
def scaled_mean(values, axis=None):
    return values.mean(axis) * SETTING["gain"]


ALONG_ROWS = functools.partial(np.apply_along_axis, lambda v: v.sum() * SETTING["gain"], -1)
WITH_USERS_FUNCTION = {
    "partial": lambda a: xr.apply_ufunc(ALONG_ROWS, a, input_core_dims=[["x"]]),
    "reduce": lambda a: a.reduce(scaled_mean, "x"),
    "groupby": lambda a: a.groupby("g").reduce(scaled_mean, "x"),
    "coarsen": lambda a: a.coarsen(y=2).reduce(scaled_mean),
}


@pytest.mark.parametrize("name", WITH_USERS_FUNCTION)
def test_a_users_function_runs_on_each_call_whatever_its_name(name):
    f, data = WITH_USERS_FUNCTION[name], xjax.to_jax(TABLE)
    for SETTING["gain"] in 2.0, 10.0, 100.0:
        assert_same(f(data), f(TABLE))


Pair = collections.namedtuple("Pair", "u v")


def test_arrays_are_found_in_named_tuples():
    def weighted(a):
        return a * np.stack(Pair(a.x.data, 2 * a.x.data)).sum(0)

    def stacked(a):
        return np.stack(Pair(a.values, 2 * a.values))

    assert_same(xjax.jit(weighted, dynamic="x")(TABLE), weighted(TABLE))
    np.testing.assert_array_equal(jax.jit(xjax.traceable(stacked))(TABLE), stacked(TABLE))


def in_order(dims):
    labels = {"x": [0, 1], "y": [5, 6, 7]}
    cells = ("x", "y"), np.arange(6, dtype="float32").reshape(2, 3)
    return xr.Dataset(coords={dim: labels[dim] for dim in dims}).assign(v=cells)


READING_THE_ORDER = {
    "broadcast_like": lambda d: d.v.broadcast_like(d),
    "broadcast": lambda d: xr.broadcast(d)[0].v,
    "stack": lambda d: d.stack(z=[...]).v,
    "to_stacked_array": lambda d: d.to_stacked_array("z", []),
}


@pytest.mark.parametrize("put", [xjax.to_jax, xjax.to_numpy])
@pytest.mark.parametrize("jit", [jax.jit, xjax.jit, xjax.jit(dynamic="x")])
@pytest.mark.parametrize("name", READING_THE_ORDER)
def test_the_order_of_a_datasets_dims_is_each_calls_own(name, jit, put):
    f = READING_THE_ORDER[name]
    jitted, traces = counting(f, jit)
    for dims in "xy", "yx", "xy", "yx":
        got, want = jitted(put(in_order(dims))), f(in_order(dims))
        assert got.dims == want.dims
        np.testing.assert_array_equal(got, want)
    assert len(traces) <= 2 or jit not in (jax.jit, xjax.jit)


def test_xjaxs_jit_gives_each_order_back_and_jaxs_loops_take_either():
    doubled = xjax.jit(lambda d: d * 2)
    for dims in "xy", "yx":
        assert list(doubled(in_order(dims)).sizes) == list((in_order(dims) * 2).sizes)
    other = xjax.to_jax(in_order("yx"))
    last, _ = jax.lax.scan(lambda *_: (other, None), xjax.to_jax(in_order("xy")), length=2)
    assert_same(last, other)


def with_links(mapping="crs", chunks=(1,)):
    field = line([1, 2, 4], x=[10, 20, 30]).assign_coords(crs=0).expand_dims(t=2)
    field.encoding = {"grid_mapping": mapping, "chunksizes": chunks}
    field.x.encoding["bounds"] = "x_bounds"
    return xjax.to_jax(field)


CROSSINGS = {
    "jax.jit": jax.jit(lambda a: a),
    "dynamic": xjax.jit(lambda a: a, dynamic="x"),
    "vmap": xjax.vmap(lambda a: a, "t"),
    "scan's carry": lambda a: xjax.scan(lambda c, _: (c, None), a, dim="s", length=2)[0],
    "scan's slices": lambda a: xjax.scan(lambda c, x: (c, x), 0, a, dim="t")[1],
    "cond": jax.jit(lambda a: xjax.cond(a.sum() > 0, lambda a: a, lambda a: a, a)),
    "grad": xjax.grad(lambda a: a.sum()),
}


@pytest.mark.parametrize("name", CROSSINGS)
def test_what_names_another_variable_crosses_a_transform(name):
    for mapping in "crs", "other":
        result = CROSSINGS[name](with_links(mapping))
        assert result.encoding == {"grid_mapping": mapping}
        assert result.x.encoding == {"bounds": "x_bounds"}


def test_how_a_file_was_chunked_does_not_count():
    assert xjax.tree.diff(with_links(), with_links(chunks=(2,))) == ""
    assert "'other'" in xjax.tree.diff(with_links(), with_links("other"))


@needs("flatbuffers", "absl")
@pytest.mark.parametrize("as_tree", [False, pytest.param(True, marks=needs_datatree)])
def test_a_stored_function_takes_data_with_links(as_tree):
    data = with_links()
    data = xr.DataTree.from_dict({"a": data.to_dataset(name="v")}) if as_tree else data
    stored = jax.export.export(jax.jit(lambda a: a))(data).serialize()
    (result,) = xjax.tree.leaves(jax.export.deserialize(stored).call(data))
    assert_same(result.rename(None), with_links())
    assert result.encoding == {}


def aligned_zeros(size=2**18):
    """JAX keeps the memory of a host array as its own if that starts on a multiple of 64 bytes."""
    room = np.zeros(size + 16, "float32")
    start = -room.ctypes.data % 64 // 4
    return xr.DataArray(room[start : start + size], dims="x")


@jax.jit
def slow_zeros(a):
    return jax.lax.fori_loop(0, 100, lambda _, each: np.sin(each) * 0, a)


ADD = xjax.jit(lambda a, b: a + b)
TAKING_HOST_DATA = {
    "to_jax": lambda _, host: xjax.to_jax(host),
    "shard": lambda _, host: xjax.shard(host, jax.sharding.Mesh(jax.devices()[:1], "p"), {}),
    "operator": lambda busy, host: busy + host,
    "where": lambda busy, host: busy.where(busy > 1, host),
    "concat": lambda busy, host: xr.concat([busy, host], "x"),
    "jit": ADD,
    "jit of a plain array": lambda busy, host: ADD(busy, host.data),
    "vmap": xjax.vmap(lambda busy, host: busy + host, "x"),
    "loss": xjax.losses.mse,
}


@pytest.mark.parametrize("name", TAKING_HOST_DATA)
@pytest.mark.sampled
def test_a_later_write_to_a_host_array_is_not_seen(name):
    zeros = xjax.to_jax(aligned_zeros())
    for _ in range(3):
        host = aligned_zeros()
        result = TAKING_HOST_DATA[name](slow_zeros(zeros), host)
        host += 1
        assert not np.asarray(result).any()


def test_editing_a_result_does_not_reach_the_next():
    data = xr.Dataset({"a": ("x", jnp.ones(3)), "b": (("x", "y"), np.ones((3, 2**14)))})
    for _ in range(4):
        padded = data.assign(g=("x", [0, 1, 9])).groupby_bins("g", np.arange(-1, 10)).mean()
        assert padded.b.values[0, 0] == 1
        padded.b.values[:] = -5


def test_eager_calls_keep_at_most_64_mebibytes():
    grid = np.random.default_rng(0).random((250, 250))
    coords = {name: (("y", "x"), grid + i) for i, name in enumerate(["lat", "lon", "area"])}
    field = xr.DataArray(jnp.ones((2, 250, 250)), coords, ("t", "y", "x"))
    tracemalloc.start()
    try:
        for start in range(30):
            field.assign_coords(t=[start, start + 1]).weighted(np.cos(field.lat)).mean("t")
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 64 * 2**20
    finally:
        tracemalloc.stop()


def test_xjax_may_first_be_imported_inside_a_trace():
    code = """
        import jax, jax.numpy as jnp, xarray as xr

        @jax.jit
        def position(values):
            import xjax
            return xr.DataArray(values, dims="x").argmax("x").data

        values = jnp.array([1.0, 3.0, 2.0])
        print(position(values), xr.DataArray(values, dims="x").argmin("x").data)
    """
    assert run_python(code).split() == ["1", "0"]
