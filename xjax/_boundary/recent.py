"""Recognising labels that were split a moment ago.

A training loop passes the same labels on each call, and to take a new record of them costs several
times what JAX spends on the call. So recent labels are kept under a key that is quick to make. It
is read afresh from the object each time, and so sees any edit. Only the usual object has such a
key: one with JAX data, small plain indexes for coords, and text for attrs.
"""

from collections.abc import Hashable, Mapping
from itertools import chain

import pandas as pd
import xarray as xr
from xarray.indexes import PandasIndex

from xjax._base.types import PyTree
from xjax._boundary.dim_order import last_read
from xjax._boundary.frozen import step_key
from xjax._boundary.labels import Defer, Labels, split
from xjax._boundary.record import Deferred
from xjax._boundary.variables import EMULATION, STORED
from xjax._jax.arrays import JAX_TYPES, Dynamic
from xjax._xarray.indexes import buffer_of
from xjax._xarray.parts import DATA, Parts, attrs_of, data_of, dims_of, encoding_of, links_of

_MOST_KEPT = 32
_LARGEST_INDEX_BYTES = 1 << 14
# Values of these types are equal only if nothing can tell them apart.
_EXACT_TYPES = frozenset({str, type(None), type(DATA)})

_kept: dict[Hashable, Labels] = {}


def _key(parts: Parts, deferred: Mapping[Hashable, Deferred | None]) -> Hashable:
    """What decides the labels of a usual object, or None."""
    kind, own_name, own_attrs, variables, coord_names, indexes, dim_order, subclass = parts
    if len(indexes) != len(coord_names) or subclass or EMULATION.sorts_variables:
        return None
    # The texts are in one list, so that their types are checked at once. `rest` has their places.
    texts = [own_name, *chain(*(own_attrs or {}).items())]
    rest: list[object] = [kind, len(texts), last_read()]
    for name, variable in variables.items():
        data, attrs, index = data_of(variable), attrs_of(variable), indexes.get(name)
        rest += name, dims_of(variable), len(texts)
        texts.append(name)
        if attrs:
            texts += *attrs, *attrs.values()
        if encoding := encoding_of(variable):
            if STORED in encoding:
                return None
            rest += links_of(variable).items()
        if index is None:
            if not JAX_TYPES[type(data)]:
                return None
            continue
        if deferred and (slot := deferred[name]):
            rest.append(slot)
            continue
        if type(index) is not PandasIndex or isinstance(data, Dynamic):
            return None
        labels = index.index
        values = buffer_of(labels)
        if values is None or values.nbytes > _LARGEST_INDEX_BYTES:
            return None
        rest += data.dtype, values.dtype, values.tobytes()
        if type(labels) is not pd.Index:
            rest += labels.dtype, step_key(labels)
    is_exact = _EXACT_TYPES.issuperset(map(type, texts))
    return (tuple(texts), tuple(dim_order), *rest) if is_exact else None


def split_again(parts: Parts, defer: Defer | None = None) -> tuple[list[PyTree], Labels]:
    """As `split`, but quicker for labels that it has just seen."""
    deferred: dict[Hashable, Deferred | None] = {}
    if defer is not None:
        # `defer` may be asked only once about a variable. For an index, that is done here.
        variables, indexes = parts.variables, parts.indexes
        deferred = {k: defer(k, v, indexes[k]) for k, v in variables.items() if k in indexes}
    key = _key(parts, deferred)
    if labels := _kept.get(key):
        return [data_of(parts.variables[name]) for name in labels.leaf_names], labels

    def defer_rest(
        name: Hashable, variable: xr.Variable, index: xr.Index | None
    ) -> Deferred | None:
        return deferred[name] if name in deferred else defer and defer(name, variable, index)

    leaves, labels = split(parts, defer and defer_rest)
    if key is not None:
        if len(_kept) >= _MOST_KEPT:
            _kept.clear()
        _kept[key] = labels
    return leaves, labels
