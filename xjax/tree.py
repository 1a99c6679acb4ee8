"""Pytree functions whose leaves are DataArrays, matched by name."""

import functools
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import jax
import xarray as xr

from xjax._arrays import is_numeric
from xjax._errors import XjaxError, suggestion
from xjax._pytree.compare import findings
from xjax._pytree.merging import dataset_of
from xjax._pytree.objects import is_xarray, take_objects
from xjax._xarray.datatree import DATATREE, checked_tree, nodes

__all__ = ["diff", "leaves", "map", "reduce", "weighted_sum"]


def _entries(first: Mapping[Any, Any], others: tuple[Any, ...]) -> dict[Hashable, list[Any]]:
    for other in others:
        if not isinstance(other, Mapping):
            raise XjaxError(f"Cannot match a {type(first).__name__} with a {type(other).__name__}.")
        if set(other) != set(first):
            raise XjaxError(
                f"The names differ: {[name for name in first if name not in set(other)]} only "
                "in the "
                f"first tree, {[name for name in other if name not in set(first)]} only in another."
            )
    return {name: [tree[name] for tree in (first, *others)] for name in first}


def _map_dataset(f: Callable[..., Any], first: xr.Dataset, *others: Any) -> Any:
    results = {name: f(*arrays) for name, arrays in _entries(first, others).items()}
    results = {name: result for name, result in results.items() if result is not None}
    if not all(isinstance(result, xr.DataArray) for result in results.values()):
        return results
    # A coord that belongs to no variable has not been seen by f, so it is kept.
    used = [set(array.dims) for array in first.data_vars.values()]
    unseen = [
        k
        for k, v in first.coords.variables.items()
        if not any(set(v.dims) <= dims for dims in used)
    ]
    dataset = dataset_of(
        results, first.attrs, first.coords.to_dataset()[unseen] if unseen else None
    )
    return results if dataset is None else dataset


def _map_datatree(f: Callable[..., Any], *trees: Any) -> Any:
    if not all(isinstance(tree, DATATREE) for tree in trees):
        raise XjaxError(f"Cannot match a DataTree with {[type(x).__name__ for x in trees[1:]]}.")
    opened = [nodes(tree, inherit=True) for tree in trees]
    by_path = [
        {"/" + "/".join(p): x for p, x in zip(o.paths, found, strict=True)} for o, found in opened
    ]
    results = {}
    for path, datasets in _entries(by_path[0], tuple(by_path[1:])).items():
        results[path] = _map_dataset(f, *datasets)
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


def map(f: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """As `jax.tree.map`, but `f` gets whole DataArrays, and variables are matched by name.

    For a Dataset, a result of None drops the variable. The results form a Dataset if they are
    DataArrays whose labels agree, and a dict if not.

    >>> fields = xr.Dataset({"u": ("x", [1.0, 3.0]), "v": ("x", [2.0, 6.0])})
    >>> map(lambda a: float(a.mean()), fields)
    {'u': 2.0, 'v': 4.0}
    """
    if isinstance(tree, xr.Dataset):
        return _map_dataset(f, tree, *others)
    if isinstance(tree, DATATREE):
        return _map_datatree(f, tree, *others)
    if type(tree) is dict:
        return {name: map(f, *items) for name, items in _entries(tree, others).items()}
    if is_xarray(tree) or jax.tree_util.all_leaves([tree]):
        return f(tree, *others)
    return jax.tree.map(functools.partial(map, f), tree, *others, is_leaf=lambda x: x is not tree)


def _named_leaves(tree: Any) -> Iterator[tuple[Hashable, Any]]:
    for keys, item in jax.tree_util.tree_flatten_with_path(tree, is_leaf=is_xarray)[0]:
        if isinstance(item, (xr.Dataset, *DATATREE)):
            datasets, skeleton = take_objects(item)
            for _, dataset in sorted(
                zip(skeleton.paths, datasets, strict=True), key=lambda x: x[0]
            ):
                yield from ((name, dataset[name]) for name in sorted(dataset.data_vars, key=str))
        else:
            key = getattr(keys[-1], "key", getattr(keys[-1], "name", None)) if keys else None
            yield getattr(item, "name", None) if key is None else key, item


def leaves(tree: Any) -> list[Any]:
    """The DataArrays and other leaves of a pytree. A Dataset's come in the order of their names."""
    return [leaf for _, leaf in _named_leaves(tree)]


def reduce(f: Callable[[Any, Any], Any], tree: Any, initializer: Any = ...) -> Any:
    """As `jax.tree.reduce`, over `leaves(tree)`."""
    start = () if initializer is ... else (initializer,)
    return functools.reduce(f, leaves(tree), *start)


def weighted_sum(tree: Any, weights: Mapping[Any, Any]) -> Any:
    """The sum of the numeric leaves, each times the weight under its name. The default is 1.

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
    terms = [leaf * weights[name] if name in weights else leaf for name, leaf in named]
    xr.align(*(x for x in terms if isinstance(x, xr.DataArray)), join="exact", copy=False)
    return sum(terms[1:], terms[0])


def diff(a: Any, b: Any) -> str:
    """How two pytrees differ in structure, labels, attrs, shapes and dtypes, one line for each.

    It is empty if a jitted function would not recompile between them. Values are not compared.

    >>> diff(xr.DataArray(1.0, attrs={"units": "K"}), xr.DataArray(1.0, attrs={"units": "degC"}))
    "attr 'units' of the array differs: 'K' against 'degC'"
    """
    return "\n".join(str(finding) for finding in findings(a, b))
