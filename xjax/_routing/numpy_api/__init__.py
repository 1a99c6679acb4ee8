"""NumPy's ufuncs and functions, run with jax.numpy."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np

from xjax._arrays import (
    canonical,
    checked_for_jax,
    is_jax,
    is_numeric,
    is_tracer,
    overflows,
    to_host,
)
from xjax._errors import ON_THE_HOST, unsupported, untraceable
from xjax._kernels import order, reductions
from xjax._kernels.floats import full_precision, is_half, is_inexact, safe_sqrt, skipping_nan
from xjax._kernels.rolling import window_view
from xjax._pytree.tokens import refuse_tokens

_NUMPY_1 = np.lib.NumpyVersion(np.__version__) < "2.0.0"
# Options about memory layout, which XLA chooses for itself.
_LAYOUT_OPTIONS = ("order", "subok", "casting", "copy", "overwrite_input", "optimize")
_NONLINEAR = frozenset({"multiply", "divide", "true_divide", "power", "square"})

_guarded = contextvars.ContextVar("guarded", default=False)


@contextlib.contextmanager
def guarded_gradients() -> Iterator[None]:
    """Within this, NaN cells pass no gradient back through products, quotients and roots.

    It is for statistics that xarray writes as arithmetic followed by a NaN-skipping sum.
    """
    token = _guarded.set(True)
    try:
        yield
    finally:
        _guarded.reset(token)


def operand(value: Any) -> Any:
    """`value` in a form that jax.numpy accepts. Python numbers stay weakly typed."""
    if is_jax(value) or value is None or type(value) in (bool, int, float, complex):
        return value
    return checked_for_jax(value)


def jax_dtype(dtype: Any) -> np.dtype:
    """The dtype for JAX. Where xarray would use objects to hold NaN, that is a float."""
    return canonical(float if dtype is None or np.dtype(dtype) == object else dtype)


def _as_fill(value: Any, like: Any) -> Any:
    """A 0-d host number as a Python one, where it must not widen the arrays that it fills."""
    narrow = _NUMPY_1 or any(is_jax(each) and is_half(each.dtype) for each in like)
    return value.item() if narrow and isinstance(value, np.ndarray) and not value.ndim else value


def _where(condition: Any, *choices: Any) -> Any:
    arrays = [operand(choice) for choice in choices]
    return jnp.where(operand(condition), *(_as_fill(array, arrays) for array in arrays))


def result_type(*items: Any) -> np.dtype:
    """The dtype that JAX promotes arrays, numbers and dtypes to."""
    numbers = [_as_fill(item, items) for item in items]
    # Weak typing is for Python numbers only: an array's dtype is what xarray has seen.
    dtypes = [item if isinstance(item, type) else getattr(item, "dtype", item) for item in numbers]
    if not all(is_numeric(np.result_type(each)) for each in dtypes):
        return np.result_type(*dtypes)
    result = np.dtype(
        jnp.result_type(*(canonical(x) if isinstance(x, np.dtype) else x for x in dtypes))
    )
    if result.kind in "iu":  # xarray is about to cast to this, which would wrap large integers
        for item in items:
            if isinstance(item, np.ndarray):
                checked_for_jax(item)
    return result


def _filled_like(array: Any, fill_value: Any, dtype: Any = None, **options: Any) -> Any:
    return jnp.full_like(array, operand(fill_value), dtype and jax_dtype(dtype), **options)


def _pad(array: Any, pad_width: Any, mode: str = "constant", **options: Any) -> Any:
    if mode in ("mean", "median") and is_half(array.dtype):
        return _pad(array.astype(jnp.float32), pad_width, mode, **options).astype(array.dtype)
    # jnp.pad hashes these two.
    for name in options.keys() & {"stat_length", "end_values"}:
        options[name] = tuple(map(tuple, np.broadcast_to(options[name], (array.ndim, 2)).tolist()))
    return jnp.pad(array, pad_width, mode, **options)


def einsum(subscripts: str, *arrays: Any, dtype: Any = None, **_: Any) -> Any:
    """As `numpy.einsum`, at full precision on every device."""
    arrays = tuple(map(operand, arrays))
    if dtype is not None:
        arrays = tuple(array.astype(jax_dtype(dtype)) for array in arrays)
    return jnp.einsum(subscripts, *arrays, precision=full_precision())


def _isin(element: Any, test_elements: Any, **options: Any) -> Any:
    return jnp.isin(operand(element), operand(test_elements), **options)


def _unravel_index(flat: Any, shape: tuple[int, ...]) -> tuple[Any, ...]:
    # jnp would clip the out-of-range index that marks an all-NaN slice.
    positions = zip(jnp.unravel_index(flat, shape), shape, strict=True)
    return tuple(jnp.where(flat < np.prod(shape), each, size) for each, size in positions)


def _joining(join: Callable[..., Any]) -> Callable[..., Any]:
    return lambda arrays, *args, **options: join(list(map(operand, arrays)), *args, **options)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "where": _where,
    "full_like": _filled_like,
    "pad": _pad,
    "einsum": einsum,
    "concatenate": _joining(jnp.concatenate),
    "stack": _joining(jnp.stack),
    "sliding_window_view": window_view,
    "around": jnp.round,
    "isin": _isin,
    "unravel_index": _unravel_index,
    "nanargmin": functools.partial(reductions.position_of, jnp.nanargmin),
    "nanargmax": functools.partial(reductions.position_of, jnp.nanargmax),
}
_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "sum": reductions.total,
    "prod": reductions.product,
    "mean": reductions.mean,
    "var": reductions.variance,
    "std": reductions.deviation,
    "min": reductions.minimum,
    "max": reductions.maximum,
    "cumsum": reductions.running_total,
    "cumprod": reductions.running_product,
    "median": order.median,
    "quantile": order.quantile,
}
for _name, _reduction in _REDUCTIONS.items():
    _FUNCTIONS[_name] = functools.partial(_reduction, skipna=False)
    _FUNCTIONS["nan" + _name] = functools.partial(_reduction, skipna=True)


def _flat(args: Any) -> Iterator[Any]:
    for arg in args:
        if isinstance(arg, list | tuple):
            yield from _flat(arg)
        else:
            yield arg


def _foreign(value: Any) -> bool:
    """Whether `value` is data that JAX cannot hold, such as text or dates."""
    if is_jax(value) or value is None or isinstance(value, int | float | complex):
        return False
    return not is_numeric(np.asarray(value).dtype)


def _on_host(function: Any, name: str, args: Any, options: Any, odd: Any) -> Any:
    """Run a function whose result JAX could not hold, because the operand `odd` is foreign."""
    refuse_tokens(odd)
    if any(map(is_tracer, _flat(args))):
        raise untraceable(
            f"{name} of a traced array and {np.asarray(odd).dtype} values",
            "JAX holds only numbers",
            "Use numbers in their place: codes for text, or (time - time[0]) / "
            "np.timedelta64(1, 'h') for dates. Or do this step outside jit.",
        )

    def fetched(arg: Any) -> Any:
        if isinstance(arg, list | tuple):
            return type(arg)(map(fetched, arg))
        return to_host(arg) if is_jax(arg) else arg

    return function(*fetched(args), **options)


def _cleaned(name: str, options: dict[str, Any]) -> dict[str, Any]:
    if options.pop("out", None) is not None:
        raise unsupported(
            f"{name}(out=...)", "JAX arrays cannot be written to", "Assign the result instead."
        )
    for option in _LAYOUT_OPTIONS:
        options.pop(option, None)
    if options.get("dtype") is not None:
        options["dtype"] = jax_dtype(options["dtype"])
    return options


def _jax_ufunc(ufunc: np.ufunc) -> Callable[..., Any]:
    name = ufunc.__name__
    if getattr(np, name, None) is ufunc:
        found = getattr(jnp, name, None)
    else:
        import jax.scipy.special

        found = getattr(jax.scipy.special, {"psi": "digamma"}.get(name, name), None)
    if found is None:
        raise unsupported(f"The ufunc {name}", "JAX has no function of that name", ON_THE_HOST)
    return found


def call_ufunc(ufunc: np.ufunc, inputs: Any, options: dict[str, Any]) -> Any:
    """Call the JAX namesake of a NumPy or SciPy ufunc."""
    name = ufunc.__name__
    for value in inputs:
        if _foreign(value):
            return _on_host(ufunc, name, inputs, options, value)
    if any(is_jax(value) and is_inexact(value) for value in inputs):
        # The result is a float anyway, so integers too large for JAX lose nothing as floats.
        inputs = [x.astype(float) if type(x) is np.ndarray and overflows(x) else x for x in inputs]
    function, inputs = _jax_ufunc(ufunc), [operand(value) for value in inputs]
    if options:
        dtype = _cleaned(name, options).pop("dtype", None)
        if options:
            raise unsupported(
                f"{name}({', '.join(options)}=...)",
                "JAX's ufuncs take no options",
                f"Use xr.where(mask, np.{name}(x), other).",
            )
        inputs = [jnp.asarray(value, dtype) for value in inputs]
    if _guarded.get():
        if name == "sqrt":
            return safe_sqrt(*inputs)
        if name in _NONLINEAR:
            return skipping_nan(function, *inputs)
    return function(*inputs)


def call_function(function: Any, args: Any, options: dict[str, Any]) -> Any:
    """Call the JAX form of a NumPy function."""
    name = function.__name__
    if name == "result_type":
        return result_type(*args)
    if name in ("where", "concatenate", "stack"):
        for value in _flat(args):
            if _foreign(value):
                return _on_host(function, name, args, options, value)
    module = {"numpy.linalg": jnp.linalg, "numpy.fft": jnp.fft}.get(function.__module__, jnp)
    found = _FUNCTIONS.get(name) or getattr(module, name, None)
    if found is None:
        raise unsupported(f"numpy.{name}", "JAX has no function of that name", ON_THE_HOST)
    args = [_argument(arg) for arg in args]
    if isinstance(axis := options.get("axis"), np.ndarray | range):
        options["axis"] = tuple(np.atleast_1d(axis).tolist())
    return found(*args, **_cleaned(name, options))


def _argument(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        refuse_tokens(value)
        return checked_for_jax(value)
    return tuple(value) if isinstance(value, range) else value
