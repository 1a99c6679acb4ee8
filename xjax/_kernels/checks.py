"""Raising an error for wrong values, eagerly or from a compiled program.

A handler says what is wrong with `raise_if_any`, and does not ask whether it is traced:

- If the values are known, that raises at once.
- In the recording of an eager operation, the error is raised once its program has run.
- Under a transform, a primitive enters the program, and calls the host only if it has to raise.

The primitive declares no effect to JAX, which would slow each call of the program, and shut it out
of JAX's solvers and of `jax.export`. A rule for JAX's pruning keeps it in the program instead. A
stored program cannot call the host. `xjax.export` makes the checks a result, but in `jax.export`
they lower to nothing. For that case, and for `unchecked`, a handler also leaves a marker in its
result, such as NaN.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import inspect
import traceback
from collections.abc import Iterator, Sequence
from typing import NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from xjax._base.blame import whereabouts
from xjax._base.context import setting
from xjax._base.errors import unsupported
from xjax._jax.arrays import is_float, to_host
from xjax._jax.enclosing import is_reached
from xjax._jax.internals import CHECKS, LOWERING, ir, mlir
from xjax._jax.primitives import Primitive
from xjax._jax.releases import held_by, traced_apart
from xjax._jax.tracing import innermost_recording, is_tracer
from xjax._kernels import folds
from xjax._kernels.framework.alarms import Arrays, Axes, in_first_slice, raise_if
from xjax._kernels.framework.dispatch import is_large
from xjax._kernels.framework.modes import numpy_rules

# In the message of an error, this stands for one of the wrong values.
VALUE = "{value}"
# The name of the primitive.
CHECK = "xjax_check"

_is_off = contextvars.ContextVar("unchecked", default=False)
# Takes a flag, a value to show, and perhaps an array. It gives the last of the flag and the array.
_primitive = Primitive(CHECK, "A check on traced values", LOWERING, CHECKS, multiple_results=True)


@contextlib.contextmanager
def unchecked() -> Iterator[None]:
    """Leave the checks on values out of what is traced inside. It is a decorator too.

    A compiled program then gives a marker where it would raise, such as NaN for a missing label,
    and integers wrap round, also without jit. `check_finite` still raises.

    Returns:
        A context manager. It holds in this thread, and jit keeps a separate trace for it.

    Examples:
        >>> import xarray as xr
        >>> field = xr.DataArray([1.0, 2.0], {"x": [10, 20]})
        >>> with unchecked():
        ...     float(jax.jit(lambda a, label: a.sel(x=label))(field, 15))
        nan
    """
    with setting(_is_off, True), traced_apart("unchecked"):
        yield


@contextlib.contextmanager
def known_to_pass() -> Iterator[None]:
    """The same for a step of xjax's own, on values that it has made right."""
    with setting(_is_off, True):
        yield


def despite_unchecked() -> contextlib.AbstractContextManager[None]:
    """The reverse, for a check that the user has asked for."""
    return setting(_is_off, False)


def are_checks_off() -> bool:
    """Whether this is inside `unchecked` or `known_to_pass`."""
    return _is_off.get()


class _Verbatim(str):
    """A message that KeyError, which shows the `repr` of its argument, leaves as it is."""

    def __repr__(self) -> str:
        return str(self)


class Fault(NamedTuple):
    """An error that is still to be raised. It holds no tracers, and equal ones share a program."""

    kind: type[Exception]
    message: str
    # The operation, the variable and the line, if those will be off the stack by then.
    place: str | None = None

    def raise_for(self, value: ArrayLike) -> None:
        """Raise it, with this value in its message."""
        message = self.message.replace(VALUE, str(np.asarray(jax.device_get(value))))
        if self.place is not None:  # JAX 0.4 passes no notes on from a program
            raise self.kind(_Verbatim(f"{message}\n{self.place}"))
        error = self.kind(message)
        error.add_note(whereabouts())
        raise error


_GREATEST = folds.Operation(jnp.maximum, lambda dtype: jnp.iinfo(dtype).min, jnp.max, lax.pmax)


def _found(is_wrong: jax.Array, values: ArrayLike | None) -> tuple[jax.Array, jax.Array]:
    """Whether any cell is wrong, and the value of one that is.

    Both come from one pass, which stores no mask: the greatest of the wrong values' bits, among
    cells that are otherwise the least integer.
    """
    shown = lax.stop_gradient(jnp.asarray(np.int32(0) if values is None else values)).real
    if shown.dtype.itemsize < 4:
        shown = shown.astype(np.float32 if is_float(shown.dtype) else np.int32)
    bits = lax.bitcast_convert_type(shown, np.dtype(f"i{shown.dtype.itemsize}"))
    least = np.array(jnp.iinfo(bits.dtype).min, bits.dtype)
    marks = jnp.where(is_wrong, jnp.maximum(bits, least + 1), least)
    if is_large(marks):
        marks = folds.fold(_GREATEST, marks, tuple(range(marks.ndim)))
    greatest = marks.max(initial=least)
    return greatest > least, lax.bitcast_convert_type(greatest, shown.dtype)


