"""Fitting polynomials by least squares, in a basis that float32 can work in.

Powers of a coord are too alike for that. So a fit is made in orthogonal polynomials, and only its
result is turned into powers. If all series share their cells, the host finds that basis in float64.
A series with gaps gets one of its own, centred and scaled on the cells that it has.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xjax._base.types import Values
from xjax._kernels.floats import is_valid, widened
from xjax._kernels.framework.gradients import guarded, with_nan_gradient
from xjax._kernels.two_floats import TwoFloats


class Fit(NamedTuple):
    """The fits of some series, which are along the last axis of each field."""

    # From the highest power down.
    coefficients: jax.Array
    squared_residuals: jax.Array
    # That of the coefficients, for data of unit variance.
    covariance: jax.Array


class _Term(NamedTuple):
    """A polynomial for each series: its weighted values at the cells, and its coefficients."""

    values: jax.Array
    coefficients: jax.Array

    def less(self, other: "_Term", share: jax.Array) -> "_Term":
        return _Term(*(mine - share * theirs for mine, theirs in zip(self, other, strict=True)))


def _normalised(term: _Term, size: jax.Array, is_wanted: jax.Array | bool) -> _Term:
    """`term` over the root of `size`, or 0 for the series that do not want it."""
    is_wanted &= size > 0
    factor = jnp.where(is_wanted, lax.rsqrt(size), 0)
    return _Term(term.values * factor, term.coefficients * factor)


@jax.jit
@guarded
def fit_each(
    x: TwoFloats, weights: jax.Array, series: jax.Array, rank: jax.Array | int, scales: jax.Array
) -> Fit:
    """Fit each column of `series`, which has been multiplied by `weights` as the powers would be.

    A weight of 0 leaves a cell out. There is a term for each of `scales`. Past `rank` of them the
    cells do not settle the fit, and it is the one whose coefficients times `scales` are smallest.
    """
    x, is_used = x.map(lambda each: each[:, None]), weights != 0
    ends = (f(x.coarse + jnp.where(is_used, 0, jnp.nan), 0) for f in (jnp.nanmin, jnp.nanmax))
    centre = lax.stop_gradient(jnp.nan_to_num(sum(ends) / 2))
    offsets = jnp.where(is_used, x.minus(TwoFloats.of(centre)), 0)
    span = lax.stop_gradient(abs(offsets).max(0))
    span = jnp.where(span > 0, span, jnp.where(centre != 0, abs(centre), 1))

    one = jnp.zeros((len(scales), series.shape[1]), weights.dtype).at[-1].set(1)
    term, basis, free = _Term(weights, one), list[_Term](), list[jax.Array]()
    # What is left to fit, beside minus the coefficients of what has been fitted.
    rest = _Term(series, jnp.zeros_like(one, series.dtype))
    for degree in range(len(scales)):
        for earlier in basis * 2:  # the second pass takes out what rounding has left
            term = term.less(earlier, (term.values * earlier.values).sum(0))
        basis.append(_normalised(term, (term.values**2).sum(0), degree < rank))
        rest = rest.less(basis[-1], (rest.values * basis[-1].values).sum(0))
        # Past the rank, a polynomial is 0 at each cell, so any multiple of it could be added.
        direction = jnp.where(degree < rank, 0, term.coefficients * scales[:, None])
        direction /= lax.stop_gradient(jnp.where(degree < rank, 1, abs(direction).max(0)))
        for other in free:
            direction -= other * (other * direction).sum(0)
        free.append(direction * lax.rsqrt(jnp.where(degree < rank, 1, (direction**2).sum(0))))
        raised = jnp.roll(term.coefficients, -1, 0) - centre * term.coefficients
        term = _Term(term.values * (offsets / span), raised / span)

    scaled = -rest.coefficients * scales[:, None]
    for direction in free:
        scaled -= direction * (direction * scaled).sum(0)
    covariance = functools.reduce(
        jnp.add, (each.coefficients[:, None] * each.coefficients for each in basis)
    )
    return Fit(scaled / scales[:, None], (abs(rest.values) ** 2).sum(0), covariance)


class _Basis(NamedTuple):
    """For series with no gaps: orthonormal columns, and what turns their shares into powers."""

    columns: jax.Array
    to_coefficients: jax.Array


class _Cells(NamedTuple):
    """For series with gaps: what `fit_each` needs, and for each cell which distinct x it has."""

    x: TwoFloats
    weights: jax.Array
    scales: jax.Array
    codes: np.ndarray | None

    @classmethod
    def of(cls, design: np.ndarray, dtype: np.dtype) -> "_Cells":
        # Each column is the weights times a power of x, over a scale.
        terms, weights = design.shape[1], design[:, -1]
        x = design[:, -min(terms, 2)] / np.where(weights == 0, 1, weights)
        powers = weights[:, None] * np.vander(x, terms)
        scales = (powers * powers).sum(0) / (powers * design).sum(0)
        labels, codes = np.unique(x, return_inverse=True)
        repeats = codes if len(labels) < len(x) else None
        return cls(
            TwoFloats.of(x), jnp.asarray(weights, dtype), jnp.asarray(scales, dtype), repeats
        )


def _without_gaps(basis: _Basis, series: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The coefficients and the residuals."""
    terms, rank = basis.to_coefficients.shape
    shares = basis.columns.T @ series
    residuals = (abs(series - basis.columns @ shares) ** 2).sum(0)
    return basis.to_coefficients @ shares, jnp.where(
        rank == terms < len(series), residuals, jnp.nan
    )


