"""Sending tiny arrays down the paths that large arrays, or an accelerator, would take."""

import contextlib
from unittest import mock

import jax

from xjax._kernels import folds, ordering, pairs, rolling, running, sliding
from xjax._kernels.framework import dispatch, tiles
from xjax._routing import eager

_AS_IF_LARGE = [
    (dispatch, "LARGE", 1),
    (tiles, "TILE_CELLS", 1),
    (tiles, "SHORTEST_RUN", 2),
    (tiles, "FEWEST_SERIES", 2),
    (running, "FEWEST_SERIES", 2),
    (folds, "_LONGEST_UNROLLED", 3),
    (folds, "_SLAB_COUNTS", (2,)),
    (ordering, "_SHORT", 3),
    (pairs, "_LONGEST_UNROLLED", 2),
    (pairs, "_LONGEST_LOOPED", 4),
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
            for clear in jax.clear_caches, eager.remembered.cache_clear:
                clear()
                stack.callback(clear)
        yield
