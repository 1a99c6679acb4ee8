"""The loop behind `scan`, which carries labels from step to step as well as arrays."""

import contextlib
import functools
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from xjax._base.blame import blaming
from xjax._base.errors import MISMATCH_ERRORS, XjaxError
from xjax._base.types import Carry, PyTree, T, Y
from xjax._boundary.flat import Changes, Flat, Key, Label, always_equal
from xjax._boundary.match import Template, only_labels, size_along
from xjax._boundary.moving import to_jax
from xjax._boundary.objects import is_xarray, map_objects
from xjax._boundary.slices import Blocks, missing_dim
from xjax._boundary.walk import map_arrays
from xjax._dynamic.blocks import BlockLabels
from xjax._dynamic.nodes import Node
from xjax._dynamic.recurrence import unrolled
from xjax._jax.arrays import is_jax, to_device
from xjax._jax.enclosing import LoopPosition, current_loops, in_loops
from xjax._mesh.explicit import Change, by_size, made_whole
from xjax._transforms.carry import (
    StepFingerprint,
    as_labels,
    as_nodes,
    at_each_step,
    can_become,
    changed,
    check_later_steps,
    index_changes,
)
from xjax._transforms.nnx_nodes import call_keeping_updates

# The dim of a loop that has none of the user's.
COUNT = "__count__"
# The key of the step's position among the carried arrays. XLA drops it unless a check reads it.
_POSITION = "position"


def _length(xs: PyTree, dim: Hashable, length: int | None, operation: str) -> int:
    labelled = size_along(xs, dim, operation)
    items = jax.tree.leaves(xs, is_leaf=is_xarray)
    plain = [jnp.shape(x)[:1] for x in items if not is_xarray(x) and hasattr(x, "shape")]
    sizes = {(n,) for n in (labelled, length) if n is not None}.union(plain)
    if not sizes:
        if items:
            raise missing_dim(xs, dim, operation)
        raise XjaxError(f"{operation} needs xs or length.")
    if len(sizes) > 1 or () in sizes:
        raise XjaxError(
            f"{operation}: the lengths differ: length={length}, {dim!r} has size {labelled}, and "
            f"the plain arrays in xs start with {plain}."
        )
    return sizes.pop()[0]


def _on_any_mesh(init: PyTree, xs: PyTree, dim: Hashable) -> tuple[PyTree, PyTree]:
    """The arguments of a scan, sharded as it needs them on explicit axes."""

    def walk(tree: PyTree, change: Change) -> PyTree:
        def plain(leaf: PyTree) -> PyTree:
            return change(leaf, (dim, *by_size(leaf)[1:])[: leaf.ndim]) if is_jax(leaf) else leaf

        return map_objects(lambda each: map_arrays(each, change), tree, plain)

    xs, as_slices = made_whole(dim, xs, walk)
    if as_slices is None:
        return init, xs
    return map_objects(lambda each: map_arrays(to_jax(each), as_slices), init), xs


# The moving labels of the carry before each step, and after the last.
History = list[Mapping[Key, Node]]


class Framework(NamedTuple):
    """JAX's functions that a scan needs, or another framework's versions of them."""

    scan: Callable[..., PyTree]
    eval_shape: Callable[..., PyTree]
    # What errors call the loop, if not "scan".
    name: str = ""


class _LabelsMove(Exception):
    """Leaves the trace of a step that has changed the labels of its carry."""


