"""`map_blocks` gives what the function gives on all the data in NumPy, or an error."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xjax
from tests.kernels.paths import PATHS, on_path
from tests.samples import assert_same, counting, message_of, needs, needs_datatree
from xjax._jax.releases import with_x64
from xjax.dask import map_blocks

dask = pytest.importorskip("dask")
pytest.importorskip("dask.array")

COORDS = {
    "time": xr.date_range("2021", periods=70),
    "lat": [60, 20, -20, -60],
    "lon": np.arange(0, 360, 30.0),
}
VALUES = np.random.default_rng(0).normal(size=(70, 4, 12)).astype("float32")
HOST = xr.DataArray(VALUES, COORDS, name="t", attrs={"units": "K"})
LAZY = HOST.chunk(time=20)
NORMALS = HOST.groupby("time.month").mean()
AREA = (HOST.lat * HOST.lon).variable


def check(f, *args, **options):
    got = map_blocks(f, *args, **options)
    want = f(*dask.compute(*args))
    for mine, theirs in zip(*map(xjax.tree.leaves, (got, want)), strict=True):
        assert mine.chunks is not None
        assert_same(mine.compute(), theirs, atol=1e-5)
    return got


def counted_reads(obj):
    reads = []

    def read(block):
        reads.append(block.shape)
        return block

    return obj.copy(data=obj.data.map_blocks(read, meta=np.empty(0, obj.dtype))), reads


MAPS = {
    "anomaly": lambda a: a.groupby("time.month") - NORMALS,
    "dates": lambda a: a * np.cos(a.time.dt.dayofyear),
    "later": lambda a: a.assign_coords(time=a.time + np.timedelta64(1, "D"), was=a.time),
    "new dims": lambda a: a.expand_dims(member=["a", "b"]).transpose("lon", "time", ...),
    "threshold": lambda a: a > 0.5,
    "tree": lambda a: {"both": xr.Dataset({"u": a, "v": -a}), "one": (abs(a),)},
    "coarsen": lambda a: a.coarsen(time=5).mean(),
    "select": lambda a: a.isel(time=a.time.dt.day.values < 15),
}


@pytest.mark.parametrize("name", MAPS)
def test_it_gives_what_the_whole_gives(name):
    check(MAPS[name], LAZY)


@pytest.mark.parametrize("name", ["anomaly", "later", "tree"])
def test_several_dims_can_be_chunked_with_lazy_coords_across_them(name):
    check(MAPS[name], HOST.assign_coords(area=AREA).chunk(time=35, lat=3, lon=6))


def test_arguments_may_have_their_labels_in_another_order():
    a = xr.DataArray(np.float32([1, 2, 4, 8]), {"x": [10, 20, 30, 40]})
    check(lambda a, b: a - 2 * b, a.chunk(x=2), a[[2, 0, 3, 1]].chunk(x=3))


def test_arguments_may_be_chunked_differently_or_not_at_all():
    def f(a, b, memory, weights, window, factor, how, raw):
        return getattr((a - b * memory).coarsen(lon=window), how)() * weights * factor * raw[1]

    others = (HOST + 1).T.chunk(time=33, lat=2), xjax.to_jax(HOST), np.cos(HOST.lat)
    assert check(f, LAZY, *others, 3, 0.5, "max", np.arange(3.0)).chunks[:2] == (
        LAZY.chunks[0],
        (2, 2),
    )


@pytest.mark.parametrize(
    "data",
    [
        HOST,
        HOST.chunk(),
        LAZY.drop_vars("time"),
        LAZY.variable,
        LAZY.astype(">f4"),
        LAZY[::-1],
        HOST[:6].stack(cell=["lat", "lon"]).chunk(cell=24),
    ],
)
def test_other_forms_of_data(data):
    check(lambda a: a * 2, data)


def test_variables_that_lack_the_chunked_dim_and_text_pass_through():
    data = xr.Dataset({"t": HOST, "height": AREA, "note": HOST.time.dt.strftime("%d")}).chunk(
        time=20
    )
    f = jax.jit(lambda d: d.assign(t=d.t * 2, height=d.height + 1))
    assert_same(map_blocks(f, data).compute()[["t", "height"]], f(data.compute())[["t", "height"]])
    assert map_blocks(f, data).note.values.tolist() == data.note.values.tolist()


@needs_datatree
def test_a_datatree_is_mapped():
    tree = xr.DataTree.from_dict({"a": LAZY.to_dataset(), "b": (-LAZY).to_dataset()})
    assert_same(map_blocks(lambda x: x * 2, tree)["b"].t.compute(), (-HOST.to_dataset() * 2).t)


def test_nothing_is_read_until_it_is_computed_and_then_each_block_once():
    data, reads = counted_reads(LAZY)
    result = map_blocks(
        lambda a: xr.Dataset({"u": a, "v": a.shift(time=1)}), data, overlap={"time": 1}
    )
    assert reads == []
    assert type(result.u.data.blocks[1].compute()) is np.ndarray
    reads.clear()
    result.compute()
    assert len(reads) == 4


def test_it_is_traced_for_each_shape_of_block_and_not_for_each_block():
    counts = []
    for length in (28, 70):
        f, traces = counting(MAPS["anomaly"], lambda f: f)
        map_blocks(f, HOST[:length].chunk(time=7)).compute()
        counts.append(len(traces))
    assert counts[0] == counts[1] <= 4


@needs("zarr")
def test_from_zarr_to_zarr(tmp_path):
    LAZY.assign_coords(area=AREA).to_zarr(tmp_path / "in", zarr_format=2)
    store = xr.open_zarr(tmp_path / "in")
    map_blocks(MAPS["dates"], store).to_zarr(tmp_path / "out", zarr_format=2)
    assert_same(xr.open_zarr(tmp_path / "out").t.compute(), MAPS["dates"](store.compute()).t)


GAPPY = HOST.where(HOST > 0)
WINDOWS = {
    "rolling": lambda a: a.rolling(time=7, center=True, min_periods=1).mean(),
    "threshold": lambda a: (300 + a).rolling(time=5, min_periods=1).mean() > 301,
    "median": lambda a: a.rolling(time=3, min_periods=1).median(),
    "shift": lambda a: a - a.shift(time=-2),
    "differentiate": lambda a: a.differentiate("time", datetime_unit="D"),
    "diff": lambda a: a.diff("time", 2).shift(time=-1),
    "ffill": lambda a: a.ffill("time", limit=2).bfill("time", limit=1),
    "most of the record": lambda a: a.rolling(time=46, min_periods=1).sum(),
    "coarsen": lambda a: a.coarsen(time=3, boundary="trim").max(),
    "resample": lambda a: a.resample(time="7D").sum(),
    "months": lambda a: a.rolling(time=3, min_periods=1).mean().resample(time="MS").max(),
    "jax.numpy": lambda a: a.copy(data=jnp.diff(a.data, axis=0, prepend=a.data[:1] * np.nan)),
}


@pytest.mark.parametrize("name", WINDOWS)
def test_the_reach_of_a_window_or_a_group_need_not_be_given(name):
    with xr.set_options(use_numbagg=False, use_bottleneck=True):  # numba is slow to compile
        check(WINDOWS[name], GAPPY.chunk(time=20))


def test_a_reach_may_be_longer_than_two_blocks_but_not_than_the_overlap_that_is_given():
    check(WINDOWS["rolling"], GAPPY[:9].chunk(time=1))
    with pytest.raises(ValueError, match="the overlap is 1"):
        map_blocks(WINDOWS["rolling"], GAPPY[:9].chunk(time=1), overlap={"time": 1})


@pytest.mark.thorough
def test_a_gap_that_is_filled_has_a_reach():
    check(lambda a: a.interpolate_na("time", max_gap="3D"), GAPPY.chunk(time=20))


def test_a_spline_along_another_dim_is_fitted_in_each_block():
    check(lambda a: a.interp(lon=[15.0, 40.0], method="cubic"), LAZY)


def test_the_seams_move_to_the_ends_of_the_groups():
    def departures(a):
        return a.groupby("time.month") - a.groupby("time.month").mean()

    assert check(departures, LAZY).chunks[0] == (31, 28, 11)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.sampled
def test_rounding_is_not_taken_for_a_seam(dtype, path):
    def f(a):
        return a.astype(dtype) - a.astype(dtype).rolling(time=9, center=True).mean()

    data = 280 + 3 * HOST if dtype == "float32" else HOST
    with on_path(path):
        got = map_blocks(f, data.chunk(time=20), overlap={"time": 4}).compute(scheduler="sync")
    np.testing.assert_allclose(got, xjax.to_numpy(f(xjax.to_jax(data))), atol=0.02)


@pytest.mark.filterwarnings("error")
def test_64_bit_data_is_computed_in_32():
    assert check(lambda a: a * 2, LAZY.astype(float)).dtype == np.float32


def test_an_overlap_of_two_dims_has_corners_and_reaches_data_in_memory():
    def f(a, b):
        return (a * b).rolling(time=3, lat=3, center=True, min_periods=1).mean()

    check(f, HOST.chunk(time=35, lat=2), HOST + 1, overlap={"time": 1, "lat": 1})


@pytest.mark.parametrize("chunk", [4, 12])
@pytest.mark.parametrize("order", [1, -1])
def test_longitude_wraps_with_labels_that_go_on(order, chunk):
    data = HOST[:3].isel(lon=slice(None, None, order))
    got = map_blocks(lambda a: a.differentiate("lon"), data.chunk(lon=chunk), wrap="lon")
    np.testing.assert_allclose(got, order * (data.roll(lon=-1) - data.roll(lon=1)) / 60, atol=1e-6)
    assert got.lon.identical(data.lon)


def test_another_period_can_be_given():
    hours = xr.DataArray(np.arange(6.0), {"hour": np.arange(0, 24, 4)})
    how = {"overlap": {"hour": 1}, "wrap": {"hour": 24}}
    got = map_blocks(
        lambda a: a.hour.shift(hour=1) * 100 + a.shift(hour=1), hours.chunk(hour=3), **how
    )
    assert got.values[:2].tolist() == [-395, 0]


NOT_LOCAL = [
    ("is a reduction of it", lambda a: a.max("time")),
    ("is a reduction of it", lambda a: a.groupby("time.month").sum()),
    ("is a reduction of it", lambda a: a.isel(time=0)),
    ("69 away", lambda a: a[::-1]),
    ("69 away", lambda a: a.roll(time=1)),
    ("mean takes in", lambda a: a - a.mean("time")),
    ("cumsum takes in", lambda a: (a > 9).cumsum("time")),
    ("cumsum takes in", lambda a: a.copy(data=jnp.cumsum(a.data, 0))),
    ("ffill takes in", lambda a: a.ffill("time")),
    ("takes in", lambda a: a.cumulative("time").sum() if hasattr(a, "cumulative") else a[::-1]),
    ("climatology", lambda a: a.groupby("time.dayofweek") - a.groupby("time.dayofweek").mean()),
    ("labels of 'time' are", lambda a: a.assign_coords(time=np.arange(a.time.size))),
    ("how many there are", lambda a: a * a.time.size),
    ("how many there are", lambda a: xr.concat([2 * a[:1], a[1:]], "time")),
    ("how many there are", lambda a: a.copy(data=a.data.at[np.arange(0, len(a), 3)].multiply(2))),
    ("how many there are", lambda a: a * (a.time.dt.dayofyear - a.time.dt.dayofyear[0])),
    ("how many there are", lambda a: a * (a.time.dt.month.max() + 1)),
    ("how many there are", lambda a: a * jnp.arange(len(a))[:, None, None]),
]


@pytest.mark.parametrize(("words", "f"), NOT_LOCAL)
def test_what_is_not_local_is_refused_before_any_data_is_read(words, f):
    data, reads = counted_reads(LAZY)
    with pytest.raises(xjax.errors.XjaxError, match=f"(?s)blocks of 'time'.*{words}"):
        map_blocks(f, data)
    assert reads == []


def test_a_stride_is_not_begun_again_in_each_block():
    data = xr.DataArray(np.arange(7.0), dims="x").chunk(x=(3, 4))
    with pytest.raises(ValueError, match="from other cells"):
        map_blocks(lambda a: a[::2], data)


def test_a_whole_whose_labels_give_too_many_numbers_is_surveyed_in_stretches(monkeypatch):
    monkeypatch.setattr("xjax._dask.survey._MOST_BYTES", 4000)
    sizes = []

    def sunlit(a):
        sizes.append(a.time.size)
        return (a * np.cos(a.time.dt.dayofyear + a.lon)).rolling(time=2, min_periods=1).max()

    lazy = map_blocks(sunlit, HOST.chunk(time=10))
    assert max(sizes) < 70
    assert_same(lazy.compute(), sunlit(HOST), atol=1e-5)


@pytest.mark.parametrize("given_as_index", [True, False])
@pytest.mark.parametrize(
    "labels",
    [
        pd.date_range("2021", periods=len(HOST), tz="Europe/Oslo"),
        pd.interval_range(0, len(HOST)),
        pd.CategoricalIndex(np.resize(["wet", "dry", "dry"], len(HOST))),
    ],
    ids=["zoned", "intervals", "categories"],
)
def test_a_coord_of_one_of_pandas_dtypes_is_joined(labels, given_as_index):
    data = HOST.assign_coords(extra=("time", labels if given_as_index else labels.array))
    got = map_blocks(abs, data.copy(data=LAZY.data)).compute()
    xr.testing.assert_identical(got, abs(data))
    assert got.extra.dtype == data.extra.dtype


def convolved(a):
    """Each cell with its neighbours in time, by a step whose reach xjax does not know."""
    return a.copy(data=jax.lax.reduce_window(a.data, 0.0, jax.lax.add, (3, 1, 1), (1,) * 3, "SAME"))


@pytest.mark.parametrize(
    ("f", "data"),
    [
        (convolved, HOST),
        (convolved, HOST.where(HOST.time > HOST.time[45], 0)),
        (lambda a: a * xr.ones_like(a).cumsum("time"), HOST),
    ],
)
def test_a_trial_judges_what_tracing_cannot_even_if_the_first_blocks_hide_it(f, data):
    with pytest.raises(ValueError, match="differs if it is cut at the start of time from 2021-01"):
        map_blocks(f, data.chunk(time=20))[-1].compute()


def test_a_step_of_unknown_reach_takes_the_overlap_that_is_given():
    got = map_blocks(convolved, LAZY, overlap={"time": 1})
    want = HOST.rolling(time=3, center=True, min_periods=1).sum()
    np.testing.assert_allclose(got, want, atol=1e-5)


def test_a_callback_gets_no_noise_from_a_trial():
    seen = []

    def f(a):
        xjax.callback(lambda host: seen.append(host.values), a)
        return convolved(a)

    map_blocks(f, LAZY, overlap={"time": 1}).compute()
    jax.effects_barrier()
    assert seen and all(np.isin(each, VALUES).all() for each in seen)


def test_a_job_is_fixed_when_it_is_called():
    factor, offsets, weights = [2], np.ones(12, "float32"), xr.ones_like(HOST)
    data = HOST.astype(float).chunk(time=20, lat=3)
    with with_x64(True):
        lazy = map_blocks(lambda a, w: a.copy(data=a.data + offsets) * w * factor[0], data, weights)
    factor[0], offsets[:] = 3, 9
    weights *= 100
    jax.clear_caches()
    np.testing.assert_array_equal(lazy, 2 * (HOST.astype(float) + 1))


SCALE = {"factor": 2}


def scaled(a):
    return a * SCALE["factor"]


def test_another_process_gets_the_closure_of_the_call_and_refuses_a_changed_global(monkeypatch):
    factor = [2]
    closed, found = map_blocks(lambda a: a * factor[0], LAZY), map_blocks(scaled, LAZY)
    factor[0] = 3
    monkeypatch.setitem(SCALE, "factor", 3)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(closed)), 2 * HOST)
    with pytest.raises(ValueError, match="global of a module"):
        pickle.loads(pickle.dumps(found)).compute()


def test_an_error_in_a_block_names_its_labels():
    data = HOST.copy()
    data[45, 0, 0] = np.inf
    with pytest.raises(Exception, match="is infinite") as error:
        map_blocks(xjax.debug.check_finite, data.chunk(time=20)).compute(scheduler="sync")
    jax.jit(lambda: jax.debug.callback(lambda: None))()  # or JAX would raise it again at exit
    assert "in the block with time from 2021-02-10 to 2021-03-01" in message_of(error)
    with pytest.raises(KeyError) as error:
        map_blocks(lambda a: NORMALS[:2].sel(month=a.time.dt.month) * a, LAZY)
    assert "in the block with time from 2021-01-01 to 2021-03-11" in message_of(error)


@pytest.mark.parametrize(
    ("args", "options", "words"),
    [
        (
            (LAZY, HOST.assign_coords(time=HOST.time + np.timedelta64(1, "D"))),
            {},
            "labels of 'time' differ",
        ),
        ((LAZY, HOST[:9].drop_vars("time")), {}, "size"),
        ((LAZY.data,), {}, "bare dask array"),
        ((LAZY,), {"overlap": {"tine": 1}}, "Did you mean 'time'"),
        ((LAZY,), {"overlap": {"time": -1}}, "number of cells"),
        ((LAZY,), {"wrap": "lon", "overlap": {"lon": 7}}, "overlap of up to 6"),
        ((LAZY,), {"wrap": "x"}, "dim 'x' of wrap"),
        ((LAZY[..., :6],), {"wrap": "lon", "overlap": {"lon": 1}}, "do not go once round 360"),
    ],
)
def test_bad_arguments_are_refused(args, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        map_blocks(lambda a, *_: a, *args, **options)


def test_a_result_with_no_dims_or_that_hides_the_overlap_is_refused():
    with pytest.raises(TypeError, match="Return xarray objects"):
        map_blocks(lambda a: a.data, LAZY)
    with pytest.raises(ValueError, match="changed the size of 'time'"):
        map_blocks(lambda a: a.coarsen(time=2).mean(), LAZY, overlap={"time": 2})


@pytest.mark.parametrize(
    "use",
    [
        xjax.to_jax,
        xjax.jit(lambda d: d.mean()),
        jax.jit(lambda d: d.mean()),
        lambda d: xjax.jit(lambda *x: sum(x), dynamic="time")(d.u, d.v),
        xjax.vmap(lambda d: d.mean(), "time"),
        lambda d: xjax.scan(lambda c, x: (c, x.mean()), 0, d, dim="time"),
    ],
)
def test_variables_that_share_a_graph_are_computed_together(use):
    u, reads = counted_reads(LAZY)
    use(xr.Dataset({"u": u, "v": 2 * u, "w": u + 1}))
    assert len(reads) == 4
