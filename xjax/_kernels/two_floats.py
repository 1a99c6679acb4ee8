"""Labels that are finer than JAX's floats, each as the sum of two of those.

float32 has 24 bits, so it rounds Unix seconds to two minutes. A second float holds what the
rounding left out. Differences of such pairs are accurate, however far from 0 the labels lie.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from xjax._base.types import Values
from xjax._kernels.floats import widened


class TwoFloats(NamedTuple):
    """Numbers that are `coarse + fine`."""

    coarse: Values
    fine: Values

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(cls, values: Values) -> "TwoFloats":
        """Split real numbers. Those on the host stay there."""
        dtype = jnp.result_type(float)
        if not isinstance(values, jax.Array):
            coarse = values.astype(dtype)
            rest = values.astype(np.float64) - coarse
            return cls(coarse, np.where(np.isfinite(coarse), rest, 0).astype(dtype))
        if values.dtype.kind in "iu" and values.itemsize >= 4:
            last_byte = values & 255
            return cls((values - last_byte).astype(dtype), last_byte.astype(dtype))
        return cls(widened(values), jnp.zeros(values.shape, dtype))

    def map(self, move: Callable[[jax.Array], jax.Array]) -> "TwoFloats":
        """The same numbers, after `move` has picked or reshaped them."""
        return TwoFloats(move(jnp.asarray(self.coarse)), move(jnp.asarray(self.fine)))

    def minus(self, other: "TwoFloats") -> jax.Array:
        """The difference, as one float."""
        coarse = jnp.subtract(self.coarse, other.coarse)
        # The selection changes nothing, but keeps XLA from adding the parts of a constant first.
        return jnp.where(jnp.isnan(coarse), jnp.nan, coarse) + (self.fine - other.fine)
