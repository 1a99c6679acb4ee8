"""What differs between the supported releases of JAX."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
from jax import lax

from xjax._base.types import PyTree

F = TypeVar("F", bound=Callable[..., object])


# JAX 0.8 has these and 0.6 does not. Without them XLA alone decides how a kernel is partitioned.
HAS_TYPED_MESHES = all(hasattr(jax.sharding, name) for name in ("reshard", "use_abstract_mesh"))


def with_x64(is_on: bool) -> contextlib.AbstractContextManager[object]:
    """JAX 0.6 has `enable_x64` only in `jax.experimental`, and 0.8 has it in `jax`."""
    return (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(is_on)


def varying_alike(arrays: Sequence[jax.Array]) -> Sequence[jax.Array]:
    """Inside `shard_map`, the arrays with one answer to which mesh axes they vary over."""
    if not (HAS_TYPED_MESHES and jax.sharding.get_abstract_mesh().manual_axes):
        return arrays
    # JAX 0.8 has `vma` and `pvary`, and 0.10 has the others.
    types = list(map(jax.typeof, arrays))
    own = [x.manual_axis_type.varying if hasattr(x, "manual_axis_type") else x.vma for x in types]
    lacking = [tuple(frozenset().union(*own) - each) for each in own]
    vary = (
        functools.partial(lax.pcast, to="varying") if hasattr(lax, "pcast") else vars(lax)["pvary"]
    )
    return [vary(x, names) if names else x for x, names in zip(arrays, lacking, strict=True)]


def declare_local(primitive: object) -> None:
    """Tell the shard_map of JAX 0.4 that a primitive does not talk to other devices."""
    if not hasattr(jax, "shard_map"):
        from jax.experimental import shard_map

        for name in ("register_standard_check", "register_standard_rewrite"):
            if hasattr(shard_map, name):
                getattr(shard_map, name)(primitive)


def takes_symbolic_zeros() -> bool:
    """Whether a custom derivative may have them here. In JAX 0.4's shard_map it may not."""
    return hasattr(jax, "shard_map") or not vars(jax.core)["nonempty_axis_env_DO_NOT_USE"]()


def jax_shard_map(f: F, check: bool, **options: object) -> F:
    """JAX's own `shard_map`."""
    if hasattr(jax, "shard_map"):
        return jax.shard_map(f, check_vma=check, **options)  # type: ignore[call-overload]
    # JAX 0.4 has only this one, and 0.6 has the one above.
    from jax.experimental.shard_map import shard_map as older

    return older(f, check_rep=check, **options)


# JAX 0.8 has this, and 0.6 does not.
_user_context = jax.make_user_context(None) if hasattr(jax, "make_user_context") else None


def traced_apart(name: str) -> contextlib.AbstractContextManager[object]:
    """A context in which jit uses no trace from outside it, nor leaves one for use outside."""
    if _user_context is not None:
        return _user_context(name)
    from jax.experimental.xla_metadata import set_xla_metadata

    return set_xla_metadata(xjax=name)


def held_by(tracer: jax.Array) -> jax.Array | None:
    """The array behind a tracer of `shard_map` or `vmap`, if those run without jit."""
    held = getattr(tracer, "val", None)
    return None if isinstance(held, jax.core.Tracer) else held


def plain_jaxpr(traced: jax.stages.Traced) -> PyTree:
    """The jaxpr of a trace. In JAX 0.12, custom derivatives hide their steps until expanded."""
    return getattr(traced, "lojax", traced).jaxpr
