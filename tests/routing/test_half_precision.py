import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.routing.expressions import area
from tests.samples import series, weather

EXPRESSIONS = {
    "mean": lambda d: d.sst.mean("time"),
    "mean_keeping_nan": lambda d: d.sst.mean("lon", skipna=False),
    "mean_of_dataset": lambda d: d.mean("lon"),
    "std_and_sum": lambda d: d.sst.std("time") + d.sst.sum("time", min_count=2),
    "max_and_median": lambda d: d.sst.max("time") + d.sst.median("time"),
    "quantile": lambda d: d.quantile(0.5, "lon", numeric_only=True),
    "cumsum": lambda d: d.sst.cumsum("time"),
    "ufunc": lambda d: np.tanh(d.sst) * 2,
    "where": lambda d: d.sst.where(d.lat > 0).fillna(d.temp).where(d.lon > 0, 1.5),
    "clip": lambda d: d.sst.clip(-1, 1),
    "shift_pad_roll": lambda d: d.sst.shift(time=1).pad(lon=1).roll(lat=1),
    "concat": lambda d: xr.concat([d.sst, d.temp], "copy"),
    "merge": lambda d: xr.merge([d.sst[:4], d.temp[2:]], join="outer"),
    "to_dataarray": lambda d: d.to_dataarray(),
    "unstack": lambda d: d.sst.stack(z=["lat", "lon"])[..., 1:].unstack(),
    "weighted": lambda d: d.weighted(area(d)).mean("lat"),
    "weighted_traced": lambda d: d.sst.weighted(d.height).std("lon"),
    "corr": lambda d: xr.corr(d.sst, d.temp, "time"),
    "rolling": lambda d: d.sst.rolling(time=3, min_periods=1).mean(),
    "rolling_median": lambda d: d.sst.rolling(time=3, min_periods=1).median(),
    "coarsen": lambda d: d.sst.coarsen(time=3, boundary="pad").mean(),
    "groupby": lambda d: d.groupby("time.month").mean(),
    "interp": lambda d: d.interp(lon=[10.0, 100.0]),
    "interpolate_na": lambda d: d.sst.interpolate_na("lon"),
    "differentiate": lambda d: d.sst.differentiate("lat"),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["bfloat16", pytest.param("float16", marks=pytest.mark.thorough)])
@pytest.mark.parametrize("name", EXPRESSIONS)
@pytest.mark.sampled
def test_half_floats_keep_their_dtype_and_their_nans(name, dtype):
    data = xjax.to_jax(weather(), dtype)
    got = jax.jit(EXPRESSIONS[name])(data)
    assert {leaf.dtype for leaf in jax.tree.leaves(got)} == {jnp.dtype(dtype)}
    with xr.set_options(use_flox=False, use_numbagg=False):
        want = EXPRESSIONS[name](xjax.to_numpy(data.astype("float32")))
    xr.testing.assert_allclose(xjax.to_numpy(got.astype("float32")), want, rtol=0.03, atol=0.03)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_long_mean_neither_stalls_nor_overflows(dtype):
    assert float(xr.DataArray(jnp.full(5000, 300, dtype), dims="x").mean().data) == 300


def test_a_cast_to_float32_is_a_real_cast():
    assert series(dtype="bfloat16").astype("float32").data.dtype == np.float32


def test_in_place_arithmetic_keeps_the_dtype():
    array = series(dtype="bfloat16")
    array *= xr.DataArray([1.0, 2.0, 3.0], dims="x")
    assert array.dtype == jnp.bfloat16 and array.values.tolist() == [1, 4, 9]
    with pytest.raises(TypeError, match="in place"):
        whole = series(dtype="int32")
        whole += 0.5


def test_equal_bfloat16_arrays_with_nan_are_equal():
    left, right = (series([1, np.nan, 3], dtype="bfloat16") for _ in range(2))
    assert left.identical(right) and not left.equals(right + 1)


def test_a_haiku_bfloat16_loss_traces_and_has_the_right_gradient():
    field = xr.DataArray(np.full((2, 3, 4), 2.0), dims=("batch", "lat", "lon"))

    @hk.transform_with_state
    def loss(x):
        hk.set_state("calls", hk.get_state("calls", (), int, jnp.zeros) + 1)
        error = (x * hk.get_parameter("scale", (), init=jnp.ones).astype(x.dtype)) ** 2
        return error.mean([dim for dim in x.dims if dim != "batch"], skipna=False)

    x = xjax.to_jax(field, "bfloat16")
    params, state = loss.init(None, x)
    per_batch, _ = jax.jit(loss.apply)(params, state, None, x)
    assert (per_batch.dims, per_batch.dtype) == (("batch",), jnp.bfloat16)
    assert per_batch.values.tolist() == [4, 4]
    gradient = jax.jit(xjax.grad(lambda p: loss.apply(p, state, None, x)[0].mean()))(params)
    assert float(gradient["~"]["scale"]) == pytest.approx(8, rel=0.02)
