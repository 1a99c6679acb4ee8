"""Cells that a file has twice, in halo columns or in the folded row of a tripolar ocean."""

from typing import NamedTuple

import numpy as np

from xjax._base.types import Values
from xjax._geo.edges import module_for, same_angle

# More cells than this at one place are not copies. Their position is a fill value, such as 0.
_MOST_COPIES = 4
# How many others may lie between two copies, once the cells are sorted along a line.
_MOST_BETWEEN = 32


class Copies(NamedTuple):
    """The cells at one place, by their numbers in the flattened grid."""

    # A row for each place that has a few, padded with -1.
    table: np.ndarray
    # Those at a place that has many.
    unplaced: np.ndarray

    def counted_once(self, areas: Values) -> Values:
        """The areas, with that of each place given to its innermost copy, or shared among those.

        A model may mask its halo, so the data is surest away from the rim.
        """
        if not self.table.size:
            return areas
        xp, cells = module_for(areas), self.table >= 0
        places = zip(np.unravel_index(self.table * cells, areas.shape), areas.shape, strict=True)
        depths = sum(np.minimum(at, size - 1 - at) for at, size in places)
        flat = areas.ravel()
        own = xp.where(cells, flat[self.table], 0)
        ranks = xp.where(own > 0, depths, np.where(cells, -1, -2))
        is_chosen = ranks == ranks.max(1, keepdims=True)
        shares = is_chosen * own.max(1, keepdims=True) / is_chosen.sum(1, keepdims=True)
        sources = np.arange(flat.size)
        sources[self.table[cells]] = flat.size + np.flatnonzero(cells)
        result: Values = xp.concatenate([flat, shares.ravel()])[sources].reshape(areas.shape)
        return result


def _firsts(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """For each cell, the least number of those at its place."""
    stride = len(lat) // 10**4 + 1
    tolerance = same_angle(np.hypot(*(x[1::stride] - x[:-1:stride] for x in (lat, lon))))
    # Cells at one place are close together along any line. This one follows no grid, and the
    # longitudes are cut where no grid has a column.
    lon = (lon + 0.123456) % (2 * np.pi)
    line = lat * np.e + lon
    (known,) = np.nonzero((abs(lat) < np.pi / 2 - 1e-6) & (lon == lon))
    order = known[np.argsort(line[known])]
    line, firsts = line[order], np.arange(len(lat))
    starts = np.arange(len(order))
    for offset in range(1, _MOST_BETWEEN):
        starts = starts[starts < len(order) - offset]
        starts = starts[line[starts + offset] - line[starts] <= 4 * tolerance]
        a, b = order[starts], order[starts + offset]
        is_same = (abs(lat[a] - lat[b]) <= tolerance) & (abs(lon[a] - lon[b]) <= tolerance)
        np.minimum.at(firsts, np.maximum(a, b)[is_same], np.minimum(a, b)[is_same])
    while ((earlier := firsts[firsts]) != firsts).any():
        firsts = earlier
    return firsts


@np.errstate(invalid="ignore")
def find_copies(lat: np.ndarray, lon: np.ndarray) -> Copies:
    """Those among some positions in radians. A row at a pole has none."""
    firsts = _firsts(lat.ravel(), lon.ravel())
    counts = np.bincount(firsts)[firsts]
    (cells,) = np.nonzero((counts > 1) & (counts <= _MOST_COPIES))
    cells = cells[np.argsort(firsts[cells], kind="stable")]
    _, starts, rows = np.unique(firsts[cells], return_index=True, return_inverse=True)
    table = np.full((len(starts), _MOST_COPIES), -1)
    table[rows, np.arange(len(cells)) - starts[rows]] = cells
    return Copies(table, np.flatnonzero(counts > _MOST_COPIES))
