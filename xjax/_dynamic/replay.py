"""Replaying the graph of one trace on the labels of a later call, to find its compiled function.

JAX's own cache knows only the layouts of dynamic labels. But a trace also depends on all that it
has pinned: two arguments align in one way if they overlap, and in another if they do not. So each
set of answers has its own jitted function. They form a tree. A call replays the first program, and
if it diverges, the step and the answer say which one to try next.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Generic, NamedTuple

from xjax._base.types import T
from xjax._boundary.keys import content_of, layout_of
from xjax._dynamic.nodes import CallScope, Node, Recipe, Value, ancestry

GuardKey = Callable[[Value], object]


class Replayed(NamedTuple):
    """What a call's labels give to the compiled function, and to its results."""

    feeds: list[Value]
    outputs: list[Value]


class Divergence(NamedTuple):
    """The first step at which a call's labels answer otherwise than those of the trace did."""

    step: int
    answer: object


class _Step(NamedTuple):
    """One node. With no recipe it is the next of the call's sources."""

    recipe: Recipe | None
    inputs: tuple[int, ...]
    guard: GuardKey
    answer: object


@functools.cache
def _in_each_block(guard: GuardKey) -> GuardKey:
    return lambda table: tuple(map(guard, table.values()))


def _ignored(value: Value) -> None:
    """The guard of a source that is not pinned: its layout is in the key of JAX's own cache."""


class LabelReplay:
    """The part of a graph that a trace depends on. It keeps none of that call's values."""

    def __init__(self, scope: CallScope, outputs: Sequence[Node]) -> None:
        seen = (node for node in scope.computed if node.must_be_replayed)
        needed = ancestry([*scope.sources, *scope.pinned, *seen, *scope.feeds, *outputs])
        # What does not depend on the call is worked out already.
        nodes = [node for node in needed if node.call]
        used = dict.fromkeys([*(each for node in nodes for each in node.inputs), *outputs])
        constants = [node for node in used if not node.call]
        places = {node: place for place, node in enumerate([*constants, *nodes])}
        self._constants = [node.value for node in constants]
        self._steps = [self._step(node, scope, places) for node in nodes]
        self._feeds = [places[node] for node in scope.feeds]
        self._outputs = [places[node] for node in outputs]
        self._readers = [(node.name, scope.pinned.get(node)) for node in nodes]

    @staticmethod
    def _step(node: Node, scope: CallScope, places: dict[Node, int]) -> _Step:
        guard: GuardKey = layout_of if node.recipe else _ignored
        guard = content_of if node in scope.pinned else guard
        guard = _in_each_block(guard) if node.blocks else guard
        return _Step(node.recipe, tuple(places[x] for x in node.inputs), guard, guard(node.value))

    def replay(self, sources: Sequence[Value]) -> Replayed | Divergence:
        """Run the steps on a call's labels, as far as they answer as the trace's did."""
        values, rest = self._constants.copy(), iter(sources)
        for step, (recipe, inputs, guard, expected) in enumerate(self._steps):
            try:
                value = next(rest) if recipe is None else recipe([values[i] for i in inputs])
            except Exception as error:  # a new trace will raise it where the user's code does
                return Divergence(step, type(error))
            if (answer := guard(value)) != expected:
                return Divergence(step, answer)
            values.append(value)
        return Replayed([values[i] for i in self._feeds], [values[i] for i in self._outputs])

    def reader(self, step: int) -> tuple[Hashable, str | None]:
        """The label behind a step, and the line that read it, if any did."""
        return self._readers[step]

    def is_same(self, other: "LabelReplay") -> bool:
        """Whether two programs do the same on all labels."""

        def key(program: LabelReplay) -> tuple[object, ...]:
            constants = content_of(program._constants)
            return program._steps, program._feeds, program._outputs, constants

        return key(self) == key(other)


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
