"""ndarray's methods: those that call one of NumPy's functions, and those that need the values."""

import operator
from collections.abc import Callable, Sequence

import numpy as np
from jax.typing import DTypeLike
from numpy.lib.mixins import NDArrayOperatorsMixin

from xjax._base.errors import no_jax_form
from xjax._base.types import PyTree
from xjax._jax.tracing import is_tracer
from xjax._routing.duck import as_method
from xjax._traceable.memory import TRACED_TEXT, current_call, noting_failures
from xjax._traceable.storage import Storage, before_fetching, on_host

# These are NumPy's function of the same name, with the same arguments.
_NAMESAKES = """
    all any argmax argmin argpartition argsort choose cumprod cumsum diagonal dot max mean min
    nonzero prod ptp put ravel repeat round searchsorted squeeze std sum swapaxes take trace var
""".split()


class NdarrayMethods(Storage, NDArrayOperatorsMixin):
    """The subclass answers NumPy's protocols, and these rest on that."""

    __slots__ = ()

    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)
    real = property(np.real, doc="As `numpy.ndarray.real`.")
    imag = property(np.imag, doc="As `numpy.ndarray.imag`.")
    T = property(np.transpose, doc="As `numpy.ndarray.T`.")
    mT = property(lambda self: np.swapaxes(self, -1, -2))
    # For code that is written for JAX, or for the array API.
    at = property(lambda self: self.array.at)
    device = property(lambda self: None)

    def clip(self, min: PyTree = None, max: PyTree = None, out: PyTree = None) -> object:
        """As `numpy.ndarray.clip`."""
        return np.clip(self, min, max, out=out)

    def compress(self, condition: PyTree, axis: int | None = None) -> object:
        """As `numpy.ndarray.compress`."""
        return np.compress(condition, self, axis)

    def conjugate(self) -> object:
        """As `numpy.ndarray.conjugate`."""
        return np.conjugate(self) if self.dtype.kind == "c" else self

    conj = conjugate

    def fill(self, value: PyTree) -> None:
        """As `numpy.ndarray.fill`."""
        np.copyto(self, value, "unsafe")  # type: ignore[arg-type]

    def flatten(self, order: PyTree = "C") -> object:
        """As `numpy.ndarray.flatten`."""
        return np.copy(np.ravel(self, order))

    def partition(self, kth: int, axis: int = -1) -> None:
        """As `numpy.ndarray.partition`."""
        self.fill(np.partition(self, kth, axis))

    def sort(self, axis: int = -1, kind: PyTree = None, **options: PyTree) -> None:
        """As `numpy.ndarray.sort`."""
        self.fill(np.sort(self, axis, kind, **options))

    def reshape(self, *shape: PyTree, order: PyTree = "C") -> object:
        """As `numpy.ndarray.reshape`."""
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, order=order)

    def transpose(self, *axes: PyTree) -> object:
        """As `numpy.ndarray.transpose`."""
        is_listed = len(axes) == 1 and isinstance(axes[0], Sequence | np.ndarray | None)
        return np.transpose(self, axes[0] if is_listed else axes or None)

    def view(self, kind: DTypeLike | type = np.ndarray) -> object:
        """As `numpy.ndarray.view`, but not as another dtype or class."""
        if kind is not np.ndarray:
            raise no_jax_form(f"view({kind!r})")
        return np.transpose(self, range(self.ndim))

    def __pow__(self, exponent: object) -> object:
        # NumPy's arrays square where they can, which shows in the dtype for booleans.
        is_square = self.array.dtype == bool and type(exponent) is int and exponent == 2
        return np.square(self) if is_square else super().__pow__(exponent)

    def __round__(self, decimals: int | None = None) -> object:
        return round(float(self)) if decimals is None else np.round(self, decimals)

    # The rest need the values. For a tracer JAX raises.

    @noting_failures()
    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        before_fetching(self.array)
        # Unless NumPy copies it, this is read-only, since a write would not reach the original.
        values = on_host(self.array)
        return np.array(values, dtype) if copy else np.asarray(values, dtype)

    def __contains__(self, value: object) -> bool:
        return bool(np.any(self == value))

    @noting_failures()
    def __bool__(self) -> bool:
        return bool(self.array)

    @noting_failures()
    def __index__(self) -> int:
        return operator.index(self.array)

    def __int__(self) -> int:
        return int(self.__array__())

    def __float__(self) -> float:
        return float(self.__array__())

    def __complex__(self) -> complex:
        return complex(self.__array__())

    def item(self, *position: int) -> object:
        """As `numpy.ndarray.item`."""
        return self.__array__().item(*position)

    def tolist(self) -> object:
        """As `numpy.ndarray.tolist`."""
        return self.__array__().tolist()

    def __format__(self, spec: str) -> str:
        return self._as_text(lambda values: format(values, spec))

    def __str__(self) -> str:
        return self._as_text(str)

    def __repr__(self) -> str:
        return self._as_text(repr)

    def _as_text(self, write: Callable[[object], str]) -> str:
        # Libraries print arrays in messages that they then drop, so this must not raise.
        # `traceable` refuses a result that has such text in its labels.
        if not is_tracer(self.array):
            values = on_host(self.array)
            return write(values[()] if self.is_scalar else values)
        if running := current_call():
            running.has_printed_tracer = True
        return f"{TRACED_TEXT} {self.dtype}{list(self.shape)}>"


for _name in _NAMESAKES:
    setattr(NdarrayMethods, _name, as_method(_name))
