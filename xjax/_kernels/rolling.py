"""Moving-window reductions and their gradients.

JAX's own gradient of a slice pads it with zeros, and XLA cannot vectorise a sum of many of those.
But what a cell gets back is itself a moving reduction, over the windows that take it in. So the
gradients are written here as such.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xjax._kernels.floats import float_dtype, is_valid, larger, smaller, widened
from xjax._kernels.framework.dispatch import run
from xjax._kernels.framework.gradients import safe_sqrt, with_nan_gradient
from xjax._kernels.framework.kernel import Arrays, Axes, Form, Kernel, Shapes
from xjax._kernels.moves import take
from xjax._kernels.quotients import quotient
from xjax._kernels.reductions import Axis
from xjax._kernels.running import Running, in_64_bits
from xjax._kernels.sliding import Merge, Reach, State, materialize, padded, slide, stream
from xjax._mesh.shards import Cuts, Exchange
from xjax._mesh.specs import may_be_cut

Pick = Callable[[jax.Array, jax.Array], jax.Array]

# From this size on a window takes three passes or more, and a CPU does better with two loops.
_SHORTEST_STREAMED = 48

# float64 holds the exact sum of this many squares of float32, if they are of one magnitude.
_MOST_EXACT_SQUARES = 32

_total = functools.partial(functools.reduce, jnp.add)


class Window(NamedTuple):
    """A window of `size` cells that ends at each cell, or is centred on it."""

    size: int
    center: bool

    def reach(self, axis: int, length: int) -> Reach:
        """The window along an axis, cut down to that axis' length."""
        ahead = (self.size - 1) // 2 if self.center else 0
        most = max(length - 1, 0)
        return Reach(axis, min(self.size - 1 - ahead, most), min(ahead, most))


def _each_by(*picks: Pick) -> Merge:
    """Merges each field of a state on its own."""
    return lambda parts: tuple(map(functools.reduce, picks, zip(*parts, strict=True)))


def _sum_at_extreme(pick: Pick) -> Merge:
    """Merges an extreme, and the sums of some amounts over the cells that equal it."""

    def merge(parts: Sequence[State]) -> State:
        keys, *fields = zip(*parts, strict=True)
        extreme = materialize(functools.reduce(pick, keys))
        return extreme, *(
            _total(jnp.where(key == extreme, x, 0) for key, x in zip(keys, field, strict=True))
            for field in fields
        )

    return merge


def _abs_squared(values: jax.Array) -> jax.Array:
    """The square of the absolute value, which is real for complex numbers too."""
    return (values * jnp.conj(values)).real


def _of_heaviest(weights: Arrays, values: Arrays) -> jax.Array:
    """At each cell, the one of `values` that has the most weight."""
    most, chosen = weights[0], values[0]
    for weight, value in zip(weights[1:], values[1:], strict=True):
        most, chosen = (
            jnp.where(weight > most, weight, most),
            jnp.where(weight > most, value, chosen),
        )
    return materialize(chosen)


def _merge_moments(parts: Sequence[State]) -> State:
    """Chan's update. A mean is kept as a sample plus an offset, which is exact in float32."""
    counts, bases, offsets, squares = zip(*parts, strict=True)
    count, base = _total(counts), _of_heaviest(counts, bases)
    # A part with no samples must add nothing, even where the square of `base` would overflow.
    means = [
        jnp.where(n > 0, (own_base - base) + own_offset, 0)
        for n, own_base, own_offset in zip(counts, bases, offsets, strict=True)
    ]
    offset = materialize(_total(map(jnp.multiply, counts, means)) / jnp.maximum(count, 1))
    between = [n * _abs_squared(mean - offset) for n, mean in zip(counts, means, strict=True)]
    return count, base, offset, _total([*squares, *between])


def _merge_pulls(parts: Sequence[State]) -> State:
    """Merges weights, their magnitudes, a base, and the weighted departures from that base."""
    weights, magnitudes, bases, departures = zip(*parts, strict=True)
    base = _of_heaviest(magnitudes, bases)
    moves = [weight * (own - base) for weight, own in zip(weights, bases, strict=True)]
    return _total(weights), _total(magnitudes), base, _total([*departures, *moves])


