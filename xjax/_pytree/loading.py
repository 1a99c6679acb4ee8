"""Reading lazy data (dask's, or a file's) once for each call of a transform.

JAX flattens an argument several times in a call that compiles, and each flattening needs the
values. `xjax.jit` keeps what it has read for the length of the call. JAX's own transforms give no
such scope, so there a dask array's values are shared for as long as JAX holds them.
"""

import contextvars
import weakref
from typing import NamedTuple

import jax
import numpy as np
import xarray as xr

from xjax._base.arrays import as_host, is_lazy, native
from xjax._xarray.parts import data_of


class Reads(NamedTuple):
    """The lazy arrays of one call, each with its values, by id."""

    found: dict[int, tuple[object, np.ndarray]]
    # Whether the call needs only shapes and dtypes.
    is_abstract: bool


current_reads: contextvars.ContextVar[Reads | None] = contextvars.ContextVar("reads", default=None)
_in_use: weakref.WeakValueDictionary[tuple[int, str], np.ndarray] = weakref.WeakValueDictionary()


def loaded(data: object) -> np.ndarray:
    """The values of a variable's data, in this machine's byte order."""
    if type(data) is np.ndarray:
        return native(data)
    reads = current_reads.get()
    if reads is not None:
        if id(data) not in reads.found:
            reads.found[id(data)] = data, native(as_host(data, "a variable"))
        return reads.found[id(data)][1]
    name = getattr(data, "name", None) if is_lazy(data) else None
    if name is None:
        return native(as_host(data, "a variable"))
    # dask's name for an array stands for its contents.
    values = _in_use.get((id(data), name))
    if values is None:
        values = _in_use[id(data), name] = native(np.asarray(data)).view()
        values.flags.writeable = False
    return values


def leaf_values(variable: xr.Variable) -> np.ndarray | jax.ShapeDtypeStruct:
    """The values of numeric data, or only their shape if they are lazy and the call allows it."""
    reads = current_reads.get()
    if reads is not None and reads.is_abstract and not isinstance(data_of(variable), np.ndarray):
        return jax.ShapeDtypeStruct(variable.shape, variable.dtype.newbyteorder("="))
    return loaded(data_of(variable))
