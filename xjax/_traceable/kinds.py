"""NumPy's functions, by what their results have to do with memory."""

import jax.numpy as jnp
import numpy as np

# NumPy's functions whose result is always a view of their first argument.
VIEWS = frozenset(
    """
    atleast_1d atleast_2d atleast_3d expand_dims flip fliplr flipud matrix_transpose moveaxis
    permute_dims rollaxis rot90 squeeze swapaxes transpose
    """.split()
)
# Whether these give a view depends on strides or options, or the view is not to be written to.
PERHAPS_VIEWS = VIEWS | frozenset(
    """
    array_split broadcast_arrays broadcast_to diag diagonal dsplit hsplit imag ix_ ravel real
    reshape sliding_window_view split trim_zeros unstack vsplit
    """.split()
)
# With 0 for this option, these give back their argument itself.
STEP_COUNTS = {"diff": "n", "polyder": "m", "polyint": "m"}
# These give an array with no axes where the others give a scalar, which cannot be written to.
NEVER_SCALARS = PERHAPS_VIEWS | frozenset(
    """
    array asarray copy empty empty_like full full_like ones ones_like where zeros zeros_like
    """.split()
)
# NumPy's functions that make an array like the one in their `like=`.
MAKERS = {
    getattr(np, name): getattr(jnp, name.replace("asanyarray", "asarray"))
    for name in "arange array asanyarray asarray empty eye full identity ones tri zeros".split()
}
