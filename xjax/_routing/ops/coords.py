"""What xarray would do with a coord's values, for coords that are traced.

xarray compares coords whenever objects meet, and builds an index on any that is named after its
dim. Neither can be done with a tracer. Most of these handlers run only after xarray's code has
failed on one. They run it again as if the coords were equal, and have the program check that.
"""

import contextvars
import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, NoReturn

import jax
import numpy as np
import xarray as xr

from xjax._base.context import setting
from xjax._base.errors import CONCRETIZATION_ERRORS, XjaxError, untraceable
from xjax._base.types import PyTree, T
from xjax._boundary.walk import contains, replace
from xjax._jax.tracing import is_tracer
from xjax._kernels.checks import VALUE, raise_if_any, raising_if_used
from xjax._routing.conditions import any_operand
from xjax._routing.duck import from_ducks, to_ducks
from xjax._routing.patch import Function
from xjax._xarray.internals import private
from xjax._xarray.parts import data_of

# In a traced coord's encoding: the traced indexers that have picked it, by `indexing.source_of`.
PICKED_BY = "xjax_picked_by"


class _Assumption(NamedTuple):
    """What `equals` is to say of traced variables, and what it has said that of."""

    are_equal: bool
    # For each comparison: where the two differ, and the values of one of them.
    differences: list[tuple[jax.Array, jax.Array]]


_assumption = contextvars.ContextVar[_Assumption | None]("assumption", default=None)


def where_unequal(
    left: PyTree, right: PyTree, *, skips_gaps: bool = False
) -> tuple[jax.Array, jax.Array]:
    """The cells in which two arrays differ, one of which is traced; and the values of that one."""
    pair = to_ducks(left), to_ducks(right)
    gaps = [np.isnan(each) for each in pair]
    agree = (pair[0] == pair[1]) | (gaps[0] | gaps[1] if skips_gaps else gaps[0] & gaps[1])
    return from_ducks(~agree), next(filter(is_tracer, from_ducks(pair)))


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
        if (assumed := _assumption.get()) is not None:
            if assumed.are_equal:
                skips_gaps = equiv is private("duck_array_ops:array_notnull_equiv")
                found = where_unequal(variable.data, other.data, skips_gaps=skips_gaps)
                assumed.differences.append(found)
            return assumed.are_equal
        # Not a TypeError, which xarray's callers would turn into False too.
        raise XjaxError(
            "equals and identical cannot run under jit: the answer would depend on traced values.\n"
            "Use (a == b).all() for a traced answer, or compare before jit."
        ) from None
    except (TypeError, AttributeError):
        return False


def is_merging() -> bool:
    """Whether xarray is comparing coords for itself, and has had no plain answer."""
    return _assumption.get() is not None


def keeping_both(original: Callable[..., T], /, *args: object, **options: object) -> T:
    """What `concat` joins. Traced variables count as different, so that no values are lost."""
    with setting(_assumption, _Assumption(False, [])):
        return original(*args, **options)


def check_consistent(original: Function, /, *args: object, **options: object) -> None:
    """xarray's check that an indexer, or what is assigned, has the labels of the cells."""
    with setting(_assumption, assumed := _Assumption(True, [])):
        original(*args, **options)
    message = (
        f"A dimension coordinate conflicts between the indexed and indexing objects at {VALUE}"
    )
    for is_wrong, values in assumed.differences:
        raise_if_any(is_wrong, IndexError(message), values)


def _were_picked_apart(variables: Sequence[xr.Variable]) -> bool:
    """Whether coords have been picked by different keys, as in `a.isel(x=i) - a.isel(x=j)`."""
    keys = {each.encoding.get(PICKED_BY) for each in variables}
    return len(keys) > 1 and (None not in keys or not variables[0].ndim)


def unique_variable(
    original: Callable[..., T],
    /,
    name: Hashable,
    variables: Sequence[xr.Variable],
    compat: object = "broadcast_equals",
    equals: bool | None = None,
) -> T:
    """The one variable that several of a name become, when objects are merged or meet.

    With "minimal", as in arithmetic, xarray drops a coord that is in conflict, and a trace cannot
    know if it is. So it is kept, and a conflict raises only if the program goes on to use it.
    """
    may_drop = compat == "minimal" and not any(name in each.dims for each in variables)
    if may_drop and _were_picked_apart(variables):
        raise xr.MergeError
    with setting(_assumption, assumed := _Assumption(True, [])):
        result = original(name, variables, compat, equals)
    conflict = (
        f"conflicting values for variable {name!r} on objects to be combined, such as {VALUE}"
    )
    if not may_drop:
        for is_wrong, values in assumed.differences:
            fix = "You can skip this check by specifying compat='override'."
            raise_if_any(is_wrong, xr.MergeError(f"{conflict}. {fix}"), values)
        return result
    fix = f"Drop it from one of them, with obj.drop_vars({name!r})."
    error = untraceable("Dropping a coord", f"there are {conflict}", fix)
    for is_wrong, values in assumed.differences:
        if contains(result, is_tracer):
            result = replace(
                result,
                is_tracer,
                functools.partial(raising_if_used, is_wrong=is_wrong, error=error),
            )
        else:
            raise_if_any(is_wrong, error, values)
    return result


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
