"""`jax.jit` that compiles once for all the values of some labels.

Without `dynamic` this is `jax.jit`, watched for needless recompiles. With it, a call takes the
dynamic labels out of its arguments, finds the jitted function that suits them, and puts them into
the results. `dynamic_jit` and the package `_dynamic` describe those steps.
"""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Concatenate, ParamSpec, Self, Unpack, overload

import jax

from xjax._base.blame import blaming
from xjax._base.context import setting
from xjax._base.errors import UnsupportedError, XjaxError
from xjax._base.pickling import Transformed
from xjax._base.types import Names, P, PyTree, R, T, as_names
from xjax._boundary.loading import Reads, current_reads
from xjax._dynamic.replay import Replayed
from xjax._jax.enclosing import enclosing
from xjax._jax.internals import EXPORTING, require
from xjax._transforms.diagnose import Diagnosis
from xjax._transforms.dynamic_jit import Call, DynamicFunction, Outcome
from xjax._transforms.nnx_nodes import call_keeping_updates
from xjax._transforms.signature import Arguments, DimOrders, Given, JitOptions, taken_in

Q = ParamSpec("Q")


class Jitted(Transformed[P, R]):
    """A function compiled by `xjax.jit`."""

    __slots__ = ("_by_dim_orders", "_diagnosis", "_dynamic", "_names", "_options", "_static")

    def __init__(self, fun: Callable[P, R], dynamic: Names, options: JitOptions) -> None:
        names = as_names(dynamic)
        super().__init__(fun, functools.partial(Jitted, fun, names, options))
        self._names, self._options = frozenset(names), options
        self._static = Arguments(fun, options, "static")
        self._diagnosis = Diagnosis(fun, self._static)
        self._dynamic = DynamicFunction(fun, self._call_users_function, options, self._diagnosis)
        # A treedef leaves out the order of a Dataset's dims, so each order has a cache of its own.
        self._by_dim_orders: dict[DimOrders, jax.stages.Wrapped] = {}
        self._plain(())  # JAX checks the options now

    def _plain(self, orders: DimOrders) -> jax.stages.Wrapped:
        """The function under `jax.jit`, for calls with no dynamic labels."""
        if (jitted := self._by_dim_orders.get(orders)) is not None:
            return jitted

        @functools.wraps(self._function)
        def watched(*args: PyTree, **kwargs: PyTree) -> R:
            if (
                not enclosing.get().has_dynamic_labels
            ):  # or the labels that differ are those of an outer trace
                self._diagnosis.note_trace(args, kwargs)
            return self._call_users_function(args, kwargs)

        return self._by_dim_orders.setdefault(orders, jax.jit(watched, **self._options))

    def _call_users_function(self, args: Sequence[PyTree], kwargs: Mapping[str, PyTree]) -> R:
        self._diagnosis.check_dynamic(self._names, (args, kwargs))
        # It may flatten lazy objects of its own, and need their values. So may JAX, in its result.
        if (reads := current_reads.get()) is not None and reads.is_abstract:
            current_reads.set(None)
        with setting(current_reads, None), blaming():
            return call_keeping_updates("jit", self._function, args, kwargs)

    def _split(self, given: Given) -> Call | None:
        """The call without its dynamic labels, if it has any and no outer trace sees to them."""
        if not self._names or enclosing.get().has_dynamic_labels:
            return None
        call = Call.of(self._names, *given)
        return call if call.sources.values else None

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        token = current_reads.set(Reads({}, False, (args, kwargs)))  # `setting` would be slower
        try:
            given = taken_in(self._static, args, kwargs)
            if call := self._split(given):
                return self._dynamic.run("__call__", call).labelled()
            return self._plain(given.dim_orders)(*given.args, **given.kwargs)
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
        return super().__get__(instance, owner)

    def _staged(self, method: str, args: Sequence[PyTree], kwargs: Mapping[str, PyTree]) -> PyTree:
        with setting(current_reads, Reads({}, is_abstract=True)):
            given = taken_in(self._static, args, kwargs)
            if call := self._split(given):
                outcome = self._dynamic.run(method, call)
                return _Stage(outcome.returned, self._names, outcome, call.sources.layouts)
            return getattr(self._plain(given.dim_orders), method)(*args, **kwargs)

    def trace(self, *args: PyTree, **kwargs: PyTree) -> "jax.stages.Traced | _Stage":
        """As `jax.jit(f).trace`."""
        return self._staged("trace", args, kwargs)

    def lower(self, *args: PyTree, **kwargs: PyTree) -> "jax.stages.Lowered | _Stage":
        """As `jax.jit(f).lower`. Once compiled, it too takes any values of the dynamic labels."""
        return self._staged("lower", args, kwargs)

    def eval_shape(self, *args: PyTree, **kwargs: PyTree) -> R:
        """As `jax.jit(f).eval_shape`. Lazy data is not read."""
        with setting(current_reads, Reads({}, is_abstract=True)):
            given = taken_in(self._static, args, kwargs)
            if call := self._split(given):
                return self._dynamic.run("eval_shape", call).labelled()
            return self._plain(given.dim_orders).eval_shape(*args, **kwargs)  # type: ignore[attr-defined]

    def clear_cache(self) -> None:
        """Forget all traces and compiled programs."""
        for jitted in list(self._by_dim_orders.values()):
            jitted.clear_cache()  # type: ignore[attr-defined]
        self._dynamic.clear()


