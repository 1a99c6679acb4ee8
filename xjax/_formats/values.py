"""Names, attrs and label arrays as plain trees.

A plain tree holds None, bool, int, finite float, str, list, dict with text keys, and NumPy
arrays of a plain dtype. Anything else is a dict with one key, a tag that starts with "$".
"""

import base64
import datetime
import math
import re
from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from xjax._formats.lists import NON_FINITE
from xjax._formats.reading import Budget, Tree, expect, fault, located
from xjax._jax.arrays import is_jax, is_numeric, native, to_host

# A zone's name or a fixed offset. pandas would take "dateutil/..." as the path of a file.
_ZONE = re.compile(r"(?!dateutil)[A-Za-z][\w+\-]*(/[\w+\-]+){0,2}|UTC[+-]\d\d:\d\d", re.ASCII)
_DATE_FIELDS = ("year", "month", "day", "hour", "minute", "second", "microsecond")


def is_plain(dtype: object) -> bool:
    """Whether an array of this dtype is its bytes and nothing more."""
    return isinstance(dtype, np.dtype) and (is_numeric(dtype) or dtype.kind in "mMUS")


def _zone_name(zone: datetime.tzinfo | None, where: str) -> str | None:
    if zone is None:
        return None
    name = str(getattr(zone, "key", None) or getattr(zone, "zone", None) or "")
    if not name and (offset := zone.utcoffset(None)) is not None:
        name = str(datetime.timezone(offset))
    if not _ZONE.fullmatch(name):
        raise fault(
            where, f"the time zone {zone!r} has no name. Convert to one that has, with tz_convert."
        )
    return name


def _zone(name: str) -> str:
    if not _ZONE.fullmatch(name):
        raise ValueError(f"{name[:40]!r} is not the name of a time zone")
    return str(name)


def encode_array(values: Tree, where: str) -> Tree:
    """The plain tree of a NumPy array, or of a pandas index or array."""
    dtype = values.dtype
    if is_plain(dtype):
        return native(np.asarray(values))
    if isinstance(dtype, pd.DatetimeTZDtype):
        utc = pd.DatetimeIndex(values).tz_convert(None).values
        return {"$zoned": [utc, _zone_name(dtype.tz, where)]}
    if isinstance(dtype, pd.CategoricalDtype):
        codes = pd.Categorical(values).codes
        return {"$categories": [codes, encode_array(dtype.categories, where), bool(dtype.ordered)]}
    if isinstance(dtype, pd.IntervalDtype):
        ends = (encode_array(end, where) for end in (values.left, values.right))
        return {"$intervals": [*ends, values.closed]}
    if isinstance(dtype, pd.PeriodDtype):
        return {"$periods": [values.asi8, values.freqstr]}
    if dtype.kind not in "OT":
        raise fault(where, f"the dtype {dtype} cannot be written. Cast it to a NumPy dtype.")
    items = np.asarray(values, object)
    listed = [None if x is pd.NA else encode(x, f"{where}[{i}]") for i, x in enumerate(items.flat)]
    return {"$text" if dtype.kind == "T" else "$objects": [list(items.shape), listed]}


def encode(value: Tree, where: str, more: Callable[[Tree, str], Tree] | None = None) -> Tree:
    """The plain tree of a name or of an attr's value. `more` gives those of other classes."""
    cls = type(value)
    if value is None or cls in (bool, str):
        return value
    if cls is int:
        return value if -(2**63) <= value < 2**63 else {"$int": str(value)}
    if cls is float:
        spelled = "NaN" if value != value else "Infinity" if value > 0 else "-Infinity"
        return value if math.isfinite(value) else {"$float": spelled}
    if cls in (list, tuple):
        items = [encode(item, f"{where}[{i}]", more) for i, item in enumerate(value)]
        return items if cls is list else {"$tuple": items}
    if isinstance(value, dict):
        pairs = [
            [encode(key, where, more), encode(item, f"{where}[{key!r}]", more)]
            for key, item in value.items()
        ]
        plain = all(type(key) is str and not key.startswith("$") for key in value)
        return dict(pairs) if plain else {"$dict": pairs}
    if cls is bytes:
        return {"$bytes": base64.b64encode(value).decode()}
    if cls is complex:
        return {"$complex": [encode(value.real, where), encode(value.imag, where)]}
    if isinstance(value, np.generic):
        return {"$scalar": encode_array(np.asarray(value), where)}
    if cls is np.ndarray or is_jax(value):
        return encode_array(to_host(value), where)
    if cls is pd.Timestamp:
        return {"$timestamp": [np.asarray(value.to_datetime64()), _zone_name(value.tz, where)]}
    if cls is pd.Interval:
        return {"$interval": encode([value.left, value.right, value.closed], where)}
    if cls is pd.Period:
        return {"$period": [value.ordinal, value.freqstr]}
    if cls is pd.Timedelta:
        return {"$duration": np.asarray(value.to_timedelta64())}
    if cls in (datetime.datetime, datetime.date):
        return {f"${cls.__name__}": value.isoformat()}
    if cls is datetime.timedelta:
        return {"$timedelta": [value.days, value.seconds, value.microseconds]}
    if cls.__module__.startswith("cftime"):
        fields = [getattr(value, field) for field in _DATE_FIELDS]
        return {"$cftime": [cls.__name__, value.calendar, value.has_year_zero, fields]}
    if more is not None and (tagged := more(value, where)) is not None:
        return tagged
    raise fault(
        where, f"an object of type {cls.__name__} cannot be written. Convert it to text or numbers."
    )


