"""One job of two real processes, each with two devices. Each of its steps has assertions."""

import importlib.util
import time
from pathlib import Path

import jax
import numpy as np
import pytest
import xarray as xr
from jax.sharding import Mesh

import xjax
from tests.transforms.worker import run_two_processes
from xjax._jax.releases import HAS_TYPED_MESHES
from xjax._sharding import agreement

pytestmark = pytest.mark.thorough

WHOLE = xr.Dataset(
    {
        "a": (("time", "x"), np.arange(32, dtype="float32").reshape(8, 4)),
        "site": ("time", list("abcdefgh")),
    },
    {
        "time": xr.date_range("2020", periods=8),
        "x": [0, 10, 20, 30],
        "cell": (("time", "x"), np.arange(32.0).reshape(8, 4) / 3),
    },
    {"title": "both"},
)


def line():
    return Mesh(np.array(jax.devices()), ("d",))


def own():
    return WHOLE.isel(time=slice(4 * jax.process_index(), 4 * jax.process_index() + 4))


def is_whole(data):
    xr.testing.assert_identical(xjax.to_numpy(data), WHOLE)


def parts_are_joined(_):
    data = xjax.shard(own(), line(), {"time": "d"}, local=True)
    is_whole(data)
    rolled = jax.jit(lambda a: a.rolling(time=3).sum())(data.a)
    np.testing.assert_array_equal(xjax.to_numpy(rolled), WHOLE.a.rolling(time=3).sum())


def parts_on_a_device_are_joined_on_explicit_axes(_):
    if HAS_TYPED_MESHES:
        mesh = jax.make_mesh((4,), ("d",), axis_types=(jax.sharding.AxisType.Explicit,))
        part = xjax.to_jax(own())
        with jax.set_mesh(mesh):
            is_whole(xjax.shard(part, mesh, {"time": "d"}, local=True))


def parts_are_joined_where_processes_take_turns(_):
    mesh = Mesh(np.array(jax.devices())[[0, 2, 1, 3]], ("d",))
    part = WHOLE.isel(time=np.array([0, 1, 4, 5]) + 2 * jax.process_index())
    is_whole(xjax.shard(part, mesh, {"time": "d"}, local=True))


def parts_are_joined_along_the_dim_that_spans_processes(_):
    mesh = Mesh(np.reshape(jax.devices(), (2, 2)), ("p", "q"))
    part = WHOLE.isel(x=slice(2 * jax.process_index(), 2 * jax.process_index() + 2))
    is_whole(xjax.shard(part, mesh, {"time": "q", "x": "p"}, local=True))


def parts_that_do_not_fit_are_refused_in_both(_):
    me = jax.process_index()
    with pytest.raises(ValueError, match=r"'x' of obj differs.*0, 10.*1, 11"):
        xjax.shard(own().assign_coords(x=WHOLE.x + me), line(), {"time": "d"}, local=True)
    with pytest.raises(ValueError, match=r"obj\['raw'\] differs"):
        xjax.shard({"own": own(), "raw": np.full(4, me)}, line(), {"time": "d"}, local=True)
    with pytest.raises(ValueError, match=r"dtype of obj\['a'\] differs"):
        part = own().assign(a=own().a.astype(["float32", "int32"][me]))
        xjax.shard(part, line(), {"time": "d"}, local=True)
    with pytest.raises(ValueError, match="'time' has size 3"):
        xjax.shard(own().isel(time=slice(4 - me)), line(), {"time": "d"}, local=True)


def parts_without_local_are_refused(_):
    with pytest.raises(ValueError, match=r"(?s)differs between processes.*local=True"):
        xjax.shard(own(), line(), {"time": "d"})
    assert xjax.shard(own(), line(), {"time": "d"}, check=False).sizes["time"] == 4


def a_call_in_one_process_neither_hangs_nor_puts_the_others_out_of_step(_):
    agreement._WAIT_SECONDS, patience = 0.2, agreement._WAIT_SECONDS
    for day in range(3):
        data = WHOLE.assign_coords(time=WHOLE.time + np.timedelta64(day, "D"))
        if jax.process_index() == 0:
            xjax.shard(own(), line(), {"time": "d"})
            xjax.shard(own(), Mesh(np.array(jax.local_devices()), ("d",)), {"time": "d"})
        assert float(xjax.shard(data, line(), {"time": "d"}).a.sum()) == 496
    agreement._WAIT_SECONDS = patience


