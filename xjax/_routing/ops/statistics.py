"""Weighted reductions, covariance, quantiles and ranks."""

import copy
import functools
from collections.abc import Callable, Hashable, Mapping

import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax.typing import DTypeLike

from xjax._base.types import DataWithCoords, Labelled, LabelledT, Names, as_names
from xjax._boundary.variables import map_variables
from xjax._boundary.walk import contains
from xjax._dynamic.operations import has_nan
from xjax._jax.arrays import Dynamic, canonical, is_float, is_jax, to_device
from xjax._jax.tracing import is_eager, is_tracer
from xjax._kernels.checks import raise_if_any
from xjax._kernels.floats import is_half, is_inexact
from xjax._kernels.framework.dispatch import is_large, marked_nonlinear
from xjax._kernels.framework.gradients import with_nan_gradient
from xjax._kernels.framework.modes import numpy_rules
from xjax._kernels.moments import correlation
from xjax._kernels.pairs import rank
from xjax._kernels.quotients import quotient
from xjax._routing.conditions import is_jax_data
from xjax._routing.duck import Duck, from_ducks, is_duck, on_raw_arrays, with_ducks
from xjax._routing.numpy_api.guard import in_statistic
from xjax._routing.ops.on_ducks import on_jax
from xjax._routing.patch import Function
from xjax._xarray.features import reductions_keep_attrs
from xjax._xarray.helpers import Weighted
from xjax._xarray.parts import (
    Parts,
    assemble,
    data_of,
    disassemble,
    named_variables,
    own_data,
    with_data,
)


def may_hide_numbers(dataset: xr.Dataset, /, *args: object, **options: object) -> bool:
    """Whether a Dataset has bfloat16, which xarray takes for no number."""
    held = filter(is_jax, map(data_of, named_variables(dataset).values()))
    return any(getattr(x.dtype, "kind", "") == "V" for x in held)


def _cast(obj: LabelledT, dtypes: Mapping[Hashable, DTypeLike]) -> LabelledT:
    def change(parts: Parts, name: Hashable) -> xr.Variable | None:
        variable = parts.variables[name]
        return with_data(variable, variable.data.astype(dtypes[name])) if name in dtypes else None

    return map_variables(obj, change) if dtypes else obj


def _jax_dtypes(obj: Labelled) -> dict[Hashable, np.dtype]:
    return {name: v.dtype for name, v in disassemble(obj).data_vars() if is_jax(data_of(v))}


@numpy_rules()
def _in_float32(function: Callable[..., LabelledT], *objects: Labelled) -> LabelledT:
    """Run a statistic of the first object with half floats widened.

    Static weights count as labels, so they do not change the dtype of the result.
    """
    halves = [{k: v for k, v in _jax_dtypes(x).items() if is_half(v)} for x in objects]
    wide = [
        _cast(x, dict.fromkeys(half, jnp.float32)) for x, half in zip(objects, halves, strict=True)
    ]
    with in_statistic(is_running=True):
        result = function(*wide)
    traced = [dtype for other in objects[1:] for dtype in _jax_dtypes(other).values()]
    return _cast(
        result, {name: jnp.result_type(dtype, *traced) for name, dtype in halves[0].items()}
    )


def _centred(obj: LabelledT, dim: Names) -> LabelledT:
    """`obj` with its host data less its mean, for a statistic that such a shift does not change.

    Host data may be labels that lie far from 0, such as Julian days, which JAX would round.
    """

    def change(parts: Parts, name: Hashable) -> xr.Variable | None:
        variable = parts.variables[name]
        is_wide = variable.dtype.kind in "iuf" and variable.dtype.itemsize >= 4 and variable.size
        if name in parts.coord_names or is_jax_data(data_of(variable)) or not is_wide:
            return None
        dims = [x for x in variable.dims if dim is None or dim is ... or x in as_names(dim)]
        values = variable.to_base_variable().astype(np.float64)
        mean = values.where(np.isfinite(values)).mean(dims)
        return with_data(variable, (values - mean).data) if dims else None

    return map_variables(obj, change)


