"""Running xjax's own code whatever JAX's checking modes are.

JAX can be told to refuse implicit promotion of dtypes or ranks, to stop at any NaN, and to refuse
implicit transfers. Those modes are for the user's code. xjax stands in for NumPy, whose rules
promote both. Its kernels use NaN to mark empty cells, and take constants from the host. So they run
with the modes set aside, and a function of the user's that they call gets them back.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator

import jax

from xjax._base.types import P, R

# Enters one of JAX's modes, with a setting.
Mode = Callable[..., contextlib.AbstractContextManager[object]]

# The modes that are set aside, each with the user's setting.
_set_aside: contextvars.ContextVar[tuple[tuple[Mode, object], ...]] = contextvars.ContextVar(
    "set_aside", default=()
)


def _strict_modes(allow_nan: bool) -> Iterator[tuple[Mode, object, object]]:
    """Each mode that must be set aside, with the user's setting and the lenient one."""
    config = jax.config
    if (dtypes := config.jax_numpy_dtype_promotion) != "standard":
        yield jax.numpy_dtype_promotion, dtypes, "standard"
    if (ranks := config.jax_numpy_rank_promotion) != "allow":
        yield jax.numpy_rank_promotion, ranks, "allow"
    if allow_nan and config.jax_debug_nans:
        yield jax.debug_nans, True, False
    if allow_nan and config.jax_debug_infs:
        yield jax.debug_infs, True, False
    if (guard := config.jax_transfer_guard_host_to_device) not in (None, "allow"):
        yield jax.transfer_guard_host_to_device, guard, "allow"
    if (precision := config.jax_default_matmul_precision) != "highest":
        yield jax.default_matmul_precision, precision, "highest"


class numpy_rules:
    """Promote as NumPy does, and multiply matrices at full precision. It is a decorator too.

    By default GPUs and TPUs round the float32 operands of a product to about three digits, and a
    user may have asked for that for a network. Each operation enters this several times, so it is
    written out: `contextlib.contextmanager` with an `ExitStack` is slower.
    """

    __slots__ = ("_allow_nan", "_entered")

    def __init__(self, *, allow_nan: bool = True) -> None:
        self._allow_nan = allow_nan

    def __enter__(self) -> None:
        self._entered = []
        for mode, setting, lenient in _strict_modes(self._allow_nan):
            context = mode(lenient)
            context.__enter__()
            self._entered.append((context, _set_aside.set((*_set_aside.get(), (mode, setting)))))

    def __exit__(self, *error: object) -> None:
        for context, token in reversed(self._entered):
            _set_aside.reset(token)
            context.__exit__(None, None, None)

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def by_numpy_rules(*args: P.args, **options: P.kwargs) -> R:
            with numpy_rules(allow_nan=self._allow_nan):
                return function(*args, **options)

        return by_numpy_rules


def allowing_transfers(program: Callable[P, R]) -> Callable[P, R]:
    """A jitted function that may be given host numbers. No other mode bears on a call of one."""
    is_guarded = jax.config.jax_transfer_guard_host_to_device not in (None, "allow")
    return numpy_rules()(program) if is_guarded else program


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
