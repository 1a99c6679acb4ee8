"""`grad`, `jvp` and `vjp` of functions of xarray objects. Tangents are matched by name."""

import functools
from collections.abc import Callable, Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from xjax._base.blame import blaming
from xjax._base.pickling import picklable
from xjax._base.types import P, PyTree, R
from xjax._boundary.flat import Arrays, Flat
from xjax._boundary.match import Template
from xjax._boundary.objects import is_xarray
from xjax._jax.arrays import to_device
from xjax._jax.enclosing import keeping_loops
from xjax._mesh.specs import sharded_as


def data_of_tree(flat: Flat) -> Arrays:
    """The arrays of a tree by path, less its traced coords, which are labels and stand still."""
    return {
        key: to_device(array, key) if isinstance(array, np.ndarray) else array
        for key, array in flat.arrays.items()
        if key not in flat.coords
    }


def as_gradient(flat: Flat, data: Arrays) -> PyTree:
    """The tree with zeros for its traced coords, so that no optimiser moves them."""
    return flat.build({key: jnp.zeros_like(x) for key, x in flat.coords.items()} | data)


def of_some_arguments(
    fun: Callable[..., PyTree], argnums: int | Sequence[int], args: Sequence[PyTree], kwargs: PyTree
) -> tuple[Callable[..., PyTree], tuple[PyTree, ...]]:
    """A call of `fun` as a function of the arguments at `argnums` alone; and those arguments."""
    listed = list(argnums) if isinstance(argnums, Sequence) else [argnums]
    if not all(-len(args) <= i < len(args) for i in listed):
        raise TypeError(f"argnums={argnums} needs more than {len(args)} positional arguments.")

    def of_chosen(*chosen: PyTree) -> PyTree:
        changed = {i % len(args): arg for i, arg in zip(listed, chosen, strict=True)}
        return fun(*(changed.get(i, arg) for i, arg in enumerate(args)), **kwargs)

    return of_chosen, tuple(args[i] for i in listed)


def on_raw_data(
    fun: Callable[..., PyTree], inputs: Flat, has_aux: bool
) -> Callable[[Arrays], tuple[Arrays, tuple[PyTree, ...]]]:
    """`fun` as a function of arrays by path. It also hands back its own result, and any aux."""

    @keeping_loops
    def raw(data: Arrays) -> tuple[Arrays, tuple[PyTree, ...]]:
        with blaming():
            returned = fun(*inputs.build(data))
        if has_aux and not (isinstance(returned, tuple | list) and len(returned) == 2):
            raise TypeError("With has_aux=True, the function must return a pair (result, aux).")
        everything = tuple(returned) if has_aux else (returned,)
        return data_of_tree(Flat(everything[0])), everything

    return raw


def _directions(given: PyTree, like: PyTree, what: str, other: str) -> Arrays:
    """The arrays of the tangents or cotangents of `like`, laid out as its own are."""
    template = Template(like, what, other)

    def as_labelled(model: PyTree, item: PyTree) -> PyTree:
        if isinstance(model, xr.DataArray) and not (model.ndim or is_xarray(item) or np.ndim(item)):
            return xr.DataArray(item)
        return item

    def fitted(key: str, direction: PyTree, primal: PyTree) -> PyTree:
        dtype = jnp.result_type(primal)
        if getattr(direction, "dtype", None) == jax.dtypes.float0:
            return direction
        array = to_device(direction, what + key)
        loses_nothing = jnp.issubdtype(dtype, jnp.inexact) and (
            dtype.kind == "c" or array.dtype.kind != "c"
        )
        return array.astype(dtype) if loses_nothing else array

    matched = template.match(template.map_pairs(as_labelled, given), template.coords)
    return {key: fitted(key, matched[key], x) for key, x in data_of_tree(template).items()}


def jvp(
    fun: Callable[..., PyTree],
    primals: Sequence[PyTree],
    tangents: Sequence[PyTree],
    has_aux: bool = False,
) -> tuple[PyTree, ...]:
    """As `jax.jvp`, but the tangents are matched to the primals by name.

    Args:
        fun: The function to differentiate.
        primals: Its arguments, as a tuple or a list.
        tangents: A direction for each. Their variables, dims and labels may be in any order, and
            their attrs do not matter. Traced coords are labels, and do not move.
        has_aux: Whether `fun` returns a pair of its result and anything else.

    Returns:
        The result, its tangent with the same labels, and with `has_aux` the rest.

    Examples:
        >>> field = xr.DataArray([1.0, 3.0], coords={"x": ["a", "b"]})
        >>> nudge = xr.DataArray([1.0, 0.0], coords={"x": ["b", "a"]})
        >>> _, change = jvp(lambda a: (a**2).sum(), [field], [nudge])
        >>> float(change)
        6.0
    """
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise TypeError("The primals and the tangents must be tuples or lists, as in (x,), (dx,).")
    inputs = Flat(tuple(primals))
    directions = _directions(tuple(tangents), tuple(primals), "tangents", "primals")
    raw = on_raw_data(fun, inputs, has_aux)
    _, moves, (result, *aux) = jax.jvp(raw, [data_of_tree(inputs)], [directions], has_aux=True)
    return result, Flat(result).build(moves), *aux


def _pull_back(
    pull: Callable[[Arrays], tuple[Arrays]], primals: PyTree, result: PyTree, cotangent: PyTree
) -> tuple[PyTree, ...]:
    directions = _directions(cotangent, result, "The cotangent", "the result")
    for key, array in data_of_tree(Flat(result)).items():
        if not jnp.issubdtype(jnp.result_type(array), jnp.inexact):  # nothing flows through these
            directions[key] = np.zeros(np.shape(array), jax.dtypes.float0)
    return as_gradient(Flat(primals), *pull(directions))


