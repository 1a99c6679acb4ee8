"""What a callback's result is to be like: as the user has said, or as a rehearsal has shown.

Either kind has the `shapes` of the arrays to ask for, and a `blank` with the labels and no values.
On the host, its `checker` checks a real result against that blank. In the trace, `build` labels the
arrays that come back.
"""

import math
import warnings
from collections.abc import Callable, Hashable, Iterator, Set

import jax
import numpy as np
import xarray as xr

from xjax._base.errors import XjaxError
from xjax._base.stand_ins import WouldWrite, running
from xjax._base.types import Labelled, PyTree, Shaped
from xjax._boundary.compare import findings
from xjax._boundary.flat import Arrays, Flat, Key, Label
from xjax._boundary.match import Template
from xjax._boundary.objects import map_objects
from xjax._boundary.variables import TRACED
from xjax._jax.arrays import (
    OTHER_DUCK_TYPES,
    as_host,
    canonical,
    checked_for_jax,
    is_numeric,
    numpy_dtype_for,
)
from xjax._xarray.parts import assemble, attrs_of, data_of, disassemble, with_data

_ROLES = "The callback's result", "like"


def _shape_of(leaf: PyTree) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(np.shape(leaf), canonical(getattr(leaf, "dtype", type(leaf))))


def _as(values: PyTree, shape: jax.ShapeDtypeStruct) -> np.ndarray:
    what = "the callback's result"
    is_integer = shape.dtype.kind in "iu"
    return (checked_for_jax(values, what) if is_integer else as_host(values, what)).astype(
        shape.dtype
    )


class Given:
    """A result that is matched by name to the user's `like`."""

    def __init__(self, like: PyTree) -> None:
        self._template = template = Template(like, *_ROLES)
        # The traced coords of `like` are labels: they are not asked of the function.
        self.shapes = {
            k: _shape_of(x) for k, x in template.arrays.items() if k not in template.coords
        }
        self.blank = template.without_values()
        self._dims = like.dims if isinstance(like, xr.DataArray) else None

    def checker(self) -> Callable[[PyTree, PyTree], Arrays]:
        """Gives the arrays of a result. It outlives the trace, so it holds no tracers."""
        shapes, dims = self.shapes, self._dims

        def arrays_of(result: PyTree, blank: PyTree) -> Arrays:
            if dims is not None and isinstance(result, np.ndarray | np.generic | float):
                result = xr.DataArray(result, dims=dims)
            found = Template(blank, *_ROLES).match(result, {})
            for key, shape in shapes.items():
                if np.shape(found[key]) != shape.shape:
                    raise XjaxError(
                        f"The callback's result{key} has shape {np.shape(found[key])}, not "
                        f"{shape.shape}."
                    )
            return {key: _as(found[key], shape) for key, shape in shapes.items()}

        return arrays_of

    def build(self, arrays: Arrays) -> PyTree:
        """The labelled result."""
        return self._template.build(arrays)


def _is_numbers(leaf: object) -> bool:
    return isinstance(leaf, int | float | complex) or is_numeric(getattr(leaf, "dtype", None))


def with_traced_coords(result: PyTree, names: Set[Hashable]) -> PyTree:
    """`result` with the coords that were traced in the arguments marked to be so again."""

    def marked(obj: Labelled) -> Labelled:
        parts = disassemble(obj)
        variables, indexes = dict(parts.variables), dict(parts.indexes)
        for name, variable in parts.variables.items():
            if name in names and name in parts.coord_names and is_numeric(variable.dtype):
                variables[name] = with_data(variable, variable.values)
                variables[name].encoding[TRACED] = True
                indexes.pop(name, None)
            elif name not in parts.coord_names and OTHER_DUCK_TYPES[type(data_of(variable))]:
                variables[name] = with_data(variable, as_host(variable.data, parts.title(name)))
        return assemble(parts._replace(variables=variables, indexes=indexes))

    return map_objects(marked, result)


def _without_history(tree: PyTree) -> PyTree:
    """CF's `history` attr has the time of the call, so it differs between any two."""

    def cleaned(obj: Labelled) -> Labelled:
        parts = disassemble(obj.copy(deep=False))
        for attrs in filter(None, [parts.attrs, *map(attrs_of, parts.variables.values())]):
            attrs.pop("history", None)
        return assemble(parts)

    return map_objects(cleaned, tree)


def map_numbers(function: Callable[[PyTree], PyTree], tree: PyTree) -> PyTree:
    """Apply a function to the leaves that are numbers, and leave text and the like."""
    return jax.tree.map(lambda x: function(x) if _is_numbers(x) else x, tree)


