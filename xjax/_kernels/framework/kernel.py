"""A computation along some axes, in one form for a CPU and one for everything else.

The two want opposite things. A CPU is fastest in a loop whose rows stay in its cache, and an
accelerator pays for each step of a loop. So a `Kernel` gives both forms, and `dispatch.py` picks
one when the program is compiled. The derivatives of a kernel are kernels too, made here by
differentiating each form, so they get the same choice.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import ClassVar

import jax
from jax import lax

from xjax._kernels.floats import is_half, widened
from xjax._kernels.framework.strong_zeros import with_strong_zeros
from xjax._mesh.shards import Cuts, ShardedAxis

Axes = tuple[int, ...]
Arrays = Sequence[jax.Array]
Shapes = Sequence[jax.ShapeDtypeStruct]
Form = Callable[[Arrays, Axes], Arrays]


@dataclasses.dataclass(frozen=True)
class Kernel:
    """Computes each series along `axes` apart from the others. Its fields are static options.

    All operands and results have the same sizes along the other axes, however many those are. Only
    an operand of integers, after the first, may have one cell there, which holds for all series.
    """

    # Whether the CPU form keeps arrays as large as its operands, and so should run in tiles.
    needs_scratch: ClassVar[bool] = True
    derivatives_need_scratch: ClassVar[bool] = True
    # The fewest series in a tile. LLVM unrolls a loop over a few, and then does not vectorise it.
    fewest_series: ClassVar[int] = 256
    # Whether JAX's derivatives of the portable form are the best everywhere, as those of a sum are.
    is_derived_inline: ClassVar[bool] = False
    # Whether it is linear in data that has no NaN, so that `jax.linear_transpose` may take it.
    is_linear: ClassVar[bool] = False
    # Whether the portable form uses 64 bits inside too, since fewer would give wrong results.
    needs_64_bits: ClassVar[bool] = False

    @property
    def reach(self) -> Sequence[tuple[int, int]] | None:
        """For a window: how many cells behind and ahead a result takes in, along each axis."""
        return None

    @property
    def is_plain(self) -> bool:
        """Whether the steps of `differentiated` show which cells each result takes in."""
        return self.reach is None and (self.is_linear or self.is_derived_inline)

    def portable(self, arrays: Arrays, axes: Axes) -> Arrays:
        """The form for accelerators. It has no loop along a long axis."""
        raise NotImplementedError

    def on_cpu(self, arrays: Arrays, axes: Axes) -> Arrays:
        """The form for one CPU. It may use 64 bits inside, whether or not the user has x64."""
        return self.portable(arrays, axes)

    def spanning(self, operands: Shapes, axes: Axes, cuts: Cuts) -> Form | None:
        """The form for each device's blocks, if some of `axes` are cut. None moves the cuts away.

        `operands` are the whole arrays. Their blocks come with zeros in their padding.
        """
        return None

    def differentiated(self, arrays: Arrays, axes: Axes) -> Arrays:
        """The portable form, without what serves only to round its results well.

        `jax.custom_jvp` would do, but Taylor mode leaks tracers from that (JAX 0.4.38 to 0.12).
        """
        return self.portable(arrays, axes)

    def results(self, operands: Shapes, axes: Axes) -> Shapes:
        """The shapes and dtypes of the results."""
        return operands[:1]

    def tangents(self, form: Form, arrays: Arrays, directions: Arrays, axes: Axes) -> Arrays:
        """The tangents of the results of `form`, from those of the operands."""
        if self.is_derived_inline:  # its steps are then in the program, under its caller's guard
            return jax.jvp(lambda *x: form(x, axes), list(arrays), list(directions))[1]
        return _linearized(form, arrays, axes)(*directions)

    def cotangents(self, form: Form, arrays: Arrays, directions: Arrays, axes: Axes) -> Arrays:
        """The cotangents of the operands of `form`, from those of the results."""
        return jax.linear_transpose(_linearized(form, arrays, axes), *arrays)(list(directions))


def _linearized(form: Form, arrays: Arrays, axes: Axes) -> Callable[..., Arrays]:
    """The derivative of a form, in which what is skipped later sends back exactly 0."""
    _, linear = jax.linearize(lambda *x: list(form(x, axes)), *arrays)
    return functools.partial(with_strong_zeros, linear)


def resized(like: jax.ShapeDtypeStruct | jax.Array, axes: Axes, size: int) -> jax.ShapeDtypeStruct:
    """`like`, with `size` cells along each of `axes`."""
    shape = [size if axis in axes else each for axis, each in enumerate(like.shape)]
    return jax.ShapeDtypeStruct(shape, like.dtype)


def run_form(form: Form, kernel: Kernel, arrays: Arrays, axes: Axes) -> Arrays:
    """The results of one of the kernel's forms, in the dtypes that the kernel declares."""
    declared = kernel.results([jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arrays], axes)
    return [x.astype(like.dtype) for x, like in zip(form(arrays, axes), declared, strict=True)]


