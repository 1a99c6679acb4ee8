# ruff: noqa: E501
"""Removes or changes each private target in turn, and prints what its operation then does.

Each trial is a fork of this process, made before xjax is imported or JAX has started a thread.
"""

import builtins
import functools
import inspect
import json
import os
import runpy
import sys
import warnings
from pathlib import Path

import jax
import numpy as np
import xarray as xr

# For each private target, something that cannot do without it.
NEEDED_BY = {
    "Coordinates._construct_direct": "xr.DataArray(a.data, {'x': a.data[:, 0]}, a.dims)",
    "Coordinates._merge_inplace": "a.__iadd__(a)",
    "DataArray._construct_direct": "a",
    "DataArray._item_key_to_dict": "a.__setitem__(a.data[0].argmax(), 0)",
    "DataArray._unary_op": "a.round(-1)",
    "DataTree._set_node_data": "jax.tree.map(abs, xr.DataTree(host.to_dataset()))",
    "Dataset._binary_op": "a.data * a.to_dataset()",
    "Dataset._construct_direct": "jax.tree.map(abs, a.to_dataset())",
    "Dataset._integrate_one": "a.integrate('x')",
    "Dataset._isel_fancy": "a.isel(x=[1, 0])",
    "Variable._binary_op": "a < 300",
    "Variable._broadcast_indexes": "a[0]",
    "Variable._copy": "xjax.traceable(abs)(a)",
    "Variable._getitem_with_mask": "a.reindex(x=[9])",
    "Variable._inplace_binary_op": "a.__iadd__(1)",
    "Variable._replace": "a.shift(x=1)",
    "Variable._unary_op": "a.to_dataset().round()",
    "Variable._unravel_argminmax": "a.argmax('x')",
    "Variable._unstack_once": "xjax.traceable(abs)(a)",
    "alignment:Aligner.__init__": "xr.align(a, a)",
    "alignment:_get_broadcast_dims_map_common_coords": "xr.broadcast(a.to_dataset())",
    "apply_ufunc:apply_variable_ufunc": "np.sqrt(a)",
    "common:_full_like_variable": "xr.zeros_like(a)",
    "computation:_calc_idxminmax": "a.idxmax('x')",
    "computation:_cov_corr": "xr.corr(a, a)",
    "computation:polyval": "xr.polyval(a.x, a.polyfit('x', 1).polyfit_coefficients)",
    "concat:_calc_concat_over": "xr.concat([traced(a), traced(a + 1)], 'y', coords='different', compat='equals')",
    "coordinates:assert_coordinate_consistent": "a.assign_coords(y=a.data[0]).isel(y=a.assign_coords(y=a.data[1]).argmax('x'))",
    "coordinates:create_coords_with_default_indexes": "xr.DataArray(a.data, {'x': a.data[:, 0]}, a.dims)",
    "dtypes:NA": "a.idxmax('x')",
    "duck_array_ops:array_equiv": "a.variable.equals(a.variable + 1)",
    "duck_array_ops:array_notnull_equiv": "traced(a) + traced(a + 1)",
    "duck_array_ops:astype": "a.astype(int)",
    "duck_array_ops:einsum": "xr.dot(a, a)",
    "duck_array_ops:gradient": "a.differentiate('x')",
    "duck_array_ops:least_squares": "a.polyfit('x', 1)",
    "duck_array_ops:push": "a.ffill('x')",
    "duck_array_ops:timedelta_to_numeric": "a.assign_coords(x=xr.date_range('2020', periods=3)).interpolate_na('x', max_gap='1D')",
    "groupby:DataArrayGroupByBase._concat_shortcut": "grouped(a).mean()",
    "groupby:DataArrayGroupByBase.reduce": "grouped(a).mean()",
    "groupby:DatasetGroupByBase.reduce": "grouped(a.to_dataset()).mean()",
    "groupby:GroupBy.quantile": "grouped(a).quantile(0.5)",
    "groupby:_resolve_group": "grouped(a)",
    "groupby:concat": "grouped(a).mean()",
    "indexes:PandasIndex.sel": "a.sel(x=1)",
    "indexing:expanded_indexer": "a[0]",
    "merge:collect_variables_and_indexes": "xr.merge([{'y': a.data[0]}])",
    "merge:unique_variable": "traced(a) + traced(a + 1)",
    "missing:_floatize_x": "a.assign_coords(x=xr.date_range('2020', periods=3)).interp(x='2020-01-02')",
    "missing:_localize": "a.interp(x=0.5)",
    "missing:decompose_interp": "a.interp(x=0.5)",
    "missing:get_clean_interp_index": "a.interpolate_na('x')",
    "missing:interp": "a.interp(x=0.5)",
    "missing:interp_na": "a.interpolate_na('x')",
    "nputils:warn_on_deficient_rank": "a.polyfit('x', 3)",
    "rolling:DataArrayRolling._array_reduce": "a.rolling(x=2).mean()",
    "rolling:DataArrayRolling.reduce": "a.rolling(x=2).reduce(np.sum)",
    "rolling:DataArrayRolling._counts": "a.rolling(x=2).count()",
    "fit:curvefit._wrapper": "a.curvefit('x', lambda x, k: k * x)",
    "ufuncs:get_array_namespace": "xr.ufuncs.sqrt(a)",
    "variable:_as_shared_dtype": "xr.concat([a, a], 'x')",
    "weighted:Weighted._weighted_quantile._weighted_quantile_1d": "a.weighted(a).quantile(0.5)",
    **{f"weighted:Weighted.{name}": f"a.weighted(a).{name}()" for name in ("mean", "std", "sum", "sum_of_squares", "sum_of_weights", "var")},
    "weighted:Weighted.__init__": "a.weighted(a)",
    "weighted:Weighted.quantile": "a.weighted(a).quantile(0.5)",
}  # fmt: skip
# These change only the wording of a repr or an error, or fetch data for a plot. The rest goes on.
NEEDED_BY |= dict.fromkeys(
    [
        *(f"formatting:{name}" for name in ("inline_variable_array_repr", "short_data_repr")),
        *(
            "plot:DataArrayPlotAccessor.__init__",
            "plot:DatasetPlotAccessor.__init__",
            "indexes:safe_cast_to_index",
            "Variable._to_index",
        ),
    ],
    "repr(a * 2) + repr(a.to_dataset())",
)
# Only explicit mesh axes need this.
NEEDED_BY["groupby:GroupBy._binary_op"] = "repr(grouped(a) - grouped(a).mean())"
# Without these, xarray's own code gives the same results more slowly.
NEEDED_BY |= dict.fromkeys(
    ["duck_array_ops:sum_where", "missing:_bfill"], "repr(a.bfill('x').sum())"
)
# Without these, dynamic labels are pinned. That costs compiles, and gives the same results.
NEEDED_BY |= dict.fromkeys(
    [
        "accessor_dt:CombinedDatetimelikeAccessor.__new__",
        "common:_contains_cftime_datetimes",
        *(
            f"duck_array_ops:{name}"
            for name in ("datetime_to_numeric", "isnull", "lazy_array_equiv")
        ),
        "indexes:PandasIndex._copy",
        "indexes:create_default_index_implicit",
        "variable:as_compatible_data",
    ],
    "repr(xjax.jit(read_dates, dynamic='x')(a.assign_coords(x=xr.date_range('2020', periods=3))))",
)


