"""`xjax.tree.conform` gives the values that xarray finds by label, in the template's treedef."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.samples import counting, dated, needs_datatree, series, weather
from xjax.tree import conform

LIKE = weather().assign_coords(zone=("lat", list("abcd"))).astype("float32")
VALUES = weather(1).assign_coords(zone=LIKE.zone).astype("float32")
SHUFFLES = {
    "variables": lambda d: d[sorted(d)],
    "dims": lambda d: d.transpose("lon", "lat", ...),
    "labels": lambda d: d.isel(lat=[2, 0, 3, 1], time=slice(None, None, -1)),
    "attrs": lambda d: d.assign_attrs(title="other").assign(
        wind=d.wind.assign_attrs(units="m s**-1", note="new")
    ),
    "coords": lambda d: d.drop_vars(["zone", "level"]).assign_coords(run=1),
}
TRANSFORMS = {
    "eager": lambda f: f,
    "jit": jax.jit,
    "dynamic": lambda f: xjax.jit(f, dynamic=("time", "lat")),
    "checkpoint": jax.checkpoint,
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("shuffles", [*itertools.combinations(SHUFFLES, 1), SHUFFLES], ids="+".join)
def test_shuffled_data_comes_back_as_it_was(shuffles, transform):
    tree = VALUES
    for name in shuffles:
        tree = SHUFFLES[name](tree)
    f = TRANSFORMS[transform](lambda tree, like: conform(tree, like=like))
    got = f({"state": xjax.to_jax(tree), "n": 1}, {"state": LIKE, "n": 0})
    assert jax.tree.structure(got["state"]) == jax.tree.structure(LIKE) and got["n"] == 1
    xr.testing.assert_identical(xjax.to_numpy(got["state"]), VALUES)


def test_it_adds_no_operation_where_the_orders_agree():
    tree = SHUFFLES["attrs"](SHUFFLES["variables"](VALUES))
    assert jax.make_jaxpr(lambda x: conform(x, like=LIKE))(tree).eqns == []


def test_the_gradient_goes_back_to_the_cell_with_the_same_label():
    weights = series([1, 10, 100])
    loss = xjax.grad(lambda a: (conform(a, like=weights).data * weights.data).sum())
    assert loss(series()[[2, 0, 1]]).values.tolist() == [100, 1, 10]


def test_it_works_on_the_slices_of_a_vmap():
    got = xjax.vmap(lambda a: conform(a[::-1], like=a), "time", keep_coords=True)(dated())
    xr.testing.assert_identical(xjax.to_numpy(got), dated())


def test_new_dates_in_one_order_share_a_trace():
    f, traces = counting(lambda a, b: conform(a, like=b), xjax.jit, dynamic="time")
    for start in ("2020", "2021", "2022"):
        xr.testing.assert_identical(
            xjax.to_numpy(f(dated(start)[::-1], dated(start))), dated(start)
        )
    assert len(traces) == 1


def test_it_keeps_the_carry_of_lax_scan_in_place():
    state = xjax.to_jax(xr.DataArray(np.eye(2)[::-1] * [1, 2], dims=("y", "x"), attrs={"a": "b"}))
    rate = xr.DataArray([1.0, 3.0], dims="x")
    last, _ = jax.lax.scan(lambda c, _: (conform(rate * c, like=c), None), state, length=2)
    np.testing.assert_array_equal(last, xjax.to_numpy(state) * rate**2)


def test_the_template_may_be_shapes_and_have_traced_or_stacked_coords():
    like = dated().assign_coords(depth=("x", jnp.array([5.0, 6, 7])))
    got = conform(xjax.to_numpy(like).isel(x=[1, 2, 0]), like=jax.eval_shape(lambda: like))
    assert jax.tree.structure(got) == jax.tree.structure(like)
    xr.testing.assert_identical(xjax.to_numpy(got), xjax.to_numpy(like))
    stacked = dated().stack(cell=["time", "x"])
    xr.testing.assert_identical(conform(stacked[::-1], like=stacked), stacked)


def test_integers_too_large_for_jax_are_still_the_trees_own():
    ids = xr.DataArray([2**40, 2**41], {"x": [0, 1]})
    assert conform((ids + 1)[::-1], like=ids).values.tolist() == [2**40 + 1, 2**41 + 1]


@needs_datatree
def test_the_nodes_of_a_datatree_are_matched_by_path():
    like = xr.DataTree.from_dict({"a": LIKE, "b": series().to_dataset()})
    tree = xr.DataTree.from_dict({"b": series()[::-1].to_dataset(), "a": VALUES})
    got = conform(tree, like=like)
    assert jax.tree.structure(got) == jax.tree.structure(like)
    assert got["b"].t.values.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("tree", "words"),
    [
        (VALUES.assign_coords(level=[200, 500, 925]), r"Only in it: \[925\].* like: \[850\]"),
        (VALUES.isel(level=[0, 0, 1]), "labels of 'level' differ"),
        (VALUES.isel(level=[0, 1]), r"Only in like: \[850\]"),
        (VALUES.assign_coords(zone=("lat", list("bacd"))), r"'zone' differ: \[b, a"),
        (VALUES.drop_vars("sst"), "its variables are"),
        (VALUES.assign(temp=VALUES.temp.mean("lon")), r"(?s)'temp' has sizes.*broadcast_like"),
        (VALUES.temp, "a DataArray, not a Dataset"),
        ([VALUES], "its structure is"),
    ],
)
def test_a_difference_is_an_error_that_shows_it(tree, words):
    with pytest.raises(xjax.errors.XjaxError, match=words):
        conform(tree, like=LIKE)
