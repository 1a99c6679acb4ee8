"""NumPy's functions that reduce or accumulate. Each has NumPy's parameter names."""

import functools
from collections.abc import Callable, Sequence
from string import ascii_lowercase, ascii_uppercase

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from xjax._base.errors import dynamic_size
from xjax._base.types import Values
from xjax._boundary.frozen import deduplicated_constant
from xjax._jax.arrays import to_host
from xjax._jax.tracing import is_tracer
from xjax._kernels import masked, overflow, quantiles, reductions
from xjax._kernels.checks import VALUE, raise_if_any
from xjax._kernels.floats import cast, is_half, is_inexact, widened
from xjax._kernels.framework.gradients import guarded
from xjax._kernels.quotients import quotient
from xjax._kernels.reductions import Axis
from xjax._routing.numpy_api.guard import precision_of_products, statistic
from xjax._routing.numpy_api.operands import (
    ArrayFunction,
    check_signs,
    is_plain_factor,
    jax_dtype,
    operand,
)

_EINSUM_OPTIONS = {"backend", "casting", "memory_limit", "optimize", "order", "use_blas"}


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


def _contracted(subscripts: str, factors: Sequence[jax.Array]) -> jax.Array:
    total = masked.weighted_total(subscripts, *factors, is_masked=statistic.get().sums_masked_data)
    return jnp.einsum(subscripts, *factors) if total is None else total


def _with_subscripts(operands: Sequence[object]) -> tuple[object, ...]:
    """The operands of `einsum`, from the form with a list of axis numbers after each array."""

    def letters(axes: object) -> str:
        listed = np.asarray(axes).tolist()
        return "".join(
            "..." if x is ... else (ascii_uppercase + ascii_lowercase)[x] for x in listed
        )

    result = f"->{letters(operands[-1])}" if len(operands) % 2 else ""
    return ",".join(map(letters, operands[1::2])) + result, *operands[:-1:2]


def einsum(*operands: object, dtype: DTypeLike | None = None, **options: object) -> jax.Array:
    """As `numpy.einsum`. Its other options are about memory and the order of the products."""
    for name in options.keys() - _EINSUM_OPTIONS:
        raise TypeError(f"einsum() got an unexpected keyword argument {name!r}")
    if not isinstance(operands[0], str):
        operands = _with_subscripts(operands)
    subscripts, arrays = str(operands[0]), [operand(x) for x in operands[1:]]
    check_signs("dot", arrays)
    common = jnp.result_type(*arrays) if dtype is None else jax_dtype(dtype)
    if is_half(common) and not all(is_inexact(jnp.asarray(each)) for each in arrays):
        # A half float would round the integers, or make them infinite.
        return einsum(*operands, dtype=jnp.float32).astype(common)
    is_traced = any(is_tracer(each) and is_inexact(each) for each in arrays)
    needs_guard = is_traced and sum(not is_plain_factor(each) for each in arrays) > 1
    arrays = list(map(deduplicated_constant, arrays)) if any(map(is_tracer, arrays)) else arrays
    factors = [cast(jnp.asarray(array), common) for array in arrays]
    with precision_of_products():
        result = (guarded(_contracted) if needs_guard else _contracted)(subscripts, factors)
    if overflow.stands_in(result.dtype):
        most = overflow.most_of_products(*arrays)
        overflow.check_fits("dot", result, functools.partial(jnp.einsum, subscripts), factors, most)
    return result


def _bincount(x: jax.Array, weights: jax.Array | None = None, minlength: int = 0) -> jax.Array:
    weights = None if weights is None else widened(jnp.asarray(weights))
    if not (is_tracer(x) and minlength):
        return jnp.bincount(x, weights, minlength)
    # A trace cannot make the result longer. Unchecked, a position out of range spoils all of it.
    is_outside = (x < 0) | (x >= minlength)
    fix = f"The position {VALUE} is negative, or needs a minlength above {minlength}."
    raise_if_any(is_outside, dynamic_size("numpy.bincount", fix), x)
    counts = jnp.bincount(x, weights, length=minlength)
    spoiled = jnp.nan if is_inexact(counts) else jnp.iinfo(counts.dtype).min
    return jnp.where(is_outside.any(), spoiled, counts)


def _range(a: jax.Array, axis: Axis = None, keepdims: bool = False) -> jax.Array:
    any_of = functools.partial(jnp.any, axis=axis, keepdims=keepdims)
    result = reductions.keeping_nan(jnp.ptp(a, axis, keepdims=keepdims), a, any_of)
    return reductions.showing_nan(result, a, reductions.as_axes(axis, a.ndim))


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
        if (home := statistic.get().quantile_axis) is not None:
            a, axis = jnp.moveaxis(a, -1, home), home
        if is_tracer(q):
            namesake = jnp.nanquantile if skipna else jnp.quantile
            return guarded(namesake)(a, q / scale, axis, **options)  # type: ignore[arg-type]
        return quantiles.quantile(a, to_host(q) / scale, axis, skipna=skipna, **options)  # type: ignore[arg-type]

    return run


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
# NumPy has these from 2.1.
_RECENT: dict[str, ArrayFunction] = {
    "cumulative_prod": _cumulative(reductions.running_product, 1),
    "cumulative_sum": _cumulative(reductions.running_total, 0),
}
REDUCING: dict[object, Callable] = {
    **{getattr(np, k): functools.partial(f, skipna=False) for k, f in _REDUCTIONS.items()},
    **{getattr(np, f"nan{k}"): functools.partial(f, skipna=True) for k, f in _REDUCTIONS.items()},
    **{getattr(np, name): function for name, function in _RECENT.items() if hasattr(np, name)},
    np.all: reductions.all_true,
    np.any: reductions.any_true,
    np.amax: functools.partial(reductions.maximum, skipna=False),
    np.amin: functools.partial(reductions.minimum, skipna=False),
    np.average: _average,
    np.bincount: _bincount,
    np.einsum: einsum,
    np.ptp: _range,
}
