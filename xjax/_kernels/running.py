"""Running totals, and whatever else is known of a series from its start up to each cell."""

import dataclasses
import functools
import math
import sys
from typing import Generic, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xjax._kernels.floats import is_inexact
from xjax._kernels.framework.dispatch import run
from xjax._kernels.framework.kernel import Arrays, Axes, Form, Kernel, Shapes
from xjax._kernels.framework.tiles import blank
from xjax._mesh.shards import Cuts

State = TypeVar("State")


@dataclasses.dataclass(frozen=True)
class Running(Kernel, Generic[State]):
    """A statistic of all cells so far along one axis, whose states merge associatively.

    A CPU merges in one row after another. An accelerator merges pairs, then pairs of those.
    An operand after the first may have one cell along the axis, which then holds for all.
    """

    # Along the last axis a step takes one cell of each series, and only so many stay in the cache.
    needs_scratch, fewest_series = False, 64
    reverse: bool = dataclasses.field(default=False, kw_only=True)
    # How many cells back a result may look, if the kernel sets a limit to that.
    limit: int | None = dataclasses.field(default=None, kw_only=True)

    @property
    def reach(self) -> list[tuple[int, int]]:
        cells = sys.maxsize if self.limit is None else self.limit
        return [(0, cells) if self.reverse else (cells, 0)]

    def lift(self, *cells: jax.Array) -> State:
        """The state of each cell alone."""
        raise NotImplementedError

    def merge(self, earlier: State, later: State) -> State:
        """The state of two stretches of a series together."""
        raise NotImplementedError

    def finish(self, state: State, *cells: jax.Array) -> jax.Array:
        """The statistic at each cell."""
        raise NotImplementedError

    def empty(self, *cells: jax.Array) -> State:
        """The state before the first cells."""
        return self.lift(*(jnp.full_like(each, jnp.nan) for each in cells))

    def widen(self, row: jax.Array) -> jax.Array:
        """A row as the CPU's loop takes it."""
        return row

    def portable(self, arrays: Arrays, axes: Axes) -> Arrays:
        states = lax.associative_scan(self.merge, self.lift(*arrays), self.reverse, axes[0])
        return [self.finish(states, *arrays)]

    def spanning(self, operands: Shapes, axes: Axes, cuts: Cuts) -> Form | None:
        """A scan in two levels: within each block, and over the blocks' last states."""
        ((axis, cut),), size = cuts.items(), operands[0].shape[axes[0]]
        order = range(cut.count)[:: -1 if self.reverse else 1]

        def row(array: jax.Array, position: int) -> jax.Array:
            return lax.index_in_dim(array, position, axis)

        def form(blocks: Arrays, axes: Axes) -> Arrays:
            empty = self.empty(*(row(each, 0) for each in blocks))

            def of_earlier_block(state: State, distance: int) -> State:
                pairs = list(zip(order, order[distance:], strict=False))
                has_one = cut.own(np.isin(range(cut.count), order[distance:]))
                return jax.tree.map(
                    lambda x, no: jnp.where(has_one, cut.sent(x, pairs), no), state, empty
                )

            cells = jax.tree.map(
                lambda x, no: cut.padded(x, axis, size, no), self.lift(*blocks), empty
            )
            states = lax.associative_scan(self.merge, cells, self.reverse, axis)
            last = jax.tree.map(lambda x: row(x, 0 if self.reverse else -1), states)
            before = of_earlier_block(last, 1)
            for doubling in range((cut.count - 2).bit_length()):
                before = self.merge(of_earlier_block(before, 2**doubling), before)
            return [self.finish(self.merge(before, states), *blocks)]

        return form

    def _step(self, so_far: State, row: Arrays) -> tuple[State, jax.Array]:
        cells = list(map(self.widen, row))
        state = self.merge(so_far, self.lift(*cells))
        return state, self.finish(state, *cells).astype(row[0].dtype)

    def _by_scan(self, *arrays: jax.Array) -> jax.Array:
        """Along the middle one of three axes, in a form that JAX can differentiate."""
        outer, length, inner = arrays[0].shape
        tables = [jnp.broadcast_to(x, arrays[0].shape).swapaxes(0, 1) for x in arrays]
        rows = [each.reshape(length, -1) for each in tables]
        start = self.empty(*(self.widen(each[0]) for each in rows))
        _, results = lax.scan(self._step, start, rows, reverse=self.reverse)
        return results.reshape(length, outer, inner).swapaxes(0, 1)

    def _in_place(self, *arrays: jax.Array) -> jax.Array:
        """The same with no transposes, each of which would take as long as the work itself."""
        outer, length, inner = arrays[0].shape
        height, zero = min(outer, -(-self.fewest_series // inner)), jnp.uint32(0)

        def block(i: jax.Array, results: jax.Array) -> jax.Array:
            def row_at(t: jax.Array) -> Arrays:
                return [
                    lax.dynamic_slice(x, (i * height, t, zero), (height, 1, inner)) for x in arrays
                ]

            def step(t: jax.Array, carry: tuple[State, jax.Array]) -> tuple[State, jax.Array]:
                t = length - 1 - t if self.reverse else t
                state, row = self._step(carry[0], row_at(t))
                return state, lax.dynamic_update_slice(carry[1], row, (i * height, t, zero))

            start = self.empty(*map(self.widen, row_at(zero)))
            return lax.fori_loop(zero, jnp.uint32(length), step, (start, results))[1]

        blocks = jnp.uint32(-(-outer // height))
        return lax.fori_loop(zero, blocks, block, blank(arrays[0].shape, arrays[0].dtype, arrays))

    def on_cpu(self, arrays: Arrays, axes: Axes) -> Arrays:
        (axis,), shape = axes, arrays[0].shape
        outer = math.prod(shape[:axis])
        compute = jax.custom_jvp(self._in_place)
        compute.defjvp(functools.partial(jax.jvp, self._by_scan))
        return [compute(*(x.reshape(outer, x.shape[axis], -1) for x in arrays)).reshape(shape)]


def in_64_bits(values: jax.Array) -> jax.Array:
    """Floats with enough digits to be added one after another, however many they are."""
    return (
        values.astype(jnp.promote_types(values.dtype, "float64")) if is_inexact(values) else values
    )


@dataclasses.dataclass(frozen=True)
class RunningTotal(Running[jax.Array]):
    """`cumsum`."""

    is_linear, derivatives_need_scratch = True, False
    skipna: bool
    is_large: bool

    def lift(self, *cells: jax.Array) -> jax.Array:
        return jnp.where(jnp.isnan(cells[0]), 0, cells[0]) if self.skipna else cells[0]

    def merge(self, earlier: jax.Array, later: jax.Array) -> jax.Array:
        return earlier + later

    def finish(self, state: jax.Array, *cells: jax.Array) -> jax.Array:
        return state

    def empty(self, *cells: jax.Array) -> jax.Array:
        return jnp.zeros_like(cells[0])

    def widen(self, row: jax.Array) -> jax.Array:
        return in_64_bits(row)

    def on_cpu(self, arrays: Arrays, axes: Axes) -> Arrays:
        """JAX's own serves for a small array. It is not portable: exported for CUDA, it loops."""
        if self.is_large:
            return super().on_cpu(arrays, axes)
        return [lax.cumsum(self.lift(*arrays), axes[0], self.reverse)]

    def cotangents(self, form: Form, arrays: Arrays, directions: Arrays, axes: Axes) -> Arrays:
        backwards = RunningTotal(False, self.is_large, reverse=not self.reverse)
        (totals,) = run(backwards, directions, axes)
        return [jnp.where(jnp.isnan(arrays[0]), 0, totals) if self.skipna else totals]


@dataclasses.dataclass(frozen=True)
class RunningProduct(Running[jax.Array]):
    """`cumprod`."""

    skipna: bool

    def lift(self, *cells: jax.Array) -> jax.Array:
        return jnp.where(jnp.isnan(cells[0]), 1, cells[0]) if self.skipna else cells[0]

    def merge(self, earlier: jax.Array, later: jax.Array) -> jax.Array:
        return earlier * later

    def finish(self, state: jax.Array, *cells: jax.Array) -> jax.Array:
        return state

    def empty(self, *cells: jax.Array) -> jax.Array:
        return jnp.ones_like(cells[0])
