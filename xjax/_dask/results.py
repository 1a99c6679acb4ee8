"""What `map_blocks` keeps of a block's result, and how its labels differ from the whole's."""

from collections.abc import Hashable, Sequence

import numpy as np
import xarray as xr

from xjax._base.errors import XjaxError
from xjax._base.types import Labelled
from xjax._boundary.describe import contrast
from xjax._boundary.flat import Label
from xjax._boundary.objects import map_objects
from xjax._boundary.variables import raw_leaf
from xjax._dask.cutting import Region
from xjax._dask.job import Job, Result
from xjax._jax.arrays import numpy_dtype_for, to_host, zeros
from xjax._xarray.parts import Parts, disassemble


def positions_in(job: Job, region: Region, dim: Hashable, parts: Parts) -> np.ndarray | None:
    """Where each cell of a result is in the region's window, or -1; None if that does not show."""
    window, labels = job.cuts[dim].window(*region[dim]), job.labels(dim)
    size = next(x.sizes[dim] for x in parts.variables.values() if dim in x.dims)
    if size == window.stop - window.start:
        return np.arange(size)
    if labels is None or dim not in parts.indexes or not labels[window].is_unique:
        return None
    return labels[window].get_indexer(parts.indexes[dim].to_pandas_index())


def own_cells(job: Job, region: Region, dim: Hashable, parts: Parts) -> slice:
    """Which cells of a result are not the halo's."""
    if not job.cuts[dim].halo:
        return slice(None)
    own, at = job.cuts[dim].own(*region[dim]), positions_in(job, region, dim, parts)
    if at is not None and (not at.size or (at >= 0).any()):
        (kept,) = np.nonzero((at >= own.start) & (at < own.stop))
        if (np.diff(kept) == 1).all():
            return slice(kept[0], kept[-1] + 1) if kept.size else slice(0)
    raise XjaxError(
        f"The function has changed the size of {dim!r}, and its labels do not show which cells are "
        "those of the overlap.\nDo the step that needs an overlap in one map_blocks, and the one "
        "that changes the size in another."
    )


def check_labelled(result: Result) -> None:
    """Refuse a result that has plain arrays in it."""
    for path in result.items.keys() - result.objects.keys():
        raise TypeError(
            f"map_blocks joins results by their dims, but result{path} has none."
            "\nReturn xarray objects. To add up the blocks' results, use xjax.dask.sum_blocks."
        )


def result_of(job: Job, region: Region, arrays: Sequence[np.ndarray] | None) -> Result:
    """A region's result on the host, without its halo. With no arrays, zeros stand in for data."""
    flat, on_host = job.trace(region).result if arrays is None else job.run(region, arrays), {}
    check_labelled(flat)
    for key in flat.computed:
        variable = flat.variables[key]
        data, dtype = raw_leaf(variable), numpy_dtype_for(flat.computed[key])
        values = zeros(data.shape, dtype) if arrays is None else to_host(data)
        on_host[key] = Label.holding(variable, variable.dims, values.astype(dtype, copy=False))

    def without_halo(obj: Labelled) -> Labelled:
        with_halo = [dim for dim, cut in job.cuts.items() if cut.halo and dim in obj.dims]
        own = {dim: own_cells(job, region, dim, disassemble(obj)) for dim in with_halo}
        return obj.isel(own) if own else obj

    return Result(map_objects(without_halo, flat.build(changes=on_host)), flat.computed)


def difference_in_labels(pieces: Sequence[Result], whole: Result, dim: Hashable) -> str | None:
    """How some results, side by side along `dim`, differ from one in anything but their values."""
    if any(each.variables.keys() != whole.variables.keys() for each in pieces):
        return "a block gives other variables or coords than the whole"
    for key, wanted in whole.variables.items():
        title, found = whole.name_of(key), [each.variables[key] for each in pieces]
        for each in found:
            if each.dims != wanted.dims or {**each.sizes, dim: 0} != {**wanted.sizes, dim: 0}:
                return (
                    f"{title} has the sizes {dict(each.sizes)} in a block, and {dict(wanted.sizes)}"
                )
            if key in whole.computed and each.dtype != wanted.dtype:
                return f"{title} is {each.dtype} in a block, and {wanted.dtype} on the whole"
        if dim in wanted.dims:
            if (size := sum(each.sizes[dim] for each in found)) != wanted.sizes[dim]:
                return f"{title} has {size} cells from the blocks, and {wanted.sizes[dim]} in all"
            if key not in whole.computed:
                # By their values, since xarray cannot join zoned dates or categories.
                joined = np.concatenate([x.values for x in found], wanted.dims.index(dim))
                found, wanted = (
                    [xr.Variable(wanted.dims, joined)],
                    xr.Variable(wanted.dims, wanted.values),
                )
        for each in () if key in whole.computed else found:
            if not each.equals(wanted):
                return f"the labels of {title} are {contrast(each.values, wanted.values)}"
    return None
