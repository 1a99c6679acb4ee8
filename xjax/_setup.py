"""What happens on `import xjax`."""

import importlib
from collections.abc import Callable
from types import ModuleType

from xjax._base.errors import XjaxWarning, warn
from xjax._base.types import PyTree
from xjax._boundary.register import object_classes, payload_makers, register_xarray
from xjax._dynamic.nodes import preparations
from xjax._dynamic.shipping import CallbackPayload
from xjax._fitting.rows import FIT_ROWS
from xjax._packing.layout import Layout
from xjax._routing.patch import install, installer
from xjax._routing.table import DYNAMIC_ROWS, ROWS
from xjax._xarray.features import DATATREE
from xjax._xarray.internals import LAYOUT, fault_of, refusal


def _export_codec(name: str, module: str = "xjax._formats.export") -> Callable[..., PyTree]:
    return lambda *args: getattr(importlib.import_module(module), name)(*args)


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
            from_children=_export_codec("template_of"),
        )
    export.register_pytree_node_serialization(
        Layout,
        serialized_name="xjax.Layout",
        serialize_auxdata=_export_codec("layout_to_bytes", "xjax._packing.storing"),
        deserialize_auxdata=_export_codec("layout_from_bytes", "xjax._packing.storing"),
        from_children=lambda layout, _: layout,
    )


def _route() -> None:
    # Every row looks inside objects. If their layout has changed, rows would break NumPy data too.
    fault = next(filter(None, map(fault_of, LAYOUT)), None)
    if fault is None:
        install(FIT_ROWS + ROWS)
        preparations.append(installer(DYNAMIC_ROWS))
    else:
        warn(XjaxWarning, str(refusal("xarray code", fault)))


# Registering comes first: if another library has got there, xarray is left untouched.
register_xarray()
payload_makers.append(CallbackPayload.of)
_register_for_export()
_route()


def submodule(name: str) -> ModuleType:
    """Import a public module on first use, so that `import xjax` stays quick."""
    if name in (
        "compat",
        "dask",
        "debug",
        "haiku",
        "io",
        "nnx",
        "orbax",
        "random",
        "testing",
        "typing",
    ):
        return importlib.import_module(f"xjax.{name}")
    raise AttributeError(f"module 'xjax' has no attribute {name!r}")