@dataclasses.dataclass(frozen=True)
class _DerivedByJax(Kernel):
    base: Kernel

    def results(self, operands: Shapes, axes: Axes) -> Shapes:
        return self.base.results(operands, axes)


@dataclasses.dataclass(frozen=True)
class _Derivative(Kernel):
    """A derivative of `base` in the operands at `positions`.

    It takes the `count` operands of `base`, and then some directions. Nothing is saved from the
    forward pass: to compute a tile again is quicker than to fetch its residuals from memory.
    """

    is_linear = True  # in the directions
    base: Kernel
    count: int
    positions: tuple[int, ...]

    @property
    def needs_scratch(self) -> bool:  # type: ignore[override]
        return self.base.derivatives_need_scratch

    @property
    def needs_64_bits(self) -> bool:  # type: ignore[override]
        return self.base.needs_64_bits

    @property
    def reach(self) -> Sequence[tuple[int, int]] | None:
        # A cell gets something back from each window that it is in, and so from all their cells.
        return self.base.reach and [(sum(each),) * 2 for each in self.base.reach]

    @property
    def is_plain(self) -> bool:
        return self.base.is_plain

    def derive(self, form: Form, arrays: Arrays, directions: Arrays, axes: Axes) -> Arrays:
        """The derivative of a form that takes only the operands that vary."""
        raise NotImplementedError

    def _of_form(self, form: Form, arrays: Arrays, axes: Axes) -> Arrays:
        # A derivative adds up what many cells send back, which half floats cannot do.
        arrays = [widened(each) if is_half(each.dtype) else each for each in arrays]
        operands, directions = arrays[: self.count], arrays[self.count :]

        def of_varying(varying: Arrays, axes: Axes) -> Arrays:
            merged = dict(enumerate(operands)) | dict(zip(self.positions, varying, strict=True))
            return run_form(form, self.base, list(merged.values()), axes)

        return self.derive(of_varying, [operands[i] for i in self.positions], directions, axes)

    def portable(self, arrays: Arrays, axes: Axes) -> Arrays:
        return self._of_form(self.base.differentiated, arrays, axes)

    def on_cpu(self, arrays: Arrays, axes: Axes) -> Arrays:
        return self._of_form(self.base.on_cpu, arrays, axes)

    def spanning(self, operands: Shapes, axes: Axes, cuts: Cuts) -> Form | None:
        form = self.base.spanning(operands[: self.count], axes, cuts)
        # A kernel's own derivatives know nothing of other devices, so JAX derives this form.
        plain = dataclasses.replace(self, base=_DerivedByJax(self.base))
        return form and functools.partial(plain._of_form, form)


class Tangent(_Derivative):
    """Carries tangents of the operands forward to the results."""

    def derive(self, form: Form, arrays: Arrays, directions: Arrays, axes: Axes) -> Arrays:
        return self.base.tangents(form, arrays, directions, axes)

    def results(self, operands: Shapes, axes: Axes) -> Shapes:
        return self.base.results(operands[: self.count], axes)


class Cotangent(_Derivative):
    """Carries cotangents of the results back to the operands."""

    def derive(self, form: Form, arrays: Arrays, directions: Arrays, axes: Axes) -> Arrays:
        return self.base.cotangents(form, arrays, directions, axes)

    def results(self, operands: Shapes, axes: Axes) -> Shapes:
        return [operands[i] for i in self.positions]

    def spanning(self, operands: Shapes, axes: Axes, cuts: Cuts) -> Form | None:
        """The form for sharded operands.

        A replicated array counts once, though each device has a copy. So a replicated cotangent is
        divided among the devices on the way in.
        """
        form = super().spanning(operands, axes, cuts)
        if form is None:
            return None

        def copies(like: jax.ShapeDtypeStruct) -> list[ShardedAxis]:
            return [cut for axis, cut in cuts.items() if like.shape[axis] not in cut.sizes]

        def shared(arrays: Arrays, axes: Axes) -> Arrays:
            given = list(arrays)
            for i in range(self.count, len(operands)):
                for cut in copies(operands[i]):
                    given[i] /= cut.count
            results = list(form(given, axes))
            for i, like in enumerate(self.results(operands, axes)):
                for cut in copies(like):
                    results[i] = lax.psum(results[i], cut.names)
            return results

        return shared
