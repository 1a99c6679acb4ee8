"""Checks on values as a result of a program, since a stored one cannot call the host.

The program is traced again with one more value running through it, its `Alarm`. That says which
check was the first to fail, and on what value. The server raises the error once it has run.
"""

from __future__ import annotations

import builtins
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xjax._base import errors
from xjax._base.types import PyTree
from xjax._formats.reading import Tree, parse_dtype
from xjax._jax.internals import JAXPRS, PLAIN_CALLS, PRUNING, core, extend, partial_eval, require
from xjax._jax.tracing import is_tracer
from xjax._kernels.checks import CHECK, Fault, raise_if_any
from xjax._kernels.framework.modes import numpy_rules
from xjax._serving.archive import without_folder

# The number of the check, or 0; and then the bits of the value, in one word or two.
Alarm = jax.Array
Arrays = Sequence[jax.Array]

_KINDS: dict[str, type[Exception]] = {
    name: cls
    for module in (builtins, np.linalg, errors)
    for name, cls in vars(module).items()
    if name.endswith("Error") and isinstance(cls, type)
}


class Check(NamedTuple):
    """An error that a program may ask for, and the dtype of the value in its message."""

    fault: Fault
    dtype: np.dtype

    def encoded(self) -> Tree:
        """Its plain tree."""
        kind = next(x.__name__ for x in self.fault.kind.__mro__ if _KINDS.get(x.__name__) is x)
        return [kind, self.fault.message, without_folder(self.fault.place), self.dtype.name]

    @classmethod
    def decoded(cls, kind: str, message: str, place: str, dtype: str) -> Check:
        """The reverse of `encoded`."""
        return cls(Fault(_KINDS[kind], str(message), str(place)), parse_dtype(dtype, "a check"))


def raise_for(alarm: Alarm, checks: Sequence[Check]) -> None:
    """Raise the error that an alarm asks for, if it asks for one."""
    if is_tracer(alarm):  # the export is a part of a larger program
        for number, (fault, dtype) in enumerate(checks, 1):
            value = alarm[1:].view(dtype)[0]
            raise_if_any(alarm[0] == number, fault.kind(f"{fault.message}\n{fault.place}"), value)
    elif (words := jax.device_get(alarm))[0]:
        fault, dtype = checks[words[0] - 1]
        fault.raise_for(words[1:].view(dtype)[0])


def _programs_in(step: extend.JaxprEqn) -> list[PyTree]:
    options = (x if isinstance(x, tuple) else [x] for x in step.params.values())
    return [
        x for x in itertools.chain(*options) if isinstance(x, extend.Jaxpr | extend.ClosedJaxpr)
    ]


def _opened(program: PyTree) -> PyTree:
    return getattr(program, "jaxpr", program)


def _with_ends(
    jaxpr: PyTree, inputs: Sequence[PyTree], outputs: Sequence[PyTree], **changes: object
) -> PyTree:
    """A jaxpr with other inputs and outputs. Older JAX wants one name for each."""
    names = {"arg_names": ("",) * len(inputs), "result_paths": ("",) * len(outputs)}
    about = jaxpr.debug_info and jaxpr.debug_info._replace(**names)
    return jaxpr.replace(invars=inputs, outvars=outputs, debug_info=about, **changes)


def _has_check(step: extend.JaxprEqn) -> bool:
    inner = (each for program in _programs_in(step) for each in _opened(program).eqns)
    return step.primitive.name == CHECK or any(map(_has_check, inner))


