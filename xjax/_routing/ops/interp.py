"""`interp`, without SciPy.

xarray's `Dataset.interp` still sorts the grid and sets the labels. Only its call of SciPy is
replaced: each target is bracketed on the grid, the corners are picked with `isel`, and they are
blended one dim at a time. A spline adds its curve to that blend.
"""

import functools
import inspect
from collections.abc import Callable, Hashable, Mapping, Set
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr
from jax.typing import ArrayLike

from xjax._base.errors import ON_THE_HOST, no_jax_form, suggestion, unsupported
from xjax._base.types import PyTree, T
from xjax._boundary.walk import contains
from xjax._jax.arrays import as_jax_operand, is_jax, to_device
from xjax._jax.tracing import is_tracer
from xjax._kernels import splines
from xjax._kernels.blends import blend, blend_sparing_hits
from xjax._kernels.checks import VALUE, known_to_pass, raise_if_any
from xjax._kernels.floats import float_dtype, widened
from xjax._kernels.framework.dispatch import marked_nonlinear
from xjax._kernels.locate import bracket, nearest
from xjax._routing.duck import from_ducks, on_raw_arrays, with_ducks
from xjax._routing.ops.indexing import Indexer, is_traced, on_host_if_known
from xjax._routing.ops.selection import moved_for_picking
from xjax._routing.ops.spline_options import as_interp1d_options, check_series
from xjax._routing.patch import Function
from xjax._routing.precision import STEPS_TO_INTERPOLATE, STEPS_TO_PICK, check_targets
from xjax._xarray.internals import private
from xjax._xarray.parts import assemble_like, data_of, disassemble, own_data, with_data

Axes = Mapping[Hashable, tuple[xr.Variable, xr.Variable]]

# What SciPy's interp1d takes through xarray. The last three change nothing for these methods.
SCIPY_OPTIONS = frozenset({"fill_value", "bounds_error", "assume_sorted", "copy", "order"})


class _Bracket(NamedTuple):
    """A `Bracket` whose arrays have the dims of the targets."""

    low: xr.Variable
    high: xr.Variable
    weight: xr.Variable
    complement: xr.Variable
    below: xr.Variable
    above: xr.Variable


def unknown_method(operation: str, method: str) -> Exception:
    return unsupported(
        f"{operation}(method={method!r})",
        f"xjax has only the methods linear, nearest, {', '.join(splines.FEWEST_POINTS)}",
        f"Use one of those, as in method='linear'. {ON_THE_HOST}",
    )


def check_options(operation: str, options: Mapping[str, object], known: Set[str]) -> None:
    """Refuse an option that the interpolation would not honour."""
    for name in sorted(options.keys() - known):
        raise no_jax_form(f"{operation}({name}=...)", suggestion(name, sorted(known)))


def ends_of(operation: str, options: Mapping[str, PyTree]) -> tuple[ArrayLike, ArrayLike] | None:
    """The values to give below and above the range, or None to extrapolate."""
    fill = options.get("fill_value")
    if isinstance(fill, str) and fill == "extrapolate":
        if options.get("bounds_error"):
            raise ValueError("Cannot extrapolate and raise at the same time.")
        return None
    is_pair = isinstance(fill, tuple) or (isinstance(fill, list) and operation != "interp")
    ends = tuple(fill or ()) if is_pair else (np.nan if fill is None else fill,) * 2
    if len(ends) != 2 or any(isinstance(end, str) or np.size(end) != 1 for end in ends):
        raise no_jax_form(
            f"{operation}(fill_value={fill!r})",
            "Give a number, a tuple of two numbers, or 'extrapolate'. For an array, use fillna.",
        )
    below, above = (np.reshape(end, ()) if np.ndim(end) else end for end in ends)
    return below, above


def has_extra_float(array: xr.DataArray, /, *args: object, **options: object) -> bool:
    """Whether a DataArray holds bfloat16 or its kin, which xarray does not take for numbers."""
    return is_jax(own_data(array)) and array.dtype.kind == "V"


