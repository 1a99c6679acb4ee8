"""JAX forms of the NumPy functions whose namesakes differ in their options or their answers.

Each has NumPy's parameter names.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from xjax._arrays import canonical, is_jax, is_numeric, is_tracer, to_host
from xjax._errors import ON_THE_HOST, unsupported, untraceable
from xjax._kernels import integers, masked, quantiles, reductions
from xjax._kernels.floats import blend, cast, is_half, is_inexact, no_gradient_where, widened
from xjax._kernels.locate import bracket
from xjax._kernels.reductions import Axis
from xjax._kernels.rolling import window_view
from xjax._routing.numpy_api.guard import sums_masked_data
from xjax._routing.numpy_api.operands import (
    ArrayFunction,
    Operand,
    as_fill_value,
    check_signs,
    is_python_number,
    jax_dtype,
    operand,
    weak_type,
)
from xjax._routing.numpy_api.ufuncs import call_ufunc
from xjax._routing.precision import STEPS_TO_INTERPOLATE, check_targets


def _where(condition: Operand, *choices: Operand) -> jax.Array | tuple[jax.Array, ...]:
    arrays = [operand(choice) for choice in choices]
    check_signs("numpy.where", arrays)
    return jnp.where(operand(condition), *(as_fill_value(array, arrays) for array in arrays))


def _full_like(
    a: jax.Array,
    fill_value: Operand,
    dtype: DTypeLike | None = None,
    order: str = "K",
    subok: bool = True,
    shape: Sequence[int] | None = None,
) -> jax.Array:
    return jnp.full_like(
        a, _for_filling(np.dtype(dtype or a.dtype), operand(fill_value)), dtype, shape
    )


def _concatenate(
    arrays: Sequence[Operand],
    axis: int | None = 0,
    out: None = None,
    dtype: DTypeLike | None = None,
) -> jax.Array:
    return jnp.concatenate([jnp.asarray(x) for x in arrays], axis, dtype)


def _pad(
    array: jax.Array, pad_width: Sequence[int], mode: str = "constant", **options: Operand
) -> jax.Array:
    if mode in ("mean", "median") and is_half(array.dtype):
        return _pad(widened(array), pad_width, mode, **options).astype(array.dtype)
    for name in options.keys() & {"stat_length", "end_values"}:
        if options[name] is not None:  # JAX takes only a pair for each axis
            pairs = np.broadcast_to(options[name], (array.ndim, 2)).tolist()
            options[name] = tuple(map(tuple, pairs))  # type: ignore[assignment]
    if mode == "linear_ramp":
        return _with_ramps(array, pad_width, options.get("end_values") or 0)
    if options.get("reflect_type") == "odd" and 1 in array.shape:
        # NumPy repeats a lone cell, where reflecting would turn an infinity into NaN.
        widths = np.broadcast_to(pad_width, (array.ndim, 2))
        is_lone = np.equal(array.shape, 1)[:, None]
        reflected = jnp.pad(array, (widths * ~is_lone).tolist(), mode, **options)
        return jnp.pad(reflected, (widths * is_lone).tolist(), "edge")
    if mode in ("maximum", "minimum") and jnp.iscomplexobj(array):
        # XLA orders complex numbers by their parts, and does not look for NaN.
        is_new = np.pad(np.zeros(array.shape, bool), pad_width, constant_values=True)
        spoiled = is_new & jnp.pad(jnp.isnan(array), pad_width, "maximum", **options)
        return jnp.where(spoiled, jnp.nan, jnp.pad(array, pad_width, mode, **options))
    if "constant_values" in options:
        options["constant_values"] = _for_filling(array.dtype, options["constant_values"])
    return jnp.pad(array, pad_width, mode, **options)


def _with_ramps(array: jax.Array, pad_width: Sequence[int], end_values: Operand) -> jax.Array:
    """Ramps as NumPy makes them: from the outer end, and all NaN beside a NaN or an infinity."""
    widths, ends = (np.broadcast_to(x, (array.ndim, 2)).tolist() for x in (pad_width, end_values))
    for axis, side in itertools.product(range(array.ndim), range(2)):
        width, end = widths[axis][side], ends[axis][side]
        if width:
            edge = jnp.moveaxis(array, axis, -1)[..., :1] * np.float32(1)
            ramp = jnp.moveaxis(end + np.arange(width) * ((edge - end) / width), -1, axis)
            ramp = jnp.floor(ramp) if array.dtype.kind in "iu" else ramp
            array = jnp.concatenate([ramp.astype(array.dtype), array], axis)
        array = jnp.flip(array, axis) if any(widths[axis]) else array
    return array


def _for_filling(dtype: np.dtype, value: Operand) -> Operand:
    """JAX takes no Python int beyond 32 signed bits, even for a dtype that holds it."""
    return np.asarray(value, dtype) if type(value) is int and abs(value) >= 2**31 else value


def einsum(*operands: object, dtype: DTypeLike | None = None, **_: object) -> jax.Array:
    """As `numpy.einsum`. Its other options are about memory and the order of the products."""
    if not isinstance(operands[0], str):  # the form with a list of axis numbers after each array
        arrays = [operand(x) for x in operands[:-1:2]]
        axes = [np.asarray(x).tolist() for x in operands[1::2]]
        result = [np.asarray(operands[-1]).tolist()] * (len(operands) % 2)
        return jnp.einsum(*(x for pair in zip(arrays, axes, strict=True) for x in pair), *result)
    arrays = [operand(x) for x in operands[1:]]
    check_signs("dot", arrays)
    common = jnp.result_type(*arrays) if dtype is None else jax_dtype(dtype)
    factors = [cast(jnp.asarray(array), common) for array in arrays]
    total = masked.weighted_total(operands[0], *factors, is_masked=sums_masked_data.get())
    return jnp.einsum(operands[0], *factors) if total is None else total


def _clip(a: Operand, min: Operand | None = None, max: Operand | None = None) -> jax.Array:
    """As in NumPy 2, a Python int beyond the range of integer data is no bound at all."""
    result = jnp.asarray(operand(a))
    if is_tracer(result) and is_inexact(result) and min is not None and max is not None:
        # A value that lies on both bounds cannot move either way.
        is_pinned = (
            min == max
            if is_python_number(min) and is_python_number(max)
            else call_ufunc(np.equal, [min, max])
        )
        result = result if is_pinned is False else no_gradient_where(is_pinned, result)  # type: ignore[arg-type]
    limits = jnp.iinfo(result.dtype) if result.dtype.kind in "iu" else None
    for ufunc, bound in ((np.maximum, min), (np.minimum, max)):
        if limits is not None and weak_type(bound) is int:
            if is_jax(bound):
                reach = jnp.iinfo(bound.dtype)
                ends = np.clip([limits.min, limits.max], reach.min, reach.max).tolist()
                bound = jnp.clip(bound, *ends).astype(result.dtype)
            elif bound <= limits.min if ufunc is np.maximum else bound >= limits.max:  # type: ignore[operator]
                continue
        if bound is not None:
            result = call_ufunc(ufunc, [result, bound])  # type: ignore[assignment]
            limits = limits if result.dtype.kind in "iu" else None
    return result


def _round(a: jax.Array, decimals: int = 0) -> jax.Array:
    if a.dtype.kind in "iu":
        return integers.round_to(a, decimals)
    if a.dtype == bool and decimals:
        raise TypeError("Booleans cannot be rounded to some decimals. Cast them first.")
    return jnp.round(a if is_inexact(a) else a.astype(jnp.float16), decimals)


def _isin(
    element: Operand,
    test_elements: Operand,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: str | None = None,
) -> jax.Array:
    element, wanted = jnp.asarray(operand(element)), operand(test_elements)
    if element.dtype.kind in "iu" and isinstance(wanted, np.ndarray) and wanted.dtype.kind != "c":
        limits = np.iinfo(element.dtype)
        fits = (wanted >= limits.min) & (wanted <= limits.max) & (wanted == np.round(wanted))
        wanted = wanted[fits].astype(element.dtype)
    if is_inexact(element) or jnp.result_type(wanted) == element.dtype:
        return jnp.isin(element, wanted, invert=invert)
    matches = call_ufunc(np.equal, [element[..., None], jnp.ravel(wanted)])
    return jnp.any(jnp.asarray(matches), -1) != invert


def _unravel_index(
    indices: jax.Array, shape: tuple[int, ...], order: str = "C"
) -> tuple[jax.Array, ...]:
    if order == "F":
        return _unravel_index(indices, shape[::-1])[::-1]
    # jnp would clip the out-of-range index that marks an all-NaN slice.
    positions = zip(jnp.unravel_index(indices, shape), shape, strict=True)
    return tuple(jnp.where(indices < math.prod(shape), each, size) for each, size in positions)


def _ravel_multi_index(
    multi_index: Sequence[jax.Array], dims: Sequence[int], mode: str = "raise", order: str = "C"
) -> jax.Array:
    if mode != "raise" or not any(map(is_tracer, multi_index)):
        return jnp.ravel_multi_index(multi_index, dims, mode, order)
    # A trace cannot raise, so a position out of range gives one that is out of range in turn.
    flat = jnp.ravel_multi_index(multi_index, dims, "clip", order)
    for positions, size in zip(multi_index, dims, strict=True):
        flat = jnp.where((positions < 0) | (positions >= size), math.prod(dims), flat)
    return flat


def _bincount(x: jax.Array, weights: jax.Array | None = None, minlength: int = 0) -> jax.Array:
    if not (is_tracer(x) and minlength):
        return jnp.bincount(x, weights, minlength)
    # A trace cannot make the result longer. So a position out of range spoils all of it.
    counts = jnp.bincount(x, weights, length=minlength)
    spoiled = jnp.nan if is_inexact(counts) else jnp.iinfo(counts.dtype).min
    return jnp.where(((x < 0) | (x >= minlength)).any(), spoiled, counts)


def _check_positions(indices: Operand, size: int) -> None:
    if not is_tracer(indices):
        positions = to_host(indices)
        for outside in positions[(positions < -size) | (positions >= size)][:1]:
            raise IndexError(f"index {outside} is out of bounds for size {size}")


def _take(
    a: jax.Array, indices: Operand, axis: int | None = None, mode: str = "raise"
) -> jax.Array:
    if mode == "raise":
        _check_positions(indices, a.size if axis is None else a.shape[axis])
    positions = jnp.asarray(indices)
    positions = jnp.maximum(positions, 0) if mode == "clip" else positions
    return jnp.take(a, positions, axis, mode=None if mode == "raise" else mode)


def _compress(condition: Operand, a: jax.Array, axis: int | None = None) -> jax.Array:
    if is_tracer(condition):
        return jnp.compress(condition, a, axis)
    return _take(jnp.asarray(a), np.flatnonzero(to_host(condition)), axis)


def _take_along_axis(arr: jax.Array, indices: jax.Array, axis: int | None = -1) -> jax.Array:
    _check_positions(indices, arr.size if axis is None else arr.shape[axis])
    return jnp.take_along_axis(arr, indices, axis)


def _sorting(sort: ArrayFunction) -> ArrayFunction:
    def run(
        a: jax.Array,
        axis: int | None = -1,
        kind: str | None = None,
        *,
        stable: bool | None = None,
        descending: bool | None = None,
    ) -> jax.Array:
        np.sort([0], kind=kind)  # type: ignore[arg-type]  # NumPy checks the name
        if not descending:
            return sort(a, axis)  # a stable sort serves for every kind
        # NumPy keeps NaN at the end.
        flat, axis = (a.ravel(), 0) if axis is None else (a, axis)
        positions = jnp.lexsort((-flat if is_inexact(flat) else ~flat,), axis)
        return positions if sort is jnp.argsort else jnp.take_along_axis(flat, positions, axis)

    return run


def _partitioning(sort: ArrayFunction) -> ArrayFunction:
    def run(a: jax.Array, kth: Axis, axis: int | None = -1, kind: str = "introselect") -> jax.Array:
        _check_positions(np.asarray(kth), a.size if axis is None else a.shape[axis])
        return sort(a, axis)  # a sorted array is partitioned at every place

    return run


def _cumulative(running: ArrayFunction, identity: int) -> ArrayFunction:
    def run(
        x: jax.Array,
        *,
        axis: int | None = None,
        dtype: DTypeLike | None = None,
        include_initial: bool = False,
    ) -> jax.Array:
        if axis is None and x.ndim > 1:
            raise ValueError("For arrays which have more than one dimension, axis is required.")
        result = running(jnp.atleast_1d(x), axis or 0, dtype, skipna=False)
        return jnp.insert(result, 0, identity, axis or 0) if include_initial else result

    return run


def _quantile(scale: int) -> ArrayFunction:
    def run(
        a: jax.Array,
        q: ArrayLike,
        axis: Axis = None,
        *,
        skipna: bool,
        method: str = "linear",
        keepdims: bool = False,
    ) -> jax.Array:
        options = {"method": method, "keepdims": keepdims}
        if is_tracer(q):
            namesake = jnp.nanquantile if skipna else jnp.quantile
            return namesake(a, q / scale, axis, **options)  # type: ignore[arg-type]
        return quantiles.quantile(a, to_host(q) / scale, axis, skipna=skipna, **options)  # type: ignore[arg-type]

    return run


def _from_one_triangle(matrix: jax.Array, *, upper: bool) -> jax.Array:
    """The Hermitian matrix that NumPy takes `matrix` for. JAX would average the two triangles."""
    part = jnp.triu(matrix, 1) if upper else jnp.tril(matrix, -1)
    diagonal = jnp.where(np.eye(matrix.shape[-1], dtype=bool), matrix.real, 0)
    return part + diagonal + jnp.swapaxes(part, -1, -2).conj()


def _eigen(solve: ArrayFunction) -> ArrayFunction:
    def run(a: jax.Array, UPLO: str = "L") -> jax.Array:
        if UPLO.upper() not in ("L", "U"):
            raise ValueError("UPLO argument must be 'L' or 'U'")
        return solve(_from_one_triangle(a, upper=UPLO.upper() == "U"))

    return run


def _cholesky(a: jax.Array, *, upper: bool = False) -> jax.Array:
    return jnp.linalg.cholesky(_from_one_triangle(a, upper=upper), upper=upper)


def _lstsq(a: jax.Array, b: jax.Array, rcond: float | None = None) -> tuple[jax.Array, ...]:
    # NumPy's residuals are empty unless the rank is full, which a trace cannot know.
    return jnp.linalg.lstsq(a, b, rcond, numpy_resid=not is_tracer(a) or a.shape[0] <= a.shape[1])


def _complex_outside(ufunc: np.ufunc, low: float, high: float = np.inf) -> ArrayFunction:
    """A function of `np.emath`, whose result is complex if any value is outside `low` to `high`."""

    def run(x: jax.Array, *others: Operand) -> jax.Array:
        if is_tracer(x) and x.dtype.kind != "c":
            raise untraceable(
                f"numpy.emath.{ufunc.__name__}",
                "the dtype of the result would depend on traced values",
                f"Use np.{ufunc.__name__}, after .astype(complex) if you want complex results.",
            )
        if x.dtype.kind != "c" and to_host(((x < low) | (x > high)).any()):
            x = x.astype(canonical(complex))
        return jnp.asarray(call_ufunc(ufunc, [x, *others]))

    return run


def _interp(
    x: Operand,
    xp: jax.Array | np.ndarray,
    fp: jax.Array | np.ndarray,
    left: ArrayLike | None = None,
    right: ArrayLike | None = None,
    period: float | None = None,
) -> jax.Array:
    if period is not None or xp.ndim != 1 or xp.shape != fp.shape:
        return jnp.interp(x, xp, fp, left, right, period)
    targets, values = x if is_jax(x) else np.asarray(x), widened(jnp.asarray(fp))
    if is_tracer(targets) and not is_jax(xp):
        check_targets("numpy.interp", "xp", xp, targets, STEPS_TO_INTERPOLATE)
    found = bracket(
        xp, to_host(targets) if is_jax(targets) and not is_tracer(targets) else targets, "right"
    )
    low, high = values[found.low], values[found.high]
    result = blend(low, high, *(jnp.asarray(w, values.real.dtype) for w in found[2:4]))
    # A target on a point is spared a NaN or an infinity beside it.
    on_point = jnp.where(found.weight == 0, low, jnp.where(found.complement == 0, high, result))
    result = jnp.where(jnp.isnan(result), on_point, result)
    result = jnp.where(found.below, values[0] if left is None else left, result)
    return jnp.where(found.above, values[-1] if right is None else right, result)


def _histogram(
    a: jax.Array,
    bins: ArrayLike = 10,
    range: Sequence[float] | None = None,
    density: bool | None = None,
    weights: jax.Array | None = None,
) -> tuple[jax.Array, jax.Array]:
    counts, edges = jnp.histogram(a, bins, range, weights, density)
    return counts.astype(int) if weights is None and not density else counts, edges


def _with_float_counts(histogram: Callable[..., Sequence]) -> Callable[..., object]:
    @functools.wraps(histogram)
    def run(*args: object, **options: object) -> tuple[jax.Array, ...]:
        counts, *edges = histogram(*args, **options)
        return widened(counts), *edges

    return run


def _polyfit(x: Operand, y: Operand, deg: int, **options: object) -> object:
    return jnp.polyfit(widened(jnp.asarray(x)), widened(jnp.asarray(y)), deg, **options)  # type: ignore[arg-type]


def _as_text(describe: Callable[..., str]) -> Callable[..., str]:
    return lambda array, **options: describe(to_host(array), **options)


def _astype(x: jax.Array, dtype: DTypeLike) -> jax.Array:
    if not is_numeric(np.dtype(dtype)):
        raise unsupported(f"numpy.astype({dtype})", "JAX holds only numbers", ON_THE_HOST)
    return cast(x, dtype)


_REDUCTIONS: dict[str, ArrayFunction] = {
    "sum": reductions.total,
    "prod": reductions.product,
    "mean": reductions.mean,
    "var": reductions.variance,
    "std": reductions.deviation,
    "min": reductions.minimum,
    "max": reductions.maximum,
    "cumsum": reductions.running_total,
    "cumprod": reductions.running_product,
    "argmax": functools.partial(reductions.position_of_extreme, largest=True),
    "argmin": functools.partial(reductions.position_of_extreme, largest=False),
    "median": quantiles.median,
    "quantile": _quantile(1),
    "percentile": _quantile(100),
}
_RECENT: dict[str, ArrayFunction] = {
    "astype": _astype,
    "cumulative_prod": _cumulative(reductions.running_product, 1),
    "cumulative_sum": _cumulative(reductions.running_total, 0),
}
ADAPTERS: dict[object, Callable] = {
    **{getattr(np, k): functools.partial(f, skipna=False) for k, f in _REDUCTIONS.items()},
    **{getattr(np, f"nan{k}"): functools.partial(f, skipna=True) for k, f in _REDUCTIONS.items()},
    **{getattr(np, name): function for name, function in _RECENT.items() if hasattr(np, name)},
    np.all: reductions.all_true,
    np.any: reductions.any_true,
    np.amax: functools.partial(reductions.maximum, skipna=False),
    np.amin: functools.partial(reductions.minimum, skipna=False),
    np.argpartition: _partitioning(jnp.argsort),
    np.argsort: _sorting(jnp.argsort),
    np.around: _round,
    np.array_repr: _as_text(np.array_repr),
    np.array_str: _as_text(np.array_str),
    np.bincount: _bincount,
    np.clip: _clip,
    np.compress: _compress,
    np.concatenate: _concatenate,
    np.einsum: einsum,
    np.emath.arccos: _complex_outside(np.arccos, -1, 1),
    np.emath.arcsin: _complex_outside(np.arcsin, -1, 1),
    np.emath.arctanh: _complex_outside(np.arctanh, -1, 1),
    np.emath.log: _complex_outside(np.log, 0),
    np.emath.log2: _complex_outside(np.log2, 0),
    np.emath.log10: _complex_outside(np.log10, 0),
    np.emath.power: _complex_outside(np.float_power, 0),
    np.emath.sqrt: _complex_outside(np.sqrt, 0),
    np.histogram: _histogram,
    np.histogram2d: _with_float_counts(jnp.histogram2d),
    np.histogramdd: _with_float_counts(jnp.histogramdd),
    np.interp: _interp,
    np.full_like: _full_like,
    np.isin: _isin,
    np.lib.stride_tricks.sliding_window_view: window_view,
    np.linalg.cholesky: _cholesky,
    np.linalg.eigh: _eigen(jnp.linalg.eigh),
    np.linalg.eigvalsh: _eigen(jnp.linalg.eigvalsh),
    np.linalg.lstsq: _lstsq,
    np.pad: _pad,
    np.partition: _partitioning(jnp.sort),
    np.polydiv: functools.partial(jnp.polydiv, trim_leading_zeros=True),
    np.polyfit: _polyfit,
    np.ravel_multi_index: _ravel_multi_index,
    np.round: _round,
    np.sort: _sorting(jnp.sort),
    np.stack: jnp.stack,
    np.take: _take,
    np.take_along_axis: _take_along_axis,
    np.unravel_index: _unravel_index,
    np.where: _where,
}
