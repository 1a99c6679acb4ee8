"""Areas on the unit sphere, with NumPy in float64.

Positions are unit vectors, with their three components on the first axis. So neither the date
line nor a pole is a special case. A position that is missing is NaN, and its cell has no area.
"""

import numpy as np

# The arrays for this many cells stay in a CPU's cache.
_CELLS_AT_ONCE = 2**13
# Points that are closer than this, about 10 m on the Earth, are one place.
_SAME_PLACE = 1.5e-6
# A step to a neighbour that is this many times the opposite one jumps a seam or hits a fill value.
_LONGEST_STEP = 5
# Points cover the globe if none of it is further from them than this many times their mean spacing,
# nor further than the angle below. The holes between a million random points reach about 2.3.
_WIDEST_HOLE, _WIDEST_ANGLE = 3, np.pi / 3


def unit_vectors(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """The positions at angles in radians. One beyond a pole is a fill value."""
    with np.errstate(invalid="ignore"):
        lat = np.where((abs(lat) <= np.pi / 2 + 1e-4) & (abs(lon) <= 4 * np.pi), lat, np.nan)
        radius = np.cos(lat)
        return np.stack([radius * np.cos(lon), radius * np.sin(lon), np.sin(lat)])


def _dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return (left * right).sum(0)


def _volume(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    x, y, z = (a[i] * (b[i - 2] * c[i - 1] - b[i - 1] * c[i - 2]) for i in range(3))
    return x + y + z


def _polygons(corners: np.ndarray) -> np.ndarray:
    """The sum of a fan of signed triangles, each by the formula of Van Oosterom and Strackee."""
    first = corners[:, :1]
    # A mesh pads the faces that have fewer corners than others.
    corners = np.where(np.isnan(corners), first, corners)
    second, third = corners[:, 1:-1], corners[:, 2:]
    # The differences keep the digits of a small cell.
    volume = _volume(first, second - first, third - first)
    halves = np.arctan2(volume, 1 + _dot(first, second + third) + _dot(second, third))
    return np.nan_to_num(2 * abs(halves.sum(0)))


def polygon_areas(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """The area inside great circles between the corners, which are on the last axis."""
    shape, count = lat.shape[:-1], lat.shape[-1]
    lat, lon = (each.reshape(-1, count).T for each in (lat, lon))
    order = np.arange(count)
    if count == 4:  # some files list the corners row by row, and not round the cell
        sample = unit_vectors(*(each[:, :: lat.shape[1] // 1000 + 1] for each in (lat, lon)))
        if _polygons(sample[:, [0, 1, 3, 2]]).sum() > 2 * _polygons(sample).sum():
            order = order[[0, 1, 3, 2]]
    blocks = (slice(i, i + _CELLS_AT_ONCE) for i in range(0, lat.shape[1], _CELLS_AT_ONCE))
    areas = [_polygons(unit_vectors(lat[order, x], lon[order, x])) for x in blocks]
    return np.concatenate(areas).reshape(shape)


def misfit(centres: np.ndarray, corners: np.ndarray) -> float:
    """How far a typical centre is from the middle of its corners, over the cell's radius."""
    corners = np.where(np.isnan(corners), corners[..., :1], corners)
    middle = corners.mean(-1)
    radius = np.linalg.norm(corners - middle[..., None], axis=0).max(-1)
    with np.errstate(divide="ignore", invalid="ignore"):
        offset = middle / np.linalg.norm(middle, axis=0) - centres
        shares = (np.linalg.norm(offset, axis=0) / radius)[radius > 0]
    shares = shares[~np.isnan(shares)]
    return float(np.median(shares)) if shares.size else np.inf


def _steps(centres: np.ndarray, axis: int) -> np.ndarray:
    """The vector that spans each cell along one axis of a grid, in the plane that touches it."""
    widths = [(int(i == axis),) * 2 for i in range(centres.ndim)]
    padded, count = np.pad(centres, widths, constant_values=np.nan), centres.shape[axis]

    def arc_to(offset: int) -> np.ndarray:
        neighbour = padded.take(np.arange(count) + 1 + offset, axis)
        tangent = neighbour - centres * (cosine := _dot(neighbour, centres))
        return (
            offset * tangent / np.sinc(np.arctan2(np.linalg.norm(tangent, axis=0), cosine) / np.pi)
        )

    behind, ahead = arc_to(-1), arc_to(1)
    back, on = (np.nan_to_num(np.linalg.norm(x, axis=0), nan=np.inf) for x in (behind, ahead))
    steps = np.where(back > _LONGEST_STEP * on, ahead, (behind + ahead) / 2)
    return np.where(on > _LONGEST_STEP * back, behind, steps)


def areas_round_centres(centres: np.ndarray) -> np.ndarray:
    """The areas of a grid with two axes, whose cells reach halfway to their neighbours."""
    return np.nan_to_num(abs(_volume(centres, _steps(centres, 1), _steps(centres, 2))))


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
