"""Selecting from labelled objects by JAX positions or labels.

Positions whose values are known go to the host, and xarray goes on as usual. Traced ones pick from
the labels too, so those are first moved to JAX, where they lose their index.
"""

from collections.abc import Callable, Collection, Hashable, Mapping
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax.typing import ArrayLike
from xarray.indexes import PandasIndex

from xjax._base import hook
from xjax._base.errors import dynamic_size, untraceable
from xjax._boundary.variables import host_values
from xjax._boundary.walk import contains
from xjax._jax.arrays import fits_jax, is_jax, is_numeric, to_device, zeros
from xjax._jax.tracing import is_tracer
from xjax._kernels.checks import VALUE, known_to_pass, raise_if_any
from xjax._kernels.framework.modes import numpy_rules, users_rules
from xjax._kernels.locate import look_up
from xjax._routing.conditions import is_jax_data
from xjax._routing.duck import on_raw_arrays
from xjax._routing.explain import subject
from xjax._routing.ops import views
from xjax._routing.ops.coords import PICKED_BY
from xjax._routing.ops.indexing import (
    Indexer,
    check_indexer,
    is_traced,
    known_in_range,
    mask_error,
    on_host_if_known,
    source_of,
)
from xjax._routing.patch import Function
from xjax._routing.precision import STEPS_TO_PICK, as_labels, check_targets, survives_on_jax
from xjax._xarray.features import sorts_nan_last_when_descending
from xjax._xarray.internals import private
from xjax._xarray.parts import Parts, assemble_like, data_of, disassemble, own_data, with_data


def _unholdable(operation: str, parts: Parts, name: Hashable) -> Exception:
    kind, dtype = "labels" if name in parts.coord_names else "values", parts.variables[name].dtype
    # A DataArray is indexed as a Dataset, in which its own values have a private name.
    if name is private("dataarray:_THIS_ARRAY"):
        title, fix = "the array", "Return the positions from jit, and index with them outside."
    else:
        title, fix = (
            repr(name),
            (
                f"Drop them first, with obj.drop_vars({name!r}). If you need them, return the "
                f"positions from jit and look them up outside, with obj[{name!r}][positions]."
            ),
        )
    cause = f"it would pick {kind} of {title} by traced values, and JAX cannot hold {dtype} {kind}"
    return untraceable(operation, cause, fix)


def moved_for_picking(
    operation: str,
    dataset: xr.Dataset,
    on_device: Collection[Hashable],
    traced: Collection[Hashable],
) -> xr.Dataset:
    """Move to JAX the data along the dims `on_device`, and the labels along the `traced` ones."""
    parts = disassemble(dataset)
    variables, indexes = dict(parts.variables), dict(parts.indexes)
    for name, variable in parts.variables.items():
        must = any(dim in traced for dim in variable.dims)
        may = name not in parts.coord_names and any(dim in on_device for dim in variable.dims)
        if is_jax_data(data_of(variable)) or not (must or may):
            continue
        is_number = is_numeric(variable.dtype) and fits_jax(values := host_values(variable))
        is_label = name in parts.coord_names
        if is_number and (not is_label or survives_on_jax(values, is_index=name in parts.indexes)):
            variables[name] = with_data(variable, to_device(values))
            indexes.pop(name, None)
        elif must:
            raise _unholdable(operation, parts, name)
    return assemble_like(dataset, parts._replace(variables=variables, indexes=indexes))


@on_raw_arrays
def isel(
    original: Callable[..., xr.Dataset],
    dataset: xr.Dataset,
    /,
    indexers: Mapping[Hashable, Indexer],
    **options: object,
) -> xr.Dataset:
    """`isel` with JAX indexers. The labels that traced ones pick become traced coords."""
    on_device = [dim for dim, each in indexers.items() if contains(each, is_jax)]
    indexers = {dim: on_host_if_known(each) for dim, each in indexers.items()}
    traced = [dim for dim, each in indexers.items() if is_traced(each)]
    for dim in traced:
        if indexers[dim].dtype == bool:
            raise mask_error(dim, subject(dataset))
    if options.get("drop") and traced:
        scalars = {
            d for d, each in indexers.items() if not isinstance(each, slice) and not np.ndim(each)
        }
        gone = [
            k for k, v in disassemble(dataset).coords() if v.dims and scalars.issuperset(v.dims)
        ]
        dataset = dataset.drop_vars(gone)
    operation = f"isel({', '.join(f'{dim}=...' for dim in traced)})"
    moved = moved_for_picking(operation, dataset, on_device, traced)
    # Each variable would check the positions again.
    for dim in (dim for dim in traced if dim in dataset.dims):
        check_indexer(indexers[dim], dim, dataset.sizes[dim])
    keys = {dim: source_of(indexers[dim]) for dim in traced}
    with known_to_pass():
        result = original(moved, indexers, **options)
    for positions in (indexers[dim] for dim in traced if isinstance(indexers[dim], xr.DataArray)):
        # That has also left out xarray's check that their labels are those of the picked cells.
        private("coordinates:assert_coordinate_consistent")(result, positions.coords.variables)
    for name, variable in disassemble(result).data_vars():
        if data_of(variable) is not data_of(moved.variables[name]):
            views.hand_on(variable)
    for name, variable in disassemble(result).coords():
        before = moved.variables.get(name)
        if before is not None and (sources := [keys[dim] for dim in before.dims if dim in keys]):
            variable.encoding[PICKED_BY] = *variable.encoding.get(PICKED_BY, ()), *sources
    return result


