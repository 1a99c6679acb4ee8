"""Running a kernel on a few series at a time, so that its scratch arrays stay in a CPU's cache."""

import math

import jax
import jax.numpy as jnp
from jax import lax

from xjax._kernels.framework.kernel import Arrays, Axes, Form, Shapes

TILE_CELLS = 2**15
# Shorter runs of adjacent cells are slow to fetch from memory.
SHORTEST_RUN = 256
# LLVM unrolls a loop over fewer series than this, and then does not vectorise it.
FEWEST_SERIES = 256


def blank(shape: tuple[int, ...], dtype: jnp.dtype, operands: Arrays) -> jax.Array:
    """An array for a loop to write over. XLA would share zeros between kernels, and copy them."""
    return jnp.full(shape, operands[-1].real[(0,) * operands[-1].ndim], dtype)


def in_tiles(form: Form, arrays: Arrays, axes: Axes, results: Shapes) -> Arrays:
    """`form(arrays, axes)`, whose `results` are declared, computed tile by tile.

    The axes before `axes` are merged into one, and so are those after. A tile is a range of each
    of the two. JAX moves a range that would pass the end back inside, so the last may overlap.
    """
    first, last = min(axes), max(axes) + 1
    outer, inner = math.prod(arrays[0].shape[:first]), math.prod(arrays[0].shape[last:])
    length = max(math.prod(each.shape[first:last]) for each in arrays)
    width = min(inner, max(TILE_CELLS // length, SHORTEST_RUN))
    height = min(outer, max(TILE_CELLS // (length * width), -(-FEWEST_SERIES // width)))
    down, across = -(-outer // height), -(-inner // width)
    if down * across == 1:
        return form(arrays, axes)

    def merged(shape: tuple[int, ...]) -> tuple[int, ...]:
        return outer, *shape[first:last], inner

    def compute_tile(i: jax.Array, wholes: Arrays) -> Arrays:
        corner = [i // across * height, *[i * 0] * (last - first), i % across * width]
        tiles = [lax.dynamic_slice(x, corner, (height, *x.shape[1:-1], width)) for x in operands]
        parts = form(tiles, tuple(axis - first + 1 for axis in axes))
        return [lax.dynamic_update_slice(*x, corner) for x in zip(wholes, parts, strict=True)]

    operands = [each.reshape(merged(each.shape)) for each in arrays]
    start = [blank(merged(each.shape), each.dtype, operands) for each in results]
    # An unsigned counter spares JAX the test for negative positions.
    filled = lax.fori_loop(jnp.uint32(0), jnp.uint32(down * across), compute_tile, start)
    return [whole.reshape(like.shape) for whole, like in zip(filled, results, strict=True)]
