"""Arrays as nested lists of JSON values."""

import datetime
import re
from collections.abc import Callable
from itertools import chain

import numpy as np

from xjax._formats.reading import (
    Budget,
    Tree,
    dtype_name,
    expect,
    fault,
    inside,
    located,
    parse_dtype,
)
from xjax._jax.arrays import is_float

NON_FINITE = {"NaN": np.nan, "Infinity": np.inf, "-Infinity": -np.inf}
_OFFSET = r"([Zz]|(?P<sign>[+-])(?P<hours>[01]\d|2[0-3])(:?(?P<minutes>[0-5]\d))?)"
_ZONE = re.compile(rf":\d\d(?:\.\d+)?{_OFFSET}$", re.ASCII)
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,9})?", re.ASCII)
_ZONED_TIMESTAMP = re.compile(
    rf"\d{{4}}-\d\d-\d\d[Tt ]\d\d:\d\d(:\d\d(\.\d{{1,9}})?)?{_OFFSET}", re.ASCII
)
_DATE = re.compile(
    r"NaT|-?\d{1,12}(-\d\d(-\d\d([T ]\d\d(:\d\d(:\d\d(\.\d{1,18})?)?)?)?)?)?|"
    + _ZONED_TIMESTAMP.pattern,
    re.ASCII,
)
_NANOSECONDS = re.compile(r"\.\d{7}", re.ASCII)


def _spelled(floats: np.ndarray) -> np.ndarray:
    """Floats, with text for the values that JSON has no numbers for."""
    floats = floats.astype(np.float64)
    if np.isfinite(floats).all():
        return floats
    items = floats.astype(object)
    for text, value in NON_FINITE.items():
        items[np.isnan(floats) if text == "NaN" else floats == value] = text
    return items


def to_lists(array: np.ndarray) -> dict[str, Tree]:
    """An array as its dtype, shape and nested lists."""
    kind, items = array.dtype.kind, array
    if kind == "c":
        items = _spelled(np.stack([array.real, array.imag], axis=-1))
    elif is_float(array.dtype):
        items = _spelled(array)
    elif kind == "M":
        items = np.asarray(np.datetime_as_string(array))
    elif kind == "m":
        items = np.where(np.isnat(array), "NaT", array.astype(np.int64).astype(object))
    elif kind == "S":
        items = np.char.decode(array, "latin-1")
    data = items.tolist() if array.size else []
    dtype = dtype_name(array.dtype, spelled=True)
    return {"dtype": dtype, "shape": list(array.shape), "data": data}


def _place(where: str, position: int, shape: tuple[int, ...]) -> str:
    return where + "".join(f"[{i}]" for i in np.unravel_index(position, shape))


def _flattened(data: Tree, shape: tuple[int, ...], where: str) -> list[Tree]:
    """The items of nested lists, which must have this shape."""
    items = [data]
    for axis, size in enumerate(shape):
        for position, item in enumerate(items):
            if not isinstance(item, list | tuple) or len(item) != size:
                found = f"{len(item)} items" if isinstance(item, list | tuple) else "a single value"
                raise fault(
                    _place(where, position, shape[:axis]),
                    f"expected a list of {size} items for the shape {list(shape)}, found {found}. "
                    "The lists are ragged, or disagree with the shape.",
                )
        items = list(chain.from_iterable(items))
    return items


def _check_items(
    items: list[Tree], fits: Callable[[Tree], object], what: str, shape: tuple[int, ...], where: str
) -> None:
    for position, item in enumerate(items):
        if not fits(item):
            is_list = isinstance(item, list | tuple)
            found = "a list, so the lists are ragged" if is_list else repr(item)[:40]
            raise fault(_place(where, position, shape), f"expected {what}, found {found}.")


def _floats(items: list[Tree], dtype: np.dtype, shape: tuple[int, ...], where: str) -> np.ndarray:
    if not set(map(type, items)) <= {int, float}:
        items = [
            np.nan if x is None else NON_FINITE.get(x, x) if type(x) is str else x for x in items
        ]
        _check_items(items, lambda x: type(x) in (int, float), "a number", shape, where)
    return narrowed(np.array(items, np.float64).reshape(shape), dtype, where).ravel()


