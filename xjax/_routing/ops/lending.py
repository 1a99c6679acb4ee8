"""Handlers that let xarray's own code do the work, on lent arrays."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from xjax._arrays import (
    JAX_TYPES,
    holdable,
    is_jax,
    is_numeric,
    is_tracer,
    seen_as,
    to_device,
    to_host,
)
from xjax._errors import CONCRETIZATION_ERRORS, untraceable
from xjax._kernels.floats import cast
from xjax._kernels.quantiles import weighted_quantile
from xjax._pytree.moving import with_data
from xjax._pytree.objects import is_xarray
from xjax._routing.duck import (
    Duck,
    holds,
    is_duck,
    lend,
    take_back,
    with_ducks,
    without_ducks,
)
from xjax._routing.neighbours import origin
from xjax._routing.numpy_api import jax_dtype, operand
from xjax._routing.patch import any_operand, is_jax_data

Function = Callable[..., Any]


def lent(original: Function, /, *args: Any, **options: Any) -> Any:
    """Run xarray's function with Ducks for the JAX arrays."""
    return with_ducks(original, *args, **options)


def on_jax(variable: xr.Variable) -> xr.Variable:
    """`variable` with JAX data, if JAX can hold its dtype."""
    if is_jax_data(variable._data) or not is_numeric(variable.dtype):
        return variable
    return with_data(variable, to_device(variable._data))


def lent_variable(original: Function, variable: xr.Variable, /, *args: Any, **options: Any) -> Any:
    """As `lent`, for a method of a Variable that may hold NumPy data and get a JAX fill value."""
    return with_ducks(original, on_jax(variable), *args, **options)


def concat(
    original: Function, cls: type, variables: Iterable[Any], *args: Any, **options: Any
) -> Any:
    """`Variable.concat`, whose variables may be an iterator that can be read only once."""
    variables = list(variables)
    if any_operand(tuple(variables), {}):
        return with_ducks(original, cls, variables, *args, **options)
    return original(cls, variables, *args, **options)


def full_like(
    original: Function, like: Any, fill: Any, dtype: Any = None, *rest: Any, **options: Any
) -> Any:
    """`xr.full_like` of one variable."""
    if dtype is not None and not is_numeric(jnp.dtype(dtype)):
        like = with_data(like, np.broadcast_to(False, like.shape))
        return original(like, fill, dtype, *rest, **options)
    return lent_variable(original, like, fill, dtype, *rest, **options)


