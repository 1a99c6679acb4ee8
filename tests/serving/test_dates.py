"""An export gives what xarray gives on NumPy for dates that it has not seen, or is refused."""

import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xjax
from tests.dynamic import test_reads
from tests.dynamic.test_loops import assert_slices, forced, looped
from tests.dynamic.test_reads import CALENDARS, MONTHLY, OF_DATES, OTHERS, STARTS, batch, later
from tests.samples import assert_same, dated, message_of
from xjax.errors import UnsupportedError, XjaxError

KINDS = ["numpy", "360_day", *(pytest.param(x, marks=pytest.mark.thorough) for x in CALENDARS[1:])]
# These read the steps between the dates, or which positions a slice has, or call Python.
REFUSED = [x for x in OTHERS if any(y in x for y in ("differentiate", "slice(a.t", "callback"))]
if int(xr.__version__[:4]) < 2025:  # it stacks 2-D groups, which makes the other dim dynamic too
    REFUSED.append("MONTHLY - a.groupby(a.valid.dt.month)")
MORE = [
    "a.sortby('time').isel(time=-1)",
    "a.drop_vars(['valid', 'lat']).stack(cell=['time', 'x']).unstack()",
    "a.roll(time=1, roll_coords=True).rename(time='t').diff('t')",
    "xjax.pack(a.to_dataset(), ('time', 'x'), like=fixed.to_dataset())[1](a.data[..., None])",
]


def function_of(source, kind="numpy"):
    names = {"fixed": batch(STARTS[0], kind), "pickle": pickle, "jnp": jnp}
    return eval(compile(f"lambda a: {source}", "model.py", "eval"), vars(test_reads) | names)


def assert_serves_new_dates(sources, kind="numpy"):
    f = function_of(f"[{', '.join(sources)}]", kind)
    served = xjax.export(f, batch(STARTS[0], kind), dynamic="time")
    for start in STARTS[1:]:
        for got, want in zip(served(batch(start, kind)), f(batch(start, kind)), strict=True):
            assert_same(got, want, atol=1e-4)


@pytest.mark.parametrize("source", [x for x in OTHERS + MORE if x not in REFUSED])
@pytest.mark.sampled
def test_what_is_computed_from_labels_is_stored(source):
    assert_serves_new_dates([source])


@pytest.mark.parametrize("kind", KINDS)
def test_dates_are_exact_on_each_calendar(kind):
    assert_serves_new_dates(OF_DATES, kind)


@pytest.mark.parametrize("kind", KINDS)
def test_a_rollout_advances_its_dates(kind):
    def step(state, x):
        valid = later(state.time)
        new = state * np.cos(valid.dt.hour) + MONTHLY.sel(month=valid.dt.month).variable + x
        return (new := new.assign_coords(time=valid)), new

    def first(start):
        return batch(start, kind).drop_vars(["lat", "valid"])[-1]

    xs = xr.DataArray(np.arange(6, dtype="float32"), dims="step")
    served = xjax.export(
        lambda a: xjax.scan(step, a, xs, dim="step"), first(STARTS[0]), dynamic="time"
    )
    for start in STARTS[1:]:
        (final, stacked), (want, slices) = (
            served(first(start)),
            looped(step, first(start), xs, "step"),
        )
        assert_same(final, want, atol=1e-4)
        assert_slices(stacked, slices, "step")


def test_each_slice_reads_its_own_dates():
    served = xjax.export(
        xjax.vmap(forced, "time", keep_coords=True), batch(STARTS[0]), dynamic="time"
    )
    assert_slices(served(batch(STARTS[1])), list(map(forced, batch(STARTS[1]))), "time")


def test_dates_with_a_zone_are_stored():
    assert_serves_new_dates(["(a * (a.time[1] > a.time[0]))[::-1]"], "zoned")


@pytest.mark.parametrize(
    "source",
    [
        *(x for x in test_reads.SPECIALISING if "MONTHLY[:2]" not in x and "repr" not in x),
        *REFUSED,
        "a.groupby('time.month').mean()",
        "a * np.unique(a.time.dt.hour.data).size",
        "a * a.time.dt.hour.data.view('int64')[:, None]",
    ],
)
def test_a_branch_on_a_date_or_an_unlisted_step_is_refused(source):
    with pytest.raises(Exception, match="export cannot store") as error:
        xjax.export(function_of(source), batch(STARTS[0]), dynamic="time")
    if isinstance(error.value, UnsupportedError):
        # JAX 0.6 reads the operand of a bare primitive only once the function has returned.
        assert "model.py:1" in message_of(error) or (
            "lax.neg" in source and "too late" in message_of(error)
        )
    else:  # the line itself has raised
        assert "model.py" in [str(frame.path) for frame in error.traceback]


def test_a_call_to_python_is_refused():
    with pytest.raises(UnsupportedError, match="calls Python"):
        xjax.export(lambda a: xjax.callback(abs, a, like=a), dated())


def test_a_date_that_the_climatology_lacks_raises_as_in_xarray():
    served = xjax.export(
        function_of("a * MONTHLY[:6].sel(month=a.time.dt.month)"), dated(), dynamic="time"
    )
    with pytest.raises(KeyError, match="month") as error:
        served(dated("2020-12-01"))
    assert "model.py:1" in message_of(error)


def test_a_group_that_the_climatology_lacks_is_refused():
    served = xjax.export(lambda a: a.groupby("time.month") - MONTHLY[:2], dated(), dynamic="time")
    with pytest.raises(XjaxError, match="another way"):
        served(dated("2020-12-01"))


def test_two_arguments_must_align_as_the_samples_did():
    served = xjax.export(lambda a, b: a - b, dated(), dated(seed=1), dynamic="time")
    a, b = dated("2031-01-01"), dated("2031-01-01", seed=1)
    assert_same(served(a, b[::-1]), a - b)
    with pytest.raises(XjaxError, match=r"(?s)'time' would take the function another way.*a - b"):
        served(a, dated("2031-01-01T06"))


def test_a_missing_date_is_refused_or_right():
    f = function_of("a * a.time.dt.hour")
    gappy = dated().assign_coords(time=pd.to_datetime(["2020", None, "2021", "2022"]))
    with pytest.raises((XjaxError, TypeError), match=r"time|float64"):
        xjax.export(f, dated(), dynamic="time")(gappy)


def test_a_stacked_dim_is_refused_as_dynamic_and_stored_as_fixed():
    stacked = dated().stack(cell=["time", "x"])
    with pytest.raises(UnsupportedError, match="reset_index"):
        xjax.export(abs, stacked, dynamic="time")
    assert_same(xjax.export(abs, stacked)(stacked[::-1]), abs(stacked))
