import functools
import re

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xjax
from tests.samples import needs, run_python, series, weather
from xjax._fitting.rows import FIT_ROWS
from xjax._routing.patch import FAULTS
from xjax._routing.table import DYNAMIC_ROWS, ROLLING_ROWS, ROWS
from xjax._traceable.rows import PROXY_ROWS
from xjax._xarray.indexes import buffer_of
from xjax._xarray.internals import PRIVATE, fault_of

ALL_ROWS = ROWS + FIT_ROWS + ROLLING_ROWS + DYNAMIC_ROWS + PROXY_ROWS


def test_every_row_is_in_place_on_this_xarray():
    xjax.to_jax(weather()).rolling(time=2)  # these three install their own rows
    xjax.jit(abs, dynamic="x").eval_shape(series())
    xjax.traceable(abs)(series())
    assert FAULTS == {}


def test_every_private_target_of_a_row_is_declared():
    targets = [target for row in ALL_ROWS for target in row.targets]
    is_private = re.compile(r":|\._(?!_)")
    assert [x for x in targets if is_private.search(x) and x not in PRIVATE] == []


def test_the_private_names_that_handlers_call_are_as_declared():
    in_rows = {target for row in ALL_ROWS for target in row.targets}
    absent = {"DataTree._set_node_data"} if not hasattr(xr, "DataTree") else set()
    is_encoded = hasattr(weather().groupby("level"), "encoded")
    absent.add("groupby:GroupBy._group_indices" if is_encoded else "groupby:GroupBy.encoded")
    assert [fault for x in PRIVATE.keys() - in_rows - absent if (fault := fault_of(x))] == []


@pytest.mark.parametrize("dtype", ["float64", "datetime64[ns]", "timedelta64[ns]"])
def test_pandas_keeps_its_arrays_where_declared(dtype):
    index = pd.Index(np.arange(3).astype(dtype))
    assert np.shares_memory(buffer_of(index), index.values)


def test_a_rolling_function_with_no_name_is_not_taken_for_the_mean():
    def rolled(array):
        return array.rolling(x=2)._array_reduce(
            array_agg_func=functools.partial(np.nanmax),
            **dict.fromkeys(["bottleneck_move_func", "numbagg_move_func", "rolling_agg_func"]),
            keep_attrs=True,
            fillna=None,
        )

    np.testing.assert_array_equal(rolled(series()), [np.nan, 2, 3])


@pytest.mark.thorough
def test_wrappers_have_one_order_whichever_feature_is_used_first():
    printed = run_python("""
        import xarray as xr, xjax
        xjax.traceable(abs)(1)
        xjax.jit(abs, dynamic="x")(xr.DataArray([1.0], {"x": [0]}))
        method = xr.Variable.__getitem__
        while hasattr(method, "__wrapped__"):
            print(method.__code__.co_name)
            method = method.__wrapped__
    """)
    assert printed.split() == ["guarded", "watched", "replaced", "retried"]


@pytest.mark.thorough
def test_a_name_that_xarray_has_dropped_breaks_only_its_own_operation():
    printed = run_python("""
        import xarray as xr, xarray.core.missing
        del xarray.core.missing.interp_na
        import xjax
        a = xjax.to_jax(xr.DataArray([1.0, 3.0], dims="x"))
        print(float(a.mean()))
        try:
            a.interpolate_na("x")
        except ValueError as error:
            print(error)
    """)
    assert re.match(
        r"2.0\nDataArray.interpolate_na .* has no 'missing:interp_na'.*\nUpgrade xjax", printed
    )


def test_names_imported_before_xjax_work_and_no_extra_is_imported():
    printed = run_python("""
        from xarray import DataArray, concat, where
        import sys, jax
        before = set(sys.modules)
        import xjax
        heavy = {"haiku", "pydantic", "orjson", "google", "numbagg", "scipy", "matplotlib"}
        print(sorted(heavy & {name.split(".")[0] for name in set(sys.modules) - before}))
        zeros = DataArray([0.0], dims="x")
        f = jax.jit(lambda a: where(a > 1, concat([zeros, a[1:]], "x"), -1))
        print(f(DataArray([1.0, 2.0], dims="x")).data)
    """)
    assert printed == "[]\n[-1.  2.]\n"