def _cftime(kind: str, calendar: str, has_year_zero: bool, fields: list[int]) -> object:
    import cftime

    base: Tree = cftime.datetime
    classes = {cls.__name__: cls for cls in (base, *base.__subclasses__())}
    options = {"calendar": calendar} if kind == "datetime" else {}
    return classes[kind](*fields[: len(_DATE_FIELDS)], has_year_zero=has_year_zero, **options)


def _timestamp(utc: np.ndarray, zone: str | None) -> pd.Timestamp:
    moment = pd.Timestamp(expect(utc, np.ndarray, "")[()])
    return moment if zone is None else moment.tz_localize("UTC").tz_convert(_zone(zone))


def _objects(shape: list[int], items: list[Tree]) -> np.ndarray:
    return np.fromiter(items, object, len(items)).reshape(shape)


def _spread(function: Callable[..., Tree]) -> Callable[[Tree], Tree]:
    return lambda fields: function(*fields)


_DECODERS: dict[str, Callable[[Tree], Tree]] = {
    "$int": lambda text: int(text, 10),
    "$float": lambda text: float(NON_FINITE[text]),
    "$tuple": lambda items: tuple(list.copy(items)),
    "$dict": dict,
    "$bytes": lambda text: base64.b64decode(text, validate=True),
    "$complex": _spread(complex),
    "$scalar": lambda array: array.reshape(())[()],
    "$timestamp": _spread(_timestamp),
    "$duration": lambda array: pd.Timedelta(array.reshape(())[()]),
    "$interval": _spread(pd.Interval),
    "$period": _spread(lambda ordinal, freq: pd.Period(ordinal=ordinal, freq=freq)),
    "$datetime": datetime.datetime.fromisoformat,
    "$date": datetime.date.fromisoformat,
    "$timedelta": _spread(datetime.timedelta),
    "$cftime": _spread(_cftime),
    "$zoned": _spread(lambda utc, zone: pd.DatetimeIndex(utc, tz="UTC").tz_convert(_zone(zone))),
    "$categories": _spread(lambda *fields: pd.CategoricalIndex(pd.Categorical.from_codes(*fields))),
    "$intervals": _spread(pd.IntervalIndex.from_arrays),
    "$periods": _spread(
        lambda ordinals, freq: pd.PeriodIndex(
            pd.arrays.PeriodArray(ordinals, dtype=pd.PeriodDtype(freq))
        )
    ),
    "$objects": _spread(_objects),
    "$text": _spread(lambda *fields: _objects(*fields).astype("T")),
}


def decode(
    tree: Tree,
    budget: Budget,
    where: str,
    depth: int = 0,
    more: Mapping[str, Callable[..., Tree]] | None = None,
) -> Tree:
    """The value of a plain tree. `more` makes the values of other tags, from their lists."""
    budget.check_depth(depth, where)
    if type(tree) is list:
        return [decode(x, budget, f"{where}[{i}]", depth + 1, more) for i, x in enumerate(tree)]
    if type(tree) is not dict:
        return tree
    items = {k: decode(x, budget, f"{where}.{k[:40]}", depth + 1, more) for k, x in tree.items()}
    tag = next((key for key in items if key.startswith("$")), None)
    if tag is None:
        return items
    decoder = _spread(more[tag]) if more and tag in more else _DECODERS.get(tag)
    if len(items) > 1 or decoder is None:
        raise fault(where, f"{tag[:40]!r} is not a known tag, alone in its object.")
    with located(where):
        return decoder(items[tag])
