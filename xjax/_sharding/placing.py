"""Placing data on a mesh of devices, by dim name."""

import functools
from collections.abc import Callable, Hashable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from xjax._base.errors import XjaxError
from xjax._base.types import Dims, Labelled, PyTree, T
from xjax._boundary.moving import read_only_if_large
from xjax._boundary.objects import is_xarray, map_objects, take_objects
from xjax._boundary.variables import is_leaf_variable, map_variables, raw_leaf
from xjax._jax.arrays import canonical, checked_for_jax, is_jax, is_numeric, to_device, to_host
from xjax._jax.tracing import is_tracer
from xjax._mesh.explicit import Layout
from xjax._mesh.messages import team_of, together
from xjax._mesh.specs import is_explicit
from xjax._sharding.agreement import check_same_labels
from xjax._sharding.joining import JOINING, Shares, joined_labels
from xjax._transforms.shard_map import Partition, auto_mesh_unless_set, block_counts, check_even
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
            slabs[repr(key)] = slab.astype(canonical(slab.dtype))  # a copy, which JAX may keep
        return slabs[repr(key)]

    with jax.ensure_compile_time_eval():
        return jax.make_array_from_callback(shape, sharding, read)  # type: ignore[arg-type]


def _on_host(values: PyTree) -> PyTree:
    """An array or a Variable that can be sliced with no help from the mesh's devices."""
    if isinstance(values, xr.Variable):
        return with_data(values, to_host(values.data)) if is_jax(raw_leaf(values)) else values
    return to_host(values) if is_jax(values) else values


def _place(values: PyTree, sharding: NamedSharding, what: str) -> jax.Array:
    """Shard an array, or a Variable that may be lazy."""
    held = raw_leaf(values) if isinstance(values, xr.Variable) else values
    if is_tracer(held):
        if is_explicit(sharding.mesh):
            # Inside jit, JAX 0.8's device_put leaves the sharding as it is. JAX 0.6 has no reshard.
            return getattr(jax.sharding, "reshard", jax.device_put)(held, sharding)
        return jax.lax.with_sharding_constraint(held, sharding)
    if is_jax(held) and (sharding.is_fully_addressable or not held.is_fully_addressable):
        return jax.device_put(held, sharding)
    return _from_slabs(_on_host(values).__getitem__, values.shape, sharding, what)


def _unevenly(array: jax.Array, dims: Dims, sharding: NamedSharding) -> jax.Array:
    """Inside jit, cut an axis that does not divide. XLA pads it, and no result sees the padding."""
    if not is_explicit(sharding.mesh):
        return jax.lax.with_sharding_constraint(array, sharding)
    # An explicit type cannot say that, so the cut goes to another dim, as after a slice.
    return Layout(sharding.mesh.abstract_mesh, [(array, dims)], [tuple(sharding.spec)]).place(
        array, dims
    )


def _is_own(values: PyTree) -> bool:
    """Whether some data is neither traced nor already on several processes."""
    return not is_tracer(values) and (not is_jax(values) or values.is_fully_addressable)


def _data_in(tree: PyTree) -> Iterator[PyTree]:
    for parts in map(disassemble, filter(is_xarray, take_objects(tree)[0])):
        yield from (raw_leaf(v) for k, v in parts.variables.items() if is_leaf_variable(parts, k))


def _sharding(dims: Dims, mesh: Mesh, partition: Partition) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(*map(partition.get, dims)))


def _replicated(mesh: Mesh, leaf: PyTree) -> PyTree:
    is_array = is_jax(leaf) or (isinstance(leaf, np.ndarray) and is_numeric(leaf.dtype))
    return _place(leaf, NamedSharding(mesh, PartitionSpec()), "an array") if is_array else leaf


def _of_the_whole(tree: T, mesh: Mesh, partition: Partition) -> T:
    """The sharded tree, where each process has passed all of it."""
    counts, objects = block_counts(mesh, partition), list(filter(is_xarray, take_objects(tree)[0]))
    uneven = {dim for x in objects for dim, count in counts.items() if x.sizes.get(dim, 0) % count}
    if uneven and not _is_compiling():
        check_even(tree, counts)

    def change(parts: Parts, name: Hashable) -> xr.Variable | None:
        if not is_leaf_variable(parts, name):
            return read_only_if_large(parts, name)
        variable, what = parts.variables[name], parts.title(name)
        sharding = _sharding(variable.dims, mesh, partition)
        if uneven.isdisjoint(variable.dims):
            return with_data(variable, _place(variable, sharding, what))
        array = to_device(variable.data, what)
        return with_data(variable, _unevenly(array, variable.dims, sharding))

    return map_objects(
        lambda each: map_variables(each, change), tree, functools.partial(_replicated, mesh)
    )


def _of_parts(tree: T, mesh: Mesh, partition: Partition) -> T:
    """The sharded tree, of which each process has passed its own part."""
    counts, shares = block_counts(mesh, partition), Shares(mesh, partition)
    with together(JOINING, shares.team):
        if not all(map(_is_own, _data_in(tree))):
            raise XjaxError(
                "local=True is for data that only this process holds, outside jit.\nLeave it out "
                "for data that is traced, or is on the mesh already."
            )
        check_even(tree, counts | {dim: shares.own_count(dim) for dim in shares.counts})
    labels = iter(joined_labels(tree, shares))

    def whole(parts: Parts, name: Hashable) -> xr.Variable:
        variable = parts.variables[name]
        if not is_leaf_variable(parts, name):
            kept = read_only_if_large(parts, name)
            return variable.copy(deep=False) if kept is None else kept
        dims, sizes, part = variable.dims, variable.shape, _on_host(variable)

        def slab_at(key: Key) -> xr.Variable:
            cells = zip(dims, key, sizes, strict=True)
            return part[tuple(shares.in_part(*each, jax.process_index()) for each in cells)]

        shape, sharding = (
            tuple(map(shares.whole_size, dims, sizes)),
            _sharding(dims, mesh, partition),
        )
        return with_data(variable, _from_slabs(slab_at, shape, sharding, parts.title(name)))

    def joined(item: Labelled) -> Labelled:
        own, of_all = disassemble(item), next(labels)
        parts = own._replace(
            variables=own.variables | of_all.variables, indexes={**own.indexes, **of_all.indexes}
        )
        variables = {name: whole(parts, name) for name in parts.variables}
        return assemble_like(item, parts._replace(variables=variables))

    return map_objects(joined, tree, functools.partial(_replicated, mesh))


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
    mesh = auto_mesh_unless_set(mesh)
    team = team_of(mesh.devices.flat) if isinstance(mesh, Mesh) else ()
    if len(team) > 1 and jax.process_index() in team:
        if local:
            return _of_parts(obj, mesh, partition)
        if check and any(map(_is_own, _data_in(obj))):
            check_same_labels(obj, team)
    return _of_the_whole(obj, mesh, partition)
