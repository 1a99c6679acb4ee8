"""NumPy's functions that look numbers up among others.

NumPy compares float32 with float64 exactly, so its 0.7 in float32 falls below an edge at 0.7.
Rounding the host's numbers to the nearest float32 would move such values to the next bin.
"""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from xjax._base.types import Values
from xjax._jax.arrays import is_jax, numpy_dtype_for, to_host
from xjax._jax.tracing import is_tracer
from xjax._kernels.floats import cast, is_half, widened
from xjax._kernels.locate import count_below, rounded_toward
from xjax._kernels.quotients import quotient
from xjax._routing.numpy_api.operands import Operand
from xjax._routing.numpy_api.ufuncs import call_ufunc

Bins = int | str | Values
Range = Sequence[float] | None

# To compare each cell with more values than this is slower than a binary search.
_MOST_COMPARED = 16


def _as_array(value: Operand) -> Values:
    return value if is_jax(value) else np.asarray(value)


def searchsorted(
    a: Operand, v: Operand, side: str = "left", sorter: Values | None = None
) -> jax.Array:
    """As `numpy.searchsorted`."""
    np.searchsorted([], [], side)  # type: ignore[call-overload]  # NumPy checks the name
    grid, wanted = _as_array(a), _as_array(v)
    if sorter is not None:
        grid = jnp.asarray(grid)[sorter] if is_tracer(sorter) else grid[to_host(sorter)]
    if np.iscomplexobj(grid) or np.iscomplexobj(wanted) or (is_jax(grid) and is_jax(wanted)):
        return jnp.searchsorted(grid, wanted, side)
    if not is_jax(grid):
        if not is_jax(wanted):
            return jnp.asarray(np.searchsorted(grid, wanted, side))  # type: ignore[call-overload]
        return count_below(grid, wanted, side == "right")
    wanted = np.asarray(wanted)
    if grid.dtype.kind not in "iu" or grid.itemsize < 4:
        floats = widened(grid)
        return jnp.searchsorted(
            floats, rounded_toward(wanted, floats.dtype, up=side == "left"), side
        )
    limits, whole = np.iinfo(grid.dtype), np.ceil(wanted) if side == "left" else np.floor(wanted)
    is_inside = (whole >= limits.min) & (whole <= limits.max)
    found = jnp.searchsorted(grid, np.where(is_inside, whole, 0).astype(grid.dtype), side)
    return jnp.where(is_inside, found, np.where(whole < 0, 0, len(grid)))


def _digitize(x: Operand, bins: Values, right: bool = False) -> jax.Array:
    np.digitize(
        np.zeros((), numpy_dtype_for(_as_array(x).dtype)), [] if is_tracer(bins) else to_host(bins)
    )
    side = "left" if right else "right"
    rising = searchsorted(bins, x, side)
    if len(bins) < 2 or (not is_tracer(bins) and to_host(bins[0] <= bins[-1])):
        return rising
    return jnp.where(bins[0] <= bins[-1], rising, len(bins) - searchsorted(bins[::-1], x, side))


def _in_dtype(values: Values, dtype: np.dtype) -> tuple[Values, Values]:
    """`values` cast to `dtype`, and where that has left them as they were."""
    real = values if dtype.kind == "c" else values.real
    if is_jax(real):
        return cast(real, dtype), jnp.asarray(call_ufunc(np.equal, [cast(real, dtype), values]))
    with np.errstate(all="ignore"):
        return real.astype(dtype), real.astype(dtype) == values


def _isin(
    element: Operand,
    test_elements: Operand,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: str | None = None,
) -> jax.Array:
    cells, wanted = _as_array(element), _as_array(test_elements).ravel()
    # A number that the dtype of the JAX data cannot hold equals none of it.
    dtype = numpy_dtype_for((cells if is_jax(cells) else wanted).dtype)
    cells, may_match = (cells, np.ones((), bool)) if is_jax(cells) else _in_dtype(cells, dtype)
    wanted, is_kept = _in_dtype(wanted, dtype)
    if not is_jax(wanted):
        wanted = np.unique(wanted[is_kept])
    elif wanted.size:
        wanted = jnp.sort(jnp.where(is_kept, wanted, wanted[jnp.argmax(is_kept)]))
        may_match = may_match & is_kept.any()
    if wanted.size <= _MOST_COMPARED:
        found = (jnp.asarray(cells)[..., None] == wanted).any(-1)
    else:
        found = jnp.take(wanted, jnp.searchsorted(wanted, cells), mode="clip") == cells
    return (found & may_match) != bool(invert)


