"""The record of which variable and level each channel is, and packing by it."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from xjax._base.errors import XjaxError, suggestion
from xjax._base.types import Dims, Names, PyTree, Values, as_names
from xjax._boundary.describe import brief
from xjax._boundary.labels import Labels, split
from xjax._boundary.match import Roles
from xjax._boundary.placeholder import Placeholder
from xjax._dynamic.operations import pinned
from xjax._jax.arrays import canonical, is_float, is_jax, to_device, to_host, zeros
from xjax._jax.tracing import is_tracer
from xjax._kernels.framework.modes import numpy_rules
from xjax._packing import ordering, transfer
from xjax._packing.folding import CHANNEL, Folds, Sizes, folded, spans_of, unfolded
from xjax._packing.ordering import Orders, order_along, packed_variables
from xjax._xarray.parts import Parts, assemble, attrs_of, data_of, disassemble, new_variable

_ROLES = "Dataset", "layout"


class Channel(NamedTuple):
    """One channel: its variable, and its label along each folded dim, or else its position."""

    variable: Hashable
    labels: dict[Hashable, Hashable]


class Recorded(NamedTuple):
    """All that a layout knows."""

    keep: Dims
    dynamic: frozenset[Hashable]
    # Those of all dims but the kept ones that are dynamic, sorted by name.
    sizes: tuple[tuple[Hashable, int], ...]
    # Those of a Dataset, with its variables and their dims in the order of the channels.
    labels: Labels


def _check_dataset(obj: object, name: str) -> None:
    if not isinstance(obj, xr.Dataset):
        raise TypeError(
            f"{name} must be a Dataset, not a {type(obj).__name__}. Use array.to_dataset()."
        )


def _check_kept(ds: xr.Dataset, keep: Dims) -> None:
    for dim in keep:
        if dim not in ds.dims:
            raise XjaxError(
                f"keep has {dim!r}, which is not a dim of the Dataset. {suggestion(dim, ds.dims)}"
            )


def _attrs(variable: xr.Variable, *keys: str) -> dict[Hashable, object]:
    own = attrs_of(variable) or {}
    return {key: str(own[key]) for key in keys if key in own}


def _grid_of(sample: xr.Dataset, dims: set[Hashable]) -> Parts:
    """The coords that tell the cells apart along these dims. Where there is an index, it does."""
    parts, coords = disassemble(sample), {}
    unindexed = dims - {dim for name in parts.indexes for dim in parts.variables[name].dims}
    for name, coord in sorted(parts.coords(), key=lambda item: str(item[0])):
        is_needed = name in parts.indexes or not unindexed.isdisjoint(coord.dims)
        if is_needed and set(coord.dims) <= dims and not is_tracer(data := data_of(coord)):
            values = to_host(data) if is_jax(data) else pinned(data)
            attrs = _attrs(coord, "units", "standard_name")
            coords[name] = type(coord)(coord.dims, values, attrs, fastpath=True)
    indexes = {name: pinned(index) for name, index in parts.indexes.items() if name in coords}
    return Parts(xr.Dataset, None, None, coords, set(coords), indexes)


@jax.tree_util.register_static
class Layout:
    """Which variable and level each channel of a network is, with the grid and the units.

    Channels run through the variables in the order of their names, and within a variable through
    its other dims in the order of theirs. Along each of those dims they follow the sample's labels.
    A layout is a pytree with no leaves, and `xjax.orbax` stores it.

    Args:
        sample: Data as the network will get it. Text, dates and bounds make no channels.
        keep: The dims that stay axes. A variable that lacks one is broadcast.
        dynamic: The dims whose labels may change, as dates do. A kept one may have any size too.
            One that is not kept makes its channels by position.

    Examples:
        >>> ds = xr.Dataset({"t": (("x", "level"), [[1.0, 2.0]]), "orog": 9.0}, {"level": [5, 8]})
        >>> layout = Layout(ds, keep="x", dynamic="x")
        >>> layout.channels[1]
        Channel(variable='t', labels={'level': 5})
        >>> layout.pack(ds.isel(level=[1, 0]))
        Array([[9., 1., 2.]], dtype=float32)
    """

    def __init__(
        self, sample: xr.Dataset, keep: Names = ("batch", "lat", "lon"), *, dynamic: Names = ()
    ) -> None:
        _check_dataset(sample, "The data to pack")
        _check_kept(sample, keep := as_names(keep))
        for name in (dynamic := as_names(dynamic)):
            if name not in sample.dims and name not in sample.coords:
                raise XjaxError(
                    f"dynamic has {name!r}, which the sample lacks. {suggestion(name, sample.dims)}"
                )
        if not (numeric := packed_variables(sample)):
            raise XjaxError("The Dataset has no numeric variables to pack.")
        variables = {}
        for name in sorted(numeric, key=str):
            own = set(numeric[name].dims)
            dims = (*(dim for dim in keep if dim in own), *sorted(own - set(keep), key=str))
            attrs = _attrs(numeric[name], "units")
            variables[name] = new_variable(dims, Placeholder(None, dims), attrs)
        all_dims = set(keep).union(*(each.dims for each in variables.values()))
        grid = _grid_of(sample.drop_vars(dynamic, errors="ignore"), all_dims - set(dynamic))
        sized = sorted(all_dims - set(keep).intersection(dynamic), key=str)
        self.recorded = Recorded(
            keep,
            frozenset(all_dims.intersection(dynamic)),
            tuple((dim, sample.sizes[dim]) for dim in sized),
            split(grid._replace(variables=variables | grid.variables))[1],
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and self.recorded == other.recorded

    def __hash__(self) -> int:
        return hash(self.recorded)

    def __reduce__(self) -> tuple[Callable[[Recorded], "Layout"], tuple[Recorded]]:
        return layout_from, (self.recorded,)

    @functools.cached_property
    def _sample(self) -> xr.Dataset:
        """The labels as a Dataset. Its data takes no memory."""
        labels, sizes = self.recorded.labels, dict(self.recorded.sizes)
        variables = labels.by_name().variables
        shapes = (tuple(sizes.get(d, 1) for d in variables[k].dims) for k in labels.leaf_names)
        return cast(xr.Dataset, labels.build(list(map(zeros, shapes))))

    @functools.cached_property
    def _folds(self) -> Folds:
        return {
            name: {dim: n for dim, n in variable.sizes.items() if dim not in self.recorded.keep}
            for name, variable in disassemble(self._sample).data_vars()
        }

    def _labels_along(self, dim: Hashable) -> list[Hashable]:
        index = self._sample.indexes.get(dim)
        return list(range(self._sample.sizes[dim]) if index is None else index)

    @property
    def channels(self) -> list[Channel]:
        """The `variable` and the `labels` of each channel, in order."""
        return [
            Channel(name, dict(zip(sizes, labels, strict=True)))
            for name, sizes in self._folds.items()
            for labels in itertools.product(*map(self._labels_along, sizes))
        ]

    def __repr__(self) -> str:
        def along(dim: Hashable) -> str:
            if dim in self._sample.indexes:
                return f"{dim} {brief(self._sample.indexes[dim])}"
            return f"{dim} ({dict(self.recorded.sizes).get(dim, 'any')})"

        rows = [("channels", "variable", "units", "along")]
        for name, span in spans_of(self._folds).items():
            numbers = f"{span.start}-{span.stop - 1}" if len(span) > 1 else str(span.start)
            units = self._sample.variables[name].attrs.get("units", "")
            rows.append((numbers, str(name), units, ", ".join(map(along, self._folds[name]))))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        return "\n".join([f"Layout on {', '.join(map(along, self.recorded.keep))}", *lines])

    def _orders(self, ds: xr.Dataset, roles: Roles = _ROLES) -> Orders:
        """Where `ds` has the layout's labels, along the dims that it has. Others are refused."""
        orders = Orders()
        for dim in (x for x, _ in self.recorded.sizes if x in ds.dims and x in self._sample.dims):
            try:
                orders |= order_along(dim, ds, self._sample, roles)
            except XjaxError as error:
                if dim in self.recorded.keep:
                    error.add_note(f"If {dim!r} is meant to change, name it in Layout(dynamic=).")
                raise
        return ordering.with_unindexed_coords(orders, set(ds.dims), ds, self._sample, roles)

    @numpy_rules(allow_nan=False)
    def pack(self, ds: xr.Dataset) -> jax.Array:
        """One array with the axes `(*keep, channel)`, in the layout's order along each.

        Variables, dims and labels may be in any order, floats of another width, and longitudes of
        another convention. Other variables, labels or units are refused.
        """
        _check_dataset(ds, "The data to pack")
        _check_kept(ds, keep := self.recorded.keep)
        ordering.check_variables(ds, self._sample, keep, _ROLES)
        orders = self._orders(ds)
        variables = {
            name: new_variable(variable.dims, to_device(variable.data, repr(name)))
            for name, variable in packed_variables(ds.isel(orders)).items()
        }
        return folded(variables, {dim: ds.sizes[dim] for dim in keep}, self._folds).data

    def _with_own_levels(self, like: xr.Dataset) -> xr.Dataset:
        """`like` without the folded dims that it has other labels along, as a model's input may."""
        others = set(like.dims).intersection(self._sample.dims) - self.recorded.dynamic
        for dim in list(others := others - set(self.recorded.keep)):
            with contextlib.suppress(XjaxError):
                order_along(dim, like, self._sample, _ROLES)
                others.remove(dim)
        return like.drop_dims(others)

    @numpy_rules(allow_nan=False)
    def unpack(self, array: Values, like: xr.Dataset | None = None) -> xr.Dataset:
        """The Dataset of the layout's variables whose channels `array` holds.

        `like` gives the labels of the dynamic dims, and its order, attrs, other coords and float
        dtypes. It may hold other variables, as the input of a model does. A variable that lacks a
        kept dim takes the first cell along it.
        """
        keep, own = self.recorded.keep, disassemble(self._sample)
        sizes: Sizes = dict(zip(keep, jnp.shape(array), strict=False)) | dict(self.recorded.sizes)
        if like is not None:
            _check_dataset(like, "like")
            _check_kept(like, keep)
            sizes |= like.sizes
        like = xr.Dataset() if like is None else like
        ordering.check_units(like, self._sample, _ROLES)
        order_of_names, numeric = list(like.variables), packed_variables(like)
        like = self._with_own_levels(like)
        back = {dim: np.argsort(order) for dim, order in self._orders(like).items()}
        count = sum(math.prod(each.values()) for each in self._folds.values())
        if jnp.shape(array) != (shape := (*map(sizes.get, keep), count)):
            raise XjaxError(
                f"Expected an array of shape {shape} for {(*keep, 'channel')}, not "
                f"{jnp.shape(array)}."
            )

        parts = disassemble(like.copy(deep=False))
        variables = {k: v for k, v in parts.variables.items() if k not in numeric}
        dtypes = [canonical(numeric[name].dtype) for name in self._folds if name in numeric]
        is_as_packed = bool(dtypes) and array.dtype == jnp.result_type(*dtypes)
        for name, block in unfolded(new_variable((*keep, CHANNEL), array), self._folds).items():
            model = numeric.get(name)
            if model is None or set(model.dims) - set(keep) != set(self._folds[name]):
                model = own.variables[name]
            block = block.isel(back, missing_dims="ignore")
            block = block.isel({dim: 0 for dim in keep if dim not in model.dims})
            variables[name] = block = block.transpose(*model.dims)
            block.attrs = model.attrs
            # Floats get their own dtype back. Integers do not: a model's output would be truncated.
            if is_float(model.dtype) and is_as_packed:
                block.data = block.data.astype(canonical(model.dtype))
        variables = {k: variables[k] for k in order_of_names if k in variables} | variables
        lacking = {k: v.copy() for k, v in own.coords() if k not in variables}
        indexes = {k: x for k, x in own.indexes.items() if k in lacking} | dict(parts.indexes)
        whole = parts._replace(coord_names={*parts.coord_names, *lacking}, indexes=indexes)
        return cast(xr.Dataset, assemble(whole._replace(variables=variables | lacking)))

    def transfer(
        self,
        weights: PyTree,
        old: "Layout",
        *,
        axis: int,
        fill: PyTree,
        rename: Mapping[Hashable, Hashable] | None = None,
    ) -> PyTree:
        """The weights of a layer, moved from the channels of `old` to those of this layout.

        Args:
            weights: An array, or a pytree of them, such as a layer's matrix and bias.
            old: The layout that they were trained with. Its grid may be another.
            axis: The axis that runs over the channels.
            fill: What new channels get: a number, or freshly initialised weights of the new shape.
                With 0 on a layer's inputs, the model starts out as it was.
            rename: The new name of each variable that has one.

        Returns:
            The weights, with each channel in its new place. Those that have gone are dropped.
        """
        for name in (x for x in rename or () if x not in old._folds):
            raise XjaxError(
                f"rename has {name!r}, which the old layout lacks. {suggestion(name, old._folds)}"
            )
        # A variable that takes over a name comes last, and so replaces the one that had it.
        former = {name: name for name in old._folds if name not in (rename or ())}
        former |= {new: name for name, new in (rename or {}).items()}
        before, after = (transfer.Side(each._sample, each._folds) for each in (old, self))
        sources = transfer.old_channels(before, after, former)
        if (sources < 0).all():
            raise XjaxError(
                f"The layouts have no channel in common.\n{old}\n{self}\nIf variables have new "
                "names, give those as rename={old_name: new_name}."
            )
        return transfer.moved(weights, fill, sources, len(old.channels), axis)


