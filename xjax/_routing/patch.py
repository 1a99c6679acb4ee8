"""The kinds of row, and putting them in place in xarray.

A row names some targets, as `_xarray.internals` spells them, and says what to do there. If a target
is missing or has changed, it is left alone, and the public operations that the row is `needed_by`
refuse JAX data instead. Without that, xarray's own code would run and could be silently wrong.
"""

import dataclasses
import functools
import inspect
import sys
import threading
import types
from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn

import jax

from xjax._base import hook
from xjax._base.errors import CONCRETIZATION_ERRORS, XjaxError
from xjax._base.types import T
from xjax._dynamic.nodes import live_scopes
from xjax._jax.tracing import is_eager
from xjax._routing.conditions import any_operand
from xjax._routing.neighbours import leave_to_others, other_ducks
from xjax._xarray.features import is_at_least
from xjax._xarray.internals import PatchSite, fault_of, locate, refusal

Function = Callable[..., object]
Condition = Callable[..., bool]

# The handlers of the Substitute rows, by the code of the function that each stands in for.
SUBSTITUTES: dict[object, Function] = {}
# Each target that a row could not be put on, and why.
FAULTS: dict[str, str] = {}


@dataclasses.dataclass(frozen=True)
class Row:
    """One interception, at one target or several."""

    where: str | tuple[str, ...]
    handler: Function
    _: dataclasses.KW_ONLY
    # The public operations that cannot do without the row. With none, only wording is lost.
    needed_by: tuple[str, ...] = ()
    # The first release of xarray that has the targets, or needs the row.
    since: str = "2023.12"
    # Whether to leave alone the other modules that have imported the function by name.
    local: bool = False

    @property
    def targets(self) -> tuple[str, ...]:
        """The targets, as a tuple."""
        return (self.where,) if isinstance(self.where, str) else self.where

    def wrap(self, original: Function) -> Function:
        """What to put in place of xarray's function."""
        raise NotImplementedError

    def put(self, place: PatchSite) -> None:
        """Put the row on one target."""
        owner, name, _ = place
        found = inspect.getattr_static(owner, name)
        original = getattr(found, "fget", getattr(found, "__func__", found))
        wrapper = functools.wraps(original)(self.wrap(original))
        # pickle finds a function by these, and the original's may be those of a base class.
        wrapper.__name__ = wrapper.__qualname__ = name
        if isinstance(owner, type):
            wrapper.__module__, wrapper.__qualname__ = (
                owner.__module__,
                f"{owner.__qualname__}.{name}",
            )
        elif isinstance(owner, types.ModuleType):
            wrapper.__module__ = owner.__name__
        if isinstance(found, property):
            setattr(owner, name, found.getter(wrapper))
        elif isinstance(found, classmethod):
            setattr(owner, name, classmethod(wrapper))
        else:
            for each in (
                [owner] if isinstance(owner, type) or self.local else _importers(name, found)
            ):
                setattr(each, name, wrapper)

    def refusing(self, operation: str, refuse: Function) -> "Row":
        """The row that makes a public operation refuse, in place of this one."""
        return Replace(operation, refuse)


@dataclasses.dataclass(frozen=True)
class Replace(Row):
    """Where `when` holds, the handler runs instead. Its first argument is xarray's function."""

    when: Condition = any_operand
    # What a profile calls the handler's operations. A function gets the handler's arguments.
    named: str | Callable[..., str] | None = None

    def _named_handler(self) -> Function:
        handler, named = self.handler, self.named
        if named is None:
            return handler

        def in_scope(*args: object, **options: object) -> object:
            if is_eager():  # a program that is compiled from here on starts with no scope
                return handler(*args, **options)
            with jax.named_scope(named if isinstance(named, str) else named(*args, **options)):
                return handler(*args, **options)

        return in_scope

    def wrap(self, original: Function) -> Function:
        handler, when = self._named_handler(), self.when

        def replaced(*args: object, **options: object) -> object:
            if hook.active is hook.IDLE:  # NumPy's data comes this way too, so it must be short
                if not when(*args, **options):
                    return original(*args, **options)
            else:
                given = args, options
                args, options = hook.active.as_arguments(given)
                if not when(*args, **options):
                    return original(*given[0], **given[1])
            if others := other_ducks((*args, *options.values())):
                return leave_to_others(others, handler, original, args, options)
            return handler(original, *args, **options)

        return replaced


