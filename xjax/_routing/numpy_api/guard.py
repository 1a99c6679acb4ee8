"""What NumPy's functions must know of the statistic for which xarray calls them."""

import contextlib
import contextvars
from typing import NamedTuple, TypedDict, Unpack

from xjax._base.context import setting
from xjax._kernels.framework.modes import users_precision


class Statistic(NamedTuple):
    """It is one record, so that the key of an eager trace cannot miss a field."""

    # Whether xarray's code is working out a statistic, such as a weighted mean.
    is_running: bool = False
    # Whether the operand of `einsum` is a masked copy, which a matrix product would have to store.
    sums_masked_data: bool = False
    # Where the last axis was before `quantile` moved it. Once it is back, XLA drops both moves.
    quantile_axis: int | None = None


class _Fields(TypedDict, total=False):
    is_running: bool
    sums_masked_data: bool
    quantile_axis: int | None


statistic = contextvars.ContextVar("statistic", default=Statistic())  # noqa: B039 (a tuple)


def in_statistic(**fields: Unpack[_Fields]) -> contextlib.AbstractContextManager[None]:
    """A block in which some fields of `statistic` have other values."""
    return setting(statistic, statistic.get()._replace(**fields))


def precision_of_products() -> contextlib.AbstractContextManager[object]:
    """For `dot` and its kin. They heed a precision that the user has set, unless in a statistic."""
    return contextlib.nullcontext() if statistic.get().is_running else users_precision()
