"""Saying which line of which library cannot be traced, why, and what to do about it."""

import contextlib
import inspect
import linecache
import re
import traceback
from collections.abc import Iterator
from itertools import takewhile
from types import FrameType

import jax
import xarray as xr

from xjax._base import hook
from xjax._base.errors import (
    CONCRETIZATION_ERRORS,
    is_plumbing,
    only_numbers,
    package_of,
    users_line,
)

_HEADING = "This line cannot be traced:"
_MOST_CALLERS = 2
# What is said when a bare tracer meets a date or a duration: by JAX 0.10, JAX 0.4, and Python.
_DATE_MEETS_TRACER = re.compile(
    r"dtype\('<[mM]8\S*\) is not a valid dtype for JAX"
    r"|Traced<.* with dtype (timedelta|datetime)64\S* is not a valid JAX"
    r"|unsupported operand type(?=.*Tracer')(?=.*([Tt]imedelta|Timestamp|[Dd]atetime))"
)
CALLBACK = "xjax.callback(f, obj) runs the function on the host, also under jit, with no gradient."


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _lines(error: BaseException) -> list[tuple[FrameType, int]]:
    """The last line of each package that led to an error, from the innermost."""
    caught = (reversed(list(traceback.walk_tb(x.__traceback__))) for x in _causes(error))
    steps = [step for each in reversed(list(caught)) for step in each]
    by_package: dict[str, tuple[FrameType, int]] = {}
    # The frames beyond a transform have nothing to do with it.
    outer = traceback.walk_stack(inspect.currentframe())
    for frame, number in [*steps, *takewhile(lambda step: package_of(step[0]) != "jax", outer)]:
        if not is_plumbing(frame):
            by_package.setdefault(package_of(frame), (frame, number))
    return list(by_package.values())


def _diagnosis(error: BaseException) -> str | None:
    """The cause and the way out, if the error comes from tracing."""
    if isinstance(error, jax.errors.TracerBoolConversionError):
        return (
            "It branches on traced values, with `if`, `and`, `or` or `not`, and a trace has none "
            "yet.\nIf that only checks the input, look for an option that turns the check off. "
            f"In your own code use xr.where or xjax.cond. {CALLBACK}"
        )
    if isinstance(error, jax.errors.TracerArrayConversionError) and not hook.active.is_inside():
        return (
            "It hands a traced array to NumPy.\nWrap the function that calls it in "
            "xjax.traceable(f), inside jit or grad, and NumPy's functions run on JAX. Or write "
            f"jax.numpy in place of numpy. Failing those, {CALLBACK}"
        )
    if isinstance(error, CONCRETIZATION_ERRORS):
        return (
            "It needs the values of a traced array, as np.asarray, float and compiled code "
            f"do, and a trace has none yet.\nIn your own code leave the conversion out. {CALLBACK}"
        )
    return hook.active.diagnosis(error)


def blame(error: Exception) -> None:
    """If tracing has caused an error, note on it the line, the cause and the way out."""
    diagnoses = [x for x in map(_diagnosis, _causes(error)) if x is not None]
    lines = _lines(error) if diagnoses else []
    if not lines or any(note.startswith(_HEADING) for note in getattr(error, "__notes__", ())):
        return
    (frame, number), *callers = lines[: 1 + _MOST_CALLERS]
    file = frame.f_code.co_filename
    rows = [
        f"{_HEADING} {file}:{number}, in {frame.f_code.co_name}",
        f"    {linecache.getline(file, number).strip()}",
        *(f"  called from {x.f_code.co_filename}:{at}, in {x.f_code.co_name}" for x, at in callers),
    ]
    error.add_note("\n".join(filter(str.strip, [*rows, diagnoses[0]])))


@contextlib.contextmanager
def blaming() -> Iterator[None]:
    """`blame` any error that leaves the `with` block."""
    try:
        yield
    except Exception as error:
        if type(error) in (TypeError, ValueError) and _DATE_MEETS_TRACER.search(str(error)):
            refusal = only_numbers("Arithmetic on a traced number and a date or a duration")
            refusal.add_note(
                "To move a date on in a loop, add a fixed step to the carry's own, as in "
                "state.assign_coords(time=state.time + step)."
            )
            raise refusal from error
        blame(error)
        raise


def _variable_in(frame: FrameType) -> object:
    """The name of the array that one of xarray's functions is at, if that shows."""
    names, code = frame.f_locals, frame.f_code
    is_whole = code.co_argcount and code.co_name != "__init__"
    first = names.get(code.co_varnames[0]) if is_whole else None
    first = getattr(first, "obj", first) if type(first).__module__.startswith("xarray") else first
    if isinstance(first, xr.Dataset):
        name = names.get("name", names.get("k"))
        return name if isinstance(name, str) and name in first.data_vars else None
    return first.name if isinstance(first, xr.DataArray) else None


def whereabouts() -> str:
    """Which of xarray's operations is running, on which variable, and for which line."""
    steps = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    inside = [x for x in takewhile(is_plumbing, steps) if package_of(x) == "xarray"]
    operation = f" in {inside[-1].f_code.co_name.strip('_')}" if inside else ""
    name = next((x for x in map(_variable_in, inside) if x is not None), None)
    what = operation + ("" if name is None else f" on {name!r}")
    return f"This is{what and f'{what},'} at {users_line()}"
