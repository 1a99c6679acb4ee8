"""Reductions of the valid cells of large arrays of floats, by way of folds. Reduced axes stay."""

import re

import jax
import jax.numpy as jnp
from jax import lax

from xjax._kernels import folds
from xjax._kernels.floats import computed_once
from xjax._kernels.framework.dispatch import is_large
from xjax._kernels.framework.kernel import Axes


def total(values: jax.Array, valid: jax.Array, axes: Axes) -> jax.Array:
    """The sum, which is 0 for no cells."""
    return folds.fold(folds.SUM, jnp.where(valid, values, 0), axes)


def _extreme(
    operation: folds.Operation, values: jax.Array, valid: jax.Array, axes: Axes
) -> jax.Array:
    values = jnp.where(valid, values, jnp.nan)
    return folds.as_one_of(axes, folds.fold(operation, lax.stop_gradient(values), axes), values)


def maximum(values: jax.Array, valid: jax.Array, axes: Axes) -> jax.Array:
    """The greatest value, or NaN."""
    return _extreme(folds.LARGEST, values, valid, axes)


def minimum(values: jax.Array, valid: jax.Array, axes: Axes) -> jax.Array:
    """The least value, or NaN."""
    return _extreme(folds.SMALLEST, values, valid, axes)


def position_of_extreme(values: jax.Array, axis: int, largest: bool) -> jax.Array:
    """The position of the first greatest or least value, or the length if there is none."""
    values = computed_once(lax.stop_gradient(values))
    extreme = folds.fold(folds.LARGEST if largest else folds.SMALLEST, values, (axis,))
    # NumPy takes NaN for the infinity that cannot win, so the two can tie.
    ties = jnp.isnan(values) & (extreme == (-jnp.inf if largest else jnp.inf))
    positions = lax.broadcasted_iota(jnp.int32, values.shape, axis)
    candidates = jnp.where((values == extreme) | ties, positions, values.shape[axis])
    return folds.fold(folds.LEAST_INTEGER, candidates, (axis,)).astype(int)


def weighted_total(subscripts: str, *arrays: jax.Array, is_masked: bool) -> jax.Array | None:
    """xarray's `einsum` of large floats with weights that add no axis, or else None.

    A matrix product is quicker along the last axis, unless it would have to store a masked copy.
    """
    found = re.fullmatch(r"\.\.\.(\w*),\.\.\.(\w*)->\.\.\.(\w*)", subscripts)
    if not found or not is_large(arrays[0]) or not jnp.issubdtype(arrays[0].dtype, jnp.floating):
        return None
    (names, weight_names, kept), (values, weights) = found.groups(), arrays
    if not set(weight_names) <= set(names) or kept != "".join(x for x in names if x in kept):
        return None
    if not names or not (is_masked or names[-1] in kept):
        return None

    def axes_not_in(some: str) -> Axes:
        return tuple(i - len(names) for i, name in enumerate(names) if name not in some)

    in_order = "".join(name for name in names if name in weight_names)
    weights = jnp.einsum(f"...{weight_names}->...{in_order}", weights)
    products = values * jnp.expand_dims(weights, axes_not_in(weight_names))
    summed = axes_not_in(kept)
    return folds.fold(folds.SUM, products, summed).squeeze(summed)
