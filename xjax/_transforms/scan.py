"""`lax.scan` along a named dim, which can save memory by computing parts of its steps again."""

import functools
import math
from collections.abc import Callable, Hashable
from typing import Literal

import jax
import jax.numpy as jnp

from xjax._base.errors import XjaxError
from xjax._base.types import Carry, PyTree, Y
from xjax._transforms.loop import Framework, Loop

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


def scan(
    f: Callable[[Carry, PyTree], tuple[Carry, Y]],
    init: Carry,
    xs: PyTree = None,
    *,
    dim: Hashable,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    remat: Remat = False,
    keep_coords: bool = False,
) -> tuple[Carry, Y]:
    """As `lax.scan`, but along the dim named, whose coords come back on the stacked results.

    Args:
        f: Takes the carry and one slice of `xs`, and returns the next carry and a result. The carry
            is matched by name, so `f` may change its attrs and the order of its variables and dims.
            It may also advance its labels, as with `carry.time + step`.
        init: The first carry.
        xs: What to scan over. Variables without the dim are the same at each step, and plain arrays
            are scanned along their first axis.
        dim: The dim of `xs` to scan along, and of the stacked results.
        length: The number of steps, if there is no `xs`.
        reverse: Whether to go from the last slice to the first.
        unroll: As in `lax.scan`.
        remat: How to save memory in the backward pass. True recomputes each step, and keeps each
            carry. A policy from `jax.checkpoint_policies` says what else to keep. "sqrt" computes
            each step once more, and keeps a number of carries that grows as the root of the steps.
        keep_coords: Whether each slice has the dim's coords, as `isel` would give them.

    Returns:
        The last carry, and the results stacked along `dim`.

    Examples:
        >>> import xarray as xr
        >>> rain = xr.DataArray([1.0, 2.0, 3.0], coords={"day": [1, 2, 3]})
        >>> total, so_far = scan(lambda c, x: (c + x, c + x), xr.DataArray(0.0), rain, dim="day")
        >>> float(so_far.sel(day=2))
        3.0
    """
    framework = Framework(with_remat(jax.lax.scan, jax.checkpoint, remat), jax.eval_shape)
    options = {"reverse": reverse, "unroll": unroll}
    return Loop(framework, f, init, xs, dim, length, options).run(keep_coords)
