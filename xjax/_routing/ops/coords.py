"""What xarray would do with a coord's values, for coords that are traced.

xarray compares coords whenever objects meet, and builds an index on any that is named after its
dim. Neither can be done with a tracer. Most of these handlers run only after xarray's code has
failed on one, and run it again with an assumption that the manual lists.
"""

import contextvars
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import NoReturn

import xarray as xr

from xjax._base.context import setting
from xjax._base.errors import CONCRETIZATION_ERRORS, XjaxError, untraceable
from xjax._base.types import T
from xjax._boundary.walk import contains
from xjax._jax.tracing import is_tracer
from xjax._routing.conditions import any_operand
from xjax._routing.duck import from_ducks, to_ducks
from xjax._routing.patch import Function
from xjax._xarray.internals import private
from xjax._xarray.parts import data_of

_assumed_equal: contextvars.ContextVar[bool | None] = contextvars.ContextVar("equal", default=None)


def either_side(variable: xr.Variable, /, other: object, *args: object, **options: object) -> bool:
    """Whether either of two compared variables holds JAX data."""
    return any_operand(variable, other)


def equals(
    original: Function,
    variable: xr.Variable,
    /,
    other: object,
    equiv: Callable[..., bool] | None = None,
) -> bool:
    """`Variable.equals`, which would turn the error from a tracer into False."""
    other = getattr(other, "variable", other)
    if not isinstance(other, xr.Variable) or variable.dims != other.dims:
        return False
    if from_ducks(data_of(variable)) is from_ducks(data_of(other)):
        return True
    compare = equiv or private("duck_array_ops:array_equiv")
    try:
        return compare(to_ducks(variable.data), to_ducks(other.data))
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


def is_merging() -> bool:
    """Whether xarray is comparing coords for itself, and has had no plain answer."""
    return _assumed_equal.get() is not None


def assuming(equal: bool) -> Function:
    """A handler that runs xarray's function again, taking traced arrays as equal or not."""

    def retry(original: Callable[..., T], /, *args: object, **options: object) -> T:
        with setting(_assumed_equal, equal):
            return original(*args, **options)

    return retry


def to_index_variable(original: Callable[..., xr.Variable], variable: xr.Variable) -> xr.Variable:
    """A traced variable stays as it is: a pandas index cannot hold it."""
    return variable.to_base_variable() if is_traced(variable) else original(variable)


def is_traced(variable: xr.Variable, /) -> bool:
    """Whether a variable holds a tracer."""
    return is_tracer(from_ducks(data_of(variable)))


def refuse_index(original: Function, variable: xr.Variable) -> NoReturn:
    """`to_index`, which would go on asking `to_index_variable` for an index without end."""
    raise untraceable(
        f"Building an index along {', '.join(map(repr, variable.dims))}",
        "a traced array has no values yet",
        "Drop the traced coord with obj.drop_vars(name), or set the index outside jit.",
    )


def _traced_dim_coords(mapping: Mapping[Hashable, object]) -> dict[Hashable, xr.Variable]:
    def as_variable(name: Hashable, value: object) -> xr.Variable:
        # Given the name of its own dim, xarray would warn that it makes an index.
        if is_tracer(value) and value.ndim == 1:
            return xr.Variable((name,), value)
        has_dims = isinstance(value, tuple | xr.Variable | xr.DataArray)
        return xr.as_variable(value, None if has_dims else name)

    traced = {k: as_variable(k, v) for k, v in mapping.items() if contains(v, is_tracer)}
    return {k: v for k, v in traced.items() if v.dims == (k,) and is_tracer(data_of(v))}


def default_indexes(
    original: Callable[..., xr.Coordinates],
    coords: Mapping[Hashable, object],
    /,
    *args: object,
    **options: object,
) -> xr.Coordinates:
    """The constructors' coords, with no index for a traced one that is named after its dim."""
    traced = _traced_dim_coords(coords)
    result = original({k: v for k, v in coords.items() if k not in traced}, *args, **options)
    variables = {**dict.fromkeys(coords), **result.variables, **traced}
    return private("Coordinates._construct_direct")(variables, dict(result.xindexes))


def collect(
    original: Callable[..., T],
    mappings: Iterable[Mapping[Hashable, object]],
    /,
    indexes: Mapping[Hashable, xr.Index] | None = None,
) -> T:
    """The same for `assign_coords` and `merge`."""
    plain = (each for each in mappings if not isinstance(each, xr.Coordinates | xr.Dataset))
    traced = {name: None for each in plain for name in _traced_dim_coords(each)}
    return original(mappings, {**(indexes or {}), **traced})
