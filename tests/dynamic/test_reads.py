"""Whatever a function does with dynamic labels, it gives what it gives on plain ones."""

import datetime
import pickle
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xjax
from tests.samples import assert_same, counting, dated, line, needs

HOUR = np.timedelta64(1, "h")
NORMALS = xr.DataArray(
    np.arange(366 * 3.0).reshape(366, 3),
    {"dayofyear": np.arange(1, 367), "x": [1, 2, 3]},
    ("dayofyear", "x"),
)
MONTHLY = xr.DataArray(np.arange(12.0), {"month": np.arange(1, 13), "run": 3}, "month")
SEASONAL = xr.DataArray(np.arange(4.0), {"season": ["DJF", "JJA", "MAM", "SON"]})
CALENDARS = ["360_day", "noleap", "all_leap", "julian", "standard", "proleptic_gregorian"]
# A leap day, the end of a year, and a change of the clocks.
STARTS = ["2020-02-28 12:00:00", "2021-12-30 21:00:00", "2031-03-29 18:00:00"]


def batch(start, kind="numpy"):
    """Four times, with a valid time for each x, and a latitude that moves."""
    options = {"calendar": kind, "use_cftime": True} if kind in CALENDARS else {}
    time = xr.date_range(start, periods=4, freq="6h", **options)
    valid = np.stack([np.asarray(time + datetime.timedelta(hours=31 * k)) for k in range(3)], -1)
    time = time.tz_localize("UTC").tz_convert("Europe/Berlin") if kind == "zoned" else time
    seed = int(start[:4])
    lat = np.random.default_rng(seed).uniform(0, 1, 4)
    return dated(seed=seed).assign_coords(
        time=time, valid=(("time", "x"), valid), lat=("time", lat)
    )


def later(times, hours=6):
    return times + (datetime.timedelta(hours=hours) if times.dtype == object else hours * HOUR)


