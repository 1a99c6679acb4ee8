"""Keys for host values: what one holds, how it is laid out, and a checksum for other processes."""

import zlib

import numpy as np
import pandas as pd
import xarray as xr
from xarray.indexes import PandasIndex

from xjax._boundary.attrs import freeze_value
from xjax._boundary.frozen import freeze_array, freeze_index
from xjax._jax.arrays import is_lazy, numpy_dtype_for
from xjax._xarray.parts import data_of

_WIDEST = {"i": "i8", "u": "i8", "f": "f8", "M": "M8[ns]", "m": "m8[ns]", "b": "?"}


def content_of(value: object) -> object:
    """A key that is equal for two values only if no code can tell them apart."""
    if type(value) is bool or isinstance(value, np.dtype):
        return type(value), value
    if isinstance(value, np.ndarray):
        return freeze_array(value).key
    if isinstance(value, list | tuple):
        return type(value), *map(content_of, value)
    if isinstance(value, dict):
        return dict, *map(content_of, value.items())
    if isinstance(value, slice):
        return slice, *map(content_of, (value.start, value.stop, value.step))
    if isinstance(value, PandasIndex):
        return value.dim, value.coord_dtype, content_of(value.index)
    if isinstance(value, xr.Variable):
        return type(value), value.dims, content_of(data_of(value))
    if (labels := pandas_inside(value)) is not None:
        about = getattr(value, "dtype", None), getattr(value, "level", None)
        return type(value), about, freeze_index(labels).key
    if is_lazy(value):  # dask's name for an array stands for its contents
        return type(value), getattr(value, "name", id(value))
    return freeze_value(value)


def pandas_inside(value: object) -> pd.Index | None:
    """The labels of a pandas index or array, or of xarray's wrapper round one."""
    inner = value if isinstance(value, pd.Index) else getattr(value, "array", value)
    if isinstance(inner, pd.api.extensions.ExtensionArray):
        return pd.Index(inner.reshape(-1) if inner.ndim != 1 else inner)
    return inner if isinstance(inner, pd.Index) else None


def layout_of(value: object) -> tuple[object, ...]:
    """What code can learn of a dynamic value without pinning it. The shape comes first."""
    if isinstance(value, PandasIndex):
        # Dates of two calendars are objects alike, but they are not handled alike.
        labels = value.index
        first = type(labels[0]) if labels.dtype == object and len(labels) else None
        return labels.shape, type(value), value.coord_dtype, first
    if type(value) is np.ndarray and value.dtype == object and value.size:
        return value.shape, np.ndarray, value.dtype, type(value.flat[0])
    return getattr(value, "shape", ()), type(value), getattr(value, "dtype", None)


def checksum(values: np.ndarray) -> int:
    """A number that is the same in any process for the same labels, whatever their width."""
    wide = _WIDEST.get(numpy_dtype_for(values.dtype).kind)
    return zlib.crc32(values.astype(wide).tobytes() if wide else repr(values.tolist()).encode())
