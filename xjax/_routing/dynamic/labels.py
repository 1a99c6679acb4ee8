"""Keeping labels dynamic while xarray moves, compares and indexes them.

Without these rows all would still be right, since xarray's code would pin the labels that it
touches. With them, its function is one node of the graph, and at most its answer is pinned.
"""

import datetime
from collections.abc import Callable, Hashable, Mapping
from typing import cast

import numpy as np
import pandas as pd
import xarray as xr
from xarray.indexes import PandasIndex, PandasMultiIndex

from xjax._base.errors import XjaxError
from xjax._base.listed import listed
from xjax._base.types import Dims, T
from xjax._boundary.keys import layout_of
from xjax._dynamic.arrays import DynamicArray, with_sizes_pinned
from xjax._dynamic.graph import is_uniform, pin, true_in_all_slices
from xjax._dynamic.indexes import as_dynamic, computed, coord_data
from xjax._dynamic.nodes import Value
from xjax._dynamic.operations import apply, holds_dynamic, node_of, on_examples, pinned
from xjax._jax.arrays import Dynamic
from xjax._routing.conditions import any_operand
from xjax._routing.ops.coords import is_merging
from xjax._routing.origins import origin
from xjax._routing.patch import Function
from xjax._xarray.indexes import is_multiindex_wrapper
from xjax._xarray.internals import private
from xjax._xarray.parts import attrs_of, data_of, encoding_of, set_data, with_data

Variables = Mapping[Hashable, xr.Variable]


def any_dynamic(*args: object, **options: object) -> bool:
    """Whether an argument is dynamic, and none is JAX data."""
    is_dynamic = holds_dynamic(args) or holds_dynamic(options)
    return is_dynamic and not any_operand(*args, **options)


def is_dynamic_array(value: object, /, *args: object, **options: object) -> bool:
    """The cheapest condition: the first argument is dynamic data."""
    return isinstance(value, Dynamic)


def is_dynamic_variable(value: object, /, *args: object, **options: object) -> bool:
    """Whether the first argument is a Variable or DataArray with dynamic data."""
    return holds_dynamic(value)


def holds_dynamic_objects(value: object, /) -> bool:
    """Whether the argument is dynamic and has objects, which xarray would look at one by one."""
    return isinstance(value, Dynamic) and value.dtype == object


def is_own_reduction(variable: xr.Variable, /, *args: object, **options: object) -> bool:
    """Whether dynamic data is reduced by a function of xarray's or NumPy's, which is pure."""
    if not holds_dynamic(variable) or any_operand(*args, **options):
        return False
    functions = (x for x in (*args, *options.values()) if callable(x) and not isinstance(x, type))
    return "other" not in map(origin, functions)


def reduce(
    original: Callable[..., xr.Variable], variable: xr.Variable, /, *args: object, **options: object
) -> xr.Variable:
    """`Variable.reduce` and `coarsen`. xarray's code for dates would read them."""
    data = computed(data_of, apply(original, variable, *args, **options))
    sample = with_data(variable, on_examples(data_of, [variable], {}))
    return with_data(
        original(sample, *on_examples(tuple, [args], {}), **on_examples(dict, [], options)), data
    )