def _edges(values: Values, bins: Bins, range: Range, *, of_several: bool = False) -> Values:
    """The edges of a histogram, which NumPy works out itself unless they depend on a tracer."""
    needs_values = isinstance(bins, str) or (range is None and not np.ndim(bins))
    if any(map(is_tracer, jax.tree.leaves([bins, range, values if needs_values else None]))):
        return jnp.histogram_bin_edges(values, bins, range)
    known = to_host(values) if needs_values else np.zeros(0, values.dtype)
    known = known.astype(numpy_dtype_for(known.dtype)).ravel()
    bins, range = jax.device_get((bins, range))
    if of_several:
        return np.histogramdd([known], [bins], [range])[1][0]  # type: ignore[type-var, list-item]
    return np.histogram_bin_edges(known, bins, range)  # type: ignore[arg-type]


def _counts(
    columns: Sequence[Values], all_edges: Sequence[Values], density: bool, weights: Values | None
) -> jax.Array:
    shape = tuple(len(edges) - 1 for edges in all_edges)
    cells, is_inside = jnp.zeros((), int), jnp.ones((), bool)
    for values, edges, count in zip(columns, all_edges, shape, strict=True):
        # The last bin takes in its upper edge too.
        bins = searchsorted(edges[:-1], values.ravel(), "right") - 1
        is_inside &= (bins >= 0) & (searchsorted(edges[-1:], values.ravel(), "left") == 0)
        cells = cells * count + bins
    amounts = jnp.ones(cells.shape, int) if weights is None else jnp.ravel(weights)
    wide = widened(amounts) if is_half(amounts.dtype) else amounts
    counts = jax.ops.segment_sum(wide, jnp.where(is_inside, cells, -1), math.prod(shape))
    counts = counts.reshape(shape)
    if not density:
        return counts.astype(amounts.dtype)
    volumes = math.prod(jnp.ix_(*(jnp.asarray(x[1:] - x[:-1], float) for x in all_edges)))
    return quotient(quotient(counts, volumes), counts.sum())


def _histogram_bin_edges(
    a: Values, bins: Bins = 10, range: Range = None, weights: Values | None = None
) -> jax.Array:
    return jnp.asarray(_edges(a, bins, range))


def _histogram(
    a: Values,
    bins: Bins = 10,
    range: Range = None,
    density: bool = False,
    weights: Values | None = None,
) -> tuple[jax.Array, jax.Array]:
    edges = _edges(a, bins, range)
    return _counts([a], [edges], density, weights), jnp.asarray(edges)


def _histogramdd(
    sample: Values | Sequence[Values],
    bins: Bins | Sequence[Bins] = 10,
    range: Sequence[Range] | None = None,
    density: bool = False,
    weights: Values | None = None,
) -> tuple[jax.Array, list[jax.Array]]:
    is_table = isinstance(sample, jax.Array | np.ndarray)
    columns: list[Values] = list(sample.reshape(len(sample), -1).T if is_table else sample)  # type: ignore[union-attr]
    each = bins if isinstance(bins, list) or np.ndim(bins) else [bins] * len(columns)  # type: ignore[arg-type]
    ranges = [None] * len(columns) if range is None else range
    edges = [_edges(*x, of_several=True) for x in zip(columns, each, ranges, strict=True)]  # type: ignore[arg-type]
    return widened(_counts(columns, edges, density, weights)), list(map(jnp.asarray, edges))


def _histogram2d(
    x: Values,
    y: Values,
    bins: Bins | Sequence[Bins] = 10,
    range: Sequence[Range] | None = None,
    density: bool = False,
    weights: Values | None = None,
) -> tuple[jax.Array, ...]:
    is_pair = (isinstance(bins, list) or np.ndim(bins)) and len(bins) == 2  # type: ignore[arg-type]
    counts, edges = _histogramdd([x, y], bins if is_pair else [bins] * 2, range, density, weights)  # type: ignore[list-item]
    return counts, *edges


SEARCHING: dict[object, Callable] = {
    np.digitize: _digitize,
    np.histogram: _histogram,
    np.histogram2d: _histogram2d,
    np.histogram_bin_edges: _histogram_bin_edges,
    np.histogramdd: _histogramdd,
    np.isin: _isin,
    np.searchsorted: searchsorted,
}
