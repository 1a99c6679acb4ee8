# ruff: noqa: E501
"""The rows that `xjax.traceable` adds to the table on its first call."""

import dataclasses

from xjax._dynamic.nodes import preparations
from xjax._routing.patch import FAULTS, Function, Replace, Row, installer
from xjax._traceable import border
from xjax._xarray.internals import refusal


@dataclasses.dataclass(frozen=True)
class ProxyRow(Replace):
    """As `Replace`, but the arguments come as they are, proxies too."""

    def wrap(self, original: Function) -> Function:
        handler, when = self.handler, self.when

        def guarded(*args: object, **options: object) -> object:
            if when(*args, **options):
                return handler(original, *args, **options)
            return original(*args, **options)

        return guarded


_VIEWING = ("transpose", "set_dims", "stack", "unstack", "coarsen_reshape", "real", "imag")

# fmt: off
PROXY_ROWS: list[Row] = [
    ProxyRow(("DataArray.data", "Variable.data"), border.data, border.on_jax_inside),
    ProxyRow(("DataArray.values", "Variable.values", "DataArray.to_numpy", "Variable.to_numpy"), border.values, border.on_jax_inside),
    ProxyRow("variable:as_compatible_data", border.unwrapped, border.is_given_proxy),
    ProxyRow(tuple(f"Variable.{name}" for name in _VIEWING), border.viewing, border.on_jax_inside),
    ProxyRow("Variable._unstack_once", border.viewing, border.on_jax_inside),
    ProxyRow("Variable.__getitem__", border.indexing, border.on_jax_inside),
    ProxyRow("duck_array_ops:sum_where", border.sum_where, border.has_proxy_mask),
    ProxyRow("Variable._copy", border.copying, border.on_jax_inside),
    ProxyRow(("Variable.__setitem__", "Variable._inplace_binary_op"), border.writing, border.on_jax_inside),
]
# fmt: on
_install_once = installer(PROXY_ROWS)
_TARGETS = [target for row in PROXY_ROWS for target in row.targets]


def install_rows() -> None:
    """Install the rows. If one is missing, a write could be silently lost, so nothing may run."""
    # The rows for dynamic labels share some targets. They go first, whichever feature is used first.
    for install in (*preparations, _install_once):
        install()
    for fault in filter(None, map(FAULTS.get, _TARGETS)):
        raise refusal("xjax.traceable", fault)
