"""Arrays, DataArrays and Datasets as JSON and protobuf; and sharded ones in Zarr.

JSON and protobuf are exact, and no code is run on reading them.
Numeric data comes back as JAX arrays, unless JAX lacks its dtype (64 bits, without x64); then
it stays NumPy. Bad input raises a ValueError that says where. The readers check three limits
before they allocate: `max_bytes` on the input and on its arrays, `max_depth` on nesting, and
`max_expansion` on the size of the arrays relative to the input.
"""

import os
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np
import xarray as xr

from xjax._base.errors import XjaxError, import_extra, suggestion, unsupported
from xjax._base.types import Labelled, PyTree, Values
from xjax._formats import json_format, protobuf_format
from xjax._formats.reading import MAX_BYTES, MAX_DEPTH, MAX_EXPANSION, Budget, located
from xjax._xarray.features import is_at_least

if TYPE_CHECKING:
    from zarr.abc.store import Store

    from xjax._zarr.fitting import Region
    from xjax._zarr.plans import Encodings

__all__ = ["from_json", "from_protobuf", "to_json", "to_protobuf", "to_zarr"]


class _Message(Protocol):
    def SerializeToString(self) -> bytes: ...


def to_json(obj: Labelled | Values | np.generic) -> str:
    """Strict JSON for an array, Variable, DataArray or Dataset.

    Args:
        obj: What to write. Its `encoding` is not kept.

    Returns:
        The text, which `from_json` reads back exactly.

    Examples:
        >>> to_json(np.array([1.5, np.nan], "float32"))
        '{"xjax":1,"kind":"array","dtype":"float32","shape":[2],"data":[1.5,"NaN"]}'
    """
    orjson, tree = json_format.orjson(), json_format.to_tree(obj)
    with located(""):
        return str(orjson.dumps(tree), "utf-8")


def from_json(
    text: str | bytes | Mapping[str, Any] | list[Any],
    *,
    max_bytes: int = MAX_BYTES,
    max_depth: int = MAX_DEPTH,
    max_expansion: int = MAX_EXPANSION,
) -> PyTree:
    """Read what `to_json` or xarray's `to_dict()` gave, or nested lists of numbers.

    Args:
        text: Text, or bytes in UTF-8, UTF-16 or UTF-32. A dict or list is taken as parsed JSON.
        max_bytes: The limit on the input, and on all its arrays together.
        max_depth: The limit on nesting.
        max_expansion: The limit on the arrays' bytes for each byte of input.

    Returns:
        The array, Variable, DataArray or Dataset.

    Examples:
        >>> from_json('{"dims": ["x"], "data": [1, 2], "name": "t"}').sizes
        Frozen({'x': 2})
    """
    limits = max_bytes, max_depth, max_expansion
    if isinstance(text, Mapping | list):
        return json_format.from_tree(text, Budget(None, *limits), from_text=False)
    if not isinstance(text, str | bytes | bytearray | memoryview):
        raise TypeError(
            f"from_json takes text or bytes, not a {type(text).__name__}. For a file, use "
            "path.read_bytes()."
        )
    budget = Budget(len(text) if isinstance(text, str) else memoryview(text).nbytes, *limits)
    tree = json_format.parse(text if isinstance(text, str) else bytes(text), budget)
    return json_format.from_tree(tree, budget, from_text=True)


def to_protobuf(obj: Labelled | Values | np.generic) -> bytes:
    """The serialised `xjax.Object` message for an array, Variable, DataArray or Dataset.

    Args:
        obj: What to write, in less than 2 GiB. Its `encoding` is not kept.

    Returns:
        The bytes. For a bare array they are also a serialised docarray `NdArrayProto`.

    Examples:
        >>> len(to_protobuf(np.zeros(100, "float32")))
        414
    """
    return protobuf_format.write(obj)


