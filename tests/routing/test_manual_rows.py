# ruff: noqa: E501
"""docs/operations.md has a row for every public method of xarray, and each "works" has a case that runs."""

import asyncio
import importlib.util
import inspect
import io
import re
import types

import jax
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.manual import table_rows
from tests.routing.expressions import EVERYDAY, FURTHER
from tests.samples import assert_same, weather

# Those that tests/routing/expressions.py does not call. `d` is a Dataset, `a` one of its arrays,
# `v` a Variable, `t` a DataTree, and `file` and `store` hold `d` on disk.
CASES = {
    "curvefit": "d.height.curvefit('lon', lambda x, k: k * x)",
    "conjugate": "(a * 1j).conjugate().imag",
    "sum_of_squares": "a.weighted(d.height).sum_of_squares('lat')",
    "sum_of_weights": "d.sst.weighted(d.height).sum_of_weights('lat')",
    "notnull": "d.notnull()",
    "apply": "d.apply(abs)",
    "map_blocks": "d.map_blocks(abs)",
    "map_over_datasets": "t.map_over_datasets(lambda x: x * 2)['air'].temp",
    "eval": "d.eval('temp * 2 + wind')",
    "drop": "d.drop('wind')",
    "drop_duplicates": "a.assign_coords(level=[1, 1, 2]).drop_duplicates('level')",
    "reindex_like": "a[:3].reindex_like(a)",
    "broadcast_to": "v[:1].broadcast_to(v.sizes)",
    "update": "(lambda copy: (copy.update({'new': a * 2}), copy)[1])(d.copy())",
    "combine_nested": "xr.combine_nested([a[:3], a[3:]], 'time')",
    "permute_dims": "v.permute_dims('lon', 'lat')",
    "set_dims": "v.set_dims({'member': 2, **v.sizes})",
    "to_array": "d.to_array()",
    "coarsen_reshape": "xr.Variable(list('abc'), v.coarsen_reshape({'lon': 2}, 'exact', 'left')[0])",
    "last": "d.sst.groupby('time.month').last()",
    "backfill": "a.resample(time='3D').backfill()",
    "interp_calendar": "a.interp_calendar(xr.date_range('2021-03', periods=3, calendar='noleap', use_cftime=True))",
    "assign": "d.assign(new=a * 2)",
    "assign_attrs": "a.assign_attrs(units='m')",
    "drop_attrs": "d.drop_attrs()",
    "drop_dims": "d.drop_dims('time')",
    "drop_encoding": "d.drop_encoding()",
    "drop_indexes": "d.drop_indexes('lon')",
    "filter_by_attrs": "d.filter_by_attrs(units='K')",
    "rename_dims": "d.rename_dims(lon='x')",
    "rename_vars": "d.rename_vars(temp='t')",
    "reset_coords": "d.isel(lon=0).reset_coords()",
    "reset_encoding": "d.reset_encoding()",
    "set_coords": "d.assign(land=d.height > 1.5).set_coords('land')",
    "dt": "a * a.time.dt.month",
    "str": "a * a.time.dt.season.str.len()",
    "reorder_levels": "a.stack(z=['lat', 'lon']).reorder_levels(z=['lon', 'lat'])",
    "reset_index": "a.stack(z=['lat', 'lon']).reset_index('z')",
    "set_index": "a.assign_coords(k=('level', [3, 2, 1])).set_index(level='k')",
    "set_xindex": "a.assign_coords(k=('level', [3, 2, 1])).set_xindex('k').sel(k=1)",
    "get_index": "list(a.get_index('lon'))",
    "to_index": "list(a.lon.to_index())",
    "to_index_variable": "a.lon.variable.to_index_variable()",
    "to_coord": "a.lon.variable.to_coord()",
    "get": "d.get('temp')",
    "get_axis_num": "a.get_axis_num('lat')",
    "info": "(d.info(text := io.StringIO()), text.getvalue().count('temp('))",
    "items": "xr.Dataset(dict(d.items()))",
    "keys": "list(d.keys())",
    "values": "sum(d.values())",
    "to_base_variable": "v.to_base_variable()",
    "to_variable": "v.to_variable()",
    "as_variable": "xr.as_variable(a)",
    "close": "d.close()",
    "set_close": "d.copy().set_close(print)",
    "compute": "d.compute()",
    "load": "d.load()",
    "load_async": "asyncio.run(d.load_async())",
    "persist": "d.persist()",
    "unify_chunks": "d.unify_chunks()",
    "drop_nodes": "t.drop_nodes('sea').groups",
    "filter": "t.filter(lambda node: 'temp' in node)['air'].temp",
    "filter_like": "t.filter_like(t.drop_nodes('sea'))['air'].temp",
    "find_common_ancestor": "t['air'].find_common_ancestor(t['sea']).path",
    "isomorphic": "t.isomorphic(t * 2)",
    "iter_lineage": "[node.path for node in t['air'].iter_lineage()]",
    "match": "t.match('air')['air'].temp",
    "orphan": "(lambda node: (node.orphan(), node.temp)[1])(t.copy()['air'])",
    "prune": "t.prune()['air'].temp",
    "relative_to": "t['air'].relative_to(t['sea'])",
    "same_tree": "t['air'].same_tree(t['sea'])",
    "group_subtrees": "[path for path, _ in xr.group_subtrees(t, t)]",
    "from_dataframe": "a * xr.Dataset.from_dataframe(weather().height.to_dataframe()).height",
    "from_dict": "a * xr.DataArray.from_dict(weather().height.to_dict())",
    "from_series": "a * xr.DataArray.from_series(weather().height.to_series())",
    "load_store": "a * xr.Dataset.load_store(xr.backends.NetCDF4DataStore.open(file)).height",
    "load_dataarray": "a * xr.load_dataarray(file)",
    "load_dataset": "a * xr.load_dataset(file).height",
    "load_datatree": "a * xr.load_datatree(file).height",
    "open_dataarray": "a * xr.open_dataarray(file)",
    "open_dataset": "a * xr.open_dataset(file).height",
    "open_datatree": "a * xr.open_datatree(file).height",
    "open_groups": "a * xr.open_groups(file)['/'].height",
    "open_mfdataset": "a * xr.open_mfdataset([file]).height",
    "open_zarr": "a * xr.open_zarr(store()).height",
    "cftime_range": "a.assign_coords(time=xr.cftime_range('2020', periods=10))",
    "date_range_like": "a.assign_coords(time=xr.date_range_like(xr.date_range('2020', periods=10), 'noleap'))",
    "infer_freq": "xr.infer_freq(a.time)",
    "get_options": "xr.get_options()['arithmetic_join']",
    "set_options": "within(xr.set_options(arithmetic_join='outer'), lambda: a[:3] + a[2:])",
    "register_dataarray_accessor": "accessed(xr.register_dataarray_accessor, a)",
    "register_dataset_accessor": "accessed(xr.register_dataset_accessor, d)",
    "register_datatree_accessor": "accessed(xr.register_datatree_accessor, t)['air'].temp",
    "show_backends": "xr.show_backends()",
    "show_versions": "xr.show_versions(io.StringIO())",
}  # fmt: skip
NEEDS = {"open_mfdataset": "dask", "open_zarr": "zarr", "persist": "dask"}


