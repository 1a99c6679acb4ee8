"""Grouped reductions on dynamic dates give xarray's answer, from one trace for each count."""

import jax
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.kernels.paths import on_path
from tests.samples import assert_same, counting, dated, needs
from xjax._routing.dynamic import groups

# Nine days in two months, cut in other places.
STARTS = ["2020-01-24", "2021-12-30", "2031-07-27"]


def days(start, dtype="float32"):
    data = (10 * dated(start, 9, "D", int(start[:4]))).assign_attrs(units="mm")
    data = data.where(data > -9) if dtype == "float32" else data.astype(dtype)
    valid = data.time + data.x * np.timedelta64(1, "h")
    return data.assign_coords(valid=valid.variable, run=3)


def check(source, batches):
    f = eval(f"lambda a: {source}")
    (jitted, traces), counts = counting(f, xjax.jit, dynamic="time"), []
    for batch in batches:
        with xr.set_options(use_flox=False, use_bottleneck=False, use_numbagg=False):
            want = f(batch)
        got = jitted(batch)
        assert_same(got, want, rtol=1e-4, atol=1e-4)
        assert all(got[name].dtype == coord.dtype for name, coord in want.coords.items())
        counts.append(len(traces))
    return counts


@pytest.mark.parametrize(
    "source",
    [
        *(
            f"a.groupby('time.month').{x}()"
            for x in "sum mean std min count median first last".split()
        ),
        "a.groupby('time.month').max(skipna=False)",
        "a.groupby('time.month').var(..., ddof=1)",
        "a.groupby('time.month').sum(['time', 'x'], min_count=7, keep_attrs=True)",
        "a.T.groupby('time.month').quantile([0.2, 0.5])",
        "(a > 0).groupby('time.month').any()",
        "a.groupby(a.time.dt.strftime('%b')).mean()",
        "a.groupby(a.time.dt.floor('D')).sum()",
        "a.groupby(a.valid.dt.month).mean()",
        "a.assign_coords(m=a.time.dt.month.assign_attrs(a=1)).groupby('m').mean()",
        "a.to_dataset().assign(z=a[0].reset_coords(drop=True)).groupby('time.month').mean()",
        "a.groupby('time.month') - a.groupby('time.month').mean()",
    ],
)
@pytest.mark.sampled
def test_one_trace_serves_all_dates_with_as_many_groups(source):
    assert len(set(check(source, map(days, STARTS)))) == 1


@pytest.mark.parametrize("name", ["sum", "max", "mean", "first"])
def test_integers_stay_exact(name):
    batches = (days(start, "int32") for start in STARTS)
    assert len(set(check(f"a.groupby('time.month').{name}()", batches))) == 1


@needs("cftime")
def test_other_calendars_and_shuffled_dates():
    time = xr.date_range("2000", periods=4, freq="100D", calendar="360_day", use_cftime=True)
    orders = [0, 1, 2, 0, 0, 1, 2, 2, 2], [3, 3, 3, 3, 3, 3, 3, 1, 0]
    batches = (days("2020").drop_vars("valid").assign_coords(time=time[x]) for x in orders)
    assert len(set(check("a.groupby('time.month').mean()", batches))) == 1


@pytest.mark.parametrize(
    "source",
    [
        "a.groupby('time.month').mean('x')",
        "a.groupby('time.month').reduce(lambda x, axis: x.sum(axis))",
        "a.groupby(a.time.dt.month.where(a.time.dt.day != 30)).sum()",
        "a.time.dt.day.groupby('time.month').sum()",
        "a.groupby('time.month').sum()",
    ],
)
def test_what_needs_the_groups_themselves_is_still_right(source):
    check(source, [*map(days, STARTS), days("2022-03-01")])


def test_large_data_is_padded_less_and_any_sizes_of_groups_fit(monkeypatch):
    monkeypatch.setattr(groups, "_FEW_CELLS", 0)
    runs = [dated(start, 100, "D") for start in ("2021-01-01", "2021-05-20", "2021-10-10")]
    assert len(set(check("a.groupby('time.month').mean()", runs))) == 1
    uneven = runs[0].isel(time=[0] * 97 + [40, 70, 99])
    check("a.groupby('time.month').mean()", [runs[0], uneven])


def test_the_gradient_goes_once_to_each_member():
    slope = xjax.jit(xjax.grad(lambda a: a.groupby("time.month").mean().sum()), dynamic="time")
    for start in STARTS:
        data = dated(start, 9, "D")
        size = xr.ones_like(data).groupby("time.month").sum().sel(month=data.time.dt.month)
        np.testing.assert_allclose(slope(data), 1 / size, rtol=1e-5)


@pytest.mark.parametrize("path", ["large", pytest.param("portable", marks=pytest.mark.thorough)])
@pytest.mark.parametrize("name", ["sum", "mean"])
def test_the_sums_of_large_data_and_their_gradients_are_those_of_fixed_dates(name, path):
    values = np.random.default_rng(0).normal(size=(3, 9, 4)).astype("float32")
    values[values > 1] = values[0, :2, 0] = np.nan
    data = xr.DataArray(
        values, {"time": xr.date_range("2020-01-20", periods=9, freq="9D")}, ("y", "time", "x")
    )

    def reduced(a):
        return getattr(a.groupby("time.month"), name)()

    slope = xjax.grad(lambda a: (reduced(a) ** 2).sum())
    want = jax.jit(slope)(data)
    with on_path(path):
        assert_same(xjax.jit(reduced, dynamic="time")(data), reduced(data), atol=1e-6)
        assert_same(xjax.jit(slope, dynamic="time")(data), xjax.to_numpy(want), atol=1e-6)
