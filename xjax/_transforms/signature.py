"""What `jax.jit` tells calls apart by, and how its options name their arguments."""

import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypedDict

import jax
import numpy as np
import xarray as xr

from xjax._base.types import Dims, PyTree, as_names
from xjax._boundary.frozen import snapshot_of
from xjax._boundary.objects import is_xarray, outer_leaves
from xjax._jax.arrays import JAX_TYPES, canonical, is_numeric
from xjax._xarray.parts import dim_order_of


class JitOptions(TypedDict, total=False):
    """The options of `jax.jit`."""

    in_shardings: PyTree
    out_shardings: PyTree
    static_argnums: int | Sequence[int] | None
    static_argnames: str | Iterable[str] | None
    donate_argnums: int | Sequence[int] | None
    donate_argnames: str | Iterable[str] | None
    keep_unused: bool
    device: "jax.Device | None"
    backend: str | None
    inline: bool
    compiler_options: dict[str, object] | None


def _kind_of(leaf: PyTree) -> object:
    """What a trace knows of one leaf."""
    if JAX_TYPES[type(leaf)] and hasattr(leaf, "aval"):
        aval = leaf.aval
        return aval.shape, aval.dtype, aval.weak_type
    if type(leaf) in (bool, int, float, complex):
        return (), canonical(type(leaf)), type(leaf) is not bool
    if not hasattr(leaf, "dtype"):
        return type(leaf)
    dtype = canonical(leaf.dtype) if is_numeric(leaf.dtype) else leaf.dtype
    return np.shape(leaf), dtype, getattr(leaf, "weak_type", False)


class Arguments:
    """Some of a function's arguments, given as JAX takes them: by number, by name, or both."""

    def __init__(self, function: Callable[..., object], options: JitOptions, kind: str) -> None:
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):
            parameters = []
        # The names of those that can be given by position.
        self.positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        either = {i: p.name for i, p in enumerate(parameters) if p.kind is p.POSITIONAL_OR_KEYWORD}
        numbers, names = options.get(f"{kind}_argnums"), options.get(f"{kind}_argnames")
        self.numbers: tuple[int, ...] = () if numbers is None else as_names(numbers)  # type: ignore[assignment]
        self.names = () if names is None else as_names(names)
        if names is None:
            self.names = tuple(either[i] for i in self.numbers if i in either)
        if numbers is None:
            self.numbers = tuple(i for i, name in either.items() if name in self.names)

    def has(self, position: int, count: int) -> bool:
        """Whether one of `count` positional arguments is among them."""
        return position in self.numbers or position - count in self.numbers

    def after_one_more(self) -> tuple[int, ...]:
        """Their numbers, once another argument has been put in front."""
        return tuple(number + (number >= 0) for number in self.numbers)


# The dims of each Dataset among a call's arguments.
DimOrders = tuple[Dims, ...]


class Given(NamedTuple):
    """The arguments of a call, and what JAX does not see of them."""

    args: Sequence[PyTree]
    kwargs: Mapping[str, PyTree]
    dim_orders: DimOrders


def _own(argument: PyTree, orders: list[Dims]) -> PyTree:
    """An argument with snapshots of its plain host arrays. Its Datasets add to `orders`."""
    if JAX_TYPES[type(argument)] or type(argument) is xr.DataArray:
        return argument
    if is_xarray(argument):
        if isinstance(argument, xr.Dataset):
            orders.append(dim_order_of(argument))
        return argument
    items, treedef = outer_leaves(argument)
    classes = set(map(type, items))
    if not all(map(JAX_TYPES.__getitem__, classes)):
        orders += [dim_order_of(x) for x in items if is_xarray(x) and isinstance(x, xr.Dataset)]
    if np.ndarray not in classes:
        return argument
    return treedef.unflatten(snapshot_of(x) if type(x) is np.ndarray else x for x in items)


def taken_in(static: Arguments, args: Sequence[PyTree], kwargs: Mapping[str, PyTree]) -> Given:
    """A call, with snapshots of its plain host arrays. xarray's are taken as they are flattened."""
    orders: list[Dims] = []
    count, has_static = len(args), static.numbers
    args = [
        x if has_static and static.has(i, count) else _own(x, orders) for i, x in enumerate(args)
    ]
    if kwargs:
        kwargs = {
            name: x if name in static.names else _own(x, orders) for name, x in kwargs.items()
        }
    return Given(args, kwargs, tuple(orders))


def signature_of(
    static: Arguments, args: Sequence[PyTree], kwargs: Mapping[str, PyTree]
) -> tuple[object, ...]:
    """A key that is equal for two calls if JAX could give both one trace."""
    fixed: dict[Hashable, object] = {}
    if static.numbers or static.names:
        fixed = {i: x for i, x in enumerate(args) if static.has(i, len(args))}
        fixed |= {name: x for name, x in kwargs.items() if name in static.names}
        if unhashable := [key for key, x in fixed.items() if not isinstance(x, Hashable)]:
            raise ValueError(
                f"The static argument {unhashable[0]!r} cannot be hashed.\nPass a tuple for a list."
            )
        args = [None if i in fixed else x for i, x in enumerate(args)]
        kwargs = {name: x for name, x in kwargs.items() if name not in fixed}
    leaves, treedef = jax.tree.flatten((args, kwargs))
    return treedef, *map(_kind_of, leaves), *((k, type(x), x) for k, x in fixed.items())
