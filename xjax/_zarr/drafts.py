"""A draft of a Zarr store, which xarray writes to and readers do not see.

A reader finds arrays by the copy of all their metadata at a store's root, and takes a missing chunk
for NaN. So chunks go to the store first, under keys to which no metadata leads yet, and the root is
written last. An append has new keys anyway. A store that replaces another spells its keys in the
other of Zarr's two ways, "t/0.0" for "t/c/0/0", so the old one is whole until that last write.
"""

import copy
import dataclasses
import re
from collections.abc import AsyncIterator, Callable, Iterable, Mapping

import zarr
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, Store
from zarr.buffer import default_buffer_prototype
from zarr.core.sync import collect_aiterator, sync
from zarr.storage import MemoryStore

# The text of each file of metadata, by its key.
Metadata = Mapping[str, str]

# In the order in which they are written. A reader takes the store to exist once it has either last.
_ROOT_KEYS = (".zattrs", ".zmetadata", ".zgroup", "zarr.json")
_METADATA_NAMES = (*_ROOT_KEYS, ".zarray")


def as_buffer(text: str) -> Buffer:
    """What a store takes for some text."""
    return default_buffer_prototype().buffer.from_bytes(text.encode())


def read_text(store: Store, key: str) -> str | None:
    """The text under a key, if there is any."""
    found = sync(store.get(key, default_buffer_prototype()))
    return None if found is None else found.to_bytes().decode()


def roots_of(store: Store) -> Metadata:
    """The files of metadata at a store's root. A store that does not exist has none."""
    texts = {key: read_text(store, key) for key in _ROOT_KEYS}
    exists = texts[".zgroup"] or texts["zarr.json"]
    return {key: text for key, text in texts.items() if text and exists}


def _is_metadata(key: str) -> bool:
    return key.rpartition("/")[2] in _METADATA_NAMES


class Draft(Store):
    """It has its own metadata, and holds the chunks that are written until `flush`."""

    supports_writes = supports_deletes = supports_listing = True

    def __init__(self, store: Store, metadata: Metadata, *, reads_store: bool = True) -> None:
        super().__init__()
        # A new store must not read what a write that was cut short has left under its keys.
        self.reads_store = reads_store
        self._store, self._files = store, {key: as_buffer(text) for key, text in metadata.items()}
        self._memory, self._deleted = MemoryStore(self._files), set[str]()

    def metadata(self) -> Metadata:
        """That which it has now."""
        return {key: x.to_bytes().decode() for key, x in self._files.items() if _is_metadata(key)}

    def discard(self) -> None:
        """Forget the chunks that it holds."""
        for key in [key for key in self._files if not _is_metadata(key)]:
            del self._files[key]
        self._deleted.clear()

    def flush(self) -> None:
        """Move the chunks that it holds to the store."""
        for key in self._deleted - self._files.keys():
            sync(self._store.delete(key))
        for key in (key for key in self._files if not _is_metadata(key)):
            sync(self._store.set(key, self._files[key]))
        self.discard()

    def _holder(self, key: str) -> Store:
        is_own = key in self._files or key in self._deleted or _is_metadata(key)
        return self._store if self.reads_store and not is_own else self._memory

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        return await self._holder(key).get(key, prototype, byte_range)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return [await self.get(key, prototype, cells) for key, cells in key_ranges]

    async def exists(self, key: str) -> bool:
        return await self._holder(key).exists(key)

    async def set(self, key: str, value: Buffer) -> None:
        self._files[key] = value

    async def delete(self, key: str) -> None:
        self._files.pop(key, None)
        self._deleted |= set() if _is_metadata(key) else {key}

    def list(self) -> AsyncIterator[str]:
        return self._memory.list()

    def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        return self._memory.list_prefix(prefix)

    def list_dir(self, prefix: str) -> AsyncIterator[str]:
        return self._memory.list_dir(prefix)

    def with_read_only(self, read_only: bool = False) -> "Draft":
        view = copy.copy(self)
        view._read_only = read_only
        return view

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Draft) and other._files is self._files


def metadata_of(store: Store) -> Metadata:
    """A store's metadata as a reader finds it. That at the root outranks each array's own."""
    group, texts = zarr.open_group(store, mode="r"), {}
    for path, node in ("", group), *group.members(max_depth=None):
        own = node.metadata
        if isinstance(node, zarr.Group):
            own = dataclasses.replace(own, consolidated_metadata=None)
        for name, file in own.to_buffer_dict(default_buffer_prototype()).items():
            texts[f"{path}/{name}".lstrip("/")] = file.to_bytes().decode()
    return texts


def publish(store: Store, metadata: Metadata) -> None:
    """Write metadata to a store. Readers see none of it until they see all."""
    draft = Draft(store, metadata)
    zarr.consolidate_metadata(draft)
    texts = draft.metadata()
    for key in (*(key for key in texts if key not in _ROOT_KEYS), *filter(texts.get, _ROOT_KEYS)):
        if read_text(store, key) != texts[key]:
            sync(store.set(key, as_buffer(texts[key])))


def consolidate(store: Store) -> None:
    """Give a store a copy of its metadata at the root, if it has none."""
    if zarr.open_group(store, mode="r").metadata.consolidated_metadata is None:
        publish(store, metadata_of(store))


def spells_keys_plainly(array: zarr.Array) -> bool:
    """Whether an array's chunks are like "0.0", and not like "c/0/0"."""
    return not array.metadata.encode_chunk_key((0,) * array.ndim).startswith("c")


def _test_for_chunks(store: Store, metadata: Metadata) -> Callable[[str], object]:
    """Whether a key is one to which this metadata could lead."""
    arrays = zarr.open_group(Draft(store, metadata), mode="r").arrays()
    numbers = {True: r"\d+([./]\d+)*", False: r"c([./]\d+)*"}
    patterns = (re.escape(f"{name}/") + numbers[spells_keys_plainly(x)] for name, x in arrays)
    return re.compile("|".join(patterns)).fullmatch


def clear_the_way(store: Store, metadata: Metadata) -> None:
    """Delete what a write that was cut short has left where a new store's chunks will go."""
    for key in filter(_test_for_chunks(store, metadata), collect_aiterator(store.list())):
        sync(store.delete(key))


def delete_the_rest(store: Store, metadata: Metadata, but: str) -> None:
    """Delete the old store, once the one with this metadata has been published."""
    kept = {*metadata, but, *[".zmetadata"] * (".zgroup" in metadata)}
    is_chunk = _test_for_chunks(store, metadata)
    keys = [x for x in collect_aiterator(store.list()) if not (x in kept or is_chunk(x))]
    # An old root is the first to go, since a reader might take it in place of the new one.
    for key in sorted(keys, key=lambda key: key not in _ROOT_KEYS):
        sync(store.delete(key))
