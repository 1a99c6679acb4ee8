"""Moving-window reductions whose time, memory and program do not grow with the window."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xjax._kernels.floats import float_dtype, is_valid, larger, safe_sqrt, smaller, widened
from xjax._kernels.modes import numpy_rules
from xjax._kernels.reductions import Axis

State = tuple[jax.Array, ...]
# The state of the block so far, and the number of valid cells in the window.
_Running = tuple[State, jax.Array]


class Window(NamedTuple):
    """A window of `size` cells along `axis` that ends at each cell, or is centred on it."""

    axis: int
    size: int
    center: bool

    @property
    def ahead(self) -> int:
        """How many cells the window reaches past its own."""
        return (self.size - 1) // 2 if self.center else 0


class _Fold(NamedTuple):
    """A reduction: the state of no cells, the state of each cell, and how two states merge."""

    empty: tuple[float, ...]
    lift: Callable[[jax.Array], State]
    merge: Callable[[State, State], State]


def _reach(window: Window, length: int) -> tuple[int, int, int]:
    """The axis' length, and the window's reach ahead and size once cut down to it."""
    ahead = min(window.ahead, length)
    return length, ahead, min(window.size - window.ahead, length) + ahead


def _slide(state: State, fold: _Fold, window: Window) -> State:
    """Merge `state` over each window, by van Herk's method.

    With the axis cut into blocks as long as the window, each window is the end of one block
    and the start of the next. Nothing is subtracted, so errors and infinities stay local.
    """
    empty, _, merge = fold
    length, ahead, size = _reach(window, state[0].shape[window.axis])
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


def _slide_all(state: State, fold: _Fold, windows: Sequence[Window]) -> State:
    return functools.reduce(lambda state, window: _slide(state, fold, window), windows, state)


def _stream(
    values: jax.Array, fold: _Fold, window: Window, finish: Callable[[State, jax.Array], jax.Array]
) -> jax.Array:
    """The same method for one axis, a row at a time, which keeps a CPU's work in its cache."""
    rows = jnp.moveaxis(values, window.axis, 0)
    length, ahead, size = _reach(window, len(rows))
    lifted = fold.lift(rows)
    start = tuple(jnp.full_like(x[0], fill) for x, fill in zip(lifted, fold.empty, strict=True))

    def chosen(condition: jax.Array, state: State) -> State:
        return tuple(
            jnp.where(condition, x, fill) for x, fill in zip(state, fold.empty, strict=True)
        )

    def row_at(t: jax.Array, array: jax.Array = rows) -> jax.Array:
        return lax.dynamic_index_in_dim(array, jnp.clip(t, 0, length - 1), keepdims=False)

    def put(array: jax.Array, row: jax.Array, at: jax.Array) -> jax.Array:
        return lax.dynamic_update_index_in_dim(array, row, jnp.clip(at, 0, length - 1), 0)

    # The end of the previous block is stored in the row whose window needs it, and the result
    # then overwrites it. A write past the last row lands on it, and the next write mends that.
    def backward(i: jax.Array, carry: tuple[State, State]) -> tuple[State, State]:
        t = length - 1 - i
        end = chosen(t % size != size - 1, carry[0])
        ends = tuple(put(x, row, t + size - ahead) for x, row in zip(carry[1], end, strict=True))
        return fold.merge(fold.lift(row_at(t)), end), ends

    _, ends = lax.fori_loop(0, length, backward, (start, tuple(map(jnp.zeros_like, lifted))))

    def advance(t: jax.Array, carry: _Running) -> _Running:
        row = jnp.where(t < length, row_at(t), jnp.nan)
        so_far = fold.merge(chosen(t % size != 0, carry[0]), fold.lift(row))
        return so_far, carry[1] + is_valid(row) - (is_valid(row_at(t - size)) & (t >= size))

    def forward(i: jax.Array, carry: tuple[_Running, jax.Array]) -> tuple[_Running, jax.Array]:
        (so_far, count), results = advance(i + ahead, carry[0]), carry[1]
        before = chosen(i + ahead >= size, tuple(row_at(i, x) for x in (*ends[:-1], results)))
        return (so_far, count), put(results, finish(fold.merge(before, so_far), count), i)

    first = lax.fori_loop(0, ahead, advance, (start, jnp.zeros_like(rows[0], jnp.int32)))
    return jnp.moveaxis(lax.fori_loop(0, length, forward, (first, ends[-1]))[1], 0, window.axis)


