"""The one rule for pairing labelled data.

The same labels in another order are put in order, and other labels are refused. Variables and dims
are paired by name. The order is worked out on the host; if the labels are dynamic, a trace depends
only on that order.

The functions here pair objects along their dims. `Template` pairs whole trees. JAX wants a carry to
come back with the very treedef that it went in with, but xarray code changes attrs, and the order
of variables and dims, as a matter of course. So only raw arrays cross, and a template checks the
labels that matter and lays the arrays out as its own.
"""

import operator
from collections.abc import Callable, Collection, Container, Hashable, Iterable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from xarray.indexes import PandasIndex

from xjax._base.errors import UnsupportedError, XjaxError
from xjax._base.listed import listed
from xjax._base.types import Dims, Labelled, LabelledT, PyTree, T
from xjax._boundary.describe import brief, contrast
from xjax._boundary.flat import Arrays, Flat, Key, Label
from xjax._boundary.objects import Skeleton, is_xarray, map_objects, take_objects
from xjax._boundary.placeholder import Placeholder
from xjax._boundary.units import check_all_units
from xjax._boundary.variables import is_leaf_variable, map_variables, raw_leaf
from xjax._jax.arrays import Dynamic, as_jax_operand, is_jax, zeros
from xjax._jax.tracing import is_tracer
from xjax._mesh.explicit import with_spec
from xjax._mesh.specs import spec_of
from xjax._xarray.parts import Parts, assemble, data_of, disassemble, new_variable

# What a message calls the two sides.
Roles = tuple[str, str]


def of_indexes(function: Callable[..., T], label: Label, reference: Label, *args: object) -> T:
    """`function` of two coords' indexes. If they are dynamic, a trace pins only its result."""
    held = (data_of(each.variable) for each in (label, reference))
    ask = next((data.ask for data in held if isinstance(data, Dynamic)), operator.call)
    return ask(function, label.xindex, reference.xindex, *args)


@listed("permutation", is_about_form=True)
def permutation(index: xr.Index, reference: xr.Index) -> np.ndarray | None:
    """The positions in `index` of the labels of `reference`, if they are its own, shuffled."""
    mine, theirs = index.to_pandas_index(), reference.to_pandas_index()
    if mine.equals(theirs) or not (
        mine.is_unique and theirs.is_unique and len(mine) == len(theirs)
    ):
        return None
    order: np.ndarray = mine.get_indexer(theirs)
    return order if (order >= 0).all() else None


def _difference(index: xr.Index, reference: xr.Index, roles: Roles) -> str:
    mine, theirs = index.to_pandas_index(), reference.to_pandas_index()
    extras = zip(roles, (mine[~mine.isin(theirs)], theirs[~theirs.isin(mine)]), strict=True)
    only = "".join(f" Only in {role}: {brief(x)}." for role, x in extras if len(x))
    return f"{contrast(mine, theirs)}.{only}"


def have_same_labels(index: xr.Index, reference: xr.Index) -> bool:
    """Whether two indexes differ in no more than their order."""
    is_equal = index.to_pandas_index().equals(reference.to_pandas_index())
    return is_equal or permutation(index, reference) is not None


def _other_labels(name: Hashable, roles: Roles, difference: str) -> XjaxError:
    return XjaxError(
        f"The labels of {name!r} differ between {roles[0]} and {roles[1]}: {difference}\n"
        "Select the same labels from both, as with xr.align(a, b), or relabel one with "
        f"a.assign_coords({{{name!r}: b[{name!r}]}})."
    )


@listed("order_or_refusal", is_about_form=True)
def order_or_refusal(
    index: xr.Index, reference: xr.Index, name: Hashable, roles: Roles
) -> np.ndarray | None:
    """The order in which an index has the labels of another, or None if it has them already."""
    if not have_same_labels(index, reference):
        raise _other_labels(name, roles, _difference(index, reference, roles))
    return permutation(index, reference)


def how_labels_differ(label: Label, reference: Label, roles: Roles) -> str | None:
    """What keeps two static variables from being paired cell by cell, if anything does."""
    mine, theirs = label.variable, reference.variable
    if set(mine.dims) == set(theirs.dims) and theirs.equals(_transposed(mine, theirs.dims)):
        return None
    if type(label.xindex) is type(reference.xindex) is PandasIndex:
        return of_indexes(_difference, label, reference, roles)
    return f"{contrast(np.asarray(mine), np.asarray(theirs))}."