def layout_from(recorded: Recorded) -> Layout:
    """The layout that has this record."""
    layout = object.__new__(Layout)
    layout.recorded = recorded
    return layout


def difference(one: Layout, other: Layout, roles: Roles) -> str | None:
    """Why two layouts would not pack the same data into the same array, if they would not."""
    if one == other:
        return None
    for option in ("keep", "dynamic"):
        mine, theirs = (getattr(each.recorded, option) for each in (one, other))
        if mine != theirs:
            return (
                f"{option} is {list(mine)} in the {roles[0]} and {list(theirs)} in the {roles[1]}."
            )
    try:
        ordering.check_variables(one._sample, other._sample, other.recorded.keep, roles)
        moved = other._orders(one._sample, roles) or one._orders(other._sample, roles[::-1])
    except XjaxError as error:
        return str(error).partition("\n")[0]
    return f"The labels of {next(iter(moved))!r} are in another order." if moved else None


def pack(
    ds: xr.Dataset, keep: Names = ("batch", "lat", "lon"), *, like: xr.Dataset | None = None
) -> tuple[jax.Array, Callable[[Values], xr.Dataset]]:
    """One array with the axes `(*keep, channel)`, and a function that turns such an array back.

    This is the short form of a `Layout` of `ds`, which says how the channels are ordered.

    Args:
        ds: What to pack. Text, dates and bounds are not packed, and come back unchanged.
        keep: The dims that stay axes. A variable that lacks one is broadcast; on the way back it
            takes the first cell along that dim.
        like: A template, such as the training data or only its coords. Labels are put in its
            order, and variables or labels that would give other channels are refused. So are other
            `units`. Floats of another width and longitudes of another convention count as the
            template's. Other labels along a kept dim are left as they are, unless they are
            latitudes or longitudes that run another way.

    Returns:
        The array, and a function that makes a Dataset of such an array, labelled as packed.

    Examples:
        >>> ds = xr.Dataset({"t": (("x", "level"), [[1.0, 2.0]]), "orog": ((), 9.0)})
        >>> array, unpack = pack(ds, keep="x")
        >>> array
        Array([[9., 1., 2.]], dtype=float32)
        >>> unpack(array * 2).t.data
        Array([[2., 4.]], dtype=float32)
    """
    _check_dataset(ds, "The data to pack")
    layout, orders = Layout(ds, keep, dynamic=list(ds.dims)), Orders()
    if like is not None:
        _check_dataset(like, "like")
        keep, roles = as_names(keep), ("Dataset", "template")
        ordering.check_variables(ds, like, keep, roles)
        for dim in layout.recorded.dynamic.intersection(like.dims):
            # Batches and dates change from call to call, and make no channels.
            orders |= order_along(dim, ds, like, roles, may_differ=dim in keep)
    ds = ds.isel(orders).copy(deep=False)
    return layout.pack(ds), functools.partial(layout.unpack, like=ds)
