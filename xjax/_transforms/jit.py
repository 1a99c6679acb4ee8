"""`jax.jit` that compiles once for all the values of some labels.

Without `dynamic` this is `jax.jit`, watched for needless recompiles. With it, a call takes the
dynamic labels out of its arguments, finds the jitted function that suits them, and puts them into
the results. The package `_dynamic` describes each of those steps.
"""

import contextlib
import contextvars
import functools
import threading
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import (
    Concatenate,
    Generic,
    NamedTuple,
    ParamSpec,
    Self,
    TypedDict,
    Unpack,
    overload,
)

import jax

from xjax._dynamic.cache import Questions, TraceCache
from xjax._dynamic.calls import CallLabels, split_result
from xjax._dynamic.stand_ins import LabelTrace
from xjax._errors import XjaxError
from xjax._pytree.loading import Reads, current_reads
from xjax._pytree.record import Deferred
from xjax._pytree.split_objects import as_prefix, rebuild_objects, split_objects
from xjax._transforms.diagnose import Diagnosis
from xjax._types import Names, P, PyTree, R, T, as_names

Q = ParamSpec("Q")


class JitOptions(TypedDict, total=False):
    """The options of `jax.jit`."""

    in_shardings: PyTree
    out_shardings: PyTree
    static_argnums: int | Sequence[int] | None
    static_argnames: str | Iterable[str] | None
    donate_argnums: int | Sequence[int] | None
    donate_argnames: str | Iterable[str] | None
    keep_unused: bool
    device: "jax.Device | None"
    backend: str | None
    inline: bool
    compiler_options: dict[str, object] | None


class _Call(NamedTuple):
    """A call's arguments, split, and the dynamic labels that were taken out of them."""

    labels: CallLabels
    args: Sequence[PyTree]
    kwargs: Mapping[str, PyTree]

    @classmethod
    def of(
        cls, dynamic: frozenset[Hashable], args: Sequence[PyTree], kwargs: Mapping[str, PyTree]
    ) -> Self:
        labels = CallLabels(dynamic)
        args = [split_objects(arg, labels.defer) for arg in args]
        named = {name: split_objects(kwargs[name], labels.defer) for name in sorted(kwargs)}
        return cls(labels, args, named)


# How the function that JAX traces finds the labels, which cannot be among its arguments.
_current_labels: contextvars.ContextVar[CallLabels] = contextvars.ContextVar("current_labels")


def _explain(name: Hashable) -> str:
    return (
        f"The values of {name!r} cannot be read inside this xjax.jit: they are dynamic, so one "
        "trace serves every value. They can be sliced, moved and aligned with other arguments.\n"
        "Compute what you need before the call and pass it as data, as in "
        f"ds.assign(hour=ds[{name!r}].dt.hour); select by position with isel; pass an object with "
        f"fixed labels as an argument; drop {name!r}; or take it out of `dynamic`."
    )


@contextlib.contextmanager
def _reading(reads: Reads | None) -> Iterator[None]:
    token = current_reads.set(reads)
    try:
        yield
    finally:
        current_reads.reset(token)


