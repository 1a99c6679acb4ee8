"""Which of an object's variables are leaves, and what they hold."""

import dataclasses
from collections.abc import Callable, Hashable

import numpy as np
import xarray as xr

from xjax._base import hook
from xjax._base.types import LabelledT, PyTree
from xjax._boundary.loading import loaded
from xjax._boundary.placeholder import Placeholder
from xjax._jax.arrays import as_host, is_jax, is_lazy, is_numeric
from xjax._xarray.parts import Parts, assemble_like, attrs_of, data_of, disassemble, encoding_of

# In its encoding, this marks a coord that is a leaf though it now holds NumPy data, as after
# `jax.device_get`.
TRACED = "xjax_traced"
# This marks the variables of a template that is built from stored labels. Those have no encoding
# and no order of dims, so the template's treedef matches any.
STORED = "xjax_stored"


@dataclasses.dataclass
class Emulation:
    """What `xjax.compat` asks of the core, for the whole process."""

    # Attrs that mark a coord as TRACED does. They survive more operations, but users see them.
    traced_attrs: frozenset[str] = frozenset()
    # Whether a Dataset's variables are sorted by name as it enters or leaves a transform.
    sorts_variables: bool = False


EMULATION = Emulation()


def as_transformed(parts: Parts) -> Parts:
    """`parts` in the order that a transform gives them, which is their own unless emulating."""
    if not EMULATION.sorts_variables or parts.kind is not xr.Dataset:
        return parts
    data = sorted(parts.data_vars(), key=lambda item: _name_order(item[0]))
    return parts._replace(variables=dict(data) | dict(parts.coords()), dim_order=())


def _name_order(name: Hashable) -> tuple[int, float | str]:
    """A key that sorts names of any types: numbers by value, then the rest as text."""
    return (0, name) if isinstance(name, int | float) else (1, str(name))


def raw_leaf(variable: xr.Variable) -> PyTree:
    """What `variable` holds, without loading it. A placeholder gives its leaf."""
    data = data_of(variable)
    hook.active.before_reading(data)
    return data.leaf if isinstance(data, Placeholder) else data


def is_traced_coord(variable: xr.Variable) -> bool:
    """Whether this coord, which has no index, is a leaf."""
    data, attrs, encoding = data_of(variable), attrs_of(variable), encoding_of(variable)
    return (
        is_jax(data)
        or isinstance(data, Placeholder)
        or bool(encoding and encoding.get(TRACED))
        or bool(attrs and not EMULATION.traced_attrs.isdisjoint(attrs))
    )


def is_leaf_variable(parts: Parts, name: Hashable) -> bool:
    """Whether a variable is numeric data or a traced coord. This does not load it."""
    variable = parts.variables[name]
    if name in parts.indexes or (name in parts.coord_names and not is_traced_coord(variable)):
        return False
    return is_jax(data_of(variable)) or is_numeric(variable.dtype)


def host_values(variable: xr.Variable) -> np.ndarray:
    """The values of a variable as an array, read from its file or computed if need be."""
    data = data_of(variable)
    return loaded(data) if is_lazy(data) else as_host(data, "a variable")


def map_variables(
    obj: LabelledT, change: Callable[[Parts, Hashable], xr.Variable | None]
) -> LabelledT:
    """A copy of `obj` in which `change` replaces variables. None leaves one as it is."""
    parts, variables = disassemble(obj), {}
    for name, variable in parts.variables.items():
        changed = change(parts, name)
        variables[name] = variable.copy(deep=False) if changed is None else changed
    return assemble_like(obj, parts._replace(variables=variables))
