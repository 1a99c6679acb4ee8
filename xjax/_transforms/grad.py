"""Gradients of functions that take and return xarray objects."""

import functools
from collections.abc import Callable, Sequence
from typing import cast

import jax
import xarray as xr

from xjax._base.blame import blaming
from xjax._base.pickling import picklable
from xjax._base.types import P, PyTree, R
from xjax._boundary.flat import Flat
from xjax._boundary.objects import is_xarray
from xjax._jax.enclosing import keeping_loops
from xjax._mesh.specs import sharded_as
from xjax._transforms.derivatives import as_gradient, data_of_tree, of_some_arguments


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
