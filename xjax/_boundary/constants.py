"""Large host arrays as constants of a program, each of them once.

JAX knows a constant by its identity. But xarray hands each variable its own view of a coord, and a
cast makes yet another array. So equal operands are traced from one snapshot.
"""

import weakref

import jax
import numpy as np
from jax import lax

from xjax._base.arrays import canonical, compact, holdable
from xjax._base.types import T
from xjax._boundary.frozen import LARGE, Frozen, freeze_array

# An entry keeps its snapshot known for as long as a trace or a program holds the view.
_views = weakref.WeakValueDictionary[Frozen, np.ndarray]()


def entered_once(values: T) -> T | jax.Array:
    """An operand that is about to meet a traced array."""
    if not isinstance(values, np.ndarray) or values.nbytes <= LARGE or not holdable(values):
        return values
    cells = compact(values)
    frozen = freeze_array(cells.squeeze().astype(canonical(values.dtype), copy=False))
    view = _views.setdefault(frozen, frozen.value.view())
    kept = [axis for axis, size in enumerate(cells.shape) if size > 1]
    return lax.broadcast_in_dim(view, values.shape, kept)
