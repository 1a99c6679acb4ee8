"""Singular values and pseudo-inverses of the matrices in the last two axes.

NumPy finds these in float64 even for float32, which is why it can cut singular values off at 1e-15.
In float32 the ones that should be 0 come out near 1e-7, beside true ones of that size. So a CPU
works in 64 bits too. Elsewhere the cut-off is raised to what float32 can tell from 0.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from xjax._kernels.floats import widened
from xjax._kernels.framework.dispatch import run
from xjax._kernels.framework.kernel import Arrays, Axes, Kernel, Shapes
from xjax._kernels.running import in_64_bits


class _InDoubles(Kernel):
    needs_scratch = derivatives_need_scratch = False

    def on_cpu(self, arrays: Arrays, axes: Axes) -> Arrays:
        return self.portable(list(map(in_64_bits, arrays)), axes)


class _SingularValues(_InDoubles):
    def portable(self, arrays: Arrays, axes: Axes) -> Arrays:
        return [jnp.linalg.svd(arrays[0], compute_uv=False)[..., None]]

    def results(self, operands: Shapes, axes: Axes) -> Shapes:
        *batch, rows, columns = operands[0].shape
        dtype = jnp.finfo(operands[0].dtype).dtype
        return [jax.ShapeDtypeStruct((*batch, min(rows, columns), 1), dtype)]


class _PseudoInverse(_InDoubles):
    """Its operands are the matrices, their cut-offs, and perhaps what to multiply the result by."""

    def portable(self, arrays: Arrays, axes: Axes) -> Arrays:
        matrices, cut_off, *right = arrays
        if cut_off.itemsize < 8:
            cut_off = jnp.maximum(cut_off, max(matrices.shape[-2:]) * jnp.finfo(cut_off.dtype).eps)
        inverse = jnp.linalg.pinv(matrices, cut_off[..., 0, 0])
        return [inverse @ right[0] if right else inverse]

    def results(self, operands: Shapes, axes: Axes) -> Shapes:
        matrices, _, *right = operands
        *batch, rows, columns = matrices.shape
        shape = (*batch, columns, right[0].shape[-1] if right else rows)
        return [jax.ShapeDtypeStruct(shape, jnp.result_type(matrices, *right))]


def singular_values(matrices: jax.Array) -> jax.Array:
    """In descending order, along the last axis."""
    return run(_SingularValues(), [widened(matrices)], (-2, -1))[0][..., 0]


def pseudo_inverse(matrices: jax.Array, cut_off: ArrayLike, *right: jax.Array) -> jax.Array:
    """As `numpy.linalg.pinv`, times `right` if that is given."""
    matrices = widened(matrices)
    cut_offs = jnp.broadcast_to(jnp.asarray(cut_off, matrices.real.dtype), matrices.shape[:-2])
    operands = [matrices, lax.stop_gradient(cut_offs)[..., None, None], *map(widened, right)]
    return run(_PseudoInverse(), operands, (-2, -1))[0]
