"""Reductions of `groupby`, `groupby_bins` and `resample`, for all groups at once.

xarray reduces one group, concatenates it with the others, and then sets the labels. Here it
reduces a stand-in for the first group, and its concat is answered with the kernel's result.
So the labels are xarray's own in every version, and nothing loops over the groups.
"""

import contextvars
import dataclasses
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr
from jax.typing import ArrayLike

from xjax._base.context import setting
from xjax._base.errors import untraceable
from xjax._base.types import DataWithCoords, Labelled, Names, PyTree, as_names
from xjax._boundary.variables import map_variables
from xjax._boundary.walk import contains
from xjax._jax.arrays import is_jax, is_numeric, to_host, zeros
from xjax._jax.tracing import is_tracer
from xjax._kernels import groups, segments
from xjax._kernels.framework.modes import numpy_rules
from xjax._routing.eager import as_one_program
from xjax._routing.explain import subject
from xjax._routing.origins import origin
from xjax._routing.patch import Function
from xjax._xarray.helpers import (
    Grouped,
    as_one_group,
    group_positions,
    grouped_dim,
    grouped_object,
    labelled_by_shortcut,
    regrouped,
)
from xjax._xarray.parts import DATA, Parts, assemble, data_of, disassemble, own_data, with_data

# Gives the results of all groups, from that of the first and the name of the new dim.
Answer = Callable[[DataWithCoords, Hashable], Labelled]


class Waiting(NamedTuple):
    """What is passed round xarray's own code, to the handler that it goes on to call.

    Each list has at most one item, which that handler takes out.
    """

    # For the next concat of groups.
    answers: list[Answer] | None = None
    # For the next kernel, while groups stand in for dynamic ones: the true members.
    members: list[segments.Members] | None = None


waiting = contextvars.ContextVar("waiting", default=Waiting())  # noqa: B039 (a tuple)
_reduce_groups = as_one_program(groups.reduce_groups)


def groups_jax(grouped: Grouped, /, *args: object, **options: object) -> bool:
    """Whether a grouped object holds JAX data."""
    return contains(grouped_object(grouped), is_jax)


def awaits_concat(*args: object, **options: object) -> bool:
    """Whether a kernel is waiting to answer the next concat of groups."""
    return bool(waiting.get().answers)


def concat(
    original: Function, results: Iterable[DataWithCoords], dim: Hashable, **options: object
) -> Labelled:
    """The concat of the groups' results. Only the first one is ever computed."""
    answers = waiting.get().answers
    assert answers
    return answers.pop()(next(iter(results)), dim)


def resolve_group(original: Function, obj: DataWithCoords, group: object) -> object:
    """The labels to group by, on the host."""
    resolved = original(obj, group)
    if not isinstance(resolved, xr.DataArray) or not is_jax(own_data(resolved)):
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


def _members(grouped: Grouped) -> list[np.ndarray]:
    """The positions in each group; or none, if xarray does not treat the groups as lists."""
    listed, dim = group_positions(grouped), grouped_dim(grouped)
    # In xarray 2023.12 a group of one is an integer, which drops the dim. By 2024.7 it is not.
    if dim is None or any(isinstance(each, int | np.integer) for each in listed):
        return []
    positions = np.arange(grouped_object(grouped).sizes[dim])
    return [positions[each] for each in listed if isinstance(each, slice) or np.size(each)]


def _merged_if_alike(grouped: Grouped, dim: Names) -> Grouped:
    """For a reduction over other dims, which treats all groups alike: those groups as one.

    xarray then puts the cells back in their order, as it would after a loop over the groups.
    """
    members, group_dim = _members(grouped), grouped_dim(grouped)
    if not members or dim is None or dim is ... or group_dim in as_names(dim):
        return grouped
    positions, size = np.concatenate(members), grouped_object(grouped).sizes[group_dim]
    if len(members) == size and not hasattr(grouped, "encoded"):
        return grouped  # xarray 2023.12 drops the dim from groups that all have one cell
    is_complete = np.array_equal(np.sort(positions), np.arange(size))
    return as_one_group(grouped, list(range(size)) if is_complete else positions.tolist())


def _zeros(parts: Parts, name: Hashable) -> xr.Variable | None:
    """What stands in for data while xarray works out the labels. It takes no memory."""
    variable = parts.variables[name]
    if name in parts.coord_names or not is_numeric(variable.dtype):
        return None
    return with_data(variable, zeros(variable.shape, np.int8))


