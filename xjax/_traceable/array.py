"""The proxy, and how NumPy's calls on it are turned into JAX's, which give proxies again."""

import operator
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax.typing import DTypeLike

from xjax._base.errors import ON_THE_HOST, LeftJaxError, unsupported
from xjax._base.hook import Proxy, is_proxy
from xjax._base.types import PyTree, T
from xjax._boundary.walk import contains, on_any_axes, replace
from xjax._jax.arrays import (
    Dynamic,
    as_jax_operand,
    as_of_now,
    is_jax,
    is_numeric,
    numpy_dtype_for,
    to_device,
)
from xjax._jax.tracing import is_tracer
from xjax._kernels import overflow
from xjax._kernels.framework.gradients import guarded
from xjax._kernels.framework.modes import numpy_rules
from xjax._routing.duck import Duck, keeping_digits
from xjax._routing.numpy_api import call_function, call_ufunc, call_ufunc_method, jax_dtype
from xjax._routing.numpy_api.functions import normalised
from xjax._traceable import callers, keys
from xjax._traceable.kinds import MAKERS, NEVER_SCALARS, PERHAPS_VIEWS, STEP_COUNTS, VIEWS
from xjax._traceable.masked import (
    MaskedCells,
    MaskPositions,
    check_cast,
    name_of,
    with_masks,
)
from xjax._traceable.memory import check_current, current_call, noting_failures
from xjax._traceable.methods import NdarrayMethods
from xjax._traceable.namespace import Namespace
from xjax._traceable.storage import View, share
from xjax._traceable.writers import WRITERS, ufunc_at
from xjax._xarray.parts import LABELLED, own_data

Function = Callable[..., object]


