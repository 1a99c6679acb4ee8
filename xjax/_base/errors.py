"""The errors that xjax raises, and the wording they share."""

import difflib
import dis
import importlib
import inspect
import itertools
import linecache
import pickle
import warnings
from collections.abc import Hashable, Iterable
from types import FrameType, ModuleType

import jax
import pandas as pd

# What JAX raises when code asks a tracer for its value.
CONCRETIZATION_ERRORS = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)
# What code raises when it meets a value of another type, or other labels, than it was written for.
# If xjax gave it such a value, it may trace again after one of these. Any other is the user's.
MISMATCH_ERRORS = (
    AssertionError,
    AttributeError,
    LookupError,
    NotImplementedError,
    OverflowError,
    TypeError,
    ValueError,
    pd.errors.InvalidIndexError,
    pickle.PickleError,
)

_NOT_THE_USER = ("xjax", "jax", "contextlib")
_PLUMBING = (*_NOT_THE_USER, "jaxlib", "xarray", "numpy", "pandas", "functools", "copy")


class XjaxError(ValueError):
    """The base of xjax's own errors."""


class UnsupportedError(XjaxError, TypeError):
    """An operation that works on NumPy data cannot run on this JAX data.

    JAX reports such faults as TypeError and xarray as ValueError, so this is both.
    """


class DynamicSizeError(UnsupportedError):
    """The size of a result would depend on traced values."""


class IntegerOverflowError(UnsupportedError, OverflowError):
    """Integers would wrap round in JAX's 32 bits, where NumPy's 64 might hold them."""


class LeftJaxError(UnsupportedError):
    """A result of `xjax.traceable` was computed on the host."""

    @classmethod
    def at(cls, line: str) -> "LeftJaxError":
        """The error for values that this line has fetched."""
        return cls(
            "The result has left JAX, so it would have no gradient and could not run under jit. "
            f"Its values were taken to the host at {line}\nIn your own code leave the conversion "
            "out, and make new arrays with np.zeros_like(x). Or use xjax.callback(f, obj)."
        )


class LeakError(XjaxError):
    """Dynamic labels are read after their trace has ended."""


class FormatError(XjaxError):
    """Data that `xjax.io` cannot write, or input that it cannot read."""


class SpecError(XjaxError, TypeError):
    """A value does not meet its annotation from `xjax.typing`."""


class NotFiniteError(XjaxError, FloatingPointError):
    """`xjax.debug.check_finite` has met a NaN or an infinity."""


class XjaxWarning(UserWarning):
    """The base of xjax's own warnings."""


class MismatchWarning(XjaxWarning):
    """A scalar coord or a name in `dynamic` does not fit the data, and the call goes on."""


class RecompileWarning(XjaxWarning):
    """A function keeps being compiled again because its labels change."""


def dynamic_size(operation: str, fix: str) -> DynamicSizeError:
    """The error for an operation whose result has no fixed size."""
    cause = "the size of the result would depend on traced values"
    return DynamicSizeError(*untraceable(operation, cause, fix).args)


def untraceable(operation: str, cause: str, fix: str) -> UnsupportedError:
    """The error for an operation that needs values which a trace does not have."""
    return UnsupportedError(f"{operation} cannot run under jit: {cause}.\n{fix}")


def unsupported(operation: str, cause: str, fix: str) -> UnsupportedError:
    """The error for an operation that has no JAX form, traced or not."""
    return UnsupportedError(f"{operation} cannot run on JAX data: {cause}.\n{fix}")


def only_numbers(operation: str) -> UnsupportedError:
    """The error for traced data that meets text or dates."""
    return untraceable(
        operation,
        "JAX holds only numbers",
        "Use numbers in their place: codes for text, or (time - time[0]) / "
        "np.timedelta64(1, 'h') for dates. Or do this step outside jit.",
    )


ON_THE_HOST = "Run it on the host with xjax.callback(f, obj), which works under jit too."


def no_jax_form(operation: str, fix: str = ON_THE_HOST) -> UnsupportedError:
    """The error for a function that xjax lacks, or with `name(option=...)` for an option of one."""
    what = "this option" if "=" in operation else "it"
    return unsupported(operation, f"xjax has no JAX form of {what}", fix)


def note_if_remote(error: Exception) -> None:
    """Add the fix to JAX's error for reading data that another process holds."""
    note = (
        "Other processes hold parts of this data. Call xjax.to_numpy(obj) in all of them to gather "
        "it, or xjax.io.to_zarr(obj, store) to have each write its own."
    )
    is_remote = "non-addressable" in str(error) or "not fully addressable" in str(error)
    if is_remote and note not in getattr(error, "__notes__", ()):
        error.add_note(note)


def suggestion(name: Hashable, known: Iterable[Hashable]) -> str:
    """A sentence that offers the nearest of the `known` names, or lists them."""
    names = [str(each) for each in known]
    nearest = difflib.get_close_matches(str(name), names, n=1, cutoff=0.5)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from {names}."


def package_of(frame: FrameType) -> str:
    """The top-level package whose code a frame runs."""
    return frame.f_globals.get("__name__", "").partition(".")[0]


def _first_frame_outside(*packages: str) -> tuple[int, FrameType | None]:
    level, frame = 0, inspect.currentframe()
    while frame and package_of(frame) in packages:
        level, frame = level + 1, frame.f_back
    return level, frame


def warn(category: type[XjaxWarning], message: str) -> None:
    """Give a warning that points to the first line outside xjax and JAX."""
    warnings.warn(message, category, stacklevel=_first_frame_outside(*_NOT_THE_USER)[0])


def is_plumbing(frame: FrameType) -> bool:
    """Whether a frame is in code that only passes the user's calls on."""
    return package_of(frame) in _PLUMBING


def users_line() -> str:
    """The line of the user's code that has led to this call, and where it is."""
    _, frame = _first_frame_outside(*_PLUMBING)
    file, number = (frame.f_code.co_filename, frame.f_lineno) if frame else ("?", 0)
    return f"{file}:{number}: {linecache.getline(file, number).strip()}".removesuffix(": ")


def import_extra(module: str, *, extra: str, package: str) -> ModuleType:
    """Import an optional dependency, or say what to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This feature needs {package}. Install it with `pip install {package}`, "
            f'or install the extra xjax[{extra}] from a checkout: `pip install ".[{extra}]"`.'
        ) from error


def next_instructions(count: int, frame: FrameType | None = None) -> list[str]:
    """The names of the next things that Python will do in a frame, by default the user's."""
    frame = frame or _first_frame_outside(*_PLUMBING)[1]
    later = (
        (x for x in dis.get_instructions(frame.f_code) if x.offset > frame.f_lasti) if frame else ()
    )
    return [each.opname for each in itertools.islice(later, count)]
