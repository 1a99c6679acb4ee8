"""The operations that read the order of a Dataset's dims. `_boundary/dim_order.py` says why."""

from collections.abc import Callable

import xarray as xr

from xjax._base.types import T
from xjax._boundary.dim_order import note_read
from xjax._boundary.walk import searched
from xjax._jax.tracing import is_transformed


def has_dims_to_order(*args: object, **options: object) -> bool:
    """Whether a transform is running, and one of the arguments is a Dataset with several dims."""
    datasets = (x for x in searched((args, options)) if isinstance(x, xr.Dataset))
    return any(len(each.sizes) > 1 for each in datasets) and is_transformed()


def stacks_the_rest(dataset: xr.Dataset, /, *args: object, **options: object) -> bool:
    """Whether a call of `stack` under a transform has `...` among its dims."""
    return any(x is ... for x in searched((args, options))) and has_dims_to_order(dataset)


def reading(original: Callable[..., T], /, *args: object, **options: object) -> T:
    """xarray's own function, with a note that the trace depends on the order."""
    note_read()
    return original(*args, **options)
