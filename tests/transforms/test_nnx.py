"""Flax NNX's updates in place last, and are those that NNX makes without a transform."""

import jax
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.samples import assert_same, counting, dated, message_of, series

nnx = pytest.importorskip("flax.nnx")
optax = pytest.importorskip("optax")


class Model(nnx.Module):
    def __init__(self):
        self.linear = nnx.Linear(3, 3, rngs=nnx.Rngs(0))
        self.calls = nnx.Variable(jax.numpy.zeros((), int))
        self.rngs = nnx.Rngs(noise=1)

    def __call__(self, a):
        self.calls[...] += 1
        return a.copy(data=self.linear(a.data)) * np.cos(a.time.dt.dayofyear)

    def noise(self):
        return jax.random.normal(self.rngs.noise())


def train(model, optimiser, batch):
    value, gradient = nnx.value_and_grad(lambda m: ((m(batch) - batch) ** 2).mean().data)(model)
    optimiser.update(model, gradient)
    return value, batch.time


@pytest.mark.parametrize("options", [{}, {"donate_argnums": (0, 1)}], ids=str)
def test_six_batches_give_six_optimiser_steps_and_one_compile(options):
    step, traces = counting(train, xjax.nnx.jit, dynamic="time", **options)
    models = Model(), Model()
    optimisers = [nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param) for model in models]
    for month in range(1, 7):
        batch = dated(f"2020-0{month}", seed=month)
        value, time = step(models[0], optimisers[0], batch)
        np.testing.assert_allclose(value, train(models[1], optimisers[1], batch)[0], rtol=1e-4)
        assert time.equals(batch.time)
    assert int(optimisers[0].step[...]) == int(models[0].calls[...]) == 6 and len(traces) == 2
    np.testing.assert_allclose(*(model.linear.kernel[...] for model in models), atol=1e-5)


def test_shared_objects_stay_shared_and_new_state_is_kept():
    @xjax.nnx.jit(static_argnames="name")
    def note(pair, *, calls, name):
        assert pair[0] is pair[1] and calls is pair[0].calls
        calls[...] += 1
        setattr(pair[0], name, nnx.Variable(calls[...] * 10))
        return pair[1]

    model = Model()
    assert note((model, model), calls=model.calls, name="seen") is model
    assert (int(model.calls[...]), int(model.seen[...])) == (1, 10)


@pytest.mark.parametrize(
    ("transform", "run"),
    [
        ("jit", lambda model, a: xjax.jit(lambda model, a: model(a))(model, a)),
        ("vmap", lambda model, a: xjax.vmap(lambda m, a: a + m.noise(), "x")(model, a)),
        (
            "scan",
            lambda model, a: xjax.scan(lambda m, a: (Model(), a + m.noise()), model, a, dim="x"),
        ),
    ],
)
def test_a_transform_that_would_drop_an_update_refuses(transform, run):
    with pytest.raises(xjax.errors.XjaxError, match=f"xjax.nnx.{transform}"):
        run(Model(), dated())


@pytest.mark.skipif(not hasattr(nnx.Variable, "ref"), reason="Flax has no variables that are refs")
@pytest.mark.parametrize("jit", [xjax.jit, xjax.nnx.jit])
def test_the_update_of_a_ref_is_kept(jit):
    @jit
    def add(total, rain):
        total[...] += rain.sum().data

    total = nnx.Variable(jax.numpy.zeros(()), ref=True)
    for want in 6, 12:
        add(total, series())
        assert total[...] == want


def test_plain_jit_runs_if_the_model_is_returned_or_unchanged():
    model, _ = xjax.jit(lambda model, a: (model, model(a)))(Model(), dated())
    xjax.jit(lambda model, a: (model(a), nnx.state(model)))(model, dated())
    xjax.jit(lambda model, a: model.linear(a.data))(model, dated())
    assert int(model.calls[...]) == 1


@pytest.mark.parametrize("remat", [False, True])
def test_scan_passes_state_and_keys_from_step_to_step(remat):
    def f(carry, x):
        model, total = carry
        return (model, total + model(x).data), x + model.noise()

    def loss(model, scan):
        (same, total), ys = scan(f, (model, np.zeros(3, "float32")), dated())
        assert same is model
        return total.sum(), ys

    def by_loop(f, carry, xs):
        ys = []
        for x in xjax.to_jax(xs):
            carry, y = f(carry, x)
            ys.append(y)
        return carry, xr.concat(ys, "time")

    def scanned(*args):
        return xjax.nnx.scan(*args, dim="time", keep_coords=True, remat=remat)

    model, twin = Model(), Model()
    (gradient, ys), (slope, want) = (
        nnx.grad(lambda m, scan=scan: loss(m, scan), has_aux=True)(each)
        for each, scan in ((model, scanned), (twin, by_loop))
    )
    assert_same(ys, want)
    assert int(model.calls[...]) == 4 and model.noise() == twin.noise()
    np.testing.assert_allclose(*(x["linear"]["kernel"][...] for x in (gradient, slope)), atol=1e-5)


