"""Reductions that can skip NaNs and masked cells, and accumulate in 32 bits or more.

All take `(values, axis, *, skipna, where, keepdims)`.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xjax._kernels.floats import float_dtype, is_half, is_inexact, is_valid, safe_sqrt

Reduction = Callable[..., jax.Array]


def _accumulating(plain: Reduction, skipping: Reduction) -> Reduction:
    def reduce(
        values: jax.Array, axis: Any = None, dtype: Any = None, *, skipna: bool, **options: Any
    ) -> jax.Array:
        function = skipping if skipna and is_inexact(values) else plain
        if dtype is None and is_half(values.dtype):
            return function(values.astype(jnp.float32), axis, **options).astype(values.dtype)
        return function(values, axis, dtype=dtype, **options)

    return reduce


def _root_of(variance: Reduction) -> Reduction:
    return lambda *args, **options: safe_sqrt(variance(*args, **options))


def _fractional(reduction: Reduction) -> Reduction:
    # With x64, JAX averages bools and narrow integers in float32, and NumPy in float64.
    def reduce(values: jax.Array, *args: Any, **options: Any) -> jax.Array:
        floats = values if is_inexact(values) else values.astype(float_dtype(values))
        return reduction(floats, *args, **options)

    return reduce


total = _accumulating(jnp.sum, jnp.nansum)
product = _accumulating(jnp.prod, jnp.nanprod)
mean = _fractional(_accumulating(jnp.mean, jnp.nanmean))
variance = _fractional(_accumulating(jnp.var, jnp.nanvar))
deviation = _fractional(_accumulating(_root_of(jnp.var), _root_of(jnp.nanvar)))
running_total = _accumulating(jnp.cumsum, jnp.nancumsum)
running_product = _accumulating(jnp.cumprod, jnp.nancumprod)


def _extreme(plain: Reduction, skipping: Reduction) -> Reduction:
    def reduce(values: jax.Array, axis: Any = None, *, skipna: bool, **options: Any) -> jax.Array:
        return (skipping if skipna else plain)(values, axis, **options)

    return reduce


minimum = _extreme(jnp.min, jnp.nanmin)
maximum = _extreme(jnp.max, jnp.nanmax)


def position_of(skipping: Reduction, values: jax.Array, axis: Any = None, **options: Any) -> Any:
    """`jnp.nanargmin` or `jnp.nanargmax`, with an index out of range for an all-NaN slice.

    JAX's own answer, -1, would silently pick the last element.
    """
    found = skipping(values, axis, **options)
    if not isinstance(found, jax.core.Tracer) and jax.device_get((found < 0).any()):
        raise ValueError("All-NaN slice encountered")
    return jnp.where(found < 0, values.size if axis is None else values.shape[axis], found)


def end_value(values: jax.Array, axis: int, *, last: bool, skipna: bool) -> jax.Array:
    """The first or last value along `axis`; with `skipna`, the first or last valid one."""
    if not (skipna and is_inexact(values)):
        return jax.lax.index_in_dim(values, -1 if last else 0, axis, keepdims=False)
    values = jnp.flip(values, axis) if last else values
    position = jnp.argmax(is_valid(values), axis, keepdims=True)
    return jnp.take_along_axis(values, position, axis).squeeze(axis)


def merge_axes(values: Any, axis: Any) -> tuple[jax.Array, tuple[int, ...]]:
    """`values` with the given axes merged into a last one, and those axes as a tuple."""
    listed = range(values.ndim) if axis is None else np.atleast_1d(axis)
    axes = tuple(int(each) % values.ndim for each in listed)
    kept = [i for i in range(values.ndim) if i not in axes]
    size = int(np.prod([values.shape[i] for i in axes]))
    return values.transpose(*kept, *axes).reshape(*(values.shape[i] for i in kept), size), axes
