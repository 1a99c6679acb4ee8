"""Arguments that give one name or several."""

from collections.abc import Hashable, Iterable

Names = Hashable | Iterable[Hashable]


def as_names(names: Names) -> tuple[Hashable, ...]:
    """One name, or several, as a tuple."""
    return tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)
