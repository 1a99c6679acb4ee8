"""A trial on values, for a function in which tracing has left a doubt.

That is so for a callback, a loop or a convolution. Two neighbouring blocks are run apart and as
one, and the two ways must agree. Each worker does that before its first block. As a task of its own
it would not hold back the reading of other blocks, which would fill the memory meanwhile.
"""

import contextlib
import dataclasses
import math
import operator
import threading
from collections.abc import Callable, Hashable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from xjax._base.types import Dims
from xjax._dask.cutting import Region
from xjax._dask.job import Job
from xjax._jax.arrays import is_float

Arrays = Sequence[np.ndarray]
# Takes the regions of two blocks and of both, each with its arrays. It names a result that differs.
Comparison = Callable[[Sequence[tuple[Region, Arrays]]], str | None]

# Results may differ by these shares of their size and of their spread.
_ROUNDING, _CANCELLING = 4e-6, 1e-4
# A prime, so that noise does not repeat in step with any dim.
_NOISE_LENGTH = 10007


def agree(got: np.ndarray, want: np.ndarray, dtype: np.dtype, terms: Arrays = ()) -> bool:
    """Whether two arrays differ by no more than the rounding of another order of sums."""
    if want.dtype.kind not in "fc":
        # A value that is just at a threshold may fall on either side of it.
        return bool(np.count_nonzero(got != want) <= want.size * 1e-5)
    known = want[np.isfinite(want)]
    rounding = max(2 * float(jnp.finfo(dtype).eps), _ROUNDING) * np.abs(known).max(initial=0)
    # An anomaly or a sum has the rounding of the larger numbers that it comes from.
    larger = (abs(x[np.isfinite(x)]).max(initial=0) for x in (known - known[:1], *terms))
    return np.allclose(got, want, 0, rounding + _CANCELLING * max(larger), equal_nan=True)


def _noise_like(array: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Values of about the same size, but with no gaps and no stretches that are all alike."""
    if not (is_float(array.dtype) and array.size):
        return array
    sample = array.flat[rng.integers(array.size, size=_NOISE_LENGTH)].astype(float)
    known = sample[np.isfinite(sample)]
    low, high = (known.min(), known.max()) if known.size else (0.0, 0.0)
    values = rng.uniform(low, high if high > low else low + abs(low) + 1, _NOISE_LENGTH)
    return np.resize(values.astype(array.dtype), array.shape)


def _integer_noise_like(array: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The same for integers and booleans, within the range that they have."""
    if array.dtype.kind not in "biu" or not array.size:
        return array
    low, high = int(array.min()), int(array.max())
    ends = (low, high) if low < high else (min(low, 0), max(high, 1))
    return np.resize(rng.integers(*ends, _NOISE_LENGTH, array.dtype, endpoint=True), array.shape)


def _first_half(shape: tuple[int, ...]) -> np.ndarray:
    size = math.prod(shape)
    return (np.arange(size) < size / 2).reshape(shape)


@dataclasses.dataclass
class Trial:
    """The trial of the seam before one block along `dim`."""

    job: Job
    dim: Hashable
    block: int
    # The dims of each streamed variable.
    all_dims: Sequence[Dims]
    compare: Comparison
    # Whether the real data can be judged. Its sums may cancel, and leave only their rounding.
    takes_real_data: bool
    # Those variables' arrays in the two blocks, until the trial is over.
    data: Sequence[Arrays] = ()

    def __post_init__(self) -> None:
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Trial, tuple(getattr(self, field.name) for field in dataclasses.fields(self))

    def with_data(self, data: Sequence[Arrays]) -> "Trial":
        """The same, ready to run."""
        return dataclasses.replace(self, data=data)

    def blocks(self) -> list[dict[Hashable, int]]:
        """The positions of the two blocks. Along other dims they are the first."""
        return [{self.dim: i} for i in (self.block - 1, self.block)]

    def regions(self) -> list[Region]:
        """Those of the two blocks, and that of both."""
        left, right = (each[self.dim] for each in self.blocks())
        first = dict.fromkeys(self.job.cuts, (0, 0))
        return [first | {self.dim: x} for x in ((left, left), (right, right), (left, right))]

    def run_once(self) -> None:
        """Raise unless the two ways agree. Other threads wait meanwhile."""
        with self._lock:
            if self.data:
                with self.job.settings.applied():
                    programs = tuple(map(self.job.program, self.regions()))
                if (self.block, programs) not in self.job.function.tried:
                    self._run(any(each.has_effects for each in programs))
                self.job.function.tried.add((self.block, programs))
                self.data = ()

    def _run(self, has_effects: bool) -> None:
        dim, regions, cut = self.dim, self.regions(), self.job.cuts[self.dim]
        axes = [dims.index(dim) if dim in dims else None for dims in self.all_dims]
        left, right, _ = (cut.own(*region[dim]) for region in regions)
        start, seam = cut.window(*regions[0][dim]).start, left.stop

        def along(array: np.ndarray, axis: int | None, *ends: int | None) -> np.ndarray:
            return array if axis is None else array[(*[slice(None)] * axis, slice(*ends))]

        def attempt(whole: Arrays, data: str) -> None:
            calls = []
            for region in regions:
                window = cut.window(*region[dim])
                ends = window.start - start, window.stop - start
                calls.append((region, [along(*x, *ends) for x in zip(whole, axes, strict=True)]))
            if title := self.compare(calls):
                where = self.job.describe(regions[1])
                finding = f"{title} differs if it is cut at the start of {where}, on {data}"
                raise self.job.refusal(dim, finding)

        real = [
            a
            if axis is None
            else np.concatenate([along(a, axis, seam), along(b, axis, right.start, None)], axis)
            for a, b, axis in zip(*self.data, axes, strict=True)
        ]
        if self.takes_real_data:
            attempt(real, "the real data")
        if has_effects:  # a callback might write the noise to a file
            return
        # These blocks may be all land, or all dry, or have no gaps for a fill to cross.
        rng = np.random.default_rng(0)
        noise = [x if a is None else _noise_like(x, rng) for x, a in zip(real, axes, strict=True)]
        del real
        floats = [
            (x, a) for x, a in zip(noise, axes, strict=True) if a is not None and is_float(x.dtype)
        ]
        # A callback or a check in the function may refuse data that the user never gave it.
        # Integers may be positions or codes, so they are noise in an attempt of their own.
        mixed = [
            x if a is None else _integer_noise_like(x, rng)
            for x, a in zip(noise, axes, strict=True)
        ]
        if any(map(operator.is_not, mixed, noise)):
            with contextlib.suppress(jax.errors.JaxRuntimeError):
                attempt(mixed, "noise")
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            attempt(noise, "noise")
            for array, axis in floats:
                series = np.moveaxis(array, axis, 0)[
                    max(seam - cut.halo - 1, 1) : seam + cut.halo + 1
                ]
                np.copyto(series, np.nan, where=_first_half(series.shape[1:]))
            attempt(noise, "noise with a gap that is longer than the overlap")
