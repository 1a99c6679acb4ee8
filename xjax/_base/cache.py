"""A cache whose entries differ in size by orders of magnitude, and so is bounded in bytes."""

import collections
import threading
from collections.abc import Hashable
from typing import Generic

from xjax._base.types import T


class SizedCache(Generic[T]):
    """Drops the entries that were used longest ago, once it has too many or they take too much."""

    def __init__(self, most_entries: int, most_bytes: int) -> None:
        self._most_entries, self._most_bytes = most_entries, most_bytes
        self._entries = collections.OrderedDict[Hashable, tuple[T, int]]()
        self._nbytes, self._lock = 0, threading.RLock()

    def get(self, key: Hashable) -> T | None:
        """The value under `key`, if there is one."""
        with self._lock:
            entry = self._entries.pop(key, None)
            if entry is None:
                return None
            self._entries[key] = entry
        return entry[0]

    def put(self, key: Hashable, value: T, nbytes: int) -> None:
        """Keep `value`, which with its key takes `nbytes`, unless it would crowd out the rest."""
        with self._lock:
            if key in self._entries or nbytes > self._most_bytes // 4:
                return
            self._entries[key] = value, nbytes
            self._nbytes += nbytes
            while len(self._entries) > self._most_entries or self._nbytes > self._most_bytes:
                self._nbytes -= self._entries.popitem(last=False)[1][1]

    def clear(self) -> None:
        """Drop all entries."""
        with self._lock:
            self._entries.clear()
            self._nbytes = 0
