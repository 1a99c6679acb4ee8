"""Which cells of a dim each array of a program is computed from.

Each cell of an input starts with a span of one position: its own. Steps that move cells move their
spans, and steps that combine cells join theirs. So a window, a shift, a group and a running total
all show how far they reach, whether xarray or `jax.numpy` has put them in the program.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from xjax._dask.moves import MOVES, TooLarge, check_size, counting, known_values, places
from xjax._dask.steps import Step, Steps

CELLWISE = frozenset(
    """abs acos acosh add add_any and asin asinh atan atan2 atanh bessel_i0e bessel_i1e
    bitcast_convert_type cbrt ceil clamp clz complex conj convert_element_type cos cosh digamma div
    eq erf erf_inv erfc exp exp2 expm1 floor ge gt igamma igammac imag integer_pow is_finite le
    lgamma log log1p log2 logistic lt max min mul ne neg nextafter not one_minus_square or polygamma
    population_count pow real reduce_precision regularized_incomplete_beta rem round rsqrt select_n
    shift_left shift_right_arithmetic shift_right_logical sign sin sinh sqrt square sub tan tanh xor
    zeta""".split()
)
_REDUCTIONS = frozenset(
    {"argmax", "argmin", *(f"reduce_{x}" for x in "and max min or prod sum xor".split())}
)
_RUNNING = frozenset(f"cum{x}" for x in "logsumexp max min prod sum".split())
_FAR = np.int32(2**31 - 1)


class Span(NamedTuple):
    """For each cell, the first and the last position that it is computed from, as compact arrays.

    The first is beyond the last for a cell that is computed from none, such as padding.
    """

    first: np.ndarray
    last: np.ndarray

    def varies_along(self, axes: Sequence[int]) -> bool:
        """Whether cells along these axes have different spans."""
        return bool(self.first.ndim) and any(self.first.shape[axis] > 1 for axis in axes)

    def joined(self, axes: Sequence[int]) -> "Span":
        """The spans of all the cells along some axes together."""
        return Span(
            self.first.min(tuple(axes), keepdims=True, initial=_FAR),
            self.last.max(tuple(axes), keepdims=True, initial=-_FAR),
        )

    def along(self, axis: int, size: int) -> "Span":
        """The spans of the slices along one axis."""
        joined = self.joined([i for i in range(self.first.ndim) if i != axis])
        return Span(*(np.broadcast_to(each.ravel(), size).astype(int) for each in joined))


def _each_end(rule: Callable[..., np.ndarray], spans: Sequence[Span]) -> Span:
    """Apply a rule that keeps the least position, and with the signs turned, the greatest."""
    return Span(rule(*(x.first for x in spans)), -rule(*(-x.last for x in spans)))


def _least(*arrays: np.ndarray) -> np.ndarray:
    check_size(np.broadcast_shapes(*(each.shape for each in arrays)), *arrays)
    return functools.reduce(np.minimum, arrays)


def _joined(spans: Sequence[Span]) -> Span:
    distinct = list({id(each): each for each in spans}.values())
    return _each_end(_least, distinct) if distinct[1:] else distinct[0]


def _compacted(span: Span) -> Span:
    """The same, with one cell along each axis on which it has turned out not to vary."""
    for axis in (i for i, size in enumerate(span.first.shape) if size > 1):
        one = Span(*(each.take([0], axis) for each in span))
        span = one if all((x == y).all() for x, y in zip(span, one, strict=True)) else span
    return span


def _least_in_windows(array: np.ndarray, axis: int, behind: int, ahead: int) -> np.ndarray:
    least, size = np.moveaxis(array, axis, 0).copy(), array.shape[axis]
    for rows, reach in (least, min(behind, size)), (least[::-1], min(ahead, size)):
        done = 0
        while step := min(done + 1, reach - done):  # each pass doubles the window
            rows[step:] = np.minimum(rows[step:], rows[:-step])
            done += step
    return np.moveaxis(least, 0, axis)


def axes_of(step: Step) -> Sequence[int] | None:
    """The axes along which a step works, if it treats each place along the others apart."""
    if step.name in _REDUCTIONS or step.name == "xjax_kernel":
        return step.options["axes"]
    if step.name in _RUNNING:
        return [step.options["axis"]]
    if step.name in ("concatenate", "sort"):
        return [step.options["dimension"]]
    if step.name == "rev":
        return step.options["dimensions"]
    if step.name == "pad":
        return [i for i, widths in enumerate(step.options["padding_config"]) if any(widths)]
    if step.name in ("slice", "dynamic_slice", "dynamic_update_slice"):
        part = step.operands[1] if step.name == "dynamic_update_slice" else step
        return [i for i, size in enumerate(step.operands[0].shape) if size != part.shape[i]]
    return () if step.name in CELLWISE else None


def _along_axes(step: Step, axes: Sequence[int], *arrays: np.ndarray) -> np.ndarray:
    """The rule for a step whose results are computed from a whole series, or from a window."""
    reach = step.options["kernel"].reach if step.name == "xjax_kernel" else None
    if reach is None:
        least = _least(*(x.min(tuple(axes), keepdims=True) if x.ndim else x for x in arrays))
        return least.squeeze(tuple(axes)) if step.name in _REDUCTIONS else least
    least = _least(*arrays)
    for axis, (behind, ahead) in zip(axes, reach, strict=True):
        least = _least_in_windows(least, axis, behind, ahead)
    return least


def _of_indices(step: Step, indices: np.ndarray) -> np.ndarray:
    return np.expand_dims(indices.min(-1), step.options["dimension_numbers"][0])


def _gather(
    step: Step, feeds: Sequence[np.ndarray], whole: np.ndarray, indices: np.ndarray
) -> np.ndarray:
    anywhere = np.zeros([1] * len(step.shape), int)
    key = [places(step, i, feeds) if size > 1 else anywhere for i, size in enumerate(whole.shape)]
    whole = whole.min(tuple(i for i, x in enumerate(key) if x is None), keepdims=True)
    known = [anywhere if x is None else x for x in key]
    check_size(np.broadcast_shapes(*(each.shape for each in known)), whole, *known)
    return _least(np.asarray(whole[tuple(known)]), _of_indices(step, indices))


def _scatter(
    step: Step,
    feeds: Sequence[np.ndarray],
    whole: np.ndarray,
    indices: np.ndarray,
    updates: np.ndarray,
) -> np.ndarray:
    updates = _least(updates, _of_indices(step, indices))
    key = {i: places(step, i, feeds) for i in range(whole.ndim)}
    varying = np.array(updates.shape) > 1
    kept = {
        i: x for i, x in key.items() if x is not None and (np.array(x.shape) > 1)[varying].any()
    }
    result = np.full([n if i in kept else 1 for i, n in enumerate(step.shape)], _FAR, np.int32)
    check_size(np.broadcast_shapes(updates.shape, *(x.shape for x in kept.values())), updates)
    *at, values = np.broadcast_arrays(*(kept.get(i, 0) for i in key), updates)
    np.minimum.at(result, tuple(at), values)
    return _least(whole, result)


def _mask_of(step: Step, span: Span, feeds: Sequence[np.ndarray]) -> np.ndarray | None:
    """What a step selects by, if that is known and would add no axis to spans that have one."""
    mask = known_values(step.operands[0], feeds) if step.name == "select_n" else None
    if mask is None:
        return None
    mask, shape = _compacted(Span(mask, mask)).first, span.first.shape
    fits = span.first.size == 1 or np.broadcast_shapes(mask.shape, shape) == shape
    return mask.astype(int) if fits else None


def _select(mask: np.ndarray, _: np.ndarray, *cases: np.ndarray) -> np.ndarray:
    return np.asarray(np.choose(mask, cases))


def _followed(step: Step, given: Sequence[Span | None], feeds: Sequence[np.ndarray]) -> Span | None:
    """The span of a step from those of its operands, or None if there is no rule for it."""
    known, axes = [each for each in given if each is not None], axes_of(step)
    is_across = axes is not None and not any(each.varies_along(axes) for each in known)
    # Single cells that are put in a row make a new axis of the dim.
    is_row = step.name == "concatenate" and all(each.first.size == 1 for each in known)
    if is_across and not is_row and step.name not in _REDUCTIONS:
        joined = _joined(known)
        if joined.first.ndim != len(step.shape):
            return _each_end(lambda x: x.min().reshape([1] * len(step.shape)), [joined])
        if (mask := _mask_of(step, joined, feeds)) is None:
            return joined
        rule = functools.partial(_select, mask)
    elif axes is not None and step.name not in MOVES:
        return _each_end(functools.partial(_along_axes, step, axes), known)
    elif step.name in MOVES:
        rule = functools.partial(MOVES[step.name], step)
    elif step.name == "gather" or step.name.startswith("scatter"):
        rule = functools.partial(_gather if step.name == "gather" else _scatter, step, feeds)
    else:
        return None
    nowhere = (np.full([1] * len(each.shape), _FAR, np.int32) for each in step.operands)
    spans = [x or Span(far, -far) for x, far in zip(given, nowhere, strict=True)]
    return _compacted(_each_end(rule, spans))


def _guessed(step: Step, known: Sequence[Span]) -> Span | None:
    """The span if the step keeps each position to itself, and its size shows which axis that is."""
    lengths = {size for each in known for size in each.first.shape if size > 1}
    axes = [axis for axis, size in enumerate(step.shape) if size in lengths]
    if len(lengths) != 1 or len(axes) != 1 or any(x.first.size not in lengths for x in known):
        return None
    shape = [size if axis in axes else 1 for axis, size in enumerate(step.shape)]
    return _joined([Span(*(end.reshape(shape) for end in each)) for each in known])


class Spans:
    """The spans of a program's steps, in which only some `cells` of the inputs count.

    `axes` has the axis of the dim in each input that has it.
    """

    def __init__(
        self, steps: Steps, axes: Mapping[int, int], feeds: Sequence[np.ndarray], cells: slice
    ) -> None:
        # Steps that are not computed from the dim's cells are in neither of these.
        self.known: dict[Step, Span] = {}
        self.unknown: set[Step] = set()
        # Whether some step has had no rule, so that only a trial can show what it does.
        self.has_guessed = False
        for step in steps.needed:
            if step.name == "input" and step.options["number"] in axes:
                own = counting(step.shape, axes[step.options["number"]])
                start, stop, _ = cells.indices(own.size)
                counts = (own >= start) & (own < stop)
                self.known[step] = Span(np.where(counts, own, _FAR), np.where(counts, own, -_FAR))
            elif not self.unknown.isdisjoint(step.operands):
                self.unknown.add(step)
            elif math.prod(step.shape) and any(each in self.known for each in step.operands):
                self._follow(step, feeds)

    def _follow(self, step: Step, feeds: Sequence[np.ndarray]) -> None:
        given = [self.known.get(each) if math.prod(each.shape) else None for each in step.operands]
        if not any(given):
            return
        try:
            span = _followed(step, given, feeds)
        except TooLarge:
            span = None
        if span is None:
            self.has_guessed, span = True, _guessed(step, list(filter(None, given)))
        if span is None:
            self.unknown.add(step)
        else:
            self.known[step] = span

    def has_cells(self, step: Step) -> bool:
        """Whether a step is computed from cells along the dim."""
        return step in self.known or step in self.unknown
