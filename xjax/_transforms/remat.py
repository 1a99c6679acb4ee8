"""Scans that save memory in the backward pass, by computing parts of the forward pass again."""

import functools
import math
from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp

from xjax._base.errors import XjaxError
from xjax._base.types import PyTree

# The function is one of `jax.checkpoint_policies`.
Remat = bool | Literal["sqrt"] | Callable[..., object]
Step = Callable[[PyTree, PyTree], tuple[PyTree, PyTree]]
Scan = Callable[..., tuple[PyTree, PyTree]]


def with_remat(scan: Scan, checkpoint: Callable[..., Step], remat: Remat) -> Scan:
    """A framework's `scan`, made to recompute as `remat` says, with its `checkpoint`."""
    if isinstance(remat, str) and remat != "sqrt":
        raise XjaxError(
            f'remat must be True, False, "sqrt" or one of jax.checkpoint_policies, not {remat!r}.'
        )
    if not remat:
        return scan
    # A loop already stops XLA from merging the two computations.
    recomputed = functools.partial(
        checkpoint, prevent_cse=False, policy=remat if callable(remat) else None
    )
    loop = functools.partial(_in_stretches, scan, recomputed) if remat == "sqrt" else scan
    return lambda step, *args, **options: loop(recomputed(step), *args, **options)


def _in_stretches(
    scan: Scan,
    recomputed: Callable[[Step], Step],
    step: Step,
    carry: PyTree,
    xs: PyTree,
    *,
    length: int,
    reverse: bool,
    unroll: int | bool,
) -> tuple[PyTree, PyTree]:
    """A scan over stretches of about the root of `length` steps, then one over what is left.

    The backward pass keeps the carry at the start of each stretch, and those inside only one
    stretch at a time. So it needs room for about two roots of `length`, or three with the rest.
    """
    size = math.isqrt(length)
    steps = functools.partial(scan, step, reverse=reverse, unroll=unroll)
    if size < 2:
        return steps(carry, xs, length=length)
    count, left = divmod(length, size)
    # What is left comes last in time, so in reverse it is at the front.
    start, rest = (left, slice(left)) if reverse else (0, slice(length - left, None))

    def cut(x: jax.Array) -> jax.Array:
        return x[start : start + count * size].reshape(count, size, *x.shape[1:])

    stretch = recomputed(lambda carry, xs: steps(carry, xs, length=size))
    carry, ys = scan(stretch, carry, jax.tree.map(cut, xs), length=count, reverse=reverse)
    ys = jax.tree.map(lambda y: y.reshape(count * size, *y.shape[2:]), ys)
    if not left:
        return carry, ys
    carry, last = steps(carry, jax.tree.map(lambda x: x[rest], xs), length=left)
    return carry, jax.tree.map(lambda *y: jnp.concatenate(y[::-1] if reverse else y), ys, last)
