"""Moving the data of xarray objects to JAX and back."""

from collections.abc import Hashable

import jax
import numpy as np
import xarray as xr
from jax.typing import DTypeLike

from xjax._base.errors import UnsupportedError
from xjax._base.types import Labelled, PyTree, T, Values
from xjax._boundary.frozen import LARGE, freeze_array
from xjax._boundary.loading import read_together
from xjax._boundary.objects import is_xarray, map_objects
from xjax._boundary.variables import TRACED, host_values, is_leaf_variable, map_variables, raw_leaf
from xjax._jax.arrays import (
    OTHER_DUCK_TYPES,
    Dynamic,
    canonical,
    is_float,
    is_jax,
    is_numeric,
    numpy_dtype_for,
    to_device,
    to_host,
)
from xjax._jax.tracing import is_tracer
from xjax._xarray.features import DATATREE
from xjax._xarray.parts import Parts, data_of, disassemble, with_data


def read_only_if_large(parts: Parts, name: Hashable) -> xr.Variable | None:
    """A static variable that need not be checked for edits on each jitted call, if that pays."""
    variable = parts.variables[name]
    if name in parts.indexes or isinstance(data_of(variable), Dynamic):
        return None
    if variable.nbytes > LARGE and is_numeric(variable.dtype):
        return with_data(variable, freeze_array(host_values(variable)).value)
    return None


def to_jax(obj: T, dtype: DTypeLike | None = None) -> T:
    """Put the numeric data of an xarray object, or of any pytree, on JAX's default device.

    Args:
        obj: What to move. Coords, and variables that JAX cannot hold (text, dates), stay on the
            host. Integers that do not fit JAX's 32 bits, and arrays with units, raise an error.
        dtype: A dtype for the floats, such as "bfloat16". Other data is not cast.

    Returns:
        A copy of `obj` that holds JAX arrays.

    Examples:
        >>> to_jax(xr.DataArray([1.0, 2.0], dims="x"), dtype="bfloat16").data
        Array([1, 2], dtype=bfloat16)
    """
    if dtype is not None and not is_float(jax.numpy.dtype(dtype)):
        raise ValueError(f"dtype casts floats only, so it must be a float dtype, not {dtype!r}.")

    def move(values: Values, what: str, cast: bool = True) -> jax.Array:
        if cast and dtype is not None and is_float(values.dtype):
            values = values.astype(canonical(jax.numpy.dtype(dtype)))
        return to_device(values, what)

    def change(parts: Parts, name: Hashable) -> xr.Variable | None:
        variable = parts.variables[name]
        if OTHER_DUCK_TYPES[type(data_of(variable))] and not jax.tree_util.all_leaves(
            [data_of(variable)]
        ):
            return with_data(variable, to_jax(data_of(variable), dtype))  # a pytree, such as unxt's
        if is_leaf_variable(parts, name):
            is_at_hand = is_jax(raw_leaf(variable)) or isinstance(raw_leaf(variable), Dynamic)
            values = variable.data if is_at_hand else host_values(variable)
            return with_data(
                variable, move(values, parts.title(name), name not in parts.coord_names)
            )
        return read_only_if_large(parts, name)

    def other(leaf: PyTree) -> PyTree:
        is_array = is_jax(leaf) or isinstance(leaf, np.ndarray | np.generic)
        return move(leaf, "the array") if is_array and is_numeric(leaf.dtype) else leaf

    _kept = read_together(obj)
    return map_objects(lambda each: map_variables(each, change), obj, other)


def _fetch(values: PyTree) -> PyTree:
    if is_tracer(values):
        raise UnsupportedError(
            "xjax.to_numpy cannot run under jit: a traced array has no values yet.\n"
            "Call it on the result, or use xjax.callback(f, obj) to run NumPy inside."
        )
    return np.array(to_host(values)) if is_jax(values) else values


def to_numpy(obj: T) -> T:
    """Copy the JAX data of an xarray object, or of any pytree, into NumPy arrays.

    Args:
        obj: What to copy. If other processes hold parts of it, they must all make this call, and
            each gets the whole.

    Returns:
        A copy of `obj` on the host. Traced coords become ordinary ones, with an index if they are
        named after their dim. In xarray objects bfloat16 becomes float32, which holds it exactly,
        since NumPy computes badly with it.

    Examples:
        >>> to_numpy(xr.DataArray(jax.numpy.ones(2), dims="x")).data
        array([1., 1.], dtype=float32)
    """

    def change(parts: Parts, name: Hashable) -> xr.Variable | None:
        variable = parts.variables[name]
        if not is_leaf_variable(parts, name):
            return None
        values = _fetch(data_of(variable))
        if isinstance(values, np.ndarray):
            values = values.astype(numpy_dtype_for(values.dtype), copy=False)
        moved = with_data(variable, values)
        moved.encoding.pop(TRACED, None)
        return moved

    def move(each: Labelled) -> Labelled:
        parts, moved = disassemble(each), map_variables(each, change)
        for name, variable in parts.coords():
            if variable.dims == (name,) and is_leaf_variable(parts, name):
                assert not isinstance(moved, xr.Variable)
                moved = moved.set_xindex([name])
        return moved

    return map_objects(move, obj, _fetch)


def unwrap(obj: PyTree) -> PyTree:
    """The raw array of a DataArray or Variable, without a copy; for a Dataset, a dict of them.

    Args:
        obj: An xarray object, or any pytree of them.

    Returns:
        The same tree with raw arrays in it. A DataTree gives a dict of such dicts, by path.

    Examples:
        >>> unwrap(xr.Dataset({"t": ("x", jax.numpy.ones(2))}))
        {'t': Array([1., 1.], dtype=float32)}
    """

    def raw(variable: xr.Variable) -> PyTree:
        held = raw_leaf(variable)
        return variable.data if held is data_of(variable) else held

    def one(each: PyTree) -> PyTree:
        if isinstance(each, xr.DataArray | xr.Variable):
            return raw(each.variable if isinstance(each, xr.DataArray) else each)
        if isinstance(each, xr.Dataset):
            return {name: raw(variable) for name, variable in disassemble(each).data_vars()}
        if isinstance(each, DATATREE):
            return {node.path: one(node.to_dataset()) for node in each.subtree}
        return each

    return jax.tree.map(one, obj, is_leaf=is_xarray)
