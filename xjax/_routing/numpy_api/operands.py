"""What NumPy's functions are given, in the forms and dtypes that JAX takes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from xjax._base.errors import only_numbers, unsupported
from xjax._boundary.walk import flattened
from xjax._jax.arrays import (
    Dynamic,
    as_jax_operand,
    as_of_now,
    canonical,
    checked_for_jax,
    compact,
    is_jax,
    is_numeric,
    overflows,
    to_host,
)
from xjax._jax.tracing import is_tracer
from xjax._kernels.floats import is_half, spread

if TYPE_CHECKING:
    from typing_extensions import TypeIs

PythonNumber = bool | int | float | complex
Operand = jax.Array | np.ndarray | PythonNumber
ArrayFunction = Callable[..., jax.Array]

# NumPy 1 does not let a 0-d array widen the array that it meets. NumPy 2 does.
_NUMPY_1 = np.lib.NumpyVersion(np.__version__) < "2.0.0"
_PYTHON_TYPES: dict[str, type] = {"b": bool, "i": int, "u": int, "f": float, "c": complex}


def is_python_number(value: object) -> "TypeIs[PythonNumber]":
    """Whether `value` is one of Python's own numbers. NumPy's float64 is a subclass, but is not."""
    return type(value) in (bool, int, float, complex)


def weak_type(value: object) -> type | None:
    """The Python type of a number, or of a scalar that JAX made from one; else None."""
    if is_python_number(value):
        return type(value)
    if is_jax(value) and getattr(value, "weak_type", False) and not value.ndim:
        return _PYTHON_TYPES.get(value.dtype.kind)
    return None


def is_plain_factor(value: Operand) -> bool:
    """Whether this is host data with no 0, NaN or infinity. A product with it needs no guard."""
    if is_jax(value):
        return False
    sizes = abs(np.asarray(value, complex) if is_python_number(value) else compact(value))
    limits = np.finfo(np.float32)
    return bool(
        sizes.size and limits.tiny <= float(sizes.min()) and float(sizes.max()) <= limits.max
    )


def operand(value: object) -> Operand:
    """`value` in a form that jax.numpy accepts. Python numbers stay weakly typed."""
    value = as_jax_operand(value)
    return value if is_jax(value) or is_python_number(value) else as_of_now(checked_for_jax(value))


def jax_dtype(dtype: DTypeLike | None) -> np.dtype:
    """The dtype for JAX. Where xarray would use objects to hold NaN, that is a float."""
    return canonical(float if dtype is None or np.dtype(dtype) == object else dtype)


def is_text_or_date(value: object) -> bool:
    """Whether `value` is data that JAX cannot hold, because it is not made of numbers."""
    if is_jax(value) or value is None or isinstance(value, int | float | complex):
        return False
    return not is_numeric(np.asarray(value).dtype)


def run_on_host(
    function: Callable[..., object], args: Sequence[object], options: Mapping[str, object]
) -> object:
    """Run one of NumPy's functions on JAX data and text or dates, which only NumPy can combine."""
    odd = next(filter(is_text_or_date, flattened(args)))
    if any(map(is_tracer, flattened(args))):
        kind = np.asarray(odd).dtype
        raise only_numbers(f"{function.__name__} of a traced array and {kind} values")
    return function(*jax.tree.map(lambda x: to_host(x) if is_jax(x) else x, args), **options)


def check_signs(operation: str, values: Iterable[object]) -> None:
    """Refuse to mix signed integers with unsigned ones that may not fit a signed 32 bits.

    NumPy widens both to 64 bits. JAX would wrap the large unsigned ones round to negative.
    """
    arrays = [x for x in values if isinstance(x, jax.Array | np.ndarray | np.generic)]
    kinds = {array.dtype.kind for array in arrays if not weak_type(array)}
    if canonical(int).itemsize == 8 or kinds - {"b"} != {"i", "u"}:
        return
    for array in (x for x in arrays if x.dtype.kind == "u" and x.dtype.itemsize >= 4):
        if is_tracer(array) or overflows(to_host(array).astype(np.int64)):
            raise unsupported(
                f"{operation} of signed and unsigned integers",
                "only a 64-bit integer holds both",
                "Cast the unsigned ones first, with .astype('int32') if they are below 2**31 or "
                "else .astype(float). Or turn on jax_enable_x64.",
            )


def as_fill_value(value: Operand, others: Iterable[object]) -> Operand:
    """A 0-d host number as a Python one, where it must not widen the arrays that it fills."""
    narrow = _NUMPY_1 or any(is_jax(each) and is_half(each.dtype) for each in others)
    if (
        narrow
        and isinstance(value, Dynamic)
        and not value.shape
        and is_jax(number := as_jax_operand(value))
    ):
        # An array that is like a Python number is weakly typed too.
        return jax.lax.full_like(jnp.asarray(_PYTHON_TYPES[number.dtype.kind](0)), number)
    return value.item() if narrow and isinstance(value, np.ndarray) and not value.ndim else value


def spread_together(values: Sequence[Operand], *shapes: tuple[int, ...]) -> Sequence[Operand]:
    """Operands that are about to be broadcast, with gradients that add up in float32."""
    if not any(is_jax(each) and is_half(each.dtype) for each in values):
        return values
    shape, dtype = jnp.broadcast_shapes(*map(np.shape, values), *shapes), jnp.result_type(*values)
    return [spread(each, shape, dtype) for each in values]


def result_type(*items: Operand | np.dtype | type) -> np.dtype:
    """The dtype in which arrays and numbers are joined, as in `where` and `concatenate`."""

    def standing_for(item: Operand | np.dtype | type) -> PythonNumber | np.dtype | type:
        if isinstance(item, np.dtype | type):
            return item
        item = as_fill_value(item, items)
        python_type = weak_type(item)
        return python_type(0) if python_type else getattr(item, "dtype", item)  # type: ignore[arg-type]

    kinds = list(map(standing_for, items))
    if not all(is_numeric(np.result_type(each)) for each in kinds):
        return np.result_type(*kinds)
    dtypes = [canonical(x) if isinstance(x, np.dtype) else x for x in kinds]
    result = np.dtype(jnp.result_type(*dtypes))
    if result.kind in "iu":  # xarray is about to cast to this, which would wrap large integers
        check_signs("Joining", items)
        for item in items:
            if isinstance(item, np.ndarray):
                checked_for_jax(item)
    has_wide_integers = any(
        isinstance(x, np.dtype) and x.kind in "iu" and x.itemsize > 1 for x in dtypes
    )
    return np.dtype(np.float32) if is_half(result) and has_wide_integers else result
