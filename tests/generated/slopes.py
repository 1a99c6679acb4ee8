"""Judging a step's derivatives by finite differences of xarray's own code on NumPy, in 64 bits.

As for values, "close" is measured for each cell: by a small share of its own slope, and by how far
that slope moves when the inputs and the direction change in their last digits.
"""

import functools
import re
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tests.generated.exemptions import exempt
from tests.generated.oracle import (
    Inputs,
    cells_touched_by,
    evaluate,
    in_64_bits,
    input_arrays,
    is_inexact,
    is_listed_refusal,
    map_data,
    nudged,
    on_numpy,
    resolution,
    variables_of,
)
from xjax._jax.arrays import is_float


class Slopes(NamedTuple):
    """The finite differences of one variable, where they can be trusted, and how far."""

    values: np.ndarray
    is_smooth: np.ndarray
    allowance: np.ndarray


def has_no_slopes(step, inputs):
    arrays = list(map(in_64_bits, input_arrays(step.source, inputs)))
    # At a tie there is no derivative, though the slopes on its two sides may happen to agree.
    is_ranking = re.search("quantile|percentile|median|sortby", step.source)
    if is_ranking and any(len(np.unique(x[x == x])) < (x == x).sum() for x in arrays):
        return exempt("tie")
    if "arctan2" in step.source and all((x == 0).any() for x in arrays):
        return exempt("tie")
    # That of a cube root is infinite at 0, where the steps to either side agree on a finite one.
    if "cbrt" in step.source and any((x == 0).any() for x in arrays):
        return exempt("infinite slope")
    if any((abs(x * 1.0) > step_of(step)[1]).any() for x in arrays if not is_inexact(x)):
        return exempt("too large for a step")
    return False


def step_of(step):
    """The size of a step, and the value beside which it is lost in rounding."""
    return (1e-3, 30) if re.search("'float32'|'complex64'", step.source) else (1e-7, 1e6)


def closest_pair(array):
    """The least distance between two different values."""
    values = np.unique(array[np.isfinite(array)] * 1.0)
    return abs(np.diff(values)).min(initial=np.inf)


def finite_differences(step, inputs, tangents, got):
    """The `Slopes` of each variable of floats, along `tangents`."""
    size, largest = step_of(step)

    def shifted(by):
        def move(array, tangent):
            return in_64_bits(array) + by * in_64_bits(tangent) if is_inexact(array) else array

        rest = iter(variables_of(tangents).values())
        moved = inputs._replace(a=map_data(lambda x: move(x, next(rest).data), inputs.a))
        return on_numpy(step.source, moved, in_64_bits)

    with np.errstate(all="ignore"):
        results = list(map(shifted, (-size, 0, size)))
    if any(isinstance(x, Exception) or x.sizes != got.sizes for x in results):
        return {}
    given = [in_64_bits(x.data) for x in variables_of(tangents).values() if is_inexact(x)]
    scale = functools.reduce(np.fmax, (abs(x[x == x]).max(initial=0) for x in given), 0)
    arrays = list(map(in_64_bits, input_arrays(step.source, inputs)))
    has_huge = any((abs(x[x == x] * 1.0) > largest).any() for x in arrays)
    slopes = {}
    for name, variable in variables_of(got).items():
        if not is_inexact(variable):
            continue
        dtype = in_64_bits(variable.data).dtype
        low, mid, high = (variables_of(x)[name].values.astype(dtype) for x in results)
        eps = resolution(variable.data, *input_arrays(step.source, inputs))
        with np.errstate(all="ignore"):
            left, right = (mid - low) / size, (high - mid) / size
            smooth = np.isfinite(in_64_bits(variable.data)) & np.isfinite(left + right)
            smooth &= abs(left - right) <= 1e-3 * abs(left + right) + 1e-6
            smooth &= abs(right) < 1e4 * scale  # or it is a jump with the value in its middle
            smooth &= abs(right) < float(jnp.finfo(variable.dtype).max) ** 0.5
            if has_huge:
                smooth &= np.logical_not(
                    cells_touched_by(lambda x: abs(x) > largest, step, inputs, name)
                )
            slope = (left + right) / 2
            # JAX's slope of tanh is 1 less a square, so its error does not shrink with it.
            steepest = scale if "tanh" in step.source else abs(slope[smooth]).max(initial=0)
            if "corr" in step.source:  # that of two cells has no slope, but terms that cancel do
                steepest += scale / closest_pair(arrays[0])
            rounding = (
                1e-3 * abs(slope) + 4 * eps * steepest + float(jnp.finfo(variable.dtype).tiny)
            )
            # The finite difference has errors of its own: from the curve, and from rounding.
            of_the_difference = abs(left - right) + size**2 * scale**3
            of_the_difference += (1e-7 if size > 1e-4 else 1e-15) * abs(mid) / size
            slopes[name] = Slopes(slope, smooth, rounding + of_the_difference)
    return slopes


