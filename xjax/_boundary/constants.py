"""Large host arrays as constants of a program, each of them once.

JAX knows a constant by its identity. But xarray hands each variable its own view of a coord, and a
cast makes yet another array. So equal operands are traced from one snapshot.
"""

import weakref

import jax
import numpy as np
from jax import lax

from xjax._base.types import T
from xjax._boundary.frozen import LARGE, Frozen, freeze_array
from xjax._jax.arrays import as_of_now, canonical, compact, fits_jax
from xjax._jax.tracing import is_eager

# An entry keeps its snapshot known for as long as a trace or a program holds the view.
_views = weakref.WeakValueDictionary[Frozen, np.ndarray]()


def _shared_snapshot(values: np.ndarray) -> np.ndarray:
    frozen = freeze_array(values)
    return _views.setdefault(frozen, frozen.value.view())


def snapshot_of(values: np.ndarray) -> np.ndarray:
    """A host argument of a transform, which no later write reaches. A trace has it only once."""
    return as_of_now(values) if values.nbytes <= LARGE or is_eager() else _shared_snapshot(values)


def deduplicated_constant(values: T) -> T | jax.Array:
    """An operand that is about to meet a traced array."""
    if not isinstance(values, np.ndarray) or values.nbytes <= LARGE or not fits_jax(values):
        return values
    cells = compact(values)
    view = _shared_snapshot(cells.squeeze().astype(canonical(values.dtype), copy=False))
    kept = [axis for axis, size in enumerate(cells.shape) if size > 1]
    return lax.broadcast_in_dim(view, values.shape, kept)
