"""Choosing how to find the areas of an object's cells."""

import functools
import itertools
import re
from collections.abc import Hashable

import jax
import numpy as np
import xarray as xr

from xjax._base.errors import XjaxError
from xjax._base.types import DataWithCoords, Values
from xjax._geo import edges
from xjax._geo.cells import cell_areas
from xjax._geo.copies import find_copies
from xjax._geo.grid import (
    GRID_LATITUDE,
    GRID_LONGITUDE,
    LATITUDE,
    LONGITUDE,
    Quantity,
    all_positions,
    check_not_in_radians,
    in_radians,
    is_time,
    maybe_traced,
    positions_of,
    possible_bounds,
    possible_corner_grids,
    radians_in_a_unit,
    recognised,
    units_of,
)
from xjax._geo.links import named_areas
from xjax._geo.unstructured import mesh_of
from xjax._jax.tracing import is_tracer
from xjax._kernels.checks import raise_if_any
from xjax._xarray.parts import disassemble

_AREA_UNITS = re.compile(
    r"((c|k)?m(eters?|etres?)?|rad(ians?)?)(\^|\*\*)?2|square ((kilo)?met(er|re)|radian)s?"
    r"|sr|steradians?"
)
_AREA_NAMES = re.compile(r"[a-z]?area(cell[a-z]?)?|(cell|grid)_?area", re.IGNORECASE)
# Traced bounds have 32 bits. Between points that are closer, they would be off by over 0.1%.
_FINEST_TRACED = 5e-4


def _looks_like_a_measure(obj: DataWithCoords, name: Hashable, variable: xr.Variable) -> bool:
    if standard_name := variable.attrs.get("standard_name"):
        return bool(standard_name == "cell_area")
    has_units = _AREA_UNITS.fullmatch(units_of(variable))
    is_named = _AREA_NAMES.fullmatch(str(name)) and (has_units or not units_of(variable))
    # Data may be an area of ice or of fires, and a coord may be that of a region.
    return bool(is_named or (has_units and name in obj.coords)) and any(
        obj[x].ndim and {*obj[x].dims} <= {*variable.dims} for x in all_positions(obj, LATITUDE)
    )


def _measure(obj: DataWithCoords) -> Hashable | None:
    """The name of the variable that holds the cells' areas, if there is one."""
    parts = disassemble(obj)
    held = named_areas(parts) or [
        k for k, v in parts.variables.items() if v.ndim and _looks_like_a_measure(obj, k, v)
    ]
    if len(held) > 1:
        raise XjaxError(
            f"Found several cell areas, {held}, as on a staggered grid.\nDrop all but the one that "
            "you mean, with obj.drop_vars."
        )
    return held[0] if held else None


def _from_measure(obj: DataWithCoords, name: Hashable) -> xr.Variable:
    # Joining files along time repeats the areas along it.
    times = [dim for dim in obj[name].dims if is_time(obj, dim)]
    once = dict.fromkeys(times if len(times) < obj[name].ndim else (), 0)
    measure = obj[name].isel(once)
    areas = maybe_traced(measure)
    xp = edges.module_for(areas)
    error = XjaxError(
        f"The cell areas in {name!r} must be finite and not negative.\nIf those values mark "
        "missing cells, mask them with .where."
    )
    raise_if_any((areas < 0) | xp.isinf(areas), error)
    areas = xp.nan_to_num(areas)  # ocean models leave land out
    positions = (
        [obj[x].isel(once, missing_dims="ignore") for x in all_positions(obj, quantity)]
        for quantity in (LATITUDE, LONGITUDE)
    )
    lats, lons = ([x for x in each if set(x.dims) <= set(measure.dims)] for each in positions)
    if lats and lons and measure.dims != ("nCells",):  # MPAS has no halo, and jit traces its labels
        pair = [max(each, key=lambda x: x.ndim) for each in (lats, lons)]
        if set(measure.dims) == {dim for each in pair for dim in each.dims}:
            spread = (xr.Variable(x.dims, in_radians(x)).set_dims(measure.sizes) for x in pair)
            areas = find_copies(*(each.values for each in spread)).counted_once(areas)
    return xr.Variable(measure.dims, areas)


def bounds_of_axis(obj: DataWithCoords, axis: xr.DataArray) -> list[Values]:
    """What may be the ends of the cells along a latitude or a longitude, in radians."""
    found = possible_bounds(obj, axis, range(2, 3))
    may_blur = axis.size > 1 and not is_tracer(axis.data) and not jax.config.jax_enable_x64
    if may_blur and np.median(abs(np.diff(in_radians(axis)))) < _FINEST_TRACED:
        return [in_radians(each) for each in found]
    return [maybe_traced(each) * radians_in_a_unit(each) for each in found]


def _from_axes(obj: DataWithCoords, lat: xr.DataArray, lon: xr.DataArray | None) -> xr.Variable:
    """A rectilinear grid. A rotation of the pole changes no area."""
    edges.check_rows(lat.name, rows := in_radians(lat).ravel())
    areas = edges.row_areas(rows, bounds_of_axis(obj, lat))
    if lon is None:
        return xr.Variable(lat.dims, areas.reshape(lat.shape))
    widths = edges.column_widths(in_radians(lon).ravel(), bounds_of_axis(obj, lon))
    return xr.Variable(
        lat.dims + lon.dims, (areas[:, None] * widths).reshape(lat.shape + lon.shape)
    )


