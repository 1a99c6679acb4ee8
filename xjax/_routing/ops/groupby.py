"""Reductions of `groupby`, `groupby_bins` and `resample`, for all groups at once.

xarray reduces one group, concatenates it with the others, and then sets the labels. Here it
reduces a stand-in for the first group, and its concat is answered with the kernel's result.
So the labels are xarray's own in every version, and nothing loops over the groups.
"""

import contextvars
import copy
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from xjax._arrays import is_jax, is_tracer, to_host
from xjax._errors import untraceable
from xjax._kernels import segments
from xjax._kernels.modes import numpy_rules
from xjax._pytree.moving import map_variables, with_data
from xjax._routing.duck import holds
from xjax._routing.neighbours import origin
from xjax._routing.ops.selection import subject
from xjax._xarray.parts import DATA, Parts, assemble, disassemble

Function = Callable[..., Any]

_answer: contextvars.ContextVar[Function | None] = contextvars.ContextVar("answer", default=None)


def groups_jax(args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Whether a grouped object holds JAX data."""
    return holds(args[0]._obj, is_jax)


def awaits_concat(args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Whether a kernel is waiting to answer the next concat of groups."""
    return _answer.get() is not None


def concat(original: Function, results: Any, dim: Hashable, **options: Any) -> Any:
    """The concat of the groups' results. Only the first one is ever computed."""
    answer: Any = _answer.get()
    _answer.set(None)
    return answer(next(iter(results)), dim)


def resolve_group(original: Function, obj: Any, group: Any) -> Any:
    """The labels to group by, on the host."""
    resolved = original(obj, group)
    if not isinstance(resolved, xr.DataArray) or not is_jax(resolved.variable._data):
        return resolved
    if is_tracer(resolved.data):
        raise untraceable(
            f"groupby({resolved.name!r}) on {subject(obj)}",
            "the groups would depend on traced values",
            f"Make the labels a static coord before jit, with obj.assign_coords({resolved.name}="
            "xjax.to_numpy(labels)). For labels that change, mask instead: "
            "obj.where(labels == xr.DataArray(classes, dims='class')).mean(dims).",
        )
    return resolved.copy(deep=False, data=to_host(resolved.data))


def _members(grouped: Any) -> list[np.ndarray] | None:
    """The positions in each non-empty group, or None if xarray does not treat them as lists."""
    encoded = getattr(grouped, "encoded", None)
    listed = grouped._group_indices if encoded is None else encoded.group_indices
    if grouped._group_dim is None or any(isinstance(each, int | np.integer) for each in listed):
        return None
    positions = np.arange(grouped._obj.sizes[grouped._group_dim])
    return [positions[each] for each in listed if isinstance(each, slice) or len(each)] or None


def _stand_in(parts: Parts, name: Hashable) -> xr.Variable | None:
    variable = parts.variables[name]
    if name in parts.coord_names or not is_jax(variable._data):
        return None
    return with_data(variable, np.broadcast_to(np.int8(0), variable.shape))


@numpy_rules()
def _reduce_all(
    grouped: Any,
    dim: Any,
    name: str,
    operation: Function,
    options: dict[str, Any],
    shortcut: bool = False,
) -> Any:
    """`grouped.map(operation)` through the kernel `name`, or None if that does not apply."""
    members, group_dim, source = _members(grouped), grouped._group_dim, disassemble(grouped._obj)
    if dim is None or dim is ...:
        dims: Sequence[Hashable] = [group_dim] if dim is None else list(grouped._obj.dims)
    else:
        dims = [dim] if isinstance(dim, str) else list(dim)
    if members is None or group_dim not in dims or not all(map(len, members)):
        return None

    def first_cell(group: Any) -> Any:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            return operation(group.isel({group_dim: slice(1)}), dims)

    def stacked(key: Hashable, new_dim: Hashable) -> Any:
        variable = source.variables[key]
        if is_jax(variable._data) and group_dim in variable.dims:
            others = [
                i for i, each in enumerate(variable.dims) if each in dims and each != group_dim
            ]
            axis = variable.dims.index(group_dim)
            return segments.reduce_groups(name, variable.data, members, axis, others, **options)

        def reduced(indexers: dict[Hashable, Any]) -> xr.Variable:
            alone = xr.Dataset({DATA: variable.isel(indexers)})
            return operation(alone, [each for each in dims if each in alone.dims]).variables[DATA]

        if group_dim in variable.dims:
            return xr.Variable.concat(
                [reduced({group_dim: each}) for each in members], new_dim
            ).data
        same = reduced({})
        return same.set_dims({new_dim: len(members), **same.sizes}).data

    def answer(first: Any, new_dim: Hashable) -> Any:
        parts = disassemble(first)
        variables = dict(parts.variables)
        for key, variable in parts.data_vars():
            variables[key] = xr.Variable(
                (new_dim, *variable.dims), stacked(key, new_dim), variable.attrs
            )
        if shortcut:  # xarray's quick way for a DataArray keeps other coords than its concat does
            return grouped._concat_shortcut([variables[DATA]], new_dim)
        return assemble(parts._replace(variables=variables))

    twin = copy.copy(grouped)
    twin._obj = map_variables(grouped._obj, _stand_in)
    token = _answer.set(answer)
    try:
        return twin.map(first_cell, shortcut=False)
    finally:
        _answer.reset(token)


def reduce(
    original: Function, grouped: Any, /, func: Function, dim: Any = None, **options: Any
) -> Any:
    """`GroupBy.reduce`. A function that has no kernel is applied group by group."""
    name, source = getattr(func, "__name__", "").removeprefix("array_"), origin(func)
    if source == "xarray":  # options for flox, which is not used
        options = {k: v for k, v in options.items() if k not in ("method", "engine")}
    rest = {k: v for k, v in options.items() if k not in ("shortcut", "axis", "keepdims")}
    for_kernel = {k: v for k, v in rest.items() if k not in ("keep_attrs", "numeric_only")}
    if source == "numpy":
        name, for_kernel["skipna"] = name.removeprefix("nan"), name.startswith("nan")
    if rest.get("keep_attrs") is None:
        rest["keep_attrs"] = xr.get_options()["keep_attrs"] is not False
    result = None
    if (
        source in ("xarray", "numpy")
        and name in segments.REDUCTIONS - {"quantile"}
        and for_kernel.keys() <= {"skipna", "min_count", "ddof"}
        and options.get("axis") is None
        and not options.get("keepdims")
    ):
        shortcut = isinstance(grouped._obj, xr.DataArray) and options.get("shortcut", True)
        result = _reduce_all(
            grouped, dim, name, lambda x, dims: x.reduce(func, dims, **rest), for_kernel, shortcut
        )
    return original(grouped, func, dim, **options) if result is None else result


def quantile(original: Function, grouped: Any, q: Any, dim: Any = None, **options: Any) -> Any:
    """`GroupBy.quantile`."""
    for_kernel = {k: v for k, v in options.items() if k in ("method", "skipna")}
    for_kernel["q"] = np.asarray(q, np.float64)
    result = _reduce_all(
        grouped, dim, "quantile", lambda x, dims: x.quantile(q, dims, **options), for_kernel
    )
    return original(grouped, q, dim, **options) if result is None else result
