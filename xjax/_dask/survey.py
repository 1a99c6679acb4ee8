"""Deciding, with no data read, how a function can be run on blocks.

The function is traced on the whole labels. The spans of its results show where the dim can be cut,
or what halo a block needs. Each block is then traced too, and must have the labels, the spans and
the numbers that the whole has there. If that leaves a doubt, a trial on values decides.
"""

import functools
import math
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xjax._base.errors import XjaxError
from xjax._boundary.flat import Key
from xjax._dask import constants
from xjax._dask.additivity import Additivity
from xjax._dask.constants import Verdict, Window
from xjax._dask.cutting import Chunking, Region
from xjax._dask.job import Job, Traced, needing_all
from xjax._dask.results import (
    check_labelled,
    difference_in_labels,
    own_cells,
    positions_in,
    result_of,
)
from xjax._dask.spans import Span, Spans

# Numbers that come from labels are worked out on the host, and may be as large as the data. If
# those of the whole would be larger than this, it is surveyed in stretches of several blocks.
_MOST_BYTES = 2**28
# For a sum, each block costs a pass over its stretch.
_LONGEST_STRETCH_OF_SUM = 2**16
# These reach as far as they are told to, however long the dim is.
_WINDOWS = re.compile(r"rolling\.|shift|[bf]fill")


class _View:
    """The trace of a region, as seen along one dim."""

    def __init__(self, job: Job, region: Region, dim: Hashable) -> None:
        self.job, self.region, self.dim = job, region, dim
        self.window = job.cuts[dim].window(*region[dim])
        self.size = self.window.stop - self.window.start
        self.traced: Traced = job.trace(region)
        self.spans = self.spans_from(slice(None))
        self.numbers = constants.numbers_of(self.traced.steps, self.spans, self.traced.feeds)

    def spans_from(self, cells: slice) -> Spans:
        return Spans(self.traced.steps, self.traced.axes_of(self.dim), self.traced.feeds, cells)

    @functools.cached_property
    def recipes(self) -> dict[Key, Hashable]:
        """Those of the results that take in no cells of the dim."""
        keys = constants.recipes(self.traced.steps, self.spans, self.traced.feeds)
        return {key: keys[step] for key, step in self.traced.outputs.items() if step in keys}

    def series(self) -> Iterator[tuple[Key, Span]]:
        """The span of each result along the dim, where it is known."""
        check_labelled(result := self.traced.result)
        for key, step in self.traced.outputs.items():
            variable = result.variables[key]
            if self.dim not in variable.dims and self.spans.has_cells(step):
                finding = f"{result.name_of(key)} is a reduction of it"
                raise self.job.refusal(self.dim, finding, needing_all(self.dim))
            if step in self.spans.known:
                axis = variable.dims.index(self.dim)
                yield key, self.spans.known[step].along(axis, step.shape[axis])

    def own_series(self) -> dict[Key, np.ndarray]:
        """The same without the halo, as two rows of positions in the whole dim."""
        found = {}
        for key, span in self.series():
            own = own_cells(self.job, self.region, self.dim, self.traced.result.objects[key[0]])
            found[key] = np.where(span.first <= span.last, np.add(span, self.window.start), -1)[
                :, own
            ]
        return found

    def widest(self, most: int) -> str:
        """The first operation in which a cell takes in others that are more than `most` apart."""
        wide = (
            x
            for x, span in self.spans.known.items()
            if (span.last > span.first + float(most)).any()
        )
        return next((step.title for step in wide), "it")

    def blocks(self) -> Iterator[tuple[int, "_View"]]:
        """The view of each of its blocks."""
        first, last = self.region[self.dim]
        for i in range(first, last + 1):
            try:
                yield i, _View(self.job, {**self.region, self.dim: (i, i)}, self.dim)
            except (ValueError, LookupError, TypeError) as error:
                finding = f"it runs on the whole, but on a block it raises {error!r}"
                raise self.job.refusal(self.dim, finding) from error

    def verdict_on(self, block: "_View") -> Verdict:
        """What the numbers of one of its blocks say. A difference is an error."""
        start, own = block.window.start - self.window.start, block.region[self.dim]
        cells = slice(start, start + block.size)
        window = Window(self.size, cells, self.job.cuts[self.dim].own(*own))
        verdict = constants.compare(self.numbers, block.numbers, window)
        if verdict is Verdict.DIFFERENT:
            raise self.job.refusal(
                self.dim,
                "it computes numbers from all the labels, or from how many there are, and gets "
                f"others for {self.job.describe(block.region)}",
                "Work those numbers out before the call, and pass them as an argument.",
            )
        return Verdict.IN_DOUBT if block.spans.has_guessed else verdict

    def is_in_doubt(self) -> bool:
        """Whether the program has steps that only a trial can judge."""
        steps, spans = self.traced.steps, self.spans
        return spans.has_guessed or constants.mixes_constants(steps, spans, self.size)


