"""Working on a mesh, in each supported JAX. A gather on explicit axes must state its sharding."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.extend
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

F = TypeVar("F", bound=Callable[..., object])


def spec_of(array: jax.Array) -> tuple[object, ...]:
    """The mesh axes that the type of `array` gives each of its own. JAX 0.4 has no such types."""
    spec = tuple(jax.typeof(array).sharding.spec) if hasattr(jax, "typeof") else ()
    return spec + (None,) * (array.ndim - len(spec))


def sharded_as(array: jax.Array, spec: Sequence[object], function: F) -> F:
    """`function`, which gives its results this sharding on the mesh of `array`, if that has one."""
    if not any(spec):
        return function
    sharding = NamedSharding(jax.typeof(array).sharding.mesh, PartitionSpec(*spec))
    return jax.sharding.auto_axes(function, out_sharding=sharding)


def sharded_like(array: jax.Array, axes: Sequence[int], function: F) -> F:
    """`function`, which works along `axes` of `array`, with results that are sharded as that is.

    If one of those axes is itself sharded, JAX's own rules decide.
    """
    spec = spec_of(array)
    return function if any(spec[axis] for axis in axes) else sharded_as(array, spec, function)


def declare_local(primitive: jax.extend.core.Primitive) -> None:
    """Tell the shard_map of JAX 0.4 that a primitive does not talk to other devices."""
    if not hasattr(jax, "shard_map"):
        from jax.experimental import shard_map

        for name in ("register_standard_check", "register_standard_rewrite"):
            if hasattr(shard_map, name):
                getattr(shard_map, name)(primitive)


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
    cut = next(filter(None, (spec_of(x)[axis] for x, axis in pairs if axis is not None)), None)

    def resharded(array: jax.Array, axis: int) -> jax.Array:
        spec = spec_of(array)
        return jax.sharding.reshard(array, PartitionSpec(*spec[:axis], cut, *spec[axis + 1 :]))

    return [x if cut is None or axis is None else resharded(x, axis) for x, axis in pairs]
