"""Inputs for which the function of the same name in JAX gives another answer."""

import contextlib

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import pytest
import scipy.special
import xarray as xr

import xjax
from tests.samples import assert_numpy_code_agrees
from xjax._base.errors import XjaxError

MATRIX = np.float32([[4, 0, 0], [2, 3, 0], [1, 1, 2]])


def shuffled(x):
    with contextlib.nullcontext() if type(x) is np.ndarray else pytest.warns(UserWarning):
        np.random.default_rng(0).shuffle(x)
    return x


def swapped_as_views(x):
    x[0], x[1] = x[1], x[0]
    return x


def filled_in_place(x):
    x[x == 0] = np.nan
    np.nan_to_num(x, False)
    return x


AS_NUMPY = {
    "matrix_rank": lambda x: np.linalg.matrix_rank(x * np.float32(1e-3), 2.5e-3),
    "hermitian": lambda x: [np.linalg.svd(x, False, False, True), np.linalg.pinv(x, 1e-15, True)],
    "pinv_keeps_a_small_value": lambda x: np.linalg.pinv(x * np.float32([1, 1, 1e-6])) / 1e5,
    "pinv_drops_a_zero": lambda x: np.linalg.pinv(x[:, [0, 1, 1]]),
    "lstsq": lambda x: np.linalg.lstsq(x * np.float32([1, 1, 1e-7]), x[0], rcond=None)[0] / 1e6,
    "prepend": lambda x: np.diff(x[0].astype("u1"), prepend=0),
    "isscalar": lambda x: x if np.isscalar(x.mean()) and not np.isscalar(x) else -x,
    "shuffle": shuffled,
    "swap_of_views": swapped_as_views,
    "copy_by_position": filled_in_place,
    "out_by_position": lambda x: (np.cumsum(x[0], 0, None, x[1]), x)[1],
    "apply_along_axis": lambda x: np.apply_along_axis(lambda v: np.outer(v, v[:2]), 0, x),
    "apply_to_a_list": lambda x: np.apply_along_axis(lambda v, k: [v[0], k], 1, x, k=2),
    "piecewise": lambda x: np.piecewise(x, [x > 1], [lambda v, k: np.log(v) * k, -1], 2),
    "piecewise_by_labels": lambda x: np.piecewise(x, [MATRIX > 1], [lambda v: v - v.mean()]),
    "correction": lambda x: x.std(ddof=1) if np.__version__ < "2" else np.std(x, correction=1),
}


@pytest.mark.parametrize("name", AS_NUMPY)
@pytest.mark.sampled
def test_it_gives_numpys_answer(name):
    assert_numpy_code_agrees(AS_NUMPY[name], MATRIX, atol=1e-5)


def test_a_pseudo_inverse_has_the_gradient_of_the_inverse():
    def gradient(invert):
        return jax.jit(jax.grad(xjax.traceable(lambda x: (invert(x) ** 2).sum())))(MATRIX)

    np.testing.assert_allclose(gradient(np.linalg.pinv), gradient(np.linalg.inv), atol=1e-6)


@pytest.mark.parametrize("piece", [lambda v: v - v.mean(), np.cumsum, lambda v: v[::-1]])
def test_a_piece_that_reads_other_cells_works_eagerly_and_is_refused_under_jit(piece):
    def f(x):
        return np.piecewise(x, [x > 1], [piece, 0])

    np.testing.assert_allclose(xjax.traceable(f)(jnp.asarray(MATRIX)), f(MATRIX))
    with pytest.raises(XjaxError, match="reads other cells"):
        jax.jit(xjax.traceable(f))(MATRIX)


def test_a_row_function_may_branch_eagerly():
    def f(x):
        return np.apply_along_axis(lambda v: v * 2 if v[0] > 1 else v, 1, x)

    np.testing.assert_allclose(xjax.traceable(f)(jnp.asarray(MATRIX)), f(MATRIX))


def test_a_write_to_a_row_is_not_lost_in_silence():
    def f(x):
        np.apply_along_axis(lambda v: v.sort() or 0, 1, x)
        return x

    with pytest.raises(XjaxError, match="may share its memory"):
        xjax.traceable(f)(jnp.asarray(MATRIX))


CONVERSIONS = {
    "float": lambda a: float(a.values.max()),
    "labelled": lambda a: float(a.max()),
    "asarray": lambda a: np.asarray(a.values).max(),
    "branch": lambda a: 4 if a.max() > 0 else 1,
}


@pytest.mark.parametrize("name", CONVERSIONS)
def test_a_caught_conversion_is_refused_unless_the_code_names_jaxs_error(name):
    def hoping(a):
        try:
            return a / CONVERSIONS[name](a)
        except TypeError:
            return a

    def knowing(a):
        try:
            return a / CONVERSIONS[name](a)
        except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError):
            return a / a.max()

    with pytest.raises(XjaxError, match=r"The `try` round .*test_namesakes\.py"):
        jax.jit(xjax.traceable(hoping))(xr.DataArray(MATRIX))
    np.testing.assert_allclose(jax.jit(xjax.traceable(knowing))(xr.DataArray(MATRIX)), MATRIX / 4)


@pytest.mark.parametrize("name", [x for x in ("hyp1f1", "hyp2f1") if hasattr(jax.scipy.special, x)])
def test_a_hypergeometric_function_is_right_or_nan_and_mostly_right(name):
    rng, function = np.random.default_rng(0), getattr(scipy.special, name)
    # Beyond these sizes SciPy itself can be off by some percent.
    parameters = rng.normal(size=(function.nin - 1, 3000)) * rng.choice([1, 3, 6], 3000)
    x = rng.normal(size=3000) * 10 if name == "hyp1f1" else 1 - rng.lognormal(size=3000)
    arguments = np.float32([*parameters, x])
    with xjax.debug.unchecked():  # so that the cells which would be refused show as NaN
        got = np.asarray(jax.jit(lambda *x: function(*map(xr.DataArray, x)))(*arguments))
    want, is_given = function(*arguments.astype(float)), ~np.isnan(got)
    np.testing.assert_allclose(got[is_given], want[is_given], rtol=2e-2, atol=1e-3)
    assert is_given.mean() > 0.8


def test_a_series_that_cancels_is_refused_eagerly():
    np.testing.assert_allclose(
        scipy.special.hyp1f1(0.9, 2, xr.DataArray(jnp.float32(-30))),
        scipy.special.hyp1f1(0.9, 2, -30),
        rtol=1e-4,
    )
    with pytest.raises(XjaxError, match="not accurate"):
        scipy.special.hyp1f1(-30.5, 2, xr.DataArray(jnp.float32(20)))
