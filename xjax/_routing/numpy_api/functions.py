"""The list of NumPy's functions that run on JAX data, and how their arguments are passed on.

A call's arguments are named by NumPy's signature, and options left at NumPy's default are
dropped. Any other option must be one that the JAX form has: none is ever ignored, apart from
those about memory layout.
"""

import contextlib
import functools
import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

from xjax._base.errors import (
    CONCRETIZATION_ERRORS,
    ON_THE_HOST,
    XjaxError,
    dynamic_size,
    no_jax_form,
    unsupported,
)
from xjax._base.types import PyTree, Values
from xjax._boundary.walk import as_tuples, flattened, on_any_axes, replace, searched
from xjax._jax.arrays import as_of_now, checked_for_jax, is_jax, numpy_dtype_for, to_host
from xjax._jax.tracing import is_tracer
from xjax._kernels import overflow
from xjax._kernels.checks import raise_if_any
from xjax._kernels.framework.gradients import guarded
from xjax._kernels.framework.modes import numpy_rules
from xjax._routing.numpy_api.applying import APPLYING
from xjax._routing.numpy_api.arranging import ARRANGING
from xjax._routing.numpy_api.cellwise import CELLWISE
from xjax._routing.numpy_api.guard import precision_of_products
from xjax._routing.numpy_api.linalg import LINALG
from xjax._routing.numpy_api.operands import (
    ArrayFunction,
    check_signs,
    is_text_or_date,
    jax_dtype,
    result_type,
    run_on_host,
)
from xjax._routing.numpy_api.positions import POSITIONS
from xjax._routing.numpy_api.reducing import REDUCING
from xjax._routing.numpy_api.searching import SEARCHING
from xjax._routing.numpy_api.whole_numbers import WHOLE_NUMBERS

# These cast several arrays to one dtype.
_COMBINING = """
    allclose append array_equal array_equiv block column_stack convolve correlate cross
    dot dstack hstack inner intersect1d isclose kron outer polyadd polymul polysub
    setdiff1d setxor1d tensordot union1d vdot vstack
"""
_COMPUTING = """
    angle i0 linspace logspace poly polyint roots sinc
"""
# These only move, pick, add or test cells.
_MOVING = """
    argwhere array_split atleast_1d atleast_2d atleast_3d choose copy count_nonzero delete diag
    diag_indices_from diagflat diagonal diff dsplit ediff1d einsum_path empty_like expand_dims
    extract flatnonzero flip fliplr flipud hsplit imag insert iscomplex iscomplexobj isneginf
    isposinf isreal isrealobj ix_ lexsort matrix_transpose meshgrid moveaxis nan_to_num ndim nonzero
    ones_like packbits ravel real reshape roll rollaxis rot90 save savez select shape size
    sort_complex split squeeze swapaxes trace transpose tril tril_indices_from trim_zeros triu
    triu_indices_from unique unique_all unique_counts unique_inverse unique_values unpackbits
    unstack vsplit zeros_like
"""
# A guard traces its function, which would take from these the values that an eager gradient has.
_READING_VALUES = "intersect1d polydiv roots setdiff1d setxor1d union1d"
_LINALG = """
    cond cross det diagonal eig eigvals inv matmul matrix_norm
    matrix_transpose multi_dot norm outer qr slogdet solve svdvals tensordot tensorinv
    trace vecdot vector_norm
"""
_FFT = """
    fft fft2 fftn fftshift hfft ifft ifft2 ifftn ifftshift ihfft irfft irfft2 irfftn
    rfft rfft2 rfftn
"""


def _namesakes(names: str, theirs: ModuleType, ours: ModuleType) -> dict[object, ArrayFunction]:
    present = (name for name in names.split() if hasattr(theirs, name) and hasattr(ours, name))
    return {getattr(theirs, name): getattr(ours, name) for name in present}


