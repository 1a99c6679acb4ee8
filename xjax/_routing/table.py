# ruff: noqa: E501
"""Everything that xjax intercepts in xarray. `patch.py` describes the kinds of row."""

import operator

from xjax._base import stand_ins
from xjax._dynamic.indexes import computed, read_index, rewrapped
from xjax._dynamic.operations import ask
from xjax._kernels.quantiles import weighted_quantile
from xjax._routing import explain, names, precision
from xjax._routing.conditions import always, either_operand, later_operand, own_array, own_values
from xjax._routing.duck import with_ducks
from xjax._routing.dynamic import dates, labels, lookups, postponed
from xjax._routing.dynamic.labels import any_dynamic
from xjax._routing.eager import (
    as_one_program,
    compiled_eagerly,
    map_as_programs,
    maps_a_weighted_reduction,
)
from xjax._routing.ops import (
    alignment,
    apply,
    arithmetic,
    array_functions,
    coords,
    dim_order,
    extremes,
    gaps,
    groupby,
    indexing,
    interp,
    on_ducks,
    output,
    rolling,
    selection,
    statistics,
    traced_groups,
    views,
)
from xjax._routing.ops.on_ducks import variable_with_ducks
from xjax._routing.patch import Explain, Provide, Replace, Retry, Row, Substitute, Watch, installing
from xjax._routing.sharded import (
    has_explicit_axes,
    original_on_auto_axes,
    sharded,
    sharded_in_place,
)


def _both(*methods: str) -> tuple[str, ...]:
    return tuple(f"{cls}.{method}" for cls in ("DataArray", "Dataset") for method in methods)


def _all(*methods: str) -> tuple[str, ...]:
    return (*_both(*methods), *(f"Variable.{method}" for method in methods))


def _of_indexes(*methods: str) -> tuple[str, ...]:
    return tuple(
        f"indexes.{cls}.{x}" for cls in ("PandasIndex", "PandasMultiIndex") for x in methods
    )


_OPERATORS = "add sub mul truediv floordiv mod pow and or xor lshift rshift".split()
_ARITHMETIC = _all(
    *(f"__{prefix}{name}__" for prefix in ("", "r") for name in _OPERATORS),
    *(f"__{name}__" for name in ("lt", "le", "gt", "ge", "eq", "ne")),
)
_IN_PLACE = _all(*(f"__i{name}__" for name in _OPERATORS))
_UNARY = _all(
    "__neg__", "__pos__", "__abs__", "__invert__", "round", "argsort", "conj", "conjugate"
)
_GROUPS = _both("groupby", "groupby_bins", "resample")
_WINDOWS = _both("rolling", "cumulative")
_WEIGHTED = tuple(
    f"weighted:Weighted.{name}"
    for name in ("sum_of_weights", "sum_of_squares", "sum", "mean", "var", "std", "quantile")
)
_EXPORTS = (
    *_both("to_netcdf", "to_zarr", "to_dataframe", "to_pandas"),
    "DataArray.to_series",
    "DataArray.to_masked_array",
)
_BAD_KEY = (IndexError, TypeError, ValueError, KeyError, AttributeError)

# fmt: off
# xarray's rolling module imports numba if it is there, so these wait until they are needed.
ROLLING_ROWS: list[Row] = [
    Replace("rolling:DataArrayRolling._array_reduce", sharded(rolling.reduce), rolling.rolls_jax, needed_by=_WINDOWS, named=names.rolling),
    Replace("rolling:DataArrayRolling.reduce", compiled_eagerly(rolling.reduce_by_function), rolling.rolls_jax, needed_by=_WINDOWS),
    Replace("rolling:DataArrayRolling._counts", compiled_eagerly(rolling.counts), rolling.rolls_jax, needed_by=_WINDOWS, named="rolling.count"),
]

_with_rolling_rows = installing(ROLLING_ROWS)

