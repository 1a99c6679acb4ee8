"""Checking that the results of blocks, side by side, are what the whole would give.

The first two blocks along each dim are run apart and as one, and the two ways must agree. For
labels that is done by tracing, as the graph is built. For values it is done once in each worker,
before its first block. As a task of its own it would not hold back the reading of other blocks,
which would fill the memory meanwhile.
"""

import contextlib
import math
import threading
from collections.abc import Hashable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from xjax._base.errors import XjaxError
from xjax._base.types import Dims, PyTree
from xjax._boundary.flat import Flat, Key
from xjax._boundary.labels import split
from xjax._boundary.objects import take_objects
from xjax._dask.cutting import Region
from xjax._dask.job import Job
from xjax._dask.results import Result, result_of, unlike
from xjax._jax.arrays import is_float
from xjax._jax.internals import (
    PRUNING,
    partial_eval,
    require,
)
from xjax._kernels.framework.checks import unchecked

Arrays = Sequence[np.ndarray]

# How many cells beyond the overlap are compared, on each side of a seam.
_MARGIN = 4
# Results may differ by these shares of their size and of their spread.
_ROUNDING, _CANCELLING = 4e-6, 1e-4
# A prime, so that noise does not repeat in step with any dim.
_NOISE_LENGTH = 10007


def seam_error(job: Job, dim: Hashable, finding: str) -> XjaxError:
    """The error for a function that cannot be run on blocks of `dim`."""
    halo = job.cuts[dim].halo
    return XjaxError(
        f"{job.program.name} gives another result on blocks of {dim!r} than on the whole: "
        f"{finding}.\nIf it reads neighbouring cells, give it more overlap than {halo}, as in "
        f"overlap={{{dim!r}: {max(2 * halo, 1)}}}, and give ffill a limit. If it needs all of "
        f"{dim!r}, pass obj.chunk({{{dim!r}: -1}}). If it adds along it, use xjax.dask.sum_blocks."
    )


def first_seam(job: Job, dim: Hashable) -> tuple[Region, Region, Region]:
    """The first two blocks along a dim, and the region of both."""
    first = dict.fromkeys(job.cuts, (0, 0))
    return first, first | {dim: (1, 1)}, first | {dim: (0, 1)}


def _leaves(tree: PyTree) -> Iterator[tuple[Key, Dims]]:
    """The key and the dims of each of JAX's leaves in a tree."""
    flat = Flat(tree)
    for path, parts in flat.items.items():
        if path in flat.objects:
            yield from (((path, k), parts.variables[k].dims) for k in split(parts)[1].leaf_names)
        else:
            yield (path, None), ()


def check_reductions(job: Job, first: Result) -> None:
    """Refuse a variable that lacks a cut dim, but is computed from data along it."""
    lacking = [x for x in job.cuts if any(x not in first.variables[k].dims for k in first.computed)]
    if not lacking:
        return
    require("map_blocks with a result that lacks a chunked dim", PRUNING)
    items, outputs = job.arguments(dict.fromkeys(job.cuts, (0, 0)), None), dict[Key, Dims]()

    @unchecked()  # a check would count as a use of its operands
    def traced(items: list[PyTree]) -> list[PyTree]:
        result = job.program.function(job.skeleton, items)
        outputs.update(_leaves(result))
        return take_objects(result)[0]

    program, inputs = jax.make_jaxpr(traced)(items).jaxpr, [dims for _, dims in _leaves(items)]
    for dim in lacking:
        for key in (key for key, dims in outputs.items() if dim not in dims):
            is_used = partial_eval.dce_jaxpr(program, [each == key for each in outputs])[1]
            if any(used and dim in dims for used, dims in zip(is_used, inputs, strict=True)):
                raise seam_error(job, dim, f"{first.name_of(key)} is a reduction of it")


def _pieces(results: Sequence[Result], key: Key) -> list[xr.Variable]:
    return [each.variables[key].to_base_variable() for each in results]


def check_labels(job: Job, dim: Hashable, left: Result, right: Result, both: Result) -> None:
    """Refuse if two blocks and their union disagree in anything but values."""
    if finding := unlike(left, right.variables, [dim]) or unlike(left, both.variables, [dim]):
        raise seam_error(job, dim, finding)
    for key in (key for key in both.variables if dim in both.variables[key].dims):
        *apart, whole = _pieces([left, right, both], key)
        size = sum(piece.sizes[dim] for piece in apart)
        if size != whole.sizes[dim]:
            finding = f"two blocks give {size} cells apart, and {whole.sizes[dim]} together"
            raise seam_error(job, dim, finding)
        if key not in both.computed and not xr.Variable.concat(apart, dim).equals(whole):
            raise seam_error(job, dim, f"the labels of {both.name_of(key)} differ")


