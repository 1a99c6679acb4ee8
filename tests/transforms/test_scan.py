import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.samples import assert_same, dated, equation_count, series, weather

DATA = weather()
START = DATA[["wind", "temp"]].isel(time=0, drop=True)
FORCING = DATA[["temp", "height"]].transpose("lon", "time", ...)


def step(state, forcing, rate=0.5):
    # The variables, the dims and the attrs all change their order or go.
    new = xr.Dataset(
        {"temp": forcing.temp + rate * state.temp, "wind": np.tanh(state.wind) * forcing.height}
    )
    return new, new.temp.mean("lat")


def looped(f, state, xs, order):
    ys = {}
    for i in order:
        state, ys[i] = f(state, xs.isel(time=i, drop=True))
    return state, xr.concat([ys[i] for i in sorted(ys)], xs.time)


@pytest.mark.parametrize(
    "options", [{}, {"reverse": True}, {"unroll": 3}, {"remat": True}], ids=str
)
@pytest.mark.sampled
def test_values_labels_and_gradients_match_a_loop(options):
    order = range(10)[:: -1 if options.get("reverse") else 1]

    def scanned(rate):
        return xjax.scan(lambda c, x: step(c, x, rate), START, FORCING, dim="time", **options)

    def by_loop(rate):
        return looped(lambda c, x: step(c, x, rate), START, FORCING, order)

    for got, want in zip(jax.jit(scanned)(0.5), by_loop(0.5), strict=True):
        xr.testing.assert_allclose(xjax.to_numpy(got), want, atol=1e-5)
    assert list(scanned(0.5)[0]) == ["temp", "wind"]
    up, down = (float((by_loop(0.5 + h)[1] ** 2).sum()) for h in (1e-6, -1e-6))
    slope = xjax.grad(lambda rate: (scanned(rate)[1] ** 2).sum())(0.5)
    assert float(slope) == pytest.approx((up - down) / 2e-6, rel=1e-4)


def test_length_alone_and_plain_arrays():
    final, ys = xjax.scan(lambda a, _: (a * 2, a), series(), dim="step", length=3)
    assert ys.dims == ("step", "x") and ys.sel(x=10).values.tolist() == [1, 2, 4]
    assert_same(final, series() * 8)
    total, ys = xjax.scan(
        lambda c, x: (c + x[0].data * x[1], None), 0.0, (series(), jnp.arange(3)), dim="x"
    )
    assert (float(total), ys) == (8, None)


def test_the_program_does_not_grow_with_length():
    def run(length):
        return equation_count(
            lambda a: xjax.scan(lambda c, _: (np.sin(c), c), a, dim="t", length=length), series()
        )

    assert run(3) == run(3000)


def test_remat_saves_memory_in_the_backward_pass():
    def memory(remat):
        def loss(a):
            deep = xjax.scan(
                lambda c, _: (np.sin(np.sin(np.sin(np.sin(c)))), None),
                a,
                dim="t",
                length=50,
                remat=remat,
            )
            return deep[0].sum()

        compiled = jax.jit(xjax.grad(loss)).lower(xr.DataArray(jnp.ones(1000), dims="x")).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert memory(True) < memory(False) / 2


def test_labels_of_one_step_do_not_stick_to_the_carry():
    xs = DATA.height.assign_coords(cell=(("lat", "lon"), np.arange(24).reshape(4, 6)))
    total, ys = xjax.scan(
        lambda c, x: (c + x, x), xr.DataArray(np.zeros(6), dims="lon"), xs, dim="lat"
    )
    assert_same(ys, xs)
    xr.testing.assert_allclose(xjax.to_numpy(total), xs.sum("lat"))