def within(context, f):
    with context:
        return f()


def accessed(register, obj):
    register("doubled")(lambda own: own * 2)
    try:
        return obj.doubled
    finally:
        delattr(type(obj), "doubled")


def public_methods():
    data = weather()
    objects = [xr.Variable, xr.DataArray, xr.Dataset, getattr(xr, "DataTree", xr.Dataset)]
    for obj in (data, data.temp):
        helpers = obj.groupby("time.month"), obj.resample(time="MS"), obj.rolling(time=2)
        objects += map(type, (*helpers, obj.coarsen(time=2), obj.weighted(data.height)))
    members = [member for cls in objects for member in inspect.getmembers(cls)]
    methods = {name for name, value in members if callable(value)}
    functions = {
        name for name in xr.__all__ if callable(getattr(xr, name, None)) and name.islower()
    }
    # Accessors that other packages register are classes, and not xarray's own.
    accessors = {name for name, value in members if isinstance(value, type)}
    return {name for name in (methods - accessors) | functions if not name.startswith("_")}


def statuses():
    rows = table_rows("operations.md")
    return {name: row[1] for row in rows for name in re.findall(r"`(?:\w+\.)?(\w+)`", row[0])}


def names_in(code):
    nested = (names_in(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*nested)


def test_the_manual_classifies_every_public_method_of_xarray():
    assert set(statuses().values()) == {"works", "works eagerly only", "untested"}
    assert sorted(public_methods() - statuses().keys()) == []


def test_whatever_the_manual_says_works_has_a_case():
    assert all(name in names_in(compile(source, name, "eval")) for name, source in CASES.items())
    called = set(CASES).union(*(names_in(f.__code__) for f in (EVERYDAY | FURTHER).values()))
    assert [
        name for name, status in statuses().items() if status == "works" and name not in called
    ] == []


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("rows") / "height.nc"
    weather().height.to_netcdf(path)
    return path


PRESENT = public_methods() | {"dt", "str"}
if hasattr(xr.Dataset, "eval") and "pd.eval" in inspect.getsource(xr.Dataset.eval):
    PRESENT -= {"eval"}  # as the manual says, it works only where xarray does not ask pandas


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name", [x for x in CASES if x in PRESENT and importlib.util.find_spec(NEEDS.get(x, "xarray"))]
)
@pytest.mark.sampled
def test_it_gives_numpys_answer_eagerly_and_under_jit(name, file):
    plain_results = []

    def store():
        weather()[["height"]].to_zarr(file.with_suffix(".zarr"), mode="w")
        return file.with_suffix(".zarr")

    def run(d):
        names = {
            "d": d,
            "a": d.temp,
            "v": d.height.variable,
            "file": file,
            "store": store,
            "np": np,
            "io": io,
            "asyncio": asyncio,
        }
        if hasattr(xr, "DataTree"):
            names["t"] = xr.DataTree.from_dict({"air": d[["temp"]], "sea": d[["sst"]]})
        result = eval(CASES[name], globals() | names)
        return result if hasattr(result, "dims") else plain_results.append(result)

    with xr.set_options(use_flox=False):
        want = run(weather())
        for got in (run(xjax.to_jax(weather())), jax.jit(run)(weather())):
            if want is None:
                assert plain_results[1:] == plain_results[:1] * 2
            else:
                assert_same(*(x.compute() for x in (got, want)))
