"""Taking xarray objects apart, and building them directly.

A Variable, a DataArray and a Dataset are all seen as `Parts`: named variables, some of them
coords. Building goes round xarray's constructors. They check and align everything again, which
would cost more than a whole jitted call, and they would ask a traced coord for its values.
"""

import enum
import functools
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from typing import NamedTuple, cast

import xarray as xr

from xjax._base.types import Attrs, Dims, Labelled, LabelledT, Shaped
from xjax._xarray.internals import LAYOUT, private, require
from xjax._xarray.subclasses import REGISTERED, Subclass


class _Own(enum.Enum):
    DATA = "data"

    def __repr__(self) -> str:
        return "<data>"


# The name under which a DataArray or Variable lists its own values.
DATA = _Own.DATA
LABELLED = (xr.DataArray, xr.Dataset, xr.Variable)

# xarray's own properties would load lazy data, or make an empty dict. These are also quicker.
data_of: Callable[[xr.Variable], Shaped] = operator.attrgetter("_data")
dims_of: Callable[[xr.Variable], Dims] = operator.attrgetter("_dims")
attrs_of: Callable[[xr.Variable], Attrs | None] = operator.attrgetter("_attrs")
encoding_of: Callable[[xr.Variable], Attrs | None] = operator.attrgetter("_encoding")
slots_of: Callable[[xr.Variable], tuple[Dims, Shaped, Attrs | None, Attrs | None]] = (
    operator.attrgetter("_dims", "_data", "_attrs", "_encoding")
)


# The attrs by which CF names other variables. `decode_coords="all"` moves them to `encoding`.
LINKS = frozenset(
    "bounds climatology grid_mapping cell_measures formula_terms geometry node_coordinates "
    "node_count part_node_count interior_ring".split()
)


def links_of(variable: xr.Variable) -> Attrs:
    """The part of a variable's encoding that names other variables."""
    encoding = encoding_of(variable)
    if not encoding or LINKS.isdisjoint(encoding):
        return {}
    return {
        key: value for key, value in encoding.items() if key in LINKS and isinstance(value, str)
    }


class Parts(NamedTuple):
    """An xarray object taken apart. The containers may be the object's own: do not edit them."""

    kind: type
    name: Hashable
    attrs: Attrs | None
    variables: dict[Hashable, xr.Variable]
    coord_names: Set[Hashable]
    indexes: Mapping[Hashable, xr.Index]
    # A Dataset's dims in its own order, which need not be that of its variables.
    dim_order: Iterable[Hashable] = ()
    # `kind` is always one of xarray's own classes. This is set for a registered subclass of it.
    subclass: Subclass | None = None

    def data_vars(self) -> Iterator[tuple[Hashable, xr.Variable]]:
        """The variables that are not coords."""
        return ((k, v) for k, v in self.variables.items() if k not in self.coord_names)

    def coords(self) -> Iterator[tuple[Hashable, xr.Variable]]:
        """The variables that are coords."""
        return ((k, v) for k, v in self.variables.items() if k in self.coord_names)

    def having(self, variables: dict[Hashable, xr.Variable]) -> "Parts":
        """These parts with other variables, less the indexes of those that went away."""
        return self._replace(
            variables=variables,
            coord_names={name for name in self.coord_names if name in variables},
            indexes={name: index for name, index in self.indexes.items() if name in variables},
        )

    def title(self, name: Hashable) -> str:
        """How a message names one of the variables."""
        if name is not DATA:
            return repr(name)
        return "the array" if self.name is None else repr(self.name)


def disassemble(obj: Labelled) -> Parts:
    """The parts of a Variable, DataArray or Dataset."""
    subclass = Subclass.of(obj) if type(obj) in REGISTERED else None
    try:
        if isinstance(obj, xr.Dataset):
            variables, names, indexes = obj._variables, obj._coord_names, obj._indexes
            return Parts(
                xr.Dataset, None, obj._attrs, variables, names, indexes, obj._dims, subclass
            )
        if isinstance(obj, xr.DataArray):
            variables = {DATA: obj._variable, **obj._coords}
            coords, indexes = obj._coords.keys(), obj._indexes
            return Parts(xr.DataArray, obj._name, None, variables, coords, indexes, (), subclass)
    except AttributeError:
        require(*LAYOUT)
        raise
    return Parts(xr.Variable, None, None, {DATA: obj}, frozenset(), {})


