"""Keeping the gradient of a stencil quick on a CPU.

The gradient of a shift reads its cotangent at other cells than it writes. XLA's CPU back end then
works out that cotangent again for each shift, with all the arithmetic behind it, in a loop that it
cannot vectorise. Over the steps of a rollout that work multiplies. So there the cotangent of a
shifted array is stored first.
"""

import jax
import jax.numpy as jnp
from jax import lax

from xjax._jax.arrays import is_float
from xjax._jax.internals import (
    ad,
)
from xjax._jax.primitives import Primitive, lowered
from xjax._jax.tracing import is_tracer
from xjax._kernels.framework.kernel import Arrays
from xjax._kernels.framework.modes import numpy_rules

# It gives its operand as it is.
_primitive = Primitive("xjax_stored_cotangent", "A gradient", multiple_results=False)


@jax.custom_jvp
def _marked(values: jax.Array) -> jax.Array:
    return values


_marked.defjvp(lambda x, tangents: (x[0], _primitive.bind(tangents[0], is_cotangent=False)))


def with_stored_cotangent(shifted: jax.Array) -> jax.Array:
    """`shifted`, whose cells have come from their neighbours."""
    return _marked(shifted) if is_tracer(shifted) and is_float(shifted.dtype) else shifted


def _unchanged(values: jax.Array, *, is_cotangent: bool) -> jax.Array:
    return values


@numpy_rules()
def _on_cpu(values: jax.Array, *, is_cotangent: bool) -> jax.Array:
    if not is_cotangent:
        return values
    # JAX 0.10 fuses through a barrier, but does not repeat a division. 0.12 does the opposite.
    one, two = (jnp.full_like(values, each) for each in (1, 2))
    return lax.optimization_barrier(values / lax.select(values == values, one, two))


def _jvp(primals: Arrays, tangents: Arrays, *, is_cotangent: bool) -> Arrays:
    return [_primitive.bind(x, is_cotangent=is_cotangent) for x in (*primals, *tangents)]


def _transposed(cotangent: jax.Array, _: object, *, is_cotangent: bool) -> list[jax.Array | None]:
    is_zero = isinstance(cotangent, ad.Zero)
    return [None if is_zero else _primitive.bind(cotangent, is_cotangent=not is_cotangent)]


_primitive.define(
    eagerly=_unchanged,
    types=_unchanged,
    lower=lowered(_unchanged, multiple_results=False),
    lower_on_cpu=lowered(_on_cpu, multiple_results=False),
    batched=lambda arrays, axes, **options: (_primitive.bind(*arrays, **options), axes[0]),
    jvp=_jvp,
    transposed=_transposed,
    taylor=lambda primals, series, **options: (primals[0], series[0]),
)
