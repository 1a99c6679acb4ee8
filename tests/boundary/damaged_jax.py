"""`python -m tests.boundary.damaged_jax NAME...`: what xjax does if JAX lacks some private names.

Each NAME is a target from `xjax._jax.internals`, and what has it loses it before xjax is imported.
JAX's own code takes these names from elsewhere, so only xjax is affected.
"""

import importlib
import json
import sys

import jax
import numpy as np
import xarray as xr

HOMES = ["jax.core", "jax.extend.core", "jax.extend.core.primitives", "jax.experimental.jet"]
HOMES += [f"jax.interpreters.{x}" for x in ("ad", "batching", "mlir")]
FIELD = xr.DataArray([1.0, np.nan, 4.0, 8.0], {"x": [0, 1, 2, 3]})


class Without:
    """A module that lacks some names."""

    def __init__(self, module, names):
        self.module, self.names = module, names

    def __getattr__(self, name):
        if name in self.names:
            raise AttributeError(name)
        return getattr(self.module, name)


def smooth(a):
    return (a * a).rolling(x=2, min_periods=1).mean()


def trials(xjax):
    on_jax, want = xjax.to_jax(FIELD), smooth(FIELD)
    slope = xjax.grad(lambda k: (k * on_jax).sum())
    return {
        "eager": lambda: np.allclose(smooth(on_jax), want),
        "jit": lambda: np.allclose(jax.jit(smooth)(on_jax), want),
        "vmap": lambda: np.allclose(xjax.vmap(smooth, "m")(on_jax.expand_dims("m"))[0], want),
        "grad": lambda: slope(2.0) == FIELD.sum(),
        "check": lambda: jax.jit(xjax.debug.check_finite)(on_jax[:1]).equals(FIELD[:1]),
    }


def main(targets):
    names = {target.split(":")[1] for target in targets}
    originals = {home: importlib.import_module(home) for home in HOMES}
    sys.modules.update({home: Without(module, names) for home, module in originals.items()})
    xjax = importlib.import_module("xjax")
    outcomes = {}
    for name, trial in trials(xjax).items():
        try:
            outcomes[name] = "right" if trial() else "wrong"
        except xjax.errors.UnsupportedError as error:
            outcomes[name] = str(error)
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(sys.argv[1:])
