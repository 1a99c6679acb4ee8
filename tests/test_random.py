"""Labelled noise: its distribution, and what its streams depend on."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
import xarray as xr

import xjax
from tests.samples import assert_same, run_python

KEY = jax.random.key(0)
STATE = xr.Dataset(
    {"u": (("x", "y"), np.zeros((3, 2)), {"units": "m"}), "v": (("x", "y"), np.zeros((3, 2)))},
    {"x": [10, 20, 30]},
).assign(note="text")


def test_noise_has_the_labels_of_the_data_and_the_right_distribution():
    assert jax.tree.structure(xjax.random.normal(KEY, STATE)) == jax.tree.structure(STATE)
    noise = xjax.random.normal(KEY, STATE, sizes={"member": 500})
    assert noise.u.dims == ("member", "x", "y") and noise.note == "text"
    assert scipy.stats.kstest(noise.u.values.ravel(), "norm").pvalue > 0.01
    assert abs(xr.corr(noise.u, noise.v)) < 0.06
    assert xjax.random.normal(KEY, xjax.to_jax(STATE, "bfloat16")).u.dtype == jnp.bfloat16


def test_parameters_are_broadcast_by_name_and_have_a_gradient():
    chance = xr.DataArray([1.0, 0.3, 0.0], {"x": [30, 20, 10]})
    drawn = xjax.random.bernoulli(KEY, STATE.u, sizes={"n": 2000}, p=chance)
    np.testing.assert_allclose(drawn.mean(["n", "y"]), [0, 0.3, 1], atol=0.03)

    def mean(top):
        return xjax.random.uniform(KEY, STATE.u, sizes={"n": 2000}, minval=-1, maxval=top).mean()

    assert mean(3.0) == pytest.approx(1, abs=0.05)
    assert xjax.grad(mean)(3.0) == pytest.approx(0.5, abs=0.02)


def test_a_stream_depends_on_the_key_and_the_name_alone():
    want = xjax.random.normal(KEY, STATE).v
    assert_same(xjax.random.normal(KEY, STATE.v), want)
    assert_same(jax.jit(xjax.random.normal)(KEY, STATE[["v"]].transpose()).v.T, want)
    assert_same(xjax.random.normal(jax.random.PRNGKey(0), STATE.v), want)
    printed = run_python("""
        import jax, numpy as np, xarray as xr, xjax
        like = xr.DataArray(np.zeros((3, 2)), dims=("x", "y"), name="v")
        print(xjax.random.normal(jax.random.key(0), like).values.tolist())
    """)
    assert printed.strip() == str(want.values.tolist())


def test_equal_objects_in_a_tree_get_different_noise():
    noise = xjax.random.normal(KEY, [STATE.u, STATE.u, np.zeros((3, 2))])
    assert len({float(np.asarray(each)[0, 0]) for each in noise}) == 3


def test_labelled_keys_go_through_vmap_scan_and_concat():
    keys = xjax.random.split(KEY, {"member": 4}).assign_coords(member=list("abcd"))
    raw = jax.random.split(KEY, 4)
    want = xr.concat([xjax.random.normal(key, STATE.u) for key in raw], keys.member)

    def draw(key):
        return xjax.random.normal(key, STATE.u)

    assert_same(draw(keys), xjax.to_numpy(want))
    assert_same(jax.jit(xjax.vmap(draw, "member"))(keys), xjax.to_numpy(want))
    _, scanned = xjax.scan(lambda c, key: (c, draw(key)), 0, keys, dim="member")
    np.testing.assert_allclose(scanned, want, rtol=1e-6)

    def rejoined(keys):
        return xr.concat([keys[2:], keys.sel(member=["a", "b"])], "member")

    for join in rejoined, jax.jit(rejoined):
        np.testing.assert_allclose(draw(join(keys)).sortby("member"), want, rtol=1e-6)
    assert xr.concat([keys, keys], "run").dims == ("run", "member") and "key<" in repr(keys)
    assert xjax.random.split(keys, {"step": 2}).sizes == {"member": 4, "step": 2}


MISTAKES = {
    "do not agree": lambda: xjax.random.normal(KEY, STATE, sizes={"x": 5}),
    "maps dims to sizes": lambda: xjax.random.split(KEY, 8),
    "Give one key": lambda: xjax.random.normal(jax.random.split(KEY), STATE),
    "a number or a DataArray": lambda: xjax.random.bernoulli(KEY, STATE, p=np.ones(2)),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_named(words):
    with pytest.raises((TypeError, ValueError), match=words):
        MISTAKES[words]()


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_floats_are_drawn_in_float32(dtype):
    like, key = jax.numpy.zeros(10**6, dtype), jax.random.key(0)
    normal, uniform = (
        xjax.random.normal(key, like),
        xjax.random.uniform(key, like, minval=0.3, maxval=3),
    )
    assert normal.dtype == uniform.dtype == dtype
    normal, uniform = np.asarray(normal, "f8"), np.asarray(uniform, "f8")
    assert abs(normal.mean()) < 0.005 and normal.max() > 4 and len(np.unique(normal)) > 1000
    assert 0.3 <= uniform.min() < 0.31 and 2.98 < uniform.max() < 3
    assert uniform.mean() == pytest.approx(1.65, abs=0.003)


def test_uniform_stays_below_a_bound_that_rounding_would_reach():
    def drawn(low):
        return xjax.random.uniform(jax.random.key(0), np.zeros(999), minval=low, maxval=low + 1)

    assert drawn(1e6).max() < 1e6 + 1
    assert jax.grad(lambda low: drawn(low).mean())(1e6) == pytest.approx(1)
