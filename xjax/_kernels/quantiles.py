"""Medians and quantiles, by all of NumPy's methods."""

import functools
from collections.abc import Callable
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from xjax._kernels import ordering
from xjax._kernels.floats import float_dtype, is_inexact, is_valid, widened
from xjax._kernels.framework.dispatch import is_large
from xjax._kernels.framework.gradients import guarded, with_nan_gradient
from xjax._kernels.framework.kernel import Arrays, Axes, resized
from xjax._kernels.framework.whole import Whole, run_whole
from xjax._kernels.reductions import Axis, as_axes, merge_axes, total
from xjax._mesh.specs import may_be_cut

Offset = Callable[[jax.Array, np.ndarray], jax.Array]

# To select more quantiles than this, one by one, takes longer than a sort.
_MOST_SELECTED = 2
# Each weighted quantile needs scratch as large as the data, so more than this go one by one.
_MOST_WINDOWS_AT_ONCE = 4


def _plotting_position(alpha: float, beta: float) -> Offset:
    """One of Hyndman and Fan's continuous methods."""
    return lambda product, q: product + (alpha + q * (1 - alpha - beta) - 1)


# Where each method puts a quantile among n sorted samples, as a function of (n - 1) * q ...
_FROM_GAPS: dict[str, Offset] = {
    "linear": lambda product, q: product,
    "lower": lambda product, q: jnp.floor(product),
    "higher": lambda product, q: jnp.ceil(product),
    "nearest": lambda product, q: jnp.round(product),
    "midpoint": lambda product, q: (jnp.floor(product) + jnp.ceil(product)) / 2,
}
# ... or of n * q.
_FROM_SAMPLES: dict[str, Offset] = {
    "inverted_cdf": lambda product, q: jnp.ceil(product) - 1,
    "averaged_inverted_cdf": lambda product, q: (jnp.ceil(product) + jnp.floor(product) - 1) / 2,
    "closest_observation": lambda product, q: jnp.round(product) - 1,
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(0.5, 0.5),
    "weibull": _plotting_position(0, 0),
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
}
# These give one of the samples, so integers stay integers.
_PICKING = frozenset({"lower", "higher", "nearest", "inverted_cdf", "closest_observation"})


def _product(count: jax.Array, q: np.ndarray) -> tuple[jax.Array, jax.Array]:
    """`count * q` as an even integer and a small rest, which rounds as it would in float64.

    In float32, 10000 * 0.09 may fall on the other side of 900, and that picks another sample.
    So `q` is taken as a small fraction, whose multiples are exact in integers, plus a residue.
    """
    fractions = [Fraction(each).limit_denominator(2**15) for each in q.tolist()]
    tops, bottoms = (
        np.array([each.as_integer_ratio() for each in fractions], np.int32).reshape(-1, 2).T
    )
    residues = np.array(
        [float(Fraction(x) - y) for x, y in zip(q.tolist(), fractions, strict=True)]
    )
    whole, rest = jnp.divmod(count % bottoms * tops, bottoms)
    whole += count // bottoms * tops
    part, drift = rest.astype(float) / bottoms, count.astype(float) * residues
    part = jnp.where(2 * rest == bottoms, 0.5, part)
    # A drift that float64 would round away is none. Any other must survive the addition.
    half_ulp = jnp.ldexp(1.0, jnp.frexp(whole + part)[1] - 54)
    visible = jnp.sign(drift) * jnp.maximum(abs(drift), 2 * jnp.finfo(part.dtype).eps)
    return whole - whole % 2, whole % 2 + part + jnp.where(abs(drift) > half_ulp, visible, 0)


def _samples(
    values: jax.Array, axes: Axes, where: jax.Array | None
) -> tuple[jax.Array, int, jax.Array, jax.Array]:
    """The series, their one axis, and for each how many samples it has and whether it has NaN."""
    chosen = jnp.broadcast_to(True if where is None else where, values.shape)
    if len(axes) != 1:
        values, chosen, axes = merge_axes(values, axes)[0], merge_axes(chosen, axes)[0], (-1,)
    axis, valid = axes[0] % values.ndim, chosen & is_valid(values)
    # What is not a sample becomes a value that sorts last.
    largest = np.iinfo(values.dtype).max if values.dtype.kind in "iu" else np.nan
    last = np.asarray(largest, values.dtype)
    series = values if where is None else jnp.where(chosen, values, last)
    if not values.shape[axis]:
        series = jnp.full(resized(values, (axis,), 1).shape, last)
    count, gaps = (total(x, axis, skipna=False, keepdims=True) for x in (valid, valid != chosen))
    return series, axis, count, gaps > 0


