"""JAX's checking modes are for the user's own jax.numpy, and accept all of xjax's."""

import contextlib
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.routing.expressions import EVERYDAY, FURTHER
from tests.samples import series, weather


def scores(d):
    target, weights = d[["temp", "height"]], [xjax.weights.latitude(d), xjax.weights.level(d)]
    ensemble = xr.concat([target + 1, target * 2], "member")
    return [
        *(
            getattr(xjax.losses, x)(target + 1, target, weights=weights)
            for x in ("mse", "rmse", "mae", "huber")
        ),
        *(
            getattr(xjax.losses, x)(ensemble, target, keep="lat")
            for x in ("crps", "energy", "spread", "spread_skill")
        ),
        xjax.losses.acc(target * 2, target, climatology=target.mean("lon")),
    ]


def packed(d):
    array, unpack = xjax.pack(d.assign(land=d.height > 1.5), keep="lat")
    return unpack(array * 2)


def transformed(d):
    summed = xjax.scan(lambda c, x: (c + x, c), d.temp[0].drop_vars("time"), d.temp, dim="time")
    return summed, xjax.vmap(lambda a: a.std(), "lat")(d.temp)


EXPRESSIONS = EVERYDAY | FURTHER | {"scores": scores, "pack": packed, "transforms": transformed}
if not hasattr(xr.DataArray, "cumulative"):  # which came with weights in `cov`
    EXPRESSIONS = {k: v for k, v in EXPRESSIONS.items() if k not in ("cumulative", "cov_weighted")}


@contextlib.contextmanager
def strictly():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        yield


def finite_total(result):
    floats = [x for x in jax.tree.leaves(result) if x.dtype.kind == "f"]
    return sum((jnp.where(jnp.isfinite(x), x, 0).sum() for x in floats), jnp.zeros(()))


@pytest.mark.long
@pytest.mark.parametrize("name", EXPRESSIONS)
def test_strict_promotion_accepts_the_expression_and_its_gradient(name):
    data = xjax.to_jax(weather())
    total = jax.jit(lambda d: finite_total(EXPRESSIONS[name](d)))
    with strictly():
        assert jax.eval_shape(jax.grad(total), data).temp.shape == data.temp.shape


WITHOUT_NAN = [
    *"mean std max median quantiles idxmax cumprod rank ffill bfill_limit interpolate_na".split(),
    *"rolling_max_2d rolling_exp_mean coarsen_pad groupby_anomaly groupby_quantile interp".split(),
    *"weighted_std weighted_quantile corr polyfit differentiate scores pack".split(),
]


@pytest.mark.long
@pytest.mark.parametrize("name", WITHOUT_NAN)
def test_debug_nans_accepts_data_without_nan_eagerly_and_under_grad(name):
    data = weather()
    data = xjax.to_jax(data.assign(sst=data.temp * 2))
    with jax.debug_nans(True), strictly():
        gradient = jax.grad(lambda d: finite_total(EXPRESSIONS[name](d)))(data)
    assert np.isfinite(gradient.sst).all()


@pytest.mark.parametrize(
    "f",
    [
        lambda a: a.interpolate_na("x"),
        lambda a: a.rolling_exp(x=2).mean(),
        lambda a: a.rank("x"),
        lambda a: a.interp(x=[-1.0, 0.5]),
        lambda a: a.shift(x=1),
    ],
    ids=["interpolate_na", "rolling_exp", "rank", "interp", "shift"],
)
def test_a_kernel_of_xjax_is_not_taken_for_a_function_of_the_users(f):
    host = xr.DataArray(np.float32([1, np.nan, 4, 2]), {"x": [0.0, 1.0, 2.0, 3.0]})
    data = xjax.to_jax(host)
    want = xjax.to_numpy(f(data))
    with jax.debug_nans(True), strictly():
        got = f(data)
    xr.testing.assert_allclose(xjax.to_numpy(got), want)


def test_the_modes_still_check_the_users_own_code():
    with jax.debug_nans(True), pytest.raises(FloatingPointError):
        np.log(-series())
    with strictly(), pytest.raises(ValueError, match="promotion"):
        xr.apply_ufunc(lambda x: x + jnp.arange(3), series())


def test_the_modes_check_a_function_that_xjax_calls_for_the_user():
    def promoting(x, *_):
        return x + jnp.arange(3) if isinstance(x, jax.Array) else x.copy(data=promoting(x.data))

    with strictly():
        with pytest.raises(ValueError, match="promotion"):
            xjax.losses.weighted(promoting, series(), series())
        with pytest.raises(ValueError, match="promotion"):
            xr.apply_ufunc(functools.partial(np.apply_along_axis, promoting, 0), series())
        with pytest.raises(ValueError, match="promotion"):
            xr.apply_ufunc(xjax.jit(promoting), series())


@pytest.mark.parametrize(
    "name", [*WITHOUT_NAN[:-1], "reindex", "integrate", "apply_interp", "transforms"]
)
@pytest.mark.long
def test_a_transfer_guard_lets_xjax_move_labels_and_constants(name):
    with jax.transfer_guard("disallow"):
        data = xjax.to_jax(weather())
        result = xjax.to_numpy(EXPRESSIONS[name](data))
    jax.tree.map(np.testing.assert_array_equal, result, xjax.to_numpy(EXPRESSIONS[name](data)))
