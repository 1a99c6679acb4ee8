"""Division that rounds as NumPy's does.

XLA turns `x / n` into `x * (1 / n)` if `n` is a constant, and in JAX 0.10 also if it is broadcast.
That rounds twice: 5 / 50 comes out below 0.1, and the mean of 41 ones below 1. On a CPU the divisor
is made to depend on `x`, in a way that changes no result. An optimisation barrier would do too, but
it stops XLA from fusing the division, and made a grouped `std` ten times slower.

A GPU divides float32 in that way whatever the divisor is
(https://github.com/openxla/xla/issues/37181). So the portable form works out exactly what its first
quotient leaves over, and adds the quotient of that.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from xjax._kernels.floats import is_half, widened
from xjax._kernels.framework.dispatch import run
from xjax._kernels.framework.gradients import guarded
from xjax._kernels.framework.kernel import Arrays, Axes, Kernel
from xjax._kernels.framework.modes import numpy_rules


def _halves(values: jax.Array) -> tuple[jax.Array, jax.Array]:
    """float32 as the sum of two numbers of 12 bits each."""
    bits = lax.bitcast_convert_type(values, jnp.uint32) & np.uint32(0xFFFFF000)
    high = lax.bitcast_convert_type(bits, jnp.float32)
    return high, values - high


class _Quotient(Kernel):
    needs_scratch = False
    is_derived_inline = is_linear = True

    def portable(self, arrays: Arrays, axes: Axes) -> Arrays:
        (top, bottom), (first,) = arrays, self.on_cpu(arrays, axes)
        if top.dtype != jnp.float32:
            return [first]
        (high, low), (upper, lower) = _halves(first), _halves(bottom)
        # Each of these products is exact, and so is each difference but perhaps the last.
        left_over = top - high * upper - high * lower - low * upper - low * lower
        correction = left_over / bottom
        return [jnp.where(jnp.isfinite(correction) & (correction != 0), first + correction, first)]

    def on_cpu(self, arrays: Arrays, axes: Axes) -> Arrays:
        top, bottom = arrays
        return [top / jnp.where(jnp.isnan(top), 1, bottom)]

    def differentiated(self, arrays: Arrays, axes: Axes) -> Arrays:
        return [jnp.divide(*arrays)]


@jax.jit
@guarded
@numpy_rules()
def quotient(top: ArrayLike, bottom: ArrayLike) -> jax.Array:
    """`top / bottom`, correctly rounded."""
    dtype = jnp.result_type(top, bottom, 1.0)
    operands = jnp.broadcast_arrays(jnp.asarray(top, dtype), jnp.asarray(bottom, dtype))
    return run(_Quotient(), operands, ())[0]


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
