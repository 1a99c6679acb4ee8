"""Matching a result to a template by name, as a scan's carry and a callback's result are.

JAX wants a carry to come back with the very treedef that it went in with. But xarray code changes
attrs, and the order of variables and dims, as a matter of course. So only raw arrays cross the
loop, in a dict by path, and a `Template` checks the labels that matter and lays the arrays out.
"""

from collections.abc import Callable, Hashable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from xjax._base.errors import UnsupportedError, XjaxError
from xjax._base.types import Dims, PyTree
from xjax._boundary.describe import contrast
from xjax._boundary.labels import leaf_key
from xjax._boundary.objects import is_xarray, map_objects, take_objects
from xjax._boundary.placeholder import Placeholder
from xjax._boundary.units import check_all_units
from xjax._boundary.variables import (
    TRACED,
    as_transformed,
    is_leaf_variable,
    map_variables,
    raw_leaf,
)
from xjax._dynamic.operations import ask
from xjax._jax.arrays import as_jax_operand, is_jax, to_device, zeros
from xjax._jax.tracing import is_tracer
from xjax._mesh.explicit import with_spec
from xjax._mesh.specs import spec_of
from xjax._transforms.ordering import difference, in_order_of
from xjax._xarray.parts import (
    DATA,
    Parts,
    assemble,
    data_of,
    disassemble,
    labelled_like,
    new_variable,
)


def _dtype_of(leaf: PyTree) -> np.dtype:
    return leaf.dtype if is_jax(leaf) else jnp.result_type(leaf)


def _transposed(variable: xr.Variable, dims: Dims) -> xr.Variable:
    return variable if variable.dims == dims else variable.transpose(*dims)


def _has_sizes_of(like: xr.Variable, found: xr.Variable) -> bool:
    """A symbolic size of `jax.export` matches any."""
    return set(found.dims) == set(like.dims) and all(
        not isinstance(size, int) or found.sizes[dim] == size for dim, size in like.sizes.items()
    )


def _is_hollow(leaf: PyTree) -> bool:
    """Whether a variable holds nothing, as where Optax has masked it or Equinox has parted it."""
    return not jax.tree.leaves(leaf)


def _with_stand_in(parts: Parts, name: Hashable) -> xr.Variable | None:
    """For a hollow variable, one that can be put in order."""
    variable = parts.variables[name]
    is_hollow = isinstance(data_of(variable), Placeholder) and _is_hollow(raw_leaf(variable))
    return new_variable(variable.dims, zeros(variable.shape)) if is_hollow else None


def only_labels(tree: PyTree) -> PyTree:
    """`tree` with shapes in place of its arrays, since a tracer must not outlive its trace."""
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(jnp.shape(x), _dtype_of(x)), tree)


