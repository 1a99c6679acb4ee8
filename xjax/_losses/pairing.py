"""Pairing a prediction with its target by name and label, with nothing dropped silently."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xjax._arrays import is_numeric
from xjax._errors import XjaxError, suggestion
from xjax._pytree.describe import brief, contrast
from xjax._pytree.parts import DATA, Parts, disassemble


class Field(NamedTuple):
    """One variable, and the object whose coords label it."""

    variable: xr.Variable
    owner: Parts

    def labels(self, dim: Hashable) -> Any:
        """The pandas index along `dim`, if there is one."""
        return self.owner.indexes[dim].to_pandas_index() if dim in self.owner.indexes else None


def describes_grid(parts: Parts) -> set[Hashable]:
    """The names of the CF bounds and grid-mapping variables, which are not data."""
    return {
        str(source[key])
        for variable in parts.variables.values()
        for source in (variable.attrs, variable.encoding)
        for key in ("bounds", "climatology", "grid_mapping")
        if key in source
    }


def fields(obj: Any, role: str) -> dict[Hashable, Field]:
    """The numeric data of a Dataset, DataArray or dict of DataArrays, by name."""
    if isinstance(obj, xr.Dataset):
        parts = disassemble(obj)
        skipped = describes_grid(parts)
        return {
            k: Field(v, parts)
            for k, v in parts.data_vars()
            if is_numeric(v.dtype) and k not in skipped
        }
    if isinstance(obj, xr.DataArray):
        return {DATA: Field(obj.variable, disassemble(obj))}
    if isinstance(obj, Mapping) and all(isinstance(each, xr.DataArray) for each in obj.values()):
        return {name: Field(array.variable, disassemble(array)) for name, array in obj.items()}
    raise TypeError(
        f"The {role} must be a Dataset, a DataArray or a dict of DataArrays, not "
        f"{type(obj).__name__}."
    )


def check_names(left: Mapping[Any, Any], right: Mapping[Any, Any], roles: tuple[str, str]) -> None:
    """Raise if `right` lacks a variable of `left`."""
    missing = [name for name in left if name not in right]
    if missing and DATA in (*left, *right):
        raise XjaxError(f"Of the {roles[0]} and the {roles[1]}, one is a DataArray and one is not.")
    if missing:
        raise XjaxError(
            f"The {roles[0]} has {missing}, which the {roles[1]} lacks. "
            f"{suggestion(missing[0], right)}\n"
            "Select the same variables from both, as in target[list(prediction)]."
        )


def aligned(field: Field, references: list[Field], roles: tuple[str, str]) -> xr.Variable:
    """The variable with its labels in the order of the first reference that has each dim."""
    variable = field.variable
    for dim, size in field.variable.sizes.items():
        sharing = [each for each in references if dim in each.variable.dims]
        mine = field.labels(dim)
        theirs = next((x for x in (each.labels(dim) for each in sharing) if x is not None), None)
        if mine is not None and theirs is not None and not (mine is theirs or mine.equals(theirs)):
            variable = variable.isel({dim: _permutation(dim, mine, theirs, roles)})
        elif sharing and (other := sharing[0].variable.sizes[dim]) != size:
            raise XjaxError(
                f"{dim!r} has size {size} in the {roles[0]} and {other} in the {roles[1]}."
            )
    return variable


def _permutation(dim: Hashable, mine: Any, theirs: Any, roles: tuple[str, str]) -> np.ndarray:
    if mine.is_unique and theirs.is_unique and len(mine) == len(theirs):
        order: np.ndarray = mine.get_indexer(theirs)
        if (order >= 0).all():
            return order
    extras = (mine[~mine.isin(theirs)], theirs[~theirs.isin(mine)])
    only = "".join(
        f" Only in the {role}: {brief(x)}." for role, x in zip(roles, extras, strict=True) if len(x)
    )
    raise XjaxError(
        f"The labels of {dim!r} differ between the {roles[0]} and the {roles[1]}: "
        f"{contrast(mine, theirs)}.{only}\nSelect the same labels from both, as with "
        f"xr.align(a, b), or relabel one with a.assign_coords({{{dim!r}: b[{dim!r}]}})."
    )
