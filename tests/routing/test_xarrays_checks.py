"""What xarray checks or pairs up on NumPy data, it does on JAX data too."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xjax
from tests.samples import assert_as_on_numpy, line, message_of
from xjax._base.errors import XjaxError

FILLING = {
    "shift": lambda a, fill: a.shift(x=1, fill_value=fill),
    "pad": lambda a, fill: a.pad(x=1, constant_values=fill),
    "full_like": xr.full_like,
    "construct": lambda a, fill: a.rolling(x=2).construct("lag", fill_value=fill),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("fill", [np.nan, np.inf, 300, 2.5])
@pytest.mark.parametrize("name", FILLING)
def test_a_fill_value_that_integers_cannot_hold(name, fill):
    array = line([1, 2, 3], "int8")
    try:
        FILLING[name](array, fill)
    except (ValueError, OverflowError) as error:
        with pytest.raises(type(error)):
            FILLING[name](xjax.to_jax(array), fill)
    else:
        assert_as_on_numpy(lambda a: FILLING[name](a, fill), array)


def written(array, positions, value):
    array = array.copy()
    array[{"x": positions}] = value
    return array


@pytest.mark.parametrize("as_dataset", [False, True])
def test_a_write_through_traced_positions_checks_their_labels(as_dataset):
    array = line([1, 2, 3]).to_dataset(name="v") if as_dataset else line([1, 2, 3])
    positions = xr.DataArray([0, 2], {"p": ["a", "b"]})
    value = xr.DataArray(np.float32([-2, -1]), {"p": ["b", "a"]})
    with pytest.raises(IndexError, match="conflicts"):
        jax.jit(written)(array, positions, value)
    assert_as_on_numpy(written, array, positions, value.sortby("p"))


@pytest.mark.parametrize("dim", ["x", "y"])
def test_traced_targets_along_one_of_the_grids_dims_stay_paired(dim):
    grid = xr.DataArray(np.arange(9.0).reshape(3, 3), {"x": [0, 1, 2], "y": [0, 1, 2]})
    x, y = (xr.DataArray(each, dims=dim) for each in ([0.2, 1.0, 1.8], [0.4, 1.0, 1.6]))
    got = jax.jit(lambda grid, x, y: grid.interp(x=x, y=y))(grid, x, y)
    assert got.dims == (dim,)
    np.testing.assert_allclose(got, 3 * x + y, rtol=1e-6)


def test_fillna_takes_a_dict_of_traced_values():
    array = line([1, np.nan, 3])
    assert_as_on_numpy(lambda a: a.to_dataset(name="t").fillna({"t": a.mean()}), array)


@pytest.mark.parametrize("other", ["missing", None, np.datetime64("2020")], ids=str)
def test_no_number_equals_text_or_a_date(other):
    for got in jax.jit(lambda a: (a == other, ~(a != other)))(line([1, 2])):
        np.testing.assert_array_equal(got, [False, False])


def with_traced_labels(a):
    return a.assign_coords(x=a.data)


BUILDING_AN_INDEX = {
    "to_index": lambda a: a.to_index(),
    "get_index": lambda a: with_traced_labels(a).x.variable.to_index(),
    "concat": lambda a: xr.concat([a, with_traced_labels(a)], "x"),
    "concat_along": lambda a: xr.concat([a, a], a[:2].drop_vars("x").rename(x="y").rename("y")),
    "concat_of_scalars": lambda a: xr.concat([a.isel(x=a.argmax("x")), a[0]], "x"),
}


@pytest.mark.parametrize("name", BUILDING_AN_INDEX)
def test_an_index_of_traced_labels_is_explained(name):
    with pytest.raises((TypeError, ValueError)) as error:
        jax.jit(BUILDING_AN_INDEX[name])(line([1, 2, 3], x=[0, 1, 2]))
    assert "a traced array has no values yet" in message_of(error)


def test_traced_positions_may_have_labels_along_the_dim_that_they_index():
    array, positions = line([1, 2, 3], x=[0, 1, 2]), line([1, 2], "int32", x=[1, 2])
    assert_as_on_numpy(lambda a, i: a.isel(x=i), array, positions)


def test_dates_picked_by_traced_positions_get_advice_that_fits():
    dates = xr.DataArray(pd.date_range("2020", periods=3).values, dims="x")
    with pytest.raises(XjaxError, match="values of the array") as error:
        jax.jit(lambda i: dates.isel(x=i))(jnp.array([0]))
    assert "drop_vars" not in str(error.value)


def test_a_weighted_quantile_takes_negative_weights_as_xarray_does():
    weights = line([1, -0.8, 0.4, -0.3])
    assert_as_on_numpy(lambda a: a.weighted(weights).quantile(0.5), line([3, 1, 4, 2]), rtol=1e-4)
    weights = line([1, -2, 0.5, 1.5])  # which are worth less than one sample
    assert_as_on_numpy(lambda a: a.weighted(weights).quantile(0.3), line([3, 1, 4, 2]), rtol=1e-4)


def test_a_vectorized_function_gets_one_slice_of_text_at_a_time():
    def f(a):
        return xr.apply_ufunc(lambda x, name: x * len(name), a, a.x, vectorize=True)

    array = line([1, 2], x=["a", "bcd"])
    np.testing.assert_array_equal(f(xjax.to_jax(array)), [1, 6])
    with pytest.raises(XjaxError, match="JAX holds only numbers"):
        jax.jit(f)(array)


def test_dot_takes_no_unknown_option():
    with pytest.raises(TypeError, match="typo"):
        xr.dot(xjax.to_jax(line([1, 2])), line([1, 2]), typo=1)


@pytest.mark.parametrize("transform", [jax.jit, xjax.jit(dynamic="p")])
@pytest.mark.parametrize("use", [lambda x: x, lambda x: x.p])
def test_sel_indexes_the_coord_of_its_labels_as_xarray_does(transform, use):
    table = xr.DataArray([1.0, 2.0], {"x": [0, 1]})
    labels = xr.DataArray([1, 0], {"p": [0, 1]}).drop_indexes("p")
    got = transform(lambda x: table.sel(x=use(x)))(labels)
    assert list(got.xindexes) == list(table.sel(x=use(labels)).xindexes)


def test_the_upper_bound_of_clip_wins_even_if_the_dtype_cannot_hold_it():
    data, lower = xjax.to_jax((line([1, 2], "int8"), line([0, 500])))
    assert data.clip(lower, 300).values.tolist() == [1, 300]


@pytest.mark.parametrize(
    "f",
    [
        lambda a: a.polyfit("x", 1),
        lambda a: a.differentiate("x"),
        lambda a: a[:2].differentiate("x", edge_order=2),
        lambda a: a.sel(x=a.to_dataset(name="v")),
    ],
)
def test_labels_that_an_operation_cannot_use_raise_numpys_error(f):
    array = xr.DataArray(np.float32([1, 2, 4]), {"x": ["a", "b", "c"]})
    with pytest.raises((TypeError, ValueError)) as on_numpy:
        f(array)
    with pytest.raises(on_numpy.type):
        f(xjax.to_jax(array))


def test_a_fit_with_too_few_points_warns():
    with pytest.warns(np.exceptions.RankWarning if np.__version__ >= "2" else np.RankWarning):
        xjax.to_jax(xr.DataArray([1.0, 3.0, 2.0], {"x": [1.0, 2.0, 4.0]})).polyfit("x", 4)


def test_a_traced_key_whose_labels_clash_is_refused_in_a_write():
    def write(a, key):
        a = a.copy()
        a[{"x": key}] = 0.0
        return a

    table = xr.DataArray(np.ones((3, 2)), {"x": [0, 1, 2], "y": [10, 20]})
    for f in write, jax.jit(write):
        with pytest.raises(IndexError, match="conflicts between"):
            f(table, xr.DataArray([0, 2], {"y": [20, 10]}))
