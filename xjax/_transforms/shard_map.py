"""Partitioning a function over a mesh of devices, by dim name."""

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Mapping

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec

from xjax._base.errors import XjaxError, suggestion
from xjax._base.pickling import picklable
from xjax._base.types import Dims, Names, P, PyTree, R, as_names
from xjax._boundary.match import size_along
from xjax._boundary.objects import is_xarray, take_objects
from xjax._boundary.slices import Blocks
from xjax._dynamic.blocks import BlockLabels
from xjax._jax.enclosing import LoopPosition, current_loops, in_loops
from xjax._jax.releases import jax_shard_map
from xjax._mesh.explicit import with_spec
from xjax._mesh.specs import is_explicit
from xjax._transforms.nnx_nodes import call_keeping_updates

Partition = Mapping[Hashable, str | tuple[str, ...] | None]


def block_counts(mesh: Mesh, partition: Partition) -> dict[Hashable, int]:
    """Into how many blocks each dim is cut."""
    cut = {dim: as_names(axes) for dim, axes in partition.items() if axes is not None}
    for axis in (axis for axes in cut.values() for axis in axes if axis not in mesh.shape):
        raise XjaxError(f"The mesh has no axis {axis!r}. {suggestion(axis, mesh.axis_names)}")
    return {dim: math.prod(mesh.shape[axis] for axis in axes) for dim, axes in cut.items()}


def check_even(tree: PyTree, counts: Mapping[Hashable, int]) -> None:
    """Refuse a dim that cannot be cut into equal blocks."""
    for item in filter(is_xarray, take_objects(tree)[0]):
        for dim, count in counts.items():
            if (size := item.sizes.get(dim, 0)) % count:
                raise XjaxError(
                    f"The dim {dim!r} has size {size}, which does not divide among {count} devices."
                    "\nCut another dim, or trim this one, with "
                    f"obj.isel({{{dim!r}: slice({size - size % count})}}). Inside jit, xjax.shard "
                    "can cut a dim of any size."
                )


def auto_mesh_unless_set(mesh: Mesh) -> Mesh:
    """The mesh with automatic axes, unless the user has set an explicit one as the context.

    JAX needs that context for most of what it does on explicit axes.
    """
    context = getattr(jax.sharding, "get_abstract_mesh", lambda: None)()
    if is_explicit(mesh) and not is_explicit(context):
        return Mesh(mesh.devices, mesh.axis_names)
    return mesh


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
        >>> import xarray as xr
        >>> mesh = Mesh(jax.devices()[:1], ("data",))
        >>> field = xr.DataArray([1.0, 2.0], dims="batch")
        >>> total = shard_map(lambda a: jax.lax.psum(a.sum(), "data"), mesh, {"batch": "data"})
        >>> float(total(field))
        3.0
    """

    @functools.wraps(f)
    def partitioned(*args: P.args, **kwargs: P.kwargs) -> R:
        arguments = {"args": args, "kwargs": kwargs}
        counts = block_counts(mesh, partition)
        check_even(arguments, counts)
        for dim in counts:
            size_along(arguments, dim, "shard_map")
        # JAX wants the results' specs before it has traced them. So there is a list of results
        # for each set of cut dims, and each result is put in one with those dims first.
        subsets = [x for n in range(len(counts) + 1) for x in itertools.combinations(counts, n)]
        subsets = [x for x in subsets if _distinct([partition[dim] for dim in x])]
        layout: list[tuple[int, list[int]]] = []
        was_traced = False

        labels = BlockLabels("shard_map", counts, squeeze=False)
        with Blocks(arguments, labels, plain_too=True) as blocks:
            loops = list(current_loops())
            for dim, count in counts.items():
                position = functools.partial(jax.lax.axis_index, partition[dim])
                loops.append(LoopPosition("block", dim, position, count))

            def one_block(*arrays: jax.Array) -> list[list[PyTree]]:
                nonlocal was_traced
                inside = blocks.inside(arrays)
                lists: list[list[PyTree]] = [[] for _ in subsets]
                layout.clear()
                with in_loops(*loops):
                    result = call_keeping_updates("shard_map", f, inside["args"], inside["kwargs"])
                for array, dims in blocks.take(result):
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
                mesh=auto_mesh_unless_set(mesh),
                in_specs=tuple(spec(piece.dims) for piece in blocks.pieces),
                out_specs=list(map(spec, subsets)),
            )
            try:
                lists = list(
                    map(
                        iter,
                        mapped(*(with_spec(x, tuple(spec(dims))) for x, dims in blocks.pieces)),
                    )
                )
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
            return blocks.join(
                [jnp.moveaxis(x, range(len(axes)), axes) if axes else x for x, axes in arrays]
            )

    return picklable(partitioned, shard_map, f, mesh, partition, check=check)


def _distinct(axes: list[Names]) -> bool:
    names = [name for each in axes for name in as_names(each)]
    return len(set(names)) == len(names)
