"""Making a write through a view reach the array that it came from.

On NumPy data, `a.isel(x=0)` and `a.T` share the memory of `a`. A JAX array has none to share: a
write gives its Variable a new array. So each such view is noted, with the way that it was taken,
and a write to it is put back into the Variables that it came from.

A note must not keep those alive, or a small slice would hold a whole batch on the device. A
Variable cannot be referred to weakly, but its array can. So a note has that array and the
Variable's id, and on a write the garbage collector is asked what holds the array. That takes some
milliseconds, which only a write through a view pays.
"""

import gc
import re
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from xjax._base import hook
from xjax._base.errors import next_instructions, unsupported
from xjax._base.types import PyTree, T
from xjax._boundary.walk import on_any_axes
from xjax._jax.arrays import is_jax
from xjax._jax.notes import Notes
from xjax._jax.tracing import is_tracer
from xjax._kernels.framework.modes import numpy_rules
from xjax._routing.ops.indexing import Indexer, on_host_if_known
from xjax._routing.patch import Function
from xjax._xarray.internals import private
from xjax._xarray.parts import data_of, set_data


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


class _Holder:
    """A Variable that is a view or has views, known without keeping it alive."""

    def __init__(
        self,
        variable: xr.Variable,
        parent: "_Holder | None" = None,
        move: _Slicing | _Transposing | None = None,
    ) -> None:
        self.identity, self.parent, self.move = id(variable), parent, move
        self.follow(variable)

    def follow(self, variable: xr.Variable) -> None:
        """Note the array that the Variable now has."""
        array = data_of(variable)
        assert is_jax(array)
        self.array = weakref.ref(array)
        _holders.add(array, {})
        _holders_of(array)[self.identity] = self

    def lineage(self) -> list["_Holder"]:
        """The holders that it came from, from the first, and then itself."""
        found = [self]
        while found[0].parent is not None:
            found.insert(0, found[0].parent)
        return found


# For an array, its holders by the ids of their Variables.
_holders = Notes[dict[int, _Holder]]()


def _holders_of(array: object) -> dict[int, _Holder]:
    found = _holders.get(array)
    return {} if found is None else found


def _note_view(view: xr.Variable, source: xr.Variable, move: _Slicing | _Transposing) -> None:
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
        result: PyTree = handler(original, variable, key)
        if is_jax(data_of(result)) and (basic := _basic_key(variable, key)) is not None:
            if data_of(result) is data_of(variable):  # a note needs an array of its own
                set_data(result, jnp.copy(result.data))
            _note_view(result, variable, _Slicing(basic))
        return result

    return get_item


def transpose(
    original: Callable[..., xr.Variable], variable: xr.Variable, /, *args: object, **options: object
) -> xr.Variable:
    """`Variable.transpose`, with its view noted."""
    result = original(variable, *args, **options)
    if result.dims != variable.dims and len(set(result.dims)) == result.ndim:
        _note_view(result, variable, _Transposing(tuple(map(variable.dims.index, result.dims))))
    return result


def _living(holders: Sequence[_Holder]) -> dict[_Holder, xr.Variable]:
    """The Variables of those holders that still hold their arrays."""
    arrays = {holder: array for holder in holders if (array := holder.array()) is not None}
    referrers = gc.get_referrers(*arrays.values()) if arrays else ()
    by_id = {id(each): each for each in referrers if isinstance(each, xr.Variable)}
    found = {holder: by_id[holder.identity] for holder in arrays if holder.identity in by_id}
    return {holder: x for holder, x in found.items() if data_of(x) is arrays[holder]}


def _is_written_back() -> bool:
    """Whether this is the `+=` of `a[key] += b`, after which Python assigns to `a[key]` itself."""
    return re.match("(SWAP )+STORE_S(UBSCR|LICE)", " ".join(next_instructions(4))) is not None


def _refusal(cause: str) -> Exception:
    fix = "Write to a .copy() to leave that as it is, or assign to it, as in obj[{'x': 0}] = new."
    return unsupported("A write through a view", cause, fix)


def writing(handler: Callable[..., T]) -> Callable[..., T]:
    """The handler of a write to a Variable, which also reaches those that it is a view of."""

    @numpy_rules()
    def write(original: Function, variable: xr.Variable, /, *args: object) -> T:
        known = _holders_of(data_of(variable))
        own = known.get(id(variable))
        holder = own or next((x for x in known.values() if x.parent is not None), None)
        lineage = [] if holder is None else holder.lineage()
        living = _living(lineage[:-1]) if lineage[1:] and not _is_written_back() else {}
        if living and own is None:
            raise _refusal("its data may be that of a slice of another array, or may be a copy")
        # The first Variable that is still there may have been written to since.
        lineage = lineage[min(map(lineage.index, living)) :] if living else []
        wholes: list[PyTree] = [data_of(living[lineage[0]])] if living else []
        for each in lineage[1:]:
            wholes.append(on_any_axes(_moved)(each, wholes[-1]))
        if living:
            _check_can_hold(wholes[0])
            set_data(variable, wholes.pop())
        result = handler(original, variable, *args)
        values: PyTree = data_of(variable)
        for child, parent in zip(lineage[:0:-1], lineage[-2::-1], strict=True):
            values = on_any_axes(_moved)(child, wholes.pop(), values)
            if parent in living:
                set_data(living[parent], values)
                parent.follow(living[parent])
        if own is not None and is_jax(data_of(variable)):
            own.follow(variable)
        return result

    return write


def _moved(view: _Holder, whole: jax.Array, *part: jax.Array) -> jax.Array:
    """The view of `whole`; or `whole` with a new view put back."""
    assert view.move is not None
    return view.move.put(whole, *part) if part else view.move.take(whole)


def _check_can_hold(whole: jax.Array) -> None:
    # Under jit even a new constant is traced. Under grad and vmap it is not.
    if not is_tracer(whole) and is_tracer(jnp.arange(1) + 1):
        raise _refusal("the array that it came from is outside this trace, and would outlive it")
