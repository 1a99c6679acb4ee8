"""The mean and the variance of floats. `valid` marks the cells that count, or is None for all.

The reduced axes stay, with one cell.
"""

import functools
import math

import jax
import jax.numpy as jnp
from jax import lax

from xjax._kernels import folds
from xjax._kernels.dispatch import is_large, run
from xjax._kernels.kernel import Arrays, Axes
from xjax._kernels.modes import numpy_rules
from xjax._kernels.quotients import quotient


def _totals(arrays: Arrays, valid: jax.Array | None, axes: Axes) -> Arrays:
    """The sum of each array. Large ones with a mask are added up in one pass."""
    if valid is not None:
        arrays = [jnp.where(valid, each, 0) for each in arrays]
        if is_large(valid) and not any(map(jnp.iscomplexobj, arrays)):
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


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _squares(
    axes: Axes, values: jax.Array, valid: jax.Array | None, mean: jax.Array, count: jax.Array
) -> jax.Array:
    return _totals([_inner(values - mean, values - mean)], valid, axes)[0]


@_squares.defjvp
@numpy_rules()  # JAX may call this long after the function itself has returned
def _squares_jvp(axes: Axes, primals: Arrays, tangents: Arrays) -> tuple[jax.Array, jax.Array]:
    values, valid, mean, count = primals
    departures = values - mean if valid is None else jnp.where(valid, values - mean, 0)
    squares, excess = _totals([_inner(departures, departures), departures], valid, axes)
    # The mean has been rounded. Left in the departures, its error would give constant data a
    # gradient, which the root of so small a variance then makes large.
    departures -= quotient(excess, jnp.maximum(count, 1))
    # The sum is least at the mean, so a move of that changes nothing. This saves a pass.
    return squares, _totals([2 * _inner(departures, tangents[0])], valid, axes)[0]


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
