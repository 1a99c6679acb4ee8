"""Finding positions on a 1-D grid. Static work stays on the host, in float64."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np


class Bracket(NamedTuple):
    """The grid points on either side of each target."""

    low: Any
    high: Any
    # How far the target lies from `low` to `high`. Outside the grid it leaves [0, 1].
    weight: Any
    below: Any
    above: Any


def bracket(grid: Any, targets: Any, side: str) -> Bracket:
    """Bracket `targets` on an ascending grid. `side` decides for a target on a grid point."""
    xp: Any = np if isinstance(grid, np.ndarray) and isinstance(targets, np.ndarray) else jnp
    grid, targets = xp.asarray(grid, float), xp.asarray(targets, float)
    high = xp.minimum(xp.maximum(xp.searchsorted(grid, targets, side=side), 1), len(grid) - 1)
    low = xp.maximum(high - 1, 0)
    span = grid[high] - grid[low]
    weight = (targets - grid[low]) / xp.where(span == 0, 1, span)
    return Bracket(low, high, weight, targets < grid[0], targets > grid[-1])


def look_up(labels: np.ndarray, wanted: Any, method: str | None, tolerance: Any = None) -> Any:
    """The position in `labels` of each of `wanted`, as pandas' `get_indexer` finds it.

    A label that is not found gets `len(labels)`, which is out of range.
    """
    size, order = len(labels), np.argsort(labels, kind="stable")
    dtype = jnp.result_type(labels.dtype.type(0).item(), wanted)
    ordered = jnp.asarray(labels[order], jnp.promote_types(dtype, jnp.int32))
    under = jnp.searchsorted(ordered, wanted, side="right") - 1
    over = jnp.searchsorted(ordered, wanted, side="left")
    if method == "nearest":
        under, over = jnp.maximum(under, 0), jnp.minimum(over, size - 1)
        found = jnp.where(abs(wanted - ordered[under]) < abs(ordered[over] - wanted), under, over)
    else:
        # "Forward" follows the labels' own order.
        found = under if (method in ("pad", "ffill")) == (labels[0] <= labels[-1]) else over
    hit = (found >= 0) & (found < size) & (wanted == wanted)
    if method is None or tolerance is not None:
        hit &= abs(ordered[found] - wanted) <= (0 if method is None else jnp.asarray(tolerance))
    return jnp.where(hit, jnp.asarray(order)[found], size)
