"""Numbers must not depend on the arithmetic of a GPU or a TPU, which is emulated or read here."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.samples import run_python
from xjax._kernels import quotients


def divide_by_reciprocals():
    """From here on, the CPU divides float32 as a GPU does."""
    from jax.extend.mlir.dialects import stablehlo
    from jax.interpreters import mlir

    def same_shape(*arrays):
        return jnp.broadcast_arrays(*arrays, jnp.ones((), arrays[0].dtype))

    def divide(context, *operands):
        three = context.replace(avals_out=[context.avals_out[0]] * 3)
        top, bottom, one = mlir.lower_fun(same_shape)(three, *operands)
        if context.avals_out[0].dtype != np.float32:
            return [stablehlo.divide(top, bottom)]
        (reciprocal,) = stablehlo.OptimizationBarrierOp([stablehlo.divide(one, bottom)]).results
        return stablehlo.OptimizationBarrierOp([stablehlo.multiply(top, reciprocal)]).results

    mlir.register_lowering(jax.lax.div_p, divide, platform="cpu")


def check_with_a_gpus_division():
    divide_by_reciprocals()

    def portable(f, *args):
        args = xjax.to_jax(args)
        return jax.export.export(jax.jit(f), platforms=("cpu", "cuda"))(*args).call(*args)

    rng = np.random.default_rng(0)
    top, bottom = (rng.normal(size=(2, 5000)) * 10 ** rng.uniform(-9, 9, (2, 5000))).astype("f4")
    assert (portable(jnp.divide, top, bottom) != top / bottom).any(), "nothing is emulated"
    np.testing.assert_array_equal(portable(quotients.quotient, top, bottom), top / bottom)
    odd = np.float32([0, -0.0, 1, np.inf, np.nan, 3e38, 1e-30])
    with np.errstate(all="ignore"):
        top, bottom = np.meshgrid(odd, odd[:5])
        np.testing.assert_array_equal(portable(quotients.quotient, top, bottom), top / bottom)

    flat = xr.DataArray(np.arange(200, 300, dtype="f4")[:, None].repeat(82, 1), dims=("x", "t"))
    half = xr.DataArray(np.arange(82) // 41, dims="t", name="half")
    for name, departures in {
        "mean": lambda a: a - a.mean("t"),
        "std": lambda a: a.std("t"),
        "weighted": lambda a: a - a.weighted(0 * half + 1.0).mean("t"),
        "groupby": lambda a: a.groupby(half) - a.groupby(half).mean(),
        "coarsen": lambda a: a.coarsen(t=41).mean() - a[:, :2],
        "rolling": lambda a: (a - a.rolling(t=41).mean()).fillna(0),
        "rolling std": lambda a: a.rolling(t=41).std().fillna(0),
        "mse": lambda a: xjax.losses.mse(a + 1, a, keep="x").total - 1,
    }.items():
        assert not portable(departures, flat).values.any(), name
    print("exact")


def test_constant_data_has_no_anomaly_with_a_gpus_division():
    pytest.importorskip("jax.export", exc_type=ImportError)
    code = "from tests.kernels.test_accelerators import check_with_a_gpus_division as f; f()"
    assert run_python(code) == "exact\n"


FIELD = xr.DataArray(np.ones((5, 4), "f4"), {"t": np.arange(5.0), "x": np.arange(4.0)})


def text_for_a_tpu(f):
    return jax.jit(f).trace(xjax.to_jax(FIELD)).lower(lowering_platforms=("tpu",)).as_text()


def precisions(f):
    return set(re.findall(r"precision = \[(\w+)", text_for_a_tpu(f)))


@pytest.mark.parametrize(
    "f",
    [
        lambda a: a.polyfit("t", 1),
        lambda a: a.weighted(a.x + 1).mean("x"),
        lambda a: a.weighted(a.x + 1).var("x"),
    ],
)
def test_the_precision_for_a_network_does_not_reach_a_statistic(f):
    with jax.default_matmul_precision("bfloat16"):
        assert precisions(f) == {"HIGHEST"}


def test_a_product_that_the_user_writes_has_the_precision_that_they_chose():
    assert precisions(lambda a: a @ a.x) == {"HIGHEST"}
    with jax.default_matmul_precision("bfloat16"):
        assert precisions(lambda a: a @ a.x) == {"DEFAULT"}


def layer(values, axis=None):
    return values @ jnp.ones((values.shape[-1],) * 2)


@pytest.mark.parametrize(
    "f",
    [
        lambda a: xr.apply_ufunc(layer, a),
        lambda a: a.rolling(t=2).reduce(lambda x, axis: layer(x).sum(axis)),
        lambda a: a.coarsen(x=2).reduce(lambda x, axis: layer(x).sum(axis)),
        lambda a: xjax.losses.weighted(lambda p, t: layer(p.data), a, a).total,
    ],
)
def test_xjaxs_precision_does_not_reach_the_users_function(f):
    assert precisions(f) == {"DEFAULT"}


@pytest.mark.parametrize(
    "f", [xjax.grad(lambda a: np.exp(a).max()), lambda a: np.exp(a + 1j).argmax("x", skipna=False)]
)
def test_what_is_compared_with_its_extreme_is_computed_once(f):
    assert "optimization_barrier" in text_for_a_tpu(f)
    assert "optimization_barrier" not in text_for_a_tpu(lambda a: np.exp(a).max())
