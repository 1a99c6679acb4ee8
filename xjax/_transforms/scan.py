"""`lax.scan` along a named dim."""

import functools
from collections.abc import Callable, Hashable

import jax
import jax.numpy as jnp

from xjax._arrays import to_device
from xjax._errors import XjaxError
from xjax._pytree.objects import is_xarray, map_objects
from xjax._transforms.blocks import Blocks, missing_dim, size_along
from xjax._transforms.matching import Template
from xjax._types import Carry, Labelled, PyTree, Y
from xjax._xarray.parts import assemble, disassemble


def _length(xs: PyTree, dim: Hashable, length: int | None, operation: str) -> int:
    labelled = size_along(xs, dim, operation)
    items = jax.tree.leaves(xs, is_leaf=is_xarray)
    plain = [jnp.shape(x)[:1] for x in items if not is_xarray(x) and hasattr(x, "shape")]
    sizes = {(n,) for n in (labelled, length) if n is not None}.union(plain)
    if not sizes:
        raise (
            missing_dim(xs, dim, operation)
            if items
            else XjaxError(f"{operation} needs xs or length.")
        )
    if len(sizes) > 1 or () in sizes:
        raise XjaxError(
            f"{operation}: the lengths differ: length={length}, {dim!r} has size {labelled}, and "
            f"the plain arrays in xs start with {plain}."
        )
    return sizes.pop()[0]


def scan_with(
    loop: Callable[..., PyTree],
    checkpoint: Callable[..., Callable[..., PyTree]] | None,
    f: Callable[[Carry, PyTree], tuple[Carry, Y]],
    init: Carry,
    xs: PyTree,
    dim: Hashable,
    length: int | None,
    **options: object,
) -> tuple[Carry, Y]:
    """`scan` by way of another framework's versions of `lax.scan` and `jax.checkpoint`."""
    operation = f"scan({dim!r})"
    length = _length(xs, dim, length, operation)
    template = Template(init, "The carry", "init")
    last_carry = init

    with Blocks(xs, {dim: length}, operation, squeeze=True, plain_too=True) as blocks:

        def without_step_labels(obj: Labelled) -> Labelled:
            parts, owns = disassemble(obj), blocks.labels.trace.owns
            return assemble(parts.having({k: v for k, v in parts.variables.items() if not owns(v)}))

        def step(arrays: dict[str, PyTree], slices: list[PyTree]) -> tuple[PyTree, list[PyTree]]:
            nonlocal last_carry
            result = f(template.build(arrays), blocks.inside(slices))
            if not (isinstance(result, tuple | list) and len(result) == 2):
                raise TypeError(f"The function given to {operation} must return a pair (carry, y).")
            last_carry = map_objects(without_step_labels, result[0])
            ys = [piece.array for piece in blocks.take_result(result[1])]
            return template.match(last_carry, arrays), ys

        rows = [
            array if dims is None else jnp.moveaxis(array, dims.index(dim), 0)
            for array, dims in blocks.pieces
        ]
        start = {
            key: x if isinstance(x, int | float) else to_device(x, f"init{key}")
            for key, x in template.arrays.items()
        }
        final, stacked = loop(
            checkpoint(step) if checkpoint else step, start, rows, length=length, **options
        )
        return template.build(final, last_carry), blocks.join(stacked)


def scan(
    f: Callable[[Carry, PyTree], tuple[Carry, Y]],
    init: Carry,
    xs: PyTree = None,
    *,
    dim: Hashable,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    remat: bool = False,
) -> tuple[Carry, Y]:
    """As `lax.scan`, but along the dim named, whose coords come back on the stacked results.

    Args:
        f: Takes the carry and one slice of `xs`, and returns the next carry and a result. The carry
            is matched by name, so `f` may change its attrs and the order of its variables and dims.
        init: The first carry.
        xs: What to scan over. Variables without the dim are the same at each step, and plain arrays
            are scanned along their first axis.
        dim: The dim of `xs` to scan along, and of the stacked results.
        length: The number of steps, if there is no `xs`.
        reverse: Whether to go from the last slice to the first.
        unroll: As in `lax.scan`.
        remat: Whether to recompute each step in the backward pass, to save memory.

    Returns:
        The last carry, and the results stacked along `dim`.

    Examples:
        >>> import xarray as xr
        >>> rain = xr.DataArray([1.0, 2.0, 3.0], coords={"day": [1, 2, 3]})
        >>> total, so_far = scan(lambda c, x: (c + x, c + x), xr.DataArray(0.0), rain, dim="day")
        >>> float(so_far.sel(day=2))
        3.0
    """
    checkpoint = functools.partial(jax.checkpoint, prevent_cse=False) if remat else None
    return scan_with(
        jax.lax.scan, checkpoint, f, init, xs, dim, length, reverse=reverse, unroll=unroll
    )
