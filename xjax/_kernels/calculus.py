"""Finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xjax._kernels.floats import Values, float_dtype, widened


def _three_point(cells: list[jax.Array], weights: list[jax.Array]) -> jax.Array:
    """The weighted sum of three cells, whose weights add up to 0.

    It is taken over differences, so that a large offset costs no accuracy. Those would turn an
    infinity into NaN, so there it is the plain sum.
    """
    first, middle, last = cells
    stable = (first - middle) * weights[0] + (last - middle) * weights[2]
    plain = sum(cell * weight for cell, weight in zip(cells, weights, strict=True))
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
    steps = np.diff(x.astype(np.float64)) if isinstance(x, np.ndarray) else _traced_steps(x)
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
        return _three_point([part(start + i, length) for i in range(3)], weights)

    if isinstance(steps, np.ndarray) and (steps == steps[0]).all():
        # As in NumPy, a NaN does not spoil its own cell on an even grid.
        inner = (part(2, size - 2) - part(0, size - 2)) * along(0.5 / steps[:1])
    else:
        inner = slope_of_parabola(0, size - 2, at=1)
    if edge_order == 2:
        first, last = slope_of_parabola(0, 1, at=0), slope_of_parabola(size - 3, 1, at=2)
    else:
        first = (part(1) - part(0)) * along(1 / steps[:1])
        last = (part(size - 1) - part(size - 2)) * along(1 / steps[-1:])
    return jnp.concatenate([first, inner, last], axis).astype(float_dtype(values))


def _traced_steps(x: jax.Array) -> jax.Array:
    # Signed integers are subtracted first, since floats could blur them.
    return widened(jnp.diff(x if x.dtype.kind == "i" and x.itemsize >= 4 else widened(x)))
