"""Cutting a call's arguments into blocks.

The numeric data that dask holds goes to each block through the graph. Everything else, labels and
data in memory alike, stays whole in an `Argument`, which travels once and is sliced for each block.
"""

import dataclasses
import itertools
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple, cast

import dask
import dask.array
import jax
import numpy as np
import xarray as xr
from dask.array.overlap import ensure_minimum_chunksize, overlap

from xjax._base.errors import XjaxError, suggestion
from xjax._base.types import Attrs, Dims, Labelled, PyTree
from xjax._boundary.describe import brief
from xjax._boundary.match import paired_along, size_along
from xjax._boundary.objects import is_xarray, take_objects
from xjax._boundary.placeholder import Placeholder
from xjax._boundary.variables import is_leaf_variable, map_variables
from xjax._jax.arrays import as_of_now, canonical, fits_jax, native, to_device
from xjax._xarray.parts import (
    Parts,
    assemble,
    data_of,
    disassemble,
    links_of,
    new_variable,
    with_data,
)


class Chunking(NamedTuple):
    """How one dim is cut into blocks, each of which also gets `halo` cells on either side."""

    # Where each block starts, and then the size of the dim.
    edges: tuple[int, ...]
    halo: int
    wraps: bool

    @property
    def blocks(self) -> int:
        """How many there are."""
        return len(self.edges) - 1

    def refitted(self, edges: Sequence[int], halo: int) -> "Chunking":
        """The same dim with other edges and another halo. dask wants no block smaller than that."""
        sizes, halo = np.diff(edges).tolist(), max(min(halo, edges[-1]), self.wraps)
        sizes = ensure_minimum_chunksize(halo, sizes) if halo else sizes
        return Chunking((0, *itertools.accumulate(sizes)), halo, self.wraps)

    def window(self, first: int, last: int) -> slice:
        """The cells of some blocks and their halo. A dim that wraps has `halo` more in front."""
        start, stop = self.edges[first], self.edges[last + 1]
        if self.wraps:
            return slice(start, stop + 2 * self.halo)
        return slice(max(start - self.halo, 0), min(stop + self.halo, self.edges[-1]))

    def own(self, first: int, last: int) -> slice:
        """Where the blocks' own cells are in their window."""
        start = self.halo if self.wraps else min(self.halo, self.edges[first])
        return slice(start, start + self.edges[last + 1] - self.edges[first])


# For each dim that is cut, the first and the last of some blocks. Mostly they are the same.
Region = Mapping[Hashable, tuple[int, int]]


def _is_chunked(variable: xr.Variable) -> bool:
    return isinstance(data_of(variable), dask.array.Array)


def _is_streamed(parts: Parts, name: Hashable) -> bool:
    is_data = name not in parts.coord_names and is_leaf_variable(parts, name)
    return is_data and _is_chunked(parts.variables[name])


def taken(args: PyTree) -> list[PyTree]:
    """The objects and other leaves of a call, with their labels read and their host data copied."""
    items = take_objects(args)[0]
    if any(isinstance(item, dask.array.Array) for item in items):
        raise TypeError("A bare dask array has no dims to be cut along.\nWrap it in a DataArray.")
    lazy = {
        id(data_of(variable)): data_of(variable)
        for parts in map(disassemble, filter(is_xarray, items))
        for name, variable in parts.variables.items()
        if _is_chunked(variable) and not _is_streamed(parts, name)
    }
    values = dict(zip(lazy, dask.compute(*lazy.values()), strict=True))

    def read(parts: Parts, name: Hashable) -> xr.Variable | None:
        variable = parts.variables[name]
        data = data_of(variable)
        data = data if _is_streamed(parts, name) else values.get(id(data), data)
        return with_data(variable, as_of_now(data)) if isinstance(data, np.ndarray) else None

    items = [as_of_now(x) if isinstance(x, np.ndarray) else x for x in items]
    return [map_variables(x, read) if is_xarray(x) else x for x in items]


def _check_halos(halos: Mapping[Hashable, int], known: Mapping[Hashable, int]) -> None:
    for dim, halo in halos.items():
        if dim not in known:
            raise XjaxError(f"No argument has the dim {dim!r} of overlap. {suggestion(dim, known)}")
        if not isinstance(halo, int | np.integer) or halo < 0:
            raise XjaxError(f"The overlap along {dim!r} must be a number of cells, not {halo!r}.")


