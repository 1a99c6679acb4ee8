"""Running NumPy-style code on JAX data. The package's docstring describes how."""

import functools
from collections.abc import Callable

from xjax._base import hook
from xjax._base.blame import blaming
from xjax._base.errors import untraceable
from xjax._base.hook import is_proxy
from xjax._base.pickling import picklable
from xjax._base.types import P, PyTree, R
from xjax._boundary.objects import take_objects
from xjax._boundary.walk import contains, replace
from xjax._jax.arrays import Dynamic, is_jax
from xjax._traceable.array import NumpyProxy, can_have_proxy, with_proxies, without_proxies
from xjax._traceable.hook import hooked
from xjax._traceable.memory import (
    TRACED_TEXT,
    check_still_on_jax,
    current_call,
    outermost_call,
    raise_if_caught,
)
from xjax._traceable.rows import install_rows
from xjax._xarray.parts import LABELLED, attrs_of, data_of, disassemble


def _as_argument(value: PyTree) -> PyTree:
    """One of the caller's arguments, such that a write to it stays inside the call."""
    if can_have_proxy(value):
        return NumpyProxy(value.copy())
    if not contains(value, is_jax):
        return value
    return replace(
        value,
        lambda item: isinstance(item, LABELLED),
        lambda obj: obj.copy(deep=False) if contains(obj, is_jax) else obj,
    )


def _texts(item: PyTree) -> list[object]:
    """Whatever may be text in one item of a result."""
    if not isinstance(item, LABELLED):
        return [item] if isinstance(item, str) else []
    parts = disassemble(item)
    texts = [parts.name, parts.attrs, *parts.variables]
    for variable in parts.variables.values():
        is_text = variable.dtype.kind in "OTU" and not isinstance(data_of(variable), Dynamic)
        texts += variable.dims, attrs_of(variable), is_text and variable.values.tolist()
    return texts


def _check_labels(result: PyTree) -> None:
    """Refuse a result whose text has the description of a tracer in place of its values."""
    items, skeleton = take_objects(result)
    for text in map(str, [*skeleton.paths, *(x for item in items for x in _texts(item))]):
        if TRACED_TEXT in text:
            raise untraceable(
                f"Writing values into the label {text[:200]!r}",
                "a traced array has no values yet",
                "Drop that label inside the traceable function, or return the values as an array.",
            )


def traceable(f: Callable[P, R]) -> Callable[P, R]:
    """Make NumPy-style code, such as another library's, run on JAX data and under transforms.

    For the length of a call, and in its thread alone, `.data`, `.values` and the kernels of
    `apply_ufunc` and `reduce` get an array that passes for NumPy's and computes with JAX. NumPy's
    functions also accept DataArrays that hold JAX data. What still needs the values, such as
    `np.asarray` or an `if` under jit, raises an error that names the line.

    Args:
        f: The function. Put transforms outside: `jax.jit(traceable(f))`. An argument that is itself
            a JAX array gets a proxy too, but not one in a container, such as a model's parameters.
            A write to an argument does not reach the caller.

    Returns:
        A function like `f`, whose results hold plain JAX arrays.

    Examples:
        >>> import jax, numpy as np, xarray as xr
        >>> def power(field):
        ...     return xr.DataArray(np.abs(np.fft.rfft(field.values)) ** 2, dims="wavenumber")
        >>> jax.jit(traceable(power))(xr.DataArray([1.0, 0.0, -1.0, 0.0], dims="x")).data
        Array([0., 4., 0.], dtype=float32)
    """
    if not callable(f):
        raise TypeError(
            f"traceable takes a function, not a {type(f).__name__}: write traceable(f)(obj)."
        )

    @functools.wraps(f, updated=())
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        install_rows()
        # Nested, it gives proxies to a caller that has given it some.
        keeps_proxies = current_call() is not None and contains((args, kwargs), is_proxy)
        given: PyTree = map(_as_argument, args), {k: _as_argument(x) for k, x in kwargs.items()}
        with hooked(), outermost_call() as running, blaming(), check_still_on_jax() as checked:
            result = f(*given[0], **given[1])
            raise_if_caught(running)
            if keeps_proxies:
                return with_proxies(result)
            result = checked(hook.active.as_arguments(without_proxies(result)))
            if running.has_printed_tracer:
                _check_labels(result)
            return result

    return picklable(run, traceable, f)
