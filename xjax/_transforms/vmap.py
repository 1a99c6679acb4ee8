"""`jax.vmap` over named dims."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax

from xjax._transforms.blocks import Blocks, missing_dim, size_along
from xjax._transforms.names import Names, as_names

Function = Callable[..., Any]


def _over(f: Function, dim: Hashable, transform: Function) -> Function:
    @functools.wraps(f)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        arguments, operation = {"args": args, "kwargs": kwargs}, f"vmap({dim!r})"
        size = size_along(arguments, dim, operation)
        if size is None:
            raise missing_dim(arguments, dim, operation)
        with Blocks(arguments, {dim: size}, operation, squeeze=True) as blocks:

            def one_slice(*arrays: Any) -> list[Any]:
                inside = blocks.inside(arrays)
                result = f(*inside["args"], **inside["kwargs"])
                return [piece.array for piece in blocks.take_result(result)]

            axes = tuple((piece.dims or ()).index(dim) for piece in blocks.pieces)
            batched = transform(one_slice, in_axes=axes, axis_name=dim, axis_size=size)
            return blocks.join(batched(*(piece.array for piece in blocks.pieces)))

    return mapped


def vmap_with(transform: Function, f: Function, dim: Names) -> Function:
    """`vmap` by way of another framework's version of `jax.vmap`."""
    dims = as_names(dim)
    if len(set(dims)) != len(dims):
        raise ValueError(f"vmap got a dim twice: {dims}.")
    return functools.reduce(lambda inner, each: _over(inner, each, transform), reversed(dims), f)


def vmap(f: Function, dim: Names) -> Function:
    """As `jax.vmap`, but over the dim or dims named, wherever they lie in each argument.

    Arguments and variables without the dim, and plain arrays, are broadcast. Results have the
    dim first, with its coords. Inside `f` the dim and its coords are absent, and collectives
    such as `jax.lax.pmean` take its name.

    >>> import xarray as xr
    >>> field = xr.DataArray([[1.0, 2.0], [3.0, 4.0]], {"member": ["a", "b"]}, ("x", "member"))
    >>> float(vmap(lambda one: one.sum(), "member")(field).sel(member="b"))
    6.0
    """
    return vmap_with(jax.vmap, f, dim)