@dataclasses.dataclass(frozen=True)
class _Stage:
    """One of JAX's traced, lowered or compiled functions, with dynamic labels."""

    _stage: PyTree
    _names: frozenset[Hashable]
    # That of the call which was staged.
    _outcome: Outcome
    _layouts: Sequence[object]

    def __getattr__(self, name: str) -> PyTree:
        return getattr(self._stage, name)

    @property
    def feeds(self) -> Sequence[PyTree]:
        """The program's first inputs: the numbers that the staged call's labels have given."""
        return self._outcome.feeds

    @property
    def out_info(self) -> PyTree:
        """The shapes of the results, with the labels that the staged call would give them."""
        return self._outcome._replace(returned=self._stage.out_info).labelled()

    def lower(self, *args: object, **options: object) -> "_Stage":
        if options:
            require("Lowering a function with dynamic labels", EXPORTING)
        if getattr(options.get("_private_parameters"), "for_export", False):
            raise UnsupportedError(
                f"jax.export cannot store a function with dynamic={sorted(map(str, self._names))}: "
                "work on those labels is done in Python, for each call.\nUse "
                "xjax.export(f, sample, dynamic=...), which stores that work too."
            )
        return dataclasses.replace(self, _stage=self._stage.lower(*args, **options))

    def compile(self, *args: object, **options: object) -> "_Stage":
        return dataclasses.replace(self, _stage=self._stage.compile(*args, **options))

    def __call__(self, *args: PyTree, **kwargs: PyTree) -> PyTree:
        call = Call.of(self._names, args, kwargs)
        fits = call.sources.layouts == self._layouts
        replayed = self._outcome.program.replay(call.sources.values) if fits else None
        if not isinstance(replayed, Replayed):
            raise XjaxError(
                "These dynamic labels differ from the ones that the function was lowered for: in "
                "size, in dtype, in how they align, or in a value that it reads.\n"
                "Lower it again, or call the jitted function."
            )
        returned = call.pass_to(self._stage, replayed.feeds)
        return Outcome(returned, self._outcome.program, replayed.outputs).labelled()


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
        dynamic: The dims or coords whose labels change between calls. It does not change the
            result. Numbers and labels can be computed from them, as with `.dt.hour`. A use that
            decides the program's structure, such as `resample` or an `if`, compiles for each value.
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