def has_traced_key(obj: object, key: object, value: object, /) -> bool:
    """Whether the key of an assignment is traced."""
    return type(key) is not str and contains(key, is_tracer)


def assigns_to_jax(array: xr.DataArray, key: object, value: object, /) -> bool:
    """Whether an assignment is to cells of JAX data, or has a traced key."""
    is_ours = is_jax(own_data(array)) and not hook.active.is_inside()
    return (is_ours and not isinstance(key, str)) or has_traced_key(array, key, value)


def has_traced_key_or_number(obj: object, key: object, value: object, /) -> bool:
    """Whether an assignment to cells has a traced key, or a value that JAX made of a number."""
    is_number = is_jax(value) and not value.ndim
    return has_traced_key(obj, key, value) or (is_number and isinstance(key, Mapping))


def _check_own_labels(array: xr.DataArray, dim: Hashable, positions: xr.DataArray) -> None:
    """Traced positions with labels along the dim that they index must pick those very labels."""
    are_labelled = positions.dims == (dim,) and dim in positions.xindexes and dim in array.xindexes
    if are_labelled and positions.dtype != bool and (labels := array.indexes[dim]).is_unique:
        wanted = labels.get_indexer(positions.indexes[dim])
        error = IndexError(
            f"dimension coordinate {dim!r} conflicts between indexed and indexing objects, at "
            f"position {VALUE}"
        )
        raise_if_any(positions.data % len(labels) != wanted, error, positions.data)


def assign_to_array(original: Function, array: xr.DataArray, key: Indexer, value: object) -> None:
    """`array[key] = value`. The labels that a traced key picks are not read, so may be anything."""
    key = {
        dim: on_host_if_known(each)
        for dim, each in private("DataArray._item_key_to_dict")(array, key).items()
    }
    traced = [dim for dim, each in key.items() if is_traced(each)]
    # xarray would index the data too, only to check the labels.
    blank = array.copy(deep=False, data=zeros(array.shape))
    known = blank.isel({dim: each for dim, each in key.items() if dim not in traced})
    coords = {k: v for k, v in known.coords.variables.items() if k not in traced}
    for dim in (x for x in traced if isinstance(key[x], xr.DataArray)):
        _check_own_labels(array, dim, positions := key[dim])
        private("coordinates:assert_coordinate_consistent")(positions, coords)
        # The cells that they pick take their labels, even if it is a mask that picks them.
        coords |= positions.coords.variables
    if isinstance(value, xr.DataArray):
        private("coordinates:assert_coordinate_consistent")(value, coords)
    array.variable[{dim: getattr(each, "variable", each) for dim, each in key.items()}] = getattr(
        value, "variable", value
    )


def assign_to_dataset(
    original: Function, dataset: xr.Dataset, key: Mapping[Hashable, Indexer], value: object
) -> None:
    """`dataset[{dim: positions}] = value`, which changes all the variables or none."""
    if isinstance(value, xr.Dataset) and (extra := set(value.data_vars) - set(dataset.data_vars)):
        raise ValueError(
            f"Variables {sorted(extra, key=str)} in new values not available in the dataset"
        )
    updated = {}
    for name, array in dataset.data_vars.items():
        if not set(key) <= set(array.dims):
            raise ValueError(f"Variable {name!r}: indexer along {list(key)} not available")
        updated[name] = array.copy(deep=False, data=array.data.copy())
        updated[name][key] = value[name] if isinstance(value, xr.Dataset) else value
    for name, array in updated.items():
        dataset.variables[name][...] = array.variable


def has_jax_labels(
    index: PandasIndex, /, labels: Mapping[Hashable, Indexer], *args: object, **options: object
) -> bool:
    """Whether a label lookup involves JAX data."""
    for label in labels.values():
        if type(label) not in (int, float, str) and contains(label, is_jax_data):
            return True
    return False


