"""NumPy's functions of single cells, apart from ufuncs. Each has NumPy's parameter names."""

import itertools
import typing
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from xjax._base.errors import ON_THE_HOST, unsupported, untraceable
from xjax._boundary.frozen import deduplicated_constant
from xjax._jax.arrays import canonical, is_jax, is_numeric, to_host
from xjax._jax.tracing import is_tracer
from xjax._kernels import integers
from xjax._kernels.floats import cast, is_inexact, no_gradient_where, spread
from xjax._kernels.framework.gradients import with_nan_gradient
from xjax._kernels.quotients import rounded
from xjax._routing.numpy_api.operands import (
    ArrayFunction,
    Operand,
    as_fill_value,
    check_signs,
    is_python_number,
    jax_dtype,
    operand,
    spread_together,
    weak_type,
)
from xjax._routing.numpy_api.ufuncs import call_ufunc


def _where(condition: Operand, *choices: Operand) -> jax.Array | tuple[jax.Array, ...]:
    arrays = [operand(choice) for choice in choices]
    check_signs("numpy.where", arrays)
    arrays = [as_fill_value(array, arrays) for array in arrays]
    arrays = [operand(condition), *spread_together(arrays, np.shape(condition))]
    if not any(map(is_tracer, arrays)):
        return jnp.where(*arrays)
    result = typing.cast(jax.Array, jnp.where(*map(deduplicated_constant, arrays)))
    for kept, fill in itertools.permutations(arrays[1:], 2):
        if is_tracer(kept) and not is_jax(fill) and not np.ndim(fill) and fill != fill:
            # A gap that is masked is still a gap.
            result = with_nan_gradient(result, jnp.broadcast_to(kept, result.shape))
    return result


def _full_like(
    a: jax.Array,
    fill_value: Operand,
    dtype: DTypeLike | None = None,
    order: str = "K",
    subok: bool = True,
    shape: Sequence[int] | None = None,
) -> jax.Array:
    wanted, fill = jax_dtype(dtype or a.dtype), operand(fill_value)
    if not is_jax(fill):
        fill = np.full(np.shape(fill), fill, wanted)  # by NumPy's rules, as for NaN in integers
    return jnp.full_like(
        a, spread(fill, a.shape if shape is None else shape, wanted), wanted, shape
    )


def _clip(a: Operand, min: Operand | None = None, max: Operand | None = None) -> jax.Array:
    """As in NumPy 2, a Python int beyond the range of integer data is no bound at all."""
    result = jnp.asarray(operand(a))
    if is_tracer(result) and is_inexact(result) and min is not None and max is not None:
        # A value that lies on both bounds cannot move either way.
        is_pinned = (
            min == max
            if is_python_number(min) and is_python_number(max)
            else call_ufunc(np.equal, [min, max])
        )
        result = result if is_pinned is False else no_gradient_where(is_pinned, result)  # type: ignore[arg-type]
    if float in (weak_type(min), weak_type(max)):
        result = result if is_inexact(result) else result.astype(float)
    limits = jnp.iinfo(result.dtype) if result.dtype.kind in "iu" else None
    for ufunc, bound in ((np.maximum, min), (np.minimum, max)):
        if limits is not None and weak_type(bound) is int:
            if is_jax(bound):
                # Beyond the other end of the range it stays as it is, so that the ufunc raises.
                reach = jnp.iinfo(bound.dtype)
                low, high = np.clip([limits.min, limits.max], reach.min, reach.max).tolist()
                bound = jnp.maximum(bound, low) if ufunc is np.maximum else jnp.minimum(bound, high)
            elif bound <= limits.min if ufunc is np.maximum else bound >= limits.max:  # type: ignore[operator]
                continue
        if bound is not None:
            result = call_ufunc(ufunc, [result, bound])  # type: ignore[assignment]
            limits = limits if result.dtype.kind in "iu" else None
    return result


def _round(a: jax.Array, decimals: int = 0) -> jax.Array:
    if a.dtype.kind in "iu":
        return integers.round_to(a, decimals)
    if a.dtype == bool and decimals:
        raise TypeError("Booleans cannot be rounded to some decimals. Cast them first.")
    return rounded(a if is_inexact(a) else a.astype(jnp.float16), decimals)


def _complex_outside(ufunc: np.ufunc, low: float, high: float = np.inf) -> ArrayFunction:
    """A function of `np.emath`, whose result is complex if any value is outside `low` to `high`."""

    def run(x: jax.Array, *others: Operand) -> jax.Array:
        if is_tracer(x) and x.dtype.kind != "c":
            raise untraceable(
                f"numpy.emath.{ufunc.__name__}",
                "the dtype of the result would depend on traced values",
                f"Use np.{ufunc.__name__}, after .astype(complex) if you want complex results.",
            )
        if x.dtype.kind != "c" and to_host(((x < low) | (x > high)).any()):
            x = x.astype(canonical(complex))
        return jnp.asarray(call_ufunc(ufunc, [x, *others]))

    return run


def _as_text(describe: Callable[..., str]) -> Callable[..., str]:
    return lambda array, **options: describe(to_host(array), **options)


def _astype(x: jax.Array, dtype: DTypeLike) -> jax.Array:
    if not is_numeric(np.dtype(dtype)):
        raise unsupported(f"numpy.astype({dtype})", "JAX holds only numbers", ON_THE_HOST)
    return cast(x, dtype)


CELLWISE: dict[object, Callable] = {
    **({np.astype: _astype} if hasattr(np, "astype") else {}),  # from NumPy 2
    np.around: _round,
    np.array_repr: _as_text(np.array_repr),
    np.array_str: _as_text(np.array_str),
    np.clip: _clip,
    np.emath.arccos: _complex_outside(np.arccos, -1, 1),
    np.emath.arcsin: _complex_outside(np.arcsin, -1, 1),
    np.emath.arctanh: _complex_outside(np.arctanh, -1, 1),
    np.emath.log: _complex_outside(np.log, 0),
    np.emath.log2: _complex_outside(np.log2, 0),
    np.emath.log10: _complex_outside(np.log10, 0),
    np.emath.power: _complex_outside(np.float_power, 0),
    np.emath.sqrt: _complex_outside(np.sqrt, 0),
    np.fix: lambda x: call_ufunc(np.trunc, [x]),
    np.full_like: _full_like,
    np.round: _round,
    np.where: _where,
}
