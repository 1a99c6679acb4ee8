"""The typed record of an object's labels.

Each record is a NamedTuple, because JAX compares the labels of every argument on every call, and
tuples compare in C.
"""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from xjax._base.types import Attrs, Dims
from xjax._boundary.frozen import Frozen
from xjax._xarray.indexes import Static
from xjax._xarray.subclasses import Subclass

# For each variable that has any, the part of its encoding that names other variables.
Links = dict[Hashable, Attrs]


class Snapshot(NamedTuple):
    """The values and index of a static variable, as they were when it was flattened."""

    # Takes the name, the dims, `frozen` and then the `details`.
    rebuild: Callable[..., Static]
    frozen: Frozen
    details: tuple[object, ...] = ()


class Deferred(NamedTuple):
    """In place of a snapshot: a static variable whose values are supplied on each rebuilding."""

    shape: tuple[int, ...]
    has_index: bool
    # What the supplier needs to know in order to find the values.
    slot: object


class VariableLabels(NamedTuple):
    """What a record says of one variable. `static` is None for a leaf."""

    is_coord: bool
    dims: Dims
    attrs: Attrs | None
    static: Snapshot | Deferred | None


class ByName(NamedTuple):
    """A record without the order of its coords, which plain arithmetic changes."""

    kind: type
    name: Hashable
    attrs: Attrs | None
    data_order: tuple[Hashable, ...]
    variables: dict[Hashable, VariableLabels]
    subclass: Subclass | None = None


class Record(NamedTuple):
    """Everything about an object but its leaves. Attrs are frozen, as `attrs.py` describes."""

    kind: type
    name: Hashable
    attrs: Attrs | None
    coord_names: frozenset[Hashable]
    # These three have an item for each variable, in the object's order.
    names: tuple[Hashable, ...]
    all_dims: list[Dims]
    all_attrs: list[Attrs | None]
    statics: dict[Hashable, Snapshot | Deferred]
    subclass: Subclass | None = None

    def by_name(self) -> ByName:
        """The same record, in the form that decides equality."""
        variables = {
            name: VariableLabels(name in self.coord_names, dims, attrs, self.statics.get(name))
            for name, dims, attrs in zip(self.names, self.all_dims, self.all_attrs, strict=True)
        }
        order = tuple(name for name in self.names if name not in self.coord_names)
        return ByName(self.kind, self.name, self.attrs, order, variables, self.subclass)
