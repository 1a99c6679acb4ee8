"""Building indexed coords directly, and looking inside the wrappers that xarray keeps labels in."""

import operator
from collections.abc import Hashable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr
from xarray.indexes import PandasIndex, PandasMultiIndex

from xjax._base.listed import listed
from xjax._base.types import Attrs, Dims, Shaped
from xjax._xarray.internals import PANDAS_BUFFERS, private, require
from xjax._xarray.parts import data_of

# The dtype of a coord, which may be one of pandas' own.
LabelDtype: TypeAlias = np.dtype | pd.api.extensions.ExtensionDtype
_BUFFERS = {cls: operator.attrgetter(path) for cls, path in PANDAS_BUFFERS.items()}


class Static(NamedTuple):
    """The makings of a variable that is not a leaf, and its index."""

    cls: type[xr.Variable]
    data: Shaped
    xindex: xr.Index | None

    def variable(self, dims: Dims, attrs: Attrs | None) -> xr.Variable:
        """The variable itself."""
        return self.cls(dims, self.data, attrs, fastpath=True)


def is_on_file(data: object) -> bool:
    """Whether `data` is one of xarray's wrappers, such as that of a file that is not read yet."""
    return isinstance(data, private("indexing:ExplicitlyIndexed"))


def is_index_wrapper(data: object) -> bool:
    """Whether `data` is xarray's wrapper of a plain pandas index."""
    return type(data) is private("indexing:PandasIndexingAdapter")


def is_pandas_wrapper(data: object) -> bool:
    """Whether `data` is xarray's wrapper of any pandas index."""
    return isinstance(data, private("indexing:PandasIndexingAdapter"))


def is_multiindex_wrapper(data: object) -> bool:
    """Whether `data` is xarray's wrapper of a MultiIndex, or of one of its levels."""
    return isinstance(data, private("indexing:PandasMultiIndexingAdapter"))


def unwrapped(variable: xr.Variable) -> Shaped:
    """The pandas index or array inside a variable, if it has one, and else its data."""
    data = data_of(variable)
    return getattr(data, "array", data)


def level_of(variable: xr.Variable) -> Hashable | None:
    """The level of a MultiIndex that a coord shows, if it is one."""
    return getattr(data_of(variable), "level", None)


def wrap_index(labels: pd.Index, dtype: LabelDtype) -> Shaped:
    """A pandas index as a variable's data. xarray's constructor would convert and check it."""
    require("indexing:PandasIndexingAdapter._dtype")
    data = object.__new__(private("indexing:PandasIndexingAdapter"))
    data.array, data._dtype = labels, dtype
    return data


def with_index(name: Hashable, dim: Hashable, labels: pd.Index, dtype: LabelDtype) -> Static:
    """A coord with the default index on `labels`."""
    index = object.__new__(PandasIndex)
    index.index = labels if labels.name == name else labels.rename(name)
    index.dim, index.coord_dtype = dim, dtype
    return Static(xr.IndexVariable, wrap_index(index.index, dtype), index)


def with_multiindex(
    dim: Hashable,
    labels: pd.MultiIndex,
    level: Hashable | None,
    dtypes: Mapping[Hashable, LabelDtype],
) -> Static:
    """One of the coords of a stacked dim: a level, or with None the dim's own."""
    index = PandasMultiIndex(labels.view(), dim, dict(dtypes))
    wrapper = private("indexing:PandasMultiIndexingAdapter")
    return Static(xr.IndexVariable, wrapper(index.index, dtypes.get(level, object), level), index)


def buffer_of(index: pd.Index) -> np.ndarray | None:
    """The very array in which an index keeps its numbers or dates, if it has one.

    `index.values` is slower, and in pandas 3 is only a view.
    """
    try:
        values = _BUFFERS[type(index)](index)
    except (KeyError, AttributeError):
        return None
    return values if type(values) is np.ndarray and not values.dtype.hasobject else None


@listed("labels_of")
def labels_of(index: PandasIndex, name: Hashable) -> Shaped:
    """The data of one of an index's coords."""
    if type(index) is PandasIndex:
        return wrap_index(index.index, index.coord_dtype)
    return data_of(index.create_variables()[name])


def blank_index(index: PandasIndex) -> PandasIndex:
    """A copy of an index with everything but its pandas index."""
    blank = object.__new__(type(index))
    for name in {"dim", "coord_dtype", "level_coords_dtype"}.intersection(dir(index)):
        setattr(blank, name, getattr(index, name))
    return blank
