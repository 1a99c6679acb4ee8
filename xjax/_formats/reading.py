"""What every reader shares: limits, dtypes, and errors that say where."""

import contextlib
import math
import re
from collections.abc import Iterator
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np

from xjax._base.errors import FormatError
from xjax._base.types import T

# Parsed input, or what is to be written: any nesting of dicts, lists, numbers, text and arrays.
# Nothing is known of input until `expect` has checked it.
Tree: TypeAlias = Any

MAX_BYTES = 2**30
MAX_DEPTH = 48
MAX_EXPANSION = 1024
MOST_AXES = 32
# Small inputs may always decode to this much, whatever the expansion.
_ALLOWANCE = 2**20

_NUMPY_DTYPE = re.compile(
    r"[<>|=]?(b1|[iu][1248]|f[248]|c8|c16|[US]\d{1,9}|[mM]8\[[a-zA-Z]{1,2}\])"
    r"|bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128)|(datetime|timedelta)64\[[a-zA-Z]{1,2}\]",
    re.ASCII,
)
_EXTRA_FLOAT = re.compile(r"bfloat16|float8_[a-z0-9]{1,12}", re.ASCII)


def fault(where: str, problem: str) -> FormatError:
    """The error for a problem at a place in the input."""
    return FormatError(f"At {where or 'the top level'}: {problem}")


def inside(where: str, key: object) -> str:
    """The place of an object's member."""
    return f"{where}.{str(key)[:40]}" if where else str(key)[:40]


def named(where: str, name: object) -> str:
    """The place of a variable, with its name if it has one."""
    return f"{where} ({name[:40]!r})" if type(name) is str and name else where


@contextlib.contextmanager
def located(where: str) -> Iterator[None]:
    """Turn whatever NumPy, pandas or xarray raise on bad input into an error that says where."""
    try:
        yield
    except FormatError:
        raise
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        NotImplementedError,
        OSError,
        TypeError,
        ValueError,
    ) as error:
        raise fault(where, f"{type(error).__name__}: {error}") from error


def expect(value: object, kind: type[T], where: str) -> T:
    """`value`, if it is of exactly this type."""
    if type(value) is not kind:
        found = "nothing" if value is None else type(value).__name__
        raise fault(where, f"expected a {kind.__name__}, found {found}.")
    return value


def dtype_name(dtype: np.dtype, *, spelled: bool) -> str:
    """NumPy's string for a dtype, or its name where that string would lose the type."""
    has_no_code = dtype.kind == "V" or _EXTRA_FLOAT.fullmatch(dtype.name)
    return dtype.name if has_no_code or (spelled and dtype.kind not in "US") else dtype.str


def parse_dtype(name: object, where: str) -> np.dtype:
    """The dtype of that name. Only plain ones are known, so no input can ask for objects."""
    if isinstance(name, str):
        if _EXTRA_FLOAT.fullmatch(name) and hasattr(jnp, name):
            return np.dtype(getattr(jnp, name))
        if _NUMPY_DTYPE.fullmatch(name):
            with located(where):
                return np.dtype(name)
    is_opaque = name in ("<V2", "|V2")
    hint = " docarray writes bfloat16 so, which loses the type; send float32." if is_opaque else ""
    raise fault(
        where, f"the dtype {str(name)[:40]!r} is not one of numbers, booleans, dates or text.{hint}"
    )


class Budget:
    """The limits on one input, and what is left of them."""

    def __init__(
        self,
        size: int | None,
        max_bytes: int = MAX_BYTES,
        max_depth: int = MAX_DEPTH,
        max_expansion: int = MAX_EXPANSION,
    ) -> None:
        if size is not None and size > max_bytes:
            raise fault("", f"the input has {size} bytes, more than max_bytes={max_bytes}.")
        self.max_depth = max_depth
        self._left, self._limit = max_bytes, f"max_bytes={max_bytes}"
        if size is not None and _ALLOWANCE + size * max_expansion < max_bytes:
            self._left = _ALLOWANCE + size * max_expansion
            self._limit = (
                f"max_expansion={max_expansion} times the input (and max_bytes={max_bytes}) allows"
            )

    def check_depth(self, depth: int, where: str) -> None:
        """Refuse nesting beyond the limit."""
        if depth > self.max_depth:
            raise fault(where, f"the nesting is deeper than max_depth={self.max_depth}.")

    def reserve(self, shape: Tree, dtype: np.dtype, where: str) -> tuple[int, ...]:
        """Check a shape, and count an array of it against the limit before it is made."""
        if len(expect(shape, list, where)) > MOST_AXES:
            raise fault(where, f"the shape has more than {MOST_AXES} axes.")
        if not all(type(size) is int and 0 <= size < 2**31 for size in shape):
            raise fault(where, f"the shape {str(shape)[:80]} is not a list of sizes below 2**31.")
        self._left -= math.prod(shape) * dtype.itemsize
        if self._left < 0 or math.prod(filter(None, shape)) >= 2**56:
            raise fault(
                where,
                f"an array of {dtype} and shape {shape} needs more memory than {self._limit}.",
            )
        return tuple(shape)
