"""Operations along a cut dim give NumPy's values, and the derivatives of one device."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.samples import assert_same, needs
from tests.sharding.meshes import needs_typed_meshes, on_mesh


def field(size):
    rng = np.random.default_rng(size)
    values = rng.integers(-8, 8, (size, 6)) / 4  # with ties
    values[rng.random(values.shape) < 0.2] = values[size // 4 : size // 2 + 1, 1] = np.nan
    coords = {"t": np.cumsum(rng.uniform(1, 2, size)), "x": np.arange(6)}
    groups = {"few": np.arange(size) // 2 % 3, "many": np.arange(size) // 2}
    return xr.DataArray(values, coords).assign_coords({k: ("t", v) for k, v in groups.items()})


# One of each form.
FORMS = [
    "a.rolling(t=4, center=True, min_periods=1).mean()",
    "a.bfill('t', limit=7)",
    "a.groupby('few').mean()",
    "a.groupby('many').max()",
    "xr.concat([a[5:], a[:1], a[::-3]], 't').isel(t=np.arange(20) * 7 % 17)",
    "a.quantile([0.3, 0.8], 't')",
]
MORE = [
    "a.rolling(t=9, x=2, min_periods=2).std()",
    "a.rolling(t=20, min_periods=1).max()",
    "a.rolling(t=3).construct('w')",
    *(f"a.{name}('t')" for name in "cumsum cumprod ffill interpolate_na differentiate".split()),
    *(f"a.groupby('few').{name}()" for name in "sum count min median first prod".split()),
    "a.groupby('few').std(ddof=1)",
    "a.groupby('few').sum(min_count=6)",
    "a.groupby('few').max(skipna=False)",
    "a.groupby('few').var(..., skipna=False).fillna(a.groupby('few').mean(...))",
    "a.groupby('few').quantile([0.2, 0.5])",
    "a.groupby('few') - a.groupby('few').mean()",
    "(a > 1).groupby('few').any() * a[0] + (a > -2).groupby('few').all()",
    "a.groupby('many').mean(...)",
    "a.pad(t=(3, 9), mode='wrap').pad(x=1, mode='reflect')",
    "a.isel(t=[17, 2, 2])",
    "a.isel(t=np.arange(200) % 9)",
    "a.interp(t=np.linspace(0, 40, 31))",
    "a.median()",
    "a.fillna(0).interp(t=np.linspace(2, 30, 31), method='cubic')",
    "a.weighted(a.t).quantile([0.3, 0.6], dim='t')",
    "a.reindex(t=[*a.t.values[::-1], -1])",
    "xjax.losses.crps(a.fillna(a.t / 9), a[0].fillna(0) + 0.1, member_dim='t').total",
    "xjax.losses.crps(a, a[0].fillna(0) + 0.1, member_dim='t', skip_missing_members=True).total",
    "xjax.losses.energy(a.fillna(a.t / 9), a[0].fillna(0) + 0.1, member_dim='t').total",
]
LAYOUTS = {
    "even": ("automatic", 24, {"m": 4}, {"t": "m"}),
    "uneven": ("automatic", 21, {"m": 8}, {"t": "m"}),
    "both dims": ("automatic", 23, {"n": 4, "m": 2}, {"t": "m", "x": "n"}),
    "two axes": ("automatic", 24, {"m": 2, "n": 3}, {"t": ("n", "m")}),
    "explicit": ("explicit", 24, {"m": 4, "n": 2}, {"t": "m", "x": "n"}),
}


def evaluate(source, a):
    return eval(source, {"a": a, "np": np, "xr": xr, "xjax": xjax})


def with_gradient(f, a):
    def total(a):
        result = f(a)
        known = jnp.where(jnp.isnan(result.data), 0, result.data)
        return (known * np.cos(np.arange(known.size)).reshape(known.shape)).sum(), result

    slope, result = jax.grad(total, has_aux=True)(a)
    return result, slope


@functools.cache
def on_one_device(source, size):
    return jax.jit(functools.partial(with_gradient, functools.partial(evaluate, source)))(
        field(size)
    )[1]


def check(source, layout):
    kind, size, sizes, cuts = LAYOUTS[layout]
    data = field(size)
    with xr.set_options(use_bottleneck="fill" in source, use_numbagg=False, use_flox=False):
        want = xjax.to_numpy(evaluate(source, data))
    slope = xjax.to_numpy(on_one_device(source, size))
    with on_mesh(kind, **sizes) as mesh:
        got = jax.jit(
            functools.partial(with_gradient, lambda a: evaluate(source, xjax.shard(a, mesh, cuts)))
        )(data)
        assert_same(got[0], want, atol=1e-5)
        assert_same(got[1], slope, rtol=1e-4, atol=1e-5)


@needs("bottleneck")
@pytest.mark.parametrize("source", FORMS)
@pytest.mark.sampled
def test_each_form_on_blocks_that_are_padded(source):
    check(source, "uneven")


@needs("bottleneck")
@needs_typed_meshes
@pytest.mark.long
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("source", FORMS + MORE)
def test_each_operation_on_each_layout(source, layout):
    check(source, layout)


@pytest.mark.parametrize("name", ["sum", "max", "argmin"])
@pytest.mark.thorough
def test_large_reductions_ignore_the_padding(name):
    data = xr.DataArray(np.random.default_rng(0).uniform(-2, -1, (1001, 300)), dims=("t", "x"))
    data = data.astype("float32").where(data.t > 400 - data.x)
    with on_mesh("automatic", m=8) as mesh:
        got = jax.jit(lambda a: getattr(xjax.shard(a, mesh, {"t": "m"}), name)("t"))(data)
    assert_same(got, getattr(data, name)("t"), rtol=1e-4)


@pytest.mark.thorough
def test_other_transforms_go_through_the_forms():
    def f(a):
        return (a.rolling(t=2, min_periods=1).sum().groupby("few").mean() ** 3).sum()

    def derived(a):
        return xjax.vmap(lambda x: xjax.jvp(xjax.grad(f), (x,), (x,))[1], "x")(a)

    data = field(24).fillna(0)
    with on_mesh("automatic", m=4) as mesh:
        assert_same(
            jax.jit(derived)(xjax.shard(data, mesh, {"t": "m"})), jax.jit(derived)(data), atol=1e-4
        )


def test_without_jit_too():
    with on_mesh("automatic", m=4) as mesh:
        got = xjax.shard(field(24), mesh, {"t": "m"}).isel(t=np.arange(24) * 5 % 24).cumsum("t")
    assert_same(got, field(24).isel(t=np.arange(24) * 5 % 24).cumsum("t"))


@pytest.mark.parametrize(
    "source", ["a.max('t', skipna=False)", "a.pad(t=1, mode='minimum')", "a.reduce(np.ptp, 't')"]
)
def test_an_extreme_keeps_a_nan_from_any_device(source):
    data = xr.DataArray(
        np.where(np.eye(4, 5), np.nan, np.arange(20.0).reshape(4, 5)), dims=("t", "x")
    )
    with on_mesh("automatic", m=4) as mesh:
        for f in evaluate, jax.jit(evaluate, static_argnums=0):
            assert_same(f(source, xjax.shard(data, mesh, {"t": "m"})), evaluate(source, data))


@needs_typed_meshes
@pytest.mark.thorough
@pytest.mark.parametrize(
    "source", ["a.max('t')", "a.argmin('t')", "a.min(skipna=False)", "a.pad(t=1, mode='maximum')"]
)
def test_complex_numbers_have_extremes_across_devices(source):
    data = field(24).fillna(1) + 1j * field(24).fillna(0).values[::-1]
    with on_mesh("automatic", m=4) as mesh:
        got = jax.jit(evaluate, static_argnums=0)(source, xjax.shard(data, mesh, {"t": "m"}))
    assert_same(got, evaluate(source, data))


@needs_typed_meshes
def test_a_compiled_program_can_be_serialised():
    from jax.experimental.serialize_executable import deserialize_and_load, serialize

    with on_mesh("automatic", m=2) as mesh:
        data = xjax.shard(field(8), mesh, {"t": "m"})
    compiled = jax.jit(lambda a: a.rolling(t=3).mean()).lower(data).compile()
    loaded = deserialize_and_load(*serialize(compiled), execution_devices=list(mesh.devices.flat))
    assert_same(loaded(data), field(8).rolling(t=3).mean())
