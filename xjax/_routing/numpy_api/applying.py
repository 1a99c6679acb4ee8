"""NumPy's functions that call a function of the user's."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from xjax._base.errors import CONCRETIZATION_ERRORS, dynamic_size
from xjax._base.types import Values
from xjax._jax.arrays import to_host
from xjax._jax.internals import (
    CALLS,
    CELLWISE_OPTIONS,
    JAXPRS,
    extend,
    require,
)
from xjax._jax.tracing import is_tracer
from xjax._kernels.floats import cast, is_inexact, no_gradient_where
from xjax._kernels.framework.modes import users_rules
from xjax._routing.numpy_api.operands import ArrayFunction


def _apply_along_axis(
    func1d: ArrayFunction, axis: int, arr: jax.Array, *args: object, **kwargs: object
) -> jax.Array:
    *outer, length = jnp.moveaxis(arr, axis, -1).shape
    if 0 in outer:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    rows = jnp.moveaxis(arr, axis, -1).reshape(math.prod(outer), length)

    @users_rules()
    def of_row(row: jax.Array) -> jax.Array:
        return jnp.asarray(func1d(row, *args, **kwargs))

    try:
        results = jax.vmap(of_row)(rows)
    except CONCRETIZATION_ERRORS:
        if is_tracer(rows):
            raise
        each = list(map(of_row, rows))  # it needs the values, and they are at hand
        results = jnp.stack(each).astype(each[0].dtype)
    # The axes of one result take the place of the axis that it came from.
    own, at = results.ndim - 1, axis % arr.ndim
    results = results.reshape(*outer, *results.shape[1:])
    return jnp.moveaxis(results, range(-own, 0), range(at, at + own))


def _mixes_cells(program: extend.Jaxpr) -> bool:
    require("numpy.piecewise", JAXPRS)
    for step in program.eqns:
        if step.primitive.name in CALLS:
            inner = (getattr(x, "jaxpr", x) for x in step.params.values() if hasattr(x, "eqns"))
            if any(map(_mixes_cells, inner)):
                return True
        elif step.primitive.name == "iota" or (
            any(x.aval.shape for x in step.invars) and step.params.keys() - CELLWISE_OPTIONS  # type: ignore[attr-defined]
        ):
            return True
    return False


def _with_piece(
    result: jax.Array, x: jax.Array, mask: Values, piece: Callable[[jax.Array], ArrayLike]
) -> jax.Array:
    """`result` after `result[mask] = piece(x[mask])`, where all three have one axis."""
    if not is_tracer(mask):
        (cells,) = np.nonzero(to_host(mask))
        if not cells.size:
            return result
        return result.at[cells].set(cast(jnp.asarray(piece(x[cells])), result.dtype))
    # The function gets all the cells, which comes to the same if it treats each on its own.
    if _mixes_cells(jax.make_jaxpr(piece)(x).jaxpr):
        raise dynamic_size(
            "numpy.piecewise with a function that reads other cells",
            "Keep the shape and mask instead, as in np.where(mask, x - x.mean(where=mask), 0).",
        )
    cells = no_gradient_where(~mask, x) if is_inexact(x) else x
    return jnp.where(mask, cast(jnp.asarray(piece(cells)), result.dtype), result)


def _piecewise(
    x: Values,
    condlist: Values | Sequence[Values],
    funclist: Sequence[ArrayFunction | ArrayLike],
    *args: object,
    **kw: object,
) -> jax.Array:
    is_static = not any(map(is_tracer, jax.tree.leaves(condlist)))
    masks = np.asarray(jax.device_get(condlist), bool) if is_static else jnp.asarray(condlist, bool)
    if not masks.ndim or (masks.ndim == 1 and x.ndim):
        masks = masks[None]
    if len(funclist) not in (len(masks), len(masks) + 1):
        raise ValueError(
            f"with {len(masks)} condition(s), either {len(masks)} or {len(masks) + 1} functions "
            "are expected"
        )
    cells = jnp.ravel(x)
    result = jnp.zeros_like(cells)
    for mask, piece in zip([*masks, ~masks.any(0)], funclist, strict=False):

        @users_rules()
        def values(cells: jax.Array, piece: ArrayFunction | ArrayLike = piece) -> ArrayLike:
            return piece(cells, *args, **kw) if callable(piece) else piece

        # As in indexing, a mask with fewer axes picks whole rows.
        spread = mask.ravel().repeat(math.prod(x.shape[mask.ndim :]))
        result = _with_piece(result, cells, spread, values)
    return result.reshape(x.shape)


def _apply_over_axes(func: ArrayFunction, a: jax.Array, axes: int | Sequence[int]) -> jax.Array:
    positions = [axis % a.ndim for axis in np.atleast_1d(axes).tolist()]
    return jnp.apply_over_axes(users_rules()(func), a, positions)


APPLYING: dict[object, Callable] = {
    np.apply_along_axis: _apply_along_axis,
    np.apply_over_axes: _apply_over_axes,
    np.piecewise: _piecewise,
}
