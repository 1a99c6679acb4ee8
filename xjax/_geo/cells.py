"""The areas of cells that each have a position, and perhaps corners. Angles are in radians.

Published files have faults in both. So corners and centres are two witnesses, and each cell is
checked: its corners count only if they lie round its centre, are all there, and reach no further
than its neighbours allow. Any other cell takes its area from the centres.
"""

from collections.abc import Callable, Sequence

import numpy as np

from xjax._base.errors import XjaxError
from xjax._geo import centres as grids
from xjax._geo import sphere
from xjax._geo.copies import Copies, find_copies

# The latitudes and the longitudes of some corners, with a row for each cell.
Corners = tuple[np.ndarray, np.ndarray]
# Says which cells have these numbers.
Describe = Callable[[np.ndarray], str]

# So many cells are enough to choose between candidates, and to tell a grid from a list.
_SAMPLE = 2000
# The furthest that a corner may be: in diagonals of a grid's steps, and in its neighbours' radii.
_MOST_DIAGONALS, _MOST_RADII = 1.5, 4
# The witnesses disagree over much of the grid above the first share. Above the second the corners
# are another grid's, as after regridding.
_MUCH, _NEARLY_ALL = 0.25, 0.9
_NEIGHBOURS = 8


def _some(cells: np.ndarray) -> np.ndarray:
    return np.random.default_rng(0).choice(cells, _SAMPLE) if len(cells) > _SAMPLE else cells


def _grid_axes(points: np.ndarray) -> list[int]:
    """An order of the axes that ends with the rows and the columns, whose steps are shortest."""
    axes = [axis for axis in range(1, points.ndim) if points.shape[axis] > 1]
    if len(axes) > 2:
        steps = {x: np.nanmedian(np.linalg.norm(np.diff(points, axis=x), axis=0)) for x in axes}
        axes = sorted(sorted(axes, key=steps.__getitem__)[:2])
    return [0, *(axis for axis in range(1, points.ndim) if axis not in axes), *axes]


def _fitting(candidates: Sequence[Corners], points: np.ndarray) -> Corners | None:
    """The corners that lie round most cells. A single pair is judged later, cell by cell."""
    if len(candidates) < 2:
        return next(iter(candidates), None)
    cells = _some(np.arange(points.shape[1]))
    found = [sphere.polygons(y[cells], x[cells], points[:, cells]) for y, x in candidates]
    shares = [(x.are_round & (x.outer < 1)).mean() for x in found]
    return candidates[int(np.argmax(shares))] if max(shares) > _MUCH else None


def _corner_counts(corners: Corners) -> np.ndarray:
    return ((abs(corners[0]) <= np.pi / 2 + 1e-4) & (abs(corners[1]) <= 4 * np.pi)).sum(1)


def _disagreement(cells: np.ndarray, describe: Describe) -> XjaxError:
    return XjaxError(
        f"The corners do not fit the centres in {describe(cells)}, and neither is plainly right."
        "\nDrop the corners to go by the centres, or give the cells' areas as a coord named 'area'."
    )


def _of_grid(points: np.ndarray, corners: Corners, describe: Describe) -> np.ndarray:
    """`points` are by tile, row and column."""
    flat = points.reshape(3, -1)
    found, counts = sphere.polygons(*corners, flat), _corner_counts(corners)
    reach = _MOST_DIAGONALS * grids.diagonals(found.centres.reshape(points.shape))
    is_whole = counts >= np.median(counts)
    (odd,) = np.nonzero(~(found.are_round & is_whole & (found.outer <= reach)))
    found.areas[odd] = grids.areas_round(points, odd)
    if len(odd) <= _MUCH * len(counts) or np.isnan(flat[0, odd]).mean() > _NEARLY_ALL:
        return found.areas
    alone = sphere.polygons(*corners)
    middles = np.where(alone.are_round & is_whole, alone.centres, np.nan).reshape(points.shape)
    by_centres, by_corners = (grids.are_orderly(x, _some(odd)) for x in (points, middles))
    if by_corners and not by_centres:
        return alone.areas
    shares = [x / x.sum() for x in (found.areas, alone.areas) if x.any()]
    is_moot = abs(shares[0] - shares[-1]).sum() < 0.02
    if by_centres and (not by_corners or is_moot):
        return found.areas
    if by_centres and len(odd) > _NEARLY_ALL * len(counts):
        return grids.areas_round(points, np.arange(len(counts)))
    raise _disagreement(odd, describe)