def _sorted_by(wanted: Mapping[Hashable, Label], obj: LabelledT) -> LabelledT:
    parts, orders = disassemble(obj), dict[Hashable, np.ndarray]()
    for name, index in parts.indexes.items():
        other = wanted[name].xindex if name in wanted else None
        if not isinstance(index, PandasIndex) or type(other) is not type(index) or other is index:
            continue
        if index.dim not in orders:
            order = of_indexes(permutation, Label.of(parts, name), wanted[name])
            orders |= {} if order is None else {index.dim: order}
    return obj.isel(orders) if orders else obj  # type: ignore[return-value]


def _indexed(obj: Labelled) -> dict[Hashable, Label]:
    parts = disassemble(obj)
    return {name: Label.of(parts, name) for name in parts.indexes}


def in_order_of(model: Labelled, obj: LabelledT) -> LabelledT:
    """`obj`, sorted along each dim where it has the labels of `model` in another order."""
    return _sorted_by(_indexed(model), obj)


def in_one_order(items: Iterable[T], dims: Container[Hashable] | None = None) -> list[T]:
    """`items`, with each xarray object in the order of the first that has labels along a dim."""
    wanted: dict[Hashable, Label] = {}
    ordered = []
    for item in items:
        if isinstance(item, xr.DataArray | xr.Dataset):
            item = _sorted_by(wanted, item)
            for name, label in _indexed(item).items():
                if dims is None or getattr(label.xindex, "dim", None) in dims:
                    wanted.setdefault(name, label)
        ordered.append(item)
    return ordered


def size_along(tree: PyTree, dim: Hashable, operation: str) -> int | None:
    """The one size that `dim` has in the xarray objects of `tree`, if any has it."""
    items, skeleton = take_objects(tree)
    labelled = ((p, x) for p, x in zip(skeleton.paths, items, strict=True) if is_xarray(x))
    found = {p: x.sizes[dim] for p, x in labelled if dim in x.dims}
    if len(set(found.values())) > 1:
        raise XjaxError(f"{operation}: the size of {dim!r} differs between the arguments: {found}.")
    return next(iter(found.values()), None)


def paired_along(tree: PyTree, dims: Collection[Hashable], operation: str) -> PyTree:
    """`tree`, whose objects can be cut together: they have one order along each of `dims`."""
    items, skeleton = take_objects(tree)
    ordered, firsts = in_one_order(items, dims), dict[Hashable, tuple[str, Label]]()
    for path, item in zip(skeleton.paths, ordered, strict=True):
        for name, label in _indexed(item).items() if is_xarray(item) else ():
            first_path, first = firsts.setdefault(name, (path, label))
            if first is label or set(dims).isdisjoint(label.variable.dims):
                continue
            roles = f"{operation}'s arguments{first_path}", f"arguments{path}"
            if difference := how_labels_differ(first, label, roles):
                raise _other_labels(name, roles, difference)
    return tree if all(map(operator.is_, items, ordered)) else skeleton.rebuild(ordered)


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


