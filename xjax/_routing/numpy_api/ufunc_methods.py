"""`reduce`, `accumulate`, `reduceat` and `outer`, for the ufuncs that xjax can call."""

from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike, DTypeLike

from xjax._base.errors import ON_THE_HOST, no_jax_form, unsupported
from xjax._jax.arrays import canonical, numpy_dtype_for, to_device, to_host
from xjax._jax.tracing import is_tracer
from xjax._kernels.framework.modes import numpy_rules
from xjax._kernels.reductions import Axis, merge_axes
from xjax._routing.numpy_api.functions import call_function
from xjax._routing.numpy_api.ufuncs import call_ufunc

_REDUCTIONS: dict[np.ufunc, Callable[..., object]] = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.maximum: np.max,
    np.minimum: np.min,
    np.fmax: np.nanmax,
    np.fmin: np.nanmin,
    np.logical_and: np.all,
    np.logical_or: np.any,
}
_RUNNING: dict[np.ufunc, Callable[..., object]] = {np.add: np.cumsum, np.multiply: np.cumprod}


def _in_loop_dtype(ufunc: np.ufunc, array: jax.Array, dtype: DTypeLike | None) -> jax.Array:
    """`array` in the dtype that NumPy would accumulate in."""
    shown = numpy_dtype_for(array.dtype)
    wanted = ufunc.accumulate(np.ones(1, shown), dtype=dtype).dtype
    return array if wanted == shown else array.astype(canonical(wanted))


def _accumulate(
    ufunc: np.ufunc, array: jax.Array, axis: int = 0, dtype: DTypeLike | None = None
) -> jax.Array:
    if ufunc in _RUNNING:
        return call_function(_RUNNING[ufunc], [array], {"axis": axis, "dtype": dtype})

    def step(so_far: jax.Array, row: jax.Array) -> tuple[jax.Array, jax.Array]:
        combined = jnp.asarray(call_ufunc(ufunc, [so_far, row]), so_far.dtype)
        return combined, combined

    rows = jnp.moveaxis(_in_loop_dtype(ufunc, array, dtype), axis, 0)
    if len(rows) > 1:
        rows = jnp.concatenate([rows[:1], lax.scan(step, rows[0], rows[1:])[1]])
    return jnp.moveaxis(rows, 0, axis)


def _reduce(
    ufunc: np.ufunc,
    array: jax.Array,
    axis: Axis = 0,
    dtype: DTypeLike | None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike = True,
) -> jax.Array:
    options = {"dtype": dtype, "initial": initial, "where": None if where is True else where}
    options = {name: value for name, value in options.items() if value is not None}
    if ufunc in _REDUCTIONS:
        return call_function(_REDUCTIONS[ufunc], [array, axis], options | {"keepdims": keepdims})
    if where is not True:
        raise no_jax_form(f"{ufunc.__name__}.reduce(where=...)")
    rows, axes = merge_axes(array, axis)
    start = ufunc.identity if initial is None and not rows.shape[-1] else initial
    if start is not None:
        rows = jnp.insert(rows, 0, jnp.asarray(start).astype(rows.dtype), axis=-1)
    if not rows.shape[-1] or (len(axes) > 1 and ufunc.identity is None):
        raise ValueError(f"{ufunc.__name__} has no identity, so it reduces one non-empty axis only")
    result = _accumulate(ufunc, rows, -1, dtype)[..., -1]
    return jnp.expand_dims(result, axes) if keepdims else result


def _reduceat(
    ufunc: np.ufunc,
    array: jax.Array,
    indices: ArrayLike,
    axis: int = 0,
    dtype: DTypeLike | None = None,
) -> jax.Array:
    if is_tracer(indices):
        raise unsupported("reduceat", "its indices must be known when tracing", ON_THE_HOST)
    size, starts = array.shape[axis], to_host(indices).tolist()
    if not all(0 <= start < size for start in starts):
        raise IndexError(f"an index of {ufunc.__name__}.reduceat is out of bounds for size {size}")
    pieces = (
        lax.slice_in_dim(array, start, max(stop, start + 1), axis=axis % array.ndim)
        for start, stop in zip(starts, [*starts[1:], size], strict=True)
    )
    return jnp.concatenate([_reduce(ufunc, x, axis, dtype, keepdims=True) for x in pieces], axis)


def _outer(ufunc: np.ufunc, left: jax.Array, right: ArrayLike, **options: object) -> object:
    spread = left.reshape(left.shape + (1,) * np.ndim(right))
    return call_ufunc(ufunc, [spread, right], options)


_METHODS: dict[str, Callable[..., object]] = {
    "accumulate": _accumulate,
    "outer": _outer,
    "reduce": _reduce,
    "reduceat": _reduceat,
}


@numpy_rules()
def call_ufunc_method(
    ufunc: np.ufunc, method: str, inputs: Sequence[object], options: Mapping[str, object]
) -> object:
    """Call a method of a ufunc, such as `np.add.reduce`."""
    name = f"{ufunc.__name__}.{method}"
    if method not in _METHODS or options.get("out") is not None:
        raise unsupported(name, "JAX arrays cannot be written to", "Assign the result instead.")
    return _METHODS[method](ufunc, to_device(inputs[0]), *inputs[1:], **options)
