"""The series that are to be fitted, and their misfits."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from xjax._fitting.algebra import identity, times
from xjax._fitting.model import Model


@dataclasses.dataclass(frozen=True)
class Problem:
    """Its arrays have the series along their last axis. A point of no weight counts for nothing."""

    model: Model
    # For errors that are correlated: the matrix that makes them independent.
    whitening: jax.Array | None
    closed: Sequence[jax.Array]
    coords: jax.Array
    values: jax.Array
    weights: jax.Array
    start: jax.Array
    # The lower and the upper ones. Most fits have none, and compile sooner for that.
    bounds: tuple[jax.Array, jax.Array] | None

    @property
    def is_bounded(self) -> jax.Array | bool:
        """For each series, whether it has a bound. SciPy then uses another method."""
        if self.bounds is None:
            return False
        return (jnp.isfinite(self.bounds[0]) | jnp.isfinite(self.bounds[1])).any(0)

    def residuals(self, params: jax.Array) -> jax.Array:
        """The weighted misfit at each point."""
        misfit = (self.model(self.closed, self.coords, params) - self.values) * self.weights
        return misfit if self.whitening is None else self.whitening @ misfit

    def linearized(self, params: jax.Array) -> jax.Array:
        """The slopes of the residuals in each parameter, and after those the residuals."""
        residuals, linear = jax.linearize(self.residuals, params)
        slopes = jax.vmap(linear)(identity(params))
        # A finite value can have an infinite slope, as that of a root at 0.
        slopes = jnp.where(jnp.isfinite(slopes), slopes, 0)
        return jnp.concatenate([slopes, residuals[None]])

    def bound_ahead(self, gradient: jax.Array) -> jax.Array | float:
        """The bound that each parameter would meet, if it went downhill."""
        return jnp.inf if self.bounds is None else jnp.where(gradient < 0, *self.bounds[::-1])

    def short_of_bounds(self, params: jax.Array, trial: jax.Array) -> jax.Array:
        """A step from `params` to `trial`, in which each parameter stops just before its bound."""
        return jnp.clip(trial, *(params + 0.995 * (x - params) for x in self.bounds or ()))


_ARRAYS = [field.name for field in dataclasses.fields(Problem)[2:]]
jax.tree_util.register_dataclass(Problem, ["whitening", *_ARRAYS], ["model"])


def of_series(problem: Problem, positions: jax.Array) -> Problem:
    """The problem of some of the series."""
    arrays = {name: getattr(problem, name) for name in _ARRAYS}
    taken = jax.tree.map(lambda x: jnp.take(x, positions, -1, mode="clip"), arrays)
    return dataclasses.replace(problem, **taken)


def gradient_of(factor: jax.Array) -> jax.Array:
    """That of half the sum of squares, from the triangle of the linearized problem."""
    return times(factor[:, :-1].swapaxes(0, 1), factor[:, -1])
