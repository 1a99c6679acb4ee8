"""One view of Variable, DataArray and Dataset: named variables, some of them coords."""

import enum
from collections.abc import Hashable, Iterator, Mapping, Set
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xjax._arrays import is_jax, is_numeric
from xjax._pytree.placeholder import Placeholder


class _Own(enum.Enum):
    DATA = "data"

    def __repr__(self) -> str:
        return "<data>"


# The name under which a DataArray or Variable lists its own values.
DATA = _Own.DATA

# Marks a coord that is a leaf though it now holds NumPy data, as after `jax.device_get`.
TRACED = "xjax_traced"
# Attrs that do the same. They survive more operations than encoding does, but users see them.
TRACED_ATTRS: set[str] = set()

LABELLED = (xr.DataArray, xr.Dataset, xr.Variable)


class Parts(NamedTuple):
    """An xarray object taken apart. The containers may be the object's own: do not edit them."""

    kind: type
    name: Hashable
    attrs: dict[Hashable, Any] | None
    variables: dict[Hashable, xr.Variable]
    coord_names: Set[Hashable]
    indexes: Mapping[Hashable, xr.Index]

    def data_vars(self) -> Iterator[tuple[Hashable, xr.Variable]]:
        """The variables that are not coords."""
        return ((k, v) for k, v in self.variables.items() if k not in self.coord_names)

    def coords(self) -> Iterator[tuple[Hashable, xr.Variable]]:
        """The variables that are coords."""
        return ((k, v) for k, v in self.variables.items() if k in self.coord_names)

    def having(self, variables: dict[Hashable, xr.Variable]) -> "Parts":
        """These parts with other variables, less the indexes of those that went away."""
        return self._replace(
            variables=variables,
            coord_names={name for name in self.coord_names if name in variables},
            indexes={name: index for name, index in self.indexes.items() if name in variables},
        )

    def title(self, name: Hashable) -> str:
        """How a message names one of the variables."""
        if name is not DATA:
            return repr(name)
        return "the array" if self.name is None else repr(self.name)


def disassemble(obj: Any) -> Parts:
    """The parts of a Variable, DataArray or Dataset."""
    if isinstance(obj, xr.Dataset):
        return Parts(xr.Dataset, None, obj._attrs, obj._variables, obj._coord_names, obj._indexes)
    if isinstance(obj, xr.DataArray):
        variables = {DATA: obj._variable, **obj._coords}
        return Parts(xr.DataArray, obj._name, None, variables, obj._coords.keys(), obj._indexes)
    return Parts(xr.Variable, None, None, {DATA: obj}, frozenset(), {})


def assemble(parts: Parts, sizes: dict[Hashable, int] | None = None) -> Any:
    """The object made of `parts`, built without xarray's slow validating constructors."""
    kind, name, attrs, variables, coord_names, indexes = parts
    if kind is xr.Dataset:
        return xr.Dataset._construct_direct(
            variables, set(coord_names), sizes, attrs and dict(attrs), dict(indexes)
        )
    if kind is xr.DataArray:
        coords = dict(variables)
        return xr.DataArray._construct_direct(coords.pop(DATA), coords, name, dict(indexes))
    return variables[DATA]


def new_variable(dims: tuple[Hashable, ...], data: Any, attrs: Any = None) -> xr.Variable:
    """A Variable that holds exactly `data`."""
    variable = object.__new__(xr.Variable)
    variable._dims, variable._data = dims, data
    variable._attrs, variable._encoding = dict(attrs) if attrs else None, None
    return variable


def stored(variable: xr.Variable) -> Any:
    """What `variable` holds, without loading it. A placeholder gives its leaf."""
    data = variable._data
    return data.leaf if isinstance(data, Placeholder) else data


def is_traced_coord(variable: xr.Variable) -> bool:
    """Whether this non-index coord is a leaf."""
    return (
        is_jax(variable._data)
        or isinstance(variable._data, Placeholder)
        or bool(variable._encoding and variable._encoding.get(TRACED))
        or bool(variable._attrs and not TRACED_ATTRS.isdisjoint(variable._attrs))
    )


def carries_numbers(parts: Parts, name: Hashable) -> bool:
    """Whether a variable is numeric data or a traced coord. This does not load it."""
    variable = parts.variables[name]
    if name in parts.indexes or (name in parts.coord_names and not is_traced_coord(variable)):
        return False
    return is_jax(variable._data) or is_numeric(variable.dtype)


def host_values(variable: xr.Variable) -> np.ndarray:
    """The values of a variable as an array, read from its file or computed if need be."""
    return np.asarray(variable._data)
