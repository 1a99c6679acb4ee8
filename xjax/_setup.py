"""What happens on `import xjax`."""

import importlib
from types import ModuleType
from typing import Any

from xjax._pytree.register import object_classes, register
from xjax._routing.patch import install
from xjax._routing.table import ROWS
from xjax._xarray.datatree import DATATREE


def _export_codec(name: str) -> Any:
    return lambda value: getattr(importlib.import_module("xjax._formats.export"), name)(value)


def _register_for_export() -> None:
    try:
        from jax import export
    except ImportError:  # in JAX 0.4 it needs absl-py, which JAX does not install
        return
    for cls in (*object_classes(), *DATATREE):
        export.register_pytree_node_serialization(
            cls,
            serialized_name=f"xjax.{cls.__name__}",
            serialize_auxdata=_export_codec("labels_to_bytes"),
            deserialize_auxdata=_export_codec("labels_from_bytes"),
        )


# Registering comes first: if another library has got there, xarray is left untouched.
register()
_register_for_export()
MISSING_ROWS = install(ROWS)


def submodule(name: str) -> ModuleType:
    """Import a public module on first use, so that `import xjax` stays quick."""
    if name in ("compat", "haiku", "io", "testing", "typing"):
        return importlib.import_module(f"xjax.{name}")
    raise AttributeError(f"module 'xjax' has no attribute {name!r}")
