"""What a transform returns can be sent to another process."""

import copy
import functools
import inspect
import pickle
import subprocess
import sys

import haiku as hk
import jax
import numpy as np
import pytest

import xjax
from tests.samples import assert_same, dated, needs, run_python


def energy(a, scale=1):
    return (scale * a**2).sum()


@xjax.jit(dynamic="time")
@xjax.traceable
def compiled(a):
    return a + 1


@xjax.traceable
def decorated(a):
    return a + 1


TRANSFORMS = {
    "jit": lambda f: xjax.jit(f, static_argnames="scale"),
    "dynamic": lambda f: xjax.jit(f, dynamic="time"),
    "grad": xjax.grad,
    "value_and_grad": xjax.value_and_grad,
    "jacfwd": xjax.jacfwd,
    "jacrev": xjax.jacrev,
    "hessian": functools.partial(xjax.hessian, suffix="_b"),
    "vmap": lambda f: xjax.vmap(f, iter(["time"]), keep_coords=True),
    "traceable": xjax.traceable,
    "lift": lambda _: xjax.lift(np.square),
    "checked": xjax.typing.checked,
    "stacked": lambda f: xjax.jit(xjax.vmap(xjax.grad(xjax.jit(f)), "x"), dynamic="time"),
    "of a partial": lambda f: xjax.grad(functools.partial(f, scale=2)),
    "nnx.jit": lambda f: xjax.nnx.jit(f, dynamic="time"),
    "nnx.vmap": lambda f: xjax.nnx.vmap(f, "x"),
}
CASES = [pytest.param(x, marks=needs("flax") if "nnx" in x else ()) for x in TRANSFORMS]


def assert_alike(copied, f):
    for got, want in zip(*(xjax.tree.leaves(x(dated())) for x in (copied, f)), strict=True):
        assert_same(got, want)


@pytest.mark.parametrize("name", CASES)
def test_it_pickles_if_the_function_does(name):
    f = TRANSFORMS[name](energy)
    f(dated("1999"))
    assert_alike(pickle.loads(pickle.dumps(f)), f)


@needs("cloudpickle")
@pytest.mark.parametrize("name", CASES)
def test_a_local_function_goes_by_cloudpickle(name):
    import cloudpickle

    f = TRANSFORMS[name](lambda a, scale=1: (scale * a**3).sum())
    assert_alike(pickle.loads(cloudpickle.dumps(f)), f)


def test_haikus_vmap_pickles():
    f = pickle.loads(pickle.dumps(xjax.haiku.vmap(energy, "x")))
    assert_same(hk.transform(lambda a: f(a)).apply({}, None, dated()), (dated() ** 2).sum("time"))


@pytest.mark.parametrize("f", [compiled, decorated])
def test_a_decorated_function_goes_by_name(f):
    assert pickle.loads(pickle.dumps(f)) is f and copy.deepcopy(f) is f


@needs("cloudpickle")
def test_the_decorated_functions_of_a_script_reach_another_process():
    script = run_python("""
        import cloudpickle, pickle, xjax
        @xjax.traceable
        def helper(a):
            return 2 * a
        @xjax.jit(dynamic="x")
        def f(a):
            return helper(a) + 1
        assert pickle.loads(pickle.dumps(helper)) is helper
        print(cloudpickle.dumps(f).hex())
    """)
    worker = "import pickle; print(pickle.loads(bytes.fromhex(input()))(3))"
    assert subprocess.check_output([sys.executable, "-c", worker], input=script, text=True) == "7\n"


def test_a_decorated_method_is_still_a_method_to_haiku():
    class Gain(hk.Module):
        @xjax.traceable
        def __call__(self, a):
            return a * hk.get_parameter("w", (), init=jax.numpy.ones)

    assert list(hk.transform(lambda a: Gain()(a)).init(None, dated())) == ["gain"]


def test_the_name_and_the_signature_are_the_functions():
    f = xjax.grad(energy)
    assert (f.__name__, f.__wrapped__) == ("energy", energy)
    assert inspect.signature(f) == inspect.signature(energy)
