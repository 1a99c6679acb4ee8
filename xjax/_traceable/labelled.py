"""NumPy's functions on DataArrays and Variables, such as `np.fft.fft(array)`.

xarray's objects do not answer `__array_function__`. NumPy's own code then either calls one of their
methods, and gives a labelled result, or converts them and gives a raw one. To give the same, that
code is tried first, with converting forbidden. If it has to convert, the function runs on
proxies instead.
"""

import contextlib
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import xarray as xr

from xjax._base.context import changing
from xjax._base.errors import unsupported
from xjax._base.hook import is_proxy
from xjax._base.types import PyTree
from xjax._boundary.walk import contains, replace
from xjax._jax.arrays import is_jax, numpy_dtype_for
from xjax._traceable.array import NumpyProxy, call_on_proxies, plain
from xjax._traceable.memory import current_call, state
from xjax._traceable.storage import WouldFetch
from xjax._traceable.writers import WRITERS
from xjax._xarray.parts import own_data

Function = Callable[..., object]

# An ndarray's `__array_function__` is the way to NumPy's own code for a function.
_NUMPY = np.empty(0)

# Like those of np.linalg, these convert their argument and may then put its labels on the result.
_RELABELLING = frozenset(
    """
    apply_along_axis argmax argmin argpartition array_split choose compress delete diagflat dsplit
    ediff1d hsplit insert kron repeat reshape split swapaxes take trim_zeros vsplit
    """.split()
)


def _is_labelled(value: object) -> bool:
    return isinstance(value, xr.DataArray | xr.Variable)


def _is_on_jax(value: object) -> bool:
    return is_proxy(value) or is_jax(own_data(value) if _is_labelled(value) else value)  # type: ignore[arg-type]


def _stand_in(value: PyTree) -> object:
    """A NumPy twin that no function should fail on: ones, or an identity matrix."""
    shape, dtype = value.shape, numpy_dtype_for(value.dtype)
    cell = np.eye(*shape[-2:], dtype=dtype) if len(shape) > 1 else np.zeros((), dtype)
    values = np.broadcast_to(cell, shape)
    return value.copy(deep=False, data=values) if _is_labelled(value) else values


def _relabelled(
    result: PyTree, function: Function, args: Sequence[object], options: Mapping[str, object]
) -> object:
    """`result` with the labels that NumPy puts on it, which is seen by running it on stand-ins."""
    args, options = replace((tuple(args), dict(options)), _is_on_jax, _stand_in)
    with np.errstate(all="ignore"):
        like = function(*args, **options)

    def labelled(values: object, model: PyTree) -> object:
        if not _is_labelled(model):
            return values
        if model.shape != getattr(values, "shape", None):
            cause = "its labels would depend on the values"
            raise unsupported(f"numpy.{function.__name__} of a DataArray", cause, "Pass .data.")
        return model.copy(deep=False, data=plain(values))

    if isinstance(like, list | tuple) and any(map(_is_labelled, like)):
        items = list(map(labelled, result, like))
        return like._make(items) if hasattr(like, "_make") else type(like)(items)
    return labelled(result, like)


def _as_proxy(value: xr.DataArray | xr.Variable) -> object:
    variable = value.variable if isinstance(value, xr.DataArray) else value
    return NumpyProxy(data, owner=variable) if is_jax(data := plain(variable)) else data


def _array_function(
    obj: object,
    function: Function,
    types: object,
    args: Sequence[object],
    options: Mapping[str, object],
) -> object:
    if not contains((args, options), _is_on_jax):
        with changing(state, hides_array_function=True):
            return function(*args, **options)
    with changing(state, hides_array_function=True):
        if function not in WRITERS:
            with contextlib.suppress(WouldFetch), changing(state, forbids_fetching=True):
                return _NUMPY.__array_function__(function, (np.ndarray,), args, options)
        raw_args, raw_options = replace((tuple(args), dict(options)), _is_labelled, _as_proxy)
        result = call_on_proxies(function, raw_args, raw_options)
        if function.__name__ in _RELABELLING or "linalg" in function.__module__:
            return _relabelled(result, function, args, options)
    return result


class ArrayFunction:
    """An `__array_function__` that is there only inside `traceable`, and only on the class.

    NumPy looks on the class. xarray looks on the object, and would take it for a raw array.
    """

    def __call__(self, *args: PyTree) -> object:
        """What NumPy calls."""
        return _array_function(*args)

    def __get__(self, instance: object, owner: type | None = None) -> Function:
        if instance is not None or current_call() is None or state.get().hides_array_function:
            raise AttributeError("__array_function__")
        return self
