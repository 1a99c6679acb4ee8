"""What vmap, scan and shard_map share: cutting labelled arguments up, and joining the results.

JAX's own transforms take raw arrays and axis numbers. `Blocks` takes those arrays out of the
arguments, gives the function labelled objects again for one block, and labels the joined results.
The coords of a cut dim are set aside meanwhile, and coords that span it get stand-ins.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence, Set
from types import TracebackType
from typing import NamedTuple

import xarray as xr

from xjax._arrays import as_host, holdable, is_jax, native
from xjax._dynamic.blocks import BlockLabels
from xjax._errors import XjaxError, suggestion
from xjax._pytree.describe import contrast
from xjax._pytree.objects import Skeleton, is_xarray, take_objects
from xjax._pytree.variables import as_transformed, carries_numbers
from xjax._types import Dims, Labelled, PyTree, Values
from xjax._xarray.parts import Parts, assemble, disassemble, new_variable


class Piece(NamedTuple):
    """A raw array and its dims. A plain array, outside any xarray object, has None."""

    array: PyTree
    dims: Dims | None


class _Result(NamedTuple):
    """One block's xarray result, and which of its variables go through the transform."""

    parts: Parts
    traced: Set[Hashable]


class _Coord(NamedTuple):
    """A coord of a cut dim alone, which is absent inside and is put back on the results."""

    variable: xr.Variable
    xindex: xr.Index | None


def numbers_of(parts: Parts, name: Hashable) -> Values | None:
    """The raw array of a variable that can go through JAX, else None."""
    variable = parts.variables[name]
    if not carries_numbers(parts, name):
        return None
    if is_jax(variable.data):
        return variable.data
    values = native(as_host(variable.data, parts.title(name)))
    return values if holdable(values) else None


