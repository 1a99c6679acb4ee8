"""Running xjax's own code whatever JAX's checking modes are.

JAX can be told to refuse implicit promotion of dtypes or ranks, to stop at any NaN, and to refuse
implicit transfers. Those modes are for the user's code. xjax stands in for NumPy, whose rules
promote both. Its kernels use NaN to mark empty cells, and take constants from the host. So they run
with the modes set aside, and a function of the user's that they call gets them back.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator

import jax

# Enters one of JAX's modes, with a setting.
Mode = Callable[..., contextlib.AbstractContextManager[object]]

# The modes that are set aside, each with the user's setting.
_set_aside: contextvars.ContextVar[tuple[tuple[Mode, object], ...]] = contextvars.ContextVar(
    "set_aside", default=()
)


@contextlib.contextmanager
def numpy_rules(*, allow_nan: bool = True) -> Iterator[None]:
    """Promote as NumPy does, and multiply matrices at full precision. It is a decorator too.

    By default GPUs and TPUs round the float32 operands of a product to about three digits, and a
    user may have asked for that for a network.
    """
    config = jax.config
    with contextlib.ExitStack() as stack:

        def set_aside(mode: Mode, setting: object, lenient: object) -> None:
            stack.enter_context(mode(lenient))
            stack.callback(_set_aside.reset, _set_aside.set((*_set_aside.get(), (mode, setting))))

        if (dtypes := config.jax_numpy_dtype_promotion) != "standard":
            set_aside(jax.numpy_dtype_promotion, dtypes, "standard")
        if (ranks := config.jax_numpy_rank_promotion) != "allow":
            set_aside(jax.numpy_rank_promotion, ranks, "allow")
        if allow_nan and config.jax_debug_nans:
            set_aside(jax.debug_nans, True, False)
        if allow_nan and config.jax_debug_infs:
            set_aside(jax.debug_infs, True, False)
        if (guard := config.jax_transfer_guard_host_to_device) not in (None, "allow"):
            set_aside(jax.transfer_guard_host_to_device, guard, "allow")
        if (precision := config.jax_default_matmul_precision) != "highest":
            set_aside(jax.default_matmul_precision, precision, "highest")
        yield


@contextlib.contextmanager
def users_rules() -> Iterator[None]:
    """Put back the modes that `numpy_rules` has set aside. It is a decorator too."""
    with contextlib.ExitStack() as stack:
        for mode, setting in reversed(_set_aside.get()):  # the outermost is the user's
            stack.enter_context(mode(setting))
        stack.callback(_set_aside.reset, _set_aside.set(()))
        yield


def users_precision() -> contextlib.AbstractContextManager[object]:
    """For a product of matrices that the user has written: the precision they chose, if any."""
    chosen = (x for mode, x in _set_aside.get() if mode is jax.default_matmul_precision and x)
    return jax.default_matmul_precision(next(chosen, "highest"))
