"""Refusing a function whose changes to Flax NNX's objects a transform would drop.

A transform gives the function copies of its arguments. NNX's objects are updated in place, as when
dropout counts its draws, and the caller never sees what became of a copy unless it is returned.
"""

import sys
from collections.abc import Callable, Mapping, Sequence

import jax

from xjax._base.errors import XjaxError
from xjax._base.types import PyTree, T
from xjax._transforms.nnx_nodes import variables_in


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
