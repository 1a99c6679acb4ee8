"""A stand-in for DeepMind's xarray_jax, so that code written for it runs on xjax."""

import sys
from types import ModuleType

import xarray as xr

from xjax._boundary.variables import EMULATION
from xjax._xarray.features import has_option
from xjax.compat import core, jax_transforms, pytree

__all__ = ["install"]


def install(*, exact: bool = True) -> None:
    """Make `import xarray_jax` give a thin layer over xjax. Call it before any such import.

    Args:
        exact: Whether to give xarray_jax's own numbers, by taking on two of its habits for the
            rest of the process. A Dataset's variables are sorted by name inside and after every
            transform, and xarray's option `arithmetic_compat`, where it exists, is "override".

    Returns:
        Nothing.

    Examples:
        >>> install(exact=False)
        >>> import xarray_jax
        >>> xarray_jax.DataArray([1.0], dims="x").sizes
        Frozen({'x': 1})
    """
    existing = sys.modules.get("xarray_jax")
    if existing is not None and getattr(existing, "core", None) is not core:
        raise ImportError("xarray_jax is already imported. Call xjax.compat.install() before that.")
    if exact:
        EMULATION.sorts_variables = True
        if has_option("arithmetic_compat"):
            xr.set_options(arithmetic_compat="override")
    if existing is not None:
        return
    package = ModuleType("xarray_jax", "The names of xarray_jax, served by xjax.")
    package.__path__ = []
    for module in (core, pytree, jax_transforms):
        name = module.__name__.rpartition(".")[2]
        vars(package).update(
            {each: getattr(module, each) for each in module.__all__}, **{name: module}
        )
        sys.modules[f"xarray_jax.{name}"] = module
    sys.modules["xarray_jax"] = package
