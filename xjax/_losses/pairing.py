"""Pairing a prediction with its target by name and label, with nothing dropped silently."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Set
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr

from xjax._base.errors import MismatchWarning, XjaxError, suggestion, warn
from xjax._base.listed import listed
from xjax._base.types import Dims, PyTree
from xjax._boundary.describe import contrast
from xjax._boundary.flat import Label
from xjax._boundary.match import of_indexes, order_or_refusal
from xjax._boundary.units import check_all_units, check_units
from xjax._dynamic.graph import true_in_all_slices
from xjax._dynamic.operations import apply, ask, holds_dynamic, on_examples
from xjax._geo.links import describes_grid
from xjax._jax.arrays import (
    as_jax_operand,
    as_of_now,
    checked_for_jax,
    is_jax,
    is_numeric,
    to_device,
    to_host,
)
from xjax._jax.tracing import is_tracer
from xjax._kernels.checks import VALUE, raise_if_any
from xjax._kernels.floats import is_inexact
from xjax._kernels.framework.modes import numpy_rules
from xjax._xarray.parts import DATA, Parts, assemble, data_of, disassemble


class Field(NamedTuple):
    """One variable, and the object whose coords label it."""

    variable: xr.Variable
    owner: Parts

    def labels(self, dim: Hashable) -> Label | None:
        """The coord of `dim`, if it has an index."""
        return Label.of(self.owner, dim) if dim in self.owner.indexes else None


class Pair(NamedTuple):
    """One variable of a score. Its arrays have an axis for each dim, in the target's order."""

    title: Hashable
    dims: Dims
    # The target and the prediction, whose coords label the score.
    sides: list[Field]
    # An ensemble's members are on an extra first axis.
    prediction: jax.Array
    # The target's array, and that of any climatology.
    references: list[jax.Array]


class Paired(NamedTuple):
    """The variables of a score by name, and the names of those that only describe the grid."""

    pairs: dict[Hashable, Pair]
    grid: Set[Hashable]


def fields(obj: object, role: str, skipped: Set[Hashable] = frozenset()) -> dict[Hashable, Field]:
    """The numeric data of a Dataset, DataArray or dict of DataArrays, by name.

    `skipped` names variables of a Dataset that are not data.
    """
    if isinstance(obj, xr.Dataset):
        parts = disassemble(obj)
        owner = parts.having(dict(parts.coords()))  # so that no field has to search all the others
        numeric = ((k, v) for k, v in parts.data_vars() if is_numeric(v.dtype))
        return {k: Field(v, owner) for k, v in numeric if k not in skipped}
    if isinstance(obj, xr.DataArray):
        return {DATA: Field(obj.variable, disassemble(obj))}
    if isinstance(obj, Mapping) and all(isinstance(each, xr.DataArray) for each in obj.values()):
        return {name: Field(array.variable, disassemble(array)) for name, array in obj.items()}
    raise TypeError(
        f"The {role} must be a Dataset, a DataArray or a dict of DataArrays, not "
        f"{type(obj).__name__}."
    )


def check_names(
    left: Collection[Hashable], right: Collection[Hashable], roles: tuple[str, str]
) -> None:
    """Raise if `right` lacks a variable of `left`."""
    missing = [name for name in left if name not in right]
    if missing and DATA in (*left, *right):
        raise XjaxError(f"Of the {roles[0]} and the {roles[1]}, one is a DataArray and one is not.")
    if missing:
        raise XjaxError(
            f"The {roles[0]} has {missing}, which the {roles[1]} lacks. "
            f"{suggestion(missing[0], right)}\n"
            "Select the same variables from both, as in target[list(prediction)]."
        )


def check_same_units(name: Hashable, field: Field, other: Field, roles: tuple[str, str]) -> None:
    """Raise if two fields, or the coords that label them, state different units."""
    owners = f"the {roles[0]}", f"the {roles[1]}"
    check_units(other.owner.title(name), field.variable, other.variable, owners)
    dims = set(field.variable.dims)
    coords = [key for key, coord in field.owner.coords() if dims.issuperset(coord.dims)]
    check_all_units(field.owner, other.owner, coords, owners)


