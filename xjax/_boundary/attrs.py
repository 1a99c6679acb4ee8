"""Snapshots of attrs that compare with a plain `==`.

Text is kept as it is. Any other value becomes a tuple that starts with its type, so
that 1, 1.0 and True differ, as do 0.0 and -0.0, NaN equals NaN, and arrays compare as a whole.
"""

import copy
import re
from itertools import chain
from typing import Any

import jax
import numpy as np
import xarray as xr

from xjax._base.errors import UnsupportedError
from xjax._base.types import Attrs
from xjax._jax.arrays import is_jax
from xjax._jax.tracing import is_tracer

# Text, or a type and the contents.
FrozenValue = str | tuple[type, object]

_ONLY_TEXT = frozenset({str})
_ADDRESS = re.compile(r"0x[0-9a-f]+")


def _appearance(value: object) -> tuple[object, ...]:
    """What tells equal values apart, such as one instant in two zones, or 1 km and 1000 m."""
    hidden = (getattr(value, name, None) for name in ("unit", "fold") if hasattr(type(value), name))
    return _ADDRESS.sub("", repr(value)), *map(str, hidden)


class _Opaque:
    """A value of a type that xjax does not know."""

    def __init__(self, value: object) -> None:
        self.value: Any = _copied(value)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Opaque) or type(self.value) is not type(other.value):
            return False
        if self.value is other.value:
            return True
        if _appearance(self.value) != _appearance(other.value):
            return False
        if hasattr(self.value, "equals"):  # pandas' objects
            return bool(self.value.equals(other.value))
        return bool(np.all(self.value == other.value))

    def __hash__(self) -> int:
        return hash(type(self.value))


def _copied(value: object) -> object:
    # A copy of an object that compares by identity would never equal another.
    return value if type(value).__eq__ is object.__eq__ else copy.deepcopy(value)


def freeze_value(value: Any) -> FrozenValue:
    """A hashable snapshot of `value`."""
    cls = type(value)
    if cls is str:
        return value
    if cls is int or cls is bool or cls is bytes or value is None:
        return cls, value
    # NumPy counts a duration as an integer, but equal ones may have different units.
    if cls is float or (isinstance(value, np.generic) and value.dtype.kind in "biuf"):
        # Text stands for the values that `==` gets wrong.
        is_odd = value != value or (value == 0 and np.signbit(value))
        return cls, str(float(value)) if is_odd else value
    if cls is list or cls is tuple:
        return cls, tuple(map(freeze_value, value))
    if cls is dict:
        return cls, tuple(map(freeze_value, value.items()))
    if cls is set or cls is frozenset:
        return cls, frozenset(map(freeze_value, value))
    if isinstance(value, xr.Variable | xr.DataArray | xr.Dataset):
        leaves, treedef = jax.tree.flatten(value)
        return xr.Dataset, (treedef, freeze_value(leaves))
    if is_tracer(value):
        raise UnsupportedError(
            "An attr holds a traced value, but attrs are static and cannot cross a transform.\n"
            "Keep it as a coord instead: obj.assign_coords(name=value)."
        )
    if cls is np.ndarray or isinstance(value, np.generic) or is_jax(value):
        array = np.asarray(value)
        content = freeze_value(array.ravel().tolist()) if array.dtype.hasobject else array.tobytes()
        return np.ndarray, (array.dtype, array.shape, content, isinstance(value, np.generic))
    return _Opaque, _Opaque(value)


def thaw_value(frozen: Any) -> Any:
    """A new value equal to the one that `frozen` was made from."""
    if type(frozen) is str:
        return frozen
    cls, content = frozen
    if cls in (list, tuple, dict, set, frozenset):
        return cls(map(thaw_value, content))
    if cls is xr.Dataset:
        return content[0].unflatten(thaw_value(content[1]))
    if cls is _Opaque:
        return _copied(content.value)
    if cls is np.ndarray:
        dtype, shape, items, is_scalar = content
        if dtype.hasobject:
            array = np.fromiter(thaw_value(items), dtype).reshape(shape)
        else:
            array = np.ndarray(shape, dtype, bytearray(items))
        return array[()] if is_scalar else array
    return cls(content) if type(content) is str else content


def freeze_all(many: list[Attrs | None]) -> tuple[list[Attrs | None], bool]:
    """Snapshots of several attrs, and whether they hold nothing but text."""
    values = chain.from_iterable(map(dict.values, filter(None, many)))
    if _ONLY_TEXT.issuperset(map(type, values)):
        return [attrs.copy() if attrs else None for attrs in many], True
    frozen: list[Attrs | None] = [
        {k: v if type(v) is str else freeze_value(v) for k, v in attrs.items()} if attrs else None
        for attrs in many
    ]
    return frozen, False


def thaw(frozen: Attrs | None) -> Attrs | None:
    """New attrs equal to the ones that `frozen` was made from."""
    return frozen and {k: v if type(v) is str else thaw_value(v) for k, v in frozen.items()}
