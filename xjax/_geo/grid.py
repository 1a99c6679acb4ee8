"""Finding an object's latitude, pressure and cell bounds, by CF's conventions and common names."""

from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

import xarray as xr

from xjax._base.arrays import is_numeric
from xjax._base.errors import XjaxError, suggestion
from xjax._base.types import DataWithCoords
from xjax._xarray.parts import Parts


class Quantity(NamedTuple):
    """How a kind of coord is recognised. Names and units are in lower case."""

    title: str
    standard_name: str
    names: frozenset[str]
    units: frozenset[str]


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


LATITUDE = Quantity(
    "latitude",
    "latitude",
    _words("lat latitude"),
    _words("degrees_north degree_north degrees_n degree_n degreesn degreen"),
)
LONGITUDE = Quantity(
    "longitude",
    "longitude",
    _words("lon long longitude"),
    _words("degrees_east degree_east degrees_e degree_e degreese degreee"),
)
PRESSURE = Quantity(
    "pressure",
    "air_pressure",
    _words("level lev plev pressure pressure_level isobaricinhpa"),
    _words("pa hpa kpa mb mbar millibar millibars pascal pascals hectopascal hectopascals"),
)
_LENGTHS = _words(
    "m meter meters metre metres km kilometer kilometers kilometre kilometres "
    "cm centimeter centimeters centimetre centimetres ft feet gpm"
)


def units_of(coord: xr.DataArray) -> str:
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


def _likeliest(
    obj: DataWithCoords, quantity: Quantity, ranks: Mapping[Hashable, tuple[bool, ...]]
) -> Hashable:
    best = [name for name, rank in ranks.items() if rank == max(ranks.values())]
    if len(best) != 1:
        raise XjaxError(
            f"Found {'several' if best else 'no'} {quantity.title} coords among "
            f"{best or list(obj.coords)}. Name the one to use with dim=."
        )
    return best[0]


def _coord(obj: DataWithCoords, name: Hashable, quantity: Quantity) -> xr.DataArray:
    if name not in obj.coords:
        raise XjaxError(
            f"There is no coord {name!r} to take {quantity.title} from. "
            + suggestion(name, obj.coords)
        )
    coord: xr.DataArray = obj.coords[name]
    if coord.ndim > 1 or not is_numeric(coord.dtype):
        raise XjaxError(
            f"The {quantity.title} coord {name!r} must be numeric and 1-D, but it is {coord.dtype} "
            f"along {coord.dims}. On a curvilinear grid, use the file's cell areas as weights."
        )
    return coord


def latitude_of(obj: DataWithCoords, name: Hashable | None) -> xr.DataArray:
    """The coord `name`, or else the one that is latitude by its name, or else by its attrs."""
    if name is None:
        name = _likeliest(obj, LATITUDE, recognised(obj, LATITUDE))
    return _coord(obj, name, LATITUDE)


def pressure_of(obj: DataWithCoords, name: Hashable | None) -> xr.DataArray:
    """The coord `name`, or else the one that is pressure by its units, or else by its name."""
    if name is not None:
        return _coord(obj, name, PRESSURE)
    # A scalar in Pa is a reference pressure, and a field in Pa is that at the surface.
    ranks = {
        key: (
            units_of(obj[key]) not in _LENGTHS,
            obj[key].ndim == 1,
            by_units,
            by_name,
            by_standard,
        )
        for key, (by_name, by_units, by_standard) in recognised(obj, PRESSURE).items()
    }
    coord = _coord(obj, _likeliest(obj, PRESSURE, ranks), PRESSURE)
    if units_of(coord) in _LENGTHS:
        raise XjaxError(
            f"The coord {coord.name!r} is in {coord.attrs['units']}, so it is a height or a depth, "
            f"not a pressure.\nAdd a coord in Pa or hPa, or to weight by {coord.name!r} all the "
            f"same, pass dim={coord.name!r}."
        )
    return coord


def _references(parts: Parts, *keys: str) -> Iterator[str]:
    """The values of these CF attributes, which `decode_coords="all"` moves to the encoding."""
    for variable in parts.variables.values():
        for source in (variable.attrs, variable.encoding):
            yield from (str(source[key]) for key in keys if key in source)


def bounds_and_mappings(parts: Parts) -> set[Hashable]:
    """The variables that `bounds`, `climatology` or the short form of `grid_mapping` name."""
    return set(_references(parts, "bounds", "climatology", "grid_mapping"))


def describes_grid(parts: Parts) -> set[Hashable]:
    """The names of all the variables that describe the grid, and so are not data."""
    # "crs: x y other_crs: lat lon" names mappings before its colons, and "area: cells" after.
    mappings = (text.split(":")[:-1] for text in _references(parts, "grid_mapping"))
    measures = (text.split(":")[1:] for text in _references(parts, "cell_measures"))
    return bounds_and_mappings(parts).union(
        (word for pieces in mappings for piece in pieces for word in piece.split()[-1:]),
        (word for pieces in measures for piece in pieces for word in piece.split()[:1]),
    )


def bounds_of(obj: DataWithCoords, coord: xr.DataArray) -> xr.Variable | None:
    """The two ends of each cell of a 1-D coord, with the coord's dim first, if `obj` has them."""
    # `decode_coords="all"` moves the attribute to the encoding, which does not cross a transform.
    stated = coord.attrs.get("bounds", coord.encoding.get("bounds"))
    names = [stated] if stated else [f"{coord.name}_bnds", f"{coord.name}_bounds"]
    name = next((each for each in names if each in getattr(obj, "variables", ())), None)
    if not isinstance(obj, xr.Dataset) or name is None:
        return None
    bounds = obj.variables[name]
    ends = [dim for dim in bounds.dims if dim not in coord.dims and bounds.sizes[dim] == 2]
    if not (
        ends and set(coord.dims) <= set(bounds.dims) and bounds.size and is_numeric(bounds.dtype)
    ):
        return None
    # Joining files along time repeats the bounds along it.
    kept = (*coord.dims, ends[-1])
    return bounds.isel({dim: 0 for dim in bounds.dims if dim not in kept}).transpose(*kept)
