"""Random numbers in the shape of labelled data.

A variable's numbers depend on the key and on its name, and in a container on its place there too.
They do not depend on the process, on the other variables, or on the order of its dims.
"""

import hashlib
import operator
from collections.abc import Callable, Hashable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from xjax._base.errors import XjaxError
from xjax._base.types import Dims, Labelled, PyTree, T
from xjax._boundary.match import in_order_of
from xjax._boundary.objects import is_xarray, take_objects
from xjax._boundary.walk import on_any_axes
from xjax._jax.arrays import canonical, is_jax, is_numeric, to_device, zeros
from xjax._kernels.floats import is_half
from xjax._kernels.framework.modes import numpy_rules
from xjax._xarray.parts import DATA, Parts, assemble, disassemble, new_variable

__all__ = ["bernoulli", "normal", "split", "uniform"]

Key = jax.Array | xr.DataArray
Sizes = Mapping[Hashable, int]
Parameter = float | jax.Array | xr.DataArray
# Takes a key, a shape, the float dtype of the data, and the parameters.
_Sampler = Callable[..., jax.Array]


def _as_labelled(key: Key) -> xr.DataArray:
    if isinstance(key, xr.DataArray):
        return key
    is_typed = jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key)
    typed = key if is_typed else jax.random.wrap_key_data(key)
    if typed.ndim:
        raise TypeError(
            "Give one key, or several with names for their dims from xjax.random.split."
        )
    return assemble(Parts(xr.DataArray, None, None, {DATA: new_variable((), typed)}, set(), {}))  # type: ignore[return-value]


def _for_each_key(f: Callable[..., jax.Array], keys: xr.DataArray) -> Callable[..., jax.Array]:
    for _ in keys.dims:
        f = jax.vmap(f)
    return f


def _checked(sizes: Sizes | None) -> dict[Hashable, int]:
    if not isinstance(sizes, Mapping | None):
        raise TypeError(f"sizes maps dims to sizes, as in {{'member': 8}}, but is {sizes!r}.")
    return {dim: operator.index(size) for dim, size in (sizes or {}).items()}


def _stream(key: jax.Array, path: str, name: Hashable) -> jax.Array:
    """The key of one variable. Python's own hash of text differs from process to process."""
    digest = hashlib.sha256(f"{path}\0{name}".encode()).digest()
    first, second = np.frombuffer(digest, "<u4")[:2]
    return jax.random.fold_in(jax.random.fold_in(key, first), second)


def _to_draw_in(dtype: np.dtype) -> np.dtype:
    """JAX draws a half float from as many bits as its fraction has, so bfloat16 has 128 values."""
    return np.dtype(np.float32) if is_half(dtype) else dtype


def _broadcast(parameter: Parameter, like: Labelled, sizes: Sizes) -> jax.Array:
    """A parameter with an axis for each of `sizes`."""
    if isinstance(parameter, xr.DataArray):
        parameter = in_order_of(like, parameter)
        if not isinstance(like, xr.Variable):
            xr.align(like, parameter, join="exact", copy=False)
        if not parameter.sizes.items() <= sizes.items():
            raise XjaxError(
                f"A parameter of sizes {dict(parameter.sizes)} does not fit {dict(sizes)}."
            )
        parameter = parameter.variable.set_dims(list(sizes)).data
    elif np.ndim(parameter):
        raise TypeError("A parameter must be a number or a DataArray, so that its dims have names.")
    return jnp.broadcast_to(to_device(parameter), tuple(sizes.values()))


@numpy_rules(allow_nan=False)
def _sample(sampler: _Sampler, key: Key, like: T, sizes: Sizes | None, *parameters: Parameter) -> T:
    keys, added = _as_labelled(key), _checked(sizes)
    if both := added.keys() & set(keys.dims):
        raise XjaxError(f"The keys have the dims {both} already, so leave them out of sizes.")
    added = {**keys.sizes, **added}

    @on_any_axes
    def draw(
        path: str,
        name: Hashable,
        obj: Labelled,
        variable: xr.Variable,
        keys: xr.DataArray,
        *parameters: Parameter,
    ) -> xr.Variable:
        if any(variable.sizes.get(dim, size) != size for dim, size in added.items()):
            raise XjaxError(
                f"The sizes {added} do not agree with the data's, {dict(variable.sizes)}."
            )
        own = {**{d: n for d, n in added.items() if d not in variable.dims}, **variable.sizes}
        drawn: Dims = tuple(sorted(own.keys() - set(keys.dims), key=str))
        is_float = jnp.issubdtype(variable.dtype, jnp.inexact)
        shape, dtype = [own[dim] for dim in drawn], canonical(variable.dtype if is_float else float)
        layout = {dim: own[dim] for dim in (*keys.dims, *drawn)}
        values = _for_each_key(
            lambda k, *x: sampler(_stream(k, path, name), shape, dtype, *x), keys
        )(keys.data, *(_broadcast(each, obj, layout) for each in parameters))
        return new_variable(tuple(layout), values, variable.attrs).transpose(*own)

    def of_item(path: str, item: PyTree) -> PyTree:
        if not is_xarray(item):
            blank = item if is_jax(item) else zeros(np.shape(item), jnp.result_type(item))
            variable = xr.Variable([f"axis {i:02}" for i in range(blank.ndim)], blank)
            return draw(path, None, variable, variable, keys, *parameters).data
        parts = disassemble(item)
        variables = {
            name: draw(
                path, parts.name if name is DATA else name, item, variable, keys, *parameters
            )
            if name not in parts.coord_names and is_numeric(variable.dtype)
            else variable.copy(deep=False)
            for name, variable in parts.variables.items()
        }
        result = assemble(parts._replace(variables=variables))
        if isinstance(result, xr.Variable) or not keys.ndim:
            return result
        xr.align(item, keys, join="exact", copy=False)
        return result.assign_coords(keys.coords)

    items, skeleton = take_objects(like)
    return skeleton.rebuild(map(of_item, skeleton.paths, items))


