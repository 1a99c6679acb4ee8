"""The mean and the variance of floats. `valid` marks the cells that count, or is None for all.

The reduced axes stay, with one cell.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from xjax._kernels import folds
from xjax._kernels.framework.dispatch import is_large, run
from xjax._kernels.framework.gradients import guarded, safe_sqrt, with_nan_gradient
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


@functools.partial(jax.jit, static_argnames="axes")
def mean(values: jax.Array, valid: jax.Array | None, axes: Axes) -> jax.Array:
    """The mean, in one pass."""
    total, count = _total_and_count(values, valid, axes)
    result = quotient(total, count)
    return result if valid is None else with_nan_gradient(result, values, count == 0)


def _inner(left: jax.Array, right: jax.Array) -> jax.Array:
    return (left.conj() * right).real


def squared_departures(
    values: jax.Array,
    valid: jax.Array | None,
    total: jax.Array,
    count: jax.Array,
    add_up: Callable[[Arrays], Arrays],
    at_cells: Callable[[jax.Array], jax.Array] = lambda results: results,
) -> jax.Array:
    """The sum of the squared departures from the true mean, of which `total / count` is a rounding.

    Left in, the rounding would give constant data a tiny variance, whose root has a large gradient.
    With it taken out the sum does not depend on the mean, which saves the gradient a pass. `add_up`
    gives sums like `total`, and `at_cells` lays those out to broadcast against the cells.
    """
    departures = values - at_cells(lax.stop_gradient(quotient(total, jnp.maximum(count, 1))))
    departures = departures if valid is None else jnp.where(valid, departures, 0)
    squares, excess = add_up([_inner(departures, departures), departures])
    drift = quotient(excess, jnp.maximum(count, 1))
    corrected = squares - jnp.where(jnp.isinf(squares), 0, _inner(drift, excess))
    return corrected - lax.stop_gradient(jnp.where(corrected < 0, corrected, 0))


def per_degree_of_freedom(
    squares: jax.Array, count: jax.Array, ddof: float, skipna: bool
) -> jax.Array:
    """The variance. With too few samples `numpy.var` divides by 0, and `nanvar` gives NaN."""
    undefined = jnp.nan if skipna else lax.stop_gradient(squares) / 0
    return jnp.where(count > ddof, quotient(squares, count - ddof), undefined)


@functools.partial(jax.jit, static_argnames=("axes", "skipna"))
@guarded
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
        squares = squared_departures(values, valid, total, count, lambda x: _totals(x, None, axes))
    else:
        (squares,) = _totals([_inner(values - centre, values - centre)], valid, axes)
    result = per_degree_of_freedom(squares, count, ddof, skipna)
    return with_nan_gradient(result, values, jnp.broadcast_to(count <= ddof, result.shape))


@functools.partial(jax.jit, static_argnames="axes")
@guarded
def correlation(left: jax.Array, right: jax.Array, axes: Axes) -> jax.Array:
    """Pearson's, in two passes, of the cells where neither of two real arrays is NaN."""
    valid = ~(jnp.isnan(left) | jnp.isnan(right))
    *totals, count = _totals([left, right, jnp.ones_like(left)], valid, axes)
    means = [lax.stop_gradient(quotient(each, jnp.maximum(count, 1))) for each in totals]
    x, y = (
        jnp.where(valid, each - mean, 0) for each, mean in zip((left, right), means, strict=True)
    )
    xy, xx, yy, sum_x, sum_y = _totals([x * y, x * x, y * y, x, y], None, axes)
    # As in `squared_departures`, this takes out what the rounding of the means has added.
    drift_x, drift_y = (quotient(each, jnp.maximum(count, 1)) for each in (sum_x, sum_y))
    spreads = safe_sqrt(xx - drift_x * sum_x), safe_sqrt(yy - drift_y * sum_y)
    is_defined = (spreads[0] > 0) & (spreads[1] > 0)
    return jnp.where(is_defined, quotient(xy - drift_x * sum_y, spreads[0] * spreads[1]), jnp.nan)
