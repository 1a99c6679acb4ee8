"""`x[mask]` with a traced mask, for code that assigns it back or reduces it.

Its size is not known, so it keeps all the cells and the mask beside them. That is enough for
`y[mask] = np.log(x[mask])`, `x[mask] *= 2` and `x[mask].mean()`, also with `np.nonzero(mask)` for
the key. Anything else is refused.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from xjax._base.errors import dynamic_size
from xjax._base.hook import Proxy
from xjax._jax.arrays import numpy_dtype_for
from xjax._kernels.floats import is_inexact
from xjax._kernels.framework.modes import numpy_rules
from xjax._routing.numpy_api import call_function, call_ufunc
from xjax._traceable.keys import Key, as_values, unmasked
from xjax._traceable.storage import Storage

_REDUCTIONS = {
    getattr(np, prefix + name)
    for name in ("sum", "prod", "mean", "std", "var", "min", "max")
    for prefix in ("", "nan")
} | {np.any, np.all, np.amin, np.amax}


def _refusal(what: str) -> Exception:
    return dynamic_size(
        f"{what} of the cells that a boolean mask picks",
        "Keep the shape and mask instead, with np.where(mask, x, np.nan), or run the function on "
        "the host with xjax.callback(f, obj).",
    )


class MaskedCells(NDArrayOperatorsMixin):
    """The cells of `values` where `mask` holds. `name` is equal for keys that pick the same."""

    __slots__ = ("_as_proxy", "mask", "name", "values")

    def __init__(
        self,
        values: jax.Array,
        mask: jax.Array,
        name: Hashable,
        as_proxy: Callable[[jax.Array], Proxy],
    ) -> None:
        self.values, self.mask, self.name, self._as_proxy = values, mask, name, as_proxy

    dtype = property(lambda self: numpy_dtype_for(self.values.dtype))

    def _cells_of(self, operand: object) -> object:
        if isinstance(operand, MaskedCells) and operand.name == self.name:
            return operand.values
        if isinstance(operand, MaskedCells) or np.ndim(operand):  # type: ignore[arg-type]
            raise _refusal("Combining another array with some")
        return operand.array if isinstance(operand, Proxy) else operand

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **options: object
    ) -> "MaskedCells":
        out = options.pop("out", None)
        is_in_place = isinstance(out, tuple) and out[0] is self
        if method != "__call__" or ufunc.nout > 1 or ufunc.signature or (out and not is_in_place):
            raise _refusal(ufunc.__name__)
        values = jnp.asarray(call_ufunc(ufunc, list(map(self._cells_of, inputs)), options))
        if not is_in_place:
            return MaskedCells(values, self.mask, self.name, self._as_proxy)
        check_cast(ufunc, values, self.values)
        self.values = as_values(values, self.values.dtype)
        return self

    def __array_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: Sequence[object],
        options: Mapping[str, object],
    ) -> object:
        if function is np.clip or (function is np.where and len(args) == 3):
            named = {name: self._cells_of(value) for name, value in options.items()}
            values = call_function(function, list(map(self._cells_of, args)), named)
            return MaskedCells(values, self.mask, self.name, self._as_proxy)
        unknown = options.keys() - {"correction", "ddof", "dtype"}
        if function not in _REDUCTIONS or len(args) > 1 or unknown:
            raise _refusal(function.__name__)
        mask = jnp.broadcast_to(self.mask, self.values.shape)
        cells = jnp.asarray(self._cells_of(self))
        if function.__name__.endswith(("min", "max")):
            # One of the picked cells changes neither, and stands for all the others.
            cells = jnp.where(mask, cells, cells.ravel()[jnp.argmax(mask)])
            extreme = call_function(function, [cells], options)
            blank = jnp.nan if is_inexact(cells) else extreme
            return self._as_proxy(jnp.where(mask.any(), extreme, blank))
        return self._as_proxy(call_function(function, [cells], {**options, "where": mask}))

    def __getattr__(self, name: str) -> Callable[..., object]:
        if getattr(np, name, None) in {*_REDUCTIONS, np.clip}:
            return lambda *args, **options: getattr(np, name)(self, *args, **options)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        raise _refusal(f"The {name}")

    def refuse(self, *args: object, **options: object) -> NoReturn:
        """For whatever needs to know how many cells there are."""
        raise _refusal("Reading the number or the values")

    __array__ = __bool__ = __getitem__ = __iter__ = __len__ = __setitem__ = refuse

    @numpy_rules()
    def put_into(self, array: jax.Array, key: Key, name: Hashable) -> jax.Array:
        """What `array` holds after `array[key] = self`."""
        if name != self.name:
            raise _refusal("Assigning to other cells the values")
        basic, _ = unmasked(key, array.ndim)
        values = as_values(self.values, array.dtype)
        return array.at[basic].set(jnp.where(self.mask, values, array[basic]))


class MaskPositions:
    """What `np.nonzero(mask)` gives for a traced mask. It can only be a key, as the mask itself."""

    def __init__(self, mask: Storage) -> None:
        self.mask = mask

    def __getitem__(self, axis: object) -> "MaskPositions":
        if self.mask.ndim != 1 or axis != 0:
            self.refuse()
        return _AlongOneAxis(self.mask)

    def __iter__(self) -> Iterator["MaskPositions"]:
        return iter([self[0]])

    def refuse(self, *args: object, **options: object) -> NoReturn:
        """For whatever needs to know how many cells there are."""
        raise _refusal("Reading the positions")

    __array__ = __array_function__ = __array_ufunc__ = __bool__ = __eq__ = __len__ = refuse
    size = shape = property(refuse)


class _AlongOneAxis(MaskPositions):
    """The one item of such a result, for a mask with one axis."""

    __getitem__ = __iter__ = MaskPositions.refuse


def with_masks(key: object) -> object:
    """`key` with the masks in place of their positions."""
    if isinstance(key, tuple):
        return tuple(x.mask if isinstance(x, _AlongOneAxis) else x for x in key)
    return key.mask if isinstance(key, MaskPositions) else key


class _Same:
    """Equal only to another that holds the very same object."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other._value is self._value

    def __hash__(self) -> int:
        return id(self._value)


def name_of(value: object) -> Hashable:
    """Equal for two operands or keys only if their values are, as in `x[x < 0] = -x[x < 0]`."""
    if isinstance(value, Storage):
        values, formula = value.formula or (None, None)
        return formula if values is value.array else _Same(value.array)
    if isinstance(value, slice):
        return slice, *map(name_of, (value.start, value.stop, value.step))
    if isinstance(value, int | float | np.generic):
        return repr(value)
    # Any other array, or a list, may have been edited in between.
    return _Same(value) if value is None or value is ... else object()


def check_cast(ufunc: np.ufunc, result: jax.Array, out: jax.Array) -> None:
    """Raise as NumPy does where the result of a ufunc does not fit the array it is written to."""
    if not np.can_cast(numpy_dtype_for(result.dtype), numpy_dtype_for(out.dtype), "same_kind"):
        raise TypeError(
            f"Cannot cast the result of {ufunc.__name__} from {result.dtype} to {out.dtype} in "
            "place. Assign the result instead, or cast first with .astype(float)."
        )
