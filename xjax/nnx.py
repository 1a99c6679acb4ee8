"""Flax NNX with labels: transforms that keep its updates in place, and an optimiser."""

import contextlib
import functools
import importlib
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Unpack, overload

import jax

from xjax._base.blame import blaming
from xjax._base.errors import XjaxError
from xjax._base.pickling import picklable
from xjax._base.types import Carry, Names, P, PyTree, R, Y
from xjax._transforms.jit import Jitted
from xjax._transforms.nnx_nodes import (
    Split,
    flax_nnx,
    merge_nodes,
    nodes_in,
    split_nodes,
    with_nodes,
)
from xjax._transforms.scan import Remat
from xjax._transforms.scan import scan as plain_scan
from xjax._transforms.signature import JitOptions
from xjax._transforms.vmap import distinct_dims, vmap_with

if TYPE_CHECKING:
    from xjax._transforms.nnx_optimizer import Optimizer

__all__ = ["Optimizer", "jit", "scan", "vmap"]


def __getattr__(name: str) -> type:
    # The class needs Flax, and importing this module does not.
    if name == "Optimizer":
        return importlib.import_module("xjax._transforms.nnx_optimizer").Optimizer
    raise AttributeError(f"module 'xjax.nnx' has no attribute {name!r}")


@contextlib.contextmanager
def _explaining_closures(fix: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if type(error).__name__ == "TraceContextError":
            error.add_note(f"The function has changed an object that it closes over.\n{fix}")
        raise


@overload
def jit(
    fun: Callable[P, R], /, *, dynamic: Names = (), **options: Unpack[JitOptions]
) -> Callable[P, R]: ...
@overload
def jit(
    *, dynamic: Names = (), **options: Unpack[JitOptions]
) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def jit(
    fun: Callable[P, R] | None = None, /, *, dynamic: Names = (), **options: Unpack[JitOptions]
) -> Callable[P, R] | Callable[[Callable[P, R]], Callable[P, R]]:
    """As `xjax.jit`, but changes to the NNX objects among the arguments last, as with `nnx.jit`.

    Args:
        fun: The function to compile. Without it, the result is a decorator.
        dynamic: The dims or coords whose labels change between calls.
        **options: Those of `jax.jit`, such as `static_argnames`.

    Returns:
        The compiled function.

    Examples:
        >>> import xarray as xr
        >>> from flax import nnx
        >>> @jit(dynamic="day")
        ... def add(total, rain):
        ...     total[...] += rain.sum().data
        >>> total = nnx.Variable(jax.numpy.zeros(()))
        >>> add(total, xr.DataArray([1.0, 2.0], {"day": [1, 2]}))
        >>> float(total[...])
        3.0
    """
    if fun is None:
        return lambda decorated: jit(decorated, dynamic=dynamic, **options)
    nnx, tag, function = flax_nnx(), object(), fun

    @functools.wraps(function)
    def pure(*args: PyTree, **kwargs: PyTree) -> PyTree:
        args, kwargs = merge_nodes((args, kwargs), tag, is_inside=True)
        nodes = nodes_in((args, kwargs))
        with _explaining_closures("Pass it as an argument."):
            return split_nodes((nodes, function(*args, **kwargs)), tag)

    with_nodes_first = options.copy()
    if "out_shardings" in options:
        with_nodes_first["out_shardings"] = None, options["out_shardings"]
    jitted = Jitted(pure, dynamic, with_nodes_first)

    @functools.wraps(function)
    def updating(*args: P.args, **kwargs: P.kwargs) -> R:
        with nnx.update_context(tag):
            split_args, split_kwargs = split_nodes((args, kwargs), tag)
            return merge_nodes(jitted(*split_args, **split_kwargs), tag, is_inside=False)[1]

    return picklable(updating, jit, function, dynamic=dynamic, **options)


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
    """As `xjax.scan`, with NNX objects in the carry. Their state passes from step to step.

    Args:
        f: Takes the carry and one slice of `xs`, and returns the next carry and a result. It may
            close over a module that it does not change.
        init: The first carry. Its NNX objects are updated in place, and are those of the last.
        xs: What to scan over. Variables without the dim are the same at each step, and plain arrays
            are scanned along their first axis.
        dim: The dim of `xs` to scan along, and of the stacked results.
        length: The number of steps, if there is no `xs`.
        reverse: Whether to go from the last slice to the first.
        unroll: As in `lax.scan`.
        remat: As in `xjax.scan`.
        keep_coords: Whether each slice has the dim's coords, as `isel` would give them.

    Returns:
        The last carry, and the results stacked along `dim`.

    Examples:
        >>> import xarray as xr
        >>> from flax import nnx
        >>> def step(rngs, x):
        ...     return rngs, x + jax.random.normal(rngs.noise())
        >>> _, noisy = scan(step, nnx.Rngs(noise=0), xr.DataArray([0.0, 0.0], dims="t"), dim="t")
        >>> bool(noisy[0] == noisy[1])
        False
    """
    nnx, nodes = flax_nnx(), nodes_in(init)
    if nodes_in(xs):
        raise XjaxError(
            f"scan({dim!r}): xs holds an NNX object, and changes to it would be lost.\n"
            "Put it in the carry. To scan over stacked layers, pass nnx.state(layers)."
        )

    def step(carry: PyTree, x: PyTree) -> tuple[PyTree, Y]:
        carry, y = f(merge_nodes(carry), x)
        return split_nodes(carry), y

    with _explaining_closures("Put it in the carry."):
        loop = functools.partial(plain_scan, step, dim=dim, length=length, keep_coords=keep_coords)
        final, ys = loop(split_nodes(init), xs, reverse=reverse, unroll=unroll, remat=remat)
    nnx.update(nodes, nnx.state(nodes_in(merge_nodes(final))))
    return with_nodes(final, nodes), ys


def _streams(nodes: list[PyTree]) -> list[PyTree]:
    nnx = flax_nnx()
    return [each for _, each in nnx.iter_graph(nodes) if isinstance(each, nnx.RngStream)]


def _folded_in(keys: jax.Array, numbers: jax.Array) -> jax.Array:
    """`jax.random.fold_in`, also for stacked layers, which have a key each."""
    fold_in = functools.reduce(lambda f, _: jax.vmap(f), keys.shape, jax.random.fold_in)
    return fold_in(keys, jax.numpy.broadcast_to(numbers, keys.shape))


def _next_keys(stream: PyTree) -> jax.Array:
    keys = _folded_in(stream.key[...], stream.count[...])
    stream.count[...] += 1
    return keys


def _over(f: Callable[P, R], dim: Hashable, split_rng: bool, keep_coords: bool) -> Callable[P, R]:
    nnx, tag = flax_nnx(), object()

    @functools.wraps(f)
    def mapped(*args: P.args, **kwargs: P.kwargs) -> R:
        nodes, updates = nodes_in((args, kwargs)), list[PyTree]()
        keys = [_next_keys(stream) for stream in _streams(nodes) if split_rng]

        def one_slice(*args: PyTree, **kwargs: PyTree) -> R:
            copies = merge_nodes(shared, tag, is_inside=True)
            streams = _streams(copies) if split_rng else []
            before = jax.tree.map(lambda x: x, nnx.state(streams))
            for stream, key in zip(streams, keys, strict=True):
                stream.key[...] = _folded_in(key, jax.lax.axis_index(dim))
            args, kwargs = with_nodes((args, kwargs), copies)
            with blaming():
                result = f(*args, **kwargs)
            nnx.update(streams, before)
            updates.append(split_nodes(copies, tag))
            return result

        def transform(on_arrays: Callable[..., PyTree], **options: PyTree) -> Callable[..., PyTree]:
            def batched(*arrays: jax.Array) -> PyTree:
                both = jax.vmap(
                    lambda *x: (on_arrays(*x), updates[-1]), out_axes=(0, None), **options
                )
                try:
                    results, updated = both(*arrays)
                except ValueError as error:
                    if updates:  # so JAX is objecting to the results
                        error.add_note(
                            f"The slices of {dim!r} share NNX's state, but would update it in "
                            f"different ways.\nCombine them with jax.lax.pmean(x, {dim!r}), or "
                            f"give BatchNorm axis_name={dim!r}."
                        )
                    raise
                merge_nodes(updated, tag, is_inside=False)
                return results

            return batched

        # A split object with no state marks the place of each, and is not mapped.
        args, kwargs = with_nodes((args, kwargs), [Split(None, None)] * len(nodes))
        with nnx.update_context(tag), _explaining_closures("Pass it as an argument."):
            shared = split_nodes(nodes, tag)
            return vmap_with(transform, one_slice, [dim], keep_coords)(*args, **kwargs)

    return mapped


def vmap(
    f: Callable[P, R], dim: Names, *, split_rng: bool = True, keep_coords: bool = False
) -> Callable[P, R]:
    """As `xjax.vmap`, with NNX objects among the arguments. All slices share their state.

    Args:
        f: The function.
        dim: One dim or several.
        split_rng: Whether each slice draws its own random numbers.
        keep_coords: Whether each slice has the dim's coords, as `isel` would give them.

    Returns:
        The mapped function.

    Examples:
        >>> import xarray as xr
        >>> from flax import nnx
        >>> perturb = vmap(lambda rngs, x: x + jax.random.normal(rngs.noise()), "member")
        >>> drawn = perturb(nnx.Rngs(noise=0), xr.DataArray([0.0, 0.0], dims="member"))
        >>> bool(drawn[0] == drawn[1])
        False
    """
    dims, made = distinct_dims(dim), f
    for each in reversed(dims):
        made = _over(made, each, split_rng, keep_coords)
    return picklable(made, vmap, f, dims, split_rng=split_rng, keep_coords=keep_coords)
