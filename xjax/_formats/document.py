"""Labelled objects as plain trees: the model that the JSON and protobuf formats share."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr

from xjax._base.types import Labelled, Shaped, Values
from xjax._boundary.placeholder import Placeholder
from xjax._boundary.variables import TRACED, is_leaf_variable
from xjax._formats.frequencies import frequency_text, with_frequency
from xjax._formats.reading import Budget, Tree, expect, fault, located, named
from xjax._formats.values import decode, encode, encode_array, is_plain
from xjax._jax.arrays import canonical, is_jax, is_numeric, native, to_device, to_host
from xjax._jax.tracing import is_tracer
from xjax._xarray.indexes import LabelDtype, level_of, unwrapped, with_index, with_multiindex
from xjax._xarray.parts import DATA, Parts, assemble, new_variable

VERSION = 1
_KINDS = {cls.__name__: cls for cls in (xr.Variable, xr.DataArray, xr.Dataset)}
_ROLES = ("data", "coord", "traced", "index", "stack", "level")


def check_version(version: object, what: str) -> None:
    """Refuse a version that this xjax does not know."""
    if type(version) is int and version > VERSION:
        found = f"this is xjax {what} format version {version}"
        raise fault("", f"{found}, and this xjax reads up to version {VERSION}. Upgrade xjax.")
    if type(version) is not int or version < 1:
        raise fault("", f"{str(version)[:40]!r} is not a version of the xjax {what} format.")


def fetched(array: Shaped, where: str) -> np.ndarray:
    """The values of an array that is to be written."""
    if is_tracer(array):
        raise fault(where, "a traced array has no values to write. Write the result, outside jit.")
    if is_jax(array) and not isinstance(array.dtype, np.dtype):
        raise fault(where, "random keys cannot be written. Use jax.random.key_data.")
    return native(to_host(array) if is_jax(array) else np.asarray(array))


def on_jax_if_exact(values: np.ndarray) -> Values:
    """A JAX array if JAX has this very dtype, else the NumPy one, so that nothing is lost."""
    values = native(values)
    exact = is_numeric(values.dtype) and canonical(values.dtype) == values.dtype
    return to_device(values) if exact else values


def _labels(values: pd.Index, dtype: LabelDtype, where: str) -> Tree:
    """Text in a pandas index is written with the coord's own dtype."""
    is_native = is_plain(dtype) or getattr(dtype, "kind", "") == "T"
    return encode_array(np.asarray(values, dtype) if is_native else values, where)


def _role_and_values(
    parts: Parts, name: Hashable, index: xr.Index | None, where: str
) -> tuple[str, Tree]:
    variable = parts.variables[name]
    if type(index) is xr.indexes.PandasMultiIndex:
        if name != index.dim:
            return "level", None
        levels = []
        for level, codes in zip(index.index.levels, index.index.codes, strict=True):
            dtype = parts.variables[level.name].dtype
            labels, as_objects = _labels(level, dtype, where), dtype == np.dtype(object)
            levels.append([encode(level.name, where), labels, np.asarray(codes), as_objects])
        return "stack", levels
    if type(index) is xr.indexes.PandasIndex:
        return "index", _labels(index.index, variable.dtype, where)
    if index is not None:
        raise fault(
            where, f"a {type(index).__name__} cannot be written. Use obj.drop_indexes({name!r})."
        )
    role = "data"
    if name in parts.coord_names:
        role = "traced" if is_leaf_variable(parts, name) else "coord"
    if isinstance(variable.data, Placeholder):
        return role, None
    if not isinstance(variable.dtype, np.dtype) and not is_jax(variable.data):
        return role, encode_array(variable.to_index_variable().to_index(), where)
    values = fetched(variable.data, where)
    if role == "data" and values.dtype == object:
        for item in values.flat:
            if not (
                isinstance(item, str | bytes) or hasattr(item, "calendar") or pd.isna(item) is True
            ):
                allowed = "the dtype object can hold only text and cftime dates"
                raise fault(where, f"{allowed}, not {type(item).__name__}.")
    return role, encode_array(values, where)


