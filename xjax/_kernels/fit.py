"""Least squares against a static design matrix."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xjax._kernels.floats import is_valid, widened


def least_squares(
    design: np.ndarray, values: jax.Array, rcond: float | None = None, skipna: bool = False
) -> tuple[jax.Array, jax.Array]:
    """The coefficients and the sum of squared residuals for each series along axis 0.

    The fit is made in an orthonormal basis found in float64, since powers of a coord are
    too alike for float32.
    """
    samples, terms = design.shape
    series = widened(values).reshape(samples, math.prod(values.shape[1:]))
    left, singular, right = np.linalg.svd(design, full_matrices=False)
    kept = singular > singular.max(initial=0) * (rcond or np.finfo(float).eps * samples)
    rank = int(kept.sum())
    basis = jnp.asarray(left[:, kept], series.real.dtype)
    to_coefficients = jnp.asarray(right[kept].T / singular[kept], series.real.dtype)

    valid = is_valid(series) if skipna else jnp.ones(series.shape, bool)
    known, count = jnp.where(valid, series, 0), valid.sum(0)

    def misfit(weights: jax.Array) -> jax.Array:
        return jnp.where(valid, known - jnp.einsum("nr,rs->ns", basis, weights), 0)

    if not rank:
        missing = jnp.full((terms, *values.shape[1:]), jnp.nan, series.dtype)
        return missing, missing[0].real

    def without_gaps() -> tuple[jax.Array, jax.Array]:
        weights = jnp.einsum("nr,ns->rs", basis, known)
        return weights, jnp.einsum("tr,rs->ts", to_coefficients, weights)

    def with_gaps() -> tuple[jax.Array, jax.Array]:
        gram = jnp.einsum(
            "ns,nij->sij", valid.astype(basis.dtype), basis[:, :, None] * basis[:, None]
        )
        scales, directions = jnp.linalg.eigh(gram)
        # A series with fewer samples than terms leaves the weakest directions free.
        free = jnp.arange(rank) < rank - count[:, None]
        inverse_scales = jnp.where(free, 0, 1 / jnp.where(free, 1, scales))
        inverse = jnp.einsum("sik,sk,sjk->sij", directions, inverse_scales, directions)
        weights = jnp.zeros((rank, known.shape[1]), known.dtype)
        for _ in range(2):  # the second pass wins back the digits that normal equations lose
            weights += jnp.einsum(
                "sij,js->is", inverse, jnp.einsum("nr,ns->rs", basis, misfit(weights))
            )
        coefficients = jnp.einsum("tr,rs->ts", to_coefficients, weights)
        # Of all the exact fits, NumPy gives the one with the smallest coefficients.
        slack = jnp.einsum("tr,srk->stk", to_coefficients, directions * free[:, None])
        excess = jnp.einsum("stk,sku,us->ts", slack, jnp.linalg.pinv(slack), coefficients)
        return weights, jnp.where(count > 0, coefficients - excess, jnp.nan)

    weights, coefficients = (
        lax.cond(valid.all(), without_gaps, with_gaps) if skipna else without_gaps()
    )
    residuals = (abs(misfit(weights)) ** 2).sum(0)
    residuals = jnp.where((count > terms) & (rank == terms), residuals, jnp.nan)
    return coefficients.reshape(terms, *values.shape[1:]), residuals.reshape(values.shape[1:])
