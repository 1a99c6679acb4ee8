"""Reductions that can skip NaNs and masked cells, and accumulate in 32 bits or more.

All take `(values, axis, *, skipna, where, keepdims)`.
"""

import math
from collections.abc import Callable, Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from xjax._jax.tracing import is_tracer
from xjax._kernels import folds, masked, moments
from xjax._kernels.checks import raise_if_any
from xjax._kernels.floats import (
    computed_once,
    float_dtype,
    is_half,
    is_inexact,
    is_valid,
    once_for_gradient,
    widened,
    with_wide_gradient,
)
from xjax._kernels.framework.dispatch import is_large, marked_nonlinear, run
from xjax._kernels.framework.gradients import guarded, safe_sqrt, with_nan_gradient
from xjax._kernels.framework.kernel import Arrays, Axes, Kernel, resized
from xjax._kernels.framework.whole import Whole, run_whole
from xjax._kernels.running import RunningProduct, RunningTotal
from xjax._mesh.specs import may_be_cut

Axis = int | Sequence[int] | None
Reduction = Callable[..., jax.Array]


def as_axes(axis: Axis, ndim: int) -> Axes:
    """The axes that NumPy's `axis` argument means, counted from the first."""
    listed = range(ndim) if axis is None else np.atleast_1d(axis).tolist()
    return tuple(range(ndim)[each] for each in listed)


def _folding(plain: Reduction, folded: Reduction, *, skips_nan: bool) -> Reduction:
    """`plain`, or for large data that needs a mask, `folded(values, valid, axes)`."""

    def reduce(values: jax.Array, axis: Axis = None, **options: object) -> jax.Array:
        where = cast(jax.Array | None, options.get("where"))
        if not (
            is_large(values)
            and (skips_nan or where is not None)
            and jnp.issubdtype(values.dtype, jnp.floating)
            and options.get("dtype") in (None, values.dtype)
            and options.keys() <= {"where", "keepdims", "dtype"}
        ):
            return plain(values, axis, **options)
        axes = as_axes(axis, values.ndim)
        result = folded(values, _valid_cells(values, skips_nan, where), axes)
        return result if options.get("keepdims") else result.squeeze(axes)

    return reduce


def _marked(skipping: Reduction) -> Reduction:
    return lambda *args, **options: marked_nonlinear(skipping(*args, **options))


def _accumulating(plain: Reduction, skipping: Reduction) -> Reduction:
    def reduce(
        values: jax.Array,
        axis: Axis = None,
        dtype: DTypeLike | None = None,
        *,
        skipna: bool,
        **options: object,
    ) -> jax.Array:
        function = _marked(skipping) if skipna and is_inexact(values) else plain
        if dtype is None and is_half(values.dtype):
            return function(values.astype(jnp.float32), axis, **options).astype(values.dtype)
        if dtype is None and values.dtype.kind in "biu":
            dtype = jax.dtypes.canonicalize_dtype("uint64" if values.dtype.kind == "u" else "int64")
        return function(values, axis, dtype=dtype, **options)

    return reduce


def _root_of(variance: Reduction) -> Reduction:
    return lambda *args, **options: safe_sqrt(variance(*args, **options))


def _fractional(reduction: Reduction) -> Reduction:
    # With x64, JAX averages bools and narrow integers in float32, and NumPy in float64.
    def reduce(values: jax.Array, *args: object, **options: object) -> jax.Array:
        if is_inexact(values):
            return reduction(values, *args, **options)
        # NumPy looks for no NaN in integers. So with too few for `ddof` it gives inf, not NaN.
        if options.get("ddof") or options.get("correction"):
            options["skipna"] = False
        return reduction(values.astype(float_dtype(values)), *args, **options)

    return reduce


def showing_nan(result: jax.Array, values: jax.Array, axes: Axes) -> jax.Array:
    """`with_nan_gradient` for a reduction over `axes`, whether or not it has kept them."""
    if not is_tracer(values):
        return result
    kept = resized(values, axes, 1).shape
    return with_nan_gradient(result.reshape(kept), values).reshape(result.shape)


def _valid_cells(values: jax.Array, skipping: bool, where: jax.Array | None) -> jax.Array | None:
    if where is None:
        return is_valid(values) if skipping else None
    chosen = jnp.broadcast_to(jnp.asarray(where, bool), values.shape)
    return chosen & is_valid(values) if skipping else chosen


