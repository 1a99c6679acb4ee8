"""`interp` and `interpolate_na`, without SciPy."""

import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr

from xjax._arrays import is_jax, is_tracer, to_device
from xjax._errors import ON_THE_HOST, unsupported
from xjax._kernels.fill import fill_gaps
from xjax._kernels.floats import float_dtype, widened
from xjax._kernels.locate import Bracket, bracket
from xjax._pytree.parts import assemble, disassemble
from xjax._pytree.tokens import OPEN_LEDGERS, refuse_tokens
from xjax._routing.duck import holds, on_raw_arrays, take_back, with_ducks
from xjax._routing.intercept import any_operand, private
from xjax._routing.keys import is_traced, settled
from xjax._routing.selection import ready_for

Function = Callable[..., Any]
Axes = Mapping[Hashable, tuple[xr.Variable, xr.Variable]]


def _unknown_method(operation: str, method: str) -> Exception:
    return unsupported(
        f"{operation}(method={method!r})",
        "xjax has only the methods 'linear' and 'nearest'",
        f"Use method='linear'. {ON_THE_HOST}",
    )


def jax_or_dynamic(args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Whether a call may involve JAX data or dynamic labels."""
    return bool(OPEN_LEDGERS) or any_operand(args, options)


def interp_dataset(
    original: Function, dataset: xr.Dataset, coords: Any = None, *args: Any, **options: Any
) -> Any:
    """`Dataset.interp`. Traced targets become traced coords."""
    named = {dim: options.pop(dim) for dim in list(options) if dim in dataset.dims}
    targets = {**(coords or {}), **named}
    for variable in dataset.variables.values():
        if not targets.keys().isdisjoint(variable.dims):
            refuse_tokens(variable)
    on_device = [dim for dim, each in targets.items() if holds(each, is_jax)]
    targets = {dim: settled(each) for dim, each in targets.items()}
    traced = [dim for dim, each in targets.items() if is_traced(each)]
    renamed: dict[Hashable, Hashable] = {}
    for dim in traced:
        target = targets[dim]
        if is_jax(target):
            attrs = dataset[dim].attrs if dim in dataset.coords else None
            target = xr.Variable((dim,)[: target.ndim], target, attrs)
        if target.dims == (dim,):
            # xarray would build a pandas index on these, so the dim has another name for now.
            renamed[alias := f"__traced_{dim}__"] = dim
            target = (
                target.drop_vars(dim, errors="ignore").rename({dim: alias})
                if isinstance(target, xr.DataArray)
                else xr.Variable(alias, target.data, target.attrs)
            )
        targets[dim] = target
    # The grid itself stays on the host, as its index does.
    grid = [dim for dim in targets if dim in dataset.coords]
    operation = f"interp({', '.join(f'{dim}=...' for dim in traced)})"
    ready = disassemble(ready_for(operation, dataset.drop_vars(grid), on_device, traced))
    parts = disassemble(dataset)
    indexes = {k: v for k, v in parts.indexes.items() if k in grid or k in ready.indexes}
    dataset = assemble(
        parts._replace(variables={**parts.variables, **ready.variables}, indexes=indexes)
    )

    # The targets stay raw: they are only passed on, and end up as coords.
    result = with_ducks(lambda lent: original(lent, targets, *args, **options), dataset)
    parts = disassemble(result)
    variables = {
        name: xr.Variable([renamed.get(dim, dim) for dim in v.dims], v.data, v.attrs)
        if renamed.keys() & set(v.dims)
        else v
        for name, v in parts.variables.items()
    }
    return assemble(parts._replace(variables=variables))


def traced_axes(args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Whether the grid or the targets of an interpolation are traced."""
    return holds(take_back(args[1]), is_tracer)


def keep_whole(original: Function, obj: Any, axes: Axes) -> tuple[Any, Axes]:
    """xarray trims the grid to the range of the targets, which needs their values."""
    return obj, axes


def _bracket(grid: xr.Variable, targets: xr.Variable, side: str) -> Bracket:
    if grid.dtype.kind in "mMO":
        [grid], [targets] = private("missing:_floatize_x")([grid], [targets])
    points, wanted = (x.data if is_jax(x.data) else np.asarray(x.data) for x in (grid, targets))
    found = bracket(points, wanted, side)
    return Bracket(*(xr.Variable(targets.dims, each) for each in found))


def _blend(low: xr.Variable, high: xr.Variable, weight: xr.Variable) -> xr.Variable:
    if not is_jax(weight.data) and weight.notnull().all():
        return low + (high - low) * weight.astype(low.real.dtype)
    # A NaN cell must send no gradient to the positions, which other cells share.
    step = high - low
    blended = low + step.fillna(0) * weight.fillna(0).astype(low.real.dtype)
    return blended.where(step.notnull() & weight.notnull())


def _interp_together(
    variable: xr.Variable, axes: Axes, method: str, options: dict[str, Any]
) -> Any:
    """Interpolate along dims whose targets pair up, by SciPy's rules for one dim or several."""
    alone = len(axes) == 1
    fill = options.get("fill_value", np.nan)
    extrapolate = fill == "extrapolate" if isinstance(fill, str) else fill is None and not alone
    # With one series SciPy calls np.interp, where a NaN neighbour spares an exact hit.
    spares_hits = alone and variable.ndim == 1 and not extrapolate
    side = "left" if alone and not spares_hits else "right"
    brackets = {dim: _bracket(*axis, side) for dim, axis in axes.items()}

    def corners(chosen: dict[Hashable, xr.Variable]) -> xr.Variable:
        if len(chosen) == len(brackets):
            return variable.isel(chosen)
        dim = list(brackets)[len(chosen)]
        low, high, weight, _, _ = brackets[dim]
        if method == "nearest":
            return corners({**chosen, dim: low.where(weight <= 0.5, high)}).where(weight.notnull())
        at_low, at_high = corners({**chosen, dim: low}), corners({**chosen, dim: high})
        blended = _blend(at_low, at_high, weight)
        if spares_hits:
            blended = blended.fillna(at_low.where(weight == 0)).fillna(at_high.where(weight == 1))
        return blended

    result = corners({})
    ends = fill if isinstance(fill, tuple) else (np.nan if fill is None else fill,) * 2
    for dim, found in {} if extrapolate else brackets.items():
        for outside, value in zip((found.below, found.above), ends, strict=True):
            if is_jax(outside.data):
                result = result.where(~outside, np.nan if options.get("bounds_error") else value)
            elif outside.any():
                if options.get("bounds_error"):
                    raise ValueError(f"A target is outside the interpolation range of {dim!r}.")
                result = result.where(~outside, value)
    order = (new for dim in variable.dims for new in (axes[dim][1].dims if dim in axes else [dim]))
    return result.transpose(*dict.fromkeys(order))


@on_raw_arrays
def interp(
    original: Function, variable: xr.Variable, axes: Axes, method: str, **options: Any
) -> Any:
    """Interpolate one variable."""
    if not axes:
        return variable.copy(deep=False)
    if method not in ("linear", "nearest"):
        raise _unknown_method("interp", method)
    data = to_device(variable._data)
    result = xr.Variable(variable.dims, widened(data))
    for together in private("missing:decompose_interp")(axes):
        result = _interp_together(result, together, method, options)
    return xr.Variable(result.dims, result.data.astype(float_dtype(data)), variable.attrs)


def interpolate_na(
    original: Function,
    array: xr.DataArray,
    dim: Hashable = None,
    use_coordinate: Any = True,
    method: str = "linear",
    limit: int | None = None,
    max_gap: Any = None,
    keep_attrs: bool | None = None,
    **options: Any,
) -> xr.DataArray:
    """`DataArray.interpolate_na`."""
    if dim is None:
        raise NotImplementedError("dim is a required argument")
    if method not in ("linear", "slinear", "nearest", "zero") or options.get("period") is not None:
        raise _unknown_method("interpolate_na", method if "period" not in options else "periodic")
    if max_gap is not None:
        if dim not in array.coords:
            raise NotImplementedError("max_gap not implemented for unlabeled coordinates yet.")
        if use_coordinate and isinstance(array.indexes.get(dim), pd.DatetimeIndex | xr.CFTimeIndex):
            max_gap = private("duck_array_ops:timedelta_to_numeric")(max_gap)
        max_gap = float(max_gap)
    kernel = functools.partial(
        fill_gaps,
        x=private("missing:get_clean_interp_index")(array, dim, use_coordinate=use_coordinate),
        method="linear" if method == "slinear" else method,
        fill_value=options.get("fill_value"),
        limit=limit,
        max_gap=max_gap,
    )
    return xr.apply_ufunc(
        lambda values: kernel(jnp.asarray(values)),
        array,
        input_core_dims=[[dim]],
        output_core_dims=[[dim]],
        keep_attrs=xr.get_options()["keep_attrs"] is not False
        if keep_attrs is None
        else keep_attrs,
    ).transpose(*array.dims)
