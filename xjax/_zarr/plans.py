"""What a write will do: the store's metadata when it is done, and the variables left to write."""

import math
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import dask.array
import numcodecs
import numpy as np
import xarray as xr
import zarr
from zarr.abc.store import Store

from xjax._base.errors import XjaxError
from xjax._base.types import PyTree
from xjax._jax.arrays import is_jax, is_numeric, numpy_dtype_for, to_host
from xjax._xarray.parts import assemble, data_of, disassemble, new_variable
from xjax._zarr import fitting
from xjax._zarr.drafts import Draft, Metadata, metadata_of, spells_keys_plainly

Encodings = Mapping[Hashable, Mapping[str, PyTree]]

# Some of Zarr's codecs stop at 2 GB, and a reader of one cell must fetch its whole chunk.
_LARGEST_CHUNK_BYTES = 2**26


class Plan(NamedTuple):
    """A write. Each process makes the same one."""

    metadata: Metadata
    # It has that metadata, and the chunks of what is not left to write.
    draft: Draft
    left: dict[Hashable, xr.Variable]
    # Where those variables start in the store, along the dims on which that is not at 0.
    starts: Mapping[Hashable, int]


def _chunks(variable: xr.Variable) -> tuple[int, ...]:
    """A shard or a dask chunk, cut along its first dims if it is too large; evenly if it can be."""
    data = data_of(variable)
    shape = data.sharding.shard_shape(data.shape) if is_jax(data) else variable.shape
    chunks = [max(size, 1) for size in getattr(data, "chunksize", shape)]
    for axis, size in enumerate(chunks):
        fewest = min(size, -(-math.prod(chunks) * variable.dtype.itemsize // _LARGEST_CHUNK_BYTES))
        count = next((n for n in range(fewest, 2 * fewest) if not size % n), fewest)
        chunks[axis] = -(-size // count)
    return tuple(chunks)


def _default_encoding(variable: xr.Variable) -> dict[str, PyTree]:
    encoding: dict[str, PyTree] = {"chunks": _chunks(variable)} if variable.ndim else {}
    # xarray would choose the coarsest unit that fits these dates, and later ones might not.
    if (kind := variable.dtype.kind) in "mM":
        values = variable.values
        is_whole = np.array_equal(values, values.astype(f"{kind}8[s]"), equal_nan=True)
        unit = "seconds" if is_whole else "nanoseconds"
        encoding |= {"units": unit + " since 1970-01-01" * (kind == "M"), "dtype": "int64"}
    elif kind == "O" and variable.size and hasattr(variable.values.flat[0], "calendar"):
        encoding |= {"units": "seconds since 1970-01-01", "dtype": "int64"}
    return encoding


def _inherited(variable: xr.Variable, version: int) -> dict[str, PyTree]:
    """A variable's own encoding, less the codecs of a store in Zarr's other format."""
    encoding = {str(key): value for key, value in variable.encoding.items()}
    codecs = (*(encoding.get("compressors") or ()), *(encoding.get("filters") or ()))
    if any(isinstance(each, numcodecs.abc.Codec) != (version == 2) for each in codecs):
        return {
            k: x for k, x in encoding.items() if k not in ("compressors", "filters", "serializer")
        }
    return encoding


def _free_spelling(old: zarr.Array | None, version: int) -> dict[str, PyTree]:
    """The encoding that keeps an array's chunks apart from those of the one that it replaces."""
    if old is not None and version == 3:
        return {"chunk_key_encoding": {"name": "default" if spells_keys_plainly(old) else "v2"}}
    if old is not None and spells_keys_plainly(old):
        raise XjaxError(
            f"Format 2 of Zarr cannot hold the old {old.basename!r} and a new one side by side, "
            "so a failure would lose both.\nWrite to another path and rename it, or use format 3."
        )
    return {}


def new(dataset: xr.Dataset, store: Store, replaces: bool, given: Encodings, version: int) -> Plan:
    """xarray lays out a new store. It writes the labels, and leaves the numbers for later."""
    parts, variables, left, explicit = disassemble(dataset), {}, {}, dict(given)
    old = dict(zarr.open_group(store, mode="r").arrays()) if replaces else {}
    for name, variable in parts.variables.items():
        encoding = dict(given[name]) if name in given else _inherited(variable, version)
        defaults, data = _default_encoding(variable), data_of(variable)
        if "units" in encoding or "dtype" in encoding:
            defaults = {key: value for key, value in defaults.items() if key == "chunks"}
        encoding = defaults | encoding | _free_spelling(old.get(str(name)), version)
        is_data = is_jax(data) or (name not in parts.coord_names and is_numeric(variable.dtype))
        if is_data and variable.ndim and variable.size:
            left[name] = variable
            data = dask.array.empty(
                variable.shape, dtype=numpy_dtype_for(variable.dtype), chunks=-1
            )
        elif is_jax(data):
            data = to_host(data).astype(numpy_dtype_for(variable.dtype))
        is_kept = data is data_of(variable)
        variables[name] = (
            variable.compute() if is_kept else new_variable(variable.dims, data, variable.attrs)
        )
        # xarray refuses an unknown key in the option, and lets one pass in a variable's encoding.
        variables[name].encoding = encoding
        explicit |= {name: encoding} if name in given else {}
    template: PyTree = assemble(parts._replace(variables=variables))
    draft = Draft(store, {}, reads_store=False)
    options = {"compute": False, "consolidated": False, "safe_chunks": False}
    template.to_zarr(draft, encoding=explicit, zarr_format=version, **options)
    metadata = draft.metadata()
    # Data that is packed already goes in as it is. xarray would pack it again by these attrs.
    for name, array in zarr.open_group(draft).arrays():
        own = variables[name].attrs if name in left else {}
        array.attrs.put({key: value for key, value in array.attrs.items() if key not in own})
    return Plan(metadata, draft, left, {})


def _along(
    dataset: xr.Dataset, stored: xr.Dataset, starts: Mapping[Hashable, int]
) -> dict[Hashable, xr.Variable]:
    variables = disassemble(dataset).variables.items()
    along = {name: x for name, x in variables if starts.keys() & set(x.dims)}
    for name, variable in along.items():
        if packing := variable.attrs.keys() & {"scale_factor", "add_offset"}:
            raise XjaxError(
                f"{name!r} has the attrs {sorted(packing)}, so it is packed already, and the store "
                "would pack it again.\nUnpack it with xr.decode_cf(obj)."
            )
    return {name: x.transpose(*stored.variables[name].dims) for name, x in along.items()}


def addition(
    dataset: xr.Dataset, store: Store, dim: Hashable | None, region: fitting.Region | None
) -> Plan:
    """An append is a write to the region by which the arrays grow."""
    draft = Draft(store, metadata_of(store))
    stored = xr.open_zarr(draft, chunks=None, consolidated=False)
    if region is not None:
        dataset, starts = fitting.for_region(dataset, stored, region)
        return Plan(draft.metadata(), draft, _along(dataset, stored, starts), starts)
    dataset, starts = fitting.for_appending(dataset, stored, dim), {dim: stored.sizes[dim]}
    left, arrays = _along(dataset, stored, starts), dict(zarr.open_group(draft).arrays())
    for name, variable in left.items():
        arrays[str(name)].resize([n + starts.get(x, 0) for x, n in variable.sizes.items()])
    return Plan(draft.metadata(), draft, left, starts)
