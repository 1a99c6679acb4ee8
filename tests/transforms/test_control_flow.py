"""cond, while_loop and fori_loop by name, against plain Python."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.samples import assert_same


def state():
    variables = {
        "u": (("x", "y"), np.arange(6, dtype="float32").reshape(3, 2), {"units": "m", "kept": 1}),
        "v": ("x", np.float32([1, 2, 3])),
    }
    return xr.Dataset(variables, {"x": [10, 20, 30]})


def step(data):
    """It changes the attrs, and the order of variables and dims."""
    u = (data.u / 2 + data.v).transpose("y", "x")
    u.attrs = {"units": "km", "kept": 1}
    return xr.Dataset({"v": data.v * 0.5, "u": u})


@pytest.mark.parametrize("limit", [0, 100])
def test_cond_gives_the_branch_and_no_attr_that_could_be_wrong(limit):
    def run(data):
        return xjax.cond(data.v.sum() > limit, step, lambda d: d, data)

    want = step(state()) if limit == 0 else state()
    assert_same(run(state()), want)
    traced = jax.jit(run)(state())
    np.testing.assert_allclose(traced.u.transpose(*want.u.dims), want.u)
    assert traced.u.attrs == {"kept": 1} and traced.x.equals(want.x)


def test_cond_has_a_gradient_and_runs_under_vmap():
    def size(a):
        return xjax.cond(a > 1.5, lambda x: x**2, lambda x: -x, a)

    gradient = xjax.grad(lambda a: xjax.vmap(size, "x")(a).sum())(state().v)
    np.testing.assert_allclose(gradient, [-1, 4, 6])


def test_cond_drops_a_coord_that_one_branch_lacks():
    def tagged(a):
        return a.assign_coords(total=a.sum(), tag="t")

    with jax.checking_leaks():
        for pair in (tagged, abs), (abs, tagged):
            result = jax.jit(lambda a, pair=pair: xjax.cond(a.sum() > 0, *pair, a))(state().v)
            assert list(result.coords) == ["x"]


def test_while_loop_matches_a_python_loop():
    want = state()
    while want.v.max() > 0.2:
        want = step(want)
    run = jax.jit(lambda d: xjax.while_loop(lambda s: s.v.max() > 0.2, step, d))
    assert_same(run(state()), want)
    assert_same(xjax.while_loop(lambda s: s.v.max() > 9, step, state()), state())


@pytest.mark.parametrize("is_traced", [False, True])
def test_fori_loop_matches_a_python_loop(is_traced):
    def body(i, data):
        return step(data.assign(v=data.v + i))

    def run(data, end):
        return xjax.fori_loop(1, end, body, data)

    want = body(3, body(2, body(1, state())))
    assert_same((jax.jit(run) if is_traced else run)(state(), xr.DataArray(4)), want)


def test_fori_loop_with_fixed_bounds_has_a_gradient_and_may_advance_labels():
    def run(rate):
        def body(_, a):
            return (a * rate).assign_coords(hour=a.hour + 6)

        return xjax.fori_loop(0, 3, body, state().v.assign_coords(hour=0))

    assert run(2.0).hour == 18
    assert xjax.grad(lambda rate: run(rate).sum())(2.0) == 3 * 4 * 6


MISTAKES = {
    r"\.any\(\)": lambda a: xjax.cond(a > 0, abs, abs, a),
    "labels of 'x' differ": lambda a: xjax.cond(
        True, abs, lambda b: b.assign_coords(x=[1, 2, 3]), a
    ),
    "cond_fun must be a scalar": lambda a: xjax.while_loop(lambda b: b > 0, abs, a),
    "must be integers": lambda a: xjax.fori_loop(0, a.sum(), lambda i, b: b, a),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_named(words):
    with pytest.raises((TypeError, ValueError), match=words):
        MISTAKES[words](state().v)


REFUSING = {
    "tree.map": lambda a, b: jax.tree.map(jnp.add, a, b),
    "fori_loop": lambda a, b: jax.lax.fori_loop(0, 2, lambda i, _: b, a),
    "cond": lambda a, b: jax.lax.cond(True, lambda: a, lambda: b),
}


@pytest.mark.parametrize("name", REFUSING)
def test_jaxs_own_refusal_shows_the_attr_that_differs(name):
    many = xr.Dataset({f"v{i}": ("x", jnp.ones(2), {"units": "K"}) for i in range(12)})
    with pytest.raises((TypeError, ValueError), match="degC"):
        REFUSING[name](many, many.assign(v11=many.v11.assign_attrs(units="degC")))


WEIGHTS = xr.DataArray([1.0, 10, 100], {"x": [5, 6, 7]})
BARE = xr.DataArray([1.0, 2, 3], dims="x")
TWO_STEPS = {
    "fori_loop": lambda step, start: xjax.fori_loop(0, 2, lambda _, c: step(c), start),
    "scan": lambda step, start: xjax.scan(lambda c, _: (step(c), 0), start, dim="t", length=2)[0],
    "while_loop": lambda step, start: xjax.while_loop(
        lambda c: c[0] < 2, lambda c: (c[0] + 1, step(c[1])), (0, start)
    )[1],
}


@pytest.mark.parametrize("loop", TWO_STEPS)
@pytest.mark.parametrize(
    ("step", "start"),
    [
        (lambda c: WEIGHTS[::-1] + c * WEIGHTS[::-1].drop_vars("x").sum(), BARE),
        (lambda c: (c * WEIGHTS).where(c > 1, 0).rolling(x=2, min_periods=1).mean(), BARE),
        (lambda c: c.drop_vars("x", errors="ignore") * 2, WEIGHTS),
    ],
)
def test_a_carry_may_gain_or_lose_an_index_that_changes_nothing(loop, step, start):
    assert_same(TWO_STEPS[loop](step, start), step(step(start)))


@pytest.mark.parametrize("loop", TWO_STEPS)
@pytest.mark.parametrize(
    ("step", "start", "fix"),
    [
        (lambda c: WEIGHTS[::-1] + c * WEIGHTS, BARE, "assign_coords"),
        (lambda c: c.assign_coords(x=c.x + 1), BARE, "assign_coords"),
        (lambda c: (c * c.x).drop_vars("x", errors="ignore"), WEIGHTS, "drop_vars"),
    ],
)
def test_a_carry_whose_index_changes_the_next_step_is_refused(loop, step, start, fix):
    with pytest.raises(ValueError, match=f"(?s)the index of 'x'.*{fix}"):
        TWO_STEPS[loop](step, start)


def test_a_loop_of_no_steps_gives_its_start():
    def step(c):
        return (c + 1).assign_coords(z=3).rename("q").assign_attrs(stepped=True)

    assert_same(xjax.fori_loop(0, 0, lambda _, c: step(c), WEIGHTS), WEIGHTS)
    assert_same(xjax.scan(lambda c, _: (step(c), 0), WEIGHTS, dim="t", length=0)[0], WEIGHTS)
    assert_same(xjax.while_loop(lambda c: c.max() < 0, step, WEIGHTS), WEIGHTS)
