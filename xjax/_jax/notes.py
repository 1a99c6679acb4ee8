"""What xjax has found out about a JAX array, kept for as long as that array lives."""

import weakref
from typing import Generic

import jax

from xjax._base.types import T


class Notes(Generic[T]):
    """A note for each of some arrays. They cannot be hashed, and a tracer takes no attribute."""

    def __init__(self) -> None:
        self._by_id: dict[int, T] = {}

    def add(self, array: jax.Array, note: T) -> None:
        """Keep a note on `array`, unless it has one."""
        if id(array) not in self._by_id:
            self._by_id[id(array)] = note
            weakref.finalize(array, self._by_id.pop, id(array))

    def get(self, array: object) -> T | None:
        """The note on `array`, if there is one."""
        return self._by_id.get(id(array))