def _in_order(series: jax.Array, axis: int, low: jax.Array, high: jax.Array) -> Arrays:
    """The cells that would be at two tables of positions, if each series were sorted."""
    wanted = low.shape[axis]
    if is_large(series) and jnp.issubdtype(series.dtype, jnp.floating) and wanted <= _MOST_SELECTED:
        each = zip(jnp.split(low, wanted, axis), jnp.split(high, wanted, axis), strict=True)
        pairs = [ordering.select(series, *positions, axis) for positions in each]
        return [jnp.concatenate(ends, axis) for ends in zip(*pairs, strict=True)]
    ordered = ordering.sort(series, axis)
    return [jnp.take_along_axis(ordered, positions, axis) for positions in (low, high)]


@guarded
def _between(low: jax.Array, high: jax.Array, weight: jax.Array) -> jax.Array:
    # NumPy's own formula, which also gives NaN beside an infinity.
    step = high - low
    return jnp.where(weight < 0.5, low + step * weight, high - step * (1 - weight))


@functools.partial(jax.jit, static_argnames=("q", "axis", "method", "skipna"))
def _quantiles(
    values: jax.Array,
    where: jax.Array | None,
    axis: tuple[int, ...],
    q: tuple[float, ...],
    method: str,
    skipna: bool,
) -> jax.Array:
    """The quantiles along a last axis. The method "median" is the mean of the middle samples."""
    series, along, count, has_nan = _samples(values, axis, where)
    count, has_nan = jnp.moveaxis(count, along, -1), jnp.moveaxis(has_nan, along, -1)
    last = jnp.maximum(count - 1, 0)
    if method == "median":
        low, high = last // 2, count // 2
    else:
        whole, part = _product(last if method in _FROM_GAPS else count, np.array(q))
        offset = (_FROM_GAPS | _FROM_SAMPLES)[method](part, np.array(q))
        low = whole + jnp.floor(offset).astype(int)
        weight = offset % 1
        if method == "averaged_inverted_cdf":  # NumPy comes to a sample from the one below it
            low, weight = low - (weight == 0), jnp.where(weight == 0, 1, weight)
        low, high = jnp.clip(low, 0, last), jnp.clip(low + 1, 0, last)
    found = _in_order(series, along, jnp.moveaxis(low, -1, along), jnp.moveaxis(high, -1, along))
    result, next_up = (jnp.moveaxis(each, along, -1) for each in found)
    if method not in _PICKING:
        ends = widened(result), widened(next_up)
        if method == "median":
            result = ends[0] / 2 + ends[1] / 2
        else:
            result = _between(*ends, weight.astype(ends[0].real.dtype))
        result = jnp.where(count > 0, result, jnp.nan).astype(float_dtype(values))
    return result if skipna or not is_inexact(values) else jnp.where(has_nan, jnp.nan, result)


def _with_axes_kept(arrays: Arrays, axes: Axes, *options: object) -> Arrays:
    """The quantiles along the first of `axes`. The operands are the values and perhaps a mask."""
    found = _quantiles(arrays[0], arrays[1] if arrays[1:] else None, axes, *options)
    return [jnp.moveaxis(found[(..., *[None] * len(axes[1:]))], range(-len(axes), 0), axes)]


def _reduce(
    values: jax.Array,
    q: np.ndarray,
    axis: Axis,
    method: str,
    skipna: bool,
    where: jax.Array | None,
    keepdims: bool,
) -> jax.Array:
    axes = as_axes(axis, values.ndim)
    if not is_inexact(values) and not all(values.shape[each] for each in axes):
        values = values.astype(float)
    options = tuple(q.ravel().tolist()), method, skipna
    if may_be_cut(values, axes):
        masks = [] if where is None else [jnp.broadcast_to(where, values.shape)]
        (kept,) = run_whole(Whole(_with_axes_kept, options), [values, *masks], axes)
        found = jnp.moveaxis(kept, axes, range(-len(axes), 0)).squeeze(range(1 - len(axes), 0))
    else:
        found = _quantiles(values, where, axes, *options)
    result = jnp.expand_dims(jnp.moveaxis(found, -1, 0), [each + 1 for each in axes])
    result = with_nan_gradient(result, values[None])
    result = result if keepdims else result.squeeze([each + 1 for each in axes])
    return result.reshape(q.shape + result.shape[1:])


