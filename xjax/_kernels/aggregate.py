"""The weighted, masked mean that every score shares."""

import functools
import math
import operator
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

# A variadic reduce adds in sequence, which is accurate enough in float32 up to this many terms.
_LONGEST_ROW = 4096

# Some arrays, and one that tells how many of their cells are valid.
_Sums = tuple[tuple[jax.Array, ...], jax.Array]


@jax.custom_jvp
def _row_sums(values: tuple[jax.Array, ...], valid: jax.Array) -> _Sums:
    """The sums of each array and of `valid` along the last axis, in one pass over memory."""
    operands = (*values, valid.astype(values[0].dtype))
    zeros = tuple(jnp.zeros((), each.dtype) for each in operands)
    *sums, count = lax.reduce(
        operands, zeros, lambda a, b: tuple(map(operator.add, a, b)), [valid.ndim - 1]
    )
    return tuple(each[..., None] for each in sums), count[..., None]


@_row_sums.defjvp
def _row_sums_jvp(primals: _Sums, tangents: _Sums) -> tuple[_Sums, _Sums]:
    sums, count = _row_sums(*primals)
    return (sums, count), (
        tuple(each.sum(-1, keepdims=True) for each in tangents[0]),
        jnp.zeros_like(count),
    )


def weighted_means(
    values: Sequence[jax.Array],
    valid: jax.Array | None,
    weights: Sequence[jax.Array],
    axes: tuple[int, ...],
) -> tuple[list[jax.Array], jax.Array]:
    """The weighted mean of each array over `axes`, and where it has any weight behind it.

    The arrays share one shape and are zero where not `valid`. Each weight has their number of
    axes. Where there is no weight the mean is 0, so its gradient stays finite.
    """
    shape, dtype = values[0].shape, values[0].dtype
    weight = functools.reduce(
        operator.mul, [each.astype(dtype) for each in weights], jnp.ones((1,) * len(shape), dtype)
    )
    # Summing along the axes that no weight has, before weighting, saves work on every cell.
    unweighted = tuple(axis for axis in axes if weight.shape[axis] == 1)
    if valid is None:
        values = [each.sum(unweighted, keepdims=True) for each in values]
        total = weight.sum(axes) * float(math.prod(shape[axis] for axis in unweighted))
    else:
        by_rows = len(shape) - 1 in unweighted and shape[-1] <= _LONGEST_ROW
        values, count = (
            _row_sums(tuple(values), valid) if by_rows else (values, valid.astype(dtype))
        )
        total = (count * weight).sum(axes)
    sums = [(each * weight if weights else each).sum(axes) for each in values]
    has_weight = jnp.broadcast_to(total != 0, sums[0].shape)
    return [each / jnp.where(has_weight, total, 1) for each in sums], has_weight