def _booleans_at(
    dataset: xr.Dataset, targets: Mapping[Hashable, Indexer], method: str
) -> dict[Hashable, xr.Variable]:
    """The boolean variables at traced targets. xarray looks them up only on a dim of one name."""
    picked = {}
    for name, variable in disassemble(dataset).variables.items():
        own = {dim: getattr(x, "variable", x) for dim, x in targets.items() if dim in variable.dims}
        if (
            variable.dtype == bool
            and any(variable.sizes[dim] > 1 for dim in own)
            and any(map(is_traced, own.values()))
        ):
            alone = xr.DataArray(variable, {dim: dataset[dim].variable for dim in own})
            picked[name] = alone.sel(own, method=method).variable
    return picked


def _on_alias(target: Indexer, dim: Hashable, alias: Hashable) -> Indexer:
    if dim not in getattr(target, "dims", ()):
        return target
    if isinstance(target, xr.DataArray):
        return target.drop_vars([dim], errors="ignore").rename({dim: alias})
    return xr.Variable([alias if x == dim else x for x in target.dims], target.data, target.attrs)


@on_raw_arrays
def interp_dataset(
    original: Callable[..., xr.Dataset], dataset: xr.Dataset, /, *args: object, **named: object
) -> xr.Dataset:
    """`Dataset.interp`. Traced targets become traced coords."""
    options = dict(inspect.signature(original).bind(dataset, *args, **named).arguments)
    del options["self"]
    coords, by_keyword = options.pop("coords", None), options.pop("coords_kwargs", None)
    if coords is not None and by_keyword:
        raise ValueError("cannot specify both keyword and positional arguments to .interp")
    targets = dict(coords or by_keyword or {})
    on_device = [dim for dim, each in targets.items() if contains(each, is_jax)]
    targets = {dim: on_host_if_known(each) for dim, each in targets.items()}
    traced = [dim for dim, each in targets.items() if is_traced(each)]
    renamed: dict[Hashable, Hashable] = {}
    for dim in traced:
        target = targets[dim]
        if is_jax(target):
            attrs = dataset[dim].attrs if dim in dataset.coords else None
            target = xr.Variable((dim,)[: target.ndim], target, attrs)
        targets[dim] = target
        if target.dims == (dim,):
            # xarray would build a pandas index on these, so the dim has another name for now.
            renamed[f"__traced_{dim}__"] = dim
    for alias, dim in renamed.items():
        # All the targets along that dim, so that they stay paired.
        targets = {key: _on_alias(target, dim, alias) for key, target in targets.items()}
    # The grid itself stays on the host, as its index does.
    grid = [dim for dim in targets if dim in dataset.coords]
    operation = f"interp({', '.join(f'{dim}=...' for dim in traced)})"
    ready = disassemble(moved_for_picking(operation, dataset.drop_vars(grid), on_device, traced))
    parts = disassemble(dataset)
    indexes = {k: v for k, v in parts.indexes.items() if k in grid or k in ready.indexes}
    dataset = assemble_like(
        dataset, parts._replace(variables={**parts.variables, **ready.variables}, indexes=indexes)
    )

    how = options.get("method_non_numeric", "nearest")
    picked = _booleans_at(dataset, targets, how) if renamed else {}
    rest = dataset.drop_vars(list(picked)) if picked else dataset

    # The targets stay raw: they are only passed on, and end up as coords.
    result = with_ducks(lambda ducks: original(ducks, targets, **options), rest)
    parts = disassemble(result)
    coord_names = {*parts.coord_names, *(name for name in picked if name in dataset.coords)}
    variables = parts.variables | picked
    for name, variable in dataset.variables.items() if picked else ():
        # xarray lists the booleans that it has looked up last, in their own order.
        if variable.dtype == bool and name in variables and targets.keys() & set(variable.dims):
            variables[name] = variables.pop(name)
    parts = parts._replace(variables=variables, coord_names=coord_names)
    variables = {
        name: xr.Variable([renamed.get(dim, dim) for dim in v.dims], v.data, v.attrs)
        if renamed.keys() & set(v.dims)
        else v
        for name, v in parts.variables.items()
    }
    # Beside a boolean variable, xarray 2024.7 keeps the grid's index on targets along another dim.
    # In 2025.1 that is mended.
    stale = {dim for dim in targets if dim in variables and variables[dim].dims != (dim,)}
    indexes = {name: index for name, index in parts.indexes.items() if name not in stale}
    return assemble_like(result, parts._replace(variables=variables, indexes=indexes))


