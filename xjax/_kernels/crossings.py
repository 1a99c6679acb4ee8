"""Interpolating each series where a position of its own first passes a target."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import lax

from xjax._kernels.blends import blend
from xjax._kernels.floats import float_dtype, widened
from xjax._kernels.framework.gradients import guarded
from xjax._kernels.framework.modes import numpy_rules
from xjax._kernels.quotients import quotient
from xjax._kernels.two_floats import TwoFloats

# The search compares at most this many times the cells of its operands and its result at once.
_MOST_SCRATCH = 4


def _first_crossing(position: TwoFloats, targets: TwoFloats, is_rounded: bool) -> jax.Array:
    """The first cell that holds each target, or else the length or more.

    Positions may turn back and have gaps, so each cell is compared with each target. That is done
    for a stretch of cells at a time, to bound the memory.
    """
    length = position.coarse.shape[-1]
    shape = jnp.broadcast_shapes(position.coarse.shape[:-1], targets.coarse.shape)
    wanted, stretch = targets.map(lambda x: x[..., None]), length
    if all(isinstance(size, int) for size in (*shape, length)):
        cells = math.prod(shape)
        stretch = min(length, _MOST_SCRATCH * (cells + position.coarse.size) // max(cells, 1))

    def search(start: jax.Array | int) -> jax.Array:
        cells = jnp.minimum(start + jnp.arange(stretch + 1), length - 1)
        # The last point is a cell of its own, so that one valid point can be hit.
        ends = position.map(lambda x: x[..., cells])
        here, following = ends.map(lambda x: x[..., :-1]), ends.map(lambda x: x[..., 1:])
        before, after = here.minus(wanted), following.minus(wanted)
        crosses = (before == 0) | ((before < 0) & (after > 0)) | ((before > 0) & (after < 0))
        # A position of 0.1 in float32 stands for 0.1, even if the series ends there.
        nearly = jnp.where(is_rounded & (here.coarse == wanted.coarse), cells[:-1], length)
        return jnp.where(crosses, cells[:-1], length + nearly).min(-1)

    def search_on(i: jax.Array, found: jax.Array) -> jax.Array:
        return jnp.minimum(found, search(i * stretch))

    found = search(0)
    if stretch is not length:
        found = lax.fori_loop(1, -(-length // stretch), search_on, found)
    return jnp.where(found < length, found, found - length)


@functools.partial(jax.jit, static_argnames="is_rounded")
@guarded
@numpy_rules()
def at_first_crossing(
    values: jax.Array, position: TwoFloats, targets: TwoFloats, *, is_rounded: bool
) -> jax.Array:
    """`values` along their last axis, where `position` first takes the value of each target.

    `is_rounded` says that one of those two came as floats of less than 64 bits.
    """
    length = values.shape[-1]
    first = _first_crossing(*lax.stop_gradient((position, targets)), is_rounded)

    def pick(cells: jax.Array, array: jax.Array) -> jax.Array:
        rank = max(array.ndim, cells.ndim + 1)
        array, cells = (x[(None,) * (rank - x.ndim)] for x in (array, cells[..., None]))
        return jnp.take_along_axis(array, cells, -1, mode="clip")[..., 0]

    # A hit takes its slope from the next cell, or at the end from the one before.
    has_next = jnp.isfinite(pick(first + 1, jnp.asarray(position.coarse))) & (first < length - 1)
    second = jnp.where(has_next, first + 1, jnp.maximum(first - 1, 0))
    start, end = (position.map(functools.partial(pick, cells)) for cells in (first, second))
    found, width = first < length, end.minus(start)
    has_slope = found & jnp.isfinite(width) & (width != 0)
    width, past = jnp.where(has_slope, width, 1), jnp.where(has_slope, targets.minus(start), 0)
    short = jnp.where(has_slope, end.minus(targets), 1)
    low, high = (pick(cells, widened(values)) for cells in (first, second))
    done, left = (quotient(x, width).astype(low.real.dtype) for x in (past, short))
    between = blend(low, high, done, left)
    is_hit = (done == 0) | (is_rounded & (start.coarse == targets.coarse))
    result = jnp.where(is_hit & ~jnp.isfinite(between), low, between)
    return jnp.where(found, result, jnp.nan).astype(float_dtype(values))
