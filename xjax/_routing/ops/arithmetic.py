"""Operators. xarray aligns and broadcasts, and the operator itself gets Ducks.

So `a + b` runs as `np.add` does, by NumPy's rules for dtypes and not by JAX's.
"""

import functools
import operator
from collections.abc import Callable
from types import NotImplementedType

import jax
import numpy as np
import xarray as xr

from xjax._base.types import Labelled, LabelledT, Shaped, T
from xjax._boundary.objects import is_xarray
from xjax._jax.arrays import JAX_TYPES, is_jax, numpy_dtype_for
from xjax._kernels.framework.modes import allowing_transfers
from xjax._routing.duck import from_ducks, is_duck, to_ducks, with_ducks
from xjax._routing.eager import may_compile
from xjax._routing.numpy_api import jax_dtype
from xjax._routing.numpy_api.guard import statistic

Operator = Callable[..., object]
_USUAL_FLOATS = frozenset({np.dtype(np.float32), np.dtype(np.float64)})


def raw_array_on_left(obj: Labelled, other: object, /, *args: object, **options: object) -> bool:
    """Whether this is `array * obj`, with a JAX array that does not stand for a Python number."""
    return "reflexive" in options and is_jax(other) and not getattr(other, "weak_type", False)


def as_ufunc(
    original: Callable[..., LabelledT], obj: LabelledT, /, *args: object, **options: object
) -> LabelledT:
    """A NumPy array on the left goes by way of a ufunc, which keeps attrs in every xarray."""
    result = original(obj, *args, **options)
    if result is not NotImplemented and xr.get_options()["keep_attrs"] is not False:
        result.attrs = obj.attrs
    return result


def _is_usual(operand: object) -> bool:
    cls = type(operand)
    if JAX_TYPES[cls]:
        return operand.dtype in _USUAL_FLOATS  # type: ignore[attr-defined]
    return cls is float or (cls is int and abs(operand) < 2**31)  # type: ignore[arg-type]


@functools.lru_cache(maxsize=64)
def _compiled(f: Operator) -> Operator:
    def operate(left: object, right: object) -> object:
        return with_ducks(f, left, right)

    return jax.jit(operate)


def _operated(f: Operator, left: object, right: object) -> object:
    """`f(left, right)` on raw arrays.

    To choose dtypes takes longer than to add small arrays. On floats no check reads the values, so
    without jit JAX's own cache can keep those choices. A power is left out: it reads its exponent.
    """
    is_usual = _is_usual(left) and _is_usual(right) and f is not operator.pow
    if is_usual and may_compile() and not statistic.get().is_running:
        return allowing_transfers(_compiled(f))(left, right)
    return with_ducks(f, left, right)


def binary_op(
    original: Callable[..., xr.Variable],
    variable: xr.Variable,
    other: object,
    f: Operator,
    /,
    **options: object,
) -> xr.Variable:
    """Arithmetic and comparisons."""
    on_ducks = functools.partial(_operated, f)
    if raw_array_on_left(variable, other, **options):
        return as_ufunc(original, variable, other, on_ducks, **options)
    return original(variable, other, on_ducks, **options)


def unary_op(
    original: Callable[..., T], obj: T, f: Operator, /, *args: object, **options: object
) -> T:
    """`-`, `abs`, `round`, `argsort` and their kin."""
    return original(obj, functools.partial(with_ducks, f), *args, **options)


def exponent_is_marker(obj: object, exponent: object, /) -> bool:
    """Whether the exponent is a marker of another library, such as Equinox's omega."""
    if hasattr(exponent, "shape") or isinstance(exponent, int | float | complex):
        return False
    is_marker = hasattr(type(exponent), "__rpow__") and not is_xarray(exponent)
    return is_marker and any(map(is_jax, jax.tree.leaves(obj)))


def not_implemented(original: Operator, *args: object) -> NotImplementedType:
    """Let the other operand answer, as a JAX array would."""
    return NotImplemented


def inplace_op(
    original: Callable[..., xr.Variable], variable: xr.Variable, other: object, f: Operator, /
) -> xr.Variable:
    """`+=` and its kin. The variable gets a new array of the same dtype."""
    plain = getattr(operator, f"__{f.__name__[1:]}__")

    def update(left: Shaped, right: object) -> object:
        result = from_ducks(plain(to_ducks(left), to_ducks(right)))
        if not is_jax(result):
            return result
        dtype = jax_dtype(from_ducks(left).dtype)
        if not np.can_cast(numpy_dtype_for(result.dtype), numpy_dtype_for(dtype), "same_kind"):
            raise TypeError(
                f"Cannot cast the result of {plain.__name__} from {result.dtype} to {dtype} in "
                "place. Write `a = a + b`, or cast first with a.astype(float)."
            )
        return to_ducks(result.astype(dtype)) if is_duck(left) else result.astype(dtype)

    return original(variable, other, update)