OF_DATES = [
    "a * np.cos(2 * np.pi * a.time.dt.hour / 24)",
    "a * a.time.dt.dayofyear + a.valid.dt.dayofyear + a.valid.dt.hour + a['time.month']",
    "a * a.time.dt.days_in_month * a.time.dt.dayofweek * (a.time.dt.season == 'DJF')",
    "a.assign_coords(day=a.valid.dt.floor('D'), text=a.time.dt.strftime('%Y-%m-%d %H'))",
    "a.assign_coords(time=later(a.time), valid=later(a.valid)) * later(a.time[0]).dt.hour",
    "a * ((a.valid - a.valid[0, 0]) / HOUR) * (a.time - a.time[0]).dt.seconds",
    "a.where((a.valid > fixed.valid.values[0, 1]) | a.valid.isin(fixed.valid.values))",
    "a - NORMALS.sel(dayofyear=a.time.dt.dayofyear)",
    "a.groupby('time.month') - MONTHLY",
]
OTHERS = [
    "a.time.dt.hour",
    "a * a.time.dt.isocalendar().week * len(a.time.dt.calendar)",
    "a * ((a.time - a.time[0]) / HOUR) * a.time.astype('datetime64[D]').dt.day",
    "xr.where(a.time.dt.hour < 12, a, -a).where(a.time.dt.month.isin([2, 3]), 0)",
    "a * np.cos(np.deg2rad(a.lat)) - a.lat.mean()",
    "a.copy(data=a.lat.data[:, None] * a.data * jnp.cos(a.lat.data)[:, None])",
    "xr.apply_ufunc(jnp.multiply, a, a.lat) * xjax.to_jax(a.time.dt.hour)",
    "a.weighted(np.cos(a.lat)).mean('time') + a.drop_vars('valid').dot(a.lat)",
    "a.fillna(a.lat).clip(-a.lat, a.lat)",
    "a.assign_coords(middle=a.time.mean(), last=a.time.max(), text=a.time.astype(str))",
    "a.coarsen(time=2).mean()",
    "a.differentiate('time', datetime_unit='h')",
    "a.reindex(time=a.time[::-1])",
    "a.sel(time=slice(a.time[1], None)).sel(time=a.time[2:])",
    "a - NORMALS.sel(dayofyear=a.valid.dt.dayofyear)",
    "a - NORMALS.sel(dayofyear=a.time.dt.dayofyear[0] + 0.2, method='nearest')",
    "a - xjax.to_jax(NORMALS).sel(dayofyear=a.time.dt.dayofyear)",
    "a - NORMALS.to_dataset(name='n').isel(dayofyear=a.time.dt.dayofyear - 1)",
    "a - SEASONAL.sel(season=a.time.dt.season)",
    "MONTHLY - a.groupby(a.valid.dt.month)",
    "a.to_dataset().assign_coords(month=a.time.dt.month).groupby('month') - MONTHLY",
    "a.groupby('time.dayofyear') / xjax.to_jax(NORMALS + 1)",
    "a.groupby('time.season') - SEASONAL",
    "xr.concat([a, a.assign_coords(time=later(a.time, 24))], 'time')",
    "a.isel(time=0, drop=True).expand_dims(time=later(a.time))",
    "xr.concat([a[0].reset_coords(drop=True)] * 2, later(a.time[:2]))",
    "xr.Dataset({'a': a, 'h': a.time.dt.hour}).to_dataarray('field')",
    "xjax.losses.mse(a, a.time.dt.hour.broadcast_like(a), weights=a.lat).total",
    "a * ('x' in a.indexes) * len(a.indexes['x']) * (a.time.dtype.kind == 'M')",
    "jax.jit(lambda b: b * b.time.dt.hour)(a) + jax.checkpoint(lambda b: b * b.lat)(a)",
    "xjax.grad(lambda b: (b * b.time.dt.hour).sum())(xjax.to_jax(a))",
    "xjax.callback(lambda b: b * b.time.dt.hour.values[:, None], a, like=a)",
]
# These decide the structure of the program, or hand a value to Python.
SPECIALISING = [
    "a.resample(time='1D').mean()",
    "a.drop_vars('valid').groupby('time.day').map(lambda x: x.mean('time'))",
    "a.groupby('time.month') - MONTHLY[:2]",
    "a.sel(time=slice('2020-02-29', '2021-12-31 03:00'))",
    "a.drop_sel(time=fixed.time.values[:1], errors='ignore')",
    "a[a.time.dt.hour < 13]",
    "a if a.time[0].dt.year == 2021 else -a",
    "a * {2021: 5.0}.get(a.time.dt.year[0].item(), 1.0)",
    "a * (2 if a.time.equals(fixed.time) else -1)",
    "a * (fixed.indexes['time'][1] in a.indexes['time'])",
    "a * (fixed.time.values[1] in a.time)",
    "a * a.indexes['time'].hour[0] * isinstance(a.indexes['time'], pd.DatetimeIndex)",
    "a.assign_attrs(start=str(a.time.values[0]), shown=repr(a.time), first=a.time.values[0])",
    "a * int(a.lat[0] * 100)",
    "fixed - a",
    "fixed.reindex_like(a)",
    "a.drop_vars('valid').interp(time=fixed.time[:2])",
    "a * pickle.loads(pickle.dumps(a.time)).dt.hour",
    "a * (a.time.astype('int64') > 0).values[:, None]",
    "a * jax.lax.neg(a.lat.data.astype('float32'))[:, None]",
]


def run_on_each_start(source, kind="numpy", starts=STARTS):
    """Check the results against xarray on NumPy, and count the traces after the first call."""
    fixed = batch(STARTS[0], kind)
    f = eval(f"lambda a: {source}", globals() | {"fixed": fixed, "pickle": pickle, "jnp": jnp})
    (jitted, traces), counts = counting(f, xjax.jit, dynamic="time"), []
    for start in starts:
        assert_same(jitted(batch(start, kind)), f(batch(start, kind)), atol=1e-4)
        counts.append(len(traces))
    return counts


