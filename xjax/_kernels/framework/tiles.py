"""Running a kernel on a few series at a time, so that its scratch arrays stay in a CPU's cache."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

from xjax._kernels.framework.kernel import Arrays, Axes, Form, Shapes

TILE_CELLS = 2**15
# Loops run best over a whole number of vectors, which have at most this many cells.
_VECTOR = 32


def blank(shape: tuple[int, ...], dtype: jnp.dtype, operands: Arrays) -> jax.Array:
    """An array for a loop to write over. XLA would share zeros between kernels, and copy them."""
    return jnp.full(shape, operands[-1].real[(0,) * operands[-1].ndim], dtype)


def in_tiles(form: Form, arrays: Arrays, axes: Axes, results: Shapes, fewest: int) -> Arrays:
    """`form(arrays, axes)`, whose `results` are declared, in tiles of `fewest` series or more.

    The axes before `axes` are merged into one, and so are those after. A tile is a range of each
    of the two. JAX moves a range that would pass the end back inside, so the last may overlap.
    """
    first, last = min(axes), max(axes) + 1
    outer, inner = math.prod(arrays[0].shape[:first]), math.prod(arrays[0].shape[last:])
    length = max(math.prod(each.shape[first:last]) for each in arrays)
    width = min(inner, max(TILE_CELLS // length // _VECTOR * _VECTOR, fewest))
    height = min(outer, max(TILE_CELLS // (length * width), -(-fewest // width)))
    down, across = -(-outer // height), -(-inner // width)
    if down * across == 1:
        return form(arrays, axes)

    def merged(shape: tuple[int, ...]) -> tuple[int, ...]:
        return outer, *shape[first:last], inner

    def spread(array: jax.Array) -> jax.Array:
        """An operand with its axes merged. One that holds for all series stays that small."""
        along = array.shape[first:last]
        if array.size == math.prod(along):
            return array.reshape(1, *along, 1)
        shape = (*arrays[0].shape[:first], *along, *arrays[0].shape[last:])
        return jnp.broadcast_to(array, shape).reshape(merged(shape))

    def tile_of(array: jax.Array, corner: Sequence[jax.Array]) -> jax.Array:
        sizes = min(height, len(array)), *array.shape[1:-1], min(width, array.shape[-1])
        return lax.dynamic_slice(array, corner, sizes)

    def compute_tile(i: jax.Array, wholes: Arrays) -> Arrays:
        corner = [i // across * height, *[i * 0] * (last - first), i % across * width]
        tiles = [tile_of(each, corner) for each in operands]
        parts = form(tiles, tuple(axis - first + 1 for axis in axes))
        return [lax.dynamic_update_slice(*x, corner) for x in zip(wholes, parts, strict=True)]

    operands = list(map(spread, arrays))
    start = [blank(merged(each.shape), each.dtype, operands) for each in results]
    # An unsigned counter spares JAX the test for negative positions.
    filled = lax.fori_loop(jnp.uint32(0), jnp.uint32(down * across), compute_tile, start)
    return [whole.reshape(like.shape) for whole, like in zip(filled, results, strict=True)]
