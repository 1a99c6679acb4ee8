"""Transformed functions that can be pickled, and so sent to another process.

What a transform returns is a closure, often over caches and locks, and pickle takes none of those.
So it travels as the call that made it, such as `grad(f, 0)`, and is made again on arrival.
"""

import functools
import pkgutil
import sys
import types
from collections.abc import Callable
from typing import Generic, Self, TypeVar, cast

from xjax._base.types import P, R

F = TypeVar("F", bound=Callable[..., object])


def _is_found_by_name(function: object) -> bool:
    module, name = (getattr(function, x, None) for x in ("__module__", "__qualname__"))
    try:
        return module in sys.modules and pkgutil.resolve_name(f"{module}:{name}") is function
    except (AttributeError, ValueError):
        return False


class Transformed(Generic[P, R]):
    """A function that `remake()` gives."""

    # Slots, because `functools.wraps` would copy other attributes into an outer function.
    __slots__ = ("__dict__", "__weakref__", "_function", "_remake")

    def __init__(self, function: Callable[P, R], remake: Callable[[], object]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._remake = function, remake

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., R]:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Callable[[], object], tuple[()]]:
        # A worker can import a decorated function, unless that is in the user's script.
        if self.__module__ != "__main__" and _is_found_by_name(self):
            return self.__qualname__  # type: ignore[attr-defined]
        return self._remake, ()

    def __copy__(self, memo: object = None) -> Self:
        return self

    __deepcopy__ = __copy__

    def __repr__(self) -> str:
        return f"<xjax transform of {getattr(self, '__qualname__', self._function)}>"


def picklable(
    made: F, transform: Callable[..., object], f: object, /, *args: object, **options: object
) -> F:
    """`made`, which `transform(f, *args, **options)` gave, in a form that pickles if `f` does."""
    transformed = Transformed(made, functools.partial(transform, f, *args, **options))
    vars(transformed).update(vars(made))
    if not isinstance(f, types.FunctionType) or _is_found_by_name(f):
        return cast(F, transformed)

    # `f` may be being decorated. Then the result must be a true function, for pickle to find it by
    # name, and for Haiku and Flax to see it as a method. cloudpickle takes this one whole.
    def call(*args: object, **kwargs: object) -> object:
        return transformed(*args, **kwargs)

    functools.update_wrapper(call, made)
    vars(call).update(vars(made))
    return cast(F, call)
