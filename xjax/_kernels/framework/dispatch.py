"""The one place that chooses how a kernel runs, by platform, size and axis.

A kernel enters the program as a JAX primitive, and stays one under `vmap` and `grad`. Only when
the program is lowered is it known where it will run, and how large the batch is. Then:

- On an accelerator, or on several devices, it takes its portable form. A loop would cost a launch
  for each step, and cutting up a sharded axis would gather it.
- On one CPU it takes its CPU form. If that needs scratch arrays, and the data is large, it runs a
  tile at a time. Each fresh array of many megabytes costs several passes over the data, in page
  faults alone.

Reductions ask `is_large` first, since for small arrays the plain `jax.numpy` call is as quick.
"""

import functools
from collections.abc import Sequence

import jax
import jax.extend
import jax.numpy as jnp
from jax.experimental import jet
from jax.extend.mlir import ir
from jax.interpreters import ad, batching, mlir

from xjax._kernels.framework.kernel import Arrays, Axes, Cotangent, Kernel, Tangent, run_form
from xjax._kernels.framework.meshes import declare_local, sharded_like
from xjax._kernels.framework.modes import numpy_rules
from xjax._kernels.framework.tiles import in_tiles

# A megabyte of float32. Scratch arrays of less than that stay in a CPU's cache.
LARGE = 2**18

_primitive = jax.extend.core.Primitive("xjax_kernel")
_primitive.multiple_results = True


def _has_fixed_shape(array: jax.Array) -> bool:
    """False for the symbolic sizes of `jax.export`."""
    return all(isinstance(size, int) for size in array.shape)


def is_large(array: jax.Array) -> bool:
    """Whether `array` is too large for the cache."""
    return _has_fixed_shape(array) and array.size >= LARGE


def _is_on_a_mesh(array: jax.Array) -> bool:
    """Whether JAX follows the sharding of `array` by its type, which JAX 0.4 cannot and 0.6 can."""
    if not (hasattr(jax, "typeof") and hasattr(jax.sharding, "get_abstract_mesh")):
        return False
    return not (jax.sharding.get_abstract_mesh().empty and jax.typeof(array).sharding.mesh.empty)


def run(kernel: Kernel, arrays: Arrays, axes: Sequence[int]) -> Arrays:
    """Apply `kernel` along `axes`. With no data, any results are zeros."""
    arrays = [jnp.asarray(each) for each in arrays]
    axes = tuple(axis % arrays[0].ndim for axis in axes)
    if not all(map(_has_fixed_shape, arrays)):
        return _portable(*arrays, kernel=kernel, axes=axes)
    if not arrays[0].size:
        return [
            jnp.zeros(x.shape, x.dtype) for x in _result_types(*arrays, kernel=kernel, axes=axes)
        ]
    if not any(map(_is_on_a_mesh, arrays)):
        return _primitive.bind(*arrays, kernel=kernel, axes=axes)
    portable = functools.partial(_portable, kernel=kernel, axes=axes)
    return sharded_like(arrays[0], axes, portable)(*arrays)


class _Unchanged(Kernel):
    needs_scratch, is_derived_inline = False, True

    def portable(self, arrays: Arrays, axes: Axes) -> Arrays:
        return arrays


def marked_nonlinear(result: jax.Array) -> jax.Array:
    """`result`, which says why if it is transposed. JAX would trip over the test for NaN."""
    if not isinstance(result, jax.core.Tracer) or _is_on_a_mesh(result):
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
        return in_tiles(form, arrays, axes, _result_types(*arrays, kernel=kernel, axes=axes))
    return form(arrays, axes)


def _lower_for_cpu(
    context: mlir.LoweringRuleContext, *operands: ir.Value, **params: object
) -> Sequence[ir.Value]:
    devices, platforms = context.module_context.axis_context, context.module_context.platforms
    is_alone = isinstance(devices, mlir.ShardingContext) and devices.num_devices == 1
    # An export passes each function its platform and symbolic sizes, whose width x64 would change.
    if not is_alone or len(platforms) > 1 or context.module_context.shape_poly_state.dim_vars:
        return mlir.lower_fun(_portable)(context, *operands, **params)
    # No transform can come after lowering, so the wider types stay inside this form.
    # JAX 0.6 has `enable_x64` only in `jax.experimental`, and 0.8 has it in `jax`.
    with (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True):
        return mlir.lower_fun(_on_cpu)(context, *operands, **params)


def _result_types(*operands: jax.Array, kernel: Kernel, axes: Axes) -> list[jax.core.ShapedArray]:
    shapes = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in operands]
    return [jax.core.ShapedArray(each.shape, each.dtype) for each in kernel.results(shapes, axes)]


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
        return derivative.portable(arrays, axes)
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
    linear = tuple(i for i, each in enumerate(operands) if ad.is_undefined_primal(each))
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


_primitive.def_impl(_eagerly)
_primitive.def_abstract_eval(_result_types)
mlir.register_lowering(_primitive, mlir.lower_fun(_portable))
mlir.register_lowering(_primitive, _lower_for_cpu, platform="cpu")
batching.primitive_batchers[_primitive] = _batched
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transposed
jet.jet_rules[_primitive] = _taylor  # type: ignore[assignment]
declare_local(_primitive)