class NumpyProxy(NdarrayMethods):
    """A JAX array that passes for a NumPy one."""

    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` goes by, besides the real type, which is all that compiled code sees.

        Code that asks for an ndarray must take the branch that it takes on NumPy data, or it may
        skip a step.
        """
        if callers.would_fetch_an_ndarray():
            return NumpyProxy
        return self.dtype.type if self.is_scalar else np.ndarray

    @property
    def flat(self) -> "NumpyProxy":
        """As `numpy.ndarray.flat`, but it is an array and not an iterator."""
        take = on_any_axes(jnp.ravel)
        return _Flat(take(self.array), view=View(self, take, lambda x, new: new.reshape(x.shape)))

    def _viewed(
        self,
        take: Callable[[jax.Array], jax.Array],
        put: Callable[[jax.Array, jax.Array], jax.Array] | None = None,
    ) -> "NumpyProxy":
        return NumpyProxy(take(self.array), view=View(self, take, put))

    # Protocols.

    @noting_failures()
    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **options: object
    ) -> object:
        if any(map(_answers_first, map(type, inputs))):
            return NotImplemented
        if method == "at":
            _writable(f"{ufunc.__name__}.at", inputs[0]).write(ufunc_at(ufunc, *plain(inputs)))
            return None
        return _call_ufunc(ufunc, method, inputs, options)

    @noting_failures()
    def __array_function__(
        self,
        function: Function,
        types: Collection[type],
        args: Sequence[object],
        options: Mapping[str, object],
    ) -> object:
        if any(map(_answers_first, types)):
            return NotImplemented
        return call_on_proxies(function, args, options)

    @property
    def __array_namespace__(self) -> Callable[..., ModuleType]:
        if callers.shares_a_namespace():
            raise AttributeError("__array_namespace__")
        return lambda *, api_version=None: _NAMESPACE

    def __jax_array__(self) -> jax.Array:
        if callers.is_jax_primitive():
            raise TypeError("JAX's primitives do not convert their operands with __jax_array__.")
        return self.array

    # Indexing.

    def __getitem__(self, key: object) -> "NumpyProxy | MaskedCells":
        items = keys.checked_key(plain(key := with_masks(key)), self.shape)
        if keys.traced_masks(items):
            basic, mask = keys.unmasked(items, self.ndim)
            return MaskedCells(
                keys.selected(self.array, basic), mask, self._cells_named(key), proxy_result
            )
        values = keys.selected(self.array, items)
        is_cell = not values.ndim and not any(item is ... for item in items)
        if keys.is_basic(items) and not is_cell:
            return self._viewed(
                lambda x: keys.selected(x, items), lambda x, new: x.at[items].set(new)
            )
        if not is_cell and not any(map(np.ndim, items)):
            share(values, self.array)  # a traced position may stand for an int
        return NumpyProxy(_distinct(values, [self.array]), is_scalar=is_cell)

    def __setitem__(self, key: object, value: object) -> None:
        items = keys.checked_key(plain(key := with_masks(key)), self.shape)
        if isinstance(value, MaskedCells):
            self.write(value.put_into(self.array, items, self._cells_named(key)))
            return
        if isinstance(value, NumpyProxy) and not callers.is_assigning():
            value = value.as_last_read(self)
        self.write(keys.assigned(self.array, items, plain(value)))

    def _cells_named(self, key: object) -> Hashable:
        return self.shape, *map(name_of, key if isinstance(key, tuple) else (key,))

    def __len__(self) -> int:
        return len(self._held)

    def __iter__(self) -> Iterator[object]:
        return map(self.__getitem__, range(len(self)))

    # The methods that make a new array without one of NumPy's functions.

    def astype(self, dtype: DTypeLike, *, copy: bool = True, **layout: object) -> "NumpyProxy":
        """As `numpy.ndarray.astype`."""
        if not is_numeric(np.dtype(dtype)):
            raise unsupported(f"astype({dtype!r})", "JAX holds only numbers", ON_THE_HOST)
        casting = layout.get("casting", "unsafe")
        np.zeros(0, self.dtype).astype(dtype, casting=casting)  # type: ignore[call-overload]  # NumPy checks it
        overflow.check_cast(self.array, np.dtype(dtype))
        values = Duck(self.array).astype(dtype).array
        if not copy and np.dtype(dtype) == self.dtype:
            return self
        return NumpyProxy(_distinct(values, [self.array]), is_scalar=self.is_scalar)

    def copy(self, order: object = None) -> "NumpyProxy":
        """As `numpy.ndarray.copy`."""
        return NumpyProxy(jnp.copy(self.array), is_scalar=self.is_scalar)

    __copy__ = __deepcopy__ = copy


class _Flat(NumpyProxy):
    """What `.flat` gives. It can be assigned to, but a slice of it is a copy."""

    __slots__ = ()

    def __getitem__(self, key: object) -> NumpyProxy | MaskedCells:
        cells = super().__getitem__(key)
        return cells.copy() if isinstance(key, slice) and isinstance(cells, NumpyProxy) else cells


# A function of JAX's that is given one sees the plain array.
for _class in NumpyProxy, _Flat:
    jax.tree_util.register_pytree_node(_class, lambda x: ((x.array,), None), lambda _, x: x[0])


def can_have_proxy(value: object) -> bool:
    """Whether `value` is a JAX array of numbers, and not one of random keys."""
    return is_jax(value) and isinstance(value.dtype, np.dtype)


def plain(value: PyTree) -> PyTree:
    """`value` with raw arrays for the proxies, and for the dynamic and the labelled ones."""

    def is_wrapped(item: object) -> bool:
        return isinstance(item, Proxy | Duck | Dynamic | np.ndarray | xr.DataArray | xr.Variable)

    def unwrapped(item: PyTree) -> object:
        if isinstance(item, xr.DataArray | xr.Variable):
            check_current(own_data(item))
            item = item.data
        if isinstance(item, np.ndarray) and np.ma.is_masked(item):
            raise unsupported("A masked array", "JAX holds only numbers", "Use x.filled(np.nan).")
        if isinstance(item, np.ndarray):
            return as_of_now(item)
        return item.array if isinstance(item, Duck) else as_jax_operand(item)

    return replace(value, is_wrapped, unwrapped)


def _distinct(result: jax.Array, operands: Sequence[object]) -> jax.Array:
    """Where JAX has handed back an operand, a copy of it, as NumPy would make."""
    return jnp.copy(result) if any(result is each for each in operands) else result


def proxy_result(result: PyTree, operands: PyTree = (), name: str = "") -> PyTree:
    """The result of the NumPy function of this name, with proxies for its arrays."""
    sources = list(filter(is_jax, jax.tree.leaves(operands)))

    def proxy(item: object) -> object:
        if not can_have_proxy(item):
            return numpy_dtype_for(item)
        assert is_jax(item)
        values = _distinct(item, sources)
        if name in PERHAPS_VIEWS or (name == "einsum" and len(sources) == 1):
            # Of several operands, each gives the result in its own place.
            is_paired = isinstance(result, list | tuple) and len(result) == len(sources) > 1
            pairs = zip(result, sources, strict=True) if is_paired else [(item, sources[0])]
            share(values, next(source for each, source in pairs if each is item))
        return NumpyProxy(values, is_scalar=not values.ndim and name not in NEVER_SCALARS)

    return jax.tree.map(proxy, result) if isinstance(result, list | tuple) else proxy(result)


def _answers_first(cls: type) -> bool:
    """Whether a type wraps arrays, as xarray's objects and pint's quantities do."""
    is_known = issubclass(cls, Proxy | Duck | Dynamic | np.ndarray | np.generic)
    return issubclass(cls, LABELLED) or (hasattr(cls, "__array_ufunc__") and not is_known)


def _writable(operation: str, target: object) -> NumpyProxy:
    if isinstance(target, NumpyProxy):
        return target
    raise unsupported(
        f"{operation} into a NumPy array",
        "only JAX can hold the result",
        "Make that array with np.zeros_like(x) or np.zeros(shape, like=x), where x is the data, "
        "or write `a = a + b` for `a += b`.",
    )


def _write_out(result: jax.Array, out: NumpyProxy, where: object = True) -> NumpyProxy:
    values = jnp.broadcast_to(keys.as_values(result, out.array.dtype), out.shape)
    if out.is_scalar:  # `x += 1` gives the name a new scalar, and leaves the old one
        return NumpyProxy(values, is_scalar=True)
    out.write(values if where is True else jnp.where(to_device(where), values, out.array))
    return out


def _call_ufunc(
    ufunc: np.ufunc, method: str, inputs: Sequence[object], options: dict[str, object]
) -> object:
    outs: tuple[object, ...] = options.pop("out", None) or ()  # type: ignore[assignment]
    targets = [_writable(ufunc.__name__, out) for out in outs]
    operands, options, where = plain(keeping_digits(ufunc, inputs)), plain(options), True
    if method != "__call__":
        result = on_any_axes(call_ufunc_method)(ufunc, method, operands, options)
    else:
        where = options.pop("where", True) if targets else True
        result = on_any_axes(call_ufunc)(ufunc, operands, options)
    if not targets:
        proxy = proxy_result(result, operands)
        if isinstance(proxy, NumpyProxy) and proxy.dtype == bool and not options:
            proxy.formula = proxy.array, (ufunc, method, *map(name_of, inputs))
        return proxy
    results = jax.tree.leaves(result)
    for values, target in zip(results, targets, strict=True):
        if target.is_scalar:
            return proxy_result(values, operands)
        if options.get("casting") != "unsafe":
            check_cast(ufunc, values, target.array)
    with numpy_rules():
        stored = tuple(_write_out(x, out, where) for x, out in zip(results, targets, strict=True))
    return stored if ufunc.nout > 1 else stored[0]


def seeing_proxies(
    function: Callable[..., T], viewed: Sequence[jax.Array] = ()
) -> Callable[..., T]:
    """`function` made to take and give JAX arrays, while it sees proxies.

    NumPy would give its first argument the memory of `viewed`.
    """

    def called(*args: PyTree, **options: object) -> T:
        for source in viewed:
            share(args[0], source)
        return without_proxies(function(*with_proxies(args), **with_proxies(options)))

    return called


def with_proxies(value: T) -> T:
    """`value` with a proxy for each JAX array. Those in xarray objects stay as they are."""
    return replace(
        value,
        lambda x: can_have_proxy(x) or isinstance(x, LABELLED),
        lambda x: NumpyProxy(x) if is_jax(x) else x,
    )


def without_proxies(value: T) -> T:
    """`value`, which may be any pytree, with JAX arrays for the proxies."""

    def is_leaf(item: object) -> bool:
        return isinstance(item, (Proxy, MaskedCells, MaskPositions, *LABELLED))

    def unwrapped(item: object) -> object:
        if isinstance(item, MaskedCells | MaskPositions):
            item.refuse()
        return item.array if isinstance(item, Proxy) else item

    def in_pytree(tree: PyTree) -> PyTree:
        leaves, treedef = jax.tree.flatten(tree, is_leaf)
        raw = list(map(unwrapped, leaves))
        return tree if all(map(operator.is_, raw, leaves)) else jax.tree.unflatten(treedef, raw)

    # JAX would sort the keys of a dict, so the plain containers are not left to it.
    return replace(value, lambda item: type(item) not in (dict, list, tuple), in_pytree)


def _is_function(value: object) -> bool:
    return callable(value) and not isinstance(value, type)


@numpy_rules()
def call_on_proxies(
    function: Function, args: Sequence[object], options: Mapping[str, object]
) -> object:
    """Call one of NumPy's functions, some of whose arguments are proxies."""
    args, options = normalised(function, *keeping_digits(function, (args, options)))
    name, first, out = function.__name__, args[0] if args else None, options.pop("out", None)
    if function is np.nan_to_num and not options.pop("copy", True):
        out = first
    if name == "astype" and isinstance(first, NumpyProxy):
        return first.astype(*args[1:], **options)  # type: ignore[arg-type]
    if name in ("shape", "ndim", "size") and not options and isinstance(first, NumpyProxy):
        return getattr(first, name)
    if name in STEP_COUNTS and options.get(STEP_COUNTS[name]) == 0:
        return first
    if name == "meshgrid" and not options.get("copy", True):
        name = "broadcast_arrays"  # whose views it then gives
    if function in MAKERS:
        options.pop("order", None)
        if options.get("dtype") is not None:
            options["dtype"] = jax_dtype(options["dtype"])  # type: ignore[arg-type]
        return _call_jax(MAKERS[function], tuple(args), options)
    operands, options = plain((tuple(args), options))
    # These hand the user's function views of their array.
    viewed = list(filter(is_jax, operands)) if name.startswith("apply_") else []
    operands, options = replace(
        (operands, options), _is_function, lambda f: seeing_proxies(f, viewed)
    )
    if function in WRITERS:
        _writable(name, first).write(WRITERS[function](*operands, **options))
        return None
    if isinstance(first, NumpyProxy):
        rest = operands[1:]
        if name in VIEWS and not (name.startswith("atleast") and rest):
            return first._viewed(lambda x: call_function(function, (x, *rest), options))
        if name in ("nonzero", "where") and not rest and is_tracer(first.array):
            return MaskPositions(first != 0)
    result = call_function(function, operands, options)
    if out is None:
        return proxy_result(result, operands, name)
    return _write_out(result, _writable(name, out))


def _call_jax(function: Function, args: tuple[object, ...], options: dict[str, object]) -> object:
    """Call a function of jax.numpy for the array API."""
    name, first = getattr(function, "__name__", ""), args[0] if args else None
    operands, options = plain((args, options))
    with numpy_rules():
        result = guarded(function)(*operands, **options)
    keeps = (name == "asarray" and not options.get("copy")) or options.get("copy") is False
    if keeps and isinstance(first, NumpyProxy) and name in ("asarray", "astype"):
        return first if first.array.dtype == result.dtype else proxy_result(result, (), name)  # type: ignore[attr-defined]
    running = current_call()
    if name == "asarray" and type(first) is np.ndarray and running and running.fetches:
        raise LeftJaxError.at(running.fetching_line)
    return proxy_result(result, operands, name if contains(args, is_proxy) else "")


_NAMESPACE = Namespace(_call_jax)
