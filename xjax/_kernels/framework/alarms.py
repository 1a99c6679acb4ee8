"""Raising an error from a running program, in the forward pass or in the backward one.

This needs primitives of its own, which do their work in the rules of JAX's transforms.
`jax.custom_vjp` would serve for the backward pass, but it rules out forward derivatives. And under
vmap a bare callback is repeated for each slice, and runs even where nothing is wrong.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from xjax._base.types import PyTree, T
from xjax._jax.internals import (
    LOWERING,
    ad,
    ir,
    mlir,
)
from xjax._jax.primitives import Primitive
from xjax._jax.tracing import is_tracer
from xjax._kernels.framework.modes import numpy_rules
from xjax._mesh.specs import cut_alike, on_each_device

Arrays = Sequence[jax.Array]
Axes = Sequence[int | None]
# Takes some arrays by their numbers, and the leaves of its context. It returns the former.
Check = Callable[[Mapping[int, jax.Array], Arrays], Mapping[int, jax.Array]]


def _new_primitive(name: str) -> Primitive:
    return Primitive(name, "A check on traced values", LOWERING, multiple_results=True)


def _unchanged(*operands: T, **options: object) -> tuple[T, ...]:
    return operands


class Slice(NamedTuple):
    """Which slice of all the vmaps round it something is in, and how many those have."""

    position: ArrayLike
    total: ArrayLike


# Takes a flag, a `Slice`, and more. Under vmap it gives those of the first slice whose flag is set.
_first = _new_primitive("xjax_first_slice")


@numpy_rules()
def _first_of_batch(operands: Arrays, axes: Axes) -> tuple[Arrays, Axes]:
    pairs = list(zip(operands, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    at = 0 if axes[0] is None or not size else jnp.argmax(operands[0]).astype(np.int32)

    def taken(array: jax.Array, axis: int) -> jax.Array:
        # A sum, since JAX cannot index an axis that is sharded explicitly.
        moved = jnp.moveaxis(array, axis, -1)
        return jnp.where(jnp.arange(size) == at, moved, False).sum(-1).astype(array.dtype)

    flag, position, total, *rest = (x if axis is None else taken(x, axis) for x, axis in pairs)
    return _first.bind(flag, at * total + position, size * total, *rest), [None] * len(axes)


def _lower_first(context: mlir.LoweringRuleContext, *operands: ir.Value) -> Sequence[ir.Value]:
    names = tuple(sorted(getattr(context.module_context.axis_context, "manual_axes", ()), key=str))

    @numpy_rules()
    def of_first_device(*arrays: jax.Array) -> Arrays:
        is_first = lax.axis_index(names) == jnp.argmax(lax.all_gather(arrays[0], names))
        kept = (jnp.where(is_first, x, jnp.zeros_like(x)) for x in arrays)
        return [lax.psum(x, names).astype(x.dtype) for x in kept]

    return mlir.lower_fun(of_first_device)(context, *operands) if names else operands


_first.define(eagerly=_unchanged, types=_unchanged, lower=_lower_first, batched=_first_of_batch)

# Calls `callback` on every device. JAX would call it on one; if it raised there, the others would
# wait for that one at their next collective, until XLA ended the process.
_everywhere = _new_primitive("xjax_callback_everywhere")


def _callback_effects(*operands: object, callback: object) -> tuple[list[object], object]:
    return [], jax.make_jaxpr(lambda: jax.debug.callback(print))().effects


def _lower_everywhere(
    context: mlir.LoweringRuleContext, *operands: ir.Value, callback: Callable[..., None]
) -> Sequence[ir.Value]:
    def call(*arrays: jax.Array) -> list[jax.Array]:
        jax.debug.callback(callback, *arrays)
        return []

    devices = context.module_context.axis_context
    if isinstance(devices, mlir.ShardingContext) and devices.num_devices > 1:
        call = functools.partial(on_each_device, call, devices.num_devices)
    return mlir.lower_fun(call)(context, *operands)


_everywhere.define(
    eagerly=lambda *arrays, callback: callback(*arrays) or [],
    types=_callback_effects,
    has_effects=True,
    lower=_lower_everywhere,
)


def in_first_slice(flag: ArrayLike, tree: PyTree) -> tuple[jax.Array, Slice, PyTree]:
    """Under vmap, the flag and the tree of the first slice whose flag is set, and which that is."""
    leaves, treedef = jax.tree.flatten(tree)
    first, position, total, *rest = _first.bind(flag, np.int32(0), np.int32(1), *leaves)
    return first, Slice(position, total), jax.tree.unflatten(treedef, rest)


def raise_if(
    flag: ArrayLike,
    evidence: Callable[[], PyTree],
    report: Callable[[Slice, PyTree], None],
    *,
    on_all_devices: bool = True,
) -> jax.Array | None:
    """If `flag` is set, call `report` on the host with what `evidence` gives.

    Inside `shard_map`, `on_all_devices` has them compare flags, so that none waits for one that has
    raised. That needs them all to come here.

    The result is None if that has been settled at once. Otherwise it is a traced flag that is known
    only after the report: make what follows depend on it, and the first fault is the one reported.
    """
    first = in_first_slice if on_all_devices else lambda flag, tree: (flag, Slice(0, 1), tree)

    def fail() -> bool:
        leaves, treedef = jax.tree.flatten(first(flag, evidence())[1:])
        _everywhere.bind(
            *leaves, callback=lambda *arrays: report(*jax.tree.unflatten(treedef, arrays))
        )
        return True

    anywhere = first(flag, ())[0]
    if is_tracer(anywhere):
        return lax.cond(anywhere, fail, lambda: False)
    if anywhere:
        fail()
    return None


# Takes the arrays with these `numbers` and then a context. Its transpose runs `check` on them.
_way_back = _new_primitive("xjax_on_the_way_back")


def on_the_way_back(check: Check, arrays: Mapping[int, jax.Array], context: Arrays) -> Arrays:
    """The arrays, whose cotangents will pass through `check`."""
    marked = _way_back.bind(*arrays.values(), *context, numbers=tuple(arrays), check=check)
    return marked[: len(arrays)]


def _jvp(
    primals: Arrays, tangents: Arrays, *, numbers: tuple[int, ...], check: Check
) -> tuple[Arrays, Arrays]:
    # An array with no tangent needs no gradient, so it does not matter what that would be.
    moving = {i: x for i, x in zip(numbers, tangents, strict=False) if type(x) is not ad.Zero}
    marked = iter(on_the_way_back(check, moving, primals[len(numbers) :]))
    results = _way_back.bind(*primals, numbers=numbers, check=check)
    return results, [x if type(x) is ad.Zero else next(marked) for x in tangents]


def _transposed(
    cotangents: Arrays, *operands: jax.Array, numbers: tuple[int, ...], check: Check
) -> list[jax.Array | None]:
    wanted = zip(numbers, cotangents, operands, strict=False)
    arrays = {
        i: c for i, c, x in wanted if isinstance(x, ad.UndefinedPrimal) and type(c) is not ad.Zero
    }
    # JAX 0.8 and 0.9 pass a constant as an object that lacks some operators. 0.12 passes an array.
    context = list(map(jnp.asarray, operands[len(numbers) :]))
    checked = check(arrays, context) if arrays else {}
    return [*map(checked.get, numbers), *[None] * len(context)]


def _batched(
    operands: Arrays, axes: Axes, *, numbers: tuple[int, ...], check: Check
) -> tuple[Arrays, Axes]:
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    own, context_axes = dict(zip(numbers, axes, strict=False)), list(axes[len(numbers) :])

    def of_batch(arrays: Mapping[int, jax.Array], context: Arrays) -> Mapping[int, jax.Array]:
        layout = {i: own[i] for i in arrays}
        mapped = functools.partial(jax.vmap, in_axes=(layout, context_axes), axis_size=size)
        given = cut_alike([*arrays.values(), *context], [*layout.values(), *context_axes])
        by_number = dict(zip(arrays, given, strict=False))
        return mapped(check, out_axes=layout)(by_number, given[len(arrays) :])

    return _way_back.bind(*operands, numbers=numbers, check=of_batch), axes


_way_back.define(
    eagerly=_unchanged,
    types=_unchanged,
    lower=lambda context, *operands, **options: operands,
    batched=_batched,
    jvp=_jvp,
    transposed=_transposed,
)
