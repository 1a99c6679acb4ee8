"""Merging the cells of each moving window, by way of shifted copies of the data.

A window of 30 cells is six windows of 5, each 5 further on. So a few passes reach any size, and
each pass merges only a handful of arrays. Nothing is subtracted, so rounding errors and infinities
stay in their own windows. Nothing loops, so the method serves every platform. For long windows on
a CPU there is `stream`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

State = tuple[jax.Array, ...]
Merge = Callable[[Sequence[State]], State]
Stored = TypeVar("Stored", jax.Array, State)

# A pass cuts a window into one of these numbers of parts. With many more, XLA stops fusing them.
_PART_COUNTS = (6, 5, 4)


class Reach(NamedTuple):
    """How many cells a window takes in along `axis`, before and after its own."""

    axis: int
    behind: int
    ahead: int

    def mirrored(self) -> "Reach":
        """Where the windows lie that take in a cell."""
        return Reach(self.axis, self.ahead, self.behind)


@functools.cache
def _barrier_has_a_gradient() -> bool:
    try:
        jax.eval_shape(jax.grad(lax.optimization_barrier), 0.0)
    except NotImplementedError:
        return False
    return True


def materialize(arrays: Stored) -> Stored:
    """Keeps XLA from computing `arrays` again for each of their many uses."""
    return lax.optimization_barrier(arrays) if _barrier_has_a_gradient() else arrays


def padded(values: jax.Array, fill: float, reaches: Sequence[Reach]) -> jax.Array:
    """`values` with as many more cells as the windows at its ends take in."""
    widths = [(0, 0, 0)] * values.ndim
    for axis, behind, ahead in reaches:
        widths[axis] = (behind, ahead, 0)
    return materialize(lax.pad(values, jnp.array(fill, values.dtype), widths))


def _merged(merge: Merge, cells: State, axis: int, size: int) -> State:
    length = cells[0].shape[axis] - size + 1

    def shifted(state: State, start: int) -> State:
        return tuple(lax.slice_in_dim(each, start, start + length, axis=axis) for each in state)

    if size <= max(_PART_COUNTS) + 1:
        return merge([shifted(cells, start) for start in range(size)])
    count = min(_PART_COUNTS, key=lambda each: size % each)
    span = size // count
    parts = materialize(_merged(merge, cells, axis, span))
    whole_parts = [shifted(parts, i * span) for i in range(count)]
    return merge(whole_parts + [shifted(cells, start) for start in range(count * span, size)])


def slide(merge: Merge, cells: State, reaches: Sequence[Reach]) -> State:
    """The state of each window, from that of each cell of padded data."""
    for i, (axis, behind, ahead) in enumerate(reaches):
        cells = _merged(merge, materialize(cells) if i else cells, axis, behind + 1 + ahead)
    return cells


def stream(
    lift: Callable[[jax.Array], State],
    merge: Merge,
    finish: Callable[[State], jax.Array],
    values: jax.Array,
    reach: Reach,
) -> jax.Array:
    """The result of each window by van Herk's method: two loops, however long the window is.

    With the axis cut into blocks as long as the window, each window is the end of one block and
    the start of the next. The first loop stores those ends, and the second adds the starts.
    """
    rows = jnp.moveaxis(values, reach.axis, 0)
    length, ahead, size = len(rows), reach.ahead, reach.behind + 1 + reach.ahead
    empty = lift(jnp.full_like(rows[0], jnp.nan))

    def only_if(condition: jax.Array, state: State) -> State:
        return tuple(jnp.where(condition, *pair) for pair in zip(state, empty, strict=True))

    def row_at(t: jax.Array, array: jax.Array = rows) -> jax.Array:
        return lax.dynamic_index_in_dim(array, jnp.clip(t, 0, length - 1), keepdims=False)

    def put(array: jax.Array, row: jax.Array, at: jax.Array) -> jax.Array:
        return lax.dynamic_update_index_in_dim(array, row, jnp.clip(at, 0, length - 1), 0)

    # The end of the previous block is stored in the row whose window needs it, and the result
    # then overwrites it. `put` clips a position past the end to the last row. That does no harm,
    # since the positions count down, and the last row's own value is written after those.
    def backward(i: jax.Array, carry: tuple[State, State]) -> tuple[State, State]:
        t = length - 1 - i
        end = only_if(t % size != size - 1, carry[0])
        ends = tuple(put(x, row, t + size - ahead) for x, row in zip(carry[1], end, strict=True))
        return merge([lift(row_at(t)), end]), ends

    def advance(t: jax.Array, start: State) -> State:
        return merge([only_if(t % size != 0, start), only_if(t < length, lift(row_at(t)))])

    def forward(i: jax.Array, carry: tuple[State, jax.Array]) -> tuple[State, jax.Array]:
        start, results = advance(i + ahead, carry[0]), carry[1]
        end = only_if(i + ahead >= size, tuple(row_at(i, x) for x in (*ends[:-1], results)))
        return start, put(results, finish(merge([end, start])), i)

    _, ends = lax.fori_loop(0, length, backward, (empty, tuple(map(jnp.zeros_like, lift(rows)))))
    first = lax.fori_loop(0, ahead, advance, empty)
    return jnp.moveaxis(lax.fori_loop(0, length, forward, (first, ends[-1]))[1], 0, reach.axis)
