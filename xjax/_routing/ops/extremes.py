"""`idxmin` and `idxmax`.

xarray's own code asks whether any slice is all NaN, and moves the labels to the data's library
whatever they are. Here it runs on one cell, to check the arguments and to name the result.
"""

from collections.abc import Callable, Hashable

import jax
import numpy as np
import xarray as xr

from xjax._base.errors import untraceable
from xjax._base.types import Values
from xjax._jax.arrays import canonical, is_jax, to_device, to_host
from xjax._jax.tracing import is_tracer
from xjax._kernels.checks import known_to_pass
from xjax._kernels.floats import is_inexact
from xjax._kernels.framework.modes import numpy_rules
from xjax._routing.duck import from_ducks, with_ducks
from xjax._routing.eager import as_one_program
from xjax._routing.explain import subject
from xjax._routing.numpy_api.guard import in_statistic
from xjax._routing.ops.indexing import gathered, known_in_range
from xjax._routing.precision import survives_on_jax
from xjax._xarray.features import idxmax_keeps_integers
from xjax._xarray.internals import private
from xjax._xarray.parts import set_data

# One array for one dim, or a dict of them for several.
Found = xr.DataArray | dict[Hashable, xr.DataArray]


def _by_dim(found: Found, dim: Hashable) -> dict[Hashable, xr.DataArray]:
    return found if isinstance(found, dict) else {dim: found}


def _one_cell(array: xr.DataArray) -> xr.DataArray:
    coords = {k: (v.dims, [0.0], v.attrs) for k, v in array.coords.items() if v.ndim == 1}
    return xr.DataArray(np.zeros((1,) * array.ndim), coords, array.dims, array.name, array.attrs)


@as_one_program
def _find(
    func: Callable[..., Found],
    array: xr.DataArray,
    asked: object,
    dims: list[Hashable],
    skipna: bool,
) -> tuple[Found, jax.Array | None]:
    """The positions of the extremes and, if NaN is skipped, which slices have any values."""
    valid = None
    if skipna:
        has_values = array.notnull().any(dims)
        array, valid = array.where(has_values, 0), has_values.data
    with known_to_pass():  # no slice is all NaN now
        return func(array, dim=asked, skipna=skipna, keep_attrs=False), valid


@numpy_rules()
def label_of_extreme(
    original: Callable[..., Found],
    *,
    array: xr.DataArray,
    func: Callable[..., Found],
    **options: object,
) -> Found:
    """The label of the least or the greatest value along one dim or several."""
    sample = original(array=_one_cell(array), func=func, **options | {"fill_value": 0})
    asked = list(sample) if isinstance(sample, dict) else sample.name
    samples = _by_dim(sample, None if isinstance(asked, list) else asked)

    array = from_ducks(array).copy(deep=False, data=to_device(from_ducks(array.data)))
    skipna = is_inexact(array) and options.get("skipna") in (None, True)
    (found, valid), results = _find(func, array, asked, list(samples), skipna), {}
    for dim, positions in _by_dim(found, next(iter(samples))).items():
        labels = _labels_at(array, dim, positions.data, valid, options["fill_value"])
        result = positions.copy(deep=False, data=labels).rename(dim)
        if labels.dtype == object and valid is None:  # xarray's copy would convert them to dates
            set_data(result.variable, labels)
        # xarray 2024.7 also gives the dim's other coords, at the extreme, and 2025.1 does not.
        for name in (k for k in samples[dim].coords if array[k].dims == (dim,) and k != dim):
            known_in_range(positions.data)
            other = xr.Dataset(coords={name: array[name].variable}).isel({dim: positions.variable})
            result = result.assign_coords({name: other[name].variable})
        result.attrs = samples[dim].attrs
        results[dim] = result
    return results if isinstance(sample, dict) else results[sample.name]


def _fits_on_jax(labels: Values, needs_nan: bool) -> bool:
    if is_jax(labels):
        return True
    if needs_nan and labels.dtype.kind in "iu" and survives_on_jax(labels):
        return bool((labels.astype(canonical(float)).astype(labels.dtype) == labels).all())
    return survives_on_jax(labels)


def _labels_at(
    array: xr.DataArray, dim: Hashable, positions: jax.Array, valid: Values | None, fill: object
) -> Values:
    """The labels at `positions`, or `fill` where the slice is not `valid`. On JAX if they fit."""
    labels = array[dim].data
    is_known = valid is not None and not is_tracer(valid)
    if is_known and idxmax_keeps_integers() and to_host(valid).all():
        valid = None
    picked: Values
    if _fits_on_jax(labels, needs_nan=valid is not None and not isinstance(fill, int)):
        picked = gathered(to_device(labels), (positions,))
    elif is_tracer(positions):
        raise untraceable(
            f"idxmin or idxmax({dim!r}) on {subject(array)}",
            f"JAX cannot hold its {labels.dtype} labels",
            f"Return obj.argmax({dim!r}) or obj.argmin({dim!r}) from jit, and look the labels up "
            f"outside with obj[{dim!r}][positions].",
        )
    else:
        # pandas' arrays give a bare scalar for one position, and so lose their dtype.
        held = labels if positions.ndim else np.asarray(labels)
        picked, valid = held[to_host(positions), ...], None if valid is None else to_host(valid)
    if valid is None:
        return picked
    axes = [f"axis{i}" for i in range(positions.ndim)]
    other = () if fill is private("dtypes:NA") else (fill,)
    return xr.Variable(axes, picked).where(xr.Variable(axes, valid), *other).data


def position_of_extreme(
    original: Callable[..., Found], /, *args: object, **options: object
) -> Found:
    """`argmin` and `argmax`."""
    with in_statistic(is_running=True):
        return with_ducks(original, *args, **options)
