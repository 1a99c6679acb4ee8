"""Finding positions on a 1-D grid of labels, which may be finer than float32.

Static targets are located on the host, in float64. Traced integers are compared as integers, and
their distance from a label is taken in two parts, so Unix seconds lose nothing. Traced floats
have been rounded already, so `blurs` tells the caller when that matters.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from xjax._base.types import Values
from xjax._kernels.checks import VALUE, raise_if_any
from xjax._kernels.two_floats import TwoFloats


class Bracket(NamedTuple):
    """The grid points on either side of each target."""

    low: Values
    high: Values
    # How far the target lies from `low` to `high`. Outside the grid it leaves [0, 1].
    weight: Values
    # 1 - weight, worked out apart, since it may be too small for that subtraction.
    complement: Values
    below: Values
    above: Values


def blurs(dtype: np.dtype, labels: np.ndarray, steps: float) -> np.ndarray:
    """For each two neighbouring labels, whether `dtype` has fewer than `steps` between them."""
    distinct = np.unique(labels[np.isfinite(labels)]).astype(np.float64)
    if dtype.kind in "biu" or (labels.dtype.kind == "f" and labels.itemsize <= dtype.itemsize):
        return np.zeros(max(len(distinct) - 1, 0), bool)
    sizes = np.maximum(abs(distinct[1:]), abs(distinct[:-1]))
    spacing = np.ldexp(float(jnp.finfo(dtype).eps), np.frexp(sizes)[1] - 1)
    return np.diff(distinct) < steps * spacing


def count_before(grid: np.ndarray, targets: jax.Array, side: str) -> jax.Array:
    """`np.searchsorted` for traced targets."""
    targets = _widened(targets)
    if targets.dtype.kind not in "iu":
        return jnp.searchsorted(jnp.asarray(grid, targets.dtype), targets, side=side)
    # For an integer t, g <= t is ceil(g) <= t, and g < t is floor(g) < t.
    whole = (
        grid if grid.dtype.kind in "iu" else np.ceil(grid) if side == "right" else np.floor(grid)
    )
    limits = np.iinfo(targets.dtype)
    inside = whole[(whole >= limits.min) & (whole <= limits.max)].astype(targets.dtype)
    return int((whole < limits.min).sum()) + jnp.searchsorted(inside, targets, side=side)


@np.errstate(over="ignore")
def rounded_toward(values: np.ndarray, dtype: np.dtype, *, up: bool) -> np.ndarray:
    """Host numbers in a narrower float dtype, rounded up or down.

    For any `x` of that dtype, `x < values` is the same once they are rounded up, and `x > values`
    once they are rounded down.
    """
    rounded = values.astype(dtype)
    is_wrong = rounded < values if up else rounded > values
    toward = np.array(np.inf if up else -np.inf, dtype)
    return np.where(is_wrong, np.nextafter(rounded, toward), rounded)


def count_below(grid: np.ndarray, targets: jax.Array, or_equal: bool) -> jax.Array:
    """How many of the ascending labels are below each target, compared as in 64 bits."""
    targets = _widened(targets)
    if targets.dtype.kind == "f":
        grid = rounded_toward(grid, targets.dtype, up=or_equal)
    return count_before(grid, targets, "right" if or_equal else "left")


def nearest(grid: np.ndarray, targets: Values) -> Values:
    """The position of the nearest of the ascending labels, by the midpoints that SciPy takes."""
    midpoints = grid[1:] / 2.0 + grid[:-1] / 2.0
    if isinstance(targets, np.ndarray):
        return np.searchsorted(midpoints, targets)
    return count_below(midpoints, targets, or_equal=False)


def _nearest_by_distance(grid: np.ndarray, targets: jax.Array) -> jax.Array:
    """As pandas finds it: the greater label wins, unless the rounded distance to it is greater."""
    midpoints = grid[1:] / 2.0 + grid[:-1] / 2.0
    goes_down = midpoints - grid[:-1] < grid[1:] - midpoints
    turning = np.where(goes_down, np.nextafter(midpoints, np.inf), midpoints)
    return count_below(turning, targets, or_equal=True)


def _past(grid: np.ndarray, positions: jax.Array, targets: jax.Array) -> jax.Array:
    """How far each traced target lies past the label at its position."""
    labels = TwoFloats.of(grid).map(lambda x: x[positions])
    if targets.dtype.kind not in "iu":  # JAX's 0.1 stands for the label 0.1
        is_label = targets == (labels.coarse + labels.fine).astype(targets.dtype)
        return jnp.where(
            is_label, targets - lax.stop_gradient(targets), TwoFloats.of(targets).minus(labels)
        )
    return TwoFloats.of(targets).minus(labels)


def _widened(targets: ArrayLike) -> jax.Array:
    array = jnp.asarray(targets)
    return array if array.dtype.itemsize >= 4 else array.astype(float)


def bracket(grid: Values, targets: Values, side: str) -> Bracket:
    """Bracket `targets` on an ascending grid. `side` decides for a target on a grid point."""
    xp = np if isinstance(grid, np.ndarray) and isinstance(targets, np.ndarray) else jnp
    if xp is jnp and isinstance(grid, np.ndarray):
        labels, wanted = grid, _widened(targets)
        before = count_before(labels, wanted, side)

        def past(positions: Values) -> Values:
            return _past(labels, jnp.asarray(positions), wanted)

    else:
        if xp is jnp and grid.dtype.kind == "i" and targets.dtype.kind == "i":
            grid, targets = grid - grid[0], targets - grid[0]  # before floats can blur them
        points, floats = xp.asarray(grid, float), xp.asarray(targets, float)
        before = xp.searchsorted(points, floats, side=side)

        def past(positions: Values) -> Values:
            return floats - points[positions]

    high = xp.minimum(xp.maximum(before, 1), len(grid) - 1)
    low = xp.maximum(high - 1, 0)
    from_low, to_high = past(low), -past(high)
    gaps = (
        xp.asarray(np.diff(grid.astype(float), append=0))
        if isinstance(grid, np.ndarray)
        else jnp.diff(jnp.asarray(grid, float), append=0)
    )
    span = xp.where((low == high) | (gaps[low] == 0), 1, gaps[low])
    complement = xp.where(low == high, 1, to_high / span)
    below, above = (low == 0) & (from_low < 0), (high == len(grid) - 1) & (to_high < 0)
    return Bracket(low, high, from_low / span, complement, below, above)


def look_up(
    labels: np.ndarray, wanted: ArrayLike, method: str | None, tolerance: ArrayLike | None = None
) -> jax.Array:
    """The position in `labels` of each of `wanted`, as pandas' `get_indexer` finds it.

    A label that is not found gets `len(labels)`, which is out of range.
    """
    size, order = len(labels), np.argsort(labels, kind="stable")
    ordered, targets = labels[order], _widened(wanted)
    if not size:
        return jnp.zeros(targets.shape, int)
    under = count_before(ordered, targets, "right") - 1
    over = count_before(ordered, targets, "left")
    if method == "nearest":
        found = _nearest_by_distance(ordered, targets)
    else:
        # "Forward" follows the labels' own order.
        found = under if (method in ("pad", "ffill")) == (labels[0] <= labels[-1]) else over
    hit = (found >= 0) & (found < size) & (targets == targets)
    if method is None:
        hit &= under >= over
    elif tolerance is not None:
        hit &= abs(_past(ordered, found, targets)) <= jnp.asarray(tolerance)
    return jnp.where(hit, jnp.asarray(order)[found], size)


def check_positions(positions: ArrayLike, size: int, along: str = "") -> None:
    """Raise for a position that is out of range. JAX's own indexing would clip it, or drop it."""
    positions = positions if isinstance(positions, jax.Array) else np.asarray(positions)
    limits = np.iinfo(positions.dtype) if positions.dtype.kind in "iu" else None
    if limits is None or not isinstance(size, int) or -size <= limits.min <= limits.max < size:
        return
    is_outside = (positions < max(-size, limits.min)) | (positions > min(size - 1, limits.max))
    error = IndexError(f"index {VALUE} is out of bounds for {along}size {size}")
    raise_if_any(is_outside, error, positions)
