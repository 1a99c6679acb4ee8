"""The duck array that holds dynamic labels, and what is computed from them.

Each operator, method and NumPy function is applied to the real array and noted in the graph. So
the result has NumPy's own dtype and precision, and it is dynamic in turn. The array becomes a
traced one only where it meets JAX data.
"""

import operator
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr
from jax.typing import DTypeLike

from xjax._base.listed import listed
from xjax._boundary.walk import flattened
from xjax._dynamic.graph import feed, is_uniform, pin
from xjax._dynamic.nodes import Function, Node, Value
from xjax._dynamic.operations import apply, ask, holds_dynamic, node_of, on_examples, pinned
from xjax._dynamic.snapshots import snapshot_of
from xjax._jax.arrays import OTHER_DUCK_TYPES, Dynamic, fits_jax, is_jax, is_numeric
from xjax._xarray.parts import LABELLED

_ABOUT_LAYOUT = {
    *(np.shape, np.ndim, np.size, np.result_type, np.can_cast, np.iscomplexobj, np.isrealobj),
    *(np.zeros_like, np.ones_like, np.empty_like),
}
_BINARY = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()
_COMPARISONS = "lt le gt ge eq ne".split()
# The methods of an array that an export may call. `tofile` and `dump` are not among them.
_PURE_METHODS = """all any argmax argmin argsort astype clip conj copy cumprod cumsum flatten max
    mean min prod ravel repeat reshape round squeeze std sum swapaxes take transpose var""".split()


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic | pd.api.extensions.ExtensionArray)


def _answers_first(value: object) -> bool:
    """Whether `value` wraps arrays, as xarray's objects and xjax's own wrappers do."""
    is_wrapper = type(value).__module__.startswith("xjax.") and not node_of(value)
    return isinstance(value, LABELLED) or is_wrapper


def _can_be_replayed(value: object) -> bool:
    """Whether an argument is a plain value: not a function, nor another library's array."""
    if callable(value) and not isinstance(value, type):
        return False
    is_foreign = is_jax(value) or OTHER_DUCK_TYPES[type(value)] or _answers_first(value)
    return not (is_foreign or isinstance(value, pd.Index | pd.Series | pd.DataFrame | Iterator))


def as_array(node: Node) -> Value:
    """A node's value as a dynamic array, or as it is if it never changes."""
    return node.value if node.is_constant else DynamicArray(node)


def _computed(function: Function, args: Sequence[object], options: Mapping[str, object]) -> Value:
    """The result of a function that may give arrays, which stay dynamic, or anything else."""
    if options.get("out") is not None or not all(map(_can_be_replayed, flattened((args, options)))):
        return function(*pinned(args), **pinned(options))
    node = apply(function, *args, **options)
    result = node.example
    if _is_array(result):
        return as_array(node)
    if type(result) in (tuple, list) and result and all(map(_is_array, result)):
        count = ask(len, node)
        return type(result)(as_array(apply(operator.getitem, node, i)) for i in range(count))
    if result is None or isinstance(result, int | float | str):
        return pin(node)
    return function(*pinned(args), **pinned(options))


def _elementwise(function: Function, *operands: object, **options: object) -> Value:
    """The result of an operator or an index. For objects it may be any object, such as a date."""
    if not all(map(_can_be_replayed, flattened((operands, options)))):
        return function(*pinned(operands), **pinned(options))
    return as_array(apply(function, *operands, **options))


@listed("method", members=_PURE_METHODS)
def _call_method(array: object, name: str, /, *args: object, **options: object) -> Value:
    return getattr(array, name)(*args, **options)


@listed("changed_copy")
def _changed(array: np.ndarray, change: Function, /, *args: object) -> Value:
    copy = array.copy()
    result = change(copy, *args)
    return copy if result is None else result


def with_sizes_pinned(key: Value) -> Value:
    """An index whose masks and slices are pinned, since they decide the shape of the result."""

    def one(item: Value) -> Value:
        if type(item) is slice:
            return slice(*pinned((item.start, item.stop, item.step)))
        return pinned(item) if isinstance(item, DynamicArray) and item.dtype == bool else item

    return tuple(map(one, key)) if type(key) is tuple else one(key)


