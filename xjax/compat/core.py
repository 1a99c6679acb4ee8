"""xarray_jax's constructors, jax coords and unwrapping."""

from collections.abc import Hashable, Mapping
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
import xarray as xr
from xarray import Variable, apply_ufunc

from xjax._boundary.placeholder import Placeholder as NonArrayLeafWrapper
from xjax._boundary.variables import EMULATION, is_leaf_variable
from xjax._jax.arrays import is_jax
from xjax._xarray.parts import assemble, disassemble

__all__ = [
    "JAX_COORD_ATTR_NAME",
    "DataArray",
    "Dataset",
    "DatasetOrDataArray",
    "NonArrayLeafWrapper",
    "Variable",
    "apply_ufunc",
    "assign_coords",
    "assign_jax_coords",
    "get_jax_coords",
    "jax_data",
    "jax_vars",
    "unwrap",
    "unwrap_coords",
    "unwrap_data",
    "unwrap_vars",
    "wrap",
]

JAX_COORD_ATTR_NAME = "_jax_coord"
EMULATION.traced_attrs = frozenset({JAX_COORD_ATTR_NAME})

DatasetOrDataArray = TypeVar("DatasetOrDataArray", xr.Dataset, xr.DataArray)
Coords = Mapping[Any, Any] | None


def DataArray(
    data: Any,
    coords: Any = None,
    dims: Any = None,
    name: Hashable = None,
    attrs: Any = None,
    jax_coords: Coords = None,
) -> xr.DataArray:
    """An `xarray.DataArray`, with `jax_coords` as leaves."""
    if dims is not None and isinstance(coords, Mapping):
        array = xr.DataArray(data, dims=dims, name=name, attrs=attrs)
        return assign_coords(array, coords=coords, jax_coords=jax_coords)
    return assign_coords(xr.DataArray(data, coords, dims, name, attrs), jax_coords=jax_coords)


def Dataset(
    data_vars: Any = None, coords: Coords = None, attrs: Any = None, jax_coords: Coords = None
) -> xr.Dataset:
    """An `xarray.Dataset`, with `jax_coords` as leaves."""
    return assign_coords(xr.Dataset(data_vars, attrs=attrs), coords=coords, jax_coords=jax_coords)


def _as_jax_coord(name: Hashable, value: Any) -> Variable:
    if isinstance(value, xr.DataArray | Variable):
        variable = getattr(value, "variable", value).to_base_variable()
    elif isinstance(value, tuple):
        variable = Variable(*value)
    else:
        data = value if isinstance(value, np.ndarray) else jnp.asarray(value)
        if data.ndim > 1:
            raise ValueError(
                f"The jax coord {name!r} has {data.ndim} axes. Give it as (dims, data)."
            )
        variable = Variable((name,)[: data.ndim], data)
    return Variable(variable.dims, variable.data, {**variable.attrs, JAX_COORD_ATTR_NAME: True})


def assign_coords(x: Any, *, coords: Coords = None, jax_coords: Coords = None) -> Any:
    """`x` with static `coords`, and with `jax_coords` as leaves that have no index."""
    coords = {} if coords is None else coords
    marked = {k: v for k, v in coords.items() if getattr(v, "attrs", {}).get(JAX_COORD_ATTR_NAME)}
    added = {k: _as_jax_coord(k, v) for k, v in {**marked, **(jax_coords or {})}.items()}
    if coords:
        x = x.assign_coords(
            {k: v for k, v in coords.items() if k not in marked} if marked else coords
        )
    parts = disassemble(x.drop_vars([name for name in added if name in x.coords]))
    for name, variable in added.items():
        # A Dataset may gain a dim from a coord; a DataArray may not.
        sizes = {**variable.sizes, **x.sizes} if isinstance(x, xr.Dataset) else x.sizes
        if any(sizes.get(dim) != size for dim, size in variable.sizes.items()):
            raise ValueError(
                f"The jax coord {name!r} has sizes {dict(variable.sizes)}, which do not fit "
                f"{dict(x.sizes)}."
            )
    return assemble(
        parts._replace(variables=parts.variables | added, coord_names={*parts.coord_names, *added})
    )


def assign_jax_coords(x: Any, jax_coords: Coords = None, **jax_coords_kwargs: Any) -> Any:
    """`x` with more jax coords."""
    return assign_coords(x, jax_coords={**(jax_coords or {}), **jax_coords_kwargs})


def get_jax_coords(x: Any) -> dict[Hashable, Variable]:
    """The coords of `x` that are leaves."""
    parts = disassemble(x)
    return {name: variable for name, variable in parts.coords() if is_leaf_variable(parts, name)}


def wrap(value: Any) -> Any:
    """`value` itself: xarray holds JAX arrays as they are."""
    return value


def unwrap(value: Any, require_jax: bool = False) -> Any:
    """`value` itself, checked to be a JAX array if that is required."""
    if require_jax and not is_jax(value):
        raise TypeError(
            f"Expected a JAX array, not a {type(value).__name__}. Convert it with xjax.to_jax."
        )
    return value


def unwrap_data(value: Variable | xr.DataArray, require_jax: bool = False) -> Any:
    """The raw array of a Variable or DataArray."""
    return unwrap(value.data, require_jax)


def unwrap_vars(dataset: Mapping[Any, Any], require_jax: bool = False) -> dict[Hashable, Any]:
    """The raw array of each data variable."""
    return {name: unwrap_data(array, require_jax) for name, array in dataset.items()}


def unwrap_coords(
    dataset: xr.Dataset | xr.DataArray, require_jax: bool = False
) -> dict[Hashable, Any]:
    """The raw array of each coord."""
    return unwrap_vars(dataset.coords, require_jax)


def jax_data(value: Variable | xr.DataArray) -> Any:
    """As `unwrap_data`, requiring a JAX array."""
    return unwrap_data(value, require_jax=True)


def jax_vars(dataset: Mapping[Any, Any]) -> dict[Hashable, Any]:
    """As `unwrap_vars`, requiring JAX arrays."""
    return unwrap_vars(dataset, require_jax=True)
