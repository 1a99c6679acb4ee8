"""What a call of `xjax.traceable` keeps track of: writes, and values that have left JAX.

NumPy writes in place, and every view of the same memory shows it. JAX cannot: a write makes a new
array. So the call notes which JAX arrays NumPy would keep in one block of memory. A write to one of
them outdates all the others, and to read an outdated array is an error. `array.py` has the
proxy, and the views that do follow a write.
"""

import contextlib
import contextvars
import dataclasses
import weakref
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np

from xjax._base import hook
from xjax._base.context import changing
from xjax._base.errors import (
    CONCRETIZATION_ERRORS,
    LeftJaxError,
    unsupported,
    untraceable,
    users_line,
)
from xjax._base.types import T
from xjax._jax.arrays import is_float
from xjax._traceable import callers

# How the text of a proxy begins if it is traced.
TRACED_TEXT = "<traced"


class _Write(NamedTuple):
    before: weakref.ref[jax.Array]
    after: jax.Array
    # The Variable that was written to, if there is one.
    owner: object
    line: str


@dataclasses.dataclass
class _Memory:
    """What NumPy would keep some arrays in."""

    write: _Write | None = None
    # Set once this has turned out to be a part of another.
    part_of: "_Memory | None" = None

    def whole(self) -> "_Memory":
        memory = self
        while memory.part_of is not None:
            memory = memory.part_of
        return memory


class TraceableCall:
    """The state of one outermost call."""

    def __init__(self) -> None:
        # The last line that took the values of a JAX array to the host, and how many have.
        self.fetching_line, self.fetches = "", 0
        self.has_writes = self.has_printed_tracer = False
        # The errors from asking a tracer for its values.
        self.failures: list[Exception] = []
        # By the id of an array, for as long as it lives.
        self._memories: dict[int, tuple[weakref.ref[jax.Array], _Memory]] = {}

    def _memory_of(self, array: jax.Array) -> _Memory:
        key, memories = id(array), self._memories
        if key not in memories:
            memories[key] = weakref.ref(array, lambda _: memories.pop(key, None)), _Memory()
        return memories[key][1].whole()

    def _write_to(self, array: object) -> _Write | None:
        found = self._memories.get(id(array))
        return found[1].whole().write if found else None

    def note_view(self, view: jax.Array, source: jax.Array) -> None:
        """NumPy would, or might, give `view` the memory of `source`."""
        part, whole = self._memory_of(view), self._memory_of(source)
        if part is not whole:
            part.part_of = whole

    def note_write(self, before: jax.Array, after: jax.Array, owner: object = None) -> None:
        """NumPy would have changed `before` in place, to hold `after`."""
        self.has_writes = True
        write = _Write(weakref.ref(before), after, owner, users_line())
        self._memory_of(before).write = write

    def note_fetch(self) -> None:
        """The values of a JAX array are going to the host."""
        self.fetching_line, self.fetches = users_line(), self.fetches + 1

    def check(self, array: object) -> None:
        """Raise if a write has outdated `array`."""
        if write := self._write_to(array):
            raise unsupported(
                "Reading an array after a write to another that may share its memory",
                f"JAX arrays share no memory, so it has not seen the write at {write.line}",
                "Write to a .copy() to leave this array as it is, or else assign to this array "
                "itself. Or run the function on the host with xjax.callback(f, obj).",
            )

    def latest(self, array: jax.Array, owner: object) -> jax.Array:
        """What `array` has become, by the writes to the Variable that held it."""
        while write := self._write_to(array):
            if owner is None or write.owner is not owner or write.before() is not array:
                self.check(array)
            array = write.after
        return array

    def close(self) -> None:
        """Let go of the arrays, since a tracer must not outlive its trace."""
        self._memories.clear()
        self.failures.clear()


class State(NamedTuple):
    """What one thread is doing about `xjax.traceable`."""

    call: TraceableCall | None = None
    # Set while xarray's code runs beside pint or its like, which can wrap proxies and not JAX's.
    xarray_gets_proxies: bool = False
    # Set while NumPy's own code runs on xarray's objects: it must not come back to xjax, and in a
    # trial it must not take their values to the host.
    hides_array_function: bool = False
    forbids_fetching: bool = False


state = contextvars.ContextVar("traceable", default=State())  # noqa: B039 (a tuple)


def current_call() -> TraceableCall | None:
    """The outermost call that this thread is inside."""
    return state.get().call


@contextlib.contextmanager
def outermost_call() -> Iterator[TraceableCall]:
    """The call's state for the length of a `with` block. Nested blocks share the outermost one."""
    if running := current_call():
        yield running
        return
    running = TraceableCall()
    try:
        with changing(state, call=running):
            yield running
    finally:
        running.close()


def check_current(*arrays: object) -> None:
    """Raise if a write has outdated one of the arrays."""
    if (running := current_call()) and running.has_writes:
        for array in arrays:
            running.check(array)


@contextlib.contextmanager
def noting_failures() -> Iterator[None]:
    """Keep the error from asking a tracer for its values, in case the code catches it."""
    try:
        yield
    except CONCRETIZATION_ERRORS as error:
        hook.active.note_failure(error)
        raise


def raise_if_caught(running: TraceableCall) -> None:
    """Refuse if code has caught one of the failures, and so gone another way than on NumPy."""
    for error in running.failures:
        # A traceback ends at the frame that has caught its error.
        if (catcher := error.__traceback__) and not callers.expects_tracers(catcher.tb_frame):
            raise untraceable(
                f"The `try` round {catcher.tb_frame.f_code.co_filename}:{catcher.tb_lineno}",
                "a traced array has no values yet, and the code went on without them",
                "Leave the conversion out, or run the function with xjax.callback(f, obj).",
            ) from error


def _is_host_result(leaf: object) -> bool:
    if type(leaf) is np.ndarray or isinstance(leaf, np.generic):
        return leaf.dtype.kind in "biuc" or is_float(leaf.dtype)
    return isinstance(leaf, float | complex)


@contextlib.contextmanager
def check_still_on_jax() -> Iterator[Callable[[T], T]]:
    """Gives a function that refuses a result with host numbers, if the block has fetched any.

    Numbers from labels alone may be on the host. The others would be an error under a transform.
    """
    running = current_call()
    assert running is not None
    fetches = running.fetches

    def checked(result: T) -> T:
        if running.fetches > fetches and any(map(_is_host_result, jax.tree.leaves(result))):
            raise LeftJaxError.at(running.fetching_line)
        return result

    yield checked
