"""The list of NumPy's functions that run on JAX data, and how their arguments are passed on.

A call's arguments are named by NumPy's signature, and options left at NumPy's default are
dropped. Any other option must be one that the JAX form has: none is ever ignored, apart from
those about memory layout.
"""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

from xjax._arrays import as_of_now, checked_for_jax, is_jax, is_tracer, seen_as, to_host
from xjax._errors import CONCRETIZATION_ERRORS, ON_THE_HOST, XjaxError, dynamic_size, unsupported
from xjax._kernels.modes import numpy_rules
from xjax._routing.numpy_api.adapters import ADAPTERS
from xjax._routing.numpy_api.operands import (
    ArrayFunction,
    check_signs,
    flattened,
    is_text_or_date,
    jax_dtype,
    result_type,
    run_on_host,
)

# These cast several arrays to one dtype.
_COMBINING = """
    allclose append array_equal array_equiv block column_stack convolve correlate cross digitize
    dot dstack hstack inner intersect1d isclose kron outer polyadd polymul polysub polyval
    searchsorted setdiff1d setxor1d tensordot union1d vdot vstack
"""
_OTHERS = """
    angle apply_along_axis apply_over_axes argwhere array_split atleast_1d atleast_2d
    atleast_3d average broadcast_arrays broadcast_to choose copy corrcoef
    count_nonzero cov delete diag diag_indices_from diagflat diagonal diff dsplit ediff1d
    einsum_path empty_like expand_dims extract flatnonzero flip fliplr flipud geomspace gradient
    histogram_bin_edges hsplit i0 imag insert iscomplex iscomplexobj isneginf isposinf isreal
    isrealobj ix_ lexsort linspace logspace matrix_transpose meshgrid moveaxis nan_to_num ndim
    nonzero ones_like packbits piecewise poly polyder polyint ptp ravel real
    repeat reshape resize roll rollaxis roots rot90 save savez select shape sinc size sort_complex
    split squeeze swapaxes tile trace transpose trapezoid tril tril_indices_from trim_zeros triu
    triu_indices_from unique unique_all unique_counts unique_inverse unique_values unpackbits
    unstack unwrap vander vsplit zeros_like
"""
_LINALG = """
    cond cross det diagonal eig eigvals inv matmul matrix_norm matrix_power matrix_rank
    matrix_transpose multi_dot norm outer pinv qr slogdet solve svd svdvals tensordot tensorinv
    tensorsolve trace vecdot vector_norm
"""
_FFT = """
    fft fft2 fftn fftshift hfft ifft ifft2 ifftn ifftshift ihfft irfft irfft2 irfftn
    rfft rfft2 rfftn
"""


def _namesakes(names: str, theirs: ModuleType, ours: ModuleType) -> dict[object, ArrayFunction]:
    present = (name for name in names.split() if hasattr(theirs, name) and hasattr(ours, name))
    return {getattr(theirs, name): getattr(ours, name) for name in present}


FUNCTIONS: dict[object, ArrayFunction] = {
    **_namesakes(_COMBINING + _OTHERS, np, jnp),
    **_namesakes(_LINALG, np.linalg, jnp.linalg),
    **_namesakes(_FFT, np.fft, jnp.fft),
    **ADAPTERS,
}
_JOINING = {np.where, np.concatenate, np.stack}
# JAX's linear algebra gives NaN or infinity where NumPy's raises.
_FAILING_WITH_NAN = {np.linalg.cholesky, np.linalg.inv, np.linalg.solve, np.linalg.tensorinv}
_MUST_AGREE_IN_SIGN = {*_namesakes(_COMBINING, np, jnp), np.concatenate, np.stack, np.einsum}

# These are about memory, which XLA manages for itself, or choose among equivalent algorithms.
_NO_EFFECT = frozenset({"subok", "copy", "overwrite_input", "optimize", "writeable", "casting"})
_ORDER_IS_LAYOUT = {np.copy, np.einsum, np.empty_like, np.full_like, np.ones_like, np.zeros_like}
_RENAMED = {"a_min": "min", "a_max": "max", "newshape": "shape", "interpolation": "method"}
# A list is an array of values, unless its parameter is one of these.
_SIZES = frozenset(
    """
    axes axis destination dims end_values funclist indices_or_sections kth new_shape pad_width q
    range reps s shape shift source stat_length window_shape
    """.split()
)
_LISTS_OF_ARRAYS = frozenset(
    {"arrays", "choicelist", "choices", "condlist", "keys", "multi_index", "tup"}
)