@dataclasses.dataclass(frozen=True)
class _Moving(Kernel):
    """A reduction over the valid cells of each window, which is NaN where they are too few."""

    name: str
    windows: tuple[Window, ...]
    min_periods: int = 0
    ddof: float = 0

    @property
    def reach(self) -> list[tuple[int, int]]:
        return [window.reach(0, window.size)[1:] for window in self.windows]

    def lift(self, cells: jax.Array) -> State:
        """The state of each cell alone. A state starts with a count, and ends with a result."""
        raise NotImplementedError

    def merge(self, parts: Sequence[State]) -> State:
        """The state of some parts of a window together."""
        raise NotImplementedError

    def states(self, values: jax.Array, reaches: Sequence[Reach]) -> State:
        return slide(self.merge, self.lift(padded(values, np.nan, reaches)), reaches)

    def reaches(self, values: jax.Array | jax.ShapeDtypeStruct, axes: Axes) -> list[Reach]:
        return [
            x.reach(axis, values.shape[axis]) for x, axis in zip(self.windows, axes, strict=True)
        ]

    def finish(self, count: jax.Array, result: jax.Array) -> jax.Array:
        if self.name == "count":
            return count
        divisor = count - self.ddof
        if self.name in ("mean", "var", "std"):
            result = quotient(result, jnp.maximum(divisor, 1))
        result = safe_sqrt(result) if self.name == "std" else result
        return jnp.where((count >= self.min_periods) & (divisor > 0), result, jnp.nan)

    def unfinished(self, count: jax.Array, result: jax.Array, cotangent: jax.Array) -> jax.Array:
        """The cotangent of what `finish` takes, from that of what it gives."""
        return jax.vjp(functools.partial(self.finish, count), result)[1](cotangent)[0]

    def portable(self, arrays: Arrays, axes: Axes) -> Arrays:
        state = self.states(arrays[0], self.reaches(arrays[0], axes))
        return [self.finish(state[0], state[-1])]

    def on_cpu(self, arrays: Arrays, axes: Axes) -> Arrays:
        (values,), (reach, *others) = arrays, self.reaches(arrays[0], axes)
        if others or reach.behind + reach.ahead < _SHORTEST_STREAMED:
            return self.portable(arrays, axes)
        if reach == (reach.axis, values.shape[reach.axis] - 1, 0):
            return _Cumulative(self).on_cpu(arrays, axes)
        return [stream(self.lift, self.merge, lambda x: self.finish(x[0], x[-1]), values, reach)]

    def spanning(self, operands: Shapes, axes: Axes, cuts: Cuts) -> Form | None:
        """Each block gets a halo of the cells that its windows reach."""
        shape, halos = operands[0].shape, []
        for axis, behind, ahead in (x for x in self.reaches(operands[0], axes) if x.axis in cuts):
            held = cuts[axis].cells(shape[axis])
            wanted = held[:, :1] + np.arange(-behind, held.shape[1] + ahead)
            is_inside = (wanted >= 0) & (wanted < shape[axis]) & (held[:, :1] >= 0)
            if not (exchange := Exchange.plan(cuts[axis], held, np.where(is_inside, wanted, -1))):
                return None
            halos.append((exchange, axis, behind, held.shape[1]))

        def form(blocks: Arrays, axes: Axes) -> Arrays:
            (block,) = blocks
            for exchange, axis, _, _ in halos:
                block = exchange.fetch(block, axis, np.nan)
            (result,) = run(self, [block], axes)
            for _, axis, start, length in halos:
                result = lax.slice_in_dim(result, start, start + length, axis=axis)
            return [result]

        return form

    def tangents(self, form: Form, arrays: Arrays, directions: Arrays, axes: Axes) -> Arrays:
        return super().tangents(self.portable, arrays, directions, axes)

    def cotangents(self, form: Form, arrays: Arrays, directions: Arrays, axes: Axes) -> Arrays:
        return super().cotangents(self.portable, arrays, directions, axes)

    def results(self, operands: Shapes, axes: Axes) -> Shapes:
        (values,) = operands
        is_real = self.name in ("count", "var", "std")
        return [
            jax.ShapeDtypeStruct(values.shape, jnp.finfo(values.dtype).dtype) if is_real else values
        ]


