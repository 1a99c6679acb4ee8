"""Exponentially weighted moving statistics, as pandas defines them.

Stretches of a series merge as in Chan's method. The mean is kept as the sum of two floats, so that
a large offset costs the variance no digits, and a large sample that has decayed away leaves no
rounding error behind. All sums are as of the last sample, so a long gap cannot make them vanish.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from xjax._kernels.floats import is_valid, widened
from xjax._kernels.framework.dispatch import run
from xjax._kernels.framework.gradients import safe_sqrt, with_nan_gradient
from xjax._kernels.framework.kernel import Arrays, Axes, Form, Shapes
from xjax._kernels.running import Running, in_64_bits
from xjax._mesh.shards import Cuts


class _Mean(NamedTuple):
    """The weighted mean of one series, and the sum of its squared departures from it."""

    value: jax.Array
    error: jax.Array
    squares: jax.Array
    # The sum of the infinite samples, which the other fields take as 0.
    infinite: jax.Array


class _Stretch(NamedTuple):
    """What is known of some cells in a row."""

    # How much a weight decays from the start to the last sample, and from there to the end.
    lead: jax.Array
    tail: jax.Array
    weight: jax.Array
    # The sum of w[i] * w[j] over i != j, which divides the unbiased variance.
    pair_weight: jax.Array
    total: jax.Array
    products: jax.Array
    means: tuple[_Mean, ...]


def _two_sum(left: jax.Array, right: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A sum and its rounding error, by Knuth's method."""
    total = left + right
    from_right = total - left
    return total, (left - (total - from_right)) + (right - from_right)


@dataclasses.dataclass(frozen=True)
class _Moments(Running[_Stretch]):
    """Any of the statistics. Its operands are one or two series, and the decay at each cell."""

    name: str

    def lift(self, *cells: jax.Array) -> _Stretch:
        *samples, decay = cells
        seen = is_valid(samples[0]) & is_valid(samples[-1])
        zero = jnp.zeros_like(samples[0])
        means = tuple(
            _Mean(
                value=jnp.where(seen & jnp.isfinite(each), each, 0),
                error=zero,
                squares=zero,
                infinite=jnp.where(seen & jnp.isinf(each), lax.stop_gradient(each), 0),
            )
            for each in samples
        )
        lead, tail = jnp.where(seen, decay, 1), jnp.where(seen, 1, decay)
        return _Stretch(
            lead, tail, seen.astype(decay.dtype), zero.real, means[0].value, zero, means
        )

    def empty(self, *cells: jax.Array) -> _Stretch:
        return self.lift(*(jnp.full_like(x, jnp.nan) for x in cells[:-1]), jnp.ones_like(cells[-1]))

    def merge(self, earlier: _Stretch, later: _Stretch) -> _Stretch:
        is_new = later.weight > 0
        decay = jnp.where(is_new, earlier.tail * later.lead, 1)
        old_weight = earlier.weight * decay
        weight = old_weight + later.weight
        old_share, new_share = (
            x / jnp.where(weight > 0, weight, 1) for x in (old_weight, later.weight)
        )
        # The step is taken from whichever mean is nearer, so the other's size does not matter.
        from_new = new_share > 0.5
        steps, means = [], []
        for old, new in zip(earlier.means, later.means, strict=True):
            step = jnp.where(is_new, (new.value - old.value) + (new.error - old.error), 0)
            value, error = _two_sum(
                jnp.where(from_new, new.value, old.value),
                jnp.where(from_new, new.error - step * old_share, old.error + step * new_share),
            )
            squares = old.squares * decay + new.squares + step * old_share * later.weight * step
            # An infinity never decays away, unless the decay is complete.
            infinite = old.infinite * lax.stop_gradient(jnp.sign(decay)) + new.infinite
            steps.append(step)
            means.append(_Mean(value, error, squares, infinite))
        between = steps[0] * old_share * later.weight * steps[-1]
        return _Stretch(
            lead=earlier.lead * decay,
            tail=jnp.where(is_new, 1, earlier.tail) * later.tail,
            weight=weight,
            pair_weight=earlier.pair_weight * decay**2
            + later.pair_weight
            + 2 * old_weight * later.weight,
            total=earlier.total * decay + later.total,
            products=earlier.products * decay + later.products + between,
            means=tuple(means),
        )

    def finish(self, state: _Stretch, *cells: jax.Array) -> jax.Array:
        first, last, decay = state.means[0], state.means[-1], cells[-1]
        if self.name == "sum":
            return jnp.where(state.weight > 0, state.total * state.tail + first.infinite, jnp.nan)
        if self.name == "mean":
            # With complete decay, a gap leaves no weight to divide by.
            defined = (state.weight > 0) & ((state.tail > 0) | (decay > 0))
            return jnp.where(defined, first.value + first.infinite, jnp.nan)
        defined = (state.pair_weight > 0) & (first.infinite == 0) & (last.infinite == 0)
        if self.name == "corr":
            divisor = safe_sqrt(first.squares) * safe_sqrt(last.squares)
            defined &= divisor > 0
        else:
            divisor = state.pair_weight / state.weight
        result = state.products / divisor
        return jnp.where(defined, safe_sqrt(result) if self.name == "std" else result, jnp.nan)