def _stretches(job: Job, dim: Hashable, longest: float = math.inf) -> Iterator[_View]:
    """The whole; or if that is too large to trace, stretches along `dim` that share a block."""
    cut, first = job.cuts[dim], dict.fromkeys(job.cuts, (0, 0))
    count = math.prod(each.blocks for each in job.cuts.values())
    feeds = job.trace(first).feeds if job.streamed_bytes > _MOST_BYTES else ()
    affordable = _MOST_BYTES // max(sum(each.nbytes for each in feeds), 1)
    others = {d: (0, x.blocks - 1) for d, x in job.cuts.items()} if count <= affordable else first
    length = max(2, int(min(affordable, longest * cut.blocks / cut.edges[-1])))
    for start in range(0, max(cut.blocks - 1, 1), length - 1):
        yield _View(job, {**others, dim: (start, min(start + length, cut.blocks) - 1)}, dim)


def _moved_edges(cut: Chunking, covers: np.ndarray) -> tuple[int, ...] | None:
    """The nearest edges that fall inside no cover, unless a block would grow too much."""
    size, edges = cut.edges[-1], np.array(cut.edges)
    opened, closed = (np.bincount(ends + 1, minlength=size + 1) for ends in covers)
    is_free = np.cumsum(opened - closed) == 0
    if is_free[edges].all():
        return cut.edges
    is_free[covers[0].max() + 1 : size] = False  # no block is left with nothing to give
    (free,) = np.nonzero(is_free)
    after = np.searchsorted(free, edges).clip(1)
    nearest = np.where(edges - free[after - 1] <= free[after] - edges, free[after - 1], free[after])
    moved = np.unique(nearest)
    most = max(size // 2, 2 * np.diff(edges).max())
    return tuple(moved.tolist()) if len(moved) > 2 and np.diff(moved).max() <= most else None


def fitted(job: Job, dim: Hashable, overlap: int) -> tuple[tuple[int, ...], int]:
    """The edges and the halo for a dim. A dim that wraps comes with the widest halo there is."""
    cut, view = job.cuts[dim], next(_stretches(job, dim))
    own, covers, reach = cut.own(*view.region[dim]), [np.zeros((2, 0), int)], 0.0
    for key, (first, last) in view.series():
        at = positions_in(job, view.region, dim, view.traced.result.objects[key[0]])
        is_kept = first <= last
        if at is not None and (at >= 0).all():
            is_kept &= (at >= own.start) & (at < own.stop)
            first, last = np.minimum(first, at), np.maximum(last, at)
            # A block that loses cells at its ends, as to `diff`, must lose them from its halo.
            needed = last - first if len(at) < view.size else np.maximum(at - first, last - at)
            reach = max(reach, needed[is_kept].max(initial=0))
        elif (first < last).any():
            reach = math.inf
        covers.append(np.array([first, last])[:, is_kept])
    is_whole = view.region[dim] == (0, cut.blocks - 1)
    edges = _moved_edges(cut, np.hstack(covers)) if is_whole and not cut.wraps else None
    if edges and (edges == cut.edges or not overlap):
        return edges, overlap
    size = own.stop - own.start
    culprit = view.widest(min(size // 2, int(min(reach, size)) - 1))
    if reach <= max(overlap, size // 2) or (_WINDOWS.match(culprit) and reach < size - 1):
        if 0 < overlap < reach and _WINDOWS.match(culprit):
            finding = f"{culprit} reaches {int(reach)} cells, and the overlap is {overlap}"
            raise job.refusal(dim, finding, "Leave the overlap out, or give a larger one.")
        return cut.edges, max(overlap, int(reach))
    if reach == math.inf and not is_whole:
        return cut.edges, overlap  # the blocks may yet fit, which `doubts_in_map` will see
    extent = "of several blocks" if reach == math.inf else f"that are {int(reach)} away, of {size}"
    fix = needing_all(dim) + " Give a fill a limit." * ("fill" in culprit)
    raise job.refusal(dim, f"{culprit} takes in cells {extent}", fix)


def _to_try(doubts: Sequence[int]) -> set[int]:
    """The first and the last of the blocks that are in doubt. Block 0 has the seam of block 1."""
    return {max(min(doubts), 1), max(*doubts, 1)} if doubts else set()


def doubts_in_map(job: Job, dim: Hashable) -> set[int]:
    """Refuse blocks that would not give the whole's result, or say which need a trial."""
    doubts = []
    for whole in _stretches(job, dim):
        blocks = dict(whole.blocks())
        pieces = [result_of(job, each.region, None) for each in blocks.values()]
        if finding := difference_in_labels(pieces, result_of(job, whole.region, None), dim):
            raise job.refusal(dim, finding)
        all_series = [each.own_series() for each in blocks.values()]
        for key, wanted in whole.own_series().items():
            found = [each[key] for each in all_series if key in each]
            is_known = not whole.spans.has_guessed and len(found) == len(blocks)
            if is_known and not np.array_equal(np.hstack(found), wanted):
                title = whole.traced.result.name_of(key)
                raise job.refusal(dim, f"in a block, {title} is computed from other cells")
        doubts += [i for i, block in blocks.items() if whole.verdict_on(block)]
        doubts += [0] * whole.is_in_doubt()
    return _to_try(doubts)


def _dims_of_results(view: _View) -> dict[Key, Sequence[Hashable]]:
    """The axes of a plain array have None."""
    variables = view.traced.result.variables
    return {
        key: variables[key].dims if key in variables else (None,) * len(step.shape)
        for key, step in view.traced.outputs.items()
    }


def _places(whole: _View, block: _View, key: Key) -> list[np.ndarray]:
    """Where a block's result lies in the whole's, along each of its axes."""
    ours, theirs = (each.traced.result.objects.get(key[0]) for each in (block, whole))
    sizes = (each.traced.outputs[key].shape for each in (block, whole))
    places = []
    for dim, own, size in zip(_dims_of_results(block)[key], *sizes, strict=True):
        if ours and theirs and dim in ours.indexes and dim in theirs.indexes:
            mine, labels = (each.indexes[dim].to_pandas_index() for each in (ours, theirs))
            at = np.arange(size) if mine.equals(labels) else labels.get_indexer_for(mine)
        elif dim == whole.dim and own == block.size:
            start = block.window.start - whole.window.start
            at = start + np.arange(own) if size == whole.size else None
        else:
            at = np.arange(own) if own == size else None
        if at is None or not own == len(at) == len(np.unique(at)) or (at < 0).any():
            lack = (
                "no labels to join the blocks by" if at is None else "labels that the whole lacks"
            )
            finding = f"{block.traced.result.name_of(key)} has {lack}, along {dim or 'an axis'!r}"
            raise whole.job.refusal(whole.dim, finding, "Sum over that, or give it fixed labels.")
        places.append(at)
    return places


def _check_share(whole: _View, block: _View) -> Hashable:
    """Refuse unless a block's results take in just those of its cells that the whole's do.

    It gives a key for the labels at which the block's results take in none.
    """
    start, gaps = block.window.start - whole.window.start, []
    shares = whole.spans_from(slice(start, start + block.size))
    for key, step in whole.traced.outputs.items():
        places, found = _places(whole, block, key), block.spans.known.get(block.traced.outputs[key])
        if whole.spans.has_guessed or block.spans.has_guessed or step not in shares.known:
            continue
        wanted, ones = shares.known[step], [1] * len(places)
        found = found or Span(np.ones(ones, int), np.zeros(ones, int))
        cells = np.ix_(
            *(x if n > 1 else [0] for x, n in zip(places, wanted.first.shape, strict=True))
        )
        is_empty = found.first > found.last
        gaps.append(is_empty.tobytes() if is_empty.any() else None)
        found = found.joined([i for i, size in enumerate(wanted.first.shape) if size == 1])
        has_cells = wanted.first <= wanted.last
        with np.errstate(over="ignore"):  # the ends of an empty span are the extreme integers
            agrees = wanted.first[cells] - start == found.first
            agrees = agrees & (wanted.last[cells] - start == found.last)
        agrees |= (found.first > found.last) & ~has_cells[cells]
        if not agrees.all() or has_cells.sum() > has_cells[cells].sum():
            title, where = whole.traced.result.name_of(key), whole.job.describe(block.region)
            raise whole.job.refusal(whole.dim, f"for {where}, {title} is computed from other cells")
    return tuple(gaps)


class Terms(NamedTuple):
    """How the results of the blocks along a dim make a sum."""

    # The results that each block gives whole, since they do not depend on the dim.
    repeated: frozenset[Key]
    doubts: set[int]


def terms_of_sum(job: Job, dim: Hashable) -> Terms:
    """Refuse blocks whose results would not add up to the whole's."""
    doubts: list[int] = []
    repeated: set[Key] | None = None
    for whole in _stretches(job, dim, _LONGEST_STRETCH_OF_SUM):
        traced, edges = whole.traced, np.subtract(job.cuts[dim].edges, whole.window.start)
        found = Additivity(traced.steps, whole.spans, traced.feeds, edges.tolist())
        if found.obstacle is not None:
            raise _not_a_sum(job, dim, found)
        constant = {key for key, step in traced.outputs.items() if not whole.spans.has_cells(step)}
        repeated, gaps = constant if repeated is None else repeated, []
        for i, block in whole.blocks():
            if _dims_of_results(block) != _dims_of_results(whole):
                raise job.refusal(dim, "a block gives other variables or dims than the whole")
            repeated = {x for x in repeated if block.recipes.get(x) == whole.recipes.get(x)}
            # An empty bin is NaN, which would spoil the sum. Counts may come from the size.
            gaps.append(_check_share(whole, block))
            is_doubtful = gaps[-1] != gaps[-2:][0] or constant - repeated or whole.verdict_on(block)
            doubts += [i] * bool(is_doubtful)
        doubts += [0] * (found.is_in_doubt or whole.is_in_doubt())
    return Terms(frozenset(repeated or ()), _to_try(doubts))


def _not_a_sum(job: Job, dim: Hashable, found: Additivity) -> XjaxError:
    assert found.obstacle is not None
    if found.is_after_sum:
        finding = f"{found.obstacle.title} is not linear in a sum over it"
        return job.refusal(dim, finding, "Return the sums and counts, and do the rest afterwards.")
    return job.refusal(
        dim,
        f"{found.obstacle.title} combines cells of several blocks, and does not add them",
        "Do a window in xjax.dask.map_blocks first, and sum its result. For an extreme, take that "
        f"of the result of map_blocks. Or pass obj.chunk({{{dim!r}: -1}}).",
    )