def aligned(field: Field, references: list[Field], roles: tuple[str, str]) -> xr.Variable:
    """The variable with its labels in the order of the first reference that has each dim."""
    variable, owners = field.variable, (f"the {roles[0]}", f"the {roles[1]}")
    for dim, size in field.variable.sizes.items():
        sharing = [each for each in references if dim in each.variable.dims]
        mine = field.labels(dim)
        theirs, order = next(filter(None, (each.labels(dim) for each in sharing)), None), None
        if mine and theirs and mine.xindex is not theirs.xindex:
            order = of_indexes(order_or_refusal, mine, theirs, dim, owners)
        if order is not None:
            variable = variable.isel({dim: order})
        elif sharing and (other := sharing[0].variable.sizes[dim]) != size:
            raise XjaxError(
                f"{dim!r} has size {size} in the {roles[0]} and {other} in the {roles[1]}."
            )
    return variable


def raw_array(variable: xr.Variable, dims: Dims) -> PyTree:
    """The variable's array with an axis for each of `dims`, of size 1 where it lacks one."""
    data = as_jax_operand((variable if variable.dims == dims else variable.set_dims(dims)).data)
    return data if is_jax(data) else as_of_now(checked_for_jax(data))


def _dims_of(name: Hashable, prediction: Field, target: Field, member_dim: Hashable | None) -> Dims:
    mine, theirs = prediction.variable.dims, target.variable.dims
    title = target.owner.title(name)
    if member_dim is not None:
        if member_dim not in mine or member_dim in theirs:
            raise XjaxError(
                f"For {title}, the prediction must have the dim {member_dim!r} and the target must "
                f"not, but they have {mine} and {theirs}. Name the ensemble's dim with member_dim=."
            )
        mine = tuple(dim for dim in mine if dim != member_dim)
    if not (set(mine) <= set(theirs) or set(theirs) <= set(mine)):
        raise XjaxError(
            f"For {title}, the prediction has dims {mine} and the target {theirs}. Rename one "
            "to match."
        )
    return theirs if set(mine) <= set(theirs) else mine


@numpy_rules(allow_nan=False)
def pair(
    prediction: object,
    target: object,
    member_dim: Hashable | None = None,
    climatology: object = None,
) -> Paired:
    """The first step of a score."""
    # Arithmetic may have cost one side the attrs that tell which variables describe the grid.
    datasets = (x for x in (prediction, target, climatology) if isinstance(x, xr.Dataset))
    grid = set[Hashable]().union(*map(describes_grid, map(disassemble, datasets)))
    predictions, targets = fields(prediction, "prediction", grid), fields(target, "target", grid)
    check_names(targets, predictions, ("target", "prediction"))
    check_names(predictions, targets, ("prediction", "target"))
    normals = {} if climatology is None else fields(climatology, "climatology", grid)
    if climatology is not None:
        check_names(targets, normals, ("target", "climatology"))
    if not targets:
        raise XjaxError("There are no numeric variables to score.")

    pairs, lead = {}, () if member_dim is None else (member_dim,)
    compared: list[tuple[Field, Field]] = []
    for name, predicted in predictions.items():
        observed = targets[name]
        predicted = _in_order_of_other_coords(predicted, observed)
        compared.append((predicted, observed))
        check_same_units(name, predicted, observed, ("prediction", "target"))
        sides, dims = [observed, predicted], _dims_of(name, predicted, observed, member_dim)
        ours = raw_array(aligned(predicted, [observed], ("prediction", "target")), (*lead, *dims))
        references = [observed.variable]
        if normals:
            if extra := set(normals[name].variable.dims) - set(dims):
                raise XjaxError(
                    f"The climatology has the dims {extra}, which the target lacks.\nSelect it at "
                    "the target's times first, as in climatology.sel(month=target.time.dt.month)."
                )
            check_same_units(name, normals[name], observed, ("climatology", "target"))
            references.append(aligned(normals[name], sides, ("climatology", "target")))
        title = observed.owner.name if name is DATA else name
        pairs[name] = Pair(title, dims, sides, ours, [raw_array(x, dims) for x in references])
    _check_other_coords(compared)
    return Paired(pairs, grid)


def _on_host(variables: Iterable[xr.Variable]) -> list[np.ndarray]:
    return [to_host(x.data) if is_jax(data_of(x)) else x.values for x in variables]


def _contrasted(*pair: xr.Variable) -> str:
    return contrast(*_on_host(pair))


@listed("agree", is_about_form=True)
def agree(*pair: xr.Variable) -> bool:
    """Whether two coords have the same values, but for the width of their floats."""
    left, right = _on_host(pair)
    if left.dtype.kind == right.dtype.kind == "f":
        # One side may have been through float32.
        rtol = 0 if left.dtype == right.dtype else 1e-6
        return np.allclose(left, right, rtol, 0, equal_nan=True)
    return xr.DataArray(left).equals(xr.DataArray(right))