def _chunks(all_parts: Sequence[Parts]) -> dict[Hashable, tuple[int, ...]]:
    """Each dim is cut as in the variable that has the most chunks along it."""
    chunks: dict[Hashable, tuple[int, ...]] = {}
    for parts in all_parts:
        for name, variable in parts.variables.items():
            whole = [(size,) for size in variable.shape]
            own = variable.chunks if _is_streamed(parts, name) else whole
            for dim, sizes in zip(variable.dims, own or (), strict=True):
                if np.isnan(sum(sizes)):
                    raise XjaxError(
                        f"dask does not know the size of {dim!r}.\nCall .compute_chunk_sizes() on "
                        "its array first."
                    )
                chunks[dim] = max(chunks.get(dim, ()), (*filter(None, sizes),) or (0,), key=len)
    return chunks


def first_cuts(
    items: Sequence[PyTree], halos: Mapping[Hashable, int], wrapped: Collection[Hashable]
) -> dict[Hashable, Chunking]:
    """The cuts that dask has made, with no halo yet. A dim that wraps gets the widest there is."""
    chunks, cuts = _chunks([disassemble(x) for x in items if is_xarray(x)]), {}
    _check_halos(halos, {dim: sum(sizes) for dim, sizes in chunks.items()})
    for dim in set(wrapped) - chunks.keys():
        raise XjaxError(f"No argument has the dim {dim!r} of wrap.")
    for dim, sizes in chunks.items():
        size, halo, wraps = sum(sizes), int(halos.get(dim, 0)), dim in wrapped
        if wraps and 2 * max(halo, 1) > size:
            raise XjaxError(f"To wrap, {dim!r} takes an overlap of up to {size // 2}, not {halo}.")
        if wraps and len(sizes) == 1:  # so that there is a seam for a trial
            sizes = size // 2, size - size // 2
        if len(sizes) > 1:
            cuts[dim] = Chunking((0, *itertools.accumulate(sizes)), size // 2 * wraps, wraps)
    return cuts


def _wrapped(rest: xr.Dataset, dim: Hashable, halo: int, period: float | None) -> xr.Dataset:
    """`rest` with its ends repeated beyond each other, and labels that go on past the period."""
    size = rest.sizes[dim]
    turns, positions = np.divmod(np.arange(-halo, size + halo), size)
    longer = rest.isel({dim: positions})
    if dim not in rest.xindexes:
        return longer
    labels, is_longitude = rest[dim].values, period is None
    period = 360 if period is None else period
    steps = np.diff(labels.astype(float)) if labels.dtype.kind in "iuf" else np.zeros(1)
    is_ordered = (steps > 0).all() or (steps < 0).all()
    gap = period - abs(steps.sum())
    if not (is_ordered and 0 < gap < (1.5 * abs(steps).max() if is_longitude else period)):
        raise XjaxError(
            f"The labels of {dim!r}, {brief(labels)}, do not go once round {period} in order.\n"
            f"Sort them and drop a repeated end, or give their period, as in wrap={{{dim!r}: 24}}."
        )
    continued = labels[positions] + turns * (period if steps[0] > 0 else -period)
    is_float = labels.dtype.kind == "f"
    continued = continued.astype(labels.dtype) if is_float else continued
    return longer.assign_coords({dim: (dim, continued, rest[dim].attrs)})


class Streamed(NamedTuple):
    """What is known of a variable whose values dask hands to each block."""

    dims: Dims
    shape: tuple[int, ...]
    dtype: np.dtype
    attrs: dict[Hashable, object]
    links: Attrs


@dataclasses.dataclass(frozen=True)
class Argument:
    """An xarray object, less the values of its streamed variables."""

    # Its parts, with no variables; and the names of those, in order.
    frame: Parts
    names: tuple[Hashable, ...]
    streamed: Mapping[Hashable, Streamed]
    # All its other variables.
    rest: xr.Dataset

    def block(self, windows: Mapping[Hashable, slice], arrays: Iterator[PyTree] | None) -> Labelled:
        """The object in some windows. It takes `arrays` in turn; with None it has only shapes."""
        own = {dim: window for dim, window in windows.items() if dim in self.rest.dims}
        rest = disassemble(self.rest.isel(own))
        variables = dict(rest.variables)
        for name, (dims, shape, dtype, attrs, links) in self.streamed.items():
            if arrays is None:
                cut = (windows.get(dim, slice(0, n)) for dim, n in zip(dims, shape, strict=True))
                leaf = jax.ShapeDtypeStruct([x.stop - x.start for x in cut], canonical(dtype))
            data = Placeholder(leaf, dims) if arrays is None else native(np.asarray(next(arrays)))
            variables[name] = new_variable(dims, data, attrs)
            variables[name].encoding = dict(links)
        ordered = {name: variables[name] for name in self.names}
        return assemble(self.frame._replace(variables=ordered, indexes=rest.indexes))

    def on_device(self, cut_dims: Sequence[Hashable]) -> "Argument":
        """The same, with the data that each block gets whole moved to JAX, once and for all."""

        def moved(parts: Parts, name: Hashable) -> xr.Variable | None:
            variable = parts.variables[name]
            if is_leaf_variable(parts, name) and set(cut_dims).isdisjoint(variable.dims):
                values = variable.data
                if isinstance(values, np.ndarray) and fits_jax(values):
                    return with_data(variable, to_device(values))
            return None

        return dataclasses.replace(self, rest=map_variables(self.rest, moved))


class Cutting(NamedTuple):
    """A call's arguments, ready to be cut."""

    cuts: dict[Hashable, Chunking]
    # An `Argument` for each xarray object, and the other leaves as they are.
    items: list[PyTree]
    streamed: list[xr.Variable]

    def arrays(self) -> list[tuple[Dims, dask.array.Array]]:
        """The dims and the dask array of each streamed variable, with a chunk for each window."""
        return [(each.dims, _in_windows(each, self.cuts)) for each in self.streamed]


def _in_windows(variable: xr.Variable, cuts: Mapping[Hashable, Chunking]) -> dask.array.Array:
    own = {axis: cuts[dim] for axis, dim in enumerate(variable.dims) if dim in cuts}
    sizes = {axis: tuple(np.diff(cut.edges).tolist()) for axis, cut in own.items()}
    array = variable.data.rechunk(dict.fromkeys(range(variable.ndim), -1) | sizes)
    depth = {axis: cut.halo for axis, cut in own.items() if cut.halo}
    boundary = {axis: "periodic" if own[axis].wraps else "none" for axis in depth}
    return overlap(array, depth, boundary, allow_rechunk=False) if depth else array


def cut_up(
    items: Sequence[PyTree],
    cuts: dict[Hashable, Chunking],
    periods: Mapping[Hashable, float | None],
) -> Cutting:
    """Lay out the blocks of what `taken` has given."""
    objects = paired_along([item for item in items if is_xarray(item)], cuts, "xjax.dask")
    variables, arguments = list[xr.Variable](), []
    for dim in cuts:
        size_along(objects, dim, "xjax.dask")
    for parts in map(disassemble, objects):
        lazy = {k: v for k, v in parts.variables.items() if _is_streamed(parts, k)}
        others = {k: v for k, v in parts.variables.items() if k not in lazy}
        names = set(parts.coord_names)
        rest = cast(
            xr.Dataset, assemble(Parts(xr.Dataset, None, None, others, names, parts.indexes))
        )
        for dim in periods.keys() & set(rest.dims):
            rest = _wrapped(rest, dim, cuts[dim].halo, periods[dim])
        streamed = {
            k: Streamed(v.dims, v.shape, v.dtype, v.attrs, links_of(v)) for k, v in lazy.items()
        }
        frame = parts._replace(variables={}, coord_names=names, indexes={})
        frame = frame._replace(dim_order=tuple(parts.dim_order))
        arguments.append(Argument(frame, tuple(parts.variables), streamed, rest))
        variables += lazy.values()
    in_turn = iter(arguments)
    return Cutting(cuts, [next(in_turn) if is_xarray(x) else x for x in items], variables)
