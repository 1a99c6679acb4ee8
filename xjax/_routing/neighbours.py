"""Standing back when JAX data meets another library's array, such as pint's or dask's.

Such an array means more than its numbers: it has units, or is sparse, or is not computed yet. So
xarray's own code runs, as it would without xjax, and the other library decides what happens.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import xarray as xr

from xjax._arrays import OTHER_DUCK_TYPES, is_lazy, is_tracer
from xjax._routing.duck import holds, take_back, without_ducks


def origin(function: object) -> str:
    """The package that a function comes from. Ufuncs and their methods count as NumPy's."""
    if isinstance(function, functools.partial):
        return origin(function.func)
    if isinstance(getattr(function, "__self__", function), np.ufunc):
        return "numpy"
    module = str(getattr(function, "__module__", ""))
    return "user" if module.startswith("xarray.tests") else module.partition(".")[0]


def _arrays_in(values: Iterable[object]) -> Iterator[object]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from _arrays_in(value)
        elif isinstance(value, xr.DataArray):
            yield value._variable._data
        else:
            yield value._data if isinstance(value, xr.Variable) else value


def other_ducks(operands: Iterable[object]) -> list[object]:
    """The arrays of other libraries among a call's operands. A Dataset's are met one by one."""
    return [each for each in _arrays_in(operands) if OTHER_DUCK_TYPES[type(each)]]


def leave_to_others(
    others: Sequence[object],
    handler: Callable[..., object],
    original: Callable[..., object],
    args: Sequence[object],
    options: Mapping[str, object],
) -> object:
    """Run xarray's own code. Only where that cannot work are lazy arrays computed for `handler`."""
    if not all(map(is_lazy, others)):
        return without_ducks(original, *args, **options)
    if not holds(take_back((args, options)), is_tracer):
        try:
            return without_ducks(original, *args, **options)
        except TypeError:  # JAX and dask each refuse some operations with the other
            functions = filter(callable, (*args, *options.values()))
            if not {"numpy", "xarray", "_operator"}.issuperset(map(origin, functions)):
                raise  # a user's function must not run twice
    return handler(original, *args, **options)
