"""When a row of the table acts. Each condition gets the arguments of the call that it judges.

They run on every intercepted call, NumPy's included, so they look at types and never at values.
"""

import types

import xarray as xr

from xjax._boundary.walk import contains
from xjax._jax.arrays import JAX_TYPES
from xjax._routing.duck import Duck
from xjax._xarray.parts import data_of, own_data

# Arguments that cannot hold an array, and so need no search.
_INERT = frozenset(
    {bool, int, float, str, slice, frozenset, set, types.NoneType, types.EllipsisType}
    | {types.FunctionType, types.BuiltinFunctionType, xr.IndexVariable}
)


def is_jax_data(value: object) -> bool:
    """Whether `value` is a JAX array, bare or in a Duck."""
    return JAX_TYPES[type(value)] or type(value) is Duck


def any_operand(*args: object, **options: object) -> bool:
    """The usual condition: JAX data is somewhere in the arguments."""
    for arg in (*args, *options.values()) if options else args:
        if type(arg) is xr.Variable:
            cls = type(data_of(arg))
            if JAX_TYPES[cls] or cls is Duck:
                return True
        elif type(arg) not in _INERT and contains(arg, is_jax_data):
            return True
    return False


def later_operand(first: object, /, *args: object, **options: object) -> bool:
    """JAX data is in an argument after the first."""
    return any_operand(*args, **options)


def own_array(variable: xr.Variable, /, *args: object, **options: object) -> bool:
    """The cheapest condition: the Variable whose method is called holds JAX data."""
    cls = type(data_of(variable))
    return JAX_TYPES[cls] or cls is Duck


def own_values(array: xr.DataArray, /, *args: object, **options: object) -> bool:
    """The same for a DataArray, whatever its coords hold."""
    return is_jax_data(own_data(array))


def either_operand(
    variable: xr.Variable, other: object, /, *args: object, **options: object
) -> bool:
    """A Variable, or the other operand of its operator, holds JAX data."""
    left = type(data_of(variable))
    right = type(data_of(other) if type(other) is xr.Variable else other)
    return JAX_TYPES[left] or JAX_TYPES[right] or left is Duck or right is Duck


def always(*args: object, **options: object) -> bool:
    """For a handler that must look for itself, since looking would use an iterator up."""
    return True
