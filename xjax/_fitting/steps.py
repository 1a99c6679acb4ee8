"""The best step of a linearized problem within a ball, as Moré (1978) finds it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from xjax._fitting.algebra import identity, norm, ratio, solved, triangle
from xjax._fitting.problem import gradient_of

_MOST_ROUNDS = 11


class Step(NamedTuple):
    """A step, and the damping that keeps it in the ball. That lies between `least` and `most`."""

    change: jax.Array
    damping: jax.Array
    least: jax.Array
    most: jax.Array
    # The step with no damping, and the fall in the sum of squares that it promises.
    full_change: jax.Array
    full_gain: jax.Array


def step_within(
    factor: jax.Array, pull: jax.Array, radius: jax.Array, guess: jax.Array, is_live: jax.Array
) -> Step:
    """The undamped step if that is short enough, and else one within a tenth of `radius`.

    Each parameter has a damping of its own, `pull`, and `guess` is one at what they need besides.
    """
    count, unit = len(factor), jnp.pad(identity(pull), ((0, 1), (0, 0), (0, 0)))
    Round = tuple[jax.Array, jax.Array, Step]

    def improve(state: Round) -> Round:
        number, is_open, last = state
        below, is_first = unit * jnp.sqrt(pull + last.damping), number == 0
        damped = triangle(jnp.concatenate([factor.swapaxes(0, 1), below], 1), count)
        change = -solved(damped[:, :-1], damped[:, -1])
        length = norm(change)
        excess = length / radius - 1
        is_open &= (excess > 0.1) | ((excess < -0.1) & ~is_first)

        # Newton's method on 1 / length, which is nearly linear in the damping.
        slope = (solved(damped[:, :-1], change, transposed=True) ** 2).sum(0)
        newton = last.damping + excess * length**2 / slope
        least = jnp.where(is_first, newton, jnp.where(excess > 0, last.damping, last.least))
        most = jnp.where(excess < 0, last.damping, last.most)
        warm = jnp.minimum(guess, most)
        damping = jnp.maximum(least, jnp.where(is_first, warm, newton))
        damping = jnp.where(is_open, damping, last.damping)
        full_change = jnp.where(is_first, change, last.full_change)
        full_gain = jnp.where(is_first, (damped[:, -1] ** 2).sum(0), last.full_gain)
        return number + 1, is_open, Step(change, damping, least, most, full_change, full_gain)

    zeros, most = jnp.zeros_like(radius), ratio(norm(gradient_of(factor)), radius)
    start = jnp.int32(0), is_live, Step(0 * pull, zeros, zeros, most, 0 * pull, zeros)
    return lax.while_loop(lambda x: x[1].any() & (x[0] < _MOST_ROUNDS), improve, start)[2]
