"""Gradients through gaps and masks, against finite differences of xarray's own code on NumPy."""

import functools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import xarray as xr
from jax.experimental import checkify

import xjax
from xjax._jax.releases import HAS_TYPED_MESHES

RNG = np.random.default_rng(0)
COORDS = {"time": np.arange(6.0), "lat": [-60.0, 0.0, 30.0, 60.0]}
WHOLE = xr.DataArray(1 + RNG.random((6, 4)), COORDS)
GAPPY = WHOLE.copy()
GAPPY[2, 1] = GAPPY[:, 3] = np.nan  # a lost reading, and land
GAIN = xr.DataArray(1 + RNG.random(4), {"lat": COORDS["lat"]})
AREA = np.cos(np.deg2rad(GAIN.lat))
REGIONS = xr.DataArray([[1.0, 1, 0, 0], [0, 0, 0, 0]], dims=("region", "lat"))


def cases(**named):
    return pytest.mark.parametrize("f", named.values(), ids=named)


def true_gradient(f, data=GAPPY, at=GAIN, step=1e-5):
    plain = xr.set_options(use_bottleneck=False, use_numbagg=False)
    with plain, np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        slopes = [
            np.asarray(f(at + h, data) - f(at - h, data)) / (2 * step) for h in step * np.eye(4)
        ]
    assert np.isfinite(slopes).all() and np.any(slopes)
    return np.array(slopes)


def assert_true_gradient(f, data=GAPPY):
    gradient = jax.jit(jax.grad(lambda *args: f(*args).data))(*xjax.to_jax((GAIN, data)))
    np.testing.assert_allclose(gradient, true_gradient(f, data), rtol=2e-3, atol=1e-4)


def updated(k, a):
    result = a + k
    result *= a
    result /= k
    return result.mean()


def normal_equations(k, a):
    """A regression for each latitude, by NumPy's linear algebra."""
    design = xr.concat([xr.ones_like(a), (k * a).fillna(0) + 0 * a[0]], "i")
    gram = xr.dot(design, design.rename(i="j"), dim="time")
    right = xr.dot(design, WHOLE**2, dim="time").expand_dims("one")
    dims = {"input_core_dims": [["i", "j"], ["i", "one"]], "output_core_dims": [["i", "one"]]}
    return xr.apply_ufunc(np.linalg.solve, gram, right, **dims).mean()


def as_terms(k):
    return k[:3].rename(lat="degree").assign_coords(degree=[0, 1, 2])


@cases(
    product=lambda k, a: (k * a).mean(),
    squared_error=lambda k, a: ((k - a) ** 2).weighted(AREA).mean(),
    quotient=lambda k, a: (a / k).sum(),
    power=lambda k, a: (a**k).mean(),
    in_place=updated,
    ufuncs=lambda k, a: np.log(np.exp(-k * a) + np.hypot(k, a)).mean(),
    special=lambda k, a: (scipy.special.erf(k - a) * scipy.special.gammaln(k * a)).mean(),
    root_of_an_empty_mean=lambda k, a: np.sqrt(((k - a) ** 2).mean("time")).mean(),
    standardised=lambda k, a: (((a + k) / (k * a).std("time")) ** 2).mean(),
    edge_of_a_shift=lambda k, a: (k * a.fillna(1) * (k * a.fillna(1)).shift(time=1)).mean(),
    edge_of_a_window=lambda k, a: ((k * a.fillna(1)).rolling(time=3).mean() ** 2).mean(),
    filled_afterwards=lambda k, a: (k * a).fillna(0).sum(),
    dot=lambda k, a: xr.dot(k[:3], a.isel(lat=slice(3)), dim="lat").mean(),
    matmul=lambda k, a: (a[:, :3] @ k[:3]).mean(),
    prod=lambda k, a: (k * a).prod("time", skipna=False).mean(),
    norm=lambda k, a: (k + a).reduce(np.linalg.norm, "time").mean(),
    solve=normal_equations,
    dataset=lambda k, a: (k * xr.Dataset({"u": a, "v": a**2})).mean().to_dataarray().sum(),
    polyval=lambda k, a: xr.polyval(a, as_terms(k)).mean(),
    traced_weights=lambda k, a: (
        a.weighted(k).mean("lat", skipna=False).fillna(0).sum()
        + a[:, :3].weighted(k[:3]).std("lat", skipna=False).mean()
    ),
    root_of_an_empty_sum=lambda k, a: np.sqrt(a.weighted(k + 0 * WHOLE).sum("time")).sum(),
    correlation=lambda k, a: xr.corr(a**k, WHOLE + k * WHOLE**2, "time").mean(),
    interp=lambda k, a: ((k * a).interp(time=[0.5, 1.5, 4.2]) ** 2).mean(),
)
@pytest.mark.sampled
def test_what_a_reduction_skips_sends_nothing_back(f):
    assert_true_gradient(f)


