"""Division that rounds as NumPy's does.

XLA turns `x / n` into `x * (1 / n)` if `n` is a constant, and in JAX 0.10 also if it is broadcast.
That rounds twice: 5 / 50 comes out below 0.1, and the mean of 41 ones below 1. So the divisor is
made to depend on `x`, in a way that changes no result. An optimisation barrier would do too, but it
stops XLA from fusing the division, and made a grouped `std` ten times slower.
"""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jax.typing import ArrayLike

from xjax._kernels.blends import linear_in_the_data
from xjax._kernels.floats import is_half, widened
from xjax._kernels.framework.kernel import Arrays
from xjax._kernels.framework.modes import numpy_rules


@jax.custom_jvp
def _divide(top: jax.Array, bottom: jax.Array) -> jax.Array:
    return top / jnp.where(jnp.isnan(top), 1, bottom)


@functools.partial(_divide.defjvp, symbolic_zeros=True)
def _divide_jvp(primals: Arrays, tangents: Arrays) -> tuple[jax.Array, jax.Array]:
    """A derivative need not be exact, and is cheaper if it does not look at `top`."""
    result = _divide(*primals)
    factors: tuple[ArrayLike, ...] = 1, -result
    moves = (x * y for x, y in zip(tangents, factors, strict=True) if type(x) is not SymbolicZero)
    return result, functools.reduce(jnp.add, moves) / primals[1]


_transposable = linear_in_the_data(_divide)


@jax.jit
@numpy_rules()
def quotient(top: ArrayLike, bottom: ArrayLike) -> jax.Array:
    """`top / bottom`, correctly rounded."""
    dtype = jnp.result_type(top, bottom, 1.0)
    return _transposable(jnp.asarray(top, dtype), jnp.asarray(bottom, dtype))


def rounded(values: jax.Array, decimals: int) -> jax.Array:
    """As `numpy.round` of floats, which gives the float that is nearest to each decimal."""
    if jnp.iscomplexobj(values):
        return lax.complex(rounded(values.real, decimals), rounded(values.imag, decimals))
    if not decimals:
        return jnp.rint(values)
    wide, scale = widened(values) if is_half(values.dtype) else values, 10.0 ** abs(decimals)
    if decimals > 0:
        return quotient(jnp.rint(wide * scale), scale).astype(values.dtype)
    return (jnp.rint(quotient(wide, scale)) * scale).astype(values.dtype)
