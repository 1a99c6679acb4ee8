"""Weighted sums of neighbouring cells, which are linear in the data but look out for NaN.

JAX cannot transpose a test for NaN, and fails with a bare AssertionError. As a kernel that is
declared linear, such a function is transposed by way of its derivative.
"""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from xjax._kernels.framework.dispatch import run
from xjax._kernels.framework.gradients import guarded
from xjax._kernels.framework.kernel import Arrays, Axes, Kernel
from xjax._kernels.framework.modes import numpy_rules


@dataclasses.dataclass(frozen=True)
class _Cellwise(Kernel):
    needs_scratch = False
    is_derived_inline = is_linear = True
    function: Callable[..., jax.Array]

    def portable(self, arrays: Arrays, axes: Axes) -> Arrays:
        return [self.function(*arrays)]


def linear_in_the_data(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """Decorate an elementwise function, whose result has the dtype of its first argument."""

    @jax.jit
    @guarded
    @numpy_rules()
    @functools.wraps(function)
    def declared(*arrays: jax.Array) -> jax.Array:
        return run(_Cellwise(function), jnp.broadcast_arrays(*arrays), ())[0]

    return declared


def _blend(low: jax.Array, high: jax.Array, weight: jax.Array, complement: jax.Array) -> jax.Array:
    """`low * complement + high * weight`, where the two weights add up to 1.

    It steps from the nearer end. That is exact at the ends and between equal values, and keeps
    a small value beside a huge one. Beside an infinity, a step would give NaN.
    """
    plain, step = low * complement + high * weight, high - low
    stepped = jnp.where(weight < 0.5, low + step * weight, high - step * complement)
    return jnp.where(jnp.isfinite(plain) & jnp.isfinite(step), stepped, plain)


blend = linear_in_the_data(_blend)


@linear_in_the_data
def blend_sparing_hits(
    low: jax.Array, high: jax.Array, weight: jax.Array, complement: jax.Array
) -> jax.Array:
    """As `blend`, but as in `numpy.interp`, a target on a point is spared a NaN beside it."""
    blended = _blend(low, high, weight, complement)
    on_point = jnp.where(weight == 0, low, jnp.where(complement == 0, high, blended))
    return jnp.where(jnp.isnan(blended), on_point, blended)
