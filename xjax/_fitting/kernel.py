"""A fit as a kernel, so that it runs in float64. So does its gradient, on a CPU in tiles."""

import dataclasses
import enum
import functools
import operator

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xjax._fitting.marquardt import Tolerances, minimum
from xjax._fitting.model import Model
from xjax._fitting.problem import Problem
from xjax._fitting.solution import covariance, with_derivative
from xjax._kernels.framework.kernel import Arrays, Axes, Kernel, Shapes, resized

# How many cells of the data a CPU works on in one turn.
LANE_CELLS = 2**13


class Outcome(enum.IntEnum):
    """How the fit of a series has ended."""

    FITTED = 0
    EMPTY = 1
    NOT_FINITE = 2
    TOO_FEW_POINTS = 3
    OUT_OF_BOUNDS = 4
    NEEDS_ALL_POINTS = 5
    NOT_CONVERGED = 6


def _minds_gaps(problem: Problem, coords: jax.Array, params: jax.Array) -> jax.Array:
    """Whether the function can tell a gap that is filled with the first point from one left out.

    `t - t[0]` cannot, but `t - t.mean()` and a running sum can. This tries it on two gaps.
    """
    size = len(problem.values)
    kept = np.r_[0, 2 : size - 1]
    if not problem.model.takes(fewer := coords[:, kept]):
        return jnp.array(size > 2)
    filled = jnp.where(np.isin(np.arange(size), kept)[:, None], coords, coords[:, :1])
    one, other = (problem.model(problem.closed, x, params) for x in (fewer, filled))
    return (abs(one - other[kept]) > 1e-9 * abs(one)).any(0)


@dataclasses.dataclass(frozen=True)
class CurveFit(Kernel):
    """Fits a model to each series, and gives its parameters, their covariance and an `Outcome`.

    The operands are the values, their errors, the coords end to end as two floats, the first guess,
    the lower and the upper bounds, and the arrays that the model closes over.
    """

    needs_scratch, fewest_series, needs_64_bits = False, 2048, True
    model: Model
    dtype: np.dtype
    skips_gaps: bool
    has_bounds: bool
    limits: Tolerances
    has_absolute_errors: bool
    # The float64 bytes of `Problem.whitening`, or none.
    whitening: bytes

    def results(self, operands: Shapes, axes: Axes) -> Shapes:
        like, count = (
            jax.ShapeDtypeStruct(operands[0].shape, self.dtype),
            operands[4].shape[axes[0]],
        )
        return [resized(like, axes, size) for size in (count, count**2, 1)]

    def portable(self, arrays: Arrays, axes: Axes) -> Arrays:
        return self._along(arrays, axes[0], arrays[0].size)

    def on_cpu(self, arrays: Arrays, axes: Axes) -> Arrays:
        return self._along(arrays, axes[0], max(LANE_CELLS // arrays[0].shape[axes[0]], 8))

    def _along(self, arrays: Arrays, axis: int, lanes: int) -> Arrays:
        moved = [jnp.moveaxis(each, axis, 0) for each in arrays]
        results = self._fitted([each.reshape(len(each), -1) for each in moved], lanes)
        return [jnp.moveaxis(x.reshape(len(x), *moved[0].shape[1:]), 0, axis) for x in results]

    def _fitted(self, arrays: Arrays, lanes: int) -> Arrays:
        values, errors, coarse, fine, start, lower, upper = (x.astype(float) for x in arrays[:7])
        size, count = len(values), len(start)
        coords = (coarse + fine).reshape(-1, *values.shape)
        is_valid = ~(jnp.isnan(values) | jnp.isnan(coords).all(0)) | (not self.skips_gaps)
        points, first = is_valid.sum(0), is_valid.argmax(0)[None, None]

        # xarray gives the function only the valid points. Here each gap is a copy of the first.
        stand_in = jnp.take_along_axis(coords, first, 1, mode="clip")
        filled, values = jnp.where(is_valid, coords, stand_in), jnp.where(is_valid, values, 0)
        weights = jnp.where(is_valid, 1 / jnp.where(is_valid, errors, 1), 0)
        matrix = np.frombuffer(self.whitening)
        whitening = jnp.asarray(matrix.reshape(size, size)) if matrix.size else None
        data = (
            arrays[7:],
            filled,
            values,
            weights,
            start,
            (lower, upper) if self.has_bounds else None,
        )
        fixed = lax.stop_gradient(problem := Problem(self.model, whitening, *data))

        faults = {
            Outcome.EMPTY: points == 0,
            Outcome.NOT_FINITE: ~(jnp.isfinite(values) & jnp.isfinite(filled)).all((0, 1)),
            Outcome.TOO_FEW_POINTS: jnp.where(fixed.is_bounded, False, points < count),
        }
        if self.has_bounds:
            is_outside = (lower >= upper) | (start < lower) | (start > upper)
            faults[Outcome.OUT_OF_BOUNDS] = is_outside.any(0)
        found = minimum(fixed, ~functools.reduce(operator.or_, faults.values()), self.limits, lanes)
        known = lax.stop_gradient(jnp.where(jnp.isnan(coords), stand_in, coords))
        minds_gaps = _minds_gaps(fixed, known, found.params) | bool(matrix.size)
        faults[Outcome.NEEDS_ALL_POINTS] = minds_gaps & (points < size)
        faults[Outcome.NOT_CONVERGED] = jnp.isnan(found.cost)
        outcome = jnp.zeros_like(points)
        for fault, is_met in reversed(faults.items()):
            outcome = jnp.where(is_met, fault, outcome)

        found = with_derivative(problem, found)
        spread = covariance(found, points, self.has_absolute_errors).reshape(count**2, -1)
        marks = jnp.where(outcome == Outcome.FITTED, 1.0, jnp.nan)
        return [found.params * marks, spread * marks, outcome[None]]
