"""NumPy's and SciPy's ufuncs.

NumPy is asked which loop it would run for the operands' dtypes. That settles what is an error
(subtracting booleans) and which integers are used (a Python int takes the array's dtype), all by
NumPy 2's rules. Only the width of floats is left to JAX, so that bfloat16 stays bfloat16.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeGuard

import jax
import jax.numpy as jnp
import numpy as np

from xjax._base.errors import no_jax_form, unsupported
from xjax._boundary.frozen import deduplicated_constant
from xjax._jax.arrays import (
    as_of_now,
    canonical,
    checked_for_jax,
    is_jax,
    native,
    numpy_dtype_for,
)
from xjax._jax.tracing import is_tracer
from xjax._kernels import integers, overflow
from xjax._kernels.checks import VALUE, raise_if_any
from xjax._kernels.floats import cast, is_half, is_inexact, larger, smaller
from xjax._kernels.framework.gradients import guarded, safe_sqrt, with_nan_gradient
from xjax._kernels.framework.modes import numpy_rules
from xjax._kernels.quotients import quotient
from xjax._kernels.two_floats import TwoFloats
from xjax._routing.numpy_api.guard import precision_of_products, statistic
from xjax._routing.numpy_api.operands import (
    Operand,
    check_signs,
    is_plain_factor,
    is_python_number,
    is_text_or_date,
    jax_dtype,
    run_on_host,
    spread_together,
    weak_type,
)
from xjax._routing.numpy_api.special import special_function
from xjax._routing.precision import is_too_fine

Result = jax.Array | tuple[jax.Array, ...]

_NAMESAKES = """
    absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and bitwise_count
    bitwise_or bitwise_xor cbrt ceil conjugate copysign cos cosh deg2rad degrees divide equal exp
    exp2 expm1 fabs float_power floor fmax fmin frexp
    invert isfinite isinf isnan ldexp left_shift log log10 log1p log2
    logaddexp logaddexp2 logical_and logical_not logical_or logical_xor matmul matvec
    multiply negative nextafter not_equal positive rad2deg radians reciprocal right_shift rint
    sign signbit sin sinh spacing sqrt square subtract tan tanh trunc vecdot vecmat
