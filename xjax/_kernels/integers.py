"""Integer arithmetic where jax.numpy's answer is not NumPy's."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Number = jax.Array | np.ndarray | int | float


def _halves(value: Number, bits: int) -> tuple[jax.Array, jax.Array]:
    """`value` as high * 2**bits + low, in two floats that order it exactly among integers.

    A high half beyond any integer's is clipped, and a fraction in the low half becomes 0.5.
    """
    if isinstance(value, int):  # it may not fit any dtype
        value = max(-(4**bits) - 1, min(value, 4**bits))
        return jnp.asarray(float(value >> bits)), jnp.asarray(float(value % 2**bits))
    xp = jnp if isinstance(value, jax.Array) else np
    array = xp.asarray(value)
    if array.dtype.kind in "iu":
        full = xp.uint32 if array.dtype.kind == "u" else xp.int32
        wide = array.astype(full) if array.dtype.itemsize < 4 else array
        high, low = wide >> bits, wide & (2**bits - 1)
    else:
        clipped = xp.clip(array.astype(float), -2.0 * 4**bits, 2.0 * 4**bits)
        down, up = xp.floor(clipped), xp.ceil(clipped)
        high = xp.floor(down / 2**bits)
        low = (down - high * 2**bits) + (up - down) / 2
    return jnp.asarray(high.astype(float)), jnp.asarray(low.astype(float))


def compare(
    relation: Callable[[jax.Array, jax.Array], jax.Array], left: Number, right: Number
) -> jax.Array:
    """Compare integers with other numbers, where no dtype of JAX's holds both exactly."""
    bits = jnp.iinfo(jnp.result_type(int)).bits // 2
    (left_high, left_low), (right_high, right_low) = _halves(left, bits), _halves(right, bits)
    tied = left_high == right_high
    return jnp.where(tied, relation(left_low, right_low), relation(left_high, right_high))


def on_magnitudes(
    function: Callable[[jax.Array, jax.Array], jax.Array], left: jax.Array, right: jax.Array
) -> jax.Array:
    """`gcd` or `lcm`, unsigned. In JAX 0.4 they never return for the most negative integer."""
    dtype = jnp.result_type(left, right)
    magnitudes = (jnp.abs(each).astype(f"u{dtype.itemsize}") for each in (left, right))
    return function(*magnitudes).astype(dtype)


@functools.partial(jax.jit, inline=True)
def floor_divide(left: jax.Array, right: jax.Array) -> jax.Array:
    """As in NumPy, an integer over zero is 0 and a float over zero is infinite or NaN."""
    is_float = jnp.issubdtype(jnp.result_type(left, right), jnp.inexact)
    by_zero = lax.stop_gradient(jnp.divide(left, right)) if is_float else 0
    return jnp.where(right == 0, by_zero, jnp.floor_divide(left, jnp.where(right == 0, 1, right)))


@functools.partial(jax.jit, inline=True)
def remainder(left: jax.Array, right: jax.Array) -> jax.Array:
    """As `numpy.remainder`. Integers are kept from the one division that overflows."""
    if jnp.issubdtype(jnp.result_type(left, right), jnp.signedinteger):
        right = jnp.where(right == -1, 1, right)
    return jnp.remainder(left, right)


@jax.jit
def power(base: jax.Array, exponent: jax.Array) -> jax.Array:
    """An integer power. JAX's own reads only six bits of the exponent."""
    base, exponent = jnp.broadcast_arrays(base, exponent)

    def step(bit: jax.Array, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        result, square = state
        is_set = (exponent >> bit.astype(exponent.dtype)) & 1 == 1
        return jnp.where(is_set, result * square, result), square * square

    return lax.fori_loop(0, jnp.iinfo(exponent.dtype).bits, step, (jnp.ones_like(base), base))[0]


def round_to(values: jax.Array, decimals: int) -> jax.Array:
    """As `numpy.round` of integers, whose ties go to the even multiple."""
    if decimals >= 0:
        return values
    step = 10**-decimals
    wide = values if values.dtype.itemsize >= 4 else values.astype(jnp.int32)
    if step > jnp.iinfo(wide.dtype).max:
        return jnp.zeros_like(values)
    multiple, rest = jnp.divmod(wide, step)
    goes_up = (rest > step // 2) | ((rest == step // 2) & (multiple % 2 == 1))
    return ((multiple + goes_up) * step).astype(values.dtype)
