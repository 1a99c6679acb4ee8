"""Reductions that take in the arithmetic before them, so that no masked copy is ever stored.

On a CPU, XLA gives a plain sum or maximum to a library, which needs its operand in memory. For a
mean that skips NaN, that is two arrays as large as the data. Any other reduction it fuses, but
computes a cell at a time. So each axis is cut into about a dozen slabs, and those are merged by a
reduction that is short enough to be unrolled and vectorised. The library gets the small rest.
A sum so becomes a tree, and loses no accuracy on a long axis.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from xjax._kernels.floats import widened
from xjax._kernels.framework.dispatch import run
from xjax._kernels.framework.kernel import Arrays, Axes, Form, Kernel, Shapes, resized
from xjax._kernels.framework.modes import numpy_rules
from xjax._mesh.shards import Cuts

# The longest reduction that LLVM unrolls. To cut up so short a last axis would spoil its vectors.
_LONGEST_UNROLLED = 32
# In order of preference. A count that divides the axis leaves no cells over.
_SLAB_COUNTS = (12, 10, 9, 8, 11, 13, 14, 15, 16)
# So many cells that what is left of them after 12 slabs would not stay in the cache.
_HUGE = 2**24
_MORE_SLAB_COUNTS = (24, 25, 27, 30, 20)


class Operation(NamedTuple):
    """How two cells merge, the result of no cells, and JAX's own reductions."""

    merge: Callable[[jax.Array, jax.Array], jax.Array]
    empty: Callable[[jnp.dtype], float]
    plain: Callable[..., jax.Array]
    # Takes each device's result, and the names of some mesh axes.
    across_devices: Callable[[jax.Array, tuple[str, ...]], jax.Array]


def _greatest_across(own: jax.Array, names: tuple[str, ...]) -> jax.Array:
    greatest = lax.pmax(jnp.where(jnp.isnan(own), -jnp.inf, own), names)
    return jnp.where(lax.pmin(jnp.isnan(own).astype(jnp.int8), names), jnp.nan, greatest)


SUM = Operation(jnp.add, lambda _: 0, jnp.sum, lax.psum)
# These two are for floats, and skip NaN.
LARGEST = Operation(
    lambda a, b: jnp.where((a > b) | (b != b), a, b),
    lambda _: jnp.nan,
    jnp.nanmax,
    _greatest_across,
)
SMALLEST = Operation(
    lambda a, b: jnp.where((a < b) | (b != b), a, b),
    lambda _: jnp.nan,
    jnp.nanmin,
    lambda own, names: -_greatest_across(-own, names),
)
LEAST_INTEGER = Operation(jnp.minimum, lambda dtype: jnp.iinfo(dtype).max, jnp.min, lax.pmin)


def _merge_neighbours(shape: tuple[int, ...], axes: Axes) -> tuple[list[int], list[int]]:
    """The shape in which adjacent axes are one if both are reduced or both kept, and its axes."""
    real = [(axis in axes, size) for axis, size in enumerate(shape) if size > 1]
    runs = [(k, math.prod(n for _, n in run)) for k, run in itertools.groupby(real, lambda x: x[0])]
    return [size for _, size in runs], [i for i, (is_reduced, _) in enumerate(runs) if is_reduced]


def xla_reduce(operation: Operation, arrays: Arrays, axes: Sequence[int]) -> Arrays:
    """Reductions that XLA compiles itself. The axes stay."""

    def merge(left: Arrays, right: Arrays) -> Arrays:
        # The barrier keeps XLA from knowing this for a reduction that its library has.
        return lax.optimization_barrier(list(map(operation.merge, left, right)))

    empty = [jnp.array(operation.empty(x.dtype), x.dtype) for x in arrays]
    return [jnp.expand_dims(x, axes) for x in lax.reduce(list(arrays), empty, merge, axes)]