def _counted(cells: jax.Array, empty: float) -> State:
    return is_valid(cells).astype(cells.real.dtype), jnp.where(is_valid(cells), cells, empty)


class _Product(_Moving):
    def lift(self, cells: jax.Array) -> State:
        return _counted(cells, 1)

    def merge(self, parts: Sequence[State]) -> State:
        return _each_by(jnp.add, jnp.multiply)(parts)


class _Sum(_Moving):
    is_linear = True

    def lift(self, cells: jax.Array) -> State:
        return _counted(cells, 0)

    def merge(self, parts: Sequence[State]) -> State:
        return _each_by(jnp.add, jnp.add)(parts)

    def cotangents(self, form: Form, arrays: Arrays, directions: Arrays, axes: Axes) -> Arrays:
        (values,), reaches = arrays, self.reaches(arrays[0], axes)
        count, total = self.states(values, reaches)
        back = [each.mirrored() for each in reaches]
        shares = padded(self.unfinished(count, total, *directions), 0, back)
        return [jnp.where(is_valid(values), slide(_each_by(jnp.add), (shares,), back)[0], 0)]


class _Extreme(_Moving):
    """A minimum or a maximum. Cells that tie share its derivative equally."""

    @property
    def order(self) -> tuple[Pick, Pick, float]:
        """What picks the extreme, what picks the opposite, and the value that is never picked."""
        return (larger, smaller, -np.inf) if self.name == "max" else (smaller, larger, np.inf)

    def lift(self, cells: jax.Array) -> State:
        return _counted(cells, self.order[2])

    def merge(self, parts: Sequence[State]) -> State:
        return _each_by(jnp.add, self.order[0])(parts)

    def _at_extreme(self, values: jax.Array, amounts: Arrays, reaches: Sequence[Reach]) -> State:
        """Each window's count, its extreme, how many cells tie for it, and their `amounts`."""
        pick, _, worst = self.order
        ones, keys = _counted(padded(lax.stop_gradient(values), np.nan, reaches), worst)
        more = [padded(jnp.where(is_valid(values), each, 0), 0, reaches) for each in amounts]
        (count,) = slide(_each_by(jnp.add), (ones,), reaches)
        return count, *slide(_sum_at_extreme(pick), (keys, ones, *more), reaches)

    def tangents(self, form: Form, arrays: Arrays, directions: Arrays, axes: Axes) -> Arrays:
        count, extreme, ties, moves = self._at_extreme(
            arrays[0], directions, self.reaches(arrays[0], axes)
        )
        finish = functools.partial(self.finish, count)
        return [jax.jvp(finish, [extreme], [moves / jnp.maximum(ties, 1)])[1]]

    def cotangents(self, form: Form, arrays: Arrays, directions: Arrays, axes: Axes) -> Arrays:
        (values,), reaches = arrays, self.reaches(arrays[0], axes)
        count, extreme, ties = self._at_extreme(values, [], reaches)
        shares = self.unfinished(count, extreme, *directions) / jnp.maximum(ties, 1)
        # No window's maximum is below a cell of its own. So if any equals it, the least does.
        (_, opposite, worst), back = self.order, [each.mirrored() for each in reaches]
        windows = padded(extreme, -worst, back), padded(shares, 0, back)
        nearest, total = slide(_sum_at_extreme(opposite), windows, back)
        return [jnp.where(nearest == values, total, 0)]


