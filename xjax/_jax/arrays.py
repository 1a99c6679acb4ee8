"""Which raw arrays are JAX's, which ones JAX can hold, and moving them across."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax.experimental import multihost_utils
from jax.typing import DTypeLike

from xjax._base.by_type import TypeTest
from xjax._base.errors import UnsupportedError, note_if_remote
from xjax._base.hook import Proxy
from xjax._base.listed import listed
from xjax._base.types import PyTree, T
from xjax._jax.tracing import is_tracer

if TYPE_CHECKING:
    from typing_extensions import TypeIs


JAX_TYPES = TypeTest(lambda cls: issubclass(cls, jax.Array | jax.core.Tracer))


def _is_other_duck(cls: type) -> bool:
    is_duck = hasattr(cls, "__array_function__") or hasattr(cls, "__array_namespace__")
    # A unit of pint's is no array, but makes one of whatever it multiplies.
    is_duck |= hasattr(cls, "__array_ufunc__") and not hasattr(cls, "__array__")
    is_known = issubclass(cls, np.ndarray | np.generic | xr.DataArray) or JAX_TYPES[cls]
    package = cls.__module__.partition(".")[0]
    return is_duck and not is_known and package not in ("jax", "xarray", "xjax")


# The arrays of other libraries, such as pint, sparse and dask.
OTHER_DUCK_TYPES = TypeTest(_is_other_duck)


class Dynamic:
    """Host data that changes while the trace stays the same. `_dynamic` has the subclasses."""

    __slots__ = ()
    shape: tuple[int, ...]
    dtype: np.dtype

    def for_jax(self) -> jax.Array | np.ndarray:
        """The numbers as a traced array; or the values themselves, if JAX cannot hold them."""
        raise NotImplementedError

    def pinned_if(self, needs_values: Callable[[np.ndarray], bool]) -> "Dynamic | np.ndarray":
        """The values themselves if they meet a condition, which the trace then depends on."""
        raise NotImplementedError

    def ask(self, function: Callable[..., T], /, *args: object) -> T:
        """The result of a call on dynamic labels. The trace depends on that, and not on them."""
        raise NotImplementedError


def as_jax_operand(value: T) -> T | jax.Array | np.ndarray:
    """`value`, in the form that JAX can take if it is dynamic or a proxy."""
    if isinstance(value, Proxy):
        return value.array
    return value.for_jax() if isinstance(value, Dynamic) else value


def is_lazy(value: object) -> bool:
    """Whether `value` is an array, such as dask's, that can be computed into a NumPy one."""
    return hasattr(type(value), "rechunk")


def as_host(values: object, what: str) -> np.ndarray:
    """`values` as a NumPy array. An array that would lose its units or its sparsity is refused."""
    has_more = type(values) is not np.ndarray and (
        any(hasattr(type(values), name) for name in ("units", "unit", "todense"))
        or (OTHER_DUCK_TYPES[type(values)] and hasattr(values, "unit"))
    )
    if has_more:
        raise UnsupportedError(
            f"JAX cannot hold {what}, a {type(values).__name__}, without losing its units or its "
            "layout.\nTake its plain values first, with obj.as_numpy(), or with pint-xarray's "
            "obj.pint.dequantify(), which keeps the units in attrs."
        )
    return np.asarray(values)


def is_jax(value: object) -> "TypeIs[jax.Array]":
    """Whether `value` is a JAX array or tracer."""
    return JAX_TYPES[type(value)]


@functools.cache
def is_numeric(dtype: object) -> bool:
    """Whether JAX has this dtype, or a narrower one of its kind."""
    if not isinstance(dtype, np.dtype) or dtype.kind not in "biufcV":
        return False
    if dtype.kind == "V":  # bfloat16 and the other ml_dtypes
        return dtype.names is None and bool(jnp.issubdtype(dtype, jnp.number))
    return dtype.itemsize <= (16 if dtype.kind == "c" else 8)


def is_float(dtype: object) -> bool:
    """Whether `dtype` is a real float. NumPy does not count bfloat16 as one."""
    return is_numeric(dtype) and bool(jnp.issubdtype(dtype, jnp.floating))  # type: ignore[arg-type]


def numpy_dtype_for(dtype: T) -> T | np.dtype:
    """float32 for bfloat16 and its kin, which NumPy does not count as floats; else `dtype`."""
    is_extra = isinstance(dtype, np.dtype) and dtype.kind == "V" and is_float(dtype)
    return np.dtype(np.float32) if is_extra else dtype


def canonical(dtype: DTypeLike) -> np.dtype:
    """The dtype that JAX uses for `dtype`: 32-bit unless x64 is on."""
    return np.dtype(jax.dtypes.canonicalize_dtype(np.dtype(dtype).newbyteorder("=")))


