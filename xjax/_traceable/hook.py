"""What the core and xarray's classes do differently while some thread is inside `traceable`."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence

import xarray as xr

from xjax._base import hook
from xjax._base.blame import CALLBACK
from xjax._base.context import setting
from xjax._base.errors import LeftJaxError, UnsupportedError
from xjax._base.types import T
from xjax._boundary.walk import contains, replace
from xjax._jax.arrays import is_jax
from xjax._traceable.array import lend, lending_to
from xjax._traceable.border import lends_to_xarray
from xjax._traceable.labelled import ArrayFunction
from xjax._traceable.loan import check_still_on_jax, current_loan
from xjax._traceable.storage import share
from xjax._xarray.parts import data_of

# What newer and older JAX say when a lent array reaches one of their primitives.
_REFUSALS_OF_JAX = ("__jax_array__", "Tracer'> is not a valid JAX type")
# What SciPy says when it is given both NumPy's arrays and JAX's.
_REFUSAL_OF_SCIPY = "Multiple namespaces"


class LendingHook(hook.Hook):
    """The hook that all threads see during a loan. Only those inside one are lent anything."""

    def is_inside(self) -> bool:
        return current_loan.get() is not None

    def before_reading(self, arrays: object) -> None:
        if (loan := current_loan.get()) and loan.has_writes:
            contains(arrays, lambda array: bool(loan.check(array)))  # type: ignore[func-returns-value]

    def as_arguments(self, arguments: T) -> T:
        self.before_reading(arguments)
        if not contains(arguments, hook.is_lent):
            return arguments
        return replace(arguments, hook.is_lent, lambda lent: lent.array)

    def for_users(self, function: Callable[..., T]) -> Callable[..., T]:
        def called(*args: object, **options: object) -> T:
            with check_still_on_jax() as checked:
                return checked(lending_to(function)(*args, **options))

        inner = function.func if isinstance(function, functools.partial) else function
        takes_plain = str(getattr(inner, "__module__", "")).partition(".")[0] in ("jax", "xjax")
        return called if self.is_inside() and not takes_plain else function

    def for_other_ducks(self, function: Callable[..., T]) -> Callable[..., T]:
        def called(*args: object, **options: object) -> T:
            with setting(lends_to_xarray, True):
                return function(*lend(args), **lend(options))

        return called if self.is_inside() else function

    def on_views(self, function: Callable[..., T], operands: Sequence[object]) -> Callable[..., T]:
        def called(*arrays: object, **options: object) -> T:
            for array, operand in zip(arrays, operands, strict=False):
                source = data_of(operand) if isinstance(operand, xr.Variable) else None
                if is_jax(array) and is_jax(source):
                    share(array, source)
            return function(*arrays, **options)

        return called if self.is_inside() else function

    def note_failure(self, error: Exception) -> None:
        if loan := current_loan.get():
            loan.failures.append(error)

    def diagnosis(self, error: BaseException) -> str | None:
        if (loan := current_loan.get()) is None:
            return None
        text, host_copy = str(error), f"made at {loan.fetching_line}\n{CALLBACK}"
        if isinstance(error, UnsupportedError) and not isinstance(error, LeftJaxError):
            return "" if "xjax.callback" in text else CALLBACK
        if loan.fetches and "read-only" in text:
            return f"It writes to the host copy that was {host_copy}"
        if loan.fetches and _REFUSAL_OF_SCIPY in text:
            return f"It mixes JAX data with the host copy {host_copy}"
        if any(words in text for words in _REFUSALS_OF_JAX):
            fix = "Pass jnp.asarray(x) or xjax.unwrap(obj)."
            return f"It needs a plain JAX array, not a lent one.\n{fix}"
        if "LentArray" in text:
            cause = "It needs a real NumPy array, not the one that xjax.traceable lends."
            return f"{cause}\n{CALLBACK}"
        return None


_lock, _calls = threading.Lock(), list[None]()


@contextlib.contextmanager
def hooked() -> Iterator[None]:
    """Set the hook, and give xarray's classes an `ArrayFunction`, until the last thread is done.

    To hide that is not enough: `dir`, and since Python 3.12 `isinstance` with a protocol, look in
    the class without asking the attribute.
    """
    with _lock:
        if not _calls:
            hook.active = LendingHook()
            xr.DataArray.__array_function__ = xr.Variable.__array_function__ = ArrayFunction()  # type: ignore[attr-defined]
        _calls.append(None)
    try:
        yield
    finally:
        with _lock:
            _calls.pop()
            if not _calls:
                hook.active = hook.Hook()
                del xr.DataArray.__array_function__, xr.Variable.__array_function__  # type: ignore[attr-defined]
