"""Finding an object's position and cell bounds, by CF's conventions and common names."""

import re
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import jax
import numpy as np
import xarray as xr

from xjax._base.errors import XjaxError, suggestion, untraceable
from xjax._base.types import DataWithCoords, Values
from xjax._geo.links import links
from xjax._jax.arrays import is_jax, is_numeric, to_host
from xjax._jax.tracing import is_tracer
from xjax._kernels.floats import is_half
from xjax._xarray.parts import disassemble


class Quantity(NamedTuple):
    """How a kind of coord is recognised. Names and units are in lower case."""

    title: str
    standard_name: str
    names: frozenset[str]
    units: frozenset[str]


def words(text: str) -> frozenset[str]:
    """The set of those in a text."""
    return frozenset(text.split())


LATITUDE = Quantity(
    "latitude",
    "latitude",
    words("lat latitude"),
    words("degrees_north degree_north degrees_n degree_n degreesn degreen"),
)
LONGITUDE = Quantity(
    "longitude",
    "longitude",
    words("lon long longitude"),
    words("degrees_east degree_east degrees_e degree_e degreese degreee"),
)
# The axes of a grid whose pole has been rotated.
GRID_LATITUDE = Quantity("latitude", "grid_latitude", words("rlat grid_latitude"), frozenset())
GRID_LONGITUDE = Quantity("longitude", "grid_longitude", words("rlon grid_longitude"), frozenset())
# What files call a variable of bounds, or the dim along which it has them.
_BOUNDS = re.compile(r"bnd|bound|vert(ex|ices)|corner|edge|^nv\d*$", re.IGNORECASE)


def units_of(coord: xr.DataArray | xr.Variable) -> str:
    """A coord's units in lower case, or nothing."""
    return str(coord.attrs.get("units", "")).strip().lower()


class _Signs(NamedTuple):
    by_name: bool
    by_units: bool
    by_standard_name: bool


def recognised(obj: DataWithCoords, quantity: Quantity) -> dict[Hashable, _Signs]:
    """The coords that show any sign of being this quantity."""
    found = {
        name: _Signs(
            str(name).lower() in quantity.names,
            units_of(coord) in quantity.units,
            str(coord.attrs.get("standard_name")).lower() == quantity.standard_name,
        )
        for name, coord in obj.coords.items()
    }
    return {name: signs for name, signs in found.items() if any(signs)}


def likeliest(
    obj: DataWithCoords,
    quantity: Quantity,
    ranks: Mapping[Hashable, tuple[bool, ...]],
    option: str = "dim",
) -> Hashable:
    """The name with the highest rank. A tie is an error, which `option` settles."""
    best = [name for name, rank in ranks.items() if rank == max(ranks.values())]
    if len(best) != 1:
        raise XjaxError(
            f"Found {'several' if best else 'no'} {quantity.title} coords among "
            f"{best or list(obj.coords)}. Name the one to use with {option}=."
        )
    return best[0]


def named_coord(obj: DataWithCoords, name: Hashable, quantity: Quantity) -> xr.DataArray:
    """A numeric coord along at most one dim."""
    if name not in obj.coords:
        raise XjaxError(
            f"There is no coord {name!r} to take {quantity.title} from. "
            + suggestion(name, obj.coords)
        )
    coord: xr.DataArray = obj.coords[name]
    if coord.ndim > 1 or not is_numeric(coord.dtype):
        raise XjaxError(
            f"The {quantity.title} coord {name!r} must be numeric and 1-D, but it is {coord.dtype} "
            f"along {coord.dims}. On a curvilinear grid, use xjax.weights.area(obj)."
        )
    return coord


def all_positions(obj: DataWithCoords, quantity: Quantity) -> dict[Hashable, tuple[bool, ...]]:
    """The variables that may be latitudes, or longitudes; each with the signs of that."""
    everything = obj.set_coords(list(obj.data_vars)) if isinstance(obj, xr.Dataset) else obj
    # Names such as nav_lat, XLAT, lat_rho, latCell and grid_center_lat.
    prefixes = "nav_|geo|grid_(center_|corner_)?|corner_|[a-z]"
    like_it = re.compile(rf"({prefixes})?{quantity.title[:3]}([gst]|cell|_[a-z]+)?", re.IGNORECASE)
    stated = recognised(everything, quantity)
    return {
        name: (name in stated, name in stated and name in obj.coords, *stated.get(name, ()))
        for name, coord in everything.coords.items()
        if is_numeric(coord.dtype) and (name in stated or like_it.fullmatch(str(name)))
    }


def _position(
    obj: DataWithCoords, name: Hashable | None, quantity: Quantity
) -> xr.DataArray | None:
    """A latitude or a longitude along any dims. Files also keep them among the data."""
    variables = disassemble(obj).variables
    if name is None:
        ranks = {
            k: x for k, x in all_positions(obj, quantity).items() if not _BOUNDS.search(str(k))
        }
        if not ranks:
            return None
        data = [set(x.dims) for k, x in disassemble(obj).data_vars() if k not in ranks]
        for key, rank in ranks.items():
            own = variables[key]
            has_data = any(set(own.dims) <= dims for dims in data)
            # On a staggered grid, WRF says which points are the cells' centres.
            ranks[key] = *rank, own.ndim > 1, own.attrs.get("stagger") in ("", "M"), has_data
        name = likeliest(obj, quantity, ranks, quantity.title[:3])
    if name not in variables or not is_numeric(variables[name].dtype):
        raise XjaxError(
            f"There is no numeric coord {name!r} to take {quantity.title} from. "
            + suggestion(name, variables)
        )
    found: xr.DataArray = obj[name]
    return found


