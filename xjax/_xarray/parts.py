"""One view of Variable, DataArray and Dataset: named variables, some of them coords."""

import dataclasses
import enum
from collections.abc import Hashable, Iterable, Iterator, Mapping, Set
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xjax._arrays import as_host, is_jax, is_numeric
from xjax._pytree.placeholder import Placeholder


class _Own(enum.Enum):
    DATA = "data"

    def __repr__(self) -> str:
        return "<data>"


# The name under which a DataArray or Variable lists its own values.
DATA = _Own.DATA

# Marks a coord that is a leaf though it now holds NumPy data, as after `jax.device_get`.
TRACED = "xjax_traced"


@dataclasses.dataclass
class Emulation:
    """What `xjax.compat` asks of the core, for the whole process."""

    # Attrs that mark a coord as TRACED does. They survive more operations, but users see them.
    traced_attrs: frozenset[str] = frozenset()
    # Whether a Dataset's variables are sorted by name as it enters or leaves a transform.
    sorts_variables: bool = False


EMULATION = Emulation()

LABELLED = (xr.DataArray, xr.Dataset, xr.Variable)


class Parts(NamedTuple):
    """An xarray object taken apart. The containers may be the object's own: do not edit them."""

    kind: type
    name: Hashable
    attrs: dict[Hashable, Any] | None
    variables: dict[Hashable, xr.Variable]
    coord_names: Set[Hashable]
    indexes: Mapping[Hashable, xr.Index]
    # A Dataset's dims in its own order, which need not be that of its variables.
    dim_order: Iterable[Hashable] = ()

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
        return Parts(
            xr.Dataset, None, obj._attrs, obj._variables, obj._coord_names, obj._indexes, obj._dims
        )
    if isinstance(obj, xr.DataArray):
        variables = {DATA: obj._variable, **obj._coords}
        return Parts(xr.DataArray, obj._name, None, variables, obj._coords.keys(), obj._indexes)
    return Parts(xr.Variable, None, None, {DATA: obj}, frozenset(), {})


def as_transformed(parts: Parts) -> Parts:
    """`parts` in the order that a transform gives them, which is their own unless emulating."""
    if not EMULATION.sorts_variables or parts.kind is not xr.Dataset:
        return parts
    data = sorted(parts.data_vars(), key=lambda item: _name_order(item[0]))
    return parts._replace(variables=dict(data) | dict(parts.coords()), dim_order=())


def _name_order(name: Hashable) -> tuple[int, float | str]:
    """A key that sorts names of any types: numbers by value, then the rest as text."""
    return (0, name) if isinstance(name, int | float) else (1, str(name))


def assemble(parts: Parts, sizes: dict[Hashable, int] | None = None) -> Any:
    """The object made of `parts`, built without xarray's slow validating constructors."""
    kind, name, attrs, variables, coord_names, indexes, dim_order = parts
    if kind is xr.Dataset:
        dataset = xr.Dataset._construct_direct(
            variables, set(coord_names), sizes, attrs and dict(attrs), dict(indexes)
        )
        if dim_order:
            found = dataset._dims
            dataset._dims = {dim: found[dim] for dim in dim_order if dim in found} | found
        return dataset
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
        or bool(variable._attrs and not EMULATION.traced_attrs.isdisjoint(variable._attrs))
    )


def carries_numbers(parts: Parts, name: Hashable) -> bool:
    """Whether a variable is numeric data or a traced coord. This does not load it."""
    variable = parts.variables[name]
    if name in parts.indexes or (name in parts.coord_names and not is_traced_coord(variable)):
        return False
    return is_jax(variable._data) or is_numeric(variable.dtype)


def host_values(variable: xr.Variable) -> np.ndarray:
    """The values of a variable as an array, read from its file or computed if need be."""
    return as_host(variable._data, "a variable")
