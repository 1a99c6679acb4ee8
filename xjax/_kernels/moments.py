"""The mean and the variance of floats. `valid` marks the cells that count, or is None for all.

The reduced axes stay, with one cell.
"""

import functools
import math

import jax
import jax.numpy as jnp
from jax import lax

from xjax._kernels import folds
from xjax._kernels.framework.dispatch import is_large, run
from xjax._kernels.framework.kernel import Arrays, Axes
from xjax._kernels.quotients import quotient


def _totals(arrays: Arrays, valid: jax.Array | None, axes: Axes) -> Arrays:
    """The sum of each array. Large ones that XLA would have to store are added up in one pass."""
    if valid is not None:
        arrays = [jnp.where(valid, each, 0) for each in arrays]
    is_real = not any(map(jnp.iscomplexobj, arrays))
    if is_real and is_large(arrays[0]) and (valid is not None or len(arrays) > 1):
        return run(folds.Fold(folds.SUM), arrays, axes)
    return [each.sum(axes, keepdims=True) for each in arrays]


def _total_and_count(values: jax.Array, valid: jax.Array | None, axes: Axes) -> Arrays:
    dtype = jnp.finfo(values.dtype).dtype
    if valid is not None:
        return _totals([values, jnp.ones(values.shape, dtype)], valid, axes)
    count = jnp.asarray(math.prod(values.shape[axis] for axis in axes), dtype)
    return *_totals([values], None, axes), count


def _ratio(top: jax.Array, bottom: jax.Array) -> jax.Array:
    """NaN where `bottom` is not positive, with a gradient that is not."""
    return jnp.where(bottom > 0, quotient(top, jnp.where(bottom > 0, bottom, 1)), jnp.nan)


@functools.partial(jax.jit, static_argnames="axes")
def mean(values: jax.Array, valid: jax.Array | None, axes: Axes) -> jax.Array:
    """The mean, in one pass."""
    divide = quotient if valid is None else _ratio
    return divide(*_total_and_count(values, valid, axes))


def _inner(left: jax.Array, right: jax.Array) -> jax.Array:
    return (left.conj() * right).real


def _squares(
    axes: Axes, values: jax.Array, valid: jax.Array | None, mean: jax.Array, count: jax.Array
) -> jax.Array:
    """The sum of the squared departures from the true mean, of which `mean` is a rounding.

    Left in, the error of `mean` would give constant data a tiny variance, whose root has a large
    gradient. With it taken out the sum does not depend on `mean`, which saves the gradient a pass.
    """
    departures = values - lax.stop_gradient(mean)
    departures = departures if valid is None else jnp.where(valid, departures, 0)
    squares, excess = _totals([_inner(departures, departures), departures], None, axes)
    drift = quotient(excess, jnp.maximum(count, 1))
    corrected = squares - jnp.where(jnp.isinf(squares), 0, _inner(drift, excess))
    return corrected - lax.stop_gradient(jnp.where(corrected < 0, corrected, 0))


@functools.partial(jax.jit, static_argnames=("axes", "skipna"))
def variance(
    values: jax.Array,
    valid: jax.Array | None,
    axes: Axes,
    *,
    skipna: bool,
    ddof: float,
    centre: jax.Array | None = None,
) -> jax.Array:
    """The variance, in one pass for the mean and one for the departures from it or `centre`."""
    total, count = _total_and_count(values, valid, axes)
    if centre is None:
        squares = _squares(axes, values, valid, quotient(total, jnp.maximum(count, 1)), count)
    else:
        (squares,) = _totals([_inner(values - centre, values - centre)], valid, axes)
    result = _ratio(squares, count - ddof)
    # With too few samples `numpy.var` divides by zero, and `numpy.nanvar` gives NaN.
    return result if skipna else jnp.where(count > ddof, result, lax.stop_gradient(squares) / 0)
