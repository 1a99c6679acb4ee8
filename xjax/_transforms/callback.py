"""Running NumPy code on labelled host arrays from inside a transform."""

import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NoReturn, overload

import jax
import numpy as np

from xjax._base.errors import UnsupportedError, next_instructions
from xjax._base.types import PyTree, T
from xjax._boundary.flat import Arrays, Flat
from xjax._boundary.moving import to_numpy
from xjax._boundary.objects import is_xarray
from xjax._boundary.split_objects import rebuild_objects
from xjax._dynamic.calls import Outputs, resolver_of_outputs
from xjax._dynamic.graph import pin
from xjax._dynamic.nodes import Node, Value
from xjax._dynamic.shipping import receive, serialize_labels
from xjax._jax.arrays import numpy_dtype_for, to_device
from xjax._jax.tracing import is_eager, is_tracer
from xjax._transforms.callback_results import (
    Given,
    Rehearsed,
    map_numbers,
    only_on_real_data,
    rehearse,
    with_coords_of,
    with_traced_coords,
)


def _for_numpy(leaf: object) -> object:
    if not isinstance(leaf, jax.Array | np.ndarray) or numpy_dtype_for(leaf.dtype) == leaf.dtype:
        return leaf
    return np.asarray(leaf, numpy_dtype_for(leaf.dtype))


class _HostArguments:
    """A call's arguments, less the tracers and the dynamic labels, so it can outlive the trace."""

    def __init__(self, leaves: Sequence[object], treedef: jax.tree_util.PyTreeDef) -> None:
        self._fixed, self._treedef = [None if is_tracer(x) else x for x in leaves], treedef

    def filled(self, arrays: Mapping[int, object], labels: Sequence[Value]) -> PyTree:
        """The arguments on the host, with these arrays for the tracers."""
        leaves = [_for_numpy(arrays.get(i, leaf)) for i, leaf in enumerate(self._fixed)]
        split = jax.tree.unflatten(self._treedef, leaves)
        return to_numpy(rebuild_objects(split, resolver_of_outputs(labels)))


def _traced_coords(tree: PyTree) -> set[Hashable]:
    flat = Flat(tree)
    return {flat.leaves[key][1] for key in flat.coords}


def _rehearsed(
    f: Callable[..., object],
    args: PyTree,
    host: _HostArguments,
    traced: dict[int, PyTree],
    nodes: Sequence[Node],
) -> Rehearsed:
    labels, names = [node.example for node in nodes], _traced_coords(args)

    def call(arrays: dict[int, np.ndarray]) -> tuple[PyTree, PyTree]:
        # The function may edit the objects that it gets.
        return f(*host.filled(arrays, labels)), host.filled(arrays, labels) if nodes else None

    result, given = rehearse(call, traced)
    if not jax.tree.leaves(result) and not is_xarray(result):
        raise only_on_real_data("it returns nothing, so it has been called for its effect")
    example = with_traced_coords(result, names)
    if nodes and (dynamic := with_coords_of(example, given, args)) is not None:
        return Rehearsed(dynamic, names)
    for node in nodes:
        pin(node)
    return Rehearsed(example, names)


def _for_effect(
    f: Callable[..., object], host: _HostArguments, traced: dict[int, PyTree], nodes: Sequence[Node]
) -> None:
    def on_host(arrays: dict[int, jax.Array], shipped: jax.Array | None) -> None:
        f(*host.filled(arrays, receive(shipped)))

    if traced or nodes or not is_eager():
        jax.debug.callback(on_host, jax.lax.stop_gradient(traced), serialize_labels(nodes))
    else:
        on_host({}, None)


@overload
def callback(f: Callable[..., T], *args: PyTree, like: None = None) -> T: ...
@overload
def callback(f: Callable[..., object], *args: PyTree, like: T) -> T: ...
def callback(f: Callable[..., object], *args: PyTree, like: PyTree = None) -> PyTree:
    """Call `f` on NumPy-backed copies of `args`, also under jit and vmap.

    If the call is a statement of its own, or `like` is `()`, `f` is called for its effect: on the
    real values alone, each time that the program runs. Otherwise, under a transform, `f` is first
    called on stand-in values, to find the labels, shapes and dtypes of its result. It may not write
    a file then. Each real result is checked against those, and is an error if it differs.

    Args:
        f: The function. If its result is not used, JAX may leave the call out. Under vmap it is
            called once for each slice. It has no gradient.
        *args: Its arguments. It gets bfloat16 as float32.
        like: Something with the structure, labels, shapes and dtypes of the result, which spares
            the first call. Its values are ignored. What `f` returns is matched to it by name.

    Returns:
        The result of `f`, on JAX. With `like` it is labelled as that is.

    Examples:
        >>> import xarray as xr
        >>> field = xr.DataArray([3.0, 1.0, 2.0], dims="x")
        >>> jax.jit(lambda a: callback(lambda host: host.sortby(host), a))(field).data
        Array([1., 2., 3.], dtype=float32)
    """
    labels = Outputs()
    leaves, treedef = jax.tree.flatten(labels.split(args))
    host = _HostArguments(leaves, treedef)
    traced = {i: leaf for i, leaf in enumerate(leaves) if is_tracer(leaf)}
    is_statement = next_instructions(1, sys._getframe(1)) == ["POP_TOP"]
    if is_statement or (isinstance(like, tuple) and not like):
        _for_effect(f, host, traced, labels.nodes)
        return like
    expected: Given | Rehearsed
    if like is not None:
        expected = Given(like)
    elif traced or labels.nodes:
        expected = _rehearsed(f, args, host, traced, labels.nodes)
    else:
        result = with_traced_coords(f(*host.filled({}, [])), _traced_coords(args))
        return map_numbers(to_device, result)
    # The host function outlives the trace, so it must hold no tracers and no dynamic labels.
    blank, shapes, arrays_of = labels.split(expected.blank), expected.shapes, expected.checker()
    shipped = serialize_labels(labels.nodes)

    def on_host(arrays: dict[int, jax.Array], shipped: jax.Array | None) -> Arrays:
        values = receive(shipped)
        result = f(*host.filled(arrays, values))
        return arrays_of(result, rebuild_objects(blank, resolver_of_outputs(values)))

    @jax.custom_jvp
    def call(arrays: dict[int, jax.Array], shipped: jax.Array | None) -> Arrays:
        return jax.pure_callback(on_host, shapes, arrays, shipped, vmap_method="sequential")

    @call.defjvp
    def refuse_gradient(primals: object, tangents: object) -> NoReturn:
        raise UnsupportedError(
            f"xjax.callback({getattr(f, '__name__', 'f')}) cannot run under grad: JAX cannot "
            "differentiate NumPy code.\nPass jax.lax.stop_gradient(obj) if no gradient should "
            "flow, try xjax.traceable(f) in its place, or give it a derivative with jax.custom_vjp."
        )

    is_traced = traced or shipped is not None
    arrays = call(traced, shipped) if is_traced else jax.tree.map(to_device, on_host({}, None))
    return expected.build(arrays)
