import importlib

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.samples import assert_same, counting, run_python

xjax.compat.install(exact=False)
xj = importlib.import_module("xarray_jax")


def grid(**options):
    return xj.DataArray(
        jnp.arange(6.0).reshape(2, 3), {"lat": [0, 10]}, ("lat", "lon"), "t", **options
    )


def test_the_modules_import():
    xjax.compat.install(exact=False)
    core, pytree, transforms = (
        importlib.import_module(f"xarray_jax.{x}") for x in ("core", "pytree", "jax_transforms")
    )
    assert (core.JAX_COORD_ATTR_NAME, xj.Variable, xj.apply_ufunc) == (
        "_jax_coord",
        xr.Variable,
        xr.apply_ufunc,
    )
    assert (
        xj.core is core
        and pytree.dims_change_on_unflatten is xj.dims_change_on_unflatten
        and transforms.pmap is xj.pmap
    )


VALUES = np.array([1.0, 2.0, 3.0])
FORMS = [
    VALUES,
    jnp.asarray(VALUES),
    [1.0, 2.0, 3.0],
    ("lon", VALUES),
    xr.Variable("lon", VALUES),
    xr.DataArray(VALUES, {"lon": VALUES}),
]


@pytest.mark.parametrize("form", FORMS, ids=lambda x: type(x).__name__)
def test_a_jax_coord_is_a_leaf_with_no_index(form):
    def shifted(a):
        assert isinstance(a.lon.data, jax.Array) and isinstance(a.lat.data, np.ndarray)
        return xj.assign_jax_coords(a + a.lon, lon=a.lon + 1, step=5)

    array = grid(jax_coords={"lon": form})
    assert list(array.indexes) == ["lat"] and array.lon.attrs == {"_jax_coord": True}
    result = jax.jit(shifted)(array)
    assert result.values[0].tolist() == [1, 3, 5] and result.lon.values.tolist() == [2, 3, 4]
    assert set(xj.get_jax_coords(jax.device_get(result))) == {"lon", "step"}


def test_new_values_of_a_jax_coord_do_not_retrace():
    f, traces = counting(lambda d: d.t * d.lon)
    for offset in range(3):
        dataset = xj.Dataset({"t": grid()}, attrs={"a": 1}, jax_coords={"lon": VALUES + offset})
        assert float(f(dataset)[0, 1]) == 2 + offset
    assert len(traces) == 1


def test_coords_move_between_static_and_jax():
    array = grid(jax_coords={"lon": VALUES})
    assert set(
        xj.assign_coords(array, coords={"lon": [4, 5, 6]}, jax_coords={"lat": [1, 2]}).indexes
    ) == {"lon"}
    copied = xj.DataArray(array.data, dict(array.coords), array.dims)
    assert set(xj.get_jax_coords(copied)) == {"lon"}
    with pytest.raises(ValueError, match="do not fit"):
        grid(jax_coords={"lon": [1, 2]})


def test_unwrapping():
    dataset = xj.Dataset({"t": grid()})
    raw = dataset.t.data
    assert (
        xj.wrap(raw) is xj.unwrap(raw, True) is xj.jax_data(dataset.t) is xj.jax_vars(dataset)["t"]
    )
    assert xj.unwrap_coords(dataset)["lat"].tolist() == [0, 10] and xj.unwrap(1) == 1
    for strict in (
        lambda: xj.unwrap_coords(dataset, require_jax=True),
        lambda: xj.jax_vars(jax.device_get(dataset)),
    ):
        with pytest.raises(TypeError):
            strict()


def test_the_placeholder_is_the_non_array_leaf_wrapper():
    held = jax.eval_shape(lambda a: a, grid()).data
    assert isinstance(held, xj.NonArrayLeafWrapper) and isinstance(held.leaf, jax.ShapeDtypeStruct)
    assert (held.shape, held.dtype, held.ndim) == ((2, 3), np.float32, 2)
    for use in (np.sqrt, np.sum, lambda x: x[0]):
        with pytest.raises(TypeError):
            use(held)


@pytest.mark.parametrize(
    "transform",
    [xj.vmap, lambda *a: xj.pmap(*a, devices=jax.devices("cpu")[:2])],
    ids=["vmap", "pmap"],
)
def test_mapping_over_a_leading_dim(transform):
    traces = []

    def f(a, raw):
        traces.append(a.dims)
        return a - jax.lax.pmean(a, "lat") + raw, raw

    mapped, array = transform(f, "lat"), grid().assign_coords(lon=[1, 2, 3])
    result, raw = mapped(array, jnp.array([1.0, 2.0]))
    assert_same(result, array.copy(data=[[-0.5] * 3, [3.5] * 3]).drop_vars("lat"))
    assert traces == [("lon",)] and raw.tolist() == [1, 2]
    with pytest.raises(ValueError, match="'lat' must be at index 0"):
        mapped(array.T, raw)


