"""A pytest plugin that hands each call which xarray's own tests make to `verdicts.judge`.

`groupby`, `rolling` and the like give a helper object. A call of one of its methods is repeated
together with the call that made it.
"""

import collections
import copy
import functools
import inspect
import json
import os
import sys

import jax
import pytest
import xarray as xr

from tests.upstream import verdicts
from tests.upstream.verdicts import Call

FUNCTIONS = """
    align apply_ufunc broadcast combine_by_coords combine_nested concat corr cov cross dot
    full_like merge ones_like polyval where zeros_like
""".split()
OPERATORS = "add sub mul truediv floordiv mod pow and or xor lt le gt ge eq ne matmul".split()
SPECIAL = {f"__{prefix}{name}__" for prefix in ("", "r", "i") for name in OPERATORS}
SPECIAL |= {"__getitem__", "__setitem__", "__neg__", "__abs__", "__invert__", "__array_ufunc__"}
HELPERS = "groupby groupby_bins resample rolling rolling_exp cumulative coarsen weighted".split()
# These are about files, dask or plots, and compute nothing.
LEFT_OUT = (
    "chunk close dump_to_store info load_async map_blocks set_close to_netcdf to_zarr".split()
)

# How many calls each line of a test has had repeated, and the calls that made the helper objects.
_repeats, _makers, _wrapped = collections.Counter(), {}, set()
_is_inside = False


def _snapshot(value):
    def one(item):
        return copy.deepcopy(item) if isinstance(item, verdicts.LABELLED) else item

    return verdicts.map_arguments(one, value)


def _repeat(call, place):
    _repeats[place, call.name] += 1
    if _repeats[place, call.name] <= int(os.environ["XJAX_REPEATS"]):
        test = os.environ["PYTEST_CURRENT_TEST"].rpartition("/")[2]
        with open(os.environ["XJAX_VERDICTS"], "a") as file:
            for mode, verdict, detail in verdicts.judge(call):
                print(
                    json.dumps([verdict, f"{place} {call.name}, {mode}, in {test}", detail]),
                    file=file,
                )


def _recorded(function, name, is_method):
    @functools.wraps(function)
    def recording(*args, **options):
        global _is_inside
        caller = sys._getframe(1)
        file = os.path.basename(caller.f_code.co_filename)
        if _is_inside or not file.startswith("test_") or "PYTEST_CURRENT_TEST" not in os.environ:
            return function(*args, **options)
        _is_inside = True
        try:
            maker = _makers.get(id(args[0]), (None, None))[1] if args else None
            target = name if is_method else function
            call = Call(target, name, *_snapshot((args[1:] if maker else args, options)), maker)
            if name not in HELPERS:
                _repeat(call, f"{file}:{caller.f_lineno}")
            result = function(*args, **options)
        finally:
            _is_inside = False
        if name in HELPERS:
            _makers[id(result)] = result, call
            _wrap_methods(type(result))
        return result

    return recording


def _wrap_methods(cls):
    if cls in _wrapped:
        return
    _wrapped.add(cls)
    for name, method in inspect.getmembers_static(cls, inspect.isfunction):
        if name in SPECIAL or not (name.startswith("_") or name in LEFT_OUT):
            setattr(cls, name, _recorded(method, name, is_method=True))


def pytest_configure():
    # So that values can be compared closely, whatever the tests' dtypes.
    jax.config.update("jax_enable_x64", True)
    for cls in verdicts.LABELLED:
        _wrap_methods(cls)
    for name in FUNCTIONS:
        setattr(xr, name, _recorded(getattr(xr, name), name, is_method=False))


@pytest.fixture(autouse=True)
def _forget_helpers():
    yield
    _makers.clear()
