# ruff: noqa: E501
"""Generated chains of operations, against xarray's own code on NumPy. `nox -s fuzz` runs many more."""

import contextlib
import random
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.generated import exemptions, objects, operations
from tests.generated.chains import MODES, Chain
from tests.generated.oracle import Inputs, evaluate
from tests.kernels.paths import on_path
from tests.manual import listed_refusals


@pytest.mark.parametrize("batch", [0, 1, 2, pytest.param(3, marks=pytest.mark.long)])
@pytest.mark.sampled
def test_a_chain_gives_numpys_answer_eagerly_and_under_each_transform(batch):
    # Hypothesis would repeat itself, which the shares of the exemptions do not allow for.
    before = exemptions.applied.copy()
    for number in range(8):
        chain = Chain(random.Random(f"quick {batch} {number}").choice)
        for mode in MODES:
            chain.check(mode)
    assert not exemptions.overused(exemptions.applied - before, repeats=len(MODES))


def first_that_runs(template, **fixed):
    """A seeded chain of this one operation, with options for which it gives NumPy's result."""
    for attempt in range(200):
        chain = Chain(random.Random(attempt).choice, [template], [1], **fixed)
        if not isinstance(chain.eager[0], Exception):
            chain.check("eager")
            if chain.tally["agrees"]:
                return chain
    raise AssertionError(f"{template} never gives NumPy's result")


@pytest.mark.long
@pytest.mark.parametrize("template", operations.TEMPLATES, ids=range(len(operations.TEMPLATES)))
def test_each_operation_is_reached_and_agrees_and_skips_gaps(template):
    first_that_runs(template).check("gaps")


KERNELS = [
    *(f"a.{name}('x')" for name in "sum mean std min max argmax median count cumsum cumprod".split()),
    *(f"a.rolling(x=3, min_periods=1).{name}()" for name in "sum mean prod std max count".split()),
    *(f"a.groupby(a.x > 2.7).{name}()" for name in "sum std max median".split()),
    *(f"a.{name}('x')" for name in "interpolate_na differentiate".split()),
    "a.quantile([0.2, 0.5], 'x')",
    "a.weighted(weights(a, 'x')).mean('x')",
    *(x.replace("$dim", "'x'") for x in operations.TEMPLATES if re.match(r"a\.(rank|`ffill|rolling_exp)", x)),
]  # fmt: skip


@pytest.mark.long
@pytest.mark.parametrize("dtype", dict.fromkeys(objects.DTYPES))
@pytest.mark.parametrize("path", ["large", "portable"])
def test_each_kernels_other_forms_agree_in_every_dtype(path, dtype):
    with on_path(path):
        for source in KERNELS:
            chain = Chain(random.Random(0).choice, [source], [1], dtypes=[dtype], **WITH_GAPS)
            chain.check("eager")
            chain.check("grad")
            if dtype == "float32":
                chain.check("gaps")


def test_a_template_meets_only_its_own_refusals():
    fixed = {"dtypes": ["float32"], **WITH_GAPS}
    for template, passes in ("a.dropna('x')  # size", True), ("a.dropna('x')  # coarse", False):
        chain = Chain(random.Random(0).choice, [template], [1], **fixed)
        with contextlib.nullcontext() if passes else pytest.raises(AssertionError, match="raises"):
            chain.check("jit")
    assert set(operations.REFUSALS.values()) <= set(listed_refusals())


WITH_GAPS = {"shape": (6, 2), "dims": ("x", "y"), "labels": ("uneven", "uneven"), "kind": "gaps"}
KEEPING_NAN = [
    *(f"a.{name}('x', skipna=False)" for name in "sum prod mean std var min max median cumsum cumprod".split()),
    *(f"a.rolling(x=2).{name}(skipna=False)" for name in "std var median max".split()),
    *(f"a.coarsen(x=2).{name}(skipna=False)" for name in "std prod min".split()),
    *(f"a.groupby(a.x > 2.7).{name}(skipna=False)" for name in "std prod max".split()),
    *(f"a.weighted(abs(a.fillna(1))).{name}('x', skipna=False)" for name in "mean std sum".split()),
    "a.quantile(0.3, 'x', skipna=False)",
    "a.interp(x=[0.5, 2.7, 5])",
    "a.differentiate('x')",
]  # fmt: skip


@pytest.mark.parametrize("source", KEEPING_NAN)
@pytest.mark.long
def test_a_nan_result_that_is_skipped_later_spoils_no_gradient(source):
    start = Chain(
        random.Random(0).choice, ["a"], [1], dtypes=["float32"], seed=3, **WITH_GAPS
    ).inputs.a

    def total(values, xp):
        return xp.nansum(evaluate(source, Inputs(start.copy(data=values), None, 0, 0)).data)

    values = start.values.astype(float)
    assert np.isnan(evaluate(source, Inputs(start, None, 0, 0))).any()
    gradient = jax.jit(jax.grad(lambda x: total(x, jnp)))(values)
    for cell in zip(*np.nonzero(~np.isnan(values)), strict=True):
        step = np.zeros_like(values)
        step[cell] = 1e-6
        slope = (total(values + step, np) - total(values - step, np)) / 2e-6
        assert gradient[cell] == pytest.approx(slope, rel=1e-3, abs=1e-3)
