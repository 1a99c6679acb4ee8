"""The functions of xjax's own that a stored export may call on labels.

A file names them, so neither a name nor the meaning of a function's arguments may change. To change
one, list the new function under a new name. `_serving/operations.py` adds NumPy's and xarray's.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple, TypeVar

F = TypeVar("F", bound=Callable[..., object])


class Listed(NamedTuple):
    """One entry of the list."""

    function: Callable[..., object]
    # Whether a trace may depend on its answer. Such a function asks how labels are arranged, and
    # not what they are, so other dates give the same answer.
    is_about_form: bool = False
    # If its second argument names an attribute, the names that are allowed.
    members: Collection[str | None] | None = None


OWN_OPERATIONS: dict[str, Listed] = {}


def listed(
    name: str, *, is_about_form: bool = False, members: Collection[str | None] | None = None
) -> Callable[[F], F]:
    """A decorator that puts a function on the list."""

    def add(function: F) -> F:
        OWN_OPERATIONS[f"xjax.{name}"] = Listed(function, is_about_form, members)
        return function

    return add
