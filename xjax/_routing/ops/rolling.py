"""`rolling`, `cumulative` and `rolling_exp`."""

import copy
import functools
import math
from collections.abc import Callable, Hashable, Mapping

import jax
import jax.numpy as jnp
import xarray as xr
from jax.typing import ArrayLike

from xjax._base.types import DataWithCoords
from xjax._boundary.walk import contains, on_any_axes
from xjax._jax.arrays import is_jax, numpy_dtype_for
from xjax._jax.tracing import is_tracer
from xjax._kernels import rolling
from xjax._kernels.exponential import moving_exp
from xjax._kernels.framework.modes import numpy_rules
from xjax._routing.eager import as_one_program
from xjax._routing.numpy_api import operand
from xjax._routing.ops.statistics import showing_nan
from xjax._routing.patch import Function
from xjax._xarray.helpers import Rolling
from xjax._xarray.parts import disassemble, own_data

_PASSED_BY_XARRAY = frozenset(
    {"array_agg_func", "bottleneck_move_func", "numbagg_move_func", "rolling_agg_func"}
    | {"keep_attrs", "fillna", "sliding_window_view_kwargs"}
)


def rolls_jax(roller: Rolling, /, *args: object, **options: object) -> bool:
    """Whether a rolling object holds JAX data."""
    return is_jax(own_data(roller.obj))


def _windows(roller: Rolling) -> dict[int, rolling.Window]:
    windows = map(rolling.Window, map(int, roller.window), map(bool, roller.center))
    return dict(zip(roller.obj.get_axis_num(roller.dim), windows, strict=True))


def _like(array: xr.DataArray, data: jax.Array, keep_attrs: bool) -> xr.DataArray:
    result = array.copy(deep=False, data=data)
    result.attrs, result.encoding = result.attrs if keep_attrs else {}, {}
    return result


def reduce_by_function(
    original: Callable[..., xr.DataArray], roller: Rolling, /, *args: object, **options: object
) -> xr.DataArray:
    """`rolling.reduce`. xarray itself puts NaN where a window has too few values."""
    result = original(roller, *args, **options)
    if not is_jax(own_data(result)):
        return result
    return result.copy(deep=False, data=showing_nan(result.variable, roller.obj.variable).data)


@numpy_rules()
def reduce(
    original: Callable[..., xr.DataArray], roller: Rolling, /, **options: object
) -> xr.DataArray:
    """The named reductions of `rolling`."""
    # xarray passes its `_mean` apart from the others. What has no known name is left to xarray.
    function = options["array_agg_func"] or options["rolling_agg_func"]
    name = getattr(function, "__name__", "").lstrip("_")
    # xarray ignores skipna=False for the others, having filled the NaNs already.
    keeps_nan = options.get("skipna") is False and name in ("std", "var")
    known = _PASSED_BY_XARRAY | ({"skipna", "ddof"} if name in ("std", "var") else {"skipna"})
    has_kernel = name in rolling.REDUCTIONS and options.keys() <= known
    if not has_kernel or keeps_nan or not roller.obj.size:
        options |= {"bottleneck_move_func": None, "numbagg_move_func": None}
        dtype, gives_positions = roller.obj.dtype, name.startswith("arg")
        if dtype == numpy_dtype_for(dtype) and not (dtype.kind == "b" and gives_positions):
            return original(roller, **options)
        # xarray finds no infinity to pad bfloat16 with, and older versions none for booleans.
        twin = copy.copy(roller)
        twin.obj = roller.obj.astype("float32")
        result = original(twin, **options)
        return result if gives_positions else result.astype(dtype)
    data = rolling.moving(
        name,
        roller.obj.data,
        _windows(roller),
        min_periods=int(roller.min_periods),
        ddof=float(options.get("ddof", 0)),  # type: ignore[arg-type]
    )
    return _like(roller.obj, data, bool(options["keep_attrs"]))


@numpy_rules()
def counts(original: Function, roller: Rolling, keep_attrs: bool) -> xr.DataArray:
    """The number of valid cells in each window."""
    data = rolling.moving_count(roller.obj.data, _windows(roller))
    return _like(roller.obj, data, keep_attrs)


