"""Unstructured meshes, as the UGRID conventions describe them."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import xarray as xr

from xjax._base.errors import XjaxError
from xjax._base.types import DataWithCoords
from xjax._geo import sphere
from xjax._geo.grid import LATITUDE, LONGITUDE, recognised


class Mesh(NamedTuple):
    """The positions of the nodes, and a row of nodes for each face."""

    lat: xr.DataArray
    lon: xr.DataArray
    faces: xr.Variable
    # Whether the data lies on the nodes, and none of it on the faces.
    is_for_nodes: bool

    @property
    def dim(self) -> Hashable:
        """The dim along which the data lies."""
        return (self.lat if self.is_for_nodes else self.faces).dims[0]

    def areas(self, lat: np.ndarray, lon: np.ndarray, faces: np.ndarray) -> np.ndarray:
        """Those of the faces; or for each node, an equal share of each face that it belongs to."""
        nodes = faces - self.faces.attrs.get("start_index", 0)
        is_used = (nodes >= 0) & (nodes < len(lat))  # the others are fill values, or NaN for those
        nodes = np.where(is_used, nodes, 0).astype(int)
        areas = sphere.polygon_areas(np.where(is_used, lat[nodes], np.nan), lon[nodes])
        if not self.is_for_nodes:
            return areas
        shares = is_used * (areas / np.maximum(is_used.sum(1), 1))[:, None]
        return np.bincount(nodes.ravel(), shares.ravel(), len(lat))


def mesh_of(obj: DataWithCoords) -> Mesh | None:
    """The mesh with faces that `obj` holds, if it holds all of one."""
    variables = obj.variables if isinstance(obj, xr.Dataset) else obj.coords.variables
    topologies = {
        name: each.attrs
        for name, each in variables.items()
        if each.attrs.get("face_node_connectivity") in variables
    }
    used = {each.attrs.get("mesh") for each in variables.values()} & topologies.keys()
    if len(names := used or set(topologies)) > 1:
        raise XjaxError(
            f"Found several meshes, {sorted(map(str, names))}.\nDrop the variables of all but one."
        )
    if not names:
        return None
    topology = topologies[names.pop()]
    listed = [x for x in str(topology.get("node_coordinates", "")).split() if x in variables]
    nodes = xr.Dataset(coords={name: variables[name] for name in listed})
    lats, lons = (list(recognised(nodes, each)) for each in (LATITUDE, LONGITUDE))
    if not (lats and lons):
        raise XjaxError(
            f"The mesh's node coordinates, {listed}, are not a latitude and a longitude.\nIf they "
            "are, give them the units 'degrees_north' and 'degrees_east'. For a projected mesh, "
            "use its cell areas as weights."
        )
    faces = variables[topology["face_node_connectivity"]]
    faces = faces.transpose(topology.get("face_dimension", faces.dims[0]), ...)
    places = {each.attrs.get("location") for each in variables.values()}
    return Mesh(nodes[lats[0]], nodes[lons[0]], faces, "node" in places and "face" not in places)