@pytest.mark.parametrize("source", OF_DATES + OTHERS)
def test_what_is_computed_from_labels_needs_no_new_trace(source):
    assert run_on_each_start(source) in ([1, 1, 1], [2, 2, 2])


@pytest.mark.parametrize(
    "kind", ["360_day", *(pytest.param(x, marks=pytest.mark.thorough) for x in CALENDARS[1:])]
)
def test_dates_are_exact_on_each_calendar(kind):
    f = eval(f"lambda a: [{', '.join(OF_DATES)}]", globals() | {"fixed": batch(STARTS[0], kind)})
    jitted, traces = counting(f, xjax.jit, dynamic="time")
    for start in STARTS:
        for got, want in zip(jitted(batch(start, kind)), f(batch(start, kind)), strict=True):
            assert_same(got, want, atol=1e-4)
    assert len(traces) == 2


@pytest.mark.parametrize(
    "source",
    [
        "a * a.time.dt.hour",
        "a.assign_coords(time=a.time + pd.Timedelta(hours=6))",
        "a.where(a.time > fixed.indexes['time'][1])",
        "a * (a.time[1] > a.time[0]) + a[::-1]",
    ],
)
def test_dates_with_a_zone_do_what_they_do_in_this_xarray(source):
    fixed = batch(STARTS[0], "zoned")
    f = eval(f"lambda a: {source}", globals() | {"fixed": fixed})
    try:
        f(fixed)
    except (TypeError, AttributeError) as error:  # many releases have no `.dt` for them
        with pytest.raises(type(error)):
            xjax.jit(f, dynamic="time")(fixed)
    else:
        assert len(set(run_on_each_start(source, "zoned"))) == 1


@pytest.mark.filterwarnings("ignore:.*has recompiled")
@pytest.mark.parametrize("source", SPECIALISING)
def test_any_other_read_is_right_and_labels_met_before_need_no_new_trace(source):
    *_, before, after = run_on_each_start(source, starts=[STARTS[1], STARTS[0], STARTS[1]])
    assert before == after


def test_one_date_out_of_an_array_of_objects_is_the_date_itself():
    source = "a * (type(a.time.data[0]).__name__ == 'Datetime360Day') * a.time.data[0].year"
    assert run_on_each_start(source, "360_day", STARTS[:2]) == [1, 2]


def test_the_first_call_compiles_once():
    compiles = []
    step = xjax.jit(lambda a: a * a.time.dt.hour, dynamic="time")
    data = [xjax.to_jax(dated(start)) for start in STARTS]
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compiles.extend([event] * ("backend_compile" in event))
    )
    for each in data:
        step(each)
    assert len(compiles) == 1


def test_numbers_keep_the_precision_of_their_labels_until_they_meet_jax_data():
    step = xjax.jit(lambda a: a * ((a.x - 2459000.5) * 24), dynamic="x")
    for day in range(3):
        julian = 2459000.5 + day + np.arange(3) / 24
        np.testing.assert_allclose(step(line([1, 1, 1], x=julian)), 24 * day + np.arange(3), 1e-6)


def test_a_dynamic_fill_value_does_not_widen_a_half_float():
    step = xjax.jit(lambda a: a.where(a > 0, a.x[0]), dynamic="x")
    got = step(xjax.to_jax(line([-1, 1], x=[0.5, 1.0]), "bfloat16"))
    assert got.dtype == "bfloat16" and got.values.tolist() == [0.5, 1]


def test_integers_that_jax_cannot_hold_are_not_wrapped_round():
    step = xjax.jit(lambda a: a.x * 2, dynamic="x")
    for label in (1, 2**40, 3):
        assert step(line([0], x=[label])).item() == 2 * label


