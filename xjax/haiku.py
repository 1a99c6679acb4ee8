"""`scan` and `vmap` for functions that use Haiku's parameters, state or random numbers."""

from collections.abc import Callable, Hashable
from types import ModuleType

from xjax._base.errors import import_extra
from xjax._base.pickling import picklable
from xjax._base.types import Carry, Names, P, PyTree, R, Y
from xjax._transforms.loop import Framework, Loop
from xjax._transforms.scan import Remat, with_remat
from xjax._transforms.vmap import distinct_dims, vmap_with

__all__ = ["scan", "vmap"]


def _haiku() -> ModuleType:
    return import_extra("haiku", extra="haiku", package="dm-haiku")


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
    """As `xjax.scan`, inside `hk.transform`. State and random keys pass from step to step.

    Args:
        f: Takes the carry and one slice of `xs`, and returns the next carry and a result. As with
            `hk.scan`, create the modules outside it.
        init: The first carry.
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
        >>> import haiku as hk, xarray as xr
        >>> @hk.transform
        ... def total(rain):
        ...     rate = hk.get_parameter("rate", (), init=hk.initializers.Constant(2))
        ...     start = xr.DataArray(0.0)
        ...     return scan(lambda c, x: (c + x * rate, None), start, rain, dim="day")[0]
        >>> rain = xr.DataArray([1.0, 2.0], dims="day")
        >>> float(total.apply(total.init(None, rain), None, rain))
        6.0
    """
    hk = _haiku()
    # There is no backward pass while parameters are made.
    loop = with_remat(hk.scan, hk.remat, remat)
    framework = Framework(hk.scan if hk.running_init() else loop, hk.eval_shape)
    options = {"reverse": reverse, "unroll": unroll}
    return Loop(framework, f, init, xs, dim, length, options).run(keep_coords)


def vmap(
    f: Callable[P, R], dim: Names, *, split_rng: bool = True, keep_coords: bool = False
) -> Callable[P, R]:
    """As `xjax.vmap`, inside `hk.transform`. Parameters and state are shared by all slices.

    Args:
        f: The function.
        dim: One dim or several.
        split_rng: Whether each slice draws its own random numbers. While parameters are made, all
            slices draw the same ones.
        keep_coords: Whether each slice has the dim's coords, as `isel` would give them.

    Returns:
        The mapped function.

    Examples:
        >>> import haiku as hk, jax, xarray as xr
        >>> noisy = hk.transform(
        ...     lambda a: vmap(lambda x: x + jax.random.normal(hk.next_rng_key()), "member")(a)
        ... )
        >>> drawn = noisy.apply({}, jax.random.key(0), xr.DataArray([0.0, 0.0], dims="member"))
        >>> bool(drawn[0] == drawn[1])
        False
    """
    hk = _haiku()

    def transform(*args: object, **options: object) -> Callable[..., PyTree]:
        can_split = not hk.running_init() and hk.maybe_get_rng_sequence_state() is not None
        return hk.vmap(*args, split_rng=split_rng and can_split, **options)

    dims = distinct_dims(dim)
    made = vmap_with(transform, f, dims, keep_coords)
    return picklable(made, vmap, f, dims, split_rng=split_rng, keep_coords=keep_coords)
