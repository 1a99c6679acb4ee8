"""Moving the data of xarray objects to JAX and back."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import jax
import numpy as np
import xarray as xr

from xjax._arrays import (
    OTHER_DUCK_TYPES,
    canonical,
    is_float,
    is_jax,
    is_numeric,
    is_tracer,
    seen_as,
    to_device,
    to_host,
)
from xjax._errors import UnsupportedError
from xjax._pytree.frozen import LARGE, freeze_array
from xjax._pytree.objects import is_xarray, map_objects
from xjax._xarray.datatree import DATATREE
from xjax._xarray.parts import (
    TRACED,
    Parts,
    assemble,
    carries_numbers,
    disassemble,
    host_values,
    stored,
)

T = TypeVar("T")


def with_data(variable: xr.Variable, data: Any) -> xr.Variable:
    """A plain Variable like this one, with other data."""
    return xr.Variable(variable.dims, data, variable._attrs, variable._encoding)


def map_variables(obj: Any, change: Callable[[Parts, Hashable], xr.Variable | None]) -> Any:
    """A copy of `obj` in which `change` replaces variables. None leaves one as it is."""
    parts = disassemble(obj)
    variables = {}
    for name, variable in parts.variables.items():
        changed = change(parts, name)
        variables[name] = variable.copy(deep=False) if changed is None else changed
    result = assemble(parts._replace(variables=variables))
    if isinstance(obj, xr.Dataset):
        result.encoding = obj.encoding
    return result


def to_jax(obj: T, dtype: Any = None) -> T:
    """Put the numeric data of an xarray object, or of any pytree, on JAX's default device.

    Coords, and variables that JAX cannot hold (text, dates), stay on the host. `dtype` casts
    floats only. Integers that do not fit JAX's 32 bits raise an error.

    >>> to_jax(xr.DataArray([1.0, 2.0], dims="x"), dtype="bfloat16").data
    Array([1, 2], dtype=bfloat16)
    """
    if dtype is not None and not is_float(jax.numpy.dtype(dtype)):
        raise ValueError(f"dtype casts floats only, so it must be a float dtype, not {dtype!r}.")

    def move(values: Any, what: str, cast: bool = True) -> jax.Array:
        if cast and dtype is not None and is_float(values.dtype):
            values = values.astype(canonical(jax.numpy.dtype(dtype)))
        return to_device(values, what)

    def change(parts: Parts, name: Hashable) -> xr.Variable | None:
        variable = parts.variables[name]
        if OTHER_DUCK_TYPES[type(variable._data)] and not jax.tree_util.all_leaves(
            [variable._data]
        ):
            return with_data(variable, to_jax(variable._data, dtype))  # a pytree, such as unxt's
        if carries_numbers(parts, name):
            values = variable.data if is_jax(stored(variable)) else host_values(variable)
            return with_data(
                variable, move(values, parts.title(name), name not in parts.coord_names)
            )
        if name not in parts.indexes and variable.nbytes > LARGE and is_numeric(variable.dtype):
            # A read-only coord need not be checked for edits on each jitted call.
            return with_data(variable, freeze_array(host_values(variable)).value)
        return None

    def other(leaf: Any) -> Any:
        is_array = is_jax(leaf) or isinstance(leaf, np.ndarray | np.generic)
        return move(leaf, "the array") if is_array and is_numeric(leaf.dtype) else leaf

    return map_objects(lambda each: map_variables(each, change), obj, other)


def _fetch(values: Any) -> Any:
    if is_tracer(values):
        raise UnsupportedError(
            "xjax.to_numpy cannot run under jit: a traced array has no values yet.\n"
            "Call it on the result, or use xjax.callback(f, obj, like=...) to run NumPy inside."
        )
    return np.array(to_host(values)) if is_jax(values) else values


def to_numpy(obj: T) -> T:
    """Copy the JAX data of an xarray object, or of any pytree, into NumPy arrays.

    Traced coords become ordinary ones, with an index if they are named after their dim. In xarray
    objects bfloat16 becomes float32, which holds it exactly, since NumPy computes badly with it.
    """

    def change(parts: Parts, name: Hashable) -> xr.Variable | None:
        variable = parts.variables[name]
        if not carries_numbers(parts, name):
            return None
        values = _fetch(variable._data)
        if isinstance(values, np.ndarray):
            values = values.astype(seen_as(values.dtype), copy=False)
        moved = with_data(variable, values)
        moved.encoding.pop(TRACED, None)
        return moved

    def move(each: Any) -> Any:
        parts, moved = disassemble(each), map_variables(each, change)
        for name, variable in parts.coords():
            if variable.dims == (name,) and carries_numbers(parts, name):
                moved = moved.set_xindex(name)
        return moved

    return map_objects(move, obj, _fetch)


def unwrap(obj: Any) -> Any:
    """The raw array of a DataArray or Variable, without a copy; for a Dataset, a dict of them.

    Other pytrees are unwrapped throughout. A DataTree gives a dict of such dicts, by path.

    >>> unwrap(xr.Dataset({"t": ("x", jax.numpy.ones(2))}))
    {'t': Array([1., 1.], dtype=float32)}
    """

    def raw(variable: xr.Variable) -> Any:
        held = stored(variable)
        return variable.data if held is variable._data else held

    def one(each: Any) -> Any:
        if isinstance(each, xr.DataArray | xr.Variable):
            return raw(each.variable if isinstance(each, xr.DataArray) else each)
        if isinstance(each, xr.Dataset):
            return {name: raw(variable) for name, variable in disassemble(each).data_vars()}
        if isinstance(each, DATATREE):
            return {node.path: one(node.to_dataset()) for node in each.subtree}  # type: ignore[attr-defined]
        return each

    return jax.tree.map(one, obj, is_leaf=is_xarray)