class _Tracing:
    """Runs programs with an alarm, and lists their checks."""

    def __init__(self) -> None:
        self.checks: list[Check] = []

    def run(self, program: PyTree, alarm: Alarm, *inputs: jax.Array) -> tuple[Alarm, Arrays]:
        jaxpr, constants = _opened(program), getattr(program, "consts", ())
        values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*constants, *inputs), strict=True))

        def read(variable: PyTree) -> jax.Array:
            return variable.val if isinstance(variable, extend.Literal) else values[variable]

        for has_checks, group in itertools.groupby(jaxpr.eqns, _has_check):
            steps = list(group)
            for step in steps if has_checks else ():
                alarm, results = self._step(step, alarm, list(map(read, step.invars)))
                values.update(zip(step.outvars, results, strict=True))
            if not has_checks:  # JAX runs these itself, as a program of their own
                used = (x for step in steps for x in step.invars)
                known = (x for x in used if not isinstance(x, extend.Literal) and x in values)
                given = [x for x in dict.fromkeys(known) if x not in jaxpr.constvars]
                made = [x for step in steps for x in step.outvars]
                part = _with_ends(jaxpr, given, made, eqns=steps)
                results = core.eval_jaxpr(part, constants, *map(read, given))
                values.update(zip(made, results, strict=True))
        return alarm, list(map(read, jaxpr.outvars))

    def _step(self, step: extend.JaxprEqn, alarm: Alarm, operands: Arrays) -> tuple[Alarm, Arrays]:
        name, options = step.primitive.name, step.params
        if name == CHECK:
            return self._check(options["fault"], alarm, *operands[:2]), operands[2:] or operands[:1]
        if name == "cond":
            branches = [functools.partial(self.run, each) for each in options["branches"]]
            return lax.switch(operands[0], branches, alarm, *operands[1:])
        if name in ("scan", "while"):
            return (self._scan if name == "scan" else self._while)(step, alarm, operands)
        if name in PLAIN_CALLS:
            return self.run(_programs_in(step)[0], alarm, *operands)
        fix = "Run that part inside `with xjax.debug.unchecked():`."
        raise errors.unsupported("export", f"it cannot store checks on values in {name}", fix)

    def _check(self, fault: Fault, alarm: Alarm, flag: jax.Array, value: jax.Array) -> Alarm:
        value = jnp.asarray(value)
        if (check := Check(fault, value.dtype)) not in self.checks:
            self.checks.append(check)
        bits = jnp.resize(lax.bitcast_convert_type(value, np.uint32), (2,))
        own = jnp.append(np.uint32(self.checks.index(check) + 1), bits)
        return jnp.where(flag & (alarm[0] == 0), own, alarm)

    def _scan(self, step: PyTree, alarm: Alarm, operands: Arrays) -> tuple[Alarm, Arrays]:
        def count_stacked(outside: Sequence[PyTree], inside: Sequence[PyTree]) -> int:
            # Each release of JAX has other options for these counts. The ranks tell them too.
            return sum(a.aval.ndim > b.aval.ndim for a, b in zip(outside, inside, strict=True))

        body = step.params["jaxpr"]
        carried = len(step.outvars) - count_stacked(step.outvars, _opened(body).outvars)
        whole = len(operands) - count_stacked(step.invars, _opened(body).invars)
        fixed, first = operands[: whole - carried], operands[whole - carried : whole]

        def once(state: tuple[Alarm, Arrays], rows: Arrays) -> tuple[tuple[Alarm, Arrays], Arrays]:
            alarm, results = self.run(body, state[0], *fixed, *state[1], *rows)
            return (alarm, results[:carried]), results[carried:]

        options = {name: step.params[name] for name in ("length", "reverse", "unroll")}
        (alarm, last), stacked = lax.scan(once, (alarm, first), operands[whole:], **options)
        return alarm, [*last, *stacked]

    def _while(self, step: PyTree, alarm: Alarm, operands: Arrays) -> tuple[Alarm, Arrays]:
        options = step.params
        middle, end = options["cond_nconsts"], options["cond_nconsts"] + options["body_nconsts"]
        State = tuple[jax.Array, Alarm, Arrays]

        def tested(alarm: Alarm, carry: Arrays) -> State:
            alarm, (goes_on,) = self.run(options["cond_jaxpr"], alarm, *operands[:middle], *carry)
            return goes_on, alarm, carry

        def once(state: State) -> State:
            goes_on, alarm, carry = state
            alarm, new = self.run(options["body_jaxpr"], alarm, *operands[middle:end], *carry)
            if jnp.ndim(goes_on):  # under vmap, the slices that are done keep their values
                masks = (lax.broadcast_in_dim(goes_on, x.shape, range(goes_on.ndim)) for x in new)
                new = list(map(lax.select, masks, new, carry))
            return tested(alarm, new)

        def should_go_on(state: State) -> jax.Array:
            return jnp.any(state[0]) & (state[1][0] == 0)

        return lax.while_loop(should_go_on, once, tested(alarm, operands[end:]))[1:]


def with_alarm(program: PyTree) -> tuple[Callable[..., Arrays], list[Check]]:
    """A jaxpr as a function that first gives an alarm. The list fills as that is traced."""
    require("export", JAXPRS, PRUNING)
    jaxpr, tracing = program.jaxpr, _Tracing()
    # Some checks hold only if their array is used. JAX prunes only programs with no constants.
    flat = _with_ends(jaxpr, [*jaxpr.constvars, *jaxpr.invars], jaxpr.outvars, constvars=[])
    pruned, _ = partial_eval.dce_jaxpr(flat, [True] * len(flat.outvars), instantiate=True)

    @numpy_rules()
    def run(*arrays: jax.Array) -> Arrays:
        alarm, results = tracing.run(pruned, jnp.zeros(3, np.uint32), *program.consts, *arrays)
        return [alarm, *results]

    return run, tracing.checks
