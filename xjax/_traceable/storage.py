"""Where the values of a proxy are, and who else sees a write to them.

An array either holds its own values, or is a view of another. A view is a pure movement of cells,
so it is read by repeating that on its parent, and a write is put back into the parent. An array
from `.data` also writes through to its Variable. `memory.py` refuses any other sharing.
"""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from xjax._base.hook import Proxy
from xjax._boundary.walk import on_any_axes
from xjax._jax.arrays import numpy_dtype_for, to_host
from xjax._jax.tracing import is_tracer
from xjax._traceable.memory import current_call, state
from xjax._xarray.parts import data_of, set_data


class View(NamedTuple):
    """How to take a view's cells from its parent's, and how to give the parent new ones."""

    parent: "Storage"
    take: Callable[[jax.Array], jax.Array]
    # Gets the parent's values and the view's. Without it, the cells are found by taking positions.
    put: Callable[[jax.Array, jax.Array], jax.Array] | None = None

    def put_back(self, values: jax.Array) -> None:
        """Write the view's new values into the parent."""
        self.parent.write(on_any_axes(self.put or self._put_by_position)(self.parent.array, values))

    def _put_by_position(self, whole: jax.Array, values: jax.Array) -> jax.Array:
        cells = self.take(jnp.arange(whole.size).reshape(whole.shape))
        return whole.ravel().at[cells].set(values, unique_indices=True).reshape(whole.shape)


class Storage(Proxy):
    """The values of a proxy."""

    __slots__ = ("_held", "_owner", "_taken_from", "_view", "formula", "is_scalar")

    def __init__(
        self,
        array: jax.Array,
        *,
        owner: xr.Variable | None = None,
        view: View | None = None,
        is_scalar: bool = False,
    ) -> None:
        # Whether NumPy would have a scalar here, which cannot be written to, and not a 0-d array.
        self.is_scalar = is_scalar
        # For a mask: the values that it had at first, and the comparison that gave them.
        self.formula: tuple[jax.Array, Hashable] | None = None
        self._held, self._owner, self._view = array, owner, view
        self._taken_from = view.parent.array if view else None
        if self._taken_from is not None:
            share(array, self._taken_from)

    shape = property(lambda self: self._held.shape)
    ndim = property(lambda self: self._held.ndim)
    size = property(lambda self: self._held.size)
    dtype = property(lambda self: numpy_dtype_for(self._held.dtype))

    @property
    def array(self) -> jax.Array:
        if self._view is not None:
            if (source := self._view.parent.array) is not self._taken_from:
                self._held, self._taken_from = self._view.take(source), source
                share(self._held, source)
        elif (running := current_call()) and running.has_writes:
            self._held = running.latest(self._held, self._owner)
        return self._held

    def as_last_read(self, parent: "Storage") -> jax.Array:
        """Its values, which if it is a view of `parent` have not followed the latest writes."""
        return self._held if self._view is not None and self._view.parent is parent else self.array

    def write(self, values: jax.Array) -> None:
        """Take new values of the same shape and dtype."""
        if self._view is not None:
            self._view.put_back(values)
            return
        # JAX may have handed back one of its operands, which other objects hold too.
        before, after = self.array, jnp.copy(values)
        if self._owner is not None and data_of(self._owner) is not before:
            self._owner = None  # it has been given another array
        if self._owner is not None:
            set_data(self._owner, after)
        if running := current_call():
            running.note_write(before, after, self._owner)
        self._held = after


def share(view: jax.Array, source: jax.Array) -> None:
    """Note that NumPy might give `view` the memory of `source`."""
    if running := current_call():
        running.note_view(view, source)


class WouldFetch(BaseException):
    """NumPy's own code has asked for a host array. It is no Exception, which NumPy may swallow."""


def before_fetching(array: jax.Array) -> None:
    """Call this before the values of `array` go to the host."""
    if state.get().forbids_fetching:
        raise WouldFetch
    if (running := current_call()) and not is_tracer(array):
        running.note_fetch()


def on_host(array: jax.Array) -> np.ndarray:
    """The values as NumPy-backed xarray would hold them. For a tracer JAX raises."""
    return to_host(array, may_gather=False).astype(numpy_dtype_for(array.dtype), copy=False)