def test_scan():
    total, ys = xj.scan(
        lambda c, x: (c + x[0] * x[1], c), grid().sum("lon") * 0, "lon", (grid(), jnp.arange(3))
    )
    assert total.values.tolist() == [5, 14] and ys.dims == ("lon", "lat")


def test_tree_maps():
    tree = {"a": grid(jax_coords={"z": ("lat", [1.0, 2.0])}), "raw": np.ones(2)}
    summed = xj.tree_map_variables(lambda v: v.sum("lat"), tree)
    assert (
        set(summed["a"].coords) == {"z"}
        and float(summed["a"].z) == 3
        and summed["raw"] is tree["raw"]
    )
    seen = []
    doubled = xj.tree_map_with_dims(lambda x, dims: seen.append(dims) or x * 2, tree)
    assert seen == [("lat", "lon"), ("lat",), None] and doubled["a"].z.values.tolist() == [2, 4]


def test_dims_change_on_unflatten():
    dataset = xj.Dataset({"t": grid()}, {"lon": [1, 2, 3]})
    with xj.dims_change_on_unflatten(lambda dims: ("new", *dims)):
        added = jax.tree.map(lambda x: x[None], dataset)
    with xj.dims_change_on_unflatten(lambda dims: dims[1:]):
        removed = jax.tree.map(lambda x: x[0], dataset)
    assert_same(added, dataset.expand_dims("new"))
    assert_same(removed, dataset.isel(lat=0, drop=True))


def test_a_rollout_on_flat_leaves_trains():
    """Models written for xarray_jax scan over raw leaves, and swap treedefs around them."""
    rng = np.random.default_rng(0)
    frames = xj.Dataset(
        {
            "v": (("batch", "time", "lat"), rng.normal(size=(2, 5, 3)), {"units": "m"}),
            "u": (("batch", "time", "lat"), rng.normal(size=(2, 5, 3))),
        },
        {"time": np.arange(-1, 4).astype("m8[h]").astype("m8[ns]"), "lat": [-30, 0, 30]},
    )

    def rollout(inputs, targets, rate):
        one_step = jax.tree.structure(targets.isel(time=0, drop=True))

        def step(window, flat_target):
            target = one_step.unflatten(flat_target).expand_dims(time=targets.time[:1])
            last = window.isel(time=-1, drop=True).astype(jnp.bfloat16)
            predicted = (
                (last * rate.astype(jnp.bfloat16))
                .astype(jnp.float32)
                .expand_dims(time=target.time, axis=1)
            )
            error = ((predicted - target) ** 2).to_dataarray()
            error *= np.cos(np.deg2rad(target.lat)).astype(error.dtype)
            window = (
                xr.concat([window, predicted], "time").tail(time=2).assign_coords(time=window.time)
            )
            return window, xj.unwrap_data(error.mean(["variable", "time", "lat"], skipna=False))

        losses = hk.scan(step, inputs, jax.tree.leaves(targets.transpose("time", ...)))[1]
        return xj.jax_data(xj.DataArray(losses, dims=("time", "batch")).mean())

    model = hk.transform(
        lambda *data: rollout(*data, hk.get_parameter("rate", (), init=jnp.ones) / 2)
    )
    data = frames.isel(time=slice(2)), frames.isel(time=slice(2, None))
    loss, gradient = jax.jit(jax.value_and_grad(model.apply))(model.init(None, *data), None, *data)
    decayed = frames.isel(time=1, drop=True) * xr.DataArray([0.5, 0.25, 0.125], dims="time")
    want = ((decayed - data[1]) ** 2 * np.cos(np.deg2rad(frames.lat))).to_dataarray().mean()
    assert float(loss) == pytest.approx(float(want), rel=0.01) and np.isfinite(
        gradient["~"]["rate"]
    )


def test_variables_are_sorted_in_and_after_every_transform_unless_exact_is_off():
    printed = run_python("""
        import jax, xarray as xr, xjax
        ds = xr.Dataset({"v": ("x", [1.0, 2.0]), "u": ("x", [3.0, 4.0])})
        seen = []

        def note(d):
            seen.append("".join(d))
            return d[["v", "u"]]

        for options in ({"exact": False}, {}):
            xjax.compat.install(**options)
            import xarray_jax
            results = [
                jax.jit(lambda d: note(d))(ds),
                xjax.jit(note, dynamic="x")(ds),
                xarray_jax.vmap(note, "x")(ds),
                *xarray_jax.scan(lambda c, x: (note(c), note(x)), ds.sum(), "x", ds),
                jax.grad(lambda d: note(d).u.data.sum())(ds),
            ]
            print(*set(seen), *{"".join(each) for each in results})
            seen.clear()
        print(float(jax.tree.map(lambda a, b: a - b, ds, ds[["u", "v"]]).u.sum()))
        print(xr.get_options().get("arithmetic_compat", "override"))
        print(xarray_jax.pytree.unwrap is xarray_jax.unwrap, xarray_jax.core.DatasetOrDataArray)
    """)
    assert printed.splitlines() == ["vu vu", "uv uv", "0.0", "override", "True ~DatasetOrDataArray"]
