"""Splitting an xarray object into leaves and labels.

The leaves are the numeric data variables and the traced coords. All the rest is the labels, which
JAX keeps in the treedef and compares to decide whether it may reuse a trace. So labels must be
equal exactly when no xarray call can tell them apart, and must not change once they are taken.
"""

import contextvars
import functools
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

import numpy as np
import xarray as xr
from jax.tree_util import DictKey, GetAttrKey

from xjax._base.types import Dims, Labelled, PyTree
from xjax._boundary.attrs import freeze_all, thaw
from xjax._boundary.building import Builder, LabelResolver
from xjax._boundary.describe import Difference, differences, summary
from xjax._boundary.dim_order import last_read
from xjax._boundary.loading import compute_together, leaf_values
from xjax._boundary.placeholder import Placeholder
from xjax._boundary.record import ByName, Deferred, Links, Record, Snapshot
from xjax._boundary.statics import snapshot
from xjax._boundary.variables import STORED, as_transformed, is_traced_coord
from xjax._jax.arrays import JAX_TYPES, Dynamic, fits_jax, is_jax, is_lazy, is_numeric
from xjax._xarray.indexes import is_on_file
from xjax._xarray.parts import DATA, Parts, attrs_of, data_of, dims_of, encoding_of, links_of

# Is shown each static variable and its index, and may leave its values out of the labels.
Defer = Callable[[Hashable, xr.Variable, xr.Index | None], Deferred | None]

_STATIC = object()
_PLAIN_NAMES = frozenset({str, np.str_, type(None), type(DATA)})
# The labels that this thread last found unequal. JAX prints both when it refuses two trees, and a
# summary has no room for everything, so each of these also says how it differs from the other.
_last_unequal = contextvars.ContextVar[Sequence["weakref.ref[Labels]"]]("last_unequal", default=())


class Labels:
    """Everything about an xarray object but its leaves: the static part of its treedef."""

    __slots__ = (
        "__weakref__",
        "_builder",
        "_by_name",
        "dim_order",
        "is_dynamic",
        "last_read",
        "leaf_names",
        "links",
        "only_text",
        "record",
    )

    def __init__(
        self,
        record: Record,
        leaf_names: Dims,
        only_text: bool,
        dim_order: Dims = (),
        links: Links | None = None,
    ) -> None:
        self.record, self.leaf_names = record, leaf_names
        # Stored labels have neither of these, and match any.
        self.dim_order, self.links = dim_order, links
        self.last_read = last_read()
        # Whether all attrs are text, which needs no thawing.
        self.only_text = only_text
        # Whether some of them are those of a trace, and so have no values once it has ended.
        self.is_dynamic = False
        self._by_name: ByName | None = None
        self._builder: Builder | None = None

    def by_name(self) -> ByName:
        """The record without the order of its coords."""
        if self._by_name is None:
            self._by_name = self.record.by_name()
        return self._by_name

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        if not isinstance(other, Labels):
            return NotImplemented
        differs = self.record != other.record and self.by_name() != other.by_name()
        is_odd = self.links != other.links or self.dim_order != other.dim_order
        if differs or (is_odd and self.unrecorded_difference(other)):
            _last_unequal.set((weakref.ref(self), weakref.ref(other)))
            return False
        return self._odd_names() == other._odd_names()

    def unrecorded_difference(self, other: "Labels") -> str | None:
        """What makes two labels unequal though their records are equal, if anything does."""
        if self.links is not None and other.links is not None and self.links != other.links:
            return (
                f"the encoding names other variables: {self.links} against {other.links} "
                "(.drop_encoding() drops that)"
            )
        has_been_read = min(self.last_read, other.last_read) != last_read()
        orders = self.dim_order, other.dim_order
        if has_been_read and all(orders) and orders[0] != orders[1]:
            return (
                f"the order of the dims, which a trace has read, is {orders[0]} against {orders[1]}"
            )
        return None

    def _odd_names(self) -> set[tuple[Hashable, type]] | None:
        """The names that are not text, with their types, since the names 1 and 1.0 are equal."""
        names = (self.record.name, *self.record.names)
        if _PLAIN_NAMES.issuperset(map(type, names)):
            return None
        return {(name, type(name)) for name in names if type(name) not in _PLAIN_NAMES}

    def __hash__(self) -> int:
        return hash((self.record.kind, self.leaf_names))

    def __reduce__(self) -> tuple[type, tuple[Record, Dims, bool, Dims, Links | None]]:
        return Labels, (self.record, self.leaf_names, self.only_text, self.dim_order, self.links)

    def __repr__(self) -> str:
        pair = [each() for each in _last_unequal.get()]
        others = [x for x in pair if x is not None and x is not self]
        unlike = next(self.differences(others[0]), None) if len(others) == 1 and all(pair) else None
        return summary(self.by_name(), unlike)

    def differences(self, other: "Labels") -> Iterator[Difference]:
        """Each thing that makes two labels unequal."""
        if self.by_name() != other.by_name():
            yield from differences(self.by_name(), other.by_name())
        elif text := self.unrecorded_difference(other):
            yield Difference(text)

    def build(
        self,
        leaves: Sequence[PyTree],
        resolve: LabelResolver | None = None,
        inherited: Mapping[Hashable, int] | None = None,
    ) -> Labelled:
        """A new object with these labels and `leaves`. `inherited` gives more sizes to fit."""
        if self._builder is None:
            copy_attrs = dict.copy if self.only_text else thaw
            self._builder = Builder(
                self.record, self.leaf_names, self.dim_order, self.links or {}, copy_attrs
            )
        return self._builder.build(leaves, resolve, inherited or {})


