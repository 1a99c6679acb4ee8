"""Ranks along an axis."""

import jax
import jax.numpy as jnp
from jax import lax

from xjax._kernels.floats import is_inexact


def rank(values: jax.Array, axis: int = -1) -> jax.Array:
    """Ranks from 1, with ties given their mean rank and NaN left as NaN."""
    rows = jnp.moveaxis(lax.stop_gradient(values), axis, -1)
    search = jnp.vectorize(
        lambda ordered, row: ordered.searchsorted(row) + ordered.searchsorted(row, side="right"),
        signature="(n),(n)->(n)",
    )
    ranks = (search(jnp.sort(rows, axis=-1), rows).astype(float) + 1) / 2
    if is_inexact(rows):
        ranks = jnp.where(jnp.isnan(rows), jnp.nan, ranks)
    return jnp.moveaxis(ranks, -1, axis)
