"""Questions about a value that its type alone answers, for the paths that each operation takes."""

from collections.abc import Callable


class TypeTest(dict[type, bool]):
    """`test[type(value)]` asks once for each type. `isinstance` of an abstract class is slow."""

    def __init__(self, holds_for: Callable[[type], bool]) -> None:
        self._holds_for = holds_for

    def __missing__(self, cls: type) -> bool:
        self[cls] = self._holds_for(cls)
        return self[cls]