@pytest.mark.parametrize("split_rng", [True, False])
def test_vmap_shares_state_and_can_split_keys(split_rng):
    model, data = Model(), dated().expand_dims(member=2)
    mapped = xjax.nnx.vmap(
        lambda m, x: (m(x), m.noise()), ["member", "time"], split_rng=split_rng, keep_coords=True
    )
    step = xjax.nnx.jit(mapped, dynamic="time")
    (got, noise), (_, again) = step(model, data), step(model, data)
    assert_same(got, Model()(data))
    assert len(np.unique([noise, again])) == (16 if split_rng else 2)
    assert int(model.calls[...]) == 2


def test_updates_that_would_be_lost_are_refused():
    def diverging(model, x):
        model.calls[...] += x.data[0].astype(int)

    model = Model()
    for run, words in [
        (lambda: xjax.nnx.vmap(diverging, "time")(model, dated()), "axis_name='time'"),
        (lambda: xjax.nnx.jit(lambda a: model(a))(dated()), "Pass it as an argument"),
        (
            lambda: xjax.nnx.scan(lambda c, x: (c, model.noise()), 0, dim="t", length=2),
            "in the carry",
        ),
        (lambda: xjax.nnx.scan(lambda c, x: (c, None), 0, model, dim="t"), "in the carry"),
    ]:
        with pytest.raises(Exception) as error:
            run()
        assert words in message_of(error)


def test_vmap_keeps_a_switch_to_evaluation():
    def evaluate(layer, x):
        layer.eval()
        return x.copy(data=layer(x.data))

    layer, ones = nnx.Dropout(0.5, rngs=nnx.Rngs(0)), xr.DataArray(np.ones((2, 9)), dims=("m", "x"))
    assert xjax.nnx.vmap(evaluate, "m")(layer, ones).all()
    assert layer.deterministic


def test_vmap_gives_each_slice_and_each_stacked_layer_its_own_noise():
    layers = nnx.vmap(lambda key: nnx.Rngs(noise=key))(jax.random.split(jax.random.key(0), 3))
    draw = nnx.vmap(lambda rngs: jax.random.normal(rngs.noise()))
    perturb = xjax.nnx.vmap(lambda rngs, x: x + xr.DataArray(draw(rngs), dims="layer"), "m")
    drawn = [perturb(layers, xr.DataArray([0.0, 0.0], dims="m")) for _ in range(2)]
    assert len(np.unique(drawn)) == 2 * 2 * 3


class Corrections(nnx.Module):
    def __init__(self, order=slice(None)):
        self.bias = nnx.Param(series(units="K")[order])
        fields = xr.Dataset({"v": series(), "u": -series()}).isel(x=order)
        # The optimiser of Flax 0.11, which has no `get_value`, cannot be made for a Dataset.
        is_newer = hasattr(nnx.Variable, "get_value")
        self.fields = nnx.Param(fields if is_newer else fields.to_dataarray())
        self.plain = nnx.Param(jax.numpy.ones(2))


def misfit(bias, fields, plain):
    fields = fields if isinstance(fields, xr.Dataset) else fields.to_dataset("variable")
    return (((bias * fields.u - fields.v + bias.x / 10) ** 2).sum() * plain.sum()).data


def fit(model, optimiser):
    slopes = nnx.grad(lambda m: misfit(*values_of(m)))(model)
    optimiser.update(model, slopes)


def values_of(model):
    variables = model.bias, model.fields, model.plain
    return [jax.tree.leaves(x, lambda y: not isinstance(y, nnx.Variable))[0] for x in variables]


@pytest.mark.parametrize("transform", [lambda f: f, xjax.nnx.jit])
@pytest.mark.parametrize(
    "rule", [optax.adam(0.1), optax.MultiSteps(optax.adamw(0.1), 2)], ids=["adam", "nested"]
)
@pytest.mark.sampled
def test_the_optimiser_trains_labelled_parameters_as_optax_does(transform, rule):
    model = Corrections()
    optimiser, update = xjax.nnx.Optimizer(model, rule, wrt=nnx.Param), transform(fit)
    state = rule.init(params := values_of(model))
    for _ in range(4):
        update(model, optimiser)
        steps, state = rule.update(jax.grad(lambda p: misfit(*p))(params), state, params)
        params = optax.apply_updates(params, steps)
    assert optimiser.step[...] == 4
    for got, want in zip(values_of(model)[:2], params, strict=False):
        assert_same(got, want)


def test_training_resumes_from_a_checkpoint_by_label(tmp_path):
    def start(order):
        model = Corrections(order)
        return model, xjax.nnx.Optimizer(model, adam, wrt=nnx.Param)

    adam, update = optax.adam(0.1), xjax.nnx.jit(fit)
    unbroken, resumed = start([0, 1, 2]), start([2, 0, 1])
    for step in range(6):
        update(*unbroken)
        if step == 2:
            xjax.orbax.save(tmp_path / "c", nnx.state(unbroken))
            nnx.update(resumed, xjax.orbax.restore(tmp_path / "c", like=nnx.state(resumed)))
        elif step > 2:
            update(*resumed)
    for got, want in zip(values_of(resumed[0])[:2], values_of(unbroken[0]), strict=False):
        assert_same(got, want.isel(x=[2, 0, 1]))
