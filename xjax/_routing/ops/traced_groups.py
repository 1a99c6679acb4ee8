"""`groupby_bins` with fixed edges, and `groupby` with fixed labels, on traced values.

The number of groups is known, but not what is in them. So each reduction runs under a mask for each
group. Its labels come from xarray, which reduces a stand-in that has one cell in each group.
"""

import functools
import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NoReturn

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr

from xjax._base.errors import untraceable
from xjax._base.types import DataWithCoords, Names, PyTree, as_names
from xjax._boundary.walk import contains, on_any_axes
from xjax._jax.arrays import is_numeric, to_device, to_host
from xjax._jax.tracing import is_tracer
from xjax._kernels import segments
from xjax._kernels.framework.modes import numpy_rules
from xjax._kernels.locate import count_below
from xjax._xarray.helpers import grouped_dim
from xjax._xarray.parts import assemble, disassemble, new_variable, own_data

# Groups an object by some labels, or by their name, as the user's own call does.
Regroup = Callable[[DataWithCoords, xr.DataArray | Hashable], PyTree]

_REDUCTIONS = ("count", "sum", "prod", "mean", "var", "std", "min", "max", "median")


def _refuse(operation: str) -> NoReturn:
    raise untraceable(
        operation,
        "the groups would depend on traced values",
        f"Fixed edges or labels allow {', '.join(_REDUCTIONS)} over the dims that are grouped. For "
        "more, mask instead: obj.where(labels == xr.DataArray(classes, dims='class')).",
    )


class TracedGroups:
    """What `groupby` returns if the groups are fixed but their members are traced."""

    def __init__(
        self,
        obj: DataWithCoords,
        group: xr.DataArray | Hashable,
        codes: jax.Array,
        samples: np.ndarray,
        regroup: Regroup,
    ) -> None:
        """`codes` has each cell's group, or a number out of range; `samples` a label of each."""
        labels = _labels(obj, group)
        xr.align(obj, labels, join="exact", copy=False)
        self._obj, self._dims, self._count = obj, labels.dims, len(samples)
        self._sizes, self._codes = dict(labels.sizes), new_variable(labels.dims, codes)
        shape = (len(samples),) + (1,) * (labels.ndim - 1)
        stand_in = xr.DataArray(
            samples.reshape(shape), dims=labels.dims, name=labels.name, attrs=labels.attrs
        )
        zeros = self._zeros(dict(stand_in.sizes))
        if isinstance(group, xr.DataArray):
            self._grouped = regroup(zeros, stand_in)
        elif group in obj.coords:
            self._grouped = regroup(zeros.assign_coords({group: stand_in}), group)
        else:
            zeros[group] = stand_in
            self._grouped = regroup(zeros, group)

    def _zeros(self, sizes: Mapping[Hashable, int]) -> DataWithCoords:
        parts, variables = disassemble(self._obj), {}
        for name, variable in parts.variables.items():
            shape = [sizes.get(dim, size) for dim, size in variable.sizes.items()]
            if name not in parts.coord_names and is_numeric(variable.dtype):
                variables[name] = xr.Variable(variable.dims, jnp.zeros(shape), variable.attrs)
            elif sizes.keys().isdisjoint(variable.dims) and name in parts.coord_names:
                variables[name] = variable
        return assemble(parts._replace(dim_order=()).having(variables))  # type: ignore[return-value]

    @numpy_rules()
    def _reduce(
        self, name: str, dim: Names = None, *, keep_attrs: bool | None = None, **options: object
    ) -> DataWithCoords:
        dims: Sequence[Hashable] = (
            self._dims if dim is None else list(self._obj.dims) if dim is ... else as_names(dim)
        )
        unknown = options.keys() - {"skipna", "min_count", "ddof", "correction"}
        if unknown or not set(self._dims) <= set(dims):
            _refuse(f"groupby(...).{name}({dim!r}, {', '.join(options)})")
        others = [each for each in dims if each not in self._dims]
        # Where several dims are grouped, xarray has stacked them under a name of its own.
        asked = dim if dim is None or dim is ... else [grouped_dim(self._grouped), *others]
        like = disassemble(getattr(self._grouped, name)(asked, keep_attrs=keep_attrs))
        sources, variables = disassemble(self._obj).variables, dict(like.variables)

        @on_any_axes
        def of_groups(source: xr.Variable, codes: xr.Variable, new_dim: Hashable) -> xr.Variable:
            kept = [each for each in source.dims if each not in dims]
            merged = [each for each in others if each in source.dims]
            sizes, flat = {x: source.sizes[x] for x in (*kept, *merged)}, codes.data.ravel()
            # A variable that has none of the dims is the same in each group, not added up in it.
            if self._sizes.keys().isdisjoint(source.dims):
                same = getattr(source, name)(merged, **options).data
                data = segments.where_any_member(flat, self._count, same[None])
            else:
                cells = source.set_dims(sizes | self._sizes).data.reshape(*sizes.values(), -1)
                data = segments.reduce_traced_groups(
                    name, cells, flat, self._count, len(merged), options
                )
            return new_variable((new_dim, *kept), data)

        for key, result in like.data_vars():
            source = new_variable(sources[key].dims, to_device(sources[key].data))
            (new_dim,) = set(result.dims) - set(source.dims).difference(dims)
            variables[key] = of_groups(source, self._codes, new_dim).transpose(*result.dims)
            variables[key].attrs = result.attrs
        return assemble(like._replace(variables=variables))  # type: ignore[return-value]

    def __getattr__(self, name: str) -> Callable[..., DataWithCoords]:
        if name in _REDUCTIONS:
            return jax.named_scope(f"groupby.{name}")(functools.partial(self._reduce, name))
        if name.startswith("_") or not hasattr(self._grouped, name):
            raise AttributeError(name)
        _refuse(f"groupby(...).{name}")

    def _refuse_use(self, *args: object) -> NoReturn:
        _refuse("Looping over groups, or arithmetic on them,")

    __iter__ = __len__ = __getitem__ = __add__ = __sub__ = __mul__ = __truediv__ = _refuse_use


