"""`assert_traceable` must fail when the promise is broken; the routing tests rely on that."""

import jax
import numpy as np
import pytest
import xarray as xr

from tests.samples import weather
from xjax.testing import assert_traceable


def only_when(condition, change):
    return lambda d: change(d) if condition(d.wind.data) else d


def on_jax(data):
    return isinstance(data, jax.Array)


FAULTS = {
    "Not equal": lambda d: d.copy(data={k: v.data * 1.001 for k, v in d.items()}),
    "dims are": lambda d: d.transpose(),
    "variables are": lambda d: d[["temp", "wind"]],
    "coords are": lambda d: d.drop_vars("lon"),
    "indexes are": lambda d: d.drop_indexes("lon"),
    "'lon'": lambda d: d.assign_coords(lon=d.lon + 1),
    "'time'": lambda d: d.assign_coords(time=d.time + np.timedelta64(1, "s")),
    "units": lambda d: d.assign(wind=d.wind.assign_attrs(units="kn")),
    "title": lambda d: d.assign_attrs(title="other"),
    "left JAX": lambda d: jax.device_get(d),
    "finite difference": jax.lax.stop_gradient,
}


@pytest.mark.parametrize("words", FAULTS)
def test_each_kind_of_difference_is_caught(words):
    with pytest.raises(AssertionError, match=words):
        assert_traceable(only_when(on_jax, FAULTS[words]), weather()[["wind", "temp"]])


def test_a_fault_only_under_jit_is_caught():
    with pytest.raises(AssertionError, match=r"Under jit.*name"):
        assert_traceable(
            lambda a: a.rename("other") if isinstance(a.data, jax.core.Tracer) else a,
            weather().wind,
        )


def test_a_nan_gradient_is_caught_and_can_be_waived():
    def skipping(d):
        return xr.apply_ufunc(jax.numpy.multiply, d.sst, d.wind).mean()

    with pytest.raises(AssertionError, match="derivative is nan"):
        assert_traceable(skipping, weather())
    assert_traceable(skipping, weather(), gradient=False)


def test_a_function_that_uses_jnp_passes():
    assert_traceable(lambda a, k: a.copy(data=jax.nn.gelu(a.data * k)), weather().wind, 2.0)
