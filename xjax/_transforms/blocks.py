"""What vmap, scan and shard_map share: cutting labelled arguments up.

JAX's own transforms take raw arrays and axis numbers. `Blocks` takes those arrays out of the
arguments, and gives the function labelled objects again for one block. `joining` does the rest.
The coords of a cut dim are set aside meanwhile, and static variables that span it are dynamic.
"""

from collections.abc import Hashable, Mapping, Sequence, Set
from types import TracebackType
from typing import NamedTuple

import numpy as np
import xarray as xr

from xjax._base.errors import XjaxError, suggestion
from xjax._base.types import Dims, PyTree, Values
from xjax._boundary.constants import snapshot_of
from xjax._boundary.describe import contrast
from xjax._boundary.loading import loaded, read_together
from xjax._boundary.objects import is_xarray, take_objects
from xjax._boundary.variables import as_transformed, is_leaf_variable
from xjax._dynamic.blocks import BlockLabels, Label, always_equal
from xjax._dynamic.leaks import in_static_parts
from xjax._dynamic.nodes import BlockScope, depth
from xjax._jax.arrays import as_host, as_jax_operand, fits_jax, is_jax, is_lazy, native
from xjax._transforms.ordering import in_one_order
from xjax._xarray.parts import Parts, assemble, disassemble, labelled_like


class Piece(NamedTuple):
    """A raw array and its dims. A plain array, outside any xarray object, has None."""

    array: PyTree
    dims: Dims | None


def numbers_of(parts: Parts, name: Hashable) -> Values | None:
    """The raw array of a variable that can go through JAX, else None."""
    variable = parts.variables[name]
    if not is_leaf_variable(parts, name):
        return None
    if is_jax(data := as_jax_operand(variable.data)):
        return data
    values = loaded(data) if is_lazy(data) else native(as_host(data, parts.title(name)))
    return snapshot_of(values) if fits_jax(values) else None


def size_along(tree: PyTree, dim: Hashable, operation: str) -> int | None:
    """The one size that `dim` has in the xarray objects of `tree`, if any has it."""
    items, skeleton = take_objects(tree)
    labelled = ((p, x) for p, x in zip(skeleton.paths, items, strict=True) if is_xarray(x))
    found = {p: x.sizes[dim] for p, x in labelled if dim in x.dims}
    if len(set(found.values())) > 1:
        raise XjaxError(f"{operation}: the size of {dim!r} differs between the arguments: {found}.")
    return next(iter(found.values()), None)


def missing_dim(tree: PyTree, dim: Hashable, operation: str) -> Exception:
    """The error for a dim that no argument has."""
    known = {each: None for item in take_objects(tree)[0] if is_xarray(item) for each in item.dims}
    return XjaxError(f"{operation}: no argument has the dim {dim!r}. {suggestion(dim, known)}")


