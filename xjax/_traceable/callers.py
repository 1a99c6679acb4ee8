"""All that `xjax.traceable` decides by looking at the frame of a caller.

Nothing else will do, because the same call must give two answers. A library that reads `.data`
needs a proxy, and xarray, which reads it in the middle of that library's call, needs the plain
one. Neither passes anything that tells them apart, and a flag would have to be set by each of
xarray's methods. So each function here names the upstream code that it depends on.
"""

import dis
import os
import sys
from types import FrameType

import xarray as xr

from xjax._base.errors import is_plumbing, package_of

# By file and not by package, since a doctest has the package of its module and is a user's code.
XJAX = (os.path.dirname(os.path.dirname(__file__)) + os.sep,)
XARRAY_OR_XJAX = (*XJAX, os.path.dirname(xr.__file__) + os.sep)


def _caller() -> FrameType:
    """The frame that has called the method that asks the question."""
    return sys._getframe(3)


def row_is_reached_from(folders: tuple[str, ...]) -> bool:
    """For a handler: whether the caller of the row's target, such as `.data`, is in `folders`."""
    return sys._getframe(3).f_code.co_filename.startswith(folders)


def would_fetch_an_ndarray() -> bool:
    """JAX, xarray (`as_compatible_data`) and xjax call `np.asarray` on what passes for one."""
    return package_of(_caller()) in ("jax", "xarray", "xjax")


def shares_a_namespace() -> bool:
    """xarray's `get_array_namespace` picks one for all operands, and pint's need NumPy's."""
    return package_of(_caller()) == "xarray"


def is_jax_primitive() -> bool:
    """JAX 0.6's `get_aval` takes a proxy for a constant. Later ones refuse it themselves."""
    return _caller().f_code.co_name == "get_aval"


def is_assigning() -> bool:
    """Whether the caller is at `x[key] = value`, and not in compiled code that does that.

    NumPy's `Generator.shuffle` swaps the rows of anything but a real ndarray with
    `x[i], x[j] = x[j], x[i]`. It takes them for copies, and a view would show the first write.
    """
    frame = _caller()
    return dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("STORE_")


def expects_tracers(frame: FrameType) -> bool:
    """Whether code that has caught a tracer's error comes to the same answer, or means to."""
    names_the_error = any(x.startswith(("Tracer", "Concretization")) for x in frame.f_code.co_names)
    # SciPy's array-api-compat calls `bool` on an array to find out whether it is traced.
    return is_plumbing(frame) or names_the_error or frame.f_code.co_name == "is_lazy_array"
