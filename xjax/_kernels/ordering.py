"""Sorting and selecting real numbers.

XLA's CPU back end sorts with a call of the comparator for each pair, unless the cells are plain
integers. So floats become integer keys, in the same order, with NaN last. Keys can also be
searched a bit at a time, which finds a median without any sort.
"""

import jax
import jax.numpy as jnp
from jax import lax

from xjax._kernels import folds, networks
from xjax._kernels.floats import widened
from xjax._kernels.framework.dispatch import run
from xjax._kernels.framework.kernel import Arrays, Axes, Form, Kernel, Shapes, resized

# XLA vectorises a count along the last axis, unless the series are as short as this.
_SHORT = 32
# A count down the rows adds up this many slabs of them in one step.
_SLABS = 16


def _flip_negatives(bits: jax.Array) -> jax.Array:
    """The bits of a negative float grow as it falls. This mends that, and undoes itself."""
    return jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)


def sort_keys(values: jax.Array) -> jax.Array:
    """Floats as integers in the same order. Other numbers are their own keys."""
    if not jnp.issubdtype(values.dtype, jnp.floating):
        return values.astype(jnp.int8) if values.dtype == bool else values
    # A subnormal number equals 0 in XLA's comparisons, as -0 does.
    floats = jnp.where(values == 0, 0, widened(values))
    bits = lax.bitcast_convert_type(floats, jnp.dtype(f"int{8 * floats.itemsize}"))
    return jnp.where(jnp.isnan(values), jnp.iinfo(bits.dtype).max, _flip_negatives(bits))


def _floats(keys: jax.Array) -> jax.Array:
    return lax.bitcast_convert_type(_flip_negatives(keys), jnp.dtype(f"float{8 * keys.itemsize}"))


def sorted_keys(keys: jax.Array, axis: int) -> jax.Array:
    """The quickest sort of integers on a CPU."""
    if not networks.has_lanes(keys, axis):
        return lax.sort(keys, axis, is_stable=False)
    return networks.from_rows(networks.sorted_rows(networks.in_rows(keys, axis)), keys, axis)


class Ordering(Kernel):
    """A kernel that goes over each tile many times, and so wants small ones."""

    fewest_series = networks.LANES


class _Sort(Ordering):
    def portable(self, arrays: Arrays, axes: Axes) -> Arrays:
        return [jnp.sort(arrays[0], axes[0])]

    def on_cpu(self, arrays: Arrays, axes: Axes) -> Arrays:
        return [_floats(sorted_keys(sort_keys(arrays[0]), axes[0]))]

    def tangents(self, form: Form, arrays: Arrays, directions: Arrays, axes: Axes) -> Arrays:
        return super().tangents(self.portable, arrays, directions, axes)

    def cotangents(self, form: Form, arrays: Arrays, directions: Arrays, axes: Axes) -> Arrays:
        return super().cotangents(self.portable, arrays, directions, axes)


def sort(values: jax.Array, axis: int) -> jax.Array:
    """As `jnp.sort`, except that equal cells, such as 0 and -0, are not told apart."""
    if not jnp.issubdtype(values.dtype, jnp.floating):
        return jnp.sort(values, axis, stable=False)
    return run(_Sort(), [values], [axis])[0]


class _Select(Ordering):
    """The floats that would be at a position in sorted order, and at the next."""

    def portable(self, arrays: Arrays, axes: Axes) -> Arrays:
        (values, position), (axis,) = arrays, axes
        ordered, last = jnp.sort(values, axis), values.shape[axis] - 1
        return [jnp.take_along_axis(ordered, jnp.minimum(position + i, last), axis) for i in (0, 1)]

    def on_cpu(self, arrays: Arrays, axes: Axes) -> Arrays:
        (values, position), (axis,) = arrays, axes
        keys = sort_keys(values)
        limits, is_in_rows = jnp.iinfo(keys.dtype), networks.has_lanes(keys, axis)
        inner = 0 if is_in_rows or values.shape[axis] <= _SHORT else -1
        keys, position = (jnp.moveaxis(x, axis, inner) for x in (keys, position))
        if is_in_rows:  # padded with keys that sort last, as NaN's do
            widths = [(0, -len(keys) % _SLABS, 0), *[(0, 0, 0)] * (keys.ndim - 1)]
            keys = lax.optimization_barrier(lax.pad(keys, keys.dtype.type(limits.max), widths))

        def reduce(operation: folds.Operation, cells: jax.Array) -> jax.Array:
            if not is_in_rows:
                return folds.Fold(operation).on_cpu([cells], (inner % keys.ndim,))[0]
            slabs = folds.xla_reduce(operation, [cells.reshape(_SLABS, -1, *cells.shape[1:])], [0])
            return folds.xla_reduce(operation, lax.optimization_barrier(slabs), [1])[0][0]

        def count(condition: jax.Array) -> jax.Array:
            return reduce(folds.SUM, condition.astype(jnp.int32))

        def try_bit(i: jax.Array, found: jax.Array) -> jax.Array:
            # The first bit is the sign, and adding it wraps the least integer round to 0.
            trial = found + (1 << (limits.bits - 1 - i).astype(keys.dtype))
            return jnp.where(count(keys < trial) <= position, trial, found)

        found = lax.fori_loop(
            0, limits.bits, try_bit, jnp.full(position.shape, limits.min, keys.dtype)
        )
        following = reduce(folds.LEAST_INTEGER, jnp.where(keys > found, keys, limits.max))
        is_repeated = count(keys <= found) > position + 1
        pair = found, jnp.where(is_repeated, found, following)
        return [jnp.moveaxis(_floats(each), inner, axis) for each in pair]

    def results(self, operands: Shapes, axes: Axes) -> Shapes:
        return [resized(operands[0], axes, 1)] * 2


def select(values: jax.Array, low: jax.Array, high: jax.Array, axis: int) -> Arrays:
    """The floats at two positions in sorted order, where `high` is `low` or the next."""
    at_low, at_next = run(_Select(), [lax.stop_gradient(values), low], [axis])
    picked = at_low, jnp.where(high > low, at_next, at_low)
    return [folds.as_one_of((axis,), each, values) for each in picked]
