"""Whether an object fits a store that exists: its variables, its labels and its values."""

from collections.abc import Hashable, Mapping
from typing import Literal

import numpy as np
import xarray as xr

from xjax._base.errors import XjaxError, suggestion
from xjax._boundary.match import in_order_of
from xjax._boundary.units import check_all_units
from xjax._boundary.variables import is_leaf_variable
from xjax._xarray.parts import disassemble

Region = Mapping[Hashable, slice | Literal["auto"]] | Literal["auto"]
# The share by which a filter such as BitRound may change a value.
_FILTERED = 0.01


def _misfit(detail: str) -> XjaxError:
    return XjaxError(f"The object does not fit the store: {detail}.\nMatch it, or write a new one.")


def _matched(dataset: xr.Dataset, stored: xr.Dataset, dims: set[Hashable]) -> xr.Dataset:
    """The object in the store's order. What is not along `dims` must be as it is there."""
    dataset = in_order_of(stored, dataset)
    parts = disassemble(dataset)
    check_all_units(parts, disassemble(stored), parts.variables, ("the object", "the store"))
    for name, variable in parts.variables.items():
        if name not in stored.variables:
            raise _misfit(f"only one of the store and the object has {name!r}")
        old = stored.variables[name]
        if {
            **old.sizes,
            **{x: variable.sizes.get(x) for x in dims & set(old.dims)},
        } != variable.sizes:
            raise _misfit(
                f"{name!r} has the sizes {dict(variable.sizes)}, and there {dict(old.sizes)}"
            )
        is_label = name in stored.indexes or not (
            is_leaf_variable(parts, name) or dims & set(old.dims)
        )
        if is_label and not old.equals(variable.transpose(*old.dims)):
            raise _misfit(f"the labels of {name!r} differ from the stored ones")
    return dataset


def for_appending(dataset: xr.Dataset, stored: xr.Dataset, dim: Hashable) -> xr.Dataset:
    """The object as it goes on the end of the store."""
    if dim not in stored.dims:
        raise XjaxError(f"The store has no dim {dim!r}. {suggestion(dim, stored.dims)}")
    along = [name for name, variable in stored.variables.items() if dim in variable.dims]
    for name in set(along) - dataset.variables.keys():
        raise _misfit(f"only one of the store and the object has {name!r}")
    dataset = _matched(dataset, stored.drop_indexes([dim], errors="ignore"), {dim})
    if dim in stored.indexes and dim in dataset.indexes and stored.indexes[dim].is_unique:
        for label in stored.indexes[dim].intersection(dataset.indexes[dim])[:1]:
            raise _misfit(f"the store has the label {label} already")
    return dataset


def _cells(dataset: xr.Dataset, stored: xr.Dataset, dim: Hashable, given: slice | str) -> slice:
    if dim not in dataset.dims or dim not in stored.dims:
        raise XjaxError(f"The object and the store must both have the dim {dim!r} of region.")
    size = dataset.sizes[dim]
    if isinstance(given, slice):
        cells = np.arange(*given.indices(stored.sizes[dim]))
    elif dim in dataset.indexes and dim in stored.indexes:
        cells = np.sort(stored.indexes[dim].get_indexer_for(dataset.indexes[dim]))
    else:
        cells = np.arange(stored.sizes[dim])
    if len(cells) != size or (cells < 0).any() or (np.diff(cells) != 1).any():
        raise _misfit(f"its {size} cells along {dim!r} are not one run of the store's, as {given}")
    return slice(int(cells[0]), int(cells[-1]) + 1) if size else slice(0, 0)


def for_region(
    dataset: xr.Dataset, stored: xr.Dataset, region: Region
) -> tuple[xr.Dataset, dict[Hashable, int]]:
    """The variables to write in a region of the store, and where it starts along each dim."""
    given = dict.fromkeys(dataset.dims, region) if isinstance(region, str) else region
    cells = {dim: _cells(dataset, stored, dim, each) for dim, each in given.items()}
    dataset = _matched(dataset, stored.isel(cells), set(cells))
    for name in (name for name, x in dataset.data_vars.items() if not cells.keys() & set(x.dims)):
        raise _misfit(f"{name!r} has no dim of the region, so drop it with .drop_vars({name!r})")
    labelled = [name for name in stored.indexes if name in dataset.variables]
    return dataset.drop_vars(labelled), {dim: each.start for dim, each in cells.items()}


def check_reads_back(
    name: Hashable, given: np.ndarray, stored: xr.Variable, *, is_label: bool, is_new: bool
) -> None:
    """Refuse values that the store does not give back, but for the rounding of its packing.

    In a new store the user has chosen the encoding, so it may also round to integers, or mask.
    """
    found, encoding = stored.values, stored.encoding
    dtype = np.dtype(encoding.get("dtype", found.dtype))
    with np.errstate(invalid="ignore", over="ignore"):
        agrees = (found == given) | ((found != found) & (given != given))
        if not is_label and given.dtype.kind in "iufc" and found.dtype.kind in "iufc":
            step = abs(encoding.get("scale_factor", is_new and dtype.kind in "iu"))
            widths = (np.finfo(x).eps for x in (dtype, found.dtype) if x.kind in "fc")
            share = _FILTERED if encoding.get("filters") else max(widths, default=0)
            is_rounded = given.dtype.kind in "fc" or "scale_factor" in encoding
            slack = step + share * (abs(given * 1.0) + abs(encoding.get("add_offset", 0)))
            agrees |= is_rounded & np.isfinite(given) & (abs(found * 1.0 - given) <= slack)
        for mark in ("_FillValue", "missing_value") if is_new else ():
            agrees |= np.isin(given, encoding.get(mark, []))
    if not np.all(agrees):
        shown = {x: encoding[x] for x in ("units", "scale_factor", "add_offset") if x in encoding}
        raise XjaxError(
            f"The store keeps {name!r} as {dtype}{f' with {shown}' if shown else ''}, which cannot "
            f"hold the new values: {given[~agrees][0]} would read back as {found[~agrees][0]}.\n"
            "Write a new store, with an encoding that fits, or after .drop_encoding()."
        )
