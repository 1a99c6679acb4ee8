"""flox's grouped reduction, which libraries call directly as well as through xarray.

`flox.xarray.xarray_reduce` sees to the labels, and gives `apply_ufunc` a function of raw arrays.
This stands in for that function where the groups are known. Nothing of flox is patched or imported.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypedDict, Unpack

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from xjax._base import hook
from xjax._base.errors import ON_THE_HOST, unsupported
from xjax._base.types import PyTree, Values
from xjax._jax.arrays import canonical, fits_jax, numpy_dtype_for, to_device, to_host
from xjax._jax.tracing import is_tracer
from xjax._kernels.floats import is_inexact
from xjax._kernels.framework.modes import numpy_rules
from xjax._kernels.groups import reduce_groups
from xjax._xarray.internals import FLOX_REDUCTION

_KERNELS = frozenset("all any count max mean median min prod std sum var".split())
_WITHOUT_NAN_FORM = frozenset({"all", "any", "count"})


class Options(TypedDict):
    """What flox binds to its function. The rest choose among its ways to the same answer."""

    func: object
    skipna: bool | None
    axis: tuple[int, ...]
    core_dims: Sequence[Sequence[Hashable]]
    expected_groups: Sequence[pd.Index]
    fill_value: float | None
    min_count: int | None
    finalize_kwargs: Mapping[str, object]


_KNOWN = {*Options.__annotations__, "dtype", "engine", "isbin", "method", "reindex", "sort"}


def is_reduction(function: object) -> bool:
    """Whether this is the function that flox gives to `apply_ufunc`."""
    name = getattr(function, "__module__", None), getattr(function, "__qualname__", None)
    return name == FLOX_REDUCTION


def _has_kernel(options: Mapping[str, object]) -> bool:
    return (
        options.keys() == _KNOWN
        and isinstance(func := options["func"], str)
        and func.removeprefix("nan") in _KERNELS
        and options["dtype"] is None
        and isinstance(options["fill_value"], int | float | np.number | None)
        and set(options["finalize_kwargs"]) <= {"ddof"}  # type: ignore[call-overload]
    )


def _codes(labels: np.ndarray, groups: pd.Index) -> np.ndarray:
    """The position of each label's group, or -1."""
    if isinstance(groups, pd.IntervalIndex):  # flox lets each bin reach to the next
        groups = pd.IntervalIndex.from_breaks([*groups.left, groups.right[-1]], groups.closed)
    found = groups.get_indexer(labels.ravel()).reshape(labels.shape)
    return np.where(pd.isna(labels), -1, found)


def _group_of_each_cell(
    shape: tuple[int, ...], by: Sequence[np.ndarray], options: Options
) -> np.ndarray:
    """The flat position in the result, or -1. A dim that is not reduced is a grouping too."""
    dims, *by_dims = options["core_dims"]
    kept = len(dims) - len(options["axis"])
    codes: list[np.ndarray] = list(np.indices(shape, sparse=True)[:kept])
    for labels, own, groups in zip(by, by_dims, options["expected_groups"], strict=True):
        ordered = _codes(labels, groups).transpose([own.index(x) for x in dims if x in own])
        codes.append(np.expand_dims(ordered, tuple(i for i, x in enumerate(dims) if x not in own)))
    spread = [np.broadcast_to(each, shape).ravel() for each in codes]
    sizes = (*shape[:kept], *map(len, options["expected_groups"]))
    return np.where(np.min(spread, 0) < 0, -1, np.ravel_multi_index(spread, sizes, mode="clip"))


def _fewest_valid(options: Options) -> int:
    """A group with fewer valid cells than this gets the fill value."""
    if options["min_count"] is not None:
        return options["min_count"]
    keeps_dims = len(options["axis"]) < len(options["core_dims"][0])
    return int(keeps_dims or options["fill_value"] is not None)


@numpy_rules()
def _by_kernel(
    original: Callable[..., np.ndarray], array: jax.Array, *by: Values, **options: Unpack[Options]
) -> jax.Array:
    """The result of flox's function, from the kernels of `groupby`."""
    labels, split = list(map(to_host, by)), array.ndim - len(options["core_dims"][0])
    leading, core = array.shape[:split], array.shape[split:]
    # On one series of ones flox checks the call, and shows the dtype and what an empty group holds.
    blank = original(np.ones(core, numpy_dtype_for(array.dtype)), *labels, **options)
    blank = np.asarray(
        blank, array.dtype if blank.dtype == numpy_dtype_for(array.dtype) else blank.dtype
    )
    dtype, groups = canonical(blank.dtype), _group_of_each_cell(core, labels, options)
    order = np.argsort(groups, kind="stable")[np.count_nonzero(groups < 0) :]
    filled, starts = np.unique(groups[order], return_index=True)
    result = jnp.broadcast_to(blank.astype(dtype).ravel(), (*leading, blank.size))
    if not filled.size:
        return result.reshape(leading + blank.shape)

    func, cells = str(options["func"]), array.reshape(*leading, math.prod(core))
    name, members = func.removeprefix("nan"), np.split(order, starts[1:])
    skipna = func != name or (options["skipna"] is not False and is_inexact(array))
    extra = {} if name in _WITHOUT_NAN_FORM else {"skipna": skipna, **options["finalize_kwargs"]}
    values = reduce_groups(name, cells, members, split, **extra)  # type: ignore[arg-type]
    if fewest := _fewest_valid(options):
        fill = np.nan if options["fill_value"] is None else options["fill_value"]
        is_short = reduce_groups("count", cells, members, split) < fewest
        values = jnp.where(is_short, fill, values)
    result = result.at[..., filled].set(jnp.moveaxis(values, 0, -1).astype(dtype))
    return result.reshape(leading + blank.shape)


def reduce(
    original: Callable[..., PyTree], array: Values, *by: Values, **options: Unpack[Options]
) -> Values:
    """flox's function, on JAX data. What has no kernel runs on the host, outside a trace."""
    if _has_kernel(options) and array.size and not any(map(is_tracer, by)):
        return _by_kernel(original, to_device(array), *by, **options)
    if any(map(is_tracer, (array, *by))) or hook.active.is_inside():
        raise unsupported(
            f"flox's {options['func']!r}",
            f"xjax has no JAX form of it, but only of {sorted(_KERNELS)} by static labels",
            ON_THE_HOST,
        )
    result = original(*map(to_host, (array, *by)), **options)
    return to_device(result) if fits_jax(result) else result
