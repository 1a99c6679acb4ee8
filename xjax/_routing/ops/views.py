"""Making an array and its views see each other's writes.

On NumPy data, `a.isel(x=0)` and `a.T` share the memory of `a`. A JAX array has none to share: a
write gives its Variable a new array. So each such view is noted, with the way that it was taken,
and a write also gives new arrays to the Variables that would share its cells.

A note must not keep those alive, or a small slice would hold a whole batch on the device. A
Variable cannot be referred to weakly, but its array can. So a note has that array and the
Variable's id, and on a write the garbage collector is asked what holds the array. That takes some
milliseconds, which only a write to shared cells pays.
"""

import functools
import gc
import itertools
import re
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from xjax._base import hook
from xjax._base.errors import next_instructions, unsupported
from xjax._base.types import T
from xjax._boundary.walk import on_any_axes
from xjax._jax.arrays import is_jax
from xjax._jax.notes import Notes
from xjax._jax.tracing import is_eager, is_tracer
from xjax._kernels.framework.modes import numpy_rules
from xjax._routing.ops import quick_moves
from xjax._routing.ops.indexing import Indexer, on_host_if_known
from xjax._routing.patch import Function
from xjax._xarray.internals import private
from xjax._xarray.parts import data_of, dims_of, set_data


class _Slicing(NamedTuple):
    key: tuple[Indexer, ...]

    def take(self, whole: jax.Array) -> jax.Array:
        return whole[self.key]

    def put(self, whole: jax.Array, part: jax.Array) -> jax.Array:
        return whole.at[self.key].set(part)


class _Transposing(NamedTuple):
    axes: tuple[int, ...]

    def take(self, whole: jax.Array) -> jax.Array:
        return whole.transpose(self.axes)

    def put(self, whole: jax.Array, part: jax.Array) -> jax.Array:
        return part.transpose(np.argsort(self.axes))


Move = _Slicing | _Transposing


class _Holder:
    """A Variable that is a view or has views, known without keeping it alive."""

    def __init__(
        self,
        variable: xr.Variable,
        parent: "_Holder | None" = None,
        move: Move | None = None,
    ) -> None:
        self.identity, self.shape = id(variable), data_of(variable).shape
        self.parent, self.move = parent, move
        if parent is not None:
            parent.views.add(self)
        self.follow(variable)

    @functools.cached_property
    def views(self) -> "weakref.WeakSet[_Holder]":
        """Those that have been taken from it. Most have none, and a set is slow to make."""
        return weakref.WeakSet()

    def follow(self, variable: xr.Variable) -> None:
        """Note the array that the Variable now has."""
        array = data_of(variable)
        assert is_jax(array)
        self.array = weakref.ref(array)
        _holders.add(array, {})[self.identity] = self

    def lineage(self) -> list["_Holder"]:
        """The holders that it came from, from the first, and then itself."""
        found = [self]
        while found[0].parent is not None:
            found.insert(0, found[0].parent)
        return found

    def with_its_views(self) -> Iterator["_Holder"]:
        """Itself, and all that have been taken from it."""
        yield self
        for view in list(self.views):
            yield from view.with_its_views()

    def sharers(self) -> Iterator["_Holder"]:
        """The other holders that may have some of its cells."""
        yield from itertools.islice(self.with_its_views(), 1, None)
        for parent, each in itertools.pairwise(self.lineage()):
            yield parent
            for other in list(parent.views):
                if other is not each and not _are_apart(each.move, other.move):
                    yield from other.with_its_views()


def _are_apart(*moves: Move | None) -> bool:
    """Whether two views of one array are at different positions of an axis, as its rows are."""
    keys = [move.key for move in moves if isinstance(move, _Slicing)]
    pairs = zip(*keys, strict=True) if len(keys) == 2 else ()
    return any(type(a) is type(b) is int and a != b and min(a, b) >= 0 for a, b in pairs)


# For an array, its holders by the ids of their Variables.
_holders = Notes[dict[int, _Holder]]()


def _holders_of(array: object) -> dict[int, _Holder]:
    found = _holders.get(array)
    return {} if found is None else found


def _note_view(view: xr.Variable, source: xr.Variable, move: Move) -> None:
    # `traceable` has views of its own.
    if is_jax(data_of(view)) and is_jax(data_of(source)) and not hook.active.is_inside():
        _Holder(view, _holders_of(data_of(source)).get(id(source)) or _Holder(source), move)


def hand_on(variable: xr.Variable) -> None:
    """Note that xarray has put a view that it has just taken into this new Variable."""
    for holder in _holders_of(data_of(variable)).copy().values():
        if holder.parent is not None:
            _Holder(variable, holder.parent, holder.move)


def _basic_key(variable: xr.Variable, key: Indexer) -> tuple[Indexer, ...] | None:
    """A key of single positions and slices, for which NumPy gives a view; or None."""
    if isinstance(key, Mapping):
        key = tuple(key.get(dim, slice(None)) for dim in variable.dims)
    items = private("indexing:expanded_indexer")(key, variable.ndim)
    if any(not isinstance(x, slice | int) and (isinstance(x, list) or np.ndim(x)) for x in items):
        return None
    raw = (x.data if isinstance(x, xr.DataArray | xr.Variable) else x for x in items)
    return tuple(x if isinstance(x, slice | int) else on_host_if_known(x) for x in raw)


