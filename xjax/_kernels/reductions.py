"""Reductions that can skip NaNs and masked cells, and accumulate in 32 bits or more.

All take `(values, axis, *, skipna, where, keepdims)`.
"""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from xjax._kernels.floats import (
    float_dtype,
    is_half,
    is_inexact,
    is_valid,
    no_gradient_where,
    safe_sqrt,
)

Axis = int | Sequence[int] | None
Reduction = Callable[..., jax.Array]


def _accumulating(plain: Reduction, skipping: Reduction) -> Reduction:
    def reduce(
        values: jax.Array,
        axis: Axis = None,
        dtype: DTypeLike | None = None,
        *,
        skipna: bool,
        **options: object,
    ) -> jax.Array:
        function = skipping if skipna and is_inexact(values) else plain
        if dtype is None and is_half(values.dtype):
            return function(values.astype(jnp.float32), axis, **options).astype(values.dtype)
        if dtype is None and values.dtype.kind in "biu":
            dtype = jax.dtypes.canonicalize_dtype("uint64" if values.dtype.kind == "u" else "int64")
        return function(values, axis, dtype=dtype, **options)

    return reduce


def _root_of(variance: Reduction) -> Reduction:
    return lambda *args, **options: safe_sqrt(variance(*args, **options))


def _fractional(reduction: Reduction) -> Reduction:
    # With x64, JAX averages bools and narrow integers in float32, and NumPy in float64.
    def reduce(values: jax.Array, *args: object, **options: object) -> jax.Array:
        floats = values if is_inexact(values) else values.astype(float_dtype(values))
        return reduction(floats, *args, **options)

    return reduce


def _nonlinear(reduction: Reduction) -> Reduction:
    """`reduction`, whose NaN results pass no gradient back to the cells that they came from.

    Its derivative there is NaN too, so even a later step that skips the result would send
    0 * NaN to every valid cell of the slice.
    """

    def reduce(values: jax.Array, axis: Axis = None, **options: object) -> jax.Array:
        if isinstance(values, jax.core.Tracer) and is_inexact(values):
            result = reduction(lax.stop_gradient(values), axis, **options | {"keepdims": True})
            values = no_gradient_where(jnp.isnan(result), values)
        return reduction(values, axis, **options)

    return reduce


def _variance(skipping: bool) -> Reduction:
    def reduce(values: jax.Array, axis: Axis, *, ddof: float = 0, **options: object) -> jax.Array:
        ddof = options.pop("correction", ddof)  # type: ignore[assignment]
        result = (jnp.nanvar if skipping else jnp.var)(values, axis, ddof=ddof, **options)  # type: ignore[arg-type]
        has_enough = options.get("where") is None and values.size > ddof * result.size
        if skipping or not ddof or has_enough:
            return result
        # With too few samples NumPy divides by zero, where JAX gives NaN or a negative number.
        counting = {name: options[name] for name in options.keys() & {"where", "keepdims"}}
        too_few = jnp.ones(values.shape, int).sum(axis, **counting) <= ddof  # type: ignore[arg-type]
        spread = jnp.var(lax.stop_gradient(values), axis, **options)  # type: ignore[arg-type]
        return jnp.where(too_few, spread / 0, result)

    return reduce


def _running_product(values: jax.Array, axis: int | None, **options: DTypeLike | None) -> jax.Array:
    """`jnp.cumprod`, in which a NaN does not spoil the gradient of the cells before it."""
    if not is_inexact(values):
        return jnp.cumprod(values, axis, **options)  # type: ignore[arg-type]
    spoiled = jnp.cumsum(jnp.isnan(values), axis) > 0
    return jnp.where(spoiled, jnp.nan, jnp.nancumprod(values, axis, **options))  # type: ignore[arg-type]