ROWS: list[Row] = [
    # Operators.
    Replace("Variable._binary_op", sharded(arithmetic.binary_op), either_operand, needed_by=_ARITHMETIC),
    Replace("Variable._inplace_binary_op", views.writing(sharded_in_place(arithmetic.inplace_op)), either_operand, needed_by=_IN_PLACE),
    Replace("Variable._unary_op", sharded(arithmetic.unary_op), own_array, needed_by=_UNARY),
    Replace("DataArray._unary_op", arithmetic.unary_op, own_values, needed_by=_UNARY),
    Replace("Dataset._binary_op", arithmetic.as_ufunc, arithmetic.raw_array_on_left, needed_by=tuple(f"Dataset.__r{name}__" for name in _OPERATORS)),
    Replace(_all("__pow__"), arithmetic.not_implemented, arithmetic.exponent_is_marker),
    Replace("DataTree.__pow__", arithmetic.not_implemented, arithmetic.exponent_is_marker, since="2024.10"),

    # Array functions that xarray applies: its own, NumPy's and the user's.
    Replace("Variable.reduce", compiled_eagerly(apply.reduce), own_array, needed_by=_both("reduce"), named=names.reduction),
    Replace("Variable.coarsen", compiled_eagerly(apply.coarsen), own_array, needed_by=_both("coarsen"), named=names.coarsen),
    Replace("apply_ufunc:apply_variable_ufunc", compiled_eagerly(apply.apply_ufunc), apply.ufunc_operands, needed_by=("apply_ufunc", "where", *_all("__array_ufunc__", "where", "fillna", "astype", "clip", "isnull", "notnull"), *_both("isin"))),
    Replace("ufuncs:get_array_namespace", apply.numpy_for_jax, always, needed_by=("ufuncs:_unary_ufunc.__call__", "ufuncs:_binary_ufunc.__call__"), since="2024.11", local=True),
    Substitute("duck_array_ops:astype", apply.cast, needed_by=_all("astype")),
    Substitute("weighted:Weighted._weighted_quantile._weighted_quantile_1d", weighted_quantile, needed_by=_both("weighted")),

    # xarray's own code, on Ducks.
    Replace("Variable.concat", on_ducks.concat, always, needed_by=("concat",), named=names.own),
    Replace("Variable.quantile", compiled_eagerly(statistics.quantile), own_array, needed_by=_both("quantile"), named=names.own),
    Replace("Variable._unravel_argminmax", compiled_eagerly(extremes.position_of_extreme), own_array, needed_by=_all("argmin", "argmax")),
    Replace("Variable.shift", compiled_eagerly(on_ducks.shifting(variable_with_ducks)), needed_by=_both("shift"), named=names.own),
    Replace("Variable.pad", compiled_eagerly(variable_with_ducks), needed_by=_both("pad"), named=names.own),
    Replace("Variable.rolling_window", compiled_eagerly(variable_with_ducks), needed_by=_WINDOWS, named="rolling.construct"),
    Replace("Variable._getitem_with_mask", compiled_eagerly(variable_with_ducks), needed_by=("align", *_both("reindex", "reindex_like")), named="reindex"),
    Replace("variable:_as_shared_dtype", on_ducks.as_shared_dtype, needed_by=("concat",), since="2026.12"),
    Replace("common:_full_like_variable", sharded(on_ducks.full_like), needed_by=("full_like", "ones_like", "zeros_like")),
    Replace("Variable.set_dims", with_ducks, on_ducks.holds_halves_or_keys),
    Replace("Variable.set_dims", compiled_eagerly(operator.call), on_ducks.gains_dims_eagerly),
    Retry("Variable.nbytes", output.byte_count, own_array, (NotImplementedError,)),  # for the random keys of JAX 0.4, not 0.6
    Replace("Dataset.to_dataarray", sharded(with_ducks)),
    Replace("Dataset._integrate_one", compiled_eagerly(with_ducks), needed_by=_both("integrate", "cumulative_integrate"), named="integrate"),
    Replace("Dataset.quantile", sharded(with_ducks), statistics.may_hide_numbers),
    Replace("Dataset.reduce", sharded(with_ducks), statistics.may_hide_numbers),

    # Indexing. `isel` and `sel` index each coord, so a JAX key is looked for only after a failure.
    Retry("Variable.__getitem__", sharded(indexing.get_item), later_operand, _BAD_KEY),
    Replace("Variable.__getitem__", views.indexing(sharded(indexing.get_item)), own_array, named="isel"),
    Replace("Variable.__setitem__", views.writing(sharded_in_place(indexing.set_item)), named="setitem"),
    Replace("Variable.transpose", views.transpose, own_array),
    Replace("Dataset._isel_fancy", sharded(selection.isel), later_operand, needed_by=_both("isel")),
    Replace("DataArray.__setitem__", selection.assign_to_array, selection.assigns_to_jax),
    Replace("Dataset.__setitem__", selection.assign_to_dataset, selection.has_traced_key_or_number),
    Replace("indexes:PandasIndex.sel", selection.sel, selection.has_jax_labels, needed_by=_both("sel")),
    Replace("Dataset.sortby", compiled_eagerly(selection.sortby), named=names.own),

    # Traced coords.
    Replace(("Variable.equals", "IndexVariable.equals"), coords.equals, coords.either_side),
    Replace("Variable.to_index_variable", coords.to_index_variable, own_array),
    Replace(("Variable.to_index", "Variable._to_index"), coords.refuse_index, coords.is_traced),
    Replace("alignment:Aligner.__init__", alignment.align, alignment.has_traced_labels, needed_by=("align", *_ARITHMETIC)),
    Replace("Coordinates._merge_inplace", alignment.in_place, alignment.meet_traced_labels, needed_by=_IN_PLACE),
    Replace("Coordinates.update", alignment.replace_labels, alignment.replaces_traced_labels),
    Retry("merge:unique_variable", coords.unique_variable, needed_by=("merge", *_ARITHMETIC)),
    Retry("coordinates:assert_coordinate_consistent", coords.check_consistent, needed_by=_both("isel", "__setitem__")),
    Retry("concat:_calc_concat_over", coords.keeping_both, needed_by=("concat",)),
    Retry("coordinates:create_coords_with_default_indexes", coords.default_indexes, needed_by=_both("__init__", "assign_coords")),
    Retry("merge:collect_variables_and_indexes", coords.collect, needed_by=("merge", "Dataset.update", *_both("__init__", "assign_coords"))),

    # Kernels, in place of SciPy, bottleneck, numbagg, flox and Python loops.
    Replace("duck_array_ops:einsum", array_functions.einsum, needed_by=("dot", "DataArray.dot", *_both("weighted")), named="dot"),
    Replace("duck_array_ops:push", array_functions.push, needed_by=_both("ffill", "bfill"), named="ffill"),
    Replace("missing:_bfill", array_functions.pull, named="bfill"),
    Replace("duck_array_ops:sum_where", array_functions.sum_where, array_functions.sums_large_or_traced),
    Replace("duck_array_ops:gradient", as_one_program(array_functions.gradient), needed_by=_both("differentiate"), local=True, named="differentiate"),
    Replace("duck_array_ops:least_squares", array_functions.least_squares, needed_by=_both("polyfit")),
    Replace(("DataArray.clip", "Variable.clip"), array_functions.clip, array_functions.called_by_numpy),
    Replace(("DataArray.searchsorted", "Variable.searchsorted"), sharded(array_functions.searchsorted)),
    Replace("Dataset.polyfit", compiled_eagerly(array_functions.polyfit), named=names.own),
    Replace("computation:polyval", compiled_eagerly(precision.polyval), needed_by=("polyval",), named=names.own),
    Replace(("DataArray.interp", "DataArray.interp_like"), sharded(with_ducks), interp.has_extra_float),
    Replace("Dataset.interp", sharded(interp.interp_dataset)),
    Replace("missing:interp", as_one_program(interp.interp), needed_by=_both("interp"), named=names.own),
    Replace("missing:_localize", interp.keep_whole, interp.has_traced_axes, needed_by=_both("interp")),
    Replace("missing:interp_na", compiled_eagerly(gaps.interpolate_na), needed_by=_both("interpolate_na"), named="interpolate_na"),
    Replace("Variable.rank", compiled_eagerly(statistics.rank_variable), own_array, named=names.own),
    Replace("Dataset.rank", statistics.rank_dataset, named=names.own),
    Replace("computation:_calc_idxminmax", sharded(extremes.label_of_extreme), needed_by=_both("idxmin", "idxmax"), named="idxminmax"),
    Replace("computation:_cov_corr", compiled_eagerly(statistics.covariance), needed_by=("cov", "corr"), named="cov_corr"),
    Replace("weighted:Weighted.__init__", statistics.start_weighted, needed_by=_both("weighted")),
    Replace(_WEIGHTED, compiled_eagerly(statistics.weighted_reduction), statistics.weighs_jax, needed_by=_both("weighted"), named=names.weighted),
    Replace("Dataset.map", map_as_programs, maps_a_weighted_reduction),
    Replace(_both("groupby_bins"), traced_groups.groupby_bins, traced_groups.has_traced_bins),
    Replace(_both("groupby"), traced_groups.groupby, traced_groups.has_fixed_groups),
    Replace("groupby:_resolve_group", groupby.resolve_group, needed_by=_GROUPS),
    Replace("groupby:concat", groupby.concat, groupby.awaits_concat, needed_by=_GROUPS, local=True),
    Replace(("groupby:DataArrayGroupByBase.reduce", "groupby:DatasetGroupByBase.reduce"), compiled_eagerly(groupby.reduce), groupby.groups_jax, needed_by=_GROUPS, named=names.grouped),
    Replace("groupby:GroupBy.quantile", compiled_eagerly(groupby.quantile), groupby.groups_jax, needed_by=_GROUPS, named=names.grouped),
    Replace(_both("rolling"), _with_rolling_rows),
    Replace(_both("cumulative"), _with_rolling_rows, since="2024.1"),
    Replace(_both("rolling_exp"), rolling.rolling_exp),

    # xarray's own code, as one program or on explicit mesh axes.
    Replace("Variable.roll", compiled_eagerly(on_ducks.shifting(operator.call)), own_array),
    Replace("Dataset.diff", compiled_eagerly(on_ducks.shifting(operator.call))),
    Replace(("Dataset.stack", "Dataset.unstack", "Variable.stack", "Variable.unstack"), original_on_auto_axes, has_explicit_axes),
    Replace(("Dataset.differentiate", "groupby:GroupBy._binary_op"), original_on_auto_axes, has_explicit_axes),
    Replace("Dataset.sel", original_on_auto_axes, later_operand),

    # What reads the order of a Dataset's dims.
    Replace(("alignment:_get_broadcast_dims_map_common_coords", "Dataset.to_stacked_array"), dim_order.reading, dim_order.has_dims_to_order, needed_by=("broadcast", *_both("broadcast_like"))),
    Replace("Dataset.stack", dim_order.reading, dim_order.stacks_the_rest),

    # Results that leave xarray.
    Replace(_EXPORTS, output.export, output.exports_jax),
    Replace(("DataTree.to_netcdf", "DataTree.to_zarr"), output.export, output.exports_jax, since="2024.10"),
    Replace(_both("to_netcdf", "to_zarr"), output.save, stand_ins.are_running),
    Replace(("DataTree.to_netcdf", "DataTree.to_zarr"), output.save, stand_ins.are_running, since="2024.10"),
    Replace(("plot:DataArrayPlotAccessor.__init__", "plot:DatasetPlotAccessor.__init__"), output.start_plot),
    Replace("formatting:short_data_repr", output.data_repr),
    Replace("formatting:inline_variable_array_repr", output.inline_repr, own_array),

    # Errors that name the cause and the fix.
    Explain(explain.TARGETS, explain.explain),
    Replace(_both("coarsen"), explain.refuse_window, explain.has_traced_window),
]

