"""`dynamic` leaves nothing of the first call in later ones, and hides no error."""

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xjax
from tests.samples import assert_same, counting, dated, line

# Four days of February, and then three.
STARTS = ("2020-02-26", "2021-02-26")
SIZES = {
    "where": lambda t: np.where(t.dt.month.data == 2)[0].size,
    "nonzero": lambda t: len((t.dt.month.data == 2).nonzero()[0]),
    "pad": lambda t: np.pad(t.dt.day.data, (0, t.dt.day.data[-1])).size,
    "broadcast_to": lambda t: np.broadcast_to(t.dt.day.data[0], t.dt.day.data[-1]).size,
    "split": lambda t: np.split(t.dt.day.data, t.dt.day.data[-1:])[0].size,
    "unique": lambda t: np.unique(t.dt.month.data, return_counts=True)[1][0],
    "zeros_like": lambda t: np.zeros_like(t.dt.day.data, shape=t.dt.day.data[-1]).size,
}


def days(start):
    return dated(start, periods=6, freq="D")


@pytest.mark.parametrize("name", SIZES)
def test_a_size_that_depends_on_the_dates_is_each_calls_own(name):
    def f(a):
        return a / SIZES[name](a.time)

    jitted = xjax.jit(f, dynamic="time")
    for start in STARTS:
        assert_same(jitted(days(start)), f(days(start)))


STATIC_PARTS = {
    "attr": (lambda a, t: a.assign_attrs(start=t), lambda a: a.attrs["start"]),
    "nested": (lambda a, t: a.assign_attrs(span={"from": [t]}), lambda a: a.span["from"][0]),
    "of_a_coord": (lambda a, t: a.assign_coords(x=a.x.assign_attrs(t=t)), lambda a: a.x.attrs["t"]),
    "name": (lambda a, t: a.rename(t), lambda a: a.name),
    "variable": (lambda a, t: a.to_dataset(name=t), lambda a: next(iter(a))),
    "key": (lambda a, t: {t: a}, lambda a: next(iter(a))),
}


@pytest.mark.parametrize("name", STATIC_PARTS)
def test_an_attr_or_a_name_from_the_dates_is_a_plain_date(name):
    put, get = STATIC_PARTS[name]
    jitted = xjax.jit(lambda a: put(a, a.time.data[0]), dynamic="time")
    for start in STARTS:
        found = get(jitted(days(start)))
        assert type(found) is np.datetime64 and found == np.datetime64(start)


def test_an_attr_from_the_date_of_a_slice_is_refused():
    def stamped(a):
        return a.assign_attrs(date=a.time.data)

    with pytest.raises(ValueError, match="Keep it as a coord"):
        xjax.vmap(stamped, "time", keep_coords=True)(days("2020"))
    with pytest.raises(ValueError, match="Keep it as a coord"):
        xjax.scan(
            lambda c, x: (stamped(x), 0),
            days("2020")[0],
            days("2020"),
            dim="time",
            keep_coords=True,
        )


@pytest.mark.parametrize("order", [1, -1])
def test_a_missing_date_makes_only_its_own_calls_hours_floats(order):
    hours = xjax.jit(lambda a: a.x.dt.hour, dynamic="x")
    for last, kind in [("NaT", "f"), ("2020-01-02", "i")][::order]:
        dates = pd.DatetimeIndex(["2020-01-01", last]).as_unit("ns")
        assert hours(line([1, 2], x=dates)).dtype.kind == kind


def test_an_error_in_a_value_that_goes_unused_is_raised():
    normals = xr.DataArray([1.0], {"year": [2020]})
    jitted = xjax.jit(lambda a: (normals.sel(year=a.time.dt.year), a)[1], dynamic="time")
    jitted(days("2020"))
    with pytest.raises(KeyError):
        jitted(days("2021"))


@pytest.mark.parametrize("reads", [False, True])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_debug_nans_stops_at_a_nan(reads, is_compiled):
    def f(a):
        assert len(traces) < 9, "it is traced again without end"
        return np.log(a * (a.time.dt.day if reads else 1))

    jitted, traces = counting(f, xjax.jit, dynamic="time")
    with jax.debug_nans(True):
        if is_compiled:
            jitted(abs(days("2020")))
        with pytest.raises(FloatingPointError):
            jitted(days("2021"))


def failing_once(error, before=lambda a: None):
    calls = []

    def f(a):
        before(a)
        calls.append(None)
        if len(calls) == 1:
            raise error
        return a

    return f


@pytest.mark.parametrize("error", [OSError, RuntimeError, ZeroDivisionError])
def test_an_error_that_the_wrappers_cannot_cause_is_not_swallowed(error):
    with pytest.raises(error):
        xjax.jit(failing_once(error, lambda a: a.time.dt.hour), dynamic="time")(days("2020"))


def test_no_error_is_swallowed_before_the_labels_are_used():
    with pytest.raises(ValueError):
        xjax.jit(failing_once(ValueError), dynamic="time")(days("2020"))


def test_an_error_that_the_wrappers_cause_leads_to_one_more_trace():
    def f(a):
        if not isinstance(a.time.data, np.ndarray):
            raise TypeError("only NumPy's dates will do")
        return a

    jitted, traces = counting(f, xjax.jit, dynamic="time")
    assert_same(jitted(days("2020")), days("2020"))
    assert len(traces) == 2


def test_a_scan_swallows_no_error_while_it_looks_for_outdated_coords():
    def step(carry, x):
        if "time" in x.coords:
            raise OSError
        return carry + x, None

    with pytest.raises(OSError):
        xjax.scan(step, days("2020")[0], days("2020"), dim="time")


def test_zoned_dates_select_as_they_do_when_static():
    def outcome(transform):
        try:
            return transform(lambda a: a.sel(t=a.t[::-1]))(zoned).values.tolist()
        except KeyError:  # some versions of xarray lose the zone of the labels to look for
            return None

    zoned = xr.DataArray([1.0, 2.0], {"t": pd.date_range("2020", periods=2, tz="Europe/Berlin")})
    assert outcome(xjax.jit(dynamic="t")) == outcome(jax.jit)
