"""SciPy's splines along the last axis, as what each adds to the straight line across a cell.

Each method gives a slope at every point. With the values at its two ends, those settle the curve
in a cell: a cubic, or for "quadratic" two parabolas that meet in the middle. A series may use only
its first `count` points, so that series with different gaps can be fitted at once.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xjax._base.types import Values
from xjax._kernels.framework.gradients import guarded
from xjax._kernels.framework.kernel import Arrays, Axes
from xjax._kernels.framework.modes import numpy_rules
from xjax._kernels.framework.whole import Whole, run_whole
from xjax._mesh.specs import may_be_cut

# The fewest points that each method can fit.
FEWEST_POINTS = {"quadratic": 3, "cubic": 4, "pchip": 2, "akima": 2, "makima": 2}
# These go through SciPy's interp1d and take its options. The others are not linear in the data.
GLOBAL = ("quadratic", "cubic")


class _Cells(NamedTuple):
    """The width of each cell and the slope of its secant, and the position of the last point."""

    widths: jax.Array
    secants: jax.Array
    last: jax.Array

    @property
    def points(self) -> jax.Array:
        return jnp.arange(self.widths.shape[-1] + 1)

    def at(self, positions: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The widths and secants of some cells, or of the nearest that the series has."""
        inside = jnp.clip(positions, 0, self.last - 1)
        widths, secants = (jnp.take_along_axis(x, inside, -1, mode="clip") for x in self[:2])
        return widths, secants

    def nearest_two(self) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
        """The cells before and after each point; at either end, the outermost and the next one."""
        i, is_last = self.points, self.points >= self.last
        before, after = jnp.maximum(i - 1, 0), jnp.where(is_last, i - 2, jnp.maximum(i, 1))
        return *self.at(before), *self.at(after)

    @property
    def is_end(self) -> jax.Array:
        return (self.points == 0) | (self.points == self.last)


def _shifted(array: jax.Array, lag: int, fill: float = 0) -> jax.Array:
    widths = [(0, 0, 0)] * (array.ndim - 1) + [(lag, -lag, 0)]
    return lax.pad(array, jnp.array(fill, array.dtype), widths)


def _solve(lower: jax.Array, main: jax.Array, upper: jax.Array, right: jax.Array) -> jax.Array:
    """A tridiagonal system, by parallel cyclic reduction: each round doubles a row's reach."""
    reach = 1
    while reach < right.shape[-1]:
        up, down = -lower / _shifted(main, reach, 1), -upper / _shifted(main, -reach, 1)
        main = main + up * _shifted(upper, reach) + down * _shifted(lower, -reach)
        right = right + up * _shifted(right, reach) + down * _shifted(right, -reach)
        lower, upper = up * _shifted(lower, reach), down * _shifted(upper, -reach)
        reach *= 2
    return right / main


def _smooth(degree: int, cells: _Cells) -> jax.Array:
    """Slopes for which the curvature is continuous, with SciPy's not-a-knot ends."""
    h0, d0, h1, d1 = cells.nearest_two()
    main, right = (5 - degree) * (h0 + h1), (6 - degree) * (h1 * d0 + h0 * d1)
    if degree == 3:
        end = h1, h0 + h1, ((3 * h0 + 2 * h1) * h1 * d0 + h0 * h0 * d1) / (h0 + h1)
    else:
        end = h0, h0, 2 * h0 * d0
    i, last, is_end = cells.points, cells.last, cells.is_end
    lower = jnp.where((i == 0) | (i > last), 0, jnp.where(is_end, end[1], h1))
    upper = jnp.where(i >= last, 0, jnp.where(is_end, end[1], h0))
    return _solve(lower, jnp.where(is_end, end[0], main), upper, jnp.where(is_end, end[2], right))


def _pchip(cells: _Cells) -> jax.Array:
    """Slopes that keep the curve monotonic wherever the data is."""
    h0, d0, h1, d1 = cells.nearest_two()
    agree = jnp.sign(d0) * jnp.sign(d1) > 0
    w0, w1 = 2 * h1 + h0, h1 + 2 * h0
    harmonic = d0 * (w0 + w1) / (w0 + w1 * d0 / d1)
    end = (w1 * d0 - h0 * d1) / (h0 + h1)
    end = jnp.where(~agree & (abs(end) > 3 * abs(d0)), 3 * d0, end) * (
        jnp.sign(end) == jnp.sign(d0)
    )
    return jnp.where(cells.is_end, end, jnp.where(agree, harmonic, 0))


