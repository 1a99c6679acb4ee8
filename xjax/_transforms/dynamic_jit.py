"""Finding, or making, the jitted function that suits a call's dynamic labels.

A new function is traced up to three times, and compiled once:

1. With dynamic labels, and no feeds. If the function only moves its labels about, that is all.
2. If it computes numbers from them, again, with those numbers as a first argument.
3. If either trace raised an error that the wrappers of the labels could have caused, with plain
   labels, all pinned. So `dynamic` causes no error of its own.

A function joins the cache only once it is traced, so other threads may read the cache at any time.
"""

import contextvars
import dataclasses
import functools
import inspect
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, Self

import jax
import xarray as xr

from xjax._base.context import changing, setting
from xjax._base.errors import MISMATCH_ERRORS, LeakError
from xjax._base.types import PyTree
from xjax._boundary.keys import content_of
from xjax._boundary.split_objects import as_prefix, rebuild_objects, split_objects
from xjax._dynamic.calls import Outputs, Sources, resolver_of_outputs
from xjax._dynamic.nodes import CallScope, Value
from xjax._dynamic.replay import Hit, LabelReplay, Miss, Variant, find
from xjax._jax.enclosing import enclosing
from xjax._transforms.diagnose import Diagnosis
from xjax._transforms.signature import Arguments, DimOrders, JitOptions, signature_of

# Calls the user's function, with a sequence and a mapping of arguments.
Caller = Callable[[Sequence[PyTree], Mapping[str, PyTree]], PyTree]
# Like JAX's own cache, this one is bounded, in case each call has labels that need a new trace.
_MOST_TRACES = 4096


class Call(NamedTuple):
    """A call's arguments, split, and the dynamic labels that were taken out of them."""

    sources: Sources
    args: Sequence[PyTree]
    kwargs: Mapping[str, PyTree]
    dim_orders: DimOrders

    @classmethod
    def of(
        cls,
        dynamic: frozenset[Hashable],
        args: Sequence[PyTree],
        kwargs: Mapping[str, PyTree],
        dim_orders: DimOrders = (),
    ) -> Self:
        """Split the arguments of a call."""
        sources = Sources(dynamic)
        args = [split_objects(arg, sources.defer) for arg in args]
        named = {name: split_objects(kwargs[name], sources.defer) for name in sorted(kwargs)}
        return cls(sources, args, named, dim_orders)

    def pass_to(self, function: Callable[..., PyTree], feeds: Sequence[Value]) -> PyTree:
        """Call a jitted function, or one of its stages."""
        args = (feeds, *self.args) if feeds else self.args
        return function(*args, **self.kwargs)


class Outcome(NamedTuple):
    """What one of JAX's methods returned, and the program, outputs and feeds that go with it."""

    returned: PyTree
    program: LabelReplay
    outputs: Sequence[Value]
    feeds: Sequence[Value] = ()

    def labelled(self) -> PyTree:
        """The result, with the call's own labels."""
        return rebuild_objects(self.returned, resolver_of_outputs(self.outputs))


@dataclasses.dataclass
class _Attempt:
    """What a trace needs that cannot be among its arguments, and what it hands back."""

    sources: Sources
    feeds: Sequence[Value] = ()
    program: LabelReplay | None = None
    outputs: Sequence[Value] = ()
    # The error that dynamic labels led to, if this attempt is to use plain ones.
    failure: str | None = None
    is_traced: bool = False


_attempt: contextvars.ContextVar[_Attempt] = contextvars.ContextVar("attempt")


class _TraceAgain(Exception):
    """Leaves a trace that must not be compiled. Its attempt says how to make the next."""