def _moment(moment: Reduction, *, skipping: bool) -> Reduction:
    """A function of `moments`, with NumPy's arguments."""

    def reduce(
        values: jax.Array,
        axis: Axis = None,
        dtype: DTypeLike | None = None,
        keepdims: bool = False,
        where: jax.Array | None = None,
        **options: object,
    ) -> jax.Array:
        if dtype is not None and not jnp.issubdtype(dtype, jnp.inexact):
            if moment is not moments.mean:
                raise TypeError("NumPy would round each step of a variance to integers")
            values = values.astype(dtype)
        axes, valid = as_axes(axis, values.ndim), _valid_cells(values, skipping, where)
        wide = widened(values).astype(jnp.result_type(values, dtype or values, jnp.float32))
        result = moment(wide, valid, axes, **options)
        result = result if dtype is None else result.astype(dtype)
        return result if keepdims else result.squeeze(axes)

    return reduce


def _variance(skipping: bool) -> Reduction:
    def reduce(
        values: jax.Array,
        valid: jax.Array | None,
        axes: Axes,
        ddof: float = 0,
        correction: float | None = None,
        mean: jax.Array | None = None,
    ) -> jax.Array:
        if ddof and correction is not None:
            raise ValueError("ddof and correction can't be provided simultaneously.")
        ddof = ddof if correction is None else correction
        return moments.variance(values, valid, axes, skipna=skipping, ddof=ddof, centre=mean)

    return _moment(reduce, skipping=skipping)


def _sum(values: jax.Array, axis: Axis, **options: object) -> jax.Array:
    """`jnp.sum`, which would store a copy of large booleans as integers to count them."""
    if values.dtype != bool or not is_large(values) or options.keys() - {"dtype", "keepdims"}:
        return jnp.sum(values, axis, **options)  # type: ignore[arg-type]
    axes = as_axes(axis, values.ndim)
    counts = folds.fold(folds.SUM, values.astype(jnp.int32), axes)
    return jnp.sum(counts, axes, **options)  # type: ignore[arg-type]


def _along_one_axis(kernel: Kernel, values: jax.Array, axis: int | None) -> jax.Array:
    series = values.ravel() if axis is None or not values.ndim else values
    return run(kernel, [series], as_axes(axis or 0, series.ndim))[0]


def _running_total(skipna: bool) -> Reduction:
    def accumulate(
        values: jax.Array, axis: int | None, dtype: DTypeLike | None = None
    ) -> jax.Array:
        if dtype is not None and (is_inexact(values) or np.dtype(dtype) == bool):
            return (jnp.nancumsum if skipna else jnp.cumsum)(values, axis, dtype)
        kernel = RunningTotal(skipna, is_large(values))
        return _along_one_axis(kernel, values if dtype is None else values.astype(dtype), axis)

    return accumulate


def _running_product(skipna: bool) -> Reduction:
    def accumulate(
        values: jax.Array, axis: int | None, dtype: DTypeLike | None = None
    ) -> jax.Array:
        if dtype is None and is_large(values):
            return _along_one_axis(RunningProduct(skipna), values, axis)
        return guarded(jnp.nancumprod if skipna else jnp.cumprod)(values, axis, dtype)

    return accumulate


class _NanAcrossDevices(Kernel):
    """Puts NaN where its second operand says. On one CPU it is there already."""

    needs_scratch, is_derived_inline = False, True

    def portable(self, arrays: Arrays, axes: Axes) -> Arrays:
        return [jnp.where(arrays[1], jnp.nan, arrays[0])]

    def on_cpu(self, arrays: Arrays, axes: Axes) -> Arrays:
        return arrays[:1]


def keeping_nan(extremes: jax.Array, values: jax.Array, any_of: Reduction) -> jax.Array:
    """JAX's extremes of `values`, with NaN where `any_of` the cells behind one is NaN.

    XLA does not look for NaN when it compares complex numbers, nor when it compares the results of
    several devices (JAX 0.4.38 to 0.12).
    """
    may_be_spread = isinstance(values, jax.core.Tracer) or len(jnp.asarray(values).devices()) > 1
    if jnp.iscomplexobj(values):
        return jnp.where(any_of(jnp.isnan(values)), jnp.nan, extremes)
    if not is_inexact(values) or not may_be_spread:
        return extremes
    return run(_NanAcrossDevices(), [extremes, any_of(jnp.isnan(values))], ())[0]


def _with_axes_kept(arrays: Arrays, axes: Axes, pick: Reduction) -> Arrays:
    return [pick(arrays[0], axes, keepdims=True)]


