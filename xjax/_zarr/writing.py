"""Writing sharded data to Zarr, each process its own shards.

A reader finds arrays by their metadata, and takes a missing chunk for NaN. So the chunks are
written first, where no metadata leads to them yet, and the metadata only once all the processes are
done. xarray drafts that metadata in memory, from one cell of each variable.
"""

import json
import math
import os
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import NamedTuple

import jax
import numpy as np
import xarray as xr
import zarr
from zarr.abc.buffer import Buffer
from zarr.abc.store import Store
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, MemoryStore, StorePath

from xjax._base.errors import XjaxError, suggestion, untraceable
from xjax._boundary.compare import summary
from xjax._boundary.match import in_order_of
from xjax._boundary.units import check_all_units
from xjax._boundary.variables import is_leaf_variable
from xjax._jax.arrays import is_jax, numpy_dtype_for, to_host
from xjax._jax.tracing import is_tracer
from xjax._mesh.messages import exchange, team_of, together
from xjax._sharding.agreement import check_summaries
from xjax._xarray.internals import private
from xjax._xarray.parts import data_of, disassemble, new_variable

_OPERATION = "xjax.io.to_zarr"
_ROOT_KEYS = ("zarr.json", ".zgroup", ".zmetadata")
_METADATA_KEYS = (*_ROOT_KEYS, ".zarray", ".zattrs")
# Some of Zarr's codecs stop at 2 GB, and a reader of one cell must fetch its whole chunk.
_LARGEST_CHUNK_BYTES = 2**26
# JAX ends the job if a process dies, so this need only be longer than any write.
_LONGEST_WRITE_SECONDS = 24 * 3600


class _Target(NamedTuple):
    """One variable, and where it goes. The array has its final shape, which is not stored yet."""

    variable: xr.Variable
    array: zarr.Array
    encoding: Mapping[Hashable, object]

    @property
    def corner(self) -> np.ndarray:
        return np.subtract(self.array.shape, self.variable.shape).astype(int)

    def pieces(self, is_leader: bool) -> Iterator[tuple[tuple[slice, ...], object]]:
        """Those that this process writes. Of what all hold, the leader does."""
        data = data_of(self.variable)
        if is_jax(data) and (is_leader or not data.is_fully_addressable):
            yield from ((x.index, x.data) for x in data.addressable_shards if not x.replica_id)
        elif is_leader:
            yield (slice(None),) * self.variable.ndim, self.variable.values

    def shares_chunks(self) -> bool:
        """Whether two processes would have to write to one chunk."""
        data, chunks = data_of(self.variable), self.array.shards or self.array.chunks
        if not is_jax(data) or data.is_fully_addressable:
            return False
        keys = data.sharding.devices_indices_map(data.shape).values()
        starts = np.array([[cells.start or 0 for cells in key] for key in keys], int)
        return bool(((starts > 0) & ((starts + self.corner) % np.array(chunks, int) > 0)).any())

    def encoded(self, values: object) -> np.ndarray:
        """Some of the values as the store keeps them, or an error if it cannot."""
        host = to_host(values)
        given = xr.Variable(
            self.variable.dims, host.astype(numpy_dtype_for(host.dtype), copy=False)
        )
        given.encoding = dict(self.encoding)
        encoded = private("conventions:encode_cf_variable")(given)
        # xarray turns to a finer unit if dates need it, which would misread the earlier ones.
        units = [str(x.get("units")).split()[0] for x in (encoded.attrs, self.encoding)]
        stored = encoded.values.astype(self.array.dtype, copy=False)
        is_cut = host.dtype.kind in "iuUS" and not np.array_equal(stored, host)
        if "units" in encoded.attrs and units[0] != units[1]:
            is_cut = True
        if is_cut and "scale_factor" not in self.encoding:
            raise XjaxError(
                f"The store keeps {self.array.basename!r} as {self.array.dtype} in the units "
                f"{self.encoding.get('units')}, which cannot hold the new values.\n"
                "Write a new store."
            )
        return stored

    def write(self, is_leader: bool) -> None:
        for key, values in self.pieces(is_leader) if self.variable.size else ():
            spans = (cells.indices(n) for cells, n in zip(key, self.variable.shape, strict=True))
            region = [
                slice(at + a, at + b)
                for at, (a, b, _) in zip(self.corner.tolist(), spans, strict=True)
            ]
            self.array[tuple(region)] = self.encoded(values)