def _frequency(variable: xr.Variable, index: xr.Index | None) -> str | None:
    """The regular step of some dates or durations, if pandas has recorded one."""
    labels = getattr(index, "index", None) if index else unwrapped(variable)
    if isinstance(labels, pd.MultiIndex):
        level = level_of(variable)
        labels = None if level is None else labels.levels[labels.names.index(level)]
    is_regular = getattr(getattr(labels, "dtype", None), "kind", None) in ("m", "M")
    freq = getattr(labels, "freq", None) if is_regular else None
    return frequency_text(freq) if isinstance(freq, pd.offsets.BaseOffset) else None


def to_document(parts: Parts) -> dict[str, Tree]:
    """The plain tree of an object."""
    variables = []
    for name, variable in parts.variables.items():
        where = parts.title(name)
        index = parts.indexes.get(name)
        role, values = _role_and_values(parts, name, index, where)
        variables.append(
            {
                "name": None if name is DATA else encode(name, where),
                "role": role,
                "dims": encode(list(variable.dims), where),
                "attrs": encode(variable.attrs, f"{where}.attrs"),
                "values": values,
            }
        )
        if freq := _frequency(variable, index):
            variables[-1]["freq"] = freq
    own = {"name": encode(parts.name, "the name"), "attrs": encode(parts.attrs or {}, "attrs")}
    return {"kind": parts.kind.__name__, **own, "variables": variables}


def _as_index(values: np.ndarray | pd.Index, dim: Hashable) -> xr.indexes.PandasIndex:
    if values.ndim != 1:
        raise ValueError("an index must have one axis")
    if isinstance(values, pd.Index):
        return xr.indexes.PandasIndex(values, dim, xr.Variable((dim,), values).dtype)
    return xr.indexes.PandasIndex(values, dim, values.dtype)


def _stack(
    levels: Tree, dim: Hashable, frequencies: dict[Hashable, str | None]
) -> tuple[pd.MultiIndex, dict[Hashable, LabelDtype]]:
    names, labels, codes, as_objects = zip(*levels, strict=True)
    indexes = [_as_index(each, dim) for each in labels]
    pairs = zip(names, indexes, strict=True)
    with_steps = [with_frequency(x.index, frequencies.get(k)) for k, x in pairs]
    stacked = pd.MultiIndex(with_steps, codes, names=names)
    dtypes = (
        np.dtype(object) if flag else x.coord_dtype
        for x, flag in zip(indexes, as_objects, strict=True)
    )
    return stacked, dict(zip(names, dtypes, strict=True))


