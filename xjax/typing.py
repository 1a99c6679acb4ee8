"""Annotations that state what arrays a function or a pydantic model takes."""

from typing import TYPE_CHECKING, Any

from xjax._specs.checked import checked
from xjax._specs.spec import Options

if TYPE_CHECKING:
    # Type checkers know no shapes, so to them these are Any. For a precise static type,
    # write Annotated[jax.Array, Array[3, ...]].
    Array: Any
    DataArray: Any
    Dataset: Any
else:
    from xjax._specs.annotations import Array, DataArray, Dataset

__all__ = ["Array", "DataArray", "Dataset", "Options", "checked"]
