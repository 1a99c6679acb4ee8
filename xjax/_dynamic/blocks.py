"""Labels that differ between the slices or shards which one traced function stands for."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from xjax._dynamic.origins import Origins, Source, as_variable
from xjax._dynamic.stand_ins import LabelTrace
from xjax._pytree.frozen import freeze_array
from xjax._pytree.statics import to_variable


class BlockLabels:
    """Cuts static variables into blocks. A token stands for one position in every block.

    `counts` gives the number of blocks along each dim that is cut. With `squeeze`, each block
    is one cell thick and those dims are not seen inside.
    """

    def __init__(
        self, counts: Mapping[Hashable, int], explain: Callable[[Hashable], str], *, squeeze: bool
    ) -> None:
        self.counts, self.squeeze = counts, squeeze
        self.ledger = LabelTrace(explain, ordered=False)
        self._sources: list[Source] = []
        # For each source, its flat positions, with an axis for each cut dim and one for the rest.
        self._tables: list[np.ndarray] = []

    def hide(self, name: Hashable, variable: xr.Variable, index: Any) -> tuple[xr.Variable, Any]:
        """The variable of tokens that a block sees, and its index."""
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
        tokens = self.ledger.issue(
            name, tuple(sizes.values()), lambda at: freeze_array(source.flat()[table[..., at]])
        )
        rebuilt = as_variable(name, tuple(sizes), tokens, index is not None)
        return to_variable(rebuilt, tuple(sizes), variable.attrs), rebuilt.xindex

    def reveal(
        self, name: Hashable, variable: xr.Variable, indexed: bool
    ) -> tuple[xr.Variable, Any] | None:
        """The whole variable, and its index, from the tokens of a block.

        There is none if the labels differ along a cut dim that the variable has lost.
        """
        recipe = Origins.of(variable.values, self.ledger)
        blocks = np.broadcast_shapes(*(self._tables[slot].shape[:-1] for slot in recipe.used))
        positions = np.zeros(blocks + variable.shape, int)
        for slot in recipe.used:
            mine = recipe.slots == slot
            positions[..., mine] = self._tables[slot][..., recipe.positions[mine]]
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
        whole = Origins(*map(joined, (recipe.slots, positions, recipe.fixed)))
        rebuilt = whole.variable(name, dims, self._sources, indexed and len(dims) == 1)
        return to_variable(rebuilt, dims, variable.attrs), rebuilt.xindex
