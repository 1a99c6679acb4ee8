# ruff: noqa: E501
"""xarray's private names: where each lives, and the parameters that xjax expects of it.

xarray may move, rename or change any of these in any release. So nothing imports them. Code asks
for one by its target, with `private`, at the moment it is needed. If the name is gone, or has
other parameters than are declared here, that operation is refused and the others go on working.

A target is "Class.attribute" for one of xarray's public classes, or "module:name" or
"module:Class.attribute", where `module` is a key of `_MODULES` or a module of `xarray.core`.
"""

import functools
import inspect
import pkgutil
import re
import types
from typing import Any, NamedTuple

import pandas as pd
import xarray as xr

from xjax._base.errors import unsupported

# Where each module has lived, newest first. A colon names a class that had its functions.
_MODULES = {
    "alignment": ("structure.alignment", "core.alignment"),
    "apply_ufunc": ("computation.apply_ufunc", "core.computation"),
    "computation": ("computation.computation", "core.computation"),
    "concat": ("structure.concat", "core.concat"),
    "conventions": ("conventions",),
    "fit": ("computation.fit", "core.dataset:Dataset"),
    "merge": ("structure.merge", "core.merge"),
    "plot": ("plot.accessor",),
    "rolling": ("computation.rolling", "core.rolling"),
    "ufuncs": ("ufuncs",),
    "weighted": ("computation.weighted", "core.weighted"),
}
# The packages of xarray that compute. Functions from any other place are the user's.
_OWN_CODE = re.compile(r"xarray\.(core|computation|structure|namedarray|compat|coding|ufuncs)\b")

# The slots that objects are taken apart and built by. Without them xjax can do nothing.
LAYOUT = (
    *(f"Variable.{name}" for name in ("_dims", "_data", "_attrs", "_encoding")),
    *(f"DataArray.{name}" for name in ("_variable", "_coords", "_name", "_indexes")),
    *(f"Dataset.{name}" for name in ("_variables", "_coord_names", "_dims", "_attrs", "_indexes")),
)
# The parts of an index and of its wrappers that dynamic labels stand in for.
INDEX_LAYOUT = (
    "indexes:PandasIndex.index",
    "indexing:PandasMultiIndexingAdapter.level",
    *(f"indexing:PandasIndexingAdapter.{name}" for name in ("_dtype", "array", "get_duck_array")),
)
# What xarray's code for labels may hand to a step that an export stores. One that is gone is then
# not on the list of steps.
IN_EXPORTS = (
    *(f"indexing:{kind}Indexer" for kind in ("Basic", "Outer", "Vectorized")),
    *(
        f"duck_array_ops:{name}"
        for name in "array_all array_any array_equiv array_notnull_equiv count cumsum datetime_to_numeric isnull max mean median min prod std sum var".split()
    ),
    "common:_contains_cftime_datetimes",
    "variable:as_compatible_data",
)