def _extreme(plain: Reduction, skipping: Reduction) -> Reduction:
    def reduce(
        values: jax.Array, axis: Axis = None, *, skipna: bool, **options: object
    ) -> jax.Array:
        pick = guarded(skipping if skipna else plain)
        values = once_for_gradient(values) if is_tracer(values) and is_inexact(values) else values
        axes = as_axes(axis, values.ndim) if jnp.iscomplexobj(values) else ()
        if may_be_cut(values, axes) and options.keys() <= {"keepdims"}:
            # XLA cannot compare the complex results of several devices.
            (kept,) = run_whole(Whole(_with_axes_kept, (pick,)), [values], axes)
            result = kept if options.get("keepdims") else kept.squeeze(axes)
        else:
            result = with_wide_gradient(lambda wide: pick(wide, axis, **options), values)
        if not skipna:
            options.pop("initial", None)
            result = keeping_nan(result, values, lambda x: jnp.any(x, axis, **options))  # type: ignore[arg-type]
        return showing_nan(result, values, as_axes(axis, values.ndim))

    return reduce


def _of_truth(reduction: Reduction) -> Reduction:
    # JAX's own would look only at the real part of a complex number.
    def reduce(
        values: jax.Array, axis: Axis = None, keepdims: bool = False, where: jax.Array | None = None
    ) -> jax.Array:
        return reduction(jnp.asarray(values).astype(bool), axis, keepdims=keepdims, where=where)

    return reduce


any_true, all_true = _of_truth(jnp.any), _of_truth(jnp.all)
total = _accumulating(
    _folding(_sum, masked.total, skips_nan=False),
    _folding(jnp.nansum, masked.total, skips_nan=True),
)
product = _accumulating(guarded(jnp.prod), guarded(jnp.nanprod))
mean = _fractional(_accumulating(*(_moment(moments.mean, skipping=x) for x in (False, True))))
_variances = _variance(False), _variance(True)
variance = _fractional(_accumulating(*_variances))
deviation = _fractional(_accumulating(*map(_root_of, _variances)))
running_total = _accumulating(_running_total(skipna=False), _running_total(skipna=True))
running_product = _accumulating(_running_product(skipna=False), _running_product(skipna=True))
minimum = _extreme(jnp.min, _folding(jnp.nanmin, masked.minimum, skips_nan=True))
maximum = _extreme(jnp.max, _folding(jnp.nanmax, masked.maximum, skips_nan=True))


def position_of_extreme(
    values: jax.Array,
    axis: int | None = None,
    *,
    largest: bool,
    skipna: bool,
    keepdims: bool = False,
) -> jax.Array:
    """`argmax` or `argmin`. With `skipna` and unchecked, an all-NaN slice is out of range.

    JAX's own answer, -1, would silently pick the last element.
    """
    if not (skipna and is_inexact(values)):
        return _first_extreme(values, axis, largest, keepdims)
    length = values.size if axis is None else values.shape[axis]
    if is_large(values) and axis is not None and not jnp.iscomplexobj(values):
        found = masked.position_of_extreme(values, as_axes(axis, values.ndim)[0], largest)
        found = found if keepdims else found.squeeze(axis)
    else:
        missing = jnp.isnan(values)
        filled = jnp.where(missing, -jnp.inf if largest else jnp.inf, values)
        found = _first_extreme(filled, axis, largest, keepdims)
        found = jnp.where(missing.all(axis, keepdims=keepdims), length, found)
    raise_if_any(found == length, ValueError("All-NaN slice encountered"))
    return found


def _first_extreme(values: jax.Array, axis: int | None, largest: bool, keepdims: bool) -> jax.Array:
    if not jnp.iscomplexobj(values):
        return (jnp.argmax if largest else jnp.argmin)(values, axis, keepdims=keepdims)
    values = computed_once(values)
    extreme = (maximum if largest else minimum)(values, axis, skipna=False, keepdims=True)
    return jnp.argmax((values == extreme) | jnp.isnan(values), axis, keepdims=keepdims)


def end_value(values: jax.Array, axis: int, *, last: bool, skipna: bool) -> jax.Array:
    """The first or last value along `axis`; with `skipna`, the first or last valid one."""
    if not (skipna and is_inexact(values)):
        return lax.index_in_dim(values, -1 if last else 0, axis, keepdims=False)
    values = jnp.flip(values, axis) if last else values
    position = jnp.argmax(is_valid(values), axis, keepdims=True)
    return jnp.take_along_axis(values, position, axis).squeeze(axis)


def merge_axes(values: jax.Array, axis: Axis) -> tuple[jax.Array, tuple[int, ...]]:
    """`values` with the given axes merged into a last one, and those axes as a tuple."""
    axes = as_axes(axis, values.ndim)
    kept = [i for i in range(values.ndim) if i not in axes]
    size = math.prod(values.shape[i] for i in axes)
    return values.transpose(*kept, *axes).reshape(*(values.shape[i] for i in kept), size), axes
