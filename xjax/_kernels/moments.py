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
from xjax._kernels.framework.modes import numpy_rules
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


def _squares_and_drift(
    axes: Axes, values: jax.Array, valid: jax.Array | None, mean: jax.Array, count: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The sum of the squared departures from the true mean, and how far that is from `mean`.

    `mean` has been rounded. Left in, its error would give constant data a tiny variance, whose root
    has a large gradient.
    """
    squares, excess = _totals([_inner(values - mean, values - mean), values - mean], valid, axes)
    drift = quotient(excess, jnp.maximum(count, 1))
    correction = jnp.where(jnp.isinf(squares), 0, _inner(drift, excess))
    return jnp.maximum(squares - correction, 0), drift


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _squares(
    axes: Axes, values: jax.Array, valid: jax.Array | None, mean: jax.Array, count: jax.Array
) -> jax.Array:
    return _squares_and_drift(axes, values, valid, mean, count)[0]


@_squares.defjvp
@numpy_rules()  # JAX may call this long after the function itself has returned
def _squares_jvp(axes: Axes, primals: Arrays, tangents: Arrays) -> tuple[jax.Array, jax.Array]:
    values, valid, mean, _ = primals
    departures = (values - mean) - _squares_and_drift(axes, *primals)[1]
    departures = departures if valid is None else jnp.where(valid, departures, 0)
    # The sum is least at the mean, so a move of that changes nothing. This saves a pass.
    return _squares(axes, *primals), _totals([2 * _inner(departures, tangents[0])], valid, axes)[0]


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
