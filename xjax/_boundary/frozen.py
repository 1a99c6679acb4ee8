"""Read-only snapshots of label arrays, shared between treedefs and the constants of programs.

Equal labels get the same snapshot, so treedefs mostly compare by identity, and a large
coord is copied once, not on each call. The tables hold only weak references, and each access is
one step under the GIL: at worst, two threads make equal snapshots.
"""

import weakref
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import lax

from xjax._base.types import T
from xjax._boundary.attrs import freeze_value
from xjax._jax.arrays import as_of_now, canonical, compact, fits_jax, is_immutable
from xjax._jax.tracing import is_eager
from xjax._xarray.indexes import buffer_of

# Above this many bytes, an array is looked up by a sample and never hashed whole.
LARGE = 1 << 16


class Frozen:
    """An array or pandas index that cannot change, with a key that says what it holds."""

    __slots__ = ("__weakref__", "key", "raw", "value")

    def __init__(self, value: np.ndarray | pd.Index, key: Hashable, raw: bytes = b"") -> None:
        self.value: Any = value  # which of the two it is follows from the snapshot that has it
        self.key, self.raw = key, raw

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Frozen) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.value.shape)

    def __reduce__(self) -> tuple[object, ...]:
        return freeze_index if isinstance(self.value, pd.Index) else freeze_array, (self.value,)

    def holds(self, values: np.ndarray) -> bool:
        """Whether `values` has the bytes that were frozen. Large arrays are not copied."""
        if values.nbytes <= LARGE or values.dtype.hasobject or not values.flags.c_contiguous:
            return self.raw == values.tobytes()
        return self.raw.startswith(values.reshape(-1).view(np.uint8).data)


_by_content: "weakref.WeakValueDictionary[tuple[object, ...], Frozen]" = (
    weakref.WeakValueDictionary()
)
_by_identity: dict[int, tuple[weakref.ref[object], Frozen]] = {}


def _remember(source: np.ndarray | pd.Index, frozen: Frozen) -> None:
    address, forget = id(source), _by_identity.pop
    _by_identity[address] = weakref.ref(source, lambda _: forget(address, None)), frozen


def _item_key(item: Any) -> object:
    if hasattr(type(item), "calendar"):  # cftime dates raise when compared across calendars
        return type(item), item.calendar, item.has_year_zero, item.isoformat()
    if isinstance(item, float) and item != item:  # NumPy pads with its own NaN, and pandas not
        item = float("nan")
    return str(item) if isinstance(item, str) else freeze_value(item)


def _snapshot(values: np.ndarray) -> Frozen:
    if values.dtype.hasobject:
        kept = values.copy()
        kept.flags.writeable = False
        # The bytes are addresses; they stay valid since `kept` holds on to the objects.
        raw = kept.tobytes() if values.dtype == object else b""
        return Frozen(kept, (values.dtype.kind, values.shape, *map(_item_key, kept.flat)), raw)
    raw = values.tobytes()
    kept = np.ndarray(values.shape, values.dtype, raw)
    return Frozen(kept, (values.dtype, values.shape, raw), raw)


def freeze_array(values: np.ndarray) -> Frozen:
    """The snapshot of a NumPy array as it is now."""
    if values.dtype.hasobject and values.dtype != object:  # StringDType keeps text elsewhere
        return _snapshot(values)
    large = values.nbytes > LARGE
    if large and (known := _by_identity.get(id(values))) and not values.flags.writeable:
        return known[1]
    sample = values.flat[:: values.size // 61] if large else values
    lookup = values.dtype, values.shape, sample.tobytes()
    frozen = _by_content.get(lookup)
    if frozen is None or (large and values is not frozen.value and not frozen.holds(values)):
        frozen = _by_content[lookup] = _snapshot(values)
    if large and values is not frozen.value and is_immutable(values):
        _remember(values, frozen)
    return frozen


def step_key(index: pd.Index) -> Hashable:
    """An index's `freq`. pandas takes an hour and 60 minutes as equal, but prints them apart."""
    freq = getattr(index, "freq", None)
    return None if freq is None else (freq, freq.freqstr)


def _index_key(index: pd.Index) -> Hashable:
    """What an index holds. Its class is left out: a range has the labels of the equal array."""
    if isinstance(index, pd.MultiIndex):
        codes = np.array(index.codes, np.int64).tobytes()
        return tuple(index.names), codes, *map(_index_key, index.levels)
    if isinstance(index, pd.CategoricalIndex):
        return _index_key(index.categories), index.dtype.ordered, index.codes.tobytes()
    if isinstance(index.dtype, pd.DatetimeTZDtype):
        return str(index.dtype), _index_key(index.tz_convert(None)), step_key(index)
    if isinstance(index.dtype, np.dtype) and index.dtype != object:
        return index.dtype, index.values.tobytes(), step_key(index)
    is_text = index.dtype == object or isinstance(index.dtype, pd.StringDtype)
    return "O" if is_text else str(index.dtype), *map(_item_key, index.tolist())


def freeze_index(index: pd.Index) -> Frozen:
    """The snapshot of a pandas index."""
    cls, values = type(index), buffer_of(index)
    # Reading a small index is quicker than remembering it, and sees edits through `.values`.
    is_small = values is not None and values.nbytes <= LARGE
    if not is_small and (known := _by_identity.get(id(index))):
        return known[1]
    content = _index_key(index) if values is None else (index.dtype, values.tobytes())
    lookup = cls, content, values is not None and step_key(index)
    frozen = _by_content.get(lookup)
    if frozen is None:
        # Unless it is given the name, pandas copies that too, which takes most of the time.
        kept = index.copy(name=None if values is None else index.name, deep=True)
        if (own := buffer_of(kept)) is not None:
            own.flags.writeable = False
        frozen = _by_content[lookup] = Frozen(kept, _index_key(kept))
    if not is_small and index is not frozen.value:
        _remember(index, frozen)
    return frozen


# JAX knows a constant by its identity. But xarray hands each variable its own view of a coord,
# and a cast makes yet another array. So equal operands are traced from one view of one snapshot,
# which an entry keeps known for as long as a trace or a program holds that view.
_views = weakref.WeakValueDictionary[Frozen, np.ndarray]()


def _shared_snapshot(values: np.ndarray) -> np.ndarray:
    frozen = freeze_array(values)
    return _views.setdefault(frozen, frozen.value.view())


def snapshot_of(values: np.ndarray) -> np.ndarray:
    """A host argument of a transform, which no later write reaches. A trace has it only once."""
    return as_of_now(values) if values.nbytes <= LARGE or is_eager() else _shared_snapshot(values)


def deduplicated_constant(values: T) -> T | jax.Array:
    """An operand that is about to meet a traced array."""
    if not isinstance(values, np.ndarray) or values.nbytes <= LARGE or not fits_jax(values):
        return values
    cells = compact(values)
    view = _shared_snapshot(cells.squeeze().astype(canonical(values.dtype), copy=False))
    kept = [axis for axis, size in enumerate(cells.shape) if size > 1]
    return lax.broadcast_in_dim(view, values.shape, kept)
