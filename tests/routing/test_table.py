import re

import jax
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.samples import needs, run_python, series, weather
from xjax._setup import MISSING_ROWS


def test_this_xarray_has_every_name_that_is_not_known_to_be_recent():
    recent = ("DataTree.", "cumulative", "_as_shared_dtype")
    assert [row.target for row in MISSING_ROWS if not any(x in row.target for x in recent)] == []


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


@pytest.mark.thorough
def test_nothing_slips_to_the_host():
    data = xjax.to_jax(weather())
    with jax.transfer_guard_device_to_host("disallow"):
        result = np.sqrt(data.sst**2).rolling(time=2).mean().groupby("time.month").max()
        result = result.interp(lon=[5.0]).weighted(xjax.weights.latitude(data)).mean()
    assert isinstance(result.data, jax.Array)
