"""Looking for arrays in the arguments of a call, and replacing them.

These are the arguments of xarray's and NumPy's functions, which are not pytrees: a dict's keys
need not sort, and None counts. Lists, tuples and dicts are containers, and so are their subclasses,
such as named tuples. All the functions here agree on that, so what one finds another can replace.
None of them edits what it is given.

A list of labels or positions may have a million items, and a call of a Python function for each
would take longer than xarray's own work. So in a long container of scalars, a search looks at one
of each type. A test for `contains` or `replace` must therefore judge a scalar by its type alone.
"""

import copy
import datetime
import functools
import itertools
import numbers
import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Set

import jax
import numpy as np
import xarray as xr

from xjax._base.by_type import TypeTest
from xjax._base.types import P, PyTree, R
from xjax._boundary.objects import is_xarray, take_objects
from xjax._jax.arrays import JAX_TYPES, is_jax
from xjax._mesh.explicit import Change, by_size, explicit_mesh, on_automatic_axes
from xjax._xarray.helpers import held_objects, holding_attributes
from xjax._xarray.parts import (
    LABELLED,
    assemble_like,
    attrs_of,
    data_of,
    disassemble,
    named_variables,
    own_data,
    rewrapped,
)

_CONTAINERS = list, tuple, dict
_SCALARS = numbers.Number, np.generic, str, bytes, type(None), datetime.date, datetime.timedelta
# So many items are as quickly searched one by one.
_FEW = 8
Test = Callable[[object], object]


def _is_opaque(cls: type) -> bool:
    is_walked = issubclass(cls, (*_CONTAINERS, *LABELLED, functools.partial))
    return not (is_walked or holding_attributes(cls))


# Most arguments have nothing inside them that a walk would look at.
OPAQUE_TYPES = TypeTest(_is_opaque)


def _is_scalar(cls: type) -> bool:
    is_cftime = hasattr(cls, "calendar") and cls.__module__.startswith("cftime.")
    return is_cftime or issubclass(cls, _SCALARS)


_SCALAR_TYPES = TypeTest(_is_scalar)


def _items(container: PyTree) -> Collection[object]:
    return container.values() if isinstance(container, dict) else container


def _samples(items: Collection[PyTree]) -> list[object]:
    """One item of each type if all are scalars, and otherwise none."""
    classes = set(map(type, items))
    if classes == {tuple}:  # as the labels of a MultiIndex are
        inner = _samples(list(itertools.chain.from_iterable(items)))
        return [tuple(inner)] if inner else []
    if not all(_SCALAR_TYPES[cls] for cls in classes):
        return []
    return [next(item for item in items if type(item) is cls) for cls in classes]


def _items_to_search(container: PyTree) -> Collection[object]:
    items = container.values() if isinstance(container, dict) else container
    return items if len(items) <= _FEW else _samples(items) or items


def _is_unchanged(container: PyTree, items: Iterable[object]) -> bool:
    return all(map(operator.is_, items, _items(container)))


def _with_items(container: PyTree, items: list[object]) -> PyTree:
    """A container of the same class. A subclass is built again only if an item has changed."""
    cls = type(container)
    if cls is tuple or cls is list:
        return cls(items)
    if cls is dict:
        return dict(zip(container, items, strict=True))
    if _is_unchanged(container, items):
        return container
    if isinstance(container, tuple):
        return getattr(cls, "_make", cls)(items)
    twin = copy.copy(container)
    keys = container if isinstance(container, dict) else range(len(items))
    for key, item in zip(keys, items, strict=True):
        twin[key] = item
    return twin


def flattened(value: object) -> Iterator[object]:
    """All that is in `value` and is no container. An xarray object is one item."""
    if isinstance(value, _CONTAINERS):
        for item in _items(value):
            yield from flattened(item)
    else:
        yield value


def searched(value: object) -> list[object]:
    """As `flattened`, but in no order, and with only samples of a long run of scalars."""
    waiting, found = [value], []
    for each in waiting:
        if isinstance(each, _CONTAINERS):
            waiting += _items_to_search(each)
        else:
            found.append(each)
    return found


def contains(value: object, wanted: Test) -> bool:
    """Whether `value` is wanted, or has a wanted item, or a variable with wanted data."""
    if wanted(value):
        return True
    if OPAQUE_TYPES[type(value)]:
        return False
    if isinstance(value, _CONTAINERS):
        return any(map(contains, _items_to_search(value), itertools.repeat(wanted)))
    if isinstance(value, xr.Variable):
        return bool(wanted(data_of(value)))
    if isinstance(value, LABELLED):
        return any(map(wanted, map(data_of, disassemble(value).variables.values())))
    return False