def start_weighted(
    original: Function, weighted: Weighted, /, obj: DataWithCoords, weights: xr.DataArray
) -> None:
    """`obj.weighted(weights)`."""
    data = own_data(weights) if isinstance(weights, xr.DataArray) else None
    if not (is_jax(data) or isinstance(data, Dynamic)):
        original(weighted, obj, weights)
        return
    original(weighted, obj, xr.DataArray(0))
    weighted.weights = weights
    if is_inexact(weights):
        message = "`weights` cannot contain missing values. Replace them, with weights.fillna(0)."
        has_gaps = jnp.isnan(data) if is_jax(data) else has_nan(weights.data)
        raise_if_any(has_gaps, ValueError(message))


def weighs_jax(weighted: Weighted, /, *args: object, **options: object) -> bool:
    """Whether the data or the weights of a weighted reduction are JAX's."""
    return contains((weighted.obj, weighted.weights), is_jax_data)


def showing_nan(result: xr.Variable, source: xr.Variable) -> xr.Variable:
    """`with_nan_gradient` for a statistic of `source`, with their dims matched by name."""
    values = from_ducks(data_of(source))
    if not is_tracer(values):
        return result
    dims = (*result.dims, *(dim for dim in source.dims if dim not in result.dims))
    order = [source.dims.index(dim) for dim in dims if dim in source.dims]
    added = [axis for axis, dim in enumerate(dims) if dim not in source.dims]
    values = jnp.expand_dims(values.transpose(order), added)
    kept = jnp.expand_dims(to_device(from_ducks(data_of(result))), range(result.ndim, len(dims)))
    marked = with_nan_gradient(kept, values).reshape(result.shape)
    return with_data(result, Duck(marked) if is_duck(data_of(result)) else marked)


def _after_skipping(result: LabelledT, data: Labelled) -> LabelledT:
    """A statistic that has skipped the gaps in `data`, marked as such for its derivatives."""
    sources = disassemble(data).variables

    def change(parts: Parts, name: Hashable) -> xr.Variable | None:
        variable = parts.variables[name]
        if name in parts.coord_names or not (is_tracer(data_of(variable)) and is_inexact(variable)):
            return None
        return showing_nan(with_data(variable, marked_nonlinear(variable.data)), sources[name])

    return map_variables(result, change)


def _linear_mean(weighted: Weighted, /, dim: Names = None, **options: object) -> DataWithCoords:
    """The mean with `skipna=False`. xarray would count the NaNs, though any of them spoils it."""
    ones = copy.copy(weighted)
    ones.obj = xr.ones_like(weighted.obj)
    totals = disassemble(ones.sum_of_weights(dim)).variables

    def divided(parts: Parts, name: Hashable) -> xr.Variable | None:
        if name in parts.coord_names:
            return None
        variable = parts.variables[name]
        bottom = totals[name].set_dims(variable.dims).data
        return with_data(variable, quotient(to_device(variable.data), to_device(bottom)))

    return map_variables(weighted.sum(dim, **options), divided)


def weighted_reduction(
    original: Callable[..., DataWithCoords], weighted: Weighted, /, *args: object, **options: object
) -> DataWithCoords:
    """Any reduction of `obj.weighted(weights)`."""

    def reduce(obj: DataWithCoords, weights: xr.DataArray) -> DataWithCoords:
        twin = copy.copy(weighted)
        twin.obj, twin.weights = obj, weights
        has_integers = any(x.dtype.kind in "biu" for _, x in disassemble(obj).data_vars())
        if weights.dtype.kind in "iu" and not (original.__name__ == "sum" and has_integers):
            twin.weights = weights.astype(float)  # their sum could overflow
        if original.__name__ in ("mean", "var", "std", "sum_of_squares"):
            # The result is a float anyway, and a sum of integers on the way could overflow.
            whole = [name for name, dtype in _jax_dtypes(obj).items() if dtype.kind in "iu"]
            twin.obj = _cast(obj, dict.fromkeys(whole, canonical(float)))
        if options.get("skipna") is not False:
            return _after_skipping(original(twin, *args, **options), twin.obj)
        if original.__name__ == "mean" and not contains(weights, is_tracer):
            return _linear_mean(twin, *args, **options)
        return original(twin, *args, **options)

    obj = weighted.obj
    if original.__name__ in ("var", "std", "sum_of_squares"):
        obj = _centred(obj, args[0] if args else options.get("dim"))
    with in_statistic(sums_masked_data=options.get("skipna") is not False):
        return _in_float32(reduce, obj, weighted.weights)


