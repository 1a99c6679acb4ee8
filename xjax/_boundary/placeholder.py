"""What an xarray object holds in place of a leaf that does not fit its labels."""

import math
from collections.abc import Hashable, Mapping
from typing import NoReturn, TypeGuard

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from xjax._base.errors import UnsupportedError
from xjax._base.types import Dims, PyTree


class Placeholder(NDArrayOperatorsMixin):
    """Carries any object as a leaf. It prints, and raises when used as an array."""

    def __init__(
        self, leaf: PyTree, dims: Dims, sizes: Mapping[Hashable, int] | None = None
    ) -> None:
        self.leaf = leaf
        self.dims = dims
        shape = getattr(leaf, "shape", None)
        own = dict(zip(dims, shape, strict=True)) if has_rank(shape, len(dims)) else {}
        self.shape = tuple({**own, **(sizes or {})}.get(dim, 0) for dim in dims)
        self.ndim = len(dims)
        self.size = math.prod(self.shape)
        dtype = getattr(leaf, "dtype", type(leaf) if isinstance(leaf, int | float) else float)
        self.dtype = np.dtype(dtype if isinstance(dtype, np.dtype | type) else object)

    def __repr__(self) -> str:
        return f"Placeholder({self._describe()})"

    def _repr_inline_(self, max_width: int) -> str:
        return repr(self)[:max_width]

    def _describe(self) -> str:
        shape = getattr(self.leaf, "shape", None)
        return repr(self.leaf) if shape is None else f"{type(self.leaf).__name__} of shape {shape}"

    def refuse(self, *args: object, **kwargs: object) -> NoReturn:
        """Raise the error that says why this is not an array."""
        labels = dict(zip(self.dims, self.shape, strict=True))
        found = f"This variable holds {self._describe()}, which"
        if not hasattr(self.leaf, "__array__"):
            raise UnsupportedError(
                f"{found} is a non-array leaf, so it cannot be computed on.\n"
                "Get the leaf with xjax.unwrap(obj) or jax.tree.leaves(obj)."
            )
        raise UnsupportedError(
            f"{found} does not fit its dims {labels}. A transform that knows only axis numbers, "
            "such as jax.vmap, lax.scan or jax.tree.map, changed the array under its labels.\n"
            "Name axes that were added in front with xjax.relabel(obj, dims). Or use "
            "xjax.vmap(f, dim), xjax.scan(f, init, xs, dim=dim), xjax.jacfwd or xjax.tree.map, "
            "or get the raw array with xjax.unwrap(obj)."
        )

    __array__ = __array_ufunc__ = __array_function__ = refuse
    __getitem__ = __setitem__ = __bool__ = __float__ = __int__ = refuse
    astype = transpose = item = refuse
    real = imag = property(refuse)


def has_rank(shape: object, ndim: int) -> TypeGuard[tuple[int, ...]]:
    """Whether `shape` is the shape of an array with `ndim` axes."""
    return isinstance(shape, tuple) and len(shape) == ndim
