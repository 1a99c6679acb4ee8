"""The array functions that `apply_ufunc`, `reduce` and `coarsen` apply.

Nearly all of xarray's computing passes through those three, as a function of raw arrays. NumPy's
and xarray's own functions get Ducks, and so run on JAX. The user's get plain JAX arrays.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Hashable, Iterable, Sequence
from types import ModuleType
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax.typing import DTypeLike

from xjax._base import hook
from xjax._base.blame import blaming
from xjax._base.errors import CONCRETIZATION_ERRORS, untraceable
from xjax._base.types import PyTree, T, Values
from xjax._boundary.walk import contains, replace
from xjax._jax.arrays import fits_jax, is_jax, is_numeric, to_device, to_host
from xjax._jax.tracing import is_tracer
from xjax._kernels import floats, overflow
from xjax._kernels.framework.modes import numpy_rules, users_rules
from xjax._routing.conditions import any_operand
from xjax._routing.duck import Duck, from_ducks, with_ducks, without_ducks
from xjax._routing.numpy_api import jax_dtype, operand
from xjax._routing.ops import flox
from xjax._routing.ops.statistics import showing_nan
from xjax._routing.origins import is_xjax_code, origin
from xjax._routing.patch import SUBSTITUTES, Function
from xjax._xarray.helpers import CoreDims


def _call_users(function: Function, /, *args: object, **options: object) -> object:
    # xjax's own kernels come this way too, and JAX's checking modes are not for them.
    with blaming(), contextlib.nullcontext() if is_xjax_code(function) else users_rules():
        result = hook.active.for_users(function)(*args, **options)

    def kept_on_jax(value: object) -> object:
        is_host = isinstance(value, np.ndarray | np.generic | int | float)
        return to_device(value) if is_host and fits_jax(np.asarray(value)) else value

    return tuple(map(kept_on_jax, result)) if isinstance(result, tuple) else kept_on_jax(result)


def cast(
    values: jax.Array | Duck,
    dtype: DTypeLike,
    casting: Literal["no", "equiv", "safe", "same_kind", "unsafe"] = "unsafe",
    **options: object,
) -> Values | Duck:
    """`astype`. Unlike a cast that xarray makes for itself, it may leave JAX for text or dates."""
    if isinstance(values, Duck):
        return values.astype(dtype)
    if isinstance(dtype, type | str | np.dtype) or hasattr(dtype, "dtype"):
        wanted = jnp.dtype(dtype)
        if is_numeric(wanted):
            if not np.can_cast(values.dtype, wanted, casting):
                raise TypeError(f"Cannot cast {values.dtype} to {wanted} with casting={casting!r}.")
            overflow.check_cast(values, wanted)
            result = floats.cast(values, jax_dtype(wanted))
            # Code casts to get a copy that it can write to.
            is_shared = result is values and hook.active.is_inside() and options.get("copy", True)
            return result.copy() if is_shared else result
    if is_tracer(values):
        raise untraceable(f"astype({dtype!r})", "JAX holds only numbers", "Cast outside jit.")
    return to_host(values).astype(dtype, casting=casting, **options)  # type: ignore[call-overload]


def adapted(function: Function) -> Function:
    """An array function fit for JAX data."""
    bound = function if isinstance(function, functools.partial) else functools.partial(function)
    inner, args, options = bound.func, bound.args, bound.keywords
    if substitute := SUBSTITUTES.get(getattr(inner, "__code__", None)):
        return functools.partial(substitute, *args, **options)
    if origin(inner) != "other":
        return functools.partial(with_ducks, inner, *args, **options)
    if flox.is_reduction(inner):
        return functools.partial(flox.reduce, inner, **options)
    return functools.partial(without_ducks, _call_users, function)


def numpy_for_jax(original: Callable[..., ModuleType], /, *args: object) -> ModuleType:
    """Where `xr.ufuncs.sqrt` and its kin find their functions. NumPy's then come to xjax."""
    namespace = original(*args)
    return np if namespace is jnp else namespace


def reduce(
    original: Callable[..., xr.Variable],
    variable: xr.Variable,
    /,
    func: Function,
    *args: object,
    **options: object,
) -> xr.Variable:
    """`Variable.reduce`, which all of xarray's reductions pass through."""
    result = original(variable, hook.active.on_views(adapted(func), [variable]), *args, **options)
    # For `min_count`, xarray puts in the NaN itself.
    return result if options.get("min_count") is None else showing_nan(result, variable)


