"""`lax.scan` along a named dim."""

from collections.abc import Callable, Hashable

import jax

from xjax._base.types import Carry, PyTree, Y
from xjax._transforms.loop import Framework, Loop
from xjax._transforms.remat import Remat, with_remat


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
