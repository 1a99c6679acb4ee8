"""Running NumPy code on labelled host arrays from inside a transform."""

from collections.abc import Callable
from typing import NoReturn

import jax
import numpy as np
import xarray as xr

from xjax._arrays import canonical, checked_for_jax, is_tracer, seen_as, to_device
from xjax._dynamic.calls import Outputs, supply_outputs
from xjax._dynamic.shipping import receive, ship
from xjax._errors import UnsupportedError, XjaxError
from xjax._pytree.moving import to_numpy
from xjax._pytree.split_objects import rebuild_objects
from xjax._transforms.matching import Template
from xjax._types import PyTree, T

_ROLES = "The callback's result", "like"


def _for_numpy(leaf: object) -> object:
    if not isinstance(leaf, jax.Array | np.ndarray) or seen_as(leaf.dtype) == leaf.dtype:
        return leaf
    return np.asarray(leaf, seen_as(leaf.dtype))


def callback(f: Callable[..., object], *args: PyTree, like: T) -> T:
    """Call `f` on NumPy-backed copies of `args`, also under jit and vmap.

    Args:
        f: The function. As with `jax.pure_callback` it must have no side effects, and under vmap it
            is called once for each slice. It has no gradient.
        *args: Its arguments. It gets bfloat16 as float32.
        like: Something with the structure, labels, shapes and dtypes of the result; its values
            are ignored. What `f` returns is matched to it by name.

    Returns:
        The result of `f`, on JAX and labelled as `like` is.

    Examples:
        >>> field = xr.DataArray([3.0, 1.0, 2.0], dims="x")
        >>> jax.jit(lambda a: callback(np.sort, a, like=a))(field).data
        Array([1., 2., 3.], dtype=float32)
    """
    template = Template(like, *_ROLES)
    shapes = {
        key: jax.ShapeDtypeStruct(np.shape(x), canonical(getattr(x, "dtype", type(x))))
        for key, x in template.arrays.items()
    }
    # The traced coords of `like` are labels: they are not asked of `f`.
    coords = {key: template.arrays[key] for key in template.coord_keys}
    shapes = {key: shape for key, shape in shapes.items() if key not in coords}
    # The host function outlives the trace, so it must hold no tracers and no dynamic labels.
    labels = Outputs()
    leaves, treedef = jax.tree.flatten(labels.split(args))
    blank, shipped = labels.split(template.without_values()), ship(labels.nodes)
    traced = {i: leaf for i, leaf in enumerate(leaves) if is_tracer(leaf)}
    fixed = [None if i in traced else leaf for i, leaf in enumerate(leaves)]
    dims = like.dims if isinstance(like, xr.DataArray) else None

    def on_host(arrays: dict[int, jax.Array], shipped: jax.Array | None) -> dict[str, np.ndarray]:
        supply = supply_outputs(receive(shipped))
        filled = [_for_numpy(arrays.get(i, leaf)) for i, leaf in enumerate(fixed)]
        result = f(*to_numpy(rebuild_objects(jax.tree.unflatten(treedef, filled), supply)))
        if dims is not None and isinstance(result, np.ndarray | np.generic | float):
            result = xr.DataArray(result, dims=dims)
        found = Template(rebuild_objects(blank, supply), *_ROLES).match(result, {})
        for key, shape in shapes.items():
            if np.shape(found[key]) != shape.shape:
                raise XjaxError(
                    f"The callback's result{key} has shape {np.shape(found[key])}, not "
                    f"{shape.shape}."
                )
        return {
            key: (
                checked_for_jax(found[key]) if shape.dtype.kind in "iu" else np.asarray(found[key])
            ).astype(shape.dtype)
            for key, shape in shapes.items()
        }

    @jax.custom_jvp
    def call(arrays: dict[int, jax.Array], shipped: jax.Array | None) -> dict[str, jax.Array]:
        return jax.pure_callback(on_host, shapes, arrays, shipped, vmap_method="sequential")

    @call.defjvp
    def refuse_gradient(primals: object, tangents: object) -> NoReturn:
        raise UnsupportedError(
            f"xjax.callback({getattr(f, '__name__', 'f')}) cannot run under grad: JAX cannot "
            "differentiate NumPy code.\nPass jax.lax.stop_gradient(obj) if no gradient should "
            "flow, write the function with xarray's methods or jax.numpy, or give it a "
            "derivative with jax.custom_vjp."
        )

    is_traced = traced or shipped is not None
    arrays = call(traced, shipped) if is_traced else jax.tree.map(to_device, on_host({}, None))
    return template.build(arrays | coords)