def allowing_for_rounding(step, inputs, tangents, got, slopes):
    """`slopes`, whose allowances take in how far rounding the inputs could move them."""
    rng, moved = np.random.default_rng(0), dict.fromkeys(slopes, 0)
    eps = resolution(
        *(x.data for x in variables_of(got).values()), *input_arrays(step.source, inputs)
    )
    nudge, (size, _) = functools.partial(nudged, rng, max(eps, 1e-12)), step_of(step)

    def turned():
        """The tangents, nudged, and off by as much as a step from a large value is rounded."""
        starts = (in_64_bits(x.data) for x in variables_of(inputs.a).values())

        def turn(tangent):
            spacing = np.nan_to_num(np.spacing(abs(next(starts) * 1.0)))
            return nudge(tangent) + rng.uniform(-0.5, 0.5, tangent.shape) * spacing / size

        return map_data(turn, tangents)

    for _ in range(6):
        near = inputs._replace(a=map_data(nudge, inputs.a), spare=nudge(inputs.spare))
        for name, other in finite_differences(step, near, turned(), got).items():
            with np.errstate(all="ignore"):
                moved[name] = np.fmax(moved[name], abs(other.values - slopes[name].values))
    factor = 4 if eps > 1e-4 else 16
    return {k: x._replace(allowance=x.allowance + factor * moved[k]) for k, x in slopes.items()}


def judge_tangent(step, inputs, tangents, got, got_tangent):
    """Compare a derivative with finite differences, in the cells where both sides of it agree."""

    def faults(slopes):
        for name, (values, is_smooth, allowance) in slopes.items():
            found = in_64_bits(variables_of(got_tangent)[name].values)
            with np.errstate(all="ignore"):
                if (is_smooth & ~(abs(found - values) <= allowance)).any():
                    yield f"the tangent is\n{found}\nnot\n{values}"

    slopes = finite_differences(step, inputs, tangents, got)
    if any(faults(slopes)):
        left = list(faults(allowing_for_rounding(step, inputs, tangents, got, slopes)))
        assert not left or has_no_slopes(step, inputs), left[0]


def judge_gradient(step, inputs, got):
    """Compare with a finite difference the gradient of the sum of a result's smooth cells."""
    variables = [*variables_of(inputs.a).values(), *variables_of(got).values()]
    if not all(is_float(x.dtype) for x in variables):
        return "no gradient"
    # It is positive, so that a sum which has stopped growing is not hidden among others.
    rng = np.random.default_rng(0)
    direction = map_data(lambda x: rng.uniform(0.5, 1, x.shape).astype(x.dtype), inputs.a)
    slopes = finite_differences(step, inputs, direction, got)
    if not any(x.is_smooth.any() for x in slopes.values()):
        return "no gradient"

    def total(a, *rest):
        result = evaluate(step.source, Inputs(a, *rest))
        if isinstance(result, Exception):
            raise result
        cells = (x.data.astype("float32") for x in variables_of(result).values())
        return sum(
            x.sum(where=each.is_smooth) for x, each in zip(cells, slopes.values(), strict=True)
        )

    try:
        gradient = jax.jit(jax.grad(total))(*inputs)
    except Exception as error:
        assert is_listed_refusal(error, step.refusals), f"its gradient raises {error!r}"
        return "refused"
    return judge_found_gradient(step, inputs, direction, got, gradient)


def judge_found_gradient(step, inputs, direction, got, gradient):
    """The same, for a gradient that is at hand."""
    terms = [
        in_64_bits(np.asarray(g.data)) * in_64_bits(d.data)
        for g, d in zip(*(variables_of(x).values() for x in (gradient, direction)), strict=True)
    ]
    eps = resolution(*(x.data for each in (inputs.a, got) for x in variables_of(each).values()))
    found, rounding = sum(x.sum() for x in terms), 4 * eps * sum(abs(x).sum() for x in terms)
    slopes = finite_differences(step, inputs, direction, got)
    want = sum(np.sum(x.values, where=x.is_smooth) for x in slopes.values())

    def is_close(slopes):
        allowance = sum(np.sum(x.allowance, where=x.is_smooth) for x in slopes.values())
        return np.isfinite(found) and abs(found - want) <= rounding + allowance

    if is_close(slopes) or is_close(allowing_for_rounding(step, inputs, direction, got, slopes)):
        return "gradient agrees"
    verdict = has_no_slopes(step, inputs)
    assert verdict, f"the gradient gives a slope of {found}, not {want}"
    return verdict
