"""The protobuf format.

The message classes are built when first needed, from protoc's description of xjax.proto. Generated
Python code would tie xjax to one range of protobuf versions, and a descriptor does not.
CONTRIBUTING.md says how to remake it, and a test compares it with protoc's output.
"""

import functools
import importlib.resources
import math
from types import ModuleType
from typing import TYPE_CHECKING

import jax
import numpy as np

from xjax._base.errors import import_extra
from xjax._base.types import Labelled, Values
from xjax._formats.document import (
    VERSION,
    check_version,
    from_document,
    on_jax_if_exact,
    to_document,
)
from xjax._formats.json_format import plain_array
from xjax._formats.reading import Budget, Tree, dtype_name, fault, located, named, parse_dtype
from xjax._jax.arrays import native
from xjax._xarray.parts import LABELLED, disassemble

if TYPE_CHECKING:
    from google.protobuf.message import Message


def protobuf(module: str) -> ModuleType:
    """A module of the protobuf library, or an error that says how to get it."""
    return import_extra(f"google.protobuf.{module}", extra="protobuf", package="protobuf")


@functools.cache
def object_class() -> "type[Message]":
    """The class of the message `Object`. Its own pool keeps it from clashing with a user's copy."""
    compiled = importlib.resources.files("xjax").joinpath("xjax.binpb").read_bytes()
    (file,) = protobuf("descriptor_pb2").FileDescriptorSet.FromString(compiled).file
    pool = protobuf("descriptor_pool").DescriptorPool()
    pool.Add(file)
    return protobuf("message_factory").GetMessageClass(pool.FindMessageTypeByName("xjax.Object"))


_SCALAR_FIELDS = {bool: "flag", int: "integer", float: "number", str: "text"}
_LARGEST_MESSAGE = 2**31 - 1
_VALUE_FIELDS = ("name", "dims", "attrs", "values")


def _check_size(tree: object) -> None:
    """Refuse, before any copy is made, arrays that cannot fit in one message."""
    size = sum(leaf.nbytes for leaf in jax.tree.leaves(tree) if isinstance(leaf, np.ndarray))
    if size > _LARGEST_MESSAGE:
        problem = f"the arrays have {size} bytes, and a protobuf message holds less than 2 GiB."
        raise fault("", f"{problem} Write them in slices, or to Zarr or NetCDF.")


def _dense(array: np.ndarray) -> dict[str, Tree]:
    dtype = dtype_name(array.dtype, spelled=False)
    return {"buffer": array.tobytes(), "shape": array.shape, "dtype": dtype}


def _value(tree: Tree) -> dict[str, Tree]:
    if tree is None:
        return {}
    if type(tree) is np.ndarray:
        return {"array": _dense(tree)}
    if type(tree) is list:
        return {"items": {"values": list(map(_value, tree))}}
    if type(tree) is dict:
        return {"entries": {"keys": list(tree), "values": list(map(_value, tree.values()))}}
    return {_SCALAR_FIELDS[type(tree)]: tree}


def _with_values(fields: dict[str, Tree]) -> dict[str, Tree]:
    return {key: _value(item) if key in _VALUE_FIELDS else item for key, item in fields.items()}


def write(obj: object) -> bytes:
    """The message for an array or labelled object."""
    cls = object_class()
    tree = to_document(disassemble(obj)) if isinstance(obj, LABELLED) else plain_array(obj)
    _check_size(tree)
    fields: dict[str, object]
    if isinstance(tree, np.ndarray):
        fields = {"dense": _dense(tree)}
    else:
        variables = list(map(_with_values, tree["variables"]))
        fields = _with_values(tree) | {"version": VERSION, "variables": variables}
    try:
        with located(""):
            return bytes(cls(**fields).SerializeToString())
    except protobuf("message").EncodeError as error:
        raise fault("", f"protobuf cannot write this, which may be past 2 GiB: {error}") from error


def _array(dense: Tree, budget: Budget, where: str) -> np.ndarray:
    dtype, buffer = parse_dtype(dense.dtype, f"{where}.dtype"), dense.buffer
    shape = budget.reserve(list(dense.shape), dtype, f"{where}.shape")
    needed = math.prod(shape) * dtype.itemsize
    if len(buffer) != needed or (not dtype.itemsize and 0 not in shape):
        raise fault(
            f"{where}.buffer",
            f"it has {len(buffer)} bytes, but the shape {list(shape)} of {dtype} needs {needed}. "
            "It is truncated, or the shape is wrong.",
        )
    # NumPy trusts these bytes to be booleans or code points.
    if dtype.kind == "b" and np.frombuffer(buffer, np.uint8).max(initial=0) > 1:
        raise fault(f"{where}.buffer", "a boolean is neither 0 nor 1.")
    if (
        dtype.kind == "U"
        and np.frombuffer(buffer, dtype.byteorder + "u4").max(initial=0) > 0x10FFFF
    ):
        raise fault(f"{where}.buffer", "its text is not Unicode.")
    with located(where):
        return native(np.ndarray(shape, dtype, bytearray(buffer)))


def _tree(value: Tree, budget: Budget, where: str, depth: int = 0) -> Tree:
    budget.check_depth(depth, where)
    field = value.WhichOneof("content")
    if field == "array":
        return _array(value.array, budget, where)
    if field not in ("items", "entries"):
        return field and getattr(value, field)
    listed = enumerate(getattr(value, field).values)
    items = [_tree(each, budget, f"{where}[{i}]", depth + 1) for i, each in listed]
    with located(where):
        return items if field == "items" else dict(zip(value.entries.keys, items, strict=True))


def read(data: bytes, budget: Budget) -> Labelled | Values:
    """The array or labelled object in a message."""
    try:
        message = object_class().FromString(data)
    except protobuf("message").DecodeError as error:
        raise fault(
            "", f"the message is truncated, nested too deeply, or not protobuf: {error}"
        ) from None
    if not message.version and message.HasField("dense"):
        return on_jax_if_exact(_array(message.dense, budget, "dense"))
    check_version(message.version, "protobuf")
    document = {key: _tree(getattr(message, key), budget, key) for key in ("name", "attrs")}
    document["kind"], document["variables"] = message.kind, []
    for i, entry in enumerate(message.variables):
        where = named(f"variables[{i}]", entry.name.text)
        fields = {
            key: _tree(getattr(entry, key), budget, f"{where}.{key}") for key in _VALUE_FIELDS
        }
        document["variables"].append({**fields, "role": entry.role, "freq": entry.freq})
    return from_document(document, budget)