def vjp(fun: Callable[..., PyTree], *primals: PyTree, has_aux: bool = False) -> tuple[PyTree, ...]:
    """As `jax.vjp`, but the cotangent is matched to the result by name.

    Args:
        fun: The function to differentiate.
        *primals: Its arguments.
        has_aux: Whether `fun` returns a pair of its result and anything else.

    Returns:
        The result, a function, and with `has_aux` the rest. That function takes a cotangent, with
        the result's variables, dims and labels in any order. It gives one for each of `primals`.

    Examples:
        >>> field = xr.DataArray([1.0, 3.0], coords={"x": ["a", "b"]})
        >>> _, pull_back = vjp(lambda a: a**2, field)
        >>> pull_back(xr.DataArray([1.0, 0.0], coords={"x": ["b", "a"]}))[0].values
        array([0., 6.], dtype=float32)
    """
    inputs = Flat(primals)
    raw = on_raw_data(fun, inputs, has_aux)
    _, pull, (result, *aux) = jax.vjp(raw, data_of_tree(inputs), has_aux=True)
    return result, jax.tree_util.Partial(_pull_back, pull, primals, result), *aux


def _scalar(value: PyTree) -> PyTree:
    if isinstance(value, xr.DataArray | xr.Variable):
        if value.ndim:
            raise TypeError(
                f"A gradient needs a scalar, but the function's result has dims {value.dims}.\n"
                "Reduce it first, with .mean() or .sum()."
            )
        return value.data
    if is_xarray(value):
        raise TypeError(
            f"A gradient needs a scalar, but the function returned a {type(value).__name__}.\n"
            "Pick one variable, or add them up with xjax.tree.weighted_sum(result, {})."
        )
    return value


class _Argument:
    """One argument to differentiate. Traced coords are labels, and are kept from JAX."""

    def __init__(self, tree: PyTree) -> None:
        self._flat = Flat(tree)
        self.bare = data_of_tree(self._flat) if self._flat.coords else tree

    def whole(self, bare: PyTree) -> PyTree:
        return self._flat.build(bare) if self._flat.coords else bare

    def gradient(self, bare: PyTree) -> PyTree:
        bare = jax.tree.map(sharded_as, bare, self.bare)
        return as_gradient(self._flat, bare) if self._flat.coords else bare


def value_and_grad(
    fun: Callable[P, R],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[P, tuple[R, PyTree]]:
    """As `jax.value_and_grad`, but `fun` may return a 0-d DataArray, and the value is then one.

    Args:
        fun: A function whose result is a scalar, labelled or not.
        argnums: The positions of the arguments to differentiate.
        has_aux: Whether `fun` returns a pair of that scalar and anything else.
        holomorphic: As in JAX.
        allow_int: As in JAX.

    Returns:
        A function that gives the value and the gradient. The gradient of an xarray object has the
        object's labels, with zeros for any traced coords.

    Examples:
        >>> field = xr.DataArray([1.0, 2.0], coords={"x": [10, 20]})
        >>> value, gradient = value_and_grad(lambda a: (a**2).sum())(field)
        >>> float(value), float(gradient.sel(x=20))
        (5.0, 4.0)
    """

    @functools.wraps(fun)
    def evaluate(*args: P.args, **kwargs: P.kwargs) -> tuple[PyTree, PyTree]:
        of_chosen, chosen = of_some_arguments(fun, argnums, args, kwargs)
        arguments = list(map(_Argument, chosen))

        @keeping_loops
        def scalar_fun(*bare: PyTree) -> tuple[PyTree, PyTree]:
            with blaming():
                result = of_chosen(*map(_Argument.whole, arguments, bare))
            if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
                raise TypeError("With has_aux=True, the function must return a pair (loss, aux).")
            return _scalar(result[0] if has_aux else result), result

        numbers = tuple(range(len(arguments)))
        differentiate = jax.grad(scalar_fun, numbers, True, holomorphic, allow_int)
        gradients, result = differentiate(*(each.bare for each in arguments))
        gradients = tuple(map(_Argument.gradient, arguments, gradients))
        is_single = not isinstance(argnums, Sequence)
        return tuple(result) if has_aux else result, gradients[0] if is_single else gradients

    return picklable(evaluate, value_and_grad, fun, argnums, has_aux, holomorphic, allow_int)


def grad(
    fun: Callable[P, R],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[P, PyTree]:
    """As `jax.grad`, but `fun` may return a 0-d DataArray.

    Args:
        fun: A function whose result is a scalar, labelled or not.
        argnums: The positions of the arguments to differentiate.
        has_aux: Whether `fun` returns a pair of that scalar and anything else.
        holomorphic: As in JAX.
        allow_int: As in JAX.

    Returns:
        A function that gives the gradient. The gradient of an xarray object has the
        object's labels, with zeros for any traced coords.

    Examples:
        >>> field = xr.DataArray([1.0, 2.0], coords={"x": [10, 20]})
        >>> float(grad(lambda a: (a**2).sum())(field).sel(x=20))
        4.0
    """
    both = value_and_grad(fun, argnums, has_aux, holomorphic, allow_int)

    @functools.wraps(fun)
    def evaluate(*args: P.args, **kwargs: P.kwargs) -> PyTree:
        result, gradients = cast(tuple[PyTree, PyTree], both(*args, **kwargs))
        return (gradients, result[1]) if has_aux else gradients

    return picklable(evaluate, grad, fun, argnums, has_aux, holomorphic, allow_int)
