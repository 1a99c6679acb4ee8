"""Choosing how to find the areas of an object's cells.

The choice goes by labels alone, so it is the same under jit. It gives a `Method`: the variables to
read, and a NumPy function of their values.
"""

import functools
import itertools
import re
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from xjax._base.errors import XjaxError
from xjax._base.types import DataWithCoords, Dims
from xjax._geo import edges, sphere
from xjax._geo.grid import (
    GRID_LATITUDE,
    GRID_LONGITUDE,
    LATITUDE,
    LONGITUDE,
    Quantity,
    check_not_in_radians,
    named_measures,
    position_of,
    possible_bounds,
    radians_in_a_unit,
    recognised,
    units_of,
)
from xjax._geo.unstructured import mesh_of
from xjax._xarray.parts import disassemble

_AREA_UNITS = re.compile(
    r"(c|k)?m(eters?|etres?)?(\^|\*\*)?2|square (kilo)?met(er|re)s?|sr|steradians?"
)
_AREA_NAMES = re.compile(r"[a-z]?area(cell[a-z]?)?|cell_?area", re.IGNORECASE)
# How many cells are looked at, to tell whether some corners are theirs.
_SAMPLE = 1000


class Method(NamedTuple):
    """`compute` takes the values of `variables` in float64, and gives areas along `dims`."""

    dims: Dims
    variables: Sequence[xr.Variable]
    compute: Callable[..., np.ndarray]


def _looks_like_a_measure(obj: DataWithCoords, name: Hashable, variable: xr.Variable) -> bool:
    if standard_name := variable.attrs.get("standard_name"):
        return bool(standard_name == "cell_area")
    has_units = _AREA_UNITS.fullmatch(units_of(variable))
    is_named = _AREA_NAMES.fullmatch(str(name)) and (has_units or not units_of(variable))
    # Data may be an area of ice or of fires, and a coord may be that of a region.
    is_on_grid = (
        obj[x].ndim and {*obj[x].dims} <= {*variable.dims} for x in recognised(obj, LATITUDE)
    )
    return bool(is_named or (has_units and name in obj.coords)) and any(is_on_grid)


def _measure(obj: DataWithCoords) -> Hashable | None:
    """The name of the variable that holds the cells' areas, if there is one."""
    parts = disassemble(obj)
    held = [x for x in named_measures(parts, "attrs") if x in parts.variables]
    # `decode_coords="all"` moves its name to the encoding, which does not cross a transform. So
    # that settles only what would otherwise be an error.
    held = held or [
        k for k, v in parts.variables.items() if v.ndim and _looks_like_a_measure(obj, k, v)
    ]
    if len(held) > 1:
        held = [x for x in held if x in named_measures(parts, "encoding")] or held
    if len(held) > 1:
        raise XjaxError(
            f"Found several cell areas, {held}, as on a staggered grid.\nDrop all but the one that "
            "you mean, with obj.drop_vars."
        )
    return held[0] if held else None


def _from_measure(obj: DataWithCoords, name: Hashable) -> Method:
    def compute(areas: np.ndarray) -> np.ndarray:
        if (areas < 0).any() or np.isinf(areas).any():
            raise XjaxError(
                f"The cell areas in {name!r} must be finite and not negative.\nIf those values "
                "mark missing cells, mask them with .where."
            )
        return np.nan_to_num(areas)  # ocean models leave land out

    # Joining files along time repeats the areas along it.
    measure = obj[name].variable
    times = [x for x in measure.dims if obj[x].dtype.kind in "MO" or "time" in str(x).lower()]
    measure = measure.isel(dict.fromkeys(times, 0)) if len(times) < measure.ndim else measure
    return Method(measure.dims, [measure], compute)


def _from_axes(obj: DataWithCoords, lat: xr.DataArray, lon: xr.DataArray | None) -> Method:
    """A rectilinear grid. A rotation of the pole changes no area."""
    rows = [lat.variable, *possible_bounds(obj, lat, range(2, 3))]
    columns = [] if lon is None else [lon.variable, *possible_bounds(obj, lon, range(2, 3))]
    scales = radians_in_a_unit(lat), 0 if lon is None else radians_in_a_unit(lon)

    def compute(*values: np.ndarray) -> np.ndarray:
        points, *bounds = (each * scales[0] for each in values[: len(rows)])
        edges.check_rows(lat.name, points.ravel())
        areas = np.asarray(edges.row_areas(points.ravel(), bounds)).reshape(points.shape)
        if not columns:
            return areas
        points, *bounds = (each * scales[1] for each in values[len(rows) :])
        widths = edges.column_widths(points.ravel(), bounds).reshape(points.shape)
        return np.multiply.outer(areas, widths)

    return Method(lat.dims + (() if lon is None else lon.dims), rows + columns, compute)


