"""Weighted reductions, covariance, ranks and the labels of extremes."""

import copy
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from xjax._arrays import canonical, is_jax, is_tracer, to_device, to_host
from xjax._dynamic.stand_ins import OPEN_LEDGERS, refuse_stand_ins
from xjax._errors import untraceable
from xjax._kernels.floats import is_half, is_inexact
from xjax._kernels.modes import numpy_rules
from xjax._kernels.rank import rank
from xjax._pytree.moving import map_variables, with_data
from xjax._routing.duck import holds, on_raw_arrays, take_back, with_ducks
from xjax._routing.numpy_api import guarded_gradients
from xjax._routing.ops.lending import on_jax
from xjax._routing.ops.selection import subject
from xjax._routing.patch import is_jax_data, private
from xjax._routing.precision import survives_on_jax
from xjax._xarray.parts import Parts, assemble, disassemble

Function = Callable[..., Any]


def keeps_attrs(keep_attrs: bool | None) -> bool:
    """`keep_attrs`, or what this xarray does by default in reductions."""
    if keep_attrs is not None:
        return keep_attrs
    return bool(xr.Variable((), 0, {"kept": True}).sum().attrs)


def may_hide_numbers(args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Whether a Dataset may have variables that xarray would skip as not numeric."""
    if OPEN_LEDGERS:
        return True
    held = (variable._data for variable in args[0]._variables.values())
    return any(is_jax(data) and getattr(data.dtype, "kind", None) == "V" for data in held)


def reduce_dataset(
    original: Function, dataset: xr.Dataset, func: Any, dim: Any = None, **options: Any
) -> Any:
    """`Dataset.reduce`, which must not drop bfloat16 variables, nor dynamic dates."""
    if options.get("numeric_only"):
        dim = dim if dim is None or dim is ... or isinstance(dim, str) else list(dim)
        dims = dataset.dims if dim is None or dim is ... else [dim] if isinstance(dim, str) else dim
        for _, variable in disassemble(dataset).data_vars():
            if any(each in dims for each in variable.dims):
                refuse_stand_ins(variable)
    return with_ducks(original, dataset, func, dim, **options)


def _cast(obj: Any, dtypes: dict[Hashable, Any]) -> Any:
    def change(parts: Parts, name: Hashable) -> xr.Variable | None:
        variable = parts.variables[name]
        return with_data(variable, variable.data.astype(dtypes[name])) if name in dtypes else None

    return map_variables(obj, change) if dtypes else obj


def _jax_dtypes(obj: Any) -> dict[Hashable, Any]:
    held = {} if obj is None else {k: v._data for k, v in disassemble(obj).data_vars()}
    return {name: data.dtype for name, data in held.items() if is_jax(data)}


@numpy_rules()
def _in_float32(function: Function, obj: Any, *others: Any) -> Any:
    """Run a statistic with half floats widened, and with gradients guarded against NaN.

    Static weights count as labels, so they do not change the dtype of the result.
    """
    halves = [{k: v for k, v in _jax_dtypes(x).items() if is_half(v)} for x in (obj, *others)]
    wide = [
        _cast(x, dict.fromkeys(half, jnp.float32))
        for x, half in zip((obj, *others), halves, strict=True)
    ]
    with guarded_gradients():
        result = function(*wide)
    traced = [dtype for other in others for dtype in _jax_dtypes(other).values()]
    narrow = {name: jnp.result_type(dtype, *traced) for name, dtype in halves[0].items()}
    return _cast(result, narrow)


def start_weighted(original: Function, weighted: Any, obj: Any, weights: Any) -> None:
    """`obj.weighted(weights)`. NaN in traced weights cannot raise; it makes the result NaN."""
    if not isinstance(weights, xr.DataArray) or not is_jax(weights.variable._data):
        return original(weighted, obj, weights)
    has_nan = jnp.isnan(weights.data).any()
    original(
        weighted, obj, xr.DataArray(np.nan if not is_tracer(has_nan) and to_host(has_nan) else 0)
    )
    weighted.weights = weights


def weighted_operands(args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Whether the data or the weights of a weighted reduction are JAX's."""
    return holds((args[0].obj, args[0].weights), is_jax_data)


def weighted_reduction(original: Function, weighted: Any, *args: Any, **options: Any) -> Any:
    """Any reduction of `obj.weighted(weights)`."""

    def reduce(obj: Any, weights: xr.DataArray) -> Any:
        twin = copy.copy(weighted)
        twin.obj, twin.weights = obj, weights
        if original.__name__ in ("mean", "var", "std", "sum_of_squares"):
            # The result is a float anyway, and a sum of integers on the way could overflow.
            whole = [name for name, dtype in _jax_dtypes(obj).items() if dtype.kind in "iu"]
            twin.obj = _cast(obj, dict.fromkeys(whole, canonical(float)))
        if options.get("skipna") is not False or not holds(weights, is_tracer):
            return original(twin, *args, **options)
        # A NaN in the data would reach the weights' gradient, unless it is skipped in the sums.
        spoiled = jax.lax.stop_gradient(original(twin, *args, **options)).isnull()
        return original(twin, *args, **options | {"skipna": True}).where(~spoiled)

    return _in_float32(reduce, weighted.obj, weighted.weights)


def covariance(original: Function, left: Any, right: Any, **options: Any) -> Any:
    """`xr.cov` and `xr.corr`."""

    def compute(left: Any, right: Any, weights: Any) -> Any:
        return original(left, right, **options | ({} if weights is None else {"weights": weights}))

    return _in_float32(compute, left, right, options.get("weights"))


@on_raw_arrays
def rank_variable(
    original: Function, variable: xr.Variable, dim: Hashable, pct: bool = False
) -> Any:
    """`Variable.rank`, with or without bottleneck."""
    core = [[dim]]
    ranks = xr.apply_ufunc(rank, variable, input_core_dims=core, output_core_dims=core)
    ranks = ranks.transpose(*variable.dims)
    if pct:
        ranks /= variable.notnull().sum(dim)
    return ranks


def rank_dataset(
    original: Function,
    dataset: xr.Dataset,
    dim: Hashable,
    pct: bool = False,
    keep_attrs: Any = None,
) -> xr.Dataset:
    """`Dataset.rank`, with or without bottleneck."""
    if dim not in dataset.dims:
        raise ValueError(f"Dimension {dim!r} not found in data dimensions {tuple(dataset.dims)}")
    parts = disassemble(dataset)
    variables = {
        name: variable if name in parts.coord_names else on_jax(variable).rank(dim, pct=pct)
        for name, variable in parts.variables.items()
        if name in parts.coord_names or dim in variable.dims
    }
    attrs = parts.attrs if keeps_attrs(keep_attrs) else None
    return assemble(parts._replace(variables=variables, attrs=attrs))


@numpy_rules()
def label_of_extreme(
    original: Function, *, array: xr.DataArray, func: Function, **options: Any
) -> Any:
    """`idxmin` and `idxmax`."""
    # xarray checks the arguments and names the result, on one cell.
    cell = xr.DataArray(
        np.zeros((1,) * array.ndim),
        {d: (d, [0.0], array[d].attrs) for d in array.dims if d in array.coords},
        array.dims,
        array.name,
        array.attrs,
    )
    along_dims = {k: v.dims for k, v in array.coords.items() if k not in array.dims and v.ndim == 1}
    cell = cell.assign_coords({name: (dims, [0.0]) for name, dims in along_dims.items()})
    sample = original(array=cell, func=func, **{**options, "fill_value": 0})
    samples = sample if isinstance(sample, dict) else {sample.name: sample}

    array = take_back(array).copy(deep=False, data=to_device(take_back(array.data)))
    skipna = is_inexact(array) and options.get("skipna") in (None, True)
    empty = array.isnull().all(list(samples)).data if skipna else None
    if skipna:
        array = array.where(array.notnull().any(list(samples)), 0)
    results = {}
    several = isinstance(sample, dict)
    found = func(
        array, dim=list(samples) if several else sample.name, skipna=skipna, keep_attrs=False
    )
    for dim, positions in (found if several else {sample.name: found}).items():
        labels = _labels_at(array, dim, positions.data, empty, options["fill_value"])
        results[dim] = positions.copy(deep=False, data=labels).rename(dim)
        # Older xarray also gives the other coords of the dim, at the extreme.
        for name in (
            k for k, dims in along_dims.items() if dims == (dim,) and k in samples[dim].coords
        ):
            other = xr.Dataset(coords={name: array[name].variable}).isel({dim: positions.variable})
            results[dim] = results[dim].assign_coords({name: other[name].variable})
        results[dim].attrs = samples[dim].attrs
    return results if several else results[sample.name]


def _labels_at(array: xr.DataArray, dim: Hashable, positions: Any, empty: Any, fill: Any) -> Any:
    labels = array[dim].data
    default_fill = fill is private("dtypes:NA")
    if empty is not None and not is_tracer(empty) and not to_host(empty.any()):
        # Newer xarray makes room for NaN only when some slice needs it.
        sample: Any = xr.DataArray([0.0], [("x", [0])]).idxmax()
        empty = None if sample.dtype.kind == "i" else empty
    fits = is_jax(labels) or survives_on_jax(labels)
    if fits and empty is not None and not is_jax(labels) and labels.dtype.kind in "iu":
        as_floats = labels.astype(canonical(float))
        fits = isinstance(fill, int) or bool((as_floats.astype(labels.dtype) == labels).all())
    if fits:
        picked = to_device(labels)[positions]
    elif is_tracer(positions):
        raise untraceable(
            f"idxmin or idxmax({dim!r}) on {subject(array)}",
            f"JAX cannot hold its {labels.dtype} labels",
            f"Return obj.argmax({dim!r}) or obj.argmin({dim!r}) from jit, and look the labels up "
            f"outside with obj[{dim!r}][positions].",
        )
    else:
        picked, empty = labels[to_host(positions)], None if empty is None else to_host(empty)
    if empty is None:
        return picked
    axes = [f"axis{i}" for i in range(positions.ndim)]
    found = xr.Variable(axes, picked)
    return found.where(xr.Variable(axes, ~empty), *(() if default_fill else (fill,))).data
