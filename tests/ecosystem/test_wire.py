"""The protobuf format against docarray, and against protoc."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from docarray.proto import NdArrayProto
from docarray.typing import NdArray
from grpc_tools import protoc

import xjax


@pytest.mark.parametrize(
    "dtype",
    ["float16", "float32", "float64", ">f4", "int8", "int64", "uint32", "bool", "complex64"],
)
def test_bare_arrays_cross_in_both_directions(dtype):
    values = np.arange(6).reshape(2, 3).astype(dtype)
    theirs = values.view(NdArray).to_protobuf()
    for received in (
        xjax.io.from_protobuf(theirs),
        NdArray.from_protobuf(NdArrayProto.FromString(xjax.io.to_protobuf(values))),
    ):
        assert received.dtype.name == values.dtype.name
        np.testing.assert_array_equal(received, values)


def test_bfloat16_keeps_its_type_where_docarray_loses_it():
    values = jnp.array([1.5, 2], "bfloat16")
    assert (
        NdArray.from_protobuf(NdArrayProto.FromString(xjax.io.to_protobuf(values))).dtype
        == jnp.bfloat16
    )
    with pytest.raises(ValueError, match="loses the type"):
        xjax.io.from_protobuf(np.asarray(values).view(NdArray).to_protobuf())


def test_the_shipped_descriptor_is_what_protoc_makes_of_the_proto(tmp_path):
    folder, output = Path(xjax.__file__).parent, tmp_path / "descriptors"
    assert (
        protoc.main(["protoc", f"-I{folder}", f"--descriptor_set_out={output}", "xjax.proto"]) == 0
    )
    assert output.read_bytes() == (folder / "xjax.binpb").read_bytes()
