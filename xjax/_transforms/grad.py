"""Gradients of functions that take and return xarray objects."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import cast

import jax
import xarray as xr

from xjax._base.blame import blaming
from xjax._base.pickling import picklable
from xjax._base.types import Labelled, P, PyTree, R
from xjax._boundary.objects import is_xarray, map_objects, take_objects
from xjax._boundary.variables import carries_numbers
from xjax._kernels.framework.meshes import sharded_as
from xjax._transforms.derivatives import of_some_arguments
from xjax._transforms.places import keeping_places
from xjax._xarray.parts import assemble, disassemble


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


def _without_traced_coords(tree: PyTree) -> tuple[PyTree, Callable[[PyTree], PyTree]]:
    """`tree` less its traced coords, which are labels and get no gradient; and the way back."""
    all_parts = [disassemble(item) for item in take_objects(tree)[0] if is_xarray(item)]
    if not any(carries_numbers(parts, name) for parts in all_parts for name in parts.coord_names):
        return tree, lambda same: same

    def drop(obj: Labelled) -> Labelled:
        parts = disassemble(obj)
        traced = {name for name in parts.coord_names if carries_numbers(parts, name)}
        return assemble(parts.having({k: v for k, v in parts.variables.items() if k not in traced}))

    def put_back(bare: PyTree) -> PyTree:
        originals = iter(all_parts)

        def attach(obj: Labelled) -> Labelled:
            parts = next(originals)
            variables = {k: v.copy(deep=False) for k, v in parts.variables.items()}
            return assemble(parts._replace(variables=variables | disassemble(obj).variables))

        return map_objects(attach, bare)

    return map_objects(drop, tree), put_back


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
        object's labels, traced coords included.

    Examples:
        >>> field = xr.DataArray([1.0, 2.0], coords={"x": [10, 20]})
        >>> value, gradient = value_and_grad(lambda a: (a**2).sum())(field)
        >>> float(value), float(gradient.sel(x=20))
        (5.0, 4.0)
    """

    @functools.wraps(fun)
    def evaluate(*args: P.args, **kwargs: P.kwargs) -> tuple[PyTree, PyTree]:
        of_chosen, chosen = of_some_arguments(fun, argnums, args, kwargs)
        bare, restorers = zip(*map(_without_traced_coords, chosen), strict=True)

        @keeping_places
        def scalar_fun(*bare: PyTree) -> tuple[PyTree, PyTree]:
            with blaming():
                result = of_chosen(*map(operator.call, restorers, bare))
            if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
                raise TypeError("With has_aux=True, the function must return a pair (loss, aux).")
            return _scalar(result[0] if has_aux else result), result

        differentiate = jax.grad(scalar_fun, tuple(range(len(bare))), True, holomorphic, allow_int)
        gradients, result = differentiate(*bare)
        gradients = jax.tree.map(sharded_as, gradients, bare)
        gradients = tuple(map(operator.call, restorers, gradients))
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
        object's labels, traced coords included.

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
