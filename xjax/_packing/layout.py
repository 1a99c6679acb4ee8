"""A Dataset as one raw array with a channel axis, as a neural network takes it."""

import math
from collections.abc import Callable, Hashable
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from xarray.indexes import PandasIndex

from xjax._base.errors import XjaxError, suggestion
from xjax._base.types import Names, Values, as_names
from xjax._boundary.match import have_same_labels, of_indexes
from xjax._boundary.units import check_all_units
from xjax._boundary.walk import on_any_axes
from xjax._dynamic.operations import ask
from xjax._geo.grid import GRID_LATITUDE, GRID_LONGITUDE, LATITUDE, LONGITUDE, recognised
from xjax._geo.links import bounds_and_mappings
from xjax._geo.positions import order_of_positions
from xjax._jax.arrays import canonical, is_float, to_device
from xjax._kernels.framework.modes import numpy_rules
from xjax._losses.pairing import Field, aligned, check_names, fields
from xjax._xarray.parts import assemble, data_of, disassemble, new_variable

Sizes = dict[Hashable, int]
_CHANNEL = "__channel__"


def _packed_fields(ds: xr.Dataset) -> dict[Hashable, Field]:
    # Cell measures are packed, though losses skip them: checkpoints rely on these channels.
    return fields(ds, "Dataset", bounds_and_mappings(disassemble(ds)))


def _in_order_of(like: xr.Dataset, ds: xr.Dataset, keep: tuple[Hashable, ...]) -> xr.Dataset:
    """`ds` with the channels that `like` has, or an error."""
    if not isinstance(like, xr.Dataset):
        raise TypeError(f"like must be a Dataset, not a {type(like).__name__}.")
    ours, theirs, roles = _packed_fields(ds), _packed_fields(like), ("Dataset", "template")
    if theirs:
        check_names(ours, theirs, roles)
        check_names(theirs, ours, roles[::-1])
    for name, field in theirs.items():
        if set(field.variable.dims) - set(keep) != set(ours[name].variable.dims) - set(keep):
            raise XjaxError(
                f"{name!r} has dims {ours[name].variable.dims} in the Dataset and "
                f"{field.variable.dims} in the template, so its channels would differ."
            )
    names = [*theirs, *disassemble(ds).coord_names]
    check_all_units(disassemble(ds), disassemble(like), names, ("the Dataset", "the template"))
    order = {}
    for dim in {dim for field in ours.values() for dim in field.variable.dims} & set(like.dims):
        mine, other = (
            Field(xr.Variable([dim], np.arange(x.sizes[dim])), disassemble(x)) for x in (ds, like)
        )
        own, wanted = mine.labels(dim), other.labels(dim)
        if dim in keep and not (own and wanted and of_indexes(have_same_labels, own, wanted)):
            # Batches and dates change from call to call, and make no channels.
            if (places := _order_on_grid(ds, like, dim)) is not None:
                order[dim] = places
            continue
        if wanted and not own:
            raise XjaxError(
                f"The template has labels along {dim!r} and the Dataset has none, so their order "
                f"is unknown.\nGive it its labels, with ds.assign_coords({dim}=...)."
            )
        order[dim] = aligned(mine, [other], roles).values
    return ds.isel(order)


def _order_on_grid(ds: xr.Dataset, like: xr.Dataset, dim: Hashable) -> np.ndarray | None:
    """The order along a kept dim whose labels are not quite the template's, if they are floats."""
    indexes = [disassemble(each).indexes.get(dim) for each in (ds, like)]
    if not all(isinstance(each, PandasIndex) for each in indexes):
        return None
    is_latitude, is_longitude = (
        any(dim in recognised(each, quantity) for each in (ds, like) for quantity in kinds)
        for kinds in ((LATITUDE, GRID_LATITUDE), (LONGITUDE, GRID_LONGITUDE))
    )
    return ask(order_of_positions, *indexes, is_latitude, is_longitude)


@on_any_axes
def _joined(
    variables: dict[Hashable, xr.Variable], kept: Sizes, folded: dict[Hashable, Sizes]
) -> xr.Variable:
    columns = [
        variables[name]
        .set_dims(kept | sizes)
        .data.reshape(*kept.values(), math.prod(sizes.values()))
        for name, sizes in folded.items()
    ]
    return new_variable((*kept, _CHANNEL), jnp.concatenate(columns, axis=-1))


