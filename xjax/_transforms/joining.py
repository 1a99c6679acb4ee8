"""Labelling the results of vmap, scan and shard_map, once JAX has joined their blocks."""

from collections.abc import Hashable, Iterator, Mapping, Sequence, Set
from typing import NamedTuple

import xarray as xr

from xjax._base.errors import XjaxError
from xjax._base.types import Labelled, PyTree, Values
from xjax._boundary.objects import Skeleton, is_xarray, take_objects
from xjax._boundary.variables import as_transformed
from xjax._dynamic.blocks import Label, always_equal
from xjax._jax.arrays import zeros
from xjax._transforms.blocks import Blocks, Piece, numbers_of
from xjax._xarray.parts import Parts, assemble, disassemble, labelled_like


class _Result(NamedTuple):
    """One block's xarray result, and which of its variables go through the transform."""

    parts: Parts
    traced: Set[Hashable]


def _blank(variable: xr.Variable) -> xr.Variable:
    """A variable with no values, which can outlive a trace without leaking its tracers."""
    return labelled_like(variable, variable.dims, zeros(variable.shape))


class Results:
    """What a function returns for the blocks of some arguments."""

    def __init__(self, blocks: Blocks) -> None:
        self._blocks = blocks

    def take(self, tree: PyTree) -> list[Piece]:
        """The raw arrays of one block's result. Its labels are kept for `join`."""
        self._blocks.check_static_parts(tree)
        items, skeleton = take_objects(tree)
        pieces: list[Piece] = []
        templates: list[_Result | None] = []
        for item in items:
            if not is_xarray(item):
                pieces.append(Piece(item, None))
                templates.append(None)
                continue
            parts, traced = as_transformed(disassemble(item)), set[Hashable]()
            if self._blocks.squeeze and (cut := self._blocks.counts.keys() & set(item.dims)):
                raise XjaxError(
                    f"{self._blocks.operation}: a result already has the dim {cut.pop()!r}.\n"
                    "Pass the array that brings it in as an argument, or rename that dim."
                )
            for name, variable in parts.variables.items():
                array = numbers_of(parts, name)
                # A traced coord that was handed through whole is the same for every block.
                if array is not None and not (
                    name in parts.coord_names and id(array) in self._blocks.whole
                ):
                    traced.add(name)
                    pieces.append(Piece(array, variable.dims))
            blanks = {name: _blank(parts.variables[name]) for name in traced}
            templates.append(_Result(parts._replace(variables=parts.variables | blanks), traced))
        self._blocks.labels.close()
        self._result: tuple[list[_Result | None], Skeleton] = templates, skeleton
        return pieces

    def join(self, arrays: Sequence[PyTree], *, all_coords: bool = False) -> PyTree:
        """The whole result, given the joined arrays in the order of `take`.

        It gets the coords of the cut dims, and with `all_coords` those that span other dims too.
        """
        (templates, skeleton), rest = self._result, iter(arrays)
        names = [
            name for name in self._blocks.coords if all_coords or name in self._blocks.own_coords
        ]
        return skeleton.rebuild(
            next(rest) if x is None else self._labelled(x, rest, names) for x in templates
        )

    def _labelled(
        self, result: _Result, arrays: Iterator[Values], names: list[Hashable]
    ) -> Labelled:
        parts, lead = result.parts, tuple(self._blocks.counts) if self._blocks.squeeze else ()
        variables, indexes = {}, dict[Hashable, xr.Index | None](parts.indexes)
        # A coord that the function has computed from the arguments' coords is kept. Any other is
        # replaced below by the arguments' coord of the same name.
        made = {k for k, v in parts.coords() if self._blocks.labels.is_from_arguments(v)}
        made |= result.traced & parts.coord_names - self._blocks.own_coords
        for name, variable in parts.variables.items():
            if name in result.traced:
                variables[name] = labelled_like(variable, lead + variable.dims, next(arrays))
            elif not self._blocks.labels.varies(variable):
                variables[name] = variable.copy(deep=False)
            elif whole := self._blocks.labels.join(name, Label(variable, parts.indexes.get(name))):
                variables[name], indexes[name] = whole
        for name in set(lead) & parts.coord_names:
            if variables[name].dims != lead or name in result.traced:
                del variables[name]
            elif indexes.get(name) is None:
                index = xr.indexes.PandasIndex.from_variables({name: variables[name]}, options={})
                variables[name], indexes[name] = Label.indexed(name, index, variables[name])
        sizes = {dim: n for variable in variables.values() for dim, n in variable.sizes.items()}
        coord_names = set(parts.coord_names)
        for name in names if parts.kind is not xr.Variable else ():
            coord, is_data = (
                self._blocks.coords[name],
                name in variables and name not in coord_names,
            )
            if coord is None or is_data or name in made or not self._fits(coord, parts, sizes):
                continue
            variables[name], indexes[name] = coord.variable.transpose(*lead, ...), coord.xindex
            coord_names.add(name)
        present = {name: index for name, index in indexes.items() if index is not None}
        return assemble(parts._replace(coord_names=coord_names, indexes=present).having(variables))

    def _fits(self, coord: Label, result: Parts, sizes: Mapping[Hashable, int]) -> bool:
        """Whether a result has the dims of a coord, with the labels that the arguments have."""
        others = set(coord.variable.dims).difference(self._blocks.counts) & result.indexes.keys()
        given = [x for x in self._blocks.items if isinstance(x, Parts)]
        return coord.variable.sizes.items() <= sizes.items() and all(
            always_equal(result.variables[dim], parts.variables[dim])
            for parts in given
            for dim in others & parts.indexes.keys()
        )
