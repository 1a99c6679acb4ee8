"""Handlers that explain what cannot be traced, and how to get round it."""

import sys
from collections.abc import Callable
from typing import Any

import xarray as xr

from xjax._arrays import is_tracer
from xjax._dynamic.stand_ins import OPEN_LEDGERS, refuse_mixing, refuse_stand_ins
from xjax._errors import CONCRETIZATION_ERRORS, ON_THE_HOST, unsupported, untraceable
from xjax._routing.ops.selection import subject

Function = Callable[..., Any]

_DYNAMIC_SHAPE = "the size of the result would depend on traced values"


def _variable_name(obj: Any) -> str:
    name = getattr(obj, "name", None)
    return name if isinstance(name, str) and name.isidentifier() else "obj"


def dropna(original: Function, obj: Any, dim: Any, *args: Any, **options: Any) -> Any:
    """Explain a failed `dropna`."""
    name = _variable_name(obj)
    raise untraceable(
        f"dropna({dim!r}) on {subject(obj)}",
        _DYNAMIC_SHAPE,
        f"Keep the shape and mask instead, with {name}.fillna(0) or {name}.weighted(...), "
        "or call dropna before jit.",
    ) from None


def where(original: Function, obj: Any, cond: Any, other: Any = None, drop: bool = False) -> Any:
    """Explain a failed `where(drop=True)`."""
    if not drop or _DYNAMIC_SHAPE not in str(sys.exception()):
        raise
    raise untraceable(
        f"where(drop=True) on {subject(obj)}",
        _DYNAMIC_SHAPE,
        f"Leave out drop=True: {_variable_name(obj)}.where(cond) keeps the shape, and reductions "
        "skip its NaNs. Or select before jit.",
    ) from None


def _is_traced(value: Any) -> bool:
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    if isinstance(value, list | tuple | dict):
        return any(map(_is_traced, value.values() if isinstance(value, dict) else value))
    return is_tracer(value.variable._data if isinstance(value, xr.DataArray) else value)


# The arguments of these methods that are values, not sizes, and so may be traced.
_MAY_BE_TRACED = frozenset({"fill_value", "constant_values"})


def _traced_sizes(args: tuple[Any, ...], options: dict[str, Any]) -> list[str]:
    named = args[0] if args and isinstance(args[0], dict) else {"...": args}
    every = {**named, **options}.items()
    return [str(name) for name, value in every if name not in _MAY_BE_TRACED and _is_traced(value)]


def traced_size(args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Whether a method that takes sizes or counts is given a traced one."""
    return bool(_traced_sizes(args[1:], options))


def _must_be_static(
    method: str, obj: Any, names: list[str], what: str, more: str = ""
) -> Exception:
    listed = ", ".join(name if name == "..." else f"{name}=..." for name in names)
    return untraceable(
        f"{method}({listed}) on {subject(obj)}",
        f"{what} must be known when tracing, but it is traced",
        "Make the argument that gives it static, as in jax.jit(f, static_argnames='width'), "
        f"with your argument's name.{more}",
    )


def needs_static(what: str) -> Function:
    """A handler that refuses a traced argument where `what` must be a Python value."""

    def refuse(original: Function, obj: Any, /, *args: Any, **options: Any) -> Any:
        raise _must_be_static(original.__name__, obj, _traced_sizes(args, options), what)

    return refuse


def traced_slice(
    original: Function, obj: Any, /, indexers: Any = None, *_: Any, **options: Any
) -> Any:
    """Explain an `isel` or `sel` that failed on a slice with traced ends."""
    every = {**(indexers or {}), **options}.items()
    names = [str(dim) for dim, each in every if isinstance(each, slice) and _is_traced(each)]
    if not names:
        raise
    more = " For a moving slice of fixed length, index with start + np.arange(length)."
    raise _must_be_static(original.__name__, obj, names, "the end of a slice", more) from None


def noting(operation: str, fix: str) -> Function:
    """A handler that adds an explanation to the error that JAX raised, keeping its type."""

    def annotate(original: Function, obj: Any, /, *args: Any, **options: Any) -> Any:
        error: Any = sys.exception()
        if isinstance(error, CONCRETIZATION_ERRORS):
            cause = "a traced array has no values yet"
            # An outer call knows more than an inner one, so its note replaces the other.
            error.__notes__ = [
                note for note in getattr(error, "__notes__", ()) if cause not in note
            ]
            error.add_note(str(untraceable(f"{operation} on {subject(obj)}", cause, fix)))
        raise

    return annotate


values = noting(
    ".values, or an operation that reads them,",
    "Use .data for the JAX array, xarray's own methods and NumPy ufuncs on the labelled one, "
    "or xjax.callback(f, obj, like=...) to run NumPy code on the host.",
)
truth = noting(
    "`if`, `and`, `or` or `not`",
    "Use xr.where(cond, a, b) to choose values, jax.lax.cond(cond.data, ...) to choose "
    "a branch, and & | ~ to combine conditions.",
)
index = noting(
    "Building an index",
    "Drop the traced coord with obj.drop_vars(name), or set the index outside jit.",
)


def curvefit(original: Function, obj: Any, /, *args: Any, **options: Any) -> Any:
    """Refuse `curvefit`."""
    raise unsupported(
        f"curvefit on {subject(obj)}",
        "it runs SciPy's optimiser",
        f"Use polyfit for a polynomial, or minimise the misfit with xjax.grad. {ON_THE_HOST}",
    )


def labels_are_dynamic(args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Whether some labels are standing in for others just now."""
    return bool(OPEN_LEDGERS)


def refuse_fixed_labels(
    original: Function, index: Any, other: Any, *args: Any, **options: Any
) -> Any:
    """Refuse to align dynamic labels with fixed ones."""
    refuse_mixing(index.index, other.index)
    return original(index, other, *args, **options)


def readable(original: Function, array: Any, *args: Any, **options: Any) -> Any:
    """Refuse to ask whether dynamic labels are dates or missing, which their dtype would hide."""
    refuse_stand_ins(array)
    return original(array, *args, **options)
