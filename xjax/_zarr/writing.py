"""Writing to Zarr, each process its own shards. xarray encodes and writes each, as a region."""

import contextlib
import itertools
import json
import os
from collections.abc import Callable, Hashable, Iterator

import jax
import numpy as np
import xarray as xr
import zarr
from zarr.abc.store import Store
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore

from xjax._base.errors import XjaxError, untraceable
from xjax._base.types import PyTree
from xjax._boundary.compare import summary
from xjax._jax.arrays import is_jax, is_numeric, numpy_dtype_for, to_host
from xjax._jax.tracing import is_tracer
from xjax._mesh.messages import Team, exchange, team_of, together
from xjax._sharding.agreement import check_summaries
from xjax._xarray.parts import Parts, assemble, data_of
from xjax._zarr import claims, drafts, plans
from xjax._zarr.fitting import Region, check_reads_back
from xjax._zarr.plans import Encodings, Plan

_OPERATION = "xjax.io.to_zarr"
# JAX ends the job if a process dies, so this need only be longer than any write.
_LONGEST_WRITE_SECONDS = 24 * 3600


def opened(
    store: Store | str | os.PathLike[str], storage_options: dict[str, PyTree] | None
) -> Store:
    """Zarr's store for a path or a URL."""
    if isinstance(store, Store):
        return store
    if "://" in (text := os.fspath(store)) and not text.startswith("file://"):
        return FsspecStore.from_url(text, storage_options)
    return LocalStore(os.path.abspath(os.path.expanduser(text.removeprefix("file://"))))


def _pieces(variable: xr.Variable, is_leader: bool) -> Iterator[tuple[list[int], np.ndarray]]:
    """The corner and the values of each piece that this process writes."""
    data = data_of(variable)
    if is_jax(data) and (is_leader or not data.is_fully_addressable):
        for shard in (each for each in data.addressable_shards if not each.replica_id):
            yield [cells.start or 0 for cells in shard.index], to_host(shard.data)
    elif is_leader:  # of what all the processes hold
        all_sizes = variable.chunks or [(size,) for size in variable.shape]
        edges = (itertools.pairwise(itertools.accumulate(x, initial=0)) for x in all_sizes)
        for spans in itertools.product(*edges):
            yield [start for start, _ in spans], variable[tuple(slice(*x) for x in spans)].values


def _shares_chunks(plan: Plan) -> bool:
    """Whether two processes would have to write to one chunk."""
    arrays = dict(zarr.open_group(plan.draft).arrays())
    for name, variable in plan.left.items():
        if is_jax(data := data_of(variable)) and not data.is_fully_addressable:
            keys = data.sharding.devices_indices_map(data.shape).values()
            own = np.array([[cells.start or 0 for cells in key] for key in keys])
            starts = own + [plan.starts.get(dim, 0) for dim in variable.dims]
            if (
                (own > 0) & (starts % (arrays[str(name)].shards or arrays[str(name)].chunks) > 0)
            ).any():
                return True
    return False


def _drafted(plan: Plan, dataset: xr.Dataset, is_leader: bool, is_new: bool) -> Iterator[None]:
    """Write this process's pieces to the draft, and pause once each has been read back."""
    names = list(zarr.open_group(plan.draft).array_keys())
    for name, variable in plan.left.items():
        has_dates = not is_numeric(variable.dtype)
        for corner, values in _pieces(variable, is_leader) if variable.size else ():
            values = values.astype(numpy_dtype_for(values.dtype), copy=False)
            starts = np.add(corner, [plan.starts.get(dim, 0) for dim in variable.dims]).tolist()
            cells = map(slice, starts, np.add(starts, values.shape).tolist())
            region = dict(zip(variable.dims, cells, strict=True))
            # It has no index, since xarray would leave the labels of one out.
            held = {name: xr.Variable(variable.dims, values)}
            piece: PyTree = assemble(Parts(xr.Dataset, None, None, held, held.keys() & region, {}))
            try:
                piece.to_zarr(plan.draft, mode="r+", region=region, consolidated=False)
            except (TypeError, ValueError, OverflowError) as error:
                raise XjaxError(f"The store cannot hold the new {name!r}: {error}") from error
            if not is_new or values.dtype != zarr.open_array(plan.draft, path=str(name)).dtype:
                stored = xr.open_zarr(
                    plan.draft,
                    chunks=None,
                    consolidated=False,
                    # Bounds take their units from another variable.
                    drop_variables=[] if has_dates else [x for x in names if x != name],
                    decode_times=has_dates,
                    decode_timedelta=has_dates,
                ).variables[name]
                is_label = name in dataset.coords
                check_reads_back(name, values, stored[region], is_label=is_label, is_new=is_new)
            yield


