"""Where JAX's primitives move cells to, worked out in NumPy on compact arrays.

A compact array has one cell along each axis on which it does not vary. So a table for a whole store
of (time, lat, lon) that varies only in time takes no more room than the labels do.
"""

import bisect
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from xjax._base.types import PyTree
from xjax._dask.steps import Step

# A compact array may grow to this many cells, or to this many times what it has.
_MOST_CELLS, _MOST_GROWTH = 2**22, 64
# Values are followed back through this many steps.
_DEEPEST = 32


class TooLarge(Exception):
    """A compact array would be nearly as large as the data."""


def check_size(shape: Iterable[int], *sources: np.ndarray) -> None:
    """Raise `TooLarge` if an array of this shape is too much to make from `sources`."""
    if math.prod(shape) > max(_MOST_CELLS, *(_MOST_GROWTH * each.size for each in sources)):
        raise TooLarge


def expanded(array: np.ndarray, shape: Sequence[int], axes: Iterable[int]) -> np.ndarray:
    """A compact array with all the cells of `shape` along `axes`."""
    chosen = set(axes)
    larger = [shape[i] if i in chosen else size for i, size in enumerate(array.shape)]
    check_size(larger, array)
    return np.broadcast_to(array, larger)


def counting(shape: Sequence[int], axis: int) -> np.ndarray:
    """Each cell's position along an axis."""
    positions = np.arange(shape[axis], dtype=np.int32)
    return np.expand_dims(positions, [i for i in range(len(shape)) if i != axis])


def _broadcast(step: Step, array: np.ndarray) -> np.ndarray:
    axes = step.options["broadcast_dimensions"]
    new = [axis for axis in range(len(step.shape)) if axis not in axes]
    return np.expand_dims(array.transpose(np.argsort(axes)), new)


def _reshape(step: Step, array: np.ndarray) -> np.ndarray:
    order = step.options["dimensions"] or range(array.ndim)
    array, old = array.transpose(order), [step.operands[0].shape[axis] for axis in order]
    before, after = (list(itertools.accumulate(x, operator.mul)) for x in (old, step.shape))
    # The axes fall into runs that hold the same cells on both sides. A run is known by its end.
    ends = sorted({1, *set(before).intersection(after)})
    old_runs, new_runs = ([bisect.bisect_left(ends, n) for n in x] for x in (before, after))
    varying = {run for run, size in zip(old_runs, array.shape, strict=True) if size > 1}
    whole = expanded(array, old, (i for i, run in enumerate(old_runs) if run in varying))
    sizes = zip(step.shape, new_runs, strict=True)
    return whole.reshape([size if run in varying else 1 for size, run in sizes])


def _slice(step: Step, array: np.ndarray) -> np.ndarray:
    starts, ends = step.options["start_indices"], step.options["limit_indices"]
    cuts = map(slice, starts, ends, step.options["strides"] or [1] * array.ndim)
    return array[(..., *(x if n > 1 else slice(1) for x, n in zip(cuts, array.shape, strict=True)))]


def _pad(step: Step, array: np.ndarray, fill: np.ndarray) -> np.ndarray:
    for axis, (before, after, between) in enumerate(step.options["padding_config"]):
        if before or after or between:
            array = np.moveaxis(expanded(array, step.operands[0].shape, [axis]), axis, 0)
            places = before + np.arange(len(array)) * (between + 1)
            is_kept = (places >= 0) & (places < step.shape[axis])
            padded = np.full((step.shape[axis], *array.shape[1:]), fill, array.dtype)
            padded[places[is_kept]] = array[is_kept]
            array = np.moveaxis(padded, 0, axis)
    return array


def _concatenate(step: Step, *arrays: np.ndarray) -> np.ndarray:
    axis = step.options["dimension"]
    axes = {axis, *(i for each in arrays for i, size in enumerate(each.shape) if size > 1)}
    pairs = zip(arrays, step.operands, strict=True)
    return np.concatenate([expanded(x, like.shape, axes) for x, like in pairs], axis)


# Each takes a step and a compact array for each of its operands, and gives one for its result.
MOVES: dict[str, Callable[..., np.ndarray]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": _concatenate,
    "pad": _pad,
    "reshape": _reshape,
    "rev": lambda step, array: np.flip(array, step.options["dimensions"]),
    "slice": _slice,
    "squeeze": lambda step, array: array.squeeze(tuple(step.options["dimensions"])),
    "transpose": lambda step, array: array.transpose(step.options["permutation"]),
}
# What JAX does to positions and masks before it uses them.
_ARITHMETIC: dict[str, Callable[..., np.ndarray]] = {
    **{x: getattr(operator, x) for x in "add eq ge gt le lt mul ne neg sub".split()},
    "clamp": lambda low, values, high: np.clip(values, low, high),
    "convert_element_type": np.asarray,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "not": np.invert,
    "select_n": lambda which, *cases: np.choose(which.astype(int), cases),
}


@np.errstate(all="ignore")
def _computed(step: Step, *operands: PyTree) -> np.ndarray:
    if step.name in MOVES:
        return MOVES[step.name](step, *operands)
    check_size(np.broadcast_shapes(*(x.shape for x in operands)), *operands)
    return np.asarray(_ARITHMETIC[step.name](*operands), step.options.get("new_dtype"))


def known_values(step: Step, feeds: Sequence[np.ndarray]) -> np.ndarray | None:
    """The values of a step, if they follow simply from constants and the first inputs, `feeds`."""

    @functools.cache
    def values_of(step: Step, depth_left: int) -> np.ndarray | None:
        if step.name == "constant":
            return np.asarray(step.options["value"])
        if step.name == "input":
            number = step.options["number"]
            return np.asarray(feeds[number]) if number < len(feeds) else None
        if step.name == "iota":
            return counting(step.shape, step.options["dimension"])
        if not depth_left or (step.name not in MOVES and step.name not in _ARITHMETIC):
            return None
        found = (values_of(each, depth_left - 1) for each in step.operands)
        operands = list(itertools.takewhile(lambda each: each is not None, found))
        return _computed(step, *operands) if len(operands) == len(step.operands) else None

    try:
        return values_of(step, _DEEPEST)
    except TooLarge:
        return None


def _column(indices: Step, number: int, feeds: Sequence[np.ndarray]) -> np.ndarray | None:
    """The positions along one axis. They may be known although those along another are not."""
    if indices.name == "concatenate" and len(indices.operands) == indices.shape[-1]:
        indices, number = indices.operands[number], 0
    values = known_values(indices, feeds)
    return None if values is None else values[..., min(number, values.shape[-1] - 1)].astype(int)


def places(step: Step, axis: int, feeds: Sequence[np.ndarray]) -> np.ndarray | None:
    """Where each cell that is gathered or scattered lies along an axis of the first operand."""
    windows, dropped, indexed, batched, batched_indices = step.options["dimension_numbers"]
    whole, indices, *updates = step.operands
    shape = updates[0].shape if updates else step.shape
    if axis in batched:
        others = [i for i in range(len(shape)) if i not in windows]
        return counting(shape, others[batched_indices[batched.index(axis)]])
    offsets, width = np.zeros([1] * len(shape), int), 1
    if axis not in dropped:
        own = windows[sum(i not in (*dropped, *batched) for i in range(axis))]
        offsets, width = counting(shape, own), shape[own]
    if axis not in indexed or width == whole.shape[axis]:
        return offsets
    if (starts := _column(indices, indexed.index(axis), feeds)) is None:
        return None
    return offsets + np.expand_dims(np.clip(starts, 0, whole.shape[axis] - width), windows)
