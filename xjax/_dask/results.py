"""What `map_blocks` keeps of a block's result, and how two such results differ."""

from collections.abc import Hashable, Mapping, Sequence

import jax
import numpy as np
import xarray as xr

from xjax._base.errors import XjaxError
from xjax._base.types import Labelled, PyTree
from xjax._boundary.describe import contrast
from xjax._boundary.flat import Flat, Key, Label
from xjax._boundary.objects import map_objects
from xjax._boundary.variables import raw_leaf
from xjax._dask.cutting import Region
from xjax._dask.job import Job
from xjax._jax.arrays import is_jax, numpy_dtype_for, to_host, zeros
from xjax._xarray.parts import disassemble


class Result(Flat):
    """A region's result on the host, without its halo."""

    def __init__(self, tree: PyTree, computed: dict[Key, np.dtype]) -> None:
        super().__init__(tree)
        # The variables that the program computes, with their dtypes in it. The others are labels.
        self.computed = computed

    def name_of(self, key: Key) -> str:
        """How a message names one of its variables."""
        path, name = key
        return self.objects[path].title(name) + (f" in result{path}" if path else "")


def _own_cells(job: Job, region: Region, dim: Hashable, obj: PyTree) -> slice:
    """Which cells of a result are not the halo's."""
    cut, labels = job.cuts[dim], job.labels(dim)
    window = cut.window(*region[dim])
    if obj.sizes[dim] == window.stop - window.start:
        return cut.own(*region[dim])
    index = disassemble(obj).indexes.get(dim)
    if labels is not None and index is not None:
        mine, given = index.to_pandas_index(), labels.to_index()
        if given[window].is_unique and mine.isin(given[window]).all():
            own = np.flatnonzero(mine.isin(given[job.own_cells(region, dim)]))
            if (np.diff(own) == 1).all():
                return slice(own[0], own[-1] + 1) if own.size else slice(0)
    raise XjaxError(
        f"The function has changed the size of {dim!r}, and its labels do not show which cells are "
        "those of the overlap.\nDo the step that needs an overlap in one map_blocks, and the one "
        "that changes the size in another."
    )


def result_of(job: Job, region: Region, arrays: Sequence[np.ndarray] | None) -> Result:
    """Run the function on a region. With no arrays, what it computes is zeros that take no room."""
    flat, computed, on_host = Flat(job.run(region, arrays)), {}, {}
    if plain := [path for path in flat.items if path not in flat.objects]:
        raise TypeError(
            f"map_blocks joins results by their dims, but result{plain[0]} has none."
            "\nReturn xarray objects. To add up the blocks' results, use xjax.dask.sum_blocks."
        )
    for key, variable in flat.variables.items():
        data = raw_leaf(variable)
        if is_jax(data) or isinstance(data, jax.ShapeDtypeStruct):
            computed[key], dtype = data.dtype, numpy_dtype_for(data.dtype)
            values = zeros(data.shape, dtype) if arrays is None else to_host(data)
            on_host[key] = Label.holding(variable, variable.dims, values.astype(dtype, copy=False))

    def without_halo(obj: Labelled) -> Labelled:
        with_halo = [dim for dim, cut in job.cuts.items() if cut.halo and dim in obj.dims]
        own = {dim: _own_cells(job, region, dim, obj) for dim in with_halo}
        return obj.isel(own) if own else obj

    return Result(map_objects(without_halo, flat.build(changes=on_host)), computed)


def unlike(
    one: Result, other: Mapping[Key, xr.Variable], apart_from: Sequence[Hashable] = ()
) -> str | None:
    """How a result differs from some variables, but for its values and what is along some dims."""
    if one.variables.keys() != other.keys():
        return "the variables or coords are not the same"
    for key, mine in one.variables.items():
        theirs, title = other[key], one.name_of(key)
        sizes = [{d: n for d, n in x.sizes.items() if d not in apart_from} for x in (mine, theirs)]
        if mine.dims != theirs.dims or sizes[0] != sizes[1]:
            return f"{title} has the sizes {dict(mine.sizes)} against {dict(theirs.sizes)}"
        if key in one.computed:
            if mine.dtype != theirs.dtype:
                return f"{title} is {mine.dtype} against {theirs.dtype}"
        elif set(apart_from).isdisjoint(mine.dims) and not mine.equals(theirs):
            return f"the labels of {title} are {contrast(mine.values, theirs.values)}"
    return None
