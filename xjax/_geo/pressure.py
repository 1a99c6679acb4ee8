"""Finding an object's pressure, and telling it from other vertical coords."""

import re
from collections.abc import Hashable

import numpy as np
import xarray as xr

from xjax._base.errors import XjaxError
from xjax._base.types import DataWithCoords
from xjax._geo.grid import Quantity, likeliest, named_coord, recognised, units_of, words
from xjax._jax.arrays import is_jax, is_numeric

PRESSURE = Quantity(
    "pressure",
    "air_pressure",
    words("level lev plev pressure pressure_level isobaricinhpa"),
    words("pa hpa kpa mpa mb mbar dbar cbar atm torr mmhg mm_hg psi n/m2 n/m^2")
    | {"n m-2", "n m^-2", "n m**-2"}
    | {
        f"{unit}{plural}"
        for unit in words("bar decibar centibar millibar pascal hectopascal kilopascal atmosphere")
        for plural in ("", "s")
    },
)
# What files give as the units of a vertical coord that has none.
_NO_UNITS = words("1 - none level levels layer sigma sigma_level hybrid_sigma_pressure") | {""}
_LOGARITHM = "atmosphere_ln_pressure_coordinate"
_NOT_PRESSURE = re.compile(r"number|index|model.level|\b(log|ln)(arithm|\b|_)")


def is_logarithm(coord: xr.DataArray) -> bool:
    """Whether pressure goes as `exp(-coord)`, which CF has a name for."""
    return str(coord.attrs.get("standard_name")).lower() == _LOGARITHM


def _counts_levels(coord: xr.DataArray) -> bool:
    if is_jax(coord.data) or not is_numeric(coord.dtype) or coord.ndim != 1 or coord.size < 2:
        return False
    return bool((coord.values % 1 == 0).all() and (abs(np.diff(coord.values * 1.0)) == 1).all())


def _why_not_pressure(coord: xr.DataArray) -> str | None:
    """By CF, units tell a pressure. A coord without any may still grow with it, as sigma does."""
    standard_name = str(coord.attrs.get("standard_name", "pressure")).lower()
    if units_of(coord) in PRESSURE.units or is_logarithm(coord):
        return None
    if units_of(coord) not in _NO_UNITS:
        return f"is in {coord.attrs['units']}"
    if str(coord.attrs.get("positive")).strip().lower() == "up":
        return "rises with height"
    if not re.search("pressure|sigma", standard_name):
        return f"is a {standard_name}"
    for title in standard_name, str(coord.attrs.get("long_name")).lower():
        if _NOT_PRESSURE.search(title):
            return f"is a {title}"
    return "has no units, and counts in steps of 1" if _counts_levels(coord) else None


def pressure_of(obj: DataWithCoords, name: Hashable | None) -> xr.DataArray:
    """The coord `name`, or else the one that is pressure by its units, or else by its name."""
    if name is not None:
        return named_coord(obj, name, PRESSURE)
    # A scalar in Pa is a reference pressure, and a field in Pa is that at the surface.
    ranks = {
        key: (
            obj[key].ndim == 1,
            not _why_not_pressure(obj[key]),
            by_units,
            by_name,
            by_standard,
        )
        for key, (by_name, by_units, by_standard) in recognised(obj, PRESSURE).items()
    }
    coord = named_coord(obj, likeliest(obj, PRESSURE, ranks), PRESSURE)
    if cause := _why_not_pressure(coord):
        raise XjaxError(
            f"The coord {coord.name!r} {cause}, so it is not a pressure.\nAdd a coord in Pa or "
            f"hPa, or to weight by {coord.name!r} all the same, pass dim={coord.name!r}."
        )
    return coord