def _of_list(points: np.ndarray, corners: Corners, describe: Describe) -> np.ndarray | None:
    """A cell's neighbours are the nearest ones. With None, the corners are of no use."""
    from scipy.spatial import KDTree

    found, counts = sphere.polygons(*corners, points), _corner_counts(corners)
    is_sound, is_placed = found.are_round.copy(), ~np.isnan(found.centres[0])
    # A cell may have fewer corners than others. If it has lost one, their middle is off its centre.
    (few,) = np.nonzero(counts < counts.max())
    offsets = sphere.polygons(corners[0][few], corners[1][few]).centres - found.centres[:, few]
    is_sound[few] &= np.linalg.norm(offsets, axis=0) < 0.15 * found.outer[few]
    if (~is_sound & is_placed).mean() > _MUCH:
        if is_sound.mean() > 1 - _NEARLY_ALL and sphere.voronoi_areas(points) is None:
            raise _disagreement(np.flatnonzero(~is_sound), describe)
        return None
    is_even = is_sound & (found.outer <= _MOST_RADII * found.inner)
    (odd,), (even,) = np.nonzero(~is_even & is_placed), np.nonzero(is_even)
    if odd.size and even.size:
        ranks = range(1, min(_NEIGHBOURS, len(even)) + 1)
        near = even[KDTree(found.centres.T[even]).query(found.centres.T[odd], list(ranks))[1]]
        fits = is_sound[odd] & (found.outer[odd] <= _MOST_RADII * np.median(found.outer[near], 1))
        found.areas[odd] = np.where(fits, found.areas[odd], np.median(found.areas[near], 1))
    return found.areas


def _settled(copies: Copies, grid: np.ndarray, areas: np.ndarray) -> Copies:
    """The true copies. In `areas`, one that is out of line leaves its area to the others."""
    table = copies.table
    has_strayed = grids.have_strayed(grid, table.ravel()).reshape(table.shape)
    table = np.where(has_strayed, -1, table)
    is_in_line = grids.are_in_line(grid, table.ravel()).reshape(table.shape) & (table >= 0)
    areas[table[(table >= 0) & ~is_in_line & is_in_line.any(1, keepdims=True)]] = 0
    return copies._replace(table=table)


def cell_areas(
    lat: np.ndarray, lon: np.ndarray, candidates: Sequence[Corners], describe: Describe
) -> np.ndarray | None:
    """The areas, or None for a list of points that has no corners and does not cover the globe.

    Each of `candidates` has one more axis than the centres.
    """
    copies, points = find_copies(lat, lon), sphere.unit_vectors(lat, lon)
    points.reshape(3, -1)[:, copies.unplaced] = np.nan
    order = _grid_axes(points)
    if order != sorted(order):
        turn = [axis - 1 for axis in order[1:]]
        numbers = np.arange(lat.size).reshape(lat.shape).transpose(turn).ravel()
        turned = [(y.transpose(*turn, -1), x.transpose(*turn, -1)) for y, x in candidates]
        areas = cell_areas(
            lat.transpose(turn), lon.transpose(turn), turned, lambda some: describe(numbers[some])
        )
        return None if areas is None else areas.transpose(np.argsort(turn).tolist())
    flat, cells = points.reshape(3, -1), np.arange(lat.size)
    corners = _fitting(
        [(y.reshape(lat.size, -1), x.reshape(lat.size, -1)) for y, x in candidates], flat
    )
    areas, grid = None, None
    if lat.ndim > 1 and min(lat.shape[-2:]) > 1:
        grid = flat.reshape(3, -1, *lat.shape[-2:])
    if grid is not None and grids.are_orderly(grid, _some(cells)):
        areas = _of_grid(grid, corners, describe) if corners else grids.areas_round(grid, cells)
        copies = _settled(copies, grid, areas)
    elif corners:
        middles = sphere.polygons(*corners).centres if grid is not None else flat
        if grid is not None and grids.are_orderly(middles.reshape(grid.shape), _some(cells)):
            x, y, z = middles.reshape(points.shape)  # the centres are at fault
            return cell_areas(np.arcsin(z), np.arctan2(y, x), [corners], describe)
        areas = _of_list(flat, corners, describe)
    if areas is None:
        areas = sphere.voronoi_areas(flat)  # which shares a cell among its copies
        return None if areas is None else areas.reshape(lat.shape)
    return np.asarray(copies.counted_once(areas.reshape(lat.shape)))
