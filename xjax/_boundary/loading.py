"""Reading lazy data (dask's, or a file's) once for each call of a transform.

JAX flattens an argument several times in a call that compiles, and each flattening needs the
values. `xjax.jit` keeps what it has read for the length of the call. JAX's own transforms give no
such scope, so there a dask array's values are shared for as long as JAX holds them.
"""

import contextvars
import sys
import weakref
from collections.abc import Iterable
from typing import NamedTuple

import jax
import numpy as np
import xarray as xr

from xjax._base.types import PyTree, Shaped
from xjax._boundary.frozen import snapshot_of
from xjax._boundary.objects import is_xarray, take_objects
from xjax._jax.arrays import as_host, canonical, is_lazy, native
from xjax._xarray.parts import data_of, disassemble


class Reads(NamedTuple):
    """The lazy arrays and host variables of one call, each with its values, by id."""

    found: dict[int, tuple[object, np.ndarray]]
    # Whether the call needs only shapes and dtypes.
    is_abstract: bool
    # The call's arguments. When one lazy array is needed, all of theirs are computed together.
    arguments: PyTree = None


current_reads: contextvars.ContextVar[Reads | None] = contextvars.ContextVar("reads", default=None)
_in_use: weakref.WeakValueDictionary[tuple[int, str], np.ndarray] = weakref.WeakValueDictionary()


def read_together(tree: PyTree) -> list[np.ndarray]:
    """Compute the dask arrays of a tree in one go, so that what they share is done only once.

    `loaded` then finds their values, for the length of the call or while this list is kept.
    """
    if "dask" not in sys.modules:
        return []
    objects = filter(is_xarray, take_objects(tree)[0])
    return compute_together(data_of(v) for x in objects for v in disassemble(x).variables.values())


def compute_together(all_data: Iterable[Shaped]) -> list[np.ndarray]:
    """As `read_together`, for the data of some variables."""
    reads = current_reads.get()
    lazy = {(id(x), x.name): x for x in all_data if is_lazy(x) and hasattr(x, "__dask_graph__")}  # type: ignore[attr-defined]
    lazy = {
        k: x for k, x in lazy.items() if (k[0] not in reads.found if reads else k not in _in_use)
    }
    if len(lazy) < 2 or (reads and reads.is_abstract):
        return []
    kept = []
    for (key, data), values in zip(
        lazy.items(), sys.modules["dask"].compute(*lazy.values()), strict=True
    ):
        kept.append(native(as_host(values, "a variable")).view())
        kept[-1].flags.writeable = False
        if reads:
            reads.found[id(data)] = data, kept[-1]
        else:
            _in_use[key] = kept[-1]
    return kept


def loaded(data: object) -> np.ndarray:
    """The values of a variable's data, in this machine's byte order."""
    if type(data) is np.ndarray:
        return native(data)
    reads = current_reads.get()
    if reads is not None:
        if id(data) not in reads.found and not reads.is_abstract:
            read_together(reads.arguments)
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
    reads, data = current_reads.get(), data_of(variable)
    if reads is None or (reads.is_abstract and isinstance(data, np.ndarray)):
        return loaded(data)
    if reads.is_abstract:
        return jax.ShapeDtypeStruct(variable.shape, canonical(variable.dtype))
    if is_lazy(data):
        return loaded(data)
    if id(variable) not in reads.found:
        reads.found[id(variable)] = variable, snapshot_of(loaded(data))
    return reads.found[id(variable)][1]
