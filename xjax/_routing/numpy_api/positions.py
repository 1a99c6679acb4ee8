"""NumPy's functions that take the positions of the data, such as its times.

Positions are often labels, and far from 0: years, Julian days or Unix seconds. Their namesakes in
JAX would round them to float32 first. Here, those on the host are subtracted or centred in float64.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from xjax._base.types import Values
from xjax._jax.arrays import is_jax, to_host
from xjax._jax.tracing import is_tracer
from xjax._kernels import calculus, reductions
from xjax._kernels.blends import blend_sparing_hits
from xjax._kernels.fit import cut_off, fit_each, least_squares
from xjax._kernels.floats import float_dtype, is_half, is_inexact, widened
from xjax._kernels.locate import bracket
from xjax._kernels.quotients import quotient
from xjax._kernels.two_floats import TwoFloats
from xjax._routing.numpy_api.operands import ArrayFunction, Operand
from xjax._routing.precision import STEPS_TO_INTERPOLATE, check_polynomial, check_targets


def _gradient(
    f: Values, *varargs: Operand, axis: reductions.Axis = None, edge_order: int = 1
) -> jax.Array | tuple[jax.Array, ...]:
    axes = reductions.as_axes(axis, f.ndim)
    if not varargs or (len(varargs) == 1 and not np.ndim(varargs[0])):
        varargs = (varargs or (1,)) * len(axes)
    if len(varargs) != len(axes):
        raise TypeError("invalid number of arguments")

    def along(axis: int, x: Operand) -> jax.Array:
        x = x if is_jax(x) else np.asarray(x)
        if x.shape not in ((), (f.shape[axis],)):
            raise ValueError("distances must be scalars, or match the length of their dimension")
        positions = x if x.ndim else np.arange(f.shape[axis])
        slopes = calculus.gradient(jnp.asarray(f), positions, axis=axis, edge_order=edge_order)
        return slopes if x.ndim else quotient(slopes, x).astype(slopes.dtype)

    results = tuple(map(along, axes, varargs))
    return results[0] if len(results) == 1 else results


def _trapezoid(y: Values, x: Values | None = None, dx: Operand = 1.0, axis: int = -1) -> jax.Array:
    axis, values = range(-y.ndim, 0)[axis], jnp.asarray(y)
    values = widened(values) if is_half(values.dtype) else values
    if x is not None:
        along = axis if x.ndim > 1 else -1
        steps = calculus.traced_steps(x, along) if is_jax(x) else np.diff(x * 1.0, axis=along)
        dx = steps if x.ndim > 1 else steps.reshape(-1, *[1] * (-1 - axis))
    later, earlier = ((..., cells, *[slice(None)] * (-1 - axis)) for cells in np.s_[1:, :-1])
    pairs = widened(values[later] + values[earlier])
    total = (pairs * dx / 2).sum(axis)
    return total.astype(float_dtype(y)) if is_jax(y) and is_half(y.dtype) else total


def _interp(
    x: Operand,
    xp: jax.Array | np.ndarray,
    fp: jax.Array | np.ndarray,
    left: ArrayLike | None = None,
    right: ArrayLike | None = None,
    period: float | None = None,
) -> jax.Array:
    if xp.ndim != 1 or xp.shape != fp.shape:
        raise ValueError("xp and fp must be 1-D, and of the same length.")
    targets, values = x if is_jax(x) else np.asarray(x), widened(jnp.asarray(fp))
    if period is not None:
        if not period:
            raise ValueError("period must be a non-zero value")
        targets, phases = targets % abs(period), xp % abs(period)
        # One turn, with the last point before it and the first one after.
        turns, cells = np.divmod(np.arange(-1, len(xp) + 1), len(xp))
        order = phases.argsort()[cells]
        xp, values, left, right = phases[order] + turns * abs(period), values[order], None, None
    if is_tracer(targets) and not is_jax(xp):
        check_targets("numpy.interp", "xp", xp, targets, STEPS_TO_INTERPOLATE)
    found = bracket(
        xp, to_host(targets) if is_jax(targets) and not is_tracer(targets) else targets, "right"
    )
    low, high = values[found.low], values[found.high]
    result = blend_sparing_hits(low, high, *(jnp.asarray(w, values.real.dtype) for w in found[2:4]))
    result = jnp.where(found.below, values[0] if left is None else left, result)
    return jnp.where(found.above, values[-1] if right is None else right, result)


def _polyfit(
    x: Values,
    y: Values,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: Values | None = None,
    cov: bool | str = False,
) -> jax.Array | tuple[ArrayLike, ...]:
    terms, samples = int(deg) + 1, len(x)
    np.polyfit(np.ones(x.shape), np.ones(y.shape), min(deg, 0))  # NumPy checks the shapes
    xp = jnp if is_jax(x) or is_jax(w) else np
    if np.iscomplexobj(x) or (xp is jnp and rcond is not None):
        x, y = widened(jnp.asarray(x)), widened(jnp.asarray(y))
        return jnp.polyfit(x, y, deg, rcond, full, w, cov)  # type: ignore[arg-type]
    floats, weights = xp.asarray(x, float), xp.ones(samples) if w is None else xp.asarray(w, float)
    # Dividing by a power of 2 rounds nothing, and keeps the powers of x in range.
    unit = xp.ldexp(1.0, xp.frexp(abs(floats).max())[1])
    design = weights[:, None] * xp.vander(floats / unit, terms)
    scales = xp.linalg.norm(design, axis=0)
    singular = xp.linalg.svd(design / scales, compute_uv=False)
    if rcond is None:
        rcond = samples * float(jnp.finfo(x.dtype if is_inexact(x) else np.float64).eps)
    # Only on the host can the least of those be told from 0.
    rank = (
        int((singular > cut_off(rcond, samples) * singular[0]).sum())
        if xp is np
        else min(terms, samples)
    )

    series = widened(jnp.asarray(y)).reshape(samples, -1)
    factors = jnp.broadcast_to(jnp.asarray(weights, series.real.dtype)[:, None], series.shape)
    points = TwoFloats.of(x).map(lambda part: part / unit)
    fit = fit_each(points, factors, series * factors, rank, scales)
    if xp is np and rank < terms:  # NumPy's answer then rests on its singular vectors
        cut = least_squares(design / scales, series * factors, rcond)[0]
        fit = fit._replace(coefficients=cut / scales[:, None])
    to_powers = jnp.asarray(unit ** -np.arange(terms - 1.0, -1, -1))[:, None]
    coefficients = (fit.coefficients * to_powers).reshape(terms, *y.shape[1:])
    if full:
        has_residuals = samples > terms and rank == terms
        residuals = fit.squared_residuals[: None if has_residuals else 0]
        return coefficients, residuals, jnp.asarray(rank), jnp.asarray(singular), rcond
    if not cov:
        return coefficients
    if cov != "unscaled" and samples <= terms:
        raise ValueError("the number of data points must exceed order to scale the covariance")
    covariance = (fit.covariance[..., 0] * to_powers * to_powers.T)[(..., *[None] * (y.ndim - 1))]
    noise = 1 if cov == "unscaled" else fit.squared_residuals / (samples - terms)
    return coefficients, covariance * noise


def _polyval(p: Values, x: Operand) -> jax.Array:
    if is_jax(p) and p.ndim == 1 and not is_jax(x) and not np.iscomplexobj(x):
        check_polynomial(np.asarray(x, float), p[::-1], np.arange(len(p)))
    # JAX 0.12 has a primitive for this, in whose derivative `guarded` would find no products.
    # And that of JAX 0.4 gives floats for integers.
    zeros = jnp.zeros(jax.eval_shape(jnp.polyval, p, x).shape, jnp.result_type(p, x))
    terms, points = (jnp.asarray(each, zeros.dtype) for each in (p, x))
    return functools.reduce(lambda y, term: y * points + term, terms, zeros)


def _of_departures(statistic: ArrayFunction) -> ArrayFunction:
    """`cov` or `corrcoef`, which a shift of any variable leaves as it is."""

    @functools.wraps(statistic)
    def run(
        m: Values, y: Values | None = None, rowvar: bool = True, **options: object
    ) -> jax.Array:
        def centred(values: Values | None) -> Values | None:
            if values is None or is_jax(values) or not values.size:
                return values
            return values - values.mean(0 if not rowvar and len(values) > 1 else -1, keepdims=True)

        return statistic(centred(m), centred(y), rowvar, **options)

    return run


POSITIONS: dict[object, Callable] = {
    np.corrcoef: _of_departures(jnp.corrcoef),
    np.cov: _of_departures(jnp.cov),
    np.gradient: _gradient,
    np.interp: _interp,
    np.polyfit: _polyfit,
    np.polyval: _polyval,
    # NumPy 2 has renamed it.
    **{vars(np)[name]: _trapezoid for name in ("trapz", "trapezoid") if name in vars(np)},
}
