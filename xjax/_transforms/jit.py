"""`jax.jit` that compiles once for all the values of some labels."""

import contextlib
import contextvars
import functools
import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any, overload

import jax

from xjax._dynamic.calls import CallLabels, Questions, as_prefix, restore, strip, strip_result
from xjax._dynamic.origins import Source
from xjax._dynamic.stand_ins import LabelTrace
from xjax._errors import XjaxError
from xjax._pytree.loading import Reads, current_reads
from xjax._transforms.diagnose import Diagnosis
from xjax._transforms.names import Names, as_names

_current_call: contextvars.ContextVar[CallLabels] = contextvars.ContextVar("current_call")


def _explain(name: Hashable) -> str:
    return (
        f"The values of {name!r} cannot be read inside this xjax.jit: they are dynamic, so one "
        "trace serves every value. They can be sliced, moved and aligned with other arguments.\n"
        "Compute what you need before the call and pass it as data, as in "
        f"ds.assign(hour=ds[{name!r}].dt.hour); select by position with isel; pass an object with "
        f"fixed labels as an argument; drop {name!r}; or take it out of `dynamic`."
    )


def _stripped(dynamic: frozenset, args: Any, kwargs: Any) -> tuple[CallLabels, Any, Any]:
    call = CallLabels(dynamic)
    args = [strip(arg, call.take) for arg in args]
    return call, args, kwargs and {name: strip(kwargs[name], call.take) for name in sorted(kwargs)}


@contextlib.contextmanager
def _without_reading() -> Iterator[None]:
    """Within this, lazy data is flattened to its shape and dtype."""
    token = current_reads.set(Reads({}, is_abstract=True))
    try:
        yield
    finally:
        current_reads.reset(token)