@dataclasses.dataclass(frozen=True)
class Fold(Kernel):
    """One reduction of each of some arrays of one shape. The reduced axes stay, with one cell."""

    needs_scratch = False
    is_derived_inline = is_linear = True  # the extremes are taken only of constants
    operation: Operation

    def portable(self, arrays: Arrays, axes: Axes) -> Arrays:
        return [self.operation.plain(x, axes, keepdims=True).astype(x.dtype) for x in arrays]

    def _by_slabs(self, arrays: Arrays, axes: Sequence[int]) -> Arrays:
        shape, axes = arrays[0].shape, tuple(axes)
        most = _LONGEST_UNROLLED if axes[-1] == len(shape) - 1 else max(_SLAB_COUNTS)
        # A long axis goes first, since it leaves the least behind. Of those, the outermost.
        axis = next((each for each in axes if shape[each] > most), axes[0])
        length = shape[axis]
        if length <= most:
            sizes = itertools.accumulate((shape[each] for each in axes), lambda a, b: a * b)
            short = axes[: sum(size <= most for size in sizes)]
            merged = xla_reduce(self.operation, arrays, short)
            rest = axes[len(short) :]
            return self._by_slabs(lax.optimization_barrier(merged), rest) if rest else merged
        counts = _MORE_SLAB_COUNTS if arrays[0].size > _HUGE and length > 300 else _SLAB_COUNTS
        count = next((each for each in counts if not length % each), counts[0])
        end = length - length % count
        cut = (*shape[:axis], count, end // count, *shape[axis + 1 :])
        slabs = [lax.slice_in_dim(x, 0, end, axis=axis).reshape(cut) for x in arrays]
        merged = lax.optimization_barrier(xla_reduce(self.operation, slabs, [axis]))
        results = self.portable([each.squeeze(axis) for each in merged], axes)
        if end == length:
            return results
        left_over = self._by_slabs(
            [lax.slice_in_dim(x, end, None, axis=axis) for x in arrays], axes
        )
        return list(map(self.operation.merge, results, left_over))

    def on_cpu(self, arrays: Arrays, axes: Axes) -> Arrays:
        shape, merged_axes = _merge_neighbours(arrays[0].shape, axes)
        if not merged_axes:
            return arrays
        results = self._by_slabs([each.reshape(shape) for each in arrays], merged_axes)
        return [each.reshape(resized(arrays[0], axes, 1).shape) for each in results]

    def spanning(self, operands: Shapes, axes: Axes, cuts: Cuts) -> Form:
        """Each device folds its own block, and only the results travel."""
        shape, names = operands[0].shape, tuple(x for cut in cuts.values() for x in cut.names)

        def form(blocks: Arrays, axes: Axes) -> Arrays:
            for axis, cut in cuts.items():
                blocks = [
                    cut.padded(x, axis, shape[axis], self.operation.empty(x.dtype)) for x in blocks
                ]
            return [self.operation.across_devices(x, names) for x in run(self, blocks, axes)]

        return form

    def results(self, operands: Shapes, axes: Axes) -> Shapes:
        return [resized(each, axes, 1) for each in operands]


def fold(operation: Operation, values: jax.Array, axes: Axes) -> jax.Array:
    """The reduction of `values` over `axes`, which stay."""
    return run(Fold(operation), [values], axes)[0]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def as_one_of(axes: Axes, picked: jax.Array, values: jax.Array) -> jax.Array:
    """`picked`, a cell of each series, with that cell's derivative. Equal cells share it."""
    return picked


@as_one_of.defjvp
@numpy_rules()  # JAX may call this long after the function itself has returned
def _as_one_of_jvp(axes: Axes, primals: Arrays, tangents: Arrays) -> tuple[jax.Array, jax.Array]:
    picked, values = primals
    moves = fold(SUM, jnp.where(values == picked, widened(tangents[1]), 0), axes)
    ties = fold(SUM, (values == picked).astype(moves.dtype), axes)
    return as_one_of(axes, picked, values), (moves / jnp.maximum(ties, 1)).astype(picked.dtype)
