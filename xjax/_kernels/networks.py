"""Sorting many short series at once on a CPU, with Batcher's bitonic network.

XLA sorts one series after another, and branches on each comparison. A network compares fixed pairs
of rows, so each instruction serves as many series as a vector holds.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

# A network makes about log2(n) / 2 times as many comparisons as a sort, so long series gain little.
_LONGEST = 2048
# With fewer series than this LLVM does not vectorise. With many more, a tile leaves the cache.
LANES = 64


def has_lanes(values: jax.Array, axis: int) -> bool:
    """Whether the series are short and many enough to be worked on side by side."""
    length = values.shape[axis]
    return 1 < length <= _LONGEST and values.size >= LANES * length


def in_rows(values: jax.Array, axis: int) -> jax.Array:
    """`values` with a column for each series."""
    return jnp.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)


def from_rows(rows: jax.Array, like: jax.Array, axis: int) -> jax.Array:
    """The reverse of `in_rows(like, axis)`, for any number of rows."""
    others = like.shape[:axis] + like.shape[axis + 1 :]
    return jnp.moveaxis(rows.reshape(len(rows), *others), 0, axis)


@functools.cache
def _partners(length: int) -> np.ndarray:
    """For each stage, the row that each row is compared with.

    The stages are grouped by four, as (loop step, 2, 2), and padded with ones that move nothing.
    The earlier row of a pair always gets the lesser key. So the rows that a power of two would add,
    with the greatest keys, would never move, and can be left out.
    """
    rows, masks = np.arange(length), []
    for level in range(1, (length - 1).bit_length() + 1):
        masks += [2**level - 1, *(2**bit for bit in reversed(range(level - 1)))]
    masks += [0] * (-len(masks) % 4)
    stages = [np.where(rows ^ mask < length, rows ^ mask, rows) for mask in masks]
    return np.array(stages, np.uint32).reshape(-1, 2, 2, length)


def sorted_rows(keys: jax.Array) -> jax.Array:
    """Integers with each column in order."""
    rows = jnp.arange(len(keys), dtype=jnp.uint32)

    def at(array: jax.Array, positions: jax.Array) -> jax.Array:
        return array.at[positions].get(mode="promise_in_bounds")

    def compared(is_earlier: jax.Array, own: jax.Array, other: jax.Array) -> jax.Array:
        return jnp.where(is_earlier[:, None], jnp.minimum(own, other), jnp.maximum(own, other))

    # A pass over the keys does two stages. After two passes they are back in the loop's own array.
    def two_passes(keys: jax.Array, tables: jax.Array) -> tuple[jax.Array, None]:
        for first, second, both in tables:
            own = compared(rows < first, keys, at(keys, first))
            other = compared(second < both, at(keys, second), at(keys, both))
            keys = lax.optimization_barrier(compared(rows < second, own, other))
        return keys, None

    stages = _partners(len(keys))
    both = np.take_along_axis(stages[:, :, :1], stages[:, :, 1:].astype(int), -1)
    return lax.scan(two_passes, keys, jnp.asarray(np.concatenate([stages, both], 2)))[0]
