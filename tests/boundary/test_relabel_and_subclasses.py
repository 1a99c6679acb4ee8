import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.samples import assert_same, needs_datatree

DATA = xr.Dataset(
    {"u": ("x", np.float32([1, 2]), {"units": "m"}), "s": np.float32(3)}, {"x": [5, 6]}
)
SCALES = np.arange(6, dtype="float32").reshape(2, 3)


def sampled(tree):
    return jax.vmap(jax.vmap(lambda k: jax.tree.map(lambda x: x * k, tree)))(SCALES)


def test_relabel_names_the_axes_that_were_added():
    got = xjax.relabel({"data": sampled(DATA), "plain": SCALES}, {"chain": None, "draw": [7, 8, 9]})
    want = (xr.DataArray(SCALES, {"draw": [7, 8, 9]}, ("chain", "draw")) * DATA).transpose(..., "x")
    xr.testing.assert_allclose(xjax.to_numpy(got["data"]), want)
    assert got["data"].u.attrs == {"units": "m"} and got["plain"] is SCALES
    total = jax.grad(lambda a: xjax.relabel(sampled(a), ["chain", "draw"]).sum().data)(DATA.u)
    np.testing.assert_allclose(total, 15)


@needs_datatree
def test_relabel_takes_a_datatree():
    tree = xjax.relabel(sampled(xr.DataTree.from_dict({"sea": DATA})), ["chain", "draw"])
    assert tree["sea"]["u"].dims == ("chain", "draw", "x")


@pytest.mark.parametrize("dims", ["chain", ["x", "draw"], {"chain": [1, 2, 3], "draw": None}])
def test_relabel_refuses_dims_that_do_not_fit(dims):
    with pytest.raises(ValueError, match="relabel: "):
        xjax.relabel(sampled(DATA), dims)


def test_the_placeholders_error_points_to_relabel():
    with pytest.raises(ValueError, match=r"xjax\.relabel"):
        sampled(DATA.u) + 1


@xjax.register
class OnGrid(xr.DataArray):
    __slots__ = ("grid",)


@xjax.register
class Fields(xr.Dataset):
    __slots__ = ()


def on_grid(grid):
    array = OnGrid(DATA.u)
    array.grid = grid
    return array


def same(x):
    return x


MESH = jax.sharding.Mesh(np.array(jax.devices()[:2]), ["m"])
TRANSFORMS = {
    "to_jax": xjax.to_jax,
    "to_numpy": lambda a: xjax.to_numpy(xjax.to_jax(a)),
    "jit": jax.jit(same),
    "dynamic": xjax.jit(same, dynamic="x"),
    "grad": xjax.grad(lambda a: sum(x.sum() for x in jax.tree.leaves(a))),
    "jvp": lambda a: xjax.jvp(same, [a], [a])[1],
    "vmap": xjax.vmap(same, "x"),
    "scan": lambda a: xjax.scan(lambda c, _: (c, None), a, dim="t", length=2)[0],
    "cond": jax.jit(lambda a: xjax.cond(jnp.array(1) > 0, same, same, a)),
    "while_loop": lambda a: xjax.while_loop(lambda _: False, same, a),
    "callback": jax.jit(lambda a: xjax.callback(same, a, like=a)),
    "shard": lambda a: xjax.shard(a, MESH, {"x": "m"}),
    "shard_map": xjax.shard_map(same, MESH, {"x": "m"}),
    "tree.map": lambda a: xjax.tree.map(same, a),
    "random": lambda a: xjax.random.normal(jax.random.key(0), a),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_registered_subclass_comes_back_as_itself(name):
    grid = object()
    result = TRANSFORMS[name](on_grid(grid))
    assert type(result) is OnGrid and result.grid is grid
    assert type(TRANSFORMS[name](Fields({"u": DATA.u}))) is Fields


def test_a_subclass_and_its_fields_count_in_the_treedef():
    one, equal, other = (jax.tree.structure(on_grid(x)) for x in ([1], [1], [2]))
    assert one == equal and one != other and one != jax.tree.structure(DATA.u)
    assert "field" in xjax.tree.diff(on_grid(1), on_grid(2))
    assert_same(xr.DataArray(jax.jit(lambda a: a * a.grid)(on_grid(2))), DATA.u * 2)


def test_register_can_be_repeated_and_takes_only_subclasses():
    assert xjax.register(OnGrid) is OnGrid
    with pytest.raises(TypeError, match="subclass of DataArray or Dataset"):
        xjax.register(dict)
    with pytest.raises(ValueError, match="traced value"):
        jax.jit(on_grid)(1.0)
