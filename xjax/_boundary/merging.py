"""Putting DataArrays together without aligning them."""

from collections.abc import Hashable, Mapping
from typing import cast

import xarray as xr

from xjax._base.errors import XjaxError
from xjax._base.types import Attrs, DataWithCoords
from xjax._xarray.parts import Parts, assemble, disassemble


def _agree(left: xr.Variable, right: xr.Variable) -> bool:
    if dict(left.sizes) != dict(right.sizes):
        return False
    try:
        return left is right or left.equals(right.transpose(*left.dims))
    except XjaxError:  # traced coords cannot be compared, and the first is kept
        return True


def _absorb(merged: Parts, sizes: dict[Hashable, int], obj: DataWithCoords) -> bool:
    """Add the coords of `obj` to `merged`, unless its labels disagree."""
    parts = disassemble(obj)
    coords = dict(parts.coords())
    if any(sizes.get(dim, size) != size for dim, size in obj.sizes.items()):
        return False
    if not all(_agree(merged.variables[k], v) for k, v in coords.items() if k in merged.variables):
        return False
    sizes.update(obj.sizes)
    for name, variable in coords.items():
        if name not in merged.variables or (name in parts.indexes and name not in merged.indexes):
            merged.variables[name] = variable.copy(deep=False)
            merged.indexes.update({name: parts.indexes[name]} if name in parts.indexes else {})  # type: ignore[attr-defined]
    return True


def dataset_of(
    arrays: Mapping[Hashable, xr.DataArray],
    attrs: Attrs | None = None,
    spare: xr.Dataset | None = None,
    like: xr.Dataset | None = None,
) -> xr.Dataset | None:
    """The Dataset of `arrays`, or None if their labels disagree.

    `spare` offers more coords, and `like` gives the class.
    """
    subclass = None if like is None else disassemble(like).subclass
    merged = Parts(xr.Dataset, None, attrs, {}, set(), {}, (), subclass)
    sizes: dict[Hashable, int] = {}
    if not all(_absorb(merged, sizes, array) for array in arrays.values()):
        return None
    if spare is not None:
        _absorb(merged, sizes, spare)
    coords = merged.variables
    has_scalar_for_dim = any(k in sizes and not v.ndim for k, v in coords.items())
    if has_scalar_for_dim or any(name in coords for name in arrays):
        return None
    data = {name: array.variable.copy(deep=False) for name, array in arrays.items()}
    return cast(
        xr.Dataset, assemble(merged._replace(variables=data | coords, coord_names=set(coords)))
    )