def read_dates(array):
    return (array * array.x.dt.day).assign_coords(x=array.x.copy() + np.timedelta64(1, "D"))


def traced(array):
    return array.assign_coords(z=array.isel(y=0, drop=True).variable)


def grouped(obj):
    return obj.assign_coords(g=("x", [0, 0, 1])).groupby("g")


def damage(place, how):
    """Hide a name, or rename its parameters, in a way that leaves xarray's own calls working."""
    owner, name, value = place
    if inspect.iscode(value):
        other = (
            {"co_name": "renamed"}
            if how == "removed"
            else {"co_varnames": ("renamed", *value.co_varnames[1:])}
        )
        constants = [x.replace(**other) if x is value else x for x in owner.__code__.co_consts]
        owner.__code__ = owner.__code__.replace(co_consts=tuple(constants))
    elif how == "changed":
        changed = functools.wraps(value)(lambda *args, **options: value(*args, **options))
        changed.__signature__ = inspect.signature(lambda renamed: None)
        is_bound = inspect.ismethod(value)
        setattr(owner, name, staticmethod(changed) if is_bound else changed)
    else:
        plain_getattr = builtins.getattr

        def getattr_without(obj, attribute, *default):
            is_hidden = obj is owner and attribute == name
            if is_hidden and sys._getframe(1).f_globals["__name__"] == "xjax._xarray.internals":
                raise AttributeError(name)
            return plain_getattr(obj, attribute, *default)

        builtins.getattr = getattr_without


def outcome(locate, target, how):
    host = xr.DataArray(np.ones((3, 2), "float32"), {"x": [0, 1, 2]}, ("x", "y"), "v")
    damage(locate(target), how)
    import xjax

    def run(a):
        eval(NEEDED_BY[target], globals() | {"a": a, "host": host, "xjax": xjax})

    assert float(host.rolling(x=1).construct("w").sum()) == 6
    try:
        jax.eval_shape(run, host)
    except Exception as error:
        return str(error)
    return "works"


def main():
    warnings.simplefilter("ignore")
    # The module that finds the targets is loaded alone, since importing xjax would patch them.
    package = Path(__file__).parents[2] / "xjax"
    sys.modules["xjax"] = sys.modules["xjax._base.errors"] = type("Bare", (), {"unsupported": None})
    locate = runpy.run_path(str(package / "_xarray" / "internals.py"))["locate"]
    del sys.modules["xjax"], sys.modules["xjax._base.errors"]
    for target in filter(locate, NEEDED_BY):
        is_function = (
            inspect.iscode(locate(target).value)
            or inspect.isroutine(locate(target).value)
            or target.endswith("gradient")
        )
        for how in sys.argv[1:] if is_function else {"removed"} & set(sys.argv):
            if (child := os.fork()) == 0:
                print(json.dumps([target, outcome(locate, target, how)]), flush=True)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0, target


if __name__ == "__main__":
    main()
