"""Handlers that also work on explicit mesh axes. `_mesh/explicit.py` says how."""

import operator

import xarray as xr

from xjax._boundary.walk import has_explicit_mesh, jax_arrays, map_arrays
from xjax._mesh.explicit import explicit_mesh, on_automatic_axes
from xjax._routing.ops import flox
from xjax._routing.origins import origin
from xjax._routing.patch import Function
from xjax._xarray.parts import data_of, set_data


def is_users_function(value: object) -> bool:
    """Whether `value` is a function, but not one that xarray computes with."""
    if not callable(value) or isinstance(value, type):
        return False
    return origin(value) == "other" and not flox.is_reduction(getattr(value, "func", value))


def sharded(handler: Function) -> Function:
    """The handler, with results that are sharded by the names of their dims.

    A function of the user's is left to JAX's own rules, since it may close over sharded arrays.
    """
    on_explicit_axes = on_automatic_axes(map_arrays, handler)

    def choose(original: Function, /, *args: object, **options: object) -> object:
        is_ours = has_explicit_mesh(*args, **options) and not any(
            map(is_users_function, (*args, *options.values()))
        )
        return (on_explicit_axes if is_ours else handler)(original, *args, **options)

    return choose


def sharded_in_place(handler: Function) -> Function:
    """The same for a handler that gives its Variable new data."""

    @sharded
    def changed(original: Function, variable: xr.Variable, /, *args: object) -> object:
        return variable, handler(original, variable, *args) is None

    def change(original: Function, variable: xr.Variable, /, *args: object) -> xr.Variable | None:
        twin, gives_none = changed(original, variable, *args)  # type: ignore[misc]
        set_data(variable, data_of(twin))  # type: ignore[has-type]
        return None if gives_none else variable  # type: ignore[has-type]

    return change


def has_explicit_axes(*args: object, **options: object) -> bool:
    """The condition for a row that only gives xarray's own code automatic axes."""
    arrays = jax_arrays((*args, *options.values()))
    return bool(arrays) and explicit_mesh(arrays) is not None


original_on_auto_axes = sharded(operator.call)