MISTAKES = {
    "its variables are": lambda c, _: (c[["wind"]], None),
    "'wind' has sizes": lambda c, _: (c.assign(wind=c.wind.mean("lon")), None),
    "labels of 'lat' differ": lambda c, _: (c.sortby("lat"), None),
    "its structure is": lambda c, _: ((c, c), None),
    "must return a pair": lambda c, _: c,
    r"\['wind'\]": lambda c, _: (c.assign(wind=c.wind.astype("bfloat16")), None),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_carry_that_changes_is_named(words):
    with pytest.raises((TypeError, ValueError), match=words):
        xjax.scan(MISTAKES[words], START, dim="time", length=2)


def test_lengths_must_be_known_and_agree():
    with pytest.raises(ValueError, match="needs xs or length"):
        xjax.scan(step, START, dim="time")
    with pytest.raises(ValueError, match="lengths differ"):
        xjax.scan(step, START, FORCING, dim="time", length=3)


@pytest.mark.parametrize("remat", [False, True])
def test_haiku_scan_threads_parameters_state_and_keys(remat):
    @hk.transform_with_state
    def model(xs):
        def cell(total, x):
            hk.set_state("steps", hk.get_state("steps", (), int, jnp.zeros) + 1)
            total = total * hk.get_parameter("decay", (), init=hk.initializers.Constant(0.5)) + x
            return total, (total, jax.random.normal(hk.next_rng_key()))

        return xjax.haiku.scan(cell, xr.DataArray(0.0), xs, dim="x", remat=remat)[1]

    params, state = model.init(jax.random.key(0), series())
    (totals, noise), after = jax.jit(model.apply)(params, state, jax.random.key(1), series())
    assert totals.to_series().to_dict() == {10: 1, 20: 2.5, 30: 4.25}
    assert int(after["~"]["steps"]) == 3 and len(set(noise.tolist())) == 3
    slope = xjax.grad(lambda p: model.apply(p, state, jax.random.key(1), series())[0][0][-1])(
        params
    )
    assert float(slope["~"]["decay"]) == 3


@pytest.mark.parametrize("split_rng", [True, False])
def test_haiku_vmap_shares_parameters_and_can_split_keys(split_rng):
    @hk.transform
    def model(a):
        def one(x):
            scale = hk.get_parameter("scale", (), init=hk.initializers.RandomNormal())
            return x * scale, jax.random.normal(hk.next_rng_key())

        return xjax.haiku.vmap(one, "x", split_rng=split_rng)(a)

    params = model.init(jax.random.key(0), series())
    scaled, noise = jax.jit(model.apply)(params, jax.random.key(1), series())
    assert_same(scaled, series() * params["~"]["scale"])
    assert len(set(noise.tolist())) == (3 if split_rng else 1)


def test_haiku_vmap_needs_no_key():
    model = hk.without_apply_rng(hk.transform(lambda a: xjax.haiku.vmap(lambda x: x * 2, "x")(a)))
    assert_same(model.apply({}, series()), series() * 2)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length", [1, 4, 7, 9])
@pytest.mark.sampled
def test_nested_checkpoints_give_the_loops_result_at_any_length(length, reverse):
    rain = dated(periods=9)[:length]

    def advance(state, today, rate):
        state = np.sin(rate * state + today * today.time.dt.hour).drop_vars("time")
        return state, state

    def scanned(rate):
        how = {"dim": "time", "reverse": reverse, "remat": "sqrt", "keep_coords": True}
        return xjax.scan(
            lambda c, x: advance(c, x, rate), dated()[0].drop_vars("time"), rain, **how
        )

    def by_loop(rate):
        state, states = dated()[0].drop_vars("time").astype(float), rain.astype(float)
        for i in range(length)[:: -1 if reverse else 1]:
            state, states[i] = advance(state, rain[i], rate)
        return state, states

    for got, want in zip(jax.jit(scanned)(0.5), by_loop(0.5), strict=True):
        xr.testing.assert_allclose(xjax.to_numpy(got), want, atol=1e-4)
    up, down = (float(by_loop(0.5 + h)[1].sum()) for h in (1e-6, -1e-6))
    slope = jax.jit(xjax.grad(lambda rate: scanned(rate)[1].sum()))(0.5)
    assert float(slope) == pytest.approx((up - down) / 2e-6, rel=1e-3, abs=1e-4)


def states_kept(remat, length, scan=xjax.scan):
    """The scratch memory of a rollout's gradient, in units of its state."""

    @hk.transform
    def loss(a):
        step = lambda c, _: (np.sin(np.sin(np.sin(c))), None)  # noqa: E731
        return scan(step, a, dim="step", length=length, remat=remat)[0].sum()

    state = xr.DataArray(np.ones(1000, "float32"), dims="x")
    compiled = jax.jit(xjax.grad(lambda a: loss.apply({}, None, a))).lower(state).compile()
    return compiled.memory_analysis().temp_size_in_bytes / state.nbytes


@pytest.mark.parametrize("scan", [xjax.scan, xjax.haiku.scan])
def test_remat_decides_how_many_states_are_kept(scan):
    assert states_kept("sqrt", 997, scan) < 4 * 997**0.5
    assert 997 <= states_kept(True, 997, scan) < 1.1 * 997
    assert states_kept(jax.checkpoint_policies.everything_saveable, 997, scan) > 2 * 997


def test_nested_checkpoints_keep_haikus_state_and_random_numbers():
    def rollout(remat):
        def step(state, _):
            count = hk.get_state("count", (), init=jnp.zeros)
            hk.set_state("count", count + 1)
            return state + jax.random.normal(hk.next_rng_key()), state * count

        return xjax.haiku.scan(step, series(), dim="step", length=11, remat=remat)

    f, key = hk.transform_with_state(rollout), jax.random.key(0)
    params, state = f.init(key, "sqrt")
    (_, got), after = f.apply(params, state, key, "sqrt")
    xr.testing.assert_allclose(got, f.apply(params, state, key, False)[0][1], atol=1e-5)
    assert after["~"]["count"] == 11


def test_an_unknown_remat_is_refused():
    with pytest.raises(ValueError, match=r"remat must be .*'root'"):
        xjax.scan(lambda c, _: (c, None), series(), dim="step", length=2, remat="root")


@pytest.mark.parametrize(
    "loop",
    [
        lambda f, a: xjax.scan(lambda c, _: (f(c), None), a, dim="step", length=2)[0],
        lambda f, a: xjax.fori_loop(0, 2, lambda _, c: f(c), a),
        lambda f, a: xjax.while_loop(lambda c: xjax.tree.leaves(c)[0].max() < 12, f, a),
    ],
)
@pytest.mark.parametrize("as_kind", [xr.DataArray.copy, xr.DataArray.to_dataset])
def test_a_carry_that_changes_its_dtype_is_named_with_a_fix(loop, as_kind):
    state, weights = as_kind(series(dtype="bfloat16")), series([2, 2, 2])
    with pytest.raises(TypeError, match=r"(?s)'t'.* is bfloat16 .* float32 .*astype\('bfloat16'\)"):
        loop(lambda c: c * weights, state)
    for fixed in (
        loop(lambda c: (c * weights).astype("bfloat16"), state),
        loop(lambda c: c * weights, state.astype("float32")),
    ):
        assert xjax.tree.leaves(fixed)[0].values.tolist() == [4, 8, 12]
