"""Jacobians and Hessians, with a name for each of their axes.

JAX gives a block for each array of the result and each array of the input, nested in that order.
Here each of those arrays is one `_Side` of the block, which gets the dims and coords of its sides.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import jax
import numpy as np
import xarray as xr

from xjax._base.errors import XjaxError
from xjax._base.pickling import picklable
from xjax._base.types import P, PyTree
from xjax._boundary.flat import Flat
from xjax._boundary.labels import leaf_key
from xjax._boundary.merging import dataset_of
from xjax._boundary.objects import is_xarray, take_objects
from xjax._boundary.variables import is_leaf_variable
from xjax._transforms.derivatives import data_of_tree, of_some_arguments, on_raw_data
from xjax._xarray.datatree import Outline
from xjax._xarray.parts import DATA, Parts, assemble, data_arrays, disassemble, new_variable


class _Side(NamedTuple):
    """An array of the result or of the input, and the suffix that its names get."""

    array: PyTree
    suffix: str

    def parts(self) -> Parts:
        """Its labels. The axes of a plain array get xarray's default names."""
        array = self.array
        if not isinstance(array, xr.DataArray):
            array = xr.DataArray(
                np.broadcast_to(False, np.shape(array)), dims=getattr(array, "dims", None)
            )
        names = {name: f"{name}{self.suffix}" for name in (*array.dims, *array.coords)}
        return disassemble(array.rename(names) if self.suffix and names else array)


def _block(values: jax.Array, sides: Sequence[_Side]) -> PyTree:
    if not any(is_xarray(side.array) for side in sides):
        return values
    dims: list[Hashable] = []
    coords: dict[Hashable, xr.Variable] = {}
    indexes: dict[Hashable, xr.Index] = {}
    for side in sides:
        parts = side.parts()
        own_dims, own_coords = parts.variables[DATA].dims, dict(parts.coords())
        if side.suffix and (taken := {*dims, *coords} & {*own_dims, *own_coords}):
            raise XjaxError(
                f"The input's {sorted(map(str, taken))} would have the same name as the result's.\n"
                "Pass another suffix, as in suffix='_wrt'."
            )
        dims += own_dims
        coords = {k: v for k, v in coords.items() if k not in own_dims}
        coords |= {name: variable.copy(deep=False) for name, variable in own_coords.items()}
        indexes |= parts.indexes
    variables = {DATA: new_variable(tuple(dims), values), **coords}
    return assemble(Parts(xr.DataArray, None, None, variables, set(coords), indexes))


def _for_each_array(tree: PyTree, root: str, f: Callable[[str, PyTree], PyTree]) -> PyTree:
    """`tree` with `f(path, array)` for each array. A Dataset that cannot hold those is a dict."""

    def of_item(path: str, item: PyTree) -> PyTree:
        if not isinstance(item, xr.Dataset):
            return f(path + (str(leaf_key(DATA)) if is_xarray(item) else ""), item)
        parts, arrays = disassemble(item), data_arrays(item)
        numeric = (name for name in arrays if is_leaf_variable(parts, name))
        results = {name: f(path + str(leaf_key(name)), arrays[name]) for name in numeric}
        are_arrays = all(isinstance(each, xr.DataArray) for each in results.values())
        dataset = dataset_of(results) if are_arrays else None
        return results if dataset is None else dataset

    items, skeleton = take_objects(tree)
    done = (of_item(root + path, item) for path, item in zip(skeleton.paths, items, strict=True))

    def next_object(outline: Outline | None) -> PyTree:
        """The result for the next object. That for a DataTree is a dict of its nodes'."""
        if outline is None:
            return next(done)
        return {"/" + "/".join(path): next(done) for path in outline.paths}

    return skeleton.treedef.unflatten(map(next_object, skeleton.outlines))


class _Level(NamedTuple):
    """One level of the nesting: its tree, the start of its paths, and its suffix."""

    tree: PyTree
    root: str
    suffix: str


def _nested(blocks: PyTree, levels: Sequence[_Level], sides: tuple[_Side, ...] = ()) -> PyTree:
    if not levels:
        return _block(blocks, sides)
    (tree, root, suffix), *deeper = levels
    return _for_each_array(
        tree, root, lambda path, x: _nested(blocks[path], deeper, (*sides, _Side(x, suffix)))
    )