def _agree(got: np.ndarray, want: np.ndarray, dtype: np.dtype) -> bool:
    """Whether two arrays differ by no more than the rounding of another order of sums."""
    if want.dtype.kind not in "fc":
        # A value that is just at a threshold may fall on either side of it.
        return bool(np.count_nonzero(got != want) <= want.size * 1e-5)
    known = want[np.isfinite(want)]
    rounding = max(2 * float(jnp.finfo(dtype).eps), _ROUNDING) * np.abs(known).max(initial=0)
    # An anomaly has the rounding of the larger numbers that it is the difference of.
    tolerance = rounding + _CANCELLING * np.abs(known - known[:1]).max(initial=0)
    return np.allclose(got, want, rtol=0, atol=tolerance, equal_nan=True)


def _check_values(job: Job, dim: Hashable, results: Sequence[Result], data: str) -> None:
    reach = job.cuts[dim].halo + _MARGIN
    for key, dtype in results[0].computed.items():
        left, right, both = _pieces(results, key)
        pairs = [(left, both), (right, both)]
        if dim in both.dims:
            start = max(left.sizes[dim] - reach, 0)
            near = [left.isel({dim: slice(start, None)}), right.isel({dim: slice(reach)})]
            apart = xr.Variable.concat(near, dim)
            pairs = [(apart, both.isel({dim: slice(start, start + apart.sizes[dim])}))]
        if not all(_agree(got.values, want.values, dtype) for got, want in pairs):
            where = job.describe(first_seam(job, dim)[1])
            title = results[0].name_of(key)
            raise seam_error(job, dim, f"{title} differs at the start of {where}, on {data}")


def _noise_like(array: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Values of about the same size, but with no gaps and no stretches that are all alike."""
    if not (is_float(array.dtype) and array.size):
        return array
    sample = array.flat[rng.integers(array.size, size=_NOISE_LENGTH)].astype(float)
    known = sample[np.isfinite(sample)]
    low, high = (known.min(), known.max()) if known.size else (0.0, 0.0)
    values = rng.uniform(low, high if high > low else low + abs(low) + 1, _NOISE_LENGTH)
    return np.resize(values.astype(array.dtype), array.shape)


def _first_half(shape: tuple[int, ...]) -> np.ndarray:
    size = math.prod(shape)
    return (np.arange(size) < size / 2).reshape(shape)


class Seams:
    """The data at the first seam of each dim, until it has been checked.

    `all_dims` has the dims of each streamed variable. `blocks` has those variables' arrays in the
    first block, and then in the second along each dim that has one.
    """

    def __init__(self, job: Job, all_dims: Sequence[Dims], blocks: Sequence[Arrays]) -> None:
        self._job, self._all_dims, self._blocks = job, all_dims, blocks
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Seams, (self._job, self._all_dims, self._blocks)

    def check(self) -> None:
        """Raise unless all the seams agree. Other threads wait meanwhile."""
        with self._lock:
            for dim, second in zip(dims_with_seams(self._job), self._blocks[1:], strict=False):
                self._check_along(dim, self._blocks[0], second)
            self._blocks = ()

    def _check_along(self, dim: Hashable, first: Arrays, second: Arrays) -> None:
        job, regions = self._job, first_seam(self._job, dim)
        cut, axes = job.cuts[dim], [x.index(dim) if dim in x else None for x in self._all_dims]
        seam, rng = cut.own(0, 0).stop, np.random.default_rng(0)

        def along(axis: int, start: int | None, stop: int | None) -> tuple[slice, ...]:
            return *[slice(None)] * axis, slice(start, stop)

        def compare(whole: Arrays, data: str) -> None:
            results = []
            for region in regions:
                window = cut.window(*region[dim])
                arrays = [
                    x if axis is None else x[along(axis, window.start, window.stop)]
                    for x, axis in zip(whole, axes, strict=True)
                ]
                with job.naming(region):
                    results.append(result_of(job, region, arrays))
            _check_values(job, dim, results, data)

        real = [
            a
            if axis is None
            else np.concatenate([a[along(axis, 0, seam)], b[along(axis, cut.halo, None)]], axis)
            for a, b, axis in zip(first, second, axes, strict=True)
        ]
        compare(real, "the real data")
        # The first blocks may be all land, or all dry, or have no gaps for `ffill` to cross.
        noise = [
            x if axis is None else _noise_like(x, rng) for x, axis in zip(real, axes, strict=True)
        ]
        del real
        # A callback or a check in the function may refuse data that the user never gave it.
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            floats = [
                (x, a)
                for x, a in zip(noise, axes, strict=True)
                if a is not None and is_float(x.dtype)
            ]
            gap = slice(max(seam - cut.halo - 1, 1), seam + cut.halo + 1)
            # One run will do, if the gap can be left out of half of the series.
            if any(array.size == array.shape[axis] for array, axis in floats):
                compare(noise, "noise")
            for array, axis in floats:
                series = np.moveaxis(array, axis, 0)[gap]
                np.copyto(series, np.nan, where=_first_half(series.shape[1:]))
            compare(noise, "noise with a gap that is longer than the overlap")


def dims_with_seams(job: Job) -> list[Hashable]:
    """Those that have more than one block."""
    return [dim for dim, cut in job.cuts.items() if cut.blocks > 1]
