"""Placing data on a mesh of devices, and partitioning functions over it, by dim name."""

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from xjax._base.arrays import canonical, checked_for_jax, is_jax, is_numeric, is_tracer
from xjax._base.errors import XjaxError, suggestion
from xjax._base.pickling import picklable
from xjax._base.types import Dims, Names, P, PyTree, R, T, as_names
from xjax._kernels.framework.meshes import jax_shard_map
from xjax._pytree.objects import is_xarray, map_objects, take_objects
from xjax._pytree.variables import carries_numbers, map_variables, stored
from xjax._transforms.blocks import Blocks, size_along
from xjax._transforms.joining import Results
from xjax._transforms.places import Place, at, current_places
from xjax._xarray.parts import Parts, with_data

Partition = Mapping[Hashable, str | tuple[str, ...] | None]


def _block_counts(tree: PyTree, mesh: Mesh, partition: Partition) -> dict[Hashable, int]:
    """Into how many blocks each dim is cut."""
    counts = {}
    for dim, axes in partition.items():
        for axis in () if axes is None else as_names(axes):
            if axis not in mesh.shape:
                raise XjaxError(
                    f"The mesh has no axis {axis!r}. {suggestion(axis, mesh.axis_names)}"
                )
        if axes is not None:
            counts[dim] = math.prod(mesh.shape[axis] for axis in as_names(axes))
    for item in filter(is_xarray, take_objects(tree)[0]):
        for dim, count in counts.items():
            if (size := item.sizes.get(dim, 0)) % count:
                raise XjaxError(
                    f"The dim {dim!r} has size {size}, which does not divide among the {count} "
                    f"devices of the mesh axis {partition[dim]!r}.\nPad it, with "
                    f"obj.pad({{{dim!r}: (0, {-size % count})}}), trim it, or change the mesh."
                )
    return counts


def _is_explicit(mesh: object) -> bool:
    return bool(getattr(mesh, "explicit_axes", ()))


def _usable(mesh: Mesh) -> Mesh:
    """The mesh with automatic axes, unless the user has set an explicit one as the context.

    On explicit axes JAX refuses a gather or reshape whose sharding is not spelled out, and
    xarray code has no place to spell it.
    """
    context = getattr(jax.sharding, "get_abstract_mesh", lambda: None)()
    if _is_explicit(mesh) and not _is_explicit(context):
        return Mesh(mesh.devices, mesh.axis_names)
    return mesh


def _place(values: PyTree, sharding: NamedSharding, what: str) -> jax.Array:
    """Shard an array, or a Variable that may be lazy."""
    held = stored(values) if isinstance(values, xr.Variable) else values
    if is_tracer(held):
        if _is_explicit(sharding.mesh):
            # Inside jit, JAX 0.8's device_put leaves the sharding as it is. JAX 0.6 has no reshard.
            return getattr(jax.sharding, "reshard", jax.device_put)(held, sharding)
        return jax.lax.with_sharding_constraint(held, sharding)
    if is_jax(held) and (sharding.is_fully_addressable or not held.is_fully_addressable):
        return jax.device_put(held, sharding)
    slabs: dict[str, np.ndarray] = {}

    def read(key: object) -> np.ndarray:
        # Devices that hold replicas of a slab share one read of it.
        if repr(key) not in slabs:
            slab = checked_for_jax(values[key], what)
            slabs[repr(key)] = slab.astype(canonical(slab.dtype), copy=False)
        return slabs[repr(key)]

    with jax.ensure_compile_time_eval():
        return jax.make_array_from_callback(values.shape, sharding, read)


def shard(obj: T, mesh: Mesh, partition: Partition) -> T:
    """Place `obj` on `mesh`, cutting each dim in `partition` over the mesh axis or axes given.

    Args:
        obj: An xarray object, or any pytree. Variables without the dims to cut, and plain arrays,
            are replicated. From a lazily opened store each process reads only its own slabs.
        mesh: The devices.
        partition: For each dim to cut, its axis or axes of the mesh.

    Returns:
        `obj` with sharded arrays. Inside jit this is a sharding constraint.

    Examples:
        >>> mesh = Mesh(np.array(jax.devices()[:1]), ("data",))
        >>> field = xr.DataArray([1.0, 2.0], dims="batch")
        >>> tuple(shard(field, mesh, {"batch": "data"}).data.sharding.spec)
        ('data',)
    """
    _block_counts(obj, mesh, partition)
    mesh = _usable(mesh)

    def change(parts: Parts, name: Hashable) -> xr.Variable | None:
        if not carries_numbers(parts, name):
            return None
        variable = parts.variables[name]
        sharding = NamedSharding(mesh, PartitionSpec(*map(partition.get, variable.dims)))
        return with_data(variable, _place(variable, sharding, parts.title(name)))

    def replicate(leaf: PyTree) -> PyTree:
        is_array = is_jax(leaf) or (isinstance(leaf, np.ndarray) and is_numeric(leaf.dtype))
        return _place(leaf, NamedSharding(mesh, PartitionSpec()), "an array") if is_array else leaf

    return map_objects(lambda each: map_variables(each, change), obj, replicate)