def _with_gaps(basis: _Basis, cells: _Cells, series: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The same, for series with NaN."""
    (terms, rank), (x, weights, scales, codes) = basis.to_coefficients.shape, cells
    distinct = is_used = is_valid(series) & (weights != 0)[:, None]
    if codes is not None:
        distinct = jax.ops.segment_sum(is_used.astype(int), codes, len(codes)) > 0
    ranks = jnp.minimum(distinct.sum(0), rank)
    cell_weights = jnp.where(is_used, weights[:, None], 0)
    fit = fit_each(x, cell_weights, jnp.where(is_used, series, 0), ranks, scales)
    count = is_valid(series).sum(0)
    coefficients = jnp.where(count > 0, fit.coefficients * scales[:, None], jnp.nan)
    if rank < terms:  # the host's cut-off is NumPy's own, so it serves wherever it can
        is_whole = is_valid(series).all(0)
        coefficients = jnp.where(is_whole, _without_gaps(basis, series)[0], coefficients)
    residuals = jnp.where((count > terms) & (ranks == terms), fit.squared_residuals, jnp.nan)
    return coefficients.astype(series.dtype), residuals.astype(weights.dtype)


@jax.jit  # so that new labels give the same branches, and an eager call compiles nothing for them
def _skipping_gaps(basis: _Basis, cells: _Cells, series: jax.Array) -> tuple[jax.Array, jax.Array]:
    return lax.cond(
        is_valid(series).all(),
        lambda: _without_gaps(basis, series),
        lambda: _with_gaps(basis, cells, series),
    )


def cut_off(rcond: float | None, size: int) -> float:
    """The share of the greatest singular value below which `numpy.linalg.lstsq` drops one."""
    eps = float(np.finfo(np.float64).eps)
    return eps * size if rcond is None else rcond if 0 < rcond < 1 else eps


@guarded
def least_squares(
    design: np.ndarray, values: Values, rcond: float | None = None, skipna: bool = False
) -> tuple[jax.Array, jax.Array]:
    """The coefficients and the sum of squared residuals for each series along axis 0.

    With `skipna`, `design` must be the matrix of powers that `polyfit` makes.
    """
    samples, terms = design.shape
    series = widened(jnp.asarray(values)).reshape(samples, math.prod(values.shape[1:]))
    left, singular, right = np.linalg.svd(design, full_matrices=False)
    kept = singular > singular.max(initial=0) * cut_off(rcond, samples)
    rank = int(kept.sum())
    if not rank:
        missing = jnp.full((terms, *values.shape[1:]), jnp.nan, series.dtype)
        return missing, missing[0].real

    dtype = series.real.dtype
    basis = _Basis(
        jnp.asarray(left[:, kept], dtype), jnp.asarray(right[kept].T / singular[kept], dtype)
    )
    coefficients, residuals = (
        _skipping_gaps(basis, _Cells.of(design, dtype), series)
        if skipna
        else _without_gaps(basis, series)
    )
    coefficients = with_nan_gradient(coefficients, series)
    return coefficients.reshape(terms, *values.shape[1:]), residuals.reshape(values.shape[1:])
