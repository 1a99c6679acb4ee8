"""Adding to the graph of what is computed from dynamic labels, and the ways out of it."""

import contextlib
import operator
from collections.abc import Sequence
from typing import NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from xjax._base.errors import LeakError, XjaxError, users_line
from xjax._boundary.keys import content_of, layout_of
from xjax._dynamic.nodes import BlockScope, Function, Node, Recipe, Value
from xjax._jax.arrays import checked_for_jax
from xjax._jax.enclosing import enclosing
from xjax._mesh.explicit import to_auto_axes


def record(function: Function, inputs: Sequence[Node], gathers: BlockScope | None = None) -> Node:
    """Apply a pure function to some nodes. It gets a list for each that varies over `gathers`."""
    call = next((node.call for node in inputs if node.call), None)
    if any(node.call not in (call, None) for node in inputs):
        _refuse_leak(inputs[0])
    if call is not None:
        call.uses += 1
    spanned = {scope for node in inputs for scope in node.blocks} - {gathers}
    blocks = tuple(sorted(spanned, key=operator.attrgetter("serial")))
    owner = blocks[-1] if blocks else call
    known, key = owner.nodes if owner else {}, (function, gathers, *inputs)
    if key in known:
        return known[key]

    axes = [tuple(None if x is gathers else blocks.index(x) for x in n.blocks) for n in inputs]
    counts = tuple(scope.count for scope in blocks)
    recipe = Recipe(function, counts, tuple(axes), gathers.count if gathers else 0)
    try:
        value = recipe([node.value for node in inputs])
    except Exception as error:
        _note_failure(error, recipe, inputs, blocks)
        raise
    name = next((node.name for node in inputs if node.name is not None), None)
    value = {at: _read_only(x) for at, x in value.items()} if blocks else _read_only(value)
    node = Node(value, name, call, blocks)
    node.recipe, node.inputs, node.gathers = recipe, tuple(inputs), gathers
    node.line = users_line() if enclosing.get().is_exporting else None
    if len({layout_of(each)[0] for each in node.values}) > 1:
        _refuse_reading(node)
    known[key] = node
    if call is not None and call.is_open:
        call.computed.append(node)
    return node


def _read_only(value: Value) -> Value:
    """An edit could not be replayed. It is a view, since the array may be the user's own."""
    if type(value) is np.ndarray and value.flags.writeable:
        value = value.view()
        value.flags.writeable = False
    return value


def _note_failure(
    error: Exception, recipe: Recipe, inputs: Sequence[Node], blocks: Sequence[BlockScope]
) -> None:
    """The user's code may catch an error and go on, and then the trace depends on its cause."""
    for node in inputs:
        if node.call and node.call.is_open:
            node.call.pinned.setdefault(node, users_line())
    for block in recipe.blocks() if blocks else ():
        with contextlib.suppress(Exception):
            recipe.at(block, [node.value for node in inputs])
            blocks[-1].refuse(error)
            return


def _refuse_reading(node: Node) -> NoReturn:
    scope = node.blocks[-1]
    error = XjaxError(scope.explain(node.name))
    scope.refuse(error)
    raise error


def _refuse_leak(node: Node) -> NoReturn:
    raise LeakError(
        f"The dynamic labels of {node.name!r} were kept after their trace ended, when they have "
        "no values.\nReturn them from the function, as a coord or a variable, and read them there."
    )


def is_uniform(node: Node) -> bool:
    """Whether a node has the same value in all the blocks."""
    return not node.blocks or len(set(map(content_of, node.values))) == 1


def depend_on(node: Node, *, is_read: bool) -> None:
    """Let the trace serve only calls in which `node` is what it is now, in each block."""
    if node.call is None or node in node.call.pinned or node.serial in node.call.once_pinned:
        return
    if not node.call.is_open:
        _refuse_leak(node)
    node.call.uses += 1
    node.call.pinned[node] = users_line() if is_read else None


def pin(node: Node, *, is_read: bool = True) -> Value:
    """The value of a node, for Python code to see. Only a read is warned of, if it recompiles."""
    if not is_uniform(node):
        _refuse_reading(node)
    depend_on(node, is_read=is_read)
    return node.example


def true_in_all_slices(node: Node) -> bool:
    """Whether a condition holds in all the blocks. The trace depends on the answer."""
    for scope in reversed(node.blocks):
        node = record(all, [node], gathers=scope)
    return bool(pin(node, is_read=False))


def feed(node: Node) -> jax.Array:
    """A node's numbers as a traced array."""
    table = node
    for scope in reversed(node.blocks):
        table = record(np.stack, [table], gathers=scope)
    table = record(checked_for_jax, [table])
    if not node.is_current:
        _refuse_leak(node)
    array, call = None, table.call
    if call is not None:
        position = call.feeds.setdefault(table, len(call.feeds))
        given = call.inputs[position] if position < len(call.inputs) else None
        # Without its input the trace will be made again, and this stands in for it till then.
        fits = given is not None and given.shape == table.value.shape
        array = given if fits else jax.lax.optimization_barrier(jnp.asarray(table.value))
    array = to_auto_axes(jnp.asarray(table.value if array is None else array))
    for scope in node.blocks:
        array = jax.lax.dynamic_index_in_dim(array, to_auto_axes(scope.index), keepdims=False)
    return array
