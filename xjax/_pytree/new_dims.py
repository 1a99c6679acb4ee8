"""Unflattening leaves that have gained or lost axes."""

import contextvars
from collections.abc import Callable, Hashable

from xjax._pytree.labels import Labels

DimsChange = Callable[[tuple[Hashable, ...]], tuple[Hashable, ...]]

# While this is set, unflatten passes the dims of each leaf through it.
dims_change: contextvars.ContextVar[DimsChange | None] = contextvars.ContextVar(
    "dims", default=None
)


def with_dims(labels: Labels, change: DimsChange) -> Labels:
    """`labels` with new dims for each leaf, less the static variables on dims that went away."""
    kind, own_name, names, coord_names, all_dims, all_attrs, statics = labels.record
    old = dict(zip(names, all_dims, strict=True))
    new = {name: tuple(change(old[name])) for name in labels.leaf_names}
    gone = {dim for name in new for dim in old[name]}.difference(*new.values())
    kept = tuple(name for name in names if name in new or gone.isdisjoint(old[name]))
    record = (
        kind,
        own_name,
        kept,
        coord_names.intersection(kept),
        [new.get(name, old[name]) for name in kept],
        [*(all_attrs[names.index(name)] for name in kept), all_attrs[-1]],
        {name: static for name, static in statics.items() if name in kept},
    )
    return Labels(record, labels.leaf_names, labels.only_text)
