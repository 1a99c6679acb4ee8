"""JAX forms of the NumPy functions whose namesakes differ in their options or their answers.

Each has NumPy's parameter names.
"""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from xjax._base.arrays import canonical, is_jax, is_numeric, is_tracer, to_host
from xjax._base.errors import ON_THE_HOST, unsupported, untraceable
from xjax._base.types import Values
from xjax._kernels import integers, masked, quantiles, reductions
from xjax._kernels.floats import (
    cast,
    is_inexact,
    no_gradient_where,
    spread,
    widened,
    with_wide_gradient,
)
from xjax._kernels.quotients import quotient, rounded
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
    spread_together,
    weak_type,
)
from xjax._routing.numpy_api.padding import pad
from xjax._routing.numpy_api.ufuncs import call_ufunc


def _where(condition: Operand, *choices: Operand) -> jax.Array | tuple[jax.Array, ...]:
    arrays = [operand(choice) for choice in choices]
    check_signs("numpy.where", arrays)
    arrays = [as_fill_value(array, arrays) for array in arrays]
    return jnp.where(operand(condition), *spread_together(arrays, np.shape(condition)))


def _repeating(move: ArrayFunction) -> ArrayFunction:
    """A function that may use a cell of its first argument many times."""

    @functools.wraps(move)
    def run(values: jax.Array, /, *args: object, **options: object) -> jax.Array:
        return with_wide_gradient(lambda wide: move(wide, *args, **options), values)

    return run


def _broadcast_arrays(*args: Operand) -> list[jax.Array]:
    shape = jnp.broadcast_shapes(*map(np.shape, args))
    return [_repeating(jnp.broadcast_to)(jnp.asarray(each), shape) for each in args]


def _average(
    a: Values,
    axis: Axis = None,
    weights: Values | None = None,
    returned: bool = False,
    keepdims: bool = False,
) -> jax.Array | tuple[jax.Array, jax.Array]:
    values, axes = jnp.asarray(a), reductions.as_axes(axis, a.ndim)
    factors = jnp.ones((1,) * a.ndim, bool) if weights is None else jnp.asarray(weights)
    if weights is not None and factors.shape != a.shape:
        if axis is None or factors.shape != tuple(a.shape[each] for each in axes):
            raise ValueError("The weights must have the shape of the data, or of its given axes.")
        others = [each for each in range(a.ndim) if each not in axes]
        factors = jnp.expand_dims(factors.transpose(np.argsort(axes)), others)
    dtype = jnp.result_type(values, factors, 1.0)
    factors = jnp.broadcast_to(widened(factors), a.shape)
    total = factors.sum(axes, keepdims=keepdims)
    mean = quotient((widened(values) * factors).sum(axes, keepdims=keepdims), total).astype(dtype)
    return (mean, total.astype(dtype)) if returned else mean


def _full_like(
    a: jax.Array,
    fill_value: Operand,
    dtype: DTypeLike | None = None,
    order: str = "K",
    subok: bool = True,
    shape: Sequence[int] | None = None,
) -> jax.Array:
    wanted, fill = jax_dtype(dtype or a.dtype), operand(fill_value)
    if not is_jax(fill):
        fill = np.full(np.shape(fill), fill, wanted)  # by NumPy's rules, as for NaN in integers
    return jnp.full_like(
        a, spread(fill, a.shape if shape is None else shape, wanted), wanted, shape
    )


def _concatenate(
    arrays: Sequence[Operand],
    axis: int | None = 0,
    out: None = None,
    dtype: DTypeLike | None = None,
) -> jax.Array:
    return jnp.concatenate([jnp.asarray(x) for x in arrays], axis, dtype)


def einsum(*operands: object, dtype: DTypeLike | None = None, **options: object) -> jax.Array:
    """As `numpy.einsum`. Its other options are about memory and the order of the products."""
    for name in options.keys() - {
        "backend",
        "casting",
        "memory_limit",
        "optimize",
        "order",
        "use_blas",
    }:
        raise TypeError(f"einsum() got an unexpected keyword argument {name!r}")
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
    return rounded(a if is_inexact(a) else a.astype(jnp.float16), decimals)


def _unravel_index(
    indices: jax.Array, shape: tuple[int, ...], order: str = "C"
) -> tuple[jax.Array, ...]:
    if order == "F":
        return _unravel_index(indices, shape[::-1])[::-1]
    indices = jnp.asarray(indices, int)
    # jnp would clip the out-of-range index that marks an all-NaN slice.
    positions = zip(jnp.unravel_index(indices, shape), shape, strict=True)
    return tuple(jnp.where(indices < math.prod(shape), each, size) for each, size in positions)


def _ravel_multi_index(
    multi_index: Sequence[jax.Array], dims: Sequence[int], mode: str = "raise", order: str = "C"
) -> jax.Array:
    multi_index = [jnp.asarray(each).astype(int) for each in multi_index]
    if mode != "raise" or not any(map(is_tracer, multi_index)):
        return jnp.ravel_multi_index(multi_index, dims, mode, order)
    # A trace cannot raise, so a position out of range gives one that is out of range in turn.
    flat = jnp.ravel_multi_index(multi_index, dims, "clip", order)
    for positions, size in zip(multi_index, dims, strict=True):
        flat = jnp.where((positions < 0) | (positions >= size), math.prod(dims), flat)
    return flat


def _bincount(x: jax.Array, weights: jax.Array | None = None, minlength: int = 0) -> jax.Array:
    weights = None if weights is None else widened(jnp.asarray(weights))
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
    np.average: _average,
    np.bincount: _bincount,
    np.broadcast_arrays: _broadcast_arrays,
    np.broadcast_to: _repeating(jnp.broadcast_to),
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
    np.full_like: _full_like,
    np.lib.stride_tricks.sliding_window_view: _repeating(window_view),
    np.pad: _repeating(pad),
    np.partition: _partitioning(jnp.sort),
    np.polydiv: functools.partial(jnp.polydiv, trim_leading_zeros=True),
    np.ravel_multi_index: _ravel_multi_index,
    np.repeat: _repeating(jnp.repeat),
    np.resize: _repeating(jnp.resize),
    np.round: _round,
    np.sort: _sorting(jnp.sort),
    np.stack: jnp.stack,
    np.take: _repeating(_take),
    np.take_along_axis: _repeating(_take_along_axis),
    np.tile: _repeating(jnp.tile),
    np.unravel_index: _unravel_index,
    np.where: _where,
}
