"""`curvefit` under each transform. Its derivatives are checked by differences of SciPy's fits."""

import jax
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.fitting.curves import HOURS, assert_as_scipy, assert_same_fit, curves, decay, fit, gappy
from tests.kernels.paths import on_path
from tests.samples import counting, needs
from xjax._jax.releases import HAS_TYPED_MESHES
from xjax.errors import UnsupportedError

LONG = pytest.mark.long
TIGHT = {"ftol": 1e-14, "xtol": 1e-14, "gtol": 1e-14}
WAVE = np.cos(3 * curves().hour) * xr.ones_like(curves()).astype(float)


def tight(data, coord="hour", function=decay, sigma=None, **options):
    fitted = data.curvefit(coord, function, "hour", kwargs=TIGHT | {"sigma": sigma}, **options)
    return fitted.curvefit_coefficients.sum() + 100 * fitted.curvefit_covariance.sum()


# Each is a function of one number, which reaches the fit in its own way.
WAYS = {
    "data": lambda s: tight(gappy() + s * WAVE),
    "bound": lambda s: tight(curves() + s * WAVE, bounds={"tau": (0.1, 2 + s)}),
    "coord": lambda s: tight(gappy() + 0 * s, gappy().hour + s * WAVE),
    "sigma": lambda s: tight(curves() + 0 * s, sigma=1 + s * HOURS),
    "closure": lambda s: tight(gappy() + 0 * s, function=lambda t, a, b: decay(t, a, b) + s * t),
    "first guess": lambda s: tight(curves() + 0 * s, p0={"tau": 1 + s}),
}


@pytest.mark.parametrize("way", ["data", *(pytest.param(x, marks=LONG) for x in [*WAYS][1:])])
def test_the_gradient_is_that_of_scipys_fit(way):
    def f(s):
        return WAYS[way](s).data

    want = (f(np.float64(1e-3)) - f(np.float64(-1e-3))) / 2e-3
    assert jax.jit(jax.grad(f))(0.0) == pytest.approx(want, rel=2e-3, abs=2e-4)


@LONG
def test_forward_mode_and_the_second_derivative_are_right():
    def f(s):
        return WAYS["data"](s).data

    low, middle, high = (f(np.float64(s)) for s in (-0.003, 0, 0.003))
    slope, curvature = jax.jit(lambda s: jax.jvp(jax.value_and_grad(f), (s,), (1.0,))[1])(0.0)
    assert slope == pytest.approx((high - low) / 0.006, rel=2e-3)
    assert curvature == pytest.approx((high - 2 * middle + low) / 0.003**2, rel=1e-2)


@LONG
def test_the_gradient_of_a_trend_in_years_is_that_of_the_closed_form():
    years = 2000 + np.arange(60) / 12
    data = xjax.to_jax(xr.DataArray(280 + np.sin(years * 7), {"t": years}))
    gradient = xjax.grad(
        lambda a: a.curvefit("t", lambda t, b, c: b * t + c).curvefit_coefficients[0]
    )
    centred = years - years.mean()
    np.testing.assert_allclose(gradient(data), centred / (centred @ centred), rtol=1e-5)


def test_a_gap_or_a_skipped_fit_sends_back_0_and_a_nan_that_is_kept_sends_nan():
    def loss(data, keep):
        params = fit(data).curvefit_coefficients
        return params.where(params.notnull() | keep, 0).sum(skipna=False)

    gradient = jax.jit(xjax.grad(loss))
    skipped, kept = (xjax.to_numpy(gradient(gappy(), keep)) for keep in (False, True))
    assert ((skipped == 0) == gappy().isnull()).all() and np.isfinite(skipped).all()
    assert kept.sel(site="b").isnull().all() and kept.drop_sel(site="b").notnull().all()


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: xjax.vmap(f, "site"),
        pytest.param(
            lambda f: lambda a: xjax.scan(lambda c, x: (c, f(x)), 0, a, dim="site")[1],
            marks=LONG,
        ),
        pytest.param(lambda f: jax.jit(xjax.traceable(f)), marks=LONG),
        pytest.param(lambda f: xjax.export(f, curves()), marks=LONG),
    ],
    ids=["vmap", "scan", "traceable", "export"],
)
def test_a_transform_gives_the_same(transform):
    assert_as_scipy(fit, gappy(), transform=transform)


@LONG
def test_new_labels_along_a_dynamic_dim_keep_their_digits_and_compile_nothing():
    def f(data):
        return data.curvefit("hour", lambda t, dose, tau: decay(t - t[0], dose, tau))

    jitted, traces = counting(f, xjax.jit, dynamic="hour")
    counts = []
    for start in (2459000.1, 2459777.7):
        data = curves().assign_coords(hour=HOURS * 1.1 + start)
        assert_same_fit(jitted(data), f(data))
        counts.append(len(traces))
    assert counts[0] == counts[1]


@LONG
@pytest.mark.parametrize("dim", ["site", "hour"])
@pytest.mark.parametrize("is_explicit", [False, True] if HAS_TYPED_MESHES else [False])
def test_the_data_may_be_cut_over_a_mesh(dim, is_explicit):
    kinds = {"axis_types": (jax.sharding.AxisType.Explicit,)} if is_explicit else {}
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")[:3]), ("p",), **kinds)
    data = gappy()[:, :24]
    assert_same_fit(jax.jit(lambda a: fit(a))(xjax.shard(data, mesh, {dim: "p"})), fit(data))


@LONG
@needs("dask")
def test_a_store_is_fitted_in_blocks():
    got = xjax.dask.map_blocks(fit, gappy().chunk(site=1)).compute()
    assert_same_fit(xjax.to_jax(got), fit(gappy()))


@LONG
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_it_is_lowered_for_accelerators_in_64_bits(platform):
    exported = jax.export.export(jax.jit(lambda a: fit(a)), platforms=[platform])(
        xjax.to_jax(curves())
    )
    assert "xf64>" in exported.mlir_module()


def test_an_export_that_cannot_have_64_bits_is_refused():
    with pytest.raises(UnsupportedError, match="one platform"):
        xjax.export(fit, curves(), platforms=["cpu", "cuda"])
    specs = jax.export.symbolic_args_specs((xjax.to_jax(curves().drop_vars("site")),), "n, _")
    with pytest.raises(UnsupportedError, match="fixed sizes"):
        jax.export.export(jax.jit(lambda a: fit(a)))(*specs)


@LONG
def test_the_form_for_accelerators_gives_the_same():
    with on_path("portable"):
        assert_as_scipy(fit, gappy())
