"""Putting the labels of one object in the order of another's.

Wherever xjax pairs two objects, the same labels in another order are put in order, and other labels
are refused. The order is worked out on the host. If the labels are dynamic, a trace depends only on
that order.
"""

from collections.abc import Container, Hashable, Iterable, Mapping

import numpy as np
import xarray as xr
from xarray.indexes import PandasIndex

from xjax._base.types import Labelled, LabelledT, T
from xjax._boundary.describe import brief, contrast
from xjax._dynamic.operations import ask
from xjax._xarray.parts import disassemble


def permutation(index: xr.Index, reference: xr.Index) -> np.ndarray | None:
    """The positions in `index` of the labels of `reference`, if they are its own, shuffled."""
    mine, theirs = index.to_pandas_index(), reference.to_pandas_index()
    if mine.equals(theirs) or not (
        mine.is_unique and theirs.is_unique and len(mine) == len(theirs)
    ):
        return None
    order: np.ndarray = mine.get_indexer(theirs)
    return order if (order >= 0).all() else None


def difference(index: xr.Index, reference: xr.Index, roles: tuple[str, str]) -> str | None:
    """How the labels of two indexes differ, if they do in more than their order."""
    mine, theirs = index.to_pandas_index(), reference.to_pandas_index()
    if mine.equals(theirs) or permutation(index, reference) is not None:
        return None
    extras = zip(roles, (mine[~mine.isin(theirs)], theirs[~theirs.isin(mine)]), strict=True)
    only = "".join(f" Only in {role}: {brief(x)}." for role, x in extras if len(x))
    return f"{contrast(mine, theirs)}.{only}"


def _sorted_by(wanted: Mapping[Hashable, xr.Index], obj: LabelledT) -> LabelledT:
    orders: dict[Hashable, np.ndarray] = {}
    for name, index in disassemble(obj).indexes.items():
        other = wanted.get(name)
        if not isinstance(index, PandasIndex) or type(other) is not type(index) or other is index:
            continue
        if index.dim not in orders and (order := ask(permutation, index, other)) is not None:
            orders[index.dim] = order
    return obj.isel(orders) if orders else obj  # type: ignore[return-value]


def in_order_of(model: Labelled, obj: LabelledT) -> LabelledT:
    """`obj`, sorted along each dim where it has the labels of `model` in another order."""
    return _sorted_by(disassemble(model).indexes, obj)


def in_one_order(items: Iterable[T], dims: Container[Hashable] | None = None) -> list[T]:
    """`items`, with each xarray object in the order of the first that has labels along a dim."""
    wanted: dict[Hashable, xr.Index] = {}
    ordered = []
    for item in items:
        if isinstance(item, xr.DataArray | xr.Dataset):
            item = _sorted_by(wanted, item)
            for name, index in disassemble(item).indexes.items():
                if dims is None or getattr(index, "dim", None) in dims:
                    wanted.setdefault(name, index)
        ordered.append(item)
    return ordered
