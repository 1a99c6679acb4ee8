"""The `freq` of some dates or durations, as text.

Mostly that is pandas' name for it, such as "6h". But a name says nothing of holidays or opening
hours, and some offsets have none. Then "|" follows it, and the offset's class and options as JSON.
"""

import contextlib
import datetime
import json
from collections.abc import Callable

import pandas as pd
from pandas.tseries.frequencies import to_offset

from xjax._formats.reading import Tree

# How to read the options that JSON has no type for. They are written as text.
_READERS: dict[str, Callable[[Tree], object]] = {
    "offset": lambda text: pd.Timedelta(text).to_pytimedelta(),
    **dict.fromkeys(["start", "end"], lambda texts: list(map(datetime.time.fromisoformat, texts))),
}


def _offset(text: str) -> pd.offsets.BaseOffset:
    name, _, details = text.partition("|")
    if not details:
        return to_offset(name)
    kind, n, normalize, options = json.loads(details)
    if kind not in pd.offsets.__all__:
        raise TypeError(f"{str(kind)[:40]!r} is not one of pandas' offsets")
    typed = {k: _READERS[k](x) if k in _READERS else x for k, x in dict(options).items()}
    return getattr(pd.offsets, kind)(n, normalize, **typed)


def frequency_text(freq: pd.offsets.BaseOffset) -> str:
    """The shortest text that gives this offset back; or just its name, if none does."""
    # A calendar is made of the holidays and the weekmask, which are options too.
    options = {name: value for name, value in freq.kwds.items() if name != "calendar"}
    details = json.dumps([type(freq).__name__, freq.n, freq.normalize, options], default=str)
    for text in freq.freqstr, f"{freq.freqstr}|{details}":
        with contextlib.suppress(TypeError, ValueError):
            if _offset(text) == freq:
                return text
    return freq.freqstr


def with_frequency(labels: pd.Index, text: str | None) -> pd.Index:
    """`labels` with the `freq` that `text` describes."""
    with contextlib.suppress(ValueError):  # pandas renames its frequencies now and then
        if text and isinstance(labels, pd.DatetimeIndex | pd.TimedeltaIndex):
            return type(labels)(labels, freq=_offset(str(text)))
    return labels