def narrowed(wide: np.ndarray, dtype: np.dtype, where: str) -> np.ndarray:
    """Floats cast to `dtype`, unless one of them would overflow."""
    with np.errstate(over="ignore"):
        narrow = wide.astype(dtype)
    for position in np.flatnonzero(np.isfinite(wide) & ~np.isfinite(narrow))[:1].tolist():
        place = _place(where, position, wide.shape)
        raise fault(place, f"{wide.flat[position]} does not fit {dtype}.")
    return narrow


def _dates(texts: list[str], dtype: np.dtype | str) -> np.ndarray:
    """ISO 8601 dates. Those that end in Z or an offset are given in UTC."""
    found = [_ZONE.search(text) for text in texts]
    if not any(found):
        return np.array(texts, dtype)
    local = [
        x[: zone.start(1)].upper() if zone else x for x, zone in zip(texts, found, strict=True)
    ]
    minutes = [
        int(f"{zone['sign']}{60 * int(zone['hours']) + int(zone['minutes'] or 0)}")
        if zone and zone["sign"]
        else 0
        for zone in found
    ]
    finest = np.promote_types(dtype, "M8[m]")
    return (np.array(local, finest) - np.array(minutes, "m8[m]")).astype(dtype)


def _convert(items: list[Tree], dtype: np.dtype, shape: tuple[int, ...], where: str) -> np.ndarray:
    kind = dtype.kind
    if is_float(dtype):
        return _floats(items, dtype, shape, where)
    if kind == "b":
        _check_items(items, lambda x: type(x) is bool, "true or false", shape, where)
    elif kind in "ium":
        limits = np.iinfo(np.int64 if kind == "m" else dtype)
        low, high = limits.min, limits.max
        items = [low if x == "NaT" else x for x in items] if kind == "m" else items
        wanted = f"an integer that fits {dtype}"
        _check_items(items, lambda x: type(x) is int and low <= x <= high, wanted, shape, where)
        return np.array(items, limits.dtype).astype(dtype)
    elif kind == "M":
        _check_items(
            items, lambda x: type(x) is str and _DATE.fullmatch(x), "an ISO 8601 date", shape, where
        )
        dates = _dates(items, dtype)
        # NumPy wraps a date that is out of range round without a word.
        if not np.array_equal(dates.astype("M8[Y]"), _dates(items, "M8[Y]"), equal_nan=True):
            raise fault(where, f"a date is out of the range of {dtype}.")
        return dates
    else:
        width = dtype.itemsize // (4 if kind == "U" else 1)
        wanted = f"text that fits {dtype}"
        _check_items(items, lambda x: type(x) is str and len(x) <= width, wanted, shape, where)
        items = items if kind == "U" else [item.encode("latin-1") for item in items]
    return np.array(items, dtype)


def from_lists(fields: Tree, budget: Budget, where: str) -> np.ndarray:
    """The array that `to_lists` described."""
    expect(fields, dict, where)
    dtype = parse_dtype(fields.get("dtype"), inside(where, "dtype"))
    shape, where = (
        budget.reserve(fields.get("shape"), dtype, inside(where, "shape")),
        inside(where, "data"),
    )
    if "data" not in fields:
        raise fault(where, "it is missing.")
    with located(where):
        if 0 in shape and fields["data"] == []:
            return np.empty(shape, dtype)
        if dtype.kind == "c":
            dtype, pairs = dtype.newbyteorder("="), (*shape, 2)
            parts = _floats(
                _flattened(fields["data"], pairs, where), np.finfo(dtype).dtype, pairs, where
            )
            return parts.view(dtype).reshape(shape)
        return _convert(_flattened(fields["data"], shape, where), dtype, shape, where).reshape(
            shape
        )


