# ruff: noqa: E501
"""Importing xjax changes nothing for other libraries' arrays, or for pickle."""

import inspect
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.samples import line, needs, run_python
from xjax._base.errors import XjaxError

BESIDE = """
import warnings; warnings.simplefilter("ignore")
import dask.array, jax.numpy as jnp, numpy as np, pint, sparse, xarray as xr
{}
km = pint.UnitRegistry().km
values = np.float32([1, 0, 3])
ours = xr.DataArray(jnp.asarray(values), dims="x")
others = [values * km, jnp.asarray(values) * km, sparse.COO.from_numpy(values), dask.array.from_array(values)]
expressions = [
    "a * b", "b * a", "np.hypot(b, b)", "b.where(a > 0)", "xr.concat([a, b], 'x')", "b.mean()",
    "b.shift(x=1)", "xr.dot(a, b)", "b.weighted(a).sum()", "xr.apply_ufunc(np.multiply, a, b, dask='allowed')",
    "(xr.Dataset(dict(v=a, u=a)) * b).v", "-b",
]
for other in others:
    for source in expressions:
        try:
            data = eval(source, dict(np=np, xr=xr, a=ours, b=xr.DataArray(other, dims="x"))).data
            print(source, type(data).__name__, data)
        except Exception as error:
            print(source, type(error).__name__)
"""


@pytest.mark.long
@needs("dask", "pint", "sparse")
def test_other_duck_arrays_behave_as_they_do_without_xjax():
    without, with_xjax = (
        run_python(BESIDE.format(each)).splitlines() for each in ("", "import xjax")
    )
    assert "a * b Quantity [1. 0. 9.] kilometer" in without
    # dask comes last. Where it and JAX refuse each other, xjax computes it.
    lazy_part = len(without) * 3 // 4
    assert with_xjax[:lazy_part] == without[:lazy_part]
    for before, after in zip(without[lazy_part:], with_xjax[lazy_part:], strict=True):
        assert after == before or (before.endswith("TypeError") and "ArrayImpl" in after)
    assert any(each.startswith("b.weighted(a).sum() Array dask.array") for each in with_xjax)


@needs("pint")
def test_units_are_never_dropped_on_the_way_to_jax():
    import pint

    length = xr.DataArray(np.ones(2) * pint.UnitRegistry().km, dims="x", name="length")
    for move in (
        xjax.to_jax,
        lambda a: xjax.losses.mse(a, a),
        lambda a: xjax.pack(a.to_dataset(), "x"),
        xjax.vmap(abs, "x"),
    ):
        with pytest.raises(XjaxError, match=r"(?s)losing its units.*as_numpy"):
            move(length)
    assert xjax.to_jax(length.as_numpy()).values.tolist() == [1, 1]


def test_xarrays_methods_and_functions_still_pickle():
    owners = (xr, xr.DataArray, xr.Dataset, xr.Variable)
    wrapped = [
        x
        for owner in owners
        for x in vars(owner).values()
        if inspect.isfunction(x) and x.__globals__["__name__"].startswith("xjax.")
    ]
    assert xr.DataArray.clip in wrapped and xr.polyval in wrapped
    assert [x for x in wrapped if pickle.loads(pickle.dumps(x)) is not x] == []


def counted_dask(reads):
    import dask.array

    def read(block):
        reads.append(None)
        return block

    return xr.DataArray(
        dask.array.ones(4, dtype="f4").map_blocks(read, meta=np.array((), "f4")), dims="x"
    )


@needs("dask")
@pytest.mark.parametrize("dynamic", [(), "x"])
def test_a_dask_argument_is_computed_once_for_each_call_and_not_for_its_shape(dynamic):
    double, reads = xjax.jit(lambda a: a * 2, dynamic=dynamic), []
    lazy = counted_dask(reads).assign_coords(x=range(4))
    assert xjax.unwrap(double.eval_shape(lazy)).shape == (4,)
    double.lower(lazy)
    assert not reads
    for calls in (1, 2):
        assert double(lazy).values.tolist() == [2] * 4 and len(reads) == calls


@needs("dask")
def test_jaxs_own_jit_computes_a_dask_argument_once_too():
    jax.jit(lambda a: a * 2)(counted_dask(reads := []))
    assert len(reads) == 1


@needs("dask")
def test_a_dask_array_that_jax_cannot_put_off_is_computed():
    lazy, ours = counted_dask([]), xjax.to_jax(line([1, 2, 3, 4]))
    for result in (ours * lazy, ours.where(lazy > 0), xr.concat([ours, lazy], "x")[:4]):
        assert result.values.tolist() == [1, 2, 3, 4]
    assert ours.weighted(lazy).mean().values == 2.5
    assert lazy.weighted(ours).sum().values == 10
    assert jax.jit(lambda a: a * lazy)(line([1, 2, 3, 4])).data.tolist() == [1, 2, 3, 4]
    assert isinstance(xjax.to_jax(lazy).data, type(jnp.ones(1)))