def _possible_corners(
    obj: DataWithCoords, coord: xr.DataArray, quantity: Quantity
) -> list[np.ndarray]:
    found = [in_radians(each) for each in possible_bounds(obj, coord, range(3, 100))]
    for grid in map(in_radians, () if found else possible_corner_grids(obj, coord, quantity)):
        quarters = grid[..., :-1, :-1], grid[..., :-1, 1:], grid[..., 1:, 1:], grid[..., 1:, :-1]
        found.append(np.stack(quarters, -1))
    return found


def _in_words(lat: xr.DataArray, cells: np.ndarray) -> str:
    places = zip(lat.dims, np.unravel_index(cells, lat.shape), strict=True)
    ranges = ", ".join(f"{dim}[{at.min()}:{at.max() + 1}]" for dim, at in places)
    return f"{len(cells)} of the {lat.size} cells of {lat.name!r}, which lie within {ranges}"


def _from_cells(obj: DataWithCoords, lat: xr.DataArray, lon: xr.DataArray) -> xr.Variable:
    """A latitude and a longitude for each cell, and its corners if `obj` has them."""
    y, x = in_radians(lat), in_radians(lon)
    for axis, dim in enumerate(lat.dims if lat.ndim > 1 else ()):
        # WRF has its positions along time, and so has any file that was joined along it.
        may_go = lat.sizes[dim] > 1 or lat.ndim > 2 or is_time(obj, dim)
        if may_go and all(_repeats(each, axis) for each in (y, x)):
            return _from_slice(obj, lat, lon, {dim: 0})
        if is_time(obj, dim):  # a nest that moves
            steps = [_from_slice(obj, lat, lon, {dim: i}) for i in range(lat.sizes[dim])]
            return xr.Variable.concat(steps, dim)
    pairs = itertools.product(
        _possible_corners(obj, lat, LATITUDE), _possible_corners(obj, lon, LONGITUDE)
    )
    corners = [pair for pair in pairs if pair[0].shape == pair[1].shape]
    areas = cell_areas(y, x, corners, functools.partial(_in_words, lat))
    if areas is None:
        raise XjaxError(
            f"The points in {lat.name!r} and {lon.name!r} do not cover the globe, so they have no "
            "areas.\nFor stations, leave the weights out or give your own. For a part of a global "
            "grid, take the weights of the whole, and then select from them."
        )
    return xr.Variable(lat.dims, areas)


def _from_slice(
    obj: DataWithCoords, lat: xr.DataArray, lon: xr.DataArray, at: dict[Hashable, int]
) -> xr.Variable:
    return _from_cells(obj.isel(at), lat.isel(at), lon.isel(at))


def _repeats(values: np.ndarray, axis: int) -> bool:
    first, last = values.take([0], axis), values.take([-1], axis)
    is_same = functools.partial(np.array_equal, equal_nan=True)
    return is_same(first, last) and is_same(np.broadcast_to(first, values.shape), values)


def _rotated(obj: DataWithCoords, quantity: Quantity) -> xr.DataArray | None:
    found = [obj[name] for name in recognised(obj, quantity) if obj[name].ndim == 1]
    return found[0] if len(found) == 1 else None


def areas_of(
    obj: DataWithCoords, lat_name: Hashable | None, lon_name: Hashable | None
) -> xr.Variable:
    """The areas by the best way that `obj` allows. If coords are named, it goes by those."""
    is_free = lat_name is None and lon_name is None
    if is_free and (measure := _measure(obj)) is not None:
        return _from_measure(obj, measure)
    if is_free and (mesh := mesh_of(obj)):
        return mesh.areas()
    lat, lon = positions_of(obj, lat_name, lon_name)
    rows, columns = map(functools.partial(_rotated, obj), (GRID_LATITUDE, GRID_LONGITUDE))
    if is_free and rows is not None and columns is not None and (lat is None or lat.ndim < 2):
        lat, lon = rows, columns
    if lat is None:
        raise XjaxError(
            f"Found neither cell areas nor a latitude among {list(obj.coords)}.\nName the coords "
            "with lat= and lon=. A projected grid needs its 2-D latitudes and longitudes."
        )
    if not lat.size or (lon is not None and not lon.size):
        sizes = {**lat.sizes, **({} if lon is None else lon.sizes)}
        return xr.Variable(tuple(sizes), np.zeros(tuple(sizes.values())))
    check_not_in_radians(lat)
    if lat.ndim < 2 and (lon is None or (lon.ndim < 2 and set(lat.dims).isdisjoint(lon.dims))):
        return _from_axes(obj, lat, lon)
    if lon is None or set(lat.dims) != set(lon.dims):
        raise XjaxError(
            f"The latitude {lat.name!r} lies along {lat.dims}, and needs a longitude along the "
            "same dims.\nName it with lon=."
        )
    return _from_cells(obj, lat, lon.transpose(*lat.dims))
