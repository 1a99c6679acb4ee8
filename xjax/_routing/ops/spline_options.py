"""What `interp` and `interpolate_na` check before a spline, as SciPy would."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp

from xjax._kernels.checks import raise_if_any
from xjax._kernels.splines import FEWEST_POINTS, GLOBAL
from xjax._xarray.features import pchip_extrapolates


def as_interp1d_options(method: str, options: Mapping[str, object]) -> dict[str, object]:
    """The options, with the `extrapolate` of SciPy's local splines given as `fill_value`."""
    if method not in FEWEST_POINTS or method in GLOBAL:
        return dict(options)
    for name in options.keys() - {"extrapolate"}:
        raise TypeError(f"The method {method!r} takes no option {name!r}, only extrapolate=.")
    default = method == "pchip" and pchip_extrapolates()
    asked = options.get("extrapolate", default)
    if asked not in (None, True, False):
        raise ValueError(f"extrapolate must be True or False, not {asked!r}.")
    return {"fill_value": "extrapolate"} if (method == "pchip" if asked is None else asked) else {}


def check_series(
    method: str, values: jax.Array, has_too_few: jax.Array | bool, spoiled: jax.Array
) -> None:
    """Raise for data that SciPy rejects. Unchecked, such a series is NaN."""
    if method not in GLOBAL and jnp.iscomplexobj(values):
        raise ValueError(f"The method {method!r} needs real numbers.")
    fewest = FEWEST_POINTS[method]
    raise_if_any(has_too_few, ValueError(f"The method {method!r} needs {fewest} points or more."))
    if method not in GLOBAL:
        message = f"The method {method!r} needs finite values. Fill the gaps first."
        raise_if_any(spoiled, ValueError(message))
