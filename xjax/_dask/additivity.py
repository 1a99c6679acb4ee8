"""Whether the results of a program on blocks add up to its result on the whole.

They do if the only step that combines cells of two blocks is a sum, and all that follows is linear.
A later step that looks for gaps, as a mean over another dim does, may or may not spoil that.
"""

from collections.abc import Sequence

import numpy as np

from xjax._dask.moves import MOVES, known_values
from xjax._dask.spans import CELLWISE, Spans
from xjax._dask.steps import Step, Steps

_SUMS = frozenset({"reduce_sum", "scatter-add"})
_TESTS = frozenset("eq ge gt is_finite le lt ne".split())
# Linear in all their operands together, apart from positions and conditions.
_LINEAR = _SUMS | {*MOVES, *"add add_any complex conj cumsum gather imag neg real".split()}
_LINEAR |= {"reduce_precision", "scatter", "select_n", "sub"}


class Additivity:
    """What is known of a program whose inputs are cut at `edges`."""

    def __init__(
        self, steps: Steps, spans: Spans, feeds: Sequence[np.ndarray], edges: Sequence[int]
    ) -> None:
        self._spans, self._feeds = spans, feeds
        # Sums over blocks; tests of those; and cells that such tests have masked.
        self._sums, self._tests, self._masked = set[Step](), set[Step](), set[Step]()
        # The first step that rules blocks out, and whether it comes after the sum.
        self.obstacle: Step | None = None
        self.is_after_sum = self.is_in_doubt = False
        for step in (each for each in steps.needed if each in spans.known):
            first, last = spans.known[step]
            if not self._masked.isdisjoint(step.operands):
                self._masked.add(step)
            elif any(each in self._sums or each in self._tests for each in step.operands):
                if not self._goes_on(step):
                    self.obstacle, self.is_after_sum = step, True
                    return
            elif (
                np.searchsorted(edges, first, "right") < np.searchsorted(edges, last, "right")
            ).any():
                if step.name not in _SUMS:
                    self.obstacle = step
                    return
                self._sums.add(step)
        self.obstacle = next((each for each in steps.outputs if each in self._tests), None)
        self.is_after_sum = True

    def _is_blank(self, step: Step) -> bool:
        """Whether a constant can be in each block's result: it is 0, or a gap."""
        values = known_values(step, self._feeds)
        return values is not None and bool(((values == 0) | (values != values)).all())

    def _goes_on(self, step: Step) -> bool:
        """Note what a step makes of sums, and say whether blocks can still give that."""
        name, operands = step.name, step.operands
        are_sums = [each in self._sums for each in operands]
        has_tests = not self._tests.isdisjoint(operands)
        has_cells = any(
            self._spans.has_cells(x) and x not in self._sums and x not in self._tests
            for x in operands
        )
        self.is_in_doubt |= has_tests and (has_cells or any(are_sums))
        kind = np.dtype(step.options.get("new_dtype", float)).kind
        if not any(are_sums):
            (self._masked if has_cells else self._tests).add(step)
            return True
        if name in _TESTS or kind == "b":
            self._tests.add(step)
            return not has_cells
        self._sums.add(step)
        if name in _LINEAR:
            is_indexing = name == "gather" or name.startswith("scatter")
            control = 0 if name == "select_n" else 1 if is_indexing else None
            terms = [x for i, x in enumerate(operands) if i != control]
            may_be_local = name in ("concatenate", "scatter-add")
            return not (control is not None and are_sums[control]) and all(
                x in self._sums or (may_be_local and self._spans.has_cells(x)) or self._is_blank(x)
                for x in terms
            )
        if name in ("mul", "div"):
            return not has_cells and sum(are_sums) == 1 and (name == "mul" or are_sums[0])
        # A cast may round, and a kernel may be linear.
        self.is_in_doubt |= name != "convert_element_type" or kind in "iu"
        return name == "convert_element_type" or not (
            name in CELLWISE or name.startswith(("reduce_", "arg", "sort"))
        )
