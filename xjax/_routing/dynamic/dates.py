"""The `.dt` accessor of dynamic dates and durations.

Whatever is asked of it is asked of xarray's own accessor, on the host, as one node of the graph.
That takes half a millisecond, on each call. So the plain fields of a date, which are what
models mostly read, are taken straight from pandas or cftime.
"""

import dataclasses
from collections.abc import Hashable
from typing import cast

import numpy as np
import pandas as pd
import xarray as xr

from xjax._base.listed import listed
from xjax._boundary.keys import content_of, pandas_inside
from xjax._dynamic.indexes import computed
from xjax._dynamic.nodes import Value
from xjax._dynamic.operations import ask, node_of, on_examples
from xjax._routing.patch import Function
from xjax._xarray.parts import DATA, Parts, assemble, data_of, disassemble, own_data, rewrapped

# The arguments of a method, or None for a property.
_Arguments = tuple[tuple[object, ...], dict[str, object]] | None

_PLAIN = {name: name for name in "year month day hour minute second microsecond".split()}
# For each field of the accessor, its name in pandas, and in cftime.
_IN_PANDAS = {
    **_PLAIN,
    **{name: name for name in "quarter is_leap_year days seconds microseconds".split()},
    **dict.fromkeys(["dayofyear", "day_of_year"], "day_of_year"),
    **dict.fromkeys(["dayofweek", "day_of_week", "weekday"], "day_of_week"),
    **dict.fromkeys(["daysinmonth", "days_in_month"], "days_in_month"),
}
_IN_CFTIME = {
    **_PLAIN,
    **dict.fromkeys(["dayofyear", "day_of_year"], "dayofyr"),
    **dict.fromkeys(["dayofweek", "day_of_week", "weekday"], "dayofwk"),
    **dict.fromkeys(["daysinmonth", "days_in_month"], "daysinmonth"),
}
# What an export may ask of the accessor.
_MEMBERS = {
    *_IN_PANDAS,
    *"""calendar ceil date days_in_year decimal_year floor is_month_end
    is_month_start is_quarter_end is_quarter_start is_year_end is_year_start isocalendar nanosecond
    nanoseconds round season strftime time total_seconds""".split(),
}


@listed("date_field")
def _field(dates: Value, name: str, dtype: np.dtype) -> np.ndarray:
    labels = pandas_inside(dates)
    if dates.dtype == object:
        flat = dates.flat if labels is None else labels.values
        values = np.array([getattr(date, _IN_CFTIME[name]) for date in flat])
    else:
        values = getattr(
            pd.array(dates.ravel()) if labels is None else labels.array, _IN_PANDAS[name]
        )
    # NaT gives NaN, which raises here. The call then gets a trace that goes by way of xarray.
    return values.astype(dtype, casting="safe").reshape(dates.shape)


def _has_shortcut(dates: Value, name: str, expected: xr.Variable) -> bool:
    if expected.dtype.kind == "f":  # because of a NaT, which other calls may not have
        return False
    try:
        return content_of(_field(dates, name, expected.dtype)) == content_of(expected.data)
    except (AttributeError, KeyError, TypeError):
        return False


def _as_array(variable: xr.Variable, name: Hashable = None) -> xr.DataArray:
    """xarray's constructor would change the variable's class, on which the accessor depends."""
    return cast(
        xr.DataArray, assemble(Parts(xr.DataArray, name, None, {DATA: variable}, set(), {}))
    )


@listed("ask_dt", is_about_form=True, members=_MEMBERS)
def _of_accessor(variable: xr.Variable, name: str, call: _Arguments) -> Value:
    return _member(_as_array(variable), name, call)


def _member(array: xr.DataArray, name: str, call: _Arguments) -> Value:
    found = getattr(array.dt, name)
    return found if call is None else found(*call[0], **call[1])


@listed("dt", members=_MEMBERS)
def _data_from_accessor(
    variable: xr.Variable, name: str, call: _Arguments, part: Hashable
) -> Value:
    return data_of(disassemble(_of_accessor(variable, name, call)).variables[part])


@dataclasses.dataclass
class DynamicDates:
    """Stands for the accessor of `array`. `sample` is the same with one call's real values."""

    array: xr.DataArray
    sample: xr.DataArray

    def __getattr__(self, name: str) -> Value:
        if callable(getattr(type(self.sample.dt), name)):
            return lambda *args, **options: self._read(name, (args, options))
        return self._read(name, None)

    def _read(self, name: str, call: _Arguments) -> Value:
        variable, expected = self.array.variable, _member(self.sample, name, call)
        if not isinstance(expected, xr.DataArray | xr.Dataset):
            return ask(_of_accessor, variable, name, call)
        result, source = disassemble(expected), disassemble(self.array)
        variables = {}
        for part, like in result.data_vars():
            if call is None and _has_shortcut(own_data(self.sample), name, like):
                data = computed(_field, data_of(variable), name, like.dtype)
            else:
                data = computed(_data_from_accessor, variable, name, call, part)
            variables[part] = type(like)(like.dims, data, like.attrs, like.encoding)
        coords = {key: coord.copy(deep=False) for key, coord in source.coords()}
        result = result._replace(variables=variables | coords, coord_names=set(coords))
        return assemble(result._replace(indexes=source.indexes))


def has_dynamic_dates(cls: type, /, obj: xr.DataArray) -> bool:
    """Whether an accessor is asked of dynamic data."""
    return node_of(own_data(obj)) is not None


def accessor(original: Function, cls: type, /, obj: xr.DataArray) -> DynamicDates:
    """`obj.dt`."""
    data = on_examples(data_of, [obj.variable], {})
    sample = _as_array(rewrapped(obj.variable, data), obj.name)
    original(cls, sample)  # which raises unless they are dates or durations
    return DynamicDates(obj, sample)
