"""Arguments and results as bytes, which can be compared exactly and made into new objects.

Pickle writes all that an xarray object holds, encoding and order included, so two values with the
same bytes cannot be told apart. What must not or cannot be copied is left out of the bytes, and
listed beside them: JAX arrays, functions, large arrays, and objects of classes unknown here.
"""

import functools
import io
import pickle
import types
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

import numpy as np
import xarray as xr
from xarray.indexes import PandasIndex, PandasMultiIndex

from xjax._base.types import PyTree
from xjax._jax.arrays import JAX_TYPES
from xjax._xarray.helpers import is_helper
from xjax._xarray.indexes import is_pandas_wrapper
from xjax._xarray.parts import new_variable, slots_of

# To compare a larger array would take as long as to trace the call again.
_MOST_BYTES, _MOST_OBJECTS = 2**19, 2**10
_PACKAGES = frozenset({"numpy", "pandas", "cftime", "datetime"})
_CLASSES = frozenset(
    {xr.Variable, xr.IndexVariable, xr.DataArray, xr.Dataset, xr.Coordinates}
    | {PandasIndex, PandasMultiIndex, xr.CFTimeIndex}
    | {functools.partial, types.MethodType, types.EllipsisType, slice, range, complex}
)


class Wrapper:
    """The base of a class of xjax's that holds only a JAX array, and is copied round it."""

    __slots__ = ()


def _is_copied(value: object) -> bool:
    cls = type(value)
    if cls in _CLASSES or issubclass(cls, Wrapper):
        return True
    if isinstance(value, np.ndarray):
        is_small = (
            value.size <= _MOST_OBJECTS if value.dtype.hasobject else value.nbytes <= _MOST_BYTES
        )
        return cls is np.ndarray and is_small
    if callable(value):
        return False
    package = cls.__module__.partition(".")[0]
    return package in _PACKAGES or is_pandas_wrapper(value) or is_helper(value)


def _left_out(position: int) -> NoReturn:
    """Stands in the bytes for an object that is left out. `_Reader` gives that object instead."""
    raise NotImplementedError


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.left_out: list[object] = []

    def reducer_override(self, value: object) -> PyTree:
        """Pickle asks this once about each object that is not text, a number or a container."""
        if type(value) is xr.Variable:
            # To read `attrs` turns None into an empty dict, which must not change the bytes.
            dims, data, attrs, encoding = slots_of(value)
            return new_variable, (dims, data, attrs or None, encoding or None)
        if value is _left_out or value is new_variable:
            return NotImplemented
        if not JAX_TYPES[type(value)] and _is_copied(value):
            return NotImplemented
        self.left_out.append(value)
        return _left_out, (len(self.left_out) - 1,)


class _Reader(pickle.Unpickler):
    def __init__(self, content: bytes, left_out: Sequence[object]) -> None:
        super().__init__(io.BytesIO(content))
        self._left_out = left_out

    def find_class(self, module: str, name: str) -> Callable[..., object]:
        if module == __name__:
            return self._left_out.__getitem__
        return super().find_class(module, name)


class Copy(NamedTuple):
    """A value as it was, and the objects in it that were left out."""

    content: bytes
    left_out: Sequence[object]

    @classmethod
    def of(cls, value: object) -> "Copy":
        """The copy of `value`."""
        file = io.BytesIO()
        writer = _Writer(file)
        writer.dump(value)
        return cls(file.getvalue(), writer.left_out)

    def with_own_arrays(self) -> "Copy":
        """The same, with copies of the large arrays, which the user may then edit."""
        arrays = [x.copy("K") if isinstance(x, np.ndarray) else x for x in self.left_out]
        return self._replace(left_out=arrays)

    def restored(self, is_wanted: Callable[[object], bool], others: Sequence[object]) -> PyTree:
        """A new value, with `others` in place of the wanted ones of the objects left out."""
        rest = iter(others)
        return _Reader(
            self.content, [next(rest) if is_wanted(x) else x for x in self.left_out]
        ).load()