def _unindexed_pairs(
    prediction: Field, target: Field
) -> Iterator[tuple[Hashable, xr.Variable, xr.Variable]]:
    """The coords that both sides have, but for those whose indexes pair the cells."""
    ours = dict(prediction.owner.coords())
    for name, theirs in target.owner.coords():
        mine = ours.get(name)
        if mine is None or data_of(mine) is data_of(theirs) or set(mine.dims) != set(theirs.dims):
            continue
        is_paired = name in prediction.owner.indexes and name in target.owner.indexes
        if not (is_paired and name in theirs.dims) and set(theirs.dims) <= set(
            target.variable.dims
        ):
            yield name, mine, theirs


@listed("order_by_values", is_about_form=True)
def order_by_values(mine: xr.Variable, theirs: xr.Variable) -> np.ndarray | None:
    """Where the values of one coord are in another, if they are the same but for their order."""
    own, wanted = _on_host((mine, theirs))
    if own.shape != wanted.shape or agree(mine, theirs) or not pd.Index(wanted).is_unique:
        return None
    order = pd.Index(own).argsort()[pd.Index(wanted).argsort().argsort()]
    return order if agree(xr.Variable(mine.dims, own[order]), theirs) else None


def _in_order_of_other_coords(prediction: Field, target: Field) -> Field:
    """The prediction, in the order of the target's names or times, where no index pairs them."""
    orders: dict[Hashable, np.ndarray] = {}
    for _, mine, theirs in _unindexed_pairs(prediction, target):
        is_known = not (is_tracer(data_of(mine)) or is_tracer(data_of(theirs)))
        if not (is_known and mine.ndim == 1) or (dim := mine.dims[0]) in orders:
            continue
        if prediction.labels(dim) and target.labels(dim):
            continue
        if (order := ask(order_by_values, mine, theirs)) is not None:
            orders[dim] = order
    if not orders:
        return prediction
    own = prediction.owner
    coords = assemble(
        Parts(xr.Dataset, None, None, dict(own.coords()), own.coord_names, own.indexes)
    )
    moved = disassemble(coords.isel(orders))
    owner = own._replace(variables=moved.variables, indexes=moved.indexes)
    return Field(prediction.variable.isel(orders, missing_dims="ignore"), owner)


def _check_other_coords(pairs: Iterable[tuple[Field, Field]]) -> None:
    """Refuse if the cells that are compared have other valid times, station names and the like."""
    distinct = {(id(p.owner), id(t.owner), t.variable.dims): (p, t) for p, t in pairs}
    scalars: dict[str, None] = {}
    for prediction, target in distinct.values():
        for name, mine, theirs in _unindexed_pairs(prediction, target):
            mine = aligned(Field(mine, prediction.owner), [target], ("prediction", "target"))
            pair = mine.transpose(*theirs.dims), theirs
            if any(is_tracer(data_of(each)) for each in pair):
                if theirs.ndim and all(is_numeric(each.dtype) for each in pair):
                    _check_traced(name, *(to_device(each.data) for each in pair))
            elif not (
                true_in_all_slices(apply(agree, *pair)) if holds_dynamic(pair) else agree(*pair)
            ):
                difference = f"{name!r} is {on_examples(_contrasted, pair, {})}"
                if theirs.ndim:
                    raise _other_cells(difference)
                scalars[difference] = None
    if scalars:  # a baseline such as persistence is meant to have another time
        warn(
            MismatchWarning,
            f"The prediction and the target differ in scalar coords: {'; '.join(scalars)}."
            "\nIf that is meant, drop those coords from one.",
        )


def _other_cells(difference: str) -> Exception:
    return XjaxError(
        f"The prediction and the target differ in a coord that has no index: {difference}.\nTo "
        "compare them by position, drop that coord from one, with obj.drop_vars(name)."
    )


def _check_traced(name: Hashable, left: jax.Array, right: jax.Array) -> None:
    are_whole = not (is_inexact(left) or is_inexact(right))
    agree = left == right if are_whole else jnp.isclose(left, right, 1e-6, 0, equal_nan=True)
    raise_if_any(~agree, _other_cells(f"{name!r} is {VALUE} in a cell of only one"), left)
