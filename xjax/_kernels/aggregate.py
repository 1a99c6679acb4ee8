"""The weighted, masked mean that every score shares."""

import functools
import math
import operator
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from xjax._kernels.folds import SUM, Fold
from xjax._kernels.framework.dispatch import is_large, run
from xjax._kernels.framework.gradients import guarded
from xjax._kernels.quotients import quotient


@guarded
def weighted_means(
    values: Sequence[jax.Array],
    valid: jax.Array | None,
    weights: Sequence[jax.Array],
    axes: tuple[int, ...],
) -> tuple[list[jax.Array], jax.Array]:
    """The weighted mean of each array over `axes`, and where it has any weight behind it.

    The arrays share one shape and are zero where not `valid`. Each weight has their number of
    axes.
    """
    shape, dtype = values[0].shape, values[0].dtype
    weight = functools.reduce(
        operator.mul, [each.astype(dtype) for each in weights], jnp.ones((1,) * len(shape), dtype)
    )
    # Summing along the axes that no weight has, before weighting, saves work on every cell.
    unweighted = tuple(axis for axis in axes if weight.shape[axis] == 1)
    if valid is None:
        values = [each.sum(unweighted, keepdims=True) for each in values]
        total = weight.sum(axes) * jnp.asarray(math.prod(shape[axis] for axis in unweighted), dtype)
    else:
        count = valid.astype(dtype)
        if unweighted and is_large(count):
            *values, count = run(Fold(SUM), [*values, count], unweighted)
        total = (count * weight).sum(axes)
    if weights:  # a cell of no weight does not count, whatever it holds
        values = [jnp.where((weight == 0) & ~jnp.isfinite(x), 0, x) * weight for x in values]
    sums = [each.sum(axes) for each in values]
    has_weight = jnp.broadcast_to(total != 0, sums[0].shape)
    return [quotient(each, total) for each in sums], has_weight
