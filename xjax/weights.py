"""Weights for averaging over a grid."""

from collections.abc import Hashable

import numpy as np
import xarray as xr

from xjax._base.errors import XjaxError
from xjax._base.types import Values
from xjax._geo.areas import areas_of, bounds_of_axis
from xjax._geo.edges import check_rows, module_for, row_areas
from xjax._geo.grid import (
    LONGITUDE,
    check_not_in_radians,
    latitude_of,
    radians_in_a_unit,
    recognised,
)
from xjax._geo.pressure import is_logarithm, pressure_of
from xjax._jax.arrays import as_host, is_jax, to_host
from xjax._jax.tracing import is_tracer
from xjax._kernels.checks import raise_if_any
from xjax._kernels.framework.modes import numpy_rules

__all__ = ["area", "latitude", "level"]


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


def _check_not_scattered(obj: xr.DataArray | xr.Dataset, coord: xr.DataArray) -> None:
    for name in recognised(obj, LONGITUDE):
        if name != coord.name and coord.size > 1 and obj[name].dims == coord.dims:
            raise XjaxError(
                f"{coord.name!r} and {name!r} both lie along {coord.dims[0]!r}, so these are "
                "scattered points and not the rows of a grid.\nIf they cover the globe, "
                "xjax.weights.area(obj) gives their cell areas."
            )


@numpy_rules()
def area(
    obj: xr.DataArray | xr.Dataset, *, lat: Hashable | None = None, lon: Hashable | None = None
) -> xr.DataArray:
    """The area of each cell of a grid or a mesh, scaled to a mean of 1.

    It comes from the first of these that `obj` has: CF's `cell_measures`; a UGRID or MPAS mesh; a
    position for each cell, with its corners if they fit; the axes of a rectilinear grid. A cell
    that is there twice counts once. A DataArray cannot hold bounds, so pass the Dataset.

    The work is done on the host in float64. So under jit, positions and corners must be coords.

    Args:
        obj: Anything with such a grid. Stations in one region are refused.
        lat: The name of the latitude, if there are several or it is not recognised.
        lon: The same for the longitude. With either, cell measures and meshes are passed over.

    Returns:
        Each cell's area over the mean area, along the grid's dims. A cell whose area or position
        is missing gets 0.

    Examples:
        >>> grid = xr.Dataset(coords={"lat": [0, 60], "lon": [0, 10, 30]})
        >>> area(grid).sel(lat=0).values.round(2)
        array([0.89, 1.33, 1.78])
    """
    areas = areas_of(obj, lat, lon)
    dims, values = areas.dims, areas.data
    if areas.size:
        error = XjaxError("No cell has an area. Check the grid's positions, and their units.")
        raise_if_any(~values.any(), error)
        values = values / values.mean()
    others = [k for k, v in obj.coords.items() if not v.dims or not set(v.dims) <= set(dims)]
    return xr.DataArray(xr.Variable(dims, values), obj.coords.to_dataset().drop_vars(others).coords)


@numpy_rules()
def latitude(obj: xr.DataArray | xr.Dataset, *, dim: Hashable | None = None) -> xr.DataArray:
    """The area of each row of grid cells, scaled to a mean of 1.

    Cell edges come from the coord's CF bounds, if `obj` has them and they enclose its points.
    Otherwise they lie midway between points, but do not reach across a gap or past a pole.

    Args:
        obj: Anything with a latitude coord. For other grids than rows of cells, use `area`.
        dim: That coord's name. By default it is found by its name, and then by its CF attrs.

    Returns:
        Each row's area over the mean area, along the coord's dim.

    Examples:
        >>> latitude(xr.Dataset(coords={"lat": [-90, 0, 90]})).values.round(3)
        array([0.439, 2.121, 0.439])
    """
    coord = latitude_of(obj, dim)
    _check_not_scattered(obj, coord)
    check_not_in_radians(coord)
    points = _floats(coord.data).ravel() * radians_in_a_unit(coord)
    if isinstance(points, np.ndarray):
        check_rows(coord.name, points)
    return _normalised(coord, row_areas(points, bounds_of_axis(obj, coord)))


@numpy_rules()
def level(obj: xr.DataArray | xr.Dataset, *, dim: Hashable | None = None) -> xr.DataArray:
    """Weights that grow with pressure, so that dense air counts for more.

    Args:
        obj: Anything with a pressure coord.
        dim: That coord's name. By default it is found by its units, and then by its name.
            Unless it is named here, a coord is refused if its attrs say that it is no pressure:
            one in metres or kelvin, one that rises with height, or one that numbers the levels.

    Returns:
        Each level's pressure over the mean pressure, along the coord's dim.

    Examples:
        >>> level(xr.Dataset(coords={"level": [250, 750]})).values
        array([0.5, 1.5])
    """
    coord = pressure_of(obj, dim)
    pressure = _floats(coord.data).ravel()
    pressure = module_for(pressure).exp(-pressure) if is_logarithm(coord) else pressure
    if not is_tracer(pressure) and not ((pressure >= 0).all() and pressure.any()):
        raise XjaxError(f"The pressures in {coord.name!r} must be positive.")
    return _normalised(coord, pressure)