def split(key: Key, sizes: Sizes) -> xr.DataArray:
    """As `jax.random.split`, with a name for each new axis.

    Args:
        key: A key, or keys that are labelled already.
        sizes: The number of keys along each new dim.

    Returns:
        A DataArray of keys, for `xjax.vmap`, `xjax.scan`, `xr.concat` and the functions here.
        JAX's own functions take the `.data` of one.

    Examples:
        >>> split(jax.random.key(0), {"member": 8}).sizes
        Frozen({'member': 8})
    """
    keys, added = _as_labelled(key), _checked(sizes)
    if both := added.keys() & set(keys.dims):
        raise XjaxError(f"The keys have the dims {both} already.")
    values = _for_each_key(lambda each: jax.random.split(each, tuple(added.values())), keys)(
        keys.data
    )
    parts = disassemble(keys)
    variables = parts.variables | {DATA: new_variable((*keys.dims, *added), values)}
    return assemble(parts._replace(variables=variables))  # type: ignore[return-value]


def normal(key: Key, like: T, *, sizes: Sizes | None = None) -> T:
    """Standard normal numbers, with the labels of `like`.

    Args:
        key: A key. Labelled keys add their dims, each with a draw of its own.
        like: An xarray object or any pytree. Its floats keep their dtype.
        sizes: More dims to draw along, which come first.

    Returns:
        `like`, with noise in place of each numeric data variable.

    Examples:
        >>> state = xr.Dataset({"u": ("x", [0.0, 0.0]), "v": ("x", [0.0, 0.0])})
        >>> noise = normal(jax.random.key(0), state, sizes={"member": 8})
        >>> noise.u.dims, bool((noise.u == noise.v).any())
        (('member', 'x'), False)
    """

    def sampler(key: jax.Array, shape: list[int], dtype: np.dtype) -> jax.Array:
        return jax.random.normal(key, shape, _to_draw_in(dtype)).astype(dtype)

    return _sample(sampler, key, like, sizes)


def uniform(
    key: Key,
    like: T,
    *,
    sizes: Sizes | None = None,
    minval: Parameter = 0.0,
    maxval: Parameter = 1.0,
) -> T:
    """Uniform numbers, with the labels of `like`.

    Args:
        key: As in `normal`.
        like: As in `normal`.
        sizes: As in `normal`.
        minval: The least value: a number, or a DataArray that is broadcast by name.
        maxval: The value to stay below, likewise.

    Returns:
        `like`, with noise in place of each numeric data variable.

    Examples:
        >>> noise = uniform(jax.random.key(0), xr.DataArray([0.0, 0.0]), minval=5, maxval=6)
        >>> bool((noise > 5).all())
        True
    """

    def sampler(
        key: jax.Array, shape: list[int], dtype: np.dtype, low: jax.Array, high: jax.Array
    ) -> jax.Array:
        drawn = jax.random.uniform(key, shape, _to_draw_in(dtype), low, high).astype(dtype)
        # Rounding may have taken a number to `high`, or below `low`. It steps back inside.
        fixed = jax.lax.stop_gradient(drawn)
        is_over, is_under = (fixed >= high) & (low < high), fixed < low
        inward = jnp.where(is_over, -jnp.inf, jnp.where(is_under, jnp.inf, fixed))
        return drawn + (jnp.nextafter(fixed, inward) - fixed)

    return _sample(sampler, key, like, sizes, minval, maxval)


def bernoulli(key: Key, like: T, *, sizes: Sizes | None = None, p: Parameter = 0.5) -> T:
    """Random booleans, with the labels of `like`.

    Args:
        key: As in `normal`.
        like: As in `normal`.
        sizes: As in `normal`.
        p: The chance of True: a number, or a DataArray that is broadcast by name.

    Returns:
        `like`, with booleans in place of each numeric data variable.

    Examples:
        >>> chance = xr.DataArray([0.0, 1.0], dims="x")
        >>> bernoulli(jax.random.key(0), chance, p=chance).values
        array([False,  True])
    """

    def sampler(key: jax.Array, shape: list[int], _: np.dtype, p: jax.Array) -> jax.Array:
        return jax.random.bernoulli(key, p.astype(float), shape)

    return _sample(sampler, key, like, sizes, p)
