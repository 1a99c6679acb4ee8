"""Checkpoints come back by name, whole, or not at all."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.formats.objects import ARRAYS, ATTRS, LABELS, hours, stored
from tests.samples import needs_datatree, series, weather
from tests.transforms.worker import run_two_processes
from xjax._jax.releases import with_x64

ocp = pytest.importorskip("orbax.checkpoint")
optax = pytest.importorskip("optax")
from xjax.orbax import Handler, Restore, Save, restore, save  # noqa: E402

FIXTURE = Path(__file__).with_name("fixtures") / "checkpoint_1.zip"
PARAMS = weather().astype("float32")


def shuffled(data):
    return data[sorted(data)].isel(lat=slice(None, None, -1), lon=[3, 1, 0, 2, 5, 4]).transpose()


def assert_identical(got, want):
    assert jax.tree.structure(got) == jax.tree.structure(want)
    for mine, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        assert isinstance(mine, jax.Array) == isinstance(theirs, jax.Array)
        if isinstance(theirs, jax.Array):
            assert mine.sharding.is_equivalent_to(theirs.sharding, mine.ndim)
            if not isinstance(theirs.dtype, np.dtype):
                mine, theirs = map(jax.random.key_data, (mine, theirs))
        np.testing.assert_array_equal(np.asarray(mine), np.asarray(theirs), strict=True)


def state_of_version_1():
    """What the stored fixture holds."""
    grid = xr.DataArray(jnp.arange(6, dtype="bfloat16").reshape(3, 2), {"t": hours(), "x": [1, 2]})
    cells = grid.stack(cell=["t", "x"])
    params = xr.Dataset({"w": series(units="K"), "name": ("x", ["a", "b", "c"])}, attrs={"z": 1})
    return {"params": params, "others": [cells, xr.Dataset({"note": "text"})], "step": 3}


@pytest.fixture
def saved(tmp_path):
    save(tmp_path / "c", {"params": xjax.to_jax(PARAMS), "step": 3})
    return tmp_path / "c"


def test_version_1_still_opens(tmp_path):
    shutil.unpack_archive(FIXTURE, tmp_path)
    want = state_of_version_1()
    assert_identical(restore(tmp_path), want)
    want["params"] = want["params"].isel(x=[2, 0, 1])
    assert_identical(restore(tmp_path, like=want), want)


def test_all_that_json_can_hold_comes_back_whole(tmp_path):
    objects = {k: xr.DataArray(jnp.ones(3), {"x": x()}, "x") for k, x in LABELS.items()}
    objects |= {k: xr.DataArray(x) for k, x in ARRAYS.items() if x.size and k not in objects}
    objects |= {"attrs": series(**ATTRS), "stored": stored().drop_vars("nothing")}
    save(tmp_path / "c", objects)
    assert_identical(restore(tmp_path / "c"), objects)
    assert_identical(restore(tmp_path / "c", like=objects), objects)


@pytest.mark.parametrize(
    "form",
    [
        lambda d: d,
        xjax.to_jax,
        lambda d: xjax.to_jax(d, "bfloat16"),
        lambda d: xjax.shard(d, jax.sharding.Mesh(jax.devices()[:2], ("d",)), {"lat": "d"}),
    ],
)
@pytest.mark.parametrize("order", [lambda d: d, shuffled])
def test_a_template_gives_the_order_dtype_and_sharding(saved, form, order):
    want = {"params": form(order(PARAMS)), "step": 3}
    blank = {"params": form(order(PARAMS * 0).assign_attrs(PARAMS.attrs)), "step": 0}
    like = xjax.tree.conform(blank, like=want)
    assert_identical(restore(saved, like=like), want)


@pytest.mark.parametrize("order", [lambda d: d, shuffled])
def test_a_template_may_be_only_shapes(saved, order):
    want = {"params": xjax.to_jax(order(PARAMS)), "step": 3}
    like = {"params": jax.eval_shape(lambda: want["params"]), "step": 0}
    assert_identical(restore(saved, like=like), want)


def test_a_square_grid_is_not_transposed(tmp_path):
    square = xr.DataArray(jnp.arange(4.0).reshape(2, 2), dims=("y", "x"))
    save(tmp_path / "c", square)
    assert restore(tmp_path / "c", like=square.T).values.tolist() == [[0, 2], [1, 3]]


@pytest.mark.parametrize(
    ("like", "words"),
    [
        (PARAMS.assign_coords(level=[200, 500, 925]), r"'level' differ.*Only in it: \[850\]"),
        (PARAMS.isel(lat=[0, 1]), "labels of 'lat' differ"),
        (PARAMS.isel(lat=[0, 1]).drop_vars("lat"), "has sizes"),
        (PARAMS.assign(temp=PARAMS.temp.assign_attrs(units="degC")), "units of 'temp' are 'K'"),
        (PARAMS.drop_vars("sst"), "its variables are"),
        (PARAMS.assign(extra=PARAMS.sst), "its variables are"),
        (PARAMS.fillna(0).astype("int32"), "float32.* does not fit the int32"),
        (PARAMS.fillna(0).astype("int32", keep_attrs=False), "float32.* does not fit the int32"),
        (xjax.unwrap(PARAMS), r"Only the checkpoint has an xarray object at tree\['params'\]"),
    ],
)
def test_a_template_that_differs_is_refused(saved, like, words):
    with pytest.raises(xjax.errors.XjaxError, match=words):
        restore(saved, like={"params": like, "step": 0})


@pytest.mark.parametrize("template", [0, 2**41])
@pytest.mark.parametrize("value", [7, 2**40])
def test_integers_too_large_for_jax_are_the_checkpoints_own(tmp_path, value, template):
    save(tmp_path / "c", xr.DataArray([value]))
    assert restore(tmp_path / "c", like=xr.DataArray([template])).item() == value


CASTS = [
    (np.int64([3_000_000_000]), "int32"),
    (np.uint32([3_000_000_000]), "int32"),
    (np.int32([2**24 + 1]), "float32"),
    (np.int32([2**31 - 1]), "float32"),
    (np.int32([300]), "int8"),
    (np.float64([1e39]), "float32"),
    (np.float32([1e5]), "float16"),
]


@pytest.mark.parametrize("put", [np.asarray, jnp.asarray], ids=["host", "device"])
@pytest.mark.parametrize(("values", "dtype"), CASTS)
def test_a_cast_that_changes_an_integer_or_overflows_is_refused(tmp_path, values, dtype, put):
    save(tmp_path / "c", {"large": values, "small": np.ones_like(values)})
    like = put(np.zeros(1, dtype))
    with pytest.raises(xjax.errors.XjaxError, match=r"\['large'\].* cannot hold"):
        restore(tmp_path / "c", like={"large": like, "small": like})
    assert_identical(restore(tmp_path / "c", {"large": values, "small": like})["small"], like + 1)


def test_a_cast_is_checked_in_an_object_that_is_put_in_order(tmp_path):
    save(tmp_path / "c", series([1, 2, 1e5]))
    with pytest.raises(xjax.errors.XjaxError, match="float16 of like cannot hold"):
        restore(tmp_path / "c", like=series()[::-1].astype("float16"))


def test_64_bits_that_were_on_jax_come_back_whole_without_x64(tmp_path):
    with with_x64(True):
        save(tmp_path / "c", {"ids": xr.DataArray(jnp.array([2**33 + 5])), "n": jnp.array([7])})
    restored = restore(tmp_path / "c")
    assert restored["ids"].item() == 2**33 + 5
    assert_identical(restored["n"], jnp.array([7]))


def test_keys_that_differ_only_in_where_a_dot_falls_are_kept_apart(tmp_path):
    data = xr.Dataset({"b.c": series([1, 2, 3])})
    tree = {"a": data, "a.b": {"c": jnp.ones(3)}, "a.b.c": 2 * jnp.ones(3)}
    save(tmp_path / "c", tree)
    assert_identical(restore(tmp_path / "c"), tree)
    assert_identical(restore(tmp_path / "c", like=jax.tree.map(jnp.zeros_like, tree)), tree)


def test_another_size_of_a_dim_with_no_labels_is_refused(tmp_path):
    save(tmp_path / "c", xr.DataArray(np.ones(3), dims="x"))
    with pytest.raises(ValueError, match=r"\[3\], which does not fit .*\[2\]"):
        restore(tmp_path / "c", like=xr.DataArray(np.ones(2), dims="x"))


@pytest.mark.parametrize("order", [lambda d: d, lambda d: d.isel(x=[2, 0, 1])])
def test_keys_traced_coords_and_masked_optimiser_states_are_restored(tmp_path, order):
    def state(order):
        keys = series().copy(data=jax.random.split(jax.random.key(1), 3))
        params = xr.Dataset({"a": series(), "b": -series()})
        adam = optax.masked(
            optax.adam(1),
            jax.tree_util.tree_map_with_path(lambda k, _: k[0].key == "a", order(params)),
        )
        moments = adam.update(order(params), adam.init(order(params)))[1]
        return order(keys), order(series().assign_coords(z=("x", jnp.arange(3.0)))), moments

    save(tmp_path / "c", state(lambda d: d))
    assert_identical(restore(tmp_path / "c", like=state(order)), state(order))


@needs_datatree
def test_a_datatree_is_restored(tmp_path):
    tree = xr.DataTree.from_dict({"a": PARAMS, "b/c": series().to_dataset()})
    save(tmp_path / "c", tree)
    assert_identical(restore(tmp_path / "c"), tree)
    other = xr.DataTree.from_dict({"b/c": series()[::-1].to_dataset(), "a": shuffled(PARAMS)})
    assert_identical(restore(tmp_path / "c", like=other), other)


def test_plain_orbax_and_xjax_read_each_others_checkpoints(saved, tmp_path):
    tree = {"params": xjax.to_jax(PARAMS), "step": 3}
    with ocp.StandardCheckpointer() as plain:
        plain.save(tmp_path / "plain", tree)
        assert_identical(plain.restore(saved, tree), tree)
    assert_identical(restore(tmp_path / "plain", like=tree), tree)
    with pytest.raises(xjax.errors.FormatError, match=r"(?s)no labels.*like="):
        restore(tmp_path / "plain")


def test_a_manager_saves_in_the_background_and_takes_over_from_plain_orbax(tmp_path):
    with ocp.CheckpointManager(tmp_path) as manager:
        manager.save(0, args=ocp.args.StandardSave(PARAMS))
    with ocp.CheckpointManager(tmp_path) as manager:
        params = manager.restore(0, args=Restore(PARAMS.copy(deep=True)))
        manager.save(1, args=Save(params))
        params.attrs["title"] = "edited while the save goes on"
        params.wind.values[:] = 0
    with ocp.CheckpointManager(tmp_path) as manager:
        assert_identical(manager.restore(1, args=Restore(shuffled(PARAMS))), shuffled(PARAMS))
    assert_identical(ocp.CheckpointManager(tmp_path).restore(1), PARAMS)
    with ocp.AsyncCheckpointer(Handler()) as checkpointer:
        checkpointer.save(tmp_path / "alone", args=Save(PARAMS))
    assert_identical(restore(tmp_path / "alone"), PARAMS)


KILLED = """
import os, sys, numpy as np, orbax.checkpoint as ocp, xarray as xr, xjax.orbax
options = ocp.CheckpointManagerOptions(max_to_keep=1)
manager = ocp.CheckpointManager(sys.argv[1], options=options)
xjax.orbax.Handler.finalize = lambda *_: os._exit(9)
manager.save(2, args=xjax.orbax.Save(xr.DataArray(np.ones(9))))
manager.wait_until_finished()
"""


def test_an_interrupted_or_refused_save_loses_no_earlier_checkpoint(tmp_path):
    with ocp.CheckpointManager(tmp_path) as manager:
        manager.save(1, args=Save(PARAMS))
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path]).returncode == 9
    with pytest.raises(ValueError, match="already exists"):
        save(tmp_path / "1", PARAMS * 2)
    with pytest.raises(xjax.errors.FormatError, match="attrs"):
        save(tmp_path / "3", PARAMS.assign_attrs(odd=object()))
    with ocp.CheckpointManager(tmp_path) as manager:
        assert manager.all_steps() == [1]
        assert_identical(manager.restore(1, args=Restore()), PARAMS)


@pytest.mark.parametrize(
    ("edit", "words"),
    [({"version": 2}, "version 2.*Upgrade"), ({"objects": [{"path": []}]}, "labels: KeyError")],
)
def test_a_newer_or_damaged_record_is_refused(saved, edit, words):
    metadata = json.loads((saved / "_METADATA").read_text())
    metadata["custom_metadata"]["xjax"] |= edit
    (saved / "_METADATA").write_text(json.dumps(metadata))
    with pytest.raises(xjax.errors.FormatError, match=words):
        restore(saved)


def on_each_process(path):
    mesh = jax.sharding.Mesh(jax.devices(), ("d",))
    save(path, xjax.shard(PARAMS, mesh, {"lat": "d"}))
    for data in (PARAMS, shuffled(PARAMS)):
        want = xjax.shard(data, mesh, {"lat": "d"})
        got = restore(path, like=jax.tree.map(jnp.zeros_like, want))
        assert jax.tree.structure(got) == jax.tree.structure(want)
        assert got.wind.data.sharding == want.wind.data.sharding
        for shard in got.wind.data.addressable_shards:
            np.testing.assert_array_equal(shard.data, data.wind.values[shard.index])
    return float(restore(path).wind.sum())


@pytest.mark.thorough
def test_two_processes_write_one_checkpoint_that_one_can_read(tmp_path):
    sums = run_two_processes("tests.test_orbax:on_each_process", tmp_path / "c")
    assert sums == pytest.approx([float(PARAMS.wind.sum())] * 2, rel=1e-5)
    assert_identical(xjax.to_numpy(restore(tmp_path / "c")), PARAMS)


def test_a_part_is_restored_by_name(tmp_path):
    params = xjax.to_jax(PARAMS)
    state = {
        "params": {"a": params, "w": jnp.ones(3)},
        "moments": optax.adam(1).init(params),
        "step": 3,
    }
    save(tmp_path / "c", state)
    like = {"params": {"a": xjax.to_jax(shuffled(PARAMS[["temp", "height"]])), "w": jnp.zeros(3)}}
    with pytest.raises(xjax.errors.XjaxError, match="partial=True"):
        restore(tmp_path / "c", like)
    with pytest.raises(xjax.errors.XjaxError, match=r"(?s)\['step'\].*partial=True"):
        restore(tmp_path / "c", {k: v for k, v in state.items() if k != "step"})
    with pytest.raises(xjax.errors.XjaxError, match=r"(?s)its variables are.*partial=True"):
        restore(tmp_path / "c", state | like)
    want = {"params": like["params"] | {"w": jnp.ones(3)}}
    assert_identical(
        restore(tmp_path / "c", jax.tree.map(jnp.zeros_like, like), partial=True), want
    )

    with ocp.CheckpointManager(tmp_path / "run") as manager:
        manager.save(1, args=Save(state))
        manager.wait_until_finished()
        assert_identical(manager.restore(1, args=Restore(like, partial=True)), want)


@pytest.mark.parametrize(
    ("like", "words"),
    [
        ({"w": jnp.ones(3), "new": jnp.ones(2)}, r"Only like has tree\['new'\]"),
        ({"a": PARAMS[["temp"]].assign(rain=PARAMS.temp)}, "its variables are"),
        ({"a": {"temp": PARAMS.temp.values}}, "Only the checkpoint has an xarray object"),
    ],
)
def test_a_part_that_the_checkpoint_lacks_is_refused(tmp_path, like, words):
    save(tmp_path / "c", {"a": PARAMS, "w": jnp.ones(3)})
    with pytest.raises(xjax.errors.XjaxError, match=words):
        restore(tmp_path / "c", like, partial=True)
