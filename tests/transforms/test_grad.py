import jax
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.samples import assert_same, series


def test_the_gradient_of_a_dataset_has_its_labels():
    ds = xr.Dataset(
        {"v": series(units="K"), "u": series(), "id": ("x", list("abc"))}, attrs={"a": 1}
    )
    value, gradient = jax.jit(xjax.value_and_grad(lambda d: (d.u * d.v**2).sum()))(ds)
    assert isinstance(value, xr.DataArray) and float(value) == 36
    assert_same(gradient, ds.copy(data={"v": [2.0, 8, 18], "u": [1.0, 4, 9], "id": list("abc")}))


def test_traced_coords_get_zeros():
    array = series().assign_coords(depth=series() * 10, step=series(dtype="int32"))
    gradient = xjax.grad(lambda a: (a * a.depth).sum())(array)
    zeros = {name: 0 * array[name].variable for name in ("depth", "step")}
    assert_same(gradient, array.copy(data=[10.0, 20, 30]).assign_coords(zeros))


def test_argnums_aux_and_keywords_are_as_in_jax():
    def f(a, b, *, scale):
        return scale * (a * b).sum(), {"mean": a.mean()}

    (by_b, by_a), aux = xjax.grad(f, argnums=(-1, 0), has_aux=True)(series(), 2.0, scale=3)
    assert (float(by_b), by_a.values.tolist(), float(aux["mean"])) == (18, [6, 6, 6], 2)
    (value, aux), _ = xjax.value_and_grad(f, has_aux=True)(series(), 2.0, scale=3)
    assert float(value) == 36


def test_gradients_nest():
    assert float(xjax.grad(xjax.grad(lambda s: (s * series()).sum() ** 2))(1.0)) == 72


def test_integer_data_needs_allow_int():
    ds = xr.Dataset({"t": series(), "n": series(dtype="int32")})
    with pytest.raises(TypeError, match="allow_int"):
        xjax.grad(lambda d: d.t.sum())(ds)
    np.testing.assert_array_equal(
        xjax.grad(lambda d: (d.t * d.n).sum(), allow_int=True)(ds).t, [1, 2, 3]
    )


def test_a_result_that_is_not_a_scalar_is_named():
    with pytest.raises(TypeError, match=r"dims \('x',\)"):
        xjax.grad(lambda a: a)(series())
    with pytest.raises(TypeError, match="weighted_sum"):
        xjax.grad(lambda a: a.to_dataset().sum())(series())
