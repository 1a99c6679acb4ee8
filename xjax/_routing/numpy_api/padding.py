"""`numpy.pad`, in the modes and for the values where its namesake differs."""

import functools
import itertools
from collections.abc import Hashable, Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from xjax._jax.arrays import is_jax
from xjax._kernels import reductions
from xjax._kernels.floats import is_half, is_inexact, widened
from xjax._kernels.framework.gradients import with_nan_gradient
from xjax._kernels.framework.kernel import Arrays, Axes
from xjax._kernels.framework.whole import Whole, run_whole
from xjax._kernels.moves import take
from xjax._kernels.quotients import quotient
from xjax._mesh.specs import may_be_cut
from xjax._routing.numpy_api.operands import Operand


def pad(
    array: jax.Array, pad_width: Sequence[int], mode: str = "constant", **options: Operand
) -> jax.Array:
    """As `numpy.pad`."""
    if not array.size and mode not in ("constant", "empty"):  # there is nothing to pad with
        return jnp.asarray(np.pad(np.zeros(array.shape), pad_width, "edge"), array.dtype)
    if mode in ("mean", "median") and is_half(array.dtype):
        return pad(widened(array), pad_width, mode, **options).astype(array.dtype)
    repeats_cells = mode in ("edge", "reflect", "symmetric", "wrap") and not options
    if repeats_cells and may_be_cut(array, range(array.ndim)):
        for axis, widths in enumerate(np.broadcast_to(pad_width, (array.ndim, 2))):
            positions = np.pad(np.arange(array.shape[axis]), widths, mode)  # type: ignore[call-overload]
            array = take(array, positions, axis) if widths.any() else array
        return array
    for name in options.keys() & {"stat_length", "end_values"}:
        if options[name] is not None:  # JAX takes only a pair for each axis
            pairs = np.broadcast_to(options[name], (array.ndim, 2)).tolist()
            options[name] = tuple(map(tuple, pairs))  # type: ignore[assignment]
    if mode == "linear_ramp":
        return _with_ramps(array, pad_width, options.get("end_values") or 0)
    if mode == "mean":
        return _with_means(array, pad_width, options.get("stat_length"))
    if options.get("reflect_type") == "odd" and 1 in array.shape:
        # NumPy repeats a lone cell, where reflecting would turn an infinity into NaN.
        widths = np.broadcast_to(pad_width, (array.ndim, 2))
        is_lone = np.equal(array.shape, 1)[:, None]
        reflected = jnp.pad(array, (widths * ~is_lone).tolist(), mode, **options)
        return jnp.pad(reflected, (widths * is_lone).tolist(), "edge")
    if mode in ("maximum", "minimum"):
        sides = tuple(map(tuple, np.broadcast_to(pad_width, (array.ndim, 2)).tolist()))
        axes = [axis for axis, pair in enumerate(sides) if any(pair)]
        if jnp.iscomplexobj(array) and may_be_cut(array, axes):  # as in `reductions.maximum`
            lengths = cast(Hashable, options.get("stat_length"))
            (padded,) = run_whole(Whole(_padded, (sides, mode, lengths)), [array], axes)
        else:
            padded = jnp.pad(array, pad_width, mode, **options)
        padded = reductions.keeping_nan(
            padded, array, lambda x: jnp.pad(x, pad_width, "maximum", **options)
        )
        return with_nan_gradient(padded, array)
    if "constant_values" in options:
        options["constant_values"] = _for_filling(array.dtype, options["constant_values"])
    return jnp.pad(array, pad_width, mode, **options)


def _padded(
    arrays: Arrays, axes: Axes, widths: Sequence[Axes], mode: str, lengths: Sequence[Axes] | None
) -> Arrays:
    """Under `vmap` the array has more axes than there are widths."""
    padding = functools.partial(jnp.pad, pad_width=widths, mode=mode, stat_length=lengths)
    for _ in range(arrays[0].ndim - len(widths)):
        padding = jax.vmap(padding)
    return [padding(arrays[0])]


def _with_ramps(array: jax.Array, pad_width: Sequence[int], end_values: Operand) -> jax.Array:
    """Ramps as NumPy makes them: from the outer end, and all NaN beside a NaN or an infinity."""
    widths, ends = (np.broadcast_to(x, (array.ndim, 2)).tolist() for x in (pad_width, end_values))
    for axis, side in itertools.product(range(array.ndim), range(2)):
        width, end = widths[axis][side], ends[axis][side]
        if width:
            edge = jnp.moveaxis(array, axis, -1)[..., :1] * np.float32(1)
            ramp = jnp.moveaxis(end + np.arange(width) * quotient(edge - end, width), -1, axis)
            ramp = jnp.floor(ramp) if array.dtype.kind in "iu" else ramp
            array = jnp.concatenate([ramp.astype(array.dtype), array], axis)
        array = jnp.flip(array, axis) if any(widths[axis]) else array
    return array


def _with_means(array: jax.Array, pad_width: Sequence[int], lengths: Operand | None) -> jax.Array:
    widths, lengths = (np.broadcast_to(x, (array.ndim, 2)) for x in (pad_width, lengths))  # type: ignore[arg-type]
    for axis in np.flatnonzero(widths.any(1)).tolist():
        rows, (first, last) = jnp.moveaxis(array, axis, 0), lengths[axis]
        ends = []
        for cells, width in zip((rows[:first], rows[::-1][:last]), widths[axis], strict=True):
            mean = reductions.mean(cells, 0, skipna=False)
            mean = mean if is_inexact(array) or array.dtype == bool else jnp.rint(mean)
            ends.append(jnp.broadcast_to(mean.astype(array.dtype), (width, *mean.shape)))
        array = jnp.moveaxis(jnp.concatenate([ends[0], rows, ends[1]]), 0, axis)
    return array


def _for_filling(dtype: np.dtype, values: Operand) -> Operand:
    """Host values as NumPy would store them. Unlike JAX, it raises for NaN in integers."""
    if any(map(is_jax, jax.tree.leaves(values))) or dtype.kind not in "biu":
        return values
    given = np.asarray(values)
    stored = [np.pad(np.zeros(0, dtype), (1, 0), constant_values=x) for x in given.flat]
    return np.reshape(stored, given.shape)
