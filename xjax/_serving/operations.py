"""The list of what a stored export may call. Nothing on it reads or writes a file, or runs text."""

import builtins
import functools
import inspect
import operator
from collections.abc import Iterator, Sequence

import numpy as np
import xarray as xr

from xjax._base.errors import FormatError
from xjax._base.listed import OWN_OPERATIONS, Listed
from xjax._dynamic.nodes import Function, Value
from xjax._xarray.internals import IN_EXPORTS, locate
from xjax._xarray.parts import data_of

_NUMPY = """all any append argmax argmin around array_equal broadcast_to clip concatenate copy
    cumprod cumsum datetime_as_string diff digitize dot einsum expand_dims flip full_like gradient
    imag interp isclose isin max mean median min moveaxis nan_to_num nanargmax nanargmin
    nancumprod nancumsum nanmax nanmean nanmedian nanmin nanprod nanstd nansum nanvar ones_like pad
    prod ravel real repeat reshape roll round searchsorted sinc sort split squeeze stack std sum
    swapaxes take tile transpose var where zeros_like""".split()
_OPERATORS = """abs add and_ eq floordiv ge getitem gt invert le lshift lt matmul mod mul ne neg or_
    pos pow rshift setitem sub truediv xor iadd iand ifloordiv ilshift imod imul ior ipow irshift
    isub itruediv ixor""".split()
_INDEX_METHODS = {
    "PandasIndex": "concat equals from_variables isel join reindex_like rename roll sel",
    "PandasMultiIndex": "concat from_variables join rename stack unstack",
}
_VARIABLE_METHODS = {"Variable": "__getitem__ coarsen equals reduce", "IndexVariable": "equals"}


def _entries() -> Iterator[tuple[str, Listed]]:
    import scipy.special  # which JAX depends on

    yield from OWN_OPERATIONS.items()
    yield "xjax.data_of", Listed(data_of)
    yield "getattr", Listed(getattr, members={"T", "array", "imag", "real"})
    yield "len", Listed(len, is_about_form=True)
    for name in ("all", "bool", "complex", "float", "int", "object", "slice", "str"):
        yield name, Listed(getattr(builtins, name))
    yield from ((f"operator.{name}", Listed(getattr(operator, name))) for name in _OPERATORS)
    yield from ((f"numpy.{name}", Listed(getattr(np, name))) for name in _NUMPY)
    for cls in dict.fromkeys(np.dtype(code).type for code in "?bBhHiIlLefdFDMm"):
        yield f"numpy.{np.dtype(cls).name}", Listed(cls)
    for module in (np, scipy.special):
        ufuncs = ((k, x) for k, x in vars(module).items() if isinstance(x, np.ufunc))
        yield from ((f"{module.__name__}.{name}", Listed(ufunc)) for name, ufunc in ufuncs)
    for home, classes in ((xr.indexes, _INDEX_METHODS), (xr, _VARIABLE_METHODS)):
        for title, names in classes.items():
            yield f"xarray.{title}", Listed(cls := getattr(home, title))
            for name in names.split():
                yield f"xarray.{title}.{name}", Listed(_identity(getattr(cls, name)))
    for target in IN_EXPORTS:
        if place := locate(target):
            name = target.partition(":")[2].lstrip("_")
            is_about_form = name == "contains_cftime_datetimes"
            yield f"xarray.{name}", Listed(_identity(place.value), is_about_form)


def _identity(function: Value) -> Function:
    """A function without the rows that xjax has put round it."""
    return inspect.unwrap(function.__func__ if inspect.ismethod(function) else function)


@functools.cache
def operations() -> dict[str, Listed]:
    """The list, by the names that files use."""
    return dict(_entries())


@functools.cache
def _names() -> dict[int, str]:
    # Of two names for one function, as `abs` and `absolute` are, the first is written.
    return {id(_identity(x.function)): name for name, x in reversed(operations().items())}


def name_of(function: object) -> str | None:
    """The name under which this very function or class is listed, if it is."""
    return _names().get(id(_identity(function)))


def unlisted_member(name: str, args: Sequence[object]) -> str | None:
    """The attribute that a call of an operation would reach, if that is not allowed."""
    members = operations()[name].members
    if members is None or (type(args[1]) in (str, type(None)) and args[1] in members):
        return None
    return f"the attribute {args[1]!r}"


@functools.cache
def function_named(name: str) -> Function:
    """The listed function. One that takes the name of an attribute checks it on each call."""
    if name not in operations():
        raise FormatError(
            f"The file calls {name[:60]!r}, which is not on the list of operations.\nIf a newer "
            "xjax or NumPy wrote it, upgrade."
        )
    function = operations()[name].function

    def checked(*args: object, **options: object) -> Value:
        if member := unlisted_member(name, args):
            raise FormatError(f"The file reads {member[:80]}, which is not on the list.")
        return function(*args, **options)

    return function if operations()[name].members is None else checked
