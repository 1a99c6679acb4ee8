"""Matching the arguments of a call to the samples that a function was exported for."""

from collections.abc import Hashable, Sequence, Set
from typing import NamedTuple

import jax
import numpy as np
import xarray as xr
from xarray.indexes import PandasIndex

from xjax._base.errors import UnsupportedError, XjaxError
from xjax._base.types import PyTree, Values
from xjax._boundary.flat import Flat, Key, Label
from xjax._boundary.frozen import snapshot_of
from xjax._boundary.keys import layout_of
from xjax._boundary.match import Template, in_order_of
from xjax._boundary.split_objects import rebuild_objects, split_objects
from xjax._dynamic.calls import Sources
from xjax._dynamic.nodes import Value
from xjax._geo.positions import order_on_grid
from xjax._jax.arrays import is_jax, is_numeric, numpy_dtype_for, survives
from xjax._serving.trees import sources_of
from xjax._xarray.indexes import with_index
from xjax._xarray.parts import labelled_like


class Request(NamedTuple):
    """What a call gives to the two programs."""

    labels: Sequence[Value]
    arrays: Sequence[PyTree]


def as_input(array: PyTree, wanted: jax.ShapeDtypeStruct, what: str) -> Values:
    """An array in the dtype that a program takes, unless that would change its meaning."""
    if getattr(array, "dtype", None) == wanted.dtype:
        return array
    array = array if is_jax(array) else np.asarray(array)
    kinds = [numpy_dtype_for(x) for x in (array.dtype, wanted.dtype) if is_numeric(x)]
    are_whole = all(kind.kind in "iu" for kind in kinds)
    can_cast = len(kinds) == 2 and (are_whole or np.can_cast(kinds[0], kinds[1], "same_kind"))
    # JAX would round float64 in the same way, and a look at each cell would slow each call.
    is_usual = (array.dtype, wanted.dtype) == (np.float64, np.float32)
    if is_usual or (can_cast and survives(array, wanted.dtype)):
        return array.astype(wanted.dtype)
    raise XjaxError(
        f"{what} is {array.dtype}, and has values that the sample's {wanted.dtype} cannot hold.\n"
        "Export the function for a sample with a wider dtype."
    )


def _kind_of(variable: xr.Variable) -> str:
    first = variable.values.flat[0] if variable.dtype == object and variable.size else None
    calendar = getattr(first, "calendar", None)
    return f"dates of the calendar {calendar!r}" if calendar else str(variable.dtype)


def _as_in_sample(name: Hashable, given: Label, sample: Label) -> Label:
    """Dynamic labels with the dims, the dtype and the index that the sample's have."""
    variable, like = given.variable, sample.variable
    if variable.sizes != like.sizes:
        raise XjaxError(
            f"{name!r} has the sizes {dict(variable.sizes)} in the request and {dict(like.sizes)} "
            "in the sample. An export takes new labels, but not new sizes.\nSend the data in parts "
            "of that size, or export the function for another sample."
        )
    variable = variable.to_base_variable().transpose(*like.dims)
    dtypes = variable.dtype, like.dtype
    is_plain = all(isinstance(x, np.dtype) and x.kind != "O" for x in dtypes)
    if is_plain and np.can_cast(*dtypes, "same_kind"):
        values = variable.values
        if values.astype(like.dtype).astype(values.dtype).tobytes() == values.tobytes():
            variable = variable.copy(data=values.astype(like.dtype))
    if variable.dtype != like.dtype or (
        like.dtype == object and layout_of(variable.values) != layout_of(like.values)
    ):
        raise XjaxError(
            f"{name!r} has {_kind_of(given.variable)} in the request, which do not fit the "
            f"sample's {_kind_of(like)}.\nConvert them, as with .convert_calendar, or export the "
            "function for a sample of this kind."
        )
    if sample.xindex is None:
        return Label(labelled_like(like, like.dims, variable.data))
    static = with_index(name, like.dims[0], variable.to_index(), like.dtype)
    return Label(static.variable(like.dims, like.attrs), static.xindex)


def dynamic_labels(samples: Template, dynamic: Set[Hashable]) -> dict[Key, Label]:
    """The labels of some samples that a request may change."""
    found = {
        (path, name): label
        for (path, name), label in samples.labels.items()
        if name in dynamic or not dynamic.isdisjoint(label.variable.dims)
    }
    for (_, name), label in found.items():
        if type(label.xindex) not in (PandasIndex, type(None)):
            raise UnsupportedError(
                f"export cannot store {name!r} as dynamic, since it is stacked.\nUnstack it, or "
                "make plain coords of its levels with .reset_index."
            )
    return found


