"""What xjax has found out about a JAX array, kept for as long as that array lives."""

import weakref
from typing import Generic

import jax

from xjax._base.types import T


class Notes(Generic[T]):
    """A note for each of some arrays. They cannot be hashed, and a tracer takes no attribute."""

    def __init__(self) -> None:
        self._by_id: dict[int, tuple[T, weakref.ref[jax.Array]]] = {}

    def add(self, array: jax.Array, note: T) -> T:
        """Keep a note on `array`, unless it has one. Either way, give the one that it then has."""
        if (address := id(array)) not in self._by_id:
            forget = self._by_id.pop
            self._by_id[address] = note, weakref.ref(array, lambda _: forget(address))
        return self._by_id[address][0]

    def get(self, array: object) -> T | None:
        """The note on `array`, if there is one."""
        entry = self._by_id.get(id(array))
        return None if entry is None else entry[0]
