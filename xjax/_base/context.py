"""State that lasts for part of a call, and that other threads do not see."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

_T = TypeVar("_T")
_Record = TypeVar("_Record", bound=NamedTuple)


@contextlib.contextmanager
def setting(variable: contextvars.ContextVar[_T], value: _T) -> Iterator[None]:
    """Give a context variable a value for the length of a `with` block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def changing(
    variable: contextvars.ContextVar[_Record], **fields: object
) -> contextlib.AbstractContextManager[None]:
    """As `setting`, for some fields of a named tuple."""
    return setting(variable, variable.get()._replace(**fields))