@cases(
    root=lambda k, a: xr.where(k * a > 2.2, np.sqrt(k * a - 2.2), 0).sum(),
    logarithm=lambda k, a: np.log(k * (a > 1.5)).where(a > 1.5).mean(),
    quotient=lambda k, a: (k / (a > 1.5)).where(a > 1.5, 0).sum(),
    unselected=lambda k, a: np.log(k * (a.lat > 0)).sel(lat=30),
    overflow=lambda k, a: np.exp(k * xr.where(a > 1.5, 1e4, a)).where(a <= 1.5).mean(),
    root_of_what_is_clipped=lambda k, a: np.sqrt((k * a - 2.2).clip(0)).sum(),
    root_of_a_product_with_zero=lambda k, a: np.sqrt(k * (a > 1.5)).sum(),
    root_of_an_empty_region=lambda k, a: np.sqrt(xr.dot(k * a, REGIONS, dim="lat")).sum(),
)
def test_what_a_mask_hides_sends_nothing_back(f):
    assert_true_gradient(f, WHOLE)


@pytest.mark.skipif(not hasattr(xr, "ufuncs"), reason="xarray has them again from 2024.11")
def test_xarrays_own_ufuncs_skip_gaps_too():
    assert_true_gradient(lambda k, a: xr.ufuncs.hypot(xr.ufuncs.exp(k - a), k).mean())


@cases(
    arithmetic=lambda k, a: np.nanmean(np.exp(k * a) / k),
    products=lambda k, a: np.nansum(a[:, :3] @ k[:3]) + np.nanmean(np.polyval(k, a)),
    masked=lambda k, a: np.sum(np.sqrt((k * a - 2.2)[k * a > 2.2])),
    out=lambda k, a: np.log(k - a, out=np.zeros_like(k - a), where=k > a).sum(),
)
def test_numpy_code_inside_traceable_skips_gaps_too(f):
    wrapped = xjax.traceable(lambda k, a: xr.DataArray(f(k.values, a.values)))
    gradient = xjax.jit(xjax.grad(wrapped))(*xjax.to_jax((GAIN, GAPPY)))
    want = true_gradient(lambda k, a: f(k.values, a.values))
    np.testing.assert_allclose(gradient, want, rtol=2e-3, atol=1e-4)


def loss(k, a):
    return (np.sqrt(k * a) * a / k).sum() + (xr.dot(k[:3] ** 2, a[:, :3]) ** 2).mean()


def raw_loss(values, a):
    return loss(GAIN.copy(data=values), a).data


def in_a_scan(values, a):
    return jax.lax.scan(lambda total, _: (total + raw_loss(values, a) / 2, None), 0.0, length=2)[0]


def exported(values, a):
    saved = jax.export.export(jax.jit(raw_loss))(GAIN.values.astype("float32"), xjax.to_jax(GAPPY))
    return saved.call(values, a)


