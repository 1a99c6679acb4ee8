"""Comparing the units that two variables state, where data arrives from outside.

Nothing is parsed or converted. Two spellings agree if they differ only in spaces and in how they
write a power, as "m s-1", "m s^-1" and "m s**-1" do.
"""

import re
from collections.abc import Hashable, Iterable

import xarray as xr

from xjax._base.errors import XjaxError
from xjax._xarray.parts import Parts, attrs_of

_IGNORED = re.compile(r"\s|\*\*|\^")


def _stated(variable: xr.Variable) -> str:
    units = (attrs_of(variable) or {}).get("units")
    return "" if units is None else str(units).strip()


def check_units(title: str, one: xr.Variable, other: xr.Variable, roles: tuple[str, str]) -> None:
    """Refuse two variables that both state units, if those differ. `roles` names their owners."""
    mine, theirs = _stated(one), _stated(other)
    if mine and theirs and mine != theirs and _IGNORED.sub("", mine) != _IGNORED.sub("", theirs):
        first = roles[0].replace("The ", "the ", 1)  # elsewhere it starts a sentence
        raise XjaxError(
            f"The units of {title} are {mine!r} in {first} and {theirs!r} in {roles[1]}.\n"
            "Convert the values. If the two mean the same, or one is out of date, give both one "
            f"spelling, with .assign_attrs(units={theirs!r}) on that variable or coord."
        )


def check_all_units(
    one: Parts, other: Parts, names: Iterable[Hashable], roles: tuple[str, str]
) -> None:
    """As `check_units`, for each of `names` that both objects have."""
    for name in names:
        if name in one.variables and name in other.variables:
            check_units(other.title(name), one.variables[name], other.variables[name], roles)
