"""Deciding which compiled function may serve a call's dynamic labels.

JAX's own cache knows only the layouts of dynamic labels. But a trace also depends on all that it
has pinned: two arguments align in one way if they overlap, and in another if they do not. So each
set of answers has its own jitted function. They form a tree. A call replays the first program, and
if it diverges, the step and the answer say which one to try next.
"""

from collections.abc import Sequence
from typing import Generic, NamedTuple

from xjax._base.types import T
from xjax._dynamic.nodes import Value
from xjax._dynamic.program import Divergence, LabelReplay, Replayed


class Variant(Generic[T]):
    """A jitted function, the program of its trace, and where to go for other answers."""

    def __init__(self, function: T, program: LabelReplay) -> None:
        self.function, self.program = function, program
        self.branches: dict[Divergence, Variant[T]] = {}


class Hit(NamedTuple, Generic[T]):
    """The variant that serves a call, and what its program gave."""

    variant: Variant[T]
    replayed: Replayed


class Miss(NamedTuple, Generic[T]):
    """The last variant that a call has tried, and where it diverged."""

    variant: Variant[T]
    divergence: Divergence


def find(variant: Variant[T], sources: Sequence[Value]) -> Hit[T] | Miss[T]:
    """The variant for these labels, starting from the root of a tree."""
    while isinstance(outcome := variant.program.replay(sources), Divergence):
        if outcome not in variant.branches:
            return Miss(variant, outcome)
        variant = variant.branches[outcome]
    return Hit(variant, outcome)
