"""Whose a function is, by the code that it runs.

`functools.wraps` gives a user's function the `__name__` and `__module__` of NumPy's, so those alone
say nothing. A Python function's globals are those of the module in which it was written.
"""

import functools
import types
from typing import Literal

import numpy as np

from xjax._xarray.internals import is_computing_module

# Their functions read no state of the user's. pickle and decorators bring in Python's own.
_LIBRARIES = frozenset(
    "xjax xarray numpy pandas cftime flox jax jaxlib builtins contextlib copyreg _operator".split()
)


def _package(module: str) -> str:
    return module.partition(".")[0]


def _home(function: object) -> str:
    """The name of the module whose code a function runs first."""
    if isinstance(function, functools.partial):
        return _home(function.func)
    if isinstance(function, types.MethodType):
        return _home(function.__func__)
    if isinstance(getattr(function, "__self__", function), np.ufunc):
        return "numpy"
    if isinstance(function, np.vectorize):
        return ""
    claimed = str(getattr(function, "__module__", ""))
    if not isinstance(function, types.FunctionType):
        return type(function).__module__ if hasattr(function, "__wrapped__") else claimed
    written = str(function.__globals__.get("__name__"))
    # xjax's rows and xarray's own decorators leave a function of xarray's what it was.
    is_decorated = _package(written) in ("xjax", "xarray") and _package(claimed) == "xarray"
    return claimed if is_decorated else written


def origin(function: object) -> Literal["numpy", "xarray", "other"]:
    """Whose a function is. Ufuncs, their methods and Python's operators count as NumPy's."""
    home = _home(function)
    if _package(home) in ("numpy", "_operator"):
        return "numpy"
    return "xarray" if is_computing_module(home) else "other"


def is_library_code(function: object) -> bool:
    """Whether a function, and any that it decorates, gives the same for the same arguments."""
    wrapped = getattr(function, "__wrapped__", None)
    return _package(_home(function)) in _LIBRARIES and (wrapped is None or is_library_code(wrapped))


def is_xjax_code(function: object) -> bool:
    """Whether a function is xjax's own, and not one of the user's that xjax has decorated."""
    return _package(_home(function)) == "xjax" and is_library_code(function)
