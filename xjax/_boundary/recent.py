"""Recognising labels that were split a moment ago.

A training loop passes the same labels on each call, and to take a new record of them costs several
times what JAX spends on the call. So recent labels are kept under a key that is quick to make. It
is read afresh from the object each time, and so sees any edit. Only the usual object has such a
key: one with JAX data, small plain indexes for coords, and text for attrs. A batch with new
dates has a new key, but all else of it has been seen, so only that index needs a new snapshot.
"""

from collections.abc import Hashable, Mapping
from typing import TypeVar

import pandas as pd
import xarray as xr
from xarray.indexes import PandasIndex

from xjax._base.types import PyTree, T
from xjax._boundary.dim_order import last_read
from xjax._boundary.frozen import step_key
from xjax._boundary.labels import Defer, Labels, split
from xjax._boundary.record import Deferred
from xjax._boundary.statics import snapshot
from xjax._boundary.variables import EMULATION, STORED
from xjax._jax.arrays import JAX_TYPES, Dynamic
from xjax._xarray.indexes import buffer_of
from xjax._xarray.parts import DATA, Parts, data_of, links_of, slots_of

_MOST_KEPT = 32
_LARGEST_INDEX_BYTES = 1 << 14
# Values of these types are equal only if nothing can tell them apart.
_EXACT_TYPES = frozenset({str, type(None), type(DATA)})

# All that decides the labels of a usual object but the values of its indexes; and those, by name.
_Outline = tuple[object, ...]
_Values = tuple[tuple[Hashable, bytes, Hashable], ...]
_Key = TypeVar("_Key")

_kept: dict[tuple[_Outline, _Values], Labels] = {}
_last_with_outline: dict[_Outline, tuple[_Values, Labels]] = {}


def _key(
    parts: Parts, deferred: Mapping[Hashable, Deferred | None]
) -> tuple[_Outline, _Values] | None:
    """What decides the labels of a usual object."""
    kind, own_name, own_attrs, variables, coord_names, indexes, dim_order, subclass = parts
    if len(indexes) != len(coord_names) or subclass or EMULATION.sorts_variables:
        return None
    # The texts are in one list, so that their types are checked at once. `rest` has their places.
    texts = [own_name, *variables]
    rest: list[object] = [kind, last_read(), len(texts), tuple(dim_order)]
    if own_attrs:
        texts += *own_attrs, *own_attrs.values()
    all_values: list[tuple[Hashable, bytes, Hashable]] = []
    for name, variable in variables.items():
        dims, data, attrs, encoding = slots_of(variable)
        rest.append(dims)
        if attrs:
            rest.append(len(texts))
            texts += *attrs, *attrs.values()
        if encoding:
            if STORED in encoding:
                return None
            if links := links_of(variable):
                rest.append(frozenset(links.items()))
        if name not in indexes:
            if not JAX_TYPES[type(data)]:
                return None
        elif deferred and (slot := deferred[name]):
            rest.append(slot)
        elif type(index := indexes[name]) is PandasIndex and not isinstance(data, Dynamic):
            labels = index.index
            values = buffer_of(labels)
            if values is None or values.nbytes > _LARGEST_INDEX_BYTES:
                return None
            if type(labels) is pd.Index:
                rest += data.dtype, values.dtype
                all_values.append((name, values.tobytes(), None))
            else:
                rest += data.dtype, labels.dtype
                all_values.append((name, values.tobytes(), step_key(labels)))
        else:
            return None
    is_exact = _EXACT_TYPES.issuperset(map(type, texts))
    return ((*rest, tuple(texts)), tuple(all_values)) if is_exact else None


def _with_new_values(parts: Parts, outline: _Outline, values: _Values) -> Labels | None:
    """The last labels with this outline, with new snapshots of the indexes that differ."""
    if (last := _last_with_outline.get(outline)) is None:
        return None
    old_values, old = last
    if values == old_values:
        return old
    statics = old.record.statics.copy()
    for name, *_ in set(values).difference(old_values):
        statics[name] = snapshot(parts.variables[name], parts.indexes[name])
    record = old.record._replace(statics=statics)
    labels = Labels(record, old.leaf_names, old.only_text, old.dim_order, old.links)
    labels.is_dynamic = old.is_dynamic
    return labels


def _keep(cache: dict[_Key, T], key: _Key, value: T) -> None:
    if len(cache) >= _MOST_KEPT:
        cache.clear()
    cache[key] = value


def split_again(parts: Parts, defer: Defer | None = None) -> tuple[list[PyTree], Labels]:
    """As `split`, but quicker for labels that it has just seen."""
    deferred: dict[Hashable, Deferred | None] = {}
    variables = parts.variables
    if defer is not None:
        # `defer` may be asked only once about a variable. For an index, that is done here.
        indexes = parts.indexes
        deferred = {k: defer(k, v, indexes[k]) for k, v in variables.items() if k in indexes}
    if (key := _key(parts, deferred)) is not None:
        labels = _kept.get(key)
        if labels is None and (labels := _with_new_values(parts, *key)):
            _keep(_kept, key, labels)
        if labels is not None:
            return [data_of(variables[name]) for name in labels.leaf_names], labels

    def defer_rest(
        name: Hashable, variable: xr.Variable, index: xr.Index | None
    ) -> Deferred | None:
        return deferred[name] if name in deferred else defer and defer(name, variable, index)

    leaves, labels = split(parts, defer and defer_rest)
    if key is not None:
        _keep(_kept, key, labels)
        _keep(_last_with_outline, key[0], (key[1], labels))
    return leaves, labels
