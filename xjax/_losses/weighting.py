"""Which weights apply to which variable."""

import itertools
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence, Set
from typing import NamedTuple

import jax
import xarray as xr

from xjax._base.errors import XjaxError, suggestion
from xjax._base.types import Dims
from xjax._dynamic.operations import has_nan
from xjax._jax.arrays import is_jax
from xjax._kernels.checks import raise_if_any
from xjax._kernels.floats import is_inexact
from xjax._losses.pairing import Field, Pair, Paired, aligned, fields, raw_array
from xjax._xarray.parts import DATA

Weights = xr.DataArray | xr.Dataset | Iterable[xr.DataArray | xr.Dataset]


class Weighing(NamedTuple):
    """The weights of one variable, as arrays with the axes of `added_dims` and then its own."""

    factors: list[jax.Array]
    added_dims: Dims
    # The fields whose coords label its score.
    sources: list[Field]


def weigh(paired: Paired, weights: Weights, keep: Dims) -> dict[Hashable, Weighing]:
    """The second step of a score."""
    pairs, grid = paired
    shared, by_name = _weight_fields(weights, [pair.title for pair in pairs.values()], grid)
    listed = [*shared, *itertools.chain(*by_name.values())]
    added = _added_dims(keep, listed, [pair.dims for pair in pairs.values()])
    adding = [each for each in listed if set(each.variable.dims) & set(added)]
    _check_all_apply(shared, {x.sides[0].owner.title(k): x.dims for k, x in pairs.items()}, added)

    def of(pair: Pair) -> Weighing:
        _check_all_apply(by_name[pair.title], {repr(pair.title): pair.dims}, added)
        applying = [each for each in shared if _fits(each, pair.dims, added)] + by_name[pair.title]
        own = tuple(dim for dim in added if any(dim in x.variable.dims for x in applying))
        in_order = (aligned(each, pair.sides + adding, ("weights", "data")) for each in applying)
        return Weighing([raw_array(x, own + pair.dims) for x in in_order], own, pair.sides + adding)

    return {name: of(pair) for name, pair in pairs.items()}


def _weight_fields(
    weights: Weights, names: Sequence[Hashable], grid: Set[Hashable]
) -> tuple[list[Field], dict[Hashable, list[Field]]]:
    """The weights for all variables, and those for each of `names` alone."""
    listed = [weights] if isinstance(weights, xr.DataArray | xr.Dataset) else list(weights or ())
    if not all(isinstance(each, xr.DataArray | xr.Dataset) for each in listed):
        raise TypeError(
            "weights must be a DataArray, such as xjax.weights.latitude(target), a Dataset with "
            "one for each variable, or a list of those."
        )
    by_name: dict[Hashable, list[Field]] = {name: [] for name in (*names, DATA)}
    error = XjaxError("The weights hold NaN. Use weights.fillna(0) to leave those cells out.")
    for name, field in (x for each in listed for x in fields(each, "weights", grid).items()):
        if name not in by_name:
            raise XjaxError(
                f"The weights have {name!r}, but there is no such variable. "
                f"{suggestion(name, names)}\nSelect the scored ones, with weights[list(target)]."
            )
        if is_inexact(values := field.variable.data):
            has_gaps = values != values if is_jax(values) else has_nan(values)
            raise_if_any(has_gaps, error)
        by_name[name].append(field)
    return by_name.pop(DATA), by_name


def _added_dims(keep: Dims, weights: list[Field], scored: Collection[Dims]) -> Dims:
    """The dims of `keep` that only weights have, such as that of a set of regional masks."""
    of_data = dict.fromkeys(dim for dims in scored for dim in dims)
    of_weights = dict.fromkeys(dim for each in weights for dim in each.variable.dims)
    for dim in keep:
        if dim not in of_data | of_weights:
            raise XjaxError(
                f"keep has {dim!r}, which is not a dim to score. "
                + suggestion(dim, of_data | of_weights)
            )
    return tuple(dim for dim in keep if dim not in of_data)


def _fits(weight: Field, dims: Dims, added: Dims) -> bool:
    """Whether a weight applies to a variable with these dims."""
    return set(weight.variable.dims) <= {*dims, *added}


def _check_all_apply(weights: list[Field], scored: Mapping[str, Dims], added: Dims) -> None:
    """Refuse a weight that fits no variable, or that shares only some of its dims with one."""
    known = dict.fromkeys(dim for dims in scored.values() for dim in dims)
    for weight in weights:
        own = weight.variable.dims
        skipped = {title: dims for title, dims in scored.items() if not _fits(weight, dims, added)}
        in_part = {title: dims for title, dims in skipped.items() if set(own) & set(dims)}
        if unknown := [dim for dim in own if dim not in known and dim not in added]:
            raise XjaxError(
                f"A weight with dims {own} fits no variable: none has {unknown}. "
                f"{suggestion(unknown[0], known)}\nRename the dim, or to score along it, name it "
                "in keep=.",
            )
        if in_part or len(skipped) == len(scored):
            listed = ", ".join(
                f"{title} with dims {dims}" for title, dims in (in_part or skipped).items()
            )
            raise XjaxError(
                f"A weight with dims {own} does not fit {listed}.\nPass its factors "
                "apart, as in weights=[by_latitude, by_level], or score those variables in a call "
                "of their own.",
            )