def coarsen(
    original: Callable[..., T],
    variable: xr.Variable,
    /,
    windows: object,
    func: Function | str,
    *args: object,
    **options: object,
) -> T:
    """`Variable.coarsen`. A name is looked up by xarray, and gives one of its own functions."""
    function = func if isinstance(func, str) else adapted(func)
    return with_ducks(original, variable, windows, function, *args, **options)


def ufunc_operands(function: Function, /, *args: object, **options: object) -> bool:
    """Whether JAX data is among the arguments of `apply_variable_ufunc`, bound ones included."""
    return any_operand(*args, **(function.keywords if type(function) is functools.partial else {}))


def _vectorized(function: Function, signature: str, dtypes: Sequence[DTypeLike] | None) -> Function:
    """`function` mapped over its leading axes in one batched call, not in a Python loop."""
    inputs, outputs = signature.split("->")
    all_cores = inputs[1:-1].split("),(")

    def mapped(*args: object) -> PyTree:
        fixed = {
            i for i, x in enumerate(args) if not (is_jax(x) or is_numeric(np.asarray(x).dtype))
        }
        cores = {i: core for i, core in enumerate(all_cores) if i not in fixed}
        try:
            layout = f"({'),('.join(cores.values())})->{outputs}"
            batched = jnp.vectorize(function, excluded=fixed, signature=layout)
            with numpy_rules(allow_nan=False):
                result = batched(*(operand(x) if i in cores else x for i, x in enumerate(args)))
        except CONCRETIZATION_ERRORS as error:
            # Inside `traceable` an eager `if` is taken, but a conversion is not let pass.
            converts = not isinstance(error, jax.errors.TracerBoolConversionError)
            if contains(args, is_tracer) or (converts and hook.active.is_inside()):
                raise
            # The function needs values, and they are at hand: loop as xarray would.
            looped = np.vectorize(function, signature=signature)
            result = jax.tree.map(
                to_device, looped(*(to_host(x) if is_jax(x) else x for x in args))
            )
        if dtypes is None:
            return result
        is_single = not isinstance(result, tuple)
        return cast(result, dtypes[0]) if is_single else tuple(map(cast, result, dtypes))

    return functools.partial(without_ducks, mapped)


def _has_slices_of_text(func: Function, args: Sequence[object], signature: CoreDims) -> bool:
    """Whether an operand that JAX cannot hold would have to be cut up, or given to a kernel."""
    return any(
        isinstance(arg, xr.Variable)
        and not (is_jax(arg.data) or is_numeric(arg.dtype))
        and (origin(func) == "xarray" or arg.ndim > len(core))
        for arg, core in zip(args, signature.input_core_dims, strict=True)
    )


def _takes_all_series(function: Function) -> bool:
    return "core_dims" in inspect.signature(function).parameters


def apply_ufunc(
    original: Callable[..., T],
    func: Function,
    /,
    *args: object,
    signature: CoreDims,
    exclude_dims: Iterable[Hashable] = frozenset(),
    output_dtypes: Sequence[DTypeLike] | None = None,
    vectorize: bool | tuple[Hashable, ...] = False,
    **options: object,
) -> T:
    """`apply_variable_ufunc`, which `apply_ufunc`, NumPy's ufuncs and `where` pass through."""
    function = adapted(func)
    if origin(func) == "xarray":  # `fillna` passes on a dict's DataArrays, for NumPy to convert
        args = tuple(x.data if isinstance(x, xr.DataArray) else x for x in args)
    options |= {
        "signature": signature,
        "exclude_dims": exclude_dims,
        "output_dtypes": output_dtypes,
    }
    if vectorize and origin(func) == "xarray" and _takes_all_series(function):
        function = functools.partial(function, core_dims=signature.input_core_dims)
        vectorize = False
    if isinstance(vectorize, tuple):  # a loop over named dims, which xarray writes itself
        return with_ducks(original, function, *args, vectorize=vectorize, **options)
    if vectorize and _has_slices_of_text(func, args, signature):
        if contains(from_ducks(args), is_tracer):
            raise untraceable(
                "A vectorized function of text or dates",
                "JAX holds only numbers",
                "Use codes or hours in their place, or do this step outside jit.",
            )
        return original(
            func, *replace(from_ducks(args), is_jax, to_host), vectorize=True, **options
        )
    if vectorize:
        # xarray asks for float64 from its own functions, which would widen a half float.
        dtypes = None if origin(func) == "xarray" else output_dtypes
        function = users_rules()(function) if origin(func) == "other" else function
        function = _vectorized(function, signature.to_gufunc_string(exclude_dims), dtypes)
    return original(hook.active.on_views(function, args), *args, **options)
