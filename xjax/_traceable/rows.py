# ruff: noqa: E501
"""The rows that `xjax.traceable` adds on its first call, where data leaves xarray or comes back."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping

import jax
import numpy as np
import xarray as xr

from xjax._base.hook import Proxy, is_proxy
from xjax._base.types import PyTree, T
from xjax._dynamic.nodes import preparations
from xjax._jax.arrays import OTHER_DUCK_TYPES, is_jax
from xjax._routing.patch import FAULTS, Function, Replace, Row, installer
from xjax._traceable import callers
from xjax._traceable.array import NumpyProxy, can_have_proxy
from xjax._traceable.memory import check_current, current_call, state
from xjax._traceable.storage import before_fetching, share
from xjax._xarray.internals import refusal
from xjax._xarray.parts import data_of, own_data, set_data


def on_jax_inside(obj: xr.DataArray | xr.Variable, /, *args: object, **options: object) -> bool:
    """Whether the object holds a JAX array of numbers, inside `xjax.traceable`."""
    return can_have_proxy(own_data(obj)) and current_call() is not None


def _proxy_of(obj: xr.DataArray | xr.Variable) -> NumpyProxy:
    variable = obj.variable if isinstance(obj, xr.DataArray) else obj
    return NumpyProxy(data_of(variable), owner=variable)  # type: ignore[arg-type]


def data(original: Function, obj: xr.DataArray | xr.Variable) -> object:
    """`.data`."""
    check_current(own_data(obj))
    expect_plain = callers.XJAX if state.get().xarray_gets_proxies else callers.XARRAY_OR_XJAX
    return original(obj) if callers.row_is_reached_from(expect_plain) else _proxy_of(obj)


def values(original: Function, obj: xr.DataArray | xr.Variable) -> object:
    """`.values` and `to_numpy()`. xarray itself asks for them when it converts to NumPy."""
    check_current(own_data(obj))
    if not callers.row_is_reached_from(callers.XARRAY_OR_XJAX):
        return _proxy_of(obj)
    before_fetching(own_data(obj))  # type: ignore[arg-type]
    return original(obj)


def is_given_proxy(data: object, /, *args: object, **options: object) -> bool:
    """Whether a Variable is being made of a proxy, which may have outlived its call."""
    return isinstance(data, Proxy)


def unwrapped(original: Function, data: Proxy, /, *args: object, **options: object) -> object:
    """A Variable holds the plain array."""
    return original(data.array, *args, **options)


def viewing(
    original: Callable[..., T], variable: xr.Variable, /, *args: object, **options: object
) -> T:
    """A method of Variable that on NumPy data may give a view."""
    check_current(data_of(variable))
    result = original(variable, *args, **options)
    held = data_of(result) if isinstance(result, xr.Variable) else result[0]  # type: ignore[index]
    if is_jax(held):
        share(held, data_of(variable))  # type: ignore[arg-type]
    return result


def indexing(
    original: Callable[..., xr.Variable], variable: xr.Variable, key: object
) -> xr.Variable:
    """`variable[key]`, which is a view unless the key has arrays."""
    items: Iterable[PyTree] = (
        key.values() if isinstance(key, Mapping) else key if isinstance(key, tuple) else [key]
    )
    if not any(map(np.ndim, items)):
        return viewing(original, variable, key)
    result = original(variable, key)
    if data_of(result) is data_of(variable):
        set_data(result, jax.numpy.copy(result.data))
    return result


def copying(
    original: Callable[..., T], variable: xr.Variable, /, *args: object, **options: object
) -> T:
    """`variable.copy()`. The copy of an outdated array would pass for a current one."""
    result = original(variable, *args, **options)
    if options.get("data") is None and data_of(result) is not data_of(variable):  # type: ignore[arg-type]
        check_current(data_of(variable))
    return result


def writing(original: Callable[..., T], variable: xr.Variable, /, *args: object) -> T:
    """Assignment, and the operators that work in place."""
    before, running = data_of(variable), current_call()
    result = original(variable, *args)
    assert running is not None and is_jax(before)
    set_data(variable, after := jax.numpy.copy(variable.data))
    running.note_write(before, after, variable)
    return result


def has_proxy_mask(
    data: object, axis: object = None, dtype: object = None, where: object = None
) -> bool:
    """Whether a sum skips cells of another library's array, which wraps a proxy."""
    return is_proxy(where) and OTHER_DUCK_TYPES[type(data)]


def sum_where(
    original: Function,
    data: PyTree,
    axis: PyTree = None,
    dtype: PyTree = None,
    where: PyTree = None,
) -> object:
    """xarray fills with an array of zeros. pint reads those to see that they need no unit."""
    return np.sum(np.where(where, 0, data), axis=axis, dtype=dtype)


@dataclasses.dataclass(frozen=True)
class ProxyRow(Replace):
    """As `Replace`, but the arguments come as they are, proxies too."""

    def wrap(self, original: Function) -> Function:
        handler, when = self.handler, self.when

        def guarded(*args: object, **options: object) -> object:
            if when(*args, **options):
                return handler(original, *args, **options)
            return original(*args, **options)

        return guarded


_VIEWING = ("transpose", "set_dims", "stack", "unstack", "coarsen_reshape", "real", "imag")

# fmt: off
PROXY_ROWS: list[Row] = [
    ProxyRow(("DataArray.data", "Variable.data"), data, on_jax_inside),
    ProxyRow(("DataArray.values", "Variable.values", "DataArray.to_numpy", "Variable.to_numpy"), values, on_jax_inside),
    ProxyRow("variable:as_compatible_data", unwrapped, is_given_proxy),
    ProxyRow(tuple(f"Variable.{name}" for name in _VIEWING), viewing, on_jax_inside),
    ProxyRow("Variable._unstack_once", viewing, on_jax_inside),
    ProxyRow("Variable.__getitem__", indexing, on_jax_inside),
    ProxyRow("duck_array_ops:sum_where", sum_where, has_proxy_mask),
    ProxyRow("Variable._copy", copying, on_jax_inside),
    ProxyRow(("Variable.__setitem__", "Variable._inplace_binary_op"), writing, on_jax_inside),
]
# fmt: on
_install_once = installer(PROXY_ROWS)
_TARGETS = [target for row in PROXY_ROWS for target in row.targets]


def install_rows() -> None:
    """Install the rows. If one is missing, a write could be silently lost, so nothing may run."""
    # The rows for dynamic labels share some targets. They go first, whichever feature is used first.
    for install in (*preparations, _install_once):
        install()
    for fault in filter(None, map(FAULTS.get, _TARGETS)):
        raise refusal("xjax.traceable", fault)