FUNCTIONS: dict[object, ArrayFunction] = {
    **_namesakes(_COMBINING + _COMPUTING + _MOVING, np, jnp),
    **_namesakes(_LINALG, np.linalg, jnp.linalg),
    **_namesakes(_FFT, np.fft, jnp.fft),
    **ARRANGING,
    **CELLWISE,
    **REDUCING,
    **APPLYING,
    **LINALG,
    **POSITIONS,
    **SEARCHING,
    **WHOLE_NUMBERS,
}
_JOINING = {np.where, np.concatenate, np.stack}
# JAX's linear algebra gives NaN or infinity where NumPy's raises.
_FAILING_WITH_NAN = {
    np.linalg.cholesky: "Matrix is not positive definite",
    **dict.fromkeys([np.linalg.inv, np.linalg.solve, np.linalg.tensorinv], "Singular matrix"),
}
# The functions whose integers can outgrow their operands'. Those of the first kind are sums of
# products that have a cell from each operand.
_ADDING_UP = {
    *_namesakes("convolve correlate dot inner kron outer polymul tensordot vdot", np, np),
    *_namesakes("cumsum cumulative_sum nancumsum nansum sum trace", np, np),
    *_namesakes("matmul outer tensordot trace vecdot", np.linalg, np.linalg),
}
_MULTIPLYING_CELLS = {*_namesakes("cumprod cumulative_prod nancumprod nanprod prod", np, np)}
_MULTIPLYING = {
    *_MULTIPLYING_CELLS,
    *_namesakes("cross diff ediff1d polyadd polyder polysub polyval ptp vander", np, np),
    *_namesakes("cross matrix_power multi_dot", np.linalg, np.linalg),
}
_GROWING = _ADDING_UP | _MULTIPLYING
_PRODUCTS = {
    *_namesakes("convolve correlate dot inner tensordot vdot", np, np),
    *_namesakes("matmul multi_dot tensordot", np.linalg, np.linalg),
}
_MUST_AGREE_IN_SIGN = {*_namesakes(_COMBINING, np, jnp), np.concatenate, np.stack, np.einsum}
# Unlike a ufunc, these make an array of a Python int, and so widen narrow integers beside it.
_WIDENING = {*_namesakes(_COMBINING, np, jnp), np.diff}

# These multiply by no slope that could be NaN, or have their guards inside them.
_NEEDING_NO_GUARD = {
    *_namesakes(_MOVING + _READING_VALUES, np, jnp),
    *(ARRANGING.keys() - {np.pad}),
    *CELLWISE,
    *(REDUCING.keys() - {np.average, np.ptp}),
}
# These take the host's numbers in all their digits.
READING_HOST_NUMBERS = {*POSITIONS, *SEARCHING, np.linalg.lstsq}

# These are about memory, which XLA manages for itself, or choose among equivalent algorithms.
_NO_EFFECT = frozenset("casting copy device optimize overwrite_input subok writeable".split())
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
    {"arrays", "choicelist", "choices", "condlist", "keys", "multi_index", "sample", "tup"}
)


