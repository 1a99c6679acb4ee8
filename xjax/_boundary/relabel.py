"""Naming the leading axes that another library has added to the leaves."""

from collections.abc import Hashable, Iterable, Mapping

import numpy as np
import xarray as xr
from jax.typing import ArrayLike

from xjax._base.errors import XjaxError
from xjax._base.types import Labelled, T, as_names
from xjax._boundary.objects import map_objects
from xjax._boundary.placeholder import Placeholder
from xjax._boundary.variables import is_leaf_variable, raw_leaf
from xjax._xarray.parts import assemble_like, data_of, disassemble, labelled_like


def relabel(
    tree: T, dims: Hashable | Iterable[Hashable] | Mapping[Hashable, ArrayLike | None]
) -> T:
    """Name the leading axes that another library has added to the arrays of xarray objects.

    Args:
        tree: Any pytree, such as the samples of an MCMC run or the states that a solver has saved.
            Its plain arrays stay as they are.
        dims: The names of the new axes, outermost first. A mapping also gives their labels, or
            None for a dim that has none.

    Returns:
        The tree, with objects that can be computed on again.

    Examples:
        >>> import jax
        >>> field = xr.DataArray([1.0, 2.0], dims="x")
        >>> saved = jax.vmap(lambda t: field * t)(np.array([0.0, 1.0, 2.0]))
        >>> float(relabel(saved, {"time": [0, 6, 12]}).sel(time=12).sum())
        6.0
    """
    names = as_names(dims)
    coords = {k: v for k, v in dims.items() if v is not None} if isinstance(dims, Mapping) else {}

    def one(obj: Labelled) -> Labelled:
        parts, variables = disassemble(obj), {}
        is_leaf = {
            name: isinstance(data_of(variable), Placeholder) or is_leaf_variable(parts, name)
            for name, variable in parts.variables.items()
        }
        if len(set(names)) < len(names) or not set(names).isdisjoint((*obj.dims, *parts.variables)):
            raise XjaxError(
                f"relabel: the new dims {names} must differ from each other, and from the "
                f"dims {tuple(obj.dims)} and the variables that are there."
            )
        sizes = {
            d: n for k, v in parts.variables.items() if not is_leaf[k] for d, n in v.sizes.items()
        }
        sizes |= {name: np.shape(labels)[0] for name, labels in coords.items() if np.ndim(labels)}
        for name, variable in parts.variables.items():
            if not is_leaf[name]:
                variables[name] = variable.copy(deep=False)
                continue
            leaf, all_dims = raw_leaf(variable), (*names, *variable.dims)
            own = list(zip(all_dims, np.shape(leaf), strict=False))
            if np.ndim(leaf) != len(all_dims) or any(sizes.setdefault(d, n) != n for d, n in own):
                raise XjaxError(
                    f"relabel: {parts.title(name)} has the shape {np.shape(leaf)}, which does not "
                    f"fit the dims {all_dims} with the sizes {sizes}.\nGive one name, and as many "
                    "labels as it has cells, for each axis that was added."
                )
            variables[name] = labelled_like(variable, all_dims, leaf)
        result = assemble_like(obj, parts._replace(variables=variables, dim_order=()))
        if isinstance(result, xr.Variable):
            return result
        labelled = {
            k: (k, getattr(v, "data", v) if hasattr(v, "dims") else v, getattr(v, "attrs", None))
            for k, v in coords.items()
            if k in result.dims
        }
        return result.assign_coords(labelled)

    return map_objects(one, tree)
