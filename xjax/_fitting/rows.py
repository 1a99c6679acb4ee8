"""The rows that make `curvefit` run on JAX: one round the method, and one in place of its loop."""

import contextvars
import inspect
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from xjax._base import hook
from xjax._base.context import setting
from xjax._base.errors import unsupported
from xjax._base.types import PyTree, Values
from xjax._boundary.walk import contains, replace
from xjax._fitting.kernel import CurveFit, Outcome
from xjax._fitting.marquardt import Tolerances
from xjax._fitting.model import traced_model
from xjax._jax.arrays import as_jax_operand, is_jax, to_device, to_host
from xjax._jax.tracing import is_tracer
from xjax._kernels.checks import VALUE, raise_if_any
from xjax._kernels.framework.dispatch import needs_one_program, run
from xjax._kernels.framework.gradients import with_nan_gradient
from xjax._kernels.two_floats import TwoFloats
from xjax._routing.duck import on_raw_arrays
from xjax._routing.patch import Replace, Row, Substitute

_OPTIONS = "sigma", "absolute_sigma", "max_nfev", *Tolerances._fields
# A scalar coord that tells a traced array from any index, with no look at its values.
_TRACED = "<traced>"
_ERRORS = {
    Outcome.NOT_FINITE: ValueError("array must not contain infs or NaNs"),
    Outcome.OUT_OF_BOUNDS: ValueError(
        "The first guess must be within the bounds, and each lower bound less than its upper one."
    ),
    Outcome.TOO_FEW_POINTS: TypeError(
        "A series has fewer points than the function has parameters.\nLeave such series out, as "
        "with obj.where(obj.count(dim) >= 3)."
    ),
    Outcome.NEEDS_ALL_POINTS: unsupported(
        "curvefit of a series with gaps",
        "the function, or a 2-D sigma, needs all the points at once",
        "Let the function close over what it takes from them, such as t.mean(), or fill the gaps.",
    ),
    Outcome.NOT_CONVERGED: RuntimeError(
        f"Optimal parameters not found: the fit of series number {VALUE} has not converged.\nGive "
        'a better p0 or bounds, or a larger kwargs={"maxfev": ...}. With errors="ignore", such '
        "series are NaN."
    ),
}


class _Call(NamedTuple):
    """What xarray's loop over the series would know of the call."""

    function: Callable[..., jax.Array]
    coord_count: int
    skips_gaps: bool
    has_bounds: bool
    raises: bool
    # The error from tracing the function, if there was one.
    failures: list[Exception]


_call = contextvars.ContextVar[_Call]("curvefit")


def _listed(names: PyTree) -> list[PyTree]:
    is_one = isinstance(names, str | xr.DataArray) or not isinstance(names, Iterable)
    return [names] if is_one else list(names)


def curvefit(
    original: Callable[..., xr.Dataset], dataset: xr.Dataset, /, *args: object, **options: object
) -> xr.Dataset:
    """`Dataset.curvefit`. Without jit, a function that cannot be traced is left to SciPy."""
    bound = inspect.signature(original).bind(dataset, *args, **options)
    bound.apply_defaults()
    given = bound.arguments
    if others := sorted(set(given["kwargs"] or ()) - set(_OPTIONS)):
        fix = f"It takes {', '.join(_OPTIONS)}. For the others, fit xjax.to_numpy(obj)."
        raise unsupported("curvefit", f"it does not take SciPy's option {others[0]!r}", fix)
    if not all(isinstance(size, int) for size in dataset.sizes.values()):
        raise needs_one_program()
    coords = [dataset[x] if isinstance(x, str) else x for x in _listed(given["coords"])]
    dims = _listed(given["reduce_dims"] or ())
    dims += [x.name for x in coords if contains(x.variable, is_tracer) and x.dims == (x.name,)]
    given["reduce_dims"] = dims
    given["coords"] = [
        x.assign_coords({_TRACED: 0}) if contains(x.variable, is_tracer) else x for x in coords
    ]
    # xarray calls NumPy on the bounds.
    pairs = (given["bounds"] or {}).items()
    given["bounds"] = {k: [xr.DataArray(x) if is_jax(x) else x for x in pair] for k, pair in pairs}

    raises = given["errors"] == "raise"
    call = _Call(given["func"], len(coords), bool(given["skipna"]), bool(pairs), raises, [])
    try:
        with setting(_call, call):
            return original(*bound.args, **bound.kwargs).drop_vars(_TRACED, errors="ignore")
    except Exception as error:
        if error not in call.failures or hook.active.is_inside() or contains(bound.args, is_tracer):
            raise
    fitted = original(*replace(bound.args, is_jax, to_host), **bound.kwargs)
    return fitted.copy(data={name: to_device(x.data) for name, x in fitted.items()})


