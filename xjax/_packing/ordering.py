"""Finding the order in which a Dataset has the channels and the grid of a template."""

from collections.abc import Hashable, Set

import jax.numpy as jnp
import numpy as np
import xarray as xr

from xjax._base.errors import XjaxError
from xjax._base.types import Dims
from xjax._boundary.describe import contrast
from xjax._boundary.match import Roles, of_indexes, permutation
from xjax._boundary.units import check_all_units
from xjax._dynamic.operations import ask
from xjax._geo.links import bounds_and_mappings
from xjax._geo.positions import order_on_grid
from xjax._jax.tracing import is_tracer
from xjax._kernels.checks import raise_if_any
from xjax._losses.pairing import Field, agree, aligned, check_names, fields, order_by_values
from xjax._xarray.parts import data_of, disassemble

# For each dim that is in another order, where the template's labels are.
Orders = dict[Hashable, np.ndarray]


def packed_variables(ds: xr.Dataset) -> dict[Hashable, xr.Variable]:
    """The variables that make channels."""
    # Cell measures are packed, though losses skip them: checkpoints rely on these channels.
    numeric = fields(ds, "Dataset", bounds_and_mappings(disassemble(ds)))
    return {name: field.variable for name, field in numeric.items()}


def check_variables(ds: xr.Dataset, like: xr.Dataset, keep: Dims, roles: Roles) -> None:
    """Refuse variables that would give other channels. A template of only coords allows any."""
    ours, theirs = packed_variables(ds), packed_variables(like)
    if theirs:
        check_names(ours, theirs, roles)
        check_names(theirs, ours, roles[::-1])
    for name, variable in theirs.items():
        if set(variable.dims) - set(keep) != set(ours[name].dims) - set(keep):
            raise XjaxError(
                f"{name!r} has dims {ours[name].dims} in the {roles[0]} and {variable.dims} in "
                f"the {roles[1]}, so its channels would differ."
            )
    check_units(ds, like, roles)


def check_units(ds: xr.Dataset, like: xr.Dataset, roles: Roles) -> None:
    """Refuse other units on a packed variable or a coord."""
    names = [*packed_variables(like), *disassemble(ds).coord_names]
    owners = f"the {roles[0]}", f"the {roles[1]}"
    check_all_units(disassemble(ds), disassemble(like), names, owners)


def order_along(
    dim: Hashable, ds: xr.Dataset, like: xr.Dataset, roles: Roles, *, may_differ: bool = False
) -> Orders:
    """The order along one dim. With `may_differ`, other labels than the template's are let be."""
    mine, other = (
        Field(xr.Variable([dim], np.arange(x.sizes[dim])), disassemble(x)) for x in (ds, like)
    )
    own, wanted = mine.labels(dim), other.labels(dim)
    # One question serves the same dates and other ones, so that neither needs a trace of its own.
    order = of_indexes(permutation, own, wanted) if own and wanted else None
    order = order_on_grid(ds, like, dim) if order is None else order
    if order is None and not may_differ:
        if wanted and not own:
            raise _lacks_labels(dim, roles)
        order = aligned(mine, [other], roles).values
    return {} if order is None or np.array_equal(order, mine.variable) else {dim: order}


def _lacks_labels(name: Hashable, roles: Roles) -> XjaxError:
    return XjaxError(
        f"The {roles[1]} has the labels {name!r} and the {roles[0]} has none, so their order is "
        f"unknown.\nGive it its labels, with ds.assign_coords({name}=...)."
    )


def with_unindexed_coords(
    orders: Orders, dims: Set[Hashable], ds: xr.Dataset, like: xr.Dataset, roles: Roles
) -> Orders:
    """Those orders, and those that station names give. Other positions are refused.

    On a curvilinear grid or a mesh, such coords are all that tells one grid from another.
    """
    parts, orders = disassemble(like), dict(orders)
    unindexed = {
        name: coord
        for name, coord in parts.coords()
        if name not in parts.indexes and set(coord.dims) <= dims
    }
    for name, wanted in unindexed.items():
        if name not in ds.variables or ds.variables[name].sizes != wanted.sizes:
            raise _lacks_labels(name, roles)
        own = ds.variables[name]
        may_order = own.ndim == 1 and own.dims[0] not in orders and not is_tracer(data_of(own))
        if may_order and (order := ask(order_by_values, own, wanted)) is not None:
            orders[own.dims[0]] = order
    for name, wanted in unindexed.items():
        own = ds.variables[name].isel(orders, missing_dims="ignore").transpose(*wanted.dims)
        problem = f"The labels of {name!r} differ between the {roles[0]} and the {roles[1]}"
        if is_tracer(data_of(own)):
            is_close = jnp.isclose(own.data, wanted.data, 1e-6, 0, equal_nan=True)
            raise_if_any(~is_close, XjaxError(f"{problem}."))
        elif not ask(agree, own, wanted):
            shown = contrast(own.values, wanted.values)
            raise XjaxError(f"{problem}: {shown}.\nRegrid the data, or select the same cells.")
    return orders