# These keep labels dynamic. Where one is missing, xarray's own code pins them. They sit on xarray's
# busiest functions, so they too wait until they are needed.
DYNAMIC_ROWS: list[Row] = [
    Provide("indexes.PandasIndex", read_index, "__getattr__"),
    Watch((*_of_indexes("from_variables", "concat"), "indexes.PandasIndex.roll", "indexes.PandasMultiIndex.stack"), rewrapped, any_dynamic),
    Watch(_of_indexes("create_variables"), labels.create_variables, any_dynamic),
    Watch(_of_indexes("rename"), labels.renamed, any_dynamic),
    Watch(_of_indexes("join"), computed, any_dynamic),
    Watch(("indexes.PandasIndex.equals", "indexes.PandasIndex.reindex_like"), labels.aligning, any_dynamic),
    Watch("indexes.PandasIndex.isel", labels.isel, any_dynamic),
    Watch("indexes.PandasMultiIndex.unstack", labels.unstack, any_dynamic),
    Watch("indexes:PandasIndex._copy", labels.itself, any_dynamic),
    Watch("indexes:create_default_index_implicit", labels.default_index, labels.is_dynamic_variable),
    Watch("indexes.PandasIndex.__init__", labels.start_index, labels.has_dynamic_array),
    Watch("IndexVariable.__init__", labels.start_index_variable, labels.has_dynamic_data),
    Watch(("Variable.equals", "IndexVariable.equals"), labels.equals, any_dynamic),
    Watch(("Variable.reduce", "Variable.coarsen"), labels.reduce, labels.is_own_reduction),
    Watch("variable:as_compatible_data", labels.as_data, labels.is_dynamic_array),
    Watch("duck_array_ops:isnull", computed, labels.holds_dynamic_objects),
    Watch("duck_array_ops:datetime_to_numeric", computed, any_dynamic),
    Watch("common:_contains_cftime_datetimes", ask, labels.holds_dynamic_objects),
    Watch(("formatting:short_data_repr", "formatting:inline_variable_array_repr"), labels.shown, labels.is_dynamic_variable),
    Watch("accessor_dt:CombinedDatetimelikeAccessor.__new__", dates.accessor, dates.has_dynamic_dates),
    Watch("Variable.__getitem__", lookups.get_item, lookups.has_dynamic_key),
    Watch("indexes.PandasIndex.sel", lookups.sel, lookups.has_dynamic_labels),
    Watch(_both("reindex"), lookups.reindex, lookups.has_dynamic_indexers),
    Watch("Dataset.sortby", lookups.sortby, lookups.has_dynamic_variables),
    Watch(_both("groupby"), postponed.groupby, lookups.has_dynamic_variables),
    Watch(_both("indexes"), postponed.pandas_indexes, postponed.has_dynamic_index),
]
# fmt: on
