"""The private duck array that xarray is lent for the length of a call."""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import xarray as xr
from numpy.lib.mixins import NDArrayOperatorsMixin

from xjax._arrays import is_jax, is_numeric, seen_as, to_host
from xjax._kernels.floats import cast
from xjax._kernels.modes import numpy_rules
from xjax._routing.numpy_api import call_function, call_ufunc, call_ufunc_method, jax_dtype, operand
from xjax._routing.numpy_api.operands import weak_type
from xjax._xarray.parts import LABELLED, assemble, disassemble


def _method(function: Any) -> Callable[..., Any]:
    return lambda self, *args, **options: function(self, *args, **options)


class Duck(NDArrayOperatorsMixin):
    """A JAX array that answers NumPy's protocols with jax.numpy."""

    __slots__ = ("array",)

    def __init__(self, array: jax.Array) -> None:
        self.array = array

    shape = property(lambda self: self.array.shape)
    ndim = property(lambda self: self.array.ndim)
    size = property(lambda self: self.array.size)
    dtype = property(lambda self: seen_as(self.array.dtype))
    real = property(lambda self: Duck(self.array.real))
    imag = property(lambda self: Duck(self.array.imag))
    T = property(lambda self: Duck(self.array.T))

    all, any, clip, round = map(_method, (np.all, np.any, np.clip, np.round))
    max, min, mean, sum = map(_method, (np.max, np.min, np.mean, np.sum))
    argsort, ravel, squeeze = map(_method, (np.argsort, np.ravel, np.squeeze))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(each, LABELLED) for each in inputs):
            return NotImplemented
        if method != "__call__":
            return lend(call_ufunc_method(ufunc, method, take_back(inputs), take_back(options)))
        return lend(call_ufunc(ufunc, take_back(inputs), options))

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return seen_as(lend(call_function(function, take_back(args), take_back(options))))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(to_host(self.array), dtype)

    def __getitem__(self, key: Any) -> "Duck":
        return Duck(self.array[take_back(key)])

    @numpy_rules()
    def __setitem__(self, key: Any, value: Any) -> None:
        self.array = self.array.at[take_back(key)].set(operand(take_back(value)))

    def __len__(self) -> int:
        return len(self.array)

    def __iter__(self) -> Iterator["Duck"]:
        # Without this Python would index until an IndexError, which JAX never raises.
        return map(Duck, self.array)

    def __bool__(self) -> bool:
        return bool(self.array)

    def __deepcopy__(self, memo: Any) -> "Duck":
        return Duck(self.array)

    def __repr__(self) -> str:
        return repr(self.array)

    def astype(self, dtype: Any, **_: Any) -> "Duck":
        """A cast that xarray makes for itself. One to text or dates is left to the next step."""
        if dtype == self.dtype or not (is_numeric(np.dtype(dtype)) or np.dtype(dtype) == object):
            return self
        if dtype == np.float32 and weak_type(self.array) is int:
            # xarray may have seen bfloat16 as float32, and a weak float does not widen that.
            return Duck(self.array + 0.0)
        return Duck(cast(self.array, jax_dtype(dtype)))

    def conjugate(self) -> "Duck":
        """As `numpy.ndarray.conjugate`, which leaves booleans as they are."""
        return Duck(self.array.conj()) if self.dtype.kind == "c" else self

    conj = conjugate

    def transpose(self, *axes: Any) -> "Duck":
        """As `numpy.ndarray.transpose`."""
        return Duck(self.array.transpose(*axes))

    def reshape(self, *shape: Any) -> "Duck":
        """As `numpy.ndarray.reshape`."""
        return Duck(self.array.reshape(*shape))


def _swap(value: Any, wanted: Callable[[Any], bool], convert: Callable[[Any], Any]) -> Any:
    """`value` with the wanted arrays converted, however deep. Inputs are never edited."""
    if wanted(value):
        return convert(value)
    cls = type(value)
    if cls is tuple or cls is list:
        return cls([_swap(item, wanted, convert) for item in value])
    if cls is dict:
        return {key: _swap(item, wanted, convert) for key, item in value.items()}
    if isinstance(value, xr.Variable):
        return value._replace(data=convert(value._data)) if wanted(value._data) else value
    if isinstance(value, LABELLED):
        parts = disassemble(value)
        if any(wanted(variable._data) for variable in parts.variables.values()):
            swapped = assemble(parts._replace(variables=_swap(parts.variables, wanted, convert)))
            if isinstance(value, xr.Dataset):
                swapped._encoding = value._encoding
            return swapped
    return value


def is_duck(value: Any) -> bool:
    """Whether `value` is a lent array."""
    return type(value) is Duck


def lend(value: Any) -> Any:
    """`value` with each JAX array in it wrapped in a Duck."""
    return _swap(value, is_jax, Duck)


def take_back(value: Any) -> Any:
    """`value` with each Duck in it unwrapped."""
    return _swap(value, is_duck, operator.attrgetter("array"))


def holds(value: Any, wanted: Callable[[Any], bool]) -> bool:
    """Whether a wanted array is in `value`: an array, an xarray object, or a container of them."""
    if wanted(value):
        return True
    if isinstance(value, xr.Variable):
        return wanted(value._data)
    if isinstance(value, LABELLED):
        return any(wanted(each._data) for each in disassemble(value).variables.values())
    if isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        return any(holds(item, wanted) for item in items)
    return False


def with_ducks(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """Call one of xarray's or NumPy's functions with Ducks in place of JAX arrays."""
    result = function(*lend(args), **lend(options))
    # In a nested call the result goes back to xarray's code, which still needs Ducks.
    return lend(result) if holds((args, options), is_duck) else take_back(result)


def without_ducks(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """Call a kernel or a user's function, neither of which may see a Duck."""
    if not holds((args, options), is_duck):
        return function(*args, **options)
    return lend(function(*take_back(args), **take_back(options)))


def on_raw_arrays(handler: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a handler that works on JAX arrays, so that it can be reached from a lent call."""
    return functools.wraps(handler)(functools.partial(without_ducks, numpy_rules()(handler)))