class DynamicArray(Dynamic):
    """A NumPy array or scalar whose values are a node of the graph."""

    __slots__ = ("node",)
    # Above NumPy's, so that dates and durations on the left leave the operator to this.
    __array_priority__ = 10

    def __init__(self, node: Node) -> None:
        self.node = node

    shape = property(lambda self: getattr(self.node.example, "shape", ()))
    dtype = property(lambda self: getattr(self.node.example, "dtype", np.dtype(object)))
    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: int(np.prod(self.shape)))
    nbytes = property(lambda self: getattr(self.node.example, "nbytes", 0))
    snapshot, ask = snapshot_of, staticmethod(ask)

    def _bare(self) -> Value:
        """This array as `Variable.data` would give it: pandas' arrays without xarray's wrapper."""
        is_wrapped = _is_array(getattr(self.node.example, "array", None))
        return self.array if is_wrapped else self

    def for_jax(self) -> jax.Array | np.ndarray:
        if is_numeric(self.dtype) and all(fits_jax(np.asarray(x)) for x in self.node.values):
            return feed(self.node)
        return pin(self.node)

    def pinned_if(self, needs_values: Callable[[np.ndarray], bool]) -> "Dynamic | np.ndarray":
        # Values that differ from slice to slice cannot be pinned.
        is_needed = is_uniform(self.node) and ask(needs_values, self)
        return pin(self.node) if is_needed else self

    def __jax_array__(self) -> jax.Array:
        return jnp.asarray(self.for_jax())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        values = pin(self.node)
        return np.array(values, dtype) if copy else np.asarray(values, dtype)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **options: object
    ) -> Value:
        if any(map(_answers_first, inputs)):
            return NotImplemented
        if method == "__call__" and ufunc.nout == 1 and "out" not in options:
            return _elementwise(ufunc, *inputs, **options)
        return _computed(getattr(ufunc, method), inputs, options)

    def __array_function__(
        self,
        function: Function,
        types: Collection[type],
        args: Sequence[object],
        options: Mapping[str, object],
    ) -> Value:
        if any(cls.__module__.startswith("xjax.") and cls is not DynamicArray for cls in types):
            return NotImplemented
        has_dynamic_option = function is not np.result_type and holds_dynamic((args[1:], options))
        if function in _ABOUT_LAYOUT and not has_dynamic_option:
            return on_examples(function, args, options)
        return _computed(function, args, options)

    def __getattr__(self, name: str) -> Value:
        if name.startswith("_") or name == "node":
            raise AttributeError(name)
        if not callable(getattr(self.node.example, name)):
            return _computed(getattr, (self, name), {})
        return lambda *args, **options: _computed(_call_method, (self, name, *args), options)

    def __getitem__(self, key: object) -> Value:
        item = _elementwise(operator.getitem, self, with_sizes_pinned(key))
        # Code takes one object out of an array to look at it, as with `type` or `isinstance`.
        is_object = isinstance(item, DynamicArray) and not _is_array(item.node.example)
        return pin(item.node) if is_object else item

    def __setitem__(self, key: object, value: object) -> None:
        value = value.data if isinstance(value, xr.DataArray | xr.Variable) else value
        value = np.asarray(value) if is_jax(value) else value
        self.node = apply(_changed, self, operator.setitem, key, value)

    def __len__(self) -> int:
        return len(self.node.example)

    def __iter__(self) -> Iterator[Value]:
        return (self[i] for i in range(len(self)))

    def __copy__(self, memo: object = None) -> "DynamicArray":
        return DynamicArray(self.node)

    __deepcopy__ = __copy__

    def __reduce__(self) -> Value:
        return operator.getitem, ([pin(self.node)], 0)

    def __repr__(self) -> str:
        if self.node.blocks:
            return f"<{self.dtype}{list(self.shape)} from the labels of {self.node.name!r}>"
        return repr(pin(self.node))


def _binary(function: Function, *, is_reflected: bool = False) -> Function:
    def method(array: DynamicArray, other: object) -> Value:
        if _answers_first(other):
            return NotImplemented
        own = array.for_jax() if is_jax(other) else array._bare()
        other = other._bare() if isinstance(other, DynamicArray) else other
        operands = (other, own) if is_reflected else (own, other)
        return function(*operands) if is_jax(other) else _elementwise(function, *operands)

    return method


def _in_place(function: Function) -> Function:
    def method(array: DynamicArray, other: object) -> Value:
        if _answers_first(other) or not _can_be_replayed(other):
            return NotImplemented
        array.node = apply(_changed, array, function, other)
        return array

    return method


def _unary(function: Function) -> Function:
    return lambda array: _elementwise(function, array)


def _reading(function: Callable[..., object]) -> Function:
    return lambda array, *args: ask(function, array, *args)


def _add_operators(cls: type) -> None:
    for name in _BINARY + _COMPARISONS:
        setattr(cls, f"__{name}__", _binary(getattr(operator, f"__{name}__")))
    for name in _BINARY:
        setattr(cls, f"__r{name}__", _binary(getattr(operator, f"__{name}__"), is_reflected=True))
        setattr(cls, f"__i{name}__", _in_place(getattr(operator, f"__i{name}__")))
    for unary in (operator.neg, operator.pos, operator.abs, operator.invert):
        setattr(cls, f"__{unary.__name__}__", _unary(unary))
    readers: list[Function] = [bool, int, float, complex, str, format, hash, round]
    readers += [operator.index, operator.contains]
    for reader in readers:
        setattr(cls, f"__{reader.__name__}__", _reading(reader))


_add_operators(DynamicArray)
# A function of JAX's that is given one, as in jnp.cos(obj.lat.data), sees a plain traced array.
jax.tree_util.register_pytree_node(
    DynamicArray, lambda array: ((array.for_jax(),), None), lambda _, leaves: leaves[0]
)
