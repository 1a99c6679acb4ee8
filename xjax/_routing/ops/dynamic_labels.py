"""Keeping xarray from reading dynamic labels in ways that would ask their stand-ins nothing."""

from collections.abc import Callable

from xarray.indexes import PandasIndex

from xjax._dynamic.stand_ins import StandIn, refuse_mixing, refuse_stand_ins
from xjax._types import T


def refuse_fixed_labels(
    original: Callable[..., T],
    index: PandasIndex,
    /,
    other: PandasIndex,
    *args: object,
    **options: object,
) -> T:
    """Refuse to align dynamic labels with fixed ones."""
    refuse_mixing(index.index, other.index)
    return original(index, other, *args, **options)


def refuse_reading(
    original: Callable[..., T], array: object, /, *args: object, **options: object
) -> T:
    """Refuse to ask whether dynamic labels are dates or missing, which their dtype would hide."""
    refuse_stand_ins(array)
    return original(array, *args, **options)


def format_item(
    original: Callable[..., str], item: object, /, *args: object, **options: object
) -> str:
    """A dynamic label prints as its position."""
    return repr(item) if isinstance(item, StandIn) else original(item, *args, **options)