def replace(value: PyTree, wanted: Test, convert: Callable[..., object]) -> PyTree:
    """`value` with all that `contains` would find converted."""
    if wanted(value):
        return convert(value)
    if OPAQUE_TYPES[type(value)]:
        return value
    if isinstance(value, _CONTAINERS):
        samples = _samples(_items(value)) if len(value) > _FEW else ()
        if samples and not any(contains(each, wanted) for each in samples):
            return _with_items(value, list(_items(value)))
        return _with_items(value, [replace(item, wanted, convert) for item in _items(value)])
    if isinstance(value, xr.Variable):
        return rewrapped(value, convert(data_of(value))) if wanted(data_of(value)) else value
    if isinstance(value, LABELLED):
        parts = disassemble(value)
        if any(wanted(data_of(variable)) for variable in parts.variables.values()):
            variables = replace(parts.variables, wanted, convert)
            return assemble_like(value, parts._replace(variables=variables))
    return value


def map_arrays(value: PyTree, change: Change) -> PyTree:
    """`value` with `change(array, dims)` for each JAX array. If none changes, it is not copied.

    This also reaches into partials, and into what `groupby`, `rolling` and `weighted` return.
    """
    if is_jax(value):
        return change(value, by_size(value))
    if isinstance(value, _CONTAINERS):
        if len(value) > _FEW and _samples(_items(value)):
            return value
        items = [map_arrays(item, change) for item in _items(value)]
        return value if _is_unchanged(value, items) else _with_items(value, items)
    if isinstance(value, xr.Variable):
        old = data_of(value)
        new = change(old, value.dims) if is_jax(old) else old
        return value if new is old else rewrapped(value, new)
    if isinstance(value, LABELLED):
        parts = disassemble(value)
        variables = map_arrays(parts.variables, change)
        is_same = variables is parts.variables
        return value if is_same else assemble_like(value, parts._replace(variables=variables))
    if isinstance(value, functools.partial):
        keywords = map_arrays(value.keywords, change)
        is_same = keywords is value.keywords
        return value if is_same else functools.partial(value.func, *value.args, **keywords)
    if not (held := held_objects(value)) or (changed := map_arrays(held, change)) is held:
        return value
    twin = copy.copy(value)
    for name, obj in changed.items():
        setattr(twin, name, obj)
    return twin


def jax_arrays(values: Iterable[PyTree]) -> list[jax.Array]:
    """All that `map_arrays` would reach in some values. It is quicker, and gives no dims."""
    waiting, found = list(values), []
    for value in waiting:
        cls = type(value)
        if JAX_TYPES[cls]:
            found.append(value)
        elif OPAQUE_TYPES[cls]:
            continue
        elif isinstance(value, xr.Variable):
            waiting.append(data_of(value))
        elif isinstance(value, _CONTAINERS):
            waiting += _items_to_search(value)
        elif isinstance(value, functools.partial):
            waiting += value.keywords.values()
        elif isinstance(value, xr.Dataset):
            waiting += map(data_of, named_variables(value).values())
        elif isinstance(value, xr.DataArray):
            waiting += own_data(value), *map(data_of, named_variables(value).values())
        else:
            waiting += held_objects(value).values()
    return found


def has_explicit_mesh(*args: object, **options: object) -> bool:
    """Whether a call with these arguments is on explicit mesh axes."""
    return explicit_mesh(jax_arrays((*args, *options.values()))) is not None


def on_any_axes(function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a function of xarray objects, so that it also works on explicit mesh axes."""
    on_explicit_axes = on_automatic_axes(map_arrays, function)

    @functools.wraps(function)
    def choose(*args: P.args, **options: P.kwargs) -> R:
        chosen = on_explicit_axes if has_explicit_mesh(*args, **options) else function
        return chosen(*args, **options)

    return choose


def static_parts(tree: PyTree) -> Iterator[object]:
    """All that goes into the treedef of `tree` as it is: keys, names, dims and attrs.

    An xarray object among those gives the data of its variables.
    """
    items, skeleton = take_objects(tree)
    waiting: list[PyTree] = [skeleton.treedef]
    for parts in map(disassemble, filter(is_xarray, items)):
        waiting += parts.name, parts.attrs
        waiting += ((name, x.dims, attrs_of(x)) for name, x in parts.variables.items())
    while waiting:
        value = waiting.pop()
        if isinstance(value, jax.tree_util.PyTreeDef):
            waiting += value.node_data(), *value.children()
        elif isinstance(value, (*_CONTAINERS, Mapping, Set)):
            waiting += value.items() if isinstance(value, Mapping) else value
        elif is_xarray(value):
            for parts in map(disassemble, take_objects(value)[0]):
                waiting += map(data_of, parts.variables.values())
        else:
            yield value


def as_tuples(value: object) -> object:
    """Sizes and axes as JAX wants them: Python numbers, in tuples so that they can be hashed."""
    if isinstance(value, np.ndarray | np.generic):
        return as_tuples(value.tolist())
    return tuple(map(as_tuples, value)) if isinstance(value, list | tuple | range) else value
