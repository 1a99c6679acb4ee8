"""Areas on the unit sphere, with NumPy in float64.

Positions are unit vectors, with their three components on the first axis. So neither the date
line nor a pole is a special case. A position that is missing is NaN, and its cell has no area.
"""

from typing import NamedTuple

import numpy as np

# The arrays for this many cells stay in a CPU's cache.
_CELLS_AT_ONCE = 2**13
# A centre may lie a little outside a side: until the triangles that face the wrong way come to
# half this share of the cell.
_MOST_OUTSIDE = 0.2
# Points that are closer than this, about 10 m on the Earth, are one place.
_SAME_PLACE = 1.5e-6
# Points cover the globe if none of it is further from them than this many times their mean spacing,
# nor further than the angle below. The holes between a million random points reach about 2.3.
_WIDEST_HOLE, _WIDEST_ANGLE = 3, np.pi / 3


def unit_vectors(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """The positions at angles in radians. One beyond a pole is a fill value."""
    with np.errstate(invalid="ignore"):
        lat = np.where((abs(lat) <= np.pi / 2 + 1e-4) & (abs(lon) <= 4 * np.pi), lat, np.nan)
        radius = np.cos(lat)
        return np.stack([radius * np.cos(lon), radius * np.sin(lon), np.sin(lat)])


def dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The scalar products of two arrays of vectors."""
    return left[0] * right[0] + left[1] * right[1] + left[2] * right[2]


def cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Their vector products."""
    return np.stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)])


class Polygons(NamedTuple):
    """What the corners of some cells show."""

    areas: np.ndarray
    # Whether the corners lie round the centre.
    are_round: np.ndarray
    # The distances from the centre to the nearest and the furthest corner.
    inner: np.ndarray
    outer: np.ndarray
    # The centres that were given, or else the middles of the corners.
    centres: np.ndarray


def _fans(centres: np.ndarray, spokes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sum of the triangles from each centre to the sides, and whether they all face one way.

    The formula is Van Oosterom and Strackee's. Spokes keep the digits of a small cell.
    """
    following, squares = np.roll(spokes, -1, 1), dot(spokes, spokes)
    volumes = dot(centres[:, None], cross(spokes, following))
    halves = np.arctan2(volumes, 4 - squares - np.roll(squares, -1, 0) + dot(spokes, following))
    total = abs(halves.sum(0))
    return 2 * total, (total > 0) & (abs(halves).sum(0) <= (1 + _MOST_OUTSIDE) * total)


def _in_order(centres: np.ndarray, spokes: np.ndarray) -> np.ndarray:
    """The spokes, sorted by their angle round each centre."""
    longest = np.take_along_axis(spokes, dot(spokes, spokes).argmax(0)[None, None], 1)
    aside = cross(centres[:, None], longest)
    angles = np.arctan2(dot(spokes, aside), dot(spokes, cross(aside, centres[:, None])))
    return np.take_along_axis(spokes, angles.argsort(0)[None], 1)


def _polygons(corners: np.ndarray, centres: np.ndarray) -> Polygons:
    if np.isnan(centres).any():
        middles = np.nansum(corners, 1)
        centres = np.where(np.isnan(centres), middles / np.sqrt(dot(middles, middles)), centres)
    count = corners.shape[1]
    # A cell with fewer corners than others is padded. One that is there twice adds nothing.
    for i in range(1, 2 * count) if np.isnan(corners).any() else ():
        own = corners[:, i % count]
        np.copyto(own, corners[:, i % count - 1], where=np.isnan(own))
    spokes = corners - centres[:, None]
    areas, are_round = _fans(centres, spokes)
    # Five corners in the order of a star would go round twice.
    if (odd := ~are_round | (count > 4)).any():
        areas[odd], are_round[odd] = _fans(
            centres[:, odd], _in_order(centres[:, odd], spokes[..., odd])
        )
    squares = dot(spokes, spokes)
    inner, outer = np.sqrt([squares.min(0), squares.max(0)])
    return Polygons(np.nan_to_num(areas), are_round, inner, outer, centres)


@np.errstate(divide="ignore", invalid="ignore")
def polygons(lat: np.ndarray, lon: np.ndarray, centres: np.ndarray | None = None) -> Polygons:
    """The cells inside great circles between some corners, in any order. A row has those of one."""
    centres = np.full((3, len(lat)), np.nan) if centres is None else centres
    blocks = (slice(i, i + _CELLS_AT_ONCE) for i in range(0, max(len(lat), 1), _CELLS_AT_ONCE))
    found = (
        _polygons(unit_vectors(lat[x].T.copy(), lon[x].T.copy()), centres[:, x]) for x in blocks
    )
    return Polygons(*(np.concatenate(each, -1) for each in zip(*found, strict=True)))


def voronoi_areas(points: np.ndarray) -> np.ndarray | None:
    """The area that is nearest to each of a list of points, or None if they leave a hole."""
    from scipy.spatial import KDTree, QhullError, SphericalVoronoi

    is_known, areas = ~np.isnan(points).any(0), np.zeros(points.shape[1])
    known = points.T[is_known]
    # Points at one place, such as a row at a pole, share its cell.
    twins = KDTree(known).query_pairs(_SAME_PLACE, output_type="ndarray")
    owners = np.arange(len(known))
    np.minimum.at(owners, twins[:, 1], twins[:, 0])
    firsts, place, sharers = np.unique(owners, return_inverse=True, return_counts=True)
    try:
        cells = SphericalVoronoi(known[firsts])
    except (ValueError, QhullError):  # they are too few, or lie on one circle
        return None
    hole = 2 * np.arcsin(min(KDTree(cells.points).query(cells.vertices)[0].max() / 2, 1))
    if hole > min(_WIDEST_HOLE * np.sqrt(4 * np.pi / len(firsts)), _WIDEST_ANGLE):
        return None
    areas[is_known] = (cells.calculate_areas() / sharers)[place]
    return areas
