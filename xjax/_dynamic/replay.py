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


class Step(NamedTuple):
    """One node. With no recipe it is the next of the call's sources."""

    recipe: Recipe | None
    # Places among the constants and then the steps.
    inputs: tuple[int, ...]
    is_pinned: bool
    # For messages: the label behind it, and the lines that have read it and made it, if known.
    name: Hashable
    reader: str | None
    line: str | None


class Plan(NamedTuple):
    """The part of a graph that a trace depends on. `feeds` and `outputs` are places too."""

    constants: list[Value]
    steps: list[Step]
    feeds: list[int]
    outputs: list[int]

    def values(self, sources: Sequence[Value]) -> list[Value]:
        """The value of each step for some labels."""
        values, rest = self.constants.copy(), iter(sources)
        for recipe, inputs, *_, line in self.steps:
            try:
                values.append(next(rest) if recipe is None else recipe([values[i] for i in inputs]))
            except Exception as error:
                error.add_note(f"This is at {line}")
                raise
        return values[len(self.constants) :]


@functools.cache
def _in_each_block(guard: GuardKey) -> GuardKey:
    return lambda table: tuple(map(guard, table.values()))


def _ignored(value: Value) -> None:
    """The guard of a source that is not pinned: its layout is in the key of JAX's own cache."""


def _guard(step: Step) -> GuardKey:
    guard: GuardKey = content_of if step.is_pinned else layout_of if step.recipe else _ignored
    return _in_each_block(guard) if step.recipe and step.recipe.counts else guard


class LabelReplay:
    """A plan, and what each step must answer. It keeps none of the `values` that it is given."""

    def __init__(self, plan: Plan, values: Sequence[Value]) -> None:
        self.plan = plan
        guarded = zip(plan.steps, map(_guard, plan.steps), values, strict=True)
        self._steps = [(x.recipe, x.inputs, guard, guard(value)) for x, guard, value in guarded]

    @classmethod
    def of(cls, scope: CallScope, outputs: Sequence[Node]) -> "LabelReplay":
        """That of the trace which has just ended."""
        seen = (node for node in scope.computed if node.must_be_replayed)
        needed = ancestry([*scope.sources, *scope.pinned, *seen, *scope.feeds, *outputs])
        # What does not depend on the call is worked out already.
        nodes = [node for node in needed if node.call]
        used = dict.fromkeys([*(each for node in nodes for each in node.inputs), *outputs])
        constants = [node for node in used if not node.call]
        places = {node: place for place, node in enumerate([*constants, *nodes])}

        def step(node: Node) -> Step:
            inputs, reader = tuple(places[x] for x in node.inputs), scope.pinned.get(node)
            return Step(node.recipe, inputs, node in scope.pinned, node.name, reader, node.line)

        feeds, results = ([places[node] for node in each] for each in (scope.feeds, outputs))
        plan = Plan([node.value for node in constants], list(map(step, nodes)), feeds, results)
        return cls(plan, [node.value for node in nodes])

    def replay(self, sources: Sequence[Value]) -> Replayed | Divergence:
        """Run the steps on a call's labels, as far as they answer as the trace's did."""
        constants, _, feeds, outputs = self.plan
        values, rest = constants.copy(), iter(sources)
        for step, (recipe, inputs, guard, expected) in enumerate(self._steps):
            try:
                value = next(rest) if recipe is None else recipe([values[i] for i in inputs])
            except Exception as error:  # a new trace will raise it where the user's code does
                return Divergence(step, type(error))
            if (answer := guard(value)) != expected:
                return Divergence(step, answer)
            values.append(value)
        return Replayed([values[i] for i in feeds], [values[i] for i in outputs])

    def is_same(self, other: "LabelReplay") -> bool:
        """Whether two programs do the same on all labels."""

        def key(program: LabelReplay) -> tuple[object, ...]:
            constants, _, feeds, outputs = program.plan
            return program._steps, feeds, outputs, content_of(constants)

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
