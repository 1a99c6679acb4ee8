"""What is known of an array's mesh, and working on one, in each supported JAX."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.extend
from jax import lax
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from xjax._base.arrays import is_jax
from xjax._base.types import as_names

F = TypeVar("F", bound=Callable[..., object])

# JAX 0.8 has these and 0.6 does not. Without them XLA alone decides how a kernel is partitioned.
HAS_TYPED_MESHES = all(hasattr(jax.sharding, name) for name in ("reshard", "use_abstract_mesh"))


def mesh_of(array: jax.Array) -> AbstractMesh:
    """The mesh in the type of `array`, which may be empty."""
    return jax.typeof(array).sharding.mesh


def is_explicit(mesh: object) -> bool:
    """Whether a mesh has explicit axes."""
    return bool(getattr(mesh, "explicit_axes", ()))


def spec_of(array: object) -> tuple[object, ...]:
    """The explicit mesh axes that `array` is cut over."""
    spec = tuple(jax.typeof(array).sharding.spec) if HAS_TYPED_MESHES and is_jax(array) else ()
    return spec + (None,) * (getattr(array, "ndim", 0) - len(spec))


def has_fixed_shape(array: jax.Array) -> bool:
    """False for the symbolic sizes of `jax.export`."""
    return all(isinstance(size, int) for size in array.shape)


def may_be_cut(array: object, axes: Sequence[int]) -> bool:
    """Whether one of these axes is cut among devices, or for a traced array on a mesh, could be."""
    if not (HAS_TYPED_MESHES and isinstance(array, jax.Array)):
        return False
    mesh = mesh_of(array)
    if mesh.size < 2 or mesh.manual_axes or not has_fixed_shape(array) or not array.size:
        return False
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.extended):  # a kernel cannot hold random keys
        return False
    known = array.to_concrete_value() if isinstance(array, jax.core.Tracer) else array
    if not isinstance(known, jax.Array):
        return any(array.shape[axis] > 1 for axis in axes)
    return any(known.sharding.shard_shape(array.shape)[axis] < array.shape[axis] for axis in axes)


def sharded_as(gradient: jax.Array, primal: jax.Array) -> jax.Array:
    """On automatic axes, XLA would leave whole a gradient that does not depend on its input.

    So it is made to, by a choice that XLA resolves only after it has worked out the shardings.
    """
    is_automatic = may_be_cut(primal, range(gradient.ndim)) and not any(spec_of(primal))
    if not (is_automatic and is_jax(gradient)):
        return gradient
    never = lax.broadcasted_iota("int32", gradient.shape, 0) < 0
    return lax.select(never, lax.stop_gradient(primal), gradient)


def without_mesh() -> contextlib.AbstractContextManager[object]:
    """A context for code that runs on one device's block, whatever mesh has been set."""
    if not HAS_TYPED_MESHES:
        return contextlib.nullcontext()
    return jax.sharding.use_abstract_mesh(AbstractMesh((), ()))


def with_x64(is_on: bool) -> contextlib.AbstractContextManager[object]:
    """JAX 0.6 has `enable_x64` only in `jax.experimental`, and 0.8 has it in `jax`."""
    return (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(is_on)


def varying_alike(arrays: Sequence[jax.Array]) -> Sequence[jax.Array]:
    """Inside `shard_map`, the arrays with one answer to which mesh axes they vary over."""
    if not (HAS_TYPED_MESHES and jax.sharding.get_abstract_mesh().manual_axes):
        return arrays
    # JAX 0.8 has `vma` and `pvary`, and 0.10 has the others.
    types = list(map(jax.typeof, arrays))
    own = [x.manual_axis_type.varying if hasattr(x, "manual_axis_type") else x.vma for x in types]
    lacking = [tuple(frozenset().union(*own) - each) for each in own]
    vary = (
        functools.partial(lax.pcast, to="varying") if hasattr(lax, "pcast") else vars(lax)["pvary"]
    )
    return [vary(x, names) if names else x for x, names in zip(arrays, lacking, strict=True)]


def declare_local(primitive: jax.extend.core.Primitive) -> None:
    """Tell the shard_map of JAX 0.4 that a primitive does not talk to other devices."""
    if not hasattr(jax, "shard_map"):
        from jax.experimental import shard_map

        for name in ("register_standard_check", "register_standard_rewrite"):
            if hasattr(shard_map, name):
                getattr(shard_map, name)(primitive)


def takes_symbolic_zeros() -> bool:
    """Whether a custom derivative may have them here. In JAX 0.4's shard_map it may not."""
    return hasattr(jax, "shard_map") or not vars(jax.core)["nonempty_axis_env_DO_NOT_USE"]()


def jax_shard_map(f: F, check: bool, **options: object) -> F:
    """JAX's own `shard_map`."""
    if hasattr(jax, "shard_map"):
        return jax.shard_map(f, check_vma=check, **options)  # type: ignore[call-overload]
    # JAX 0.4 has only this one, and 0.6 has the one above.
    from jax.experimental.shard_map import shard_map as older

    return older(f, check_rep=check, **options)


def on_each_device(
    f: Callable[..., list[jax.Array]], count: int, *arrays: jax.Array
) -> list[jax.Array]:
    """Run a function that has only effects on each of a program's devices, with whole arrays."""
    if not hasattr(jax, "shard_map"):
        mesh = AbstractMesh((("devices", count),))  # type: ignore[call-arg, arg-type]
    else:
        known = jax.sharding.get_abstract_mesh(), *(jax.typeof(x).sharding.mesh for x in arrays)
        mesh = next((x for x in known if not x.empty), AbstractMesh((count,), ("devices",)))
    whole = NamedSharding(mesh, PartitionSpec())
    given = [jax.sharding.reshard(x, whole) if any(spec_of(x)) else x for x in arrays]
    return jax_shard_map(f, False, mesh=mesh, in_specs=whole.spec, out_specs=[])(*given)


def cut_alike(arrays: Sequence[jax.Array], axes: Sequence[int | None]) -> list[jax.Array]:
    """The arrays with one explicit sharding along their `axes`, as `jax.vmap` demands."""
    pairs = list(zip(arrays, axes, strict=True))
    cuts = ((mesh_of(x), spec_of(x)[i]) for x, i in pairs if i is not None and spec_of(x)[i])
    if (first := next(cuts, None)) is None:
        return list(arrays)
    mesh, cut = first

    def resharded(array: jax.Array, axis: int) -> jax.Array:
        spec = [
            x if x and set(as_names(x)).isdisjoint(as_names(cut)) else None for x in spec_of(array)
        ]
        wanted = PartitionSpec(*spec[:axis], cut, *spec[axis + 1 :])
        return jax.sharding.reshard(array, NamedSharding(mesh, wanted))

    return [x if axis is None else resharded(x, axis) for x, axis in pairs]
