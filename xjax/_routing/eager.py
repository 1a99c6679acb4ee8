"""Running each eager operation as one program, and remembering it for the next such call.

A call is first made into a `Copy`. xarray's code is traced on the arguments that come out of that
copy, with tracers for their arrays. So the program and the labels of the result depend on nothing
but the copy's bytes and the types of the arrays, and a call in which those are equal reuses both.
Other labels trace again, but compile only if the steps differ: see `framework/programs.py`.
"""

import copy
import functools
import inspect
import itertools
import types
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Literal, NamedTuple, cast

import jax
import numpy as np
import xarray as xr

from xjax._base import hook
from xjax._base.cache import SizedCache
from xjax._base.types import P, PyTree, R
from xjax._boundary.copies import Copy
from xjax._jax.arrays import is_jax
from xjax._jax.releases import HAS_TYPED_MESHES
from xjax._jax.tracing import is_eager
from xjax._kernels.checks import are_checks_off
from xjax._kernels.framework.programs import EagerJaxpr
from xjax._routing.conditions import any_operand
from xjax._routing.duck import is_duck
from xjax._routing.numpy_api.guard import statistic
from xjax._routing.origins import is_library_code
from xjax._routing.patch import Function
from xjax._routing.sharded import is_users_function, sharded
from xjax._xarray.features import options_key
from xjax._xarray.helpers import held_objects
from xjax._xarray.indexes import is_on_file
from xjax._xarray.internals import private
from xjax._xarray.parts import data_of, disassemble

# Marks where the result of a traced call has one of its program's arrays.
_COMPUTED = object()
# Arguments that need no closer look.
_PLAIN = frozenset(
    {bool, int, float, str, list, tuple, dict, set, frozenset, type(None), xr.Variable}
)


class _Traced(NamedTuple):
    program: EagerJaxpr
    result: Copy

    @property
    def nbytes(self) -> int:
        arrays = (x for x in self.result.left_out if isinstance(x, np.ndarray))
        return self.program.nbytes + len(self.result.content) + sum(x.nbytes for x in arrays)


# Each trace, or False for a call that must run step by step. With the few labels that the other
# caches hold, this keeps xjax within 64 MiB.
trace_cache = SizedCache[_Traced | Literal[False]](most_entries=2048, most_bytes=48 * 2**20)


def _needs_single_steps(argument: object) -> bool:
    """Whether a call with this argument must not be traced."""
    if callable(argument):  # a user's could not be used again, if the trace failed
        return is_users_function(argument)
    if isinstance(argument, xr.DataArray | xr.Dataset):
        parts = disassemble(argument)
        held = {name: data_of(variable) for name, variable in parts.variables.items()}
        on_jax = [name for name, data in held.items() if is_jax(data) or is_duck(data)]
        # Alignment reads a coord's values. And one program for each variable serves all those of
        # its shape, where one for a whole Dataset would take as many times as long to compile.
        return len(on_jax) > 1 or any(name in parts.coord_names for name in on_jax)
    return hasattr(type(argument), "__next__")  # nor could an iterator


def may_compile() -> bool:
    """Whether this is an eager call, whose steps nobody wants to see one by one."""
    config = jax.config
    wants_single_steps = config.jax_disable_jit or config.jax_debug_nans or config.jax_debug_infs
    return is_eager() and not (wants_single_steps or hook.active.is_inside())


def _identity(left_out: object) -> Hashable:
    """All that a trace can see of an object that a copy leaves out, or None if that is unknown."""
    if is_jax(left_out):
        return getattr(left_out, "aval", None)
    if isinstance(left_out, type):
        return left_out
    if type(left_out) is types.FunctionType:
        # A closure may hold data, which must not be kept alive.
        return weakref.ref(left_out) if is_library_code(left_out) else None
    if isinstance(left_out, np.ufunc) or inspect.isroutine(left_out):
        return left_out if is_library_code(left_out) else None
    is_marker = left_out is private("dtypes:NA") or left_out is private("dataarray:_THIS_ARRAY")
    return left_out if is_marker else None


def _settings() -> Hashable:
    """All but its arguments that changes what a handler does."""
    return (
        options_key(),
        jax.config.jax_enable_x64,
        jax.config.jax_default_matmul_precision,
        HAS_TYPED_MESHES and jax.sharding.get_abstract_mesh(),
        statistic.get(),
        are_checks_off(),
    )


def _traced(function: Function, call: Copy, arrays: Sequence[jax.Array]) -> _Traced | None:
    """None if the call needs values, or has a fault that it should report from single steps."""
    results = []

    def run(*tracers: jax.Array) -> list[jax.Array]:
        args, options = call.restored(is_jax, tracers)
        content, left_out = Copy.of(function(*args, **options))
        results.append(Copy(content, [_COMPUTED if is_jax(x) else x for x in left_out]))
        return list(filter(is_jax, left_out))

    try:
        return _Traced(EagerJaxpr(run, arrays), results[0])
    except Exception:
        return None


def as_one_program(function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a function of arrays or xarray objects, so that an eager call is one program."""

    def call(*args: P.args, **options: P.kwargs) -> R:
        operands = [x for x in (*args, *options.values()) if type(x) not in _PLAIN]
        held = (obj for each in operands for obj in held_objects(each).values())
        if not may_compile() or any(map(_needs_single_steps, itertools.chain(operands, held))):
            return function(*args, **options)
        given = Copy.of((args, options))
        arrays, known = list(filter(is_jax, given.left_out)), tuple(map(_identity, given.left_out))
        unknown = [x for x, name in zip(given.left_out, known, strict=True) if name is None]
        # Anything but host data might keep a tracer, as a dask array would in its graph.
        if not all(type(x) is np.ndarray or is_on_file(x) for x in unknown):
            return function(*args, **options)
        key = None if unknown else (function, given.content, known, _settings())
        traced = trace_cache.get(key)
        if traced is None:
            traced = _traced(function, given, arrays) or False
            if key is not None:
                trace_cache.put(key, traced, len(given.content) + (traced and traced.nbytes))
        if not traced:
            return function(*args, **options)
        result = traced.result if key is None else traced.result.with_own_arrays()
        return cast(R, result.restored(lambda x: x is _COMPUTED, traced.program(arrays)))

    return call


def compiled_eagerly(handler: Function) -> Function:
    """A handler of several steps, which is one program eagerly and works on any mesh."""
    return sharded(as_one_program(handler))


def maps_a_weighted_reduction(dataset: xr.Dataset, /, *args: object, **options: object) -> bool:
    """Whether `weighted` is eagerly calling `Dataset.map`, to reduce JAX variables one by one."""
    held = held_objects(getattr(args[0], "__self__", None)) if args else {}
    return "weights" in held and any_operand(dataset, held["weights"]) and is_eager()


def map_as_programs(
    original: Function, dataset: xr.Dataset, method: PyTree, /, *args: object, **options: object
) -> object:
    """`Dataset.map` with a method of a weighted object, as a program for each variable."""
    # The method reads only the weights. The Dataset would bring all its variables into each call.
    weighted = copy.copy(method.__self__)
    weighted.obj = xr.Dataset()
    of_one = functools.partial(as_one_program(method.__func__), weighted)
    return original(dataset, of_one, *args, **options)
