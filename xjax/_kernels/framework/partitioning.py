"""Running a kernel on many devices, in the form that suits how its data is cut.

On automatic mesh axes that is known only when XLA partitions the program, so XLA calls back here,
by way of `custom_partitioning`. There are three outcomes:

- None of the kernel's axes is cut. Each device runs the kernel on its block, as if it were alone.
- The kernel has a form that spans the cut, such as one with a halo. Each device runs that.
- It has none. XLA moves the cut to another axis with an all-to-all, and afterwards back.
"""

from __future__ import annotations

import dataclasses
import math
import zlib
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from xjax._jax.internals import (
    PARTITIONING,
    custom_partitioning,
    fault_in,
    mlir,
)
from xjax._jax.releases import HAS_TYPED_MESHES, with_x64
from xjax._kernels.framework.kernel import Arrays, Axes, Form, Kernel, Shapes, run_form
from xjax._kernels.framework.modes import numpy_rules
from xjax._mesh.shards import ShardedAxis
from xjax._mesh.specs import without_mesh

Devices = tuple[jax.Device, ...]
# For each axis of an array, the axes of the mesh that it is cut over.
Spec = list[tuple[str, ...]]


class _UntilCompiled(list[object]):
    """The functions that XLA calls back as it compiles.

    JAX keeps them with the compiled program, which is done with them, and cannot pickle them.
    """

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return list, ()


def knowing_devices(
    context: mlir.LoweringRuleContext,
) -> tuple[mlir.LoweringRuleContext, Devices] | None:
    """The context that `custom_partitioning` needs, and its devices; or None if it cannot serve.

    JAX lists a program's devices only if it meets that function while tracing. Only their number
    matters here, so any will do. An export cannot hold a call back to Python.
    """
    module = context.module_context
    if not (
        HAS_TYPED_MESHES
        and not fault_in(PARTITIONING)
        and jax.config.jax_use_shardy_partitioner
        and isinstance(module.axis_context, mlir.ShardingContext)
        and not module.lowering_parameters.for_export
        and module.backend is not None
    ):
        return None
    count = module.axis_context.num_devices
    devices = tuple(module.backend.devices()[:count])
    if len(devices) < count:
        return None
    module.keepalives.append(kept := _UntilCompiled())
    module = module.replace(axis_context=mlir.ShardingContext(count, devices), keepalives=kept)
    return context.replace(module_context=module), devices


