"""Linear programs in which 0 times NaN or infinity is 0.

A derivative is a linear program: it multiplies tangents by slopes, and adds them up. The slope at a
gap is NaN. A later step that skips the gap sends 0 back to it, and in floats 0 * NaN is NaN, which
then spreads to each parameter. `with_strong_zeros` runs such a program with each of its products
replaced by a primitive in which the 0 wins. The primitive holds the step that it replaces, and
takes its rules for shapes, batches and transposes from that step. What those give is treated in the
same way, so the zeros stay strong in reverse mode and in derivatives of any order.
JAX leaves this to its users: https://github.com/jax-ml/jax/issues/1052.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import lax

from xjax._base.types import R
from xjax._jax.internals import (
    JAXPRS,
    PRIMITIVES,
    PRODUCTS,
    ad,
    core,
    extend,
    jet,
    primitives,
    require,
)
from xjax._jax.primitives import Primitive, lowered
from xjax._jax.tracing import is_tracer
from xjax._kernels.framework.modes import numpy_rules

_Option = TypeVar("_Option")

_CELLWISE = {"mul_p", "div_p"}
_CONTRACTIONS = {"dot_general_p", "conv_general_dilated_p"}
# These are linear in only one operand, and divide by the other.
_DIVISORS = {"div_p", "triangular_solve_p"}

_primitive = Primitive("xjax_strong_zeros", "A gradient", JAXPRS, PRODUCTS, multiple_results=False)


@functools.cache
def _products() -> dict[extend.Primitive, str]:
    return {getattr(primitives, name): name for name in _CELLWISE | _CONTRACTIONS | _DIVISORS}


class _Product(NamedTuple):
    """One of JAX's steps, with its options. JAX 0.8 cannot keep it if it is callable."""

    primitive: extend.Primitive
    options: tuple[tuple[str, Hashable], ...]

    @property
    def kind(self) -> str:
        return _products()[self.primitive]

    def run(self, *operands: jax.Array) -> jax.Array:
        return self.primitive.bind(*operands, **dict(self.options))

    def __str__(self) -> str:
        return self.primitive.name


def _step_with_strong_zeros(step: extend.JaxprEqn) -> extend.JaxprEqn:
    if step.primitive not in _products():
        return step.replace(params={name: _rewritten(x) for name, x in step.params.items()})
    if not jnp.issubdtype(step.outvars[0].aval.dtype, jnp.inexact):  # type: ignore[attr-defined]
        return step
    product = _Product(step.primitive, tuple(step.params.items()))
    return step.replace(primitive=_primitive.raw, params={"product": product})


def _rewritten(option: _Option) -> _Option:
    """A program with its products replaced, or an option of a step, which may hold programs."""
    if isinstance(option, extend.Jaxpr):
        return option.replace(eqns=list(map(_step_with_strong_zeros, option.eqns)))
    if isinstance(option, extend.ClosedJaxpr):
        return option.replace(jaxpr=_rewritten(option.jaxpr))
    if isinstance(option, tuple) and any(isinstance(each, extend.ClosedJaxpr) for each in option):
        return cast(_Option, getattr(option, "_make", tuple)(map(_rewritten, option)))
    return option


def with_strong_zeros(linear: Callable[..., R], *arrays: jax.Array) -> R:
    """`linear(*arrays)`, in whose products and quotients 0 wins over NaN and infinity."""
    require("A gradient", PRIMITIVES, JAXPRS, PRODUCTS)
    program, shapes = jax.make_jaxpr(linear, return_shape=True)(*arrays)
    results = extend.jaxpr_as_fun(_rewritten(program))(*arrays)
    # A constant result of a linear program is 0. `jax.linearize` in JAX 0.4 keeps such zeros from
    # the trace that it ran in, which may have ended. In 0.12 it makes them anew.
    kept = {id(each) for each in program.consts if is_tracer(each)}
    results = [ad.zeros_like_aval(x.aval) if id(x) in kept else x for x in results]
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _with_sound_divisor(product: _Product, left: jax.Array, right: jax.Array) -> list[jax.Array]:
    """The operands of a quotient or a solve, with 1 for each divisor that would make NaN of 0."""
    if product.kind == "div_p":
        return [left, jnp.where((left == 0) & ~(abs(right) > 0), 1, right)]
    is_singular = (jnp.diagonal(left, 0, -2, -1) == 0).any(-1)
    is_unsound = is_singular | ~jnp.isfinite(left).all((-2, -1))
    is_replaced = (is_unsound & (right == 0).all((-2, -1)))[..., None, None]
    return [jnp.where(is_replaced, jnp.eye(left.shape[-1], dtype=left.dtype), left), right]


def _is_zero(values: jax.Array, like: jax.Array) -> jax.Array:
    # Each function of jax.numpy would be traced and lowered apart, which takes longer.
    is_zero = lax.eq(values, lax.full_like(values, 0, shape=()))
    return lax.broadcast_in_dim(is_zero, like.shape, range(values.ndim))


