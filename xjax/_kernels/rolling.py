"""Moving-window reductions whose time, memory and program do not grow with the window."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xjax._kernels.floats import float_dtype, is_valid, safe_sqrt, widened

State = tuple[jax.Array, ...]
Merge = Callable[[State, State], State]


class Window(NamedTuple):
    """A window of `size` cells along `axis` that ends at each cell, or is centred on it."""

    axis: int
    size: int
    center: bool

    @property
    def ahead(self) -> int:
        """How many cells the window reaches past its own."""
        return (self.size - 1) // 2 if self.center else 0


def _slide(state: State, empty: Sequence[float], merge: Merge, window: Window) -> State:
    """Merge `state` over each window, by van Herk's method.

    With the axis cut into blocks as long as the window, each window is the end of one block
    and the start of the next. Nothing is subtracted, so errors and infinities stay local.
    """
    length = state[0].shape[window.axis]
    ahead = min(window.ahead, length)
    size = min(window.size - window.ahead, length) + ahead
    blocks = -(-(length + ahead) // size)

    def cut(array: jax.Array, fill: float) -> jax.Array:
        rows = jnp.moveaxis(array, window.axis, 0)
        widths = [(0, blocks * size - length)] + [(0, 0)] * (rows.ndim - 1)
        padded = jnp.pad(rows, widths, constant_values=fill)
        return padded.reshape(blocks, size, *rows.shape[1:]).swapaxes(0, 1)

    def join(array: jax.Array) -> jax.Array:
        rows = array.swapaxes(0, 1).reshape(blocks * size, *array.shape[2:])
        return jnp.moveaxis(rows[ahead : ahead + length], 0, window.axis)

    def backward(end: State, row: State) -> tuple[State, State]:
        of_previous_block = zip(start, end, strict=True)
        return merge(row, end), tuple(
            jnp.concatenate([a[:1], b[:-1]]) for a, b in of_previous_block
        )

    def forward(so_far: State, rows: tuple[State, State]) -> tuple[State, State]:
        so_far = merge(so_far, rows[0])
        return so_far, merge(rows[1], so_far)

    cells = tuple(map(cut, state, empty))
    start = tuple(jnp.full_like(array[0], fill) for array, fill in zip(cells, empty, strict=True))
    _, ends = lax.scan(backward, start, cells, reverse=True)
    _, merged = lax.scan(forward, start, (cells, ends))
    return tuple(map(join, merged))


def _fold(values: jax.Array, empty: float, combine: Any, windows: Sequence[Window]) -> jax.Array:
    for window in windows:
        (values,) = _slide((values,), (empty,), lambda a, b: (combine(a[0], b[0]),), window)
    return values


def _merge_moments(left: State, right: State) -> State:
    """Chan's update. A mean is kept as a sample plus an offset, which is exact in float32."""
    (n_left, base_left, offset_left, m_left), (n_right, base, offset, m_right) = left, right
    count = n_left + n_right
    share = n_right / jnp.maximum(count, 1)
    step = jnp.where(n_left * n_right > 0, (base - base_left) + (offset - offset_left), 0)
    return (
        count,
        jnp.where(n_left > 0, base_left, base),
        jnp.where(n_left > 0, offset_left + step * share, offset),
        m_left + m_right + step * step * (n_left * share),
    )


def _variance(values: jax.Array, valid: jax.Array, windows: Sequence[Window], ddof: int) -> Any:
    known = jnp.where(valid, values, 0)
    # known * 0 is NaN at an infinity, as the variance then is.
    state: State = valid.astype(values.dtype), known, jnp.zeros_like(known), known * 0
    for window in windows:
        state = _slide(state, (0, 0, 0, 0), _merge_moments, window)
    freedom = state[0] - ddof
    return jnp.where(freedom > 0, state[3] / jnp.where(freedom > 0, freedom, 1), jnp.nan)


def moving_count(valid: jax.Array, windows: Sequence[Window]) -> jax.Array:
    """The number of true cells in each window."""
    return _fold(valid.astype(int), 0, jnp.add, windows)


_FOLDS = {
    "sum": (0, jnp.add),
    "mean": (0, jnp.add),
    "prod": (1, jnp.multiply),
    "min": (np.inf, jnp.minimum),
    "max": (-np.inf, jnp.maximum),
}
REDUCTIONS = frozenset({*_FOLDS, "var", "std"})


def moving(
    name: str, values: jax.Array, windows: Sequence[Window], *, min_periods: int, ddof: int = 0
) -> jax.Array:
    """One of `REDUCTIONS` over the valid cells of each window; NaN where they are too few."""
    wide, valid = widened(values), is_valid(values)
    count = moving_count(valid, windows)
    if name in _FOLDS:
        empty, combine = _FOLDS[name]
        result = _fold(jnp.where(valid, wide, empty), empty, combine, windows)
        if name == "mean":
            result /= jnp.maximum(count, 1).astype(result.dtype)
    else:
        result = _variance(wide, valid, windows, ddof)
        result = safe_sqrt(result) if name == "std" else result
    return jnp.where(count >= min_periods, result, jnp.nan).astype(float_dtype(values))


def window_view(values: jax.Array, window_shape: Any, axis: Any = None, **_: Any) -> jax.Array:
    """As NumPy's `sliding_window_view`, but a copy."""
    axes = range(values.ndim) if axis is None else np.atleast_1d(axis) % values.ndim
    for each, size in zip(axes, np.atleast_1d(window_shape), strict=True):
        cells = jnp.arange(values.shape[each] - size + 1)[:, None] + jnp.arange(size)
        values = jnp.moveaxis(jnp.take(values, cells, int(each), mode="clip"), int(each) + 1, -1)
    return values
