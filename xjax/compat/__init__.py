"""A stand-in for DeepMind's xarray_jax, so that code written for it runs on xjax."""

import sys
from types import ModuleType

from xjax.compat import core, jax_transforms, pytree

__all__ = ["install"]


def install() -> None:
    """Make `import xarray_jax` give a thin layer over xjax. Call it before any such import."""
    existing = sys.modules.get("xarray_jax")
    if existing is not None:
        if getattr(existing, "core", None) is core:
            return
        raise ImportError("xarray_jax is already imported. Call xjax.compat.install() before that.")
    package = ModuleType("xarray_jax", "The names of xarray_jax, served by xjax.")
    package.__path__ = []
    for module in (core, pytree, jax_transforms):
        name = module.__name__.rpartition(".")[2]
        vars(package).update(
            {each: getattr(module, each) for each in module.__all__}, **{name: module}
        )
        sys.modules[f"xarray_jax.{name}"] = module
    sys.modules["xarray_jax"] = package