def has_traced_axes(obj: object, axes: Axes, /) -> bool:
    """Whether the grid or the targets of an interpolation are traced."""
    return contains(from_ducks(axes), is_tracer)


def keep_whole(original: Function, obj: T, axes: Axes) -> tuple[T, Axes]:
    """xarray trims the grid to the range of the targets, which needs their values."""
    for dim, (grid, _) in axes.items():
        if isinstance(grid, xr.IndexVariable) and not grid.to_index().is_unique:
            raise pd.errors.InvalidIndexError(
                f"To interpolate, the labels of {dim!r} must be unique."
            )
    return obj, axes


def _bracket(
    dim: Hashable, grid: xr.Variable, targets: xr.Variable, method: str, side: str, alone: bool
) -> _Bracket:
    if grid.dtype.kind in "mMO":
        [grid], [targets] = private("missing:_floatize_x")([grid], [targets])
    points, wanted = (x.data if is_jax(x.data) else np.asarray(x.data) for x in (grid, targets))
    if not points.size:
        raise ValueError(f"There are no labels of {dim!r} to interpolate between.")
    if is_jax(wanted) and not is_jax(points):
        steps = STEPS_TO_PICK if method == "nearest" else STEPS_TO_INTERPOLATE
        check_targets(f"interp({dim}=...) at traced targets", dim, points, wanted, steps)
    found = bracket(points, wanted, side)
    if method == "nearest" and alone and not is_jax(points):
        # Along one dim SciPy goes by midpoints, which round otherwise than the weights do.
        takes_high = nearest(points, wanted) > found.low
        xp = jnp if is_jax(wanted) else np
        found = found._replace(weight=xp.where(xp.isnan(found.weight), np.nan, takes_high))
    return _Bracket(*(xr.Variable(targets.dims, each) for each in found))


def _blend(
    low: xr.Variable, high: xr.Variable, found: _Bracket, *, spares_hits: bool = False
) -> xr.Variable:
    weights = (each.astype(low.real.dtype) for each in (found.weight, found.complement))
    return xr.apply_ufunc(blend_sparing_hits if spares_hits else blend, low, high, *weights)


@known_to_pass()
def _at(variable: xr.Variable, positions: Mapping[Hashable, xr.Variable]) -> xr.Variable:
    return variable.isel(positions)


def _on_spline(
    variable: xr.Variable, dim: Hashable, grid: xr.Variable, found: _Bracket, method: str
) -> xr.Variable:
    """`variable` at the targets of one dim."""
    if grid.dtype.kind in "mMO":
        [grid], _ = private("missing:_floatize_x")([grid], [grid])
    points = grid.data if is_jax(grid.data) else np.asarray(grid.data, float)
    # Only the ratios of the widths matter, and nanoseconds would overflow in their products.
    widths = (points[1:] - points[:-1]) / (points[-1] - points[0]) * len(points)
    rows = variable.transpose(..., dim)
    tilts = splines.tilts_on_a_grid(method, rows.data, widths)
    start, end = (_at(xr.Variable(rows.dims, each), {dim: found.low}) for each in tilts)
    weights = (each.astype(rows.real.dtype) for each in (found.weight, found.complement))
    curve = xr.apply_ufunc(functools.partial(splines.bend, method), start, end, *weights)
    return _blend(_at(variable, {dim: found.low}), _at(variable, {dim: found.high}), found) + curve


