"""Standing back when JAX data meets another library's array, such as pint's or dask's.

Such an array means more than its numbers: it has units, or is sparse, or is not computed yet. So
xarray's own code runs, as it would without xjax, and the other library decides what happens.
"""

from collections.abc import Callable, Mapping, Sequence

import xarray as xr

from xjax._base import hook
from xjax._boundary.walk import OPAQUE_TYPES, contains, searched
from xjax._jax.arrays import OTHER_DUCK_TYPES, is_lazy
from xjax._jax.tracing import is_tracer
from xjax._routing.duck import from_ducks, without_ducks
from xjax._routing.origins import origin
from xjax._xarray.parts import own_data


def other_ducks(operands: Sequence[object]) -> list[object]:
    """The arrays of other libraries among a call's operands. A Dataset's are met one by one."""
    found, waiting = [], list(operands)
    for each in waiting:
        if not OPAQUE_TYPES[type(each)]:
            if isinstance(each, xr.Variable | xr.DataArray):
                each = own_data(each)
            else:
                waiting += (x for x in searched(each) if x is not each)
        if OTHER_DUCK_TYPES[type(each)]:
            found.append(each)
    return found


def leave_to_others(
    others: Sequence[object],
    handler: Callable[..., object],
    original: Callable[..., object],
    args: Sequence[object],
    options: Mapping[str, object],
) -> object:
    """Run xarray's own code. Only where that cannot work are lazy arrays computed for `handler`."""
    if not all(map(is_lazy, others)):
        return without_ducks(hook.active.for_other_ducks(original), *args, **options)
    if not contains(from_ducks((args, options)), is_tracer):
        try:
            return without_ducks(original, *args, **options)
        except TypeError:  # JAX and dask each refuse some operations with the other
            functions = filter(callable, (*args, *options.values()))
            if "other" in map(origin, functions):
                raise  # a user's function must not run twice
    return handler(original, *args, **options)