def _plain_fold(empty: float, combine: Callable[..., jax.Array]) -> _Fold:
    return _Fold(
        (empty,),
        lambda x: (jnp.where(jnp.isnan(x), empty, x),),
        lambda a, b: (combine(a[0], b[0]),),
    )


def _abs_squared(values: jax.Array) -> jax.Array:
    """The square of the absolute value, which is real for complex numbers too."""
    return (values * jnp.conj(values)).real


def _lift_moments(values: jax.Array) -> State:
    valid = is_valid(values)
    known = jnp.where(valid, values, 0)
    # known * 0 is NaN at an infinity, as the variance then is.
    return valid.astype(values.real.dtype), known, jnp.zeros_like(known), _abs_squared(known * 0)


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
        m_left + m_right + _abs_squared(step) * (n_left * share),
    )


_SUM = _plain_fold(0, jnp.add)
_MOMENTS = _Fold((0, 0, 0, 0), _lift_moments, _merge_moments)
_FOLDS = {
    "sum": _SUM,
    "mean": _SUM,
    "prod": _plain_fold(1, jnp.multiply),
    "min": _plain_fold(np.inf, smaller),
    "max": _plain_fold(-np.inf, larger),
    "var": _MOMENTS,
    "std": _MOMENTS,
}
REDUCTIONS = frozenset(_FOLDS)


def moving_count(valid: jax.Array, windows: Sequence[Window]) -> jax.Array:
    """The number of true cells in each window."""
    return _slide_all((valid.astype(int),), _SUM, windows)[0]


@functools.partial(jax.jit, static_argnames=("name", "windows", "min_periods", "ddof"))
def moving(
    name: str, values: jax.Array, windows: tuple[Window, ...], *, min_periods: int, ddof: int = 0
) -> jax.Array:
    """One of `REDUCTIONS` over the valid cells of each window; NaN where they are too few."""
    fold = _FOLDS[name]

    def finish(state: State, count: jax.Array) -> jax.Array:
        result, divisor = state[-1], count - (ddof if fold is _MOMENTS else 0)
        if name in ("mean", "var", "std"):
            result /= jnp.maximum(divisor, 1).astype(result.dtype)
        result = safe_sqrt(result) if name == "std" else result
        return jnp.where((count >= min_periods) & (divisor > 0), result, jnp.nan)

    # JAX calls this as the rule for the derivative, long after `moving` has returned.
    @numpy_rules()
    def by_blocks(wide: jax.Array) -> jax.Array:
        state = _slide_all(fold.lift(wide), fold, windows)
        return finish(state, moving_count(is_valid(wide), windows))

    @jax.custom_jvp
    def fastest(wide: jax.Array) -> jax.Array:
        streamed = functools.partial(_stream, fold=fold, window=windows[0], finish=finish)
        return lax.platform_dependent(wide, cpu=streamed, default=by_blocks)

    # The gradient of reading one row at a time would take quadratic time.
    fastest.defjvp(functools.partial(jax.jvp, by_blocks))
    result = (fastest if len(windows) == 1 else by_blocks)(widened(values))
    return result.astype(float_dtype(values.real if fold is _MOMENTS else values))


def window_view(x: jax.Array, window_shape: int | Sequence[int], axis: Axis = None) -> jax.Array:
    """As NumPy's `sliding_window_view`, but a copy."""
    axes = range(x.ndim) if axis is None else np.atleast_1d(axis) % x.ndim
    for each, size in zip(axes, np.atleast_1d(window_shape), strict=True):
        if size > x.shape[each]:
            raise ValueError("window shape cannot be larger than input array shape")
        cells = jnp.arange(x.shape[each] - size + 1)[:, None] + jnp.arange(size)
        x = jnp.moveaxis(jnp.take(x, cells, int(each), mode="clip"), int(each) + 1, -1)
    return x