def _check_inside(dim: Hashable, outside: xr.Variable, targets: xr.Variable) -> None:
    is_shown = is_jax(targets.data) and targets.dims == outside.dims
    which = f"The target {VALUE}" if is_shown else "A target"
    error = ValueError(f"{which} is outside the interpolation range of {dim!r}.")
    raise_if_any(as_jax_operand(outside.data), error, targets.data if is_shown else None)


def _interp_together(
    variable: xr.Variable, axes: Axes, method: str, options: dict[str, object]
) -> xr.Variable:
    """Interpolate along dims whose targets pair up, by SciPy's rules for one dim or several."""
    alone = len(axes) == 1
    check_options("interp", options, SCIPY_OPTIONS if alone else {"fill_value", "bounds_error"})
    ends = (
        None if not alone and options.get("fill_value", 0) is None else ends_of("interp", options)
    )
    extrapolate = ends is None
    # With one series SciPy calls np.interp, where a NaN neighbour spares an exact hit.
    spares_hits = alone and variable.ndim == 1 and not extrapolate
    side = "left" if alone and not spares_hits else "right"
    brackets = {dim: _bracket(dim, *axis, method, side, alone) for dim, axis in axes.items()}

    def corners(chosen: dict[Hashable, xr.Variable]) -> xr.Variable:
        if len(chosen) == len(brackets):
            return _at(variable, chosen)
        dim = list(brackets)[len(chosen)]
        low, high, weight, *_ = brackets[dim]
        if method == "nearest":
            return corners({**chosen, dim: low.where(weight <= 0.5, high)}).where(weight.notnull())
        at_low, at_high = corners({**chosen, dim: low}), corners({**chosen, dim: high})
        return _blend(at_low, at_high, brackets[dim], spares_hits=spares_hits)

    if method in splines.FEWEST_POINTS:
        has_too_few = min(variable.sizes[dim] for dim in axes) < splines.FEWEST_POINTS[method]
        check_series(method, variable.data, has_too_few, ~jnp.isfinite(variable.data).all())
        # The targets of one dim may lie along a dim that is named after another of the grid's.
        aliases: dict[Hashable, Hashable] = {dim: f"__grid_{dim}__" for dim in axes}
        result = xr.Variable([aliases.get(dim, dim) for dim in variable.dims], variable.data)
        for dim in reversed(brackets):  # SciPy's order, which matters unless the method is linear
            result = _on_spline(result, aliases[dim], axes[dim][0], brackets[dim], method)
        if method in splines.GLOBAL:  # in SciPy one NaN spoils all the series
            result = result.where(variable.notnull().all())
        result = with_data(result, marked_nonlinear(result.data))
    else:
        result = corners({})
    for dim, found in {} if extrapolate else brackets.items():
        for outside, value in zip((found.below, found.above), ends or (), strict=True):
            if options.get("bounds_error"):
                _check_inside(dim, outside, axes[dim][1])
            if is_jax(outside.data) or outside.any():
                result = result.where(~outside, np.nan if options.get("bounds_error") else value)
    order = (new for dim in variable.dims for new in (axes[dim][1].dims if dim in axes else [dim]))
    return result.transpose(*dict.fromkeys(order))


@on_raw_arrays
def interp(
    original: Function, variable: xr.Variable, axes: Axes, /, method: str, **options: object
) -> xr.Variable:
    """Interpolate one variable."""
    if not axes:
        return variable.copy(deep=False)
    is_spline = method in splines.FEWEST_POINTS
    if not is_spline and method not in ("linear", "nearest"):
        raise unknown_method("interp", method)
    options = as_interp1d_options(method, options)
    data = to_device(data_of(variable))
    result = xr.Variable(variable.dims, widened(data))
    for together in [axes] if is_spline else private("missing:decompose_interp")(axes):
        result = _interp_together(result, together, method, options)
    return xr.Variable(result.dims, result.data.astype(float_dtype(data)), variable.attrs)
