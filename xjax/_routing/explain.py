"""Explaining what cannot be traced, and how to get round it.

xarray's code fails on a tracer wherever it happens to need a value, with an error that says nothing
of the user's call. One Explain row covers the methods listed here. It costs nothing until there is
an error. Then it looks at the arguments for a size that is traced, or else goes by the method.
"""

from collections.abc import Hashable, Iterator, Mapping

import xarray as xr

from xjax._base import hook
from xjax._base.blame import blame
from xjax._base.errors import (
    CONCRETIZATION_ERRORS,
    DynamicSizeError,
    dynamic_size,
    note_if_remote,
    untraceable,
)
from xjax._boundary.walk import flattened
from xjax._jax.tracing import is_tracer
from xjax._xarray.parts import own_data

# Methods with arguments that decide a shape, and what to call those.
_SIZES = {
    "pad": "the pad width",
    "quantile": "q",
    **dict.fromkeys(["rolling", "coarsen"], "the window size"),
    **dict.fromkeys(["shift", "roll"], "the shift"),
    **dict.fromkeys(["diff", "head", "tail", "thin", "ffill", "bfill"], "the count"),
    **dict.fromkeys(["isel", "sel"], "the end of a slice"),
}
# Their arguments that are values, not sizes, and so may be traced.
_MAY_BE_TRACED = frozenset({"fill_value", "constant_values"})

# Methods whose result has a size that depends on the values: the call, and the fix.
_SHRINKING = {
    "dropna": (
        "dropna({dim!r})",
        "Keep the shape and mask instead, with {obj}.fillna(0) or {obj}.weighted(...), "
        "or call dropna before jit.",
    ),
    "where": (
        "where(drop=True)",
        "Leave out drop=True: {obj}.where(cond) keeps the shape, and reductions skip its NaNs. "
        "Or select before jit.",
    ),
}

# Methods that read the values themselves: what to call that, and the fix.
_READING = {
    **dict.fromkeys(
        ["values", "to_numpy", "item"],
        (
            ".values, or an operation that reads them,",
            "Use .data for the JAX array, or xarray's own methods and NumPy ufuncs on the labelled "
            "one.",
        ),
    ),
    "__bool__": (
        "`if`, `and`, `or` or `not`",
        "Use xr.where(cond, a, b) to choose values, jax.lax.cond(cond.data, ...) to choose "
        "a branch, and & | ~ to combine conditions.",
    ),
    "safe_cast_to_index": (
        "Building an index",
        "Drop the traced coord with obj.drop_vars(name), or set the index outside jit.",
    ),
}
_NO_VALUES = "a traced array has no values yet"

_CONVERSIONS = ("values", "to_numpy", "__bool__")
TARGETS = (
    *(f"{cls}.{name}" for cls in ("DataArray", "Dataset") for name in [*_SIZES, *_SHRINKING]),
    *(f"{cls}.{name}" for cls in ("DataArray", "Variable") for name in _CONVERSIONS),
    *("DataArray.item", "Variable.pad", "concat", "Dataset.polyfit", "indexes:safe_cast_to_index"),
)


def subject(obj: object) -> str:
    """How an error message names an object."""
    if isinstance(obj, xr.Dataset):
        names = [name for name in obj.data_vars if isinstance(name, str)]
        return ", ".join(map(repr, names[:3])) + "..." * (len(names) > 3) or "the array"
    name = getattr(obj, "name", None)
    return "the array" if name is None else repr(name)


def _is_traced(value: object) -> bool:
    items = (value.start, value.stop, value.step) if isinstance(value, slice) else value
    return any(
        is_tracer(own_data(x) if isinstance(x, xr.DataArray) else x) for x in flattened(items)
    )


def _traced_sizes(
    method: str, args: tuple[object, ...], options: Mapping[str, object]
) -> Iterator[str]:
    """The arguments that are traced but must not be, as a message shows them."""
    for name, value in [*((None, each) for each in args), *options.items()]:
        for key, each in value.items() if isinstance(value, Mapping) else [(name, value)]:
            is_size = isinstance(each, slice) or method not in ("isel", "sel")
            if is_size and name not in _MAY_BE_TRACED and _is_traced(each):
                yield "..." if key is None else f"{key}=..."


def _check_sizes(
    method: str, obj: object, args: tuple[object, ...], options: Mapping[str, object]
) -> None:
    if traced := ", ".join(_traced_sizes(method, args, options)):
        moving = " For a moving slice of fixed length, index with start + np.arange(length)."
        raise untraceable(
            f"{method}({traced}) on {subject(obj)}",
            f"{_SIZES[method]} must be known when tracing, but it is traced",
            "Make the argument that gives it static, as in jax.jit(f, static_argnames='width'), "
            f"with your argument's name.{moving * (method in ('isel', 'sel'))}",
        ) from None


def _traced_dim_coords(obj: object) -> list[Hashable]:
    coords = obj.coords.items() if isinstance(obj, xr.DataArray | xr.Dataset) else ()
    return [name for name, coord in coords if coord.dims == (name,) and _is_traced(coord)]


def explain(
    error: Exception, method: str, obj: object = None, /, *args: object, **options: object
) -> None:
    """Add a note to an error that a tracer caused, or raise a clearer one."""
    note_if_remote(error)
    if "'_DimExpr' object" in str(error):  # xarray 2023.12 numbers the cells of unlabelled dims
        error.add_note(f"This xarray's {method} needs fixed sizes. Upgrade it, or export for one.")
    elif method in _SIZES:
        _check_sizes(method, obj, args, options)
    elif method in _SHRINKING:
        shrinks = method == "dropna" and isinstance(error, CONCRETIZATION_ERRORS)
        if shrinks or isinstance(error, DynamicSizeError):
            name = getattr(obj, "name", None)
            words = {
                "obj": name if isinstance(name, str) and name.isidentifier() else "obj",
                "dim": args[0] if args else options.get("dim"),
            }
            call, fix = (text.format(**words) for text in _SHRINKING[method])
            raise dynamic_size(f"{call} on {subject(obj)}", fix) from None
    elif method == "concat" and isinstance(obj, list | tuple) and "index" in str(error):
        for name in (name for each in obj for name in _traced_dim_coords(each)):
            fix = f"Drop them from each object, with obj.drop_vars({name!r}), or join outside jit."
            error.add_note(str(untraceable(f"Joining the labels of {name!r}", _NO_VALUES, fix)))
            break
    elif method in _READING and isinstance(error, CONCRETIZATION_ERRORS):
        operation, fix = _READING[method]
        # An outer call knows more than an inner one, so its note replaces the other.
        error.__notes__ = [
            note for note in getattr(error, "__notes__", ()) if _NO_VALUES not in note
        ]
        error.add_note(str(untraceable(f"{operation} on {subject(obj)}", _NO_VALUES, fix)))
        hook.active.note_failure(error)
        blame(error)


def has_traced_window(obj: object, /, *args: object, **options: object) -> bool:
    """Whether `coarsen` is given a traced size. It would fail only later, in a reduction."""
    return any(_traced_sizes("coarsen", args, options))


def refuse_window(original: object, obj: object, /, *args: object, **options: object) -> None:
    """Refuse such a `coarsen`."""
    _check_sizes("coarsen", obj, args, options)
