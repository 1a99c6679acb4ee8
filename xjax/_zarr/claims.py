"""One writer at a time for a store.

A writer keeps a file in the store, and rewrites it each second. Another that finds the file watches
it. If it changes, its writer is alive. If it does not, that writer was killed, and the other takes
over. This needs no clock or process id that two machines share.
"""

import contextlib
import threading
import time
import uuid
from collections.abc import Iterator

from zarr.abc.store import Store
from zarr.core.sync import sync

from xjax._base.errors import XjaxError
from xjax._zarr.drafts import as_buffer, read_text

KEY = "xjax-writer"
_BEAT_SECONDS, _BEATS_TO_WAIT = 1.0, 10


def new_token() -> str:
    """A text by which one write is known."""
    return uuid.uuid4().hex


def is_held(store: Store, token: str) -> bool:
    """Whether the store is claimed for this write."""
    return (read_text(store, KEY) or "").startswith(token)


def other_writer(store: Store) -> XjaxError:
    """The error for a write that has met another."""
    return XjaxError(
        f"Another writer is at work in {store}, so this write has added nothing.\nMake the call "
        "again once it is done. To write side by side, give each writer its own region=."
    )


def _take(store: Store, token: str) -> None:
    if (found := read_text(store, KEY)) is not None:
        for _ in range(5 * _BEATS_TO_WAIT):
            time.sleep(_BEAT_SECONDS / 5)
            if (now := read_text(store, KEY)) is None:
                break
            if now != found:
                raise other_writer(store)
        else:
            sync(store.delete(KEY))
    sync(store.set_if_not_exists(KEY, as_buffer(token)))
    if not is_held(store, token):
        raise other_writer(store)


@contextlib.contextmanager
def claimed(store: Store, token: str) -> Iterator[None]:
    """A block in which other writers are refused."""
    _take(store, token)
    is_over = threading.Event()

    def beat() -> None:
        while not is_over.wait(_BEAT_SECONDS) and is_held(store, token):
            sync(store.set(KEY, as_buffer(f"{token} {time.time()}")))

    (thread := threading.Thread(target=beat, daemon=True)).start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
        if is_held(store, token):
            sync(store.delete(KEY))
