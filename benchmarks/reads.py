"""What computing from dynamic labels adds to a call that is already compiled."""

import datetime
import itertools
from collections.abc import Callable, Iterator

import jax.numpy as jnp
import numpy as np
import xarray as xr

import xjax
from benchmarks.timing import Row, compare

MOST_SECONDS = 300e-6
SIX_HOURS = datetime.timedelta(hours=6)
DAILY = xr.DataArray(np.arange(366.0), {"dayofyear": np.arange(1, 367)})
MONTHLY = xr.DataArray(np.arange(12.0), {"month": np.arange(1, 13)})


def later(time: xr.DataArray) -> xr.DataArray:
    return time + (SIX_HOURS if time.dtype == object else np.timedelta64(SIX_HOURS))


READS: dict[str, Callable[[xr.DataArray], xr.DataArray]] = {
    "the hour": lambda a: a * np.cos(2 * np.pi * a.time.dt.hour / 24),
    "the next times": lambda a: (a * 2).assign_coords(time=later(a.time)),
    "the hours elapsed": lambda a: a * ((a.time - a.time[0]) / np.timedelta64(1, "h")),
    "a comparison": lambda a: a.where(a.time > a.time[1]),
    "the day's climatology": lambda a: a - DAILY.sel(dayofyear=a.time.dt.dayofyear),
    "groups less normals": lambda a: a.groupby("time.month") - MONTHLY,
    "the days in the month": lambda a: a / a.time.dt.days_in_month,
}


def calling(
    f: Callable[[xr.DataArray], object], batches: list[xr.DataArray]
) -> Callable[[], object]:
    step, turns = xjax.jit(f, dynamic="time"), itertools.cycle(batches)
    return lambda: step(next(turns)).data


def run() -> Iterator[Row]:
    """Each read on new dates, against the same call with no reads."""
    for calendar in ("proleptic_gregorian", "360_day"):
        options = {"calendar": calendar, "use_cftime": calendar == "360_day"}
        times, data = xr.date_range("2000", periods=4000, freq="6h", **options), jnp.ones((4, 8))
        batches = [
            xr.DataArray(data, {"time": times[i : i + 4]}, ("time", "x")) for i in range(0, 4000, 4)
        ]
        for name, read in READS.items():
            pair = (calling(f, batches) for f in (read, lambda a: a * 2))
            row = compare(f"Reading {name}, {calendar}", *pair)
            extra = row.seconds - row.baseline
            yield row._replace(
                note=f"{extra * 1e6:.0f} us more{', missed' * (extra > MOST_SECONDS)}"
            )
