"""What a registered subclass of DataArray or Dataset has beyond its base: its class and fields."""

import contextlib
import inspect
from typing import NamedTuple

import jax
import numpy as np
import xarray as xr

from xjax._base.errors import UnsupportedError

# For each registered class, the slots that it adds.
REGISTERED: dict[type, tuple[str, ...]] = {}


def added_slots(cls: type) -> tuple[str, ...]:
    """The names of the slots that `cls` has and xarray's own classes lack."""
    own = [x for x in cls.__mro__ if x not in xr.DataArray.__mro__ + xr.Dataset.__mro__]
    members = (item for each in own for item in vars(each).items())
    found = (name for name, value in members if inspect.ismemberdescriptor(value))
    return tuple(found)


class _Field:
    """The value of one field. It may be a whole grid, so it is neither copied nor hashed."""

    def __init__(self, name: str, value: object) -> None:
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
            raise UnsupportedError(
                f"The field {name!r} holds a traced value, but a subclass's own fields are static."
                "\nKeep it as a coord instead: obj.assign_coords(name=value)."
            )
        self.name, self.value = name, value

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Field) or (self.name, type(self.value)) != (
            other.name,
            type(other.value),
        ):
            return False
        if self.value is other.value:
            return True
        if hasattr(self.value, "shape"):
            return np.array_equal(self.value, other.value)  # type: ignore[arg-type]
        try:
            return bool(self.value == other.value)
        except ValueError:  # a container of arrays: taken as different, at the cost of a trace
            return False

    def __hash__(self) -> int:
        return hash(self.name)


class Subclass(NamedTuple):
    """The class of an object, and the fields that the class adds."""

    cls: type
    fields: tuple[_Field, ...]

    @classmethod
    def of(cls, obj: object) -> "Subclass":
        """What to keep of an object whose class is registered."""
        values = {}
        for name in (*REGISTERED[type(obj)], "__dict__"):
            # xarray's `__getattr__` would look for a variable of this name.
            with contextlib.suppress(AttributeError):
                values[name] = object.__getattribute__(obj, name)
        values |= values.pop("__dict__", {})
        return cls(type(obj), tuple(_Field(name, values[name]) for name in sorted(values)))

    def restore(self, obj: object) -> None:
        """Give its fields to a new object of the class."""
        for field in self.fields:
            object.__setattr__(obj, field.name, field.value)
