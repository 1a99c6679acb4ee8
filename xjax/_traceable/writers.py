"""NumPy's functions that write to their first argument. Each of these returns its new values."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from xjax._base.errors import no_jax_form
from xjax._jax.arrays import numpy_dtype_for, to_device
from xjax._routing.numpy_api import call_ufunc, operand
from xjax._traceable.keys import as_values, assigned, checked_key


def _copyto(
    dst: jax.Array, src: ArrayLike, casting: str = "same_kind", where: ArrayLike = True
) -> jax.Array:
    source = operand(src)
    like = np.zeros((), numpy_dtype_for(source.dtype)) if hasattr(source, "dtype") else source
    np.copyto(np.zeros((), numpy_dtype_for(dst.dtype)), like, casting)  # type: ignore[arg-type]  # NumPy checks the cast
    return jnp.where(jnp.broadcast_to(to_device(where), dst.shape), assigned(dst, (), src), dst)


def _putmask(a: jax.Array, mask: ArrayLike, values: ArrayLike) -> jax.Array:
    repeated = jnp.resize(as_values(values, a.dtype), a.shape)
    return jnp.where(to_device(mask).reshape(a.shape), repeated, a)


def _place(arr: jax.Array, mask: ArrayLike, vals: ArrayLike) -> jax.Array:
    chosen, values = to_device(mask).astype(bool), as_values(vals, arr.dtype).ravel()
    return _putmask(arr, chosen, values[(jnp.cumsum(chosen) - 1) % values.size])


def _put(a: jax.Array, ind: ArrayLike, v: ArrayLike, mode: str = "raise") -> jax.Array:
    cells = to_device(ind).ravel()
    if mode != "raise":
        cells = {"wrap": cells % a.size, "clip": jnp.clip(cells, 0, a.size - 1)}[mode]
    values = jnp.resize(as_values(v, a.dtype), cells.shape)
    return assigned(a.ravel(), checked_key(cells, (a.size,)), values).reshape(a.shape)


def _put_along_axis(
    arr: jax.Array, indices: ArrayLike, values: ArrayLike, axis: int | None
) -> jax.Array:
    if axis is None:
        return _put_along_axis(arr.ravel(), indices, values, 0).reshape(arr.shape)
    key: list[ArrayLike] = list(np.indices(arr.shape, sparse=True))
    key[axis] = indices
    return assigned(arr, checked_key(tuple(key), arr.shape), values)


def _fill_diagonal(a: jax.Array, val: ArrayLike, wrap: bool = False) -> jax.Array:
    is_diagonal = np.zeros(a.shape, bool)
    np.fill_diagonal(is_diagonal, True, wrap)
    return _place(a, is_diagonal, val)


WRITERS: dict[object, Callable[..., jax.Array]] = {
    np.copyto: _copyto,
    np.fill_diagonal: _fill_diagonal,
    np.place: _place,
    np.put: _put,
    np.put_along_axis: _put_along_axis,
    np.putmask: _putmask,
}


def ufunc_at(ufunc: np.ufunc, a: jax.Array, indices: object, b: ArrayLike = 0) -> jax.Array:
    """`ufunc.at`, which counts each of several updates to one cell."""
    cells = a.at[checked_key(indices, a.shape)]
    updates: dict[np.ufunc, Callable[..., jax.Array]] = {
        np.add: cells.add,
        np.subtract: lambda values, mode: cells.add(call_ufunc(np.negative, [values]), mode=mode),
        np.multiply: cells.multiply,
        np.minimum: cells.min,
        np.maximum: cells.max,
    }
    values = operand(b)
    if ufunc not in updates or jnp.result_type(a, values).kind != a.dtype.kind:
        raise no_jax_form(f"{ufunc.__name__}.at")
    return updates[ufunc](as_values(values, a.dtype), mode="drop")
