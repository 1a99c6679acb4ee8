"""Putting the rows of the table in place in xarray."""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import xarray as xr

from xjax._arrays import JAX_TYPES
from xjax._errors import CONCRETIZATION_ERRORS, XjaxError, unsupported
from xjax._routing.duck import Duck, holds
from xjax._routing.neighbours import leave_to_others, other_ducks

Handler = Callable[..., Any]
Condition = Callable[[tuple[Any, ...], dict[str, Any]], Any]

# Where each of xarray's modules has lived, newest first.
_MODULES = {
    "apply_ufunc": ("computation.apply_ufunc", "core.computation"),
    "computation": ("computation.computation", "core.computation"),
    "concat": ("structure.concat", "core.concat"),
    "merge": ("structure.merge", "core.merge"),
    "plot": ("plot.accessor",),
    "rolling": ("computation.rolling", "core.rolling"),
    "weighted": ("computation.weighted", "core.weighted"),
}
_RESCUED = (*CONCRETIZATION_ERRORS, XjaxError)


def is_jax_data(value: Any) -> bool:
    """Whether `value` is a JAX array, lent or not."""
    return JAX_TYPES[type(value)] or type(value) is Duck


def any_operand(args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """The usual condition of a row: JAX data is somewhere in the arguments."""
    for arg in (*args, *options.values()) if options else args:
        cls = type(arg)
        if cls is xr.Variable:
            cls = type(arg._data)
            if JAX_TYPES[cls] or cls is Duck:
                return True
        elif cls not in _INERT and holds(arg, is_jax_data):
            return True
    return False


_INERT = {
    *(bool, int, float, str, slice, frozenset, set, type(None), type(...)),
    *(type(any_operand), type(len), xr.IndexVariable),
}


def own_data(args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """The cheapest condition: the Variable whose method is called holds JAX data."""
    cls = type(args[0]._data)
    return JAX_TYPES[cls] or cls is Duck


def on_failure(args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Marks a row that acts only after xarray's own code has asked a tracer for its value."""
    return False


def data_or_key(args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Marks the row that acts on JAX data, and on a JAX key that xarray has failed to use."""
    return any_operand(args, options)


class Row(NamedTuple):
    """One interception. The handler gets xarray's own function, then the call's arguments."""

    # "Class.method", or "module:name" or "module:Class.method".
    target: str
    handler: Handler
    when: Condition = any_operand
    # The public methods that must refuse JAX data if some xarray lacks the target.
    needed_by: tuple[str, ...] = ()
    # Whether to leave alone the other modules that have imported the function by name.
    local: bool = False


def _locate(target: str) -> tuple[Any, str] | None:
    module, _, path = target.rpartition(":")
    *classes, name = path.split(".")
    places = ("xarray." + each for each in _MODULES.get(module, ("core." + module,)))
    for place in places if module else ["xarray"]:
        try:
            owner = functools.reduce(getattr, classes, importlib.import_module(place))
        except (ImportError, AttributeError):
            continue
        if hasattr(owner, name):
            return owner, name
    return None


def lacking(operation: str, target: str) -> Exception:
    """The error for an operation that needs a name which this xarray does not have."""
    return unsupported(
        operation,
        f"xarray {xr.__version__} has no {target!r}, which xjax needs for it",
        "Upgrade xjax, or install an xarray that it supports.",
    )


@functools.cache
def private(target: str) -> Any:
    """One of xarray's private names, looked up only when an operation needs it."""
    found = _locate(target)
    if found is None:
        raise lacking("This operation", target)
    return getattr(*found)


def _routed(original: Any, row: Row) -> Any:
    handler, when = row.handler, row.when

    def routed(*args: Any, **options: Any) -> Any:
        if not when(args, options):
            return original(*args, **options)
        if others := other_ducks((*args, *options.values())):
            return leave_to_others(others, handler, original, args, options)
        return handler(original, *args, **options)

    def rescued(*args: Any, **options: Any) -> Any:
        try:
            return original(*args, **options)
        except _RESCUED:
            return handler(original, *args, **options)

    # `isel` and `sel` take microseconds and index each coord, so this one spares every step.
    def indexed(variable: Any, key: Any) -> Any:
        if not JAX_TYPES[type(variable._data)] and type(variable._data) is not Duck:
            try:
                return original(variable, key)
            except (IndexError, TypeError, ValueError, KeyError, AttributeError):
                if not holds(key, is_jax_data):
                    raise
        return handler(original, variable, key)

    special: dict[Any, Any] = {on_failure: rescued, data_or_key: indexed}
    return functools.wraps(original)(special.get(when, routed))


def _replace(owner: Any, name: str, row: Row) -> None:
    original = inspect.getattr_static(owner, name)
    routed = _routed(getattr(original, "fget", getattr(original, "__func__", original)), row)
    # pickle finds a function by these, and the original's may be those of a base class.
    is_method = isinstance(owner, type)
    routed.__module__ = owner.__module__ if is_method else owner.__name__
    routed.__name__, routed.__qualname__ = (
        name,
        f"{owner.__qualname__}.{name}" if is_method else name,
    )
    if isinstance(original, property):
        setattr(owner, name, original.getter(routed))
    elif isinstance(original, classmethod):
        setattr(owner, name, classmethod(routed))
    elif is_method or row.local:
        setattr(owner, name, routed)
    else:
        for module_name, module in list(sys.modules.items()):
            if module_name.partition(".")[0] == "xarray" and vars(module).get(name) is original:
                setattr(module, name, routed)


def _refusing(operation: str, target: str) -> Handler:
    def refuse(*args: Any, **options: Any) -> Any:
        raise lacking(operation, target)

    return refuse


def install(rows: Iterable[Row]) -> list[Row]:
    """Put `rows` in place, and return the ones whose target this xarray lacks."""
    missing = []
    for row in rows:
        found = _locate(row.target)
        if found is None:
            missing.append(row)
            install(Row(method, _refusing(method, row.target)) for method in row.needed_by)
        else:
            _replace(*found, row)
    return missing