def _check_one_disk(store: Store, team: Team, token: str) -> None:
    """Raise unless each process sees a file that the first has put in the store."""
    key, is_leader = f"{claims.KEY}-{token}", jax.process_index() == team[0]
    try:
        with together(_OPERATION, team):
            if is_leader:
                sync(store.set(key, drafts.as_buffer(token)))
        with together(_OPERATION, team):
            if drafts.read_text(store, key) is None:
                raise XjaxError(
                    f"{store} is not the same place in all the processes, so each would have only "
                    "a part of the data.\nWrite to a shared disk or a bucket, or gather the data "
                    "with xjax.to_numpy."
                )
    finally:
        if is_leader:
            sync(store.delete(key))


class Writer:
    """One call of `xjax.io.to_zarr`, in all the processes that hold the data."""

    def __init__(self, dataset: xr.Dataset, store: Store) -> None:
        arrays = [x for x in map(data_of, dataset.variables.values()) if is_jax(x)]
        if any(map(is_tracer, arrays)):
            cause = "a traced array has no values yet"
            raise untraceable(_OPERATION, cause, "Call it on the result.")
        self._dataset, self._store, self._me = dataset, store, jax.process_index()
        team = team_of(device for x in arrays for device in x.sharding.device_set) or (self._me,)
        self._team, self._is_leader = team, self._me == team[0]
        own = json.dumps([claims.new_token(), summary(dataset) if team[1:] else {}])
        messages = {k: json.loads(text) for k, text in exchange(_OPERATION, team, own).items()}
        summaries = {process: message[1] for process, message in messages.items()}
        check_summaries(_OPERATION, summaries, "Give all the same labels.")
        self._token = messages[team[0]][0]
        if team[1:]:
            _check_one_disk(store, team, self._token)

    def _step(self) -> contextlib.AbstractContextManager[None]:
        return together(_OPERATION, self._team, _LONGEST_WRITE_SECONDS)

    def _write_pieces(self, plan: Plan, after_each: Callable[[], None], is_new: bool) -> None:
        for writers in [(x,) for x in self._team] if _shares_chunks(plan) else [self._team]:
            with self._step():
                if self._me in writers:
                    for _ in _drafted(plan, self._dataset, self._is_leader, is_new):
                        after_each()

    def in_region(self, region: Region) -> None:
        """Write in place. All the pieces are tried first, so that a refusal changes nothing."""
        with self._step():
            plan = plans.addition(self._dataset, self._store, None, region)
        self._write_pieces(plan, plan.draft.discard, is_new=False)
        self._write_pieces(plan, plan.draft.flush, is_new=False)

    def whole_or_not_at_all(
        self, dim: Hashable | None, replaces: bool, encoding: Encodings, version: int | None
    ) -> None:
        """Write a new store, or append along `dim` to one that exists."""
        with contextlib.ExitStack() as stack:
            with self._step():
                if self._is_leader:
                    stack.enter_context(claims.claimed(self._store, self._token))
                    if (replaces or dim is not None) and drafts.roots_of(self._store):
                        drafts.consolidate(self._store)
            with self._step():
                roots = drafts.roots_of(self._store)
                is_new = not roots or dim is None
                if is_new and roots and not replaces:
                    fix = 'Pass mode="w" to replace it, or append_dim= to add to it.'
                    raise FileExistsError(f"{self._store} exists.\n{fix}")
                if is_new:
                    version = version or zarr.config.get("default_zarr_format")
                    plan = plans.new(self._dataset, self._store, bool(roots), encoding, version)
                else:
                    plan = plans.addition(self._dataset, self._store, dim, None)
            self._carry_out(plan, roots, is_new)

    def _carry_out(self, plan: Plan, roots: drafts.Metadata, is_new: bool) -> None:
        store = self._store

        def flush() -> None:
            # A writer that is not xjax makes no claim, but it changes the root.
            if not claims.is_held(store, self._token) or drafts.roots_of(store) != roots:
                raise claims.other_writer(store)
            plan.draft.flush()

        with self._step():
            if self._is_leader and is_new:
                drafts.clear_the_way(store, plan.metadata)
                flush()
        plan.draft.discard()
        plan.draft.reads_store = True
        self._write_pieces(plan, flush, is_new)
        with self._step():
            if self._is_leader:
                flush()
                drafts.publish(store, plan.metadata)
                if is_new and roots:
                    drafts.delete_the_rest(store, plan.metadata, but=claims.KEY)
