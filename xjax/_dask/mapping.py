"""Lazy objects whose chunks are the results of a function on each block."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

import dask
import dask.array
import numpy as np
import xarray as xr
from dask.delayed import Delayed

from xjax._base.errors import XjaxError
from xjax._base.types import Dims, PyTree
from xjax._boundary.flat import Key, Label
from xjax._dask import trial
from xjax._dask.cutting import Cutting
from xjax._dask.job import Job, as_node, for_each_block, unique_name, with_layer
from xjax._dask.results import Result, result_of, unlike
from xjax._dask.trial import Seams
from xjax._jax.arrays import zeros
from xjax._xarray.parts import new_variable

Block = tuple[int, ...]


class _Plan:
    """The labels and the chunks of the whole result, from tracing and with no data read.

    A label depends only on where the block is along the label's own dims. So only the blocks along
    each edge of the grid are traced, and more only for coords that span several cut dims.
    """

    def __init__(self, job: Job) -> None:
        self._job, self._dims = job, list(job.cuts)
        self.at = functools.cache(self._traced)
        self.first = self.at((0,) * len(self._dims))
        trial.check_reductions(job, self.first)
        for dim in trial.dims_with_seams(job):
            left, right, *others = self._along(dim)
            with job.naming(both := trial.first_seam(job, dim)[2]):
                union = result_of(job, both, None)
            trial.check_labels(job, dim, left, right, union)
            if finding := next(
                filter(None, (unlike(left, x.variables, [dim]) for x in others)), None
            ):
                raise trial.seam_error(job, dim, f"in two blocks {finding}")

    def _traced(self, block: Block) -> Result:
        with self._job.naming(region := self._job.region(block)):
            return result_of(self._job, region, None)

    def _moved(self, block: Block, dim: Hashable) -> list[Block]:
        axis = self._dims.index(dim)
        return [(*block[:axis], i, *block[axis + 1 :]) for i in range(self._job.cuts[dim].blocks)]

    def _along(self, dim: Hashable) -> list[Result]:
        return list(map(self.at, self._moved((0,) * len(self._dims), dim)))

    def chunks(self, key: Key) -> tuple[tuple[int, ...], ...]:
        """The sizes of a variable's blocks."""
        return tuple(
            tuple(x.variables[key].sizes[dim] for x in self._along(dim))
            if dim in self._dims
            else (n,)
            for dim, n in self.first.variables[key].sizes.items()
        )

    def _joined(self, key: Key, dims: Sequence[Hashable], block: Block) -> xr.Variable:
        if not dims:
            return self.at(block).variables[key].to_base_variable()
        pieces = [self._joined(key, dims[1:], each) for each in self._moved(block, dims[0])]
        return xr.Variable.concat(pieces, dims[0])

    def _index(self, key: Key, dim: Hashable) -> xr.Index:
        pieces = [result.objects[key[0]].indexes[key[1]] for result in self._along(dim)]
        whole, given = type(pieces[0]).concat(pieces, dim), self._job.labels(dim)
        was_unique = key[1] == dim and given is not None and given.to_index().is_unique
        repeats = [
            len(x) - len(x.unique()) for x in (y.to_pandas_index() for y in (whole, *pieces))
        ]
        if was_unique and repeats[0] > sum(repeats[1:]):
            finding = "two blocks give the same label, as when a period of resample is split"
            raise trial.seam_error(self._job, dim, finding)
        return whole

    def labels(self) -> dict[Key, Label]:
        """The variables of the whole result that are not computed."""
        labels, done = {}, dict[int, xr.Index]()
        for key, variable in self.first.variables.items():
            cut, name = [dim for dim in variable.dims if dim in self._dims], key[1]
            index = self.first.objects[key[0]].indexes.get(name)
            if cut and index is not None:
                own = id(index)  # the levels of a MultiIndex share one index
                index = done[own] = done.get(own) or self._index(key, cut[0])
                labels[key] = Label(index.create_variables({name: variable})[name], index)
            elif key not in self.first.computed:
                whole = self._joined(key, cut, (0,) * len(self._dims)) if cut else variable
                labels[key] = Label(whole, index)
        return labels