class Template:
    """A pytree whose arrays are known by name, whatever its attrs and orders.

    `what` names the results that are matched to it, and `other` names the template.
    """

    def __init__(self, tree: PyTree, what: str, other: str) -> None:
        items, self._skeleton = take_objects(tree)
        self._items = [
            as_transformed(disassemble(item)) if is_xarray(item) else item for item in items
        ]
        self._what, self._other = what, other
        places = [
            (key, item, name)
            for path, item in zip(self._skeleton.paths, self._items, strict=True)
            for key, name in self._slots(path, item)
        ]
        # Keyed by path, so that JAX's own errors name the variable.
        self.arrays: dict[str, PyTree] = {
            key: item if name is None else raw_leaf(item.variables[name])
            for key, item, name in places
        }
        # The data of the traced coords, by those keys.
        self.coords = {
            key: data_of(item.variables[name])
            for key, item, name in places
            if name is not None and name in item.coord_names
        }

    def on_device(self, what: str) -> dict[str, PyTree]:
        """The arrays, as a loop can carry them. Python's numbers stay weakly typed."""
        return {
            key: x if isinstance(x, int | float) else to_device(x, what + key)
            for key, x in self.arrays.items()
        }

    def map_pairs(self, f: Callable[[PyTree, PyTree], PyTree], tree: PyTree) -> PyTree:
        """The tree of `f(own, other)`, for each item and the one at its place in `tree`."""
        own = (assemble(x) if isinstance(x, Parts) else x for x in self._items)
        return self._skeleton.rebuild(map(f, own, self._pair(tree)))

    def without_values(self) -> PyTree:
        """The tree with blanks for arrays, and no traced coords. It can outlive a trace."""
        blanks = {key: zeros(np.shape(x)) for key, x in self.arrays.items()}
        items, skeleton = take_objects(self.build(blanks))
        for i, item in enumerate(self._items):
            if isinstance(item, Parts) and item.coord_names:
                traced = [name for name in item.coord_names if is_leaf_variable(item, name)]
                items[i] = items[i].drop_vars(traced)
        return skeleton.rebuild(items)

    def _title(self, key: str) -> str:
        """How a message names an array: by its path, or if it is a DataArray's, by that too."""
        for path, item in zip(self._skeleton.paths, self._items, strict=True):
            if key == f"{path}{leaf_key(DATA)}" and isinstance(item, Parts):
                return path if item.name is None else f"{path} ({item.name!r})"
        return key

    @staticmethod
    def _slots(path: str, item: PyTree) -> Iterator[tuple[str, Hashable]]:
        if not isinstance(item, Parts):
            yield path, None
            return
        for name in item.variables:
            if is_leaf_variable(item, name):
                yield path + str(leaf_key(name)), name

    def build(self, arrays: dict[str, PyTree], labels_from: PyTree = None) -> PyTree:
        """The template holding `arrays`; or, if given, a matched result holding them."""
        others = [None] * len(self._items) if labels_from is None else self._pair(labels_from)
        built = []
        for path, item, other in zip(self._skeleton.paths, self._items, others, strict=True):
            if not isinstance(item, Parts):
                built.append(arrays[path])
                continue
            parts = item if other is None else as_transformed(disassemble(other))
            static = (k for k in parts.variables if not is_leaf_variable(parts, k))
            variables = {k: parts.variables[k].copy(deep=False) for k in static}
            for key, name in self._slots(path, item):
                if name in parts.variables:
                    like = parts.variables[name]
                    variable = labelled_like(like, item.variables[name].dims, arrays[key])
                    variables[name] = _transposed(variable, like.dims)
                    if name in parts.coord_names and not is_jax(arrays[key]):
                        variables[name].encoding[TRACED] = True
            built.append(
                assemble(parts.having({k: variables[k] for k in parts.variables if k in variables}))
            )
        return self._skeleton.rebuild(built)

    def _mismatch(self, path: str, detail: str) -> Exception:
        return XjaxError(f"{self._what}{path} does not match {self._other}{path}: {detail}")

    def _pair(self, tree: PyTree) -> list[PyTree]:
        items, skeleton = take_objects(tree)
        if skeleton.treedef != self._skeleton.treedef or set(skeleton.paths) != set(
            self._skeleton.paths
        ):
            raise self._mismatch(
                "", f"its structure is {skeleton.treedef}, not {self._skeleton.treedef}."
            )
        by_path = dict(zip(skeleton.paths, items, strict=True))
        return [by_path[path] for path in self._skeleton.paths]

    def match(self, tree: PyTree, current: dict[str, PyTree]) -> dict[str, PyTree]:
        """The arrays of `tree`, laid out as the template's. Missing coords are from `current`."""
        arrays = {}
        for path, item, other in zip(
            self._skeleton.paths, self._items, self._pair(tree), strict=True
        ):
            if not isinstance(item, Parts):
                if is_xarray(other):
                    raise self._mismatch(
                        path, f"it is a {type(other).__name__}, not a plain array."
                    )
                arrays[path] = other
                continue
            if not is_xarray(other) or disassemble(other).kind is not item.kind:
                raise self._mismatch(
                    path, f"it is a {type(other).__name__}, not a {item.kind.__name__}."
                )
            parts = disassemble(other)
            self._check_labels(path, item, parts)
            for key, name in self._slots(path, item):
                like, found = item.variables[name], parts.variables.get(name)
                if found is not None and not _has_sizes_of(like, found):
                    sizes = f"{dict(found.sizes)}, not {dict(like.sizes)}"
                    fix = "\nIf it only lacks a dim, add that with .broadcast_like."
                    fix = fix if found.sizes.items() < like.sizes.items() else ""
                    raise self._mismatch(path, f"{item.title(name)} has sizes {sizes}.{fix}")
                arrays[key] = (
                    current[key]
                    if found is None
                    else as_jax_operand(_transposed(found, like.dims).data)
                )
        return arrays

    def next_carry(self, tree: PyTree, current: dict[str, PyTree]) -> dict[str, PyTree]:
        """As `match`, for a step of a loop, whose arrays must have the types of `current`."""
        matched = self.match(tree, current)
        self._check_dtypes({key: current[key] for key in matched}, matched)
        return {key: with_spec(array, spec_of(current[key])) for key, array in matched.items()}

    def ordered(self, tree: PyTree) -> PyTree:
        """`tree`, sorted along each dim where it has the template's labels in another order."""

        def in_order(own: PyTree, other: PyTree) -> PyTree:
            return in_order_of(own, other) if is_xarray(own) and is_xarray(other) else other

        return self.map_pairs(in_order, tree)

    def conformed(self, tree: PyTree) -> PyTree:
        """The template holding the arrays of `tree`, which has come from elsewhere."""
        solid = map_objects(lambda each: map_variables(each, _with_stand_in), tree)
        arrays = self.match(self.ordered(solid), self.coords)
        self._check_units(tree)
        for key, leaf in Template(tree, "", "").arrays.items():
            if key in arrays and _is_hollow(leaf):
                sizes = dict(enumerate(arrays[key].shape))
                arrays[key] = Placeholder(leaf, tuple(sizes), sizes)  # type: ignore[arg-type]
        return self.build(arrays)

    def _check_units(self, tree: PyTree) -> None:
        """Traced values are exempt, since arithmetic leaves stale attrs on them."""
        pairs = zip(self._skeleton.paths, self._items, self._pair(tree), strict=True)
        for path, like, other in (each for each in pairs if isinstance(each[1], Parts)):
            parts = disassemble(other)
            names = [name for name, each in parts.variables.items() if not is_tracer(data_of(each))]
            check_all_units(parts, like, names, (self._what + path, self._other + path))

    def _check_dtypes(self, before: dict[str, PyTree], after: dict[str, PyTree]) -> None:
        """Refuse a step that changes the dtype of what a loop carries."""
        for key, array in before.items():
            # JAX gives what began as a Python number the dtype that the step gives it.
            if getattr(array, "weak_type", not is_jax(array)) or not hasattr(after[key], "dtype"):
                continue
            old, new = array.dtype, _dtype_of(after[key])
            if old != new:
                raise UnsupportedError(
                    f"{self._what}{self._title(key)} is {old} before a step and {new} after it, "
                    "but a loop needs one dtype.\nEnd the step with "
                    f".astype({str(old)!r}), or give {self._other} as {new}."
                )

    def _check_labels(self, path: str, like: Parts, parts: Parts) -> None:
        mine, theirs = (dict(each.data_vars()) for each in (like, parts))
        if mine.keys() != theirs.keys():
            raise self._mismatch(path, f"its variables are {list(theirs)}, not {list(mine)}.")
        for name, variable in like.variables.items():
            found = parts.variables.get(name)
            if found is None or is_leaf_variable(like, name):
                continue
            if is_leaf_variable(parts, name):
                raise self._mismatch(
                    path, f"{name!r} has become traced. Give it JAX data in {self._other}."
                )
            same_dims = set(found.dims) == set(variable.dims)
            if not (same_dims and variable.equals(found.transpose(*variable.dims))):
                indexes = parts.indexes.get(name), like.indexes.get(name)
                shown = f"{contrast(np.asarray(found), np.asarray(variable))}."
                if all(type(index) is xr.indexes.PandasIndex for index in indexes):
                    shown = ask(difference, *indexes, ("it", self._other)) or shown
                raise self._mismatch(
                    path,
                    f"the labels of {name!r} differ: {shown}\n"
                    f"Drop {name!r} from {self._other}, or restore it with .assign_coords.",
                )
