"""The quick search for JAX arrays finds those that the walk which replaces them reaches."""

import collections
import functools

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

from xjax._boundary import walk

Pair = collections.namedtuple("Pair", "first second")


def labelled(first, second):
    coords = {"x": np.arange(3), "height": ("x", second)}
    return xr.DataArray(first, dims="x", coords=coords)


def weighted(first, second):
    return xr.DataArray(first, dims="x").weighted(xr.DataArray(second, dims="x"))


HOLDERS = {
    "containers": lambda a, b: [1, {"key": (a, None)}, np.ones(3), [b]],
    "named tuple": Pair,
    "variables": lambda a, b: (xr.Variable("x", a), xr.Variable("x", b)),
    "DataArray": labelled,
    "Dataset": lambda a, b: labelled(a, b).to_dataset(name="a").assign(host=("x", np.ones(3))),
    "partial": lambda a, b: functools.partial(dict, first=a, second=[b]),
    "rolling": lambda a, b: labelled(a, b).rolling(x=2),
    "groupby": lambda a, b: labelled(a, b).groupby("x"),
    "weighted": weighted,
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_both_walks_reach_each_array(holder):
    arrays = jnp.ones(3), jnp.full(3, 2.0)
    value, reached = HOLDERS[holder](*arrays), []
    assert walk.map_arrays(value, lambda array, dims: reached.append(array) or array) is value
    for found in reached, walk.jax_arrays([value]):
        assert {float(array[0]) for array in found} == {1.0, 2.0}
