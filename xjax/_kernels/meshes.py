"""What JAX must be told on a mesh, such as the sharding of a gather if the axes are explicit."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.extend
from jax.sharding import NamedSharding, PartitionSpec

F = TypeVar("F", bound=Callable[..., object])


def spec_of(array: jax.Array) -> tuple[object, ...]:
    """The mesh axes that the type of `array` gives each of its own. Older JAX has no such types."""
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


def allow_in_shard_map(primitive: jax.extend.core.Primitive) -> None:
    """Tell the `shard_map` of JAX before 0.6 that a primitive does not talk to other devices."""
    if not hasattr(jax, "shard_map"):
        from jax.experimental import shard_map

        for name in ("register_standard_check", "register_standard_rewrite"):
            if hasattr(shard_map, name):
                getattr(shard_map, name)(primitive)