def _factorings(number: int) -> Iterator[tuple[int, ...]]:
    """Its prime factors, in each of their orders."""
    if number == 1:
        yield ()
    primes: list[int] = []
    for factor in range(2, number + 1):
        if not number % factor and all(factor % prime for prime in primes):
            primes.append(factor)
            yield from ((factor, *rest) for rest in _factorings(number // factor))


def _blocks(array: jax.ShapeDtypeStruct, devices: Devices) -> np.ndarray:
    """For each axis of an array, the number of the block that each device holds."""
    count = len(devices)
    held = array.sharding.devices_indices_map((count,) * array.ndim)
    spans = np.array([[each.indices(count)[:2] for each in held[x]] for x in devices])
    return (spans[..., 0] // (spans[..., 1] - spans[..., 0])).T


def _on_a_mesh(blocks: np.ndarray, devices: Devices) -> tuple[Mesh, Spec]:
    """A mesh and a spec that put the blocks where they are, or else that keep the array whole.

    The user's mesh would not always do, since XLA may cut an axis over a part of one of its axes.
    One whose sizes are primes has no such parts.
    """
    for sizes in _factorings(len(devices)):
        names = [f"m{i}" for i in range(len(sizes))]
        mesh, places = Mesh(np.reshape(devices, sizes), names), np.indices(sizes)
        strides = blocks[:, [math.prod(sizes[i + 1 :]) for i in range(len(sizes))]]
        if np.array_equal(strides @ places.reshape(len(sizes), -1), blocks):
            return mesh, [tuple(names[i] for i in np.argsort(-x) if x[i]) for x in strides]
    return mesh, [()] * len(blocks)


def _moved(spec: Spec, shape: Sequence[int], axes: Axes, mesh: Mesh) -> Spec:
    """The spec with the cuts of `axes` on other axes, as far as those are long enough."""

    def count(names: Sequence[str]) -> int:
        return math.prod(mesh.shape[name] for name in names)

    moved = [() if axis in axes else names for axis, names in enumerate(spec)]
    waiting = [spec[axis] for axis in axes if spec[axis]]
    while waiting:
        names = waiting.pop(0)
        lengths = {i: -(-n // count(moved[i])) for i, n in enumerate(shape) if i not in axes}
        if roomy := [i for i, length in lengths.items() if length >= count(names)]:
            moved[max(roomy, key=lambda i: (not lengths[i] % count(names), lengths[i]))] += names
        elif len(names) > 1:
            waiting += [(name,) for name in names]
    return moved


def _propagation(operands: Shapes, results: Shapes, axes: Axes, count: int) -> str:
    """Which axes XLA should cut alike. One that is shorter than a block of another stays whole."""

    def factors(array: jax.ShapeDtypeStruct) -> Iterator[str]:
        for axis, size in enumerate(array.shape):
            longest = max(each.shape[axis] for each in (*operands, *results))
            is_apart = size * count <= longest if axis in axes else size < longest
            yield f"a{axis}_{size}" if is_apart else f"a{axis}"

    sides = (", ".join(" ".join(factors(each)) for each in side) for side in (operands, results))
    return "mark, " + " -> ".join(sides)


@dataclasses.dataclass(frozen=True)
class Partitioned:
    """One call of a kernel in a program for several devices."""

    kernel: Kernel
    axes: Axes
    devices: Devices
    # Runs the kernel on the blocks of one device.
    local: Form
    is_x64: bool

    def __call__(self, *arrays: jax.Array) -> Arrays:
        call = custom_partitioning.custom_partitioning(
            lambda _, *given: list(self.local(given, self.axes))
        )
        shapes = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in arrays]
        results = self.kernel.results(shapes, self.axes)
        rule = _propagation(shapes, results, self.axes, len(self.devices))
        call.def_partition(self._partition, decode_shardings=False, sharding_rule=rule)
        # JAX's cache on disk can be told to ignore which function is called back. This unused
        # operand then keeps the programs of two kernels apart.
        mark = zlib.crc32(repr((self.kernel, self.axes)).encode())
        return call(np.array([mark], np.uint32), *arrays)

    def _partition(
        self, _: Mesh, given: Shapes, results: Shapes
    ) -> tuple[Mesh, Callable[..., Arrays], list[NamedSharding], tuple[NamedSharding, ...]]:
        """The mesh, what each device runs, and the shardings of the results and the operands."""
        operands = given[1:]
        arrays = [*operands, *results]
        blocks = [_blocks(each, self.devices) for each in arrays]
        # The array that is cut the most sets the layout. Of equals, the largest operand does.
        leader = max(
            range(len(arrays)),
            key=lambda i: (np.prod(blocks[i].max(1) + 1), i < len(operands), arrays[i].size),
        )
        mesh, spec = _on_a_mesh(blocks[leader], self.devices)
        cuts = {}
        for axis in (axis for axis in self.axes if spec[axis]):
            least = min(blocks[leader][axis].max() + 1, arrays[leader].shape[axis])
            sizes = (x.shape[axis] for x, at in zip(arrays, blocks, strict=True) if at[axis].any())
            cuts[axis] = ShardedAxis(
                mesh.shape, spec[axis], frozenset(n for n in sizes if n >= least)
            )
        form = self.kernel.spanning(operands, self.axes, cuts) if cuts else self.local
        if form is None:
            form, cuts, spec = self.local, {}, _moved(spec, arrays[leader].shape, self.axes, mesh)

        longest = [0 if i in self.axes else size for i, size in enumerate(operands[0].shape)]

        def sharding(array: jax.ShapeDtypeStruct) -> NamedSharding:
            whole = [axis for axis, cut in cuts.items() if array.shape[axis] not in cut.sizes]
            whole += [axis for axis, size in enumerate(array.shape) if size < longest[axis]]
            own = (None if axis in whole else names or None for axis, names in enumerate(spec))
            return NamedSharding(mesh, PartitionSpec(*own))

        def without_junk(block: jax.Array, shape: Sequence[int]) -> jax.Array:
            for axis, cut in cuts.items():
                block = cut.padded(block, axis, shape[axis], 0)
            return block

        def on_one_device(_: jax.Array, *blocks: jax.Array) -> Arrays:
            with without_mesh(), with_x64(self.is_x64), numpy_rules():
                clean = list(map(without_junk, blocks, (each.shape for each in operands)))
                return run_form(form, self.kernel, clean, self.axes)

        mark = NamedSharding(mesh, PartitionSpec())
        return mesh, on_one_device, list(map(sharding, results)), (mark, *map(sharding, operands))