def size_along(tree: PyTree, dim: Hashable, operation: str) -> int | None:
    """The one size that `dim` has in the xarray objects of `tree`, if any has it."""
    items, skeleton = take_objects(tree)
    found = {
        p: x.sizes[dim]
        for p, x in zip(skeleton.paths, items, strict=True)
        if is_xarray(x) and dim in x.dims
    }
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
    block is a single slice that lacks it. Use it as a context manager around the trace.
    """

    def __init__(
        self,
        tree: PyTree,
        counts: Mapping[Hashable, int],
        operation: str,
        *,
        squeeze: bool,
        plain_too: bool = False,
    ) -> None:
        self.counts, self.operation, self.squeeze = counts, operation, squeeze
        self.labels = BlockLabels(counts, self._explain, squeeze=squeeze)
        # The arrays to cut, and for each, the item and variable name that it belongs to.
        self.pieces: list[Piece] = []
        self._places: list[tuple[int, Hashable]] = []
        # The coords of the cut dims alone, which are hidden inside and put back on the results.
        self._coords: dict[Hashable, _Coord | None] = {}
        self._indexes: dict[Hashable, xr.Variable] = {}
        self._whole: dict[int, object] = {}
        self._items, self._skeleton = take_objects(tree)
        for i, item in enumerate(self._items):
            if is_xarray(item):
                self._items[i] = self._cut(i, as_transformed(disassemble(item)))
            elif plain_too and hasattr(item, "shape"):
                self.pieces.append(Piece(item, None))
                self._places.append((i, None))

    def __enter__(self) -> "Blocks":
        self.labels.trace.__enter__()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.labels.trace.__exit__(kind, error, traceback)
        if isinstance(error, AttributeError | KeyError):
            for name in self._coords:
                if repr(name) in str(error):
                    error.add_note(self._explain(name))

    def _explain(self, name: Hashable) -> str:
        return (
            f"The labels of {name!r} cannot be read inside {self.operation}: one trace serves "
            f"every part of {', '.join(map(repr, self.counts))}.\nCompute what you need outside, "
            f"and pass it as an argument or a data variable, such as np.cos(obj[{name!r}])."
        )

    def _cut(self, position: int, parts: Parts) -> Parts:
        variables, indexes = {}, dict[Hashable, xr.Index | None](parts.indexes)
        for name, variable in parts.variables.items():
            variables[name], index = variable.copy(deep=False), parts.indexes.get(name)
            if self.counts.keys().isdisjoint(variable.dims):
                if carries_numbers(parts, name) and name in parts.coord_names:
                    self._whole[id(variable.data)] = variable.data
                continue
            array = numbers_of(parts, name)
            if index is not None:
                self._check_labels(name, variable)
            plain_index = index is None or type(index) is xr.indexes.PandasIndex
            if (
                name in parts.coord_names
                and variable.ndim == 1
                and (self.squeeze or not plain_index)
            ):
                self._set_aside(name, variable, index, is_traced=array is not None)
                if array is None:
                    del variables[name]
                    continue
            if array is None:
                variables[name], indexes[name] = self.labels.hide(
                    name, variable, index if plain_index else None
                )
            else:
                self.pieces.append(Piece(array, variable.dims))
                self._places.append((position, name))
        present = {name: index for name, index in indexes.items() if index is not None}
        return parts._replace(indexes=present).having(variables)

    def _check_labels(self, name: Hashable, variable: xr.Variable) -> None:
        first = self._indexes.setdefault(name, variable)
        if not first.equals(variable):
            raise XjaxError(
                f"{self.operation}: the labels of {name!r} differ between the arguments: "
                f"{contrast(first.values, variable.values)}.\nAlign them first, with "
                f"xr.align(a, b), or drop them from one with .drop_vars({name!r})."
            )

    def _set_aside(
        self, name: Hashable, variable: xr.Variable, index: xr.Index | None, is_traced: bool
    ) -> None:
        first = self._coords.setdefault(name, _Coord(variable, index))
        if first is None or first.variable is variable or first.xindex is not None:
            return
        if index is not None:
            self._coords[name] = _Coord(variable, index)
        elif not (is_traced or is_jax(first.variable.data) or first.variable.equals(variable)):
            self._coords[name] = None  # as in arithmetic, a coord in conflict is dropped

    def inside(self, arrays: Sequence[PyTree]) -> PyTree:
        """The arguments as the function sees them, given a block of each of `pieces`."""
        items = [
            x._replace(variables=dict(x.variables)) if isinstance(x, Parts) else x
            for x in self._items
        ]
        for array, (_, dims), (i, name) in zip(arrays, self.pieces, self._places, strict=True):
            if dims is None:
                items[i] = array
            else:
                kept = tuple(d for d in dims if not (self.squeeze and d in self.counts))
                items[i].variables[name] = new_variable(kept, array, items[i].variables[name].attrs)
        return self._skeleton.rebuild(assemble(x) if isinstance(x, Parts) else x for x in items)

    def take_result(self, tree: PyTree) -> list[Piece]:
        """The raw arrays of one block's result. Its labels are kept for `join`."""
        items, skeleton = take_objects(tree)
        pieces: list[Piece] = []
        templates: list[_Result | None] = []
        for item in items:
            if not is_xarray(item):
                pieces.append(Piece(item, None))
                templates.append(None)
                continue
            parts, traced = as_transformed(disassemble(item)), set[Hashable]()
            if self.squeeze and not self.counts.keys().isdisjoint(item.dims):
                raise XjaxError(
                    f"{self.operation}: a result already has the dim {next(iter(self.counts))!r}.\n"
                    "Pass the array that brings it in as an argument, or rename that dim."
                )
            for name, variable in parts.variables.items():
                array = numbers_of(parts, name)
                # A traced coord that was handed through whole is the same for every block.
                if array is not None and not (
                    name in parts.coord_names and id(array) in self._whole
                ):
                    traced.add(name)
                    pieces.append(Piece(array, variable.dims))
            templates.append(_Result(parts, traced))
        self._result: tuple[list[_Result | None], Skeleton] = templates, skeleton
        return pieces

    def join(self, arrays: Sequence[PyTree]) -> PyTree:
        """The whole result, given the joined arrays in the order of `take_result`."""
        (templates, skeleton), rest = self._result, iter(arrays)
        return skeleton.rebuild(
            next(rest) if x is None else self._labelled(x.parts, x.traced, rest) for x in templates
        )

    def _labelled(self, parts: Parts, traced: Set[Hashable], arrays: Iterator[Values]) -> Labelled:
        lead = tuple(self.counts) if self.squeeze else ()
        variables, indexes = {}, dict[Hashable, xr.Index | None](parts.indexes)
        for name, variable in parts.variables.items():
            if name in traced:
                variables[name] = new_variable(lead + variable.dims, next(arrays), variable.attrs)
            elif not self.labels.trace.owns(variable):
                variables[name] = variable.copy(deep=False)
            elif whole := self.labels.reveal(name, variable, name in indexes):
                variables[name], indexes[name] = whole
        sizes = {dim: n for variable in variables.values() for dim, n in variable.sizes.items()}
        coord_names = set(parts.coord_names)
        for name in coord_names.intersection(lead):
            variables.pop(name, None)
        for name, kept in self._coords.items():
            is_data = name in variables and name not in coord_names
            fits = kept is not None and sizes.get(kept.variable.dims[0]) == kept.variable.size
            if kept is not None and fits and not is_data and parts.kind is not xr.Variable:
                variables[name], indexes[name] = kept.variable.copy(deep=False), kept.xindex
                coord_names.add(name)
        present = {name: index for name, index in indexes.items() if index is not None}
        return assemble(parts._replace(coord_names=coord_names, indexes=present).having(variables))
