"""Derivatives that are right through gaps and masks.

Two rules hold for all that xjax computes:

- A cell that a later step skips sends back exactly 0, even if it holds NaN or infinity. `guarded`
  sees to that, for any function of JAX arrays, by way of `strong_zeros.py`.
- A NaN that is not skipped has a NaN gradient. Arithmetic does that by itself. An operation that
  skips NaN would hide it, since it sends nothing to a gap, so it ends with `with_nan_gradient`.

Both leave the function's own steps in the program, and add one that computes nothing and only
carries the rule. So the compiled program, Taylor mode, `checkify` and a checkpoint's policy all see
the steps that they would see without the rule.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero

from xjax._base.types import P, R
from xjax._jax.internals import (
    JAXPRS,
    extend,
    fault_in,
    require,
)
from xjax._jax.releases import takes_symbolic_zeros
from xjax._jax.tracing import is_tracer
from xjax._kernels.floats import is_inexact, no_gradient_where, widened
from xjax._kernels.framework.modes import numpy_rules
from xjax._kernels.framework.strong_zeros import with_strong_zeros

Arrays = Sequence[jax.Array]
Program = Callable[..., Arrays]
Tangents = Sequence[jax.Array | SymbolicZero]


class _Traced(NamedTuple):
    """Stands for an operand of a program, or else for one of its results."""

    number: int


def _is_traced_float(value: object) -> bool:
    return is_tracer(value) and is_inexact(value)


def guarded(function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a function of JAX arrays, so that what is skipped later sends back exactly 0.

    If an argument is traced, the function is traced on each call, unless `jax.jit` is round it. It
    must not close over a traced array.
    """

    @functools.wraps(function)
    def run(*args: P.args, **options: P.kwargs) -> R:
        given, arguments = jax.tree.flatten((args, options))
        if not any(map(_is_traced_float, given)):
            return function(*args, **options)
        if fault_in(JAXPRS):
            made = function(*args, **options)
            return jax.tree.map(lambda x: _without_derivative(x) if is_tracer(x) else x, made)
        operands, outcome = list(filter(is_tracer, given)), []

        def arrays_made(*tracers: jax.Array) -> Arrays:
            inside = dict(zip(map(id, operands), tracers, strict=True))
            args, options = jax.tree.unflatten(arguments, [inside.get(id(x), x) for x in given])
            leaves, treedef = jax.tree.flatten(function(*args, **options))
            # A loop saves each array that a gradient needs, so none must come out as a second one.
            known = set(map(id, tracers))
            made = {id(x): x for x in leaves if is_tracer(x) and id(x) not in known}
            numbers = {key: _Traced(i) for i, key in enumerate([*map(id, tracers), *made])}
            outcome.append((treedef, [numbers.get(id(x), x) for x in leaves]))
            return list(made.values())

        program = extend.jaxpr_as_fun(jax.make_jaxpr(arrays_made)(*operands))
        marked = _marker(takes_symbolic_zeros())(program, program(*operands), operands)
        arrays = [*operands, *marked]
        ((treedef, leaves),) = outcome
        return jax.tree.unflatten(
            treedef, [arrays[x.number] if type(x) is _Traced else x for x in leaves]
        )

    return run


_without_derivative = jax.custom_jvp(lambda values: values)
_without_derivative.defjvp(lambda *_: require("A gradient", JAXPRS))  # type: ignore[arg-type]


@functools.cache
def _marker(symbolic_zeros: bool) -> Callable[[Program, Arrays, Arrays], Arrays]:
    def xjax_guard(program: Program, results: Arrays, operands: Arrays) -> Arrays:
        """`results`, which are `program(*operands)`, with a derivative that has strong zeros."""
        return results

    marker = jax.custom_jvp(xjax_guard, nondiff_argnums=(0,))
    marker.defjvp(_guarded_jvp, symbolic_zeros)  # type: ignore[arg-type]
    return marker


@numpy_rules()  # JAX may call this long after the function itself has returned
def _guarded_jvp(
    program: Program, primals: tuple[Arrays, Arrays], tangents: tuple[Tangents, Tangents]
) -> tuple[Arrays, Tangents]:
    (results, operands), (plain, directions) = primals, tangents
    moving = {
        i: each
        for i, each in enumerate(directions)
        if not isinstance(each, SymbolicZero) and is_inexact(operands[i])
    }

    def linearized(*operands: jax.Array) -> tuple[Arrays, Program]:
        def of_moving(*values: jax.Array) -> Arrays:
            merged = dict(enumerate(operands)) | dict(zip(moving, values, strict=True))
            return program(*merged.values())

        return jax.linearize(of_moving, *(operands[i] for i in moving))

    # The slopes are guarded in their turn, for the derivatives of higher order.
    results, linear = guarded(linearized)(*operands)
    safe = with_strong_zeros(linear, *moving.values())
    return results, [
        each if isinstance(each, SymbolicZero) or not is_inexact(result) else tangent
        for result, each, tangent in zip(results, plain, safe, strict=True)
    ]


def with_nan_gradient(
    result: jax.Array, values: jax.Array, is_nan: jax.Array | None = None
) -> jax.Array:
    """`result`, whose NaNs send NaN back to the gaps in `values`, unless they are skipped later.

    The two have the same axes, and where the sizes differ, any gap along that axis gets it.
    `is_nan` may say where `result` is NaN, so that a gradient need not compute it.
    """
    if not (_is_traced_float(values) and is_inexact(result)):
        return result
    return _nan_sent_back(result, values, is_nan)


@jax.custom_jvp
def _nan_sent_back(result: jax.Array, values: jax.Array, is_nan: jax.Array | None) -> jax.Array:
    return result


def _only_where(mask: jax.Array, values: jax.Array) -> jax.Array:
    mask, values = (
        lax.broadcast_in_dim(x, lax.broadcast_shapes(mask.shape, values.shape), range(x.ndim))
        for x in (mask, values)
    )
    return lax.select(mask, values, lax.full_like(values, 0))


@_nan_sent_back.defjvp
@numpy_rules()
def _nan_sent_back_jvp(primals: Arrays, tangents: Arrays) -> tuple[jax.Array, jax.Array]:
    (result, values, is_nan), (tangent, direction, _) = primals, tangents
    spoiled = lax.ne(result, result) if is_nan is None else is_nan
    # XLA's CPU compiler (JAX 0.12) can fail where one float16 array is both compared and widened.
    wide = widened(values)
    is_gap = lax.ne(wide, wide)
    axes = tuple(i for i, size in enumerate(values.shape) if size not in (1, result.shape[i]))
    if axes:
        direction = _only_where(is_gap, direction).sum(axes, keepdims=True)
    else:  # a loop then saves only one mask
        spoiled &= is_gap
    sent = with_strong_zeros(lambda x: x * np.nan, direction.real.astype(tangent.dtype))
    return _nan_sent_back(*primals), lax.add(tangent, _only_where(spoiled, sent))


@functools.partial(jax.jit, inline=True)
@guarded
def safe_sqrt(values: jax.Array) -> jax.Array:
    """The square root, with a slope of 0 at 0, where the true one is infinite."""
    return jnp.sqrt(no_gradient_where(values == 0, values))
