"""Functions of raw arrays on labelled ones, against SciPy and xarray."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import xarray as xr

import xjax
from tests.samples import assert_same

VALUES = np.random.default_rng(0).normal(size=(3, 3)).astype("float32")
COORDS = {"key": ["a", "b", "c"], "query": [1, 2, 3], "size": ("key", [4, 5, 6])}
SCORES = xr.DataArray(VALUES, COORDS, ("key", "query"), "scores", {"units": "1"})


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_a_dim_stays_or_goes_as_the_shape_shows(wrap):
    def run(f, **options):
        return wrap(lambda a: xjax.lift(f)(a, **options))(SCORES)

    assert_same(run(jax.nn.softmax, dim="key"), SCORES.copy(data=scipy.special.softmax(VALUES, 0)))
    want = SCORES.reduce(scipy.special.logsumexp, "key", keep_attrs=True)
    assert_same(run(jax.nn.logsumexp, dim="key"), want)
    assert_same(
        run(jnp.sum, dim="key", keepdims=True), SCORES.sum("key", keepdims=True, keep_attrs=True)
    )
    for everything in {}, {"dim": ...}, {"dim": ["query", "key"]}:
        assert_same(run(jnp.max, **everything), SCORES.max(keep_attrs=True))


def test_arguments_align_and_broadcast_by_name():
    other = SCORES.isel(key=0, drop=True).isel(query=[2, 0])
    got = xjax.lift(jnp.maximum)(SCORES, other)
    xr.testing.assert_allclose(xjax.to_numpy(got), np.maximum(SCORES, other))
    masked = xjax.lift(jnp.sum)(SCORES, dim="query", where=other > 0)
    np.testing.assert_allclose(masked, SCORES.where(other > 0).sum("query"), rtol=1e-6)


def test_a_dataset_is_taken_variable_by_variable():
    data = xr.Dataset({"s": SCORES, "bias": SCORES.sum("key"), "note": "text"}, attrs={"a": 1})
    got = xjax.lift(jnp.sum)(data, dim="key")
    assert list(got) == ["s", "bias", "note"] and "key" not in got.coords and got.attrs == {"a": 1}
    np.testing.assert_allclose([got.s, got.bias], [data.bias] * 2, rtol=1e-6)
    whole, part = xjax.lift(jnp.divmod)(data[["s", "bias"]], SCORES["size"])
    xr.testing.assert_allclose(xjax.to_numpy(whole * SCORES["size"] + part).s, data.s, atol=1e-6)


def test_the_gradient_is_that_of_the_raw_function():
    got = xjax.grad(lambda a: xjax.lift(jax.nn.logsumexp)(a, dim="query").sum())(SCORES)
    np.testing.assert_allclose(got, scipy.special.softmax(VALUES, 1), rtol=1e-5)


MISTAKES = {
    "cannot label": lambda: xjax.lift(jnp.ravel)(SCORES),
    r"shape \(2, 3\)": lambda: xjax.lift(jnp.diff)(SCORES, dim="key"),
    "Say which with dim=": lambda: xjax.lift(jax.nn.softmax)(SCORES),
    "in place of axis=": lambda: xjax.lift(jnp.sum)(SCORES, axis=0),
    "Did you mean 'key'": lambda: xjax.lift(jnp.sum)(SCORES.to_dataset(), dim="keys"),
    "an argument of its own": lambda: xjax.lift(jnp.stack)([SCORES, SCORES]),
    "variables differ": lambda: xjax.lift(jnp.add)(SCORES.to_dataset(), xr.Dataset({"b": SCORES})),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_what_cannot_be_labelled_is_an_error(words):
    with pytest.raises((TypeError, ValueError), match=words):
        MISTAKES[words]()
