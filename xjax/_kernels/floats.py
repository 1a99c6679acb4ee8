"""Float handling that the kernels share: their precision, and that of their gradients."""

from collections.abc import Callable, Sequence
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike, DTypeLike

from xjax._base.types import T
from xjax._jax.tracing import is_tracer


class HasDtype(Protocol):
    @property
    def dtype(self) -> np.dtype: ...


def is_inexact(values: HasDtype) -> bool:
    """Whether `values` can hold NaN."""
    return bool(jnp.issubdtype(values.dtype, jnp.inexact))


def is_half(dtype: np.dtype) -> bool:
    """Whether `dtype` is a float too narrow to accumulate in."""
    return bool(jnp.issubdtype(dtype, jnp.floating)) and dtype.itemsize < 4


def float_dtype(values: HasDtype) -> np.dtype:
    """The dtype of a mean of `values`: their own if inexact, else JAX's default float."""
    return values.dtype if is_inexact(values) else jnp.result_type(float)


def cast(values: jax.Array, dtype: DTypeLike) -> jax.Array:
    """`values.astype(dtype)`, in a form that keeps NaN * False from becoming 0.

    XLA rewrites a product with a converted boolean as a selection.
    """
    if values.dtype == bool and jnp.issubdtype(dtype, jnp.inexact):
        return jnp.where(values, np.ones((), dtype), np.zeros((), dtype))
    return values.astype(dtype)


def widened(values: jax.Array) -> jax.Array:
    """`values` as floats of 32 bits or more."""
    dtype = jnp.float32 if is_half(values.dtype) else float_dtype(values)
    return values if values.dtype == dtype else cast(values, dtype)


def with_wide_gradient(move: Callable[[jax.Array], jax.Array], values: jax.Array) -> jax.Array:
    """`move(values)`, which picks or repeats cells, with a gradient that is added up in float32.

    A cell that is used many times gets back a sum, and cells that tie are counted. In bfloat16
    such a sum stops growing at 256, and in float16 a count overflows.
    """
    if not (is_tracer(values) and is_half(values.dtype)):
        return move(values)
    return move(values.astype(jnp.float32)).astype(values.dtype)


def spread(values: T, shape: Sequence[int], dtype: np.dtype) -> T | jax.Array:
    """An operand for a result of this shape and dtype, with a gradient that adds up in float32.

    Only a traced one that would be broadcast as a half float is changed.
    """
    if not (is_half(dtype) and is_tracer(values)) or values.shape == shape:
        return values
    return jnp.broadcast_to(cast(values, jnp.float32), shape).astype(dtype)


def is_valid(values: jax.Array) -> jax.Array:
    """Where `values` are not NaN."""
    return ~jnp.isnan(values) if is_inexact(values) else jnp.ones(values.shape, bool)


def larger(left: ArrayLike, right: ArrayLike) -> jax.Array:
    """As `numpy.maximum`. For complex numbers, JAX's has no gradient and overlooks NaN."""
    if not (jnp.iscomplexobj(left) or jnp.iscomplexobj(right)):
        return jnp.maximum(left, right)
    return jnp.where(
        jnp.isnan(left) | (~jnp.isnan(right) & jnp.greater_equal(left, right)), left, right
    )


def smaller(left: ArrayLike, right: ArrayLike) -> jax.Array:
    """As `numpy.minimum`, and as `larger` for complex numbers."""
    if not (jnp.iscomplexobj(left) or jnp.iscomplexobj(right)):
        return jnp.minimum(left, right)
    return jnp.where(
        jnp.isnan(left) | (~jnp.isnan(right) & jnp.less_equal(left, right)), left, right
    )


def no_gradient_where(condition: jax.Array, values: jax.Array) -> jax.Array:
    """`values`, through which nothing flows back where `condition` holds, not even a NaN."""
    return jnp.where(condition, lax.stop_gradient(values), values)


@jax.custom_jvp
def computed_once(values: jax.Array) -> jax.Array:
    """`values`, for a test of which of them equal their extreme.

    XLA may compute an array anew for each use, with other rounding, and no cell would then be equal
    (https://github.com/jax-ml/jax/issues/40564).
    """
    return lax.optimization_barrier(values)


computed_once.defjvp(lambda primals, tangents: (computed_once(primals[0]), tangents[0]))


@jax.custom_jvp
def once_for_gradient(values: jax.Array) -> jax.Array:
    """The same, where only a derivative makes that test."""
    return values


once_for_gradient.defjvp(lambda primals, tangents: (computed_once(primals[0]), tangents[0]))
