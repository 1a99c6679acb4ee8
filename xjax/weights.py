"""Weights for averaging over a grid."""

from collections.abc import Hashable
from typing import Any

import jax.numpy as jnp
import numpy as np
import xarray as xr

from xjax._arrays import is_numeric, is_tracer, to_host
from xjax._errors import XjaxError, suggestion
from xjax._pytree.tokens import refuse_tokens

__all__ = ["latitude", "level"]

# Names, then units, then standard names, each in lower case.
_LATITUDE = (
    {"lat", "latitude"},
    {"degrees_north", "degree_north", "degrees_n", "degree_n", "degreesn", "degreen"},
    {"latitude"},
)
_PRESSURE = (
    {"level", "lev", "plev", "pressure", "pressure_level", "isobaricinhpa"},
    {"pa", "hpa", "mb", "mbar", "millibar", "millibars"},
    {"air_pressure"},
)


def _find(obj: Any, dim: Hashable | None, what: str, signs: tuple[set[str], ...]) -> xr.DataArray:
    coords = obj.coords
    if dim is None:
        clues = {
            k: (k, v.attrs.get("units"), v.attrs.get("standard_name")) for k, v in coords.items()
        }
        ranked = (
            [k for k in coords if str(clues[k][i]).lower() in sign] for i, sign in enumerate(signs)
        )
        found = next(filter(None, ranked), [])
        if len(found) != 1:
            raise XjaxError(
                f"Found {'several' if found else 'no'} {what} coords among "
                f"{found or list(coords)}. "
                "Name the one to use with dim=."
            )
        dim = found[0]
    if dim not in coords:
        raise XjaxError(f"There is no coord {dim!r} to take {what} from. {suggestion(dim, coords)}")
    coord: xr.DataArray = coords[dim]
    refuse_tokens(coord)
    if coord.ndim > 1 or not is_numeric(coord.dtype):
        raise XjaxError(
            f"The {what} coord {dim!r} must be numeric and 1-D, but it is {coord.dtype} along "
            f"{coord.dims}. On a curvilinear grid, use the file's cell areas as weights."
        )
    return coord


def _numbers(coord: xr.DataArray) -> tuple[Any, Any]:
    """The module to compute with, and the coord's values: in float64 unless they are traced."""
    if is_tracer(coord.data):
        return jnp, coord.data.astype(float).ravel()
    return np, to_host(coord.data).astype(np.float64).ravel()


def _normalised(coord: xr.DataArray, values: Any) -> xr.DataArray:
    labels = coord.drop_vars(
        [name for name in coord.coords if name != coord.name and name not in coord.dims]
    )
    weights = labels.copy(deep=False, data=(values / values.mean()).reshape(coord.shape))
    weights.name, weights.attrs, weights.encoding = None, {}, {}
    return weights


def latitude(obj: xr.DataArray | xr.Dataset, *, dim: Hashable | None = None) -> xr.DataArray:
    """The area of each row of grid cells, scaled to a mean of 1.

    Cell edges lie midway between points and are clipped at the poles, so any spacing, direction
    and region will do. The coord is `dim`, or is found by its name or its CF units.

    >>> latitude(xr.Dataset(coords={"lat": [-90, 0, 90]})).values.round(3)
    array([0.439, 2.121, 0.439])
    """
    coord = _find(obj, dim, "latitude", _LATITUDE)
    xp, points = _numbers(coord)
    if not str(coord.attrs.get("units", "")).lower().startswith("rad"):
        points = xp.deg2rad(points)
    if xp is np and not (np.abs(points) <= np.pi / 2 + 1e-6).all():
        raise XjaxError(f"The latitudes in {coord.name!r} must lie between -90 and 90 degrees.")
    if xp is np and len(np.unique(points)) < len(points):
        raise XjaxError(
            f"The latitudes in {coord.name!r} repeat, so they are not the rows of a grid. "
            "Compute the weights before stacking, or use the file's cell areas."
        )
    if len(points) == 1:
        return _normalised(coord, xp.ones(1))
    order = xp.argsort(points)
    rows = points[order]
    beyond = xp.concatenate([2 * rows[:1] - rows[1:2], rows, 2 * rows[-1:] - rows[-2:-1]])
    edges = xp.clip((beyond[:-1] + beyond[1:]) / 2, -np.pi / 2, np.pi / 2)
    return _normalised(coord, xp.diff(xp.sin(edges))[xp.argsort(order)])


def level(obj: xr.DataArray | xr.Dataset, *, dim: Hashable | None = None) -> xr.DataArray:
    """Each level's pressure over the mean pressure.

    The coord is `dim`, or is found by its name or its units.

    >>> level(xr.Dataset(coords={"level": [250, 750]})).values
    array([0.5, 1.5])
    """
    coord = _find(obj, dim, "pressure", _PRESSURE)
    xp, pressure = _numbers(coord)
    if xp is np and not ((pressure >= 0).all() and pressure.any()):
        raise XjaxError(f"The pressures in {coord.name!r} must be positive.")
    return _normalised(coord, pressure)
