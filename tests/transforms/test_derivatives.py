"""jvp, vjp, Jacobians and transposes by name, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.samples import assert_same, needs_datatree

RNG = np.random.default_rng(0)
COORDS = {"x": [10, 20, 30], "y": ["a", "b"], "height": ("x", [1.0, 2.0, 3.0])}


def state():
    variables = {
        "u": (("x", "y"), RNG.normal(size=(3, 2)).astype("float32"), {"units": "m"}),
        "v": ("x", RNG.normal(size=3).astype("float32")),
    }
    return xr.Dataset(variables, COORDS)


def shuffled(data):
    return data[["v", "u"]].transpose("y", "x").isel(x=[2, 0, 1], y=[1, 0]).assign_attrs(a=1)


def model(data):
    return xr.Dataset({"flux": data.u * data.v, "total": (data.v**2).sum()})


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_a_tangent_is_matched_in_any_order(wrap):
    at, direction = state(), state()
    result, got = wrap(lambda *x: xjax.jvp(model, x[:1], x[1:]))(at, shuffled(direction))
    assert_same(result, model(at))
    np.testing.assert_allclose(got.flux, at.u * direction.v + direction.u * at.v, rtol=1e-5)
    np.testing.assert_allclose(got.total, (2 * at.v * direction.v).sum(), rtol=1e-5)
    assert jax.tree.structure(got) == jax.tree.structure(result)


def test_a_cotangent_is_matched_in_any_order_and_its_function_can_leave_jit():
    at, back = state(), model(state())
    _, pull, aux = jax.jit(lambda a: xjax.vjp(lambda d: (model(d), d.v), a, has_aux=True))(at)
    (got,) = pull(back[["total", "flux"]].transpose().isel(x=[1, 2, 0]))
    want = {"u": back.flux * at.v, "v": (back.flux * at.u).sum("y") + 2 * at.v * back.total}
    assert_same(got, at.copy(data=want))
    assert_same(aux, at.v)


def test_a_number_is_the_cotangent_of_a_scalar_and_traced_coords_stand_still():
    at = xjax.to_jax(state().v).assign_coords(height=("x", jnp.array([1.0, 2.0, 3.0])))
    (got,) = xjax.vjp(lambda a: (a * a.height).sum(), at)[1](2)
    np.testing.assert_allclose([got, got.height], [[2, 4, 6], [0, 0, 0]])
    assert xjax.jvp(lambda a: (a * a.height).sum(), [at], [at * 0 + 1])[1] == 6


WRONG = {
    "labels of 'x' differ": lambda d: d.assign_coords(x=[10, 20, 40]),
    "its variables are": lambda d: d[["u"]],
    "has sizes": lambda d: d.assign(v=d.u),
    "not a Dataset": lambda d: d.u,
}


@pytest.mark.parametrize("words", WRONG)
def test_a_tangent_that_does_not_fit_is_refused(words):
    with pytest.raises(ValueError, match=words):
        xjax.jvp(model, [state()], [WRONG[words](state())])


@pytest.mark.parametrize("derive", [xjax.jacfwd, xjax.jacrev])
def test_a_jacobian_nests_by_variable_and_names_each_axis(derive):
    at = state()
    found = jax.jit(derive(model))(at)
    block = found["flux"]["v"]
    assert block.dims == ("x", "y", "x_in")
    assert block.height_in.values.tolist() == [1, 2, 3]
    np.testing.assert_allclose(block, at.u * (block.x == block.x_in), rtol=1e-6)
    np.testing.assert_allclose(found["total"]["v"].sel(x_in=[10, 20, 30]), 2 * at.v, rtol=1e-6)
    assert found["total"]["u"].dims == ("x_in", "y_in") and not found["total"]["u"].any()


def test_a_jacobian_takes_several_arguments_plain_ones_and_another_suffix():
    v = state().v
    derive = xjax.jacfwd(lambda a, k, *, p: (a**p * k, "note" and a), (0, 1), True, suffix="0")
    (in_v, in_k), aux = derive(v, 3.0, p=2)
    assert (in_v.dims, in_k.dims, aux.dims) == (("x", "x0"), ("x",), ("x",))
    np.testing.assert_allclose([np.diag(in_v), in_k], [6 * v, v**2], rtol=1e-6)
    np.testing.assert_allclose(xjax.jacrev(jnp.sin)(jnp.zeros(2)), np.eye(2))


def test_a_jacobian_keeps_stacked_dims_and_refuses_a_name_that_is_taken():
    stacked = state().u.stack(cell=["x", "y"])
    assert xjax.jacfwd(lambda a: a * 2)(stacked).sel(x=20, y="b", x_in=20, y_in="b") == 2
    with pytest.raises(ValueError, match="another suffix"):
        xjax.jacfwd(xjax.jacfwd(lambda a: a**2))(state().v)


def test_a_hessian_is_the_jacobian_of_the_gradient():
    at = state()
    found = xjax.hessian(lambda d: (d.u * d.v**2).sum())(at)
    assert found["u"]["v"].dims == ("x", "y", "x_in")
    np.testing.assert_allclose(found["v"]["v"], np.diag(2 * at.u.sum("y")), rtol=1e-6)
    of_vector = xjax.hessian(lambda a: a**3)(at.v)
    assert of_vector.dims == ("x", "x_in", "x_in_in")
    assert of_vector.sel(x=20, x_in=20, x_in_in=20) == pytest.approx(6 * at.v[1].item())


@needs_datatree
def test_the_jacobian_of_a_datatree_is_by_path():
    tree = xr.DataTree.from_dict({"sea": state()})
    found = xjax.jacrev(lambda t: (t["sea"]["v"] ** 2).sum())(tree)
    np.testing.assert_allclose(found["/sea"]["v"], 2 * tree["sea"]["v"], rtol=1e-6)


WEIGHTS = xr.DataArray([1.0, 2.0, 5.0], dims="x")
LINEAR = {
    "mean": lambda a, **options: a.mean("x", **options),
    "sum": lambda a, **options: a.sum("x", **options),
    "weighted_mean": lambda a, **options: a.weighted(WEIGHTS).mean("x", **options),
    "weighted_sum": lambda a, **options: a.weighted(WEIGHTS).sum("x", **options),
}


@pytest.mark.parametrize("name", LINEAR)
def test_a_linear_operator_can_be_transposed_or_says_how(name):
    at, operator = xjax.to_jax(state().u), LINEAR[name]
    back = operator(xjax.to_jax(state().u), skipna=False)
    (got,) = jax.linear_transpose(lambda a: operator(a, skipna=False), at)(back)
    assert float((got * at).sum()) == pytest.approx(float((operator(at) * back).sum()), rel=1e-5)
    with pytest.raises(TypeError, match="skipna=False"):
        jax.linear_transpose(operator, at)(back)


def test_gmres_solves_a_labelled_system_or_says_how():
    def system(skipna):
        return lambda a: a.copy(data=(3 * a + a.weighted(WEIGHTS).mean("x", skipna=skipna)).data)

    right = xjax.to_jax(state().u)
    solution, _ = jax.scipy.sparse.linalg.gmres(system(False), right)
    np.testing.assert_allclose(system(False)(solution), right, atol=1e-4)
    with pytest.raises(TypeError, match="skipna=False"):
        jax.scipy.sparse.linalg.gmres(system(None), right)


UNEVEN = xr.DataArray(np.float32([1, 4, 2, 8, 5]), {"x": [0, 1, 3, 4, 7.0]})
REGRIDDING = {
    "interp": lambda a: a.interp(x=[0.5, 3, 6]),
    "interp_of_several": lambda a: a.expand_dims(y=2).interp(x=[0.5, 3, 6]),
    "nearest": lambda a: a.interp(x=[0.4, 3, 6], method="nearest"),
    "differentiate": lambda a: a.differentiate("x"),
}


@pytest.mark.parametrize("name", REGRIDDING)
def test_the_transpose_of_a_regridding_is_its_adjoint(name):
    forward = REGRIDDING[name](UNEVEN).astype("f4")
    (back,) = jax.linear_transpose(REGRIDDING[name], xjax.to_jax(UNEVEN))(forward)
    assert float((back * UNEVEN).sum()) == pytest.approx(float((forward**2).sum()), rel=1e-5)


@pytest.mark.parametrize(
    "f",
    [lambda a: a.interp(x=[0.5], method="cubic"), lambda a: a.polyfit("x", 1).polyfit_coefficients],
)
def test_what_cannot_be_transposed_says_how_else(f):
    with pytest.raises(TypeError, match=r"jax\.vjp at zeros"):
        jax.linear_transpose(f, xjax.to_jax(UNEVEN))(f(xjax.to_jax(UNEVEN)))