@dataclasses.dataclass
class _Reduction:
    """One reduction, both as a kernel and as xarray's method for one group."""

    kernel: str
    kernel_options: Mapping[str, object]
    # Takes the group, the dims to reduce, and options that override the call's own.
    method: Callable[..., DataWithCoords]
    # Whether xarray would label a DataArray's result by its quick way, which keeps other coords.
    shortcut: bool = False

    def _of_all_groups(
        self,
        variable: xr.Variable,
        members: list[np.ndarray] | segments.Members,
        dims: Sequence[Hashable],
        group_dim: Hashable,
        new_dim: Hashable,
    ) -> object:
        """The array of one variable's results, with the groups first."""
        if is_jax(data_of(variable)) and group_dim in variable.dims:
            others = [i for i, dim in enumerate(variable.dims) if dim in dims and dim != group_dim]
            axis = variable.dims.index(group_dim)
            options: PyTree = self.kernel_options
            return _reduce_groups(self.kernel, variable.data, members, axis, others, **options)

        def reduced(indexers: dict[Hashable, np.ndarray]) -> xr.Variable:
            alone = xr.Dataset({DATA: variable.isel(indexers)})
            result = self.method(alone, [dim for dim in dims if dim in alone.dims])
            return disassemble(result).variables[DATA]

        if group_dim in variable.dims:
            assert isinstance(members, list)
            return xr.Variable.concat([reduced({group_dim: x}) for x in members], new_dim).data
        same = reduced({})
        count = len(members.sizes if isinstance(members, segments.Members) else members)
        return same.set_dims({new_dim: count, **same.sizes}).data

    @numpy_rules()
    def apply(self, grouped: Grouped, dim: Names) -> DataWithCoords | None:
        """The reduction of each group over `dim`, or None if the kernel does not apply."""
        members, group_dim, obj = _members(grouped), grouped_dim(grouped), grouped_object(grouped)
        dims = [group_dim] if dim is None else list(obj.dims if dim is ... else as_names(dim))
        if not members or group_dim not in dims or not all(map(len, members)):
            return None

        cells = given.pop() if (given := waiting.get().members) else members

        def first_cell(group: DataWithCoords) -> DataWithCoords:
            # NumPy would warn that one cell is too few for the real ddof.
            quiet = dict.fromkeys(self.kernel_options.keys() & {"ddof", "correction"}, 0)
            return self.method(group.isel({group_dim: slice(1)}), dims, **quiet)

        def answer(first: DataWithCoords, new_dim: Hashable) -> Labelled:
            parts, sources = disassemble(first), disassemble(obj).variables
            variables = dict(parts.variables)
            for name, like in parts.data_vars():
                data = self._of_all_groups(sources[name], cells, dims, group_dim, new_dim)
                variables[name] = xr.Variable((new_dim, *like.dims), data, like.attrs)
            if self.shortcut:
                return labelled_by_shortcut(grouped, variables[DATA], new_dim)
            return assemble(parts._replace(variables=variables))

        with setting(waiting, Waiting(answers=[answer])):
            return regrouped(grouped, map_variables(obj, _zeros)).map(first_cell, shortcut=False)


def reduce(
    original: Callable[..., DataWithCoords],
    grouped: Grouped,
    /,
    func: Function,
    dim: Names = None,
    **options: object,
) -> DataWithCoords:
    """`GroupBy.reduce`. A function that has no kernel is applied group by group."""
    name, source = getattr(func, "__name__", "").removeprefix("array_"), origin(func)
    if source == "xarray":  # options for flox, which is not used
        options = {k: v for k, v in options.items() if k not in ("method", "engine")}
    rest = {k: v for k, v in options.items() if k not in ("shortcut", "axis", "keepdims")}
    for_kernel = {k: v for k, v in rest.items() if k not in ("keep_attrs", "numeric_only")}
    if source == "numpy" and func is not getattr(np, name, None):  # such as `np.ma.mean`
        source = "other"
    if source == "numpy":
        name, for_kernel["skipna"] = name.removeprefix("nan"), name.startswith("nan")
    if rest.get("keep_attrs") is None:
        rest["keep_attrs"] = xr.get_options()["keep_attrs"] is not False
    has_kernel = (
        source != "other"
        and name in segments.REDUCTIONS - {"quantile"}
        and for_kernel.keys() <= {"skipna", "min_count", "ddof", "correction"}
        and options.get("axis") is None
        and not options.get("keepdims")
    )
    shortcut = isinstance(grouped_object(grouped), xr.DataArray) and options.get("shortcut", True)
    reduction = _Reduction(
        name,
        for_kernel,
        lambda x, dims, **more: x.reduce(func, dims, **rest | more),
        bool(shortcut),
    )
    result = reduction.apply(grouped, dim) if has_kernel else None
    if result is not None:
        return result
    return original(_merged_if_alike(grouped, dim) if has_kernel else grouped, func, dim, **options)


def quantile(
    original: Callable[..., DataWithCoords],
    grouped: Grouped,
    /,
    q: ArrayLike,
    dim: Names = None,
    **options: object,
) -> DataWithCoords:
    """`GroupBy.quantile`."""
    for_kernel = {k: v for k, v in options.items() if k in ("method", "skipna")}
    for_kernel["q"] = np.asarray(q, np.float64)
    # xarray 2026.2 takes the method under another name too, and 2026.12 does not.
    if options.get("interpolation") is not None:
        for_kernel["method"] = options["interpolation"]
    reduction = _Reduction("quantile", for_kernel, lambda x, dims: x.quantile(q, dims, **options))
    result = reduction.apply(grouped, dim)
    return original(_merged_if_alike(grouped, dim), q, dim, **options) if result is None else result