def _derivative(
    transform: Callable[..., PyTree],
    order: int,
    fun: Callable[P, object],
    argnums: int | Sequence[int],
    has_aux: bool,
    suffix: str,
) -> Callable[P, PyTree]:
    if not (isinstance(suffix, str) and suffix):
        raise ValueError(f"suffix must be some text, not {suffix!r}.")

    @functools.wraps(fun)
    def evaluate(*args: P.args, **kwargs: P.kwargs) -> PyTree:
        of_chosen, chosen = of_some_arguments(fun, argnums, args, kwargs)
        inputs = Flat(chosen)
        raw = transform(on_raw_data(of_chosen, inputs, has_aux), has_aux=True)
        blocks, (result, *aux) = raw(data_of_tree(inputs))
        suffixes = [suffix * (i + 1) for i in range(order)]
        if order == 2 and not any(map(np.ndim, data_of_tree(Flat(result)).values())):
            suffixes = ["", suffix]  # the Jacobian of a gradient, which has the input's own dims
        tree, root = (chosen, "") if isinstance(argnums, Sequence) else (chosen[0], "[0]")
        nested = _nested(
            blocks, [_Level(result, "", ""), *(_Level(tree, root, x) for x in suffixes)]
        )
        return (nested, *aux) if has_aux else nested

    return evaluate


def jacfwd(
    fun: Callable[P, object],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    *,
    suffix: str = "_in",
) -> Callable[P, PyTree]:
    """As `jax.jacfwd`, with the result's dims and coords, and then the input's with a suffix.

    Args:
        fun: The function to differentiate.
        argnums: The positions of the arguments to differentiate.
        has_aux: Whether `fun` returns a pair of its result and anything else.
        holomorphic: As in JAX.
        suffix: What is added to the names of the input's dims and coords.

    Returns:
        A function that gives the Jacobian. For Datasets, `J["out"]["in"]` is a DataArray.

    Examples:
        >>> field = xr.DataArray([1.0, 3.0], coords={"x": [10, 20]})
        >>> float(jacfwd(lambda a: a**2)(field).sel(x=20, x_in=20))
        6.0
    """
    transform = functools.partial(jax.jacfwd, holomorphic=holomorphic)
    made = _derivative(transform, 1, fun, argnums, has_aux, suffix)
    return picklable(made, jacfwd, fun, argnums, has_aux, holomorphic, suffix=suffix)


def jacrev(
    fun: Callable[P, object],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
    *,
    suffix: str = "_in",
) -> Callable[P, PyTree]:
    """As `jacfwd`, in reverse mode, which is quicker if the result is smaller than the input.

    Args:
        fun: The function to differentiate.
        argnums: The positions of the arguments to differentiate.
        has_aux: Whether `fun` returns a pair of its result and anything else.
        holomorphic: As in JAX.
        allow_int: As in JAX.
        suffix: What is added to the names of the input's dims and coords.

    Returns:
        A function that gives the Jacobian.

    Examples:
        >>> field = xr.DataArray([1.0, 3.0], coords={"x": [10, 20]})
        >>> jacrev(lambda a: a.mean())(field).dims
        ('x_in',)
    """
    transform = functools.partial(jax.jacrev, holomorphic=holomorphic, allow_int=allow_int)
    made = _derivative(transform, 1, fun, argnums, has_aux, suffix)
    return picklable(made, jacrev, fun, argnums, has_aux, holomorphic, allow_int, suffix=suffix)


def hessian(
    fun: Callable[P, object],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    *,
    suffix: str = "_in",
) -> Callable[P, PyTree]:
    """As `jax.hessian`. For a scalar it is the Jacobian of the gradient, with dims `x, x_in`.

    Args:
        fun: The function to differentiate. If its result has dims, those come first, and then the
            input's with the suffix once and twice: `y, x_in, x_in_in`.
        argnums: The positions of the arguments to differentiate.
        has_aux: Whether `fun` returns a pair of its result and anything else.
        holomorphic: As in JAX.
        suffix: What is added to the names of the input's dims and coords.

    Returns:
        A function that gives the Hessian. For a Dataset, `H["u"]["v"]` is a DataArray.

    Examples:
        >>> field = xr.DataArray([1.0, 3.0], coords={"x": [10, 20]})
        >>> float(hessian(lambda a: (a**3).sum())(field).sel(x=20, x_in=20))
        18.0
    """
    transform = functools.partial(jax.hessian, holomorphic=holomorphic)
    made = _derivative(transform, 2, fun, argnums, has_aux, suffix)
    return picklable(made, hessian, fun, argnums, has_aux, holomorphic, suffix=suffix)
