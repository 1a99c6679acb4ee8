"""Division that rounds as NumPy's does.

XLA turns `x / n` into `x * (1 / n)` if `n` is a constant, and in some versions if it is broadcast.
That rounds twice: 5 / 50 comes out below 0.1, and the mean of 41 ones below 1. So the divisor is
broadcast first, and then hidden behind an optimisation barrier, which costs no memory.

The barrier is wrapped in a primitive of xjax's own, since JAX's has no rule for Taylor mode, and in
JAX 0.4 none for derivatives or `shard_map`.
"""

import jax
import jax.extend
import jax.numpy as jnp
from jax import lax
from jax.experimental import jet
from jax.interpreters import ad, batching, mlir
from jax.typing import ArrayLike

from xjax._kernels.floats import is_half, widened
from xjax._kernels.meshes import allow_in_shard_map
from xjax._kernels.modes import numpy_rules

_hidden = jax.extend.core.Primitive("xjax_hidden")
_hidden.def_impl(lambda values: values)
_hidden.def_abstract_eval(lambda values: values)
mlir.register_lowering(_hidden, mlir.lower_fun(lax.optimization_barrier, multiple_results=False))
ad.deflinear2(_hidden, lambda cotangent, _: [cotangent])
batching.defvectorized(_hidden)
jet.deflinear(_hidden)
allow_in_shard_map(_hidden)


def hidden(values: jax.Array) -> jax.Array:
    """`values`, of which XLA knows nothing, so that it cannot rearrange the arithmetic on them."""
    return _hidden.bind(values)


@jax.jit
@numpy_rules()
def quotient(top: ArrayLike, bottom: ArrayLike) -> jax.Array:
    """`top / bottom`, correctly rounded."""
    shape = jnp.broadcast_shapes(jnp.shape(top), jnp.shape(bottom))
    divisor = jnp.asarray(bottom, jnp.result_type(top, bottom, 1.0))
    return jnp.divide(top, hidden(jnp.broadcast_to(divisor, shape)))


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