@on_any_axes
@as_one_program
@numpy_rules()
def _moving_exp(
    name: str, dim: Hashable, alpha: ArrayLike, keep_attrs: bool, *objects: DataWithCoords
) -> DataWithCoords:
    variables = (each for _, each in disassemble(objects[0]).data_vars())
    axis = next((x.dims.index(dim) for x in variables if dim in x.dims), 0)

    def compute(*arrays: object) -> jax.Array:
        # xarray has moved the dim to the end. Once it is moved back, XLA drops both moves.
        series = jnp.broadcast_arrays(*map(operand, arrays))
        home = min(axis, series[0].ndim - 1)
        moved = (jnp.moveaxis(each, -1, home) for each in series)
        with jax.named_scope(f"rolling_exp.{name}"):
            return jnp.moveaxis(moving_exp(name, *moved, alpha=alpha, axis=home), home, -1)

    return xr.apply_ufunc(
        compute,
        *objects,
        input_core_dims=[[dim]] * len(objects),
        output_core_dims=[[dim]],
        keep_attrs=keep_attrs,
        on_missing_core_dim="copy",
    ).transpose(*objects[0].dims)


class ExponentialWindow:
    """What `rolling_exp` returns for JAX data. xarray's own class needs numbagg."""

    def __init__(self, obj: DataWithCoords, dim: Hashable, alpha: ArrayLike) -> None:
        self.obj, self.dim, self.alpha = obj, dim, alpha

    def _apply(
        self, name: str, *others: DataWithCoords, keep_attrs: bool | None = True
    ) -> DataWithCoords:
        if keep_attrs is None:
            keep_attrs = xr.get_options()["keep_attrs"] is not False
        return _moving_exp(name, self.dim, self.alpha, keep_attrs, self.obj, *others)

    def mean(self, keep_attrs: bool | None = None) -> DataWithCoords:
        """The exponentially weighted moving mean."""
        return self._apply("mean", keep_attrs=keep_attrs)

    def sum(self, keep_attrs: bool | None = None) -> DataWithCoords:
        """The exponentially weighted moving sum."""
        return self._apply("sum", keep_attrs=keep_attrs)

    std = functools.partialmethod(_apply, "std")
    var = functools.partialmethod(_apply, "var")

    def cov(self, other: DataWithCoords) -> DataWithCoords:
        """The exponentially weighted moving covariance with `other`."""
        return self._apply("cov", other)

    def corr(self, other: DataWithCoords) -> DataWithCoords:
        """The exponentially weighted moving correlation with `other`."""
        return self._apply("corr", other)


_ALPHAS: dict[str, Callable[..., ArrayLike]] = {
    "com": lambda com: 1 / (com + 1),
    "span": lambda span: 2 / (span + 1),
    "halflife": lambda halflife: 1 - math.e ** (math.log(0.5) / halflife),
    "alpha": lambda alpha: alpha,
}


def rolling_exp(
    original: Function,
    obj: DataWithCoords,
    /,
    window: Mapping[Hashable, float] | None = None,
    window_type: str = "span",
    **windows: float,
) -> ExponentialWindow:
    """`rolling_exp`. The window may be traced, so it can be learned."""
    windows.pop("keep_attrs", None)  # xarray takes it only to warn that it has no effect
    if window is not None and windows:
        raise ValueError("cannot specify both keyword and positional arguments to .rolling_exp")
    dim, size = next(iter((window or windows).items()))
    if window_type not in _ALPHAS:
        raise ValueError(f"window_type must be one of {list(_ALPHAS)}, not {window_type!r}.")
    if not contains(size, is_tracer):
        in_range = {
            "com": size >= 0,
            "span": size >= 1,
            "halflife": size > 0,
            "alpha": 0 < size <= 1,
        }
        if not in_range[window_type]:
            raise ValueError(
                f"{window_type} must satisfy: com >= 0, span >= 1, halflife > 0, 0 < alpha <= 1"
            )
    return ExponentialWindow(obj, dim, _ALPHAS[window_type](size))
