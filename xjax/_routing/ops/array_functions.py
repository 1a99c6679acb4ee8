"""Handlers for the array functions that NumPy's protocols do not reach."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import xarray as xr

from xjax._arrays import is_jax, to_device
from xjax._dynamic.stand_ins import refuse_stand_ins
from xjax._kernels import calculus, fill, fit
from xjax._kernels.locate import count_before
from xjax._routing.duck import on_raw_arrays
from xjax._routing.numpy_api import adapters, call_function
from xjax._routing.patch import any_operand
from xjax._routing.precision import STEPS_TO_PICK, check_powers, check_targets

Function = Callable[..., Any]


@on_raw_arrays
def einsum(original: Function, *args: Any, **options: Any) -> Any:
    """`dot`, and the sums of `weighted`."""
    refuse_stand_ins(args)
    return adapters.einsum(*args, **options)


@on_raw_arrays
def push(original: Function, array: Any, n: int | None, axis: int, **_: Any) -> Any:
    """`ffill` and `bfill`."""
    return fill.forward_fill(array, n, axis)


@on_raw_arrays
def gradient(original: Function, values: Any, x: Any, **options: Any) -> Any:
    """`differentiate`."""
    return calculus.gradient(to_device(values), x if is_jax(x) else np.asarray(x), **options)


@on_raw_arrays
def least_squares(original: Function, *args: Any, **options: Any) -> Any:
    """The fit of `polyfit`."""
    return fit.least_squares(*args, **options)


def for_numpy(args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Whether a method of JAX data is being called by the NumPy function of its name."""
    return "out" in options and options["out"] is None and any_operand(args, {})


def clip(original: Function, array: Any, *args: Any, **_: Any) -> Any:
    """`np.clip(array, ...)`. xarray rejects its `out`, and NumPy would then fetch the values."""
    return array.__array_wrap__(original(array, *args).transpose(*array.dims).data)


def searchsorted(
    original: Function, array: Any, v: Any, side: str = "left", sorter: Any = None
) -> Any:
    """`searchsorted`, which gives a raw array."""
    wanted = v.data if isinstance(v, xr.DataArray | xr.Variable) else v
    labels = array.data
    if is_jax(wanted) and not is_jax(labels) and sorter is None and labels.dtype.kind in "iuf":
        check_targets("searchsorted", array.dims[0], labels, wanted, STEPS_TO_PICK)
        return count_before(labels, wanted, side)
    return call_function(np.searchsorted, [to_device(labels), wanted, side, sorter], {})


def polyfit(
    original: Function,
    dataset: xr.Dataset,
    dim: Hashable,
    deg: int,
    skipna: Any = None,
    *args: Any,
    **options: Any,
) -> Any:
    """`polyfit`, which by default would look for NaNs to decide whether to skip them."""
    check_powers(dataset, dim, deg)
    return original(dataset, dim, deg, skipna is not False, *args, **options)
