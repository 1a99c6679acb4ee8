"""Telling a transform's tracers from those with which xjax records an eager operation.

A recorded operation runs as soon as it has been traced, so its code should act as it does on
concrete arrays: no gradient will be asked for, and no check on the values may be skipped.
"""

import contextlib
import contextvars
from collections.abc import Callable
from typing import NamedTuple, TypeGuard

import jax
from jax.typing import ArrayLike

from xjax._jax.internals import (
    TRACES,
    core,
    extend,
    fault_in,
)


def current_trace() -> object:
    """Something that is equal wherever the same trace of JAX's is the innermost."""
    # Before JAX 0.10 this needs an argument.
    return extend.get_opaque_trace_state("nnx") if _KNOWS_TRACES else object()


def _outside_all_traces() -> object:
    """xjax may first be imported inside one."""
    with core.eval_context() if _KNOWS_TRACES else contextlib.nullcontext():
        return current_trace()


_KNOWS_TRACES = fault_in(TRACES) is None
_NO_TRACE = _outside_all_traces()


# A flag, a value, and what to call with that value if the flag is set.
Check = tuple[jax.Array, ArrayLike, Callable[[ArrayLike], None]]


class Recording(NamedTuple):
    """The trace of an eager operation, and the errors that it raises if its values are wrong."""

    trace: object
    checks: list[Check]


recording = contextvars.ContextVar[Recording | None]("recording", default=None)


def is_eager() -> bool:
    """Whether JAX computes each step at once, since no transform is running."""
    return current_trace() == _NO_TRACE


def innermost_recording() -> Recording | None:
    """The eager operation that is being recorded, unless JAX has begun another trace inside it."""
    # A jitted helper has a trace of its own, which JAX keeps for calls under any transform.
    found = recording.get()
    return found if found is not None and found.trace == current_trace() else None


def is_transformed() -> bool:
    """Whether a transform is running. The recording of an eager operation is none."""
    return not is_eager() and innermost_recording() is None


def is_tracer(value: object) -> TypeGuard[jax.Array]:
    """Whether `value` stands for an array inside a transform."""
    return isinstance(value, jax.core.Tracer) and innermost_recording() is None