def _fitting_corners(
    lat: np.ndarray, lon: np.ndarray, pairs: Sequence[tuple[np.ndarray, np.ndarray]]
) -> tuple[np.ndarray, np.ndarray] | None:
    """The latitudes and longitudes that lie round the centres. Regridding leaves stale ones."""
    cells = np.unravel_index(np.arange(0, lat.size, lat.size // _SAMPLE + 1), lat.shape)
    centres = sphere.unit_vectors(lat[cells], lon[cells])
    misfits = [sphere.misfit(centres, sphere.unit_vectors(y[cells], x[cells])) for y, x in pairs]
    return pairs[int(np.argmin(misfits))] if min(misfits, default=np.inf) < 1.1 else None


def _from_centres(names: str, lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    centres = sphere.unit_vectors(lat, lon)
    if lat.ndim == 2 and min(lat.shape) > 1:
        return sphere.areas_round_centres(centres)
    areas = sphere.voronoi_areas(centres.reshape(3, -1))
    if areas is None:
        raise XjaxError(
            f"The points in {names} do not cover the globe, so they have no areas.\nFor stations, "
            "leave the weights out or give your own. For a part of a global grid, take the "
            "weights of the whole, and then select from them."
        )
    return areas.reshape(lat.shape)


def _from_cells(obj: DataWithCoords, lat: xr.DataArray, lon: xr.DataArray) -> Method:
    """A latitude and a longitude for each cell, and its corners if `obj` has them."""
    ys, xs = (possible_bounds(obj, each, range(3, 100)) for each in (lat, lon))
    y_scale, x_scale = radians_in_a_unit(lat), radians_in_a_unit(lon)
    names = f"{lat.name!r} and {lon.name!r}"

    def compute(*values: np.ndarray) -> np.ndarray:
        y, *y_corners = (each * y_scale for each in values[: 1 + len(ys)])
        x, *x_corners = (each * x_scale for each in values[1 + len(ys) :])
        pairs = [(a, b) for a, b in itertools.product(y_corners, x_corners) if a.shape == b.shape]
        corners = _fitting_corners(y, x, pairs)
        return sphere.polygon_areas(*corners) if corners else _from_centres(names, y, x)

    return Method(lat.dims, [lat.variable, *ys, lon.variable, *xs], compute)


def _rotated(obj: DataWithCoords, quantity: Quantity) -> xr.DataArray | None:
    found = [obj[name] for name in recognised(obj, quantity) if obj[name].ndim == 1]
    return found[0] if len(found) == 1 else None


def method_for(obj: DataWithCoords, lat_name: Hashable | None, lon_name: Hashable | None) -> Method:
    """The best way to the areas that `obj` allows. If coords are named, it goes by those."""
    is_free = lat_name is None and lon_name is None
    if is_free and (measure := _measure(obj)) is not None:
        return _from_measure(obj, measure)
    if is_free and (mesh := mesh_of(obj)):
        scales = radians_in_a_unit(mesh.lat), radians_in_a_unit(mesh.lon)
        return Method(
            (mesh.dim,),
            [mesh.lat.variable, mesh.lon.variable, mesh.faces],
            lambda y, x, faces: mesh.areas(y * scales[0], x * scales[1], faces),
        )
    lat, lon = position_of(obj, lat_name, LATITUDE), position_of(obj, lon_name, LONGITUDE)
    rows, columns = map(functools.partial(_rotated, obj), (GRID_LATITUDE, GRID_LONGITUDE))
    has_corners = lat is not None and possible_bounds(obj, lat, range(3, 100))
    if is_free and rows is not None and columns is not None and not has_corners:
        lat, lon = rows, columns
    if lat is None:
        raise XjaxError(
            f"Found neither cell areas nor a latitude among {list(obj.coords)}.\nName the coords "
            "with lat= and lon=. A projected grid needs its 2-D latitudes and longitudes."
        )
    check_not_in_radians(lat)
    if lat.ndim < 2 and (lon is None or (lon.ndim < 2 and set(lat.dims).isdisjoint(lon.dims))):
        return _from_axes(obj, lat, lon)
    if lon is None or set(lat.dims) != set(lon.dims) or lat.ndim > 2:
        raise XjaxError(
            f"The latitude {lat.name!r} lies along {lat.dims}, and needs a longitude along the "
            "same one or two dims.\nName it with lon=, or select one time or one tile first."
        )
    return _from_cells(obj, lat, lon.transpose(*lat.dims))