@dataclasses.dataclass(frozen=True)
class Watch(Replace):
    """As `Replace`, for dynamic labels. While there are none, `when` is not even asked."""

    def wrap(self, original: Function) -> Function:
        handler, when = self.handler, self.when

        def watched(*args: object, **options: object) -> object:
            if live_scopes and when(*args, **options):
                return handler(original, *args, **options)
            return original(*args, **options)

        return watched


@dataclasses.dataclass(frozen=True)
class Retry(Row):
    """xarray's code runs first, and the handler if that raises one of `errors` and `when` holds.

    It is for rare cases that would be slow to look for on every call. The target must take no
    function of the user's, which would run twice.
    """

    when: Condition | None = None
    errors: tuple[type[Exception], ...] = (*CONCRETIZATION_ERRORS, XjaxError)

    def wrap(self, original: Function) -> Function:
        handler, when, errors = self.handler, self.when, self.errors

        def retried(*args: object, **options: object) -> object:
            if hook.active is not hook.IDLE:
                args, options = hook.active.as_arguments((args, options))
            try:
                return original(*args, **options)
            except errors:
                if when is not None and not when(*args, **options):
                    raise
            return handler(original, *args, **options)

        return retried

    def refusing(self, operation: str, refuse: Function) -> Row:
        return Retry(operation, refuse)


@dataclasses.dataclass(frozen=True)
class Explain(Row):
    """If xarray's code raises, the handler may add a note to the error, or raise a clearer one.

    It gets the error, the name of the target, then the arguments.
    """

    def wrap(self, original: Function) -> Function:
        handler, name = self.handler, original.__name__

        def explained(*args: object, **options: object) -> object:
            try:
                return original(*args, **options)
            except Exception as error:
                handler(error, name, *args, **options)
                raise

        return explained


@dataclasses.dataclass(frozen=True)
class Substitute(Row):
    """An array function of xarray's gives way to the handler when it is applied to JAX data.

    Nothing is patched: `ops.apply` looks each function up as it comes. So the target may be a
    function that is defined inside another. If xarray would call it for one series after another,
    the handler is mapped over those. But one with the option `core_dims` gets them all at once.
    """

    def put(self, place: PatchSite) -> None:
        code = place.value.__code__ if isinstance(place.value, types.FunctionType) else place.value
        SUBSTITUTES[code] = self.handler


@dataclasses.dataclass(frozen=True)
class Provide(Row):
    """The target, a class, gains the handler as the special method `name`."""

    name: str

    def put(self, place: PatchSite) -> None:
        setattr(place.value, self.name, self.handler)


def _importers(name: str, function: object) -> list[types.ModuleType]:
    """The modules of xarray that have a function under this name."""
    modules = (x for title, x in list(sys.modules.items()) if title.partition(".")[0] == "xarray")
    return [module for module in modules if vars(module).get(name) is function]


def _refusal_handler(operation: str, fault: str) -> Function:
    def refuse(*args: object, **options: object) -> NoReturn:
        raise refusal(operation, fault)

    return refuse


def install(rows: Iterable[Row]) -> None:
    """Put the rows that this xarray needs in place."""
    for row in rows:
        for target in row.targets if is_at_least(row.since) else ():
            place, fault = locate(target), fault_of(target)
            if place is not None and fault is None:
                row.put(place)
                continue
            FAULTS[target] = str(fault)
            for operation in row.needed_by:
                if place := locate(operation):
                    row.refusing(operation, _refusal_handler(operation, str(fault))).put(place)


def installer(rows: Iterable[Row]) -> Callable[[], None]:
    """A function that installs `rows` when it is first called."""
    lock, waiting = threading.Lock(), list(rows)

    def install_once() -> None:
        with lock:
            install(waiting)
            waiting.clear()

    return install_once


def installing(rows: Sequence[Row]) -> Function:
    """A handler that installs `rows` when it is first called, and then lets the call go on."""
    install_once = installer(rows)
    needed = [target for row in rows if row.needed_by for target in row.targets]

    def handler(original: Callable[..., T], /, *args: object, **options: object) -> T:
        install_once()
        for fault in filter(None, map(FAULTS.get, needed)):
            raise refusal(original.__name__, fault)
        return original(*args, **options)

    return handler