def from_protobuf(
    data: bytes | bytearray | memoryview | _Message,
    *,
    max_bytes: int = MAX_BYTES,
    max_depth: int = MAX_DEPTH,
    max_expansion: int = MAX_EXPANSION,
) -> PyTree:
    """Read what `to_protobuf` gave, or a docarray `NdArrayProto`.

    Args:
        data: The bytes, or the message.
        max_bytes: The limit on the input, and on all its arrays together.
        max_depth: The limit on nesting.
        max_expansion: The limit on the arrays' bytes for each byte of input.

    Returns:
        The array, Variable, DataArray or Dataset.

    Examples:
        >>> from_protobuf(to_protobuf(np.ones(2, "float32")))
        Array([1., 1.], dtype=float32)
    """
    data = data.SerializeToString() if hasattr(data, "SerializeToString") else data
    if not isinstance(data, bytes | bytearray | memoryview):
        raise TypeError(f"from_protobuf takes bytes or a message, not a {type(data).__name__}.")
    return protobuf_format.read(
        bytes(data), Budget(memoryview(data).nbytes, max_bytes, max_depth, max_expansion)
    )


def to_zarr(
    obj: xr.DataArray | xr.Dataset,
    store: "Store | str | os.PathLike[str]",
    *,
    append_dim: Hashable | None = None,
    mode: Literal["w", "w-", "a", "r+"] | None = None,
    region: "Region | None" = None,
    encoding: "Encodings | None" = None,
    zarr_format: Literal[2, 3] | None = None,
    storage_options: dict[str, object] | None = None,
) -> None:
    """Write to a Zarr store with no gather: each process writes the shards that it holds.

    All the processes that hold the data must make the call. What it writes becomes visible only
    when all are done, so after a write that was cut short the same call can be made again. Values
    that would not read back as given are refused, and so is a write that meets another.

    Args:
        obj: What to write.
        store: A path or a URL that all the processes can reach, or one of Zarr's stores.
        append_dim: The dim along which to add to the store, if that exists. Other dims are matched
            by label. Variables without this dim, and attrs, stay as they were first written.
        mode: "w" replaces a store that exists, once the new one is complete. By default that is an
            error, unless appending.
        region: As in xarray: a slice or "auto" for some dims, or "auto" for all. Those cells of the
            store are written in place. Writers of different chunks may run side by side.
        encoding: As in xarray, for a new store. It takes the place of a variable's own `encoding`.
            If neither gives `chunks`, a chunk is a shard, or a part of one.
        zarr_format: That of a new store.
        storage_options: What fsspec needs to open a URL.

    Returns:
        Nothing, once all the processes have written.

    Examples:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as path:
        ...     for day in 1, 2:
        ...         to_zarr(xr.DataArray([0.5], {"day": [day]}, name="t"), path, append_dim="day")
        ...     xr.open_zarr(path).day.values
        array([1, 2])
    """
    if region is not None and (append_dim is not None or encoding):
        raise ValueError(
            "region writes to a store as it is, so it takes no append_dim or encoding."
        )
    modes = ("a", "r+") if region is not None else ("w", "w-") if append_dim is None else ("a",)
    if mode not in (None, *modes):
        raise ValueError(f"With these options mode must be one of {modes}, and not {mode!r}.")
    if not isinstance(obj, xr.DataArray | xr.Dataset):
        raise TypeError(f"to_zarr takes a DataArray or a Dataset, not a {type(obj).__name__}.")
    if isinstance(obj, xr.DataArray):
        # This is the name by which `xr.open_dataarray` knows an array that has none.
        obj = obj.to_dataset(name="__xarray_dataarray_variable__" if obj.name is None else obj.name)
    if append_dim is not None and append_dim not in obj.dims:
        raise XjaxError(f"There is no dim {append_dim!r}. {suggestion(append_dim, obj.dims)}")
    import_extra("zarr.abc.store", extra="zarr", package="zarr>=3.1")
    import_extra("dask.array", extra="zarr", package="dask[array]")
    if not is_at_least("2025.6"):
        raise unsupported("xjax.io.to_zarr", "it needs xarray 2025.6", "Upgrade xarray.")
    from xjax._zarr.writing import Writer, opened

    writer = Writer(obj, opened(store, storage_options))
    if region is None:
        writer.whole_or_not_at_all(append_dim, mode == "w", encoding or {}, zarr_format)
    else:
        writer.in_region(region)
