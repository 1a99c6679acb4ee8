"""Running the steps of an eager operation as one compiled program.

Without jit, JAX compiles and runs each step of an operation on its own, and stores every array in
between. Here the operation is traced instead. Each array and number that the trace has met becomes
an input, labels included, and what is left is a list of steps. That list is the key of the
compiled program. So labels or options that lead to the same steps compile nothing.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import jax
from jax.typing import ArrayLike

from xjax._base.context import setting
from xjax._jax.internals import (
    CUSTOM_JVP,
    ITS_PROGRAM,
    extend,
)
from xjax._jax.tracing import Check, Recording, current_trace, recording
from xjax._kernels.framework.modes import allowing_transfers, numpy_rules

# Where a value is. Those that the steps make count up from 0, and the inputs down from -1.
Slots = tuple[int, ...]


class _Step(NamedTuple):
    primitive: extend.Primitive
    options: tuple[tuple[str, Hashable], ...]
    operands: Slots


@functools.lru_cache(maxsize=2048)
def _program(steps: tuple[_Step, ...], results: Slots) -> Callable[..., list[jax.Array]]:
    @numpy_rules()
    def eager_operation(*inputs: jax.Array) -> list[jax.Array]:
        made: list[jax.Array] = []

        def read(slots: Slots) -> list[jax.Array]:
            return [made[slot] if slot >= 0 else inputs[~slot] for slot in slots]

        for primitive, options, operands in steps:
            result = primitive.bind(*read(operands), **dict(options))
            made += result if primitive.multiple_results else [result]
        return read(results)

    return jax.jit(eager_operation)


class FlatJaxpr:
    """A jaxpr as a list of steps that can be compared, and the constants that those take."""

    def __init__(self, traced: extend.ClosedJaxpr) -> None:
        self.steps: list[_Step] = []
        self.constants: list[ArrayLike] = []
        self._arity, self._count = len(traced.in_avals), 0
        self.results = self._add(traced, tuple(~i for i in range(self._arity)))

    def _input(self, value: ArrayLike) -> int:
        self.constants.append(value)
        return -self._arity - len(self.constants)

    def _add(self, traced: extend.ClosedJaxpr, arguments: Slots) -> Slots:
        """Take in the steps of a jaxpr, and say where its results are."""
        jaxpr = traced.jaxpr
        given = *map(self._input, traced.consts), *arguments
        slots = dict(zip((*jaxpr.constvars, *jaxpr.invars), given, strict=True))

        def find(atoms: Sequence[extend.Var | extend.Literal]) -> Slots:
            return tuple(
                self._input(x.val) if isinstance(x, extend.Literal) else slots[x] for x in atoms
            )

        for equation in jaxpr.eqns:
            operands = find(equation.invars)
            if equation.primitive.name == CUSTOM_JVP:
                # Its rule is a new object on each trace, and no derivative will be taken.
                made = self._add(equation.params[ITS_PROGRAM], operands)
            else:
                # JAX 0.4 has lists among the options of `device_put`.
                options = (
                    (k, tuple(v) if type(v) is list else v) for k, v in equation.params.items()
                )
                self.steps.append(_Step(equation.primitive, tuple(options), operands))
                made = tuple(range(self._count, self._count + len(equation.outvars)))
                self._count += len(made)
            slots.update(zip(equation.outvars, made, strict=True))
        return find(jaxpr.outvars)


class EagerJaxpr(FlatJaxpr):
    """A function of arrays as the steps that it took when it was traced. A call repeats them."""

    def __init__(
        self, function: Callable[..., Sequence[jax.Array]], arrays: Sequence[jax.Array]
    ) -> None:
        checks: list[Check] = []

        def recorded(*tracers: jax.Array) -> list[ArrayLike]:
            with setting(recording, Recording(current_trace(), checks)):
                return [*function(*tracers), *(x for check in checks for x in check[:2])]

        super().__init__(jax.make_jaxpr(recorded)(*arrays))
        self._reports = [report for _, _, report in checks]
        self._program = _program(tuple(self.steps), self.results)

    @property
    def nbytes(self) -> int:
        """The memory that its constants take."""
        return sum(getattr(each, "nbytes", 0) for each in self.constants)

    def __call__(self, arrays: Sequence[jax.Array]) -> list[jax.Array]:
        """The function's results, or the error of the first of its checks that fails."""
        if not self.results:
            return []
        values = allowing_transfers(self._program)(*arrays, *self.constants)
        count = len(values) - 2 * len(self._reports)
        for i, report in enumerate(self._reports):
            if jax.device_get(values[count + 2 * i]):
                report(values[count + 2 * i + 1])
        return values[:count]
