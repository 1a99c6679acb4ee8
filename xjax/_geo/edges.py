"""Where the cells of a rectilinear grid begin and end. Angles are in radians."""

from types import ModuleType

import jax.numpy as jnp
import numpy as np

from xjax._base.tracing import is_tracer
from xjax._base.types import Values


def module_for(*arrays: Values) -> ModuleType:
    return jnp if any(map(is_tracer, arrays)) else np


def band_areas(south: Values, north: Values) -> Values:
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


def areas_between_points(points: Values) -> Values:
    """Cells reach halfway to the next row. At an end or a gap, they mirror their other side."""
    xp = module_for(points)
    if len(points) < 2:
        return xp.ones_like(points)
    order = xp.argsort(points)
    rows = points[order]
    steps = xp.diff(rows)
    reach = xp.pad(xp.where(_are_gaps(steps), 0, steps / 2), 1)
    # A row that has a gap on one side and nothing on the other is as wide as the narrowest.
    mirrored = xp.maximum(xp.maximum(reach[:-1], reach[1:]), steps.min() / 2)
    south, north = (xp.where(side > 0, side, mirrored) for side in (reach[:-1], reach[1:]))
    return band_areas(rows - south, rows + north)[xp.argsort(order)]