def _extreme(plain: Reduction, skipping: Reduction) -> Reduction:
    def reduce(
        values: jax.Array, axis: Axis = None, *, skipna: bool, **options: object
    ) -> jax.Array:
        if skipna:
            return skipping(values, axis, **options)
        result = _nonlinear(plain)(values, axis, **options)
        if not jnp.iscomplexobj(values):
            return result
        # XLA orders complex numbers by their parts, and does not look for NaN.
        options.pop("initial", None)
        return jnp.where(jnp.any(jnp.isnan(values), axis, **options), jnp.nan, result)  # type: ignore[arg-type]

    return reduce


def _of_truth(reduction: Reduction) -> Reduction:
    # JAX's own would look only at the real part of a complex number.
    def reduce(
        values: jax.Array, axis: Axis = None, keepdims: bool = False, where: jax.Array | None = None
    ) -> jax.Array:
        return reduction(jnp.asarray(values).astype(bool), axis, keepdims=keepdims, where=where)

    return reduce


any_true, all_true = _of_truth(jnp.any), _of_truth(jnp.all)
total = _accumulating(jnp.sum, jnp.nansum)
product = _nonlinear(_accumulating(jnp.prod, jnp.nanprod))
mean = _fractional(_accumulating(jnp.mean, jnp.nanmean))
variance = _nonlinear(_fractional(_accumulating(_variance(False), _variance(True))))
deviation = _nonlinear(
    _fractional(_accumulating(_root_of(_variance(False)), _root_of(_variance(True))))
)
running_total = _accumulating(jnp.cumsum, jnp.nancumsum)
running_product = _accumulating(_running_product, jnp.nancumprod)
minimum = _extreme(jnp.min, jnp.nanmin)
maximum = _extreme(jnp.max, jnp.nanmax)


def position_of_extreme(
    values: jax.Array,
    axis: int | None = None,
    *,
    largest: bool,
    skipna: bool,
    keepdims: bool = False,
) -> jax.Array:
    """`argmax` or `argmin`. With `skipna`, a traced all-NaN slice gives an index out of range.

    JAX's own answer, -1, would silently pick the last element.
    """
    find = jnp.argmax if largest else jnp.argmin
    if not is_inexact(values):
        return find(values, axis, keepdims=keepdims)
    missing = jnp.isnan(values)
    if skipna:
        values = jnp.where(missing, -jnp.inf if largest else jnp.inf, values)
    if jnp.iscomplexobj(values):  # which JAX's argmax does not take
        extreme = (maximum if largest else minimum)(values, axis, skipna=False, keepdims=True)
        found = jnp.argmax((values == extreme) | jnp.isnan(values), axis, keepdims=keepdims)
    else:
        found = find(values, axis, keepdims=keepdims)
    if not skipna:
        return found
    empty = missing.all(axis, keepdims=keepdims)
    if not isinstance(empty, jax.core.Tracer) and jax.device_get(empty.any()):
        raise ValueError("All-NaN slice encountered")
    return jnp.where(empty, values.size if axis is None else values.shape[axis], found)


def end_value(values: jax.Array, axis: int, *, last: bool, skipna: bool) -> jax.Array:
    """The first or last value along `axis`; with `skipna`, the first or last valid one."""
    if not (skipna and is_inexact(values)):
        return lax.index_in_dim(values, -1 if last else 0, axis, keepdims=False)
    values = jnp.flip(values, axis) if last else values
    position = jnp.argmax(is_valid(values), axis, keepdims=True)
    return jnp.take_along_axis(values, position, axis).squeeze(axis)


def merge_axes(values: jax.Array, axis: Axis) -> tuple[jax.Array, tuple[int, ...]]:
    """`values` with the given axes merged into a last one, and those axes as a tuple."""
    listed = range(values.ndim) if axis is None else np.atleast_1d(axis).tolist()
    axes = tuple(range(values.ndim)[each] for each in listed)
    kept = [i for i in range(values.ndim) if i not in axes]
    size = math.prod(values.shape[i] for i in axes)
    return values.transpose(*kept, *axes).reshape(*(values.shape[i] for i in kept), size), axes
