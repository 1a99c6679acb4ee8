"""`jax.vmap` over named dims."""

import functools
from collections.abc import Callable, Hashable

import jax

from xjax._base.blame import blaming
from xjax._base.context import changing
from xjax._base.pickling import picklable
from xjax._base.types import Dims, Names, P, PyTree, R, as_names
from xjax._boundary.match import size_along
from xjax._boundary.slices import Blocks, missing_dim
from xjax._dynamic.blocks import BlockLabels
from xjax._jax.enclosing import LoopPosition, current_loops, enclosing, in_loops
from xjax._mesh.specs import cut_alike, spec_of
from xjax._transforms.nnx_nodes import call_keeping_updates

# `jax.vmap`, or another framework's version of it.
Batching = Callable[..., Callable[..., PyTree]]


def _over(
    f: Callable[P, R], dim: Hashable, transform: Batching, keep_coords: bool
) -> Callable[P, R]:
    @functools.wraps(f)
    def mapped(*args: P.args, **kwargs: P.kwargs) -> R:
        arguments, operation = {"args": args, "kwargs": kwargs}, f"vmap({dim!r})"
        size = size_along(arguments, dim, operation)
        if size is None:
            raise missing_dim(arguments, dim, operation)
        labels = BlockLabels(operation, {dim: size}, squeeze=True)
        with Blocks(arguments, labels, keep_coords=keep_coords) as blocks:
            position = functools.partial(jax.lax.axis_index, dim)
            loops = (
                *current_loops(),
                LoopPosition("slice", dim, position, size, blocks.labels_along(dim)),
            )

            def one_slice(*arrays: jax.Array) -> list[PyTree]:
                inside = blocks.inside(arrays)
                with blaming(), in_loops(*loops):
                    result = call_keeping_updates("vmap", f, inside["args"], inside["kwargs"])
                return [piece.array for piece in blocks.take(result)]

            axes = tuple((piece.dims or ()).index(dim) for piece in blocks.pieces)
            arrays = cut_alike([piece.array for piece in blocks.pieces], axes)
            cut = as_names(spec_of(arrays[0])[axes[0]] or ()) if arrays else ()
            batched = transform(one_slice, in_axes=axes, axis_name=dim, axis_size=size)
            with changing(enclosing, mapped_axes=enclosing.get().mapped_axes + cut):
                return blocks.join(batched(*arrays))

    return mapped


def distinct_dims(dim: Names) -> Dims:
    """The dims to map over."""
    dims = as_names(dim)
    if len(set(dims)) != len(dims):
        raise ValueError(f"vmap got a dim twice: {dims}.")
    return dims


def vmap_with(
    transform: Batching, f: Callable[P, R], dim: Names, keep_coords: bool
) -> Callable[P, R]:
    """`vmap` by way of another framework's version of `jax.vmap`."""
    dims = distinct_dims(dim)
    return functools.reduce(
        lambda inner, each: _over(inner, each, transform, keep_coords), reversed(dims), f
    )


def vmap(f: Callable[P, R], dim: Names, *, keep_coords: bool = False) -> Callable[P, R]:
    """As `jax.vmap`, but over the dim or dims named, wherever they lie in each argument.

    Args:
        f: The function. Inside it the dim is absent, and collectives such as `jax.lax.pmean` take
            the dim's name.
        dim: One dim or several. Plain arrays, and variables without it, are broadcast.
        keep_coords: Whether each slice has the dim's coords, as `isel` would give them.

    Returns:
        The mapped function. Its results have the dim first, with its coords.

    Examples:
        >>> import xarray as xr
        >>> field = xr.DataArray([[1.0, 2.0], [3.0, 4.0]], {"member": ["a", "b"]}, ("x", "member"))
        >>> float(vmap(lambda one: one.sum(), "member")(field).sel(member="b"))
        6.0
    """
    dims = distinct_dims(dim)
    made = vmap_with(jax.vmap, f, dims, keep_coords)
    return picklable(made, vmap, f, dims, keep_coords=keep_coords)
