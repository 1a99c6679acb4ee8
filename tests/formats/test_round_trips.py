import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xjax
from tests.formats.objects import ARRAYS, ATTRS, LABELS, stored
from tests.samples import series, weather
from xjax import io
from xjax._formats.export import labels_from_bytes, labels_to_bytes

FIXTURES = Path(__file__).parents[1] / "fixtures"


def strict_json(obj):
    text = io.to_json(obj)
    json.loads(text, parse_constant=pytest.fail)
    return text


@pytest.fixture(params=["json", "protobuf"])
def again(request):
    if request.param == "json":
        return lambda obj: io.from_json(strict_json(obj))
    return lambda obj: io.from_protobuf(io.to_protobuf(obj))


def assert_exact(got, want):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    assert isinstance(got, jax.Array) == isinstance(want, jax.Array)
    assert repr(np.asarray(got).tolist()) == repr(np.asarray(want).tolist())


def assert_same_object(got, want):
    assert xjax.tree.diff(got, want) == "" and repr(got.attrs) == repr(want.attrs)
    assert list(got.variables) == list(want.variables)
    for name, variable in want.variables.items():
        assert got[name].dtype == variable.dtype
        assert repr(got[name].values.tolist()) == repr(variable.values.tolist())
    for name, index in want.indexes.items():
        pd.testing.assert_index_equal(got.indexes[name], index)


@pytest.mark.parametrize("name", ARRAYS)
def test_arrays_come_back_exactly(again, name):
    assert_exact(again(ARRAYS[name]), ARRAYS[name])


@pytest.mark.parametrize("kind", LABELS)
def test_labels_come_back_exactly(again, kind):
    dataset = series().assign_coords(x=LABELS[kind](), other=("x", LABELS[kind]())).to_dataset()
    assert_same_object(again(dataset), dataset)
    assert getattr(again(dataset).indexes["x"], "freq", None) == getattr(
        dataset.indexes["x"], "freq", None
    )
    assert xjax.tree.diff(again(dataset.isel(x=[])), dataset.isel(x=[])) == ""


def test_a_dataset_with_everything_comes_back_exactly(again):
    assert_same_object(again(stored()), stored())
    assert again(stored()).unstack().y.values.tolist() == stored().unstack().y.values.tolist()


def test_a_dataarray_and_a_variable_come_back(again):
    array = series().rename(("a", 1)).assign_attrs(ATTRS).isel(x=0)
    assert xjax.tree.diff(again(array), array) == "" and again(array).name == ("a", 1)
    assert again(series().variable).identical(series().variable)
    features = weather()[["wind", "height"]].to_stacked_array("f", ["lat", "lon"])
    assert xjax.tree.diff(again(features), features) == ""
    assert again(features).variable.identical(features.variable)


def test_results_of_bare_arrays_and_coords_are_writable(again):
    again(np.ones(2))[0] = 2
    back = again(series().assign_coords(depth=("x", np.ones(3))))
    back.depth.values[0] = 2
    assert back.depth[0] == 2


def test_version_1_files_keep_opening():
    assert_same_object(io.from_json((FIXTURES / "version_1.json").read_bytes()), stored())
    assert_same_object(io.from_protobuf((FIXTURES / "version_1.pb").read_bytes()), stored())


UNWRITABLE = {
    "the dtype object": np.array(["a"], object),
    r"'t'.*dtype object": xr.Dataset({"t": ("x", np.array([{}, 1], object))}),
    r"attrs\['f'\].*function": series(f=lambda: 0),
    "masked": np.ma.masked_invalid([np.nan]),
    "random keys": jax.random.key(0),
}


@pytest.mark.parametrize("write", [io.to_json, io.to_protobuf])
@pytest.mark.parametrize("words", UNWRITABLE)
def test_what_cannot_be_written_is_named(write, words):
    with pytest.raises(ValueError, match=words):
        write(UNWRITABLE[words])


def test_a_tracer_cannot_be_written():
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(io.to_json)(jnp.ones(2))


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_text_is_read_as_people_save_it(encoding):
    text = json.dumps(json.loads(io.to_json(stored())), indent="\t", ensure_ascii=False).replace(
        "\n", "\r\n"
    )
    assert_same_object(io.from_json(text.encode(encoding)), stored())
    assert_same_object(io.from_json("\ufeff" + text), stored())


def by_orjson(fields):
    return pytest.importorskip("orjson").dumps(fields)


@pytest.mark.parametrize(
    "dump",
    [dict, by_orjson, lambda fields: json.dumps(fields, default=str)],
    ids=["dict", "orjson", "json"],
)
def test_what_to_dict_gives_is_read(dump):
    dataset = weather().assign(
        name=("level", ["a", "2020-01-01", "NaN"]), ok=weather().lat > 0, count=3
    )
    for obj in (dataset, dataset.sst, dataset.isel(level=[]).drop_vars("name")):
        xr.testing.assert_identical(xjax.to_numpy(io.from_json(dump(obj.to_dict()))), obj)


def test_nested_lists_are_read():
    assert_exact(
        io.from_json("[[1, 2.5], [null, -Infinity]]"), jnp.array([[1, 2.5], [np.nan, -np.inf]])
    )
    assert_exact(io.from_json(b"[1, 2]"), jnp.array([1, 2]))


OFFSETS = [
    pd.offsets.CustomBusinessDay(holidays=["2020-01-03"]),
    pd.offsets.CustomBusinessDay(2, weekmask="Sun Mon Tue", holidays=["2031-01-05"]),
    pd.offsets.CustomBusinessMonthEnd(holidays=["2020-01-31"]),
    pd.offsets.BusinessHour(start="07:30", end="10:30"),
    pd.DateOffset(months=1, days=2),
]


@pytest.mark.parametrize("freq", OFFSETS, ids=str)
def test_a_frequency_that_its_name_does_not_describe_is_kept(freq):
    array = xr.DataArray(np.ones(4, "f4"), {"t": pd.date_range("2020", periods=4, freq=freq)})
    for copy in (
        xjax.io.from_json(xjax.io.to_json(array)),
        xjax.io.from_protobuf(xjax.io.to_protobuf(array)),
    ):
        assert copy.indexes["t"].freq == freq
    labels = jax.tree.structure(array).node_data()[1]
    assert labels_from_bytes(labels_to_bytes(labels)) == labels