def _python_scalars(items: list[Tree]) -> list[Tree]:
    """Items with NumPy's and JAX's scalars made Python's."""
    if set(map(type, items)) <= {int, float, bool, str}:
        return items
    return [
        x.item() if getattr(x, "shape", None) == () and x.dtype.kind not in "mM" else x
        for x in items
    ]


def infer_array(
    data: Tree, budget: Budget, where: str, *, numbers_only: bool, dates_from_text: bool = False
) -> np.ndarray:
    """The array of nested lists that come with no dtype or shape."""
    sizes, first = [], data
    while isinstance(first, list | tuple):
        sizes.append(len(first))
        budget.check_depth(len(sizes), where)
        first = first[0] if first else None
    shape = budget.reserve(sizes, np.dtype(np.float64), where)
    items = _python_scalars(_flattened(data, shape, where))
    kinds = set(map(type, items))
    with located(where):
        if not numbers_only and _needs_python_ints(items, kinds):
            return np.array([np.nan if x is None else x for x in items], object).reshape(shape)
        if kinds in ({bool}, {int}):
            dtype = bool if kinds == {bool} else np.uint64 if max(items) >= 2**63 else np.int64
            return _convert(items, np.dtype(dtype), shape, where).reshape(shape)
        if complex in kinds and kinds <= {int, float, complex}:
            return np.array(items, complex).reshape(shape)
        if numbers_only or any(map(_is_number, items)) or not any(map(_is_label, items)):
            return _floats(items, np.dtype(np.float64), shape, where).reshape(shape)
        return _labels(items, budget, where, dates_from_text).reshape(shape)


def _needs_python_ints(items: list[Tree], kinds: set[type]) -> bool:
    """Whether these are integers, perhaps with gaps, that no dtype of NumPy's holds exactly."""
    if kinds == {int}:
        low, high = min(items), max(items)
        return not (low >= -(2**63) and high < 2**63) and not (low >= 0 and high < 2**64)
    return kinds == {int, type(None)} and any(abs(item or 0) > 2**53 for item in items)


def _is_number(item: object) -> bool:
    # NaN does not count: pandas uses it for a gap in text too.
    return type(item) in (int, float) and item == item


def _is_label(item: object) -> bool:
    return item is not None and type(item) not in (int, float, bool, list, tuple, dict)


def _labels(items: list[Tree], budget: Budget, where: str, dates_from_text: bool) -> np.ndarray:
    present = [item for item in items if item is not None and item == item]
    kinds = set(map(type, present))
    # Only full timestamps count, as JSON writers give for a datetime; all with a zone, or none.
    forms = (_TIMESTAMP, _ZONED_TIMESTAMP) if dates_from_text and kinds == {str} else ()
    if any(all(map(form.fullmatch, present)) for form in forms):
        texts = [item if type(item) is str else "NaT" for item in items]
        dtype = np.dtype("M8[ns]" if any(map(_NANOSECONDS.search, present)) else "M8[us]")
        return _in_nanoseconds(_convert(texts, dtype, (len(texts),), where))
    if kinds and kinds <= {datetime.datetime, datetime.date}:
        return _in_nanoseconds(np.array(items, "M8[us]"))
    if kinds == {datetime.timedelta}:
        return _in_nanoseconds(np.array(items, "m8[us]"))
    if kinds in ({str}, {bytes}) and len(present) == len(items):
        budget.reserve([len(items), max(map(len, items))], np.dtype("U1"), where)
        return np.array(items)
    if not all(type(item) is str or hasattr(item, "calendar") for item in present):
        raise fault(
            where, f"expected numbers, text or dates, found {sorted(x.__name__ for x in kinds)}."
        )
    return np.fromiter(items, object, len(items))


def _in_nanoseconds(times: np.ndarray) -> np.ndarray:
    """Times in the unit that every xarray supports, if they fit it."""
    finer = times.astype(f"{times.dtype.kind}8[ns]")
    return finer if np.array_equal(finer.astype(times.dtype), times, equal_nan=True) else times
