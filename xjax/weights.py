"""Weights for averaging over a grid."""

from collections.abc import Callable, Hashable, Sequence

import jax
import numpy as np
import xarray as xr

from xjax._base.errors import XjaxError
from xjax._base.types import PyTree, Values
from xjax._geo.areas import method_for
from xjax._geo.edges import check_rows, row_areas
from xjax._geo.grid import (
    LONGITUDE,
    check_not_in_radians,
    latitude_of,
    possible_bounds,
    pressure_of,
    radians_in_a_unit,
    recognised,
)
from xjax._jax.arrays import as_host, canonical, is_jax, to_host
from xjax._jax.tracing import is_tracer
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

    It comes from the first of these that `obj` has: CF's `cell_measures`; the cells' corners, as
    CF bounds or a UGRID mesh; a rectilinear grid, rotated or not; 2-D latitudes and longitudes; a
    list of points that covers the globe. A DataArray cannot hold bounds, so pass the Dataset.

    The work is done on the host in float64. Where it needs traced variables, it is done on each
    call of the jitted function, so it is quicker to take the weights outside.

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
    dims, variables, compute = method_for(obj, lat, lon)
    shape = tuple(obj.sizes[dim] for dim in dims)

    def on_host(*arrays: Values) -> np.ndarray:
        areas = compute(*map(_floats, arrays)) if all(shape) else np.zeros(shape)
        if areas.size and not areas.any():
            raise XjaxError("No cell has an area. Check the grid's positions, and their units.")
        return np.asarray(areas / areas.mean()) if areas.size else areas

    arrays = [each.data for each in variables]
    values = (
        _once_known(on_host, shape, arrays) if any(map(is_tracer, arrays)) else on_host(*arrays)
    )
    others = [k for k, v in obj.coords.items() if not v.dims or not set(v.dims) <= set(dims)]
    return xr.DataArray(xr.Variable(dims, values), obj.coords.to_dataset().drop_vars(others).coords)


def _once_known(
    function: Callable[..., np.ndarray], shape: tuple[int, ...], arrays: Sequence[PyTree]
) -> jax.Array:
    """A host function of arrays that are partly traced. The others keep all their digits."""
    dtype, traced = canonical(float), [i for i, each in enumerate(arrays) if is_tracer(each)]
    fixed = [None if is_tracer(each) else _floats(each) for each in arrays]

    def call(*values: jax.Array) -> np.ndarray:
        given = dict(enumerate(fixed)) | dict(zip(traced, values, strict=True))
        return function(*given.values()).astype(dtype)

    operands = [jax.lax.stop_gradient(arrays[i]) for i in traced]
    result = jax.ShapeDtypeStruct(shape, dtype)
    return jax.pure_callback(call, result, *operands, vmap_method="sequential")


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
    held = (each.data for each in possible_bounds(obj, coord, range(2, 3)))
    bounds = [_floats(jax.lax.stop_gradient(x) if is_tracer(x) else x) for x in held]
    return _normalised(coord, row_areas(points, [x * radians_in_a_unit(coord) for x in bounds]))


@numpy_rules()
def level(obj: xr.DataArray | xr.Dataset, *, dim: Hashable | None = None) -> xr.DataArray:
    """Weights that grow with pressure, so that dense air counts for more.

    Args:
        obj: Anything with a pressure coord.
        dim: That coord's name. By default it is found by its units, and then by its name.
            Unless it is named here, a coord is refused if its attrs say that it is no pressure:
            one in metres or kelvin, say, or one that rises with height.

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
