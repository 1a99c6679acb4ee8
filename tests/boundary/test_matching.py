"""Wherever two objects are paired, there is one rule for their labels and one for their units."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.samples import assert_same, line
from xjax.errors import XjaxError

A = line([1, 2, 4], x=[10, 20, 30], name=["a", "b", "c"])
B = line([3, 5, 9], x=[10, 20, 30], name=["a", "b", "c"])
# Each gives a - b.
PAIRINGS = {
    "vmap": lambda a, b: xjax.vmap(lambda a, b: a - b, "x")(a, b),
    "scan": lambda a, b: xjax.scan(lambda c, x: (c, x[0] - x[1]), 0, (a, b), dim="x")[1],
    "cond": lambda a, b: a - xjax.cond(a.sum() < 0, lambda: a, lambda: b),
    "while_loop": lambda a, b: a - xjax.while_loop(lambda c: c.max() < 5, lambda c: b, a).variable,
    "callback": lambda a, b: a - xjax.callback(lambda b: b, b, like=a).variable,
    "weighted_sum": lambda a, b: xjax.tree.weighted_sum({"a": a, "b": b}, {"b": -1}),
    "conform": lambda a, b: a - xjax.tree.conform(b, like=a).variable,
    "jvp": lambda a, b: a - xjax.jvp(lambda a: a, [a], [b])[1].variable,
}


@pytest.mark.parametrize("jit", [lambda f: f, xjax.jit, xjax.jit(dynamic="x")])
@pytest.mark.parametrize("name", PAIRINGS)
def test_the_same_labels_in_another_order_are_put_in_order(name, jit):
    assert_same(jit(PAIRINGS[name])(*xjax.to_jax((A, B[[2, 0, 1]]))), A - B)


@pytest.mark.parametrize("name", PAIRINGS)
def test_other_labels_are_refused(name):
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="labels"):
        PAIRINGS[name](*xjax.to_jax((A, B.assign_coords(x=[10, 20, 31])))).data.block_until_ready()


@pytest.mark.parametrize("holds", [True, False])
def test_a_known_predicate_gives_that_branchs_own_order(holds):
    assert_same(xjax.cond(holds, lambda: A, lambda: B[::-1]), A if holds else B[::-1])


def test_a_symbolic_size_matches_any():
    request = xr.DataArray(np.float32([[1, 2], [3, 4], [5, 6]]), {"x": [2, 1]}, ("batch", "x"))
    (like,) = jax.export.symbolic_args_specs((xjax.to_jax(request[:1].sortby("x")),), "b, _")
    assert_same(xjax.tree.conform(request, like=like), request.sortby("x"))


def test_a_mask_of_another_size_is_refused():
    with pytest.raises(XjaxError, match="allow has the sizes"):
        xjax.debug.check_finite(line([1, np.nan, 3]), allow=line([True], bool))


def stating(units, of_x="m"):
    return A.assign_attrs(units=units).assign_coords(x=A.x.assign_attrs(units=of_x))


ARRIVALS = {
    "conform": lambda a, b: xjax.tree.conform(a, like=b),
    "loss": xjax.losses.mse,
    "jitted loss": xjax.jit(xjax.losses.mse),
    "pack": lambda a, b: xjax.pack(a.to_dataset(name="v"), "x", like=b.to_dataset(name="v"))[0],
}


@pytest.mark.parametrize("other", [stating("degC"), stating("K", of_x="km")], ids=["data", "coord"])
@pytest.mark.parametrize("name", ARRIVALS)
def test_other_units_are_refused_where_data_arrives(name, other):
    with pytest.raises(XjaxError, match=r"(?s)The units of .*assign_attrs"):
        ARRIVALS[name](other, stating("K"))


@pytest.mark.parametrize("same", [stating("m s**-1"), stating(" m s^-1"), stating(""), A])
@pytest.mark.parametrize("name", ARRIVALS)
def test_another_spelling_or_no_units_pass(name, same):
    np.testing.assert_array_equal(ARRIVALS[name](same, stating("m s-1")), ARRIVALS[name](A, A))


def test_traced_values_may_have_stale_units():
    conform = jax.jit(lambda a, b: xjax.tree.conform(a, like=b))
    assert_same(conform(stating("K s-1"), stating("K")), stating("K"))


@pytest.mark.parametrize(
    "gradient_of",
    [xjax.grad, lambda f: lambda a: xjax.vjp(f, a)[1](1.0)[0], lambda f: xjax.jit(xjax.grad(f))],
)
def test_a_gradient_has_zeros_for_traced_coords(gradient_of):
    params = xjax.to_jax(A).assign_coords(depth=("x", jnp.array([5.0, 10, 15])))
    gradient = gradient_of(lambda p: (p * p.depth).sum())(params)
    stepped = jax.tree.map(lambda p, g: p - 0.1 * g, params, gradient)
    np.testing.assert_allclose(stepped, [0.5, 1, 2.5])
    np.testing.assert_array_equal(stepped.depth, [5, 10, 15])