def test_missing_labels_are_dynamic_too():
    f = lambda a: (a * a.time.dt.hour.fillna(-1)).where(a.time.notnull(), 0)  # noqa: E731
    step = xjax.jit(f, dynamic="time")
    for dates in (["2020", "2021", "2022", "2023"], ["2020", None, "2021", "2022"]):
        data = dated().assign_coords(time=pd.to_datetime(dates) + pd.Timedelta(hours=3))
        assert_same(step(data), f(data))


def test_an_error_for_one_call_is_raised_in_that_call_and_can_be_caught():
    def guarded(a):
        try:
            MONTHLY[:6].sel(month=a.time.dt.month)
        except KeyError:
            return -a
        return a

    step, bare = (
        xjax.jit(f, dynamic="time")
        for f in (guarded, lambda a: xjax.to_jax(MONTHLY)[a.time.dt.month])
    )
    for start in ("2020-01-01", "2020-12-01", "2020-02-01"):
        assert_same(step(dated(start)), guarded(dated(start)))
    bare(dated("2020-01-01"))
    with pytest.raises(IndexError, match="out of bounds"):
        bare(dated("2020-12-01"))


def test_edits_in_place_are_replayed_or_pinned():
    def edited(a):
        hour, day = a.time.dt.hour.reset_index("time", drop=True).astype(int), a.valid.dt.day.values
        hour += 1
        hour[0] = 100
        day[0] = 0
        return a * hour * day

    step = xjax.jit(edited, dynamic="time")
    for start in STARTS[:2]:
        assert_same(step(batch(start)), edited(batch(start)))


def test_an_array_that_is_edited_after_its_use_is_replayed_as_it_was():
    def f(a):
        scale = np.ones(4)
        result = a * (a.lat * scale)
        scale[:] = 0
        return result

    step = xjax.jit(f, dynamic="time")
    for start in STARTS[:2]:
        assert_same(step(batch(start)), f(batch(start)))


def test_static_arguments_and_shapes_may_change_what_is_read():
    def f(field, a, scale):
        return a * getattr(a.time.dt, field if a.ndim == 2 else "day") * scale

    step, traces = counting(f, xjax.jit, dynamic="time", static_argnums=0)
    for start in ("2020-01-01 00:00", "2021-03-04 05:06"):
        for field, a in [
            ("minute", dated(start)),
            ("second", dated(start)),
            ("", dated(start)[:, 0]),
        ]:
            assert_same(step(field, a, scale=2.0), f(field, a, 2.0))
    assert len(traces) == 6


def test_jax_options_count_only_the_users_arguments():
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], ("data",))
    cut = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("data"))

    def f(a, power):
        return a**power * a.time.dt.hour

    for options in ({"in_shardings": (cut,)}, {"in_shardings": cut}, {"donate_argnames": "a"}):
        step, data = (
            xjax.jit(f, dynamic="time", static_argnames="power", **options),
            jax.tree.map(jnp.array, dated()),
        )
        assert_same(step(data, 2), f(dated(), 2))
        assert data.data.is_deleted() == ("donate_argnames" in options)


def test_a_compiled_function_computes_from_each_calls_labels():
    step = xjax.jit(lambda a: a * a.time.dt.day * int(a.time.dt.year[0]), dynamic="time")
    compiled, data = step.lower(dated("2020")).compile(), dated("2020-05-06")
    assert_same(compiled(data), data * data.time.dt.day * 2020)
    with pytest.raises(ValueError, match="Lower it again"):
        compiled(dated("2021"))


def test_it_is_right_when_jax_traces_again_for_reasons_of_its_own():
    field = ["hour"]
    step = xjax.jit(lambda a: a * getattr(a.time.dt, field[0]), dynamic="time")
    step(dated())
    with jax.disable_jit():
        assert_same(step(dated(STARTS[1])), dated(STARTS[1]) * dated(STARTS[1]).time.dt.hour)
        field[0] = "day"
        assert_same(step(dated(STARTS[2])), dated(STARTS[2]) * dated(STARTS[2]).time.dt.day)


