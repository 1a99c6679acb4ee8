"""NumPy's indexing and assignment, on raw JAX arrays."""

import itertools
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from xjax._base.errors import untraceable
from xjax._boundary.walk import contains, on_any_axes
from xjax._jax.arrays import (
    as_jax_operand,
    checked_for_jax,
    is_jax,
    is_numeric,
    to_device,
    to_host,
)
from xjax._jax.tracing import is_tracer
from xjax._kernels.floats import cast, with_wide_gradient
from xjax._kernels.framework.modes import numpy_rules
from xjax._kernels.locate import check_positions

# Each item is whatever NumPy takes along an axis: an int, a slice, None, ..., or an array.
Key: TypeAlias = tuple[Any, ...]


def _known(item: object) -> object:
    """A position or an array of them, on the host unless it is traced."""
    item = as_jax_operand(item)
    if isinstance(item, list | tuple | range):
        if contains(item, is_tracer):
            return jnp.asarray(item)
        return np.asarray(item, None if len(item) else int)
    return to_host(item) if is_jax(item) and not is_tracer(item) else item


def _axes_taken(item: object) -> int:
    if item is None or item is ... or type(item) is bool:
        return 0
    return np.ndim(item) if getattr(item, "dtype", None) == np.dtype(bool) else 1  # type: ignore[arg-type]


def checked_key(key: object, shape: tuple[int, ...]) -> Key:
    """`key` as JAX takes it. NumPy raises for one that is out of range, which JAX would clip."""
    items = tuple(
        slice(*map(_known, (x.start, x.stop, x.step))) if isinstance(x, slice) else _known(x)
        for x in (key if isinstance(key, tuple) else (key,))
    )
    stand_ins: Key = tuple(np.zeros(x.shape, x.dtype) if is_tracer(x) else x for x in items)
    np.broadcast_to(False, shape)[stand_ins]
    left_over = len(shape) - sum(map(_axes_taken, items))
    widths = [left_over if x is ... else _axes_taken(x) for x in items]
    for item, axis in zip(items, itertools.accumulate([0, *widths]), strict=False):
        if is_tracer(item) and item.dtype != bool:
            check_positions(item, shape[axis], f"axis {axis} with ")
    return items


def is_basic(key: Key) -> bool:
    """Whether NumPy gives a view for this key, or else one cell."""
    return all(
        x is None or x is ... or (isinstance(x, slice | int | np.integer) and type(x) is not bool)
        for x in key
    )


def traced_masks(key: Key) -> list[int]:
    """The places in `key` of the boolean arrays that are traced."""
    return [i for i, item in enumerate(key) if is_tracer(item) and item.dtype == bool]


@on_any_axes
@numpy_rules()
def selected(array: jax.Array, key: Key) -> jax.Array:
    """`array[key]`. Unchecked, a traced position out of range gives NaN."""
    if is_basic(key):
        return array[key]
    mode = "fill" if any(map(is_tracer, key)) else None
    return with_wide_gradient(lambda wide: wide.at[key].get(mode=mode), array)


def as_values(value: object, dtype: np.dtype) -> jax.Array:
    """`value` as it is stored in an array of this dtype."""
    value = as_jax_operand(value)
    if contains(value, is_jax):
        return cast(jnp.asarray(value), dtype)
    host = np.asarray(value)
    if not is_numeric(host.dtype):
        checked_for_jax(host, "the values that are assigned")
    return to_device(np.asarray(value, dtype))


def _fitted(values: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Broadcast as assignment does, which also drops leading axes of size 1."""
    extra = values.ndim - len(shape)
    if extra > 0 and set(values.shape[:extra]) == {1}:
        values = values.reshape(values.shape[extra:])
    return with_wide_gradient(lambda wide: jnp.broadcast_to(wide, shape), values)


@on_any_axes
@numpy_rules()
def assigned(array: jax.Array, key: Key, value: object) -> jax.Array:
    """What `array` holds after `array[key] = value`."""
    values = as_values(value, array.dtype)
    if traced_masks(key):
        return _assigned_by_mask(array, key, values)
    shape = jax.eval_shape(lambda x: x[key], array).shape
    may_repeat = any(np.ndim(x) and x.dtype != bool for x in key)
    if not (may_repeat and values.size > 1):
        return array.at[key].set(_fitted(values, shape), mode="drop")
    # Of several writes to one cell NumPy keeps the last, and XLA promises no order.
    flat = _fitted(values, shape).ravel()
    order = jnp.arange(flat.size).reshape(shape)
    last = jnp.full(array.shape, -1).at[key].max(order, mode="drop")
    return jnp.where(last < 0, array, flat[last])


def unmasked(key: Key, ndim: int) -> tuple[Key, jax.Array]:
    """A key with one traced mask as a basic key, and a mask that broadcasts to what that gives."""
    at = traced_masks(key)[0]
    mask, before, after = key[at], key[:at], key[at + 1 :]
    if not is_basic(before + after):
        raise untraceable(
            "Indexing with a boolean mask and another array",
            "the size of the result would depend on traced values",
            "Keep the shape, with np.where(mask, new, old).",
        )
    basic = (*before, *[slice(None)] * mask.ndim, *after)
    left_out = ndim - sum(x is not None and x is not ... for x in basic)
    trailing = sum(x is None or isinstance(x, slice) for x in after)
    trailing += 0 if any(x is ... for x in before) else left_out
    return basic, mask.reshape(mask.shape + (1,) * trailing)


def _assigned_by_mask(array: jax.Array, key: Key, values: jax.Array) -> jax.Array:
    basic, mask = unmasked(key, array.ndim)
    trailing = mask.ndim - key[traced_masks(key)[0]].ndim
    # An int beside the mask may move the mask's axis to the front.
    has_ints = any(isinstance(x, int | np.integer) for x in key)
    if values.size == 1:
        values = values.reshape(())
    elif has_ints or values.ndim > trailing:
        raise untraceable(
            "Assigning an array to the cells that a boolean mask picks",
            "their number would depend on traced values",
            "Use np.where(mask, new, old), with new values for all the cells.",
        )
    return array.at[basic].set(jnp.where(mask, values, array[basic]))
