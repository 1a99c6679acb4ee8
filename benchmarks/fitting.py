"""`curvefit` of many series, against xarray's own, which runs SciPy on one after another."""

from collections.abc import Iterator

import jax
import numpy as np
import scipy.optimize  # noqa: F401  (or whichever side came first would wait for it)
import xarray as xr

import xjax
from benchmarks.timing import Row, clock, compare

HOURS = np.linspace(0, 6, 60)


def decay(t: np.ndarray, dose: float, tau: float, floor: float) -> np.ndarray:
    return dose * np.exp(-t / tau) + floor


def curves(count: int) -> xr.DataArray:
    rng = np.random.default_rng(0)
    params = (rng.uniform(*span, (count, 1)) for span in ((2, 5), (0.8, 2.5), (0, 1)))
    values = decay(HOURS, *params) + rng.normal(0, 0.03, (count, HOURS.size))
    return xr.DataArray(values.astype("float32"), {"hour": HOURS}, ("series", "hour"))


def fit(data: xr.DataArray) -> xr.Dataset:
    return data.curvefit("hour", decay, errors="ignore")


def run() -> Iterator[Row]:
    host, jitted = curves(10_000), jax.jit(fit)
    data, more = xjax.to_jax(host), xjax.to_jax(curves(100_000))
    with np.errstate(all="ignore"):
        first, scipy = clock(lambda: jitted(data)), clock(lambda: fit(host))
        yield Row("curvefit of 10,000 series, with its compile", first, scipy, first / scipy, 1)
        yield compare("A later call", lambda: jitted(data), lambda: fit(host), 0.1, rounds=3)

    def scratch(x: xr.DataArray) -> float:
        return jitted.lower(x).compile().memory_analysis().temp_size_in_bytes / x.nbytes

    note = f"scratch {scratch(more):.1f} times the input, and {scratch(data):.1f} for the fewer"
    pair = (lambda: jitted(more)), (lambda: jitted(data))
    yield compare("Ten times the series", *pair, 12, rounds=5, note=note)

    # Now and then a fit to pure noise uses up all its steps. This is one for which SciPy's does.
    noise = host[:400].copy(data=np.random.default_rng(0).normal(size=(400, HOURS.size)))
    with np.errstate(all="ignore"):
        has_failed = fit(noise).curvefit_coefficients.isnull().any("param")
    hopeless = host.copy()
    hopeless[::100] = noise[has_failed][0]
    hopeless = xjax.to_jax(hopeless)
    failed = int(jitted(hopeless).curvefit_coefficients.isnull().any("param").sum())
    pair = (lambda: jitted(hopeless)), (lambda: jitted(data))
    yield compare("One series in 100 never converges", *pair, 3, rounds=7, note=f"{failed} are NaN")

    gradient = jax.jit(xjax.grad(lambda x: fit(x).curvefit_coefficients.sum()))
    yield compare("Its gradient", lambda: gradient(data), lambda: jitted(data), rounds=7)
