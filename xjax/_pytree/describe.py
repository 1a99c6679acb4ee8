"""Labels in words: a brief summary, and an account of how two differ."""

import zlib
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from xjax._pytree.attrs import Attrs, thaw, thaw_value
from xjax._pytree.labels import Deferred, Labels
from xjax._xarray.parts import DATA

_MOST_SHOWN = 6


class Difference(NamedTuple):
    """One way in which two objects differ."""

    text: str
    # The name to give as `dynamic`, where that would remove the difference.
    dynamic: Hashable | None = None


def brief(values: Any) -> str:
    """A few of `values`, as text."""
    flat = np.ravel(values) if isinstance(values, np.ndarray) else values
    shown = [flat[i] for i in range(len(flat))] if len(flat) <= 4 else [*flat[:2], ..., flat[-1]]
    return "[" + ", ".join("..." if item is ... else _item(item) for item in shown) + "]"


def _item(item: Any) -> str:
    if isinstance(item, np.datetime64):
        return str(np.datetime_as_string(item, unit="auto"))
    text = repr(item) if hasattr(item, "_xjax_key") else str(item).removesuffix(" 00:00:00")
    return text if len(text) <= 30 else text[:27] + "..."


def _listed(items: list[str]) -> str:
    more = [f"+{len(items) - _MOST_SHOWN} more"] if len(items) > _MOST_SHOWN else []
    return ", ".join(items[:_MOST_SHOWN] + more)


def _values(static: Any) -> str:
    return "<dynamic>" if isinstance(static, Deferred) else brief(static[1].value)


def summary(labels: Labels) -> str:
    """One line for a treedef. Its checksum tells apart labels that differ in what is not shown."""
    _, name, attrs, order, variables = labels.by_name()
    data = [
        f"{(name or '') if key is DATA else key}({', '.join(map(str, variables[key][1]))})"
        for key in order
    ]
    coords = [
        f"{key}={'<traced>' if static is None else _values(static)}"
        for key, (is_coord, _, _, static) in variables.items()
        if is_coord
    ]
    checksum = zlib.crc32(repr((order, thaw(attrs))).encode())
    for key in sorted(variables, key=repr):
        _, dims, own, static = variables[key]
        checksum = zlib.crc32(repr((key, dims, thaw(own))).encode(), checksum)
        if static is not None and not isinstance(static, Deferred):
            raw = static[1].key[-1]
            checksum = zlib.crc32(raw if type(raw) is bytes else _values(static).encode(), checksum)
    return "; ".join(filter(None, [_listed(data), _listed(coords), f"#{checksum:08x}"]))


def differences(left: Labels, right: Labels) -> Iterator[Difference]:
    """Each thing that makes two treedefs unequal."""
    (kind, name, attrs, order, mine) = left.by_name()
    (other_kind, other_name, other_attrs, other_order, theirs) = right.by_name()
    if kind is not other_kind:
        yield Difference(f"a {kind.__name__} against a {other_kind.__name__}")
        return
    if name != other_name:
        yield Difference(f"the name differs: {name!r} against {other_name!r}")
    yield from _attr_differences("", attrs, other_attrs)
    if kind is xr.Dataset and order != other_order and set(order) == set(other_order):
        yield Difference(f"the variable order differs: {list(order)} against {list(other_order)}")
    for key in {**mine, **theirs}:
        is_coord = (mine.get(key) or theirs[key])[0]
        what = "the array" if key is DATA else f"{'coord' if is_coord else 'variable'} {key!r}"
        if key in mine and key in theirs:
            yield from _variable_differences(key, what, mine[key], theirs[key])
        else:
            yield Difference(f"{what} is only in the {'first' if key in mine else 'second'}")


def _variable_differences(key: Hashable, what: str, left: Any, right: Any) -> Iterator[Difference]:
    (is_coord, dims, attrs, static), (other_is_coord, other_dims, other_attrs, other) = left, right
    if is_coord != other_is_coord:
        yield Difference(f"{key!r} is a coord in one and a data variable in the other")
    if dims != other_dims:
        yield Difference(f"{what} has dims {dims} against {other_dims}")
    yield from _attr_differences(f" of {what}", attrs, other_attrs)
    if static == other:
        return
    if static is None or other is None:
        yield Difference(f"{what} is traced in one and static in the other")
    elif isinstance(static, Deferred) or isinstance(other, Deferred):
        yield Difference(f"the dynamic labels of {what} differ in kind, size or dtype")
    elif static[1] == other[1] or static[0] is not other[0]:
        yield Difference(f"{what} differs in its index or dtype")
    else:
        before, after = static[1].value, other[1].value
        dynamic = key if is_coord or not dims else dims[0]
        yield Difference(f"{what} differs: {contrast(before, after)}", dynamic)


def contrast(left: Any, right: Any) -> str:
    """Two arrays of labels side by side, with the first place where they differ."""
    text = f"{brief(left)} against {brief(right)}"
    if str(left.dtype) != str(right.dtype):
        return f"{text} (dtype {left.dtype} against {right.dtype})"
    if left.shape != right.shape:
        return f"{text} (shape {left.shape} against {right.shape})"
    if (steps := [getattr(x, "freqstr", None) for x in (left, right)])[0] != steps[1]:
        text += f" (freq {steps[0]} against {steps[1]})"
    elif isinstance(left, pd.MultiIndex) and left.equals(right):
        text += " (the levels are in another order, or have unused labels)"
    elif brief(left) == brief(right):
        for i, (a, b) in enumerate(zip(np.ravel(left), np.ravel(right), strict=True)):
            if repr(a) != repr(b):
                return f"{text} (at position {i}, {a!r} against {b!r})"
    return text


def _attr_differences(owner: str, left: Attrs | None, right: Attrs | None) -> Iterator[Difference]:
    left, right = left or {}, right or {}
    for key in {**left, **right}:
        if left.get(key) != right.get(key):
            a, b = (repr(thaw_value(x[key]))[:60] if key in x else "none" for x in (left, right))
            yield Difference(f"attr {key!r}{owner} differs: {a} against {b}")