class _Plan(NamedTuple):
    targets: list[_Target]
    # Makes them visible.
    commit: Callable[[], None]


def _unlisted(like: zarr.Array, store: Store, shape: tuple[int, ...]) -> zarr.Array:
    """An array in `store` whose metadata is not written there."""
    return zarr.Array(
        zarr.AsyncArray(like.metadata.update_shape(shape), StorePath(store, like.path))
    )


def _chunks(variable: xr.Variable) -> tuple[int, ...]:
    """A shard, cut evenly along its first dims if it is too large."""
    data = data_of(variable)
    chunks = list(data.sharding.shard_shape(data.shape) if is_jax(data) else variable.shape)
    for axis, size in enumerate(chunks):
        row = math.prod(chunks) // max(size, 1) * variable.dtype.itemsize
        fitting = range(min(size, _LARGEST_CHUNK_BYTES // max(row, 1)), 0, -1)
        chunks[axis] = next((each for each in fitting if not size % each), 1)
    return tuple(chunks)


def _sample(variable: xr.Variable) -> xr.Variable:
    """One cell, with the encoding of the whole."""
    first = (slice(1),) * variable.ndim
    if is_jax(data_of(variable)):
        cell = np.zeros([min(size, 1) for size in variable.shape], numpy_dtype_for(variable.dtype))
    else:
        cell = variable[first].values
    sample = new_variable(variable.dims, cell, variable.attrs)
    sample.encoding = {"chunks": _chunks(variable)} if variable.ndim else {}
    # xarray would choose the coarsest unit that fits these dates, and later ones might not.
    if variable.dtype.kind in "mM":
        values, kind = variable.values, variable.dtype.kind
        is_whole = np.array_equal(values, values.astype(f"{kind}8[s]"), equal_nan=True)
        unit = "seconds" if is_whole else "nanoseconds"
        sample.encoding |= {"units": unit + " since 1970-01-01" * (kind == "M"), "dtype": "int64"}
    elif cell.size and hasattr(cell.flat[0], "calendar"):
        sample.encoding |= {"units": "seconds since 1970-01-01", "dtype": "int64"}
    return sample


def _new(dataset: xr.Dataset, store: Store) -> _Plan:
    parts, files = disassemble(dataset), dict[str, Buffer]()
    samples = {name: _sample(variable) for name, variable in parts.variables.items()}
    draft = MemoryStore(files)
    template = xr.Dataset(samples, attrs=dataset.attrs).set_coords(list(parts.coord_names))
    template.to_zarr(draft, consolidated=False)
    encodings = xr.open_zarr(draft, chunks=None, consolidated=False).variables
    arrays = dict(zarr.open_group(draft).arrays())
    targets = [
        _Target(
            variable, _unlisted(arrays[str(name)], store, variable.shape), encodings[name].encoding
        )
        for name, variable in parts.variables.items()
    ]

    def commit() -> None:
        for target in targets:
            arrays[target.array.path].resize(target.array.shape)
        zarr.consolidate_metadata(draft)
        metadata = [key for key in files if key.rpartition("/")[2] in _METADATA_KEYS]
        for key in sorted(metadata, key=lambda key: key in _ROOT_KEYS):
            sync(store.set(key, files[key]))

    return _Plan(targets, commit)


def _check_fits(dataset: xr.Dataset, stored: xr.Dataset, dim: Hashable) -> None:
    """Refuse what would not line up with the store, by name."""

    def mismatch(detail: str) -> Exception:
        return XjaxError(
            f"Cannot append along {dim!r}: {detail}.\nMatch the store, or write a new one."
        )

    parts = disassemble(dataset)
    along = {name for name, variable in stored.variables.items() if dim in variable.dims}
    for name in [
        *(along - parts.variables.keys()),
        *(parts.variables.keys() - stored.variables.keys()),
    ]:
        raise mismatch(f"only one of the store and the object has {name!r}")
    check_all_units(parts, disassemble(stored), parts.variables, ("the object", "the store"))
    for name, variable in parts.variables.items():
        old = stored.variables[name]
        if set(old.dims) != set(variable.dims) or any(
            variable.sizes[x] != n for x, n in old.sizes.items() if x != dim
        ):
            raise mismatch(
                f"{name!r} has the sizes {dict(variable.sizes)}, and there {dict(old.sizes)}"
            )
        if name in along:
            if is_leaf_variable(parts, name) and not np.can_cast(
                numpy_dtype_for(variable.dtype), old.dtype, "same_kind"
            ):
                raise mismatch(f"{name!r} is {variable.dtype}, and there {old.dtype}")
        elif not (is_leaf_variable(parts, name) or old.equals(variable.transpose(*old.dims))):
            raise mismatch(f"the labels of {name!r} differ from the stored ones")
    if dim in stored.indexes and stored.indexes[dim].is_unique:
        for label in stored.indexes[dim].intersection(dataset.indexes[dim])[:1]:
            raise mismatch(f"the store has the label {label} already")


def _appended(dataset: xr.Dataset, store: Store, dim: Hashable) -> _Plan:
    group = zarr.open_group(store)
    is_consolidated = group.metadata.consolidated_metadata is not None
    stored = xr.open_zarr(store, chunks=None, consolidated=is_consolidated)
    if dim not in stored.dims:
        raise XjaxError(f"The store has no dim {dim!r}. {suggestion(dim, stored.dims)}")
    dataset = in_order_of(stored.drop_indexes([dim], errors="ignore"), dataset)
    _check_fits(dataset, stored, dim)
    arrays, targets = dict(group.arrays()), []
    for name, old in stored.variables.items():
        if dim in old.dims:
            shape = tuple(n + dataset.sizes[dim] * (x == dim) for x, n in old.sizes.items())
            array = _unlisted(arrays[str(name)], store, shape)
            targets.append(
                _Target(dataset.variables[name].transpose(*old.dims), array, old.encoding)
            )

    def commit() -> None:
        for target in targets:
            arrays[target.array.path].resize(target.array.shape)
        if is_consolidated:  # xarray goes by this copy of the shapes, so all grow at once
            zarr.consolidate_metadata(store)

    return _Plan(targets, commit)


def _opened(store: Store | str | os.PathLike[str]) -> Store:
    if isinstance(store, Store):
        return store
    return FsspecStore.from_url(str(store)) if "://" in str(store) else LocalStore(os.fspath(store))


def write(
    dataset: xr.Dataset,
    store: Store | str | os.PathLike[str],
    append_dim: Hashable | None,
    overwrites: bool,
) -> None:
    """All the steps of `xjax.io.to_zarr`."""
    arrays = [x for x in map(data_of, dataset.variables.values()) if is_jax(x)]
    if any(map(is_tracer, arrays)):
        raise untraceable(_OPERATION, "a traced array has no values yet", "Call it on the result.")
    if append_dim is not None and append_dim not in dataset.dims:
        raise XjaxError(f"There is no dim {append_dim!r}. {suggestion(append_dim, dataset.dims)}")
    me, store = jax.process_index(), _opened(store)
    team = team_of(device for x in arrays for device in x.sharding.device_set) or (me,)
    texts = exchange(_OPERATION, team, json.dumps(summary(dataset) if team[1:] else {}))
    check_summaries(
        _OPERATION, {k: json.loads(v) for k, v in texts.items()}, "Give all the same labels."
    )

    with together(_OPERATION, team):
        exists = any(sync(store.exists(key)) for key in _ROOT_KEYS)
        if exists and append_dim is None and not overwrites:
            raise FileExistsError(
                f'{store} exists.\nPass mode="w" to replace it, or append_dim= to add to it.'
            )
        appends = exists and append_dim is not None
        targets, commit = _appended(dataset, store, append_dim) if appends else _new(dataset, store)
    with together(_OPERATION, team, _LONGEST_WRITE_SECONDS):
        for key in (*_ROOT_KEYS, "") if exists and overwrites and me == team[0] else ():
            sync(store.delete(key) if key else store.delete_dir(key))
    for writers in [(x,) for x in team] if any(x.shares_chunks() for x in targets) else [team]:
        with together(_OPERATION, team, _LONGEST_WRITE_SECONDS):
            for target in targets if me in writers else ():
                target.write(me == team[0])
    with together(_OPERATION, team):
        if me == team[0]:
            commit()
