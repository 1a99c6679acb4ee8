"""A Dataset as one raw array with a channel axis, as a neural network takes it."""

import math
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import xarray as xr

from xjax._arrays import canonical, is_float, to_device
from xjax._errors import XjaxError, suggestion
from xjax._losses.pairing import fields
from xjax._pytree.parts import assemble, disassemble, new_variable
from xjax._transforms.names import Names, as_names


def pack(
    ds: xr.Dataset, keep: Names = ("batch", "lat", "lon")
) -> tuple[jax.Array, Callable[[Any], xr.Dataset]]:
    """One array with the axes `(*keep, channel)`, and a function that turns such an array back.

    Channels run through the variables in the order of their names, and within a variable
    through its other dims in the order of theirs. A variable that lacks a kept dim is
    broadcast; on the way back it takes the first cell along that dim. Text, dates and bounds
    are not packed, and come back unchanged.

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
    numeric = {name: field.variable for name, field in fields(ds, "Dataset").items()}
    if not numeric:
        raise XjaxError("The Dataset has no numeric variables to pack.")
    kept, parts = {dim: ds.sizes[dim] for dim in keep}, disassemble(ds.copy(deep=False))
    folded: dict[Hashable, dict[Hashable, int]] = {}
    columns = []
    for name in sorted(numeric, key=str):
        variable = numeric[name]
        folded[name] = {
            d: variable.sizes[d] for d in sorted(variable.dims, key=str) if d not in kept
        }
        whole = new_variable(variable.dims, to_device(variable.data, repr(name))).set_dims(
            kept | folded[name]
        )
        columns.append(whole.data.reshape(*kept.values(), math.prod(folded[name].values())))
    packed = jnp.concatenate(columns, axis=-1)
    shape, packed_dtype = packed.shape, packed.dtype

    def unpack(array: Any) -> xr.Dataset:
        """The Dataset whose channels `array` holds."""
        if jnp.shape(array) != shape:
            raise XjaxError(
                f"Expected an array of shape {shape} for {(*keep, 'channel')}, not "
                f"{jnp.shape(array)}."
            )
        variables, start = {k: v.copy(deep=False) for k, v in parts.variables.items()}, 0
        for name, sizes in folded.items():
            like, stop = parts.variables[name], start + math.prod(sizes.values())
            block = new_variable(
                (*kept, *sizes),
                array[..., start:stop].reshape(*kept.values(), *sizes.values()),
                like.attrs,
            )
            block = block.isel({dim: 0 for dim in kept if dim not in like.dims}).transpose(
                *like.dims
            )
            # Floats get their own dtype back. Integers do not: a model's output would be truncated.
            if is_float(like.dtype) and array.dtype == packed_dtype:
                block.data = block.data.astype(canonical(like.dtype))
            variables[name], start = block, stop
        unpacked: xr.Dataset = assemble(parts._replace(variables=variables))
        return unpacked

    return packed, unpack
