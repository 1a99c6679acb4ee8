"""What is known of an array's mesh, and working on one."""

import contextlib
from collections.abc import Callable, Sequence

import jax
from jax import lax
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from xjax._base.types import as_names
from xjax._jax.arrays import is_jax
from xjax._jax.internals import (
    PARTITIONING,
    fault_in,
)
from xjax._jax.releases import HAS_TYPED_MESHES, jax_shard_map


def mesh_of(array: jax.Array) -> AbstractMesh:
    """The mesh in the type of `array`, which may be empty."""
    aval = getattr(array, "aval", None)  # `jax.typeof` is slower
    return (jax.typeof(array) if aval is None else aval).sharding.mesh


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
    known: object = array
    if isinstance(array, jax.core.Tracer):
        known = None if fault_in(PARTITIONING) else array.to_concrete_value()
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
