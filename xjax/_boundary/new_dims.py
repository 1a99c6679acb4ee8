"""Unflattening leaves that have gained or lost axes."""

import contextvars
from collections.abc import Callable

from xjax._base.types import Dims
from xjax._boundary.labels import Labels

DimsChange = Callable[[Dims], Dims]

# While this is set, unflatten passes the dims of each leaf through it.
dims_change: contextvars.ContextVar[DimsChange | None] = contextvars.ContextVar(
    "dims", default=None
)


def with_dims(labels: Labels, change: DimsChange) -> Labels:
    """`labels` with new dims for each leaf, less the static variables on dims that went away."""
    record = labels.record
    old = dict(zip(record.names, record.all_dims, strict=True))
    attrs = dict(zip(record.names, record.all_attrs, strict=True))
    new = {name: tuple(change(old[name])) for name in labels.leaf_names}
    gone = {dim for name in new for dim in old[name]}.difference(*new.values())
    kept = tuple(name for name in record.names if name in new or gone.isdisjoint(old[name]))
    changed = record._replace(
        coord_names=record.coord_names.intersection(kept),
        names=kept,
        all_dims=[new.get(name, old[name]) for name in kept],
        all_attrs=[attrs[name] for name in kept],
        statics={name: static for name, static in record.statics.items() if name in kept},
    )
    links = labels.links and {name: own for name, own in labels.links.items() if name in kept}
    return Labels(changed, labels.leaf_names, labels.only_text, links=links)
