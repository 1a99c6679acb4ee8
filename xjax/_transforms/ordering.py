"""Putting the labels of one object in the order of another's."""

import numpy as np
import xarray as xr
from xarray.indexes import PandasIndex

from xjax._base.types import Labelled, LabelledT
from xjax._xarray.parts import disassemble


def in_order_of(model: Labelled, obj: LabelledT) -> LabelledT:
    """`obj`, sorted along each dim where it has the labels of `model` in another order."""
    if isinstance(obj, xr.Variable):
        return obj
    wanted, orders = disassemble(model).indexes, {}
    for name, index in disassemble(obj).indexes.items():
        other = wanted.get(name)
        if not (
            isinstance(index, PandasIndex) and type(other) is type(index) and name == index.dim
        ):
            continue
        if not index.equals(other) and index.index.is_unique:
            order = index.index.get_indexer(other.index)
            if np.array_equal(np.sort(order), np.arange(len(index.index))):
                orders[name] = order
    return obj.isel(orders) if orders else obj  # type: ignore[return-value]