def _akima(is_modified: bool, cells: _Cells) -> jax.Array:
    """Slopes that lean to the side where the secants change least."""

    def secants(positions: jax.Array) -> jax.Array:
        # Past either end they go on changing as they last did.
        beyond = jnp.maximum(-positions, positions - cells.last + 1).clip(0)
        edge = cells.at(positions)[1]
        return edge + beyond * (edge - cells.at(jnp.where(positions < 0, 1, cells.last - 2))[1])

    far_left, left, right, far_right = (secants(cells.points + i) for i in range(-2, 2))
    on_left, on_right = (
        abs(a - b) + is_modified * abs(a + b) / 2 for a, b in ((right, far_right), (left, far_left))
    )
    both = jnp.where(cells.points <= cells.last, on_left + on_right, 0)
    rounding = 4 * jnp.finfo(both.dtype).eps * (abs(left) + abs(right))
    defined = both > jnp.maximum(1e-9 * both.max(-1, keepdims=True), rounding)
    leaning = left + on_right / both * (right - left)
    return jnp.where(defined, leaning, (far_left + far_right) / 2)


_SLOPES: dict[str, Callable[[_Cells], jax.Array]] = {
    "quadratic": functools.partial(_smooth, 2),
    "cubic": functools.partial(_smooth, 3),
    "pchip": _pchip,
    "akima": functools.partial(_akima, False),
    "makima": functools.partial(_akima, True),
}


def tilts_on_a_grid(method: str, values: jax.Array, widths: Values) -> Arrays:
    """`tilts` for series that use all their points, along an axis that may be cut among devices."""
    if isinstance(widths, np.ndarray) and may_be_cut(values, [-1]):
        return run_whole(Whole(_tilts_along_last, (method, tuple(widths.tolist()))), [values], [-1])
    return tilts(method, values, jnp.asarray(widths, values.real.dtype), values.shape[-1])


def _tilts_along_last(arrays: Arrays, axes: Axes, method: str, widths: tuple[float, ...]) -> Arrays:
    (values,) = arrays
    return tilts(method, values, jnp.asarray(widths, values.real.dtype), values.shape[-1])


@functools.partial(jax.jit, static_argnums=0)
@guarded
@numpy_rules()
def tilts(
    method: str, values: jax.Array, widths: jax.Array, count: jax.Array | int
) -> tuple[jax.Array, jax.Array]:
    """How much more than its secant each cell would rise, at the slope of its start and its end.

    They are NaN for a series that has too few points, or one that is not finite.
    """
    used = jnp.arange(values.shape[-1]) < count
    is_sound = (jnp.isfinite(values) | ~used).all(-1, keepdims=True)
    is_sound &= count >= FEWEST_POINTS[method]
    rises = jnp.diff(jnp.where(used, values, 0), axis=-1)
    leading = (1,) * (values.ndim - widths.ndim)
    widths = jnp.where(used[..., 1:], widths.reshape(leading + widths.shape), 1)
    last = jnp.maximum(count - 1, 1) + jnp.zeros((1,) * values.ndim, int)
    slopes = _SLOPES[method](_Cells(widths, rises / widths, last))
    start, end = (
        jnp.where(is_sound, widths * each - rises, jnp.nan)
        for each in (slopes[..., :-1], slopes[..., 1:])
    )
    return start, end


@guarded
def bend(
    method: str, start: jax.Array, end: jax.Array, done: jax.Array, left: jax.Array
) -> jax.Array:
    """The curve less the secant, from a cell's tilts and the fractions of it `done` and `left`."""
    is_known = jnp.isfinite(start) & jnp.isfinite(done)
    if method == "quadratic":
        first_half = done * (start - done * (3 * start + end) / 2)
        curve = jnp.where(done < 0.5, first_half, left * (left * (start + 3 * end) / 2 - end))
    else:
        curve = done * left * (start * left - end * done)
    return jnp.where(is_known, curve, jnp.nan)
