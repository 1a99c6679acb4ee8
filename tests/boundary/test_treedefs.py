import copy
import datetime
import gc
import itertools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xjax
from tests.samples import counting, dated, needs_datatree, run_python, series
from xjax._boundary import frozen, recent

LABELS = {
    "floats_with_nan": lambda: [0.0, np.nan, 2.0],
    "text": lambda: ["a", "b" * 2, "c"],
    "objects": lambda: np.array(["a", None, 3], object),
    "dates": lambda: pd.date_range("2020", periods=3),
    "zoned": lambda: pd.date_range("2020", periods=3, tz="Asia/Tokyo"),
    "durations": lambda: pd.to_timedelta([1, 2, 3], "h"),
    "cftime": lambda: xr.date_range("2020", periods=3, calendar="360_day", use_cftime=True),
    "other_calendar": lambda: xr.date_range("2020", periods=3, calendar="noleap", use_cftime=True),
    "categories": lambda: pd.CategoricalIndex(list("aba")),
    "intervals": lambda: pd.interval_range(0, 3),
    "integers": lambda: [1, 2, 3],
    "equal_floats": lambda: [1.0, 2.0, 3.0],
}


def labelled(kind):
    return series().assign_coords(x=LABELS[kind](), other=("x", LABELS[kind]()))


def test_equal_labels_in_new_objects_do_not_retrace_and_others_do():
    identity, traces = counting(lambda a: a)
    for _ in range(2):
        for kind in LABELS:
            result = identity(labelled(kind))
            xr.testing.assert_identical(result, labelled(kind))
            assert result.x.dtype == labelled(kind).x.dtype
            pd.testing.assert_index_equal(result.indexes["x"], labelled(kind).indexes["x"])
    assert len(traces) == len(LABELS)


ATTRS = [
    1,
    1.0,
    True,
    "1",
    np.float32(1),
    np.nan,
    [1],
    (1,),
    np.ones(1),
    np.ones(2),
    {"a": [np.nan]},
    None,
    datetime.date(2020, 1, 1),
    b"1",
    {1, 2},
]


def test_attrs_are_told_apart_by_type_and_value_and_come_back_as_they_were():
    identity, traces = counting(lambda a: a)
    for value in ATTRS + copy.deepcopy(ATTRS):
        back = identity(series(note=value)).attrs["note"]
        assert type(back) is type(value) and repr(back) == repr(value)
    assert len(traces) == len(ATTRS)


def test_a_branch_on_attrs_sees_each_callers_attrs():
    in_kelvin = jax.jit(lambda a: a + 273 if a.x.attrs["units"] == a.units == "degC" else a)
    for units, want in (("K", 1), ("degC", 274)):
        array = series(units=units)
        array.x.attrs["units"] = units
        assert float(in_kelvin(array)[0]) == want


def test_leaves_are_data_by_name_then_traced_coords():
    ds = xr.Dataset({"v": series([1] * 3), "u": series([2] * 3), "id": ("x", list("abc"))})
    keyed, _ = jax.tree_util.tree_flatten_with_path(ds.assign_coords(a=ds.v * 3))
    found = [(jax.tree_util.keystr(path), float(leaf[0])) for path, leaf in keyed]
    assert found == [("['u']", 2), ("['v']", 1), ("['a']", 3)]


def test_variable_order_is_kept_and_counts_but_coord_order_does_not():
    ds = xr.Dataset({"v": series(), "u": series(), 3: series()}, {"a": 1, "b": 2})
    assert list(jax.jit(lambda d: d)(ds)) == ["v", "u", 3]
    assert jax.tree.structure(ds) != jax.tree.structure(ds[["u", "v", 3]])
    assert jax.tree.structure(ds) == jax.tree.structure(ds.drop_vars("a").assign_coords(a=1) * 2)


def test_one_treedef_unflattens_the_leaves_of_another_order():
    ds = xr.Dataset({"v": series([1] * 3), "u": series([2] * 3)})
    assert float(jax.tree.structure(ds[["u", "v"]]).unflatten(jax.tree.leaves(ds)).v[0]) == 1


@pytest.mark.parametrize("size", [3, 20000])
def test_a_treedef_is_a_snapshot(size):
    def make():
        return xr.DataArray(
            jnp.ones(size), {"depth": ("x", np.ones(size))}, "x", attrs={"flags": [1]}
        )

    scaled, array = jax.jit(lambda a: (a * a.depth).assign_attrs(a.attrs)), make()
    result = scaled(array)
    result.attrs["flags"].append(2)
    result.depth.attrs["note"] = "edited"
    with pytest.raises(ValueError, match="read-only"):
        result.depth.values[:] = 7
    array.depth.values[1] = 5
    assert float(scaled(array)[1]) == 5
    xr.testing.assert_identical(scaled(make()), make())