@listed("as_durations")
def _as_durations(objects: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Differences of cftime dates. xarray converts them by way of pandas, which is slow."""
    exact = objects.astype("timedelta64[us]")
    if (exact.astype(dtype).astype(exact.dtype) != exact).any():
        raise OverflowError(f"The durations do not fit {dtype}.")
    return exact.astype(dtype)


def as_data(original: Function, array: Value, /, *args: object, **options: object) -> Value:
    """What a Variable makes of an array. It may change the unit of dates, or box a scalar."""
    before = array.node.example
    if type(before) is np.ndarray and before.dtype.kind not in "OMm":
        return array
    after: Value = original(before, *args, **options)
    if layout_of(after) == layout_of(before):
        return array
    if layout_of(before)[-1] is datetime.timedelta and after.dtype.kind == "m":
        return computed(_as_durations, array, after.dtype)
    return computed(original, array, *args, **options)


@listed("wrapped_for_index")
def _wrapped_for_index(data: Value) -> Value:
    return data_of(xr.IndexVariable(("labels",), data, fastpath=True))


def has_dynamic_data(
    variable: xr.Variable, /, dims: object, data: object, *args: object, **options: object
) -> bool:
    """Whether a Variable is being made of dynamic data."""
    return type(data) is not np.ndarray and holds_dynamic(data)


def start_index_variable(
    original: Function,
    variable: xr.IndexVariable,
    /,
    dims: Dims,
    data: object,
    *args: object,
    **options: object,
) -> None:
    """`IndexVariable.__init__`, which would make a pandas index of an array."""
    data = data_of(xr.Variable(dims, data))
    if type(data) is DynamicArray and data.ndim == 1:
        data = computed(_wrapped_for_index, data)
    original(variable, dims, data, *args, **options)


def has_dynamic_array(
    index: PandasIndex, /, array: object, *args: object, **options: object
) -> bool:
    """Whether a plain index is being made of dynamic data."""
    return not isinstance(array, pd.Index) and type(index) is PandasIndex and holds_dynamic(array)


def start_index(
    original: Function, index: PandasIndex, /, *args: object, **options: object
) -> None:
    """`PandasIndex.__init__`, as `expand_dims` and `concat` call it with their new labels."""
    made = computed(PandasIndex, *args, **options)
    index.dim, index.coord_dtype = made.dim, made.coord_dtype
    vars(index).update(vars(made))


def default_index(
    original: Callable[..., T], variable: xr.Variable, /, *args: object, **options: object
) -> T | tuple[PandasIndex, Variables]:
    """The index that a coord gets when it is named after its dim."""
    if is_multiindex_wrapper(data_of(variable)):
        return original(variable, *args, **options)
    variables = {variable.dims[0]: variable}
    index = PandasIndex.from_variables(variables, options={})
    return index, index.create_variables(variables)


def create_variables(
    original: Callable[..., Variables], index: PandasIndex, variables: Variables | None = None
) -> Variables:
    """The coords of an index."""
    if (node := node_of(index)) is None:
        return original(index, variables)
    made = original(node.example, variables)
    for name, variable in made.items():
        set_data(variable, coord_data(index, name))
    return made


def itself(original: Function, index: PandasIndex, /, *args: object, **options: object) -> Value:
    """A copy of an index. Nothing can change a dynamic one."""
    return index


def renamed(original: Function, index: PandasIndex, /, *args: object, **options: object) -> Value:
    """`rename`, which xarray asks of all the indexes, and which leaves most as they are."""
    node = apply(original, index, *args, **options)
    return index if node.example is node.inputs[0].example else as_dynamic(node)


def isel(original: Function, index: PandasIndex, /, indexers: Mapping[Hashable, Value]) -> Value:
    """The part of an index at some positions, or None if those do not run along its dim."""
    key = indexers[index.dim]
    if isinstance(key, xr.Variable):
        if key.dims != (index.dim,):
            return None
        key = key.data
    if isinstance(key, slice) and key == slice(None):
        return index
    node = apply(original, index, {index.dim: with_sizes_pinned(key)})
    node.must_be_replayed = holds_dynamic(key)
    return None if node.example is None else as_dynamic(node)


def aligning(
    original: Function, index: PandasIndex, /, other: xr.Index, *args: object, **options: object
) -> Value:
    """`equals` and `reindex_like`. Dynamic arguments are expected to meet in a few ways."""
    mine, theirs = node_of(index), node_of(other)
    if mine is theirs and original.__name__ == "equals":
        return True
    if not isinstance(other, PandasIndex):
        return original(index, other, *args, **options)
    return pin(apply(original, index, other, *args, **options), is_read=not (mine and theirs))


@listed("unstacked")
def _unstacked(original: Function, index: PandasMultiIndex) -> Value:
    levels, cells = cast(Value, original(index))
    return levels, list(cells.codes)


@listed("unstacked_level")
def _level(unstacked: Value, name: Hashable) -> PandasIndex:
    return unstacked[0][name]


@listed("unstacked_codes")
def _codes(unstacked: Value) -> Value:
    return unstacked[1]


def unstack(original: Function, index: PandasMultiIndex) -> Value:
    """The index of each level, and a MultiIndex from which xarray reads where each cell goes."""
    node = apply(_unstacked, original, index)
    pin(apply(_codes, node), is_read=False)
    names, cells = on_examples(original, [index], {})
    return {name: computed(_level, node, name) for name in names}, cells


@listed("are_equal")
def _are_equal(original: Function, left: xr.Variable, right: xr.Variable, *more: object) -> bool:
    mine, theirs = data_of(left), data_of(right)
    # A replay meets this case most, and xarray's comparison would take ten times as long.
    is_alike = type(mine) is np.ndarray and layout_of(mine) == layout_of(theirs)
    if is_alike and np.asarray(mine).tobytes() == np.asarray(theirs).tobytes():
        return True
    return bool(original(left, right, *more))


def equals(
    original: Function, variable: xr.Variable, /, other: object, equiv: Function | None = None
) -> object:
    """`Variable.equals`. Where coords are merged, two are equal only if they are in all blocks."""
    other, more = getattr(other, "variable", other), (equiv,) if equiv else ()
    if not isinstance(other, xr.Variable) or variable.dims != other.dims:
        return False
    mine, theirs = node_of(data_of(variable)), node_of(data_of(other))
    if mine is theirs:
        return True
    if equiv is private("duck_array_ops:lazy_array_equiv"):  # which looks at no values
        return original(variable, other, equiv)
    node = apply(_are_equal, original, variable, other, *more)
    if is_uniform(node):
        return pin(node, is_read=not (mine and theirs))
    if is_merging():
        return true_in_all_slices(node)
    # Not a refusal of the scope's, since a merge catches it and asks again.
    raise XjaxError(node.blocks[-1].explain(node.name))


def _as_shown(variable: xr.Variable) -> xr.Variable | None:
    node = node_of(data_of(variable))
    assert node is not None
    if not is_uniform(node):
        return None
    data = pinned(data_of(variable))
    return type(variable)(variable.dims, data, attrs_of(variable), encoding_of(variable), True)


def shown(original: Callable[..., str], obj: xr.DataArray | xr.Variable, /, *args: int) -> str:
    """The values in a repr. Code may use that text, so it pins them."""
    variable = _as_shown(obj.variable if isinstance(obj, xr.DataArray) else obj)
    return "<differs from slice to slice>" if variable is None else original(variable, *args)
