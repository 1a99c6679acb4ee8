"""The links by which one variable names others: CF's, UGRID's, and the fixed names of some models.

`decode_coords="all"` moves some links from a variable's attrs to its encoding. Here both count.
"""

import re
from collections.abc import Hashable, Iterator, Mapping

import xarray as xr

from xjax._xarray.parts import Parts

# The files of MPAS and SCRIP have no links. A variable of the first name shows whose a file is.
_FIXED_NAMES = {
    "latCell": re.compile(
        "(lat|lon|[fxyz]|boundary|bdyMask)(Cell|Edge|Vertex)|indexTo(Cell|Edge|Vertex)ID"
        "|(cells|edges|vertices|nEdges|weights|kiteAreas)On(Cell|Edge|Vertex)|area(Cell|Triangle)"
        "|(angle|dc|dv)Edge|(cell|triangle|triangleAngle)Quality|obtuseTriangle|gridSpacing"
        "|meshDensity"
    ),
    "grid_center_lat": re.compile("grid_((center|corner)_(lat|lon)|dims|imask|area)"),
}


def links(variable: xr.Variable | xr.DataArray) -> Mapping[Hashable, object]:
    """A variable's attrs, with those that decoding has moved."""
    return variable.encoding | variable.attrs


def _texts(parts: Parts, *keys: str) -> Iterator[str]:
    for own in map(links, parts.variables.values()):
        yield from (str(own[key]) for key in keys if key in own)


def _terms(text: object) -> list[tuple[str, str]]:
    """The pairs in a text such as "area: cells volume: boxes"."""
    return re.findall(r"([^\s:]+)\s*:\s*([^\s:]+)", str(text))


def bounds_and_mappings(parts: Parts) -> set[Hashable]:
    """The variables that `bounds`, `climatology` or the short form of `grid_mapping` name."""
    return set(_texts(parts, "bounds", "climatology", "grid_mapping"))


def named_areas(parts: Parts) -> list[Hashable]:
    """The variables that `cell_measures` names as areas, and that the object holds."""
    terms = (term for text in _texts(parts, "cell_measures") for term in _terms(text))
    names = (name for kind, name in terms if kind.lower() == "area" and name in parts.variables)
    return list(dict.fromkeys(names))


def _of_meshes(parts: Parts) -> Iterator[Hashable]:
    for name, own in ((k, links(x)) for k, x in parts.variables.items()):
        role = str(own.get("cf_role"))
        if "node_coordinates" in own:
            yield name
            kinds = "_coordinates", "_connectivity", "node_count", "interior_ring", "_shape_type"
            yield from " ".join(str(x) for k, x in own.items() if str(k).endswith(kinds)).split()
        elif role.endswith("connectivity") or role in ("mesh_topology", "location_index_set"):
            yield name
    for sign, pattern in _FIXED_NAMES.items():
        if sign in parts.variables:
            yield from (name for name in parts.variables if pattern.fullmatch(str(name)))


def _coefficients(parts: Parts) -> Iterator[Hashable]:
    """Those of a vertical coord's formula. A field in it, such as surface pressure, is data."""
    for owner in parts.variables.values():
        for _, name in _terms(links(owner).get("formula_terms", "")):
            if name in parts.variables and set(parts.variables[name].dims) <= set(owner.dims):
                yield name


def describes_grid(parts: Parts) -> set[Hashable]:
    """The names of all the variables that describe the grid, and so are not data."""
    # "crs: x y other_crs: lat lon" names mappings before its colons, and "area: cells" after.
    return bounds_and_mappings(parts).union(
        (mapping for text in _texts(parts, "grid_mapping") for mapping, _ in _terms(text)),
        (measure for text in _texts(parts, "cell_measures") for _, measure in _terms(text)),
        _of_meshes(parts),
        _coefficients(parts),
    )
