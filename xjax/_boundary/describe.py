"""Labels in words: a brief summary, and an account of how two differ."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from xjax._base.types import Attrs
from xjax._boundary.attrs import thaw, thaw_value
from xjax._boundary.keys import checksum
from xjax._boundary.record import ByName, Deferred, Snapshot, VariableLabels
from xjax._xarray.parts import DATA

_MOST_SHOWN = 6


class Difference(NamedTuple):
    """One way in which two objects differ."""

    text: str
    # The name to give as `dynamic`, where that would remove the difference.
    dynamic: Hashable | None = None


def brief(values: np.ndarray | pd.Index) -> str:
    """A few of `values`, as text."""
    flat = np.ravel(values) if isinstance(values, np.ndarray) else values
    shown = (
        [flat[i] for i in range(len(flat))] if len(flat) <= 4 else [flat[0], flat[1], ..., flat[-1]]
    )
    return "[" + ", ".join("..." if item is ... else label_text(item) for item in shown) + "]"


def label_text(item: object) -> str:
    """One label, as short text."""
    if isinstance(item, np.datetime64):
        return str(np.datetime_as_string(item, unit="auto"))
    text = str(item).removesuffix(" 00:00:00")
    return text if len(text) <= 30 else text[:27] + "..."


def _listed(items: list[str]) -> str:
    more = [f"+{len(items) - _MOST_SHOWN} more"] if len(items) > _MOST_SHOWN else []
    return ", ".join(items[:_MOST_SHOWN] + more)


def _values(static: Snapshot | Deferred | None) -> str:
    if isinstance(static, Snapshot):
        return brief(static.frozen.value)
    return "<traced>" if static is None else "<dynamic>"


def _checksum(labels: ByName) -> int:
    texts: list[object] = [labels.data_order, thaw(labels.attrs)]
    for name, variable in sorted(labels.variables.items(), key=lambda item: repr(item[0])):
        texts += name, variable.dims, thaw(variable.attrs)
        if isinstance(variable.static, Snapshot):
            values = np.asarray(variable.static.frozen.value)
            texts += values.dtype, checksum(values)
    return checksum(np.array(repr(texts)))


def _attrs(attrs: Attrs | None) -> str:
    items = [f"{key}={label_text(repr(value))}" for key, value in (thaw(attrs) or {}).items()]
    return f"{{{_listed(items)}}}" if items else ""


def summary(labels: ByName, unlike: Difference | None = None) -> str:
    """One line for a treedef. Its checksum tells apart labels that differ in what is not shown."""
    variables = labels.variables
    titles: dict[Hashable, Hashable] = {DATA: labels.name or ""}
    data = [
        f"{titles.get(name, name)}({', '.join(map(str, variables[name].dims))})"
        + _attrs(variables[name].attrs)
        for name in labels.data_order
    ]
    coords = [f"{name}={_values(each.static)}" for name, each in variables.items() if each.is_coord]
    shown = [_listed(data), _listed(coords), _attrs(labels.attrs), f"#{_checksum(labels):08x}"]
    if unlike is not None:
        shown.append(f"unlike the other, {unlike.text}")
    return "; ".join(filter(None, shown))


def differences(left: ByName, right: ByName) -> Iterator[Difference]:
    """Each thing that makes two treedefs unequal."""
    kind, name, attrs, order, mine, subclass = left
    other_kind, other_name, other_attrs, other_order, theirs, other_subclass = right
    if kind is not other_kind:
        yield Difference(f"a {kind.__name__} against a {other_kind.__name__}")
        return
    if subclass != other_subclass:
        classes = [(x.cls if x else kind).__name__ for x in (subclass, other_subclass)]
        yield Difference(f"the class, or a field of it, differs: {' against '.join(classes)}")
    if name != other_name:
        yield Difference(f"the name differs: {name!r} against {other_name!r}")
    yield from _attr_differences("", attrs, other_attrs)
    if kind is xr.Dataset and order != other_order and set(order) == set(other_order):
        yield Difference(f"the variable order differs: {list(order)} against {list(other_order)}")
    for key in {**mine, **theirs}:
        is_coord = (mine.get(key) or theirs[key]).is_coord
        what = "the array" if key is DATA else f"{'coord' if is_coord else 'variable'} {key!r}"
        if key in mine and key in theirs:
            yield from _variable_differences(key, what, mine[key], theirs[key])
        else:
            yield Difference(f"{what} is only in the {'first' if key in mine else 'second'}")


def _variable_differences(
    key: Hashable, what: str, left: VariableLabels, right: VariableLabels
) -> Iterator[Difference]:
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
    elif static.frozen == other.frozen or static.rebuild is not other.rebuild:
        yield Difference(f"{what} differs in its index or dtype")
    else:
        before, after = static.frozen.value, other.frozen.value
        dynamic = key if is_coord or not dims else dims[0]
        yield Difference(f"{what} differs: {contrast(before, after)}", dynamic)


def contrast(left: np.ndarray | pd.Index, right: np.ndarray | pd.Index) -> str:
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
