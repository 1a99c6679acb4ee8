"""Problems with known answers, from easy to ill-conditioned, in float32 and beside SciPy."""

import numpy as np
import pytest
import xarray as xr

import xjax
from tests.fitting.curves import assert_same_fit
from xjax._fitting import kernel
from xjax._jax.releases import with_x64

pytestmark = pytest.mark.filterwarnings("ignore")
T, YEARS = np.linspace(0, 6, 40), 2000 + np.arange(120) / 12


def decay(t, a, tau, c):
    return a * np.exp(-t / tau) + c


def bell(t, a, centre, width):
    return a * np.exp(-(((t - centre) / width) ** 2))


def seasons(t, c, trend, a, phase):
    return c + trend * t + a * np.cos(2 * np.pi * t - phase)


# The function, the coord, the true parameters, the first guess, and the size of the noise.
QUICK = {
    "years": (seasons, YEARS, [250, 0.02, 2, 0.7], [1, 1, 1, 1], 0.3),
    "badly scaled": (decay, T * 1e-6, [3e9, 2e-6, 5e8], [1e9, 1e-6, 0], 3e7),
}
OTHERS = {
    "easy": (decay, T, [3, 2, 0.5], [1, 1, 1], 0.05),
    "tiny": (decay, T, [3e-12, 2, 5e-13], [1, 1, 1], 5e-14),
    "huge": (lambda t, a, b: a + b * t, T, [3e13, 2e12], [1, 1], 1e11),
    "julian days": (bell, T + 2459000, [3, 2459003.25, 0.9], [1, 2459003, 1], 0.05),
    "unix seconds": (lambda t, a, b: a + b * t, T * 600 + 1.7e9, [-1.7e6, 1e-3], [1, 1], 0.1),
    "kink": (lambda t, a, b, k: a + b * np.maximum(t - k, 0), T, [1, 2, 3.3], [1, 1, 1], 0.3),
    "root at 0": (lambda t, a, k, h: a / (1 + (k / t) ** h), T, [2, 1.5, 0.7], [1, 1, 1], 0.02),
    "two decays": (
        lambda t, a, b, c, d: a * np.exp(-b * t) + c * np.exp(-d * t),
        *(T, [2, 3, 1, 0.4], [1, 2, 1, 0.2], 0.01),
    ),
    # The models of Meyer, Bennett, and Kowalik and Osborne, which NIST rates as difficult.
    "Meyer": (
        lambda t, a, b, c: a * np.exp(b / (t + c)),
        *(np.arange(50.0, 126, 5), [0.0056, 6180, 345], [0.02, 4000, 250], 2),
    ),
    "Bennett": (
        lambda t, a, b, c: a * (b + t) ** (-1 / c),
        *(np.linspace(7.4, 12.3, 150), [-2520, 46.7, 0.93], [-2000, 50, 0.8], 0.002),
    ),
    "Kowalik": (
        lambda t, a, b, c, d: a * (t * t + t * b) / (t * t + t * c + d),
        *(4 / np.arange(1, 12) ** 1.7, [0.19, 0.19, 0.12, 0.14], [0.25, 0.39, 0.41, 0.39], 0.002),
    ),
}


@pytest.mark.parametrize(
    "name", [*QUICK, *(pytest.param(x, marks=pytest.mark.long) for x in OTHERS)]
)
def test_the_answer_is_the_known_one_and_scipys(name):
    function, t, true, first, noise = (QUICK | OTHERS)[name]
    # The first series has no noise.
    errors = np.random.default_rng(0).normal(0, noise, (20, len(t))) * (np.arange(20) > 0)[:, None]
    data = xr.DataArray((function(t, *true) + errors).astype("float32"), {"t": t}, ("series", "t"))

    def fit(data, start):
        names = list("pqrs"[: len(true)])
        options = {"p0": dict(zip(names, start, strict=True)), "kwargs": {"maxfev": 10_000}}
        fitted = xjax.to_numpy(data.curvefit("t", function, param_names=names, **options))
        spread = np.diagonal(fitted.curvefit_covariance, 0, 1, 2) ** 0.5
        return fitted.curvefit_coefficients.values.astype(float), spread

    # SciPy starts from the truth, since it does not reach all of these from the first guess.
    (got, got_spread), (want, spread) = fit(xjax.to_jax(data), first), fit(data, true)
    rounding = 1e-7 * np.abs(true)
    assert (abs(got[0] - true) <= 0.01 * np.median(spread, 0) + rounding).all()
    # At a kink either may stop at the next point, and at Julian days SciPy's slopes are rough.
    share = 0.5 if name in ("kink", "julian days") else 0.01
    assert (abs(got - want)[1:] <= share * spread[1:] + rounding).all()
    np.testing.assert_allclose(got_spread[1:], spread[1:], rtol=share)


def test_dates_count_as_nanoseconds_as_in_xarray():
    days = xr.date_range("2020", periods=30, freq="7D").values.astype("datetime64[ns]")
    data = xr.DataArray(np.arange(30, dtype="float32") + np.sin(np.arange(30)), {"time": days})

    def fit(data):
        return data.curvefit("time", lambda t, a, b: a + b * (t - 1.58e18) / 1e15)

    assert_same_fit(fit(xjax.to_jax(data)), fit(data))


@pytest.mark.long
def test_with_64_bits_a_linear_fit_is_that_of_the_closed_form():
    values = np.random.default_rng(0).normal(size=len(YEARS))
    with with_x64(True):
        data = xjax.to_jax(xr.DataArray(values, {"t": YEARS}))
        got = data.curvefit("t", lambda t, a, b: a * t + b)
    want, covariance = np.polyfit(YEARS, values, 1, cov=True)
    np.testing.assert_allclose(got.curvefit_coefficients, want, rtol=1e-9)
    np.testing.assert_allclose(got.curvefit_covariance, covariance, rtol=1e-9)


@pytest.mark.long
def test_parameters_that_cannot_be_told_apart_have_an_infinite_covariance():
    data = xjax.to_jax(xr.DataArray(3 * T + np.sin(9 * T), {"t": T}))
    got = data.curvefit("t", lambda t, a, b: (a + b) * t)
    assert float(got.curvefit_coefficients.sum()) == pytest.approx(data.values @ T / (T @ T))
    assert np.isinf(got.curvefit_covariance).all()


def test_series_that_wait_for_a_lane_or_a_tile_get_their_own_fits(monkeypatch):
    monkeypatch.setattr(kernel, "LANE_CELLS", 1)
    # Only the gradient is tiled, and it runs this same fit on each tile.
    monkeypatch.setattr(kernel.CurveFit, "needs_scratch", True)
    monkeypatch.setattr(kernel.CurveFit, "fewest_series", 30)
    monkeypatch.setattr("xjax._kernels.framework.dispatch.LARGE", 1)
    monkeypatch.setattr("xjax._kernels.framework.tiles.TILE_CELLS", 1)
    rng = np.random.default_rng(0)
    values = decay(T, *rng.uniform(1, 3, (3, 71, 1))) + rng.normal(0, 0.03, (71, 40))
    values[rng.random(values.shape) < 0.2] = values[5:30:2] = np.nan
    data = xr.DataArray(values.astype("float32"), {"t": T}, ("series", "t"))
    assert_same_fit(xjax.to_jax(data).curvefit("t", decay), data.curvefit("t", decay))
