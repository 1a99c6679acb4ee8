"""Checking that one trace can stand for all the steps of a loop whose carry changes its indexes.

Each step is traced with the indexes of the first carry. If a step adds one or drops one, a Python
loop would give the next step another carry, which xarray may align or select otherwise. Mostly that
changes nothing, as when zeros with no labels are added to labelled data. To find out, the step is
traced with each of the two carries, and the programs are compared.
"""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import numpy as np

from xjax._base.errors import XjaxError
from xjax._base.types import PyTree
from xjax._dynamic.blocks import Label
from xjax._jax.tracing import is_tracer
from xjax._transforms.carry import Key

# The labels to put in a carry, and with None to take out.
Changes = Mapping[Key, Label | None]


class StepFingerprint(NamedTuple):
    """What a step computes, and whether it leaves the labels of its carry as they should be."""

    program: str
    constants: list[bytes]
    moves_labels: bool

    @classmethod
    def of(cls, step: Callable[[], tuple[PyTree, bool]]) -> "StepFingerprint":
        """Trace a function that gives its arrays, and whether it has moved the labels."""
        moves: list[bool] = []

        def arrays() -> list[PyTree]:
            result, has_moved = step()
            moves.append(has_moved)
            return jax.tree.leaves(result)

        traced = jax.make_jaxpr(arrays)()
        known = (x for x in traced.consts if not is_tracer(x) and isinstance(x.dtype, np.dtype))
        # The text has the addresses of some functions.
        text = re.sub(r"0x[0-9a-f]+", "", str(traced))
        return cls(text, [np.asarray(x).tobytes() for x in jax.device_get(list(known))], moves[0])


def index_changes(first: Mapping[Key, Label], later: Mapping[Key, Label]) -> Changes:
    """The labels that have an index in only one of two carries, as the later one has them."""
    indexed = [{key for key, x in each.items() if x.xindex is not None} for each in (first, later)]
    return {key: later.get(key) for key in first | later if key in indexed[0] ^ indexed[1]}  # type: ignore[operator]


def check_later_steps(
    operation: str, changes: Changes, behaviour: Callable[[Changes], StepFingerprint]
) -> None:
    """Refuse if a step does something else once its carry has these changes."""
    if changes and behaviour({}) != behaviour(changes):
        (path, name), label = next(iter(changes.items()))
        verb, fix = (
            ("drops", f"Drop it from the first too, with .drop_vars({name!r}).")
            if label is None or label.xindex is None
            else ("adds", f"Give it to the first too, with .assign_coords({name}=...).")
        )
        raise XjaxError(
            f"{operation}: a step {verb} the index of {name!r} in the carry{path}, and the next "
            f"step would then do something else. One trace serves them all.\n{fix}"
        )
