"""Adding up the results of a function on each block, by label."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from types import EllipsisType
from typing import cast

import dask.array
import jax
import numpy as np
import xarray as xr

from xjax._base.errors import XjaxError
from xjax._base.types import Labelled, PyTree
from xjax._boundary.flat import Key
from xjax._boundary.moving import to_numpy
from xjax._boundary.objects import Skeleton, is_xarray, map_objects, take_objects
from xjax._boundary.variables import is_leaf_variable
from xjax._dask import survey
from xjax._dask.cutting import Region, cut_up, first_cuts, taken
from xjax._dask.graph import Block, for_each_block, unique_name, with_layer
from xjax._dask.job import Job, Result, block_function
from xjax._dask.trial import Arrays, Trial, agree
from xjax._jax.arrays import is_jax, numpy_dtype_for, to_host
from xjax._xarray.parts import Parts, assemble, disassemble, labelled_like

# For some dims, the positions of a block's labels among those of all the blocks.
Places = Mapping[Hashable, np.ndarray]
# For each cut dim, the results that do not depend on it. Only its first block counts for those.
Repeated = Mapping[Hashable, frozenset[Key]]
# One variable in each of some blocks.
Terms = Sequence[tuple[xr.Variable, Places]]

# How many sums each task adds. More would keep more of them in memory at once.
_FAN_IN = 4
_WIDEST = {"f": np.float64, "c": np.complex128, "u": np.uint64, "i": np.int64, "b": np.int64}


@dataclasses.dataclass(frozen=True)
class _Sum:
    """The sum over some blocks. It is not a container, which dask would look into."""

    items: Sequence[PyTree]
    skeleton: Skeleton


def _coords(parts: Parts) -> xr.Dataset:
    indexed = {name: parts.variables[name] for name in parts.indexes}
    return cast(
        xr.Dataset, assemble(Parts(xr.Dataset, None, None, indexed, set(indexed), parts.indexes))
    )


def _places(parts: Parts, union: Parts) -> Places:
    """For each dim along which an object has only some of the labels, where those are."""
    places = {}
    for name, index in parts.indexes.items():
        if not index.equals(union.indexes[name]):
            found = union.indexes[name].to_pandas_index().get_indexer(index.to_pandas_index())
            places[parts.variables[name].dims[0]] = found
    return places


def _cells(variable: xr.Variable, places: Places) -> tuple[np.ndarray | slice | EllipsisType, ...]:
    if len(places.keys() & set(variable.dims)) < 2:  # much quicker than an index for each axis
        return *(places.get(dim, slice(None)) for dim in variable.dims), ...
    return np.ix_(*(places.get(dim, np.arange(n)) for dim, n in variable.sizes.items()))


def _wide(dtype: np.dtype) -> np.dtype:
    return np.dtype(_WIDEST[numpy_dtype_for(dtype).kind])


def _joined_shape(terms: Terms, union: Parts, title: str) -> list[int]:
    labelled = {
        dim: n for variable in union.variables.values() for dim, n in variable.sizes.items()
    }
    first, *others = ([labelled.get(dim, n) for dim, n in x.sizes.items()] for x, _ in terms)
    if any(shape != first for shape in others):
        raise XjaxError(
            f"{title} has other sizes in different blocks, with no labels to join them by.\n"
            f"Of its dims {terms[0][0].dims}, sum over that one or label it."
        )
    return first


def _total(terms: Terms, shape: Sequence[int]) -> xr.Variable:
    like = terms[0][0]
    total = np.zeros(shape, np.result_type(*(_wide(term.dtype) for term, _ in terms)))
    for term, places in terms:
        total[_cells(term, places)] += term.values
    return labelled_like(like, like.dims, total)


def _agreed(terms: Terms, shape: Sequence[int]) -> xr.Variable | None:
    """Labels with no index, put together; or None if the blocks disagree on them."""
    whole = terms[0][0]
    if any(places.keys() & set(whole.dims) for _, places in terms):
        values = np.empty(shape, np.result_type(*(term.values for term, _ in terms)))
        for term, places in terms:
            values[_cells(term, places)] = term.values
        whole = labelled_like(whole, whole.dims, values)
    agree = all(whole.isel(places, missing_dims="ignore").equals(term) for term, places in terms)
    return whole if agree else None


def _added_objects(objects: Sequence[Labelled], path: str) -> Labelled:
    first, *_ = all_parts = list(map(disassemble, objects))
    if any(dict(each.data_vars()).keys() != dict(first.data_vars()).keys() for each in all_parts):
        raise XjaxError(f"result{path} has other variables in different blocks.")
    union = disassemble(xr.align(*map(_coords, all_parts), join="outer", copy=False)[0])
    placed, variables = [(parts.variables, _places(parts, union)) for parts in all_parts], {}
    for name, like in first.variables.items():
        if name in union.variables:
            variables[name] = union.variables[name]
        elif all(name in each for each, _ in placed):
            terms = [(each[name].transpose(*like.dims), places) for each, places in placed]
            title, is_data = f"{first.title(name)} in result{path}", name not in first.coord_names
            join = _total if is_data and is_leaf_variable(first, name) else _agreed
            if (joined := join(terms, _joined_shape(terms, union, title))) is not None:
                variables[name] = joined
            elif is_data:
                raise XjaxError(f"{title} differs between blocks, and is not numbers to be added.")
    return assemble(first._replace(indexes=union.indexes).having(variables))


def _added_arrays(arrays: Sequence[PyTree], path: str) -> np.ndarray:
    if len(shapes := set(map(np.shape, arrays))) > 1:
        raise XjaxError(f"result{path} has the shapes {shapes} in different blocks.\nLabel it.")
    return functools.reduce(np.add, arrays[1:], arrays[0].astype(_wide(arrays[0].dtype)))


def _added(*sums: _Sum) -> _Sum:
    skeleton = sums[0].skeleton
    if any(each.skeleton != skeleton for each in sums):
        raise XjaxError("The function gives trees of other structures for different blocks.")
    columns = zip(skeleton.paths, zip(*(each.items for each in sums), strict=True), strict=True)
    return _Sum(
        [(_added_objects if is_xarray(x[0]) else _added_arrays)(x, path) for path, x in columns],
        skeleton,
    )


def _term(job: Job, repeated: Repeated, region: Region, arrays: Arrays, start: Region) -> _Sum:
    """A region's result, in a sum whose first region is `start`.

    A cut dim that has no labels is labelled by position, to be joined by.
    """

    def numbered(obj: Labelled) -> Labelled:
        obj = to_numpy(obj)
        for dim, window in job.windows(region).items():
            if dim in obj.dims and dim not in disassemble(obj).indexes:
                cells = np.arange(window.start, window.stop)
                if (
                    isinstance(obj, xr.Variable)
                    or job.labels(dim) is not None
                    or obj.sizes[dim] != len(cells)
                ):
                    raise XjaxError(
                        f"The result has the chunked dim {dim!r}, with no labels to join blocks "
                        "by.\nSum over it, or keep its coord."
                    )
                obj = obj.assign_coords({dim: cells})
        return obj

    result = job.run(region, arrays)
    again = {
        key for dim, keys in repeated.items() if region[dim][0] != start[dim][0] for key in keys
    }
    blanks = {
        x: np.zeros_like(result.arrays[x]) for x, key in result.leaves.items() if key in again
    }
    tree = map_objects(numbered, result.build(blanks), lambda x: to_host(x) if is_jax(x) else x)
    return _Sum(*take_objects(tree))


def _of_block(job: Job, repeated: Repeated, block: Block, arrays: Arrays) -> _Sum:
    return _term(job, repeated, job.region(block), arrays, job.region([0] * len(block)))


def _differing(job: Job, repeated: Repeated, calls: Sequence[tuple[Region, Arrays]]) -> str | None:
    """The first result that is not the sum of two blocks' own, if they are run as one."""
    left, right, both = (_term(job, repeated, *call, start=calls[0][0]) for call in calls)
    # With nothing of the other added, each side has the labels of both, in one order.
    sides = _added(left, right, _blank(both)), _added(both, _blank(left), _blank(right))
    got, want, *terms = (Result(x.skeleton.rebuild(x.items)) for x in (*sides, left, right, both))
    for name, key in want.leaves.items():
        values = [np.asarray(x.arrays[name]) for x in (got, want, *terms)]
        if not agree(values[0], values[1], values[-1].dtype, values[2:]):
            return want.name_of(key)
    return None


