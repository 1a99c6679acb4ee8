"""An array and its views see each other's writes, as on NumPy data."""

import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.samples import assert_same

TABLE = xr.DataArray(
    np.arange(6, dtype="float32").reshape(2, 3) ** 2, {"s": [1, 2], "t": [5, 6, 7]}
)


def in_a_loop(a):
    for row in a:
        row -= row.mean()


def taken_first(a):
    for row in list(a):
        row *= 2


def by_label(a):
    a.sel(s=2, t=slice(6, None))[...] = -1.0


def chained(a):
    a[0][1] = 9.0


def transposed(a):
    a.T[2, 0] = 9.0


def through_a_dead_view(a):
    view = a.T.isel(t=slice(1, None)).isel(s=0)
    view += 1


def after_a_write_to_the_whole(a):
    row = a[0]
    a[0, 0] = 7.0
    row[1] = 8.0


def augmented(a):
    a[0] += 1
    a[:, 1:][1] += 1


def of_all_cells(a):
    a[:][0, 0] = 5.0


def of_a_dataset(a):
    dataset = xr.Dataset({"v": a.copy()})
    dataset.isel(s=0)["v"][...] = 3.0
    dataset.isel(s=1)[{"t": 0}] = 4.0
    a[...] = dataset.v


def to_copies(a):
    for copy in a.isel(t=[0, 1]), a[0].copy(), a[0] + 0, a.isel(t=a.t > 5):
        copy += 1


WRITES = [in_a_loop, taken_first, by_label, chained, transposed, through_a_dead_view]
WRITES += [after_a_write_to_the_whole, augmented, of_all_cells, of_a_dataset, to_copies]


def after(write):
    def f(a):
        a = a.copy()
        write(a)
        return a

    return f


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("write", WRITES)
def test_writes_give_what_they_give_on_numpy(write, transform):
    assert_same(transform(after(write))(xjax.to_jax(TABLE)), after(write)(TABLE))


def seen_by_views(a):
    a = a.copy()
    views = a[0], a.T, a[:, 1:][1], a[:], a.isel(t=[0, 1])
    a[:, 1] = -1.0
    a *= 2
    return views


def seen_by_another_view(a):
    a = a.copy()
    left, right, last = a[:, :2], a.T[1:], a[-1]
    del a
    left[1] = -1.0
    return left, right, last


def swapped(a):
    a = a.copy()
    a[0], a[1] = a[1].drop_vars("s"), a[0].variable
    return [a]


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("f", [seen_by_views, seen_by_another_view, swapped])
def test_a_view_sees_a_later_write(f, transform):
    for got, want in zip(transform(f)(xjax.to_jax(TABLE)), f(TABLE), strict=True):
        assert_same(got, want)


def test_the_gradient_goes_through_the_write():
    gradient = xjax.grad(lambda a: (after(in_a_loop)(a) ** 2).sum())(xjax.to_jax(TABLE))
    assert_same(gradient, 2 * (TABLE - TABLE.mean("t")))


def test_a_traced_position_gives_a_view():
    def f(a, i):
        return after(lambda a: a.isel(s=i).__iadd__(1))(a)

    assert_same(jax.jit(f)(TABLE, 1), f(TABLE, 1))


def test_a_view_does_not_keep_its_array_alive():
    whole = xjax.to_jax(TABLE)
    row, array = whole[0], weakref.ref(whole.data)
    del whole
    gc.collect()
    assert array() is None
    row += 1
    assert_same(row, TABLE[0] + 1)


def test_a_write_that_would_leak_a_tracer_is_refused_and_changes_nothing():
    outside = xjax.to_jax(TABLE)
    with pytest.raises(xjax.errors.UnsupportedError, match="outside this trace"):
        jax.jit(lambda x: outside[0].__iadd__(x))(1.0)
    assert_same(outside, TABLE)


def test_a_write_is_refused_where_it_is_unknown_whether_numpy_would_share():
    whole = xjax.to_jax(TABLE)
    with pytest.raises(xjax.errors.UnsupportedError, match="A write through a view"):
        whole[0].copy(deep=False).__iadd__(1)


def test_a_write_reaches_an_array_that_the_collector_has_frozen():
    whole = xr.DataArray(jnp.zeros((2, 3)), dims=("y", "x"))
    gc.freeze()  # as a server does before it forks
    row = whole.isel(y=1)
    row[{"x": 0}] = 7
    assert whole.values.tolist() == [[0, 0, 0], [7, 0, 0]]
