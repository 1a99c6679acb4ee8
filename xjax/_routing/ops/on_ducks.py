"""Handlers that let xarray's own code do the work, on Ducks.

Left to itself, that code would hand a tracer to NumPy, or take bfloat16 for an object. Given Ducks,
it calls NumPy's functions as usual, and they run on JAX.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax.typing import DTypeLike

from xjax._base.types import T
from xjax._boundary.walk import on_any_axes, replace
from xjax._jax.arrays import is_jax, is_lazy, is_numeric, to_device, zeros
from xjax._kernels.floats import is_half
from xjax._kernels.framework.stencils import with_stored_cotangent
from xjax._routing.conditions import any_operand, is_jax_data
from xjax._routing.duck import with_ducks, without_ducks
from xjax._routing.eager import as_one_program, may_compile
from xjax._routing.neighbours import other_ducks
from xjax._xarray.parts import data_of, with_data

_with_ducks_on_any_axes = on_any_axes(with_ducks)
_with_ducks_as_one_program = on_any_axes(as_one_program(with_ducks))
# A program that joins more arrays takes long to compile, and would seldom be used again.
_MOST_JOINED = 16


def on_jax(variable: xr.Variable) -> xr.Variable:
    """`variable` with JAX data, if JAX can hold its dtype."""
    if is_jax_data(data_of(variable)) or not is_numeric(variable.dtype):
        return variable
    return with_data(variable, to_device(data_of(variable)))


def variable_with_ducks(
    original: Callable[..., T], variable: xr.Variable, /, *args: object, **options: object
) -> T:
    """For a method of a Variable that may hold NumPy data and get a JAX fill value."""
    return with_ducks(original, on_jax(variable), *args, **options)


def shifting(handler: Callable[..., T]) -> Callable[..., T]:
    """The handler of an operation that stencils are written with."""

    def shifted(*args: object, **options: object) -> T:
        return without_ducks(replace, handler(*args, **options), is_jax, with_stored_cotangent)

    return shifted


def _holds_keys(variable: xr.Variable) -> bool:
    data = data_of(variable)
    return is_jax(data) and jax.dtypes.issubdtype(data.dtype, jax.dtypes.prng_key)


def holds_halves_or_keys(variable: xr.Variable, /, *args: object, **options: object) -> bool:
    """Whether xarray's own broadcast would not do.

    The gradient of a half float must be added up in float32. In JAX 0.4, random keys have no
    namespace for xarray to use.
    """
    data = data_of(variable)
    return is_jax(data) and (is_half(data.dtype) or _holds_keys(variable))


def gains_dims_eagerly(
    variable: xr.Variable, /, dim: Collection[Hashable] = (), *args: object, **options: object
) -> bool:
    """Whether `set_dims` takes several steps without jit. With no new dims it gives a view."""
    is_ours = is_jax(data_of(variable)) and isinstance(dim, tuple | list | dict)
    return is_ours and len(dim) > len(variable.dims) and may_compile()


def as_shared_dtype(
    original: Callable[..., T], variables: Sequence[xr.Variable]
) -> T | Sequence[xr.Variable]:
    """The cast before a concat, unless all have one dtype. Random keys must not be cast."""
    arrays = list(map(data_of, variables))
    is_shared = all(is_jax(x) and x.dtype == arrays[0].dtype for x in arrays)
    return tuple(variables) if is_shared else with_ducks(original, variables)


def concat(
    original: Callable[..., T],
    cls: type,
    /,
    variables: Iterable[xr.Variable],
    *args: object,
    **options: object,
) -> T:
    """`Variable.concat`, whose variables may be an iterator that can be read only once."""
    variables = list(variables)
    if variables and all(map(_holds_keys, variables)):
        # NumPy knows no dtype for random keys, so xarray joins their positions in one flat array.
        starts = np.cumsum([0, *(each.size for each in variables)])
        cells = (
            np.arange(x.size).reshape(x.shape) + at
            for x, at in zip(variables, starts, strict=False)
        )
        joined = cast(
            xr.Variable, original(cls, list(map(with_data, variables, cells)), *args, **options)
        )
        flat = jnp.concatenate([each.data.ravel() for each in variables])
        return cast(T, with_data(joined, flat[joined.data]))
    if 1 < len(variables) <= _MOST_JOINED and all(map(is_jax, map(data_of, variables))):
        return _with_ducks_as_one_program(original, cls, variables, *args, **options)
    if any_operand(*variables) and all(map(is_lazy, other_ducks(variables))):
        return _with_ducks_on_any_axes(original, cls, variables, *args, **options)
    return original(cls, variables, *args, **options)


def full_like(
    original: Callable[..., T],
    like: xr.Variable,
    fill: object,
    /,
    dtype: DTypeLike | None = None,
    *args: object,
    **options: object,
) -> T:
    """`xr.full_like` of one variable."""
    if dtype is not None and not is_numeric(jnp.dtype(dtype)):
        like = with_data(like, zeros(like.shape))
        return original(like, fill, dtype, *args, **options)
    return variable_with_ducks(original, like, fill, dtype, *args, **options)
