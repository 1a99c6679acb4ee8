"""Refusing work on labels that JAX's floats are too coarse for, such as Julian days in float32."""

from collections.abc import Callable, Hashable

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax.typing import ArrayLike

from xjax._base.errors import unsupported
from xjax._base.listed import listed
from xjax._jax.arrays import canonical, fits_jax, is_float, is_jax, to_host
from xjax._jax.tracing import is_tracer
from xjax._kernels.checks import raise_if_any
from xjax._kernels.framework.modes import numpy_rules
from xjax._kernels.locate import blurs
from xjax._xarray.parts import data_of, disassemble

# How many floats there must be from one label to the next: to pick one, and to interpolate.
STEPS_TO_PICK, STEPS_TO_INTERPOLATE = 2, 100
# The share of a polynomial's value that rounding its coefficients may change.
_MOST_CANCELLATION = 1e-3


def too_coarse(operation: str, name: Hashable, dtype: np.dtype) -> Exception:
    """The error for labels that `dtype` cannot tell apart."""
    return unsupported(
        operation,
        f"{dtype} is too coarse for the labels of {name!r}",
        f"Count them from the first, with obj.assign_coords({{{name!r}: obj[{name!r}] - "
        f"obj[{name!r}][0].item()}}), or turn on jax_enable_x64.",
    )


def check_targets(
    operation: str, name: Hashable, labels: np.ndarray, targets: jax.Array, steps: int
) -> None:
    """Refuse traced targets whose dtype has fewer than `steps` between two of the labels."""
    if blurs(targets.dtype, labels, steps).any():
        raise too_coarse(operation, name, targets.dtype)


def survives_on_jax(labels: np.ndarray, *, is_index: bool = True) -> bool:
    """Whether labels can still be told apart once they are in JAX's dtype.

    An index must keep all its labels apart. Another coord may have some that nearly coincide.
    """
    if not fits_jax(labels):
        return False
    dtype = canonical(labels.dtype)
    with np.errstate(over="ignore"):
        if labels.ndim != 1 or np.array_equal(labels.astype(dtype), labels, equal_nan=True):
            return True
    blurred = blurs(dtype, labels.real, STEPS_TO_PICK)
    return not blurred.any() if is_index else 2 * blurred.sum() <= blurred.size


@listed("is_too_fine", is_about_form=True)
def is_too_fine(values: object) -> bool:
    """Whether these are labels along one axis, most of which JAX's floats would run together."""
    if type(values) is not np.ndarray or values.dtype != np.float64 or values.size < 2:
        return False
    return values.size in values.shape and not survives_on_jax(values.ravel(), is_index=False)


@listed("has_more_digits", is_about_form=True)
def has_more_digits(values: np.ndarray) -> bool:
    """Whether JAX's floats would round any of these."""
    with np.errstate(over="ignore"):
        return not np.array_equal(values.astype(canonical(float)), values, equal_nan=True)


def as_labels(labels: np.ndarray, rounded: np.ndarray) -> np.ndarray:
    """`rounded`, with each value that is one of `labels` in its narrower dtype made that label."""
    is_narrower = is_float(rounded.dtype) and rounded.itemsize < labels.itemsize
    if not (is_narrower and labels.dtype.kind == "f" and labels.size):
        return rounded
    if blurs(rounded.dtype, labels, STEPS_TO_PICK).any():
        return rounded
    ordered = np.sort(labels)
    nearest = ordered[np.searchsorted(ordered.astype(rounded.dtype), rounded) % len(ordered)]
    return np.where(nearest.astype(rounded.dtype) == rounded, nearest, rounded.astype(labels.dtype))


def _as_numbers(labels: xr.Variable) -> np.ndarray:
    """Labels as `polyfit` and `polyval` take them: dates are nanoseconds since 1970."""
    line = xr.DataArray([0.0, 1.0], {"degree": [0, 1]})
    return xr.polyval(xr.DataArray(labels.to_base_variable()), line).values


