"""A pytree of xarray objects as raw arrays by path, and the way back.

JAX's loops, branches and derivatives, dask and Orbax all take raw arrays. So each of xjax's
versions of them splits its arguments into a `Flat`, calls the engine, matches what comes back
(`match.py`), and builds objects again. The keys are JAX's key paths, such as `[0]['t']`, so JAX's
own errors name the variable.

A `Flat` holds the objects' own variables. Labels that go into a treedef must outlive any edit, and
are frozen by `labels.py` instead.
"""

import collections
import functools
import types
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import xarray as xr

from xjax._base.errors import XjaxError
from xjax._base.types import Dims, PyTree
from xjax._boundary.labels import leaf_key
from xjax._boundary.objects import is_xarray, take_objects
from xjax._boundary.variables import TRACED, as_transformed, is_leaf_variable, raw_leaf
from xjax._jax.arrays import is_jax, to_device
from xjax._xarray.parts import DATA, Parts, assemble, disassemble, labelled_like

# The path of an object in a tree, and the name of one of its variables. A plain leaf has None.
Key = tuple[str, Hashable]
Arrays = dict[str, PyTree]


class Label(NamedTuple):
    """A variable and its index."""

    variable: xr.Variable
    xindex: xr.Index | None = None

    @classmethod
    def of(cls, parts: Parts, name: Hashable) -> "Label":
        """One of an object's variables."""
        return cls(parts.variables[name], parts.indexes.get(name))

    @classmethod
    def holding(cls, like: xr.Variable, dims: Dims, data: object) -> "Label":
        """A variable with no index, with the attrs of `like`."""
        return cls(labelled_like(like, dims, data))


# The variables to put in a tree, and with None to take out. A new one is a coord.
Changes = Mapping[Key, Label | None]
_NOTHING: Mapping = types.MappingProxyType({})


def always_equal(left: xr.Variable, right: xr.Variable) -> bool:
    """Whether two static variables are equal in all blocks, whatever the order of their dims."""
    try:
        return left.sizes == right.sizes and bool(left.equals(right.transpose(*left.dims)))
    except XjaxError:  # in some blocks and not in others
        return False


class Flat:
    """A pytree taken apart. `items` has the parts of each object, and each other leaf, by path."""

    def __init__(self, tree: PyTree) -> None:
        items, self.skeleton = take_objects(tree)
        self.items: dict[str, PyTree] = {
            path: as_transformed(disassemble(item)) if is_xarray(item) else item
            for path, item in zip(self.skeleton.paths, items, strict=True)
        }

    @functools.cached_property
    def objects(self) -> dict[str, Parts]:
        """The items that are xarray objects."""
        return {path: item for path, item in self.items.items() if isinstance(item, Parts)}

    @functools.cached_property
    def variables(self) -> dict[Key, xr.Variable]:
        """All the variables of all the objects."""
        objects = self.objects.items()
        return {(path, name): x for path, parts in objects for name, x in parts.variables.items()}

    @functools.cached_property
    def leaves(self) -> dict[str, Key]:
        """Where each array is: the numeric data, the traced coords, and the plain leaves."""
        leaves: dict[str, Key] = {}
        for path, item in self.items.items():
            if not isinstance(item, Parts):
                leaves[path] = path, None
                continue
            names = (name for name in item.variables if is_leaf_variable(item, name))
            leaves |= {f"{path}{leaf_key(name)}": (path, name) for name in names}
        return leaves

    @functools.cached_property
    def arrays(self) -> Arrays:
        """What the leaves hold."""
        return {
            key: raw_leaf(self.variables[path, name]) if path in self.objects else self.items[path]
            for key, (path, name) in self.leaves.items()
        }

    @functools.cached_property
    def coords(self) -> Arrays:
        """The arrays that are traced coords."""
        return {
            key: self.arrays[key]
            for key, (path, name) in self.leaves.items()
            if path in self.objects and name in self.objects[path].coord_names
        }

    @functools.cached_property
    def labels(self) -> dict[Key, Label]:
        """The variables that are not leaves."""
        leaves = set(self.leaves.values())
        static = (key for key in self.variables if key not in leaves)
        return {(path, name): Label.of(self.objects[path], name) for path, name in static}

    def on_device(self, what: str) -> Arrays:
        """The arrays, as a loop can carry them. Python's numbers stay weakly typed."""
        return {
            key: x if isinstance(x, int | float) else to_device(x, what + key)
            for key, x in self.arrays.items()
        }

    def title(self, key: str) -> str:
        """How a message names an array: by its path, and a DataArray's by its name too."""
        path, name = self.leaves[key]
        if name is not DATA:
            return key
        return path if (own := self.objects[path].name) is None else f"{path} ({own!r})"

    def having(self, arrays: Mapping[str, PyTree], changes: Changes) -> "Flat":
        """The same tree with these arrays in place of those that have their keys, and `changes`."""
        by_object = collections.defaultdict[str, dict[Hashable, Label | None]](dict)
        for key, (path, name) in self.leaves.items() if arrays else ():
            if key in arrays and path in self.objects:
                by_object[path][name] = _leaf(self.objects[path], name, arrays[key])
        for (path, name), label in changes.items():
            by_object[path][name] = label
        flat = object.__new__(Flat)
        flat.skeleton, flat.items = (
            self.skeleton,
            {
                path: _changed(x, by_object[path]) if path in self.objects else arrays.get(path, x)
                for path, x in self.items.items()
            },
        )
        return flat

    def build(self, arrays: Mapping[str, PyTree] = _NOTHING, changes: Changes = _NOTHING) -> PyTree:
        """A new tree of new objects, as `having` describes it."""
        items = self.having(arrays, changes).items.values()
        return self.skeleton.rebuild(assemble(x) if isinstance(x, Parts) else x for x in items)


def _leaf(parts: Parts, name: Hashable, array: PyTree) -> Label:
    like = parts.variables[name]
    label = Label.holding(like, like.dims, array)
    if name in parts.coord_names and not is_jax(array):
        label.variable.encoding[TRACED] = True
    return label


def _changed(parts: Parts, changes: Mapping[Hashable, Label | None]) -> Parts:
    variables, indexes = {}, dict(parts.indexes)
    coord_names = {*parts.coord_names, *(changes.keys() - parts.variables.keys())}
    for name in {**parts.variables, **changes}:
        if name not in changes:
            variables[name] = parts.variables[name].copy(deep=False)
        elif (label := changes[name]) is not None:
            variables[name] = label.variable
            if label.xindex is None:
                indexes.pop(name, None)
            else:
                indexes[name] = label.xindex
    return parts._replace(indexes=indexes, coord_names=coord_names).having(variables)
