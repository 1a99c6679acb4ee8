import jax
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.samples import assert_same, message_of, needs_datatree, series, weather

DATA = weather()


def looped(f, dim, *args):
    def part(arg, i):
        return arg.isel({dim: i}, drop=True) if dim in getattr(arg, "dims", ()) else arg

    results = [f(*(part(arg, i) for arg in args)) for i in range(DATA.sizes[dim])]
    return xr.concat(results, DATA[dim], data_vars="all")


def standardised(d, scale):
    return (d - d.mean("lat")) * scale


@pytest.mark.parametrize("dim", ["time", "level", "lon"])
@pytest.mark.sampled
def test_values_labels_and_gradients_match_a_loop(dim):
    data = DATA[["wind", "height"]]
    want = looped(standardised, dim, data, 2.0)
    assert_same(xjax.vmap(standardised, dim)(data, 2.0), want)
    assert_same(jax.jit(xjax.vmap(standardised, dim))(data, scale=2.0), want)
    slope = xjax.grad(lambda s: (xjax.vmap(standardised, dim)(data, s).wind ** 2).sum())(2.0)
    assert float(slope) == pytest.approx(float((want.wind**2).sum()), rel=1e-4)


def test_a_gradient_for_each_slice():
    got = xjax.vmap(xjax.grad(lambda h, w: (h * w).sum()), "time")(DATA.height, DATA.wind)
    xr.testing.assert_allclose(xjax.to_numpy(got), DATA.wind.sum("level"), atol=1e-5)


def test_several_dims_and_nesting():
    def f(a, b):
        assert a.dims == ("level", "lat") and b.dims == ("lat",) and "time" not in a.coords
        return (a * b).sum("lat")

    want = (DATA.wind * DATA.height).sum("lat").transpose("lon", "time", ...)
    nested = xjax.vmap(xjax.vmap(f, "time"), "lon")
    for mapped in (xjax.vmap(f, ["lon", "time"]), nested):
        xr.testing.assert_allclose(xjax.to_numpy(mapped(DATA.wind, DATA.height)), want, atol=1e-5)


def test_collectives_take_the_dims_name():
    got = xjax.vmap(lambda a: a - jax.lax.pmean(a, "level"), "level")(DATA.wind)
    xr.testing.assert_allclose(
        xjax.to_numpy(got), (DATA.wind - DATA.wind.mean("level")).transpose("level", ...), atol=1e-5
    )


def test_plain_arguments_are_broadcast_and_plain_results_stacked():
    got = xjax.vmap(lambda a, raw, mode: {mode: a.data + raw}, "x")(series(), np.ones(2), "sum")
    assert got["sum"].tolist() == [[2, 2], [3, 3], [4, 4]]


def test_coords_that_span_the_dim_follow_what_the_function_does():
    valid = DATA.time + xr.DataArray(np.arange(6).astype("m8[h]").astype("m8[ns]"), dims="lon")
    data = DATA[["wind"]].assign_coords(valid=valid, week=("time", np.arange(10)))
    data["note"] = ("time", list("abcdefghij"))
    got = xjax.vmap(lambda d: d.isel(lon=[4, 0]), "time")(data)
    assert_same(got, data.isel(lon=[4, 0]))


def test_traced_coords_keep_their_dims():
    data = xjax.to_jax(DATA)
    array = data.wind.assign_coords(z=data.height, mean=data.wind.mean(["level", "lat", "lon"]))
    assert_same(xjax.vmap(lambda a: a, "time")(array), array)


def test_a_multiindex_comes_back():
    stacked = DATA.height.stack(cell=["lat", "lon"])
    assert_same(xjax.vmap(lambda a: a * 2, "cell")(stacked).unstack(), (stacked * 2).unstack())


@needs_datatree
def test_a_datatree_is_mapped():
    tree = xr.DataTree.from_dict({"/": DATA[["wind"]], "child": DATA[["temp"]]})
    got = xjax.vmap(lambda t: t.sum("lon"), "time")(tree)
    assert_same(got["child"].temp, tree.sum("lon")["child"].temp)


def test_mistakes_are_named():
    add = xjax.vmap(lambda a, b: a + b, "x")
    with pytest.raises(ValueError, match=r"labels of 'x' differ.*10, 20, 30.*10, 20, 31"):
        add(series(), series(x=(10, 20, 31)))
    with pytest.raises(ValueError, match="size of 'x' differs"):
        add(series(), series()[1:])
    with pytest.raises(ValueError, match="Did you mean 'time'"):
        xjax.vmap(abs, "tim")(DATA)
    with pytest.raises(ValueError, match="already has the dim 'x'"):
        xjax.vmap(lambda a: a + series(), "x")(series())
    with pytest.raises(AttributeError) as error:
        xjax.vmap(lambda a: a * a.x, "x")(series())
    assert "pass it as an argument" in message_of(error)
    assert xjax.vmap(lambda a, x: a * x, "x")(series(), series().x).values.tolist() == [10, 40, 90]
