"""Picking and joining cells along an axis that may be cut among devices.

XLA does not look at the positions of a gather. It has each device pick from its own block for the
whole result, and adds those up. Here the positions are static, so the host works out which cells
must travel.
"""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from xjax._base.types import Values
from xjax._kernels.framework.dispatch import run
from xjax._kernels.framework.kernel import Arrays, Axes, Form, Kernel, Shapes, resized
from xjax._mesh.shards import Cuts, Exchange, collected
from xjax._mesh.specs import may_be_cut


@dataclasses.dataclass(frozen=True)
class _Moves(Kernel):
    """Joins its operands, and picks cells from the whole."""

    needs_scratch = derivatives_need_scratch = False
    is_linear = True
    # The positions, as int32, since bytes can be hashed; or None for all the cells in order.
    packed_positions: bytes | None

    def _positions(self, operands: Shapes | Arrays, axis: int) -> np.ndarray:
        if self.packed_positions is None:
            return np.arange(sum(each.shape[axis] for each in operands))
        return np.frombuffer(self.packed_positions, np.int32)

    def portable(self, arrays: Arrays, axes: Axes) -> Arrays:
        joined = jnp.concatenate(arrays, axes[0])
        if self.packed_positions is None:
            return [joined]
        return [jnp.take(joined, self._positions(arrays, axes[0]), axes[0], mode="clip")]

    def spanning(self, operands: Shapes, axes: Axes, cuts: Cuts) -> Form | None:
        ((axis, cut),), positions = cuts.items(), self._positions(operands, axes[0])
        sizes = [each.shape[axis] for each in operands]
        pieces = zip(map(cut.cells, sizes), itertools.accumulate([0, *sizes]), strict=False)
        held = np.concatenate([np.where(x < 0, -1, x + start) for x, start in pieces], 1)
        if len(positions) in cut.sizes:
            own = cut.cells(len(positions))
            exchange = Exchange.plan(cut, held, np.where(own < 0, -1, positions[own]))
            if exchange is None:
                return None
            fetch = functools.partial(exchange.fetch, fill=0)
        else:
            fetch = functools.partial(collected, cut, held, positions)
        return lambda blocks, _: [fetch(jnp.concatenate(blocks, axis), axis)]

    def results(self, operands: Shapes, axes: Axes) -> Shapes:
        return [resized(operands[0], axes, len(self._positions(operands, axes[0])))]


def take(values: jax.Array, positions: Values, axis: int) -> jax.Array:
    """As `jnp.take`, for positions that are in range and not negative."""
    if not (isinstance(positions, np.ndarray) and positions.size and may_be_cut(values, [axis])):
        return jnp.take(values, positions, axis, mode="clip")
    axis %= values.ndim
    (cells,) = run(_Moves(positions.astype(np.int32).tobytes()), [values], [axis])
    return cells.reshape(values.shape[:axis] + positions.shape + values.shape[axis + 1 :])


def indexed(values: jax.Array, key: object) -> jax.Array:
    """`values[key]`. A key of slices and one array of static positions goes by way of `take`."""
    items = key if isinstance(key, tuple) else (key,)
    axes = [axis for axis, item in enumerate(items) if not isinstance(item, slice)]
    positions = items[axes[0]] if len(axes) == 1 else None
    if (
        isinstance(positions, np.ndarray)
        and positions.dtype.kind == "i"
        and may_be_cut(values, axes)
    ):
        slices = tuple(item if isinstance(item, slice) else slice(None) for item in items)
        return take(values[slices], positions % values.shape[axes[0]], axes[0])
    return values[key]


def concatenate(arrays: Sequence[jax.Array], axis: int) -> jax.Array:
    """As `jnp.concatenate`."""
    is_valid = all(-each.ndim <= axis < each.ndim for each in arrays)
    if not (is_valid and any(may_be_cut(each, [axis]) for each in arrays)):
        return jnp.concatenate(arrays, axis)
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in arrays]
    dtype = jax.eval_shape(functools.partial(jnp.concatenate, axis=axis), shapes).dtype
    return run(_Moves(None), [x.astype(dtype) for x in arrays if x.size], [axis])[0]
