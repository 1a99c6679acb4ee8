"""A whole chain's derivatives on data with gaps, in 64 bits.

Forward mode drops what is skipped, so it is the yardstick for reverse mode. It is itself held to
finite differences, step by step. The chain is differentiated in all its floats, so that a parameter
which meets a gap, such as `s` in `a * s`, is among them.
"""

import jax
import jax.numpy as jnp
import numpy as np

from tests.generated.exemptions import exempt
from tests.generated.oracle import (
    Inputs,
    in_64_bits,
    is_inexact,
    listed_difference,
    map_data,
    on_host,
    on_numpy,
    variables_of,
)
from tests.generated.slopes import judge_tangent


def floats_of(result):
    """The arrays of a step's result that have a derivative."""
    held = [] if result is None else [x.data for x in variables_of(result).values()]
    return [x for x in held if x.dtype.kind in "fc"]


def random_like(rng, array):
    real, imaginary = rng.normal(size=(2, *np.shape(array)))
    return real + 1j * imaginary if np.iscomplexobj(array) else real


def with_gaps(rng, array):
    """Floats with some more NaN, which in a table may also fill a column, as land does."""
    is_gap = rng.random(array.shape) < 0.2
    if array.ndim == 2 and rng.random() < 0.3:
        is_gap[:, :1] = True
    return np.where(is_gap, np.nan, in_64_bits(array) * 1.0)


class Derivatives:
    """A chain's two modes, compiled once for all values."""

    def __init__(self, chain):
        run, _, self.went_on = chain.traceable()
        self.has_polyval = any("polyval" in step.source for step in chain.steps)

        def of_floats(a, spare, s):
            return run(a, spare, chain.inputs.n, s)

        def backward(point, cotangents):
            return jax.vjp(lambda *x: list(map(floats_of, of_floats(*x))), *point)[1](cotangents)

        def forward(point, direction):
            results, tangents = jax.jvp(of_floats, point, direction)
            return results, [tangents_only(*pair) for pair in zip(results, tangents, strict=True)]

        self.forward, self.backward = jax.jit(forward), jax.jit(backward)


def tangents_only(result, tangent):
    """`tangent`, with the result's own values where JAX has no tangent."""
    if result is None:
        return None
    rest = iter(variables_of(tangent).values())
    return map_data(lambda x: [x, next(rest).data][int(x.dtype.kind in "fcV")], result)


def arrays_of(results):
    return [list(map(np.asarray, floats_of(each))) for each in results]


def check_forward(chain, derivatives, point, direction):
    """Each step's tangent, along `a` alone."""
    along_a = direction[0], np.zeros_like(point[1]), np.zeros(())
    results, tangents = (list(map(on_host, x)) for x in derivatives.forward(point, along_a))
    inputs, given = Inputs(point[0], point[1], chain.inputs.n, float(point[2])), direction[0]
    for step, got, tangent, went_on in zip(
        chain.steps, results, tangents, derivatives.went_on, strict=False
    ):
        if got is not None and has_numpys_values(step, inputs, got):
            with chain.blaming("gaps", step, inputs):
                try:
                    judge_tangent(step, inputs, given, got, tangent)
                except AssertionError:
                    if listed_difference(step.source, inputs) != "spoiled in NumPy":
                        raise
                    exempt("spoiled in NumPy")
        if went_on:
            inputs, given = inputs._replace(a=got), tangent


def has_numpys_values(step, inputs, got):
    """The other modes judge the values. Where the manual lets them differ, so do the slopes."""
    want = on_numpy(step.source, inputs)
    if isinstance(want, Exception) or want.sizes != got.sizes:
        return False
    return all(
        np.allclose(x, variables_of(want)[name].astype(x.dtype), 1e-6, 1e-12, equal_nan=True)
        for name, x in variables_of(got).items()
        if is_inexact(x)
    )


def check_reverse(derivatives, point, direction, rng):
    """The slope of a sum of the finite results is the same in both modes."""
    results, tangents = map(arrays_of, derivatives.forward(point, direction))
    cotangents = jax.tree.map(
        lambda y, t: np.where(np.isfinite(y) & np.isfinite(t), random_like(rng, y), 0).astype(
            y.dtype
        ),
        results,
        tangents,
    )
    gradient = derivatives.backward(point, cotangents)
    with np.errstate(all="ignore"):
        forward, reverse = (
            np.concatenate([[0], *(np.where(x == 0, 0, x * y).real.ravel() for x, y in pairs)])
            for pairs in (
                zip(*map(jax.tree.leaves, each), strict=True)
                for each in ((cotangents, tangents), (gradient, direction))
            )
        )
    has_infinite_slope = any(
        (np.isfinite(y) & ~np.isfinite(t)).any()
        for y, t in zip(*map(jax.tree.leaves, (results, tangents)), strict=True)
    )
    if not np.isfinite(reverse).all() and has_infinite_slope:
        return exempt("infinite slope")
    eps = max(jnp.finfo(x.dtype).eps for x in jax.tree.leaves((results, 1.0 * point[2])))
    size = abs(forward).sum() + abs(reverse).sum()
    assert np.isfinite(size), f"the gradient is {gradient}"
    share = abs(forward.sum() - reverse.sum()) / (size + 1e-6)
    if derivatives.has_polyval and eps > 1e-10 and 100 * eps < share < 2e-3:
        return exempt("rounded coefficients")
    assert share <= max(1e-7, 100 * eps), (
        f"reverse mode gives a slope of {reverse.sum()}, and forward mode {forward.sum()}"
    )
    return "modes agree"


def check_divergence(derivatives, point, direction, rng):
    """If `a` is all NaN, a NaN result of the first step sends something back to it."""
    clean = map_data(lambda x: random_like(rng, x), point[0])
    diverged = map_data(lambda x: x * np.nan, clean)
    along_a = direction[0], np.zeros_like(point[1]), np.zeros(())
    rest = np.nan_to_num(point[1]), point[2]  # or a NaN might be that of `b`, which fills `a`
    tangents = arrays_of(derivatives.forward((clean, *rest), along_a)[1])
    results = arrays_of(derivatives.forward((diverged, *rest), along_a)[0])
    cotangents = jax.tree.map(np.zeros_like, results)
    cotangents[0] = [
        np.where(np.isnan(y) & (abs(t) > 1e-9), random_like(rng, y), 0).astype(y.dtype)
        for y, t in zip(results[0], tangents[0], strict=True)
    ]
    if any(each.any() for each in cotangents[0]):
        gradient = derivatives.backward((diverged, *rest), cotangents)[0]
        # A product before this step makes NaN of anything but 0.
        assert any(np.any(x != 0) for x in jax.tree.leaves(gradient)), "the gradient hides a NaN"


def check_through_gaps(chain):
    """The verdict on a chain."""
    rng = np.random.default_rng(chain.description["seed"])
    start = map_data(lambda x: with_gaps(rng, x), chain.inputs.a)
    point = start, with_gaps(rng, chain.inputs.spare), np.float64(chain.inputs.s)
    direction = jax.tree.map(lambda x: random_like(rng, x), point)
    derivatives = Derivatives(chain)
    try:
        check_forward(chain, derivatives, point, direction)
        check_divergence(derivatives, point, direction, rng)
        return check_reverse(derivatives, point, direction, rng)
    except AssertionError as error:
        error.add_note(f"with gaps: {jax.tree.leaves(point)}")
        raise