def _blank(term: _Sum) -> _Sum:
    return _Sum(jax.tree.map(np.zeros_like, list(term.items)), term.skeleton)


def _as_in_the_arguments(job: Job, obj: Labelled) -> Labelled:
    """A sum whose cut dims have the order of the arguments' labels, or like them have none."""
    for dim in job.cuts.keys() & disassemble(obj).indexes.keys() & set(obj.dims):
        assert not isinstance(obj, xr.Variable)
        if (labels := job.labels(dim)) is None:
            obj = obj.drop_vars([dim])
        elif labels.is_unique:
            positions = labels.get_indexer(obj[dim].to_index())
            if (positions >= 0).all() and (np.diff(positions) < 0).any():
                obj = obj.isel({dim: np.argsort(positions)})
    return obj


def _boxed(total: _Sum) -> np.ndarray:
    box = np.empty(1, object)
    box[0] = total
    return box


def sum_over(f: Callable[..., PyTree], args: Sequence[PyTree]) -> PyTree:
    """The sum of `f` over all the blocks."""
    items = taken(args)
    cutting = cut_up(items, first_cuts(items, {}, ()), {})
    job, name = Job(block_function(f, tuple(cutting.cuts)), args, cutting), unique_name("add")
    terms = {dim: survey.terms_of_sum(job, dim) for dim in job.cuts}
    repeated = {dim: each.repeated for dim, each in terms.items()}
    all_dims, compare = (
        [x.dims for x in cutting.streamed],
        functools.partial(_differing, job, repeated),
    )
    trials = [
        Trial(job, dim, block, all_dims, compare, takes_real_data=False)
        for dim, each in terms.items()
        for block in each.doubts
    ]
    job.fix([*job.regions(), *(region for trial in trials for region in trial.regions())])
    task = functools.partial(_of_block, job, repeated)
    blocks = for_each_block(task, trials, cutting, job.function.name)
    graph: dict[Hashable, object] = {}
    keys: list[Hashable] = [(blocks.name, *block) for block in np.ndindex(blocks.numblocks)]
    while len(keys) > 1 or not graph:
        groups, keys = [keys[i : i + _FAN_IN] for i in range(0, len(keys), _FAN_IN)], []
        for group in groups:
            keys.append(key := (name, len(graph) + 1))
            graph[key] = _added, *group
    graph[name, 0] = _boxed, keys[0]
    # As an array, since dask then fuses the reading of a block with the work on it.
    layers = with_layer(name, graph, [blocks])
    (total,) = dask.array.Array(layers, name, ((1,),), meta=np.empty(0, object)).compute()
    return map_objects(
        functools.partial(_as_in_the_arguments, job), total.skeleton.rebuild(total.items)
    )
