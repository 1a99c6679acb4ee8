"""Finite differences."""

import dataclasses
import functools
from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xjax._base.types import Values
from xjax._jax.tracing import is_tracer
from xjax._kernels.blends import linear_in_the_data
from xjax._kernels.floats import float_dtype, widened
from xjax._kernels.framework.dispatch import is_large, run
from xjax._kernels.framework.kernel import Arrays, Axes, Form, Kernel
from xjax._kernels.framework.stencils import with_stored_cotangent
from xjax._kernels.framework.strong_zeros import with_strong_zeros
from xjax._kernels.moves import concatenate
from xjax._kernels.quotients import quotient
from xjax._kernels.sliding import materialize
from xjax._mesh.specs import may_be_cut


@linear_in_the_data
def _three_point(
    first: jax.Array, middle: jax.Array, last: jax.Array, skips: jax.Array, *weights: jax.Array
) -> jax.Array:
    """The weighted sum of three cells, whose weights add up to 0.

    It is taken over differences from the cell with the most weight. So a large offset costs no
    accuracy, and nor does a huge value with little weight. Differences would turn an infinity
    into NaN, so there it is the plain sum, which leaves out the middle cell where `skips` is not 0.
    """
    sizes = [abs(weight) for weight in weights]
    heavier_end = jnp.where(sizes[0] < sizes[2], last, first)
    base = jnp.where(sizes[1] < jnp.maximum(sizes[0], sizes[2]), heavier_end, middle)
    stable = (first - base) * weights[0] + (middle - base) * weights[1] + (last - base) * weights[2]
    plain = first * weights[0] + jnp.where(skips, 0, middle) * weights[1] + last * weights[2]
    return jnp.where(jnp.isfinite(stable), stable, plain)


@dataclasses.dataclass(frozen=True)
class _Slopes(Kernel):
    """`gradient`, with a quick transpose. JAX's own would store a padded copy for each slice."""

    needs_scratch = derivatives_need_scratch = False
    is_linear = True
    # The positions, as float64. Bytes can be hashed.
    packed_positions: bytes
    edge_order: int

    def portable(self, arrays: Arrays, axes: Axes) -> Arrays:
        return [_slopes(arrays[0], np.frombuffer(self.packed_positions), axes[0], self.edge_order)]

    @np.errstate(divide="ignore", invalid="ignore")
    def cotangents(self, form: Form, arrays: Arrays, directions: Arrays, axes: Axes) -> Arrays:
        (axis,), x = axes, np.frombuffer(self.packed_positions)
        pulls = materialize(directions[0])
        # Each row of `combs` has a 1 in every third cell. A slope takes in three cells in a row, so
        # it meets exactly one of those, and its value is the weight that it gives that cell.
        combs = np.arange(len(x)) % 3 == np.arange(3)[:, None]
        weights = np.gradient(combs * 1.0, x, axis=1, edge_order=self.edge_order)  # type: ignore[call-overload]

        def pull_on(start: int, stop: int, offsets: Iterable[int]) -> jax.Array:
            """What some cells get from the slopes that lie at these offsets from them."""
            cells, total = np.arange(start, stop), jnp.zeros((), pulls.dtype)
            for offset in offsets:
                factors = _along(weights[cells % 3, cells + offset], pulls, axis)
                pull = lax.slice_in_dim(pulls, start + offset, stop + offset, axis=axis)
                total += with_strong_zeros(jnp.multiply, factors, pull)
            return total

        # The slope at each end takes in the same three cells as its neighbour does.
        ends = [(0, 1), (-1, 0, 1), (-2, -1, 0, 1)]
        first = [pull_on(i, i + 1, offsets) for i, offsets in enumerate(ends)]
        last = [pull_on(len(x) - 1 - i, len(x) - i, np.negative(ends[i])) for i in (2, 1, 0)]
        return [jnp.concatenate([*first, pull_on(3, len(x) - 3, (-1, 0, 1)), *last], axis)]


def _along(factors: Values, like: jax.Array, axis: int) -> jax.Array:
    shape = (-1,) + (1,) * (like.ndim - axis % like.ndim - 1)
    return jnp.asarray(factors, like.real.dtype).reshape(shape)


def gradient(values: jax.Array, x: Values, *, axis: int, edge_order: int | None = 1) -> jax.Array:
    """As `numpy.gradient` along one axis, whose positions are `x`. Static ones stay in float64."""
    size = values.shape[axis]
    edge_order = 1 if edge_order is None else edge_order  # None is what jnp.gradient takes
    if edge_order not in (1, 2):
        raise ValueError("'edge_order' greater than 2 not supported")
    if size <= edge_order:
        raise ValueError(
            "Shape of array too small to calculate a numerical gradient, "
            "at least (edge_order + 1) elements are required."
        )
    wide = widened(values)
    has_slow_gradient = is_tracer(wide) and is_large(wide) and not may_be_cut(wide, [axis])
    if has_slow_gradient and isinstance(x, np.ndarray) and size >= 6:
        (result,) = run(_Slopes(x.astype(np.float64).tobytes(), edge_order), [wide], [axis])
    else:
        result = with_stored_cotangent(_slopes(wide, x, axis, edge_order))
    return result.astype(float_dtype(values))


@np.errstate(divide="ignore", invalid="ignore")
def _slopes(wide: jax.Array, x: Values, axis: int, edge_order: int) -> jax.Array:
    size = wide.shape[axis]
    steps = np.diff(x.astype(np.float64)) if isinstance(x, np.ndarray) else traced_steps(x)
    along = functools.partial(_along, like=wide, axis=axis)
    # As in NumPy, a NaN does not spoil its own cell on an even grid.
    is_even = (steps == steps[0]).all()

    def part(start: int, length: int = 1) -> jax.Array:
        return lax.slice_in_dim(wide, start, start + length, axis=axis)

    def slope_of_parabola(start: int, length: int, at: int) -> jax.Array:
        """The slope of the parabola through each three cells from `start`, at one of them."""
        behind, ahead = steps[start : start + length], steps[start + 1 : start + 1 + length]
        both = behind + ahead
        tops = [
            (-behind - both, both, -behind),
            (-ahead, ahead - behind, behind),
            (ahead, -both, ahead + both),
        ][at]
        bottoms = behind * both, behind * ahead, ahead * both
        weights = [along(top / bottom) for top, bottom in zip(tops, bottoms, strict=True)]
        cells = [part(start + i, length) for i in range(3)]
        return _three_point(*cells, along(is_even & (at == 1)), *weights)

    # Traced positions take the long way, which has the right derivative with respect to them.
    if isinstance(steps, np.ndarray) and is_even:
        inner = quotient(part(2, size - 2) - part(0, size - 2), along(2 * steps[:1]))
    else:
        inner = slope_of_parabola(0, size - 2, at=1)
    if edge_order == 2:
        first, last = slope_of_parabola(0, 1, at=0), slope_of_parabola(size - 3, 1, at=2)
    else:
        first = quotient(part(1) - part(0), along(steps[:1]))
        last = quotient(part(size - 1) - part(size - 2), along(steps[-1:]))
    return concatenate([first, inner, last], axis)


def traced_steps(x: jax.Array, axis: int = -1) -> jax.Array:
    """The distance from each position to the next."""
    # Signed integers are subtracted first, since floats could blur them.
    return widened(
        jnp.diff(x if x.dtype.kind == "i" and x.itemsize >= 4 else widened(x), axis=axis)
    )
