"""Dynamic labels in the forms that xarray keeps an index in.

xarray aligns only indexes of one class, so a dynamic index is a true `PandasIndex`. But it has a
node in place of its pandas index. The table's rows note its methods in the graph. Any other code
that reaches for the missing `index` gets it from `read_index`, which pins it.
"""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence

import jax
import numpy as np
import xarray as xr
from xarray.indexes import PandasIndex

from xjax._base.listed import listed
from xjax._boundary.flat import Label
from xjax._boundary.walk import replace
from xjax._dynamic.arrays import as_array
from xjax._dynamic.graph import pin
from xjax._dynamic.nodes import Function, Node, Value
from xjax._dynamic.operations import apply, ask, node_of
from xjax._dynamic.snapshots import snapshot_of
from xjax._jax.arrays import Dynamic
from xjax._xarray.indexes import blank_index, is_pandas_wrapper, labels_of
from xjax._xarray.internals import INDEX_LAYOUT, require
from xjax._xarray.parts import attrs_of, links_of


def read_index(index: PandasIndex, name: str) -> Value:
    """The pandas index of a dynamic index. As `__getattr__`, it is reached only for those."""
    if name != "index" or (node := node_of(index)) is None:
        raise AttributeError(f"{type(index).__name__!r} object has no attribute {name!r}")
    return pin(node).index


@listed("indexed", members=(None, "oindex", "vindex"))
def _indexed(labels: Value, way: str | None, cls: type, key: tuple[object, ...]) -> Value:
    return (getattr(labels, way) if way else labels)[cls(key)]


@listed("values")
def _values(labels: Value) -> Value:
    return xr.Variable(("labels",), labels, fastpath=True).data


class _Indexing:
    """What a wrapper gives as its `oindex` or `vindex`."""

    def __init__(self, labels: "_DynamicLabels", way: str | None) -> None:
        self._labels, self._way = labels, way

    def __getitem__(self, indexer: Value) -> Value:
        return computed(_indexed, self._labels, self._way, type(indexer), indexer.tuple)


class _DynamicLabels(Dynamic):
    """The data of an indexed coord. Mixed into xarray's wrapper, which reads only `array`."""

    __slots__ = ()
    node: Node

    array = property(lambda self: pin(self.node).array)
    shape = property(lambda self: self.node.example.shape)
    dtype = _dtype = property(lambda self: self.node.example.dtype)
    nbytes = property(lambda self: self.node.example.nbytes)
    level = property(lambda self: self.node.example.level)
    oindex = property(lambda self: _Indexing(self, "oindex"))
    vindex = property(lambda self: _Indexing(self, "vindex"))
    snapshot, ask = snapshot_of, staticmethod(ask)

    def __new__(cls, *args: object, **options: object) -> Value:
        # The wrapper's own methods make their results with `type(self)`, from pinned labels.
        return cls.__bases__[-1](*args, **options)

    def __getitem__(self, indexer: Value) -> Value:
        return _Indexing(self, None)[indexer]

    def get_duck_array(self) -> Value:
        return computed(_values, self)

    def __array_function__(
        self,
        function: Function,
        types: object,
        args: Sequence[object],
        options: Mapping[str, object],
    ) -> Value:
        args, options = replace(
            (args, dict(options)),
            lambda x: isinstance(x, _DynamicLabels),
            lambda x: x.get_duck_array(),
        )
        return function(*args, **options)

    def for_jax(self) -> jax.Array | np.ndarray:
        return self.get_duck_array().for_jax()

    def pinned_if(self, needs_values: Callable[[np.ndarray], bool]) -> Dynamic | np.ndarray:
        return self.get_duck_array().pinned_if(needs_values)

    def copy(self, deep: object = True) -> "_DynamicLabels":
        return self

    __copy__ = __deepcopy__ = copy

    def __reduce__(self) -> Value:
        return pin(self.node).__reduce_ex__(2)


@functools.cache
def _dynamic_kind_of(wrapper: type) -> type:
    require(*INDEX_LAYOUT)
    return type(wrapper.__name__, (_DynamicLabels, wrapper), {"__slots__": ("node",)})


def as_dynamic(node: Node) -> Value:
    """What stands for a node's index or array in xarray's objects."""
    example = node.example
    if node.is_constant:
        return example
    if isinstance(example, PandasIndex):
        index = blank_index(example)
        vars(index)["node"] = node
        return index
    if not is_pandas_wrapper(example):
        return as_array(node)
    wrapper: type = type(example)
    labels: Value = object.__new__(_dynamic_kind_of(wrapper))
    labels.node = node
    return labels


def computed(function: Function, /, *args: object, **options: object) -> Value:
    """The dynamic result of a function that gives an index or an array."""
    return as_dynamic(apply(function, *args, **options))


def rewrapped(function: Function, /, *args: object, **options: object) -> Value:
    """As `computed`, for a function that only moves labels. It is replayed only if it is used.

    xarray makes many an index that it then drops.
    """
    node = apply(function, *args, **options)
    node.must_be_replayed = False
    return as_dynamic(node)


def coord_data(index: PandasIndex, name: Hashable) -> Value:
    """The data of one of the coords of an index, dynamic or not."""
    return rewrapped(labels_of, index, name) if node_of(index) else labels_of(index, name)


def indexed_label(name: Hashable, index: PandasIndex, like: xr.Variable) -> Label:
    """The coord of an index, with the attrs of `like`."""
    data, attrs, links = coord_data(index, name), attrs_of(like), links_of(like)
    return Label(xr.IndexVariable((index.dim,), data, attrs, links, fastpath=True), index)
