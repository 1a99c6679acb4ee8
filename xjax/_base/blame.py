"""Saying which line of which library cannot be traced, why, and what to do about it."""

import contextlib
import inspect
import linecache
import traceback
from collections.abc import Callable, Iterator
from itertools import takewhile
from types import FrameType

import jax
import numpy as np

from xjax._base.arrays import is_float
from xjax._base.errors import (
    CONCRETIZATION_ERRORS,
    LeftJaxError,
    UnsupportedError,
    is_plumbing,
    package_of,
)
from xjax._base.types import T
from xjax._traceable.loan import current_loan

_HEADING = "This line cannot be traced:"
_MOST_CALLERS = 2
# What newer and older JAX say when a lent array reaches one of their primitives.
_REFUSALS_OF_JAX = ("__jax_array__", "Tracer'> is not a valid JAX type")
# What SciPy says when it is given both NumPy's arrays and JAX's.
_REFUSAL_OF_SCIPY = "Multiple namespaces"
_CALLBACK = "xjax.callback(f, obj) runs the function on the host, also under jit, with no gradient."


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
    loan = current_loan.get()
    if isinstance(error, jax.errors.TracerBoolConversionError):
        return (
            "It branches on traced values, with `if`, `and`, `or` or `not`, and a trace has none "
            "yet.\nIf that only checks the input, look for an option that turns the check off. "
            f"In your own code use xr.where or xjax.cond. {_CALLBACK}"
        )
    if isinstance(error, jax.errors.TracerArrayConversionError) and not loan:
        return (
            "It hands a traced array to NumPy.\nWrap the function that calls it in "
            "xjax.traceable(f), inside jit or grad, and NumPy's functions run on JAX. Or write "
            f"jax.numpy in place of numpy. Failing those, {_CALLBACK}"
        )
    if isinstance(error, CONCRETIZATION_ERRORS):
        return (
            "It needs the values of a traced array, as np.asarray, float and compiled code "
            f"do, and a trace has none yet.\nIn your own code leave the conversion out. {_CALLBACK}"
        )
    if loan and isinstance(error, UnsupportedError) and not isinstance(error, LeftJaxError):
        return "" if "xjax.callback" in str(error) else _CALLBACK
    if loan and loan.fetches and "read-only" in str(error):
        return f"It writes to the host copy that was made at {loan.fetching_line}\n{_CALLBACK}"
    if loan and loan.fetches and _REFUSAL_OF_SCIPY in str(error):
        return f"It mixes JAX data with the host copy made at {loan.fetching_line}\n{_CALLBACK}"
    if loan and any(words in str(error) for words in _REFUSALS_OF_JAX):
        return (
            "It needs a plain JAX array, not a lent one.\nPass jnp.asarray(x) or xjax.unwrap(obj)."
        )
    if loan and "LentArray" in str(error):
        return f"It needs a real NumPy array, not the one that xjax.traceable lends.\n{_CALLBACK}"
    return None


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
        blame(error)
        raise


def _is_host_result(leaf: object) -> bool:
    if type(leaf) is np.ndarray or isinstance(leaf, np.generic):
        return leaf.dtype.kind in "biuc" or is_float(leaf.dtype)
    return isinstance(leaf, float | complex)


@contextlib.contextmanager
def check_still_on_jax() -> Iterator[Callable[[T], T]]:
    """Gives a function that refuses a result with host numbers, if the block has fetched any.

    Numbers from labels alone may be on the host. The others would be an error under a transform.
    """
    loan = current_loan.get()
    assert loan is not None
    fetches = loan.fetches

    def checked(result: T) -> T:
        if loan.fetches > fetches and any(map(_is_host_result, jax.tree.leaves(result))):
            raise LeftJaxError.at(loan.fetching_line)
        return result

    yield checked
