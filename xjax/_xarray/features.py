"""How the installed xarray behaves, where versions differ. Each probe runs once."""

import functools
import re

import numpy as np
import xarray as xr

from xjax._xarray.internals import private

# A tuple, so that `isinstance(obj, DATATREE)` also works before 2024.10, which has no such class.
DATATREE: tuple["type[xr.DataTree]", ...] = (xr.DataTree,) if hasattr(xr, "DataTree") else ()


def is_at_least(version: str) -> bool:
    """Whether the installed xarray is this release, such as "2024.10", or a later one."""

    def year_and_month(text: str) -> list[int]:
        return [int(each) for each in re.findall(r"\d+", text)[:2]]

    return year_and_month(xr.__version__) >= year_and_month(version)


def has_option(name: str) -> bool:
    """Whether `xr.set_options` takes this option."""
    return name in xr.get_options()


@functools.cache
def sorts_nan_last_when_descending() -> bool:
    """Whether `sortby(ascending=False)` keeps NaNs at the end."""
    sample = xr.DataArray([np.nan, 0.0], dims="x")
    return bool(sample.sortby(sample, ascending=False)[0] == 0)


@functools.cache
def idxmax_keeps_integers() -> bool:
    """Whether integer labels become floats only if some slice is all NaN, and not always."""
    sample = xr.DataArray([0.0], [("x", [0])]).idxmax()
    return isinstance(sample, xr.DataArray) and sample.dtype.kind == "i"


@functools.cache
def pchip_extrapolates() -> bool:
    """Whether the method "pchip" goes past the ends unless told not to, as in xarray 2024.7."""
    sample = xr.DataArray([np.nan, 0.0, 1.0], dims="x")
    return bool(sample.interpolate_na("x", method="pchip").notnull().all())


@functools.cache
def _reductions_keep_attrs(option: bool | str) -> bool:
    return bool(xr.Variable((), 0, {"kept": True}).sum().attrs)


def reductions_keep_attrs() -> bool:
    """Whether reductions keep attrs unless told otherwise, under the present options."""
    return _reductions_keep_attrs(xr.get_options()["keep_attrs"])


_last_options: list[tuple[dict[str, object], str]] = [({}, "")]


def options_key() -> str:
    """xarray's options as text, since some cannot be hashed. To compare them is quicker."""
    options, (seen, text) = private("options:OPTIONS"), _last_options[0]
    if options != seen:
        seen = dict(options)  # another thread may be changing them
        text = repr(seen)
        _last_options[0] = seen, text
    return text
