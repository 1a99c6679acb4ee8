"""xarray_jax's transforms, which map over a leading axis."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax

from xjax._transforms.scan import scan as named_scan
from xjax.compat.pytree import dims_change_on_unflatten, tree_map_variables, tree_map_with_dims

__all__ = ["pmap", "scan", "tree_map_variables", "tree_map_with_dims", "vmap"]

UserFunction = Callable[..., Any]


@jax.tree_util.register_pytree_node_class
class _Flat:
    """A flattened tree, which a transform can pass along without rebuilding its objects."""

    def __init__(self, leaves: Any, treedef: Any) -> None:
        self.leaves, self.treedef = leaves, treedef

    def tree_flatten(self) -> tuple[Any, Any]:
        return self.leaves, self.treedef

    @classmethod
    def tree_unflatten(cls, treedef: Any, leaves: Any) -> "_Flat":
        return cls(leaves, treedef)

    def rebuilt(self, change: UserFunction) -> Any:
        with dims_change_on_unflatten(change):
            return self.treedef.unflatten(self.leaves)


def _over_first_axis(transform: UserFunction, fn: UserFunction, dim: Hashable) -> UserFunction:
    def check(array: Any, dims: Any) -> Any:
        if dims is not None and dims[:1] != (dim,):
            raise ValueError(
                f"The dim {dim!r} must be at index 0 of every variable, but one has dims {dims}. "
                f"Use .transpose({dim!r}, ...), or xjax.vmap, which takes it anywhere."
            )
        return array

    @transform
    def on_slices(flat: _Flat) -> _Flat:
        args, kwargs = flat.rebuilt(lambda dims: dims[1:])
        return _Flat(*jax.tree.flatten(fn(*args, **kwargs)))

    @functools.wraps(fn)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        flat = _Flat(*jax.tree.flatten(tree_map_with_dims(check, (args, kwargs))))
        return on_slices(flat).rebuilt(lambda dims: (dim, *dims))

    return mapped


def vmap(
    fn: UserFunction,
    dim: Hashable,
    axis_name: Any = None,
    axis_size: int | None = None,
    spmd_axis_name: Any = None,
) -> UserFunction:
    """`jax.vmap` over `dim`, which must lead, and over the first axis of plain arrays."""
    options = {"axis_size": axis_size, "spmd_axis_name": spmd_axis_name}
    name = dim if axis_name is None else axis_name
    return _over_first_axis(functools.partial(jax.vmap, axis_name=name, **options), fn, dim)


def pmap(
    fn: UserFunction, dim: Hashable, axis_name: Any = None, devices: Any = None, backend: Any = None
) -> UserFunction:
    """`jax.pmap` over `dim`, which must lead, and over the first axis of plain arrays."""
    name = dim if axis_name is None else axis_name
    transform = functools.partial(jax.pmap, axis_name=name, devices=devices, backend=backend)
    return _over_first_axis(transform, fn, dim)


def scan(
    f: UserFunction,
    init: Any,
    dim: Hashable,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[Any, Any]:
    """`xjax.scan`, with xarray_jax's order of arguments."""
    return named_scan(f, init, xs, dim=dim, length=length, reverse=reverse, unroll=unroll)
