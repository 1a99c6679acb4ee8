"""Opaque stand-ins for labels whose values a trace must not depend on.

While a function is traced, each dynamic label is replaced by a `StandIn`. xarray moves stand-ins
about as it would any label. It may also compare two of them, which is all that alignment needs.
The `LabelTrace` that issued them answers from the real labels, and notes the question, so that the
trace is reused only for labels that give the same answers. Any other use of a stand-in raises.

The open traces are kept in a ContextVar, so code in another thread sees none and is left alone.
"""

import contextvars
import math
import operator
from collections.abc import Callable, Hashable, Iterator
from types import TracebackType
from typing import ClassVar, NoReturn

import numpy as np
import pandas as pd
import xarray as xr

from xjax._errors import XjaxError
from xjax._xarray.indexes import index_of_objects, unwrapped
from xjax._xarray.internals import require

Relation = Callable[[object, object], object]

# Where the table's rows keep xarray from reading stand-ins in ways that would ask them nothing.
GUARDS = (
    "indexes:PandasIndex.join",
    "indexes:PandasIndex.reindex_like",
    "indexes:PandasIndex.sel",
    "common:_contains_datetime_like_objects",
)

_open_traces: contextvars.ContextVar[tuple["LabelTrace", ...]] = contextvars.ContextVar(
    "open_traces", default=()
)


def labels_are_dynamic() -> bool:
    """Whether this thread is tracing with stand-ins. If not, none of its arrays holds any."""
    return bool(_open_traces.get())


class StandIn:
    """The label at one position of one array. Each trace has its own subclass."""

    __slots__ = ("position", "slot")
    trace: ClassVar["LabelTrace"]

    def __init__(self, slot: int, position: int) -> None:
        # Which of the trace's arrays it belongs to, and where it lies in that array, flattened.
        self.slot, self.position = slot, position

    def _compare(self, relation: Relation, other: object) -> bool:
        if isinstance(other, StandIn) and type(other) is type(self):
            return self.trace.compare(relation, self, other)
        if hasattr(other, "__array_ufunc__") and not isinstance(other, np.generic):
            return NotImplemented  # the array will ask again for each element
        if relation is operator.eq and pd.isna(other) is True:
            return False  # labels with missing values never get stand-ins
        self.refuse()

    def __eq__(self, other: object) -> bool:
        return self._compare(operator.eq, other)

    def __lt__(self, other: object) -> bool:
        return self._compare(operator.lt, other)  # type: ignore[arg-type]

    def __gt__(self, other: object) -> bool:
        return self._compare(operator.gt, other)  # type: ignore[arg-type]

    def __le__(self, other: object) -> bool:
        return self._compare(operator.le, other)  # type: ignore[arg-type]

    def __ge__(self, other: object) -> bool:
        return self._compare(operator.ge, other)  # type: ignore[arg-type]

    def __hash__(self) -> int:
        if not self.trace.is_open:
            self.refuse()
        self.trace.hashed.add(self.slot)
        return hash(self.trace.value(self))

    def __repr__(self) -> str:
        return f"<{self.trace.names[self.slot]} {self.position}>"

    def __deepcopy__(self, memo: object) -> "StandIn":
        return self

    def treedef_key(self) -> Hashable:
        """What `_pytree.frozen` compares in place of this."""
        return _Key(self)

    def refuse(self, *_: object) -> NoReturn:
        """Raise the error for reading a label's value."""
        trace = self.trace
        trace.refusal = XjaxError(trace.explain(trace.names[self.slot]))
        raise trace.refusal

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = __rpow__ = refuse
    __truediv__ = __rtruediv__ = __floordiv__ = __mod__ = __neg__ = __abs__ = __round__ = refuse
    __bool__ = __int__ = __float__ = __str__ = __format__ = __reduce__ = refuse


class _Key:
    """A stand-in inside a treedef, where one from another trace is merely unequal."""

    def __init__(self, stand_in: StandIn) -> None:
        self.stand_in = stand_in

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Key) or type(other.stand_in) is not type(self.stand_in):
            return False
        mine, theirs = self.stand_in, other.stand_in
        if mine.trace.is_open:
            return mine == theirs
        return (mine.slot, mine.position) == (theirs.slot, theirs.position)

    def __hash__(self) -> int:
        return hash(type(self.stand_in))


