"""The type aliases that several packages share."""

from collections.abc import Hashable, Iterable
from typing import Any, ParamSpec, Protocol, TypeAlias, TypeVar

import jax
import numpy as np
import xarray as xr

T = TypeVar("T")
# The parameters and the result of a function that is transformed.
P = ParamSpec("P")
R = TypeVar("R")

# What a scan carries, and what each of its steps gives.
Carry = TypeVar("Carry")
Y = TypeVar("Y")

# An array of numbers, on the host or on JAX.
Values = jax.Array | np.ndarray
Dims = tuple[Hashable, ...]
Attrs = dict[Hashable, object]
Labelled = xr.Variable | xr.DataArray | xr.Dataset
LabelledT = TypeVar("LabelledT", bound=Labelled)
DataWithCoords = xr.DataArray | xr.Dataset
# Python's types cannot describe a pytree, so this says at least that one is meant.
PyTree: TypeAlias = Any
# An argument that gives one name or several.
Names = Hashable | Iterable[Hashable]


class Shaped(Protocol):
    """Whatever a Variable may hold: an array of any library, or a wrapper of a file or an index."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def ndim(self) -> int: ...
    @property
    def dtype(self) -> np.dtype: ...


def as_names(names: Names) -> tuple[Hashable, ...]:
    """One name, or several, as a tuple."""
    return tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)