def _reading_afresh(fun: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call the user's function, which may flatten lazy objects of its own and need their values."""
    token = current_reads.set(None)
    try:
        return fun(*args, **kwargs)
    finally:
        current_reads.reset(token)


class TraceCache:
    """The compiled functions for dynamic labels of one set of shapes and dtypes."""

    def __init__(self) -> None:
        self.comparisons = Questions()
        self.by_outcome: dict[tuple[bytes, ...], Any] = {}
        self._examples: dict[Any, list[Source]] = {}

    def learn(self, jitted: Any, call: CallLabels, ledger: LabelTrace) -> None:
        """Take in a new trace. If it asked more of the labels, every outcome has to be redone."""
        self._examples[jitted] = [Source(each.flat().copy(), each.dtype) for each in call.sources]
        if self.comparisons.learn(ledger):
            outcome = self.comparisons.outcome
            self.by_outcome = {outcome(labels): each for each, labels in self._examples.items()}


class Jitted:
    """A function compiled by `xjax.jit`."""

    def __init__(self, fun: Callable[..., Any], dynamic: Names, options: dict[str, Any]) -> None:
        functools.update_wrapper(self, fun, updated=())
        self._fun, self._options = fun, options
        self._dynamic = frozenset(as_names(dynamic))
        self._diagnosis = Diagnosis(fun, options)
        self._families: dict[tuple[Any, ...], TraceCache] = {}

        @functools.wraps(fun)
        def watched(*args: Any, **kwargs: Any) -> Any:
            self._diagnosis.note_trace(args, kwargs)
            return _reading_afresh(fun, args, kwargs)

        self._plain: Any = jax.jit(watched, **options)

    def _compile_for(self, family: TraceCache) -> Any:
        @functools.wraps(self._fun)
        def traced(*args: Any, **kwargs: Any) -> Any:
            call = _current_call.get()
            self._diagnosis.note_trace(args, kwargs)
            with LabelTrace(_explain, ordered=True) as ledger:
                tokens = call.tokens(ledger)
                args = tuple(restore(arg, tokens) for arg in args)
                kwargs = {name: restore(arg, tokens) for name, arg in kwargs.items()}
                self._diagnosis.check_dynamic(self._dynamic, (args, kwargs))
                try:
                    result = strip_result(_reading_afresh(self._fun, args, kwargs), ledger)
                except (AttributeError, KeyError, TypeError) as error:
                    if ledger.names and not isinstance(error, XjaxError):
                        error.add_note(
                            f"If this came from reading a label: {_explain(ledger.names[0])}"
                        )
                    raise
            family.learn(jitted, call, ledger)
            return result

        shardings = {k: as_prefix(v) for k, v in self._options.items() if k.endswith("_shardings")}
        jitted = jax.jit(traced, **self._options | shardings)
        return jitted

    def _run(self, method: str, args: Any, kwargs: Any) -> tuple[Any, CallLabels]:
        call, args, kwargs = _stripped(self._dynamic, args, kwargs)
        layout = tuple(call.layout)
        family = self._families.get(layout) or self._families.setdefault(layout, TraceCache())
        outcome = family.comparisons.outcome(call.sources)
        jitted = family.by_outcome.get(outcome)
        if jitted is None:
            jitted = family.by_outcome[outcome] = self._compile_for(family)
        token = _current_call.set(call)
        try:
            return getattr(jitted, method)(*args, **kwargs), call
        finally:
            _current_call.reset(token)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        token = current_reads.set(Reads({}, False))
        try:
            if not self._dynamic:
                return self._plain(*args, **kwargs)
            result, call = self._run("__call__", args, kwargs)
        except TypeError:
            self._diagnosis.check_arrays(args, kwargs)
            raise
        finally:
            current_reads.reset(token)
        return restore(result, call.labels)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    @_without_reading()
    def lower(self, *args: Any, **kwargs: Any) -> Any:
        """As `jax.jit(f).lower`. Once compiled, it too takes any values of the dynamic labels."""
        if not self._dynamic:
            return self._plain.lower(*args, **kwargs)
        lowered, call = self._run("lower", args, kwargs)
        return _Stage(lowered, self._dynamic, self._families[tuple(call.layout)], call)

    @_without_reading()
    def eval_shape(self, *args: Any, **kwargs: Any) -> Any:
        """As `jax.jit(f).eval_shape`."""
        if not self._dynamic:
            return self._plain.eval_shape(*args, **kwargs)
        result, call = self._run("eval_shape", args, kwargs)
        return restore(result, call.labels)

    def clear_cache(self) -> None:
        """Forget all traces and compiled programs."""
        self._plain.clear_cache()
        self._families.clear()


class _Stage:
    """One of JAX's lowered or compiled functions, with dynamic labels."""

    def __init__(
        self, stage: Any, dynamic: frozenset, family: TraceCache, example: CallLabels
    ) -> None:
        self._stage, self._context = stage, (dynamic, family, example)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stage, name)

    def compile(self, *args: Any, **options: Any) -> "_Stage":
        return _Stage(self._stage.compile(*args, **options), *self._context)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        dynamic, family, example = self._context
        call, args, kwargs = _stripped(dynamic, args, kwargs)
        outcome = family.comparisons.outcome
        if call.layout != example.layout or outcome(call.sources) != outcome(example.sources):
            raise XjaxError(
                "These dynamic labels differ in size, dtype or how they align from the ones that "
                "the function was lowered for.\nLower it again, or call the jitted function."
            )
        return restore(self._stage(*args, **kwargs), call.labels)


@overload
def jit(fun: Callable[..., Any], /, *, dynamic: Names = (), **options: Any) -> Jitted: ...
@overload
def jit(*, dynamic: Names = (), **options: Any) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(fun: Callable[..., Any] | None = None, /, *, dynamic: Names = (), **options: Any) -> Any:
    """As `jax.jit`, whose options it takes, but new values of `dynamic` labels do not recompile.

    `dynamic` names dims or coords. Results carry each call's own labels. Inside, dynamic labels
    can be sliced, moved and aligned, but reading their values raises an error.

    >>> import xarray as xr
    >>> tendency = jit(lambda a: a.diff("time"), dynamic="time")
    >>> tendency(xr.DataArray([1.0, 4.0], coords={"time": [6, 12]})).time.values
    array([12])
    """
    if fun is None:
        return functools.partial(jit, dynamic=dynamic, **options)
    return Jitted(fun, dynamic, options)
