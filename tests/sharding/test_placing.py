import re

import jax
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.sharding.meshes import needs_typed_meshes, on_mesh

GLOBE = xr.DataArray(
    np.random.default_rng(0).random((721, 8), "float32"),
    {"lat": np.linspace(90, -90, 721), "lon": range(8)},
)


def loss(scale, a):
    return xjax.losses.mse(scale * a, a.shift(lat=1), weights=xjax.weights.latitude(a)).total


def by_hand(a):
    error, weights = 2 * a - a.shift(lat=1), xjax.weights.latitude(a)
    return [float(x.weighted(weights).mean()) for x in (error**2, 2 * error * a)]


@pytest.mark.parametrize("kind", ["automatic", pytest.param("explicit", marks=needs_typed_meshes)])
def test_721_latitudes_are_cut_inside_jit(kind):
    with on_mesh(kind, m=8) as mesh:
        step = xjax.value_and_grad(lambda x, a: loss(x, xjax.shard(a, mesh, {"lat": "m"})))
        np.testing.assert_allclose([*jax.jit(step)(2.0, GLOBE)], by_hand(GLOBE), rtol=1e-5)
        closed_over = jax.jit(lambda: xjax.shard(GLOBE, mesh, {"lat": "m"}).sum())()
        np.testing.assert_allclose(closed_over, GLOBE.sum(), rtol=1e-5)


def test_outside_jit_the_advice_leads_to_a_weighted_loss():
    with on_mesh("automatic", m=8) as mesh:
        with pytest.raises(ValueError, match="'lat' has size 721") as caught:
            xjax.shard(GLOBE, mesh, {"lat": "m"})
        trimmed = eval(re.search(r"obj\.isel\(.*?\}\)", str(caught.value))[0], {"obj": GLOBE})
        got = jax.jit(xjax.value_and_grad(loss))(2.0, xjax.shard(trimmed, mesh, {"lat": "m"}))
    np.testing.assert_allclose([*got], by_hand(GLOBE[:720]), rtol=1e-5)


def with_area():
    ones, area = np.ones((2, 160, 160), "float32"), np.random.default_rng(0).random((160, 160))
    variables = {
        "a": (("z", "y", "x"), ones),
        "b": (("y", "x"), ones[0]),
        "c": (("y", "x"), ones[0]),
    }
    return xr.Dataset(variables, {"area": (("y", "x"), area)})


@pytest.mark.parametrize(
    "source",
    [
        "d * d.area",
        "d.map(lambda a: a - np.cos(a.area))",
        "d.where(d > 1, d.area)",
        "xjax.losses.mse(d * 2, d, weights=d.area).total",
    ],
)
def test_a_2d_coord_enters_the_program_once(source):
    def f(d):
        return eval(source, {"d": d, "np": np, "xjax": xjax})

    program = jax.make_jaxpr(f)(xjax.to_jax(with_area()))
    assert [np.size(x) for x in program.consts if np.size(x) > 1000] == [160 * 160]
    xr.testing.assert_allclose(
        xjax.to_numpy(jax.jit(f)(with_area())), xjax.to_numpy(f(with_area())), atol=1e-6
    )


def test_an_operand_that_is_edited_during_a_trace_is_read_again():
    def f(a):
        area = np.ones((160, 160), "float32")
        first = a * area
        area[5, 7] = 3
        return first + a * area

    assert float(jax.jit(f)(with_area().b).sum()) == 2 * 160**2 + 2


def test_large_coords_become_read_only():
    with on_mesh("automatic", m=2) as mesh:
        assert not xjax.shard(with_area(), mesh, {"x": "m"}).area.data.flags.writeable


def test_in_one_process_the_own_part_is_the_whole():
    with on_mesh("automatic", m=2) as mesh:
        xr.testing.assert_identical(
            xjax.to_numpy(xjax.shard(GLOBE, mesh, {"lon": "m"}, local=True)), GLOBE
        )
