"""Folding the dims of variables into one axis of channels, and unfolding it."""

import math
from collections.abc import Hashable, Mapping

import jax.numpy as jnp
import xarray as xr

from xjax._boundary.walk import on_any_axes
from xjax._xarray.parts import data_of, new_variable

Sizes = dict[Hashable, int]
# For each variable in the order of the channels, the dims that are folded into them.
Folds = Mapping[Hashable, Sizes]
CHANNEL = "__channel__"


def spans_of(folds: Folds) -> dict[Hashable, range]:
    """The channels of each variable."""
    spans, start = {}, 0
    for name, sizes in folds.items():
        spans[name] = range(start, start := start + math.prod(sizes.values()))
    return spans


@on_any_axes
def folded(variables: dict[Hashable, xr.Variable], kept: Sizes, folds: Folds) -> xr.Variable:
    """The variables side by side, with the dims `kept` and then `CHANNEL`."""
    columns = [
        variables[name]
        .set_dims(kept | sizes)
        .data.reshape(*kept.values(), math.prod(sizes.values()))
        for name, sizes in folds.items()
    ]
    return new_variable((*kept, CHANNEL), jnp.concatenate(columns, axis=-1))


@on_any_axes
def unfolded(packed: xr.Variable, folds: Folds) -> dict[Hashable, xr.Variable]:
    """The reverse of `folded`. Each variable has all the kept dims."""
    blocks, start, array = {}, 0, data_of(packed)
    for name, sizes in folds.items():
        stop = start + math.prod(sizes.values())
        cells = array[..., start:stop].reshape((*packed.shape[:-1], *sizes.values()))  # type: ignore[index]
        blocks[name], start = new_variable((*packed.dims[:-1], *sizes), cells), stop
    return blocks