def assemble(parts: Parts, sizes: dict[Hashable, int] | None = None) -> Labelled:
    """The object made of `parts`. Giving a Dataset's `sizes` spares working them out."""
    kind, name, attrs, variables, coord_names, indexes, dim_order, subclass = parts
    if kind is xr.Variable:
        return variables[DATA]
    build = private(
        "Dataset._construct_direct" if kind is xr.Dataset else "DataArray._construct_direct"
    )
    if subclass is not None:
        build = functools.partial(build.__func__, subclass.cls)
    if kind is xr.Dataset:
        obj = build(variables, set(coord_names), sizes, attrs and dict(attrs), dict(indexes))
        if dim_order:
            obj._dims = {dim: obj._dims[dim] for dim in dim_order if dim in obj._dims} | obj._dims
    else:
        coords = dict(variables)
        obj = build(coords.pop(DATA), coords, name, dict(indexes))
    if subclass is not None:
        subclass.restore(obj)
    return cast(Labelled, obj)


def assemble_like(obj: LabelledT, parts: Parts) -> LabelledT:
    """The object made of `parts`, which came from `obj`, with the encoding of a Dataset too."""
    result = assemble(parts)
    if isinstance(obj, xr.Dataset) and obj.encoding:
        result.encoding = obj.encoding
    return cast(LabelledT, result)


def data_arrays(dataset: xr.Dataset) -> dict[Hashable, xr.DataArray]:
    """Each data variable with its coords. `dataset[name]` would search all variables each time."""
    parts = disassemble(dataset)
    coords, sizes = dict(parts.coords()), dict(dataset.sizes)

    def alone(name: Hashable, variable: xr.Variable) -> xr.DataArray:
        small = assemble(parts._replace(variables={name: variable} | coords, dim_order=()), sizes)
        return cast(xr.Dataset, small)[name]

    return {name: alone(name, variable) for name, variable in parts.data_vars()}


def named_variables(obj: xr.DataArray | xr.Dataset) -> Mapping[Hashable, xr.Variable]:
    """All of an object's variables that have names. It is quicker than `disassemble`."""
    return obj._coords if isinstance(obj, xr.DataArray) else obj._variables


def dim_order_of(dataset: xr.Dataset) -> Dims:
    """A Dataset's dims in its own order. It is quicker than `sizes`."""
    return tuple(dataset._dims)


def own_data(obj: xr.DataArray | xr.Variable) -> Shaped:
    """What a DataArray or Variable holds, without loading it."""
    return data_of(obj._variable if isinstance(obj, xr.DataArray) else obj)


class Blueprint(NamedTuple):
    """All of a variable but its data, and where to find that."""

    name: Hashable
    cls: type[xr.Variable]
    dims: Dims
    attrs: Attrs | None
    position: int


def build_variables(
    blueprints: Iterable[Blueprint],
    data: Sequence[object],
    copy_attrs: Callable[[Attrs], Attrs | None],
) -> dict[Hashable, xr.Variable]:
    """Many variables at once. It is one loop with no calls, since each jitted call runs it."""
    new, variables = object.__new__, {}
    for name, cls, dims, attrs, position in blueprints:
        variables[name] = variable = new(cls)
        variable._dims = dims
        variable._data = data[position]  # type: ignore[assignment]
        variable._attrs = attrs and copy_attrs(attrs)
        variable._encoding = None
    return variables


def new_variable(
    dims: Dims, data: object, attrs: Attrs | None = None, encoding: Attrs | None = None
) -> xr.Variable:
    """A Variable that holds exactly `data`, and copies of the attrs and the encoding."""
    variable = object.__new__(xr.Variable)
    variable._dims, variable._data = dims, data  # type: ignore[assignment]
    variable._attrs = dict(attrs) if attrs else None
    variable._encoding = dict(encoding) if encoding else None
    return variable


def labelled_like(like: xr.Variable, dims: Dims, data: object) -> xr.Variable:
    """A Variable that holds exactly `data`, with those labels of `like` that cross a transform."""
    return new_variable(dims, data, attrs_of(like), links_of(like))


def with_data(variable: xr.Variable, data: object, dims: Dims | None = None) -> xr.Variable:
    """A plain Variable like this one, with other data and perhaps other dims."""
    dims = variable.dims if dims is None else dims
    return xr.Variable(dims, data, attrs_of(variable), encoding_of(variable))


def rewrapped(variable: xr.Variable, data: object) -> xr.Variable:
    """A variable of the same class, whose data is the same array in another wrapper."""
    return cast(xr.Variable, private("Variable._replace")(variable, data=data))


def set_data(variable: xr.Variable, data: object) -> None:
    """Give a variable new data of the same shape."""
    variable._data = data  # type: ignore[assignment]
