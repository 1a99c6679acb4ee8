"""Levenberg-Marquardt, on many series side by side.

It is the trust-region form of Moré (1978), which SciPy runs too, so from the same first guess the
two usually reach the same minimum. A bound damps the steps towards it, as in Coleman and Li (1996),
so the function is not called on the bound itself.

A fixed number of lanes each work on one series, and a lane that is done takes the next. So a series
that never converges holds up only its own lane, and the memory that is used does not grow.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from xjax._fitting.algebra import norm, ratio, times, triangle
from xjax._fitting.problem import Problem, gradient_of, of_series
from xjax._fitting.steps import step_within


class Tolerances(NamedTuple):
    """SciPy's options of these names. `maxfev` is 0 for its default."""

    ftol: float = 1e-8
    xtol: float = 1e-8
    gtol: float = 0.0
    maxfev: int = 0


class _Search(NamedTuple):
    """How far the search has come in each lane."""

    params: jax.Array  # the best so far
    cost: jax.Array  # their sum of squares
    factor: jax.Array  # the triangle of the problem, linearized there
    scale: jax.Array  # the parameters' units, in which the trust region is a ball
    radius: jax.Array
    trial: jax.Array  # the parameters to try next
    damping: jax.Array  # what has kept the step to them in the trust region
    is_last: jax.Array  # whether that step is too small to need another
    calls: jax.Array  # of the function, as SciPy would count them


def _fresh(problem: Problem) -> _Search:
    start = problem.start
    if problem.bounds is not None:
        lower, upper = problem.bounds
        margin = 1e-10 * jnp.minimum(jnp.maximum(abs(start), 1), upper - lower)
        start += jnp.where(start == lower, margin, 0) - jnp.where(start == upper, margin, 0)
    zeros = jnp.zeros_like(start[0])
    factor = jnp.zeros((len(start), len(start) + 1, len(zeros)), start.dtype)
    scale = jnp.zeros_like(start)
    return _Search(start, zeros + jnp.inf, factor, scale, zeros, start, zeros, zeros > 0, zeros)


class _Verdict(NamedTuple):
    """What a trial has shown."""

    is_better: jax.Array
    # At a kink, or where the minimum lies at infinity, there is a slope but no way down.
    is_stuck: jax.Array
    radius: jax.Array
    damping: jax.Array


def _verdict(last: _Search, cost: jax.Array, ftol: float) -> _Verdict:
    change = last.trial - last.params
    moved = times(last.factor[:, :-1], change)
    slope = (moved * last.factor[:, -1]).sum(0)
    promised, is_wild = -2 * slope - (moved**2).sum(0), ~(cost < 100 * last.cost)
    gained = jnp.where(is_wild, -last.cost, last.cost - cost)
    kept = jnp.where(promised > 0, gained / promised, 0)
    is_stuck = (jnp.maximum(abs(gained), abs(promised)) <= ftol * last.cost) & (kept < 0.75)

    # After a rise, the minimum of a parabola along the step says how far to shrink.
    shrink = jnp.where(gained >= 0, 0.5, jnp.clip(slope / (2 * slope + gained), 0.1, 0.5))
    shrink, length = jnp.where(is_wild, 0.1, shrink), norm(last.scale * change)
    is_poor, is_good = ~(kept > 0.25), (last.damping == 0) | (kept >= 0.75)
    radius = jnp.where(is_good, 2 * length, last.radius)
    radius = jnp.where(is_poor, shrink * jnp.minimum(last.radius, 10 * length), radius)
    damping = last.damping / jnp.where(is_poor, shrink, jnp.where(is_good, 2, 1))
    return _Verdict(kept >= 1e-4, is_stuck, radius, damping)


