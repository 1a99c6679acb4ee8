"""`map_blocks` gives what the function gives on all the data in NumPy, or an error."""

import jax
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.kernels.paths import PATHS, on_path
from tests.samples import assert_same, counting, message_of, needs, needs_datatree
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


WINDOWS = {
    "rolling": (lambda a: a.rolling(time=7, center=True, min_periods=1).mean(), 3),
    "threshold": (lambda a: (300 + a).rolling(time=5).mean() > 300, 4),
    "shift": (lambda a: a - a.shift(time=-2), 2),
    "differentiate": (lambda a: a.differentiate("time", datetime_unit="D"), 1),
    "diff": (lambda a: a.diff("time", 2), 2),
    "ffill": (lambda a: a.where(a > 0).ffill("time", limit=2), 2),
    "longer than a chunk": (lambda a: a.rolling(time=26, min_periods=1).sum(), 25),
}


@pytest.mark.parametrize("name", WINDOWS)
def test_just_enough_overlap_is_right_and_less_is_an_error(name):
    f, reach = WINDOWS[name]
    check(f, LAZY, overlap={"time": reach})
    with pytest.raises(ValueError, match=r"(?s)blocks of 'time'.*overlap="):
        map_blocks(f, LAZY, overlap={"time": reach - 1}).compute()


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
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
    got = map_blocks(
        lambda a: a.differentiate("lon"), data.chunk(lon=chunk), overlap={"lon": 1}, wrap="lon"
    )
    np.testing.assert_allclose(got, order * (data.roll(lon=-1) - data.roll(lon=1)) / 60, atol=1e-6)
    assert got.lon.identical(data.lon)


def test_another_period_can_be_given():
    hours = xr.DataArray(np.arange(6.0), {"hour": np.arange(0, 24, 4)})
    how = {"overlap": {"hour": 1}, "wrap": {"hour": 24}}
    got = map_blocks(
        lambda a: a.hour.shift(hour=1) * 100 + a.shift(hour=1), hours.chunk(hour=3), **how
    )
    assert got.values[:2].tolist() == [-395, 0]


@pytest.mark.parametrize(
    "f",
    [
        lambda a: a.max("time"),
        lambda a: a.groupby("time.month").sum(),
        lambda a: a.isel(time=0),
        lambda a: a[::-1],
        lambda a: a.diff("time"),
        lambda a: a.coarsen(time=3, boundary="trim").mean(),
        lambda a: a.resample(time="MS").mean(),
    ],
)
def test_what_tracing_shows_to_cross_a_seam_is_refused_at_once(f):
    data, reads = counted_reads(LAZY)
    with pytest.raises(ValueError, match=r"(?s)blocks of 'time'.*chunk\(.*sum_blocks"):
        map_blocks(f, data)
    assert reads == []


def test_a_period_that_is_split_at_a_later_seam_is_refused():
    with pytest.raises(ValueError, match="same label"):
        map_blocks(lambda a: a.resample(time="MS").mean(), HOST.chunk(time=(31, 20, 19)))
    check(lambda a: a.resample(time="MS").mean(), HOST.chunk(time=(31, 28, 11)))


@pytest.mark.parametrize(
    ("f", "data"),
    [
        (lambda a: a - a.mean("time"), HOST),
        (lambda a: a.cumsum("time"), HOST),
        (lambda a: a * a.time.size, HOST),
        (lambda a: a.rolling(time=9).mean(), HOST.where(HOST.time > HOST.time[45])),
        (
            lambda a: a.rolling(time=9, min_periods=1).max(),
            HOST.where(HOST.time > HOST.time[45], 0),
        ),
        (lambda a: a.ffill("time"), HOST),
    ],
)
def test_values_that_cross_a_seam_are_refused_even_if_the_first_blocks_hide_it(f, data):
    result = map_blocks(f, data.chunk(time=20), overlap={"time": 2})
    with pytest.raises(ValueError, match="differs at the start of time from 2021-01-21"):
        result[-1].compute()


def test_an_error_in_a_block_names_its_labels():
    data = HOST.copy()
    data[45, 0, 0] = np.inf
    with pytest.raises(Exception, match="is infinite") as error:
        map_blocks(xjax.debug.check_finite, data.chunk(time=20)).compute(scheduler="sync")
    jax.jit(lambda: jax.debug.callback(lambda: None))()  # or JAX would raise it again at exit
    assert "in the block with time from 2021-02-10 to 2021-03-01" in message_of(error)
    with pytest.raises(KeyError) as error:
        map_blocks(lambda a: NORMALS[:2].sel(month=a.time.dt.month) * a, LAZY)
    assert "in the block with time from 2021-02-10" in message_of(error)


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
        ((LAZY,), {"wrap": "lon"}, "needs an overlap"),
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
