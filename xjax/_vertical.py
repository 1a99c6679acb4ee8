"""Interpolation on a coordinate that differs from column to column."""

from collections.abc import Hashable, Mapping
from typing import TypeVar

import jax
import jax.numpy as jnp
import xarray as xr
from jax.typing import ArrayLike

from xjax._arrays import is_numeric, to_device
from xjax._errors import XjaxError, suggestion
from xjax._kernels.floats import blend, float_dtype, widened
from xjax._kernels.modes import numpy_rules
from xjax._pytree.reorder import in_order_of
from xjax._routing.ops.indexing import on_host_if_known
from xjax._xarray.parts import DATA, assemble_like, disassemble

Data = TypeVar("Data", xr.DataArray, xr.Dataset)


@jax.jit
@numpy_rules()
def _at_first_crossing(values: jax.Array, position: jax.Array, targets: jax.Array) -> jax.Array:
    """`values` along their last axis, where `position` first takes the value of each target."""
    position, targets = widened(position), widened(targets)[..., None]
    # The last point is a cell of its own, so that one valid point can be hit.
    following = jnp.concatenate([position[..., 1:], position[..., -1:]], -1)
    within = (position < targets) & (targets < following) | (position > targets) & (
        targets > following
    )
    crossed = within | (position == targets)
    found, first = crossed.any(-1), crossed.argmax(-1, keepdims=True)

    def pick(array: jax.Array, cells: jax.Array) -> jax.Array:
        rank = max(array.ndim, cells.ndim)
        array, cells = (x[(None,) * (rank - x.ndim)] for x in (array, cells))
        return jnp.take_along_axis(array, cells, -1, mode="clip")[..., 0]

    # A hit takes its slope from the next cell, or at the end from the one before.
    has_next = jnp.isfinite(pick(following, first)) & (first[..., 0] < position.shape[-1] - 1)
    second = jnp.where(has_next[..., None], first + 1, jnp.maximum(first - 1, 0))
    start, end, wanted = pick(position, first), pick(position, second), targets[..., 0]
    has_slope = found & jnp.isfinite(end - start) & (end != start)
    start, end, at = (jnp.where(has_slope, x, y) for x, y in ((start, 0), (end, 1), (wanted, 0)))
    low, high = (pick(widened(values), cells) for cells in (first, second))
    done, left = ((x / (end - start)).astype(low.real.dtype) for x in (at - start, end - at))
    between = blend(low, high, done, left)
    result = jnp.where((done == 0) & ~jnp.isfinite(between), low, between)
    return jnp.where(found, result, jnp.nan).astype(float_dtype(values))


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
        wanted = xr.DataArray(wanted, dims=(name,)[: jnp.ndim(jnp.asarray(wanted))])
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
        return xr.Variable(
            [DATA if d == dim else d for d in variable.dims], to_device(variable.data)
        )

    def interpolated(variable: xr.Variable) -> xr.Variable:
        arguments = set_apart(variable), set_apart(position.variable), wanted.variable
        result = xr.apply_ufunc(
            lambda *x: _at_first_crossing(*map(to_device, x)),
            *arguments,
            input_core_dims=[[DATA], [DATA], []],
        )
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