_Sums = tuple[jax.Array, jax.Array]


@dataclasses.dataclass(frozen=True)
class _Sums32(Running[_Sums]):
    """The sum or the mean of float32 at a fixed decay, for which 64 bits need no such care."""

    is_linear = True
    name: str
    decay: float

    def portable(self, arrays: Arrays, axes: Axes) -> Arrays:
        return _Moments(self.name).portable([*arrays, jnp.full_like(arrays[0], self.decay)], axes)

    def spanning(self, operands: Shapes, axes: Axes, cuts: Cuts) -> Form | None:
        form = _Moments(self.name).spanning(operands, axes, cuts)
        return form and (lambda x, axes: form([*x, jnp.full_like(x[0], self.decay)], axes))

    def widen(self, row: jax.Array) -> jax.Array:
        return in_64_bits(row)

    def lift(self, *cells: jax.Array) -> _Sums:
        seen = is_valid(cells[0])
        return jnp.where(seen, cells[0], 0), seen.astype(cells[0].dtype)

    def merge(self, earlier: _Sums, later: _Sums) -> _Sums:
        """Only the CPU's loop calls this, so `later` is one cell."""
        # In a long gap the decay stops, far below all that float32 can hold, and short of 0.
        decay = jnp.where(earlier[1] + later[1] > 1e-100, self.decay, 1)
        return earlier[0] * decay + later[0], earlier[1] * decay + later[1]

    def finish(self, state: _Sums, *cells: jax.Array) -> jax.Array:
        total, weight = state
        result = total / weight if self.name == "mean" else total
        return jnp.where(weight > 0, result, jnp.nan)


def moving_exp(name: str, *series: jax.Array, alpha: ArrayLike, axis: int) -> jax.Array:
    """The moving "sum", "mean", "var" or "std" of one series, or the "cov" or "corr" of two."""
    dtype = jnp.result_type(*series, 1.0)
    if jnp.issubdtype(dtype, jnp.complexfloating) and name not in ("sum", "mean"):
        raise TypeError(f"rolling_exp's {name} needs real numbers.")
    wide = [widened(each.astype(dtype)) for each in series]
    is_simple = name in ("sum", "mean") and wide[0].dtype == jnp.float32
    if is_simple and isinstance(alpha, float) and alpha < 1:
        (result,) = run(_Sums32(name, 1 - alpha), wide, [axis])
    else:
        decay = jnp.zeros_like(wide[0].real[(slice(None),) * axis + (slice(1),)]) + (1 - alpha)
        (result,) = run(_Moments(name), [*wide, decay.astype(wide[0].real.dtype)], [axis])
    return functools.reduce(with_nan_gradient, wide, result).astype(dtype)
