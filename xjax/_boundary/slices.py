"""Cutting labelled arguments along dims, and joining the results: for vmap, scan and shard_map.

JAX's own transforms take raw arrays and axis numbers. `Blocks` takes those arrays out of the
arguments, gives the function labelled objects again for one block, and labels what JAX has joined.
The coords of a cut dim are set aside meanwhile. Static variables that span it differ from block to
block, though one trace serves all the blocks. A `LabelCutter` sees to those.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence, Set
from types import TracebackType
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import xarray as xr
from xarray.indexes import PandasIndex

from xjax._base.errors import XjaxError, suggestion
from xjax._base.types import Dims, PyTree, Values
from xjax._boundary.flat import Flat, Key, Label, always_equal
from xjax._boundary.frozen import snapshot_of
from xjax._boundary.loading import loaded, read_together
from xjax._boundary.match import paired_along
from xjax._boundary.variables import is_leaf_variable
from xjax._jax.arrays import as_host, as_jax_operand, fits_jax, is_jax, is_lazy, native, zeros
from xjax._jax.enclosing import enclosing
from xjax._xarray.parts import Parts


class Piece(NamedTuple):
    """A raw array and its dims. A plain array, outside any xarray object, has None."""

    array: PyTree
    dims: Dims | None


class Cut(NamedTuple):
    """How a transform cuts its arguments."""

    # What messages call the transform.
    operation: str
    # The number of blocks along each dim.
    counts: Mapping[Hashable, int]
    # If set there is one dim, and each block is a single slice that lacks it.
    squeeze: bool


class LabelCutter(Protocol):
    """Cuts and joins static variables. `_dynamic/blocks.py` has the class that does it."""

    layout: Cut
    # The errors from code that wanted the labels of one block. The code may have caught them.
    refusals: list[Exception]

    def start(self, positions: Sequence[PyTree], only: int | None) -> None: ...
    def cut(self, name: Hashable, whole: Label) -> Label: ...
    def varies(self, variable: xr.Variable) -> bool: ...
    def is_from_arguments(self, variable: xr.Variable) -> bool: ...
    def check_static_parts(self, result: PyTree) -> None: ...
    def close(self) -> None: ...
    def join(self, name: Hashable, block: Label) -> Label | None: ...


Cutter = TypeVar("Cutter", bound=LabelCutter)


def _numbers_of(parts: Parts, name: Hashable) -> Values | None:
    """The raw array of a variable that can go through JAX, else None."""
    variable = parts.variables[name]
    if not is_leaf_variable(parts, name):
        return None
    if is_jax(data := as_jax_operand(variable.data)):
        return data
    values = loaded(data) if is_lazy(data) else native(as_host(data, parts.title(name)))
    return snapshot_of(values) if fits_jax(values) else None


def missing_dim(tree: PyTree, dim: Hashable, operation: str) -> Exception:
    """The error for a dim that no argument has."""
    known = {each: None for variable in Flat(tree).variables.values() for each in variable.dims}
    return XjaxError(f"{operation}: no argument has the dim {dim!r}. {suggestion(dim, known)}")


class Blocks(Generic[Cutter]):
    """The arguments of one call, cut into blocks that one trace stands for. Use it with `with`.

    A single slice lacks the coords of its dim, unless `keep_coords`. With `plain_too`, arrays
    outside xarray objects are cut as well. With `numbered` the blocks have positions even if no
    label needs them.
    """

    def __init__(
        self,
        tree: PyTree,
        labels: Cutter,
        *,
        plain_too: bool = False,
        keep_coords: bool = False,
        numbered: bool = False,
    ) -> None:
        self.labels, self._keep_coords = labels, keep_coords
        self._operation, self._counts, self._squeeze = labels.layout
        self._kept = read_together(tree)
        self._arguments = Flat(paired_along(tree, self._counts, self._operation))
        # What spans a cut dim: arrays, and static variables. A block lacks those that are None.
        self._arrays: dict[Key, Piece] = {}
        self._static: dict[Key, Label | None] = {}
        # The coords that span a cut dim. None is for one on which the arguments disagree.
        self.coords: dict[Hashable, Label | None] = {}
        # The names of those that belong to a cut dim alone, and come back on all results.
        self._own_coords: set[Hashable] = set()
        # The traced coords that are not cut, by id.
        self._whole: dict[int, object] = {}
        for path, item in self._arguments.items.items():
            if isinstance(item, Parts):
                self._take_apart(path, item)
            elif plain_too and hasattr(item, "shape"):
                self._arrays[path, None] = Piece(item, None)
        self._has_labels = any(self._static.values()) or numbered
        # What JAX is to cut. The last ones tell a block which it is, if it needs to know.
        self.pieces = list(self._arrays.values())
        if self._has_labels:
            counts = self._counts.items()
            self.pieces += [Piece(np.arange(n, dtype=np.int32), (dim,)) for dim, n in counts]

    def _take_apart(self, path: str, parts: Parts) -> None:
        for name, variable in parts.variables.items():
            is_coord, label = name in parts.coord_names, Label.of(parts, name)
            if self._counts.keys().isdisjoint(variable.dims):
                if is_coord and is_leaf_variable(parts, name):
                    self._whole[id(variable.data)] = variable.data
                continue
            array, is_absent = _numbers_of(parts, name), 0 in self._counts.values()
            if is_coord:
                self._note_coord(name, label, is_traced=array is not None)
                is_plain = label.xindex is None or type(label.xindex) is PandasIndex
                if variable.ndim == 1 and (self._squeeze or not is_plain):
                    self._own_coords.add(name)
                    is_absent |= not self._keep_coords
            if array is None:
                self._static[path, name] = None if is_absent else label
            else:
                self._arrays[path, name] = Piece(array, variable.dims)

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

    @property
    def absent(self) -> Set[Hashable]:
        """The coords of the arguments that a slice lacks for want of `keep_coords`."""
        return self._own_coords if self._squeeze and not self._keep_coords else set()

    def labels_along(self, dim: Hashable) -> xr.Variable | None:
        """The coord that has the name of a cut dim."""
        coord = self.coords.get(dim)
        return coord.variable if coord and coord.variable.dims == (dim,) else None

    def __enter__(self) -> Self:
        outer = enclosing.get()
        is_dynamic = outer.has_dynamic_labels or self._has_labels
        self._token = enclosing.set(outer._replace(has_dynamic_labels=is_dynamic))
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        enclosing.reset(self._token)
        self.labels.close()
        # Code that caught a refusal and went on has taken a path that a loop would not.
        if self.labels.refusals and error is None:
            raise self.labels.refusals[0]
        if isinstance(error, AttributeError | KeyError | ValueError):
            for name in self.absent:
                if repr(name) in str(error) and not isinstance(error, XjaxError):
                    error.add_note(
                        f"The coord {name!r} is absent inside {self._operation}.\nPass "
                        "keep_coords=True to give each slice its own, or pass it as an argument."
                    )

    def inside(self, arrays: Sequence[PyTree], only: int | None = None) -> PyTree:
        """The arguments as the function sees them, given a block of each of `pieces`.

        With `only`, the trace stands for just the slice at that position.
        """
        if self._has_labels:
            self.labels.start(arrays[len(self._arrays) :], only)
        changes = {key: x and self.labels.cut(key[1], x) for key, x in self._static.items()}
        plain = {}
        for array, (key, (_, dims)) in zip(arrays, self._arrays.items(), strict=False):
            if dims is None:
                plain[key[0]] = array
            else:
                kept = tuple(dim for dim in dims if not (self._squeeze and dim in self._counts))
                changes[key] = Label.holding(self._arguments.variables[key], kept, array)
        return self._arguments.build(plain, changes)

    def take(self, result: PyTree) -> list[Piece]:
        """The raw arrays of one block's result. Its labels are kept for `join`."""
        self.labels.check_static_parts(result)
        flat, pieces = Flat(result), dict[Key, Piece]()
        for path, item in flat.items.items():
            if path in flat.objects:
                pieces |= self._pieces_of(path, item)
            else:
                pieces[path, None] = Piece(item, None)
        self.labels.close()
        # With blanks for its arrays, the result can outlive the trace and leak no tracer.
        blanks = {
            key: Label.holding(flat.variables[key], dims, zeros(array.shape))
            for key, (array, dims) in pieces.items()
            if dims is not None
        }
        plain = dict.fromkeys(flat.items.keys() - flat.objects.keys())
        self._result, self._traced = flat.having(plain, blanks), list(pieces)
        return list(pieces.values())

    def _pieces_of(self, path: str, parts: Parts) -> Iterator[tuple[Key, Piece]]:
        for name, variable in parts.variables.items():
            if self._squeeze and (cut := self._counts.keys() & set(variable.dims)):
                raise XjaxError(
                    f"{self._operation}: a result already has the dim {cut.pop()!r}.\n"
                    "Pass the array that brings it in as an argument, or rename that dim."
                )
            array = _numbers_of(parts, name)
            # A traced coord that was handed through whole is the same for every block.
            if array is not None and not (name in parts.coord_names and id(array) in self._whole):
                yield (path, name), Piece(array, variable.dims)

    def join(self, arrays: Sequence[PyTree], *, all_coords: bool = False) -> PyTree:
        """The whole result, given the joined arrays in the order of `take`.

        It gets the coords of the cut dims, and with `all_coords` those that span other dims too.
        """
        joined, result = dict(zip(self._traced, arrays, strict=True)), self._result
        offered = {
            k: x for k, x in self.coords.items() if x and (all_coords or k in self._own_coords)
        }
        changes: dict[Key, Label | None] = {}
        for path, parts in result.objects.items():
            traced = {
                name: joined[path, name] for name in parts.variables if (path, name) in joined
            }
            changes |= {(path, k): x for k, x in self._joined(parts, traced, offered).items()}
        plain = {path: x for (path, _), x in joined.items() if path not in result.objects}
        return result.build(plain, changes)

    def _joined(
        self, parts: Parts, traced: Mapping[Hashable, Values], offered: Mapping[Hashable, Label]
    ) -> dict[Hashable, Label | None]:
        """The variables in which the whole of an object differs from one block of it."""
        lead, whole = tuple(self._counts) if self._squeeze else (), dict[Hashable, Label | None]()
        for name, variable in parts.variables.items():
            if name in traced:
                whole[name] = Label.holding(variable, lead + variable.dims, traced[name])
            elif self.labels.varies(variable):
                whole[name] = self.labels.join(name, Label.of(parts, name))
        for name in set(lead) & parts.coord_names:
            label = None if name in traced else whole.get(name)
            whole[name] = (
                _with_index(name, label) if label and label.variable.dims == lead else None
            )
        # A coord that the function has computed from the arguments' coords is kept. Any other is
        # replaced by the arguments' coord of the same name.
        made = {name for name, x in parts.coords() if self.labels.is_from_arguments(x)}
        made |= traced.keys() & parts.coord_names - self._own_coords
        labels = ({name: Label.of(parts, name) for name in parts.variables} | whole).values()
        sizes = {dim: n for x in filter(None, labels) for dim, n in x.variable.sizes.items()}
        for name, coord in offered.items() if parts.kind is not xr.Variable else ():
            is_data = name in parts.variables and name not in parts.coord_names
            if not (is_data or name in made) and self._fits(coord, parts, sizes):
                whole[name] = Label(coord.variable.transpose(*lead, ...), coord.xindex)
        return whole

    def _fits(self, coord: Label, result: Parts, sizes: Mapping[Hashable, int]) -> bool:
        """Whether a result has the dims of a coord, with the labels that the arguments have."""
        others = set(coord.variable.dims).difference(self._counts) & result.indexes.keys()
        return coord.variable.sizes.items() <= sizes.items() and all(
            always_equal(result.variables[dim], parts.variables[dim])
            for parts in self._arguments.objects.values()
            for dim in others & parts.indexes.keys()
        )


def _with_index(name: Hashable, label: Label) -> Label:
    if label.xindex is not None:
        return label
    index = PandasIndex.from_variables({name: label.variable}, options={})
    return Label(index.create_variables({name: label.variable})[name], index)
