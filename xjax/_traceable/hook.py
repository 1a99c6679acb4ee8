"""What the core and xarray's classes do differently while some thread is inside `traceable`."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence

import xarray as xr

from xjax._base import hook
from xjax._base.blame import CALLBACK
from xjax._base.context import changing
from xjax._base.errors import LeftJaxError, UnsupportedError
from xjax._base.types import T
from xjax._boundary.walk import contains, replace
from xjax._jax.arrays import is_jax
from xjax._traceable.array import seeing_proxies, with_proxies
from xjax._traceable.labelled import ArrayFunction
from xjax._traceable.memory import check_still_on_jax, current_call, state
from xjax._traceable.storage import share
from xjax._xarray.parts import data_of

# What newer and older JAX say when a proxy reaches one of their primitives.
_REFUSALS_OF_JAX = ("__jax_array__", "Tracer'> is not a valid JAX type")
# What SciPy says when it is given both NumPy's arrays and JAX's.
_REFUSAL_OF_SCIPY = "Multiple namespaces"


class ProxyHook(hook.Hook):
    """The hook that all threads see while any is inside `traceable`. Only that one gets proxies."""

    def is_inside(self) -> bool:
        return current_call() is not None

    def before_reading(self, arrays: object) -> None:
        if (running := current_call()) and running.has_writes:
            contains(arrays, lambda array: bool(running.check(array)))  # type: ignore[func-returns-value]

    def as_arguments(self, arguments: T) -> T:
        self.before_reading(arguments)
        if not contains(arguments, hook.is_proxy):
            return arguments
        return replace(arguments, hook.is_proxy, lambda proxy: proxy.array)

    def for_users(self, function: Callable[..., T]) -> Callable[..., T]:
        def called(*args: object, **options: object) -> T:
            with check_still_on_jax() as checked:
                return checked(seeing_proxies(function)(*args, **options))

        inner = function.func if isinstance(function, functools.partial) else function
        takes_plain = str(getattr(inner, "__module__", "")).partition(".")[0] in ("jax", "xjax")
        return called if self.is_inside() and not takes_plain else function

    def for_other_ducks(self, function: Callable[..., T]) -> Callable[..., T]:
        def called(*args: object, **options: object) -> T:
            with changing(state, xarray_gets_proxies=True):
                return function(*with_proxies(args), **with_proxies(options))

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
        if running := current_call():
            running.failures.append(error)

    def diagnosis(self, error: BaseException) -> str | None:
        if (running := current_call()) is None:
            return None
        text, host_copy = str(error), f"made at {running.fetching_line}\n{CALLBACK}"
        if isinstance(error, UnsupportedError) and not isinstance(error, LeftJaxError):
            return "" if "xjax.callback" in text else CALLBACK
        if running.fetches and "read-only" in text:
            return f"It writes to the host copy that was {host_copy}"
        if running.fetches and _REFUSAL_OF_SCIPY in text:
            return f"It mixes JAX data with the host copy {host_copy}"
        if any(words in text for words in _REFUSALS_OF_JAX):
            fix = "Pass jnp.asarray(x) or xjax.unwrap(obj)."
            return f"It needs a plain JAX array, not its proxy.\n{fix}"
        if "NumpyProxy" in text:
            cause = "It needs a real NumPy array, not the proxy that xjax.traceable gives."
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
            hook.active = ProxyHook()
            xr.DataArray.__array_function__ = xr.Variable.__array_function__ = ArrayFunction()  # type: ignore[attr-defined]
        _calls.append(None)
    try:
        yield
    finally:
        with _lock:
            _calls.pop()
            if not _calls:
                hook.active = hook.IDLE
                del xr.DataArray.__array_function__, xr.Variable.__array_function__  # type: ignore[attr-defined]
