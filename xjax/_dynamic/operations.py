"""Noting a call of a host function, some of whose arguments are dynamic, as a node of the graph."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np
import xarray as xr
from xarray.indexes import PandasIndex

from xjax._base.listed import listed
from xjax._base.types import Dims, PyTree
from xjax._boundary.frozen import freeze_array
from xjax._boundary.keys import content_of
from xjax._boundary.walk import replace, searched, static_parts
from xjax._dynamic.graph import pin, record
from xjax._dynamic.nodes import Function, Node, Value
from xjax._jax.arrays import Dynamic
from xjax._xarray.parts import LABELLED, data_of, own_data


def node_of(value: object) -> Node | None:
    """The node behind a dynamic array or index."""
    if isinstance(value, Dynamic):
        return value.node  # type: ignore[attr-defined]
    if isinstance(value, PandasIndex):
        return vars(value).get("node")
    return value if type(value) is Node else None


def _is_dynamic(value: object) -> bool:
    if isinstance(value, xr.DataArray | xr.Variable):
        return isinstance(own_data(value), Dynamic)
    return node_of(value) is not None


def holds_dynamic(value: object) -> bool:
    """Whether `value` is dynamic, or is a variable or a container with dynamic data."""
    return any(map(_is_dynamic, searched(value)))


class Input(NamedTuple):
    """In the arguments of an operation, the place of one of its inputs."""

    position: int


class InVariable(NamedTuple):
    """The place of a variable whose data is one of the inputs."""

    cls: type[xr.Variable]
    dims: Dims
    position: int


def _with_gaps(value: object, inputs: list[Node]) -> Value:
    """`value` with a marker for each dynamic thing, whose node is added to `inputs`."""

    def marked(item: Value) -> Value:
        if type(item) is np.ndarray:  # the user may edit it later, and a replay must not see that
            return freeze_array(item).value
        if not _is_dynamic(item):
            return item
        variable = item.variable if isinstance(item, xr.DataArray) else item
        is_variable = isinstance(variable, xr.Variable)
        inputs.append(cast(Node, node_of(data_of(variable) if is_variable else item)))
        position = len(inputs) - 1
        return (
            InVariable(type(variable), variable.dims, position) if is_variable else Input(position)
        )

    return replace(value, lambda x: isinstance(x, (np.ndarray, *LABELLED)) or node_of(x), marked)


def _is_gap(value: object) -> bool:
    return type(value) is Input or type(value) is InVariable


def _filled(pattern: Value, values: Sequence[Value]) -> Value:
    def value_at(gap: Input | InVariable) -> Value:
        value = values[gap.position]
        return value if isinstance(gap, Input) else gap.cls(gap.dims, value, fastpath=True)

    return replace(pattern, _is_gap, value_at)


class Operation:
    """A function with all its arguments, but for gaps where the dynamic ones go."""

    def __init__(self, function: Function, args: Value, options: Value) -> None:
        self.function, self.args, self.options = function, args, options
        self._key = function, content_of(args), content_of(options)

    @classmethod
    def of(cls, function: Function, count: int) -> "Operation":
        """The call of a function on its `count` inputs, in their order."""
        return cls(function, tuple(map(Input, range(count))), {})

    def __call__(self, *values: Value) -> Value:
        options = self.options and _filled(self.options, values)
        return self.function(*_filled(self.args, values), **options)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Operation) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


def apply(function: Function, /, *args: object, **options: object) -> Node:
    """The node for a call. The function must be pure, and be the same object each time."""
    inputs: list[Node] = []
    operation = Operation(function, _with_gaps(args, inputs), _with_gaps(options, inputs))
    return record(operation, inputs)


def ask(function: Function, /, *args: object, **options: object) -> Value:
    """The result of a call, for Python code to see. Only that is pinned, and not the arguments."""
    if not holds_dynamic((args, options)):
        return function(*args, **options)
    return pin(apply(function, *args, **options))


def pinned(value: Value) -> Value:
    """`value` with the real values in place of the dynamic ones."""
    inputs: list[Node] = []
    return _filled(_with_gaps(value, inputs), [pin(node) for node in inputs])


def on_examples(function: Function, args: Sequence[object], options: Mapping[str, object]) -> Value:
    """The result of a call that depends on nothing but the layouts of its arguments."""
    inputs: list[Node] = []
    operation = _with_gaps((tuple(args), dict(options)), inputs)
    args, options = _filled(operation, [node.example for node in inputs])
    return function(*args, **options)


def in_static_parts(tree: PyTree) -> list[Node]:
    """The nodes in the attrs, names and keys of `tree`, which no other call could renew."""
    dynamic = (value for value in static_parts(tree) if isinstance(value, Dynamic))
    return list(filter(None, map(node_of, dynamic)))


@listed("has_nan", is_about_form=True)
def _has_nan(values: Value) -> bool:
    return bool(np.isnan(values).any())


def has_nan(values: Value) -> bool:
    """Whether host numbers hold NaN. If they are dynamic, a trace depends on nothing more."""
    return ask(_has_nan, values)