class DynamicFunction:
    """The traces of one function, for all the dynamic labels that it has met."""

    def __init__(
        self, fun: Callable[..., object], caller: Caller, options: JitOptions, diagnosis: Diagnosis
    ) -> None:
        self._fun, self._caller, self._options, self._diagnosis = fun, caller, options, diagnosis
        self._static, self._donated = (Arguments(fun, options, x) for x in ("static", "donate"))
        self._roots: dict[Hashable, Variant[jax.stages.Wrapped]] = {}
        self._lock, self._count = threading.RLock(), 0

    def clear(self) -> None:
        """Forget all traces."""
        self._roots, self._count = {}, 0

    def signature(self, call: Call) -> Hashable:
        """All about a call that its trace depends on, but the values of its dynamic labels."""
        return call.dim_orders, signature_of(self._static, call.args, call.kwargs)

    def run(self, method: str, call: Call) -> Outcome:
        """Call a method of the jitted function that suits the call's labels."""
        signature = self.signature(call)
        found = self._find(signature, call)
        if not isinstance(found, Hit):
            with self._lock:  # and look again, in case another thread was making it
                found = self._find(signature, call)
                if not isinstance(found, Hit):
                    return self._add(method, call, signature, found)
        variant, replayed = found
        attempt = _Attempt(call.sources, replayed.feeds, variant.program)
        token = _attempt.set(attempt)  # `setting` would slow each call
        try:
            returned = call.pass_to(getattr(variant.function, method), replayed.feeds)
            return Outcome(returned, variant.program, replayed.outputs, replayed.feeds)
        except _TraceAgain:
            # JAX traced again, as it does when its settings change, and got another program.
            self._roots.pop(signature, None)
        finally:
            _attempt.reset(token)
        return self._add(method, call, signature, None)

    def _find(
        self, signature: Hashable, call: Call
    ) -> Hit[jax.stages.Wrapped] | Miss[jax.stages.Wrapped] | None:
        root = self._roots.get(signature)
        return None if root is None else find(root, call.sources.values)

    def _add(
        self, method: str, call: Call, signature: Hashable, miss: Miss[jax.stages.Wrapped] | None
    ) -> Outcome:
        attempt = _Attempt(call.sources)
        while True:
            function = self._new_function(len(call.args), bool(attempt.feeds), attempt.failure)
            try:
                with setting(_attempt, attempt):
                    returned = call.pass_to(getattr(function, method), attempt.feeds)
                break
            except _TraceAgain:
                continue
            except LeakError as error:  # JAX has kept a dynamic array as a constant of the program
                if attempt.failure is not None:
                    raise
                place = "the end of the trace, where JAX read them too late"
                attempt = _Attempt(call.sources, failure=f"{place}: {error}")
        assert attempt.program is not None
        variant = Variant(function, attempt.program)
        if miss is None:
            self._roots[signature] = variant
        else:
            miss.variant.branches[miss.divergence] = variant
            step = miss.variant.program.plan.steps[miss.divergence.step]
            self._diagnosis.note_read(step.name, step.reader)
        self._count += 1
        if self._count > _MOST_TRACES:
            self.clear()
        return Outcome(returned, attempt.program, attempt.outputs, attempt.feeds)

    def _new_function(self, count: int, has_feeds: bool, failure: str | None) -> jax.stages.Wrapped:
        """A jitted function of `count` split arguments, with a JAX cache of its own."""

        @functools.wraps(self._fun)
        def traced(*args: PyTree, **kwargs: PyTree) -> PyTree:
            scope = CallScope(args[0] if has_feeds else ())
            try:
                with changing(enclosing, has_dynamic_labels=True):
                    return self._trace(scope, args[has_feeds:], kwargs, failure)
            finally:
                scope.close()

        options = self._options.copy()
        for name in ("in_shardings", "out_shardings"):
            if name in options:
                options[name] = as_prefix(options[name])
        if has_feeds:
            traced.__signature__ = _with_feeds_first(self._static.positional)  # type: ignore[attr-defined]
            options.update(self._options_with_feeds(options, count))
        return jax.jit(traced, **options)

    def _options_with_feeds(self, options: JitOptions, count: int) -> JitOptions:
        changed = JitOptions(
            static_argnums=self._static.after_one_more(),
            static_argnames=tuple(map(str, self._static.names)),
            donate_argnums=self._donated.after_one_more(),
            donate_argnames=tuple(map(str, self._donated.names)),
        )
        if "in_shardings" in options:
            given = options["in_shardings"]
            traced = sum(not self._static.has(i, count) for i in range(count))
            changed["in_shardings"] = (
                None,
                *(given if isinstance(given, tuple | list) else [given] * traced),
            )
        return changed

    def _trace(
        self,
        scope: CallScope,
        args: Sequence[PyTree],
        kwargs: Mapping[str, PyTree],
        failure: str | None,
    ) -> PyTree:
        """Run the user's function once, and either learn its program or ask for another trace."""
        attempt, outputs = _attempt.get(), Outputs()
        self._diagnosis.note_trace(args, kwargs)
        handed_out = None
        try:
            resolve = attempt.sources.resolver(scope, all_pinned=failure is not None)
            args = [rebuild_objects(arg, resolve) for arg in args]
            kwargs = {name: rebuild_objects(arg, resolve) for name, arg in kwargs.items()}
            handed_out = scope.uses
            result = outputs.split(self._caller(args, kwargs))
        except MISMATCH_ERRORS as error:
            # An index shows its wrapper only when it is used. Other labels are wrappers themselves.
            only_indexes = all(isinstance(x, xr.Index) for x in attempt.sources.values)
            saw_no_wrapper = only_indexes and scope.uses == handed_out
            if failure is not None or attempt.is_traced or saw_no_wrapper:
                raise
            if enclosing.get().is_exporting:
                error.add_note(
                    "If this line works outside xjax.export, it needs the very values of dynamic "
                    "labels, and export cannot store that. Compute with them as xarray objects."
                )
                raise
            attempt.feeds, attempt.failure = (), f"they led to {type(error).__name__}: {error}"
            raise _TraceAgain from None
        if attempt.is_traced:  # JAX is running it once more, op by op, to look for a NaN
            return result
        if failure is not None:
            scope.pinned = dict.fromkeys(scope.sources, failure)

        feeds = [node.value for node in scope.feeds]
        if content_of(feeds) != content_of(list(attempt.feeds)):
            if attempt.feeds:
                attempt.feeds, attempt.failure = (), "two traces computed other numbers from them"
            else:
                attempt.feeds = feeds
            raise _TraceAgain
        program = LabelReplay.of(scope, outputs.nodes)
        if attempt.program is not None and not attempt.program.is_same(program):
            raise _TraceAgain
        attempt.program, attempt.outputs = program, [node.value for node in outputs.nodes]
        attempt.is_traced = True
        return result


def _with_feeds_first(names: Sequence[str]) -> inspect.Signature:
    """A signature by which JAX's messages can name the arguments."""
    parameter = inspect.Parameter
    return inspect.Signature(
        [
            parameter("numbers_from_labels", parameter.POSITIONAL_ONLY),
            *(parameter(name, parameter.POSITIONAL_OR_KEYWORD, default=None) for name in names),
            parameter("more_args", parameter.VAR_POSITIONAL),
            parameter("more_kwargs", parameter.VAR_KEYWORD),
        ]
    )
