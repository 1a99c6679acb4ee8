"""The one place that chooses how a kernel runs, by platform, size and axis.

A kernel enters the program as a JAX primitive, and stays one under `vmap` and `grad`. Only when
the program is lowered is it known where it will run, and how large the batch is. Then:

- On several devices, `partitioning.py` gives each its block, and the choice is then made for that.
- On an accelerator it takes its portable form. A loop would cost a launch for each step.
- On one CPU it takes its CPU form. If that needs scratch arrays, and the data is large, it runs a
  tile at a time. Each fresh array of many megabytes costs several passes over the data, in page
  faults alone.

Reductions ask `is_large` first, since for small arrays the plain `jax.numpy` call is as quick.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import cast

import jax
import jax.numpy as jnp

from xjax._base.errors import unsupported
from xjax._base.types import PyTree
from xjax._jax.arrays import is_jax
from xjax._jax.internals import (
    LOWERING,
    ad,
    batching,
    core,
    ir,
    jet,
    mlir,
    require,
)
from xjax._jax.primitives import Primitive
from xjax._jax.releases import HAS_TYPED_MESHES, varying_alike, with_x64
from xjax._jax.tracing import is_tracer
from xjax._kernels.framework.kernel import (
    Arrays,
    Axes,
    Cotangent,
    Kernel,
    Shapes,
    Tangent,
    run_form,
)
from xjax._kernels.framework.modes import numpy_rules
from xjax._kernels.framework.partitioning import Partitioned, knowing_devices
from xjax._kernels.framework.tiles import in_tiles
from xjax._mesh.explicit import Change, explicit_mesh, on_automatic_axes
from xjax._mesh.specs import has_fixed_shape, mesh_of, without_mesh

# A megabyte of float32. Scratch arrays of less than that stay in a CPU's cache.
LARGE = 2**18

_primitive = Primitive("xjax_kernel", "A kernel", LOWERING, multiple_results=True)


def is_large(array: jax.Array) -> bool:
    """Whether `array` is too large for the cache."""
    return has_fixed_shape(array) and array.size >= LARGE


def _is_beyond_the_primitive(array: jax.Array) -> bool:
    """For symbolic sizes, and in JAX 0.6, which types arrays by mesh but cannot leave one."""
    if not has_fixed_shape(array):
        return True
    if HAS_TYPED_MESHES or not hasattr(jax.sharding, "get_abstract_mesh"):
        return False
    return not (jax.sharding.get_abstract_mesh().empty and mesh_of(array).empty)


def _bound(arrays: Arrays, kernel: Kernel, axes: Axes) -> Arrays:
    if kernel.needs_64_bits:  # which only the primitive's lowering can give it
        require("curvefit", LOWERING)
    elif not _primitive.is_usable or any(map(_is_beyond_the_primitive, arrays)):
        return _portable(*arrays, kernel=kernel, axes=axes)
    if not arrays[0].size:
        return [jnp.zeros(x.shape, x.dtype) for x in _shapes(arrays, kernel, axes)]
    return _primitive.bind(*varying_alike(arrays), kernel=kernel, axes=axes)


def _by_axis_number(value: PyTree, change: Change) -> PyTree:
    return jax.tree.map(lambda x: change(x, tuple(range(x.ndim))) if is_jax(x) else x, value)


_bound_on_any_axes = on_automatic_axes(_by_axis_number, _bound)


def run(kernel: Kernel, arrays: Arrays, axes: Sequence[int]) -> Arrays:
    """Apply `kernel` along `axes`. With no data, any results are zeros."""
    arrays = [jnp.asarray(each) for each in arrays]
    axes = tuple(axis % arrays[0].ndim for axis in axes)
    return (_bound if explicit_mesh(arrays) is None else _bound_on_any_axes)(arrays, kernel, axes)


class _Unchanged(Kernel):
    needs_scratch, is_derived_inline = False, True

    def portable(self, arrays: Arrays, axes: Axes) -> Arrays:
        return arrays


def marked_nonlinear(result: jax.Array) -> jax.Array:
    """`result`, which says why if it is transposed. JAX would trip over the test for NaN."""
    if not is_tracer(result):
        return result
    return run(_Unchanged(), [result], ())[0]


@functools.partial(jax.jit, static_argnames=("kernel", "axes"))
@numpy_rules()
def _portable(*arrays: jax.Array, kernel: Kernel, axes: Axes) -> Arrays:
    return run_form(kernel.portable, kernel, arrays, axes)


@numpy_rules()
def _on_cpu(*arrays: jax.Array, kernel: Kernel, axes: Axes) -> Arrays:
    form = functools.partial(run_form, kernel.on_cpu, kernel)
    if kernel.needs_scratch and any(map(is_large, arrays)):
        return in_tiles(form, arrays, axes, _shapes(arrays, kernel, axes), kernel.fewest_series)
    return form(arrays, axes)


def _is_on_one_device(context: mlir.LoweringRuleContext) -> bool:
    """Whether this is a program for one device, or the code for one device's block."""
    devices = context.module_context.axis_context
    if isinstance(devices, mlir.ShardingContext):
        return devices.num_devices == 1
    is_block = isinstance(devices, mlir.SPMDAxisContext)
    return is_block and devices.manual_axes == set(devices.mesh.axis_names)


