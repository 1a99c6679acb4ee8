"""Finding an object's position, pressure and cell bounds, by CF's conventions and common names."""

import re
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr

from xjax._base.errors import XjaxError, suggestion
from xjax._base.types import DataWithCoords
from xjax._jax.arrays import is_jax, is_numeric, to_host
from xjax._jax.tracing import is_tracer
from xjax._kernels.floats import is_half
from xjax._xarray.parts import Parts, disassemble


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
# The axes of a grid whose pole has been rotated.
GRID_LATITUDE = Quantity("latitude", "grid_latitude", _words("rlat grid_latitude"), frozenset())
GRID_LONGITUDE = Quantity("longitude", "grid_longitude", _words("rlon grid_longitude"), frozenset())
PRESSURE = Quantity(
    "pressure",
    "air_pressure",
    _words("level lev plev pressure pressure_level isobaricinhpa"),
    _words("pa hpa kpa mpa mb mbar dbar cbar atm torr mmhg mm_hg psi n/m2 n/m^2")
    | {"n m-2", "n m^-2", "n m**-2"}
    | {
        f"{unit}{plural}"
        for unit in _words("bar decibar centibar millibar pascal hectopascal kilopascal atmosphere")
        for plural in ("", "s")
    },
)
# What files give as the units of a vertical coord that has none.
_NO_UNITS = _words("1 - none level levels layer sigma sigma_level hybrid_sigma_pressure") | {""}
# The attrs in which a UGRID mesh names its variables end in these.
_OF_A_MESH = "_coordinates", "_connectivity"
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


def _likeliest(
    obj: DataWithCoords,
    quantity: Quantity,
    ranks: Mapping[Hashable, tuple[bool, ...]],
    option: str = "dim",
) -> Hashable:
    best = [name for name, rank in ranks.items() if rank == max(ranks.values())]
    if len(best) != 1:
        raise XjaxError(
            f"Found {'several' if best else 'no'} {quantity.title} coords among "
            f"{best or list(obj.coords)}. Name the one to use with {option}=."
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
            f"along {coord.dims}. On a curvilinear grid, use xjax.weights.area(obj)."
        )
    return coord


def position_of(
    obj: DataWithCoords, name: Hashable | None, quantity: Quantity
) -> xr.DataArray | None:
    """A latitude or a longitude along any dims. Files also keep them among the data."""
    option = quantity.title[:3]
    everything = obj.set_coords(list(obj.data_vars)) if isinstance(obj, xr.Dataset) else obj
    if name is None:
        # Names such as nav_lat, XLAT, lat_rho and latCell.
        like_it = re.compile(rf"(nav_|geo|grid_|[a-z])?{option}(g|s|cell|_[a-z]+)?", re.IGNORECASE)
        not_bounds = (x for x in everything.coords if not _BOUNDS.search(str(x)))
        others = everything.drop_vars(set(everything.coords) - set(not_bounds))
        ranks: Mapping[Hashable, tuple[bool, ...]] = (
            recognised(obj.drop_vars(set(obj.coords) - set(others.coords)), quantity)
            or recognised(others, quantity)
            or {x: () for x in others.coords if like_it.fullmatch(str(x))}
        )
        if not ranks:
            return None
        name = _likeliest(obj, quantity, ranks, option)
    if name not in everything.coords or not is_numeric(everything[name].dtype):
        raise XjaxError(
            f"There is no numeric coord {name!r} to take {quantity.title} from. "
            + suggestion(name, everything.coords)
        )
    coord: xr.DataArray = everything[name]
    return coord.squeeze(drop=True) if coord.ndim > 2 else coord


def radians_in_a_unit(coord: xr.DataArray) -> float:
    """Of a latitude or a longitude, which is in degrees unless it says otherwise."""
    return 1 if units_of(coord).startswith("rad") else np.pi / 180


def check_not_in_radians(lat: xr.DataArray) -> None:
    """Refuse latitudes that have no units, and would reach both poles if they were radians."""
    if units_of(lat) or is_tracer(lat.data) or lat.size < 3:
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
        name = _likeliest(obj, LATITUDE, recognised(obj, LATITUDE))
    return _coord(obj, name, LATITUDE)


def _why_not_pressure(coord: xr.DataArray) -> str | None:
    """By CF, units tell a pressure. A coord without any may still grow with it, as sigma does."""
    standard_name = str(coord.attrs.get("standard_name", "pressure")).lower()
    if units_of(coord) in PRESSURE.units:
        return None
    if units_of(coord) not in _NO_UNITS:
        return f"is in {coord.attrs['units']}"
    if str(coord.attrs.get("positive")).strip().lower() == "up":
        return "rises with height"
    return None if re.search("pressure|sigma", standard_name) else f"is a {standard_name}"


def pressure_of(obj: DataWithCoords, name: Hashable | None) -> xr.DataArray:
    """The coord `name`, or else the one that is pressure by its units, or else by its name."""
    if name is not None:
        return _coord(obj, name, PRESSURE)
    # A scalar in Pa is a reference pressure, and a field in Pa is that at the surface.
    ranks = {
        key: (
            not _why_not_pressure(obj[key]),
            obj[key].ndim == 1,
            by_units,
            by_name,
            by_standard,
        )
        for key, (by_name, by_units, by_standard) in recognised(obj, PRESSURE).items()
    }
    coord = _coord(obj, _likeliest(obj, PRESSURE, ranks), PRESSURE)
    if cause := _why_not_pressure(coord):
        raise XjaxError(
            f"The coord {coord.name!r} {cause}, so it is not a pressure.\nAdd a coord in Pa or "
            f"hPa, or to weight by {coord.name!r} all the same, pass dim={coord.name!r}."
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
    meshes = {k: v.attrs for k, v in parts.variables.items() if "node_coordinates" in v.attrs}
    of_meshes = (str(v) for x in meshes.values() for k, v in x.items() if k.endswith(_OF_A_MESH))
    return bounds_and_mappings(parts).union(
        meshes,
        " ".join(of_meshes).split(),
        (word for pieces in mappings for piece in pieces for word in piece.split()[-1:]),
        (word for pieces in measures for piece in pieces for word in piece.split()[:1]),
    )


def named_measures(parts: Parts, source: str) -> list[Hashable]:
    """The cell areas that `cell_measures` names, in the variables' "attrs" or "encoding"."""
    texts = (str(getattr(x, source).get("cell_measures", "")) for x in parts.variables.values())
    return list(dict.fromkeys(re.findall(r"(?i)\barea\s*:\s*(\S+)", " ".join(texts))))


def possible_bounds(obj: DataWithCoords, coord: xr.DataArray, counts: range) -> list[xr.Variable]:
    """The variables that may hold the ends or corners of a coord's cells, along a last dim.

    That is the one that its attrs name. But `decode_coords="all"` moves the name to the encoding,
    which does not cross a transform. So without one, any variable of the right shape may be it,
    and the caller must see whether its values lie round the coord's.
    """
    parts, found = disassemble(obj), []
    stated = coord.attrs.get("bounds")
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
            once = each.isel({dim: 0 for dim in extra if dim != end})
            found.append(once.transpose(*coord.dims, end))
    return found
