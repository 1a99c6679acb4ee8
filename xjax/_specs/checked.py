"""Enforcing annotations on a function."""

import functools
import inspect
import sys
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from xjax._base.errors import SpecError
from xjax._base.pickling import picklable
from xjax._specs.annotations import Annotation
from xjax._specs.spec import Sizes

F = TypeVar("F", bound=Callable[..., Any])


def _mentions_spec(hint: object) -> bool:
    return isinstance(hint, Annotation) or any(map(_mentions_spec, typing.get_args(hint)))


def _enforce_union(options: tuple[object, ...], value: object, sizes: Sizes, who: str) -> object:
    plain = (typing.get_origin(x) or x for x in options if not _mentions_spec(x))
    if any(each is Any or (isinstance(each, type) and isinstance(value, each)) for each in plain):
        return value
    problems = []
    for option in filter(_mentions_spec, options):
        attempt = dict(sizes)
        try:
            value = _enforce(option, value, attempt, who)
        except SpecError as error:
            problems.append(str(error))
        else:
            sizes.update(attempt)
            return value
    raise SpecError("\nOr: ".join(problems))


def _enforce(hint: Any, value: object, sizes: Sizes, who: str) -> object:
    if isinstance(hint, Annotation):
        return hint.check(value, sizes, who)
    if not _mentions_spec(hint):
        return value
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Annotated:
        return functools.reduce(lambda x, each: _enforce(each, x, sizes, who), args, value)
    if origin in (typing.Union, types.UnionType):
        return _enforce_union(args, value, sizes, who)
    if isinstance(value, Mapping) and issubclass(origin, Mapping):
        items = {
            key: _enforce(args[-1], item, sizes, f"{who}[{key!r}]") for key, item in value.items()
        }
        return value if all(items[key] is value[key] for key in items) else items
    if isinstance(value, list | tuple) and isinstance(value, origin):
        hints = args if origin is tuple and args[-1] is not ... else args[:1] * len(value)
        if len(hints) != len(value):
            raise SpecError(f"{who} must have {len(hints)} items, not {len(value)}.")
        listed = [_enforce(hints[i], item, sizes, f"{who}[{i}]") for i, item in enumerate(value)]
        same = all(a is b for a, b in zip(listed, value, strict=True))
        return value if same else getattr(value, "_make", type(value))(listed)
    if origin in (list, tuple, dict):
        raise SpecError(f"{who} must be a {origin.__name__}, not a {type(value).__name__}.")
    return value  # a callable or an iterator, whose arrays are not at hand


def _resolved(
    function: Callable[..., object], name: str, annotation: object, scope: dict[str, object]
) -> object:
    """One annotation, which may be text. Each is resolved alone, so an odd one spoils no other."""
    holder = types.SimpleNamespace(__annotations__={name: annotation})
    try:
        return typing.get_type_hints(
            holder, getattr(inspect.unwrap(function), "__globals__", {}), scope, True
        )[name]
    except NameError as error:
        if any(word in str(annotation) for word in ("Array[", "Dataset[")):
            error.add_note(f"xjax.typing.checked needs the annotation of {name!r} at run time.")
            raise
        return None


def checked(function: F) -> F:
    """Enforce the `xjax.typing` annotations on a function's arguments and result.

    Args:
        function: The function. A name has one size across all its annotations, and labelled values
            are transposed to the order that is written.

    Returns:
        The checking function. Put `jit` outside it, and the checks run only while tracing.

    Examples:
        >>> import jax.numpy as jnp
        >>> from xjax.typing import Array
        >>> @checked
        ... def trace(matrix: Array["n", "n"]) -> Array[()]:
        ...     return jnp.trace(matrix)
        >>> float(trace(jnp.eye(3)))
        3.0
    """
    return _checked(function, sys._getframe(1).f_locals)


def _checked(function: F, local_names: Mapping[str, object]) -> F:
    signature = inspect.signature(function)
    annotations = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    annotations["return"] = signature.return_annotation
    # Annotations kept as text may use names that are local to where the function is defined.
    texts = " ".join(each for each in annotations.values() if isinstance(each, str))
    scope = {name: value for name, value in local_names.items() if name in texts}

    @functools.cache
    def hints() -> dict[str, Any]:
        resolved = {
            name: _resolved(function, name, each, scope) for name, each in annotations.items()
        }
        return {name: hint for name, hint in resolved.items() if _mentions_spec(hint)}

    @functools.wraps(function)
    def enforcing(*args: object, **kwargs: object) -> object:
        bound, sizes = signature.bind(*args, **kwargs), Sizes()
        for name, value in bound.arguments.items():
            if (hint := hints().get(name)) is not None:
                kind = signature.parameters[name].kind
                if kind is inspect.Parameter.VAR_POSITIONAL:
                    hint = types.GenericAlias(tuple, (hint, ...))
                elif kind is inspect.Parameter.VAR_KEYWORD:
                    hint = types.GenericAlias(dict, (str, hint))
                bound.arguments[name] = _enforce(hint, value, sizes, f"the argument {name!r}")
        result = function(*bound.args, **bound.kwargs)
        return _enforce(hints().get("return"), result, sizes, "the result")

    return typing.cast(F, picklable(enforcing, _checked, function, scope))
