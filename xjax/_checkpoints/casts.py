"""Giving a stored array the dtype and the devices of a template, unless that would change it."""

import jax
import numpy as np

from xjax._base.errors import XjaxError
from xjax._base.types import PyTree
from xjax._checkpoints.paths import Path, shown
from xjax._jax.arrays import (
    canonical,
    is_jax,
    is_numeric,
    numpy_dtype_for,
    survives,
    zeros,
)


def is_key(leaf: PyTree) -> bool:
    """Whether it is an array of random keys."""
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def check_fits(path: Path, stored: PyTree, wanted: PyTree, *, by_shape: bool) -> None:
    """Refuse what Orbax would let pass: NumPy data of another shape, and a cast that truncates."""
    dtype = dtype_wanted(wanted)
    if not (is_numeric(dtype) and is_numeric(getattr(stored, "dtype", None))):
        return
    fits = not by_shape or tuple(stored.shape) == np.shape(wanted)
    if not (
        fits and np.can_cast(numpy_dtype_for(stored.dtype), numpy_dtype_for(dtype), "same_kind")
    ):
        raise XjaxError(
            f"The checkpoint{shown(path)} is {stored.dtype}{list(stored.shape)}, which does not "
            f"fit the {dtype}{list(np.shape(wanted))} of like.\nCorrect like, or restore with none."
        )


def _is_on_devices(like: PyTree) -> bool:
    return is_jax(like) or isinstance(like, jax.ShapeDtypeStruct)


def dtype_wanted(like: PyTree) -> np.dtype:
    """That which an array gets from this leaf of a template."""
    dtype = np.dtype(type(like)) if isinstance(like, int | float) else like.dtype
    return canonical(dtype) if _is_on_devices(like) and is_numeric(dtype) else dtype


def placed(path: Path, array: PyTree, like: PyTree) -> PyTree:
    """An array as it was stored, with the dtype and the devices of `like`."""
    if not is_key(array):
        array, dtype = array if is_jax(array) else np.asarray(array), dtype_wanted(like)
        if array.dtype != dtype and not survives(array, dtype):
            raise XjaxError(
                f"The checkpoint{shown(path)} is {array.dtype}, and has values that the "
                f"{dtype} of like cannot hold.\nGive like a wider dtype. For 64 bits on JAX, turn "
                "on jax_enable_x64."
            )
        array = array.astype(dtype)
        if isinstance(like, int | float):
            return array.item()
    if not _is_on_devices(like) or (is_jax(array) and not is_key(array)):
        return array
    if like.sharding is None or is_key(array):
        return jax.device_put(array, like.sharding)
    # `device_put` would ask the other processes if they have the same array, and NaN never is.
    return jax.make_array_from_callback(array.shape, like.sharding, array.__getitem__)


def as_stored(stored: PyTree, like: PyTree) -> PyTree:
    """What to ask Orbax for, to get an array with no cast. It goes to JAX if JAX can hold it."""
    if _is_on_devices(like) and canonical(stored.dtype) == stored.dtype:
        return jax.ShapeDtypeStruct(like.shape, stored.dtype, sharding=like.sharding)
    return zeros(np.shape(like), stored.dtype)