@pytest.mark.thorough
def test_kernels_need_no_optional_package():
    printed = run_python("""
        import sys
        sys.modules.update(dict.fromkeys(["bottleneck", "numbagg", "flox", "scipy.interpolate"]))
        import xarray as xr, xjax
        a = xjax.to_jax(xr.DataArray([4.0, float("nan"), 1.0], {"x": [0, 1, 2]}))
        decayed = a.rolling_exp(x=1.0, window_type="com").sum()
        for b in a.ffill("x"), a.rank("x"), decayed, a.fillna(2).interp(x=[0.5]):
            print(b.values.tolist())
    """)
    assert printed.split("\n")[:4] == [
        "[4.0, 4.0, 1.0]",
        "[2.0, nan, 1.0]",
        "[4.0, 2.0, 2.0]",
        "[3.0]",
    ]


def test_callbacks_see_plain_jax_arrays():
    seen = []

    def note(array, **_):
        seen.append(getattr(array, "data", array) if isinstance(array, xr.DataArray) else array)
        return array

    def total(array, axis):
        return note(array).sum(axis)

    def everything(d):
        d.map(note).pipe(lambda x: note(x.temp))
        (
            d.reduce(total, "lon"),
            d.coarsen(lon=2).reduce(
                lambda a, axis: a.sum(axis) if isinstance(a, np.ndarray) else total(a, axis)
            ),
        )
        d.temp.rolling(lon=2).reduce(total), d.temp.groupby("time.month").reduce(total)
        return xr.apply_ufunc(note, d.temp.quantile(0.5, "time")).data

    jax.jit(everything)(xjax.to_jax(weather(), "bfloat16"))
    assert len(seen) > 10
    assert all(isinstance(array, jax.Array) and array.dtype == "bfloat16" for array in seen)


def test_a_numpy_result_from_a_callback_goes_back_to_jax():
    assert isinstance(xr.apply_ufunc(lambda a: np.sort(a), series()).data, jax.Array)
    looped = xr.apply_ufunc(lambda x: float(x) + 1, series(), vectorize=True)
    assert isinstance(looped.data, jax.Array) and looped.values.tolist() == [2, 3, 4]


@needs("dask")
def test_numpy_and_dask_objects_are_left_alone():
    host = weather().temp
    assert type((np.sqrt(host**2).rolling(time=2).mean() + 1).data) is np.ndarray
    assert host.chunk(time=5).groupby("time.month").mean().chunks is not None


@pytest.fixture
def fetched_sizes(monkeypatch):
    """The sizes of the arrays that are fetched. On one CPU NumPy reads JAX's memory unseen, so this
    sees only arrays that are on several devices."""
    sizes, cls = [], type(jax.numpy.ones(1))
    fetch = cls.__array__
    monkeypatch.setattr(
        cls, "__array__", lambda x, *a, **k: (sizes.append(x.size), fetch(x, *a, **k))[1]
    )
    return sizes


@pytest.mark.thorough
def test_nothing_slips_to_the_host(fetched_sizes):
    mesh = jax.sharding.Mesh(jax.devices()[:2], ("data",))
    data = xjax.shard(weather(), mesh, {"lon": "data"})
    result = np.sqrt(data.sst**2).rolling(time=2).mean().groupby("time.month").max()
    result = result.interp(lon=[5.0]).weighted(xjax.weights.latitude(data)).mean()
    assert isinstance(result.data, jax.Array) and fetched_sizes == []
    xr.apply_ufunc(lambda x: np.sort(np.asarray(x)), data.sst)
    assert fetched_sizes == [data.sst.size]
