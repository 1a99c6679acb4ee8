"""Labelled data in the real libraries. `nox -s ecosystem` installs them."""

import diffrax
import equinox as eqx
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pandas as pd
import pytest
import xarray as xr
from flax import nnx

import xjax
from tests.samples import assert_same, counting, dated, series, weather

DATA = xjax.to_jax(weather()[["wind", "height"]]).assign(name=("level", ["a", "b", "c"]))


def test_haiku_remat_has_the_gradient_of_the_plain_function():
    def block(a):
        return np.tanh(a * hk.get_parameter("w", (), init=jnp.ones))

    model = hk.without_apply_rng(hk.transform(lambda a: hk.remat(block)(a).sum()))
    gradient = jax.jit(xjax.grad(model.apply))(model.init(None, series()), series())
    assert float(gradient["~"]["w"]) == pytest.approx(
        sum(x / np.cosh(x) ** 2 for x in (1, 2, 3)), rel=1e-5
    )


def test_optax_fits_a_dataset_of_parameters_with_a_mask_by_name():
    params = xr.Dataset({"slope": series() * 0, "fixed": series()}, attrs={"model": "line"})
    roles = jax.tree_util.tree_map_with_path(lambda path, _: path[0].key, params)
    optimiser = optax.multi_transform(
        {"slope": optax.adam(0.1), "fixed": optax.set_to_zero()}, roles
    )

    def step(params, state):
        gradient = xjax.grad(lambda p: ((p.slope * p.fixed - p.x) ** 2).mean())(params)
        updates, state = optimiser.update(gradient, state, params)
        return optax.apply_updates(params, updates), state

    (step, traces), state, fitted = counting(step), optimiser.init(params), params
    for _ in range(500):
        fitted, state = step(fitted, state)
    assert_same(fitted, params.assign(slope=series([10.0] * 3)), rtol=1e-3)
    assert len(traces) == 1


def test_flax_nnx_trains_a_labelled_parameter():
    class Scale(nnx.Module):
        def __init__(self):
            self.gain = nnx.Param(series([0.0] * 3))

    @nnx.jit
    def train(model, optimiser, x):
        optimiser.update(
            model, nnx.grad(lambda m: ((m.gain.get_value() * x - 6) ** 2).sum().data)(model)
        )

    model = Scale()
    optimiser = nnx.Optimizer(model, optax.sgd(0.05), wrt=nnx.Param)
    for _ in range(150):
        train(model, optimiser, series())
    assert_same(model.gain.get_value(), 6 / series(), rtol=1e-4)


def test_equinox_filters_and_partitions():
    class Scale(eqx.Module):
        weights: xr.Dataset
        label: str

    model = Scale(xr.Dataset({"gain": series(), "count": series(dtype="int32")}), "text")
    floats, rest = eqx.partition(model, eqx.is_inexact_array)
    assert len(jax.tree.leaves(floats)) == 1
    assert_same(eqx.combine(floats, rest).weights, model.weights)
    gradient = eqx.filter_jit(
        eqx.filter_grad(lambda m: (m.weights.gain**2 * m.weights["count"]).sum().data)
    )(model)
    assert gradient.weights.gain.to_series().to_dict() == {10: 2, 20: 8, 30: 18}


def test_diffrax_integrates_a_dataset_and_the_trajectory_is_relabelled():
    start, times = xr.Dataset({"u": series(), "v": series() * 0}), np.linspace(0, 1, 5)

    def solve(frequency):
        term = diffrax.ODETerm(lambda t, y, w: y.copy(data={"u": w * y.v.data, "v": -w * y.u.data}))
        saved = diffrax.diffeqsolve(
            term, diffrax.Tsit5(), 0, 1, 0.05, start, frequency, saveat=diffrax.SaveAt(ts=times)
        )
        return start.expand_dims(time=times).copy(data=xjax.unwrap(saved.ys))

    time = xr.DataArray(times, {"time": times})
    xr.testing.assert_allclose(
        xjax.to_numpy(jax.jit(solve)(2.0).u), xjax.to_numpy(np.cos(2 * time) * series()), atol=1e-4
    )
    slope = xjax.grad(lambda w: solve(w).u.sel(time=1, x=10))(2.0)
    assert float(slope) == pytest.approx(-np.sin(2), rel=1e-3)


def test_orbax_saves_by_variable_name_and_restores_the_labels(tmp_path):
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "step", {"params": DATA})
        checkpointer.wait_until_finished()
        restored = checkpointer.restore(tmp_path / "step", jax.eval_shape(lambda: {"params": DATA}))
        assert set(checkpointer.restore(tmp_path / "step")["params"]) == {"wind", "height"}
    assert_same(restored["params"], DATA)


@pytest.mark.parametrize(
    "data",
    [
        DATA.assign_coords(z=DATA.height * 2),
        xjax.to_jax(
            dated()
            .assign_coords(time=pd.date_range("2020", periods=4, tz="UTC"))
            .stack(s=["time", "x"])
        ),
        xr.DataTree.from_dict({"a": DATA}),
    ],
    ids=lambda x: type(x).__name__,
)
def test_an_exported_function_keeps_its_labels_through_bytes(data):
    def doubled(tree):
        return jax.tree.map(lambda x: 2 * x, tree)

    reloaded = jax.export.deserialize(jax.export.export(jax.jit(doubled))(data).serialize())
    assert reloaded.call(data).identical(doubled(data))
    with pytest.raises(ValueError, match="pytree"):
        reloaded.call(series())


def test_unxt_quantities_keep_their_units():
    import unxt

    length = xr.DataArray(unxt.Quantity(jnp.ones(2), "km"), dims="x")
    plain = xr.DataArray(jnp.array([1.0, 2.0]), dims="x")
    for result in (
        plain * length,
        length * plain,
        jax.jit(lambda a: a * plain)(xjax.to_jax(length)),
    ):
        assert str(result.data.unit) == "km" and result.data.value.tolist() == [1, 2]