def _host_leaf(variable: xr.Variable) -> PyTree:
    """The leaf of a variable that does not hold a JAX array, or `_STATIC` if it has none."""
    data = data_of(variable)
    if isinstance(data, Placeholder):
        return data.leaf
    if not is_numeric(data.dtype):
        return _STATIC
    if isinstance(data, Dynamic):
        return traced if is_jax(traced := data.for_jax()) else _STATIC
    if isinstance(data, np.ndarray) or is_on_file(data) or is_lazy(data):
        values = leaf_values(variable)
        # JAX would wrap large integers round. As static values they stay right.
        return values if not isinstance(values, np.ndarray) or fits_jax(values) else _STATIC
    return data


@functools.lru_cache(maxsize=256)
def _leaf_order(names: Dims, static_names: Dims, coord_names: frozenset[Hashable]) -> Dims:
    """Data by name, then coords by name. Models unflatten with the treedef of another Dataset."""
    static = set(static_names)
    leaves = [name for name in names if name not in static]
    try:
        return tuple(sorted(leaves, key=lambda name: (name in coord_names, name)))
    except TypeError:  # names of mixed types
        return tuple(sorted(leaves, key=lambda name: (name in coord_names, repr(name))))


def split(parts: Parts, defer: Defer | None = None) -> tuple[list[PyTree], Labels]:
    """The leaves and labels of an object."""
    kind, own_name, own_attrs, variables, coord_names, indexes, dim_order, subclass = (
        as_transformed(parts)
    )
    names, each = tuple(variables), variables.values()
    data = dict(zip(names, map(data_of, each), strict=True))
    statics: dict[Hashable, Snapshot | Deferred] = {}
    is_dynamic = False
    on_host = {name: values for name, values in data.items() if not JAX_TYPES[type(values)]}
    _kept = compute_together(on_host.values()) if any(map(is_lazy, on_host.values())) else None
    for name in on_host:
        variable, index = variables[name], indexes.get(name)
        if name in coord_names:
            may_be_leaf = index is None and is_traced_coord(variable)
        else:
            may_be_leaf = kind is not xr.Variable or type(variable) is not xr.IndexVariable
        if may_be_leaf:
            data[name] = _host_leaf(variable)
            if data[name] is not _STATIC:
                continue
        statics[name] = (defer and defer(name, variable, index)) or snapshot(variable, index)
        is_dynamic |= isinstance(data_of(variable), Dynamic)

    coord_names, all_dims = frozenset(coord_names), list(map(dims_of, each))
    leaf_names = _leaf_order(names, tuple(statics), coord_names)
    all_attrs, only_text = freeze_all([*map(attrs_of, each), own_attrs])
    attrs = all_attrs.pop()
    record = Record(
        kind, own_name, attrs, coord_names, names, all_dims, all_attrs, statics, subclass
    )
    links = {name: own for name, variable in variables.items() if (own := links_of(variable))}
    labels = Labels(record, leaf_names, only_text, tuple(dim_order), links)
    if any(STORED in (encoding_of(variable) or ()) for variable in each):
        labels.dim_order, labels.links = (), None
    labels.is_dynamic = is_dynamic
    return [data[name] for name in leaf_names], labels


def leaf_key(name: Hashable) -> GetAttrKey | DictKey:
    """The key path entry of a leaf."""
    return GetAttrKey("data") if name is DATA else DictKey(name)
