"""A function of whole series as one kernel.

If its axis is cut among devices, XLA would partition each step of such a function apart, and gather
the data for most. As a kernel it has its cut moved once.
"""

import dataclasses
from collections.abc import Callable, Hashable, Sequence

import jax
import numpy as np

from xjax._kernels.framework.dispatch import run
from xjax._kernels.framework.kernel import Arrays, Axes, Kernel, Shapes


@dataclasses.dataclass(frozen=True)
class Whole(Kernel):
    """`function(arrays, axes, *options)`, whose results keep all the axes."""

    needs_scratch = derivatives_need_scratch = False  # the kernels inside it see to their own
    function: Callable[..., Arrays]
    options: tuple[Hashable, ...]
    # For each result, its sizes along the axes, and its dtype unless that is the first operand's.
    declared: tuple[tuple[tuple[int, ...], np.dtype | None], ...] = ()

    def portable(self, arrays: Arrays, axes: Axes) -> Arrays:
        return self.function(arrays, axes, *self.options)

    def results(self, operands: Shapes, axes: Axes) -> Shapes:
        like = operands[0]
        return [
            jax.ShapeDtypeStruct(
                (dict(enumerate(like.shape)) | dict(zip(axes, sizes, strict=True))).values(),
                like.dtype if dtype is None else dtype,
            )
            for sizes, dtype in self.declared
        ]


def run_whole(kernel: Whole, arrays: Arrays, axes: Sequence[int]) -> Arrays:
    """As `run`. The function is traced once, to declare its results."""
    axes = tuple(axis % arrays[0].ndim for axis in axes)
    shapes = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in arrays]
    declared = tuple(
        (tuple(x.shape[axis] for axis in axes), None if x.dtype == arrays[0].dtype else x.dtype)
        for x in jax.eval_shape(lambda *given: kernel.portable(given, axes), *shapes)
    )
    return run(dataclasses.replace(kernel, declared=declared), arrays, axes)
