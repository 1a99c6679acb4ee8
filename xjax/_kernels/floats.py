"""Float handling that the kernels share: precision, and gradients near NaN and zero."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax


def is_inexact(values: Any) -> bool:
    """Whether `values` can hold NaN."""
    return bool(jnp.issubdtype(values.dtype, jnp.inexact))


def is_half(dtype: Any) -> bool:
    """Whether `dtype` is a float too narrow to accumulate in."""
    return bool(jnp.issubdtype(dtype, jnp.floating)) and dtype.itemsize < 4


def float_dtype(values: Any) -> Any:
    """The dtype of a mean of `values`: their own if inexact, else JAX's default float."""
    return values.dtype if is_inexact(values) else jnp.result_type(float)


def widened(values: jax.Array) -> jax.Array:
    """`values` as floats of 32 bits or more."""
    dtype = jnp.float32 if is_half(values.dtype) else float_dtype(values)
    return values if values.dtype == dtype else values.astype(dtype)


def is_valid(values: jax.Array) -> jax.Array:
    """Where `values` are not NaN."""
    return ~jnp.isnan(values) if is_inexact(values) else jnp.ones(values.shape, bool)


def full_precision() -> lax.Precision | None:
    """The precision for a matrix product: exact, unless the user has chosen another.

    By default GPUs and TPUs round float32 operands to about three digits.
    """
    return None if jax.config.jax_default_matmul_precision else lax.Precision.HIGHEST


@jax.custom_jvp
def safe_sqrt(values: jax.Array) -> jax.Array:
    """The square root, with a gradient of zero where the true one is infinite or NaN."""
    return jnp.sqrt(values)


@safe_sqrt.defjvp
def _safe_sqrt_jvp(primals: tuple[Any], tangents: tuple[Any]) -> tuple[jax.Array, jax.Array]:
    (values,), (tangent,) = primals, tangents
    positive = values > 0
    slope = jnp.where(positive, 0.5 * lax.rsqrt(jnp.where(positive, values, 1)), 0)
    return safe_sqrt(values), slope * tangent


def skipping_nan(operation: Callable[..., jax.Array], *operands: Any) -> jax.Array:
    """An elementwise operation whose NaN results pass no gradient back.

    Otherwise a later reduction that skips such a cell sends back 0 * NaN.
    """
    missing = jnp.isnan(plain := operation(*operands))
    if not is_inexact(plain):
        return plain
    cleaned = (x if isinstance(x, int | float) else jnp.where(missing, 1, x) for x in operands)
    return jnp.where(missing, jnp.nan, operation(*cleaned))