@functools.cache
def _parameters(function: Callable[..., object]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # before NumPy 2.4, those written in C have no signature
        return _parameters(FUNCTIONS[function])


def _is_default(value: object, parameter: inspect.Parameter | None) -> bool:
    return parameter is not None and value is parameter.default


def _plain_numbers(value: object) -> object:
    """Sizes and axes as JAX wants them: Python numbers, in tuples so that they can be hashed."""
    if isinstance(value, np.ndarray | np.generic):
        return _plain_numbers(value.tolist())
    if isinstance(value, list | tuple | range):
        return tuple(map(_plain_numbers, value))
    return value


def _translated(name: str, value: object) -> object:
    if name in _SIZES:
        return list(value) if name == "funclist" else _plain_numbers(value)  # type: ignore[call-overload]
    if name == "dtype":
        return None if value is None else jax_dtype(value)  # type: ignore[arg-type]
    if isinstance(value, list | tuple | range):
        if name in _LISTS_OF_ARRAYS:
            # `block` takes lists of lists of arrays.
            return [_translated(name if _holds_jax(x) else "", x) for x in value]
        if name == "bins" and len({np.shape(each) for each in value}) > 1:
            return [_translated("", each) for each in value]
        return jnp.asarray(value) if _holds_jax(value) else checked_for_jax(value)
    if isinstance(value, np.ndarray):
        return as_of_now(checked_for_jax(value))
    return value


def _holds_jax(value: object) -> bool:
    return any(map(is_jax, flattened([value])))


def _title(function: Callable[..., object]) -> str:
    return f"{function.__module__}.{function.__name__}"


def _bound(
    function: Callable[..., object], args: Sequence[object], options: Mapping[str, object]
) -> tuple[list[object], dict[str, object]]:
    """The arguments for the JAX form: the required ones by position, and the options by name."""
    theirs, ours = _parameters(function), _parameters(FUNCTIONS[function])
    by_position = [p for p in theirs.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    is_variadic = any(p.kind is p.VAR_POSITIONAL for p in theirs.values())
    leading, named = [], dict(options)
    for position, value in enumerate(args):
        parameter = by_position[position] if position < len(by_position) else None
        if parameter is None:
            leading.append(value if callable(args[0]) else _translated("", value))
        elif (
            is_variadic
            or parameter.default is parameter.empty
            or parameter.kind is parameter.POSITIONAL_ONLY
        ):
            leading.append(_translated(parameter.name, value))
        else:
            named[parameter.name] = value
    takes_any = any(p.kind is p.VAR_KEYWORD for p in ours.values())
    kept = {}
    for name, value in named.items():
        is_layout = name in _NO_EFFECT or (name == "order" and function in _ORDER_IS_LAYOUT)
        if (
            is_layout
            or _is_default(value, theirs.get(name))
            or (name, value is None) == ("out", True)
        ):
            continue
        if name == "out":
            cause, fix = "JAX arrays cannot be written to", "Assign the result instead."
            raise unsupported(f"{_title(function)}(out=...)", cause, fix)
        name = name if name in ours else _RENAMED.get(name, name)
        if name not in ours and not takes_any:
            cause = "xjax has no JAX form of this option"
            raise unsupported(f"{_title(function)}({name}=...)", cause, ON_THE_HOST)
        kept[name] = _translated(name, value)
    return leading, kept


def _numpy_accepts(
    function: Callable[..., object], args: Sequence[object], options: Mapping[str, object]
) -> bool:
    """Whether NumPy takes such arguments, with zeros for the traced arrays."""

    def stand_in(value: object) -> object:
        if callable(value) and not isinstance(value, type):
            raise TypeError("the user's function must not be called again")
        if not is_jax(value):
            return value
        values = np.zeros(value.shape, value.dtype) if is_tracer(value) else to_host(value)
        return values.astype(seen_as(values.dtype))

    try:
        function(*jax.tree.map(stand_in, args), **jax.tree.map(stand_in, options))
    except Exception as error:
        return isinstance(error, np.linalg.LinAlgError) and any(
            map(is_tracer, jax.tree.leaves(args))
        )
    return True


@numpy_rules()
def call_function(
    function: Callable[..., object], args: Sequence[object], options: Mapping[str, object]
) -> jax.Array:
    """Call the JAX form of a NumPy function."""
    if function is np.result_type:
        return result_type(*args)  # type: ignore[arg-type, return-value]
    if function is np.can_cast:  # it too asks only about dtypes
        return np.can_cast(result_type(args[0]), *args[1:], **options)  # type: ignore[arg-type, return-value]
    if function not in FUNCTIONS:
        raise unsupported(_title(function), "xjax has no JAX form of it", ON_THE_HOST)
    if function in _JOINING and any(map(is_text_or_date, flattened(args))):
        return run_on_host(function, args, options)  # type: ignore[return-value]
    leading, named = _bound(function, args, options)
    if function in _MUST_AGREE_IN_SIGN:
        check_signs(_title(function), flattened(leading))
    try:
        result = FUNCTIONS[function](*leading, **named)
    except CONCRETIZATION_ERRORS as error:
        error.add_note(str(dynamic_size(_title(function), ON_THE_HOST)))
        raise
    except (TypeError, ValueError, NotImplementedError, ArithmeticError) as error:
        if isinstance(error, XjaxError) or not _numpy_accepts(function, args, options):
            raise
        dtypes = ", ".join(f"{x.dtype}{list(x.shape)}" for x in flattened(args) if is_jax(x))
        raise unsupported(
            f"{_title(function)} of {dtypes}",
            f"JAX's form of it does not take these arguments ({error})",
            f"Cast them with .astype(float), or take .real or abs of complex ones. {ON_THE_HOST}",
        ) from error
    if (
        function in _FAILING_WITH_NAN
        and not is_tracer(result)
        and not np.isfinite(to_host(result)).all()
    ):
        function(*jax.tree.map(to_host, args), **options)  # for its LinAlgError, if it has one
    return result
