"""What the centres of a grid's cells show. They are unit vectors by tile, row and column."""

import numpy as np

from xjax._geo.sphere import cross, dot

# A step to a neighbour that is this many times the opposite one jumps a seam or hits a fill value.
_LONGEST_STEP = 5
# In an orderly grid, this share of the cells have about the same step on two sides.
_ORDERLY = 0.75
_CELLS_AT_ONCE = 2**12
AXES = (2, 3)


def _line(centres: np.ndarray, cells: np.ndarray, axis: int) -> np.ndarray:
    """Five centres in a row round each of some cells. Beyond the grid they are NaN."""
    flat, size = centres.reshape(3, -1), centres.shape[axis]
    stride, offsets = centres.shape[-1] if axis == AXES[0] else 1, np.arange(-2, 3)[:, None]
    places = cells // stride % size + offsets
    found = flat.take(cells + offsets * stride, 1, mode="clip")
    return np.where((places >= 0) & (places < size), found, np.nan).swapaxes(0, 1)


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(dot(vectors, vectors))


def _are_straight(first: np.ndarray, second: np.ndarray, third: np.ndarray) -> np.ndarray:
    """Whether the two steps between three centres are about the same."""
    return _length(first - 2 * second + third) < _length(third - first) / 4


def _has_strayed(line: np.ndarray) -> np.ndarray:
    """Whether a centre is far from two close neighbours, as after a mean across the date line."""
    _, before, own, after, _ = line
    nearest = np.minimum(_length(own - before), _length(after - own))
    is_in_line = _are_straight(*line[:3]) | _are_straight(*line[2:])
    return (_LONGEST_STEP * _length(after - before) < nearest) & ~is_in_line


def _steps(line: np.ndarray) -> np.ndarray:
    """The vector that spans the middle cell along a line, in the plane that touches it."""
    earlier, before, own, after, later = line

    def arc_to(neighbour: np.ndarray) -> np.ndarray:
        tangent = neighbour - own * (cosine := dot(neighbour, own))
        return tangent / np.sinc(np.arctan2(_length(tangent), cosine) / np.pi)

    behind, ahead = -arc_to(before), arc_to(after)
    # A neighbour that is missing, or is the same cell again, counts as infinitely far.
    lengths = _length(own - before), _length(after - own)
    back, on = (np.where(x > 1e-4 * np.fmax(*lengths), x, np.inf) for x in lengths)
    steps = np.where(back > _LONGEST_STEP * on, ahead, (behind + ahead) / 2)
    steps = np.where(on > _LONGEST_STEP * back, behind, steps)
    # At a rim or a seam, the side on which the row goes on gives the step, to second order.
    goes_back, goes_on = _are_straight(earlier, before, own), _are_straight(own, after, later)
    is_bent = ~_are_straight(before, own, after)
    steps = np.where(is_bent & goes_on & ~goes_back, 2 * ahead - arc_to(later) / 2, steps)
    steps = np.where(is_bent & goes_back & ~goes_on, 2 * behind + arc_to(earlier) / 2, steps)
    return np.where(_has_strayed(line), (after - before) / 2, steps)


@np.errstate(divide="ignore", invalid="ignore")
def areas_round(centres: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """The areas of the cells with these numbers, which reach halfway to their neighbours."""
    parts = np.array_split(cells, len(cells) // _CELLS_AT_ONCE + 1)
    steps = ([_steps(_line(centres, part, axis)) for axis in AXES] for part in parts)
    return np.nan_to_num(np.concatenate([_length(cross(*each)) for each in steps]))


def are_in_line(centres: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Whether a row and a column go on from each of some cells, on at least one side."""
    lines = (_line(centres, cells, axis) for axis in AXES)
    return np.all([_are_straight(*x[:3]) | _are_straight(*x[2:]) for x in lines], 0)


def have_strayed(centres: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Whether some cells belong between two others, wherever their centres are."""
    lines = (_line(centres, cells, axis) for axis in AXES)
    return np.any([_has_strayed(x) & (_length(x[3] - x[1]) > 1e-5) for x in lines], 0)


def diagonals(centres: np.ndarray) -> np.ndarray:
    """For each cell, the diagonal of the steps to its nearer neighbours."""
    total = np.zeros(centres.shape[1:])
    for axis in AXES:
        steps = np.diff(centres, axis=axis)
        squares = np.moveaxis(dot(steps, steps), axis - 1, 0)
        squares[~(squares > 0)] = np.inf
        own = np.moveaxis(total, axis - 1, 0)
        own[1:-1] += np.minimum(squares[:-1], squares[1:])
        own[[0, -1]] += squares[[0, -1]]
    return np.sqrt(total).ravel()


def are_orderly(centres: np.ndarray, cells: np.ndarray) -> bool:
    """Whether some cells lie in rows and columns, as those of a list of points do not."""
    for axis in (axis for axis in AXES if centres.shape[axis] > 2):
        _, before, own, after, _ = _line(centres, cells, axis)
        bends, spans = _length(before - 2 * own + after), _length(after - before)
        is_known = ~np.isnan(bends)
        if not is_known.any() or (bends < spans / 2)[is_known].mean() < _ORDERLY:
            return False
    return True
