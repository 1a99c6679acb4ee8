"""Pytree functions whose leaves are DataArrays, matched by name."""

import functools
from collections.abc import Callable, Hashable, Iterator, Mapping
from types import EllipsisType
from typing import Any

import jax
import xarray as xr
from jax.typing import ArrayLike

from xjax._base.errors import XjaxError, suggestion
from xjax._base.types import PyTree, T
from xjax._boundary.compare import findings
from xjax._boundary.match import Template, in_one_order
from xjax._boundary.merging import dataset_of
from xjax._boundary.objects import check_same_names, is_xarray, map_together, take_objects
from xjax._jax.arrays import is_numeric
from xjax._xarray.datatree import checked_tree, nodes
from xjax._xarray.features import DATATREE
from xjax._xarray.parts import data_arrays

__all__ = ["conform", "diff", "leaves", "map", "reduce", "weighted_sum"]


def _map_dataset(f: Callable[..., PyTree], first: xr.Dataset, *others: PyTree) -> PyTree:
    check_same_names(first, others)
    opened = [data_arrays(x) if isinstance(x, xr.Dataset) else x for x in (first, *others)]
    results = {name: f(*(each[name] for each in opened)) for name in first}
    results = {name: result for name, result in results.items() if result is not None}
    if not all(isinstance(result, xr.DataArray) for result in results.values()):
        return results
    # A coord that belongs to no variable has not been seen by f, so it is kept.
    used = {frozenset(array.dims) for array in opened[0].values()}
    coords = first.coords.variables.items()
    unseen = [k for k, v in coords if not any(set(v.dims) <= dims for dims in used)]
    dataset = dataset_of(
        results, first.attrs, first.coords.to_dataset()[unseen] if unseen else None, like=first
    )
    return results if dataset is None else dataset


def _map_datatree(f: Callable[..., PyTree], *trees: PyTree) -> PyTree:
    if not all(isinstance(tree, DATATREE) for tree in trees):
        raise XjaxError(f"Cannot match a DataTree with {[type(x).__name__ for x in trees[1:]]}.")
    opened = [nodes(tree, inherit=True) for tree in trees]
    by_path = [
        {"/" + "/".join(p): x for p, x in zip(o.paths, found, strict=True)} for o, found in opened
    ]
    results = map_together(functools.partial(_map_dataset, f), *by_path)
    if not all(isinstance(result, xr.Dataset) for result in results.values()):
        return results
    # A parent's old coords give way where f has changed the labels of its children.
    for attempt in (
        results.values(),
        (x if x.data_vars else xr.Dataset(attrs=x.attrs) for x in results.values()),
    ):
        try:
            return checked_tree(opened[0][0], attempt)
        except ValueError:
            continue
    return results


def map(f: Callable[..., PyTree], tree: PyTree, *others: PyTree) -> PyTree:
    """As `jax.tree.map`, but `f` gets whole DataArrays, and variables are matched by name.

    Args:
        f: Takes a DataArray, or another leaf, from each tree. For a Dataset, a result of None drops
            the variable.
        tree: Any pytree.
        *others: More trees with the same names, in any order.

    Returns:
        A tree of the results. Those of a Dataset form a Dataset if they are DataArrays whose labels
        agree, and a dict if not.

    Examples:
        >>> fields = xr.Dataset({"v": ("x", [2.0, 6.0]), "u": ("x", [1.0, 3.0])})
        >>> map(lambda a: float(a.mean()), fields)
        {'v': 4.0, 'u': 2.0}
    """

    def of_items(first: PyTree, *rest: PyTree) -> PyTree:
        if isinstance(first, xr.Dataset):
            return _map_dataset(f, first, *rest)
        return _map_datatree(f, first, *rest) if isinstance(first, DATATREE) else f(first, *rest)

    return map_together(of_items, tree, *others)


def _named_leaves(tree: PyTree) -> Iterator[tuple[Hashable, PyTree]]:
    for keys, item in jax.tree_util.tree_flatten_with_path(tree, is_leaf=is_xarray)[0]:
        if isinstance(item, (xr.Dataset, *DATATREE)):
            datasets, skeleton = take_objects(item)
            for _, dataset in sorted(
                zip(skeleton.paths, datasets, strict=True), key=lambda x: x[0]
            ):
                yield from sorted(data_arrays(dataset).items(), key=lambda each: str(each[0]))
        else:
            key = getattr(keys[-1], "key", getattr(keys[-1], "name", None)) if keys else None
            yield getattr(item, "name", None) if key is None else key, item


