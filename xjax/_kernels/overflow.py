"""Refusing integers that wrap round in JAX's 32 bits, where they stand in for NumPy's 64.

An array of int32 does not say whether it was int64 on the host, so each is treated as if it was.
The same function is also run on floats. That gives the true result to a few digits, and a wrapped
one is off from it by a multiple of 2**32. So this one test serves sums, products, powers and
contractions alike.
"""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from xjax._base.errors import IntegerOverflowError
from xjax._jax.arrays import canonical, is_jax
from xjax._jax.notes import Notes
from xjax._kernels.checks import VALUE, are_checks_off, raise_if_any
from xjax._kernels.framework.modes import numpy_rules

_HALF_OF_RANGE = 2.0**31
# A bound on the size of some results, such as counts, so that arithmetic on them needs no check.
_bounds = Notes[float]()


def overflow_error(operation: str, value: object = f"about {VALUE}") -> Exception:
    """The error for an operation that has an integer which is too large."""
    return IntegerOverflowError(
        f"The integers in {operation} do not fit JAX's 32 bits: one is {value}.\nCast them first, "
        "with .astype(float), or turn on 64 bits with jax.config.update('jax_enable_x64', True)."
    )


def stands_in(dtype: np.dtype) -> bool:
    """Whether integers of this dtype may stand for 64-bit ones, and are to be checked."""
    is_narrowed = dtype in (np.int32, np.uint32) and canonical(int).itemsize == 4
    return is_narrowed and not are_checks_off()


def magnitude(values: ArrayLike) -> float:
    """The most that the size of an integer among `values` can be, as far as a trace can know."""
    if not is_jax(values):
        return float(np.abs(np.asarray(values, float)).max(initial=0))
    if (bound := _bounds.get(values)) is not None:
        return bound
    return 1.0 if values.dtype == bool else float(jnp.iinfo(values.dtype).max) + 1


def most_of_products(*factors: ArrayLike) -> float:
    """A bound on any sum of products that have a cell from each of `factors`."""
    sizes = [np.size(each) for each in factors]
    if not all(isinstance(size, int) for size in sizes):
        return math.inf
    return math.prod(map(magnitude, factors)) * math.prod(sizes)


@functools.partial(jax.jit, inline=True)
def _is_wrapped(result: jax.Array, estimate: jax.Array) -> jax.Array:
    # The estimate is NaN only where an infinite product has met a 0, and the result is then right.
    return abs(estimate - result.astype(np.float32)) >= _HALF_OF_RANGE


@numpy_rules()
def check_fits(
    operation: str,
    result: jax.Array,
    on_floats: Callable[..., jax.Array],
    operands: Sequence[ArrayLike],
    most: float = math.inf,
) -> None:
    """Raise if `result`, which is `on_floats(*operands)` in integers, has wrapped round.

    `most` is a bound on its size. If that fits, there is nothing to check.
    """
    if most < _HALF_OF_RANGE:
        _bounds.add(result, most)
    elif stands_in(result.dtype):
        estimate = on_floats(
            *(jnp.asarray(x * 1.0 if type(x) is int else x, np.float32) for x in operands)
        )
        raise_if_any(_is_wrapped(result, estimate), overflow_error(operation), estimate)


@numpy_rules()
def check_cast(values: jax.Array, wanted: np.dtype) -> None:
    """Raise if `values` are cast to 64-bit integers, and need more than the 32 that they get."""
    narrow = canonical(wanted)
    if wanted.itemsize < 8 or not stands_in(narrow) or np.can_cast(values.dtype, narrow):
        return
    limits, numbers = np.iinfo(narrow), values.real
    if values.dtype.kind in "iu":
        is_beyond = numbers.astype(narrow) < 0 if narrow.kind == "i" else numbers < 0
    else:  # NumPy has no integer for an infinity either
        wide = numbers.astype(np.float32)
        is_beyond = jnp.isfinite(wide) & ((wide < limits.min - 1.0) | (wide >= limits.max + 1.0))
    raise_if_any(is_beyond, overflow_error(f"astype({wanted})"), numbers)
