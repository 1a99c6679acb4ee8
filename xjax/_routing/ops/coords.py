"""What xarray would do with a coord's values, for coords that are traced."""

import contextvars
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import xarray as xr

from xjax._arrays import is_tracer
from xjax._errors import CONCRETIZATION_ERRORS, XjaxError
from xjax._routing.duck import holds, lend, take_back
from xjax._routing.patch import any_operand, private

Function = Callable[..., Any]

_assumed_equal: contextvars.ContextVar[bool | None] = contextvars.ContextVar("equal", default=None)


def either_side(args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Whether either of two compared variables holds JAX data."""
    return any_operand(args[:2], {})


def equals(original: Function, variable: Any, other: Any, equiv: Any = None) -> Any:
    """`Variable.equals`, which would turn the error from a tracer into False."""
    other = getattr(other, "variable", other)
    if not isinstance(other, xr.Variable) or variable.dims != other.dims:
        return False
    if take_back(variable._data) is take_back(other._data):
        return True
    try:
        return (equiv or private("duck_array_ops:array_equiv"))(
            lend(variable.data), lend(other.data)
        )
    except CONCRETIZATION_ERRORS:
        if (assumed := _assumed_equal.get()) is not None:
            return assumed
        # Not a TypeError, which xarray's callers would turn into False too.
        raise XjaxError(
            "equals and identical cannot run under jit: the answer would depend on traced values.\n"
            "Use (a == b).all() for a traced answer, or compare before jit."
        ) from None
    except (TypeError, AttributeError):
        return False


def assuming(equal: bool) -> Function:
    """A handler that runs xarray's function again, taking traced arrays as equal or not."""

    def retry(original: Function, *args: Any, **options: Any) -> Any:
        token = _assumed_equal.set(equal)
        try:
            return original(*args, **options)
        finally:
            _assumed_equal.reset(token)

    return retry


def to_index_variable(original: Function, variable: xr.Variable) -> xr.Variable:
    """A traced variable stays as it is: a pandas index cannot hold it."""
    return (
        variable.to_base_variable() if is_tracer(take_back(variable._data)) else original(variable)
    )


def _traced_dim_coords(mapping: Mapping[Hashable, Any]) -> dict[Hashable, xr.Variable]:
    traced = {k: xr.as_variable(v, k) for k, v in mapping.items() if holds(v, is_tracer)}
    return {k: v for k, v in traced.items() if v.dims == (k,) and is_tracer(v._data)}


def default_indexes(original: Function, coords: Any, *args: Any, **options: Any) -> Any:
    """The constructors' coords, with no index for a traced one that is named after its dim."""
    traced = _traced_dim_coords(coords)
    result = original({k: v for k, v in coords.items() if k not in traced}, *args, **options)
    variables = {**dict.fromkeys(coords), **result.variables, **traced}
    return xr.Coordinates._construct_direct(variables, dict(result.xindexes))


def collect(original: Function, mappings: Any, indexes: Any = None) -> Any:
    """The same for `assign_coords` and `merge`."""
    plain = (each for each in mappings if not isinstance(each, xr.Coordinates | xr.Dataset))
    traced = {name: None for each in plain for name in _traced_dim_coords(each)}
    return original(mappings, {**(indexes or {}), **traced})