class Samples:
    """What the arguments of an export must be like. `hollow` has numbers in place of arrays."""

    def __init__(
        self,
        hollow: PyTree,
        dynamic: frozenset[Hashable],
        sources: Sequence[list[Hashable]],
        shapes: Sequence[jax.ShapeDtypeStruct],
    ) -> None:
        self._dynamic, self._shapes, found = dynamic, shapes, Sources(dynamic)
        deferred = split_objects(hollow, found.defer)
        self._treedef: PyTree = jax.tree.structure(deferred)
        # The plan takes the labels in the order of `sources`, however this xjax comes upon them.
        self._order = list(map(sources_of(deferred).index, sources))
        self.labels = [found.values[i] for i in self._order]
        split = jax.tree.unflatten(jax.tree.structure(split_objects(hollow)), shapes)
        self.tree = rebuild_objects(split, None)
        keyed = jax.tree_util.tree_flatten_with_path(split)[0]
        self._titles = [f"The request{jax.tree_util.keystr(keys)}" for keys, _ in keyed]
        self._template = Template(self.tree, "The request", "the sample")
        self._dynamic_keys = list(dynamic_labels(self._template, dynamic))
        fixed = self._template.build({}, dict.fromkeys(self._dynamic_keys))
        self._fixed = Template(fixed, "The request", "the sample")

    def _split(self, args: PyTree) -> tuple[Request, bool]:
        """The request, and whether it has the very labels of the samples, but for dynamic ones."""
        sources = Sources(self._dynamic)
        arrays, treedef = jax.tree.flatten(split_objects(tuple(args), sources.defer))
        return Request(sources.values, arrays), self._treedef == treedef

    def _in_order(self, like: PyTree, given: PyTree) -> PyTree:
        if not (isinstance(like, xr.DataArray | xr.Dataset) and type(given) is type(like)):
            return given
        given = in_order_of(like, given)
        for dim in (x for x in like.xindexes if x in like.dims and x in given.xindexes):
            is_other = not given.xindexes[dim].equals(like.xindexes[dim])
            if is_other and (order := order_on_grid(given, like, dim)) is not None:
                labels = like[dim].variable.copy()
                labels.attrs = given[dim].attrs  # whose units are still to be checked
                given = given.isel({dim: order}).assign_coords({dim: labels})
        return given

    def _conformed(self, args: PyTree) -> PyTree:
        args = self._fixed.map_pairs(self._in_order, args)
        given, own = Flat(args), self._template
        for path, name in (x for x in own.variables if x not in given.variables):
            is_needed = name in own.objects[path].coord_names or (path, name) in self._dynamic_keys
            if is_needed and path in given.objects:
                raise XjaxError(
                    f"The request{path} lacks {name!r}, which the sample has.\nAdd it, or export "
                    "the function for a sample without it."
                )
        labels: dict[Key, Label] = {
            key: _as_in_sample(key[1], Label(given.variables[key]), own.labels[key])
            for key in self._dynamic_keys
            if key in given.variables
        }
        # Both sides get the new labels. The request keeps its attrs, whose units are checked.
        theirs = {
            key: label._replace(variable=label.variable.copy()) for key, label in labels.items()
        }
        for key, label in theirs.items():
            label.variable.attrs = given.variables[key].attrs
        like = Template(own.build({}, labels), "The request", "the sample")
        return like.conformed(given.build({}, theirs))

    def matched(self, args: Sequence[PyTree]) -> Request:
        """The labels and arrays of a call, in the order and the dtypes of the samples."""
        if len(args) != len(self.tree):
            raise TypeError(f"This export takes {len(self.tree)} arguments, not {len(args)}.")
        request, is_as_samples = self._split(args)
        if not (is_as_samples and self._wrong_shape(request) is None):
            request, is_as_samples = self._split(self._conformed(tuple(args)))
            if not is_as_samples:
                raise XjaxError(
                    "The request has integers that do not fit JAX's 32 bits, or text or dates "
                    "where the sample has numbers."
                )
            if problem := self._wrong_shape(request):
                raise XjaxError(problem)
        arrays = map(as_input, request.arrays, self._shapes, self._titles)
        # The program may still be reading a host array when the caller fills it again.
        own = [snapshot_of(x) if type(x) is np.ndarray else x for x in arrays]
        return Request([request.labels[i] for i in self._order], own)

    def _wrong_shape(self, request: Request) -> str | None:
        for array, wanted, title in zip(request.arrays, self._shapes, self._titles, strict=True):
            if (shape := getattr(array, "shape", ())) != wanted.shape:
                return f"{title} has the shape {shape}, and the sample {wanted.shape}."
        return None