def with_default_indexes(label: Indexer) -> Indexer:
    """`sel` puts its positions in a new DataArray, which indexes coords named after their dim."""
    coords = label.coords.variables.items() if isinstance(label, xr.DataArray) else ()
    bare = {k: v for k, v in coords if v.dims == (k,) and k not in label.xindexes}
    return label.assign_coords(bare) if bare else label


@numpy_rules()
def sel(
    original: Callable[..., xr.IndexSelResult],
    index: PandasIndex,
    /,
    labels: Mapping[Hashable, Indexer],
    method: str | None = None,
    tolerance: ArrayLike | None = None,
) -> xr.IndexSelResult:
    """`PandasIndex.sel`."""
    ((name, label),) = labels.items()
    is_rounded, label = contains(label, is_jax), on_host_if_known(label)
    if not is_traced(label):
        if is_rounded and not isinstance(label, list | tuple | Mapping):
            # JAX's 0.1 is not the label 0.1, but it stands for it, as it does under jit.
            restored = as_labels(np.asarray(index.index), np.asarray(label))
            label = label.copy(deep=False, data=restored) if hasattr(label, "dims") else restored
        return original(index, {name: label}, method=method, tolerance=tolerance)
    if label.dtype == bool:
        return xr.IndexSelResult({index.dim: label})
    known = np.asarray(index.index)
    if not fits_jax(known):
        raise untraceable(
            f"sel({name}=...)",
            f"the label is traced, and JAX cannot hold the {known.dtype} labels of {name!r}",
            f"Select by position, with obj.drop_vars({name!r}).isel({index.dim}=i), "
            "or make the label a static argument.",
        )
    if method not in (None, "nearest", "pad", "ffill", "backfill", "bfill"):
        raise ValueError(f"Invalid fill method {method!r}. Expecting pad, backfill or nearest.")
    is_sorted = index.index.is_monotonic_increasing or index.index.is_monotonic_decreasing
    if not index.index.is_unique:
        fix = f"Labels are repeated. Keep one of each, with obj.drop_duplicates({index.dim!r})."
        raise dynamic_size(f"sel({name}=...) at traced labels", fix)
    if method and not is_sorted:
        raise ValueError(f"To look up labels with a method, {name!r} must be sorted.")
    label = with_default_indexes(label)
    labelled = isinstance(label, xr.DataArray | xr.Variable)
    if method is None and tolerance is not None:
        raise ValueError("tolerance argument only valid if doing pad, backfill or nearest")
    wanted = label.data if labelled else label
    check_targets(f"sel({name}=...) at traced labels", name, known, wanted, STEPS_TO_PICK)
    found = known_in_range(look_up(known, wanted, method, tolerance), wanted)
    missing = KeyError(f"not all values found in index {name!r}: {VALUE} is not among its labels")
    raise_if_any(found == len(known), missing, wanted)
    return xr.IndexSelResult({index.dim: label.copy(deep=False, data=found) if labelled else found})


@on_raw_arrays
def sortby(
    original: Callable[..., xr.Dataset],
    dataset: xr.Dataset,
    /,
    variables: object,
    ascending: bool = True,
) -> xr.Dataset:
    """`sortby`, whose keys may be JAX data."""
    variables = users_rules()(variables)(dataset) if callable(variables) else variables
    listed = variables if isinstance(variables, list) else [variables]
    arrays = [each if isinstance(each, xr.DataArray) else dataset[each] for each in listed]
    if not any(is_jax(own_data(array)) for array in arrays):
        return original(dataset, arrays, ascending)
    if any(array.ndim != 1 for array in arrays):
        raise ValueError("Input DataArray is not 1-D.")
    aligned, *others = xr.align(dataset, *arrays, join="left", copy=False)
    keys = cast(list[xr.DataArray], others)
    order = {}
    for (dim,) in dict.fromkeys(key.dims for key in keys):
        columns = [_sortable(key) for key in reversed(keys) if key.dims == (dim,)]
        if not ascending and sorts_nan_last_when_descending():
            columns += [column == column for column in columns]
        order[dim] = known_in_range(jnp.lexsort(columns)[:: 1 if ascending else -1])
    return aligned.isel(order)


def _sortable(key: xr.DataArray) -> jax.Array:
    # A static key is replaced by its ranks, so it may be text or dates.
    if is_jax(key.data):
        return key.data
    return jnp.where(key.isnull().data, jnp.nan, np.unique(key.data, return_inverse=True)[1])