def shard_map(
    f: Callable[P, R], mesh: Mesh, partition: Partition, *, check: bool = True
) -> Callable[P, R]:
    """As `jax.shard_map`, with the specs found from the dims of the arguments and results.

    Args:
        f: The function. It sees one device's block of each dim in `partition`.
        mesh: The devices.
        partition: For each dim to cut, its axis or axes of the mesh.
        check: Whether JAX must prove that a result without a cut dim is the same on all its
            devices, as it is after `jax.lax.psum` over the mesh axis.

    Returns:
        The partitioned function. A result that has a cut dim is joined along it.

    Examples:
        >>> mesh = Mesh(np.array(jax.devices()[:1]), ("data",))
        >>> field = xr.DataArray([1.0, 2.0], dims="batch")
        >>> total = shard_map(lambda a: jax.lax.psum(a.sum(), "data"), mesh, {"batch": "data"})
        >>> float(total(field))
        3.0
    """

    @functools.wraps(f)
    def partitioned(*args: P.args, **kwargs: P.kwargs) -> R:
        arguments = {"args": args, "kwargs": kwargs}
        counts = _block_counts(arguments, mesh, partition)
        for dim in counts:
            size_along(arguments, dim, "shard_map")
        # JAX wants the results' specs before it has traced them. So there is a list of results
        # for each set of cut dims, and each result is put in one with those dims first.
        subsets = [x for n in range(len(counts) + 1) for x in itertools.combinations(counts, n)]
        subsets = [x for x in subsets if _distinct([partition[dim] for dim in x])]
        layout: list[tuple[int, list[int]]] = []
        was_traced = False

        with Blocks(arguments, counts, "shard_map", squeeze=False, plain_too=True) as blocks:
            results, places = Results(blocks), list(current_places())
            for dim, count in counts.items():
                position = functools.partial(jax.lax.axis_index, partition[dim])
                places.append(Place("block", dim, position, count))

            def one_block(*arrays: jax.Array) -> list[list[PyTree]]:
                nonlocal was_traced
                inside = blocks.inside(arrays)
                lists: list[list[PyTree]] = [[] for _ in subsets]
                layout.clear()
                with at(*places):
                    result = f(*inside["args"], **inside["kwargs"])
                for array, dims in results.take(result):
                    cut = tuple(dim for dim in counts if dim in (dims or ()))
                    axes = [(dims or ()).index(dim) for dim in cut]
                    layout.append((subsets.index(cut), axes))
                    lists[subsets.index(cut)].append(
                        jnp.moveaxis(array, axes, range(len(axes))) if axes else array
                    )
                was_traced = True
                return lists

            def spec(dims: Dims | None) -> PartitionSpec:
                return PartitionSpec(*map(partition.get, dims or ()))

            mapped = jax_shard_map(
                one_block,
                check,
                mesh=_usable(mesh),
                in_specs=tuple(spec(piece.dims) for piece in blocks.pieces),
                out_specs=list(map(spec, subsets)),
            )
            try:
                lists = list(map(iter, mapped(*(piece.array for piece in blocks.pieces))))
            except ValueError as error:
                if (
                    was_traced
                ):  # so JAX is objecting to the results, and not the user's code to anything
                    error.add_note(
                        "A result lacks a dim that is cut, but differs between devices. Keep the "
                        "dim, or combine the blocks with jax.lax.psum over its axis in "
                        f"{dict(partition)}."
                    )
                raise
            arrays = ((next(lists[i]), axes) for i, axes in layout)
            return results.join(
                [jnp.moveaxis(x, range(len(axes)), axes) if axes else x for x, axes in arrays]
            )

    return picklable(partitioned, shard_map, f, mesh, partition, check=check)


def _distinct(axes: list[Names]) -> bool:
    names = [name for each in axes for name in as_names(each)]
    return len(set(names)) == len(names)
