"""Each of NumPy's functions and ufuncs on xjax's lists, beside a gap that a later step skips."""

import contextlib
import re

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import pytest
import scipy.special

import xjax
from tests.routing.test_numpy_api import ARRAYS, CASES, METHODS
from xjax._routing.duck import with_ducks
from xjax._routing.numpy_api.applying import APPLYING
from xjax._routing.numpy_api.special import SPECIAL_FUNCTIONS
from xjax._routing.numpy_api.ufuncs import UFUNCS

pytestmark = pytest.mark.long

FLOATS = {name: x for name, x in ARRAYS.items() if x.dtype.kind in "fc"}


def gradient_of_first(f, whole, spoiled):
    """The gradients in two sets of arguments, of the results for just the first of them."""

    def total(both):
        results = jax.tree.leaves(jax.vmap(f)(both))
        firsts = [x[0] for x in results if jnp.issubdtype(x.dtype, jnp.inexact)]
        return sum((jnp.where(jnp.isfinite(x), x, 0).real.sum() for x in firsts), 0.0)

    return jax.jit(jax.grad(total))(jax.tree.map(lambda *x: np.stack(x), whole, spoiled))


def assert_gap_sends_nothing_back(f, whole, gap):
    gradient = gradient_of_first(f, whole, jax.tree.map(lambda x: x + gap, whole))
    for each in jax.tree.leaves(gradient):
        np.testing.assert_array_equal(each[1], 0)


UFUNCS_OF_FLOATS = [
    *(x for x in UFUNCS if any(re.fullmatch("f+->f+", each) for each in x.types)),
    *(getattr(scipy.special, x) for x in SPECIAL_FUNCTIONS if hasattr(jax.scipy.special, x)),
]


def nextafter_has_a_derivative():
    with contextlib.suppress(NotImplementedError):
        jax.grad(jnp.nextafter)(1.0, 2.0)
        return True
    return False


@pytest.mark.parametrize("ufunc", UFUNCS_OF_FLOATS, ids=lambda ufunc: ufunc.__name__)
def test_a_ufunc_sends_nothing_back_from_a_gap(ufunc):
    # JAX has no derivative in the first two operands of betainc.
    fixed = [0.5, 0.5] if ufunc.__name__ == "betainc" else []
    operands = [np.float32([[0.25, 0.5], [0.75, 0.5]])] * (ufunc.nin - len(fixed))
    if ufunc in (np.nextafter, np.spacing) and not nextafter_has_a_derivative():
        with pytest.raises(NotImplementedError, match="rule for 'nextafter'"):
            assert_gap_sends_nothing_back(lambda x: with_ducks(ufunc, *x), operands, np.nan)
        return
    for gap in np.nan, np.inf:
        is_refused = gap == np.inf and ufunc.__name__ in ("hyp1f1", "hyp2f1")
        with xjax.debug.unchecked() if is_refused else contextlib.nullcontext():
            assert_gap_sends_nothing_back(lambda x: with_ducks(ufunc, *fixed, *x), operands, gap)


@pytest.mark.parametrize("name", [x for x in ("hyp1f1", "hyp2f1") if hasattr(jax.scipy.special, x)])
def test_a_series_keeps_a_gap(name):
    ufunc, x = getattr(scipy.special, name), np.float32([0.5, np.nan])
    parameters = [0.25, 0.5, 0.75][: ufunc.nin - 1]
    got = with_ducks(ufunc, *parameters, jnp.asarray(x))
    np.testing.assert_allclose(got, ufunc(*parameters, x), rtol=1e-4)


# A user's own function has JAX's gradient.
USERS = {function.__name__ for function in APPLYING}
SOURCES = [f"np.{name}({calls[0]})" for name, calls in CASES if name not in USERS] + METHODS
# These cannot be traced, or JAX has no derivative of them.
WITHOUT_GRADIENT = r"emath|linalg\.eig\(|unique\(|choose|extract|roots|polydiv"


@pytest.mark.parametrize(
    "source",
    [
        x
        for x in SOURCES
        if re.search(r"\b(m|v|z|cube)\b", x) and not re.search(WITHOUT_GRADIENT, x)
    ],
)
def test_a_function_sends_nothing_back_from_a_gap(source):
    def run(floats):
        return with_ducks(lambda ducks: eval(source, {"np": np, **ARRAYS, **ducks}), floats)

    assert_gap_sends_nothing_back(run, FLOATS, np.nan)
