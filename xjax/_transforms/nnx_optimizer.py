"""NNX's optimiser, for parameters that are xarray objects. Importing this imports Flax."""

from typing import TYPE_CHECKING

import jax

from xjax._base.types import PyTree
from xjax._boundary.match import Template
from xjax._transforms.nnx_nodes import flax_nnx

if TYPE_CHECKING:
    from flax import nnx
else:
    nnx = flax_nnx()


def _is_variable(node: object) -> bool:
    return isinstance(node, nnx.Variable)


def _values(tree: PyTree) -> PyTree:
    """`tree` with each variable's value in its place."""

    def value(node: PyTree) -> PyTree:
        return jax.tree.leaves(node, lambda x: x is not node)[0] if _is_variable(node) else node

    return jax.tree.map(value, tree, is_leaf=_is_variable)


class Optimizer(nnx.Optimizer):
    """As `nnx.Optimizer`, with the same arguments, for models whose parameters have labels.

    Its state has those labels too, so a checkpoint restores it by name.
    """

    __module__ = "xjax.nnx"

    def update(self, model: PyTree, grads: PyTree, /, **kwargs: PyTree) -> PyTree:
        """Update the model and the optimiser in place, and return the updates.

        `grads` is matched to the parameters by name. `kwargs` go to the Optax transformation.
        """
        import optax  # Flax needs it too

        mode = {"graph": self.graph} if hasattr(self, "graph") else {}  # from Flax 0.12
        params, slopes = (_values(nnx.state(x, self.wrt, **mode)) for x in (model, grads))
        slopes = Template(params, "grads", "the parameters").conformed(slopes)
        updates, state = self.tx.update(slopes, _values(self.opt_state), params, **_values(kwargs))
        nnx.update(model, optax.apply_updates(params, updates))
        # Flax 0.11 and 0.12 pass the new state through `nnx.state`, which takes objects apart.
        jax.tree.map(nnx.update, self.opt_state, state, is_leaf=_is_variable)
        self.step[...] += 1
        return updates
