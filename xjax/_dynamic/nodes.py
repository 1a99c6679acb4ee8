"""The nodes of the graph, and the scopes over which their values vary.

A node that depends on the blocks of a vmap or a scan has a table of values, one for each block.
Its function is simply called for each, so a slice gets what a Python loop would give it.
"""

import itertools
import operator
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax

# An array, an index, or whatever else a function of those has returned.
Value: TypeAlias = Any
Function = Callable[..., Value]
_serials = itertools.count()

# The serials of the scopes that are still in memory. If there are none, nothing is dynamic.
live_scopes: set[int] = set()
# What must be done before labels are made dynamic.
preparations: list[Callable[[], None]] = []


class Scope:
    """What the two kinds of scope share."""

    def __init__(self) -> None:
        # An inner scope starts after an outer one, so this orders them.
        self.serial = next(_serials)
        for prepare in preparations:
            prepare()
        live_scopes.add(self.serial)
        weakref.finalize(self, live_scopes.discard, self.serial)
        self.is_open = True
        # The nodes made so far, so that doing the same thing twice gives the same node.
        self.nodes: dict[Hashable, Node] = {}

    def close(self) -> None:
        """End the trace. JAX's caches may keep its nodes, but need not keep all the others."""
        self.is_open = False
        self.nodes.clear()


class CallScope(Scope):
    """One trace of a jitted function, and all that it has asked of the call's labels.

    `inputs` are the tracers of the feeds. A first trace has none, and finds out which it needs.
    """

    def __init__(self, inputs: Sequence[jax.Array]) -> None:
        super().__init__()
        self.inputs = inputs
        self.sources: list[Node] = []
        # Each fed node, with its position among the feeds.
        self.feeds: dict[Node, int] = {}
        # Each pinned node, with the line of the user's code that read it.
        self.pinned: dict[Node, str | None] = {}
        # Their serials, once the trace has ended. They can still be read.
        self.once_pinned: set[int] = set()
        self.computed: list[Node] = []
        # How often anything has been asked of its nodes.
        self.uses = 0

    def close(self) -> None:
        super().close()
        # Tracers must not outlive their trace, and nodes would keep this scope alive in a cycle.
        self.inputs, self.sources, self.feeds, self.computed = (), [], {}, []
        self.once_pinned, self.pinned = {node.serial for node in self.pinned}, {}


class BlockScope(Scope):
    """One trace of a function that stands for `count` blocks along one dim.

    `index` is the traced number of the block. `refuse` is told of an error that the Python loop
    would not have met at each step, so that it can be raised again if user code swallows it.
    """

    def __init__(
        self,
        count: int,
        index: jax.Array,
        explain: Callable[[Hashable], str],
        refuse: Callable[[Exception], None],
    ) -> None:
        super().__init__()
        self.count, self.explain, self.refuse = count, explain, refuse
        self.index: jax.Array | int = index

    def close(self) -> None:
        super().close()
        self.index = 0


class Recipe(NamedTuple):
    """How to compute a node's value from those of its inputs."""

    function: Function
    # The number of blocks along each axis of the node's table. With none, it has a plain value.
    counts: tuple[int, ...]
    # For each input, which of those axes each of its own is. None is one that is gathered.
    axes: tuple[tuple[int | None, ...], ...]
    # How many blocks are gathered into one list.
    gathered: int

    def blocks(self) -> Iterator[tuple[int, ...]]:
        """The keys of the node's table."""
        return itertools.product(*map(range, self.counts))

    def at(self, block: tuple[int, ...], inputs: Sequence[Value]) -> Value:
        """The value in one block."""

        def part(value: Value, axes: tuple[int | None, ...]) -> Value:
            if None in axes:
                rows = range(self.gathered)
                return [value[tuple(i if k is None else block[k] for k in axes)] for i in rows]
            return value[tuple(block[k] for k in axes)] if axes else value  # type: ignore[index]

        return self.function(*map(part, inputs, self.axes))

    def __call__(self, inputs: Sequence[Value]) -> Value:
        if self.counts:
            return {block: self.at(block, inputs) for block in self.blocks()}
        return self.at((), inputs) if self.gathered else self.function(*inputs)


class Node:
    """One value that is computed from dynamic labels. `name` is that of one of those labels."""

    __slots__ = (
        "blocks",
        "call",
        "gathers",
        "inputs",
        "line",
        "must_be_replayed",
        "name",
        "recipe",
        "serial",
        "value",
    )

    def __init__(
        self,
        value: Value,
        name: Hashable = None,
        call: CallScope | None = None,
        blocks: tuple[BlockScope, ...] = (),
    ) -> None:
        self.value, self.name, self.call, self.blocks = value, name, call, blocks
        self.serial = next(_serials)
        # A node that has none of these is a call's own labels, or a constant.
        self.recipe: Recipe | None = None
        self.inputs: tuple[Node, ...] = ()
        self.gathers: BlockScope | None = None
        # In an export, the line of the user's code that has made it.
        self.line: str | None = None
        # Even if its value goes no further, the trace has seen its shape and its dtype, and that
        # it raises no error. Each of those may depend on the labels.
        self.must_be_replayed = True

    @property
    def values(self) -> Iterable[Value]:
        """Its value in each block of the call that is being traced."""
        return self.value.values() if self.blocks else (self.value,)

    @property
    def example(self) -> Value:
        """Its first value. A trace may depend on the layout of that, and on nothing else."""
        return next(iter(self.values))

    @property
    def is_constant(self) -> bool:
        """Whether it is the same in every call and block."""
        return self.call is None and not self.blocks

    @property
    def is_current(self) -> bool:
        """Whether the traces that it belongs to are still going on."""
        return all(scope.is_open for scope in (self.call, *self.blocks) if scope)


def ancestry(nodes: Iterable[Node]) -> list[Node]:
    """These nodes and all that they are computed from, each after its inputs."""
    found, waiting = set(), list(nodes)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += node.inputs
    return sorted(found, key=operator.attrgetter("serial"))
