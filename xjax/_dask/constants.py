"""Whether a block's program has the numbers that the whole's has.

Spans do not show what Python has worked out while tracing, as in `a / a.time.size` or
`a * (a.time - a.time[0])`. Such numbers are constants of a program, or feeds. So each of a block's
must be one of the whole's, or the block's own slice of one.
"""

import enum
import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from xjax._boundary.keys import content_of
from xjax._dask.moves import places
from xjax._dask.spans import Spans, axes_of
from xjax._dask.steps import Step, Steps

# These work out their constants from the positions of cells, in a way that holds in any block.
_TRUSTED = re.compile(r"groupby\.|resample\.|differentiate")


class Verdict(enum.IntEnum):
    """Whether blocks give what the whole gives. Where that is in doubt, a trial decides."""

    SAME = 0
    IN_DOUBT = 1
    DIFFERENT = 2


class Number(NamedTuple):
    """A constant or a feed that reaches a result."""

    values: np.ndarray
    # Whether the user's own arithmetic takes it. Inside an operation it may depend on the size.
    is_direct: bool


def _own_values(step: Step, feeds: Sequence[np.ndarray]) -> np.ndarray | None:
    if step.name == "iota":
        return np.arange(step.shape[step.options["dimension"]])
    if step.name == "input" and step.options["number"] < len(feeds):
        return np.asarray(feeds[step.options["number"]])
    if step.name != "constant":
        return None
    value = step.options["value"]
    is_key = isinstance(value, jax.Array) and jax.dtypes.issubdtype(
        value.dtype, jax.dtypes.prng_key
    )
    return np.asarray(jax.random.key_data(value) if is_key else value)


def _is_trivial(values: np.ndarray) -> bool:
    """Masks and counts are made of these, in whichever form suits the size of the data."""
    return values.size == 1 and (values.item() in (0, 1, -1) or not abs(values.item()) < np.inf)


def _uses(steps: Steps, spans: Spans) -> dict[Step, bool]:
    """The steps whose values reach a result, each with whether it does so directly."""
    uses = dict.fromkeys(steps.outputs, True)
    for step in (each for each in reversed(steps.needed) if each in uses):
        is_indexing = step.name == "gather" or step.name.startswith("scatter")
        span = spans.known.get(step.operands[0]) if step.name == "gather" else None
        for i, operand in enumerate(step.operands):
            is_index = is_indexing and i == 1
            if spans.has_cells(operand):
                uses[operand] = True
            elif is_index and span and span.varies_along(step.options["dimension_numbers"][2]):
                continue  # the spans have followed these positions
            elif not (spans.has_cells(step) and _TRUSTED.search(step.scope)):
                # What a mean divides by counts, though it is inside an operation.
                is_inside = spans.has_cells(step) and step.scope and step.name != "div"
                is_direct = uses[step] and not (is_inside or is_index)
                uses[operand] = uses.get(operand, False) or is_direct
    return uses


def _layout(step: Step, spans: Spans, feeds: Sequence[np.ndarray]) -> np.ndarray | None:
    """For a step that treats some cells of the dim apart, as `a[0] *= 2` does: which those are."""
    is_scatter = step.name.startswith("scatter") and step.name != "scatter-add"
    span = spans.known.get(step.operands[0] if is_scatter else step)
    if span is None or _TRUSTED.search(step.scope):
        return None
    if step.name == "concatenate" and all(map(spans.has_cells, step.operands)):
        lengths = [each.shape[step.options["dimension"]] for each in step.operands]
        is_along = span.varies_along([step.options["dimension"]])
        return np.repeat(np.arange(len(lengths)), lengths) if is_along else None
    for axis in step.options["dimension_numbers"][2] if is_scatter else ():
        if span.varies_along([axis]) and (written := places(step, axis, feeds)) is not None:
            return np.isin(np.arange(step.shape[axis]), written).astype(int)
    return None


def numbers_of(steps: Steps, spans: Spans, feeds: Sequence[np.ndarray]) -> list[Number]:
    """The constants, feeds and layouts of a program that can change its results."""
    uses = _uses(steps, spans)
    found = [(_own_values(step, feeds), is_direct) for step, is_direct in uses.items()]
    found += [(_layout(step, spans, feeds), True) for step in uses if step.operands]
    return [Number(x, is_direct) for x, is_direct in found if x is not None and not _is_trivial(x)]


def mixes_constants(steps: Steps, spans: Spans, size: int) -> bool:
    """Whether a step may work along a dim of this size on what is not data, and so has no spans."""
    constant = (step for step in _uses(steps, spans) if not spans.has_cells(step))
    return any(
        operand.shape[axis] == size
        for step in constant
        for operand in step.operands
        for axis in axes_of(step) or ()
        if operand.shape and not _TRUSTED.search(step.scope)
    )


def _equal(left: np.ndarray, right: np.ndarray) -> bool:
    if left is right or left.shape != right.shape:
        return left is right
    return bool(((left == right) | ((left != left) & (right != right))).all())


class Window(NamedTuple):
    """Where a block is along a dim of `size` cells, and where its own cells are in it."""

    size: int
    cells: slice
    own: slice

    def part_of(self, whole: np.ndarray, block: np.ndarray) -> np.ndarray | None:
        """The block's slice of `whole`, if `block` has the shape of that."""
        if whole.ndim != block.ndim:
            return None
        pairs = zip(whole.shape, block.shape, strict=True)
        part = whole[tuple(self.cells if a == self.size != b else slice(None) for a, b in pairs)]
        return part if part.shape == block.shape else None

    def agree_inside(self, part: np.ndarray, block: np.ndarray) -> bool:
        """Whether two arrays differ only in the halo."""
        length = self.cells.stop - self.cells.start
        own = tuple(self.own if n == length else slice(None) for n in block.shape)
        return _equal(part[own], block[own])


def compare(whole: Sequence[Number], block: Sequence[Number], window: Window) -> Verdict:
    """What the numbers of a block's program say."""
    unmet, strangers = set(range(len(whole))), []
    for number in block:
        parts = {i: window.part_of(each.values, number.values) for i, each in enumerate(whole)}
        alike = {i: part for i, part in parts.items() if part is not None}
        met = {i for i, part in alike.items() if _equal(part, number.values)}
        unmet -= met
        strangers += [] if met else [(number, alike)]
    for number, alike in strangers:
        others = [part for i, part in alike.items() if i in unmet and whole[i].is_direct]
        is_near = any(window.agree_inside(part, number.values) for part in others)
        if number.is_direct and others and not is_near:
            return Verdict.DIFFERENT
    return Verdict.IN_DOUBT if strangers or unmet else Verdict.SAME


def recipes(steps: Steps, spans: Spans, feeds: Sequence[np.ndarray]) -> dict[Step, Hashable]:
    """For each step that takes in no cells of the dim, a key that stands for its value."""
    keys: dict[Step, Hashable] = {}
    for step in (each for each in steps.needed if not spans.has_cells(each)):
        values = _own_values(step, feeds)
        own = step.options.get("number", 0) - len(feeds) if values is None else content_of(values)
        keys[step] = hash((step.name, step.shape, own, *map(keys.get, step.operands)))
    return keys


def of_program(steps: Steps) -> list[np.ndarray]:
    """All the constants of a program."""
    return [values for step in steps.needed if (values := _own_values(step, ())) is not None]


def totals(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """The total size of each array. Unlike a checksum, it can allow for another CPU's rounding."""
    sizes = (abs(np.asarray(each)) for each in arrays)
    return np.array([each.sum(dtype=float, where=np.isfinite(each)) for each in sizes])
