"""Finding the first cell that is NaN or infinite, and saying where it is."""

import dataclasses
import functools
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from xjax._base.errors import NotFiniteError
from xjax._base.types import Dims, Values
from xjax._boundary.describe import label_text
from xjax._dynamic.shipping import CallbackPayload
from xjax._jax.tracing import is_tracer
from xjax._kernels.checks import VALUE, despite_unchecked, raise_if_any
from xjax._kernels.framework.alarms import Arrays, Slice, raise_if
from xjax._kernels.framework.modes import numpy_rules


class Subject(NamedTuple):
    """What a report needs to know of one array."""

    title: str
    dims: Dims | None
    # The number of the object that it is in, whose coords label it.
    owner: int


class Context(NamedTuple):
    """What a check needs at run time, beside the arrays."""

    # For each array, the cells that need not be finite.
    allowed: Sequence[Values | None]
    # A Dataset of the coords of each object.
    coords: Mapping[int, CallbackPayload]
    # The position of each enclosing step or slice, and the labels of its dim.
    places: Sequence[tuple[jax.Array, CallbackPayload]]


def _is_bad(values: Values, allowed: Values | None) -> Values:
    bad = ~(np if isinstance(values, np.ndarray) else jnp).isfinite(values)
    return bad if allowed is None else bad & ~allowed


def _faults(values: Values, allowed: Values | None) -> Values:
    """1 for NaN, 2 for infinity, and 0 for a cell that passes: all that the host need be sent."""
    return _is_bad(values, allowed).astype(np.int8) * (1 + (values == values).astype(np.int8))


def _cell(dims: Dims | None, cell: Sequence[int], coords: xr.Dataset | None) -> str:
    if dims is None or coords is None:
        return f" at index {list(cell)}" if cell else ""
    at = dict(zip(dims, cell, strict=True))
    words = [f"{dim}[{i}]" for dim, i in at.items() if dim not in coords.coords]
    for name in sorted(coords.coords, key=lambda name: name not in at):
        variable = coords.variables[name]
        if set(variable.dims) <= set(at):
            label = variable.values[tuple(at[dim] for dim in variable.dims)]
            words.append(f"{name}={label_text(label)}")
    return f" at {', '.join(words)}" if words else ""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class FiniteCheck:
    """One call of `check_finite`. It outlives its trace, so it holds no tracers."""

    subjects: Sequence[Subject]
    # The kind, the dim and the size of each enclosing step or slice.
    places: Sequence[tuple[str, Hashable, int]]
    context: jax.tree_util.PyTreeDef
    line: str
    # A stored program cannot send the cells to the host, so its error names only the variable.
    is_exported: bool
    is_gradient: bool = False

    def _what(self, number: int) -> str:
        return f"The {'gradient' if self.is_gradient else 'value'} of {self.subjects[number].title}"

    @numpy_rules()
    def __call__(self, arrays: Mapping[int, Values], leaves: Arrays) -> dict[int, Values]:
        """The arrays, once they have passed. `leaves` are those of the `Context`."""
        context: Context = self.context.unflatten(leaves)
        given = {i: (x, context.allowed[i]) for i, x in arrays.items()}
        if self.is_exported:
            for i, (values, allowed) in given.items():
                problem = NotFiniteError(f"{self._what(i)} is {VALUE} in some cells.")
                with despite_unchecked():
                    raise_if_any(_is_bad(values, allowed), problem, values)
            return dict(arrays)
        flag = functools.reduce(lambda a, b: a | b, (_is_bad(*x).any() for x in given.values()))

        def evidence() -> tuple[dict[int, Values], Context]:
            return {i: _faults(*x) for i, x in given.items()}, context._replace(allowed=())

        failed = raise_if(flag, evidence, self._report)
        return {
            i: jnp.where(failed, jnp.zeros_like(x), x) if failed is not None and is_tracer(x) else x
            for i, x in arrays.items()
        }

    def _report(self, vmapped: Slice, evidence: tuple[Mapping[int, Values], Context]) -> None:
        all_faults, context = jax.device_get(evidence)
        first, *others = (i for i in sorted(all_faults) if all_faults[i].any())
        faults, (_, dims, owner) = all_faults[first], self.subjects[first]
        cell = tuple(map(int, np.unravel_index(np.argmax(faults > 0), faults.shape)))
        coords = context.coords[owner].opened() if owner in context.coords else None
        what = self._what(first)
        lines = [
            f"{what} is {'NaN' if faults[cell] == 1 else 'infinite'}{_cell(dims, cell, coords)}.",
            f"Not finite: {np.count_nonzero(faults)} of its {faults.size} cells"
            + "".join(f", and some of {self.subjects[i].title}" for i in others[:3])
            + ".",
            *self._whereabouts(vmapped, context),
            f"The check is at {self.line}",
            "The cause is in the derivative of what comes after it, such as a root of 0, or "
            "jax.numpy on NaN."
            if self.is_gradient
            else "The cause comes before it. If these cells are meant to be gaps, pass allow=.",
        ]
        raise NotFiniteError("\n".join(lines))

    def _whereabouts(self, vmapped: Slice, context: Context) -> list[str]:
        lines = []
        for (kind, dim, _), (position, payload) in zip(self.places, context.places, strict=True):
            along, labels = "" if dim is None else f" along {dim!r}", payload.opened()
            label = "" if labels is None else f", where {dim}={label_text(labels.values[position])}"
            lines.append(f"This is in {kind} {position}{along}{label}.")
        number, total = jax.device_get(vmapped)
        if total > math.prod(size for kind, _, size in self.places if kind == "slice"):
            lines.append(f"This is in slice {number} of the {total} that vmap makes.")
        return lines
