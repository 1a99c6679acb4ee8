import contextlib

import jax
import numpy as np
import pytest
from jax.sharding import Mesh

from xjax._jax.releases import HAS_TYPED_MESHES

needs_typed_meshes = pytest.mark.skipif(not HAS_TYPED_MESHES, reason="needs JAX 0.8")


@contextlib.contextmanager
def on_mesh(kind, **sizes):
    """A mesh with "automatic" axes, or with "explicit" ones that is also the context."""
    devices = np.reshape(jax.devices("cpu")[: np.prod([*sizes.values()])], [*sizes.values()])
    if kind == "automatic":
        yield Mesh(devices, tuple(sizes))
        return
    mesh = Mesh(devices, tuple(sizes), axis_types=(jax.sharding.AxisType.Explicit,) * len(sizes))
    with jax.set_mesh(mesh):
        yield mesh
