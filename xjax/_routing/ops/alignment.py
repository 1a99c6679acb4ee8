"""Aligning objects along a dim whose labels are traced, or have been, and so have no index."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import xarray as xr

from xjax._base.errors import untraceable
from xjax._base.types import Names, PyTree, as_names
from xjax._boundary.variables import is_traced_coord
from xjax._jax.arrays import is_numeric, to_host
from xjax._kernels.checks import VALUE, raise_if_any
from xjax._routing.duck import from_ducks
from xjax._routing.ops.coords import is_traced, where_unequal
from xjax._routing.patch import Function
from xjax._routing.precision import as_labels
from xjax._xarray.parts import data_of, dims_of, named_variables


def _variables(obj: PyTree) -> Mapping[Hashable, xr.Variable]:
    is_plain = isinstance(obj, xr.DataArray) or type(obj) is xr.Dataset
    return named_variables(obj) if is_plain else getattr(obj, "variables", {})


def _labels_by_dim(obj: PyTree) -> dict[Hashable, xr.Variable]:
    """The coords that are named after their dim, of anything that xarray aligns."""
    return {name: x for name, x in _variables(obj).items() if dims_of(x) == (name,)}


def _lacks_its_index(variable: xr.Variable) -> bool:
    return type(variable) is xr.Variable and is_traced_coord(from_ducks(variable))


def has_traced_labels(
    aligner: object, /, objects: Sequence[PyTree], *args: object, **options: object
) -> bool:
    """Whether an object to align has labels that are traced, or have been."""
    for obj in objects:
        for name, x in _variables(obj).items():
            if type(x) is xr.Variable and dims_of(x) == (name,) and _lacks_its_index(x):
                return True
    return False


def _check_aligned(dim: Hashable, all_labels: Sequence[xr.Variable]) -> None:
    """Raise unless the labels along a dim, some of them traced, are the same in each object."""
    traced = next(filter(is_traced, all_labels))
    fix = (
        "A trace cannot join labels. Put the objects in one order, as with b.isel or b.sortby by "
        f"the same key. To pair them by position, use obj.drop_vars({dim!r})."
    )
    for other in (
        x for x in all_labels if from_ducks(data_of(x)) is not from_ducks(data_of(traced))
    ):
        is_comparable = other.shape == traced.shape and is_numeric(other.dtype)
        found = where_unequal(traced.data, other.data) if is_comparable else (True, None)
        cause = "the labels differ, and are traced" + f": one is {VALUE}" * is_comparable
        raise_if_any(found[0], untraceable(f"Aligning along {dim!r}", cause, fix), found[1])


def _with_indexes(
    objects: Sequence[PyTree], dim: Hashable, known: np.ndarray | None
) -> list[PyTree]:
    """The objects with an index along `dim` again. JAX's 0.1 stands for a `known` 0.1."""
    indexed = []
    for obj in objects:
        labels = _labels_by_dim(obj).get(dim)
        if labels is not None and _lacks_its_index(labels):
            values = to_host(from_ducks(data_of(labels)))
            values = values if known is None else as_labels(known, values)
            whole = obj.to_dataset() if isinstance(obj, xr.Coordinates) else obj
            whole = whole.drop_vars([dim]).assign_coords({dim: (dim, values, labels.attrs)})
            obj = whole.coords if isinstance(obj, xr.Coordinates) else whole
        indexed.append(obj)
    return indexed


def align(
    original: Function,
    aligner: object,
    /,
    objects: Sequence[PyTree],
    join: object = "inner",
    indexes: Mapping[Hashable, xr.Index] | None = None,
    exclude_dims: Names = (),
    **options: object,
) -> None:
    """The start of any alignment. xarray would pair a coord that has no index by position."""
    all_labels = list(map(_labels_by_dim, objects))
    dims = {dim: None for own in all_labels for dim, x in own.items() if _lacks_its_index(x)}
    for dim in () if join == "override" else dims.keys() - set(as_names(exclude_dims)):
        along = [own[dim] for own in all_labels if dim in own]
        if indexes and dim in indexes:
            wanted = indexes[dim]
            is_index = isinstance(wanted, xr.Index)
            along.append(
                wanted.create_variables()[dim] if is_index else xr.as_variable(wanted, dim)
            )
        if any(map(is_traced, along)):
            _check_aligned(dim, along)
        elif not all(map(along[0].equals, along[1:])):
            known = next((x.values for x in along if not _lacks_its_index(x)), None)
            objects = _with_indexes(objects, dim, known)
    original(aligner, objects, join, indexes, exclude_dims, **options)


def meet_traced_labels(
    coords: xr.Coordinates, /, other: xr.Coordinates | None, *args: object, **options: object
) -> bool:
    """Whether either side of an operator that works in place has such labels."""
    return other is not None and has_traced_labels(None, (coords, other))


def in_place(
    original: Function,
    coords: xr.Coordinates,
    /,
    other: xr.Coordinates,
    *args: object,
    **options: object,
) -> object:
    """The coords of `a += b`, whose labels must be the same. xarray compares only their indexes."""
    xr.align(coords, other, join="exact", copy=False)
    return original(coords, other, *args, **options)


def replaces_traced_labels(coords: xr.Coordinates, /, other: Mapping[Hashable, object]) -> bool:
    """Whether `assign_coords` gives new labels to a dim that has such labels."""
    return any(name in other and _lacks_its_index(x) for name, x in _labels_by_dim(coords).items())


def replace_labels(
    original: Function, coords: xr.Coordinates, /, other: Mapping[Hashable, object]
) -> None:
    """New labels replace the old, and are not aligned with them. xarray drops only an index."""
    for name, variable in _labels_by_dim(coords).items():
        if name in other and _lacks_its_index(variable):
            del coords[name]
    original(coords, other)