def quantile(
    a: jax.Array,
    q: ArrayLike,
    axis: Axis = None,
    *,
    skipna: bool,
    method: str = "linear",
    where: jax.Array | None = None,
    keepdims: bool = False,
) -> jax.Array:
    """As `numpy.quantile`. `q` is static."""
    q = np.asarray(q, np.float64)
    if not np.all((q >= 0) & (q <= 1)):
        raise ValueError("Quantiles must be in the range [0, 1]")
    if method not in _FROM_GAPS and method not in _FROM_SAMPLES:
        raise ValueError(f"{method!r} is not a valid method of quantile; see numpy.quantile.")
    if jnp.iscomplexobj(a):
        raise TypeError("A quantile needs real numbers.")
    return _reduce(a, q, axis, method, skipna, where, keepdims)


def median(
    a: jax.Array,
    axis: Axis = None,
    *,
    skipna: bool,
    where: jax.Array | None = None,
    keepdims: bool = False,
) -> jax.Array:
    """As `numpy.median`."""
    return _reduce(a, np.array(0.5), axis, "median", skipna, where, keepdims)


def weighted_quantile(
    values: ArrayLike, weights: ArrayLike, q: np.ndarray, skipna: bool
) -> jax.Array:
    """Quantiles of all of `values`, by Akinshin's weighted form of the linear method."""
    arrays = [jnp.ravel(values), jnp.ravel(weights)]
    if may_be_cut(arrays[0], [0]):
        return run_whole(Whole(_weighted_along_last, (tuple(q.tolist()), skipna)), arrays, [0])[0]
    return _weighted_quantile(arrays[0], arrays[1], q, skipna)


def _weighted_along_last(arrays: Arrays, axes: Axes, q: tuple[float, ...], skipna: bool) -> Arrays:
    of_series = functools.partial(_weighted_quantile, q=np.array(q), skipna=skipna)
    return [jnp.vectorize(of_series, signature="(n),(n)->(q)")(*arrays)]


@guarded
def _weighted_quantile(
    values: jax.Array, weights: jax.Array, q: np.ndarray, skipna: bool
) -> jax.Array:
    samples = widened(values)
    if not samples.size:
        return jnp.full(q.shape, jnp.nan, float_dtype(values))
    valid = is_valid(samples)
    masses = jnp.where(valid, weights.astype(samples.real.dtype), 0)
    used = masses != 0
    order = jnp.argsort(jnp.where(used, samples, jnp.nan))
    samples, masses = jnp.where(used, samples, 0)[order], masses[order]
    empty, shares = ~used.any(), masses / masses.sum()
    effective_size = 1 / (shares**2).sum()
    edges = jnp.concatenate([jnp.zeros(1, shares.dtype), shares.cumsum()])
    # Each quantile is the mean of the samples under a window one effective sample wide.
    starts = (effective_size - 1) * jnp.asarray(q, shares.dtype)
    # Negative weights can make the size less than 1, and xarray then takes the last window.
    starts = jnp.minimum(starts, effective_size - 1)

    def under_window(start: jax.Array) -> jax.Array:
        portions = jnp.diff(jnp.clip(edges * effective_size - start, 0, 1))
        # They add up to 1 but for rounding, unless some weights are negative.
        return (samples * portions).sum() / jnp.where((masses < 0).any(), 1, portions.sum())

    if len(q) <= _MOST_WINDOWS_AT_ONCE:
        result = jax.vmap(under_window)(starts)
    else:
        result = jax.lax.map(jax.checkpoint(under_window, prevent_cse=False), starts)
    spoiled = empty if skipna else empty | ~valid.all()
    result = with_nan_gradient(jnp.where(spoiled, jnp.nan, result)[:, None], values[None])
    return result[:, 0].astype(float_dtype(values))
