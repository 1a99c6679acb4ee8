"""The annotations as pydantic fields."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xjax._base.errors import import_extra
from xjax._formats import json_format
from xjax._formats.document import VERSION
from xjax._formats.lists import NON_FINITE, infer_array
from xjax._formats.reading import MOST_AXES, Budget
from xjax._jax.arrays import is_jax
from xjax._specs.spec import Spec
from xjax._xarray.parts import LABELLED


def _from_dlpack(value: Any) -> Any:
    # By way of NumPy where that works, so that 64-bit integers are checked, not wrapped round.
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError):
        try:
            return jnp.from_dlpack(value)
        except (BufferError, RuntimeError, TypeError) as error:
            raise ValueError(
                f"The {type(value).__name__} cannot be shared by DLPack: {error}"
            ) from error


def _coerced(value: object) -> tuple[object, bool]:
    """A field's input as an array or xarray object, and whether its dtypes are only guesses."""
    if is_jax(value) or isinstance(value, (np.ndarray, np.generic, *LABELLED)):
        return value, False
    if hasattr(value, "__dlpack__"):
        return _from_dlpack(value), False
    is_text, budget = False, Budget(None)
    if isinstance(value, str | bytes):
        is_text, budget = True, Budget(len(value))
        value = json_format.parse(value, budget)
    if isinstance(value, Mapping):
        return json_format.from_tree(value, budget, from_text=True), not json_format.has_dtypes(
            value
        )
    if not isinstance(value, list | tuple):
        return value, False
    if not is_text and _has_rows(value):  # lists may hold arrays as their rows
        value = jax.tree.map(lambda x: x.tolist() if hasattr(x, "tolist") else x, value)
    return infer_array(value, budget, "data", numbers_only=True), True


def _has_rows(lists: object) -> bool:
    for _ in range(MOST_AXES):
        if not isinstance(lists, list | tuple) or not lists:
            break
        lists = lists[0]
    return bool(getattr(lists, "ndim", 0))


def core_schema_of(check: Callable[..., object]) -> object:
    """How pydantic validates and serialises a field, given its annotation's check."""
    schemas = import_extra("pydantic_core", extra="pydantic", package="pydantic").core_schema

    def validate(value: object) -> object:
        value, is_guess = _coerced(value)
        return check(value, {}, "the value", cast=is_guess)

    serialization = schemas.plain_serializer_function_ser_schema(
        json_format.to_tree, when_used="json"
    )
    return schemas.no_info_plain_validator_function(validate, serialization=serialization)


def _lists_schema(axes: tuple[Any, ...]) -> dict[str, object]:
    if not axes:
        return {"anyOf": [{"type": ["number", "boolean", "null"]}, {"enum": list(NON_FINITE)}]}
    if axes[0] is ...:
        return {"type": ["array", "number", "boolean", "null", "string"]}
    size = {} if axes[0].size is None else {"minItems": axes[0].size, "maxItems": axes[0].size}
    return {"type": "array", "items": _lists_schema(axes[1:]), **size}


def _object_schema(**properties: object) -> dict[str, object]:
    return {"type": "object", "properties": properties, "required": list(properties)}


def json_schema_of(kind: str, spec: Spec, mode: str) -> dict[str, object]:
    """The JSON Schema of what a field accepts, or of what it is serialised as."""
    head = {"xjax": {"type": "integer", "maximum": VERSION}, "kind": {"const": kind}}
    names = {"type": "array", "items": {"type": "string"}}
    if kind == "array":
        axes = spec.axes
        shape: dict[str, object] = {"type": "array", "items": {"type": "integer", "minimum": 0}}
        if ... not in axes:
            sizes = [
                {"type": "integer"} if axis.size is None else {"const": axis.size} for axis in axes
            ]
            shape |= {"minItems": len(axes), "maxItems": len(axes)} | (
                {"prefixItems": sizes} if axes else {}
            )
        own = _object_schema(**head, dtype={"type": "string"}, shape=shape, data={})
        other = _lists_schema((...,) if spec.options.reshape else axes)
    else:
        variable = _object_schema(
            name={},
            role={"type": "string"},
            dims={"type": "array"},
            attrs={"type": "object"},
            values={},
        )
        own = _object_schema(
            **head,
            name={},
            attrs={"type": "object"},
            variables={"type": "array", "items": variable},
        )
        other = _object_schema(dims=names, data={})
        if kind == "Dataset":
            other = _object_schema(data_vars={"type": "object", "additionalProperties": other})
    return own if mode == "serialization" else {"anyOf": [own, other]}