def leaves(tree: PyTree) -> list[PyTree]:
    """The DataArrays and other leaves of a pytree.

    Args:
        tree: Any pytree.

    Returns:
        A list. A Dataset's variables come in the order of their names.

    Examples:
        >>> fields = xr.Dataset({"v": ("x", [2.0, 6.0]), "u": ("x", [1.0, 3.0])})
        >>> [each.name for each in leaves(fields)]
        ['u', 'v']
    """
    return [leaf for _, leaf in _named_leaves(tree)]


def reduce(f: Callable[[T, PyTree], T], tree: PyTree, initializer: T | EllipsisType = ...) -> T:
    """As `jax.tree.reduce`, over `leaves(tree)`.

    Args:
        f: Takes the result so far and the next leaf.
        tree: Any pytree.
        initializer: What to start from. By default it is the first leaf.

    Returns:
        The last result of `f`.

    Examples:
        >>> fields = xr.Dataset({"v": ("x", [2.0, 6.0]), "u": ("x", [1.0, 3.0])})
        >>> reduce(lambda count, a: count + a.size, fields, 0)
        4
    """
    start = () if initializer is ... else (initializer,)
    return functools.reduce(f, leaves(tree), *start)


def weighted_sum(tree: PyTree, weights: Mapping[Any, ArrayLike | xr.DataArray]) -> PyTree:
    """The sum of the numeric leaves, each times the weight under its name.

    Args:
        tree: Any pytree, such as a Dataset of scores. Its leaves must have the same labels, in any
            order.
        weights: A factor for some of the names. The default is 1, and an unknown name is an error.

    Returns:
        The sum, which is a DataArray if any leaf is one.

    Examples:
        >>> float(weighted_sum(xr.Dataset({"u": 1.0, "v": 10.0}), {"v": 0.5}))
        6.0
    """
    named = [(k, x) for k, x in _named_leaves(tree) if not is_xarray(x) or is_numeric(x.dtype)]
    known = dict.fromkeys(name for name, _ in named)
    for name in weights:
        if name not in known:
            raise XjaxError(
                f"There is a weight for {name!r}, but no such variable. {suggestion(name, known)}"
            )
    if not named:
        raise XjaxError("There are no numeric variables to sum.")
    terms = in_one_order(leaf * weights[name] if name in weights else leaf for name, leaf in named)
    xr.align(*(x for x in terms if isinstance(x, xr.DataArray)), join="exact", copy=False)
    return sum(terms[1:], terms[0])


def conform(tree: PyTree, *, like: T) -> T:
    """The values of `tree` with the treedef of `like`, matched by name and label.

    Diffrax, `lax.scan`, Optax and `jax.export` take two trees to be alike only if they agree in
    attrs and in every order. This makes them so. It adds nothing to a program where the orders
    agree already, and it leaves dtypes alone.

    Args:
        tree: Any pytree. Its variables, dims and labels may be in any order. Along a dim where
            it or `like` has no labels, cells keep their positions.
        like: A tree with the same containers, variables, sizes and labels; any difference is an
            error that shows it. A symbolic size matches any. Its values are not used, so it may
            come from `jax.eval_shape`. Where both trees state `units`, those must agree, except
            for traced values.

    Returns:
        A tree with the order, names, attrs and coords of `like`.

    Examples:
        >>> state = xr.DataArray([0.0, 0.0], {"lat": [30, -30]}, attrs={"units": "K"})
        >>> result = conform(xr.DataArray([1.0, 2.0], {"lat": [-30, 30]}), like=state)
        >>> result.values, result.attrs
        (array([2., 1.]), {'units': 'K'})
    """
    return Template(like).conformed(tree)


def diff(a: PyTree, b: PyTree) -> str:
    """How two pytrees differ in structure, labels, attrs, shapes and dtypes.

    Args:
        a: Any pytree.
        b: Another. Values are not compared.

    Returns:
        One line for each difference. It is empty if a jitted function would not recompile
        between the two.

    Examples:
        >>> diff(xr.DataArray(1.0, attrs={"units": "K"}), xr.DataArray(1.0, attrs={"units": "C"}))
        "attr 'units' of the array differs: 'K' against 'C'"
    """
    return "\n".join(str(finding) for finding in findings(a, b))
