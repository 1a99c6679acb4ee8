"""Linear algebra on many small matrices at once. The last axis of each array runs over those.

LAPACK would be called once for each matrix, which takes longer than its arithmetic.
"""

import jax
import jax.numpy as jnp
from jax import lax


def norm(vectors: jax.Array) -> jax.Array:
    """The length along the last axis but one."""
    return jnp.sqrt((vectors**2).sum(-2))


def ratio(top: jax.Array | float, bottom: jax.Array) -> jax.Array:
    """A quotient that is 0, and has no slope, where the divisor is 0."""
    return jnp.where(bottom == 0, 0, top / jnp.where(bottom == 0, 1, bottom))


def identity(like: jax.Array) -> jax.Array:
    """The identity matrix, for as many parameters and series as `like` has."""
    unit = jnp.eye(len(like), dtype=like.dtype)[..., None]
    return jnp.broadcast_to(unit, (len(like), len(like), like.shape[-1]))


def diagonal(matrix: jax.Array) -> jax.Array:
    """The cells whose two positions agree."""
    return jnp.stack([matrix[i, i] for i in range(len(matrix))])


def times(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    """A matrix, given by its rows, times a vector."""
    return (matrix * vector).sum(-2)


def triangle(columns: jax.Array, count: int) -> jax.Array:
    """The first `count` rows of R, where the matrix with these columns is QR.

    This is modified Gram-Schmidt, which is as accurate for least squares as Householder's method
    if the right-hand side is the last column. A column that the earlier ones span gets a row of 0.
    """
    left, rows = columns, list[jax.Array]()
    for k in range(count):
        products = (left * left[0]).sum(1)
        spanned = sum(row[k] ** 2 for row in rows)
        is_new = ~(products[0] <= (16 * jnp.finfo(columns.dtype).eps) ** 2 * spanned)
        inverse = jnp.where(is_new, lax.rsqrt(jnp.where(is_new, products[0], 1)), 0)
        row = products * inverse
        left = left[1:] - left[0] * (row[1:] * inverse)[:, None]
        rows.append(jnp.pad(row, ((k, 0), (0, 0))))
    return jnp.stack(rows)


def solved(upper: jax.Array, right: jax.Array, *, transposed: bool = False) -> jax.Array:
    """The x for which `upper @ x`, or `upper.T @ x`, is `right`. A row of 0 gives it a 0."""
    found, inverses = dict[int, jax.Array](), ratio(1.0, diagonal(upper))
    for i in range(len(upper)) if transposed else reversed(range(len(upper))):
        known = sum((upper[j, i] if transposed else upper[i, j]) * x for j, x in found.items())
        found[i] = (right[i] - known) * inverses[i]
    return jnp.stack([found[i] for i in range(len(upper))])