@cases(
    eagerly=raw_loss,
    of_jit=jax.jit(raw_loss),
    vmap=lambda values, a: jax.vmap(raw_loss, (0, None))(jnp.stack([values] * 2), a).mean(),
    scan=in_a_scan,
    remat=jax.checkpoint(raw_loss),
    saving_dots=jax.checkpoint(raw_loss, policy=jax.checkpoint_policies.dots_saveable),
    cond=lambda values, a: jax.lax.cond(values[0] > 0, raw_loss, lambda *_: 0.0, values, a),
    export=exported,
)
@pytest.mark.sampled
def test_it_holds_under_each_transform(f):
    gradient = jax.grad(f)(jnp.asarray(GAIN.values), xjax.to_jax(GAPPY))
    np.testing.assert_allclose(gradient, true_gradient(loss), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
@pytest.mark.parametrize("inner", [jax.jacfwd, jax.jacrev])
@pytest.mark.sampled
def test_second_derivatives_skip_gaps_too(outer, inner):
    want = true_gradient(lambda k, a: true_gradient(loss, a, k, 1e-4), step=1e-3)
    for f in raw_loss, jax.jit(raw_loss), in_a_scan:
        hessian = jax.jit(outer(inner(f)))(jnp.asarray(GAIN.values), xjax.to_jax(GAPPY))
        np.testing.assert_allclose(hessian, want, rtol=2e-3, atol=1e-3)


def test_a_row_of_a_jacobian_is_not_spoiled_by_one_that_is_nan():
    a = xjax.to_jax(GAPPY[:, :3])
    jacobian = jax.jacrev(lambda k: xr.dot(a, GAIN[:3].copy(data=k)).data)(GAIN.values[:3])
    np.testing.assert_allclose(np.delete(jacobian, 2, 0), np.delete(a.values, 2, 0), rtol=1e-6)
    assert np.isnan(jacobian[2]).any()


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_floats_skip_gaps_too(dtype):
    k, a = (xjax.to_jax(each).astype(dtype) for each in (GAIN, GAPPY))
    gradient = xjax.jit(xjax.grad(loss))(k, a)
    assert gradient.dtype == dtype
    np.testing.assert_allclose(gradient.astype("float32"), true_gradient(loss), rtol=0.05)


@pytest.mark.parametrize("axes", ["Auto", "Explicit"] if HAS_TYPED_MESHES else ["Auto"])
def test_it_holds_on_a_mesh(axes):
    kinds = {"axis_types": (getattr(jax.sharding.AxisType, axes),)} if HAS_TYPED_MESHES else {}
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:2]), ("p",), **kinds)
    k, a = xjax.shard((GAIN, GAPPY), mesh, {"time": "p"})
    np.testing.assert_allclose(xjax.jit(xjax.grad(loss))(k, a), true_gradient(loss), rtol=1e-3)

    def in_blocks(k, a):
        return xjax.shard_map(lambda k, a: np.exp(k * a), mesh, {"time": "p"})(k, a).mean()

    want = true_gradient(lambda k, a: np.exp(k * a).mean())
    np.testing.assert_allclose(xjax.jit(xjax.grad(in_blocks))(k, a), want, rtol=1e-3)


@cases(
    keeping_nan=lambda p: (p**2).mean(skipna=False),
    mean=lambda p: (p**2).mean(),
    root=lambda p: np.sqrt((p**2).mean("time")).mean(),
    weighted=lambda p: (p**2).weighted(AREA).mean(),
    deviation=lambda p: p.std() + p.weighted(AREA).std(),
    extreme=lambda p: abs(p).max(),
    median=lambda p: p.median(),
    rectified=lambda p: np.maximum(p, 0).mean(skipna=False),
    masked=lambda p: p.where(p > 0).mean(),
    smoothed=lambda p: p.rolling(time=2).mean().mean(),
    correlation=lambda p: xr.corr(p, WHOLE),
    dot=lambda p: xr.dot(p, p),
    **{
        name: functools.partial(lambda score, p: score(p, WHOLE).total, getattr(xjax.losses, name))
        for name in ("mse", "rmse", "mae", "huber")
    },
    **{
        name: functools.partial(
            lambda score, p: score(p, WHOLE[0], member_dim="time").total, getattr(xjax.losses, name)
        )
        for name in ("crps", "energy", "spread", "spread_skill")
    },
)
@pytest.mark.sampled
def test_a_model_that_has_diverged_has_a_nan_gradient(f):
    value, gradient = xjax.jit(xjax.value_and_grad(lambda k, a: f(k * k * a)))(np.nan, WHOLE)
    assert np.isnan(value) and np.isnan(gradient)


