"""A long list as an argument costs no call for each item, and JAX data in it is still found."""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xjax
from xjax._boundary import walk

SOURCE = str(Path(xjax.__file__).parent)


def calls_into_xjax(function):
    files = []

    def note(frame, event, argument):
        if event == "call":
            files.append(frame.f_code.co_filename)

    function()
    sys.setprofile(note)
    try:
        function()
    finally:
        sys.setprofile(None)
    return sum(file.startswith(SOURCE) for file in files)


def days_of_noleap(size):
    pytest.importorskip("cftime")
    return xr.date_range("2000-01-01", periods=size, calendar="noleap", use_cftime=True)


LABELS = {
    "integers": np.arange,
    "text": lambda size: [f"station {i}" for i in range(size)],
    "dates": lambda size: pd.date_range("2000-01-01", periods=size),
    "cftime": days_of_noleap,
}
OPERATIONS = {
    "sel": lambda a: a.sel(x=list(a.indexes["x"])),
    "loc": lambda a: a.loc.__setitem__(list(a.indexes["x"]), 1.0),
    "assignment": lambda a: a.__setitem__(slice(None), [0, 1.5] * (a.size // 2)),
    "where": lambda a: a.where([True] * a.size),
    "isin": lambda a: a.isin(list(range(a.size))),
}


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("name", OPERATIONS)
def test_calls_do_not_grow_with_the_list(name, labels):
    def calls(size):
        array = xr.DataArray(np.ones(size), [("x", LABELS[labels](size))])
        return calls_into_xjax(lambda: OPERATIONS[name](array))

    assert 0 < calls(400) <= calls(20)


def test_calls_do_not_grow_with_the_labels_of_a_multiindex():
    def calls(size):
        array = xr.DataArray(np.ones((size, 2)), [("y", range(size)), ("z", ["a", "b"])])
        stacked = array.stack(x=["y", "z"])
        return calls_into_xjax(lambda: OPERATIONS["sel"](stacked))

    assert 0 < calls(200) <= calls(10)


def test_tracer_at_the_end_of_a_long_list_is_assigned():
    def assigned(array, last):
        array = array.copy()
        array[:] = [*range(19), last]
        return array

    array = xr.DataArray(np.zeros(20, "float32"), dims="x")
    result = jax.jit(assigned)(xjax.to_jax(array), 2.5)
    xr.testing.assert_identical(xjax.to_numpy(result), assigned(array, 2.5))


@pytest.mark.parametrize("holding", [lambda x: x, lambda x: (0, x), lambda x: [0, x]])
def test_array_among_many_scalars_is_found(holding):
    array = jnp.ones(2)
    items = [*map(holding, range(20)), holding(array)]
    assert walk.contains(items, lambda x: x is array)
    assert [x is array for x in walk.jax_arrays([items])] == [True]
    assert any(x is array for x in walk.searched(items))
    expected = [*items[:-1], holding("new")]
    assert walk.replace(items, lambda x: x is array, lambda x: "new") == expected
    assert walk.map_arrays(items, lambda x, dims: "new") == expected


@pytest.mark.parametrize("holding", [lambda x: x, lambda x: (0, x)])
def test_scalars_of_a_wanted_type_are_all_replaced(holding):
    items = [holding(x) for x in (*range(20), "a", "b")]
    assert walk.contains(items, lambda x: isinstance(x, str))
    replaced = walk.replace(items, lambda x: isinstance(x, str), str.upper)
    assert replaced == [holding(x) for x in (*range(20), "A", "B")]


def test_list_with_nothing_to_replace_is_copied():
    """Work on dynamic labels keeps its arguments, and the user may edit the list later."""
    items = list(range(20))
    kept = walk.replace(items, lambda x: isinstance(x, str), str.upper)
    items.clear()
    assert kept == list(range(20))
