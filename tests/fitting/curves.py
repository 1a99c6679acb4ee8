"""Series to fit, and the comparison with xarray's own `curvefit`, which runs SciPy in float64."""

import jax
import numpy as np
import xarray as xr

import xjax
from tests.samples import assert_same

HOURS = np.linspace(0, 6, 25)
TRUE = xr.Dataset(
    {"dose": ("site", [2.0, 5.0, 3.0]), "tau": ("site", [0.8, 1.5, 2.5])}, {"site": list("abc")}
)


def decay(t, dose, tau):
    return dose * np.exp(-t / tau)


def curves(seed=0):
    clean = decay(xr.DataArray(HOURS, {"hour": HOURS}), TRUE.dose, TRUE.tau)
    noisy = clean + np.random.default_rng(seed).normal(0, 0.05, clean.shape)
    return noisy.astype("float32").rename("level").assign_attrs(units="mg")


def gappy(seed=0):
    """With a gap at the start, gaps within, and an empty series."""
    data = curves(seed)
    return data.where((data.hour % 1 != 0.5) & (data.site != "b") & (data < 2.9))


def fit(data, **options):
    return data.curvefit("hour", decay, **options)


def assert_same_fit(got, want):
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(got))
    assert_same(got, want, rtol=5e-4, atol=1e-7)


def assert_as_scipy(f, *args, transform=jax.jit):
    assert_same_fit(transform(lambda *x: f(*x))(*map(xjax.to_jax, args)), f(*args))
