"""Gathers under a mesh with explicit axes, for which JAX wants to be told the result's sharding."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
from jax.sharding import NamedSharding, PartitionSpec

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