def _keyed_numbers(tree: PyTree) -> Arrays:
    return {str(i): x for i, x in enumerate(filter(_is_numbers, jax.tree.leaves(tree)))}


class Rehearsed:
    """A result that must have exactly the labels, shapes and dtypes of one from stand-in data."""

    def __init__(self, example: PyTree, traced_coords: Set[Hashable]) -> None:
        self._traced_coords = traced_coords
        self.blank = map_numbers(
            lambda x: np.broadcast_to(np.zeros((), _shape_of(x).dtype), np.shape(x)), example
        )
        self.shapes = {key: _shape_of(x) for key, x in _keyed_numbers(self.blank).items()}

    def checker(self) -> Callable[[PyTree, PyTree], Arrays]:
        """Gives the arrays of a result."""
        shapes, traced_coords = self.shapes, self._traced_coords

        def arrays_of(result: PyTree, blank: PyTree) -> Arrays:
            result = map_numbers(np.asarray, with_traced_coords(result, traced_coords))
            if found := findings(_without_history(result), _without_history(blank), "result"):
                raise XjaxError(
                    "The callback's result on the real data does not match its result on stand-in "
                    "data:\n" + "".join(f"  {each}\n" for each in found[:5]) + "Its labels, shapes "
                    "and dtypes must not depend on the values. Drop a label that does, or make it "
                    "data with reset_coords, inside the function. Or say what to expect with like=."
                )
            return {key: _as(x, shapes[key]) for key, x in _keyed_numbers(result).items()}

        return arrays_of

    def build(self, arrays: Arrays) -> PyTree:
        """The labelled result."""
        remaining = (arrays[key] for key in self.shapes)
        return map_numbers(lambda _: next(remaining), self.blank)


def _stand_ins(like: Shaped, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Values that most functions take; then ones for flags, matrices, and increasing series."""
    shape, size = like.shape, math.prod(like.shape)
    is_inexact = numpy_dtype_for(like.dtype).kind in "fc"
    yield rng.uniform(0.1, 0.9, shape) if is_inexact else np.full(shape, like.dtype == bool)
    yield np.ones(shape)
    yield np.broadcast_to(np.eye(shape[-2], shape[-1]) if len(shape) > 1 else 1, shape)
    yield np.arange(1, size + 1).reshape(shape) / (size + 1 if is_inexact else 1)


def only_on_real_data(cause: str) -> Exception:
    """The error for a function that must not be run on stand-ins."""
    return XjaxError(
        f"xjax.callback finds the labels of a result by running the function on stand-in data, but "
        f"{cause}.\nIf it has no result, make the call a statement of its own, or pass like=(). If "
        "it has one, describe that with like=. It then runs on the real data alone."
    )


def rehearse(call: Callable[[dict[int, np.ndarray]], PyTree], traced: dict[int, Shaped]) -> PyTree:
    """What `call` gives for stand-ins of the traced arrays. Others are tried only if it raises."""
    rng, errors = np.random.default_rng(0), []
    candidates = (
        zip(*(_stand_ins(x, rng) for x in traced.values()), strict=True) if traced else [()]
    )
    for arrays in candidates:
        typed = {i: x.astype(traced[i].dtype) for i, x in zip(traced, arrays, strict=True)}
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"), running():
                return call(typed)
        except WouldWrite as path:
            raise only_on_real_data(f"it writes to {path}") from None
        except Exception as error:
            errors.append(error)
    errors[0].add_note(
        "xjax.callback called the function on stand-in data, to find the labels of its result.\n"
        "If only the real data will do, say what to expect with xjax.callback(f, obj, like=...)."
    )
    raise errors[0]


def with_coords_of(example: PyTree, given: PyTree, sources: PyTree) -> PyTree | None:
    """`example` with the coords of `sources`, where it has those of `given`, their host twin.

    So dynamic labels that pass through a function stay dynamic. If the result has any other coord,
    that may have been computed from them, and this gives None.
    """
    on_host, originals = Flat(given), Flat(sources)
    flat, changes = Flat(example), dict[Key, Label]()
    for (path, name), label in flat.labels.items():
        if name in flat.objects[path].coord_names:
            having = ((p, x) for p, x in on_host.objects.items() if name in x.coord_names)
            twins = (p for p, x in having if x.variables[name].identical(label.variable))
            source = next((Label.of(originals.objects[p], name) for p in twins), None)
            if source is None or (label.xindex is None) != (source.xindex is None):
                return None
            changes[path, name] = source
    return flat.build(changes=changes)
