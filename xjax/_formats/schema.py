"""The message classes, built from xjax.proto when first needed.

Generated code would tie xjax to one range of protobuf versions. The file uses so little of the
language that two patterns read it; a test compares the result with protoc's.
"""

import functools
import importlib.resources
import re
from typing import Any

from xjax._errors import import_extra

_MESSAGE = re.compile(r"^message (\w+) \{(.*?)^\}", re.MULTILINE | re.DOTALL)
_FIELD = re.compile(r"(repeated )?(\w+) (\w+) = (\d+);")


def protobuf(module: str) -> Any:
    """A module of the protobuf library, or an error that says how to get it."""
    return import_extra(f"google.protobuf.{module}", extra="protobuf", package="protobuf")


def file_descriptor() -> Any:
    """The contents of xjax.proto, as protoc would describe them."""
    text = importlib.resources.files("xjax").joinpath("xjax.proto").read_text("utf-8")
    descriptors = protobuf("descriptor_pb2")
    field = descriptors.FieldDescriptorProto
    file = descriptors.FileDescriptorProto(name="xjax.proto", package="xjax", syntax="proto3")
    for name, body in _MESSAGE.findall(text):
        message = file.message_type.add(name=name)
        # A oneof, where there is one, holds all the fields of its message.
        in_oneof = {"oneof_index": 0} if (oneof := re.search(r"oneof (\w+)", body)) else {}
        if oneof:
            message.oneof_decl.add(name=oneof[1])
        for repeated, kind, field_name, number in _FIELD.findall(body):
            is_message = kind[0].isupper()
            message.field.add(
                name=field_name,
                number=int(number),
                label=field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL,
                type=field.TYPE_MESSAGE if is_message else getattr(field, f"TYPE_{kind.upper()}"),
                type_name=f".xjax.{kind}" if is_message else None,
                **in_oneof,
            )
    return file


@functools.cache
def object_class() -> Any:
    """The class of the message `Object`. Its own pool keeps it from clashing with a user's copy."""
    pool = protobuf("descriptor_pool").DescriptorPool()
    pool.Add(file_descriptor())
    return protobuf("message_factory").GetMessageClass(pool.FindMessageTypeByName("xjax.Object"))
