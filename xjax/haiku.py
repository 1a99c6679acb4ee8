"""`scan` and `vmap` for functions that use Haiku's parameters, state or random numbers."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

from xjax._errors import import_extra
from xjax._transforms.names import Names
from xjax._transforms.scan import scan_with
from xjax._transforms.vmap import vmap_with

__all__ = ["scan", "vmap"]


def _haiku() -> Any:
    return import_extra("haiku", extra="haiku", package="dm-haiku")


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    *,
    dim: Hashable,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    remat: bool = False,
) -> tuple[Any, Any]:
    """As `xjax.scan`, inside `hk.transform`. State and random keys pass from step to step.

    As with `hk.scan`, create the modules outside `f`.
    """
    hk = _haiku()
    # There is no backward pass while parameters are made.
    checkpoint = (
        functools.partial(hk.remat, prevent_cse=False) if remat and not hk.running_init() else None
    )
    return scan_with(hk.scan, checkpoint, f, init, xs, dim, length, reverse=reverse, unroll=unroll)


def vmap(f: Callable[..., Any], dim: Names, *, split_rng: bool = True) -> Callable[..., Any]:
    """As `xjax.vmap`, inside `hk.transform`. Parameters and state are shared by all slices.

    By default each slice draws its own random numbers, except while parameters are made.
    `split_rng=False` gives all slices the same ones.
    """
    hk = _haiku()

    def transform(*args: Any, **options: Any) -> Any:
        can_split = not hk.running_init() and hk.maybe_get_rng_sequence_state() is not None
        return hk.vmap(*args, split_rng=split_rng and can_split, **options)

    return vmap_with(transform, f, dim)
