# ruff: noqa: E501
"""Everything that xjax intercepts in xarray."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from xjax._routing import explain, precision
from xjax._routing.explain import labels_are_dynamic, needs_static, traced_size
from xjax._routing.ops import (
    array_functions,
    coords,
    gaps,
    groupby,
    indexing,
    interp,
    lending,
    output,
    rolling,
    selection,
    statistics,
)
from xjax._routing.ops.lending import lent, lent_variable
from xjax._routing.patch import Row, data_or_key, install, lacking, on_failure, own_data


def _both(*methods: str) -> tuple[str, ...]:
    return tuple(f"{cls}.{method}" for cls in ("DataArray", "Dataset") for method in methods)


def _each(targets: tuple[str, ...], *args: Any) -> Iterator[Row]:
    return (Row(target, *args) for target in targets)


def _with_rolling_rows(original: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    # xarray's rolling module imports numba if it is there, so it is left until it is needed.
    for row in _install_rolling_rows():
        if row.needed_by:
            raise lacking(original.__name__, row.target)
    return original(*args, **options)


@functools.cache
def _install_rolling_rows() -> list[Row]:
    return install(ROLLING_ROWS)


_ARITHMETIC = _both("__add__", "__sub__", "__mul__", "__truediv__", "__pow__")
_GROUPS = _both("groupby", "groupby_bins", "resample")
_WEIGHTED = ("sum_of_weights", "sum_of_squares", "sum", "mean", "var", "std", "quantile")

# fmt: off
ROLLING_ROWS = [
    Row("rolling:DataArrayRolling._array_reduce", rolling.reduce, rolling.rolls_jax, _both("rolling", "cumulative")),
    Row("rolling:DataArrayRolling._counts", rolling.counts, rolling.rolls_jax),
]

ROWS = [
    # xarray's own code, on lent arrays.
    Row("Variable._binary_op", lending.binary_op, lending.either_operand, _ARITHMETIC),
    Row("Variable._inplace_binary_op", lending.inplace_op, lending.either_operand, _both("__iadd__", "__isub__", "__imul__", "__itruediv__")),
    Row("Variable._unary_op", lending.unary_op, own_data),
    Row("DataArray._unary_op", lending.unary_op, needed_by=_both("round", "argsort")),
    Row("Dataset._binary_op", lending.as_ufunc, lending.raw_array_on_left),
    *_each((*_both("__pow__"), "Variable.__pow__", "DataTree.__pow__"), lending.not_implemented, lending.exponent_is_marker),
    Row("Variable.reduce", lending.reduce, own_data, _both("reduce")),
    Row("Variable.coarsen", lending.coarsen, own_data, _both("coarsen")),
    Row("Variable.concat", lending.concat, lambda args, options: True),
    Row("Variable.set_dims", lent, own_data, _both("expand_dims", "broadcast_like")),
    Row("Variable.roll", lent, own_data, _both("roll")),
    Row("Variable.quantile", lent, own_data, _both("quantile")),
    Row("Variable._unravel_argminmax", lent, own_data, _both("argmin", "argmax")),
    Row("Variable.shift", lent_variable, needed_by=_both("shift")),
    Row("Variable.pad", lent_variable, needed_by=_both("pad")),
    Row("Variable.rolling_window", lent_variable, needed_by=_both("rolling")),
    Row("Variable._getitem_with_mask", lent_variable, needed_by=_both("reindex", "reindex_like")),
    Row("variable:_as_shared_dtype", lent),
    Row("common:_full_like_variable", lending.full_like),
    Row("apply_ufunc:apply_variable_ufunc", lending.apply_ufunc, lending.ufunc_operands, _both("__array_ufunc__", "where", "fillna", "astype")),
    Row("Dataset.to_dataarray", lent),
    Row("Dataset._integrate_one", lent, needed_by=_both("integrate", "cumulative_integrate")),
    Row("Dataset.quantile", lent, statistics.may_hide_numbers),
    Row("Dataset.reduce", statistics.reduce_dataset, statistics.may_hide_numbers),

    # Indexing.
    Row("Variable.__getitem__", indexing.get_item, data_or_key),
    Row("Variable.__setitem__", indexing.set_item),
    Row("Dataset._isel_fancy", selection.isel, selection.other_operands, _both("isel")),
    Row("DataArray.__setitem__", selection.assign_to_array, selection.traced_key),
    Row("Dataset.__setitem__", selection.assign_to_dataset, selection.traced_key_or_number),
    Row("indexes:PandasIndex.sel", selection.sel, selection.special_labels, _both("sel")),
    Row("Dataset.sortby", selection.sortby),

    # Traced coords.
    Row("Variable.equals", coords.equals, coords.either_side),
    Row("Variable.to_index_variable", coords.to_index_variable, own_data),
    Row("merge:unique_variable", coords.assuming(equal=True), on_failure),
    Row("coordinates:assert_coordinate_consistent", coords.assuming(equal=True), on_failure),
    Row("concat:_calc_concat_over", coords.assuming(equal=False), on_failure),
    Row("coordinates:create_coords_with_default_indexes", coords.default_indexes, on_failure),
    Row("merge:collect_variables_and_indexes", coords.collect, on_failure),

    # Kernels, in place of SciPy, bottleneck, numbagg, flox and Python loops.
    Row("duck_array_ops:einsum", array_functions.einsum, needed_by=("DataArray.dot", *_both("weighted"))),
    Row("duck_array_ops:push", array_functions.push, needed_by=_both("ffill", "bfill")),
    Row("duck_array_ops:gradient", array_functions.gradient, needed_by=_both("differentiate"), local=True),
    Row("duck_array_ops:least_squares", array_functions.least_squares, needed_by=_both("polyfit")),
    *_each(("DataArray.clip", "Variable.clip"), array_functions.clip, array_functions.for_numpy),
    *_each(("DataArray.searchsorted", "Variable.searchsorted"), array_functions.searchsorted),
    Row("Dataset.polyfit", array_functions.polyfit),
    Row("computation:polyval", precision.polyval),
    *_each(("DataArray.interp", "DataArray.interp_like"), lent, interp.has_extra_float),
    Row("Dataset.interp", interp.interp_dataset, interp.jax_or_dynamic),
    Row("missing:interp", interp.interp, needed_by=_both("interp")),
    Row("missing:_localize", interp.keep_whole, interp.traced_axes),
    Row("missing:interp_na", gaps.interpolate_na, needed_by=_both("interpolate_na")),
    Row("Variable.rank", statistics.rank_variable, own_data),
    Row("Dataset.rank", statistics.rank_dataset),
    Row("computation:_calc_idxminmax", statistics.label_of_extreme, needed_by=_both("idxmin", "idxmax")),
    Row("computation:_cov_corr", statistics.covariance),
    Row("weighted:Weighted.__init__", statistics.start_weighted, needed_by=_both("weighted")),
    *_each(tuple(f"weighted:Weighted.{name}" for name in _WEIGHTED), statistics.weighted_reduction, statistics.weighted_operands),
    Row("groupby:_resolve_group", groupby.resolve_group),
    Row("groupby:concat", groupby.concat, groupby.awaits_concat, _GROUPS, local=True),
    Row("groupby:DataArrayGroupByBase.reduce", groupby.reduce, groupby.groups_jax, _GROUPS),
    Row("groupby:DatasetGroupByBase.reduce", groupby.reduce, groupby.groups_jax, _GROUPS),
    Row("groupby:GroupBy.quantile", groupby.quantile, groupby.groups_jax),
    *_each(_both("rolling", "cumulative"), _with_rolling_rows),
    *_each(_both("rolling_exp"), rolling.rolling_exp),

    # Results that leave xarray.
    *_each((*_both("to_netcdf", "to_zarr", "to_dataframe", "to_pandas"), "DataArray.to_series", "DataArray.to_masked_array", "DataTree.to_netcdf", "DataTree.to_zarr"), output.export, output.exports_jax),
    *_each(("plot:DataArrayPlotAccessor.__init__", "plot:DatasetPlotAccessor.__init__"), output.start_plot),
    Row("formatting:short_data_repr", output.data_repr),
    Row("formatting:inline_variable_array_repr", output.inline_repr, own_data),

    # Errors that name the cause and the fix.
    *_each(_both("dropna"), explain.dropna, on_failure),
    *_each(_both("where"), explain.where, on_failure),
    *_each(_both("curvefit"), explain.curvefit),
    *_each((*_both("pad"), "Variable.pad"), needs_static("the pad width"), traced_size),
    *_each(_both("rolling", "coarsen"), needs_static("the window size"), traced_size),
    *_each(_both("shift", "roll"), needs_static("the shift"), traced_size),
    *_each(_both("diff", "head", "tail", "thin", "ffill", "bfill"), needs_static("the count"), traced_size),
    *_each(_both("quantile"), needs_static("q"), traced_size),
    *_each(_both("isel", "sel"), explain.traced_slice, on_failure),
    *_each(("DataArray.values", "Variable.values", "Variable.to_numpy", "DataArray.to_numpy", "DataArray.item"), explain.values, on_failure),
    *_each(("DataArray.__bool__", "Variable.__bool__"), explain.truth, on_failure),
    Row("indexes:safe_cast_to_index", explain.index, on_failure),

    # Dynamic labels, whose values must not be read.
    *_each(("indexes:PandasIndex.join", "indexes:PandasIndex.reindex_like"), explain.refuse_fixed_labels, labels_are_dynamic),
    Row("common:_contains_datetime_like_objects", explain.readable, labels_are_dynamic),
    *_each(("DataArray.isnull", "DataArray.notnull", "DataArray.fillna"), explain.readable, labels_are_dynamic),
    Row("formatting:format_item", output.format_item, labels_are_dynamic),
]
# fmt: on
