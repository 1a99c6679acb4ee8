"""Pairing the positions of two grids that were saved by different programs.

Files of one grid differ in the width of their floats, and in whether longitudes start at -180 or 0.
"""

from collections.abc import Hashable

import numpy as np
from xarray.indexes import PandasIndex

from xjax._base.errors import XjaxError
from xjax._base.listed import listed
from xjax._base.types import DataWithCoords
from xjax._boundary.describe import contrast
from xjax._dynamic.operations import ask
from xjax._geo.grid import GRID_LATITUDE, GRID_LONGITUDE, LATITUDE, LONGITUDE, recognised
from xjax._xarray.parts import disassemble

# As a share of the largest position. It allows for float32, and for text with four decimals.
_TOLERANCE = 2e-6


def _paired(mine: np.ndarray, theirs: np.ndarray, is_longitude: bool) -> np.ndarray | None:
    """For each of `theirs`, where `mine` has it; or None if the two are not the same positions."""
    if mine.shape != theirs.shape or len(mine) < 2:
        return None
    tolerance = _TOLERANCE * (360 if is_longitude else abs(theirs).max())
    if is_longitude:  # the margin keeps -0.00001 beside 0
        mine, theirs = (mine + 2 * tolerance) % 360, (theirs + 2 * tolerance) % 360
    own, other = np.argsort(mine), np.argsort(theirs)
    # Labels that lie close together far from 0, such as Unix seconds, must not all pass for equal.
    tolerance = min(tolerance, np.diff(theirs[other]).min() / 10)
    is_same = (abs(mine[own] - theirs[other]) <= tolerance).all()
    return own[np.argsort(other)] if is_same else None


def _direction(positions: np.ndarray, is_longitude: bool) -> int:
    """1 if the positions ascend, -1 if they descend, and else 0."""
    steps = np.diff(np.unwrap(positions, period=360) if is_longitude else positions)
    return int((steps > 0).all()) - int((steps < 0).all())


def _starts_elsewhere(mine: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether two sets of longitudes both go round the globe, from different meridians."""
    if min(len(mine), len(theirs)) < 3:
        return False
    steps = [360 / len(each) for each in (mine, theirs)]
    spans = [np.ptp(np.unwrap(each, period=360)) for each in (mine, theirs)]
    is_global = all(span + 1.5 * step >= 360 for span, step in zip(spans, steps, strict=True))
    return is_global and bool(abs((mine[0] - theirs[0] + 180) % 360 - 180) > max(steps))


@listed("order_of_positions", is_about_form=True)
def _order_of_positions(
    index: PandasIndex, template: PandasIndex, is_latitude: bool, is_longitude: bool
) -> np.ndarray | None:
    """The order in which `index` has the template's positions, or None if it has others.

    Another region or resolution may be meant. But if its latitudes or longitudes run another way,
    a model would see the globe upside down or turned, and that is refused.
    """
    mine, theirs = index.index.values, template.index.values
    kinds = {mine.dtype.kind, theirs.dtype.kind}
    is_geographic = is_latitude or is_longitude
    if not kinds <= set("iuf") or not (is_geographic or "f" in kinds):
        return None
    mine, theirs = mine.astype(float), theirs.astype(float)
    order = _paired(mine, theirs, is_longitude)
    if order is None and is_geographic:
        is_reversed = _direction(mine, is_longitude) * _direction(theirs, is_longitude) < 0
        if is_reversed or (is_longitude and _starts_elsewhere(mine, theirs)):
            raise XjaxError(
                f"The labels of {index.dim!r} are not the template's, and they "
                f"{'run the other way' if is_reversed else 'start at another meridian'}: "
                f"{contrast(mine, theirs)}.\nPut them in the template's order, with .sortby or "
                ".roll, or regrid with .interp_like."
            )
    return order


def order_on_grid(obj: DataWithCoords, like: DataWithCoords, dim: Hashable) -> np.ndarray | None:
    """The order in which `obj` has the positions of `like` along a dim, if it has them."""
    indexes = [disassemble(each).indexes.get(dim) for each in (obj, like)]
    if not all(type(each) is PandasIndex for each in indexes):
        return None
    is_latitude, is_longitude = (
        any(dim in recognised(each, quantity) for each in (obj, like) for quantity in kinds)
        for kinds in ((LATITUDE, GRID_LATITUDE), (LONGITUDE, GRID_LONGITUDE))
    )
    return ask(_order_of_positions, *indexes, is_latitude, is_longitude)