class Blocks:
    """The arguments of one call, cut along some dims into blocks that one trace stands for.

    `counts` is the number of blocks along each dim. With `squeeze` there is one dim, and each
    block is a single slice that lacks it, and unless `keep_coords` lacks its coords too. With
    `numbered` the blocks have positions even if no label needs them. Use it as a context manager.
    """

    def __init__(
        self,
        tree: PyTree,
        counts: Mapping[Hashable, int],
        operation: str,
        *,
        squeeze: bool,
        plain_too: bool = False,
        keep_coords: bool = False,
        numbered: bool = False,
    ) -> None:
        self.counts, self.operation, self.squeeze = counts, operation, squeeze
        self._keep_coords = keep_coords
        # The arrays to cut, and for each, the item and variable name that it belongs to.
        self.pieces: list[Piece] = []
        self._places: list[tuple[int, Hashable]] = []
        # The static variables to cut, by those places.
        self._labels: dict[tuple[int, Hashable], Label] = {}
        # The coords that span a cut dim. None is for one on which the arguments disagree.
        self.coords: dict[Hashable, Label | None] = {}
        # The names of those that belong to a cut dim alone, and come back on all results.
        self.own_coords: set[Hashable] = set()
        self._indexes: dict[Hashable, xr.Variable] = {}
        # The traced coords that are not cut, by id.
        self.whole: dict[int, object] = {}
        self._refusals: list[Exception] = []
        self.labels = BlockLabels({}, squeeze=squeeze)
        self._kept = read_together(tree)
        items, self._skeleton = take_objects(tree)
        self.items = in_one_order(items, counts)
        for i, item in enumerate(self.items):
            if is_xarray(item):
                self.items[i] = self._cut(i, as_transformed(disassemble(item)))
            elif plain_too and hasattr(item, "shape"):
                self.pieces.append(Piece(item, None))
                self._places.append((i, None))
        self.has_labels = bool(self._labels) or numbered
        if self.has_labels:  # these tell a block which one it is
            self.pieces += [Piece(np.arange(n, dtype=np.int32), (d,)) for d, n in counts.items()]

    @property
    def absent(self) -> Set[Hashable]:
        """The coords of the arguments that a slice lacks for want of `keep_coords`."""
        return self.own_coords if self.squeeze and not self._keep_coords else set()

    def labels_along(self, dim: Hashable) -> xr.Variable | None:
        """The coord that has the name of a cut dim."""
        coord = self.coords.get(dim)
        return coord.variable if coord and coord.variable.dims == (dim,) else None

    def __enter__(self) -> "Blocks":
        self._token = depth.set(depth.get() + self.has_labels)
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        depth.reset(self._token)
        self.labels.close()
        # Code that caught a refusal and went on has taken a path that a loop would not.
        if self._refusals and error is None:
            raise self._refusals[0]
        if isinstance(error, AttributeError | KeyError | ValueError):
            for name in self.absent:
                if repr(name) in str(error) and not isinstance(error, XjaxError):
                    error.add_note(
                        f"The coord {name!r} is absent inside {self.operation}.\nPass "
                        "keep_coords=True to give each slice its own, or pass it as an argument."
                    )

    def _explain(self, name: Hashable) -> str:
        return (
            f"The labels of {name!r} differ from part to part of {self.operation}, and one trace "
            "serves all the parts. So they cannot be read into Python, or decide a shape or an "
            "`if`.\nCompute with them as xarray objects or through .data, not .values, and choose "
            "with xr.where. Or do this step outside, and pass it as an argument."
        )

    def check_static_parts(self, result: PyTree) -> None:
        """Refuse a result whose attrs, names or keys are made from the labels of one block."""
        for node in in_static_parts(result) if self.has_labels else ():
            if not set(node.blocks).isdisjoint(self.labels.scopes.values()):
                raise XjaxError(
                    f"{self.operation}: an attr, a name or a key of the result is made from the "
                    f"labels of {node.name!r}, which differ from part to part.\nKeep it as a "
                    "coord, with .assign_coords(name=value)."
                )

    def _cut(self, position: int, parts: Parts) -> Parts:
        variables, indexes = {}, dict(parts.indexes)
        for name, variable in parts.variables.items():
            variables[name], index = variable.copy(deep=False), parts.indexes.get(name)
            if self.counts.keys().isdisjoint(variable.dims):
                if is_leaf_variable(parts, name) and name in parts.coord_names:
                    self.whole[id(variable.data)] = variable.data
                continue
            array, is_absent = numbers_of(parts, name), 0 in self.counts.values()
            if indexes.pop(name, None) is not None:
                self._check_labels(name, variable)
            if name in parts.coord_names:
                self._note_coord(name, Label(variable, index), is_traced=array is not None)
                is_plain = index is None or type(index) is xr.indexes.PandasIndex
                if variable.ndim == 1 and (self.squeeze or not is_plain):
                    self.own_coords.add(name)
                    is_absent |= not self._keep_coords
            if array is not None:
                self.pieces.append(Piece(array, variable.dims))
                self._places.append((position, name))
            elif is_absent:
                del variables[name]
            else:
                self._labels[position, name] = Label(variable, index)
        return parts._replace(indexes=indexes).having(variables)

    def _check_labels(self, name: Hashable, variable: xr.Variable) -> None:
        first = self._indexes.setdefault(name, variable)
        if not first.equals(variable):
            raise XjaxError(
                f"{self.operation}: the labels of {name!r} differ between the arguments: "
                f"{contrast(first.values, variable.values)}.\nAlign them first, with "
                f"xr.align(a, b), or drop them from one with .drop_vars({name!r})."
            )

    def _note_coord(self, name: Hashable, coord: Label, is_traced: bool) -> None:
        first = self.coords.setdefault(name, coord)
        if first is None or first.variable is coord.variable or first.xindex is not None:
            return
        if coord.xindex is not None:
            self.coords[name] = coord
        elif not (
            is_traced or is_jax(first.variable.data) or always_equal(first.variable, coord.variable)
        ):
            self.coords[name] = None  # as in arithmetic, a coord in conflict is dropped

    def inside(self, arrays: Sequence[PyTree], only: int | None = None) -> PyTree:
        """The arguments as the function sees them, given a block of each of `pieces`.

        With `only`, the trace stands for just the slice at that position.
        """
        items = [
            x._replace(variables=dict(x.variables)) if isinstance(x, Parts) else x
            for x in self.items
        ]
        for array, (_, dims), (i, name) in zip(arrays, self.pieces, self._places, strict=False):
            if dims is None:
                items[i] = array
            else:
                kept = tuple(d for d in dims if not (self.squeeze and d in self.counts))
                items[i].variables[name] = labelled_like(items[i].variables[name], kept, array)
        if self.has_labels:
            # New scopes, since JAX may trace the function twice.
            scopes = {
                dim: BlockScope(
                    n if only is None else 1, at.reshape(()), self._explain, self._refusals.append
                )
                for (dim, n), at in zip(
                    self.counts.items(), arrays[len(self._places) :], strict=True
                )
            }
            self.labels = BlockLabels(scopes, squeeze=self.squeeze, first=only or 0)
        for (i, name), whole in self._labels.items():
            items[i].variables[name], index = self.labels.cut(name, whole)
            if index is not None:
                items[i] = items[i]._replace(indexes={**items[i].indexes, name: index})
        return self._skeleton.rebuild(assemble(x) if isinstance(x, Parts) else x for x in items)