@functools.cache
def _parameters(function: Callable[..., object]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # before NumPy 2.4, those written in C have no signature
        return _parameters(FUNCTIONS[function])


def _translated(name: str, value: object) -> object:
    if name in _SIZES:
        return list(value) if name == "funclist" else as_tuples(value)  # type: ignore[call-overload]
    if name == "dtype":
        return None if value is None else jax_dtype(value)  # type: ignore[arg-type]
    if isinstance(value, list | tuple | range):
        if name in _LISTS_OF_ARRAYS:
            # `block` takes lists of lists of arrays.
            return [replace(x, lambda x: not _holds_jax(x), _as_operand) for x in value]
        if name == "bins" and len({np.shape(each) for each in value}) > 1:
            return list(map(_as_operand, value))
    return _as_operand(value)


def _as_operand(value: object) -> object:
    if isinstance(value, list | tuple | range):
        if any(each is ... for each in value):  # the axes of an operand of `einsum`
            return value
        return jnp.asarray(value) if _holds_jax(value) else checked_for_jax(value)
    if isinstance(value, np.ndarray):
        return as_of_now(checked_for_jax(value))
    return value


def _as_array_if_int(value: object) -> object:
    return checked_for_jax(value) if type(value) is int else value


def _holds_jax(value: object) -> bool:
    return any(map(is_jax, searched(value)))


def _title(function: Callable[..., object]) -> str:
    return f"{function.__module__}.{function.__name__}"


def normalised(
    function: Callable[..., object], args: Sequence[object], options: Mapping[str, object]
) -> tuple[list[object], dict[str, object]]:
    """The same call, with the required arguments by position and the options by name."""
    if function not in FUNCTIONS:
        return list(args), dict(options)
    parameters = _parameters(function).values()
    is_variadic = any(p.kind is p.VAR_POSITIONAL for p in parameters)
    by_position = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    count = sum(
        is_variadic or p.default is p.empty or p.kind is p.POSITIONAL_ONLY for p in by_position
    )
    if len(args) > len(by_position) or any(p.name in options for p in by_position[: len(args)]):
        return list(args), dict(options)
    named = dict(zip((p.name for p in by_position), args, strict=False)) | dict(options)
    required = itertools.takewhile(named.__contains__, (p.name for p in by_position[:count]))
    return [named.pop(name) for name in required], named


def _bound(
    function: Callable[..., object], args: Sequence[object], options: Mapping[str, object]
) -> tuple[list[object], dict[str, object]]:
    """The arguments for the JAX form."""
    theirs, ours = _parameters(function), _parameters(FUNCTIONS[function])
    args, named = normalised(function, args, options)
    names = [p.name for p in theirs.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    leading = list(map(_translated, names, args))
    # What NumPy does not take itself, it passes on to the user's function as it is.
    passes_on = function in APPLYING
    leading += [x if passes_on else _translated("", x) for x in args[len(names) :]]
    if passes_on:
        return leading, named
    takes_any = any(p.kind is p.VAR_KEYWORD for p in ours.values())
    kept = {}
    for name, value in named.items():
        is_layout = name in _NO_EFFECT or (name == "order" and function in _ORDER_IS_LAYOUT)
        is_unset = (name == "out" and value is None) or (name == "where" and value is True)
        if is_layout or is_unset or (name in theirs and value is theirs[name].default):
            continue
        if name == "out":
            cause, fix = "JAX arrays cannot be written to", "Assign the result instead."
            raise unsupported(f"{_title(function)}(out=...)", cause, fix)
        name = name if name in ours else _RENAMED.get(name, name)
        if name not in ours and not takes_any:
            raise no_jax_form(f"{_title(function)}({name}=...)")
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
        return values.astype(numpy_dtype_for(values.dtype))

    try:
        function(*jax.tree.map(stand_in, args), **jax.tree.map(stand_in, options))
    except Exception as error:
        return isinstance(error, np.linalg.LinAlgError) and any(
            map(is_tracer, jax.tree.leaves(args))
        )
    return True


@functools.cache
def _runnable(function: Callable[..., object]) -> ArrayFunction:
    """The JAX form, fit for any mesh and for gaps. A user's function is left to JAX's own rules."""
    form = FUNCTIONS[function]
    if function in APPLYING:
        return form
    return on_any_axes(form if function in _NEEDING_NO_GUARD else guarded(form))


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
        raise no_jax_form(_title(function))
    if function in _JOINING and any(map(is_text_or_date, flattened(args))):
        return run_on_host(function, args, options)  # type: ignore[return-value]
    leading, named = _bound(function, args, options)
    if function in _WIDENING:
        leading = jax.tree.map(_as_array_if_int, leading)
        named |= {k: _as_array_if_int(named[k]) for k in named.keys() & {"prepend", "append"}}
    if function in _MUST_AGREE_IN_SIGN:
        check_signs(_title(function), flattened(leading))
    try:
        with precision_of_products() if function in _PRODUCTS else contextlib.nullcontext():
            result = _runnable(function)(*leading, **named)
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
    if function in _FAILING_WITH_NAN:
        _check_solved(function, leading, result)
    if function in _GROWING and is_jax(result) and overflow.stands_in(result.dtype):
        _check_integers(function, (leading, named), result)
    return result


def _check_solved(
    function: Callable[..., object], args: Sequence[PyTree], result: jax.Array
) -> None:
    """Raise for a matrix that has no gaps and gives a result that is not finite."""
    is_stack = function is not np.linalg.tensorinv
    batch = max(np.ndim(args[0]) - 2, result.ndim - 2, 0) * is_stack

    def is_finite(array: Values, kept: int) -> jax.Array:
        return jnp.isfinite(array).all(tuple(range(max(kept, 0), np.ndim(array))))

    has_failed = ~is_finite(result, batch) & is_finite(
        args[0], np.ndim(args[0]) - 2 if is_stack else 0
    )
    if function is np.linalg.solve:
        has_failed &= is_finite(args[1], np.ndim(args[1]) - 2)
    raise_if_any(has_failed, np.linalg.LinAlgError(_FAILING_WITH_NAN[function]))


def _check_integers(function: Callable[..., object], call: PyTree, result: jax.Array) -> None:
    """Raise if a result of 32-bit integers has wrapped round."""
    leading, named = call
    named = {name: value for name, value in named.items() if name != "dtype"}

    def is_data(value: object) -> bool:
        return isinstance(value, jax.Array | np.ndarray) and value.dtype.kind in "biu"

    counted: list[PyTree] = [x for x in flattened(leading) if is_data(x)]
    only_booleans = all(x.dtype == bool for x in counted) and function in _MULTIPLYING_CELLS
    is_bounded = (function in _ADDING_UP or only_booleans) and "initial" not in named
    most = overflow.most_of_products(*counted) if is_bounded else np.inf

    def on_floats(*arrays: jax.Array) -> jax.Array:
        floats = iter(arrays)
        return _runnable(function)(*replace(leading, is_data, lambda _: next(floats)), **named)

    overflow.check_fits(_title(function), result, on_floats, counted, most)
