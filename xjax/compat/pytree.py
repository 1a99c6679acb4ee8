"""xarray_jax's helpers for pytrees."""

import contextlib
from collections.abc import Callable, Hashable, Iterator

import xarray as xr

from xjax._base.context import setting
from xjax._base.types import Dims, Labelled, PyTree
from xjax._boundary.labels import split
from xjax._boundary.objects import map_objects
from xjax._boundary.placeholder import Placeholder as NonArrayLeafWrapper
from xjax._boundary.register import DimsChange, dims_change
from xjax._boundary.variables import is_leaf_variable
from xjax._xarray.parts import assemble, disassemble
from xjax.compat.core import (
    jax_data,
    jax_vars,
    unwrap,
    unwrap_coords,
    unwrap_data,
    unwrap_vars,
    wrap,
)

__all__ = [
    "NonArrayLeafWrapper",
    "dims_change_on_unflatten",
    "jax_data",
    "jax_vars",
    "tree_map_variables",
    "tree_map_with_dims",
    "unwrap",
    "unwrap_coords",
    "unwrap_data",
    "unwrap_vars",
    "wrap",
]


@contextlib.contextmanager
def dims_change_on_unflatten(dims_change_fn: DimsChange) -> Iterator[None]:
    """Within this, unflatten passes each leaf's dims through a function.

    Static coords on dims that went away are dropped.
    """
    with setting(dims_change, dims_change_fn):
        yield


def _map_variables(func: Callable[[xr.Variable], xr.Variable], obj: Labelled) -> Labelled:
    parts = disassemble(obj)
    mapped = {
        k: func(v.copy(deep=False))
        for k, v in parts.variables.items()
        if is_leaf_variable(parts, k)
    }
    gone = {dim for name in mapped for dim in parts.variables[name].dims}
    gone.difference_update(*(variable.dims for variable in mapped.values()))
    variables = {
        name: mapped[name] if name in mapped else variable.copy(deep=False)
        for name, variable in parts.variables.items()
        if name in mapped or gone.isdisjoint(variable.dims)
    }
    sizes: dict[Hashable, int] = {}
    for dim, size in (item for variable in variables.values() for item in variable.sizes.items()):
        if sizes.setdefault(dim, size) != size:
            raise ValueError(f"conflicting sizes for dimension {dim!r}: {sizes[dim]} and {size}")
    return assemble(parts.having(variables))


def tree_map_variables(func: Callable[[xr.Variable], xr.Variable], tree_data: PyTree) -> PyTree:
    """Map each Variable that is a leaf, traced coords included. Plain arrays are left alone."""
    return map_objects(lambda obj: _map_variables(func, obj), tree_data)


def tree_map_with_dims(func: Callable[[PyTree, Dims | None], PyTree], data: PyTree) -> PyTree:
    """Map `func(array, dims)` over the leaves. The dims of a plain array are None."""

    def of_object(obj: Labelled) -> Labelled:
        leaves, labels = split(disassemble(obj))
        variables = labels.by_name().variables
        return labels.build(
            [func(x, variables[k].dims) for k, x in zip(labels.leaf_names, leaves, strict=True)]
        )

    return map_objects(of_object, data, lambda leaf: func(leaf, None))