class Jitted(Generic[P, R]):
    """A function compiled by `xjax.jit`."""

    def __init__(self, fun: Callable[P, R], dynamic: Names, options: JitOptions) -> None:
        functools.update_wrapper(self, fun, updated=())
        self._fun: Callable[..., R] = fun
        self._options, self._dynamic = options, frozenset(as_names(dynamic))
        self._diagnosis = Diagnosis(
            fun, options.get("static_argnums"), options.get("static_argnames")
        )
        self._caches: dict[tuple[Deferred, ...], TraceCache[jax.stages.Wrapped]] = {}
        self._lock, self._is_running = threading.RLock(), False

        @functools.wraps(fun)
        def watched(*args: PyTree, **kwargs: PyTree) -> R:
            self._diagnosis.note_trace(args, kwargs)
            return self._call_users_function(args, kwargs)

        self._plain = jax.jit(watched, **options)

    def _call_users_function(self, args: Sequence[PyTree], kwargs: Mapping[str, PyTree]) -> R:
        # It may flatten lazy objects of its own, and need their values.
        with _reading(None):
            return self._fun(*args, **kwargs)

    def _new_function(self, cache: TraceCache[jax.stages.Wrapped]) -> jax.stages.Wrapped:
        """A jitted function of split arguments, with a JAX cache of its own."""

        @functools.wraps(self._fun)
        def traced(*args: PyTree, **kwargs: PyTree) -> PyTree:
            labels = _current_labels.get()
            self._diagnosis.note_trace(args, kwargs)
            with LabelTrace(_explain, ordered=True) as trace:
                supply = labels.stand_ins(trace)
                args = tuple(rebuild_objects(arg, supply) for arg in args)
                kwargs = {name: rebuild_objects(arg, supply) for name, arg in kwargs.items()}
                self._diagnosis.check_dynamic(self._dynamic, (args, kwargs))
                try:
                    result = split_result(self._call_users_function(args, kwargs), trace)
                except (AttributeError, KeyError, TypeError) as error:
                    if trace.names and not isinstance(error, XjaxError):
                        error.add_note(
                            f"If this came from reading a label: {_explain(trace.names[0])}"
                        )
                    raise
            cache.learn(jitted, labels.sources, trace)
            return result

        options = self._options.copy()
        for name in ("in_shardings", "out_shardings"):
            if name in options:
                options[name] = as_prefix(options[name])
        jitted: jax.stages.Wrapped = jax.jit(traced, **options)
        return jitted

    def _run(self, method: str, call: _Call) -> tuple[PyTree, Questions]:
        """Call a method of the jitted function that suits the call's labels."""
        token = _current_labels.set(call.labels)
        with self._lock:
            # A function that calls itself must not take the trace that is in progress.
            was_running, self._is_running = self._is_running, True
            try:
                caches, layout = {} if was_running else self._caches, tuple(call.labels.layout)
                cache = caches.get(layout) or caches.setdefault(layout, TraceCache())
                function = cache.find(call.labels.sources, self._new_function)
                return getattr(function, method)(*call.args, **call.kwargs), cache.questions
            finally:
                self._is_running = was_running
                _current_labels.reset(token)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        # This is `_reading`, written out because a generator would slow each call.
        token = current_reads.set(Reads({}, False))
        try:
            if not self._dynamic:
                return self._plain(*args, **kwargs)
            call = _Call.of(self._dynamic, args, kwargs)
            return rebuild_objects(self._run("__call__", call)[0], call.labels.real_labels)
        except TypeError:
            self._diagnosis.check_arrays(args, kwargs)
            raise
        finally:
            current_reads.reset(token)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: "Jitted[Concatenate[T, Q], R]", instance: T, owner: type | None = None
    ) -> Callable[Q, R]: ...
    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., R]:
        return self if instance is None else types.MethodType(self, instance)

    def lower(self, *args: PyTree, **kwargs: PyTree) -> "jax.stages.Lowered | _Stage":
        """As `jax.jit(f).lower`. Once compiled, it too takes any values of the dynamic labels."""
        with _reading(Reads({}, is_abstract=True)):
            if not self._dynamic:
                return self._plain.lower(*args, **kwargs)
            call = _Call.of(self._dynamic, args, kwargs)
            lowered, questions = self._run("lower", call)

        def check(labels: CallLabels) -> None:
            with self._lock:
                fits = labels.layout == call_labels.layout and (
                    questions.answers(labels.sources) == questions.answers(call_labels.sources)
                )
            if not fits:
                raise XjaxError(
                    "These dynamic labels differ in size, dtype or how they align from the ones "
                    "that the function was lowered for.\n"
                    "Lower it again, or call the jitted function."
                )

        call_labels = call.labels  # and not the arrays, which need not be kept alive
        return _Stage(lowered, self._dynamic, check)

    def eval_shape(self, *args: PyTree, **kwargs: PyTree) -> R:
        """As `jax.jit(f).eval_shape`. Lazy data is not read."""
        with _reading(Reads({}, is_abstract=True)):
            if not self._dynamic:
                return self._plain.eval_shape(*args, **kwargs)
            call = _Call.of(self._dynamic, args, kwargs)
            return rebuild_objects(self._run("eval_shape", call)[0], call.labels.real_labels)

    def clear_cache(self) -> None:
        """Forget all traces and compiled programs."""
        with self._lock:
            self._plain.clear_cache()  # type: ignore[attr-defined]
            self._caches.clear()


class _Stage:
    """One of JAX's lowered or compiled functions, with dynamic labels."""

    def __init__(
        self, stage: PyTree, dynamic: frozenset[Hashable], check: Callable[[CallLabels], None]
    ) -> None:
        self._stage, self._dynamic, self._check = stage, dynamic, check

    def __getattr__(self, name: str) -> PyTree:
        return getattr(self._stage, name)

    def compile(self, *args: object, **options: object) -> "_Stage":
        return _Stage(self._stage.compile(*args, **options), self._dynamic, self._check)

    def __call__(self, *args: PyTree, **kwargs: PyTree) -> PyTree:
        call = _Call.of(self._dynamic, args, kwargs)
        self._check(call.labels)
        return rebuild_objects(self._stage(*call.args, **call.kwargs), call.labels.real_labels)


@overload
def jit(
    fun: Callable[P, R], /, *, dynamic: Names = (), **options: Unpack[JitOptions]
) -> Jitted[P, R]: ...
@overload
def jit(
    *, dynamic: Names = (), **options: Unpack[JitOptions]
) -> Callable[[Callable[P, R]], Jitted[P, R]]: ...
def jit(
    fun: Callable[P, R] | None = None, /, *, dynamic: Names = (), **options: Unpack[JitOptions]
) -> Jitted[P, R] | Callable[[Callable[P, R]], Jitted[P, R]]:
    """As `jax.jit`, but new values of `dynamic` labels do not recompile.

    Args:
        fun: The function to compile. Without it, the result is a decorator.
        dynamic: The dims or coords whose labels change between calls. Inside, they can be sliced,
            moved and aligned, but reading their values raises an error.
        **options: Those of `jax.jit`, such as `static_argnames`.

    Returns:
        The compiled function. Its results carry each call's own labels.

    Examples:
        >>> import xarray as xr
        >>> tendency = jit(lambda a: a.diff("time"), dynamic="time")
        >>> tendency(xr.DataArray([1.0, 4.0], coords={"time": [6, 12]})).time.values
        array([12])
    """
    if fun is None:
        return lambda decorated: Jitted(decorated, dynamic, options)
    return Jitted(fun, dynamic, options)
