"""Opaque stand-ins for labels whose values a trace must not depend on.

A token can be moved about, and compared with another token. The ledger records each
comparison, so a trace can be reused for any labels that compare the same way. Any other
use of a token raises.
"""

import operator
from collections.abc import Callable, Hashable, Iterator
from typing import Any, ClassVar, NoReturn

import numpy as np
import pandas as pd

from xjax._errors import XjaxError

# The ledgers in use. While there are none, no array holds tokens.
OPEN_LEDGERS: list["LabelTrace"] = []


class StandIn:
    """The label at one position of one array. Each ledger has its own subclass."""

    __slots__ = ("position", "slot")
    ledger: ClassVar["LabelTrace"]

    def __init__(self, slot: int, position: int) -> None:
        self.slot, self.position = slot, position

    def _compare(self, relation: Callable[[Any, Any], Any], other: Any) -> Any:
        if type(other) is type(self):
            return self.ledger.compare(relation, self, other)
        if hasattr(other, "__array_ufunc__") and not isinstance(other, np.generic):
            return NotImplemented  # the array will ask again for each element
        if relation is operator.eq and pd.isna(other) is True:
            return False  # labels with missing values are never turned into tokens
        self.refuse()

    def __eq__(self, other: object) -> Any:
        return self._compare(operator.eq, other)

    def __lt__(self, other: Any) -> Any:
        return self._compare(operator.lt, other)

    def __gt__(self, other: Any) -> Any:
        return self._compare(operator.gt, other)

    def __le__(self, other: Any) -> Any:
        return self._compare(operator.le, other)

    def __ge__(self, other: Any) -> Any:
        return self._compare(operator.ge, other)

    def __hash__(self) -> int:
        if self.ledger not in OPEN_LEDGERS:
            self.refuse()
        self.ledger.hashed.add(self.slot)
        return hash(self.ledger.value(self))

    def __repr__(self) -> str:
        return f"<{self.ledger.names[self.slot]} {self.position}>"

    def __deepcopy__(self, memo: Any) -> "StandIn":
        return self

    @property
    def _xjax_key(self) -> Hashable:
        return _Key(self)

    def refuse(self, *_: Any) -> NoReturn:
        """Raise the error for reading a label's value."""
        ledger = self.ledger
        ledger.refusal = XjaxError(ledger.explain(ledger.names[self.slot]))
        raise ledger.refusal

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = __rpow__ = refuse
    __truediv__ = __rtruediv__ = __floordiv__ = __mod__ = __neg__ = __abs__ = __round__ = refuse
    __bool__ = __int__ = __float__ = __str__ = __format__ = __reduce__ = refuse


class _Key:
    """A token inside a treedef, where one from another trace is merely unequal."""

    def __init__(self, token: StandIn) -> None:
        self.token = token

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Key) or type(other.token) is not type(self.token):
            return False
        mine, theirs = self.token, other.token
        if mine.ledger in OPEN_LEDGERS:
            return bool(mine == theirs)
        return (mine.slot, mine.position) == (theirs.slot, theirs.position)

    def __hash__(self) -> int:
        return hash(type(self.token))


class LabelTrace:
    """Issues tokens, and records what is asked of them. Use it as a context manager."""

    def __init__(self, explain: Callable[[Hashable], str], *, ordered: bool) -> None:
        self.explain, self.ordered = explain, ordered
        self.stand_in_type: type[StandIn] = type(
            "StandIn", (StandIn,), {"__slots__": (), "ledger": self}
        )
        self.names: list[Hashable] = []
        self.lookups: list[Callable[[int], Any]] = []
        # (relation, left slot, right slot) -> the pairs of positions that were compared
        self.compared: dict[tuple[Any, int, int], set[tuple[int, int]]] = {}
        self.hashed: set[int] = set()
        self.refusal: Exception | None = None

    def __enter__(self) -> "LabelTrace":
        OPEN_LEDGERS.append(self)
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        OPEN_LEDGERS.remove(self)
        # Code that caught the refusal and went on has taken a path that real labels would not.
        if self.refusal is not None and error is not self.refusal:
            raise self.refusal from error

    def issue(self, name: Hashable, shape: tuple[int, ...], lookup: Callable[[int], Any]) -> Any:
        """An array of tokens. `lookup` gives the label at a flat position."""
        slot, size = len(self.names), int(np.prod(shape))
        self.names.append(name)
        self.lookups.append(lookup)
        tokens = (self.stand_in_type(slot, position) for position in range(size))
        return np.fromiter(tokens, object, size).reshape(shape)

    def value(self, token: StandIn) -> Any:
        """The label that `token` stands for in the call being traced."""
        return self.lookups[token.slot](token.position)

    def owns(self, variable: Any) -> bool:
        """Whether a Variable holds any of this ledger's tokens."""
        index = getattr(variable._data, "array", None)
        found = stand_ins_in(index if isinstance(index, pd.MultiIndex) else variable)
        return any(type(token) is self.stand_in_type for token in found)

    def compare(self, relation: Callable[[Any, Any], Any], left: StandIn, right: StandIn) -> bool:
        """Compare two labels, and record that the trace depends on the outcome."""
        if (left.slot, left.position) == (right.slot, right.position):
            return bool(relation(0, 0))
        if self not in OPEN_LEDGERS or not (self.ordered or relation is operator.eq):
            left.refuse()
        pairs = self.compared.setdefault((relation, left.slot, right.slot), set())
        pairs.add((left.position, right.position))
        return bool(relation(self.value(left), self.value(right)))


def stand_ins_in(values: Any) -> Iterator[StandIn]:
    """The tokens in a label, a slice of labels, or an array or index of them."""
    if not OPEN_LEDGERS:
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


def refuse_stand_ins(values: Any) -> None:
    """Raise if `values` holds tokens."""
    for token in stand_ins_in(values):
        token.refuse()


def refuse_mixing(left: Any, right: Any) -> None:
    """Raise if tokens are about to be looked up among real labels, or the reverse.

    A hash table would find no match and ask the tokens nothing.
    """
    found = [next(stand_ins_in(side), None) for side in (left, right)]
    if type(found[0]) is not type(found[1]) and all(np.size(side) for side in (left, right)):
        refuse_stand_ins(found)


def _checked(method: Callable[..., Any]) -> Callable[..., Any]:
    def checked(self: pd.Index, labels: Any, *args: Any, **options: Any) -> Any:
        refuse_mixing(self, list(labels) if isinstance(labels, set) else labels)
        return method(self, labels, *args, **options)

    return checked


class StandInIndex(pd.Index):
    """A pandas index of tokens, for code that reaches past xarray to `obj.indexes`."""

    get_loc = _checked(pd.Index.get_loc)
    get_indexer = _checked(pd.Index.get_indexer)
    isin = _checked(pd.Index.isin)
    __contains__ = _checked(pd.Index.__contains__)

    @classmethod
    def of(cls, tokens: np.ndarray, name: Hashable) -> "StandInIndex":
        """The index of a 1-D array of tokens."""
        return cls._simple_new(tokens, name)