class LabelTrace:
    """Issues stand-ins, and records what is asked of them. Use it as a context manager.

    `explain` words the error for reading the labels of a name. Unless the stand-ins are `ordered`,
    they can be compared only for equality.
    """

    def __init__(self, explain: Callable[[Hashable], str], *, ordered: bool) -> None:
        self.explain, self.ordered = explain, ordered
        self.stand_in_type: type[StandIn] = type(
            "StandIn", (StandIn,), {"__slots__": (), "trace": self}
        )
        # For each slot, its name and the function that gives the label at a position.
        self.names: list[Hashable] = []
        self._lookups: list[Callable[[int], object]] = []
        # For a relation between two slots, the pairs of positions that were compared.
        self.compared: dict[tuple[Relation, int, int], set[tuple[int, int]]] = {}
        self.hashed: set[int] = set()
        self.refusal: Exception | None = None
        self.is_open = False

    def __enter__(self) -> "LabelTrace":
        self.is_open, self._token = True, _open_traces.set((*_open_traces.get(), self))
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.is_open = False
        _open_traces.reset(self._token)
        # Code that caught the refusal and went on has taken a path that real labels would not.
        if self.refusal is not None and error is not self.refusal:
            raise self.refusal from error

    def issue(
        self, name: Hashable, shape: tuple[int, ...], lookup: Callable[[int], object]
    ) -> np.ndarray:
        """An array of stand-ins. `lookup` gives the label at a flat position."""
        require(*GUARDS)
        slot, size = len(self.names), math.prod(shape)
        self.names.append(name)
        self._lookups.append(lookup)
        stand_ins = (self.stand_in_type(slot, position) for position in range(size))
        return np.fromiter(stand_ins, object, size).reshape(shape)

    def value(self, stand_in: StandIn) -> object:
        """The label that a stand-in has in the call that is being traced."""
        return self._lookups[stand_in.slot](stand_in.position)

    def owns(self, variable: xr.Variable) -> bool:
        """Whether a Variable holds any of this trace's stand-ins."""
        index = unwrapped(variable)
        found = stand_ins_in(index if isinstance(index, pd.MultiIndex) else variable)
        return any(type(each) is self.stand_in_type for each in found)

    def compare(self, relation: Relation, left: StandIn, right: StandIn) -> bool:
        """Compare two labels, and record that the trace depends on the outcome."""
        if (left.slot, left.position) == (right.slot, right.position):
            return bool(relation(0, 0))
        if not self.is_open or not (self.ordered or relation is operator.eq):
            left.refuse()
        pairs = self.compared.setdefault((relation, left.slot, right.slot), set())
        pairs.add((left.position, right.position))
        return bool(relation(self.value(left), self.value(right)))


def stand_ins_in(values: object) -> Iterator[StandIn]:
    """The stand-ins in a label, a slice of labels, or an array or index of them."""
    if not _open_traces.get():
        return
    if isinstance(values, StandIn):
        yield values
    elif isinstance(values, pd.MultiIndex):
        yield from stand_ins_in(list(values.levels))
    elif isinstance(values, slice):
        yield from stand_ins_in([values.start, values.stop])
    elif isinstance(values, list | tuple):
        for item in values:
            yield from stand_ins_in(item)
    elif getattr(values, "dtype", None) == np.dtype(object):
        yield from stand_ins_in(np.asarray(values).ravel().tolist())


def refuse_stand_ins(values: object) -> None:
    """Raise if `values` holds stand-ins."""
    for each in stand_ins_in(values):
        each.refuse()


def refuse_mixing(left: object, right: object) -> None:
    """Raise if stand-ins are about to be looked up among real labels, or the reverse.

    A hash table would find no match and ask the stand-ins nothing.
    """
    found = [next(stand_ins_in(side), None) for side in (left, right)]
    if type(found[0]) is not type(found[1]) and all(np.size(x) for x in (left, right)):  # type: ignore[arg-type]
        refuse_stand_ins(found)


def _checked(method: Callable[..., object]) -> Callable[..., object]:
    def checked(self: pd.Index, labels: object, *args: object, **options: object) -> object:
        refuse_mixing(self, list(labels) if isinstance(labels, set) else labels)
        return method(self, labels, *args, **options)

    return checked


class StandInIndex(pd.Index):
    """A pandas index of stand-ins, for code that reaches past xarray to `obj.indexes`."""

    get_loc = _checked(pd.Index.get_loc)
    get_indexer = _checked(pd.Index.get_indexer)
    isin = _checked(pd.Index.isin)
    __contains__ = _checked(pd.Index.__contains__)

    @classmethod
    def of(cls, stand_ins: np.ndarray, name: Hashable) -> pd.Index:
        """The index of a 1-D array of stand-ins."""
        return index_of_objects(cls, stand_ins, name)
