import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.samples import needs_datatree, series

MIXED = xr.Dataset(
    {
        "t": ("x", [1.5, 2.5], {"units": "K"}),
        "n": ("x", [1, 2]),
        "ok": ("x", [True, False]),
        "id": ("x", ["a", "b"]),
    },
    {"x": [0.1, 0.2], "depth": ("x", [0.3, 0.4])},
    {"title": "mixed"},
)


def test_to_jax_moves_numeric_data_and_casts_floats_only():
    moved = xjax.to_jax({"data": MIXED, "raw": np.ones(2), "text": "as is"}, dtype=jnp.bfloat16)
    on_jax = {
        k: str(v.dtype) for k, v in moved["data"].variables.items() if isinstance(v.data, jax.Array)
    }
    assert on_jax == {"t": "bfloat16", "n": "int32", "ok": "bool"}
    assert (moved["raw"].dtype, moved["text"]) == (jnp.bfloat16, "as is")
    assert isinstance(MIXED.t.data, np.ndarray)


def test_to_numpy_gives_back_a_writable_equal_object():
    back = xjax.to_numpy(xjax.to_jax(MIXED))
    xr.testing.assert_identical(back, MIXED)
    back.t.values[0] = 0
    back.t.attrs.clear()
    assert MIXED.t[0] == 1.5 and MIXED.t.attrs


@pytest.mark.parametrize(
    "values", [np.array([2**31]), np.array([-(2**31) - 1]), np.array([2**32], "uint64")], ids=str
)
def test_integers_that_do_not_fit_are_refused(values):
    with pytest.raises(ValueError, match=r"'n'.*32 bits"):
        xjax.to_jax(xr.Dataset({"n": ("x", values)}))


def test_large_integers_fit_with_x64(x64):
    assert int(xjax.to_jax(xr.DataArray(2**40)).data) == 2**40


def test_dtype_must_be_a_float():
    with pytest.raises(ValueError, match="floats only"):
        xjax.to_jax(MIXED, dtype="int32")


def test_unwrap_does_not_copy():
    array = series()
    assert xjax.unwrap(array) is array.data is xjax.unwrap(array.to_dataset())["t"]
    assert xjax.to_jax(array).data is array.data


def test_to_numpy_under_jit_points_to_callback():
    with pytest.raises(TypeError, match=r"xjax\.callback"):
        jax.jit(xjax.to_numpy)(series())


@needs_datatree
def test_a_datatree_moves_whole():
    tree = xr.DataTree.from_dict({"/": MIXED, "child": MIXED[["t"]]})
    moved = xjax.to_jax(tree)
    assert isinstance(xjax.unwrap(moved)["/child"]["t"], jax.Array)
    assert xjax.to_numpy(moved).identical(tree)
