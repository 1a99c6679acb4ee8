"""Threads that share a jitted function, or that work on NumPy data while another traces."""

import concurrent.futures
import sys
import threading

import numpy as np
import xarray as xr

import xjax
from tests.samples import assert_same, counting, dated, line


def test_a_thread_does_not_take_a_trace_that_is_in_progress():
    tracing, called = threading.Event(), threading.Event()

    def add(a, b):
        if not tracing.is_set():
            tracing.set()
            called.wait(0.5)
        return a + b

    step, a, b = (
        xjax.jit(add, dynamic="x"),
        line([1, 2, 3], x=[0, 1, 2]),
        line([1, 2, 3], x=[2, 3, 4]),
    )
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        first = pool.submit(step, a, a)
        tracing.wait()
        assert_same(step(a, b), a + b)
        called.set()
        assert_same(first.result(), a + a)


def test_a_loader_thread_is_left_alone_while_another_traces():
    data, seen = xr.Dataset({"a": line([1, 2], x=[0, 1])}), []
    data.encoding = {"source": "f.nc"}

    def load():
        seen.append((data.interp(x=[0.5]).encoding, data.mean().encoding))

    def model(a):
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            pool.submit(load).result()
        return a

    load()
    xjax.jit(model, dynamic="time")(dated())
    assert seen[1] == seen[0]


def test_a_function_may_call_itself_with_other_labels():
    @xjax.jit(dynamic="x", static_argnames="again")
    def add(a, b, again):
        return add(a[:1], b[1:2], again=False).sum() + (a + b) if again else a + b

    a, b = line([1, 2], x=[0, 1]), line([10, 20], x=[-1, 0])
    for left, right in ((a, b), (a, a), (a, b)):
        want = (left[:1] + right[1:2]).sum() + (left + right)
        assert_same(add(left, right, again=True), want)


def test_eight_threads_get_their_own_answers_from_one_trace_for_each_overlap():
    def combine(a, b):
        return (a - b).rolling(x=1).sum() + xjax.vmap(lambda one: one * 2, "x")(a).sum()

    (step, traces), start = counting(combine, xjax.jit, dynamic="x"), threading.Barrier(8)

    def work(seed):
        rng = np.random.default_rng(seed)
        start.wait()
        for first, size, shift in rng.integers([0, 3, 0], [1000, 5, 3], (25, 3)):
            a, b = (
                line(rng.normal(size=size), x=first + at + np.arange(size)) for at in (0, shift)
            )
            assert_same(step(a, b), a - b + 2 * a.sum(), atol=1e-5)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
    finally:
        sys.setswitchinterval(interval)
    # A trace is made again if a later one asks more of the labels than it did.
    assert 6 <= len(traces) <= 12
