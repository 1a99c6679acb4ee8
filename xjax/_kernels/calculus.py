"""Finite differences."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xjax._kernels.floats import float_dtype, widened


def gradient(values: jax.Array, x: Any, *, axis: int, edge_order: int | None = 1) -> jax.Array:
    """As `numpy.gradient` along one axis, whose positions are `x`.

    It works on differences of values, and of static positions in float64, so large offsets
    in either cost no accuracy.
    """
    size = values.shape[axis]
    edge_order = 1 if edge_order is None else edge_order  # None is what jnp.gradient takes
    if edge_order not in (1, 2):
        raise ValueError("'edge_order' greater than 2 not supported")
    if size <= edge_order:
        raise ValueError(
            "Shape of array too small to calculate a numerical gradient, "
            "at least (edge_order + 1) elements are required."
        )
    is_static = isinstance(x, np.ndarray)
    steps = np.diff(x.astype(np.float64)) if is_static else jnp.diff(widened(x))
    wide = widened(values)

    def part(array: Any, start: int, stop: int) -> jax.Array:
        return lax.slice_in_dim(array, start, stop, axis=axis)

    def along(factors: Any) -> jax.Array:
        shape = (-1,) + (1,) * (wide.ndim - axis % wide.ndim - 1)
        return jnp.asarray(factors, wide.real.dtype).reshape(shape)

    slopes = jnp.diff(wide, axis=axis) * along(1 / steps)
    behind, ahead = part(slopes, 0, size - 2), part(slopes, 1, size - 1)
    share = steps[:-1] / (steps[:-1] + steps[1:])
    if is_static and (steps == steps[0]).all():
        # As in NumPy, a NaN does not spoil its own cell on an even grid.
        inner = (part(wide, 2, size) - part(wide, 0, size - 2)) * along(0.5 / steps[:1])
    else:
        inner = behind * along(1 - share) + ahead * along(share)
    first, last = part(slopes, 0, 1), part(slopes, size - 2, size - 1)
    if edge_order == 2:
        first += (first - part(slopes, 1, 2)) * along(share[:1])
        last += (last - part(slopes, size - 3, size - 2)) * along(1 - share[-1:])
    return jnp.concatenate([first, inner, last], axis).astype(float_dtype(values))
