"""Finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xjax._base.types import Values
from xjax._kernels.blends import linear_in_the_data
from xjax._kernels.floats import float_dtype, widened
from xjax._kernels.moves import concatenate
from xjax._kernels.quotients import quotient


@linear_in_the_data
def _three_point(
    first: jax.Array, middle: jax.Array, last: jax.Array, *weights: jax.Array
) -> jax.Array:
    """The weighted sum of three cells, whose weights add up to 0.

    It is taken over differences, so that a large offset costs no accuracy. Those would turn an
    infinity into NaN, so there it is the plain sum.
    """
    stable = (first - middle) * weights[0] + (last - middle) * weights[2]
    plain = first * weights[0] + middle * weights[1] + last * weights[2]
    return jnp.where(jnp.isfinite(stable), stable, lax.stop_gradient(plain))


@np.errstate(divide="ignore", invalid="ignore")
def gradient(values: jax.Array, x: Values, *, axis: int, edge_order: int | None = 1) -> jax.Array:
    """As `numpy.gradient` along one axis, whose positions are `x`. Static ones stay in float64."""
    size = values.shape[axis]
    edge_order = 1 if edge_order is None else edge_order  # None is what jnp.gradient takes
    if edge_order not in (1, 2):
        raise ValueError("'edge_order' greater than 2 not supported")
    if size <= edge_order:
        raise ValueError(
            "Shape of array too small to calculate a numerical gradient, "
            "at least (edge_order + 1) elements are required."
        )
    steps = np.diff(x.astype(np.float64)) if isinstance(x, np.ndarray) else traced_steps(x)
    wide = widened(values)

    def part(start: int, length: int = 1) -> jax.Array:
        return lax.slice_in_dim(wide, start, start + length, axis=axis)

    def along(factors: Values) -> jax.Array:
        shape = (-1,) + (1,) * (wide.ndim - axis % wide.ndim - 1)
        return jnp.asarray(factors, wide.real.dtype).reshape(shape)

    def slope_of_parabola(start: int, length: int, at: int) -> jax.Array:
        """The slope of the parabola through each three cells from `start`, at one of them."""
        behind, ahead = steps[start : start + length], steps[start + 1 : start + 1 + length]
        both = behind + ahead
        tops = [
            (-behind - both, both, -behind),
            (-ahead, ahead - behind, behind),
            (ahead, -both, ahead + both),
        ][at]
        bottoms = behind * both, behind * ahead, ahead * both
        weights = [along(top / bottom) for top, bottom in zip(tops, bottoms, strict=True)]
        return _three_point(*(part(start + i, length) for i in range(3)), *weights)

    if isinstance(steps, np.ndarray) and (steps == steps[0]).all():
        # As in NumPy, a NaN does not spoil its own cell on an even grid.
        inner = quotient(part(2, size - 2) - part(0, size - 2), along(2 * steps[:1]))
    else:
        inner = slope_of_parabola(0, size - 2, at=1)
    if edge_order == 2:
        first, last = slope_of_parabola(0, 1, at=0), slope_of_parabola(size - 3, 1, at=2)
    else:
        first = quotient(part(1) - part(0), along(steps[:1]))
        last = quotient(part(size - 1) - part(size - 2), along(steps[-1:]))
    return concatenate([first, inner, last], axis).astype(float_dtype(values))


def traced_steps(x: jax.Array, axis: int = -1) -> jax.Array:
    """The distance from each position to the next."""
    # Signed integers are subtracted first, since floats could blur them.
    return widened(
        jnp.diff(x if x.dtype.kind == "i" and x.itemsize >= 4 else widened(x), axis=axis)
    )
