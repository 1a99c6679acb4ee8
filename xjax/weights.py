"""Weights for averaging over a grid."""

from collections.abc import Hashable

import jax
import numpy as np
import xarray as xr

from xjax._base.arrays import as_host, is_jax, to_host
from xjax._base.errors import XjaxError
from xjax._base.tracing import is_tracer
from xjax._base.types import Values
from xjax._geo.edges import areas_between_points, band_areas, module_for
from xjax._geo.grid import LONGITUDE, bounds_of, latitude_of, pressure_of, recognised, units_of
from xjax._kernels.floats import is_half
from xjax._kernels.framework.modes import numpy_rules

__all__ = ["latitude", "level"]


def _floats(data: Values) -> Values:
    """In float64 on the host, unless they are traced."""
    if is_tracer(data):
        return data.astype(float)
    return (to_host(data) if is_jax(data) else as_host(data, "a coord")).astype(np.float64)


def _normalised(coord: xr.DataArray, values: Values) -> xr.DataArray:
    labels = coord.drop_vars(
        [name for name in coord.coords if name != coord.name and name not in coord.dims]
    )
    return xr.DataArray(
        xr.Variable(coord.dims, (values / values.mean()).reshape(coord.shape)), labels.coords
    )


def _check_rows(obj: xr.DataArray | xr.Dataset, coord: xr.DataArray, points: Values) -> None:
    for name in recognised(obj, LONGITUDE):
        if name != coord.name and coord.size > 1 and obj[name].dims == coord.dims:
            raise XjaxError(
                f"{coord.name!r} and {name!r} both lie along {coord.dims[0]!r}, so these are "
                "scattered points and not the rows of a grid.\nUse the file's cell areas as "
                "weights, or compute the weights before stacking."
            )
    if is_tracer(points):
        return
    if not (np.abs(points) <= np.pi / 2 + 1e-6).all():
        raise XjaxError(f"The latitudes in {coord.name!r} must lie between -90 and 90 degrees.")
    if len(np.unique(points)) < len(points):
        raise XjaxError(
            f"The latitudes in {coord.name!r} repeat, so they are not the rows of a grid. "
            "Compute the weights before stacking, or use the file's cell areas."
        )


@numpy_rules()
def latitude(obj: xr.DataArray | xr.Dataset, *, dim: Hashable | None = None) -> xr.DataArray:
    """The area of each row of grid cells, scaled to a mean of 1.

    Cell edges come from the coord's CF bounds, if `obj` has them and they enclose its points.
    Otherwise they lie midway between points, but do not reach across a gap or past a pole.

    Args:
        obj: Anything with a latitude coord. Scattered points are refused.
        dim: That coord's name. By default it is found by its name, and then by its CF attrs.

    Returns:
        Each row's area over the mean area, along the coord's dim.

    Examples:
        >>> latitude(xr.Dataset(coords={"lat": [-90, 0, 90]})).values.round(3)
        array([0.439, 2.121, 0.439])
    """
    coord = latitude_of(obj, dim)
    to_radians = 1 if units_of(coord).startswith("rad") else np.pi / 180
    points = _floats(coord.data).ravel() * to_radians
    _check_rows(obj, coord, points)
    areas, bounds = areas_between_points(points), bounds_of(obj, coord)
    # `to_jax(dtype="bfloat16")` leaves too few digits in the bounds.
    if bounds is not None and not is_half(bounds.dtype):
        edges = jax.lax.stop_gradient(bounds.data) if is_tracer(bounds.data) else bounds.data
        edges = _floats(edges).reshape(-1, 2) * to_radians
        south, north = edges.min(1), edges.max(1)
        # Regridding leaves the old bounds behind, or interpolates them.
        are_current = ((south - 1e-6 <= points) & (points <= north + 1e-6) & (south < north)).all()
        areas = module_for(edges, points).where(are_current, band_areas(south, north), areas)
    return _normalised(coord, areas)


@numpy_rules()
def level(obj: xr.DataArray | xr.Dataset, *, dim: Hashable | None = None) -> xr.DataArray:
    """Weights that grow with pressure, so that dense air counts for more.

    Args:
        obj: Anything with a pressure coord.
        dim: That coord's name. By default it is found by its units, and then by its name.
            A coord in metres is refused unless it is named here.

    Returns:
        Each level's pressure over the mean pressure, along the coord's dim.

    Examples:
        >>> level(xr.Dataset(coords={"level": [250, 750]})).values
        array([0.5, 1.5])
    """
    coord = pressure_of(obj, dim)
    pressure = _floats(coord.data).ravel()
    if not is_tracer(pressure) and not ((pressure >= 0).all() and pressure.any()):
        raise XjaxError(f"The pressures in {coord.name!r} must be positive.")
    return _normalised(coord, pressure)
