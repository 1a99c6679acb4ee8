"""NumPy's functions that pick, repeat, join or sort cells. Each has NumPy's parameter names."""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from xjax._jax.arrays import to_host
from xjax._jax.tracing import is_tracer
from xjax._kernels import moves
from xjax._kernels.checks import VALUE, raise_if_any
from xjax._kernels.floats import is_inexact, with_wide_gradient
from xjax._kernels.locate import check_positions
from xjax._kernels.reductions import Axis
from xjax._kernels.rolling import window_view
from xjax._mesh.specs import may_be_cut
from xjax._routing.numpy_api.guard import statistic
from xjax._routing.numpy_api.operands import ArrayFunction, Operand
from xjax._routing.numpy_api.padding import pad


def _repeating(move: ArrayFunction) -> ArrayFunction:
    """A function that may use a cell of its first argument many times."""

    @functools.wraps(move)
    def run(values: jax.Array, /, *args: object, **options: object) -> jax.Array:
        return with_wide_gradient(lambda wide: move(wide, *args, **options), values)

    return run


def _broadcast_arrays(*args: Operand) -> list[jax.Array]:
    shape = jnp.broadcast_shapes(*map(np.shape, args))
    return [_repeating(jnp.broadcast_to)(jnp.asarray(each), shape) for each in args]


def _concatenate(
    arrays: Sequence[Operand],
    axis: int | None = 0,
    out: None = None,
    dtype: DTypeLike | None = None,
) -> jax.Array:
    given = [jnp.asarray(x) for x in arrays]
    if axis is None or dtype is not None:
        return jnp.concatenate(given, axis, dtype)
    return moves.concatenate(given, axis)


def _unravel_index(
    indices: jax.Array, shape: tuple[int, ...], order: str = "C"
) -> tuple[jax.Array, ...]:
    if order == "F":
        return _unravel_index(indices, shape[::-1])[::-1]
    indices, size = jnp.asarray(indices, int), math.prod(shape)
    if not statistic.get().is_running:  # xarray's `argmin` unravels positions that it has found
        error = ValueError(f"index {VALUE} is out of bounds for array with size {size}")
        raise_if_any((indices < 0) | (indices >= size), error, indices)
    # jnp would clip the out-of-range index that marks an all-NaN slice.
    positions = zip(jnp.unravel_index(indices, shape), shape, strict=True)
    return tuple(jnp.where(indices < math.prod(shape), each, size) for each, size in positions)


def _ravel_multi_index(
    multi_index: Sequence[jax.Array], dims: Sequence[int], mode: str = "raise", order: str = "C"
) -> jax.Array:
    multi_index = [jnp.asarray(each).astype(int) for each in multi_index]
    if mode != "raise" or not any(map(is_tracer, multi_index)):
        return jnp.ravel_multi_index(multi_index, dims, mode, order)
    # Unchecked, a position out of range gives one that is out of range in turn.
    flat = jnp.ravel_multi_index(multi_index, dims, "clip", order)
    for positions, size in zip(multi_index, dims, strict=True):
        is_outside = (positions < 0) | (positions >= size)
        raise_if_any(
            is_outside, ValueError(f"invalid entry {VALUE} in coordinates array"), positions
        )
        flat = jnp.where(is_outside, math.prod(dims), flat)
    return flat


def _take(
    a: jax.Array, indices: Operand, axis: int | None = None, mode: str = "raise"
) -> jax.Array:
    if mode == "raise":
        check_positions(indices, a.size if axis is None else a.shape[axis])
    if mode == "raise" and axis is not None and not is_tracer(indices) and may_be_cut(a, [axis]):
        return moves.take(a, to_host(indices) % a.shape[axis], axis)
    positions = jnp.asarray(indices)
    positions = jnp.maximum(positions, 0) if mode == "clip" else positions
    return jnp.take(a, positions, axis, mode=None if mode == "raise" else mode)


def _compress(condition: Operand, a: jax.Array, axis: int | None = None) -> jax.Array:
    if is_tracer(condition):
        return jnp.compress(condition, a, axis)
    return _take(jnp.asarray(a), np.flatnonzero(to_host(condition)), axis)


def _take_along_axis(arr: jax.Array, indices: jax.Array, axis: int | None = -1) -> jax.Array:
    check_positions(indices, arr.size if axis is None else arr.shape[axis])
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
        np.zeros(1).sort(kind=kind)  # type: ignore[arg-type]  # NumPy checks the name
        if not descending:
            return sort(a, axis)  # a stable sort serves for every kind
        # NumPy keeps NaN at the end.
        flat, axis = (a.ravel(), 0) if axis is None else (a, axis)
        positions = jnp.lexsort((-flat if is_inexact(flat) else ~flat,), axis)
        return positions if sort is jnp.argsort else jnp.take_along_axis(flat, positions, axis)

    return run


def _partitioning(sort: ArrayFunction) -> ArrayFunction:
    def run(a: jax.Array, kth: Axis, axis: int | None = -1, kind: str = "introselect") -> jax.Array:
        check_positions(np.asarray(kth), a.size if axis is None else a.shape[axis])
        return sort(a, axis)  # a sorted array is partitioned at every place

    return run


ARRANGING: dict[object, Callable] = {
    np.argpartition: _partitioning(jnp.argsort),
    np.argsort: _sorting(jnp.argsort),
    np.broadcast_arrays: _broadcast_arrays,
    np.broadcast_to: _repeating(jnp.broadcast_to),
    np.compress: _compress,
    np.concatenate: _concatenate,
    np.lib.stride_tricks.sliding_window_view: _repeating(window_view),
    np.pad: _repeating(pad),
    np.partition: _partitioning(jnp.sort),
    np.ravel_multi_index: _ravel_multi_index,
    np.repeat: _repeating(jnp.repeat),
    np.resize: _repeating(jnp.resize),
    np.sort: _sorting(jnp.sort),
    np.stack: jnp.stack,
    np.take: _repeating(_take),
    np.take_along_axis: _repeating(_take_along_axis),
    np.tile: _repeating(jnp.tile),
    np.unravel_index: _unravel_index,
}
