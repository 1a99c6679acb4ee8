"""Sending tiny arrays down the paths that large arrays, or an accelerator, would take."""

import contextlib
from unittest import mock

import jax

from xjax._kernels import folds, networks, ordering, pairs, rolling, running, sliding
from xjax._kernels.framework import dispatch, kernel, tiles
from xjax._routing import eager

_AS_IF_LARGE = [
    (dispatch, "LARGE", 1),
    (tiles, "TILE_CELLS", 1),
    *((each, "fewest_series", 2) for each in (kernel.Kernel, running.Running, ordering.Ordering)),
    (networks, "LANES", 2),
    (networks, "_LONGEST", 8),
    (folds, "_LONGEST_UNROLLED", 3),
    (folds, "_SLAB_COUNTS", (2,)),
    (ordering, "_SHORT", 3),
    (ordering, "_SLABS", 2),
    (pairs, "_LONGEST_UNROLLED", 2),
    (pairs, "_LONGEST_LOOPED", 4),
    (rolling, "_MOST_EXACT_SQUARES", 3),
    (sliding, "_PART_COUNTS", (2,)),
]
PATHS = {
    "small": [],
    "large": [*_AS_IF_LARGE, (rolling, "_SHORTEST_STREAMED", 2)],
    "portable": [*_AS_IF_LARGE, (dispatch, "_on_cpu", dispatch._portable)],
}


@contextlib.contextmanager
def on_path(name):
    with contextlib.ExitStack() as stack:
        for change in PATHS[name]:
            stack.enter_context(mock.patch.object(*change))
        if PATHS[name]:  # what was traced under other limits must not be used
            for clear in jax.clear_caches, eager.trace_cache.clear:
                clear()
                stack.callback(clear)
        yield
