"""Interpolation on a coordinate that differs from column to column."""

import functools
from collections.abc import Hashable, Mapping
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax.typing import ArrayLike

from xjax._base.errors import XjaxError, suggestion
from xjax._base.listed import listed
from xjax._base.types import Values
from xjax._boundary.match import in_order_of
from xjax._boundary.walk import on_any_axes
from xjax._dynamic.operations import ask
from xjax._jax.arrays import (
    Dynamic,
    as_host,
    checked_for_jax,
    is_float,
    is_jax,
    is_numeric,
    to_device,
)
from xjax._jax.tracing import is_tracer
from xjax._kernels.crossings import at_first_crossing
from xjax._kernels.two_floats import TwoFloats
from xjax._routing.ops.indexing import on_host_if_known
from xjax._routing.precision import STEPS_TO_INTERPOLATE, too_coarse
from xjax._xarray.parts import DATA, assemble_like, disassemble

Data = TypeVar("Data", xr.DataArray, xr.Dataset)


def _is_rounded(values: Values) -> bool:
    return is_float(values.dtype) and values.dtype.itemsize < 8


@listed("levels_are_too_fine", is_about_form=True)
def _is_too_fine(position: np.ndarray, dtype: np.dtype) -> bool:
    """Whether most cells along the last axis are too narrow to interpolate across in `dtype`."""
    widths = abs(np.diff(position.astype(float)))
    least = STEPS_TO_INTERPOLATE * float(jnp.finfo(dtype).eps) / 2 * abs(position[..., 1:])
    return bool(((widths > 0) & (widths < least)).sum() > (widths >= least).sum())


def _in_two_floats(values: Values, what: str) -> TwoFloats:
    if not (is_jax(values) or isinstance(values, Dynamic)):
        values = as_host(values, what)
    if not is_numeric(values.dtype):
        checked_for_jax(values, what)
    return TwoFloats(*map(to_device, TwoFloats.of(values)))


def _interpolate(values: Values, position: Values, targets: Values, name: Hashable) -> jax.Array:
    """Along the last axis of the first two. Host labels keep all their digits."""
    pairs = _in_two_floats(position, "the position"), _in_two_floats(targets, "the targets")
    is_finer = not is_jax(position) and not _is_rounded(position)
    is_blurred = is_finer and is_tracer(targets) and _is_rounded(targets)
    if is_blurred and ask(_is_too_fine, position, np.dtype(np.float32)):
        raise too_coarse("interp_along at traced targets", name, targets.dtype)
    is_rounded = _is_rounded(position) or _is_rounded(targets)
    return at_first_crossing(to_device(values), *pairs, is_rounded=is_rounded)


@on_any_axes
def interp_along(
    obj: Data,
    position: xr.DataArray | Hashable,
    dim: Hashable,
    targets: Mapping[Hashable, ArrayLike | xr.DataArray],
) -> Data:
    """Interpolate linearly along `dim`, on a position that may differ from column to column.

    It takes model levels to pressure levels, or back. It has a gradient in the data, the position
    and the targets.

    Args:
        obj: The data. Variables without `dim` stay as they are. Coords along it are dropped.
        position: Where each cell lies, or the name of such a variable of `obj`. It may be traced,
            rise or fall along `dim`, and have NaN. If it passes a target twice, the first counts.
        dim: The dim to interpolate along.
        targets: One name, and the positions wanted. A list of them becomes a dim of that name. A
            DataArray is broadcast by name.

    Returns:
        `obj` at the targets, which are a coord of it. Outside a column's range it is NaN.

    Examples:
        >>> wind = xr.DataArray([[0.0, 10.0], [0.0, 10.0]], dims=("x", "level"))
        >>> pressure = xr.DataArray([[1000.0, 500.0], [750.0, 500.0]], dims=("x", "level"))
        >>> interp_along(wind, pressure, "level", {"pressure": [750.0]}).values
        array([[5.],
               [0.]], dtype=float32)
    """
    if not isinstance(targets, Mapping) or len(targets) != 1:
        raise TypeError("targets must map one name to its positions, as in {'pressure': levels}.")
    ((name, wanted),) = targets.items()
    position = position if isinstance(position, xr.DataArray) else obj[position]
    for what, each in ("data", obj), ("position", position):
        if dim not in each.dims:
            raise XjaxError(
                f"interp_along: the {what} has no dim {dim!r}. {suggestion(dim, each.dims)}"
            )
    wanted = on_host_if_known(wanted)
    if not isinstance(wanted, xr.DataArray):
        wanted = xr.DataArray(wanted, dims=(name,)[: np.ndim(wanted)])
    if (dim in wanted.dims and dim != name) or (name != dim and name in obj.dims):
        raise XjaxError(
            f"interp_along: the targets need a name and dims of their own, not {name!r} and "
            f"{wanted.dims}."
        )
    others = [in_order_of(obj, position), wanted if name == dim else in_order_of(obj, wanted)]
    xr.align(obj, *others[: 1 if name == dim else 2], join="exact", copy=False)
    position, wanted = others

    # The old dim gets a name that the targets cannot have.
    def set_apart(variable: xr.Variable) -> xr.Variable:
        return xr.Variable([DATA if d == dim else d for d in variable.dims], variable.data)

    def interpolated(variable: xr.Variable) -> xr.Variable:
        arguments = set_apart(variable), set_apart(position.variable), wanted.variable
        interpolate = functools.partial(_interpolate, name=position.name or name)
        result = xr.apply_ufunc(interpolate, *arguments, input_core_dims=[[DATA], [DATA], []])
        new_dims = [d for d in wanted.dims if d == dim or d not in variable.dims]
        order = [new for d in variable.dims for new in (new_dims if d == dim else [d])]
        result.attrs = variable.attrs
        return result.transpose(*order, ...)

    parts, variables = disassemble(obj), {}
    for key, variable in parts.variables.items():
        if key == name:
            continue
        if dim not in variable.dims:
            variables[key] = variable.copy(deep=False)
        elif key not in parts.coord_names and is_numeric(variable.dtype):
            variables[key] = interpolated(variable)
    result = assemble_like(obj, parts._replace(dim_order=()).having(variables))
    offered = {k: v.variable for k, v in position.coords.items() if dim not in v.dims}
    offered |= {k: v.variable for k, v in wanted.coords.items()}
    added = {
        k: v for k, v in offered.items() if k not in variables and set(v.dims) <= set(result.dims)
    }
    return result.assign_coords(added | {name: wanted.variable})
