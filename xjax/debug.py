"""Finding out where a computation goes wrong, by name."""

import dataclasses
from collections.abc import Hashable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from xjax._base.errors import XjaxError, suggestion, users_line
from xjax._base.types import PyTree, T, Values
from xjax._boundary.match import in_order_of
from xjax._boundary.objects import is_xarray, take_objects
from xjax._boundary.variables import map_variables
from xjax._dynamic.shipping import CallbackPayload
from xjax._finite import Context, FiniteCheck, Subject
from xjax._jax.arrays import as_jax_operand, is_numeric
from xjax._jax.enclosing import current_loops, enclosing
from xjax._jax.tracing import is_tracer
from xjax._kernels.checks import unchecked
from xjax._kernels.framework.alarms import on_the_way_back
from xjax._xarray.parts import DATA, Parts, assemble, disassemble, with_data

__all__ = ["check_finite", "unchecked"]

Mask = xr.DataArray | bool


def _can_be_nan(value: object) -> bool:
    dtype = np.dtype(type(value)) if isinstance(value, float | complex) else None
    dtype = getattr(value, "dtype", dtype)
    return is_numeric(dtype) and jnp.issubdtype(dtype, jnp.inexact)  # type: ignore[arg-type]


def _values(data: PyTree) -> Values:
    return data if isinstance(data := as_jax_operand(data), jax.Array) else np.asarray(data)


def _coords_of(parts: Parts) -> xr.Dataset:
    coords = dict(parts.coords())
    return assemble(Parts(xr.Dataset, None, None, coords, set(coords), parts.indexes))  # type: ignore[return-value]


def _allowed(mask: Mask, variable: xr.Variable, coords: xr.Dataset) -> Values | None:
    """The cells of a variable that a mask covers, as an array that broadcasts against its own."""
    if isinstance(mask, bool):
        return np.asarray(mask) if mask else None
    if not isinstance(mask, xr.DataArray) or mask.dtype != bool:
        raise TypeError("allow takes a DataArray of booleans, such as obj.isnull(), or True.")
    if not set(mask.dims) <= set(variable.dims):
        return None
    if wrong := {dim: size for dim, size in mask.sizes.items() if size != variable.sizes[dim]}:
        raise XjaxError(
            f"allow has the sizes {wrong}, but the data has {dict(variable.sizes)}.\n"
            "Make the mask on the data's own grid, or drop a dim of one cell with .squeeze()."
        )
    mask = in_order_of(coords, mask)
    xr.align(coords, mask, join="exact", copy=False)
    sizes = {dim: size if dim in mask.dims else 1 for dim, size in variable.sizes.items()}
    return _values(mask.variable.set_dims(sizes).data)


def check_finite(tree: T, *, allow: Mask | Mapping[Hashable, Mask] = False) -> T:
    """Raise at the first NaN or infinity in a tree or in its gradient, also under transforms.

    The error gives the variable, the labels of the cell, the count, and the step of `xjax.scan` or
    the slice of `xjax.vmap`. From a compiled program it arrives inside one of JAX's own errors.

    Args:
        tree: Any pytree. Its float data is checked, and not its coords.
        allow: The cells that may be gaps, such as land: a DataArray of booleans, for the variables
            that have its dims. A dict or a Dataset gives one for each name, or True for all cells.

    Returns:
        `tree`. Go on with this result, since the gradient is checked as it flows back through it.

    Examples:
        >>> sst = xr.DataArray([np.nan, 4.0, np.inf], {"lat": [-80, 0, 60]}, name="sst")
        >>> try:
        ...     check_finite(sst, allow=sst.lat < -70)
        ... except FloatingPointError as error:
        ...     print(str(error).splitlines()[0])
        The value of 'sst' is infinite at lat=60.
    """
    items, skeleton = take_objects(tree)
    subjects, arrays, allowed, coords = list[Subject](), {}, [], {}
    names: dict[Hashable, None] = {}
    # The number of each array, by that of its item and its name there.
    numbers: dict[tuple[int, Hashable], int] = {}

    def add(name: Hashable, subject: Subject, data: PyTree, mask: Values | None) -> None:
        numbers[subject.owner, name] = len(subjects)
        arrays[len(subjects)] = _values(data)
        subjects.append(subject)
        allowed.append(mask)

    for i, (path, item) in enumerate(zip(skeleton.paths, items, strict=True)):
        if not is_xarray(item):
            if _can_be_nan(item):
                add(None, Subject(f"tree{path}", None, i), item, None)
            continue
        parts = disassemble(item)
        coords[i] = _coords_of(parts)
        for name, variable in parts.data_vars():
            names[own := parts.name if name is DATA else name] = None
            if _can_be_nan(variable):
                mask = allow.get(own, False) if isinstance(allow, Mapping) else allow
                title = parts.title(name) + (f" in tree{path}" if path else "")
                subject = Subject(title, variable.dims, i)
                add(name, subject, variable.data, _allowed(mask, variable, coords[i]))
    for name in allow if isinstance(allow, Mapping) else ():
        if name not in names:
            raise XjaxError(f"allow has {name!r}, but no variable does. {suggestion(name, names)}")
    if not arrays:
        return tree

    is_exported = enclosing.get().is_exporting
    places = [each for each in current_loops() if each.kind != "branch" and not is_exported]
    context = Context(
        allowed,
        {i: CallbackPayload.of(each) for i, each in coords.items() if not is_exported},
        [(place.position(), CallbackPayload.of(place.labels)) for place in places],
    )
    leaves, treedef = jax.tree.flatten(context)
    leaves = [jax.lax.stop_gradient(x) if is_tracer(x) else x for x in leaves]
    described = [(place.kind, place.dim, place.size) for place in places]
    check = FiniteCheck(subjects, described, treedef, users_line(), is_exported)
    traced = {i: x for i, x in check(arrays, leaves).items() if is_tracer(x)}
    if not traced:
        return tree
    marked = on_the_way_back(dataclasses.replace(check, is_gradient=True), traced, leaves)  # type: ignore[arg-type]
    results = dict(zip(traced, marked, strict=True))

    def rebuilt(i: int, item: PyTree) -> PyTree:
        def change(parts: Parts, name: Hashable) -> xr.Variable | None:
            data = results.get(numbers.get((i, name), -1))
            return None if data is None else with_data(parts.variables[name], data)

        if is_xarray(item):
            return map_variables(item, change)
        return results.get(numbers.get((i, None), -1), item)

    return skeleton.rebuild(map(rebuilt, range(len(items)), items))