@numpy_rules()
def raise_if_any(is_wrong: ArrayLike, error: Exception, values: ArrayLike | None = None) -> None:
    """Raise `error` if any cell is wrong. `VALUE` in its message becomes that cell of `values`."""
    fault, recording = Fault(type(error), error.args[0]), innermost_recording()
    if not isinstance(is_wrong, jax.core.Tracer):
        if (known := to_host(is_wrong)).any():
            shown = 0 if values is None or is_tracer(values) else to_host(values)
            fault.raise_for(np.broadcast_to(shown, known.shape)[known].max())
    elif recording is not None:
        recording.checks.append((*_found(is_wrong, values), fault.raise_for))
    elif is_wrong.size:
        _bind(fault, is_wrong, values)


@numpy_rules()
def raising_if_used(array: jax.Array, is_wrong: jax.Array, error: Exception) -> jax.Array:
    """`array`, which is wrong in some cells. A compiled program raises only if it uses it."""
    return _bind(Fault(type(error), error.args[0]), is_wrong, array, array)


def _bind(
    fault: Fault, is_wrong: jax.Array, values: ArrayLike | None, *carried: jax.Array
) -> jax.Array:
    if are_checks_off():
        return (is_wrong, *carried)[-1]
    flag, value = _found(is_wrong, values)
    flag = functools.reduce(jnp.logical_and, is_reached(), flag)
    place = f"{whereabouts()}\nTo run without such checks, use xjax.debug.unchecked."
    options = {"fault": fault._replace(place=place), "is_in_step": _devices_are_in_step()}
    (result,) = _primitive.bind(flag, value, *carried, **options)
    # Without jit, `shard_map` runs each step as a program, whose error waits in its result.
    jax.block_until_ready(held_by(result))
    return result


def _devices_are_in_step() -> bool:
    """False in a branch or a `while_loop`, which inside `shard_map` only some devices may run."""
    branching = {inspect.unwrap(x).__code__ for x in (lax.cond, lax.switch, lax.while_loop)}
    return branching.isdisjoint(frame.f_code for frame, _ in traceback.walk_stack(None))


def _result(*operands: jax.Array, **options: object) -> Arrays:
    return operands[2:] or operands[:1]


def _eagerly(*operands: jax.Array, fault: Fault, is_in_step: bool) -> Arrays:
    if jax.device_get(operands[0]):
        fault.raise_for(operands[1])
    return _result(*operands)


class _CannotBeSaved:
    """Goes with a program that has a check. JAX's own error would name only a callback."""

    def __reduce__(self) -> NoReturn:
        fix = "Trace it inside `with xjax.debug.unchecked():`."
        raise unsupported("Serialising a program", "its checks on values call the host", fix)


def _lower(
    context: mlir.LoweringRuleContext, *operands: ir.Value, fault: Fault, is_in_step: bool
) -> Sequence[ir.Value]:
    @numpy_rules()
    def run(*arrays: jax.Array) -> Arrays:
        if not context.module_context.lowering_parameters.for_export:
            context.module_context.keepalives.append(_CannotBeSaved())
            flag, value = arrays[:2]
            raise_if(
                flag, lambda: value, lambda _, x: fault.raise_for(x), on_all_devices=is_in_step
            )
        return _result(*arrays)

    return mlir.lower_fun(run)(context, *operands)


def _batched(operands: Arrays, axes: Axes, **options: object) -> tuple[Arrays, Axes]:
    flag, value, *carried = operands
    first = functools.partial(jax.vmap(in_first_slice, tuple(axes[:2]), None), flag, value)
    flag, _, value = (flag, None, value) if axes[0] is None and axes[1] is None else first()
    return _primitive.bind(flag, value, *carried, **options), axes[2:] or [None]


def _jvp(primals: Arrays, tangents: Arrays, **options: object) -> tuple[Arrays, Arrays]:
    return _primitive.bind(*primals, **options), _result(*tangents)


_primitive.define(
    eagerly=_eagerly,
    types=_result,
    lower=_lower,
    batched=_batched,
    jvp=_jvp,
    taylor=_jvp,
    is_needed=lambda operand_count, is_used: is_used or operand_count == 2,
)
