"""Placing data on a mesh of devices, by dim name."""

from collections.abc import Callable, Hashable

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from xjax._base.arrays import canonical, checked_for_jax, is_jax, is_numeric, is_tracer, to_device
from xjax._base.errors import XjaxError
from xjax._base.types import Dims, Labelled, PyTree, T
from xjax._kernels.framework.explicit import Layout
from xjax._kernels.framework.meshes import is_explicit
from xjax._pytree.moving import read_only_if_large
from xjax._pytree.objects import is_xarray, map_objects, take_objects
from xjax._pytree.variables import carries_numbers, map_variables, stored
from xjax._sharding.agreement import check_same_labels
from xjax._sharding.joining import Shares, joined_labels
from xjax._sharding.messages import team_of, together
from xjax._transforms.shard_map import Partition, block_counts, check_even, usable
from xjax._xarray.parts import Parts, assemble_like, disassemble, with_data

Key = tuple[slice, ...]


def _is_compiling() -> bool:
    """Whether this is inside jit, where even a constant is traced."""
    return is_tracer(jnp.zeros(()) + 0)


def _from_slabs(
    slab_at: Callable[[Key], object], shape: tuple[int, ...], sharding: NamedSharding, what: str
) -> jax.Array:
    """An array of which this process reads only the slabs that its devices hold."""
    slabs: dict[str, np.ndarray] = {}

    def read(key: Key) -> np.ndarray:
        # Devices that hold replicas of a slab share one read of it.
        if repr(key) not in slabs:
            slab = checked_for_jax(slab_at(key), what)
            slabs[repr(key)] = slab.astype(canonical(slab.dtype), copy=False)
        return slabs[repr(key)]

    with jax.ensure_compile_time_eval():
        return jax.make_array_from_callback(shape, sharding, read)  # type: ignore[arg-type]


def _place(values: PyTree, sharding: NamedSharding, what: str) -> jax.Array:
    """Shard an array, or a Variable that may be lazy."""
    held = stored(values) if isinstance(values, xr.Variable) else values
    if is_tracer(held):
        if is_explicit(sharding.mesh):
            # Inside jit, JAX 0.8's device_put leaves the sharding as it is. JAX 0.6 has no reshard.
            return getattr(jax.sharding, "reshard", jax.device_put)(held, sharding)
        return jax.lax.with_sharding_constraint(held, sharding)
    if is_jax(held) and (sharding.is_fully_addressable or not held.is_fully_addressable):
        return jax.device_put(held, sharding)
    return _from_slabs(values.__getitem__, values.shape, sharding, what)


def _unevenly(array: jax.Array, dims: Dims, sharding: NamedSharding) -> jax.Array:
    """Inside jit, cut an axis that does not divide. XLA pads it, and no result sees the padding."""
    if not is_explicit(sharding.mesh):
        return jax.lax.with_sharding_constraint(array, sharding)
    # An explicit type cannot say that, so the cut goes to another dim, as after a slice.
    return Layout(sharding.mesh.abstract_mesh, [(array, dims)], [tuple(sharding.spec)]).place(
        array, dims
    )


def _of_parts(
    variable: xr.Variable, shares: Shares, sharding: NamedSharding, what: str
) -> jax.Array:
    """The whole array of which `variable` is this process's part."""
    dims, sizes, me = variable.dims, variable.shape, jax.process_index()

    def slab_at(key: Key) -> xr.Variable:
        return variable[tuple(shares.in_part(*x, me) for x in zip(dims, key, sizes, strict=True))]

    return _from_slabs(slab_at, tuple(map(shares.whole_size, dims, sizes)), sharding, what)


def _is_of_this_process(item: PyTree) -> bool:
    """Whether an object has data that is neither traced nor already on several processes."""
    parts = disassemble(item)
    held = (stored(v) for k, v in parts.variables.items() if carries_numbers(parts, k))
    return any(not is_tracer(x) and (not is_jax(x) or x.is_fully_addressable) for x in held)


def shard(
    obj: T, mesh: Mesh, partition: Partition, *, local: bool = False, check: bool = True
) -> T:
    """Place `obj` on `mesh`, cutting each dim in `partition` over the mesh axis or axes given.

    Args:
        obj: An xarray object, or any pytree. Variables without the dims to cut, and plain arrays,
            are replicated. From a lazily opened store each process reads only its own slabs.
        mesh: The devices.
        partition: For each dim to cut, its axis or axes of the mesh. Outside jit, its size must
            divide among them.
        local: Whether each process passes only its own part. The parts and their labels are then
            joined, so all the processes of the mesh must make the call.
        check: Whether to raise if, without `local`, the labels differ between processes.

    Returns:
        `obj` with sharded arrays. Inside jit this is a sharding constraint.

    Examples:
        >>> mesh = Mesh(np.array(jax.devices()[:1]), ("data",))
        >>> field = xr.DataArray([1.0, 2.0], dims="batch")
        >>> tuple(shard(field, mesh, {"batch": "data"}).data.sharding.spec)
        ('data',)
    """
    counts, mesh = block_counts(mesh, partition), usable(mesh)
    objects = [item for item in take_objects(obj)[0] if is_xarray(item)]
    team = team_of(mesh.devices.flat) if isinstance(mesh, Mesh) else ()
    is_shared, shares, labels = (
        len(team) > 1 and jax.process_index() in team,
        None,
        iter(list[Parts]()),
    )
    if local and is_shared:
        shares = Shares(mesh, partition)
        with together("xjax.shard(local=True)", team):
            if not all(map(_is_of_this_process, objects)):
                raise XjaxError(
                    "local=True is for data that only this process holds, outside jit.\nLeave it "
                    "out for data that is traced, or is on the mesh already."
                )
            check_even(obj, counts | {dim: shares.own_count(dim) for dim in shares.counts})
        labels = iter(joined_labels(obj, shares))
    elif check and is_shared and any(map(_is_of_this_process, objects)):
        check_same_labels(obj, team)
    uneven = {dim for x in objects for dim, count in counts.items() if x.sizes.get(dim, 0) % count}
    if uneven and not shares and not _is_compiling():
        check_even(obj, counts)

    def change(parts: Parts, name: Hashable) -> xr.Variable | None:
        if not carries_numbers(parts, name):
            return read_only_if_large(parts, name)
        variable, what = parts.variables[name], parts.title(name)
        sharding = NamedSharding(mesh, PartitionSpec(*map(partition.get, variable.dims)))
        if shares:
            return with_data(variable, _of_parts(variable, shares, sharding, what))
        if uneven.isdisjoint(variable.dims):
            return with_data(variable, _place(variable, sharding, what))
        return with_data(
            variable, _unevenly(to_device(variable.data, what), variable.dims, sharding)
        )

    def placed(item: Labelled) -> Labelled:
        if not shares:
            return map_variables(item, change)
        parts, whole = disassemble(item), next(labels)
        parts = parts._replace(
            variables=parts.variables | whole.variables, indexes={**parts.indexes, **whole.indexes}
        )
        variables = {
            k: v.copy(deep=False) if (x := change(parts, k)) is None else x
            for k, v in parts.variables.items()
        }
        return assemble_like(item, parts._replace(variables=variables))

    def replicate(leaf: PyTree) -> PyTree:
        is_array = is_jax(leaf) or (isinstance(leaf, np.ndarray) and is_numeric(leaf.dtype))
        return _place(leaf, NamedSharding(mesh, PartitionSpec()), "an array") if is_array else leaf

    return map_objects(placed, obj, replicate)
