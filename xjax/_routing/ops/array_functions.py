"""Handlers for the array functions that NumPy's protocols do not reach."""

from collections.abc import Callable, Hashable

import jax
import numpy as np
import xarray as xr
from jax.typing import ArrayLike, DTypeLike

from xjax._base.types import Values
from xjax._jax.arrays import as_jax_operand, is_jax, is_numeric, to_device
from xjax._jax.tracing import is_tracer
from xjax._kernels import calculus, fill, fit, reductions
from xjax._kernels.floats import is_inexact
from xjax._kernels.framework.dispatch import is_large, marked_nonlinear
from xjax._kernels.framework.modes import numpy_rules
from xjax._kernels.locate import count_before
from xjax._routing.conditions import any_operand
from xjax._routing.duck import Duck, on_raw_arrays, with_ducks
from xjax._routing.numpy_api import call_function, reducing
from xjax._routing.numpy_api.operands import weak_type
from xjax._routing.patch import Function
from xjax._routing.precision import STEPS_TO_PICK, check_powers, check_targets
from xjax._xarray.internals import private


@on_raw_arrays
def einsum(original: Function, *args: object, **options: object) -> jax.Array:
    """`dot`, and the sums of `weighted`."""
    return reducing.einsum(*map(as_jax_operand, args), **options)  # type: ignore[arg-type]


@on_raw_arrays
def push(
    original: Function, array: jax.Array, n: int | None, axis: int, method: str = ""
) -> jax.Array:
    """`ffill`. `method` is for dask."""
    return fill.fill(array, n, axis, backward=False)


@on_raw_arrays
def pull(original: Function, arr: jax.Array, n: int | None = None, axis: int = -1) -> jax.Array:
    """`bfill`, which xarray would make of `ffill` and two reversed copies."""
    return fill.fill(arr, n, axis, backward=True)


def sums_large_or_traced(data: object, /, *args: object, **options: object) -> bool:
    """Whether `data` is a Duck that is traced, or too large for the cache."""
    return isinstance(data, Duck) and (is_tracer(data.array) or is_large(data.array))


@on_raw_arrays
def sum_where(
    original: Function,
    data: jax.Array,
    axis: reductions.Axis = None,
    dtype: DTypeLike | None = None,
    where: jax.Array | None = None,
) -> jax.Array:
    """The sum that skips NaN, without xarray's masked copy. `where` marks the cells to skip."""
    kept = {} if where is None else {"where": ~where}
    total = call_function(np.sum, [data], {"axis": axis, "dtype": dtype} | kept)
    return marked_nonlinear(total) if is_inexact(data) else total


@on_raw_arrays
def gradient(
    original: Function, values: Values, x: Values, *, axis: int, edge_order: int | None = 1
) -> jax.Array:
    """`differentiate`."""
    positions = x if is_jax(x) else np.asarray(x)
    if not is_numeric(positions.dtype):
        np.diff(positions)  # for NumPy's own error, if these labels have no differences
    return calculus.gradient(to_device(values), positions, axis=axis, edge_order=edge_order)


@on_raw_arrays
def least_squares(
    original: Function,
    lhs: np.ndarray,
    rhs: jax.Array,
    rcond: float | None = None,
    skipna: bool = False,
) -> tuple[jax.Array, jax.Array]:
    """The fit of `polyfit`."""
    singular = np.linalg.svd(lhs, compute_uv=False)
    rank = (singular > singular.max(initial=0) * fit.cut_off(rcond, len(lhs))).sum()
    private("nputils:warn_on_deficient_rank")(rank, lhs.shape[1])
    coefficients, residuals = fit.least_squares(lhs, rhs, rcond, skipna)
    return marked_nonlinear(coefficients) if skipna else coefficients, residuals


def called_by_numpy(*args: object, **options: object) -> bool:
    """Whether a method of JAX data is being called by the NumPy function of its name."""
    return "out" in options and options["out"] is None and any_operand(*args)


def clip(
    original: Callable[..., xr.DataArray], array: xr.DataArray, /, *bounds: object, out: None
) -> xr.DataArray:
    """`np.clip(array, ...)`. xarray rejects its `out`, and NumPy would then fetch the values."""
    return array.__array_wrap__(original(array, *bounds).transpose(*array.dims).data)


def searchsorted(
    original: Function,
    array: xr.DataArray | xr.Variable,
    /,
    v: ArrayLike | xr.DataArray | xr.Variable,
    side: str = "left",
    sorter: ArrayLike | None = None,
) -> jax.Array:
    """`searchsorted`, which gives a raw array."""
    labels, wanted = array.data, v.data if isinstance(v, xr.DataArray | xr.Variable) else v
    if is_jax(wanted) and not is_jax(labels) and labels.dtype.kind in "iuf":
        labels = np.asarray(labels)
        check_targets("searchsorted", array.dims[0], labels, wanted, STEPS_TO_PICK)
        if weak_type(wanted) and sorter is None:  # JAX's 0.1 stands for Python's
            return count_before(labels, wanted, side)
    return with_ducks(np.searchsorted, labels, wanted, side, sorter)  # type: ignore[return-value]


@numpy_rules()
def polyfit(
    original: Callable[..., xr.Dataset],
    dataset: xr.Dataset,
    /,
    dim: Hashable,
    deg: int,
    skipna: bool | None = None,
    *args: object,
    **options: object,
) -> xr.Dataset:
    """`polyfit`, which by default would look for NaNs to decide whether to skip them."""
    check_powers(dataset, dim, deg)
    return original(dataset, dim, deg, skipna is not False, *args, **options)
