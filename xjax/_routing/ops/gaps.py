"""`interpolate_na`, without SciPy."""

import functools
from collections.abc import Callable, Hashable
from numbers import Number

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr

from xjax._kernels.checks import raise_if_any
from xjax._kernels.fill import fill_gaps
from xjax._kernels.floats import is_valid
from xjax._kernels.framework.modes import numpy_rules
from xjax._kernels.splines import FEWEST_POINTS
from xjax._routing.ops.interp import SCIPY_OPTIONS, check_options, ends_of, unknown_method
from xjax._routing.ops.spline_options import as_interp1d_options, check_series
from xjax._xarray.internals import private


def _check_bounds(values: jax.Array) -> None:
    """Raise as SciPy does if a series that can be interpolated starts or ends with a gap."""
    if not values.size:
        return
    valid = is_valid(values)
    raise_if_any(
        (valid.sum(-1) >= 2) & ~(valid[..., 0] & valid[..., -1]),
        ValueError("A gap is outside the interpolation range, and bounds_error is set."),
    )


def _longest_gap(
    array: xr.DataArray, dim: Hashable, use_coordinate: bool | Hashable, max_gap: object
) -> float:
    if np.ndim(max_gap):  # type: ignore[arg-type]
        raise ValueError("max_gap must be a scalar.")
    if use_coordinate and isinstance(array.indexes.get(dim), pd.DatetimeIndex | xr.CFTimeIndex):
        max_gap = private("duck_array_ops:timedelta_to_numeric")(max_gap)
    is_number = isinstance(max_gap, Number | np.number | np.ndarray)
    if dim not in array.coords and (is_number or use_coordinate):
        raise NotImplementedError("max_gap not implemented for unlabeled coordinates yet.")
    if not is_number:
        raise TypeError(f"Expected a number for max_gap, not a {type(max_gap).__name__}.")
    return float(max_gap)  # type: ignore[arg-type]


@numpy_rules()
def interpolate_na(
    original: Callable[..., xr.DataArray],
    array: xr.DataArray,
    /,
    dim: Hashable = None,
    use_coordinate: bool | Hashable = True,
    method: str = "linear",
    limit: int | None = None,
    max_gap: object = None,
    keep_attrs: bool | None = None,
    **options: object,
) -> xr.DataArray:
    """`DataArray.interpolate_na`."""
    if dim is None:
        raise NotImplementedError("dim is a required argument")
    methods = ("linear", "slinear", "nearest", "zero", *FEWEST_POINTS)
    if method not in methods or options.get("period") is not None:
        raise unknown_method("interpolate_na", method if "period" not in options else "periodic")
    options = as_interp1d_options(method, options)
    ends = ends_of("interpolate_na", options)
    # xarray gives the plain linear method to np.interp, which has fewer options than SciPy.
    by_numpy = method == "linear" and ends is not None
    check_options(
        "interpolate_na", options, {"fill_value", "period"} if by_numpy else SCIPY_OPTIONS
    )
    if limit is not None and limit < 0:
        raise ValueError("limit must not be negative.")
    kernel = functools.partial(
        fill_gaps,
        x=private("missing:get_clean_interp_index")(array, dim, use_coordinate=use_coordinate),
        method="linear" if method == "slinear" else method,
        ends=(np.nan, np.nan) if options.get("bounds_error") else ends,
        limit=None if limit is None else int(limit),
        max_gap=None if max_gap is None else _longest_gap(array, dim, use_coordinate, max_gap),
    )

    def fill(values: jax.Array) -> jax.Array:
        if options.get("bounds_error"):
            _check_bounds(values)
        if method in FEWEST_POINTS:
            count = is_valid(values).sum(-1)
            is_fitted = (count >= 2) & (count < values.shape[-1])
            has_too_few, spoiled = count < FEWEST_POINTS[method], jnp.isinf(values).any(-1)
            check_series(method, values, is_fitted & has_too_few, is_fitted & spoiled)
        # xarray has moved the dim to the end. Once it is moved back, XLA drops both moves.
        axis = array.dims.index(dim)
        return jnp.moveaxis(kernel(jnp.moveaxis(values, -1, axis), axis=axis), axis, -1)

    if keep_attrs is None:
        keep_attrs = xr.get_options()["keep_attrs"] is not False
    filled: xr.DataArray = xr.apply_ufunc(
        fill, array, input_core_dims=[[dim]], output_core_dims=[[dim]], keep_attrs=keep_attrs
    ).transpose(*array.dims)
    # xarray masks the gaps that are too long with `where`, which makes floats of integers.
    is_masked = limit is not None or max_gap is not None
    return filled.where(True) if is_masked and filled.dtype.kind in "biu" else filled
