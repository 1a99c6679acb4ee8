"""Running xjax's own code whatever JAX's checking modes are.

JAX can be told to refuse implicit promotion of dtypes or ranks, and to stop at any NaN. Those
modes are for the user's code. xjax stands in for NumPy, whose rules promote both, and its
kernels use NaN to mark empty cells. So they run with the modes set aside.
"""

import contextlib
from collections.abc import Iterator

import jax


@contextlib.contextmanager
def numpy_rules(*, allow_nan: bool = True) -> Iterator[None]:
    """Promote as NumPy does, and multiply matrices at full precision. It is a decorator too.

    By default GPUs and TPUs round the float32 operands of a product to about three digits. A
    precision that the user has chosen is kept.
    """
    config = jax.config
    with contextlib.ExitStack() as stack:
        if config.jax_numpy_dtype_promotion != "standard":
            stack.enter_context(jax.numpy_dtype_promotion("standard"))
        if config.jax_numpy_rank_promotion != "allow":
            stack.enter_context(jax.numpy_rank_promotion("allow"))
        if allow_nan and config.jax_debug_nans:
            stack.enter_context(jax.debug_nans(False))
        if allow_nan and config.jax_debug_infs:
            stack.enter_context(jax.debug_infs(False))
        if not config.jax_default_matmul_precision:
            stack.enter_context(jax.default_matmul_precision("highest"))
        yield
