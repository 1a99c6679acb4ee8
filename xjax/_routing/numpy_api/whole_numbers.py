"""NumPy's functions whose namesakes miss whole numbers: they give floats, or wrap round."""

import functools
import operator
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from xjax._base.types import Values
from xjax._kernels.floats import is_inexact
from xjax._routing.numpy_api.operands import ArrayFunction


def _as_default_integers(values: Values) -> jax.Array:
    return jnp.asarray(values) if is_inexact(values) else jnp.asarray(values).astype(int)


def _sliding_product(function: ArrayFunction, default: str) -> ArrayFunction:
    def run(a: ArrayLike, v: ArrayLike, mode: str = default) -> jax.Array:
        operands = jnp.atleast_1d(a, v)
        dtype = jnp.result_type(*operands)
        if jnp.issubdtype(dtype, jnp.inexact):
            return function(*operands, mode)
        wide = map(_as_default_integers, operands)
        return function(*wide, mode, preferred_element_type=jnp.result_type(int)).astype(dtype)

    return run


_convolve = _sliding_product(jnp.convolve, "full")


def _of_polynomials(function: ArrayFunction) -> ArrayFunction:
    return lambda a1, a2: function(*jnp.atleast_1d(a1, a2))


def _polymul(a1: jax.Array, a2: jax.Array) -> jax.Array:
    # NumPy drops leading zeros, which can be done only if the values are known.
    trimmed = (
        x if isinstance(x, jax.core.Tracer) else x[int(np.argmax(np.r_[x[:-1] != 0, True])) :]
        for x in (a1, a2)
    )
    return _convolve(*trimmed)


def _polyder(p: Values, m: int = 1) -> jax.Array:
    if m < 0:
        raise ValueError("Order of derivative must be positive (see polyint)")
    return functools.reduce(
        lambda q, _: q[:-1] * np.arange(len(q))[:0:-1], range(m), _as_default_integers(p)
    )


def _vander(x: Values, N: int | None = None, increasing: bool = False) -> jax.Array:
    return jnp.vander(_as_default_integers(x), N, increasing)


def _unwrap(
    p: jax.Array, discont: float | None = None, axis: int = -1, *, period: float = 2 * np.pi
) -> jax.Array:
    if p.dtype.kind == "u" or (p.dtype.kind == "i" and jnp.result_type(period).kind in "iu"):
        raise TypeError("NumPy would unwrap these in integers")
    unwrapped = jnp.unwrap(p, discont, axis, period)
    is_whole = p.dtype == bool and not jnp.issubdtype(jnp.result_type(period), jnp.inexact)
    return unwrapped.astype(int) if is_whole else unwrapped


def _matrix_power(a: jax.Array, n: int) -> jax.Array:
    # JAX 0.4 multiplies integers as floats, and 0.12 does not.
    if is_inexact(a) or n < 0:
        return jnp.linalg.matrix_power(a, n)
    if n == 0:
        return jnp.linalg.matrix_power(a, n).astype(a.dtype)
    root = _matrix_power(a, operator.index(n) // 2)
    return root @ root @ a if n % 2 else root @ root


def _geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> jax.Array:
    # JAX takes the ends through their logarithms too, so that 3 may come back as 2.9999998.
    floats = dtype if dtype is not None and jnp.issubdtype(dtype, jnp.inexact) else None
    points = jnp.geomspace(start, stop, num, endpoint, floats)
    points = points.at[:1].set(jnp.asarray(start, points.dtype))
    if endpoint and num > 1:
        points = points.at[-1].set(jnp.asarray(stop, points.dtype))
    return jnp.moveaxis(points, 0, axis).astype(points.dtype if dtype is None else dtype)


WHOLE_NUMBERS: dict[object, Callable] = {
    np.convolve: _convolve,
    np.correlate: _sliding_product(jnp.correlate, "valid"),
    np.geomspace: _geomspace,
    np.linalg.matrix_power: _matrix_power,
    np.polyadd: _of_polynomials(jnp.polyadd),
    np.polyder: _polyder,
    np.polymul: _of_polynomials(_polymul),
    np.polysub: _of_polynomials(jnp.polysub),
    np.unwrap: _unwrap,
    np.vander: _vander,
}
