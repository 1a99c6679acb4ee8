"""The private duck array that xarray is given for the length of a call.

A JAX array does not answer NumPy's protocols, so `np.nanmean` of one would fetch it, or fail on a
tracer. A Duck does answer them, with jax.numpy. `with_ducks` wraps each JAX array in a call's
arguments, and unwraps those in its result, so a user never sees one.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np
import xarray as xr
from jax.typing import DTypeLike
from numpy.lib.mixins import NDArrayOperatorsMixin

from xjax._base.hook import Proxy, is_proxy
from xjax._base.types import PyTree, T
from xjax._boundary.copies import Wrapper
from xjax._boundary.walk import contains, replace
from xjax._dynamic.nodes import live_scopes
from xjax._jax.arrays import Dynamic, as_jax_operand, is_jax, is_numeric, numpy_dtype_for, to_host
from xjax._kernels.floats import cast, with_wide_gradient
from xjax._kernels.framework.modes import numpy_rules
from xjax._kernels.moves import indexed
from xjax._routing.numpy_api import call_function, call_ufunc, call_ufunc_method, jax_dtype, operand
from xjax._routing.numpy_api.functions import READING_HOST_NUMBERS
from xjax._routing.numpy_api.operands import as_fill_value, weak_type
from xjax._routing.numpy_api.ufuncs import SHOWING_DIGITS
from xjax._routing.precision import has_more_digits, is_too_fine
from xjax._xarray.parts import LABELLED


def as_method(name: str) -> Callable[..., object]:
    """NumPy's function of this name, as a method."""
    return lambda self, *args, **options: getattr(np, name)(self, *args, **options)


class Duck(NDArrayOperatorsMixin, Wrapper):
    """A JAX array that answers NumPy's protocols with jax.numpy."""

    __slots__ = ("array",)

    def __init__(self, array: jax.Array) -> None:
        self.array = array

    shape = property(lambda self: self.array.shape)
    ndim = property(lambda self: self.array.ndim)
    size = property(lambda self: self.array.size)
    dtype = property(lambda self: numpy_dtype_for(self.array.dtype))
    real = property(lambda self: Duck(self.array.real))
    imag = property(lambda self: Duck(self.array.imag))
    T = property(lambda self: Duck(self.array.T))

    all, any, clip, round = map(as_method, "all any clip round".split())
    max, min, mean, sum = map(as_method, "max min mean sum".split())
    argsort, ravel, squeeze = map(as_method, "argsort ravel squeeze".split())

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **options: object
    ) -> object:
        if any(isinstance(each, LABELLED) for each in inputs) or contains(options, is_proxy):
            return NotImplemented
        inputs = keeping_digits(ufunc, inputs)
        if method != "__call__":
            return to_ducks(call_ufunc_method(ufunc, method, _for_jax(inputs), _for_jax(options)))
        return to_ducks(call_ufunc(ufunc, _for_jax(inputs), options))

    def __array_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: tuple[object, ...],
        options: dict[str, object],
    ) -> object:
        if function is np.where or function is np.result_type:
            arrays = from_ducks(args)
            args = tuple(as_fill_value(x, arrays) if isinstance(x, Dynamic) else x for x in args)  # type: ignore[arg-type]
        given = _for_jax(keeping_digits(function, (args, options)))
        return numpy_dtype_for(to_ducks(call_function(function, *given)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(to_host(self.array, may_gather=False), dtype)

    @numpy_rules()
    def __getitem__(self, key: object) -> "Duck":
        return Duck(with_wide_gradient(lambda wide: indexed(wide, from_ducks(key)), self.array))

    @numpy_rules()
    def __setitem__(self, key: object, value: object) -> None:
        self.array = self.array.at[from_ducks(key)].set(operand(from_ducks(value)))

    def __pow__(self, exponent: object) -> object:
        # NumPy's arrays square where they can, which shows in the dtype for booleans.
        is_square = self.array.dtype == bool and type(exponent) is int and exponent == 2
        return np.square(self) if is_square else super().__pow__(exponent)

    def __len__(self) -> int:
        return len(self.array)

    def __iter__(self) -> Iterator["Duck"]:
        # Without this Python would index until an IndexError, which JAX never raises.
        return map(Duck, self.array)

    def __bool__(self) -> bool:
        return bool(self.array)

    def __deepcopy__(self, memo: object) -> "Duck":
        return Duck(self.array)

    def __repr__(self) -> str:
        return repr(self.array)

    def astype(self, dtype: DTypeLike, **layout: object) -> "Duck":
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

    def transpose(self, *axes: int | Sequence[int]) -> "Duck":
        """As `numpy.ndarray.transpose`."""
        return Duck(self.array.transpose(*axes))

    def reshape(self, *shape: int | Sequence[int]) -> "Duck":
        """As `numpy.ndarray.reshape`."""
        return Duck(self.array.reshape(*shape))


def is_duck(value: object) -> bool:
    """Whether `value` is a Duck."""
    return type(value) is Duck


def to_ducks(value: T) -> T:
    """`value` with each JAX array in it wrapped in a Duck."""
    return replace(value, is_jax, Duck)


def from_ducks(value: T) -> T:
    """`value` with each Duck in it unwrapped."""
    return replace(value, is_duck, operator.attrgetter("array"))


def keeping_digits(function: object, arguments: T) -> T:
    """The arguments of one of NumPy's functions, less the dynamic floats that must not be fed.

    Feeding rounds them. So where the function would see that, they are pinned.
    """
    if not live_scopes or not (function in SHOWING_DIGITS or function in READING_HOST_NUMBERS):
        return arguments
    is_harmed = is_too_fine if isinstance(function, np.ufunc) else has_more_digits
    return replace(
        arguments,
        lambda x: isinstance(x, Dynamic) and x.dtype == np.float64,
        lambda x: x.pinned_if(is_harmed),
    )


def _is_wrapped(value: object) -> bool:
    return isinstance(value, Duck | Dynamic | Proxy | xr.DataArray | xr.Variable)


def _unwrapped(value: PyTree) -> object:
    held = value.data if isinstance(value, xr.DataArray | xr.Variable) else value
    return held.array if type(held) is Duck else as_jax_operand(held)


def _for_jax(value: T) -> T:
    """The arguments of one of NumPy's functions as raw arrays, with dynamic numbers fed."""
    return replace(value, _is_wrapped, _unwrapped)


def with_ducks(function: Callable[..., T], /, *args: object, **options: object) -> T:
    """Call one of xarray's or NumPy's functions with Ducks in place of JAX arrays."""
    result = function(*to_ducks(args), **to_ducks(options))
    # In a nested call the result goes back to xarray's code, which still needs Ducks.
    return to_ducks(result) if contains((args, options), is_duck) else from_ducks(result)


def without_ducks(function: Callable[..., T], /, *args: object, **options: object) -> T:
    """Call a kernel or a user's function, neither of which may see a Duck."""
    if not contains((args, options), is_duck):
        return function(*args, **options)
    return to_ducks(function(*from_ducks(args), **from_ducks(options)))


def on_raw_arrays(handler: Callable[..., T]) -> Callable[..., T]:
    """Decorate a handler that works on JAX arrays, so that it can be reached from `with_ducks`."""
    return functools.wraps(handler)(functools.partial(without_ducks, numpy_rules()(handler)))
