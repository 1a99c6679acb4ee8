"""Labels that differ between the slices or shards which one traced function stands for.

`vmap`, `scan` and `shard_map` trace one block of their arguments. A coord that differs from block
to block, such as `valid_time(batch, lead)`, gets stand-ins there. One stand-in is one position in
every block, so two are equal only if they are so in all the blocks.
"""

from collections.abc import Callable, Hashable, Mapping

import numpy as np
import xarray as xr

from xjax._dynamic.origins import Origins, Source, holding
from xjax._dynamic.stand_ins import LabelTrace
from xjax._pytree.frozen import freeze_array


class BlockLabels:
    """Cuts static variables into blocks. A stand-in stands for one position in every block.

    `counts` gives the number of blocks along each dim that is cut. With `squeeze`, each block
    is one cell thick and those dims are not seen inside.
    """

    def __init__(
        self, counts: Mapping[Hashable, int], explain: Callable[[Hashable], str], *, squeeze: bool
    ) -> None:
        self.counts, self.squeeze = counts, squeeze
        self.trace = LabelTrace(explain, ordered=False)
        self._sources: list[Source] = []
        # For each source, its flat positions, with an axis for each cut dim and one for the rest.
        self._tables: list[np.ndarray] = []

    def hide(
        self, name: Hashable, variable: xr.Variable, index: xr.Index | None
    ) -> tuple[xr.Variable, xr.Index | None]:
        """The variable of stand-ins that a block sees, and its index."""
        source, table = Source.of(variable, index), np.arange(variable.size).reshape(variable.shape)
        for dim in reversed(list(self.counts)):
            axis = (
                table.ndim - variable.ndim + variable.dims.index(dim)
                if dim in variable.dims
                else None
            )
            table = (
                table[None] if axis is None else np.stack(np.split(table, self.counts[dim], axis))
            )
        cut = len(self.counts)
        sizes = dict(zip(variable.dims, table.shape[cut:], strict=True))
        sizes = {d: n for d, n in sizes.items() if not (self.squeeze and d in self.counts)}
        table = table.reshape(*table.shape[:cut], -1)
        self._sources.append(source)
        self._tables.append(table)
        stand_ins = self.trace.issue(
            name, tuple(sizes.values()), lambda at: freeze_array(source.flat()[table[..., at]])
        )
        static = holding(stand_ins, name, tuple(sizes), index is not None)
        return static.variable(tuple(sizes), variable.attrs), static.xindex

    def reveal(
        self, name: Hashable, variable: xr.Variable, indexed: bool
    ) -> tuple[xr.Variable, xr.Index | None] | None:
        """The whole variable, and its index, from the stand-ins of a block.

        There is none if the labels differ along a cut dim that the variable has lost.
        """
        origins = Origins.of(variable.values, self.trace)
        blocks = np.broadcast_shapes(*(self._tables[slot].shape[:-1] for slot in origins.used))
        positions = np.zeros(blocks + variable.shape, int)
        for slot in origins.used:
            mine = origins.slots == slot
            positions[..., mine] = self._tables[slot][..., origins.positions[mine]]
        if not self.squeeze and any(
            n > 1 and d not in variable.dims for d, n in zip(self.counts, blocks, strict=True)
        ):
            return None

        def joined(array: np.ndarray) -> np.ndarray:
            array = np.broadcast_to(array, positions.shape)
            for dim, count in {} if self.squeeze else self.counts.items():
                pieces = np.broadcast_to(array, (count, *array.shape[1:]))
                has_dim = dim in variable.dims
                array = (
                    np.concatenate(pieces, variable.dims.index(dim) - variable.ndim)
                    if has_dim
                    else array[0]
                )
            return array

        dims = (*self.counts, *variable.dims) if self.squeeze else variable.dims
        whole = Origins(*map(joined, (origins.slots, positions, origins.fixed)))
        static = whole.look_up(self._sources, name, dims, indexed and len(dims) == 1)
        return static.variable(dims, variable.attrs), static.xindex