def check_powers(dataset: xr.Dataset, dim: Hashable, degree: int) -> None:
    """Refuse a fit whose highest coefficient would be too small for float32."""
    labels = dataset[dim].variable
    if is_jax(data_of(labels)) or canonical(float).itemsize == 8 or not labels.size:
        return
    try:
        numbers = _as_numbers(labels)
    except TypeError:  # the fit has its own error for labels that are not numbers
        return
    if degree * np.log10(np.nanmax(abs(numbers), initial=1)) > 30:
        raise unsupported(
            f"polyfit({dim!r}, deg={degree})",
            f"powers of {dim!r} are too large for float32",
            f"Fit against smaller numbers, such as obj.assign_coords({dim}=(obj.{dim} - "
            f"obj.{dim}[0]) / step), or turn on jax_enable_x64.",
        )


def _cancels(x: np.ndarray, coefficients: jax.Array, degrees: np.ndarray) -> ArrayLike:
    """Whether a polynomial's terms are so much larger than their sum that it is partly noise."""
    eps = float(jnp.finfo(jnp.result_type(coefficients.dtype, np.float32)).eps)
    if eps < 1e-10 or not x.size:
        return False
    if not np.ptp(x):
        if eps * abs(x[0]) ** int(degrees.max()) <= _MOST_CANCELLATION:
            return False
        # One label shows no variation, and may be a root. So its neighbours are looked at too.
        reach = max(1, 1e-4 * abs(x[0]))
        x = x[0] + np.array([-reach, reach])
    elif is_tracer(coefficients):
        # A polynomial that varies over the labels has terms this much larger than its variation.
        ratio = abs(x).max() / np.ptp(x)
        return bool(eps * ratio ** int(degrees.max()) > _MOST_CANCELLATION)
    powers = np.linspace(x.min(), x.max(), 2 * degrees.size + 1)[:, None] ** degrees
    xp = jnp if is_tracer(coefficients) else np
    if xp is jnp and abs(powers).max() > np.finfo(np.float32).max:
        return True
    known = (
        jax.lax.stop_gradient(coefficients) if xp is jnp else to_host(coefficients).astype(complex)
    )
    terms = known[..., None, :] * powers
    noise, signal = (xp.nanmax(x, -1, initial=0) for x in (abs(terms).sum(-1), abs(terms.sum(-1))))
    return eps * noise > _MOST_CANCELLATION * signal


@numpy_rules()
def check_polynomial(x: np.ndarray, coefficients: jax.Array, degrees: np.ndarray) -> None:
    """Refuse labels so far from 0 that rounding swamps a polynomial, given along the last axis."""
    error = unsupported(
        "polyval",
        "float32 is too coarse for the labels, which lie far from 0",
        "Fit and evaluate against labels that start near 0, such as obj.assign_coords("
        "time=(obj.time - obj.time[0]) / np.timedelta64(1, 'h')), or turn on jax_enable_x64.",
    )
    raise_if_any(_cancels(x[np.isfinite(x)], coefficients, degrees), error)


def polyval(
    original: Callable[..., xr.DataArray | xr.Dataset],
    /,
    coord: xr.DataArray | xr.Dataset,
    coeffs: xr.DataArray | xr.Dataset,
    degree_dim: Hashable = "degree",
) -> xr.DataArray | xr.Dataset:
    """`xr.polyval`, unless the labels lie so far from 0 that rounding swamps the result."""
    result = original(coord, coeffs, degree_dim)
    static = [v for _, v in disassemble(coord).data_vars() if not is_jax(data_of(v))]
    for x in map(_as_numbers, static):
        for _, each in disassemble(coeffs).data_vars():
            if is_jax(data_of(each)) and degree_dim in each.dims:
                terms = each.transpose(..., degree_dim).data
                check_polynomial(x, terms, coeffs[degree_dim].values)
    return result
