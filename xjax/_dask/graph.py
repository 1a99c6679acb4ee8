"""The dask graph that runs a task on each block."""

import dataclasses
import uuid
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeAlias

import dask.array
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.layers import ArrayBlockwiseDep

from xjax._base.types import PyTree
from xjax._dask.cutting import Cutting
from xjax._dask.trial import Trial

Lazy: TypeAlias = dask.array.Array | Delayed
Block = tuple[int, ...]
# Takes the position of a block, and the array of each streamed variable there.
Task = Callable[[Block, Sequence[np.ndarray]], object]


class _Position(ArrayBlockwiseDep):
    """Gives each task of a layer the position of its block."""

    def __getitem__(self, block: tuple[int, ...]) -> tuple[int, ...]:
        return block


@dataclasses.dataclass(frozen=True)
class _Work:
    """What each block needs besides its data. It is not a container, which dask would look into."""

    task: Task
    trials: Sequence[Trial]

    def with_data(self, *pairs: Sequence[Sequence[np.ndarray]]) -> "_Work":
        return _Work(self.task, list(map(Trial.with_data, self.trials, pairs)))


def _run_block(work: _Work, block: Block, *nested: PyTree) -> object:
    for trial in work.trials:
        trial.run_once()
    arrays = []
    for array in nested:
        while isinstance(array, list):  # dask makes a list of each axis that is not cut
            (array,) = array
        arrays.append(array)
    return work.task(block, arrays)


def unique_name(title: str) -> str:
    """A key for a layer of the graph. The dashboard shows its title."""
    return f"{title}-{uuid.uuid4().hex}"


def with_layer(
    name: str, tasks: Mapping[Hashable, object], needs: Sequence[Lazy]
) -> HighLevelGraph:
    """The graph of some collections, with one more layer."""
    return HighLevelGraph.from_collections(name, tasks, needs)  # type: ignore[arg-type, unused-ignore]


def _as_node(title: str, computation: object, needs: Sequence[Lazy] = ()) -> Delayed:
    """A value or a task as one node of the graph, which goes once to each worker that needs it."""
    name = unique_name(title)
    return Delayed(name, with_layer(name, {name: computation}, needs))


def for_each_block(
    task: Task, trials: Sequence[Trial], cutting: Cutting, title: str
) -> dask.array.Array:
    """An array with one chunk for each block, which is what `task` gives for it."""
    arrays, node = cutting.arrays(), _as_node("arguments", _Work(task, trials))
    if trials:
        keys = [
            [[(x.name, *(at.get(dim, 0) for dim in dims)) for dims, x in arrays] for at in pair]
            for pair in (trial.blocks() for trial in trials)
        ]
        node = _as_node(
            "trials", (_Work.with_data, node.key, *keys), [node, *(x for _, x in arrays)]
        )
    axes = {dim: f"cut{i}" for i, dim in enumerate(cutting.cuts)}
    position = _Position(tuple((1,) * cut.blocks for cut in cutting.cuts.values()))
    operands: list[object] = [node, None, position, tuple(axes.values())]
    for i, (dims, array) in enumerate(arrays):
        operands += array, tuple(axes.get(dim, f"whole{i}_{k}") for k, dim in enumerate(dims))
    return dask.array.blockwise(
        _run_block,
        tuple(axes.values()),
        *operands,
        name=unique_name(title),
        adjust_chunks=dict.fromkeys(axes.values(), 1),
        align_arrays=False,
        meta=np.empty((0,) * len(axes), object),
    )
