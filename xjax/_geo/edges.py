"""Where the cells of a rectilinear grid begin and end. Angles are in radians."""

from collections.abc import Hashable, Sequence
from types import ModuleType

import jax.numpy as jnp
import numpy as np

from xjax._base.errors import XjaxError
from xjax._base.types import Values
from xjax._jax.tracing import is_tracer


def module_for(*arrays: Values) -> ModuleType:
    """NumPy, unless one of these is traced."""
    return jnp if any(map(is_tracer, arrays)) else np


def _band_areas(south: Values, north: Values) -> Values:
    xp = module_for(south, north)
    south, north = (xp.clip(edge, -np.pi / 2, np.pi / 2) for edge in (south, north))
    # This is sin(north) - sin(south), without the subtraction that loses digits near a pole.
    areas: Values = 2 * xp.cos((north + south) / 2) * xp.sin((north - south) / 2)
    return areas


def _are_gaps(steps: Values) -> Values:
    """Which steps between rows skip rows that were left out, and are not just uneven.

    A step is a gap if it is five times as long as those on both sides of it. Where the grid is
    even on both sides, one missing row is enough.
    """
    xp = module_for(steps)
    padded = xp.pad(steps, 2)
    far_south, south, _, north, far_north = (padded[i : i + len(steps)] for i in range(5))

    def alike(near: Values, far: Values) -> Values:
        return (near == 0) | (far == 0) | xp.less(abs(near - far), 0.1 * near)

    has_witness = (xp.minimum(south, north) > 0) | (xp.maximum(far_south, far_north) > 0)
    is_even = has_witness & alike(south, far_south) & alike(north, far_north) & alike(south, north)
    beside: Values = xp.maximum(south, north)
    return (beside > 0) & (xp.greater(steps, xp.where(is_even, 1.75, 5) * beside))


def _reaches(ordered: Values) -> tuple[Values, Values]:
    """Cells reach halfway to their neighbours. At an end or a gap, they mirror their other side."""
    xp = module_for(ordered)
    steps = xp.diff(ordered)
    reach = xp.pad(xp.where(_are_gaps(steps), 0, steps / 2), 1)
    # A row that has a gap on one side and nothing on the other is as wide as the narrowest.
    mirrored = xp.maximum(xp.maximum(reach[:-1], reach[1:]), steps.min() / 2)
    back, on = (xp.where(side > 0, side, mirrored) for side in (reach[:-1], reach[1:]))
    return back, on


def check_rows(name: Hashable, points: np.ndarray) -> None:
    """Refuse latitudes that cannot be the rows of a grid."""
    if not (np.abs(points) <= np.pi / 2 + 1e-6).all():
        raise XjaxError(f"The latitudes in {name!r} must lie between -90 and 90 degrees.")
    if len(np.unique(points)) < len(points):
        raise XjaxError(
            f"The latitudes in {name!r} repeat, so they are not the rows of a grid.\n"
            "For a list of points that has longitudes too, use xjax.weights.area(obj)."
        )


def row_areas(points: Values, possible_bounds: Sequence[Values]) -> Values:
    """The area of each row, from the first bounds that enclose the points, or else from those."""
    xp = module_for(points, *possible_bounds)
    areas = xp.ones_like(points)
    if len(points) > 1:
        order = module_for(points).argsort(points)
        back, on = _reaches(rows := points[order])
        areas = _band_areas(rows - back, rows + on)[order.argsort()]
    for bounds in reversed(possible_bounds):
        south, north = bounds.reshape(-1, 2).min(1), bounds.reshape(-1, 2).max(1)
        # Regridding leaves the old bounds behind, or interpolates them.
        are_current = ((south - 1e-6 <= points) & (points <= north + 1e-6) & (south < north)).all()
        areas = xp.where(are_current, _band_areas(south, north), areas)
    return areas


def same_angle(steps: np.ndarray) -> float:
    """How far apart two copies of a position may be: float32's rounding, or less in a fine grid."""
    steps = abs(steps[abs(steps) > 0])
    return min(1e-6, float(np.median(steps)) / 1000) if steps.size else 1e-6


def column_widths(points: np.ndarray, possible_bounds: Sequence[Values]) -> Values:
    """As `row_areas` for longitudes, which go round. A column that is there twice counts once."""
    turn, tolerance = 2 * np.pi, same_angle(np.diff(points))
    if not np.isfinite(points).all():
        raise XjaxError("The longitudes must be finite.")
    angles = (points + tolerance) % turn
    order = np.argsort(angles)
    is_new = np.diff(angles[order], prepend=-1) > tolerance
    column = (np.cumsum(is_new) - 1)[np.argsort(order)]
    ordered, copies = angles[order][is_new], np.bincount(column)[column]
    back, on = _reaches(np.concatenate([ordered - turn, ordered, ordered + turn]))
    widths: Values = np.split(np.add(back, on), 3)[1][column] / copies
    xp = module_for(*possible_bounds)
    for bounds in reversed(possible_bounds):
        offsets = bounds.reshape(-1, 2) - points[:, None]
        offsets -= turn * xp.round(offsets / turn)
        west, east = offsets.min(1), offsets.max(1)
        are_current = ((west <= 1e-6) & (east >= -1e-6) & (west < east)).all()
        # Bounds may have cut the first and the last column in half already.
        shares = xp.where((east - west).sum() > turn + 1e-4, copies, 1)
        widths = xp.where(are_current, (east - west) / shares, widths)
    return widths