def either_operand(args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Whether a Variable or the other operand of its operator holds JAX data."""
    left, right = type(args[0]._data), type(args[1])
    if right is xr.Variable:
        right = type(args[1]._data)
    return JAX_TYPES[left] or JAX_TYPES[right] or left is Duck or right is Duck


def raw_array_on_left(args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Whether this is `array * obj`, with a JAX array that does not stand for a Python number."""
    return "reflexive" in options and is_jax(args[1]) and not args[1].weak_type


def as_ufunc(original: Function, obj: Any, *args: Any, **options: Any) -> Any:
    """A NumPy array on the left goes by way of a ufunc, which keeps attrs in every xarray."""
    result = original(obj, *args, **options)
    if result is not NotImplemented and xr.get_options()["keep_attrs"] is not False:
        result.attrs = obj.attrs
    return result


def binary_op(original: Function, variable: Any, other: Any, f: Function, **options: Any) -> Any:
    """Arithmetic and comparisons."""
    args = variable, other, functools.partial(with_ducks, f)
    if raw_array_on_left(args, options):
        return as_ufunc(original, *args, **options)
    return original(*args, **options)


def unary_op(original: Function, obj: Any, f: Function, /, *args: Any, **options: Any) -> Any:
    """`-`, `abs`, `round`, `argsort` and their kin."""
    return original(obj, functools.partial(with_ducks, f), *args, **options)


def exponent_is_marker(args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Whether the exponent is a marker of another library, such as Equinox's omega."""
    exponent = args[1]
    if hasattr(exponent, "shape") or isinstance(exponent, int | float | complex):
        return False
    is_marker = hasattr(type(exponent), "__rpow__") and not is_xarray(exponent)
    return is_marker and any(map(is_jax, jax.tree.leaves(args[0])))


def not_implemented(original: Function, *args: Any) -> Any:
    """Let the other operand answer, as a JAX array would."""
    return NotImplemented


def inplace_op(original: Function, variable: Any, other: Any, f: Function) -> Any:
    """`+=` and its kin. The variable gets a new array of the same dtype."""
    plain = getattr(operator, f"__{f.__name__[1:]}__")

    def update(left: Any, right: Any) -> Any:
        result = take_back(plain(lend(left), lend(right)))
        if not is_jax(result):
            return result
        dtype = jax_dtype(take_back(left).dtype)
        if not np.can_cast(seen_as(result.dtype), seen_as(dtype), "same_kind"):
            raise TypeError(
                f"Cannot cast the result of {plain.__name__} from {result.dtype} to {dtype} in "
                "place. Write `a = a + b`, or cast first with a.astype(float)."
            )
        return lend(result.astype(dtype)) if is_duck(left) else result.astype(dtype)

    return original(variable, other, update)


def _unwrapped(function: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    if isinstance(function, functools.partial):
        return function.func, function.args, function.keywords
    return function, (), {}


def _call_users(function: Function, /, *args: Any, **options: Any) -> Any:
    try:
        result = function(*args, **options)
    except CONCRETIZATION_ERRORS as error:
        name = getattr(_unwrapped(function)[0], "__name__", "The function")
        error.add_note(
            f"{name} was given a traced JAX array and asked for its values.\nWrite it with "
            "jax.numpy in place of numpy, or run it on the host with xjax.callback(f, obj, "
            "like=...)."
        )
        raise

    def kept_on_jax(value: Any) -> Any:
        is_host = isinstance(value, np.ndarray | np.generic | int | float)
        return to_device(value) if is_host and holdable(np.asarray(value)) else value

    return tuple(map(kept_on_jax, result)) if isinstance(result, tuple) else kept_on_jax(result)


def _cast(values: Any, dtype: Any, **options: Any) -> Any:
    if is_duck(values):
        return values.astype(dtype)
    if isinstance(dtype, type | str | np.dtype) or hasattr(dtype, "dtype"):
        wanted = jnp.dtype(dtype)
        if is_numeric(wanted):
            if not np.can_cast(values.dtype, wanted, options.get("casting", "unsafe")):
                raise TypeError(f"Cannot cast {values.dtype} to {wanted} with {options}.")
            return cast(values, jax_dtype(wanted))
    if is_tracer(values):
        raise untraceable(f"astype({dtype!r})", "JAX holds only numbers", "Cast outside jit.")
    return to_host(values).astype(dtype, **options)


# xarray's own array functions that are swapped whole.
_KERNELS: dict[str, Function] = {"astype": _cast, "_weighted_quantile_1d": weighted_quantile}


def adapted(function: Function) -> Function:
    """An array function fit for JAX data: NumPy's and xarray's get Ducks, any other raw arrays."""
    inner, args, options = _unwrapped(function)
    source = origin(inner)
    if source == "xarray" and inner.__name__ in _KERNELS:
        return functools.partial(_KERNELS[inner.__name__], *args, **options)
    if source in ("numpy", "xarray"):
        return functools.partial(with_ducks, inner, *args, **options)
    return functools.partial(without_ducks, _call_users, function)


def reduce(original: Function, variable: Any, /, func: Function, *args: Any, **options: Any) -> Any:
    """`Variable.reduce`, which all of xarray's reductions pass through."""
    return original(variable, adapted(func), *args, **options)


def coarsen(
    original: Function, variable: Any, /, windows: Any, func: Any, *args: Any, **options: Any
) -> Any:
    """`Variable.coarsen`. A name is looked up by xarray, and gives one of its own functions."""
    function = func if isinstance(func, str) else adapted(func)
    return with_ducks(original, variable, windows, function, *args, **options)


def ufunc_operands(args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Whether JAX data is among the arguments of `apply_variable_ufunc`, bound ones included."""
    function = args[0]
    return any_operand(args[1:], function.keywords if type(function) is functools.partial else {})


def _with_equal_loop_ranks(args: Sequence[object], cores: dict[int, str]) -> list[object]:
    """`args` with leading axes of size 1 added, which jax_numpy_rank_promotion may demand."""
    arrays = {i: operand(args[i]) for i in cores}
    loops = {i: np.ndim(arrays[i]) - len(cores[i].replace(",", " ").split()) for i in cores}
    for i, array in arrays.items():
        if np.ndim(array):
            arrays[i] = jnp.expand_dims(array, range(max(loops.values()) - loops[i]))
    return [arrays.get(i, arg) for i, arg in enumerate(args)]


def _vectorized(function: Function, signature: str, dtypes: Any) -> Function:
    """`function` mapped over its leading axes in one batched call, not in a Python loop."""

    inputs, outputs = signature.split("->")
    all_cores = inputs[1:-1].split("),(")

    def mapped(*args: Any) -> Any:
        fixed = {i for i, arg in enumerate(args) if not (is_jax(arg) or _is_numbers(arg))}
        cores = {i: core for i, core in enumerate(all_cores) if i not in fixed}
        arrays = _with_equal_loop_ranks(args, cores)
        try:
            layout = f"({'),('.join(cores.values())})->{outputs}"
            result = jnp.vectorize(function, excluded=fixed, signature=layout)(*arrays)
        except CONCRETIZATION_ERRORS:
            if holds(args, is_tracer):
                raise
            # The function needs values, and they are at hand: loop as xarray would.
            looped = np.vectorize(function, signature=signature)
            result = jax.tree.map(
                to_device, looped(*(to_host(x) if is_jax(x) else x for x in args))
            )
        if dtypes is None:
            return result
        if isinstance(result, tuple):
            return tuple(map(_cast, result, dtypes))
        return _cast(result, dtypes[0])

    return functools.partial(without_ducks, mapped)


def _is_numbers(value: Any) -> bool:
    return is_numeric(np.asarray(value).dtype)


def apply_ufunc(original: Function, func: Function, /, *args: Any, **options: Any) -> Any:
    """`apply_variable_ufunc`, which `apply_ufunc`, NumPy ufuncs and `where` pass through."""
    function, vectorize = adapted(func), options.get("vectorize")
    if isinstance(vectorize, tuple):  # a loop over named dims, which xarray writes itself
        return with_ducks(original, function, *args, **options)
    if vectorize:
        signature = options["signature"].to_gufunc_string(options.get("exclude_dims", frozenset()))
        own_kernel = origin(func) == "xarray"
        dtypes = None if own_kernel else options.get("output_dtypes")
        function, options["vectorize"] = _vectorized(function, signature, dtypes), False
    return original(function, *args, **options)
