"""The differences that xarray's own tests run into, and the words of the manual that list each."""

import re
from typing import NamedTuple

from tests.manual import ROOT


class Difference(NamedTuple):
    """Patterns for the name of a call and for what is said of its result."""

    names: str
    detail: str
    words: str
    only_under_jit: bool = False


DIFFERENCES = [
    Difference("idx(min|max)", "(float64|complex128), not int", "labels from `idxmax`", True),
    Difference("__setitem__", "numbers", "Only slices and transposes share their cells"),
    Difference(
        "__i[a-z]+__|__setitem__", "IndexVariable .* (immutable|modified)", "is ordinary data"
    ),
    Difference("astype|map", "-9223372036854775808", "NaN becomes 0 if it is cast to an integer"),
    Difference("rolling.reduce", "float64, not object", "Booleans with gaps become floats"),
    Difference(
        "interp", "difference among violations: .*e-0[5-9]", "cubic `interp` along several dims"
    ),
    Difference(
        "curvefit", "relative difference among violations: .*e-0[5-9]", "stops at a slightly"
    ),
    Difference(
        "rolling.(std|var|median)",
        "no callable sqrt|ufunc 'isnan'|could not be broadcast together",
        "Booleans with gaps become floats",
    ),
    Difference("merge", "Indexes only on the right", "leave an index on a data variable", True),
    Difference("[bf]fill|rank", "requires bottleneck", "need no bottleneck"),
    Difference(
        "rolling_exp.(var|std)",
        "nan location mismatch",
        "`rolling_exp` variance of a single sample",
    ),
    Difference("groupby.mean", "unexpected keyword argument '(method|engine)'", "flox's options"),
]
MANUAL = " ".join((ROOT / "docs" / "differences.md").read_text("utf-8").split())
assert all(each.words in MANUAL for each in DIFFERENCES), "the manual no longer lists a difference"


def listed_difference(call, mode, detail):
    """The manual's words for a difference, if it has some."""
    name = f"{call.maker.name}.{call.name}" if call.maker else call.name
    for each in DIFFERENCES:
        is_met = re.fullmatch(each.names, name) and re.search(each.detail, detail)
        if is_met and (mode == "under jit" or not each.only_under_jit):
            return each.words
    return None
