"""`flox.xarray.xarray_reduce` on JAX data, against flox on NumPy data."""

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xjax
from tests.samples import assert_same, message_of, weather
from xjax.testing import assert_traceable

flox = pytest.importorskip("flox.xarray")

DATA = weather().sst.isel(level=0)
REGION = xr.DataArray(np.arange(24).reshape(6, 4) % 5, dims=("lon", "lat"), name="region")
BINS = pd.IntervalIndex.from_breaks([-50, -20, 20, 30, 50], closed="left")
GROUPINGS = {
    "month": ([DATA.time.dt.month], {}),
    "bins_and_labels": (["lat", DATA.time.dt.month], {"expected_groups": (BINS, None)}),
    "edges": (["lon"], {"expected_groups": [0, 60, 200], "isbin": True, "fill_value": -1}),
    "two_dims": ([REGION.where(REGION < 4)], {"min_count": 5, "fill_value": np.nan}),
    "one_of_two_dims": ([REGION], {"dim": "lat", "expected_groups": [0, 1, 9], "fill_value": 0}),
    "another_dim_too": (["lat"], {"dim": ["lat", "time"], "expected_groups": [15.0, 45.0]}),
}


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("grouping", GROUPINGS)
@pytest.mark.parametrize(
    "options",
    [
        {"func": "mean"},
        {"func": "sum", "skipna": False},
        {"func": "nanstd", "ddof": 1},
        {"func": "max"},
        {"func": "median"},
        {"func": "count"},
    ],
    ids=str,
)
def test_a_reduction_gives_floxs_answer(grouping, options):
    by, more = GROUPINGS[grouping]
    assert_traceable(lambda a: flox.xarray_reduce(a, *by, **options, **more), DATA)


def test_integers_and_booleans_keep_floxs_dtypes():
    def f(a):
        data = xr.Dataset({"flag": a > 0, "number": (a.fillna(0) * 9).astype("int32")})
        return [flox.xarray_reduce(data, REGION, func=x) for x in ("sum", "mean", "min")]

    assert_traceable(f, DATA)


def test_another_reduction_runs_eagerly_and_is_refused_under_jit():
    def f(a):
        return flox.xarray_reduce(a.fillna(0), a.time.dt.month, func="argmax")

    assert_same(f(xjax.to_jax(DATA)), f(DATA))
    with pytest.raises(TypeError) as error:
        jax.jit(f)(DATA)
    assert "flox" in message_of(error) and "xjax.callback" in message_of(error)