class Loop:
    """One call of `scan`.

    The loop is first traced as if the carry's labels stood still, which they mostly do. If they do
    not, the first step is traced alone to see how they move, their values at all the steps are
    worked out on the host, and the loop is traced again with those.
    """

    def __init__(
        self,
        framework: Framework,
        f: Callable[[Carry, PyTree], tuple[Carry, Y]],
        init: Carry,
        xs: PyTree,
        dim: Hashable,
        length: int | None,
        options: Mapping[str, object],
    ) -> None:
        init, xs = _on_any_mesh(init, xs, dim)
        self._framework, self._f, self._xs, self._dim = framework, f, xs, dim
        self._options, self._operation = options, framework.name or f"scan({dim!r})"
        self._length = _length(xs, dim, length, self._operation)
        # The positions of the steps, in the order that they are taken.
        self._order = range(self._length)[:: -1 if options["reverse"] else 1]
        self._template = Template(init, "The carry", "init")
        self._first, self._start = self._template.labels, self._template.on_device("init")
        # The labels that a step has been seen to change.
        self._moving: list[Key] = []

    def _blocks(self, keep_coords: bool) -> Blocks[BlockLabels]:
        return Blocks(
            self._xs,
            BlockLabels(self._operation, {self._dim: self._length}, squeeze=True),
            plain_too=True,
            keep_coords=keep_coords,
            numbered=bool(self._moving),
        )

    def _rows(self, blocks: Blocks[BlockLabels]) -> list[PyTree]:
        return [
            array if dims is None else jnp.moveaxis(array, dims.index(self._dim), 0)
            for array, dims in blocks.pieces
        ]

    def _step(
        self,
        arrays: dict[str, PyTree],
        x: PyTree,
        moving: Mapping[Key, Node],
        changes: Changes | None = None,
    ) -> tuple[PyTree, PyTree, list[Key]]:
        """The next carry, the result, and the labels that have changed but were not expected to."""
        given = {**as_labels(moving, self._first), **(changes or {})}
        carry = self._template.build(arrays, given)
        with blaming():
            result = call_keeping_updates("scan", self._f, (carry, x), {})
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError(
                f"The function given to {self._operation} must return a pair (carry, y)."
            )
        still = {key: label for key, label in self._first.items() if key not in moving}
        return *result, changed(still, Flat(result[0]).labels) if self._length else []

    def _rehearse(
        self, blocks: Blocks[BlockLabels], step: Callable[[dict[str, PyTree], list[PyTree]], T]
    ) -> T:
        """What `step` finds out in a trace that is then thrown away."""
        found: list[T] = []
        slices = [jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for x in self._rows(blocks)]

        def traced(arrays: dict[str, PyTree], slices: list[PyTree]) -> None:
            found.append(step(arrays, slices))
            blocks.labels.close()

        self._framework.eval_shape(traced, self._start, slices)
        return found[0]

    def _history(self, keep_coords: bool) -> History | None:
        """The history of the moving labels, or None if the first step shows that more move."""
        first = as_nodes(self._first, self._first, self._moving)

        def step(arrays: dict[str, PyTree], slices: list[PyTree]) -> History | None:
            x = blocks.inside(slices, only=self._order[0])
            position = blocks.labels.positions.get(self._dim, Node(0))
            before = at_each_step({self._order[0]: first}, position)
            carry, _, more = self._step(arrays, x, before)
            self._moving += more
            if more or not before:
                return None
            after = as_nodes(self._moved(carry), self._first, before)
            return unrolled(position, self._order, first, before, after)

        with self._blocks(keep_coords) as blocks:
            return self._rehearse(blocks, step)

    def _moved(self, carry: PyTree) -> dict[Key, Label]:
        labels = Flat(carry).labels
        for key in self._moving:
            if key not in labels or not can_become(self._first[key], labels[key]):
                raise self._irregular(key)
        return labels

    def _irregular(self, key: Key) -> Exception:
        return XjaxError(
            f"{self._operation}: the labels of {key[1]!r} in the carry{key[0]} do not change in "
            "the same way at each step.\nCompute the next ones from the carry's or the slice's "
            f"own, as in carry.assign_coords({key[1]}=carry.{key[1]} + step), or drop them."
        )

    def _loop(self, keep_coords: bool, history: History) -> tuple[PyTree, PyTree]:
        blocks, last_carry = self._blocks(keep_coords), None
        outer = current_loops()

        def step(arrays: dict[str, PyTree], slices: list[PyTree]) -> tuple[PyTree, list[PyTree]]:
            nonlocal last_carry
            x = blocks.inside(slices)
            before, after = (self._by_position(each, blocks) for each in (history, history[1:]))
            dim, along = None if self._dim == COUNT else self._dim, blocks.labels_along(self._dim)
            with in_loops(
                *outer, LoopPosition("step", dim, lambda: arrays[_POSITION], self._length, along)
            ):
                carry, y, more = self._step(arrays, x, before)
            if more:
                self._moving += more
                raise _LabelsMove
            blocks.labels.check_static_parts(carry)
            labels = self._moved(carry)
            for key, expected in as_labels(after, self._first).items():
                if not always_equal(labels[key].variable, expected.variable):
                    raise self._irregular(key)
            as_at_first = Flat(carry).build(changes=self._without_variation(labels, blocks))
            last = Flat(as_at_first).build(
                changes=as_labels(history[-1] if history else {}, self._first)
            )
            last_carry = only_labels(last)
            matched = self._template.next_carry(as_at_first, arrays)
            matched[_POSITION] = arrays[_POSITION] + np.int32(self._order.step)
            return matched, [piece.array for piece in blocks.take(y)]

        with blocks:
            final, stacked = self._framework.scan(
                step,
                self._start | {_POSITION: to_device(np.int32(self._order.start))},
                self._rows(blocks),
                length=self._length,
                **self._options,
            )
            ys = blocks.join(stacked, all_coords=True)
        if not self._length:
            return self._template.build(final), ys
        carry = self._template.labelled_as(last_carry, final)
        if self._length > 1:
            fingerprint = functools.partial(
                self._fingerprint, keep_coords, history, Flat(carry).labels
            )
            changes = index_changes(self._first, Flat(carry).labels)
            check_later_steps(self._operation, changes, fingerprint)
        self._check_lost(carry, blocks.coords.keys() - blocks.absent, keep_coords, history)
        return self._without_outdated(carry, blocks.absent), ys

    def _fingerprint(
        self, keep_coords: bool, history: History, last: Mapping[Key, Label], changes: Changes
    ) -> StepFingerprint:
        """What a step does if its carry has these changes. `last` has the labels to expect."""

        def step(arrays: dict[str, PyTree], slices: list[PyTree]) -> tuple[PyTree, bool]:
            x = blocks.inside(slices)
            carry, y, _ = self._step(arrays, x, self._by_position(history, blocks), changes)
            return (carry, y), not changes.keys().isdisjoint(changed(last, Flat(carry).labels))

        with self._blocks(keep_coords) as blocks:
            return self._rehearse(blocks, lambda *given: StepFingerprint.of(lambda: step(*given)))

    def _by_position(self, history: History, blocks: Blocks[BlockLabels]) -> Mapping[Key, Node]:
        if not history:
            return {}
        by_position = dict(zip(self._order, history, strict=False))
        return at_each_step(by_position, blocks.labels.positions[self._dim])

    def _without_variation(
        self, labels: Mapping[Key, Label], blocks: Blocks[BlockLabels]
    ) -> dict[Key, Label | None]:
        """For each label of a step's carry that differs by step, that of `init`, or else None."""
        varying = [key for key, label in labels.items() if blocks.labels.varies(label.variable)]
        return {
            key: self._first[key]
            if key in self._first and can_become(self._first[key], labels[key])
            else None
            for key in (*varying, *self._moving)
        }

    def _check_lost(
        self, carry: PyTree, shown: Collection[Hashable], keep_coords: bool, history: History
    ) -> None:
        """Raise if a step reads a coord that its carry then loses by meeting that of the slice.

        Each step is traced with the coords of `init`, so it would read the start date every time.
        """
        lost = [key for key in self._first.keys() - Flat(carry).labels.keys() if key[1] in shown]
        if not lost:
            return

        def step(arrays: dict[str, PyTree], slices: list[PyTree]) -> None:
            x = blocks.inside(slices)
            self._step(arrays, x, self._by_position(history, blocks), dict.fromkeys(lost))

        try:
            with self._blocks(keep_coords) as blocks:
                self._rehearse(blocks, step)
        except (AttributeError, KeyError) as error:
            name = lost[0][1]
            raise XjaxError(
                f"{self._operation}: the step reads the carry's {name!r}, but returns a carry "
                f"without it, since it differs from the slice's.\nRead the slice's {name!r}, or "
                f"give the next carry one, with .assign_coords({name}=...)."
            ) from error

    def _without_outdated(self, carry: PyTree, hidden: Collection[Hashable]) -> PyTree:
        """The final carry, less the coords that it has kept only because the slices lacked theirs.

        In a loop, a carry's start date meets the date of each slice, and arithmetic drops it.
        """
        kept = Flat(carry).labels.items()
        doubtful = [
            k
            for k, x in kept
            if k[1] in hidden and x.xindex is None and k in self._first and k not in self._moving
        ]
        if not doubtful:
            return carry

        def step(arrays: dict[str, PyTree], slices: list[PyTree]) -> list[Key]:
            after, _, different = self._step(arrays, blocks.inside(slices), {})
            return [key for key in doubtful if key in different or key not in Flat(after).labels]

        try:
            with self._blocks(keep_coords=True) as blocks:
                outdated = self._rehearse(blocks, step)
        except MISMATCH_ERRORS:  # the function was not written for slices that have coords
            outdated = doubtful
        return Flat(carry).build(changes=dict.fromkeys(outdated))

    def run(self, keep_coords: bool) -> tuple[PyTree, PyTree]:
        """The last carry and the stacked results."""
        history = None
        while True:
            try:
                return self._loop(keep_coords, history or [])
            except _LabelsMove:
                pass
            except MISMATCH_ERRORS:
                # Labels that should have moved may be the cause, if they have met a slice's.
                if not (keep_coords and self._first and self._length) or self._moving:
                    raise
                with contextlib.suppress(*MISMATCH_ERRORS):
                    self._history(keep_coords)
                if not self._moving:
                    raise
            while (history := self._history(keep_coords)) is None:
                continue