def positions_of(
    obj: DataWithCoords, lat_name: Hashable | None, lon_name: Hashable | None
) -> tuple[xr.DataArray | None, xr.DataArray | None]:
    """An object's latitude and longitude. Those of each cell outrank the axes of its grid."""
    found = [_position(obj, lat_name, LATITUDE), _position(obj, lon_name, LONGITUDE)]
    if lat_name is None and lon_name is None and all(x is not None and x.ndim == 1 for x in found):
        dims = {dim for each in found if each is not None for dim in each.dims}
        true = [
            [obj[x] for x in all_positions(obj, quantity) if dims <= set(obj[x].dims)]
            for quantity in (LATITUDE, LONGITUDE)
        ]
        true = [[x for x in each if not _BOUNDS.search(str(x.name))] for each in true]
        if len(dims) == 2 and len(true[0]) == len(true[1]) == 1:
            return true[0][0], true[1][0]
    return found[0], found[1]


def is_time(obj: DataWithCoords, dim: Hashable) -> bool:
    """Whether a dim is, by its name, its attrs or its labels."""
    labels = obj[dim]
    is_cftime = labels.dtype == object and isinstance(obj.indexes.get(dim), xr.CFTimeIndex)
    is_named = "time" in str(dim).lower() or labels.attrs.get("axis") == "T"
    return is_named or is_cftime or labels.dtype.kind == "M"


def radians_in_a_unit(coord: xr.DataArray) -> float:
    """Of a latitude or a longitude, which is in degrees unless it says otherwise, or is MPAS's."""
    is_of_mpas = not units_of(coord) and re.fullmatch("l(at|on)(Cell|Vertex)", str(coord.name))
    return 1 if is_of_mpas or units_of(coord).startswith("rad") else np.pi / 180


def check_not_in_radians(lat: xr.DataArray) -> None:
    """Refuse latitudes that have no units, and would reach both poles if they were radians."""
    if units_of(lat) or radians_in_a_unit(lat) == 1 or is_tracer(lat.data) or lat.size < 3:
        return
    values = to_host(lat.data) if is_jax(lat.data) else lat.values
    if all(1 < end <= np.pi / 2 + 1e-6 for end in (-np.nanmin(values), np.nanmax(values))):
        raise XjaxError(
            f"The latitudes in {lat.name!r} have no units, and look like a globe in radians."
            f"\nSet obj[{lat.name!r}].attrs['units'] to 'radians' or to "
            "'degrees_north', and those of the longitudes likewise.",
        )


def latitude_of(obj: DataWithCoords, name: Hashable | None) -> xr.DataArray:
    """The coord `name`, or else the one that is latitude by its name, or else by its attrs."""
    if name is None:
        name = likeliest(obj, LATITUDE, recognised(obj, LATITUDE))
    return named_coord(obj, name, LATITUDE)


def possible_bounds(obj: DataWithCoords, coord: xr.DataArray, counts: range) -> list[xr.DataArray]:
    """The variables that may hold the ends or corners of a coord's cells, along a last dim.

    That is the one that it names. But some files name none, and arithmetic drops the name. Then any
    variable of the right shape may be it, and the caller must see whether its values lie round the
    coord's.
    """
    parts, found = disassemble(obj), []
    stated = links(coord).get("bounds")
    for name, each in parts.variables.items():
        extra = [dim for dim in each.dims if dim not in coord.dims]
        ends = [dim for dim in extra if each.sizes[dim] in counts]
        # `to_jax(dtype="bfloat16")` leaves too few digits in bounds.
        is_usable = each.size and is_numeric(each.dtype) and not is_half(each.dtype)
        if not (ends and is_usable and set(coord.dims) <= set(each.dims)):
            continue
        end = max(reversed(ends), key=lambda dim: bool(_BOUNDS.search(str(dim))))
        is_likely = name in parts.coord_names or any(_BOUNDS.search(str(x)) for x in (name, end))
        if name == stated if stated in parts.variables else is_likely and coord.ndim:
            # Joining files along time repeats the bounds along it.
            once = each.isel({dim: 0 for dim in extra if dim != end}).transpose(*coord.dims, end)
            units = {
                "units": units_of(each) or ("radians" if radians_in_a_unit(coord) == 1 else "")
            }
            found.append(xr.DataArray(once.data, dims=once.dims, name=name, attrs=units))
    return found


def possible_corner_grids(
    obj: DataWithCoords, coord: xr.DataArray, quantity: Quantity
) -> list[xr.DataArray]:
    """The positions that have one more row and one more column than a grid's centres."""
    shape = (*coord.shape[:-2], *(size + 1 for size in coord.shape[-2:]))
    names = all_positions(obj, quantity) if coord.ndim > 1 else ()
    return [obj[name] for name in names if obj[name].shape == shape]


def on_host(variable: xr.DataArray) -> np.ndarray:
    """The values of a variable that describes the grid, in float64."""
    if is_tracer(variable.data):
        raise untraceable(
            "xjax.weights",
            f"{variable.name!r} is traced, so its values are not known and have lost digits",
            "Take the weights outside jit. Or before it, make coords of all the variables that "
            f"describe the grid, as with ds.set_coords([{variable.name!r}, ...]).",
        )
    return np.asarray(to_host(variable.data) if is_jax(variable.data) else variable.values, float)


def in_radians(angles: xr.DataArray) -> np.ndarray:
    """Those values, for a latitude or a longitude."""
    return on_host(angles) * radians_in_a_unit(angles)


def maybe_traced(variable: xr.DataArray) -> Values:
    """As `on_host`, but traced values stay as they are. No gradient flows back to them."""
    data = variable.data
    return jax.lax.stop_gradient(data.astype(float)) if is_tracer(data) else on_host(variable)