"""
_COMPARISONS = {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}
# These show the last digits of their operands, however large those are.
SHOWING_DIGITS = {*_COMPARISONS, np.add, np.subtract}
# The slopes of these are numbers, whatever the operands hold, so their gradients need no guard.
_LINEAR = {np.add, np.subtract, np.negative, np.positive, np.conjugate, np.deg2rad, np.rad2deg}
_LINEAR_IN_PARTS_IF_REAL = {np.absolute, np.fabs, np.ceil, np.floor, np.rint, np.sign, np.trunc}
# xjax's own statistics divide exactly, and give constant data a spread with a gradient of 0.
_IN_STATISTICS: dict[np.ufunc, Callable[..., Result]] = {np.divide: quotient, np.sqrt: safe_sqrt}
# Options about memory layout, which XLA chooses for itself.
_LAYOUT_OPTIONS = frozenset({"order", "subok"})


def _is_one_half(exponent: Operand) -> TypeGuard[float]:
    return type(exponent) is float and exponent == 0.5


def _power(base: jax.Array, exponent: jax.Array | int | float) -> jax.Array:
    if jnp.issubdtype(jnp.result_type(base, exponent), jnp.inexact):
        # NumPy takes the same short cut, which shows at minus infinity.
        return jnp.sqrt(base) if _is_one_half(exponent) else jnp.power(base, exponent)
    if not jnp.size(base):
        return base * exponent
    if np.result_type(getattr(exponent, "dtype", int)).kind == "i":
        error = ValueError(
            f"Integers to negative integer powers, such as {VALUE}, are not allowed."
        )
        raise_if_any(exponent < 0, error, exponent)
    return jnp.power(base, exponent) if type(exponent) is int else integers.power(base, exponent)


def _fmod(left: jax.Array, right: jax.Array) -> jax.Array:
    is_signed = jnp.issubdtype(jnp.result_type(left, right), jnp.signedinteger)
    return jnp.fmod(left, jnp.where(right == -1, 1, right) if is_signed else right)


def _heaviside(values: jax.Array, at_zero: jax.Array) -> jax.Array:
    # JAX 0.9 takes NaN for zero. In 0.12 that is mended.
    return jnp.where(jnp.isnan(values), values, jnp.heaviside(values, at_zero))


def _modf(values: jax.Array) -> tuple[jax.Array, jax.Array]:
    # JAX 0.9 gives NaN for the fraction of an infinity. In 0.12 that is mended.
    fraction, whole = jnp.modf(values)
    return jnp.where(jnp.isinf(values), 0, fraction), whole


def _ordering(compare: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """In NumPy a complex number with NaN in either part is neither more nor less than another."""

    def ordered(left: jax.Array, right: jax.Array) -> jax.Array:
        if not (np.iscomplexobj(left) or np.iscomplexobj(right)):
            return compare(left, right)
        return compare(left, right) & ~jnp.isnan(left) & ~jnp.isnan(right)

    return ordered


def _picking(pick: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """In JAX, a maximum or a minimum that is NaN sends nothing back to either operand."""

    def picked(left: jax.Array, right: jax.Array) -> jax.Array:
        result = pick(left, right)
        for operand in filter(is_tracer, (left, right)):
            result = with_nan_gradient(result, jnp.broadcast_to(operand, result.shape))
        return result

    return picked


UFUNCS: dict[np.ufunc, Callable[..., Result]] = {
    getattr(np, name): getattr(jnp, name)
    for name in _NAMESAKES.split()
    if hasattr(np, name) and hasattr(jnp, name)
} | {
    np.divmod: lambda a, b: (integers.floor_divide(a, b), integers.remainder(a, b)),
    np.floor_divide: integers.floor_divide,
    np.fmod: _fmod,
    np.gcd: functools.partial(integers.on_magnitudes, jnp.gcd),
    np.greater: _ordering(jnp.greater),
    np.greater_equal: _ordering(jnp.greater_equal),
    np.heaviside: _heaviside,
    np.hypot: _picking(jnp.hypot),  # which JAX 0.4 computes from a maximum
    np.lcm: functools.partial(integers.on_magnitudes, jnp.lcm),
    np.less: _ordering(jnp.less),
    np.less_equal: _ordering(jnp.less_equal),
    np.maximum: _picking(larger),
    np.minimum: _picking(smaller),
    np.modf: _modf,
    np.power: _power,
    np.remainder: integers.remainder,
}


# The ufuncs whose integers can outgrow their operands', each with its form for floats.
_GROWING: dict[np.ufunc, Callable[..., jax.Array]] = {
    getattr(np, name): getattr(jnp, name)
    for name in """absolute add matmul matvec multiply negative power square subtract
    vecdot vecmat""".split()
    if hasattr(np, name) and hasattr(jnp, name)
} | {
    np.floor_divide: lambda a, b: jnp.where(b == 0, 0, a / b),
    np.lcm: lambda a, b: abs(a * b) / jnp.maximum(jnp.gcd(a.astype(int), b.astype(int)), 1),
    np.left_shift: lambda a, b: jnp.where(b < 0, 0, a * 2.0**b),
}


def _most(ufunc: np.ufunc, values: Sequence[Operand]) -> float | None:
    """A bound on the size of an integer result, as a trace can know it; or None if it must fit."""
    sizes = list(map(overflow.magnitude, values))
    is_unsigned = any(getattr(x, "dtype", np.dtype(int)).kind == "u" for x in values)
    if ufunc is np.add or (ufunc is np.subtract and not is_unsigned):
        return sum(sizes)
    if ufunc is np.floor_divide:
        # Only the least integer over -1 is too large.
        is_safe = is_unsigned or (not is_jax(values[1]) and np.all(values[1] != -1))
        return None if is_safe else sizes[0]
    if ufunc in (np.absolute, np.negative) and not is_unsigned:
        return sizes[0]
    if ufunc is np.absolute:
        return None
    return math.prod(sizes) if ufunc is np.multiply else np.inf


def _jax_form(ufunc: np.ufunc) -> Callable[..., Result]:
    if function := UFUNCS.get(ufunc) or special_function(ufunc):
        return function
    raise no_jax_form(f"The ufunc {ufunc.__name__}")


def _dtype_for_numpy(value: Operand) -> np.dtype | type:
    python_type = weak_type(value)
    if python_type is not None:
        return np.dtype(bool) if python_type is bool else python_type
    dtype = np.result_type(value) if not is_jax(value) else value.dtype
    if dtype.kind != "V" and dtype.isbuiltin != 2:
        return dtype
    return np.dtype(np.float32 if jnp.issubdtype(dtype, jnp.floating) else np.int8)


@functools.cache
def _loop(
    ufunc: np.ufunc, dtypes: tuple[np.dtype | type, ...], dtype: np.dtype | None, casting: str
) -> tuple[np.dtype, ...]:
    """The dtypes of the inputs, then the outputs, of the loop that NumPy would run."""
    unknown = (None,) * ufunc.nout
    asked = {} if dtype is None else {"signature": (None,) * ufunc.nin + (dtype,) * ufunc.nout}
    return ufunc.resolve_dtypes(dtypes + unknown, casting=casting, **asked)  # type: ignore[arg-type]


def _for_promotion(value: Operand) -> Operand | np.dtype:
    """What stands for `value` in `jnp.result_type`, which must not see a large int."""
    if is_python_number(value):
        return type(value)(0)
    return value if is_jax(value) else canonical(value.dtype)


def _float_width(values: Sequence[Operand]) -> np.dtype:
    """The float or complex dtype that JAX gives these operands."""
    if not any(not is_python_number(x) and not weak_type(x) and is_inexact(x) for x in values):
        return canonical(complex if any(map(np.iscomplexobj, values)) else float)
    return np.dtype(jnp.result_type(*map(_for_promotion, values)))


def _as_float(value: Operand, dtype: np.dtype) -> Operand:
    if type(value) is int and abs(value) >= 2**31:
        return float(value)
    if is_python_number(value) or value.dtype == dtype or weak_type(value) in (float, complex):
        return value
    return cast(value, dtype) if is_jax(value) else value.astype(dtype)


def _as_integer(value: Operand, dtype: np.dtype) -> Operand:
    """`value` for a loop of integers or booleans. A Python int must fit the loop's dtype."""
    if weak_type(value) is int and dtype.kind != "b" and not is_tracer(value):
        number, limits = int(value), np.iinfo(dtype)  # type: ignore[arg-type]
        if not limits.min <= number <= limits.max:
            if overflow.stands_in(dtype) and abs(number) > 2**30:
                raise overflow.overflow_error("an operand", number)
            raise OverflowError(f"Python integer {number} out of bounds for {dtype}")
        value = np.asarray(number, dtype)
    elif weak_type(value) is int and dtype.kind != "b" and is_tracer(value):
        limits, own = np.iinfo(dtype), np.iinfo(value.dtype)
        if limits.min > own.min or limits.max < own.max:
            is_outside = (value < max(limits.min, own.min)) | (value > min(limits.max, own.max))
            error = OverflowError(f"Python integer {VALUE} out of bounds for {dtype}")
            raise_if_any(is_outside, error, value)
    array = value if is_jax(value) else np.asarray(value, dtype)
    return array.astype(canonical(dtype)) if is_jax(array) else checked_for_jax(array)