@on_any_axes
def _parted(packed: xr.Variable, folded: dict[Hashable, Sizes]) -> dict[Hashable, xr.Variable]:
    blocks, start, array = {}, 0, data_of(packed)
    for name, sizes in folded.items():
        stop = start + math.prod(sizes.values())
        cells = array[..., start:stop].reshape((*packed.shape[:-1], *sizes.values()))  # type: ignore[index]
        blocks[name], start = new_variable((*packed.dims[:-1], *sizes), cells), stop
    return blocks


@numpy_rules(allow_nan=False)
def pack(
    ds: xr.Dataset, keep: Names = ("batch", "lat", "lon"), *, like: xr.Dataset | None = None
) -> tuple[jax.Array, Callable[[Values], xr.Dataset]]:
    """One array with the axes `(*keep, channel)`, and a function that turns such an array back.

    Channels run through the variables in the order of their names, and within a variable
    through its other dims in the order of theirs. Along each of those dims they follow the
    Dataset's own labels, or those of `like`.

    Args:
        ds: What to pack. Text, dates and bounds are not packed, and come back unchanged.
        keep: The dims that stay axes. A variable that lacks one is broadcast; on the way back it
            takes the first cell along that dim.
        like: A template, such as the training data or only its coords. Labels are put in its
            order, and variables or labels that would give other channels are refused. So are other
            `units`. Along a kept dim, floats of another width and longitudes of another
            convention count as the template's. Other labels there are left as they are, unless
            they are latitudes or longitudes that run another way.

    Returns:
        The array, and a function that makes a Dataset of such an array, labelled as packed.

    Examples:
        >>> ds = xr.Dataset({"t": (("x", "level"), [[1.0, 2.0]]), "orog": ((), 9.0)})
        >>> array, unpack = pack(ds, keep="x")
        >>> array
        Array([[9., 1., 2.]], dtype=float32)
        >>> unpack(array * 2).t.data
        Array([[2., 4.]], dtype=float32)
    """
    if not isinstance(ds, xr.Dataset):
        raise TypeError(f"pack takes a Dataset, not a {type(ds).__name__}. Use array.to_dataset().")
    keep = as_names(keep)
    for dim in keep:
        if dim not in ds.dims:
            raise XjaxError(
                f"keep has {dim!r}, which is not a dim of the Dataset. {suggestion(dim, ds.dims)}"
            )
    ds = ds if like is None else _in_order_of(like, ds, keep)
    numeric = {name: field.variable for name, field in _packed_fields(ds).items()}
    if not numeric:
        raise XjaxError("The Dataset has no numeric variables to pack.")
    kept, parts = {dim: ds.sizes[dim] for dim in keep}, disassemble(ds.copy(deep=False))
    folded = {
        name: {
            d: numeric[name].sizes[d] for d in sorted(numeric[name].dims, key=str) if d not in kept
        }
        for name in sorted(numeric, key=str)
    }
    on_device = {k: new_variable(v.dims, to_device(v.data, repr(k))) for k, v in numeric.items()}
    packed = _joined(on_device, kept, folded).data
    shape, packed_dtype = packed.shape, packed.dtype

    def unpack(array: Values) -> xr.Dataset:
        """The Dataset whose channels `array` holds."""
        if jnp.shape(array) != shape:
            raise XjaxError(
                f"Expected an array of shape {shape} for {(*keep, 'channel')}, not "
                f"{jnp.shape(array)}."
            )
        variables = {k: v.copy(deep=False) for k, v in parts.variables.items()}
        for name, block in _parted(new_variable((*kept, _CHANNEL), array), folded).items():
            own = parts.variables[name]
            block = block.isel({dim: 0 for dim in kept if dim not in own.dims}).transpose(*own.dims)
            block.attrs = own.attrs
            # Floats get their own dtype back. Integers do not: a model's output would be truncated.
            if is_float(own.dtype) and array.dtype == packed_dtype:
                block.data = block.data.astype(canonical(own.dtype))
            variables[name] = block
        return cast(xr.Dataset, assemble(parts._replace(variables=variables)))

    return packed, unpack