def _unweighted(
    original: Callable[..., xr.DataArray],
    left: xr.DataArray,
    right: xr.DataArray,
    /,
    **options: object,
) -> xr.DataArray:
    """xarray's result. A large correlation keeps only its labels, so XLA drops its eight passes."""
    result, arrays = original(left, right, **options), (own_data(left), own_data(right))
    are_floats = all(is_jax(x) and is_float(x.dtype) and is_large(x) for x in arrays)
    if options.get("method") != "corr" or not are_floats or is_eager():
        return result
    aligned = [each.variable for each in xr.align(left, right, join="inner", copy=False)]
    sizes = {**aligned[0].sizes, **aligned[1].sizes}
    x, y = (each.set_dims(sizes).data.astype(result.dtype) for each in aligned)
    axes = tuple(i for i, dim in enumerate(sizes) if dim not in result.dims)
    kept = xr.Variable(
        [x for x in sizes if x in result.dims], correlation(x, y, axes).squeeze(axes)
    )
    return result.copy(deep=False, data=kept.transpose(*result.dims).data)


def covariance(
    original: Callable[..., xr.DataArray],
    left: xr.DataArray,
    right: xr.DataArray,
    /,
    **options: object,
) -> xr.DataArray:
    """`xr.cov` and `xr.corr`."""
    weights = options.get("weights")
    left, right = (_centred(each, options.get("dim")) for each in (left, right))
    if isinstance(weights, xr.DataArray):
        result = _in_float32(
            lambda a, b, w: original(a, b, **options | {"weights": w}), left, right, weights
        )
    else:
        result = _in_float32(functools.partial(_unweighted, original, **options), left, right)
    shown = functools.reduce(showing_nan, (left.variable, right.variable), result.variable)
    return result.copy(deep=False, data=data_of(shown))


def quantile(
    original: Callable[..., xr.Variable],
    variable: xr.Variable,
    /,
    q: object,
    dim: Names = None,
    *args: object,
    **options: object,
) -> xr.Variable:
    """`Variable.quantile`, without the transposed copy that xarray would make of the data."""
    dims = list(dim) if isinstance(dim, list | tuple) else [dim]
    is_one = len(dims) == 1 and dims[0] in variable.dims
    with in_statistic(quantile_axis=variable.dims.index(dims[0]) if is_one else None):
        return with_ducks(original, variable, q, dim, *args, **options)


@on_raw_arrays
def rank_variable(
    original: Function, variable: xr.Variable, /, dim: Hashable, pct: bool = False
) -> xr.Variable:
    """`Variable.rank`, with or without bottleneck."""
    ranks = xr.apply_ufunc(rank, variable, kwargs={"axis": variable.get_axis_num(dim)})
    if pct:
        return xr.apply_ufunc(quotient, ranks, variable.notnull().sum(dim))
    return ranks


def rank_dataset(
    original: Function,
    dataset: xr.Dataset,
    /,
    dim: Hashable,
    pct: bool = False,
    keep_attrs: bool | None = None,
) -> Labelled:
    """`Dataset.rank`, which would insist on bottleneck."""
    if dim not in dataset.dims:
        raise ValueError(f"Dimension {dim!r} not found in data dimensions {tuple(dataset.dims)}")
    parts = disassemble(dataset)
    variables = {
        name: variable if name in parts.coord_names else on_jax(variable).rank(dim, pct=pct)
        for name, variable in parts.variables.items()
        if name in parts.coord_names or dim in variable.dims
    }
    keeps_attrs = reductions_keep_attrs() if keep_attrs is None else keep_attrs
    return assemble(parts._replace(variables=variables, attrs=parts.attrs if keeps_attrs else None))