def _integer_range(value: Operand) -> tuple[int, int] | None:
    """The least and the most that an operand of integers may be."""
    if is_python_number(value):
        return (value, value) if isinstance(value, int) else None
    if value.dtype.kind not in "biu":
        return None
    if not is_jax(value):
        return int(value.min(initial=0)), int(value.max(initial=0))
    return (
        (0, 1) if value.dtype == bool else (jnp.iinfo(value.dtype).min, jnp.iinfo(value.dtype).max)
    )


def _needs_exact_comparison(left: Operand, right: Operand) -> bool:
    """Whether JAX integers are compared with numbers that their common dtype would distort."""
    pair = left, right
    arrays = [x for x in pair if is_jax(x) and x.dtype.kind in "biu"]
    if not arrays or any(map(np.iscomplexobj, pair)):
        return False
    ranges = list(filter(None, map(_integer_range, pair)))
    low, high = min(each[0] for each in ranges), max(each[1] for each in ranges)
    if len(ranges) == 1:
        # NumPy too makes a float of a Python int that meets floats.
        floats = jnp.finfo(canonical(float))
        return not weak_type(arrays[0]) and max(-low, high) > 2**floats.nmant
    common = jnp.result_type(*map(_for_promotion, pair))
    if common.kind not in "iu":
        return common.kind != "b"
    return low < jnp.iinfo(common).min or high > jnp.iinfo(common).max


