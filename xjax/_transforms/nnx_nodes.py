"""Getting Flax NNX's objects across a JAX transform, with the changes made to them inside.

JAX would copy such an object as a pytree, and the caller would never see the copy's updates. So
each is split into its structure and its state, and the new state is written back afterwards.
A transform that does not do that refuses a function whose updates it would drop.
"""

import dataclasses
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from types import ModuleType

import jax

from xjax._base.errors import XjaxError, import_extra
from xjax._base.types import PyTree, T
from xjax._boundary.objects import is_xarray


def flax_nnx() -> ModuleType:
    """The module `flax.nnx`."""
    return import_extra("flax.nnx", extra="nnx", package="flax")


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass
class Split:
    """One of NNX's objects, as a pytree of arrays."""

    graphdef: Hashable
    state: PyTree

    def tree_flatten(self) -> tuple[tuple[PyTree], Hashable]:
        return (self.state,), self.graphdef

    @classmethod
    def tree_unflatten(cls, graphdef: Hashable, children: tuple[PyTree]) -> "Split":
        return cls(graphdef, *children)


def is_node(value: object) -> bool:
    """Whether `value` is a module, an optimiser, a variable or another of NNX's objects."""
    nnx = flax_nnx()
    return isinstance(value, nnx.Pytree | nnx.Variable)


def _mapped(
    change: Callable[[PyTree], PyTree], tree: PyTree, wanted: Callable[[object], bool]
) -> PyTree:
    items, treedef = jax.tree.flatten(tree, is_leaf=lambda x: is_xarray(x) or wanted(x))
    return jax.tree.unflatten(treedef, [change(x) if wanted(x) else x for x in items])


def nodes_in(tree: PyTree) -> list[PyTree]:
    """NNX's objects in a tree."""
    found: list[PyTree] = []
    _mapped(found.append, tree, is_node)
    return found


def variables_in(tree: PyTree) -> list[PyTree]:
    """NNX's variables in a tree, but not in its split objects."""
    variable = flax_nnx().Variable
    items = jax.tree.leaves(tree, lambda x: is_xarray(x) or _is_split(x) or isinstance(x, variable))
    return [item for item in items if isinstance(item, variable)]


def split_nodes(tree: PyTree, tag: Hashable = None) -> PyTree:
    """`tree` with each of NNX's objects split. What two of them share is in the first."""
    with flax_nnx().split_context(tag) as context:
        return _mapped(lambda node: Split(*context.split(node)), tree, is_node)


def merge_nodes(tree: PyTree, tag: Hashable = None, is_inside: bool | None = None) -> PyTree:
    """`tree` with its split objects made whole.

    The objects are new, unless this is the outer merge of the update context `tag`. Then they are
    those that its outer split was given, updated.
    """
    with flax_nnx().merge_context(tag, is_inside) as context:
        return _mapped(
            lambda x: context.merge(x.graphdef, _with_bare_refs(x.state)), tree, _is_split
        )


def _with_bare_refs(state: PyTree) -> PyTree:
    """Flax copies the ref of a variable that it merges, so updates would go to the copy."""
    variable = flax_nnx().Variable

    def bare(each: PyTree) -> PyTree:
        refs = [x for x in jax.tree.leaves(each) if isinstance(x, getattr(jax, "Ref", ()))]
        return refs[0] if len(refs) == 1 else each

    return jax.tree.map(bare, state, is_leaf=lambda x: isinstance(x, variable) or is_xarray(x))


def _is_split(value: object) -> bool:
    return type(value) is Split


def with_nodes(tree: PyTree, nodes: Sequence[PyTree]) -> PyTree:
    """`tree` with `nodes` in place of NNX's objects, whole or split."""
    rest = iter(nodes)
    return _mapped(lambda _: next(rest), tree, lambda x: _is_split(x) or is_node(x))


def call_keeping_updates(
    transform: str, function: Callable[..., T], args: Sequence[PyTree], kwargs: Mapping[str, PyTree]
) -> T:
    """Call the function, and raise if it updates a variable of NNX's that it does not return."""
    if "flax.nnx" not in sys.modules:
        return function(*args, **kwargs)
    variables = variables_in((args, kwargs))
    before = jax.tree.leaves(variables)
    result = function(*args, **kwargs)
    updates = set(map(id, jax.tree.leaves(variables))).difference(map(id, before))
    if updates and updates.difference(map(id, jax.tree.leaves(result))):
        has_twin = transform in ("jit", "vmap", "scan")
        raise XjaxError(
            f"{getattr(function, '__name__', 'The function')} updates an NNX object in place, and "
            f"xjax.{transform} would drop the update.\n"
            + (
                f"Use xjax.nnx.{transform}, or return the object."
                if has_twin
                else "Return the object."
            )
        )
    return result
