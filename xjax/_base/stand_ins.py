"""Keeping stand-in data out of files, while `xjax.callback` runs a function on it."""

import contextlib
import contextvars
import functools
import os
import sys
from collections.abc import Iterator

from xjax._base.context import setting

# While a function runs on stand-ins: the temporary files and folders that it has made.
_temporary = contextvars.ContextVar[list[str] | None]("temporary", default=None)


class WouldWrite(BaseException):
    """Stand-ins were about to go into a file. It is no Exception, which a function may catch."""


def are_running(*args: object, **options: object) -> bool:
    """Whether this thread is running a function on stand-ins."""
    return _temporary.get() is not None


def before_writing(target: object) -> None:
    """Stop a write, unless it is to memory, a temporary file of the function's own, or a cache."""
    temporary = _temporary.get()
    if temporary is not None and isinstance(target, str | os.PathLike):
        path = os.fsdecode(target)
        if "__pycache__" not in path and not path.startswith((os.devnull, *temporary)):
            raise WouldWrite(path)


def _audit(event: str, args: tuple) -> None:
    if event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR):
        before_writing(args[0])
    elif (
        event in ("tempfile.mkstemp", "tempfile.mkdtemp") and (made := _temporary.get()) is not None
    ):
        made.append(os.fsdecode(args[0]))


@functools.cache
def _watch_files() -> None:
    sys.addaudithook(_audit)


@contextlib.contextmanager
def running() -> Iterator[None]:
    """A block in which opening a file for writing raises `WouldWrite`."""
    _watch_files()
    with setting(_temporary, []):
        yield
