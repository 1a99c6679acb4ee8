"""The gradient of a half float is added up in float32, however many cells send one back."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import xjax

MANY = 20_000
FIRST = np.zeros(MANY, int)


def wide(a):
    return xr.DataArray(jnp.ones((MANY, 2), a.dtype), dims=("y", "z"))


def filled(a):
    result = wide(a).transpose()
    result[0] = a[0].drop_vars("x")
    return result[0]


# Each uses the first cell of two, MANY times.
REPEATING = {
    "isel": lambda a: a.isel(x=FIRST),
    "traced_isel": lambda a: a.isel(x=jnp.asarray(FIRST) * (a.data[0] > 0)),
    "reindex": lambda a: a.reindex(x=np.linspace(-1, 0, MANY), method="bfill"),
    "ffill": lambda a: a[:1].pad(x=(0, MANY - 1)).ffill("x"),
    "pad": lambda a: a[:1].pad(x=(0, MANY - 1), mode="edge"),
    "expand_dims": lambda a: a[0].expand_dims(y=MANY),
    "bias": lambda a: (a.rename(x="z") + wide(a)).transpose("z", ...)[0],
    "scale": lambda a: a[0] * wide(a)[:, 0],
    "where": lambda a: wide(a)[:, 0].where(False, a[0]),
    "clip": lambda a: (2 * wide(a)[:, 0]).clip(max=a[0]),
    "assignment": filled,
    "repeat": lambda a: xr.DataArray(np.repeat(a.data[:1], MANY)),
    "tile": lambda a: xr.DataArray(np.tile(a.data[:1], MANY)),
    "raw_indexing": lambda a: xr.DataArray(a.data[FIRST]),
}


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("name", REPEATING)
@pytest.mark.sampled
def test_a_cell_that_is_used_many_times_gets_all_its_gradient(name, dtype):
    f = xjax.traceable(REPEATING[name])
    array = xr.DataArray(jnp.ones(2, dtype), {"x": [0, 1]})
    assert jax.eval_shape(f, array).dtype == dtype
    gradient = jax.jit(xjax.grad(lambda a: f(a).astype("f4").sum()))(array)
    np.testing.assert_allclose(np.asarray(gradient.data, "f8"), [MANY, 0], rtol=0.01)


TIED = {
    "min": lambda a: a.min(),
    "max_keeping_nan": lambda a: (-a).max(skipna=False),
    "median": lambda a: a.stack(z=[...], create_index=False).median("z"),
    "coarsen": lambda a: a.coarsen(dict(a.sizes)).min(),
}


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("rows", [300, 513])
@pytest.mark.parametrize("name", TIED)
@pytest.mark.sampled
def test_many_cells_that_tie_share_one_gradient(name, rows, dtype):
    rain = np.maximum(np.random.default_rng(0).normal(size=(rows, 512)) - 0.3, 0)
    array = xr.DataArray(jnp.asarray(rain, dtype))
    gradient = jax.jit(xjax.grad(lambda a: TIED[name](a).astype("f4").sum()))(array)
    assert abs(np.asarray(gradient.data, "f8").sum()) == pytest.approx(1, rel=0.02)


def test_the_padding_of_a_short_group_takes_no_share_of_a_tie():
    array = xr.DataArray(jnp.zeros(6), {"g": ("x", [0, 0, 0, 0, 1, 1])}, "x")
    gradient = xjax.grad(lambda a: a.groupby("g").max().sum())(array)
    np.testing.assert_allclose(gradient, [0.25] * 4 + [0.5] * 2)