def _equals_no_number(value: object) -> bool:
    return value is None or (not is_jax(value) and np.asarray(value).dtype.kind in "MSTU")


def _beside_fine_labels(ufunc: np.ufunc, left: Operand, right: Operand) -> Result:
    """A sum, a difference or a comparison, with host numbers that float32 would run together."""
    first, second = (TwoFloats.of(x if is_jax(x) else np.asarray(x)) for x in (left, right))
    if ufunc is np.add:
        return first.minus(second.map(jnp.negative))
    if ufunc is np.subtract:
        return first.minus(second)
    # The difference of two equal infinities is NaN.
    is_tied = (first.coarse == second.coarse) & (first.fine == second.fine)
    return UFUNCS[ufunc](jnp.where(is_tied, 0, first.minus(second)), 0)


def _checked_options(ufunc: np.ufunc, options: Mapping[str, object]) -> tuple[np.dtype | None, str]:
    """The dtype and the casting rule that were asked for."""
    name = ufunc.__name__
    if options.get("out") is not None:
        raise unsupported(
            f"{name}(out=...)", "JAX arrays cannot be written to", "Assign the result instead."
        )
    unknown = options.keys() - _LAYOUT_OPTIONS - {"out", "dtype", "casting"}
    if options.get("where") is True:
        unknown -= {"where"}
    if unknown:
        raise no_jax_form(
            f"{name}({', '.join(sorted(unknown))}=...)",
            f"In place of where=, use xr.where(mask, np.{name}(x), other).",
        )
    dtype = options.get("dtype")
    return None if dtype is None else jnp.dtype(dtype), str(options.get("casting", "same_kind"))  # type: ignore[call-overload]


def call_ufunc(
    ufunc: np.ufunc, inputs: Sequence[object], options: Mapping[str, object] | None = None
) -> Result:
    """Call the JAX form of a NumPy or SciPy ufunc."""
    if any(map(is_text_or_date, inputs)) or any(each is None for each in inputs):
        if ufunc in (np.equal, np.not_equal) and any(map(_equals_no_number, inputs)):
            return jnp.full(jnp.broadcast_shapes(*map(np.shape, inputs)), ufunc is np.not_equal)  # type: ignore[arg-type]
        return run_on_host(ufunc, inputs, options or {})  # type: ignore[return-value]
    function = _jax_form(ufunc)
    dtype, casting = _checked_options(ufunc, options) if options else (None, "same_kind")
    values = [
        x if is_jax(x) or is_python_number(x) else as_of_now(native(np.asarray(x))) for x in inputs
    ]
    # The user's own arithmetic comes this way, so jax_debug_nans stays as it is.
    with numpy_rules(allow_nan=statistic.get().is_running):
        if ufunc in _COMPARISONS and _needs_exact_comparison(*values):
            return integers.compare(function, *values)  # type: ignore[arg-type]
        is_fine = ufunc in SHOWING_DIGITS and any(map(is_too_fine, values))
        if is_fine and dtype is None and not any(map(np.iscomplexobj, values)):
            return _beside_fine_labels(ufunc, *values)
        loop = _loop(ufunc, tuple(map(_dtype_for_numpy, values)), numpy_dtype_for(dtype), casting)
        return _run_loop(ufunc, function, values, loop, dtype)