def indexing(handler: Function) -> Function:
    """The handler of `variable[key]`, with its views noted."""

    def get_item(original: Function, variable: xr.Variable, key: Indexer) -> xr.Variable:
        result = quick_moves.selected(variable, key)
        if result is None:
            result = cast(xr.Variable, handler(original, variable, key))
            basic = _basic_key(variable, key) if is_jax(data_of(result)) else None
        else:
            basic = None if np.ndarray in map(type, key) else key
        if basic is not None:
            if data_of(result) is data_of(variable):  # a note needs an array of its own
                set_data(result, jnp.copy(result.data))
            _note_view(result, variable, _Slicing(basic))
        return result

    return get_item


def transpose(
    original: Callable[..., xr.Variable], variable: xr.Variable, /, *args: object, **options: object
) -> xr.Variable:
    """`Variable.transpose`, with its view noted."""
    result = None if options else quick_moves.transposed(original, variable, args)
    result = original(variable, *args, **options) if result is None else result
    old, new = dims_of(variable), dims_of(result)
    if new != old and len(set(new)) == len(new):
        _note_view(result, variable, _Transposing(tuple(map(old.index, new))))
    return result


def _variables_holding(arrays: Sequence[jax.Array]) -> dict[int, xr.Variable]:
    return {id(x): x for x in gc.get_referrers(*arrays) if isinstance(x, xr.Variable)}


def _living(holders: Iterable[_Holder], at_hand: Iterable[object]) -> dict[_Holder, xr.Variable]:
    """The Variables of those holders that still hold their arrays."""
    arrays = {holder: array for holder in holders if (array := holder.array()) is not None}
    by_id = {id(each): each for each in at_hand if isinstance(each, xr.Variable)}
    if sought := [array for holder, array in arrays.items() if holder.identity not in by_id]:
        by_id |= _variables_holding(sought)
        if any(holder.identity not in by_id for holder in arrays) and gc.get_freeze_count():
            gc.unfreeze()  # or the collector would not tell of what is older than a `gc.freeze`
            by_id |= _variables_holding(sought)
    found = {holder: by_id[holder.identity] for holder in arrays if holder.identity in by_id}
    return {holder: x for holder, x in found.items() if data_of(x) is arrays[holder]}


def _is_written_back() -> bool:
    """Whether this is the `+=` of `a[key] += b`, after which Python assigns to `a[key]` itself."""
    return re.match("(SWAP )+STORE_S(UBSCR|LICE)", " ".join(next_instructions(4))) is not None


def _refusal(cause: str) -> Exception:
    fix = "Write to a .copy() to leave that as it is, or assign to it, as in obj[{'x': 0}] = new."
    return unsupported("A write through a view", cause, fix)


def writing(handler: Callable[..., T]) -> Callable[..., T]:
    """The handler of a write to a Variable, which also reaches those that share its cells."""

    @numpy_rules()
    def write(original: Function, variable: xr.Variable, /, *args: object) -> T:
        known = _holders_of(data_of(variable))
        own = known.get(id(variable))
        if own is None:
            if any(_living(each.lineage()[:-1], args) for each in known.copy().values()):
                raise _refusal("its data may be that of a slice of another array, or may be a copy")
            return handler(original, variable, *args)
        sharers = {} if _is_written_back() else _living(own.sharers(), args)
        for other in sharers.values():
            _check_can_hold(other.data)
        result = handler(original, variable, *args)
        if is_jax(data_of(variable)):
            own.follow(variable)
        for holder, other in sharers.items():
            set_data(other, _after_write(holder, other.data, own, variable.data))
            holder.follow(other)
        return result

    return write


def _take(moves: Sequence[Move], whole: jax.Array) -> jax.Array:
    return _take(moves[1:], moves[0].take(whole)) if moves else whole


def _put(moves: Sequence[Move], whole: jax.Array, part: jax.Array) -> jax.Array:
    return moves[0].put(whole, _put(moves[1:], moves[0].take(whole), part)) if moves else part


@on_any_axes
def _after_write(holder: _Holder, old: jax.Array, written: _Holder, new: jax.Array) -> jax.Array:
    """The values of `holder`, once those of `written` are `new`."""
    both = holder.lineage(), written.lineage()
    common = [each for each in both[0] if each in both[1]]
    to_holder, to_written = ([x.move for x in each[len(common) :] if x.move] for each in both)
    # The array that both came from may be gone. Only their own cells of it matter.
    whole = _put(to_holder, jnp.zeros(common[-1].shape, old.dtype), old) if to_holder else old
    values = _take(to_holder, _put(to_written, whole, new))
    return jnp.copy(values) if values is new else values  # a note needs an array of its own


def _check_can_hold(whole: jax.Array) -> None:
    # Under jit even a new constant is traced. Under grad and vmap it is not.
    if not (is_eager() or is_tracer(whole)) and is_tracer(jnp.arange(1) + 1):
        raise _refusal("an array that shares its cells is outside this trace, and would outlive it")
