"""Each kernel on each of its paths, against xarray in float64 and finite differences."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from jax.experimental import jet

import xjax
from benchmarks import accelerator
from tests.kernels.paths import PATHS, on_path
from xjax._kernels import networks
from xjax._kernels.framework import dispatch

RNG = np.random.default_rng(0)
DIMS = ("time", "lat", "lon")


def labelled(values):
    groups = [2, 0, 0, 1, 2, 0, 1, 1, 0, 2, 0]
    return xr.DataArray(values, {"g": ("time", np.resize(groups, len(values)))}, DIMS)


def with_gaps(*shape):
    values = RNG.normal(size=shape).astype("float32")
    return np.where(RNG.random(shape) < 0.15, np.nan, values)


def weights(a, dim):
    return xr.DataArray(np.linspace(1, 2, a.sizes[dim], dtype="float32"), dims=dim)


def by_pandas(a, dim, method):
    """What xarray could do for NumPy data only with bottleneck or numbagg."""
    series = a.transpose(dim, ...)
    table = method(pd.DataFrame(series.values.reshape(len(series), -1)))
    return series.copy(data=table.to_numpy().reshape(series.shape)).transpose(*a.dims)


SOURCES = [
    *(f"a.{name}('time')" for name in "sum mean std max cumsum cumprod median".split()),
    "a.var(['time', 'lon'], ddof=1)",
    "a.min(['lat', 'lon'])",
    "a.cumsum('lon')",
    "a.quantile([0.3, 0.8], 'lon')",
    "a.quantile([0.1, 0.4, 0.8], 'time')",
    "a.isel(lat=slice(2)).coarsen(lat=2, lon=2).mean()",
    "a.weighted(weights(a, 'lat')).std(['lat', 'lon'])",
    *(f"a.groupby('g').{name}()" for name in "mean std max".split()),
    "a.rolling(time=7, min_periods=2).mean()",
    "a.rolling(time=5, center=True, min_periods=1).max()",
    "a.rolling(time=4, center=True, min_periods=2).std()",
    "a.rolling(time=3, min_periods=2).std()",
    "xr.corr(a, a.shift(time=1), 'time')",
    "xr.corr(a.isel(lat=0), a.roll(lon=1).T, ['time', 'lon'])",
    "a.assign_coords(time=np.arange(len(a))).differentiate('time')",
    "a.assign_coords(time=np.arange(len(a)) ** 2).differentiate('time', edge_order=2)",
    "a.assign_coords(time=np.arange(len(a)) ** 2).interpolate_na('time')",
    "a.interpolate_na('lon', fill_value='extrapolate')",
    "a.median('lon')",
    "a.rolling(lon=2, min_periods=1).prod()",
    "a.rolling(time=11, min_periods=1).sum()",
    "a.rolling(lat=2, lon=3, center=True, min_periods=1).min()",
    "a.rolling(time=2, lon=2, min_periods=2).var(ddof=1)",
]
AS_PANDAS = {
    "a.ffill('time', limit=1)": ("time", lambda x: x.ffill(limit=1)),
    "a.bfill('lon')": ("lon", lambda x: x.bfill()),
    "a.rolling_exp(lat=2).mean()": ("lat", lambda x: x.ewm(span=2).mean()),
    "a.rolling_exp(time=4).std()": ("time", lambda x: x.ewm(span=4).std()),
    "a.fillna(0) * a.rank('time').fillna(0)": ("time", lambda x: (x * x.rank()).fillna(0)),
}
EXPRESSIONS = [*SOURCES, *AS_PANDAS]


def evaluate(source, values):
    a = labelled(values)
    if isinstance(values, np.ndarray) and source in AS_PANDAS:
        return by_pandas(a, *AS_PANDAS[source]).data
    with xr.set_options(use_bottleneck=False, use_numbagg=False, use_flox=False):
        return eval(source, {"a": a, "weights": weights, "np": np, "xr": xr}).data


def cost(source, values):
    result = evaluate(source, values)
    xp = np if isinstance(values, np.ndarray) else jnp
    return xp.sin(xp.where(xp.isnan(result), 0, result)).sum()


VALUES, DIRECTION = with_gaps(11, 3, 4), RNG.normal(size=(11, 3, 4)).astype("float32")


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
class TestOnEachPath:
    """A class, so that its tests share one change of path, and leave none behind."""

    @pytest.fixture(scope="class", params=["large", "portable"], autouse=True)
    @classmethod
    def path(cls, request):
        with on_path(request.param):
            yield

    @pytest.mark.parametrize("source", EXPRESSIONS)
    def test_values_under_vmap(self, source):
        batch = np.stack([VALUES, VALUES[::-1] * 2], axis=1)
        got = jax.jit(jax.vmap(functools.partial(evaluate, source), in_axes=1))(batch)
        want = [evaluate(source, batch[:, i].astype(float)) for i in range(2)]
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6)

    @pytest.mark.parametrize("source", EXPRESSIONS)
    def test_first_and_second_derivatives(self, source):
        f = functools.partial(cost, source)

        @jax.jit
        def derivatives(values):
            def slope(x):
                return jnp.vdot(jax.grad(f)(x), DIRECTION)

            backward, curvature = jax.jvp(slope, [values], [DIRECTION])
            return jax.jvp(f, [values], [DIRECTION])[1], backward, curvature

        low, middle, high = (f(VALUES + k * 1e-4 * DIRECTION.astype(float)) for k in (-1, 0, 1))
        slope, curvature = (high - low) / 2e-4, (high - 2 * middle + low) / 1e-8
        np.testing.assert_allclose(derivatives(VALUES), [slope, slope, curvature], 2e-3, 2e-3)


@pytest.mark.parametrize("source", ["a.rolling(time=3, min_periods=1).std()", "a.bfill('lon')"])
def test_a_gradient_can_be_differentiated_backwards_too(source):
    f = functools.partial(cost, source)
    got = jax.jit(jax.grad(lambda x: jnp.vdot(jax.grad(f)(x), DIRECTION)))(VALUES)
    low, middle, high = (f(VALUES + k * 1e-4 * DIRECTION.astype(float)) for k in (-1, 0, 1))
    assert np.vdot(got, DIRECTION) == pytest.approx((high - 2 * middle + low) / 1e-8, rel=2e-3)


def test_cells_that_tie_share_the_derivative_of_a_moving_maximum_in_both_modes():
    def f(x):
        return xr.DataArray(x, dims="t").rolling(t=9, min_periods=1).max().data[-1]

    rain = jnp.array([5.0, 0, 2, 0, 2, np.nan, 2, 0, 0, 1, 0])
    want = np.array([0, 0, 1, 0, 1, 0, 1, 0, 0, 0, 0]) / 3
    for derive in jax.jacfwd, jax.jacrev:
        np.testing.assert_allclose(derive(f)(rain), want)


# Large enough for the real limits, with lengths that no tile or slab divides.
BIG = with_gaps(367, 13, 59)
ON_BIG = [
    "a.std('time')",
    "a.argmax('lon')",
    "a.median('time')",
    "a.quantile([0.1, 0.5, 0.9], 'time')",
    "a.interpolate_na('time')",
    "xr.corr(a, a.shift(time=1), 'time')",
    "a.cumsum('lon')",
    "a.groupby('g').mean()",
    "a.rolling(time=29, center=True, min_periods=1).mean()",
    "a.rolling(lon=50, center=True, min_periods=1).max()",
    "a.rolling_exp(time=4).std()",
    "a.fillna(0) * a.rank('time').fillna(0)",
]


@pytest.mark.parametrize("source", ON_BIG)
@pytest.mark.sampled
def test_a_large_array_gives_numpys_answer(source):
    assert BIG.size > dispatch.LARGE
    got = jax.jit(functools.partial(evaluate, source))(BIG)
    np.testing.assert_allclose(got, evaluate(source, BIG.astype(float)), rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("length", [2, 3, 17, 64, 65, 200])
def test_a_network_sorts_series_of_any_length(length):
    keys = RNG.integers(-20, 20, (length, 70), "int32")
    np.testing.assert_array_equal(jax.jit(networks.sorted_rows)(keys), np.sort(keys, 0))


def test_long_runs_of_ties_share_their_rank():
    rain = np.maximum(BIG[:150].round(), 0)
    want = by_pandas(labelled(rain), "time", pd.DataFrame.rank)
    np.testing.assert_array_equal(xjax.to_jax(labelled(rain)).rank("time"), want)


@pytest.mark.parametrize("level", [0.1, 101325.3, 3e30])
def test_a_short_window_of_equal_values_has_no_variance_and_one_step_is_seen(level):
    values = np.full(70, level, "float32")
    values[3], values[-1] = np.nan, np.nextafter(values[0], np.float32(0))
    got = xr.DataArray(jnp.asarray(values), dims="t").rolling(t=31, min_periods=1).std().values
    assert not got[:-1].any()
    assert level > 1e19 or got[-1] == pytest.approx(values[-31:].astype(float).std(), rel=1e-6)


@pytest.mark.parametrize("name", ["sum", "mean", "std", "cumsum"])
def test_a_long_axis_costs_float32_no_accuracy(name):
    values = (101325 + 50 * with_gaps(400_003, 2)).astype("float32")
    got = getattr(xr.DataArray(jnp.asarray(values), dims=("t", "x")), name)("t")
    np.testing.assert_allclose(got, getattr(np, f"nan{name}")(values.astype(float), 0), rtol=1e-6)


@pytest.mark.long
@pytest.mark.parametrize("path", PATHS)
def test_an_exponential_mean_outlasts_a_long_gap(path):
    series = xr.DataArray(jnp.array([3, 6, *[np.nan] * 2000, 1], "float32"), dims="t")
    with on_path(path):
        got = series.rolling_exp(t=0.5, window_type="alpha").mean()
    np.testing.assert_allclose(got[[1, -2, -1]], [5, 5, 1])


@pytest.mark.parametrize("source", [x for x in ON_BIG if "time" in x or "'g'" in x])
@pytest.mark.long
def test_data_sharded_along_another_dim_is_not_gathered(source):
    values = BIG[:, :, :56]
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:2]), ["x"])
    sharded = xjax.shard(labelled(values), mesh, {"lon": "x"}).data
    compiled = jax.jit(functools.partial(evaluate, source)).lower(sharded).compile()
    assert "all-gather" not in compiled.as_text()
    want = evaluate(source, values.astype(float))
    np.testing.assert_allclose(compiled(sharded), want, rtol=2e-5, atol=2e-5)


def test_a_kernel_and_its_gradient_run_in_shard_map():
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:2]), ["x"])

    def smooth(a):
        return a.ffill("time").rolling(time=3, min_periods=1).std().rolling_exp(time=2).mean()

    def gradient(f):
        return jax.jit(jax.grad(lambda a: f(a).sum().data))(xjax.to_jax(labelled(VALUES)))

    got = gradient(xjax.shard_map(smooth, mesh, {"lon": "x"}))
    np.testing.assert_allclose(got, gradient(smooth), rtol=1e-4, atol=1e-5)


def lowered(source, length, platform, derive=lambda f: f):
    values = jax.ShapeDtypeStruct((length, 8, 8), "float32")
    f = jax.jit(derive(functools.partial(cost, source)))
    return jax.export.export(f, platforms=[platform])(values).mlir_module()


ALONG_TIME = [
    *(f"a.{name}('time')" for name in "std cumsum cumprod median ffill".split()),
    "a.rolling(time=5000).mean()",
    "a.rolling(time=10000, min_periods=1).max()",
    "a.rolling_exp(time=9).mean()",
]


@pytest.mark.parametrize("source", ALONG_TIME)
@pytest.mark.long
def test_an_accelerator_gets_no_loop_along_the_axis(source):
    assert "stablehlo.while" not in lowered(source, 10_000, "cuda", jax.value_and_grad)
    assert "stablehlo.while" not in lowered(source, 10_000, "tpu")


@pytest.mark.parametrize("source", ALONG_TIME)
@pytest.mark.long
def test_a_cpu_program_does_not_grow_with_the_axis(source):
    short, long = (
        len(re.findall(r"stablehlo\.", lowered(source, n, "cpu"))) for n in (20_011, 500_003)
    )
    assert long < 1.5 * short


def test_taylor_mode_goes_through_a_kernel():
    def f(x):
        return (xr.DataArray(x, dims="t").cumsum("t") ** 2).mean().data

    value, (slope, curvature) = jet.jet(f, [jnp.ones(2)], [[jnp.ones(2), jnp.zeros(2)]])
    np.testing.assert_allclose([value, slope, curvature], [2.5, 5, 5], rtol=1e-5)


@pytest.mark.parametrize(
    "operation",
    [
        lambda a: a.var(),
        lambda a: a.var(skipna=False),
        lambda a: a.groupby("side").mean(),
        lambda a: a.groupby("side").var(),
        lambda a: a.weighted(a.t).mean(),
        lambda a: a.weighted(a.t).var(),
        lambda a: a.differentiate("t"),
        lambda a: a.coarsen(t=2).mean(),
        lambda a: xr.cov(a, a**2),
    ],
)
@pytest.mark.sampled
def test_taylor_mode_gives_the_differences_of_a_polynomial(operation):
    coords = {"t": [1.0, 2, 4, 5], "side": ("t", [0, 0, 1, 1])}
    point, direction = np.array([1.0, 3, 2, 7]), np.array([1.0, -1, 2, 0.5])

    def f(x):
        return operation(xr.DataArray(x, coords, "t")).sum().data

    series = [[jnp.asarray(direction), jnp.zeros(4)]]
    value, (_, curvature) = jet.jet(f, [jnp.asarray(point)], series)
    before, at, after = (f(point + step * direction) for step in (-1, 0, 1))
    np.testing.assert_allclose([value, curvature], [at, before - 2 * at + after], 1e-4, 1e-4)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_derivatives_of_a_half_extreme_that_keeps_nan_are_halves(dtype):
    values = jax.numpy.array([1, 3, 2], dtype)

    def greatest(x):
        return xr.DataArray(x, dims="x").max(skipna=False).data

    tangent, slope = jax.jvp(greatest, [values], [2 * values])[1], jax.grad(greatest)(values)
    assert tangent.dtype == slope.dtype == dtype
    assert (float(tangent), slope.tolist()) == (6, [0, 1, 0])


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_check_for_accelerators_passes_and_can_fail(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["accelerator", "ffill", "--lons", "2"])
    assert accelerator.main() == 0

    def with_a_wrong_gradient(a):
        return a.copy(data=a.data + (a.data - jax.lax.stop_gradient(a.data)) / 5)

    monkeypatch.setitem(accelerator.REFERENCES, "wrong", lambda a: a)
    assert not accelerator.check({"wrong": with_a_wrong_gradient})
    assert capsys.readouterr().out.count("WRONG") == 2