def test_zones_and_ordered_categories_survive():
    zoned = pd.date_range("2020", periods=2, tz="Asia/Tokyo")
    ranks = pd.Categorical(["low", "high"], ["low", "high"], ordered=True)
    a = line([1, 2], x=[0, 1], valid=zoned).assign_coords(rank=("x", ranks))
    for f in (lambda a: a * 2, lambda a: a[::-1], lambda a: a.swap_dims(x="rank")):
        got, want = xjax.jit(f, dynamic="x")(a), f(a)
        for name in ("valid", "rank"):
            assert got[name].dtype == want[name].dtype
            assert got[name].values.tolist() == want[name].values.tolist()


def test_a_read_that_keeps_recompiling_is_warned_of_once_with_its_line():
    def daily(a):
        return a.resample(time="1D").mean()

    step = xjax.jit(daily, dynamic="time")
    with pytest.warns(
        UserWarning,
        match=r"(?s)daily has recompiled.*'time' is dynamic.*test_reads.py:\d+: return a.resample",
    ) as caught:
        for year in range(2000, 2006):
            step(dated(str(year)))
    assert len(caught) == 1


def test_arguments_that_overlap_in_new_ways_are_not_warned_of():
    step = xjax.jit(lambda a, b: a - b, dynamic="x")
    with warnings.catch_warnings(action="error"):
        for shift in range(5):
            step(line(range(5), x=range(5)), line(range(5), x=np.arange(5) + shift))


def test_the_two_ways_in_which_dynamic_labels_show():
    def f(a):
        is_same = jax.tree.structure(a) == jax.tree.structure(dated())
        return isinstance(a.time.data, np.ndarray), is_same

    assert jax.jit(f)(dated()) == (True, True)
    assert xjax.jit(f, dynamic="time")(dated()) == (False, False)


def test_labels_that_are_kept_past_their_trace_are_refused():
    kept = []
    xjax.jit(lambda a: kept.append(a.time), dynamic="time")(dated())
    with pytest.raises(ValueError, match="kept after their trace ended"):
        kept[0].values  # noqa: B018


def test_labels_in_attrs_are_each_calls_own():
    step = xjax.jit(
        lambda a: a.assign_attrs(start=a.time[0], hours=a.time.dt.hour.data), dynamic="time"
    )
    for start in STARTS[:2]:
        got = step(dated(start)).attrs
        assert got["start"] == dated(start).time[0] and got["hours"][0] == pd.Timestamp(start).hour


@needs("pint")
def test_a_look_up_keeps_the_units_of_another_librarys_array():
    import pint

    normals = MONTHLY.copy(data=pint.Quantity(MONTHLY.data, "km"))

    def f(a):
        return a * normals.sel(month=a.time.dt.month).data.m_as("m")[:, None]

    assert_same(xjax.jit(f, dynamic="time")(dated("2020-03")), dated("2020-03") * 2000)


def test_the_users_own_arrays_stay_writable():
    labels, start = np.array([1.0, 2.0]), np.array([3.0, 4.0])
    a = xr.DataArray(np.ones(2), {"x": pd.Index(labels, copy=False), "age": ("x", start)}, "x")
    xjax.jit(lambda a: a * a.x * a.age, dynamic="x")(a)
    xjax.scan(lambda c, _: (c.assign_coords(age=c.age + 1), None), a, dim="t", length=2)
    assert labels.flags.writeable and a.age.values.flags.writeable


def test_a_static_argument_that_cannot_be_hashed_is_named():
    with pytest.raises(ValueError, match="static argument 'dims' cannot be hashed"):
        xjax.jit(lambda a, dims: a, dynamic="time", static_argnames="dims")(dated(), dims=["x"])


def test_text_labels_that_are_padded_with_nan_match_those_of_plain_jit():
    def padded(a):
        return a.pad(name=1)

    data = xr.DataArray([1.0, 2.0], {"name": ["a", "b"]})
    assert not xjax.tree.diff(xjax.jit(padded, dynamic="name")(data), jax.jit(padded)(data))
