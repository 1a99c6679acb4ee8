"""`sum_blocks` gives the sum over all the data, on threads and on a cluster."""

import os
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import xjax
from tests.blocks.test_map_blocks import AREA, HOST, LAZY, NORMALS, convolved, counted_reads, dask
from tests.samples import assert_same, counting, needs
from xjax.dask import map_blocks, sum_blocks

SUMS = {
    "time": lambda a: a.sum("time"),
    "all": lambda a: a.sum(),
    "months": lambda a: a.groupby("time.month").sum(),
    "text": lambda a: a.groupby(a.time.dt.strftime("%a")).count(),
    "kept": lambda a: a.sum("lon"),
    "two kept": lambda a: a.sum("time").T,
    "dataset": lambda a: xr.Dataset({"wet": a > 0, "t": a}).sum(["time", "lat"]),
}


@pytest.mark.parametrize("chunks", [{"time": 10}, {"time": 40, "lat": 2, "lon": 6}], ids=str)
@pytest.mark.parametrize("name", SUMS)
@pytest.mark.sampled
def test_it_gives_the_sum_over_the_whole(name, chunks):
    data = HOST.assign_coords(area=AREA, zone=("lat", list("abcd")), run=1)
    assert_same(sum_blocks(SUMS[name], data.chunk(chunks)), SUMS[name](data), atol=1e-4)


def test_any_pytree_is_added_in_64_bits():
    data = xr.DataArray(np.float32([2**24, 1, 1, 1, 1]), dims="x").chunk(x=1)
    large = xr.DataArray(np.int32([2**30] * 5), dims="x")

    def f(a, n):
        return {"a": a.sum(), "raw": (a.data.sum(), n.sum().data, a.size), "no": None}

    total = sum_blocks(f, data, large)
    assert total["a"].dtype == np.float64 and total["a"] == 2**24 + 4
    assert total["raw"] == (2**24 + 4, 5 * 2**30, 5) and total["no"] is None


def test_what_lacks_a_chunked_dim_is_counted_once():
    data = xr.Dataset({"t": HOST, "height": AREA.astype("float32")})
    for f in (lambda d: d.sum("time"), lambda d: d.sum()):
        assert_same(sum_blocks(f, data.chunk(time=35, lat=2)), f(data), atol=1e-3)


@pytest.mark.parametrize(
    "f",
    [
        lambda a: a.sum("time").mean("lat"),
        lambda a: a.weighted(np.cos(a.lat / 60)).sum_of_weights(),
        lambda a: a.groupby_bins(a, [-1, 0, 1]).count().fillna(0),
    ],
)
def test_a_sum_may_be_tested_for_gaps(f):
    np.testing.assert_allclose(sum_blocks(f, LAZY), f(HOST), atol=1e-3)


NOT_SUMS = [
    ("mean is not linear", lambda a: a.mean("time")),
    ("how many there are", lambda a: a.mean("time", skipna=False)),
    ("how many there are", lambda a: a.sum() / a.time.size),
    ("max combines", lambda a: a.max("time")),
    ("any combines", lambda a: (a > 300).any("time")),
    ("rolling.mean combines", lambda a: a.rolling(time=2).mean().sum()),
    ("is not linear", lambda a: (a > 300).sum() > 0),
    ("is not linear", lambda a: a.sum() + 1e-9),
    ("is not linear", lambda a: np.sqrt((a * a).sum())),
    ("is not linear", lambda a: a - a.sum("time")),
    ("from other cells", lambda a: a[1:].sum()),
    (
        "from other cells",
        lambda a: a.assign_coords(k=("time", np.arange(len(a)) % 3)).groupby("k").sum(),
    ),
    ("labels that the whole lacks", lambda a: a.resample(time="7D").sum()),
]


@pytest.mark.parametrize(("words", "f"), NOT_SUMS)
def test_what_does_not_add_up_is_refused_before_any_data_is_read(words, f):
    data, reads = counted_reads(LAZY)
    with pytest.raises(xjax.errors.XjaxError, match=words):
        sum_blocks(f, data)
    assert reads == []


@pytest.mark.parametrize(
    ("f", "data"),
    [
        (
            lambda a: a.coarsen(x=2, boundary="pad").mean(skipna=False),
            xr.DataArray([1.0, 2.0], dims="x").chunk(x=1),
        ),
        (
            lambda a: a.pad(x=(0, 2), mode="reflect", reflect_type="odd"),
            xr.DataArray(np.arange(6.0), {"x": np.arange(6)}).chunk(x=(1, 5)),
        ),
    ],
)
def test_a_block_of_one_cell_is_not_put_where_the_whole_has_no_room(f, data):
    with pytest.raises(xjax.errors.XjaxError, match="cannot run on blocks"):
        sum_blocks(f, data)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32"])
