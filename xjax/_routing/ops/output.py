"""Printing JAX data, and handing it to code that writes files, tables and plots."""

from collections.abc import Callable, Hashable

import jax
import numpy as np
import xarray as xr

from xjax._base.stand_ins import before_writing
from xjax._base.types import T
from xjax._boundary.objects import map_objects, take_objects
from xjax._boundary.variables import map_variables
from xjax._boundary.walk import contains
from xjax._jax.arrays import is_jax, numpy_dtype_for, to_host
from xjax._jax.tracing import is_tracer
from xjax._xarray.parts import LABELLED, Parts, data_of, own_data, with_data

# Printing fetches an array only up to this many values.
_MOST_FETCHED = 1000


def _summary(array: jax.Array) -> str | None:
    """What to print in place of values that are traced, too many, or out of reach."""
    if is_tracer(array):
        return f"traced {array.dtype}{list(array.shape)}"
    if array.is_deleted():
        return f"deleted jax.Array {array.dtype}{list(array.shape)}"
    devices = array.sharding.device_set
    if array.size <= _MOST_FETCHED and len(devices) == 1 and isinstance(array.dtype, np.dtype):
        return None
    place = f"{len(devices)} devices" if len(devices) > 1 else str(next(iter(devices)))
    spec = f", {array.sharding.spec}" if hasattr(array.sharding, "spec") else ""
    return f"jax.Array {array.dtype}{list(array.shape)} on {place}{spec}"


def data_repr(original: Callable[..., str], array: xr.DataArray | xr.Variable) -> str:
    """The block of values in the repr of an array."""
    data = own_data(array) if isinstance(array, xr.DataArray | xr.Variable) else None
    return (is_jax(data) and _summary(data)) or original(array)


def inline_repr(original: Callable[..., str], variable: xr.Variable, max_width: int) -> str:
    """The one line for a variable in the repr of a Dataset."""
    data = data_of(variable)
    summary = _summary(data) if is_jax(data) else repr(data)
    if summary is None:
        return original(_on_host(variable), max_width)
    return summary if len(summary) <= max_width else summary[: max(max_width - 3, 0)] + "..."


def _on_host(variable: xr.Variable) -> xr.Variable:
    # File formats, pandas and Matplotlib have no bfloat16.
    values = (
        to_host(data_of(variable), may_gather=False)
        if not is_tracer(data_of(variable))
        else variable.values
    )
    return with_data(variable, values.astype(numpy_dtype_for(values.dtype)))


def _fetched(obj: T) -> T:
    def change(parts: Parts, name: Hashable) -> xr.Variable | None:
        variable = parts.variables[name]
        return _on_host(variable) if is_jax(data_of(variable)) else None

    return map_objects(lambda each: map_variables(each, change), obj)


def exports_jax(obj: object, /, *args: object, **options: object) -> bool:
    """Whether the object to export, which may be a DataTree, holds JAX data."""
    return contains(obj if isinstance(obj, LABELLED) else take_objects(obj)[0], is_jax)


def export(original: Callable[..., T], obj: object, /, *args: object, **options: object) -> T:
    """Run a method whose result leaves xarray, on a NumPy copy."""
    return original(_fetched(obj), *args, **options)


def start_plot(original: Callable[..., None], accessor: object, obj: object) -> None:
    """`obj.plot`. A traced object is left as it is, so that merely asking for `.plot` works."""
    original(accessor, obj if contains(obj, is_tracer) else _fetched(obj))


def byte_count(original: Callable[..., int], variable: xr.Variable) -> int:
    """`nbytes`, which printing needs."""
    return variable.size * variable.dtype.itemsize


def save(original: Callable[..., T], obj: object, /, *args: object, **options: object) -> T:
    """`to_netcdf` or `to_zarr` of stand-in data. Python does not see their libraries open files."""
    named = (options.get(name) for name in ("path", "filepath", "store"))
    before_writing(args[0] if args else next(filter(None, named), None))
    return original(obj, *args, **options)
