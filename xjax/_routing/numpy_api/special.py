"""The ufuncs of `scipy.special`, by way of their namesakes in `jax.scipy.special`.

A few of those hold for only a part of the arguments that SciPy takes, and give a wrong number for
the rest. There they are refused.
"""

import functools
import math
import sys
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xjax._base.errors import ON_THE_HOST, unsupported
from xjax._kernels.checks import raise_if_any
from xjax._routing.numpy_api.operands import ArrayFunction

# Those of scipy.special that jax.scipy.special has, in some version, with the same meaning.
SPECIAL_FUNCTIONS = """
    beta betainc betaln boxcox boxcox1p dawsn digamma entr erf erfc erfcinv erfcx erfinv exp1 expi
    expit expn fresnel gamma gammainc gammaincc gammainccinv gammaincinv gammaln gammasgn hyp1f1
    hyp2f1 i0 i0e i1 i1e kl_div log_ndtr loggamma logit ndtr ndtri ndtri_exp owens_t poch rel_entr
    sici spence wofz xlog1py xlogy
""".split()
# A result is checked against this many terms of its series, and may differ by this share.
_TERMS, _TOLERANCE = 500, 1e-3
_LARGEST_SMALL = 4


def _checked(
    name: str,
    result: jax.Array,
    factor: jax.Array,
    tops: Sequence[jax.Array],
    bottom: jax.Array,
    x: jax.Array,
) -> jax.Array:
    """`factor` times the sum of a hypergeometric series, unless its terms swamp it or belie it."""
    tops, bottom, x = lax.stop_gradient((tops, bottom, x))

    def add_term(k: jax.Array, sums: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        term, total, sizes = sums
        term *= math.prod(top + k for top in tops) * x / ((bottom + k) * (k + 1))
        return term, total + term, sizes + abs(term)

    last, total, sizes = lax.fori_loop(0, _TERMS, add_term, (jnp.ones_like(result),) * 3)
    allowed = _TOLERANCE * jnp.maximum(abs(result), 0.1 / lax.stop_gradient(factor))
    # Where the series is slow JAX has other formulas, which hold up for small parameters.
    is_small = functools.reduce(jnp.maximum, map(abs, (*tops, bottom))) <= _LARGEST_SMALL
    is_confirmed = jnp.where(abs(last) * _TERMS < allowed, abs(result - total) < allowed, is_small)
    is_sound = (
        is_confirmed
        & jnp.isfinite(result * factor)
        & (sizes * jnp.finfo(sizes.dtype).eps < allowed)
    )
    is_gap = jnp.isnan(sum(tops) + bottom + x)
    cause = "xjax has no JAX form of it for these values, where JAX's series is not accurate"
    raise_if_any(~(is_sound | is_gap), unsupported(f"scipy.special.{name}", cause, ON_THE_HOST))
    return jnp.where(is_sound & ~is_gap, result * factor, jnp.nan)


def _finite(*arguments: jax.Array) -> list[jax.Array]:
    """JAX's series may never end for an infinity. `_checked` rejects what comes of a stand-in."""
    return [jnp.where(jnp.isinf(each), 0.5, each) for each in arguments]


def _hyp1f1(namesake: ArrayFunction, a: jax.Array, b: jax.Array, x: jax.Array) -> jax.Array:
    # Below 0 the terms alternate. Kummer's transformation turns the sign of x.
    is_turned = (x < 0) & ~((a <= 0) & (a % 1 == 0))
    a, turned = jnp.where(is_turned, b - a, a), jnp.where(is_turned, -x, x)
    factor = jnp.exp(jnp.where(is_turned, x, 0))
    return _checked("hyp1f1", namesake(*_finite(a, b, turned)), factor, [a], b, turned)


def _hyp2f1(
    namesake: ArrayFunction, a: jax.Array, b: jax.Array, c: jax.Array, x: jax.Array
) -> jax.Array:
    # Pfaff's transformation takes a negative x to between 0 and 1.
    a, b, negative = jnp.minimum(a, b), jnp.maximum(a, b), jnp.where(x < 0, x, 0)
    b, turned = jnp.where(x < 0, c - b, b), jnp.where(x < 0, negative / (negative - 1), x)
    result = namesake(*_finite(a, b, c, turned))
    return _checked("hyp2f1", result, (1 - negative) ** -a, [a, b], c, turned)


def _expn(namesake: ArrayFunction, n: jax.Array, x: jax.Array) -> jax.Array:
    # SciPy truncates the order. JAX 0.9 does not, and 0.12 does.
    # JAX 0.4 counts up to the order, which never ends for infinity. At -1 it gives NaN.
    order = jnp.where(jnp.isinf(n), -1, jnp.trunc(lax.stop_gradient(n)))
    # It also trips over weak types.
    return _expn_of_whole_order(namesake, order.astype(jnp.result_type(n, x)), x)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _expn_of_whole_order(namesake: ArrayFunction, n: jax.Array, x: jax.Array) -> jax.Array:
    return namesake(n, x)


@_expn_of_whole_order.defjvp
def _expn_jvp(
    namesake: ArrayFunction, primals: Sequence[jax.Array], tangents: Sequence[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    # The rule of JAX 0.4 does not take a traced order. That of 0.12 does.
    (n, x), expn = primals, functools.partial(_expn_of_whole_order, namesake)
    return expn(n, x), -expn(n - 1, x) * tangents[1]


def _gammaincc(namesake: ArrayFunction, a: jax.Array, x: jax.Array) -> jax.Array:
    # JAX 0.4 gives 1 wherever `a` or `x` is not positive. In 0.6 that is mended.
    at_zero = jnp.where((a == 0) & (x > 0), 0, jnp.nan)
    return jnp.where((a > 0) & (x >= 0), namesake(a, x), at_zero)


_MENDED: dict[str, ArrayFunction] = {
    "expn": _expn,
    "gammaincc": _gammaincc,
    "hyp1f1": _hyp1f1,
    "hyp2f1": _hyp2f1,
}


@functools.cache
def special_function(ufunc: np.ufunc) -> Callable[..., jax.Array] | None:
    """The JAX form of one of SciPy's ufuncs, if it has one."""
    # SciPy is an optional package, and whoever holds one of its ufuncs has imported it.
    theirs = sys.modules.get("scipy.special")
    for name in SPECIAL_FUNCTIONS:
        if getattr(theirs, name, None) is ufunc:
            import jax.scipy.special

            if namesake := getattr(jax.scipy.special, name, None):
                return functools.partial(_MENDED[name], namesake) if name in _MENDED else namesake
    return None