def needs_one_program() -> Exception:
    """The error for a kernel that `needs_64_bits`, in an export that cannot give it those."""
    cause = "it computes in 64 bits, which needs one platform and fixed sizes"
    return unsupported("Exporting curvefit", cause, "Export it for each platform and size apart.")


def _lower(
    context: mlir.LoweringRuleContext,
    *operands: ir.Value,
    kernel: Kernel,
    axes: Axes,
    is_cpu: bool = False,
) -> Sequence[ir.Value]:
    module = context.module_context
    is_alone = _is_on_one_device(context)
    # An export passes each function its platform and symbolic sizes as integers. The CPU form turns
    # on x64, under which JAX would declare those with another width than the caller gives them.
    can_widen = len(module.platforms) == 1 and not module.shape_poly_state.dim_vars
    if kernel.needs_64_bits and not (can_widen or jax.config.jax_enable_x64):
        raise needs_one_program()
    is_cpu &= can_widen
    # A form's own arrays are on no mesh, and its loops would not take operands that are.
    typed = cast(Sequence[core.ShapedArray], context.avals_in)
    plain = context.replace(avals_in=[core.ShapedArray(x.shape, x.dtype) for x in typed])
    if is_alone and is_cpu:
        # No transform can come after lowering, so the wider types stay inside this form.
        with without_mesh(), with_x64(True):
            return mlir.lower_fun(_on_cpu)(plain, *operands, kernel=kernel, axes=axes)
    # XLA partitions elementwise work and plain reductions well, but only a CPU's forms are quicker.
    gains = axes and not is_alone and (is_cpu or not kernel.is_derived_inline)
    if gains and (known := knowing_devices(plain)):
        listing, devices = known
        local, is_x64 = functools.partial(run, kernel), jax.config.jax_enable_x64
        with without_mesh():
            return mlir.lower_fun(Partitioned(kernel, axes, devices, local, is_x64))(
                listing, *operands
            )
    with with_x64(True) if kernel.needs_64_bits else contextlib.nullcontext():
        return mlir.lower_fun(_portable)(context, *operands, kernel=kernel, axes=axes)


def _shapes(operands: Arrays, kernel: Kernel, axes: Axes) -> Shapes:
    return kernel.results([jax.ShapeDtypeStruct(x.shape, x.dtype) for x in operands], axes)