def _labels(obj: DataWithCoords, group: xr.DataArray | Hashable) -> xr.DataArray:
    return group if isinstance(group, xr.DataArray) else obj[group]


def _is_traced(obj: DataWithCoords, group: object) -> bool:
    if isinstance(group, xr.DataArray):
        return is_tracer(own_data(group)) and group.ndim > 0
    found = disassemble(obj).variables.get(group) if isinstance(group, str) else None
    return found is not None and found.ndim > 0 and contains(found, is_tracer)


@on_any_axes
def _bin_codes(
    values: jax.Array, bins: PyTree, right: bool, include_lowest: bool
) -> tuple[jax.Array, np.ndarray]:
    """As `pd.cut`, with a value that falls in each bin."""
    if isinstance(bins, pd.IntervalIndex) or contains(bins, is_tracer) or np.ndim(bins) != 1:
        raise untraceable(
            "groupby_bins",
            "the groups would depend on traced values",
            "Give the edges of the bins as a list of fixed numbers.",
        )
    edges = np.unique(to_host(bins).astype(float))
    under, not_over = (count_below(edges, values, or_equal) for or_equal in (False, True))
    codes = (under if right else not_over) - 1
    if include_lowest:
        codes = jnp.where((under == 0) & (not_over == 1), 0, codes)
    return jnp.where(values == values, codes, -1), edges[1:] if right else edges[:-1]


@on_any_axes
def _label_codes(values: jax.Array, labels: np.ndarray) -> jax.Array:
    order = np.argsort(labels)
    under, not_over = (count_below(labels[order], values, x) for x in (False, True))
    return jnp.where(not_over > under, jnp.asarray(order)[under], -1)


def has_traced_bins(
    obj: DataWithCoords, /, group: object = None, *args: object, **options: object
) -> bool:
    """Whether `groupby_bins` is given traced values."""
    return _is_traced(obj, group)


def groupby_bins(
    original: Callable[..., PyTree], /, *args: object, **options: object
) -> TracedGroups:
    """`groupby_bins` of traced values."""
    given = inspect.signature(original).bind(*args, **options).arguments
    obj, group = given.pop("self"), given.pop("group")
    values = _labels(obj, group).data
    codes, samples = _bin_codes(
        values, given["bins"], given.get("right", True), given.get("include_lowest", False)
    )
    given["bins"] = to_host(given["bins"])
    return TracedGroups(obj, group, codes, samples, functools.partial(original, **given))


_NOT_GROUPERS = frozenset({"squeeze", "restore_coord_dims", "eagerly_compute_group"})


def _only_grouper(group: object, options: Mapping[str, object]) -> tuple[Hashable, PyTree]:
    groupers = (
        group
        if isinstance(group, Mapping)
        else {k: v for k, v in options.items() if k not in _NOT_GROUPERS}
    )
    return next(iter(groupers.items())) if len(groupers) == 1 else (None, None)


def has_fixed_groups(
    obj: DataWithCoords, /, group: object = None, *args: object, **options: object
) -> bool:
    """Whether `groupby` is given one grouper with fixed edges or labels, for traced values."""
    name, grouper = _only_grouper(group, options)
    is_fixed = hasattr(grouper, "bins") or getattr(grouper, "labels", None) is not None
    return is_fixed and _is_traced(obj, name)


def groupby(
    original: Callable[..., PyTree], obj: DataWithCoords, /, group: object = None, **options: object
) -> TracedGroups:
    """`groupby` of traced values, with a `BinGrouper`, or a `UniqueGrouper` that has labels."""
    name, grouper = _only_grouper(group, options)
    values = obj[name].data
    if hasattr(grouper, "bins"):
        codes, samples = _bin_codes(values, grouper.bins, grouper.right, grouper.include_lowest)
    else:
        samples = to_host(grouper.labels)
        codes = _label_codes(values, samples)
    return TracedGroups(obj, name, codes, samples, lambda x, _: original(x, group, **options))
