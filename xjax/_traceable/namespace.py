"""The array API namespace of a proxy, which SciPy asks for when SCIPY_ARRAY_API is set."""

import functools
import types
from collections.abc import Callable

import jax.numpy as jnp

Caller = Callable[[Callable[..., object], tuple[object, ...], dict[str, object]], object]


class Namespace(types.ModuleType):
    """`jax.numpy`, with each function called through `call`, which gives proxies again.

    It has the name of the module and equals it. So SciPy takes the ways that it has for JAX, which
    need no values, and proxies mix with plain ones.
    """

    def __init__(self, call: Caller, module: types.ModuleType = jnp) -> None:
        super().__init__(module.__name__)
        self._call, self._module = call, module

    def __getattr__(self, name: str) -> object:
        member = getattr(self._module, name)
        if isinstance(member, types.ModuleType):
            return Namespace(self._call, member)
        if isinstance(member, type) or not callable(member):
            return member
        return functools.wraps(member)(lambda *args, **options: self._call(member, args, options))

    def __eq__(self, other: object) -> bool:
        return getattr(other, "_module", other) is self._module

    def __hash__(self) -> int:
        return hash(self._module)
