"""The one way in which the core reaches `xjax.traceable`.

The core calls the methods of `hook.active` at the few points where NumPy-style code needs other
behaviour. Those of `Hook` change nothing. While some thread is inside `traceable`, `active` is
the subclass from that package.
"""

from collections.abc import Callable, Sequence

import jax

from xjax._base.types import T


class Proxy:
    """A JAX array as NumPy-style code sees it."""

    __slots__ = ()

    @property
    def array(self) -> jax.Array:
        """Its present values."""
        raise NotImplementedError


def is_proxy(value: object) -> bool:
    """Whether `value` is a proxy."""
    return isinstance(value, Proxy)


class Hook:
    """What happens at each point outside `traceable`."""

    def is_inside(self) -> bool:
        """Whether this thread runs code that expects NumPy's arrays and must stay on JAX."""
        return False

    def before_reading(self, arrays: object) -> None:
        """Some arrays, or the objects that hold them, are about to be read."""

    def as_arguments(self, arguments: T) -> T:
        """The arguments that a row is to act on."""
        return arguments

    def for_users(self, function: Callable[..., T]) -> Callable[..., T]:
        """A user's array function, to be called on JAX arrays."""
        return function

    def for_other_ducks(self, function: Callable[..., T]) -> Callable[..., T]:
        """A function of xarray's, to be called on JAX arrays and those of another library."""
        return function

    def on_views(self, function: Callable[..., T], operands: Sequence[object]) -> Callable[..., T]:
        """A function whose arguments are the arrays of these Variables, or views of them."""
        return function

    def note_failure(self, error: Exception) -> None:
        """A tracer was asked for its values."""

    def diagnosis(self, error: BaseException) -> str | None:
        """The cause of an error and the way out, if a proxy has caused it."""
        return None


IDLE = active = Hook()
