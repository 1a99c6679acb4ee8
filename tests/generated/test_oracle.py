"""The oracle is fed spoiled answers, and must reject each."""

import collections
import random
from unittest import mock

import jax
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.generated import exemptions, gaps
from tests.generated.chains import Chain
from tests.generated.oracle import judge, on_host
from tests.generated.slopes import judge_found_gradient, judge_tangent
from xjax._kernels import moments
from xjax._routing.numpy_api import ufuncs


def chain_of(source, kind="plain", shape=(6, 2), labels="uneven"):
    fixed = {"shape": shape, "dims": ("x", "y"), "labels": (labels, "uneven"), "kind": kind}
    return Chain(random.Random(0).choice, [source], [1], dtypes=["float32"], **fixed)


def verdict(chain, answer):
    return judge(chain.steps[0], chain.inputs, on_host(answer))


SPOILED = {
    "value": lambda a: a * xr.DataArray(np.float32([1, 1, 1, 1, 1, 1.001]), dims="x"),
    "label": lambda a: a.assign_coords(height=a.height + 1),
    "lost_label": lambda a: a.drop_vars("run"),
    "order_of_cells": lambda a: a.isel(x=slice(None, None, -1)),
    "order_of_dims": lambda a: a.T,
    "name": lambda a: a.rename("w"),
    "attr": lambda a: a.assign_attrs(units="m"),
    "dtype": lambda a: a.astype("int32"),
    "raw_error": lambda a: TypeError("lt does not accept this dtype"),
}


@pytest.mark.parametrize("fault", SPOILED)
def test_it_rejects_a_spoiled_result(fault):
    chain = chain_of("a.shift(x=0)", "huge_beside_tiny")
    assert verdict(chain, chain.eager[0]) == "agrees"
    with xr.set_options(keep_attrs=True):
        spoiled = SPOILED[fault](chain.eager[0])
    with pytest.raises(AssertionError):
        verdict(chain, spoiled)


@pytest.mark.parametrize("shape", [(6, 1), (1, 2)])
def test_it_rejects_a_wrong_interp_beside_a_dim_of_one_cell(shape):
    chain = chain_of("a.interp({'x': between(a, 'x')})", shape=shape)
    assert verdict(chain, chain.eager[0]) == "agrees"
    with pytest.raises(AssertionError):
        verdict(chain, xr.full_like(chain.eager[0], 777))


@pytest.mark.parametrize("error", [AssertionError(), TypeError("no"), RuntimeError("no")])
def test_it_rejects_an_error_of_another_kind(error):
    chain = chain_of("a.quantile(1.5, 'x')")
    assert verdict(chain, chain.eager[0]) == "raises"
    with pytest.raises(AssertionError, match="NumPy raises ValueError"):
        verdict(chain, error)


@pytest.mark.parametrize("factor", [1.01, 0, np.nan])
@pytest.mark.parametrize(
    ("source", "labels"),
    [("a.mean('x')", "uneven"), ("a.differentiate('x')", "unix_seconds"), ("a * a", "uneven")],
)
@pytest.mark.sampled
def test_it_rejects_a_spoiled_tangent_or_gradient(source, labels, factor):
    chain = chain_of(source, "gaps" if source == "a * a" else "plain", labels=labels)
    (step,), inputs, a = chain.steps, chain.inputs, xjax.to_jax(chain.inputs.a)
    direction = inputs.a.copy(data=np.float32(np.arange(12).reshape(6, 2) ** 2 / 100 + 0.5))

    def f(a):
        return eval(source)

    got, tangent = map(on_host, jax.jvp(f, (a,), (direction,)))
    gradient = jax.grad(lambda a: f(a).sum().data)(a)
    judge_tangent(step, inputs, direction, got, tangent)
    assert judge_found_gradient(step, inputs, direction, got, gradient) == "gradient agrees"
    with pytest.raises(AssertionError, match="the tangent is"):
        judge_tangent(step, inputs, direction, got, tangent * factor)
    with pytest.raises(AssertionError, match="the gradient gives"):
        judge_found_gradient(step, inputs, direction, got, gradient * factor)


@pytest.mark.parametrize(
    ("source", "planted", "words"),
    [
        ("(a * s).mean()", (ufuncs, "_needs_guard", lambda *_: False), "the gradient is"),
        ("a.mean()", (moments, "with_nan_gradient", lambda result, *_: result), "hides a NaN"),
    ],
)
def test_it_notices_a_lost_guard(source, planted, words):
    chain_of(source, "gaps").check("gaps")
    moments.mean.clear_cache()
    with mock.patch.object(*planted), pytest.raises(AssertionError, match=words):
        chain_of(source, "gaps").check("gaps")
    moments.mean.clear_cache()


def test_it_notices_that_the_two_modes_differ():
    class Spoiled(gaps.Derivatives):
        def __init__(self, chain):
            super().__init__(chain)
            right = self.backward
            self.backward = lambda *args: jax.tree.map(lambda x: 1.001 * x, right(*args))

    planted = mock.patch.object(gaps, "Derivatives", Spoiled)
    with planted, pytest.raises(AssertionError, match="reverse mode gives"):
        chain_of("a.cumsum('x')").check("gaps")


def test_an_exemption_is_counted_and_may_not_take_more_than_its_share():
    before = exemptions.applied.copy()
    chain = chain_of("a.interp({'x': between(a, 'x')})", shape=(1, 2))
    for _ in range(10):
        chain.check("eager")
    counts = exemptions.applied - before
    assert counts == {exemptions.STEPS: 10, "one label": 10}
    assert list(exemptions.overused(counts)) == ["one label"]
    assert not exemptions.overused(counts + collections.Counter({exemptions.STEPS: 10**5}))
