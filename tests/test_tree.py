import collections

import jax
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.samples import assert_same, dated, needs_datatree, series, weather

DATA = weather().assign_coords(spare=("other", [1, 2]))


def test_variables_match_by_name_whatever_their_order_and_attrs():
    other = DATA[["height", "sst", "temp", "wind"]].assign_attrs(title="other")
    added = jax.jit(lambda a, b: xjax.tree.map(lambda x, y: x.copy(data=x.data + y.data), a, b))(
        DATA, other
    )
    assert_same(added, DATA.copy(data={name: 2 * array.data for name, array in DATA.items()}))


def test_none_drops_a_variable():
    assert list(xjax.tree.map(lambda a: a if a.ndim == 2 else None, DATA)) == ["height"]


@pytest.mark.parametrize(
    "f",
    [
        lambda a: a.ndim,
        lambda a: a.isel(lat=slice(a.ndim - 1)),
        lambda a: a.isel(lat=a.ndim - 1),
        lambda a: a.sortby("lat") if a.ndim == 2 else a,
        lambda a: a.isel(lat=0) if a.ndim == 2 else a,
    ],
)
def test_results_whose_labels_disagree_form_a_dict(f):
    result = xjax.tree.map(f, DATA)
    assert type(result) is dict and list(result) == list(DATA)
    assert list(xjax.tree.map(lambda a, b: b.name, result, DATA).values()) == list(DATA)


def test_other_containers_keep_their_form():
    Pair = collections.namedtuple("Pair", "left right")
    tree = {"z": [series(), (2, None)], "a": Pair(series().to_dataset(), np.ones(1))}
    doubled = xjax.tree.map(lambda x, y: x + y, tree, tree)
    assert list(doubled) == ["z", "a"] and doubled["z"][1] == (4, None) and doubled["a"].right == 2
    assert_same(doubled["a"].left, (series() * 2).to_dataset())
    assert [type(x).__name__ for x in xjax.tree.leaves(tree)] == [
        "DataArray",
        "ndarray",
        "DataArray",
        "int",
    ]


def test_a_missing_variable_is_named():
    with pytest.raises(ValueError, match=r"\['sst'\] only in the first"):
        xjax.tree.map(np.add, DATA, DATA.drop_vars("sst"))


@needs_datatree
def test_a_datatree_is_mapped_node_by_node():
    tree = xr.DataTree.from_dict(
        {"/": xr.Dataset(coords={"x": [10, 20, 30]}), "a": series().to_dataset()}
    )
    assert xjax.tree.map(np.add, tree, tree).equals(tree * 2)
    assert xjax.tree.map(lambda a: a[1:], tree)["a"].t.x.values.tolist() == [20, 30]
    assert xjax.tree.map(lambda a: a.size, tree)["/a"] == {"t": 3}
    assert float(xjax.tree.weighted_sum(tree.sum(), {"t": 2})) == 12


def test_leaves_and_reduce_go_by_name():
    assert [leaf.name for leaf in xjax.tree.leaves(DATA)] == ["height", "sst", "temp", "wind"]
    assert xjax.tree.reduce(lambda n, a: n + a.ndim, DATA, 100) == 114
    assert xjax.tree.reduce(max, [1, 3, 2]) == 3


def test_weighted_sum():
    losses = xr.Dataset({"temp": series(), "wind": series() * 10, "id": ("x", list("abc"))})
    assert jax.jit(xjax.tree.weighted_sum)(losses, {"wind": 0.5}).values.tolist() == [6, 12, 18]
    assert xjax.tree.weighted_sum({"a": 1, "b": 2}, {"b": 3}) == 7
    with pytest.raises(ValueError, match="Did you mean 'wind'"):
        xjax.tree.weighted_sum(losses, {"wnd": 1})
    with pytest.raises(ValueError, match="exact"):
        xjax.tree.weighted_sum({"a": series(), "b": series(x=(10, 20, 31))}, {})


CHANGES = {
    "coord 'time' differs: [2020-01-01": lambda d: d.assign_coords(time=dated("2021").time),
    "(dtype int64 against float64)": lambda d: d.assign_coords(x=d.x * 1.0),
    "attr 'units' of variable 't' differs: none against 'K'": lambda d: d.assign(
        t=d.t.assign_attrs(units="K")
    ),
    "variable order differs": lambda d: d[["u", "t"]],
    "variable 'u' is only in the first": lambda d: d[["t"]],
    "has dims ('time', 'x') against ('x', 'time')": lambda d: d.transpose(),
    "['batch']['t']: float32[4, 3] against int32[4, 3]": lambda d: d.astype("int32"),
    "a Dataset against a DataArray": lambda d: d.t,
    "coord 'x' differs in its index": lambda d: d.drop_indexes("x"),
}


@pytest.mark.parametrize("words", CHANGES)
def test_diff_says_what_differs_and_where(words):
    data = xr.Dataset({"t": dated(), "u": dated()})
    account = xjax.tree.diff({"batch": data}, {"batch": CHANGES[words](data)})
    assert words in account and account.startswith("['batch']")


def test_diff_is_empty_when_only_values_differ():
    assert xjax.tree.diff([dated(), 1.0], [xjax.to_jax(dated(seed=1)), 2.0]) == ""
    assert "containers differ" in xjax.tree.diff([1], (1,))
