"""Exponentially weighted moving statistics along the last axis, as pandas defines them."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from xjax._kernels.floats import is_valid, safe_sqrt, widened
from xjax._kernels.reductions import end_value


def moving_exp(name: str, left: Any, right: Any = None, *, alpha: Any) -> jax.Array:
    """The moving "sum", "mean", "var" or "std" of `left`, or its "cov" or "corr" with `right`."""
    pair = jnp.stack(jnp.broadcast_arrays(left, left if right is None else right))
    dtype = jnp.result_type(pair, 1.0)
    valid = is_valid(pair).all(0)
    pair = jnp.where(valid, widened(pair), jnp.nan)
    # Measuring from the first sample keeps the variance accurate on data with a large offset.
    origin = lax.stop_gradient(
        jnp.nan_to_num(end_value(pair, pair.ndim - 1, last=False, skipna=True))
    )
    decay = jnp.asarray(1 - alpha, pair.dtype)

    def step(carry: Any, row: Any) -> tuple[Any, jax.Array]:
        count, weight, pair_weight, means, squares, product, total = carry
        samples, seen = row
        # pair_weight sums w[i] * w[j] over i != j, the divisor of the unbiased variance.
        pair_weight = pair_weight * decay**2 + jnp.where(seen, 2 * weight * decay, 0)
        count, weight = count + seen, weight * decay + seen
        before = jnp.where(seen, samples - origin - means, 0)
        means = means + before / jnp.maximum(weight, 1)
        after = jnp.where(seen, samples - origin - means, 0)
        squares = squares * decay + before * after
        product = product * decay + before[0] * after[1]
        total = total * decay + jnp.where(seen, samples[0], 0)

        spread = pair_weight > 0
        if name == "sum":
            result, defined = total, count > 0
        elif name == "mean":
            result, defined = origin[0] + means[0], (count > 0) & (seen | (decay > 0))
        elif name == "corr":
            scale = safe_sqrt(squares).prod(0)
            defined = spread & (scale > 0)
            result = product / jnp.where(defined, scale, 1)
        else:
            result, defined = product * weight / jnp.where(spread, pair_weight, 1), spread
            result = safe_sqrt(result) if name == "std" else result
        carry = count, weight, pair_weight, means, squares, product, total
        return carry, jnp.where(defined, result, jnp.nan)

    two, one = jnp.zeros_like(origin), jnp.zeros_like(origin[0])
    rows = jnp.moveaxis(pair, -1, 0), jnp.moveaxis(valid, -1, 0)
    _, results = lax.scan(step, (one, one, one, two, two, one, one), rows)
    return jnp.moveaxis(results, 0, -1).astype(dtype)
