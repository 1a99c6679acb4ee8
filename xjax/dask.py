"""Compiled functions on data that is larger than memory, block by block.

dask does the scheduling: in threads, or on the cluster of a `distributed.Client` if there is one.
"""

from collections.abc import Callable, Hashable, Mapping
from typing import TypeVar

from xjax._base.errors import import_extra
from xjax._base.types import Names, PyTree, as_names

__all__ = ["map_blocks", "sum_blocks"]

_Result = TypeVar("_Result")


def map_blocks(
    f: Callable[..., _Result],
    /,
    *args: PyTree,
    overlap: Mapping[Hashable, int] | None = None,
    wrap: Names | Mapping[Hashable, float] = (),
) -> _Result:
    """Compile `f`, and apply it lazily to each block of its arguments.

    It needs no template. `f` is traced to find the labels of the result, and how far its windows
    and groups reach. No data is read. If blocks would not give what the whole gives, that is an
    error.

    Args:
        f: Takes a block of each argument, and returns xarray objects, in any pytree.
        *args: Any pytrees. Each dim that dask has chunked in one xarray object is cut in them all.
            Arrays and floats are passed whole. Other values, such as ints and text, are constants.
        overlap: For some dims, the fewest extra cells that a block gets on each side. It is needed
            only for a step whose reach xjax cannot see, such as a convolution or a callback. One
            that is less than a window's reach is refused.
        wrap: The dims that go round, as longitude does. Beyond an end, the labels go on by a period
            of 360. A dict gives another period for each dim.

    Returns:
        What `f` gives for the whole, with dask arrays whose blocks are NumPy's.

    Examples:
        >>> import xarray as xr
        >>> rain = xr.DataArray([1.0, 2.0, 6.0, 4.0], {"day": [1, 2, 3, 4]}).chunk(day=2)
        >>> map_blocks(lambda a: a.rolling(day=2).mean(), rain).values
        array([nan, 1.5, 4. , 5. ], dtype=float32)
    """
    import_extra("dask.array", extra="dask", package="dask[array]")
    from xjax._dask.mapping import map_over

    periods = wrap if isinstance(wrap, Mapping) else dict.fromkeys(as_names(wrap))
    return map_over(f, args, overlap or {}, periods)


def sum_blocks(f: Callable[..., _Result], /, *args: PyTree) -> _Result:
    """Compile `f`, run it on each block of its arguments, and add up the results.

    If that would not give what `f` gives for the whole, as for a mean, it is an error.

    Args:
        f: Takes a block of each argument, and returns any pytree: sums and counts, say, or a
            gradient. It is compiled anew for each call, unless it comes from `xjax.jit`.
        *args: As for `map_blocks`.

    Returns:
        The sum, in NumPy arrays of 64 bits. Objects are joined by label, and a label that a block
        lacks counts as zero there. A NaN stays NaN. Coords on which blocks disagree are dropped.

    Examples:
        >>> import xarray as xr
        >>> days = xr.date_range("2024-01-30", periods=4)
        >>> rain = xr.DataArray([1.0, 2.0, 6.0, 4.0], {"time": days}).chunk(time=3)
        >>> sum_blocks(lambda a: a.groupby("time.month").sum(), rain).values
        array([ 3., 10.])
    """
    import_extra("dask.array", extra="dask", package="dask[array]")
    from xjax._dask.summing import sum_over

    return sum_over(f, args)