def native(values: np.ndarray) -> np.ndarray:
    """`values` in this machine's byte order. NetCDF-3 data is big-endian."""
    return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))


def compact(values: np.ndarray) -> np.ndarray:
    """A view with one cell along each axis that `values` has been broadcast along."""
    return values[(..., *(slice(None if stride else 1) for stride in values.strides))]


def is_immutable(values: object) -> bool:
    """Whether a host array cannot change. A read-only view can, through the array that it views."""
    while isinstance(values, np.ndarray):
        if values.flags.writeable:
            return False
        values = values.base
    return values is None or isinstance(values, bytes)


def as_of_now(values: np.ndarray) -> np.ndarray:
    """A host array that no later write reaches, as by a loader that reuses its buffer.

    JAX reads an operand only when it comes to run the step, which is after the call has returned.
    On a CPU it may even keep the host's memory as its own.
    """
    if is_immutable(values):
        return values
    if all(values.strides):
        return values.copy()
    return np.broadcast_to(compact(values).copy(), values.shape)


def zeros(shape: tuple[int, ...], dtype: DTypeLike = bool) -> np.ndarray | jax.Array:
    """What stands in for data while labels are worked out. It takes no memory.

    NumPy cannot hold the symbolic sizes of `jax.export`. There it is traced, and XLA drops it.
    """
    if all(isinstance(size, int) for size in shape):
        return np.broadcast_to(np.zeros((), dtype), shape)
    return jnp.zeros(shape, dtype)


def overflows(values: np.ndarray) -> bool:
    """Whether JAX would wrap these integers round to make them fit 32 bits."""
    if values.dtype.kind not in "iu" or values.dtype.itemsize < 8 or not values.size:
        return False
    limits = np.iinfo(canonical(values.dtype))
    return bool(limits.bits < 64 and (values.min() < limits.min or values.max() > limits.max))


def fits_jax(values: np.ndarray) -> bool:
    """Whether JAX can hold this host array without corrupting it."""
    return is_numeric(values.dtype) and not overflows(values)


@listed("checked_for_jax")
def checked_for_jax(values: object, what: str = "an operand") -> np.ndarray:
    """`values` as a host array that JAX accepts, or an error that names `what`."""
    host = native(as_host(values, what))
    if not is_numeric(host.dtype):
        raise UnsupportedError(
            f"JAX cannot hold {what}, of dtype {host.dtype}.\nConvert it to numbers first; "
            "for dates, (time - time[0]) / np.timedelta64(1, 'h') gives hours."
        )
    if overflows(host):
        raise UnsupportedError(
            f"The integers in {what} ({host.min()} to {host.max()}) do not fit JAX's 32 bits.\n"
            "Subtract an offset, cast with .astype(float), or turn on 64 bits with "
            "jax.config.update('jax_enable_x64', True)."
        )
    return host


def to_device(values: object, what: str = "an operand") -> jax.Array:
    """`values` as a JAX array, by an explicit transfer. Integers that do not fit are refused."""
    if is_jax(values := as_jax_operand(values)):
        return values
    host = checked_for_jax(values, what)
    if host.dtype == canonical(host.dtype):  # or the cast makes a copy
        host = as_of_now(host)
    with jax.transfer_guard_host_to_device("allow"):
        # jnp.asarray walks every row of an empty array, however many there are.
        return jnp.asarray(host) if host.size else jax.device_put(host)


def to_host(values: object, *, may_gather: bool = True) -> np.ndarray:
    """`values` as a NumPy array. The transfer is explicit, so `jax.transfer_guard` allows it.

    Parts that other processes hold are gathered. They all run each operation, so they all come
    here. Code that one process may run alone, such as `.values`, would hang, and may not gather.
    """
    if is_tracer(values):
        return np.asarray(values)
    is_local = not isinstance(values, jax.Array) or values.is_fully_addressable
    if may_gather and not (is_local or values.is_fully_replicated):  # type: ignore[attr-defined]
        return np.asarray(multihost_utils.process_allgather(values, tiled=True))
    try:
        return np.asarray(jax.device_get(values))
    except RuntimeError as error:
        note_if_remote(error)
        raise


def survives(array: PyTree, dtype: np.dtype) -> bool:
    """Whether a cast keeps each integer, and keeps each finite number finite."""
    xp = jax.numpy if is_jax(array) else np
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
        if array.dtype.kind not in "iu":
            return bool((xp.isfinite(cast) == xp.isfinite(array)).all())
        # The way back would hide a change of sign, and a float that has rounded up to the limit.
        is_kept = (cast.astype(array.dtype) == array) & ((cast < 0) == (array < 0))
        if is_float(dtype):
            is_kept &= cast.astype(canonical(float)) < float(np.iinfo(array.dtype).max + 1)
        return bool(is_kept.all())
