"""The insides of the objects that `groupby`, `rolling` and `weighted` return."""

import copy
import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Protocol, TypeVar

import numpy as np
import xarray as xr

from xjax._base.types import DataWithCoords
from xjax._xarray.internals import private, require


class Grouped(Protocol):
    """What `groupby`, `groupby_bins` and `resample` return."""

    _obj: DataWithCoords
    _group_dim: Hashable

    def map(self, func: Callable[..., DataWithCoords], *, shortcut: bool) -> DataWithCoords: ...


class Rolling(Protocol):
    """What `DataArray.rolling` returns. Its lists have an item for each rolled dim."""

    obj: xr.DataArray
    dim: list[Hashable]
    window: list[int]
    center: list[bool]
    min_periods: int


class Weighted(Protocol):
    """What `weighted` returns."""

    obj: DataWithCoords
    weights: xr.DataArray

    def sum(self, dim: object, **options: object) -> DataWithCoords: ...
    def sum_of_weights(self, dim: object) -> DataWithCoords: ...


class CoreDims(Protocol):
    """The core dims of the arguments and results of `apply_ufunc`."""

    input_core_dims: Sequence[Sequence[Hashable]]

    def to_gufunc_string(self, exclude_dims: Iterable[Hashable]) -> str: ...


GroupedT = TypeVar("GroupedT", bound=Grouped)


def grouped_object(grouped: Grouped) -> DataWithCoords:
    """The object that is grouped, stacked if the labels to group by have several dims."""
    require("groupby:GroupBy._obj")
    return grouped._obj


def grouped_dim(grouped: Grouped) -> Hashable:
    """The dim of `grouped_object` along which the groups lie."""
    require("groupby:GroupBy._group_dim")
    return grouped._group_dim


def regrouped(grouped: GroupedT, obj: DataWithCoords) -> GroupedT:
    """The same groups, of another object with the same labels."""
    twin = copy.copy(grouped)
    twin._obj = obj
    return twin


def group_positions(grouped: Grouped) -> Sequence[int | slice | list[int] | np.ndarray]:
    """The positions in each group. xarray 2025.1 keeps them in a record, and 2024.7 does not."""
    if hasattr(grouped, "encoded"):
        return grouped.encoded.group_indices
    require("groupby:GroupBy._group_indices")
    return grouped._group_indices  # type: ignore[attr-defined]


def as_one_group(grouped: GroupedT, positions: list[int]) -> GroupedT:
    """The same object and labels, with only one group to loop over."""
    twin = copy.copy(grouped)
    if hasattr(twin, "encoded"):
        twin.encoded = copy.copy(twin.encoded)
        twin.encoded.group_indices = (positions,)
    else:
        require("groupby:GroupBy._group_indices")
        twin._group_indices = [positions]  # type: ignore[attr-defined]
    return twin


def labelled_by_shortcut(grouped: Grouped, stacked: xr.Variable, dim: Hashable) -> xr.DataArray:
    """The groups' results as a DataArray, with the coords that xarray's quick way gives them."""
    join = private("groupby:DataArrayGroupByBase._concat_shortcut")
    return join(grouped, [stacked], dim)


# The attributes in which those objects keep the xarray objects that they work on.
_HELD = {"GroupBy": ("_obj", "_original_obj"), "Rolling": ("obj",), "Weighted": ("obj", "weights")}


@functools.cache
def holding_attributes(cls: type) -> tuple[str, ...]:
    """The attributes in which an object of this class keeps xarray objects, if it has any."""
    own = (base for base in cls.__mro__ if base.__module__.startswith("xarray."))
    return tuple(name for base in own for name in _HELD.get(base.__name__, ()))


def held_objects(value: object) -> dict[str, DataWithCoords]:
    """Those of a grouped, rolling or weighted object, by attribute. Other values have none."""
    names = holding_attributes(type(value))  # type: ignore[arg-type]
    return {name: getattr(value, name) for name in names if hasattr(value, name)}


def is_helper(value: object) -> bool:
    """Whether `value` is one of those objects or a part of one, or the dims of `apply_ufunc`."""
    cls: type = type(value)
    is_part = cls.__module__ in ("xarray.groupers", "xarray.core.groupby")
    is_signature = cls is private("apply_ufunc:_UFuncSignature")
    return is_part or is_signature or bool(holding_attributes(cls))
