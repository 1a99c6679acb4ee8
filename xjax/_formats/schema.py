"""The message classes, built when first needed from protoc's description of xjax.proto.

Generated Python code would tie xjax to one range of protobuf versions, and a descriptor does not.
CONTRIBUTING.md says how to remake it, and a test compares it with protoc's output.
"""

import functools
import importlib.resources
from types import ModuleType
from typing import TYPE_CHECKING

from xjax._base.errors import import_extra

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
