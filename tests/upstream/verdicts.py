"""Repeating one call on JAX data, eagerly and under jit, and comparing with NumPy data."""

import copy
import traceback
import warnings
from typing import NamedTuple

import jax
import numpy as np
import xarray as xr

import xjax
from tests.generated.oracle import is_listed_refusal
from tests.upstream.differences import listed_difference
from xjax._base.errors import CONCRETIZATION_ERRORS

LABELLED = (xr.DataArray, xr.Dataset, xr.Variable)
CHANGING_THEIR_OBJECT = ("__setitem__", "update")


def map_arguments(change, value):
    """Unlike `jax.tree.map`, it keeps the order of a dict, whose keys may not sort."""
    if type(value) in (list, tuple):
        return type(value)(map_arguments(change, item) for item in value)
    if type(value) is dict:
        return {key: map_arguments(change, item) for key, item in value.items()}
    return change(value)


def items_of(value):
    found = []
    map_arguments(found.append, value)
    return found


class Call(NamedTuple):
    """A function or a method's name, with its arguments. `maker` gives the method's object."""

    target: object
    name: str
    args: tuple
    options: dict
    maker: "Call | None"

    @property
    def items(self):
        """All its arguments, and those of its maker, out of their containers."""
        return [*(self.maker.items if self.maker else ()), *items_of((self.args, self.options))]

    def run(self, objects):
        """Make the call with the next of `objects` in place of each xarray object."""
        made = [self.maker.run(objects)] if self.maker else []
        args, options = map_arguments(
            lambda x: next(objects) if isinstance(x, LABELLED) else x, (self.args, self.options)
        )
        if callable(self.target):
            return self.target(*args, **options)
        obj, *args = *made, *args
        result = getattr(obj, self.target)(*args, **options)
        return obj if self.name in CHANGING_THEIR_OBJECT else result


def _is_plain(obj):
    """Whether it is one of xarray's own classes, with NumPy data or labels."""
    variables = [obj] if isinstance(obj, xr.Variable) else obj.coords.variables.values()
    variables = (
        obj.variables.values()
        if isinstance(obj, xr.Dataset)
        else [*variables, getattr(obj, "variable", obj)]
    )
    modules = {type(each._data).__module__ for each in variables}
    indexes = {type(each).__name__ for each in getattr(obj, "xindexes", {}).values()}
    return (
        type(obj) in (*LABELLED, xr.IndexVariable)
        and all(each.startswith(("numpy", "xarray.core")) for each in modules)
        and indexes <= {"PandasIndex", "PandasMultiIndex"}
    )


def _to_jax(objects):
    return [x if isinstance(x, xr.IndexVariable) else xjax.to_jax(x) for x in objects]


def _outcome(run, objects):
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            return run(objects)
    except Exception as error:
        return error


def _on_numpy(run, objects):
    """xarray's own code, unless the call needs one of the accelerators."""
    with xr.set_options(use_bottleneck=False, use_numbagg=False, use_flox=False):
        want = _outcome(run, copy.deepcopy(objects))
    needs_one = isinstance(want, RuntimeError) and "bottleneck" in str(want)
    return _outcome(run, copy.deepcopy(objects)) if needs_one else want


def _assert_same(got, want):
    if not isinstance(want, LABELLED):
        return
    assert isinstance(got, LABELLED), f"a {type(got).__name__}"
    got = xjax.to_numpy(got)
    if isinstance(want, xr.Variable):
        got, want = got.to_base_variable(), want.to_base_variable()
    if isinstance(want, xr.Dataset):
        assert list(got.data_vars) == list(want.data_vars), "the order of the variables differs"

    def named(obj):
        if isinstance(obj, xr.DataArray):
            return {"data": obj.variable, **obj.coords.variables}
        return obj.variables if isinstance(obj, xr.Dataset) else {"data": obj}

    for name, theirs in named(want).items():
        mine = named(got).get(name)
        if mine is not None and mine.shape == theirs.shape and mine.dtype.kind in "fc":
            assert theirs.dtype.kind in "fc", f"{name!r} is {mine.dtype}, not {theirs.dtype}"
            eps = max(np.finfo(x.dtype).eps for x in (mine, theirs)) ** 0.5
            size = abs(theirs.values[np.isfinite(theirs.values)]).max(initial=1)
            np.testing.assert_allclose(mine.values, theirs.values, eps, eps * size, err_msg=name)
            if type(mine) is xr.Variable:
                mine.values = theirs.values
        elif mine is not None:
            assert mine.dtype.kind == theirs.dtype.kind, (
                f"{name!r} is {mine.dtype}, not {theirs.dtype}"
            )
    xr.testing.assert_identical(got, want)


def _is_in_a_function_of_the_tests(error):
    """Whether a function that the test has passed in needs the values of a tracer."""
    frames = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
    files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
    is_theirs = "_call_users" in frames or any("/xarray/tests/" in file for file in files)
    return is_theirs and isinstance(error, CONCRETIZATION_ERRORS)


def _verdict(got, want):
    if isinstance(got, Exception):
        if isinstance(want, Exception):
            return "raises", ""
        if is_listed_refusal(got) or _is_in_a_function_of_the_tests(got):
            return "refused", ""
        return "raw error", "".join(traceback.format_exception(got, limit=-3))
    if isinstance(want, Exception):
        return "differs", f"NumPy data raises {want!r}"
    try:
        for pair in zip(items_of(got), items_of(want), strict=True):
            _assert_same(*pair)
    except (AssertionError, ValueError) as error:
        return "differs", str(error)
    return "agrees", ""


def judge(call):
    """The mode, the verdict and any detail, eagerly and under jit."""
    objects = [each for each in call.items if isinstance(each, LABELLED)]
    is_repeatable = not any(hasattr(each, "__next__") for each in call.items)
    if not is_repeatable or not all(map(_is_plain, objects)):
        return
    leaves = _outcome(lambda x: jax.tree.leaves(_to_jax(x)), objects)
    if isinstance(leaves, Exception) or not leaves:
        return

    def run(objects):
        return call.run(iter(objects))

    want = _on_numpy(run, objects)
    if not isinstance(want, Exception) and not all(isinstance(x, LABELLED) for x in items_of(want)):
        return

    if isinstance(want, Exception) and "unittest/mock" in "".join(traceback.format_exception(want)):
        return  # the test has broken one of NumPy's functions on purpose
    if _verdict(_on_numpy(run, objects), want)[0] == "differs":
        return  # it is random, or xarray cannot compare such objects

    def traced(objects):
        # A dict of results may have keys that JAX cannot sort.
        return items_of(run(objects))

    for mode, repeat in {"eagerly": run, "under jit": jax.jit(traced)}.items():
        verdict, detail = _verdict(_outcome(repeat, _to_jax(objects)), want)
        if verdict == "differs" and (words := listed_difference(call, mode, detail)):
            verdict, detail = "listed difference", words
        yield mode, verdict, detail