class _Variance(_Moving):
    def lift(self, cells: jax.Array) -> State:
        count, known = _counted(cells, 0)
        base = lax.stop_gradient(known)
        # The offset is 0, and carries the derivative. At an infinity it is NaN, as the result is.
        return count, base, known - base, jnp.zeros_like(count)

    def merge(self, parts: Sequence[State]) -> State:
        return _merge_moments(parts)

    def on_cpu(self, arrays: Arrays, axes: Axes) -> Arrays:
        """Short windows of float32 need only sums in float64, which are exact where they cancel."""
        (values,), reaches = arrays, self.reaches(arrays[0], axes)
        size = math.prod(behind + 1 + ahead for _, behind, ahead in reaches)
        if values.dtype != jnp.float32 or size > _MOST_EXACT_SQUARES:
            return super().on_cpu(arrays, axes)
        count, cells = _counted(padded(values, np.nan, reaches), 0)
        fields = count, in_64_bits(cells), in_64_bits(cells) ** 2
        count, total, squares = slide(_each_by(jnp.add, jnp.add, jnp.add), fields, reaches)
        # A step of Newton's gives the reciprocal in float64, in less time than a division.
        share = in_64_bits(1 / jnp.maximum(count, 1))
        share *= 2 - count * share
        # This is near the mean, and has few enough digits for its products to be exact too.
        base = in_64_bits((total * share).astype(values.dtype))
        excess = total - count * base
        about_base = (squares - base * total) - base * excess
        about_mean = about_base - excess * excess * share
        spread = materialize(jnp.where(about_mean < 0, 0, about_mean).astype(values.dtype))
        return [self.finish(count, spread)]

    def cotangents(self, form: Form, arrays: Arrays, directions: Arrays, axes: Axes) -> Arrays:
        """Each window pulls a cell by twice its departure from that window's mean."""
        (values,), reaches = arrays, self.reaches(arrays[0], axes)
        count, base, offset, squares = materialize(self.states(values, reaches))
        pull = materialize(self.unfinished(count, squares, *directions))
        pull, base, offset = (jnp.where(jnp.isfinite(squares), x, 0) for x in (pull, base, offset))
        back = [each.mirrored() for each in reaches]
        windows = tuple(padded(x, 0, back) for x in (pull, abs(pull), base, pull * offset))
        weight, _, base, departures = slide(_merge_pulls, windows, back)
        known = jnp.where(jnp.isfinite(values), values, 0)
        return [
            jnp.where(jnp.isfinite(values), 2 * jnp.conj((known - base) * weight - departures), 0)
        ]


@dataclasses.dataclass(frozen=True)
class _Cumulative(Running[State]):
    """The CPU form of a window that reaches back to the start, which needs only one pass."""

    moving: _Moving

    def widen(self, row: jax.Array) -> jax.Array:
        return in_64_bits(row) if isinstance(self.moving, _Sum) else row

    def lift(self, *cells: jax.Array) -> State:
        return self.moving.lift(*cells)

    def merge(self, earlier: State, later: State) -> State:
        return self.moving.merge([earlier, later])

    def finish(self, state: State, *cells: jax.Array) -> jax.Array:
        return self.moving.finish(state[0], state[-1])


_KERNELS = {
    "sum": _Sum,
    "mean": _Sum,
    "prod": _Product,
    "min": _Extreme,
    "max": _Extreme,
    "var": _Variance,
    "std": _Variance,
}
REDUCTIONS = frozenset(_KERNELS)


def moving(
    name: str, values: jax.Array, windows: dict[int, Window], *, min_periods: int, ddof: float = 0
) -> jax.Array:
    """One of `REDUCTIONS` over a window along each of some axes."""
    kernel = _KERNELS[name](name, tuple(windows.values()), min_periods, ddof)
    result = with_nan_gradient(run(kernel, [widened(values)], list(windows))[0], values)
    return result.astype(float_dtype(values.real if name in ("var", "std") else values))


def moving_count(values: jax.Array, windows: dict[int, Window]) -> jax.Array:
    """The number of valid cells in each window."""
    kernel = _Sum("count", tuple(windows.values()))
    cells = widened(lax.stop_gradient(values))
    cells = jnp.where(is_valid(cells), 0, jnp.nan) if jnp.iscomplexobj(cells) else cells
    return run(kernel, [cells], list(windows))[0].astype(int)


def window_view(x: jax.Array, window_shape: int | Sequence[int], axis: Axis = None) -> jax.Array:
    """As NumPy's `sliding_window_view`, but a copy."""
    axes = range(x.ndim) if axis is None else np.atleast_1d(axis) % x.ndim
    for each, size in zip(axes, np.atleast_1d(window_shape), strict=True):
        if size > x.shape[each]:
            raise ValueError("window shape cannot be larger than input array shape")
        xp = np if may_be_cut(x, [each]) else jnp
        cells = xp.arange(x.shape[each] - size + 1)[:, None] + xp.arange(size)
        x = jnp.moveaxis(take(x, cells, int(each)), int(each) + 1, -1)
    return x