# Each target's parameters, in every release since 2023.12. "a|b" was renamed, "a?" came or went,
# and "..." is any more. None is for what is not a function.
PRIVATE: dict[str, str | None] = {
    **dict.fromkeys(LAYOUT + INDEX_LAYOUT + IN_EXPORTS),
    "Coordinates._merge_inplace": "self other compat?",
    "Coordinates._construct_direct": "coords indexes dims",
    "DataArray._construct_direct": "variable coords name indexes",
    "DataArray._item_key_to_dict": "self key",
    "DataArray._unary_op": "self f args kwargs",
    "DataTree._set_node_data": "self dataset",
    "Dataset._binary_op": "self other f reflexive join",
    "Dataset._construct_direct": "variables coord_names dims attrs indexes encoding close",
    "Dataset._integrate_one": "self coord datetime_unit cumulative",
    "Dataset._isel_fancy": "self indexers drop missing_dims",
    "Variable._binary_op": "self other f reflexive",
    "Variable._broadcast_indexes": "self key",
    "Variable._copy": "self deep data memo",
    "Variable._getitem_with_mask": "self key fill_value",
    "Variable._inplace_binary_op": "self other f",
    "Variable._replace": "self dims data attrs encoding",
    "Variable._to_index": "self",
    "Variable._unary_op": "self f args kwargs",
    "Variable._unravel_argminmax": "self argminmax dim axis keep_attrs skipna",
    "Variable._unstack_once": "self index dim fill_value sparse full_product?",
    "accessor_dt:CombinedDatetimelikeAccessor.__new__": "cls obj",
    "alignment:Aligner.__init__": "self objects join indexes exclude_dims ...",
    "alignment:_get_broadcast_dims_map_common_coords": "args exclude",
    "apply_ufunc:_UFuncSignature": None,
    "apply_ufunc:apply_variable_ufunc": "func args signature exclude_dims dask output_dtypes vectorize keep_attrs dask_gufunc_kwargs",
    "common:_contains_cftime_datetimes": "array",
    "common:_full_like_variable": "other fill_value dtype chunks chunked_array_type from_array_kwargs",
    "computation:_calc_idxminmax": "array func dim skipna fill_value keep_attrs",
    "computation:_cov_corr": "da_a da_b weights? dim ddof method",
    "computation:polyval": "coord coeffs degree_dim",
    "concat:_calc_concat_over": "datasets dim dim_names|all_dims data_vars coords compat",
    "coordinates:assert_coordinate_consistent": "obj coords",
    "coordinates:create_coords_with_default_indexes": "coords data_vars",
    "dataarray:_THIS_ARRAY": None,
    "dtypes:NA": None,
    "duck_array_ops:array_equiv": "arr1 arr2",
    "duck_array_ops:array_notnull_equiv": "arr1 arr2",
    "duck_array_ops:astype": "data dtype xp? kwargs",
    "duck_array_ops:datetime_to_numeric": "array offset datetime_unit dtype",
    "duck_array_ops:einsum": "args kwargs",
    "duck_array_ops:gradient": "f varargs axis edge_order",
    "duck_array_ops:isnull": "data",
    "duck_array_ops:lazy_array_equiv": "arr1 arr2",
    "duck_array_ops:least_squares": "lhs rhs rcond skipna",
    "duck_array_ops:push": "array n axis method?",
    "duck_array_ops:sum_where": "data axis dtype where",
    "duck_array_ops:timedelta_to_numeric": "value datetime_unit dtype",
    "fit:curvefit._wrapper": "Y",
    "formatting:inline_variable_array_repr": "var max_width",
    "formatting:short_data_repr": "array",
    "groupby:DataArrayGroupByBase._concat_shortcut": "self applied dim positions",
    "groupby:DataArrayGroupByBase.reduce": "self func dim axis keep_attrs keepdims? shortcut kwargs",
    "groupby:DatasetGroupByBase.reduce": "self func dim axis keep_attrs keepdims? shortcut kwargs",
    "groupby:GroupBy._binary_op": "self other f reflexive",
    "groupby:GroupBy._group_dim": None,
    "groupby:GroupBy._group_indices": None,
    "groupby:GroupBy._obj": None,
    "groupby:GroupBy._original_obj": None,
    "groupby:GroupBy.encoded": None,
    "groupby:GroupBy.quantile": "self q dim method keep_attrs skipna interpolation?",
    "groupby:_resolve_group": "obj group",
    "groupby:concat": "objs dim ...",
    "indexes:PandasIndex._copy": "self deep memo",
    "indexes:PandasIndex.sel": "self labels method tolerance",
    "indexes:create_default_index_implicit": "dim_variable all_variables",
    "indexes:safe_cast_to_index": "array",
    "indexing:ExplicitlyIndexed": None,
    "indexing:PandasIndexingAdapter": None,
    "indexing:PandasMultiIndexingAdapter": None,
    "indexing:expanded_indexer": "key ndim",
    "merge:collect_variables_and_indexes": "list_of_mappings indexes",
    "options:OPTIONS": None,
    "nputils:warn_on_deficient_rank": "rank order",
    "merge:unique_variable": "name variables compat equals",
    "missing:_floatize_x": "x new_x",
    "missing:_bfill": "arr n axis",
    "missing:_localize": "var|obj indexes_coords",
    "missing:decompose_interp": "indexes_coords",
    "missing:get_clean_interp_index": "arr dim use_coordinate strict",
    "missing:interp": "var indexes_coords method kwargs",
    "missing:interp_na": "self dim use_coordinate method limit max_gap keep_attrs kwargs",
    "plot:DataArrayPlotAccessor.__init__": "self darray",
    "plot:DatasetPlotAccessor.__init__": "self dataset",
    "rolling:DataArrayRolling._array_reduce": "self array_agg_func bottleneck_move_func numbagg_move_func rolling_agg_func keep_attrs fillna kwargs",
    "rolling:DataArrayRolling.reduce": "self func keep_attrs sliding_window_view_kwargs? kwargs",
    "rolling:DataArrayRolling._counts": "self keep_attrs",
    "ufuncs:get_array_namespace": "args",
    "variable:_as_shared_dtype": "variables",
    "variable:as_compatible_data": "data fastpath",
    "weighted:Weighted.__init__": "self obj weights",
    "weighted:Weighted._weighted_quantile._weighted_quantile_1d": "data weights q skipna method",
    "weighted:Weighted.mean": "self dim skipna keep_attrs",
    "weighted:Weighted.quantile": "self q dim keep_attrs skipna",
    "weighted:Weighted.std": "self dim skipna keep_attrs",
    "weighted:Weighted.sum": "self dim skipna keep_attrs",
    "weighted:Weighted.sum_of_squares": "self dim skipna keep_attrs",
    "weighted:Weighted.sum_of_weights": "self dim keep_attrs",
    "weighted:Weighted.var": "self dim skipna keep_attrs",
}

