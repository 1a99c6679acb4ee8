"""Traced coords align by label, or the program raises."""

import jax
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.samples import FROM_A_PROGRAM

FIELD = xr.DataArray(np.float32([3, 1, 2]), {"x": [0.1, 0.2, 0.3]}, name="sst")
RISING = FIELD.copy(data=np.float32([1, 2, 3]))
MEETINGS = {
    "arithmetic": lambda a, b: a - b,
    "in place": lambda a, b: a.copy().__isub__(b),
    "corr": xr.corr,
    "where": lambda a, b: a.where(b > 1),
    "weighted": lambda a, b: a.weighted(b).mean(),
    "merge": lambda a, b: xr.Dataset({"a": a, "b": b}).to_dataarray(),
    "reindex_like": lambda a, b: a.reindex_like(b),
}


def run(f, *args):
    return xjax.to_numpy(jax.jit(f)(*args))


@pytest.mark.parametrize("name", MEETINGS)
def test_labels_in_another_order_raise_and_the_same_ones_do_not(name):
    def f(a):
        return MEETINGS[name](a.sortby(a), a)

    np.testing.assert_allclose(run(f, RISING), f(RISING), rtol=1e-6)
    with pytest.raises(FROM_A_PROGRAM, match="Aligning along 'x'"):
        run(f, FIELD)


@pytest.mark.parametrize("fetch", [lambda x: x, jax.device_get], ids=["on JAX", "fetched"])
@pytest.mark.parametrize("name", [x for x in MEETINGS if x != "in place"])
def test_labels_that_have_values_again_align_as_an_index_does(name, fetch):
    ordered = fetch(jax.jit(lambda a: a.sortby(a))(FIELD))
    want = MEETINGS[name](FIELD.sortby(FIELD), FIELD)
    xr.testing.assert_allclose(xjax.to_numpy(MEETINGS[name](ordered, FIELD)), want)


def test_a_traced_coord_aligns_with_itself_unchecked():
    text = jax.jit(lambda a: (b := a.sortby(a)) * b + b).lower(FIELD).as_text()
    assert "callback" not in text


@pytest.mark.parametrize("compat", ["no_conflicts", "equals"])
def test_a_merge_raises_for_conflicting_variables(compat):
    def merged(a, b):
        return xr.merge([a, b], compat=compat)

    with pytest.raises(FROM_A_PROGRAM, match="conflicting values for variable 'sst'"):
        run(merged, FIELD, RISING)
    xr.testing.assert_identical(run(merged, FIELD, FIELD + 0), FIELD.to_dataset())


def test_a_merge_fills_gaps():
    def merged(a, b):
        return xr.merge([a, b], compat="no_conflicts")

    xr.testing.assert_equal(run(merged, FIELD.where(FIELD > 1), FIELD).sst, FIELD)


@pytest.mark.parametrize(
    "f",
    [
        lambda a, i, j: a.isel(x=i) - a.isel(x=j),
        lambda a, i, j: a.isel(x=i) - a.isel(x=0),
        lambda a, i, j: a.isel(x=i) - (2 * a).isel(x=i),
    ],
    ids=["two keys", "a key and a constant", "one key"],
)
def test_a_picked_label_stays_only_if_both_sides_have_it(f):
    xr.testing.assert_allclose(run(f, FIELD, 1, 2), f(FIELD, 1, 2))


def test_one_lookup_in_two_arrays_keeps_its_labels():
    def error(a, b, wanted):
        return a.sel(x=wanted) - b.sel(x=wanted)

    wanted = xr.DataArray([0.3, 0.1], dims="row")
    xr.testing.assert_allclose(run(error, FIELD, RISING, wanted), error(FIELD, RISING, wanted))


def test_a_coord_in_conflict_raises_only_if_it_is_used():
    def difference(a, first, second):
        return a.assign_coords(time=first) - RISING.assign_coords(time=second)

    assert run(lambda *x: difference(*x).data.sum(), FIELD, 1.0, 2.0) == 0
    assert run(difference, FIELD, 1.0, 1.0).time == 1
    with pytest.raises(FROM_A_PROGRAM, match=r"obj.drop_vars\('time'\)"):
        run(difference, FIELD, 1.0, 2.0)


@pytest.mark.parametrize("labels", [lambda a: [7, 8, 9], lambda a: a.x + 1, lambda a: a.data])
def test_new_labels_replace_traced_ones(labels):
    def f(a):
        ordered = a.sortby(a)
        return ordered.assign_coords(x=labels(ordered))

    xr.testing.assert_allclose(run(f, FIELD), f(FIELD))
