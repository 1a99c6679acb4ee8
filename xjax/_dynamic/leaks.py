"""Finding dynamic values in the static parts of a result: its attrs, its names and its keys.

Those go into a treedef as they are, where no later call, and no other slice, could renew them.
"""

from collections.abc import Iterator, Mapping

import jax

from xjax._base.types import PyTree
from xjax._boundary.objects import is_xarray, take_objects
from xjax._dynamic.nodes import Node
from xjax._dynamic.operations import node_of
from xjax._jax.arrays import Dynamic
from xjax._xarray.parts import attrs_of, data_of, disassemble


def _nodes_in(value: object) -> Iterator[Node]:
    if isinstance(value, Dynamic) and (node := node_of(value)):
        yield node
    elif isinstance(value, Mapping):
        yield from _nodes_in(list(value.items()))
    elif isinstance(value, list | tuple | set | frozenset):
        for item in value:
            yield from _nodes_in(item)
    elif is_xarray(value):
        for parts in map(disassemble, take_objects(value)[0]):
            yield from _nodes_in(list(map(data_of, parts.variables.values())))


def _in_structure(treedef: jax.tree_util.PyTreeDef) -> Iterator[Node]:
    yield from _nodes_in(treedef.node_data())
    for child in treedef.children():
        yield from _in_structure(child)


def in_static_parts(tree: PyTree) -> Iterator[Node]:
    """The nodes of the dynamic values in the attrs, the names and the keys of `tree`."""
    items, skeleton = take_objects(tree)
    yield from _in_structure(skeleton.treedef)
    for parts in map(disassemble, filter(is_xarray, items)):
        own = [(name, x.dims, attrs_of(x)) for name, x in parts.variables.items()]
        yield from _nodes_in([parts.name, parts.attrs, own])
