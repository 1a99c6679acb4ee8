"""Running a short NumPy-style program on NumPy data and inside `traceable`, and comparing."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
import xarray as xr

import xjax
from tests.samples import assert_same

_rng = np.random.default_rng(0)
A, B = (
    xr.DataArray(_rng.normal(size=(3, 4)), {"x": [10, 20, 30], "y": np.arange(4.0)}, name=name)
    for name in "ab"
)
A.attrs["units"] = "m"


def as_function(source):
    """Statements on the DataArrays `a` and `b` and their values `x` and `y`; then the result."""
    *statements, result = source.split("; ")

    def f(a, b):
        names = {"np": np, "xr": xr, "jax": jax, "jnp": jnp, "special": scipy.special}
        names |= {"xjax": xjax, "a": a, "b": b, "x": a.values, "y": b.data}
        exec("\n".join(statements), names)
        return eval(result, names)

    return f


def on_numpy(f, shift=0.0):
    # With flox, xarray 2026.7 keeps a coord that its own groupby drops.
    with np.errstate(all="ignore"), xr.set_options(use_flox=False):
        return f(A.copy(data=A.values + shift), B.copy(data=B.values - shift))


def assert_equal_results(got, want):
    items, wanted = (jax.tree.leaves(x, lambda v: hasattr(v, "dims")) for x in (got, want))
    for mine, theirs in zip(items, wanted, strict=True):
        assert hasattr(mine, "dims") == hasattr(theirs, "dims")
        assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(mine))
        if hasattr(theirs, "dims"):
            assert_same(mine, theirs, rtol=1e-4, atol=1e-5)
        else:
            assert mine.shape == np.shape(theirs)
            assert mine.dtype.kind == np.asarray(theirs).dtype.kind
            np.testing.assert_allclose(mine, theirs, rtol=1e-4, atol=1e-5)


def total(result, xp):
    floats = [x for x in map(xp.asarray, jax.tree.leaves(result)) if x.dtype.kind == "f"]
    weighted = (x.ravel() * np.cos(np.arange(x.size)) for x in floats)
    return sum((xp.where(xp.isnan(x), 0, x).sum() for x in weighted), 0.0)


def assert_agrees(source):
    """Eagerly and under jit it gives NumPy's result, and its gradient is a finite difference."""
    f = as_function(source)
    wrapped, want = xjax.traceable(f), on_numpy(f)
    assert_equal_results(wrapped(*xjax.to_jax((A, B))), want)

    def summed(a, b):
        result = wrapped(a, b)
        return total(result, jnp), result

    (along_a, along_b), got = jax.jit(jax.grad(summed, (0, 1), has_aux=True))(A, B)
    assert_equal_results(got, want)
    step = np.sin(np.arange(12.0)).reshape(3, 4)
    ahead, behind = (total(on_numpy(f, size * step), np) for size in (1e-6, -1e-6))
    slope = ((along_a.values - along_b.values) * step).sum()
    np.testing.assert_allclose(slope, (ahead - behind) / 2e-6, rtol=1e-3, atol=1e-3)