def _two_floats(coord: Values) -> TwoFloats:
    """A coord as SciPy would take it, to which dates are numbers."""
    if not is_jax(coord):
        coord = np.where(np.isnan(coord), np.nan, coord.real.astype(np.float64))
    return TwoFloats(*map(as_jax_operand, TwoFloats.of(coord.real)))


def _weighting(sigma: PyTree, size: int) -> tuple[jax.Array, bytes]:
    """The error of each point, and the bytes of the matrix that makes those independent."""
    sigma = sigma.data if isinstance(sigma, xr.DataArray | xr.Variable) else sigma
    sigma = sigma if is_jax(sigma) else np.asarray(1.0 if sigma is None else sigma, float)
    if sigma.size == 1 or sigma.shape == (size,):
        return jnp.broadcast_to(jnp.ravel(jnp.asarray(sigma, float)), (size,)), b""
    if sigma.shape != (size, size):
        raise ValueError(f"sigma has the shape {sigma.shape}, for series of {size} points.")
    if is_tracer(sigma):
        raise unsupported("curvefit", "a 2-D sigma is traced", "Close over it as a NumPy array.")
    return jnp.ones(size), np.linalg.inv(np.linalg.cholesky(to_host(sigma).astype(float))).tobytes()


def _check(outcomes: jax.Array, call: _Call) -> None:
    """Raise for the first series at which xarray would."""
    is_possible = {Outcome.OUT_OF_BOUNDS: call.has_bounds, Outcome.NOT_CONVERGED: call.raises}
    errors = {each: error for each, error in _ERRORS.items() if is_possible.get(each, True)}
    if outcomes.size:
        first = ((outcomes >= min(errors)) & (outcomes <= max(errors))).argmax()
        outcome = outcomes[first]
        for each, error in errors.items():
            raise_if_any(outcome == each, error, first)


@on_raw_arrays
def fit_all(
    values: Values,
    *arrays: Values,
    core_dims: Sequence[Sequence[Hashable]],
    sigma: PyTree = None,
    absolute_sigma: bool = False,
    **limits: float | None,
) -> tuple[jax.Array, jax.Array]:
    """The coefficients and the covariance of all the series.

    The arrays are the coords, and then the first guesses, the lower bounds and the upper bounds.
    """
    call, rank = _call.get(), len(core_dims[0])
    coords, numbers = arrays[: call.coord_count], arrays[call.coord_count :]
    size, count = int(np.prod(values.shape[-rank:])), len(numbers) // 3
    if not (size or call.skips_gaps):
        raise ValueError("The series must not be empty.")
    try:
        model, closed = traced_model(call.function, len(coords), max(size, 1), count)
    except Exception as error:
        call.failures.append(error)
        raise
    outer = (x.shape[:-rank] for x in (values, *coords))
    batch = jnp.broadcast_shapes(*outer, *map(np.shape, numbers))

    def joined(parts: Iterable[Values], rank: int) -> jax.Array:
        """Some arrays end to end, for each series."""
        whole = (jnp.broadcast_to(x, batch + x.shape[x.ndim - rank :]) for x in parts)
        return jnp.concatenate([x.reshape(*batch, size if rank else 1) for x in whole], -1)

    errors, whitening = _weighting(sigma, size)
    numbers = tuple(jnp.asarray(as_jax_operand(x), float) for x in numbers)
    operands = [data := joined([to_device(values).real], rank), joined([errors], 1)]
    operands += (joined(parts, rank) for parts in zip(*map(_two_floats, coords), strict=True))
    operands += (joined(numbers[i * count : (i + 1) * count], 0) for i in range(3))
    operands += (jnp.broadcast_to(x.ravel(), (*batch, x.size)) for x in closed)
    if "max_nfev" in limits:
        limits["maxfev"] = limits.pop("max_nfev")
    tolerances = Tolerances(**{name: value or 0 for name, value in limits.items()})  # type: ignore[arg-type]
    dtype, is_absolute = jnp.result_type(float), bool(absolute_sigma)
    kernel = CurveFit(
        model, dtype, call.skips_gaps, call.has_bounds, tolerances, is_absolute, whitening
    )
    params, covariance, outcomes = run(kernel, operands, [-1])

    _check(jax.lax.stop_gradient(outcomes).ravel(), call)
    params, covariance = (
        with_nan_gradient(x if size else x * np.nan, data) for x in (params, covariance)
    )
    return params, covariance.reshape(*batch, count, count)


_NEEDED_BY = "DataArray.curvefit", "Dataset.curvefit"
FIT_ROWS: list[Row] = [
    Substitute("fit:curvefit._wrapper", fit_all, needed_by=_NEEDED_BY),
    Replace("Dataset.curvefit", curvefit, named="curvefit"),
]
