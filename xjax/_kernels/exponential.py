"""Exponentially weighted moving statistics along the last axis, as pandas defines them.

Each step moves the mean towards the new sample, as in Welford's method. The mean is kept as the
sum of two floats, so that a large offset costs the variance no digits, and a large sample that
has decayed away leaves no rounding error behind.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from xjax._kernels.floats import is_valid, safe_sqrt, widened


class _State(NamedTuple):
    """What is known so far. `mean`, `error`, `squares` and `infinite` have a row per series."""

    has_samples: jax.Array
    weight: jax.Array
    # The sum of w[i] * w[j] over i != j, which divides the unbiased variance.
    pair_weight: jax.Array
    mean: jax.Array
    error: jax.Array
    squares: jax.Array
    products: jax.Array
    total: jax.Array
    # The sum of the infinite samples, which the other fields take as 0.
    infinite: jax.Array


def _two_sum(left: jax.Array, right: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A sum and its rounding error, by Knuth's method."""
    total = left + right
    from_right = total - left
    return total, (left - (total - from_right)) + (right - from_right)


def _advance(state: _State, samples: jax.Array, seen: jax.Array, decay: jax.Array) -> _State:
    finite = jnp.where(seen & jnp.isfinite(samples), samples, 0)
    infinite = jnp.where(seen & jnp.isinf(samples), lax.stop_gradient(samples), 0)
    old_weight = state.weight * decay
    weight = old_weight + seen
    new_share, old_share = (x / jnp.maximum(weight, 1) for x in (seen, old_weight))
    departure = jnp.where(seen, (finite - state.mean) - state.error, 0)
    # The step is taken from whichever end is nearer, so that the other's size does not matter.
    from_new = new_share > 0.5
    mean, error = _two_sum(
        jnp.where(from_new, finite, state.mean),
        jnp.where(from_new, -departure * old_share, state.error + departure * new_share),
    )
    return _State(
        state.has_samples | seen,
        weight,
        state.pair_weight * decay**2 + 2 * old_weight * seen,
        mean,
        error,
        state.squares * decay + departure * departure * old_share,
        state.products * decay + departure[0] * departure[-1] * old_share,
        state.total * decay + finite[0],
        state.infinite * lax.stop_gradient(jnp.sign(decay)) + infinite,
    )


def _statistic(name: str, state: _State) -> jax.Array:
    if name in ("sum", "mean"):
        result = state.total if name == "sum" else state.mean[0]
        return jnp.where(state.has_samples, result + state.infinite[0], jnp.nan)
    defined = (state.pair_weight > 0) & (state.infinite == 0).all(0)
    if name == "corr":
        divisor = safe_sqrt(state.squares).prod(0)
        defined &= divisor > 0
    else:
        divisor = state.pair_weight / jnp.where(defined, state.weight, 1)
    result = state.products / jnp.where(defined, divisor, 1)
    return jnp.where(defined, safe_sqrt(result) if name == "std" else result, jnp.nan)


def moving_exp(name: str, *series: ArrayLike, alpha: ArrayLike) -> jax.Array:
    """The moving "sum", "mean", "var" or "std" of one series, or the "cov" or "corr" of two."""
    stacked = jnp.stack(jnp.broadcast_arrays(*series))
    if jnp.iscomplexobj(stacked) and name not in ("sum", "mean"):
        raise TypeError(f"rolling_exp's {name} needs real numbers.")
    rows = jnp.moveaxis(widened(stacked), -1, 0)
    decay = jnp.asarray(1 - alpha, rows.real.dtype)

    def step(state: _State, samples: jax.Array) -> tuple[_State, jax.Array]:
        seen = is_valid(samples).all(0)
        state = _advance(state, samples, seen, decay)
        result = _statistic(name, state)
        # With no decay, a gap leaves no weight to divide by.
        return state, jnp.where(seen | (decay > 0), result, jnp.nan) if name == "mean" else result

    each = jnp.zeros_like(rows).sum(0)  # under shard_map, the carry must vary as the rows do
    one, weight = each[0], each[0].real
    start = _State(weight > 0, weight, weight, each, each, each, one, one, each)
    results = lax.scan(step, start, rows)[1]
    return jnp.moveaxis(results, 0, -1).astype(jnp.result_type(stacked, 1.0))
