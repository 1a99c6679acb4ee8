"""Lazy objects whose chunks are the results of a function on each block."""

import functools
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence

import dask.array
import numpy as np
import pandas as pd
import xarray as xr

from xjax._base.types import PyTree
from xjax._boundary.flat import Key, Label
from xjax._dask import survey
from xjax._dask.cutting import Region, cut_up, first_cuts, taken
from xjax._dask.graph import Block, for_each_block, unique_name, with_layer
from xjax._dask.job import Job, Result, block_function
from xjax._dask.results import result_of
from xjax._dask.trial import Arrays, Trial, agree
from xjax._xarray.indexes import is_index_wrapper, unwrapped, wrap_index
from xjax._xarray.parts import data_of, with_data

# How many cells beyond the overlap a trial compares, on each side of a seam.
_MARGIN = 4


class _Plan:
    """The labels and the chunks of the whole result, from tracing and with no data read.

    A label depends only on where the block is along the label's own dims. So only the blocks along
    each edge of the grid are traced, and more only for coords that span several cut dims.
    """

    def __init__(self, job: Job) -> None:
        self._job, self._dims = job, list(job.cuts)
        self.at = functools.cache(lambda block: result_of(job, job.region(block), None))
        self.first: Result = self.at((0,) * len(self._dims))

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
        if isinstance((like := pieces[0]).dtype, np.dtype):
            return xr.Variable.concat(pieces, dims[0])
        # xarray cannot join all of pandas' own dtypes, such as zoned dates and intervals.
        first, *others = (pd.Index(unwrapped(each)) for each in pieces)
        joined, is_wrapped = first.append(others), is_index_wrapper(data_of(like))
        return with_data(like, wrap_index(joined, joined.dtype) if is_wrapped else joined.array)

    def _index(self, key: Key, dim: Hashable) -> xr.Index:
        pieces = [result.objects[key[0]].indexes[key[1]] for result in self._along(dim)]
        return type(pieces[0]).concat(pieces, dim)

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


def _computed(job: Job, keys: Sequence[Key], block: Block, arrays: Arrays) -> list[np.ndarray]:
    result = result_of(job, job.region(block), arrays)
    return [result.variables[key].data for key in keys]


def _differing(job: Job, dim: Hashable, calls: Sequence[tuple[Region, Arrays]]) -> str | None:
    """The first result that is not the same near a seam, if two blocks are run as one."""
    results, reach = [result_of(job, *call) for call in calls], job.cuts[dim].halo + _MARGIN
    for key, dtype in results[0].computed.items():
        left, right, both = (each.variables[key].to_base_variable() for each in results)
        pairs = [(left, both), (right, both)]
        if dim in both.dims:
            start = max(left.sizes[dim] - reach, 0)
            near = [left.isel({dim: slice(start, None)}), right.isel({dim: slice(reach)})]
            apart = xr.Variable.concat(near, dim)
            pairs = [(apart, both.isel({dim: slice(start, start + apart.sizes[dim])}))]
        if not all(agree(got.values, want.values, dtype) for got, want in pairs):
            return results[0].name_of(key)
    return None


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


def map_over(
    f: Callable[..., PyTree],
    args: Sequence[PyTree],
    overlap: Mapping[Hashable, int],
    periods: Mapping[Hashable, float | None],
) -> PyTree:
    """The lazy result of `f` on all the blocks."""
    items = taken(args)
    cutting = cut_up(items, first_cuts(items, overlap, periods), periods)
    job = Job(block_function(f, tuple(cutting.cuts)), args, cutting)
    cuts = {d: x.refitted(*survey.fitted(job, d, overlap.get(d, 0))) for d, x in job.cuts.items()}
    if cuts != job.cuts:
        job = Job(job.function, args, cutting := cut_up(items, cuts, periods))
    all_dims, trials = [each.dims for each in cutting.streamed], []
    for dim in (dim for dim, cut in cuts.items() if cut.blocks > 1):
        for block in survey.doubts_in_map(job, dim):
            compare = functools.partial(_differing, job, dim)
            trials.append(Trial(job, dim, block, all_dims, compare, takes_real_data=True))
    plan = _Plan(job)
    first, labels = plan.first, plan.labels()
    task = functools.partial(_computed, job, list(first.computed))
    results = for_each_block(task, trials, cutting, job.function.name)
    for position, key in enumerate(first.computed):
        like = first.variables[key]
        labels[key] = Label.holding(like, like.dims, _lazy(results, plan, job, position))
    job.fix([*job.regions(), *(region for trial in trials for region in trial.regions())])
    return first.build(changes=labels)