# What xjax uses of other packages' insides. Where one changes, the general way is taken instead.
# The attribute in which each kind of pandas index keeps its array, in pandas 2 and 3.
PANDAS_BUFFERS = {pd.Index: "_data", pd.DatetimeIndex: "_data._ndarray", pd.TimedeltaIndex: "_data._ndarray"}  # fmt: skip
# The module and name of the closure that flox gives to `apply_ufunc`.
FLOX_REDUCTION = ("flox.xarray", "xarray_reduce.<locals>.wrapper")


class PatchSite(NamedTuple):
    """The module, class or function that has a name, and what it has under it."""

    owner: object
    name: str
    value: object


def _member(owner: object, name: str) -> object:
    """An attribute; or for a function, the code of one that is defined inside it."""
    if not isinstance(owner, types.FunctionType):
        return getattr(owner, name)
    for constant in inspect.unwrap(owner).__code__.co_consts:
        if isinstance(constant, types.CodeType) and constant.co_name == name:
            return constant
    raise AttributeError(name)


def locate(target: str) -> PatchSite | None:
    """Where a target is in the installed xarray, if it has it."""
    module, _, path = target.rpartition(":")
    *outer, name = path.split(".")
    homes = [f"xarray.{each}" for each in _MODULES.get(module, [f"core.{module}"])]
    for home in homes if module else ["xarray"]:
        try:
            owner: object = pkgutil.resolve_name(home if ":" in home else f"{home}:")
            for each in outer:
                owner = _member(owner, each)
            return PatchSite(owner, name, _member(owner, name))
        except (ImportError, AttributeError):
            continue
    return None


def _parameters(function: object) -> list[str]:
    if isinstance(function, types.CodeType):
        return list(function.co_varnames[: function.co_argcount + function.co_kwonlyargcount])
    return list(inspect.signature(function).parameters) if callable(function) else []


def _pattern(declared: str) -> str:
    def word(text: str) -> str:
        return ".*" if text == "..." else f"(({text.rstrip('?')}) )" + "?" * text.endswith("?")

    return "".join(map(word, declared.split()))


def fault_of(target: str) -> str | None:
    """What is wrong with a target in the installed xarray, if anything."""
    place, declared = locate(target), PRIVATE.get(target)
    if place is None:
        return f"xarray {xr.__version__} has no {target!r}, which xjax needs for it"
    found = [] if declared is None else _parameters(place.value)
    if declared is None or re.fullmatch(_pattern(declared), "".join(f"{x} " for x in found)):
        return None
    return (
        f"xarray {xr.__version__} has changed the parameters of {target!r}, which xjax needs for "
        f"it, to ({', '.join(found)})"
    )


def refusal(operation: str, fault: str) -> Exception:
    """The error for an operation that needs a target with this fault."""
    return unsupported(operation, fault, "Upgrade xjax, or install an xarray that it supports.")


@functools.cache
def private(target: str) -> Any:
    """The value of a declared target, or an error if it is not as declared."""
    if target not in PRIVATE:
        raise LookupError(f"Declare {target!r} in {__name__} first.")
    place, fault = locate(target), fault_of(target)
    if place is None or fault:
        raise refusal("This operation", str(fault))
    return place.value


def require(*targets: str) -> None:
    """Raise unless each of the targets is as declared."""
    for target in targets:
        private(target)


@functools.cache
def is_computing_module(name: str) -> bool:
    """Whether a module has functions that xarray computes with."""
    return bool(_OWN_CODE.match(name))
