"""One object of the parts that several processes hold, for `shard(local=True)`."""

import itertools
import json
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import cast

import jax
import xarray as xr
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from xjax._base.errors import XjaxError
from xjax._base.types import Labelled, PyTree, as_names
from xjax._boundary.compare import summary
from xjax._boundary.labels import Labels, split
from xjax._boundary.objects import is_xarray, take_objects
from xjax._boundary.variables import is_leaf_variable
from xjax._formats.export import labels_from_bytes, labels_to_bytes
from xjax._mesh.messages import Device, exchange, team_of, together
from xjax._sharding.agreement import check_summaries
from xjax._transforms.shard_map import Partition
from xjax._xarray.parts import Parts, assemble, disassemble

JOINING = "xjax.shard(local=True)"


class Shares:
    """Which blocks of each cut dim each process holds. Its part is those, in order."""

    def __init__(self, mesh: Mesh, partition: Partition) -> None:
        self.team = team_of(mesh.devices.flat)
        self.counts: dict[Hashable, int] = {}
        self._held: dict[Hashable, dict[int, list[int]]] = {}
        for dim, axes in partition.items():
            count = math.prod(mesh.shape[axis] for axis in as_names(axes or ()))
            blocks = NamedSharding(mesh, PartitionSpec(axes)).devices_indices_map((count,))
            owners: list[tuple[Device, int]] = [(d, x.start or 0) for d, (x,) in blocks.items()]
            held = {
                process: sorted({block for d, block in owners if d.process_index == process})
                for process in self.team
            }
            if len(set(map(len, held.values()))) > 1:
                raise XjaxError(
                    f"{JOINING} needs each process to hold as many blocks of {dim!r} as the "
                    f"others, but they hold {held}.\nOrder the mesh's devices by process."
                )
            if len(held[jax.process_index()]) < count:
                self.counts[dim], self._held[dim] = count, held

    def own_count(self, dim: Hashable) -> int:
        """How many blocks of a joined dim each process holds."""
        return len(self._held[dim][self.team[0]])

    def whole_size(self, dim: Hashable, size: int) -> int:
        """That of a dim whose parts have `size` cells."""
        return size // self.own_count(dim) * self.counts[dim] if dim in self.counts else size

    def in_part(self, dim: Hashable, cells: slice, size: int, process: int) -> slice:
        """Where some blocks of the whole are in a process's part, which has `size` cells."""
        if dim not in self.counts or not size:
            return cells
        length = size // self.own_count(dim)
        start = self._held[dim][process].index(cells.start // length) * length
        return slice(start, start + cells.stop - cells.start)

    def joined(self, parts: Mapping[int, xr.Dataset], dims: Sequence[Hashable]) -> xr.Dataset:
        """The labels of the whole. Processes that hold the same blocks must agree on them."""
        first, *others = parts.values()
        if not dims:
            if not all(map(first.equals, others)):
                raise XjaxError(
                    f"{JOINING}: the processes {list(parts)} hold copies of the same block, but "
                    f"their labels of {list(first.variables)} differ.\nGive them the same part."
                )
            return first
        dim, pieces = dims[0], []
        size, held = first.sizes[dim], self._held[dim]
        length = size // self.own_count(dim)
        runs = itertools.groupby(
            range(self.counts[dim]), lambda i: [x for x in parts if i in held[x]]
        )
        for holders, run in runs:
            blocks = list(run)
            cells = slice(blocks[0] * length, (blocks[-1] + 1) * length)
            own = {x: parts[x].isel({dim: self.in_part(dim, cells, size, x)}) for x in holders}
            pieces.append(self.joined(own, dims[1:]))
        return xr.concat(
            pieces, dim, data_vars="minimal", coords="minimal", compat="equals", join="exact"
        )


def _along(obj: Labelled, dims: Mapping[Hashable, int]) -> xr.Dataset:
    """The labels of an object that lie along some dims, all as coords."""
    parts = disassemble(obj)
    variables = {
        name: variable
        for name, variable in parts.variables.items()
        if not (is_leaf_variable(parts, name) or dims.keys().isdisjoint(variable.dims))
    }
    if not all(isinstance(name, str) for name in variables):
        raise XjaxError(
            f"{JOINING} joins text and dates by name, and {list(variables)} has one that is not "
            "text.\nPut them in a Dataset, under names that are."
        )
    indexes = {name: index for name, index in parts.indexes.items() if name in variables}
    return cast(
        xr.Dataset, assemble(Parts(xr.Dataset, None, None, variables, set(variables), indexes))
    )


def _read(text: str) -> xr.Dataset:
    return cast(xr.Dataset, cast(Labels, labels_from_bytes(text.encode())).build([]))


def joined_labels(tree: PyTree, shares: Shares) -> list[Parts]:
    """For each xarray object of a tree, its labels along the joined dims in all the processes."""
    with together(JOINING, shares.team):
        own = [_along(item, shares.counts) for item in take_objects(tree)[0] if is_xarray(item)]
        written = [labels_to_bytes(split(disassemble(each))[1]).decode() for each in own]
        text = json.dumps([summary(tree, shares.counts, with_data=True), written])
    messages = {k: json.loads(v) for k, v in exchange(JOINING, shares.team, text).items()}
    check_summaries(
        JOINING,
        {process: message[0] for process, message in messages.items()},
        f"The parts must have the same sizes, and may differ only along {list(shares.counts)}. To "
        "join a plain array, put it in a DataArray.",
    )
    return [
        disassemble(
            shares.joined(
                {process: _read(message[1][i]) for process, message in messages.items()},
                [dim for dim in shares.counts if mine.sizes.get(dim)],
            )
        )
        for i, mine in enumerate(own)
    ]