def test_one_nan_that_is_not_skipped_has_a_nan_gradient():
    gradient = xjax.grad(lambda k, a: np.sqrt((k * a).mean("time")).mean(skipna=False))(GAIN, GAPPY)
    np.testing.assert_array_equal(gradient.isnull(), [False, False, False, True])


def test_the_users_own_jax_numpy_keeps_jaxs_gradient():
    def f(k, a):
        return xr.apply_ufunc(jnp.multiply, a, k).mean()

    assert np.isnan(xjax.grad(f)(2.0, xjax.to_jax(GAPPY)))


def test_checkify_still_sees_the_arithmetic():
    checked = checkify.checkify(lambda a: (a / (a - a)).data, checkify.div_checks)
    assert "division by zero" in jax.jit(checked)(xjax.to_jax(WHOLE))[0].get()


def test_a_stencil_has_the_true_gradient():
    def rolled_out(k, a):
        for _ in range(3):
            a = a + 0.1 * k * (a.roll(time=1) - a.shift(time=-1, fill_value=1)) * a.differentiate(
                "time"
            )
        return (a.diff("time") ** 2).mean()

    assert_true_gradient(rolled_out, GAPPY.where(GAPPY.lat == 60, WHOLE))


def test_the_gradient_of_a_fill_compiles_for_float16_on_a_mesh():
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:2]), ("p",))
    values = xr.DataArray(jnp.array([1, np.nan, np.nan, 2, 3, np.nan], "float16"), dims="x")

    def filled(a):
        return xjax.shard(xjax.shard(a, mesh, {}), mesh, {"x": "p"}).ffill("x", limit=1)

    pulls = xr.DataArray(jnp.array([1, 1, 0, 1, 1, 1], "float16"), dims="x")
    (gradient,) = jax.jit(lambda a, pulls: jax.vjp(filled, a)[1](pulls))(values, pulls)
    np.testing.assert_array_equal(gradient, [2, 0, 0, 1, 2, 0])


def test_a_window_with_too_few_values_does_not_hide_a_nan():
    def loss(k, a):
        return (k * a).rolling(time=2, min_periods=1).reduce(np.nansum).mean(skipna=False)

    assert np.isnan(xjax.jit(xjax.grad(loss))(np.nan, WHOLE))
    assert_true_gradient(lambda k, a: (k * a).rolling(time=2).reduce(np.nansum).mean(), GAPPY)


def test_a_nan_from_hypot_is_not_hidden():
    gappy = xr.DataArray(jnp.array([3.0, np.nan]), dims="x")
    gradient = xjax.grad(lambda a: np.hypot(a, 4).sum(skipna=False))(gappy)
    np.testing.assert_allclose(gradient, [0.6, np.nan], rtol=1e-6)


def test_a_result_with_a_slope_of_zero_has_a_gradient_under_jit():
    def signed(m):
        sign, size = xr.apply_ufunc(
            np.linalg.slogdet, m, input_core_dims=[["i", "j"]], output_core_dims=[[], []]
        )
        return (sign * size).data

    m = xr.DataArray([[1.0, 2.0], [3.0, 4.0]], dims=("i", "j"))
    got = jax.jit(jax.grad(signed))(xjax.to_jax(m))
    np.testing.assert_allclose(got.data, -np.linalg.inv(m).T, rtol=1e-5)