def test_a_read_only_view_of_a_changing_array_is_watched():
    base = np.ones(20000)
    view = base[:]
    view.flags.writeable = False
    array = xr.DataArray(jnp.ones(20000), dims="x").assign_coords(depth=xr.Variable("x", view))
    scaled = jax.jit(lambda a: a * a.depth)
    scaled(array)
    base[1] = 5
    assert float(scaled(array)[1]) == array.depth.values[1]


def test_a_large_coord_is_copied_once_and_shared():
    array = xr.DataArray(
        jnp.ones((200, 200)), {"lat": (("y", "x"), np.ones((200, 200)))}, ("y", "x")
    )
    first, second = jax.jit(lambda a: a)(array), jax.jit(lambda a: -a)(array.copy(deep=True))
    assert first.lat.data is second.lat.data is xjax.to_jax(array).lat.data


def test_snapshots_go_with_their_treedefs_but_for_a_few_recent_ones():
    recent._kept.clear()
    recent._last_with_outline.clear()
    gc.collect()
    before = len(frozen._by_content), len(frozen._by_identity)
    for i in range(200):
        jax.tree.structure(series(x=(i, -1, -2)))
    assert 0 < len(recent._kept) <= 32
    recent._kept.clear()
    recent._last_with_outline.clear()
    gc.collect()
    assert len(frozen._by_content) <= before[0] and len(frozen._by_identity) <= before[1]


def test_indexes_survive():
    grid = xr.DataArray(jnp.ones((2, 3)), {"y": [0, 1], "x": list("abc")})
    stacked = jax.jit(lambda a: a.sel(y=[0, 1]).stack(cell=["y", "x"]))(grid)
    xr.testing.assert_identical(jax.jit(lambda a: a.unstack())(stacked), grid)
    second = series().assign_coords(station=("x", list("abc"))).set_xindex("station")
    assert float(jax.jit(lambda a: a)(second).sel(station="b")) == 2
    assert "x" not in jax.jit(lambda a: a)(series().drop_indexes("x")).xindexes


@pytest.mark.skipif(not hasattr(xr.indexes, "RangeIndex"), reason="xarray has no RangeIndex")
def test_a_custom_index_survives():
    def make(stop):
        index = xr.indexes.RangeIndex.linspace(0, stop, 3, dim="x")
        return xr.DataArray(jnp.ones(3), xr.Coordinates.from_xindex(index))

    identity, traces = counting(lambda a: a)
    for stop in (1, 2, 1):
        xr.testing.assert_identical(identity(make(stop)), make(stop))
    assert len(traces) == 2


def test_a_traced_coord_is_still_a_leaf_after_device_get():
    array = jax.jit(lambda a: a.assign_coords(height=a * 10))(series())
    on_host = jax.device_get(array)
    assert isinstance(on_host.height.data, np.ndarray) and on_host.height.attrs == {}
    assert jax.tree.structure(on_host) == jax.tree.structure(array)
    assert len(jax.tree.leaves(on_host[1:] * 2)) == 2
    assert len(jax.tree.leaves(xjax.to_numpy(on_host))) == 1


def test_integers_too_large_for_jax_ride_along_unharmed():
    ds = xr.Dataset({"t": series(), "id": ("x", [2**40, 1, 2])})
    assert jax.jit(lambda d: d)(ds)["id"].values.tolist() == [2**40, 1, 2]


def test_variables_are_pytrees():
    plain, index = series(units="K").variable, xr.IndexVariable("x", [0.1, 0.2])
    for variable in (plain, index):
        back = jax.jit(lambda v: v)(variable)
        assert type(back) is type(variable) and back.identical(variable)


@pytest.mark.parametrize(
    "leaf",
    [None, 0, "name", object(), np.float32, np.ones((2, 2)), np.ones(4)],
    ids=lambda x: type(x).__name__,
)
def test_any_object_is_a_leaf_that_prints_and_refuses_use(leaf):
    treedef = jax.tree.structure(xr.Dataset({"t": series()}))
    tree = treedef.unflatten([leaf])
    assert treedef.flatten_up_to(tree)[0] is leaf is xjax.unwrap(tree.t)
    assert "Placeholder" in repr(tree) and "Placeholder" in repr(tree.t)
    for use in (lambda a: a + 1, lambda a: a.mean(), lambda a: a.values, lambda a: a[0], np.sqrt):
        with pytest.raises(TypeError, match=r"xjax\.unwrap"):
            use(tree.t)


def test_raw_vmap_points_to_the_named_one():
    with pytest.raises(TypeError, match=r"xjax\.vmap"):
        jax.vmap(lambda a: a * 2)(series())


def test_a_treedef_pickles_and_prints_briefly():
    big = xr.Dataset(
        {f"v{i}": labelled("cftime") for i in range(50)}, attrs={"range": np.arange(999)}
    )
    treedef = jax.tree.structure(big.assign_coords(y=np.arange(9999)))
    assert pickle.loads(pickle.dumps(treedef)) == treedef
    assert len(repr(treedef)) < 600 and "v0(x)" in repr(treedef)
    assert repr(jax.tree.structure(series(units="K"))) != repr(
        jax.tree.structure(series(units="m"))
    )


