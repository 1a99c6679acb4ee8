"""Placing data on a mesh of devices, and partitioning functions over it, by dim name."""

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from xjax._arrays import canonical, checked_for_jax, is_jax, is_numeric, is_tracer
from xjax._errors import XjaxError, suggestion
from xjax._pytree.moving import map_variables, with_data
from xjax._pytree.objects import is_xarray, map_objects, take_objects
from xjax._transforms.blocks import Blocks, size_along
from xjax._transforms.names import as_names
from xjax._xarray.parts import Parts, carries_numbers, stored

T = TypeVar("T")
Partition = Mapping[Hashable, str | tuple[str, ...] | None]


def _block_counts(tree: Any, mesh: Mesh, partition: Partition) -> dict[Hashable, int]:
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


def _is_explicit(mesh: Any) -> bool:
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


def _place(values: Any, sharding: NamedSharding, what: str) -> jax.Array:
    """Shard an array, or a Variable that may be lazy."""
    held = stored(values) if isinstance(values, xr.Variable) else values
    if is_tracer(held):
        if _is_explicit(sharding.mesh):
            # Inside jit, JAX 0.8's device_put leaves the sharding as it is.
            return getattr(jax.sharding, "reshard", jax.device_put)(held, sharding)
        return jax.lax.with_sharding_constraint(held, sharding)
    if is_jax(held) and (sharding.is_fully_addressable or not held.is_fully_addressable):
        return jax.device_put(held, sharding)
    slabs: dict[str, np.ndarray] = {}

    def read(key: Any) -> np.ndarray:
        # Devices that hold replicas of a slab share one read of it.
        if repr(key) not in slabs:
            slab = checked_for_jax(values[key], what)
            slabs[repr(key)] = slab.astype(canonical(slab.dtype), copy=False)
        return slabs[repr(key)]

    with jax.ensure_compile_time_eval():
        return jax.make_array_from_callback(values.shape, sharding, read)


def shard(obj: T, mesh: Mesh, partition: Partition) -> T:
    """Place `obj` on `mesh`, cutting each dim in `partition` over the mesh axis or axes given.

    Variables without those dims, and plain arrays, are replicated. From a lazily opened store
    each process reads only its own slabs. Inside jit this is a sharding constraint.
    """
    _block_counts(obj, mesh, partition)
    mesh = _usable(mesh)

    def change(parts: Parts, name: Hashable) -> xr.Variable | None:
        if not carries_numbers(parts, name):
            return None
        variable = parts.variables[name]
        sharding = NamedSharding(mesh, PartitionSpec(*map(partition.get, variable.dims)))
        return with_data(variable, _place(variable, sharding, parts.title(name)))

    def replicate(leaf: Any) -> Any:
        is_array = is_jax(leaf) or (isinstance(leaf, np.ndarray) and is_numeric(leaf.dtype))
        return _place(leaf, NamedSharding(mesh, PartitionSpec()), "an array") if is_array else leaf

    return map_objects(lambda each: map_variables(each, change), obj, replicate)


def _jax_shard_map(f: Callable[..., Any], check: bool, **options: Any) -> Callable[..., Any]:
    if hasattr(jax, "shard_map"):
        return jax.shard_map(f, check_vma=check, **options)
    from jax.experimental.shard_map import shard_map as older

    return older(f, check_rep=check, **options)


def shard_map(
    f: Callable[..., Any], mesh: Mesh, partition: Partition, *, check: bool = True
) -> Callable[..., Any]:
    """As `jax.shard_map`, with the specs found from the dims of the arguments and results.

    `f` sees one device's block of each dim in `partition`. A result that has such a dim is
    joined along it. One that lacks it must be the same on all its devices, as after
    `jax.lax.psum` over the mesh axis; `check=False` skips JAX's proof of that.
    """

    @functools.wraps(f)
    def partitioned(*args: Any, **kwargs: Any) -> Any:
        arguments = {"args": args, "kwargs": kwargs}
        counts = _block_counts(arguments, mesh, partition)
        for dim in counts:
            size_along(arguments, dim, "shard_map")
        # JAX wants the results' specs before it has traced them. So there is a list of results
        # for each set of cut dims, and each result is put in one with those dims first.
        subsets = [x for n in range(len(counts) + 1) for x in itertools.combinations(counts, n)]
        subsets = [x for x in subsets if _distinct([partition[dim] for dim in x])]
        layout: list[tuple[int, list[int]]] = []

        with Blocks(arguments, counts, "shard_map", squeeze=False, plain_too=True) as blocks:

            def one_block(*arrays: Any) -> list[list[Any]]:
                inside = blocks.inside(arrays)
                lists: list[list[Any]] = [[] for _ in subsets]
                layout.clear()
                for array, dims in blocks.take_result(f(*inside["args"], **inside["kwargs"])):
                    cut = tuple(dim for dim in counts if dim in (dims or ()))
                    axes = [(dims or ()).index(dim) for dim in cut]
                    layout.append((subsets.index(cut), axes))
                    lists[subsets.index(cut)].append(
                        jnp.moveaxis(array, axes, range(len(axes))) if axes else array
                    )
                return lists

            def spec(dims: Any) -> PartitionSpec:
                return PartitionSpec(*map(partition.get, dims or ()))

            mapped = _jax_shard_map(
                one_block,
                check,
                mesh=_usable(mesh),
                in_specs=tuple(spec(piece.dims) for piece in blocks.pieces),
                out_specs=list(map(spec, subsets)),
            )
            try:
                lists = list(map(iter, mapped(*(piece.array for piece in blocks.pieces))))
            except ValueError as error:
                if "replicat" in str(error):
                    error.add_note(
                        "A result lacks a dim that is cut, but differs between devices. Keep the "
                        "dim, or combine the blocks with jax.lax.psum over its axis in "
                        f"{dict(partition)}."
                    )
                raise
            arrays = ((next(lists[i]), axes) for i, axes in layout)
            return blocks.join(
                [jnp.moveaxis(x, range(len(axes)), axes) if axes else x for x, axes in arrays]
            )

    return partitioned


def _distinct(axes: list[Any]) -> bool:
    names = [name for each in axes for name in as_names(each)]
    return len(set(names)) == len(names)