class _Expected(NamedTuple):
    """What has been planned for one variable of the result."""

    dims: Dims
    dtype: np.dtype
    # Along each of its dims, where the blocks start, and then the size.
    edges: Sequence[np.ndarray]
    # All its values, unless it is computed.
    labels: xr.Variable | None

    def in_block(self, block: Mapping[Hashable, int]) -> xr.Variable:
        spans = (x[block.get(d, 0) :][:2] for d, x in zip(self.dims, self.edges, strict=True))
        cells = tuple(slice(*span.tolist()) for span in spans)
        if self.labels is None:
            return new_variable(
                self.dims, zeros(tuple(x.stop - x.start for x in cells), self.dtype)
            )
        return self.labels[cells]


@dataclasses.dataclass(frozen=True)
class _Task:
    """Gives the computed arrays of a block, which must have the labels that were planned for it."""

    job: Job
    expected: Mapping[Key, _Expected]
    computed: Sequence[Key]
    # The dims of each streamed variable of the arguments.
    all_dims: Sequence[Dims]
    seams: Seams | None = None

    def with_seams(self, *blocks: Sequence[np.ndarray]) -> "_Task":
        return dataclasses.replace(self, seams=Seams(self.job, self.all_dims, blocks))

    def __call__(self, block: Block, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        assert self.seams is not None
        self.seams.check()
        at = dict(zip(self.job.cuts, block, strict=True))
        with self.job.naming(region := self.job.region(block)):
            result = result_of(self.job, region, arrays)
            if finding := unlike(result, {k: x.in_block(at) for k, x in self.expected.items()}):
                raise XjaxError(
                    f"This block's result is not what tracing had shown: {finding}.\nThe function "
                    "must treat all blocks alike, and the workers need JAX's settings, such as "
                    "JAX_ENABLE_X64, to be those of this process."
                )
        return [result.variables[key].data for key in self.computed]


def _with_seams(task: _Task, cutting: Cutting) -> Delayed:
    """The node of the task, once it has the data at the first seams."""
    node, arrays = as_node("arguments", task), [array for _, array in cutting.arrays]
    blocks = [
        [(array.name, *(int(dim == moved) for dim in dims)) for dims, array in cutting.arrays]
        for moved in (object(), *trial.dims_with_seams(task.job))
    ]
    return as_node("first-seams", (_Task.with_seams, node.key, *blocks), [node, *arrays])


def _lazy(results: dask.array.Array, plan: _Plan, job: Job, position: int) -> dask.array.Array:
    """The array of one computed variable. Along a cut dim that it lacks, all blocks agree."""
    key = list(plan.first.computed)[position]
    variable, chunks, name = plan.first.variables[key], plan.chunks(key), unique_name("take")
    graph: dict[Hashable, object] = {}
    for chunk in np.ndindex(*map(len, chunks)):
        at = dict(zip(variable.dims, chunk, strict=True))
        block = results.name, *(at.get(dim, 0) for dim in job.cuts)
        graph[name, *chunk] = operator.getitem, block, position
    layers = with_layer(name, graph, [results])
    return dask.array.Array(
        layers, name, chunks, meta=np.empty((0,) * variable.ndim, variable.dtype)
    )


def map_over(f: Callable[..., PyTree], args: Sequence[PyTree], cutting: Cutting) -> PyTree:
    """The lazy result of `f` on all the blocks."""
    job = Job(f, args, cutting)
    plan = _Plan(job)
    first = plan.first
    labels, expected = plan.labels(), {}
    for key, variable in first.variables.items():
        edges = [np.cumsum([0, *sizes]) for sizes in plan.chunks(key)]
        values = labels[key].variable.copy(deep=False) if key in labels else None
        expected[key] = _Expected(variable.dims, variable.dtype, edges, values)
    task = _Task(job, expected, list(first.computed), [dims for dims, _ in cutting.arrays])
    results = for_each_block(_with_seams(task, cutting), cutting, job.program.name)
    for position, key in enumerate(first.computed):
        like = first.variables[key]
        labels[key] = Label.holding(like, like.dims, _lazy(results, plan, job, position))
    return first.build(changes=labels)