@functools.lru_cache(512, typed=True)
def _guarded(function: Callable[..., Result], *last: int | float) -> Callable[..., Result]:
    """`function`, with these last operands. JAX traces it once for each shape."""
    return jax.jit(guarded(lambda *arrays: function(*arrays, *last)), inline=True)


def _needs_guard(ufunc: np.ufunc, operands: Sequence[Operand]) -> bool:
    """Whether the slopes of a ufunc with floats for results may be 0, NaN or infinite."""
    if ufunc in _LINEAR or not any(map(is_tracer, operands)):
        return False
    if ufunc in _LINEAR_IN_PARTS_IF_REAL:
        return np.iscomplexobj(operands[0])
    factors = operands if ufunc is np.multiply else operands[1:] if ufunc is np.divide else ()
    return not any(map(is_plain_factor, factors))


def _with_guard(function: Callable[..., Result], *operands: Operand) -> Result:
    exponent = operands[-1]
    if function is _power and (type(exponent) is int or _is_one_half(exponent)):
        return _guarded(function, exponent)(operands[0])  # these have forms of their own
    return _guarded(function)(*operands)


def _run_loop(
    ufunc: np.ufunc,
    function: Callable[..., Result],
    values: Sequence[Operand],
    loop: tuple[np.dtype, ...],
    asked: np.dtype | None,
) -> Result:
    inputs, outputs = loop[: ufunc.nin], loop[ufunc.nin :]
    if all(each.kind in "biu" for each in inputs):
        if inputs[0].kind != "b":
            check_signs(ufunc.__name__, values)
        exponent = values[-1] if ufunc is np.power and type(values[-1]) is int else None
        operands = list(map(_as_integer, values, inputs))
        result = (
            function(*operands)
            if exponent is None
            else function(jnp.asarray(operands[0]), exponent)
        )
        if isinstance(result, tuple):
            return result
        result = result.astype(canonical(outputs[0]))
        # The integers inside a statistic are counts.
        may_grow = ufunc in _GROWING and not statistic.get().is_running
        if may_grow and overflow.stands_in(result.dtype) and (most := _most(ufunc, values)):
            overflow.check_fits(ufunc.__name__, result, _GROWING[ufunc], operands, most)
        return result

    width = _float_width(values) if asked is None or asked.kind == "b" else jax_dtype(asked)
    # A half float may not hold an integer operand, and some special functions do not take one.
    arrays = (x for x in values if not is_python_number(x) and not weak_type(x))
    has_wide_integers = any(x.dtype.kind in "iu" and x.dtype.itemsize > 1 for x in arrays)
    is_widened = is_half(width) and (has_wide_integers or ufunc not in UFUNCS)
    working = np.dtype(np.float32) if is_widened else width
    operands = [
        _as_integer(value, each) if each.kind in "biu" else _as_float(value, working)
        for value, each in zip(values, inputs, strict=True)
    ]
    if statistic.get().is_running and ufunc in _IN_STATISTICS:
        function = _IN_STATISTICS[ufunc]
    elif any(each.kind in "fc" for each in outputs) and _needs_guard(ufunc, operands):
        function = functools.partial(_with_guard, function)
    if any(map(is_tracer, operands)):
        operands = list(map(deduplicated_constant, operands))
    if is_half(working) and not ufunc.signature:
        operands = spread_together(operands)  # type: ignore[assignment]
    with precision_of_products() if ufunc.signature else contextlib.nullcontext():
        result = function(*operands)
    if not is_widened:
        return result
    return jax.tree.map(lambda x: x.astype(width) if is_inexact(x) else x, result)