class Template(Flat):
    """A tree that others are matched to by name, whatever their attrs and orders.

    In messages, `what` names those others, and `other` names the template.
    """

    def __init__(self, tree: PyTree, what: str = "tree", other: str = "like") -> None:
        super().__init__(tree)
        self._what, self._other = what, other

    def _mismatch(self, path: str, detail: str) -> Exception:
        return XjaxError(f"{self._what}{path} does not match {self._other}{path}: {detail}")

    def _check_structure(self, skeleton: Skeleton) -> None:
        mine, theirs = self.skeleton.treedef, skeleton.treedef
        if theirs != mine or set(skeleton.paths) != self.items.keys():
            raise self._mismatch("", f"its structure is {theirs}, not {mine}.")

    def map_pairs(self, f: Callable[[PyTree, PyTree], PyTree], tree: PyTree) -> PyTree:
        """The tree of `f(own, other)`, for each item and the one at its place in `tree`."""
        items, skeleton = take_objects(tree)
        self._check_structure(skeleton)
        others = dict(zip(skeleton.paths, items, strict=True))
        return self.skeleton.rebuild(
            f(assemble(own) if path in self.objects else own, others[path])
            for path, own in self.items.items()
        )

    def ordered(self, tree: PyTree) -> PyTree:
        """`tree`, sorted along each dim where it has the template's labels in another order."""

        def in_order(own: PyTree, other: PyTree) -> PyTree:
            return in_order_of(own, other) if is_xarray(own) and is_xarray(other) else other

        return self.map_pairs(in_order, tree)

    def match(self, tree: PyTree, coords: Arrays) -> Arrays:
        """The arrays of `tree`, laid out as the template's. `coords` has any that it lacks."""
        return self._arrays_of(self.ordered(tree), coords)

    def next_carry(self, tree: PyTree, current: Arrays) -> Arrays:
        """The arrays after a step of a loop, which must have the order and the types of before."""
        matched = self._arrays_of(tree, current)
        for key, array in matched.items():
            self._check_dtype(key, current[key], array)
        return {key: with_spec(array, spec_of(current[key])) for key, array in matched.items()}

    def conformed(self, tree: PyTree) -> PyTree:
        """The template holding the arrays of `tree`, which has come from elsewhere."""
        solid = map_objects(lambda each: map_variables(each, _with_stand_in), tree)
        coords = {key: data_of(self.variables[self.leaves[key]]) for key in self.coords}
        arrays, given = self.match(solid, coords), Flat(tree)
        for path, parts in given.objects.items():
            # Traced values are exempt, since arithmetic leaves stale attrs on them.
            names = [name for name, each in parts.variables.items() if not is_tracer(data_of(each))]
            check_all_units(
                parts, self.objects[path], names, (self._what + path, self._other + path)
            )
        for key, leaf in given.arrays.items():
            if key in arrays and _is_hollow(leaf):
                sizes = dict(enumerate(arrays[key].shape))
                arrays[key] = Placeholder(leaf, tuple(sizes), sizes)  # type: ignore[arg-type]
        return self.build(arrays)

    def labelled_as(self, result: PyTree, arrays: Arrays) -> PyTree:
        """A tree that has been matched, holding arrays that are laid out as the template's."""
        flat, own = Flat(result), dict(arrays)
        unknown: dict[Key, None] = {x: None for key, x in flat.leaves.items() if key not in own}
        for key, place in flat.leaves.items():
            if key in own and place in self.variables:
                laid_out = new_variable(self.variables[place].dims, own[key])
                own[key] = data_of(_transposed(laid_out, flat.variables[place].dims))
        return flat.build(own, unknown)

    def without_values(self) -> PyTree:
        """The tree with blanks for arrays, and no traced coords. It can outlive a trace."""
        blanks = {key: zeros(np.shape(x)) for key, x in self.arrays.items()}
        return self.build(blanks, {self.leaves[key]: None for key in self.coords})

    def _arrays_of(self, tree: PyTree, coords: Arrays) -> Arrays:
        flat, arrays = Flat(tree), {}
        self._check_structure(flat.skeleton)
        for path, item in self.items.items():
            self._check_item(path, item, flat.items[path])
        for key, (path, name) in self.leaves.items():
            like, found = self.variables.get((path, name)), flat.variables.get((path, name))
            if like is None:
                arrays[key] = flat.items[path]
            elif found is None:
                arrays[key] = coords[key]
            elif _has_sizes_of(like, found):
                arrays[key] = as_jax_operand(_transposed(found, like.dims).data)
            else:
                sizes = f"{dict(found.sizes)}, not {dict(like.sizes)}"
                fix = "\nIf it only lacks a dim, add that with .broadcast_like."
                fix = fix if found.sizes.items() < like.sizes.items() else ""
                title = self.objects[path].title(name)
                raise self._mismatch(path, f"{title} has sizes {sizes}.{fix}")
        return arrays

    def _check_item(self, path: str, like: PyTree, given: PyTree) -> None:
        """Refuse another class, other variables or other labels."""
        kind = given.kind if isinstance(given, Parts) else type(given)
        if not isinstance(like, Parts):
            if isinstance(given, Parts):
                raise self._mismatch(path, f"it is a {kind.__name__}, not a plain array.")
            return
        if kind is not like.kind:
            raise self._mismatch(path, f"it is a {kind.__name__}, not a {like.kind.__name__}.")
        mine, theirs = (dict(each.data_vars()) for each in (like, given))
        if mine.keys() != theirs.keys():
            raise self._mismatch(path, f"its variables are {list(theirs)}, not {list(mine)}.")
        for name in like.variables:
            if name not in given.variables or is_leaf_variable(like, name):
                continue
            if is_leaf_variable(given, name):
                raise self._mismatch(
                    path, f"{name!r} has become traced. Give it JAX data in {self._other}."
                )
            pair = Label.of(given, name), Label.of(like, name)
            if difference := how_labels_differ(*pair, ("it", self._other)):
                raise self._mismatch(
                    path,
                    f"the labels of {name!r} differ: {difference}\n"
                    f"Drop {name!r} from {self._other}, or restore it with .assign_coords.",
                )

    def _check_dtype(self, key: str, before: PyTree, after: PyTree) -> None:
        # JAX gives what began as a Python number the dtype that the step gives it.
        if getattr(before, "weak_type", not is_jax(before)) or not hasattr(after, "dtype"):
            return
        old, new = before.dtype, _dtype_of(after)
        if old != new:
            raise UnsupportedError(
                f"{self._what}{self.title(key)} is {old} before a step and {new} after it, "
                "but a loop needs one dtype.\nEnd the step with "
                f".astype({str(old)!r}), or give {self._other} as {new}."
            )