def test_tree_map_refuses_labels_that_differ():
    with pytest.raises(ValueError, match="30, 20, 10"):
        jax.tree.map(jnp.add, series(), series(x=(30, 20, 10)))


def test_a_traced_attr_is_refused():
    with pytest.raises(ValueError, match="assign_coords"):
        jax.jit(lambda a: a.assign_attrs(peak=a.max().data))(series())


@needs_datatree
def test_a_datatree_crosses_jit_and_grad():
    nodes = {
        "/": xr.Dataset(coords={"x": [10, 20, 30]}, attrs={"a": 1}),
        "sea/deep": series().to_dataset(),
        "air": (series() * 2).to_dataset(),
    }
    tree = xr.DataTree.from_dict(nodes, name="earth")
    assert jax.jit(lambda t: t)(tree).identical(tree)
    assert jax.jit(lambda t: t)(tree["sea/deep"]).t.x.values.tolist() == [10, 20, 30]
    paths = [jax.tree_util.keystr(p) for p, _ in jax.tree_util.tree_flatten_with_path(tree)[0]]
    assert paths == ["['air/t']", "['sea/deep/t']"]
    gradient = jax.jit(xjax.grad(lambda t: (t * t).mean("x")["air"].t))(tree)
    np.testing.assert_allclose(gradient["air"].t.sel(x=30), 4)
    assert "Placeholder" in repr(jax.tree.map(lambda x: x[:2], tree)["air"])
    assert float(jax.jit(lambda d: d.t.sum())(tree["air"].dataset)) == 12


def test_a_second_registration_says_how_to_proceed():
    printed = run_python("""
        import jax, xarray
        jax.tree_util.register_pytree_node(xarray.Dataset, print, print)
        try:
            import xjax
        except ImportError as error:
            print(error)
    """)
    assert "already registered xarray.Dataset" in printed and "xjax.compat.install()" in printed


def test_durations_in_attrs_keep_their_unit():
    identity = jax.jit(lambda a: a)
    for step in (np.timedelta64(1, "D"), np.timedelta64(24, "h"), np.timedelta64("NaT", "s")):
        assert repr(identity(xr.DataArray(0.0, attrs={"step": step})).step) == repr(step)


def _swap_first_label(data):
    data.indexes["x"]._data[0] += 1


EDITS = {
    "attr": lambda data: data.u.attrs.update(units="m"),
    "own_attr": lambda data: data.attrs.update(u="x"),
    "type_of_attr": lambda data: data.u.attrs.update(units=np.str_("K")),
    "label": _swap_first_label,
    "step": lambda data: setattr(data.indexes["time"], "freq", None),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_in_place_is_seen_though_the_labels_were_just_split(edit):
    coords = {"time": pd.date_range("2020", periods=2), "x": np.array([1.0, 5.0])}
    data = xr.Dataset({"u": (("time", "x"), jnp.ones((2, 2)), {"units": "K"})}, coords)
    before = jax.tree.structure(data)
    assert jax.tree.structure(data) == before
    EDITS[edit](data)
    assert jax.tree.structure(data) != before


def test_attrs_keep_their_order_though_equal_labels_were_just_split():
    for attrs in {"a": "1", "b": "2"}, {"b": "2", "a": "1"}:
        assert list(jax.tree.map(jnp.sin, xr.DataArray(jnp.ones(2), attrs=attrs)).attrs) == [*attrs]


def test_a_variable_that_holds_a_multiindex_keeps_its_levels():
    stacked = xr.DataArray(np.ones((2, 2)), {"p": [1, 2], "q": ["a", "b"]}).stack(z=["p", "q"])
    held = jax.jit(lambda a: a.z)(stacked)
    assert held.variable.to_index().equal_levels(stacked.indexes["z"])
    assert held.variable.to_index().names == ["p", "q"]


def test_a_level_keeps_its_dtype_after_a_broadcast():
    stacked = xr.DataArray(np.ones((2, 2)), {"p": [1, 2], "q": ["a", "b"]}).stack(z=["p", "q"])
    spread = xr.broadcast(stacked, stacked.z)[0]
    assert jax.jit(lambda a: a)(spread).q.dtype == spread.q.dtype


def test_labels_that_differ_from_recent_ones_only_in_an_index_are_their_own():
    batches = [dated(start, 4, step) for start in ("2020", "2021") for step in ("1h", "60min", "D")]
    batches += [dated(periods=5), dated().assign_coords(x=[1, 2, 4])]
    treedefs = [jax.tree.structure(xjax.to_jax(each)) for each in batches]
    assert all(a != b for a, b in itertools.combinations(treedefs, 2))
    for batch, treedef in zip(batches, treedefs, strict=True):
        rebuilt = treedef.unflatten([batch.data])
        xr.testing.assert_identical(rebuilt, batch)
        assert rebuilt.indexes["time"].freqstr == batch.indexes["time"].freqstr
        assert treedef == jax.tree.structure(batch)  # NumPy's data goes the long way
