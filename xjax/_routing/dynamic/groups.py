"""Grouped reductions by dynamic labels, which one trace serves for each number of groups.

xarray labels the reduction of as many stand-in groups. The kernel is told, by a table that is fed
on each call, which cells are really in each. The groups' own labels then replace the stand-ins.
"""

import math
from collections.abc import Callable, Hashable

import numpy as np
import pandas as pd
import xarray as xr
from xarray.indexes import PandasIndex

from xjax._base.context import setting
from xjax._base.types import DataWithCoords
from xjax._dynamic.graph import feed, pin, true_in_all_slices
from xjax._dynamic.indexes import computed, indexed_label
from xjax._dynamic.nodes import Value
from xjax._dynamic.operations import apply, node_of
from xjax._jax.arrays import is_jax
from xjax._kernels.segments import Members
from xjax._routing.dynamic.lookups import with_values
from xjax._routing.ops.groupby import Waiting, waiting
from xjax._routing.patch import Function
from xjax._xarray.parts import assemble, data_of, disassemble

# Up to this many cells, it does not matter how much the groups are padded.
_FEW_CELLS = 2**18


def _factorized(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return pd.factorize(np.ravel(labels), sort=True)


def _codes(labels: np.ndarray) -> np.ndarray:
    return _factorized(labels)[0]


def _index(labels: np.ndarray, name: Hashable) -> xr.Index:
    uniques = _factorized(labels)[1]
    uniques = uniques.astype(object) if uniques.dtype.kind in "SU" else uniques
    return PandasIndex(uniques, name, uniques.dtype)


def _has_no_gaps(codes: np.ndarray) -> bool:
    return bool((codes >= 0).all())


def _layout(codes: np.ndarray, cells_for_each: int) -> tuple[int, int]:
    """The number of groups, and the size to which they are padded.

    That size follows from the number, as far as it can without wasting much. It leaves room for a
    run of dates whose first and last months have only a day each, and doubles if that is too few.
    """
    sizes = np.bincount(codes)
    count, most = len(sizes), len(codes) - len(sizes) + 1
    width = math.ceil(1.1 * len(codes) / max(count - 2, 1)) + 1
    while width < sizes.max():
        width *= 2
    return count, most if count * most * cells_for_each <= _FEW_CELLS else min(width, most)


def _members(codes: np.ndarray, width: int) -> np.ndarray:
    """The table of members, with each group's size as a last column, so that it is one feed."""
    members = Members.of_runs(np.argsort(codes, kind="stable"), np.bincount(codes), width)
    return np.column_stack(members).astype(np.int32)


def reduced(
    groupby: Function,
    obj: DataWithCoords,
    labels: xr.DataArray,
    reduce: Callable[[Value], DataWithCoords],
) -> DataWithCoords | None:
    """`reduce(groupby(obj, labels))`, or None if that needs the labels themselves."""
    name, node = labels.name or "group", node_of(labels.data)
    grouped = [
        v for _, v in disassemble(obj).data_vars() if not set(labels.dims).isdisjoint(v.dims)
    ]
    is_on_jax = grouped and all(is_jax(data_of(variable)) for variable in grouped)
    if not (is_on_jax and node and not node.blocks and isinstance(labels.dtype, np.dtype)):
        return None
    codes = apply(_codes, node)
    if not true_in_all_slices(apply(_has_no_gaps, codes)):
        return None
    cells_for_each = max(variable.size for variable in grouped) // labels.size
    count, width = pin(apply(_layout, codes, cells_for_each), is_read=False)
    table = feed(apply(_members, codes, width))
    numbers = np.minimum(np.arange(labels.size), count - 1).reshape(labels.shape)
    stand_in = with_values(labels.drop_vars([name], errors="ignore"), numbers).rename(name)
    groups = groupby(obj.drop_vars([name], errors="ignore"), stand_in.assign_attrs(labels.attrs))
    members = Members(table[:, :-1], table[:, -1])
    with setting(waiting, Waiting(members=(given := [members]))):
        parts = disassemble(reduce(groups))
    if given:  # no kernel has taken them, so xarray has gone over the stand-ins
        return None
    index = computed(_index, node, name)
    variable = indexed_label(name, index, parts.variables[name]).variable
    variables, indexes = parts.variables | {name: variable}, {**parts.indexes, name: index}
    return assemble(parts._replace(variables=variables, indexes=indexes))  # type: ignore[return-value]