@numpy_rules()
def _value(left: jax.Array, right: jax.Array, *, product: _Product) -> jax.Array:
    if product.kind in _CELLWISE:
        plain = product.run(left, right)
        is_zero = _is_zero(left, plain)
        if product.kind == "mul_p":
            is_zero = lax.bitwise_or(is_zero, _is_zero(right, plain))
        return lax.select(is_zero, lax.full_like(plain, 0), plain)
    if product.kind in _DIVISORS:
        return product.run(*_with_sound_divisor(product, left, right))
    # Going forward, a gap spoils only the tangents of results that it spoils anyway.
    return product.run(left, right)


@numpy_rules()
def _jvp(
    primals: Sequence[jax.Array], tangents: Sequence[jax.Array | ad.Zero], *, product: _Product
) -> tuple[jax.Array, jax.Array]:
    strong = functools.partial(_primitive.bind, product=product)
    if product.kind in _DIVISORS:
        _, linear = jax.linearize(
            lambda *x: product.run(*_with_sound_divisor(product, *x)), *primals
        )
        return strong(*primals), with_strong_zeros(linear, *map(ad.instantiate_zeros, tangents))
    (left, right), (left_tangent, right_tangent) = primals, tangents
    terms = [] if isinstance(left_tangent, ad.Zero) else [strong(left_tangent, right)]
    terms += [] if isinstance(right_tangent, ad.Zero) else [strong(left, right_tangent)]
    return strong(left, right), functools.reduce(jnp.add, terms)


def _masked_for_contraction(
    product: _Product, position: int, like: jax.Array, slopes: jax.Array, cotangent: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The slopes with 0 in their gaps, and the cotangent with NaN wherever it needed one of those.

    A matrix product has no place for a test of each term. `like` is the operand at `position`.
    """
    shape = like.shape
    if product.kind == "dot_general_p":  # one cell stands for each free axis
        summed, batch = (each[position] for each in dict(product.options)["dimension_numbers"])  # type: ignore[attr-defined]
        shape = tuple(size if i in (*summed, *batch) else 1 for i, size in enumerate(shape))
    is_finite = jnp.isfinite(slopes)
    marks = jnp.where(is_finite, slopes != 0, jnp.nan).astype(slopes.dtype)
    ones = jnp.ones_like(like, shape=shape)
    # For each result: NaN if one of its slopes is not finite, and 0 if all of them are 0.
    reach = product.run(*((marks, ones) if position else (ones, marks))).real
    factors = jnp.where(jnp.isnan(reach), jnp.nan, (reach > 0) | jnp.isfinite(cotangent))
    scaled = with_strong_zeros(jnp.multiply, cotangent, factors.astype(cotangent.dtype))
    return jnp.where(is_finite, slopes, 0), scaled


@functools.partial(jax.jit, static_argnums=(0, 1, 2), inline=True)
@numpy_rules()
def _sent_back(
    product: _Product,
    position: int,
    kind: core.ShapedArray,
    slopes: jax.Array,
    cotangent: jax.Array,
) -> jax.Array:
    """The cotangent of the operand at `position`, whose type is `kind`."""
    like = ad.zeros_like_aval(kind)
    if product.kind in _CONTRACTIONS:
        slopes, cotangent = _masked_for_contraction(product, position, like, slopes, cotangent)

    def of_operand(operand: jax.Array) -> jax.Array:
        return product.run(slopes, operand) if position else product.run(operand, slopes)

    return with_strong_zeros(lambda x: jax.linear_transpose(of_operand, like)(x)[0], cotangent)


def _transposed(
    cotangent: jax.Array | ad.Zero, *operands: jax.Array | ad.UndefinedPrimal, product: _Product
) -> list[jax.Array | None]:
    results: list[jax.Array | None] = [None, None]
    if not isinstance(cotangent, ad.Zero):
        position = int(isinstance(operands[1], ad.UndefinedPrimal))
        kind, slopes = operands[position].aval, operands[1 - position]
        is_own_transpose = product.kind in _CELLWISE and kind.shape == cotangent.shape
        results[position] = (
            _primitive.bind(cotangent, slopes, product=product)
            if is_own_transpose
            else _sent_back(product, position, kind, slopes, cotangent)
        )
    return results


@numpy_rules()
def _batched(
    arrays: Sequence[jax.Array], batch_axes: Sequence[int | None], *, product: _Product
) -> tuple[jax.Array, int]:
    return with_strong_zeros(jax.vmap(product.run, tuple(batch_axes)), *arrays), 0


def _taylor(
    primals: Sequence[jax.Array], series: Sequence[Sequence[jax.Array]], *, product: _Product
) -> tuple[jax.Array, Sequence[jax.Array]]:
    return jet.jet(functools.partial(_value, product=product), primals, series)


def _types(*operands: core.ShapedArray, product: _Product) -> tuple[core.ShapedArray, object]:
    return product.primitive.abstract_eval(*operands, **dict(product.options))


_primitive.define(
    eagerly=jax.jit(_value, static_argnames="product"),
    types=_types,
    has_effects=True,
    lower=lowered(_value, multiple_results=False),
    batched=_batched,
    jvp=_jvp,
    transposed=_transposed,
    taylor=_taylor,
)
