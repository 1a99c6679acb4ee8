"""The transforms of xjax's that the running code is inside.

A loop's position holds a tracer of that loop. JAX keeps the trace of a jitted function for later
calls, when that tracer would be dead and the labels stale. So positions are seen only from the
trace that set them, and from those of xjax's transforms inside it, which JAX cannot use again.
"""

import contextlib
import contextvars
from collections.abc import Callable, Hashable
from typing import Literal, NamedTuple

import jax
import xarray as xr

from xjax._base.context import changing
from xjax._base.types import Dims, P, R
from xjax._jax.tracing import current_trace


class LoopPosition(NamedTuple):
    """One part of a dim; or a branch, which under vmap also runs for the slices that skip it."""

    kind: Literal["step", "slice", "block", "branch"]
    dim: Hashable | None
    # Gives the traced number of the part, or whether the branch is taken.
    position: Callable[[], jax.Array]
    size: int
    # The labels of all the parts, if they have any.
    labels: xr.Variable | None = None


class Enclosing(NamedTuple):
    """What the transforms round some code have done to its arguments."""

    has_dynamic_labels: bool = False
    # Whether this is the trace of `xjax.export`, whose program cannot call the host.
    is_exporting: bool = False
    # The mesh axes of the dims that `vmap` has taken out. A slice's own dims cannot have them too.
    mapped_axes: Dims = ()
    # From the outermost; and the trace that they belong to.
    loops: tuple[LoopPosition, ...] = ()
    trace: object = None


enclosing = contextvars.ContextVar("enclosing", default=Enclosing())  # noqa: B039 (a tuple)


def current_loops() -> tuple[LoopPosition, ...]:
    """The loops that this code is in, from the outermost."""
    outer = enclosing.get()
    return outer.loops if outer.loops and outer.trace == current_trace() else ()


def in_loops(*loops: LoopPosition) -> contextlib.AbstractContextManager[None]:
    """Set the loops, for the current trace."""
    return changing(enclosing, loops=loops, trace=current_trace())


def keeping_loops(f: Callable[P, R]) -> Callable[P, R]:
    """Decorate a new function that JAX is about to trace, so that it sees the current loops."""
    loops = current_loops()

    def inside(*args: P.args, **kwargs: P.kwargs) -> R:
        with in_loops(*loops):
            return f(*args, **kwargs)

    return inside if loops else f


def is_reached() -> list[jax.Array]:
    """For each branch that this code is in, whether it is taken."""
    return [each.position() for each in current_loops() if each.kind == "branch"]


def in_branch(is_taken: Callable[[], jax.Array]) -> contextlib.AbstractContextManager[None]:
    """Add a branch to the loops."""
    return in_loops(*current_loops(), LoopPosition("branch", None, is_taken, 1))
