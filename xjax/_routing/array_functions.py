"""Handlers for the array functions that NumPy's protocols do not reach."""

from collections.abc import Callable, Hashable
from typing import Any

import jax.numpy as jnp
import numpy as np
import xarray as xr

from xjax._arrays import canonical, is_jax, to_device
from xjax._errors import unsupported
from xjax._kernels import calculus, fill, fit
from xjax._pytree.tokens import refuse_tokens
from xjax._routing import numpy_api
from xjax._routing.duck import on_raw_arrays
from xjax._routing.intercept import any_operand

Function = Callable[..., Any]


@on_raw_arrays
def einsum(original: Function, *args: Any, **options: Any) -> Any:
    """`dot`, and the sums of `weighted`."""
    refuse_tokens(args)
    return numpy_api.einsum(*args, **options)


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
    wanted = to_device(v.data if isinstance(v, xr.DataArray | xr.Variable) else v)
    return jnp.searchsorted(
        to_device(array.data), wanted, side, None if sorter is None else to_device(sorter)
    )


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
    labels = dataset[dim].variable
    if not is_jax(labels._data) and canonical(float).itemsize < 8:
        # xarray fits against nanoseconds since 1970.
        largest = 2e18 if labels.dtype.kind in "MO" else np.abs(labels.values.astype(float)).max()
        if deg * np.log10(max(largest, 1)) > 30:
            raise unsupported(
                f"polyfit({dim!r}, deg={deg})",
                f"powers of {dim!r} are too large for float32",
                f"Fit against smaller numbers, such as obj.assign_coords({dim}=(obj.{dim} - "
                f"obj.{dim}[0]) / step), or turn on jax_enable_x64.",
            )
    return original(dataset, dim, deg, skipna is not False, *args, **options)