def _advance(
    problem: Problem, last: _Search, is_live: jax.Array, limits: Tolerances
) -> tuple[_Search, jax.Array, jax.Array]:
    """Judge the trial and choose the next. Also whether the search has converged, or has failed."""
    count, eps = len(last.params), float(jnp.finfo(last.params.dtype).eps)
    ftol, is_first, is_bounded = max(limits.ftol, eps), last.calls == 0, problem.is_bounded
    columns = problem.linearized(last.trial)
    tried = (columns[-1] ** 2).sum(0)
    verdict = _verdict(last, tried, ftol)
    is_better = verdict.is_better | is_first
    new, old = (last.trial, tried, triangle(columns, count)), last[:3]
    params, cost, factor = (jnp.where(is_better, *pair) for pair in zip(new, old, strict=True))

    # How much the residuals move with each parameter. One that does next to nothing, as in the
    # tail of a bell, would get huge steps, so its effect has a floor.
    effects, misfit = functools.reduce(jnp.hypot, factor[:, :-1]), jnp.sqrt(cost)
    floored = jnp.maximum(effects, 1e-8 * misfit / jnp.maximum(abs(params), 1))
    gradient = gradient_of(factor)
    # The units are SciPy's, which differ between its two methods.
    first_scale = jnp.where(effects < floored, jnp.maximum(floored, 1), effects)
    scale = jnp.where(is_first, first_scale, jnp.maximum(last.scale, effects))
    pull = (eps * floored) ** 2
    if problem.bounds is not None:
        room = abs(problem.bound_ahead(gradient) - params)
        room = jnp.maximum(room, eps**2 * ratio(misfit, floored))
        scale = jnp.where(is_bounded, jnp.where(room < jnp.inf, room, 1) ** -0.5, scale)
        pull += ratio(abs(gradient), room)
    scale = jnp.where((scale > 0) & (scale < jnp.inf), scale, 1)
    size = norm(scale * params)
    radius = jnp.where(is_bounded, 1, 100) * jnp.where(size > 0, size, 1)
    # A step must change the cost by enough to be seen.
    radius = jnp.maximum(radius, ratio(100 * ftol * cost, norm(gradient / scale)))
    radius = jnp.where(is_first, radius, verdict.radius)

    scaled = factor / jnp.concatenate([scale, jnp.ones_like(scale[:1])])
    guess = jnp.where(is_first, 0, verdict.damping)
    step = step_within(scaled, pull / scale**2, radius, guess, is_live)
    radius = jnp.where(is_first, jnp.minimum(radius, norm(step.change)), radius)
    trial = problem.short_of_bounds(params, params + step.change / scale)

    # SciPy also stops at a step that is small only because the trust region is.
    reach = norm(effects * params)
    is_last = (step.full_gain <= ftol * cost) | (step.full_gain <= (4 * eps * reach) ** 2)
    is_last |= (abs(step.full_change) <= limits.xtol * scale * abs(params)).all(0)
    if limits.gtol:
        is_last |= (abs(gradient) <= limits.gtol * effects * misfit).all(0)
    is_stuck = verdict.is_stuck & ~is_first
    # If no parameter changes anything that can be seen, this is a plateau and no minimum.
    is_lost = (effects < 1e4 * eps * floored).all(0) | ~jnp.isfinite(cost)
    is_lost |= is_stuck & ~last.is_last & (reach <= eps**0.5 * misfit)
    has_converged = (last.is_last | is_stuck) & ~is_lost

    # Without bounds, SciPy counts the calls for its finite differences too.
    calls = last.calls + 1 + is_better * jnp.where(is_bounded, 0, count)
    most = limits.maxfev or jnp.where(is_bounded, 100 * count, 200 * (count + 1))
    search = _Search(params, cost, factor, scale, radius, trial, step.damping, is_last, calls)
    return search, has_converged, ~has_converged & (is_lost | ((last.calls >= most) & ~is_last))


class Minimum(NamedTuple):
    """The parameters, their sum of squares, and the triangle of the problem linearized there."""

    params: jax.Array
    cost: jax.Array
    factor: jax.Array


def minimum(problem: Problem, is_wanted: jax.Array, limits: Tolerances, lanes: int) -> Minimum:
    """The least squares of each wanted series, or NaN if they were not found."""
    count, total = problem.start.shape
    has_queue = lanes < total
    # For each lane its series, whether that is new, and its search; and then the results.
    State = tuple[jax.Array, jax.Array, _Search, jax.Array]

    def turn(state: State) -> State:
        series, is_new, search, found = state
        own = of_series(problem, series) if has_queue else problem
        is_live = is_wanted.take(series, mode="fill", fill_value=False)
        search = jax.tree.map(lambda *x: jnp.where(is_new, *x), _fresh(own), search)
        search, has_converged, has_failed = _advance(own, search, is_live, limits)
        results = jnp.vstack([search.params, search.cost, *search.factor])
        places = jnp.where(has_converged & is_live, series, total)
        is_done = has_converged | has_failed | ~is_live
        following = jnp.minimum(series.max() + is_done.cumsum(), total) if has_queue else total
        series = jnp.where(is_done, following, series)
        return series, is_done, search, found.at[places].set(results.T, mode="drop")

    first = jnp.arange(min(lanes, total))
    nothing = jnp.full((total, (count + 1) ** 2), jnp.nan)
    blank = jax.tree.map(jnp.zeros_like, _fresh(of_series(problem, first)))
    start = first, first >= 0, blank, nothing
    found = lax.while_loop(lambda state: state[0].min() < total, turn, start)[3].T
    return Minimum(found[:count], found[count], found[count + 1 :].reshape(count, count + 1, total))