def _result_types(
    *operands: core.ShapedArray, kernel: Kernel, axes: Axes
) -> list[core.ShapedArray]:
    """They are on the mesh of the operands, and inside `shard_map` they vary as those do."""
    like = max(operands, key=lambda x: HAS_TYPED_MESHES and x.sharding.mesh.size)
    results = _shapes(operands, kernel, axes)  # type: ignore[arg-type]
    return [like.update(shape=x.shape, dtype=x.dtype, weak_type=False) for x in results]


_compiled = jax.jit(_primitive.bind, static_argnames=("kernel", "axes"))


def _eagerly(*arrays: jax.Array, kernel: Kernel, axes: Axes) -> Arrays:
    with jax.disable_jit(False):
        return _compiled(*arrays, kernel=kernel, axes=axes)


def _batched(
    arrays: Arrays, batch_axes: Sequence[int | None], *, kernel: Kernel, axes: Axes
) -> tuple[Arrays, list[int]]:
    pairs = list(zip(arrays, batch_axes, strict=True))
    size = next(array.shape[axis] for array, axis in pairs if axis is not None)
    stacked = [batching.bdim_at_front(array, axis, size) for array, axis in pairs]
    results = run(kernel, stacked, [axis + 1 for axis in axes])
    return results, [0] * len(results)


def _derived(derivative: Tangent | Cotangent, arrays: Arrays, axes: Axes) -> Arrays:
    if derivative.base.is_derived_inline:
        return run_form(derivative.portable, derivative, arrays, axes)
    return run(derivative, arrays, axes)


def _jvp(
    primals: Arrays, tangents: Sequence[jax.Array | ad.Zero], *, kernel: Kernel, axes: Axes
) -> tuple[Arrays, Arrays]:
    moving = {i: each for i, each in enumerate(tangents) if not isinstance(each, ad.Zero)}
    derivative = Tangent(kernel, len(primals), tuple(moving))
    return run(kernel, primals, axes), _derived(derivative, [*primals, *moving.values()], axes)


def _transposed(
    cotangents: Sequence[jax.Array | ad.Zero],
    *operands: jax.Array | ad.UndefinedPrimal,
    kernel: Kernel,
    axes: Axes,
) -> list[jax.Array | None]:
    """The cotangents of the operands in which the kernel is linear, derived where they are 0."""
    if not kernel.is_linear:
        raise TypeError(
            "This function cannot be transposed, since an operation in it is not linear. That is "
            "so for whatever skips or fills NaN, and for splines.\nPass skipna=False to mean, sum "
            "or weighted. Or take the transpose from jax.vjp at zeros, which any function has."
        )
    linear = tuple(i for i, each in enumerate(operands) if isinstance(each, ad.UndefinedPrimal))
    point = [
        ad.zeros_like_aval(x.aval) if isinstance(x, ad.UndefinedPrimal) else x for x in operands
    ]
    derivative = Cotangent(kernel, len(operands), linear)
    if isinstance(kernel, Tangent) and linear == tuple(range(kernel.count, len(operands))):
        # The usual case, a gradient, needs only one derivative of the form and not two.
        point = point[: kernel.count]
        derivative = Cotangent(kernel.base, kernel.count, kernel.positions)
    results = _derived(derivative, [*point, *map(ad.instantiate_zeros, cotangents)], axes)
    by_position = dict(zip(linear, results, strict=True))
    return [by_position.get(i) for i in range(len(operands))]


def _taylor(
    primals: Arrays, series: Sequence[Arrays], *, kernel: Kernel, axes: Axes
) -> tuple[Arrays, Sequence[Arrays]]:
    return jet.jet(lambda *x: run_form(kernel.differentiated, kernel, x, axes), primals, series)


_primitive.define(
    eagerly=_eagerly,
    types=_result_types,
    lower=_lower,
    lower_on_cpu=functools.partial(_lower, is_cpu=True),
    batched=_batched,
    jvp=_jvp,
    transposed=_transposed,
    taylor=_taylor,
)
