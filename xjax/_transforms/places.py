"""Which step of a scan, or slice of a vmap, the code that is being traced stands for.

A place holds a tracer of its loop. JAX keeps the trace of a jitted function for later calls, when
that tracer would be dead and the labels stale. So places are seen only from the trace that set
them, and from those of xjax's transforms inside it, which JAX cannot use again.
"""

import contextlib
import contextvars
from collections.abc import Callable, Hashable
from typing import Literal, NamedTuple

import jax
import xarray as xr

from xjax._base.context import setting
from xjax._base.types import P, R
from xjax._jax.tracing import current_trace


class LoopPosition(NamedTuple):
    """One part of a dim."""

    kind: Literal["step", "slice", "block"]
    dim: Hashable | None
    # Gives the traced number of the part.
    position: Callable[[], jax.Array]
    size: int
    # The labels of all the parts, if they have any.
    labels: xr.Variable | None = None


_places = contextvars.ContextVar[tuple[object, tuple[LoopPosition, ...]]](
    "places", default=(None, ())
)


def current_places() -> tuple[LoopPosition, ...]:
    """The places that this code is in, from the outermost."""
    trace, places = _places.get()
    return places if places and trace == current_trace() else ()


def in_loops(*places: LoopPosition) -> contextlib.AbstractContextManager[None]:
    """Set the places, for the current trace."""
    return setting(_places, (current_trace(), places))


def keeping_places(f: Callable[P, R]) -> Callable[P, R]:
    """Decorate a new function that JAX is about to trace, so that it sees the current places."""
    places = current_places()

    def placed(*args: P.args, **kwargs: P.kwargs) -> R:
        with in_loops(*places):
            return f(*args, **kwargs)

    return placed if places else f