def a_process_that_comes_late_still_finds_the_difference(_):
    agreement._WAIT_SECONDS, patience = 0.1, agreement._WAIT_SECONDS
    data, errors = xjax.shard(WHOLE, line(), {"time": "d"}), []
    float(data.a.sum())
    time.sleep(2 * jax.process_index())
    try:
        xjax.shard(own(), line(), {"time": "d"})
    except ValueError as error:
        errors.append(error)
    agreement._WAIT_SECONDS = patience
    assert errors or jax.process_index() == 0


def other_reads_name_the_fix(_):
    data = xjax.shard(WHOLE, line(), {"time": "d"})
    for read in lambda: data.a.values, lambda: np.asarray(data.a), data.to_dataframe:
        with pytest.raises(RuntimeError, match=r"xjax\.to_numpy"):
            read()
    assert "4 devices" in repr(data)


def eager_operations_that_look_at_values_gather_them(_):
    data = xjax.shard(WHOLE, line(), {"time": "d"}).a
    for f in (
        lambda a: a.idxmax("x"),
        lambda a: a.assign_coords(x=list("abcd")).idxmin("x"),
        lambda a: a.where(a > 9, drop=True),
        lambda a: a.weighted(a + 1).mean("x"),
        lambda a: (a.astype("int32") * 3).sum("x"),
    ):
        np.testing.assert_array_equal(xjax.to_numpy(f(data)), f(xjax.to_jax(WHOLE.a)))


def processes_with_separate_disks_are_refused(folder):
    path = Path(folder, str(jax.process_index()), "out.zarr")
    with pytest.raises(ValueError, match="not the same place"):
        xjax.io.to_zarr(xjax.shard(WHOLE, line(), {"time": "d"}), path)


def each_writes_its_shards_and_appends(folder):
    path = Path(folder, "out.zarr")
    xjax.io.to_zarr(xjax.shard(WHOLE, line(), {"time": "d"}), path)
    xr.testing.assert_identical(xr.open_zarr(path).load(), WHOLE)
    # Now both have cells in each chunk.
    later = WHOLE.assign_coords(time=WHOLE.time + np.timedelta64(8, "D"))
    xjax.io.to_zarr(xjax.shard(later, line(), {"x": "d"}), path, append_dim="time")
    xr.testing.assert_identical(xr.open_zarr(path).load(), xr.concat([WHOLE, later], "time"))


def a_write_that_fails_in_one_fails_in_both_and_leaves_no_store(folder):
    from zarr.storage import LocalStore

    class Full(LocalStore):
        async def set(self, key, value):
            raise OSError("The disk is full.")

    path = Path(folder, "failed.zarr")
    with pytest.raises((OSError, ValueError), match="The disk is full"):
        store = Full(path) if jax.process_index() else path
        xjax.io.to_zarr(xjax.shard(WHOLE, line(), {"time": "d"}), store)
    with pytest.raises(FileNotFoundError):
        xr.open_zarr(path)


STEPS = [
    parts_are_joined,
    parts_on_a_device_are_joined_on_explicit_axes,
    parts_are_joined_where_processes_take_turns,
    parts_are_joined_along_the_dim_that_spans_processes,
    parts_that_do_not_fit_are_refused_in_both,
    parts_without_local_are_refused,
    a_call_in_one_process_neither_hangs_nor_puts_the_others_out_of_step,
    a_process_that_comes_late_still_finds_the_difference,
    other_reads_name_the_fix,
    eager_operations_that_look_at_values_gather_them,
]
WRITING = [
    processes_with_separate_disks_are_refused,
    each_writes_its_shards_and_appends,
    a_write_that_fails_in_one_fails_in_both_and_leaves_no_store,
]


def job(folder):
    steps = STEPS + WRITING * bool(importlib.util.find_spec("zarr"))
    for step in steps:
        step(folder)
    return [step.__name__ for step in steps]


def test_each_step_passes_in_both_processes(tmp_path):
    first, second = run_two_processes("tests.sharding.test_processes:job", tmp_path)
    assert first == second and len(first) >= len(STEPS)
