"""Unstructured meshes, as UGRID and MPAS describe them."""

from collections.abc import Hashable
from typing import NamedTuple, cast

import numpy as np
import xarray as xr

from xjax._base.errors import XjaxError
from xjax._base.types import DataWithCoords
from xjax._geo import sphere
from xjax._geo.grid import LATITUDE, LONGITUDE, in_radians, on_host, recognised
from xjax._geo.links import links
from xjax._xarray.parts import disassemble


class Mesh(NamedTuple):
    """The positions of the nodes, and a row of nodes for each face."""

    lat: xr.DataArray
    lon: xr.DataArray
    faces: xr.DataArray
    first_node: int
    # Whether the data lies on the nodes, and none of it on the faces.
    is_for_nodes: bool = False
    # How many nodes each face has, if the padding after them is not marked.
    counts: xr.DataArray | None = None

    def _nodes(self) -> np.ndarray:
        """Those of each face, counted from 0. Padding is negative."""
        numbers = on_host(self.faces)
        is_used = ~np.isnan(numbers) & (numbers != links(self.faces).get("_FillValue"))
        if self.counts is not None:
            is_used &= np.arange(numbers.shape[1]) < on_host(self.counts)[:, None]
        nodes = np.where(is_used, numbers - self.first_node, -1)
        if (nodes >= self.lat.size).any():
            raise XjaxError(
                f"{self.faces.name!r} names the node {nodes.max() + self.first_node:.0f}, but the "
                f"mesh has {self.lat.size}, counted from {self.first_node}.\nIf it counts from 1, "
                "set its attr start_index. If that number is padding, set its attr _FillValue. If "
                "you have selected some nodes, take the weights of the whole mesh first."
            )
        return nodes.astype(int)

    def areas(self) -> xr.Variable:
        """Those of the faces; or for each node, an equal share of each face that it belongs to."""
        is_used = (nodes := self._nodes()) >= 0
        nodes, lat = nodes * is_used, in_radians(self.lat)
        areas = sphere.polygons(
            np.where(is_used, lat[nodes], np.nan), in_radians(self.lon)[nodes]
        ).areas
        if not self.is_for_nodes:
            return xr.Variable(self.faces.dims[:1], areas)
        shares = is_used * (areas / np.maximum(is_used.sum(1), 1))[:, None]
        return xr.Variable(self.lat.dims, np.bincount(nodes.ravel(), shares.ravel(), len(lat)))


def _last_axes(array: xr.DataArray, count: int) -> xr.DataArray:
    """Joining files along time repeats a mesh along it."""
    return array.isel(dict.fromkeys(array.dims[:-count], 0))


def mesh_of(obj: DataWithCoords) -> Mesh | None:
    """The mesh with faces that `obj` holds, if it holds all of one."""
    variables = disassemble(obj).variables
    if {"latVertex", "lonVertex", "verticesOnCell", "nEdgesOnCell"} <= variables.keys():
        lat, lon, counts = (
            _last_axes(obj[x], 1) for x in ("latVertex", "lonVertex", "nEdgesOnCell")
        )
        return Mesh(lat, lon, _last_axes(obj["verticesOnCell"], 2), 1, counts=counts)
    all_links = {name: links(each) for name, each in variables.items()}
    topologies = {
        k: x for k, x in all_links.items() if x.get("face_node_connectivity") in variables
    }
    used = {each.get("mesh") for each in all_links.values()} & topologies.keys()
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
    faces = _last_axes(obj[cast(Hashable, topology["face_node_connectivity"])], 2)
    faces = faces.transpose(cast(Hashable, topology.get("face_dimension", faces.dims[0])), ...)
    places = {each.get("location") for each in all_links.values()}
    lat, lon = (_last_axes(nodes[each[0]], 1) for each in (lats, lons))
    first = int(faces.attrs.get("start_index", 0))
    return Mesh(lat, lon, faces, first, "node" in places and "face" not in places)
