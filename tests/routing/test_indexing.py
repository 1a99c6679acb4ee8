import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import xjax
from tests.samples import assert_same, series, weather

SIZES = {"a": 3, "b": 4, "c": 2, "d": 3}
CUBE = xr.DataArray(
    np.arange(72.0).reshape(3, 4, 2, 3), {dim: 10.0 * np.arange(n) for dim, n in SIZES.items()}
)


def indexers_for(dim):
    size = SIZES[dim]
    position = st.integers(-size, size - 1)
    end = st.none() | st.integers(-size, size)

    def labelled(dims, shape):
        cells = st.lists(position, min_size=int(np.prod(shape)), max_size=int(np.prod(shape)))
        return cells.map(lambda x: xr.DataArray(np.reshape(x, shape), dims=dims))

    return st.one_of(
        position,
        st.builds(slice, end, end, st.sampled_from([None, 1, 2, -1])),
        st.lists(position, max_size=4),
        st.lists(st.booleans(), min_size=size, max_size=size).map(np.array),
        labelled(["p"], (3,)),
        labelled(["q", "p"], (2, 3)),
    )


keys = st.fixed_dictionaries({}, optional={dim: indexers_for(dim) for dim in SIZES})


def split(key, kinds):
    """The indexers of these kinds, which are to be traced."""
    traced = {dim: each for dim, each in key.items() if isinstance(each, kinds)}
    return {d: np.array(k, int) if isinstance(k, list) else k for d, k in traced.items()}


@given(keys)
def test_any_mix_of_indexers_reads_as_on_numpy(key):
    want = CUBE.isel(key)
    assert_same(xjax.to_jax(CUBE).isel(key), want)
    for kinds in ((int,), (int, list, xr.DataArray)):
        got = jax.jit(lambda cube, traced: cube.isel(key | traced))(CUBE, split(key, kinds))
        assert_same(got, want)


@pytest.mark.thorough
@given(keys)
def test_any_mix_of_indexers_writes_as_on_numpy(key):
    selected = CUBE.isel(key).variable
    value = selected.copy(data=-1.0 - np.arange(selected.size).reshape(selected.shape))

    def written(cube, traced):
        cube = cube.copy()
        cube[key | traced] = value
        return cube

    want = written(CUBE, {})
    assert_same(written(xjax.to_jax(CUBE), {}), want)
    assert_same(jax.jit(written)(CUBE, split(key, (int,))), want)


def test_a_scalar_and_an_array_around_a_slice_keep_their_dims_in_place():
    got = jax.jit(lambda cube, i: cube[i, :, [1, 0, 1]])(CUBE, 1)
    assert got.dims == ("b", "c", "d")
    assert_same(got, CUBE[1, :, [1, 0, 1]])


@pytest.mark.parametrize("position", [3, -4, 100])
@xjax.debug.unchecked()
def test_unchecked_a_traced_position_out_of_range_gives_nan(position):
    picked = jax.jit(lambda a, i: a.isel(x=i))(series(x=(1.0, 2.0, 3.0)), position)
    assert np.isnan(picked.data) and np.isnan(picked.x.data)


@pytest.mark.parametrize("position", [3, [0, 5], jnp.array(3), jnp.array([1, -4])])
def test_a_known_position_out_of_range_raises(position):
    with pytest.raises(IndexError):
        series().drop_vars("x").isel(x=position)


@xjax.debug.unchecked()
def test_unchecked_a_write_at_a_traced_position_out_of_range_is_dropped():
    def write(a, i):
        a[i] = 9
        return a

    assert_same(jax.jit(write)(series(), 3), series())


@xjax.debug.unchecked()
def test_unchecked_the_argmax_of_all_nan_picks_no_neighbour():
    gaps = series([np.nan] * 3)
    assert np.isnan(jax.jit(lambda a, b: b.isel(x=a.argmax("x")))(gaps, series()).data)
    with pytest.raises(ValueError, match="All-NaN"):
        gaps.argmax("x")


def test_eager_jax_indexers_pick_dates_and_keep_the_data_on_jax():
    host = weather().temp
    data = xjax.to_jax(host)
    picked = data.isel(time=data.argmax("time"))
    assert isinstance(picked.data, jax.Array)
    assert_same(picked, host.isel(time=host.argmax("time")))
    assert_same(data.idxmax("time"), host.idxmax("time"))


@pytest.mark.parametrize("labels", [[0.0, 1.0, 3.0, 7.0], [7, 3, 1, 0]])
@pytest.mark.parametrize("method", ["nearest", "ffill", "bfill"])
def test_traced_labels_are_found_as_pandas_finds_them(labels, method):
    array = xr.DataArray(np.arange(4.0), {"x": labels})
    wanted = np.array([-1, 0, 0.5, 0.6, 2, 3, 5, 6.9, 8])
    found = array.indexes["x"].get_indexer(wanted, method, tolerance=1.5)
    with xjax.debug.unchecked():  # so that those which are not found show as NaN
        got = jax.jit(lambda a, x: a.sel(x=x, method=method, tolerance=1.5))(array, wanted)
    np.testing.assert_array_equal(got.data, np.where(found < 0, np.nan, found))


def test_assignment_through_a_dataset_reaches_the_dataset():
    ds = xr.Dataset({"t": series()})
    ds["t"].loc[20] = 7
    ds.t[0] += 4
    assert ds.t.values.tolist() == [5, 7, 3]


def test_traced_positions_with_labels_of_their_own_must_pick_those_labels():
    def cleared(array, positions):
        array = array.copy()
        array[{"x": positions}] = 0
        return array

    array = xr.DataArray([1.0, 2.0, 3.0], {"x": list("abc")})
    positions = xr.DataArray([-1, 0], {"x": list("ca")})
    assert jax.jit(cleared)(array, positions).values.tolist() == [0, 2, 0]
    for run in cleared, jax.jit(cleared):
        with pytest.raises(Exception, match="dimension coordinate 'x' conflicts"):
            jax.block_until_ready(run(array, positions.copy(data=[2, 1])))


def test_traced_positions_with_labels_of_their_own_must_read_those_labels():
    def picked(array, positions):
        return array.isel(x=positions)

    array = xr.DataArray([1.0, 2.0, 3.0], {"x": [0.1, 0.2, 0.3]})
    positions = xr.DataArray([2, 0], {"x": [0.3, 0.1]})
    assert jax.jit(picked)(array, positions).values.tolist() == [3, 1]
    for run in picked, jax.jit(picked):
        with pytest.raises(Exception, match=r"dimension coordinate .*conflicts"):
            jax.block_until_ready(run(array, positions.copy(data=[2, 1])))