def test_a_trial_is_not_blinded_by_integers_that_are_all_zero_at_its_seams(dtype):
    def by_position(a):
        return a @ xr.DataArray(np.linspace(2, 3, a.sizes["x"]), dims="x")

    data = xr.DataArray(np.zeros((40, 8), dtype), dims=["x", "y"])
    data[18:22] = 1
    with pytest.raises(xjax.errors.XjaxError, match="cannot run on blocks"):
        sum_blocks(by_position, data.chunk(x=5))


def test_a_bin_that_is_empty_in_some_blocks_is_refused_unless_it_is_filled():
    def binned(a):
        return a.groupby_bins(a.time.dt.dayofyear, [0, 30, 60, 90]).sum()

    with pytest.raises(ValueError, match="differs if it is cut"):
        sum_blocks(binned, LAZY)
    assert_same(sum_blocks(lambda a: binned(a).fillna(0), LAZY), binned(HOST), atol=1e-4)


def test_nan_is_not_taken_for_an_absent_label():
    data = HOST.where(HOST.time != HOST.time[40]).chunk(time=10)
    total = sum_blocks(lambda a: a.groupby("time.month").sum(..., skipna=False), data)
    assert total.isnull().values.tolist() == [False, True, False]


@pytest.mark.parametrize("labelled", [lambda x: x, lambda x: x.drop_vars("lat")])
def test_the_gradient_of_a_parameter_along_a_chunked_dim_is_put_together(labelled):
    bias, data = labelled(HOST[0, :, 0].reset_coords(drop=True)), labelled(HOST)
    both = xjax.value_and_grad(lambda bias, a: ((a - bias) ** 2).sum())
    value, slope = sum_blocks(both, bias, data.chunk(time=35, lat=1))
    assert float(value) == pytest.approx(float(((data - bias) ** 2).sum()), rel=1e-5)
    assert_same(slope, bias.copy(data=(2 * (bias - data)).sum(["time", "lon"]).values), rtol=1e-4)


def test_only_a_jitted_function_is_kept_from_call_to_call():
    scale = [1]
    f, traces = counting(lambda w, a: (w * scale[0] * a).sum(), xjax.jit)
    sum_blocks(f, 1.0, LAZY)
    count = len(traces)
    assert float(sum_blocks(f, 2.0, LAZY)) == pytest.approx(2 * float(HOST.sum()), rel=1e-4)
    assert len(traces) == count
    for scale[0] in (3, 4):
        total = sum_blocks(f.__wrapped__, 1.0, LAZY)
        assert float(total) == pytest.approx(scale[0] * float(HOST.sum()), rel=1e-4)


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda a: a.drop_vars("time"), "chunked dim 'time', with no labels"),
        (lambda a: a.data, "no labels to join the blocks by"),
        (lambda a: a.rename(time="t").drop_vars("t"), "no labels to join the blocks by"),
        (lambda a: a.time[0].drop_vars("time"), "not numbers"),
    ],
)
def test_results_that_cannot_be_joined_are_refused(f, words):
    with pytest.raises(ValueError, match=words):
        sum_blocks(f, LAZY)


def test_dasks_progress_bar_follows_it(capsys):
    from dask.diagnostics import ProgressBar

    with ProgressBar():
        sum_blocks(SUMS["all"], LAZY)
    assert "100% Completed" in capsys.readouterr().out


def read_or_die(block, folder, block_id=None):
    """The worker that first reads the sixth block ends there and then."""
    if block_id[0] == 5 and not (folder / "died").exists():
        (folder / "died").touch()
        os._exit(1)
    return block


def noting_traces(folder, a, normals):
    with Path(folder, f"{os.getpid()}.traces").open("a") as file:
        file.write(f"{a.time.size}\n")
    return (a.groupby("time.month") - normals).rolling(time=2, min_periods=1).mean()


@needs("distributed")
@pytest.mark.thorough
def test_on_a_cluster_each_worker_compiles_once_and_one_may_die(tmp_path):
    from distributed import Client

    data = HOST.chunk(time=5)
    fragile = data.copy(data=data.data.map_blocks(read_or_die, tmp_path, meta=data.data[:0]))
    how = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with dask.config.set({"temporary-directory": str(tmp_path)}), Client(**how):
        lazy = map_blocks(noting_traces, str(tmp_path), data, NORMALS, overlap={"time": 1})
        smooth = lazy.compute()
        traces = [file.read_text().split() for file in tmp_path.glob("*.traces")]
        total = sum_blocks(SUMS["months"], fragile)
        with pytest.raises(ValueError, match="overlap"):
            map_blocks(convolved, data).compute()
    assert_same(smooth, noting_traces(tmp_path, HOST, NORMALS), atol=1e-5)
    # A shape is traced twice, since numbers are computed from its dates.
    assert len(traces) > 1 and all(each.count("7") <= 2 for each in traces)
    assert (tmp_path / "died").exists()
    assert_same(total, SUMS["months"](HOST), atol=1e-4)
