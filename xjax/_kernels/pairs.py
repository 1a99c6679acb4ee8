"""Sums over all pairs of cells of a series: ranks, and the spread of an ensemble.

A short series compares each pair, which XLA vectorises. Only a long one is worth a sort.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xjax._kernels import networks, reductions
from xjax._kernels.floats import is_valid
from xjax._kernels.framework.dispatch import run
from xjax._kernels.framework.kernel import Arrays, Axes, Shapes, resized
from xjax._kernels.framework.modes import numpy_rules
from xjax._kernels.framework.whole import Whole, run_whole
from xjax._kernels.ordering import Ordering, sort, sort_keys
from xjax._kernels.sliding import materialize
from xjax._mesh.specs import may_be_cut

OfPair = Callable[[jax.Array, jax.Array], jax.Array]

# Up to this length the pairs are written out. Up to the next, a CPU loops over them.
_LONGEST_UNROLLED = 16
_LONGEST_LOOPED = 128

_total = functools.partial(functools.reduce, jnp.add)


def _looped(of_pair: OfPair, values: jax.Array, axis: int) -> jax.Array:
    """For each cell, the sum of `of_pair(other, cell)` over all cells of its series."""

    def add(i: jax.Array, total: jax.Array) -> jax.Array:
        return total + of_pair(lax.dynamic_slice_in_dim(values, i, 1, axis), values)

    return lax.fori_loop(0, values.shape[axis], add, jnp.zeros_like(of_pair(values, values)))


def _half_steps(other: jax.Array, cell: jax.Array) -> jax.Array:
    """Twice what `other` adds to the rank of `cell`."""
    return (other < cell).astype(jnp.int32) + (other <= cell)


def _by_search(ordered: jax.Array, keys: jax.Array, axis: int) -> jax.Array:
    """For each key, how many of its series are less, plus how many are not greater."""
    length = keys.shape[axis]
    steps = length.bit_length()

    def at(cells: jax.Array, positions: jax.Array) -> jax.Array:
        return jnp.take_along_axis(cells, positions, axis, mode="promise_in_bounds")

    def halve(i: int, count: jax.Array) -> jax.Array:
        trial = jnp.minimum(count + (1 << steps - 1 - i), length).astype(jnp.uint32)
        return jnp.where(at(ordered, trial - 1) < keys, trial, count)

    less = lax.fori_loop(0, steps, halve, jnp.zeros_like(keys, jnp.uint32))
    # Where each run of equal keys ends. To look twice as far ahead each time is quicker than to
    # search again.
    ends = lax.broadcasted_iota(jnp.uint32, keys.shape, axis) + 1
    for reach in (2**bit for bit in range((length - 1).bit_length())):
        ahead = np.minimum(np.arange(length) + reach, length - 1)
        keys_ahead, ends_ahead = (jnp.take(x, ahead, axis, mode="clip") for x in (ordered, ends))
        ends = materialize(jnp.where(keys_ahead == ordered, ends_ahead, ends))
    return less + at(ends, less)


@dataclasses.dataclass(frozen=True)
class _Rank(Ordering):
    dtype: jnp.dtype

    def _finish(self, values: jax.Array, half_steps: jax.Array) -> Arrays:
        return [jnp.where(is_valid(values), (half_steps.astype(self.dtype) + 1) / 2, jnp.nan)]

    def portable(self, arrays: Arrays, axes: Axes) -> Arrays:
        (axis,), keys = axes, sort_keys(arrays[0])
        if keys.shape[axis] > _LONGEST_UNROLLED:
            ordered = lax.sort(keys, axis, is_stable=False)
            return self._finish(arrays[0], _by_search(ordered, keys, axis))
        steps = [_half_steps(each, keys) for each in jnp.split(keys, keys.shape[axis], axis)]
        return self._finish(arrays[0], _total(steps))

    def on_cpu(self, arrays: Arrays, axes: Axes) -> Arrays:
        (values,), (axis,) = arrays, axes
        if values.shape[axis] <= _LONGEST_UNROLLED:
            return self.portable(arrays, axes)
        if values.shape[axis] <= _LONGEST_LOOPED:
            return self._finish(values, _looped(_half_steps, sort_keys(values), axis))
        if not networks.has_lanes(values, axis):
            return self.portable(arrays, axes)
        keys = materialize(networks.in_rows(sort_keys(values), axis))
        half_steps = materialize(_by_search(networks.sorted_rows(keys), keys, 0))
        return self._finish(values, networks.from_rows(half_steps, values, axis))

    def results(self, operands: Shapes, axes: Axes) -> Shapes:
        return [jax.ShapeDtypeStruct(operands[0].shape, self.dtype)]


def rank(values: jax.Array, axis: int) -> jax.Array:
    """Ranks from 1, with ties given their mean rank and NaN left as NaN."""
    return run(_Rank(jnp.result_type(float)), [lax.stop_gradient(values)], [axis])[0]


class _Distances(Ordering):
    """The sum of |a - b| over each pair of floats, taken once."""

    def portable(self, arrays: Arrays, axes: Axes) -> Arrays:
        (values,), (axis,) = arrays, axes
        # In sorted order, a cell is added once for each below it and subtracted for each above.
        times = 2 * lax.broadcasted_iota(values.dtype, values.shape, axis) - values.shape[axis] + 1
        return [(times * sort(values, axis)).sum(axis, keepdims=True)]

    def on_cpu(self, arrays: Arrays, axes: Axes) -> Arrays:
        if arrays[0].shape[axes[0]] > _LONGEST_LOOPED or networks.has_lanes(arrays[0], axes[0]):
            return self.portable(arrays, axes)
        return [_looped(lambda a, b: abs(a - b), arrays[0], axes[0]).sum(axes, keepdims=True) / 2]

    def results(self, operands: Shapes, axes: Axes) -> Shapes:
        return [resized(operands[0], axes, 1)]


def is_few(members: jax.Array) -> bool:
    """Whether it is quickest to write out a sum, or all the pairs, along the first axis."""
    return len(members) <= _LONGEST_UNROLLED and not may_be_cut(members, [0])


def sum_of_members(members: jax.Array) -> jax.Array:
    """The sum along the first axis, which stores no copy of a large operand."""
    if is_few(members):
        return _total(members)
    return reductions.total(members, 0, skipna=False, where=jnp.ones((), bool))


def member_count(members: jax.Array) -> jax.Array:
    """How many along the first axis are not NaN, as floats."""
    return sum_of_members(jnp.where(jnp.isnan(members), 0, jnp.ones_like(members.real)))


def sizes_and_distances(errors: jax.Array) -> Arrays:
    """The two sums of a CRPS along the first axis: of |a|, and of |a - b| over each pair."""
    if may_be_cut(errors, [0]):
        return [each[0] for each in run_whole(Whole(_sums_along, ()), [errors], [0])]
    return _sums(errors)


def _sums_along(arrays: Arrays, axes: Axes) -> Arrays:
    return [jnp.expand_dims(each, axes) for each in _sums(jnp.moveaxis(arrays[0], axes, 0))]


@jax.custom_jvp
def _sums(errors: jax.Array) -> Arrays:
    if len(errors) > _LONGEST_UNROLLED:
        return [abs(errors).sum(0), run(_Distances(), [errors], [0])[0][0]]
    members = list(errors)
    apart = (abs(a - b) for a, b in itertools.combinations(members, 2))
    return [_total(map(abs, members)), _total(apart, jnp.zeros_like(members[0]))]


@_sums.defjvp
@numpy_rules()  # JAX may call this long after the function itself has returned
def _sums_jvp(primals: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
    (errors,), (tangent,) = primals, tangents
    slopes = jnp.sign(errors), (2 * rank(errors, 0) - len(errors) - 1).astype(errors.dtype)
    return _sums(errors), [(each * tangent).sum(0) for each in slopes]
