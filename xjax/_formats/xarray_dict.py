"""Reading what xarray's `to_dict()` gives."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from xjax._formats.document import on_jax_if_exact
from xjax._formats.lists import infer_array
from xjax._formats.reading import Budget, Tree, expect, fault, inside, located
from xjax._jax.arrays import is_jax


def _variable(
    fields: Tree, budget: Budget, where: str, from_text: bool, is_coord: bool
) -> xr.Variable:
    if not isinstance(fields, Mapping) or "data" not in fields or "dims" not in fields:
        raise fault(where, "expected an object with 'dims' and 'data'.")
    data = fields["data"]
    if not (isinstance(data, np.ndarray) or is_jax(data)):
        data = infer_array(
            data, budget, inside(where, "data"), numbers_only=False, dates_from_text=from_text
        )
    dims = [fields["dims"]] if isinstance(fields["dims"], str) else fields["dims"]
    spare = len(dims) - data.ndim if isinstance(dims, list | tuple) else -1
    if spare < 0 or (spare and data.size):
        raise fault(
            inside(where, "dims"),
            f"expected a list of {data.ndim} names for data of shape {data.shape}.",
        )
    with located(where):
        # Empty lists cannot show the axes after the empty one.
        data = data.reshape(data.shape + (0,) * (len(dims) - data.ndim))
        attrs = expect(fields.get("attrs") or {}, dict, inside(where, "attrs"))
        return xr.Variable(
            tuple(dims), data if is_coord or is_jax(data) else on_jax_if_exact(data), attrs
        )


def from_xarray_dict(
    fields: Mapping[Tree, Tree], budget: Budget, *, from_text: bool
) -> xr.DataArray | xr.Dataset:
    """The Dataset or DataArray that a dict describes. It has no dtypes, so they are inferred."""

    def group(key: str) -> dict[Tree, xr.Variable]:
        entries = expect(fields.get(key, {}), dict, key).items()
        return {
            k: _variable(v, budget, f"{key}[{k!r}]", from_text, key == "coords") for k, v in entries
        }

    coords = group("coords")
    if "data_vars" not in fields:
        variable = _variable(fields, budget, "", from_text, is_coord=False)
        with located("coords"):
            hash(fields.get("name"))
            return xr.DataArray(variable, coords, name=fields.get("name"))
    data_vars = group("data_vars")
    sizes = fields.get("dims")
    with located("data_vars"):
        for name, variable in data_vars.items():
            if not variable.size and isinstance(sizes, Mapping):
                shape = budget.reserve(
                    [sizes[dim] for dim in variable.dims], variable.dtype, "dims"
                )
                data_vars[name] = xr.Variable(
                    variable.dims, variable.data.reshape(shape), variable.attrs
                )
        dataset = xr.Dataset(data_vars, coords, expect(fields.get("attrs") or {}, dict, "attrs"))
    if isinstance(sizes, Mapping) and any(
        sizes.get(dim, n) != n for dim, n in dataset.sizes.items()
    ):
        raise fault(
            "dims",
            f"the sizes {str(dict(sizes))[:200]} disagree with the data's, {dict(dataset.sizes)}.",
        )
    return dataset
