"""What follows from a minimum: how it moves with the data, and its covariance."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from xjax._fitting.algebra import diagonal, identity, solved, times, triangle
from xjax._fitting.marquardt import Minimum
from xjax._fitting.problem import Problem


def _inverse(upper: jax.Array, right: jax.Array) -> jax.Array:
    """The X for which `upper @ X` is `right`."""
    return solved(upper[:, :, None], right)


def _solve(linear: Callable[[jax.Array], jax.Array], right: jax.Array) -> jax.Array:
    """Solve each series' own system, in steps that are linear in `right`, for JAX to transpose."""
    unit, count = identity(right), len(right)
    factor = triangle(jnp.concatenate([jax.vmap(linear)(unit), unit]), count)
    return times(_inverse(factor[:, :count], factor[:, count:]), right)


def _differentiable(problem: Problem, found: jax.Array) -> jax.Array:
    """`found`, with the derivative that the implicit function theorem gives it.

    A parameter that a bound holds moves with that bound. The others keep the gradient of the cost
    at 0. They are measured in units in which the Hessian is nearly the identity, since to form it
    in their own would square their condition number.
    """
    fixed = lax.stop_gradient(problem)
    columns = fixed.linearized(found)
    slopes, gradient = columns[:-1], times(columns[:-1], columns[-1])
    bound = problem.bound_ahead(gradient)
    is_held = abs(gradient) > abs(bound - found) * (slopes**2).sum(1)
    bound = jnp.where(is_held, bound, 0)
    centre = found + (bound - lax.stop_gradient(bound))
    factor = triangle(jnp.where(is_held[:, None], 0, slopes), len(found))
    units, is_free = _inverse(factor, identity(found)), diagonal(factor) != 0

    def cost(offsets: jax.Array) -> jax.Array:
        residuals = problem.residuals(centre + times(units, offsets))
        return (residuals**2).sum() / 2 + (jnp.where(is_free, 0, offsets) ** 2).sum() / 2

    root = lax.custom_root(jax.grad(cost), jnp.zeros_like(found), lambda _, start: start, _solve)
    return centre + jnp.where(is_free, times(jnp.nan_to_num(units), root), 0)


@jax.custom_jvp
def with_derivative(problem: Problem, found: Minimum) -> Minimum:
    """A minimum that was found with no derivative. Until one is asked for, this adds no steps."""
    return found


@with_derivative.defjvp
def _with_derivative_jvp(
    primals: tuple[Problem, Minimum], tangents: tuple[Problem, Minimum]
) -> tuple[Minimum, Minimum]:
    def anew(problem: Problem) -> Minimum:
        params = _differentiable(problem, lax.stop_gradient(primals[1].params))
        columns = problem.linearized(params)
        return Minimum(params, (columns[-1] ** 2).sum(0), triangle(columns, len(params)))

    return jax.jvp(anew, primals[:1], tangents[:1])


def covariance(found: Minimum, points: jax.Array, is_absolute: bool) -> jax.Array:
    """As SciPy's. It is infinite if the data cannot tell the parameters apart."""
    upper, spare = found.factor[:, :-1], points - len(found.params)
    root, is_known = _inverse(upper, identity(found.params)), (diagonal(upper) != 0).all(0)
    variance = 1 if is_absolute else found.cost / jnp.maximum(spare, 1)
    product = (root[:, None] * root).sum(2) * variance
    return jnp.where(is_known & ((spare > 0) | is_absolute), product, jnp.inf)