class _Builder:
    """Collects the variables of a document, checking each against the others."""

    def __init__(self, kind: type, as_template: bool) -> None:
        self.kind, self.as_template = kind, as_template
        self.variables: dict[Hashable, xr.Variable] = {}
        self.coord_names: set[Hashable] = set()
        self.indexes: dict[Hashable, xr.Index] = {}
        self.sizes: dict[Hashable, int] = {}
        self.stacks: dict[Hashable, tuple[pd.MultiIndex, dict[Hashable, LabelDtype]]] = {}
        self._shared: dict[Hashable, xr.Index | None] = {}

    def _variable(self, name: Hashable, fields: dict[str, Tree]) -> xr.Variable:
        role, dims, attrs, values = (fields[key] for key in ("role", "dims", "attrs", "values"))
        if role in ("stack", "level"):
            (dim,) = dims
            stacked, dtypes = self.stacks[dim]
            level = None if role == "stack" else name
            if (name != dim) if role == "stack" else (name not in dtypes):
                raise ValueError(f"{name!r} is not a part of the stacked dim {dim!r}")
            rebuilt = with_multiindex(dim, stacked, level, dtypes)
            self.indexes[name] = self._shared.setdefault(dim, rebuilt.xindex)  # type: ignore[assignment]
            return rebuilt.variable(dims, attrs)
        if values is None and self.as_template:
            return new_variable(dims, Placeholder(None, dims), attrs)
        if not isinstance(values, np.ndarray | pd.Index) or values.ndim != len(dims):
            raise ValueError(
                f"its values are not an array with an axis for each of the dims {dims}"
            )
        if role == "index":
            index = _as_index(values, dims[0])
            labels = with_frequency(index.index, fields["freq"])
            rebuilt = with_index(name, dims[0], labels, index.coord_dtype)
            self.indexes[name] = rebuilt.xindex  # type: ignore[assignment]
            return rebuilt.variable(dims, attrs)
        if isinstance(values, pd.Index):
            values = with_frequency(values, fields["freq"])
            return xr.Variable(dims, values if hasattr(values, "tz") else values.array, attrs)
        variable = new_variable(
            dims, values if role == "coord" or self.as_template else on_jax_if_exact(values), attrs
        )
        if role == "traced" and not is_jax(variable.data):
            variable.encoding[TRACED] = True
        return variable

    def add(self, fields: dict[str, Tree]) -> None:
        is_own = fields["role"] == "data" and self.kind is not xr.Dataset
        name = DATA if is_own else fields["name"]
        if name in self.variables:
            raise ValueError(f"the name {name!r} is used twice")
        variable = self.variables[name] = self._variable(name, fields)
        if fields["role"] != "data":
            self.coord_names.add(name)
        for dim, size in zip(variable.dims, variable.shape, strict=True):
            if fields["values"] is not None and self.sizes.setdefault(dim, size) != size:
                raise ValueError(
                    f"the dim {dim!r} has size {size} here and {self.sizes[dim]} before"
                )

    def check(self) -> None:
        for dim, (stacked, dtypes) in self.stacks.items():
            if not {dim, *dtypes} <= self.indexes.keys() or self.sizes.get(
                dim, len(stacked)
            ) != len(stacked):
                raise ValueError(f"the stacked dim {dim!r} lacks a level, or has the wrong size")
        if self.kind is not xr.Dataset:
            own = set(self.variables[DATA].dims) if DATA in self.variables else None
            fits = own is not None and all(own.issuperset(x.dims) for x in self.variables.values())
            if not fits or (self.kind is xr.Variable and self.coord_names):
                raise ValueError("there must be one data variable, with the dims of all the coords")


def parts_of(document: Tree, budget: Budget, *, as_template: bool = False) -> Parts:
    """The parts of the object in a plain tree. A template may lack the values of its leaves."""
    kind = _KINDS.get(expect(expect(document, dict, "").get("kind"), str, "kind"))
    if kind is None:
        raise fault("kind", f"expected one of {[*_KINDS, 'array']}.")
    builder, entries = _Builder(kind, as_template), []
    for i, entry in enumerate(expect(document.get("variables"), list, "variables")):
        if "name" not in expect(entry, dict, f"variables[{i}]"):
            raise fault(f"variables[{i}]", "the key 'name' is missing.")
        where = named(f"variables[{i}]", entry["name"])
        fields = {
            key: decode(entry.get(key), budget, f"{where}.{key}")
            for key in ("name", "role", "dims", "attrs", "values", "freq")
        }
        if type(fields["role"]) is not str or fields["role"] not in _ROLES:
            raise fault(f"{where}.role", f"expected one of {_ROLES}.")
        fields["dims"] = tuple(expect(fields["dims"], list, f"{where}.dims"))
        expect(fields["attrs"], dict, f"{where}.attrs")
        entries.append((where, fields))
    for where, fields in entries:
        if fields["role"] == "stack":
            with located(where):
                frequencies = {x["name"]: x["freq"] for _, x in entries if x["role"] == "level"}
                builder.stacks[fields["name"]] = _stack(
                    fields["values"], fields["name"], frequencies
                )
    for where, fields in entries:
        with located(where):
            builder.add(fields)
    name, attrs = (decode(document.get(key), budget, key) for key in ("name", "attrs"))
    with located("variables"):
        builder.check()
    with located("name"):
        hash(name)
    attrs = expect(attrs, dict, "attrs")
    return Parts(kind, name, attrs, builder.variables, builder.coord_names, builder.indexes)


def from_document(document: object, budget: Budget) -> Labelled:
    """The object in a plain tree."""
    parts = parts_of(document, budget)
    with located("variables"):
        return assemble(parts)
