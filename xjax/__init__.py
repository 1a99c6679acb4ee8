"""xarray's labelled arrays inside JAX.

Importing xjax makes xarray objects JAX pytrees, and makes xarray compute with jax.numpy
wherever the data is JAX's.
"""

from typing import TYPE_CHECKING

from xjax import _setup, errors, losses, tree, weights
from xjax._boundary.moving import to_jax, to_numpy, unwrap
from xjax._boundary.register import register
from xjax._boundary.relabel import relabel
from xjax._geo.vertical import interp_along
from xjax._packing.layout import Layout, pack
from xjax._serving.exported import export, load
from xjax._sharding.placing import shard
from xjax._traceable.call import traceable
from xjax._transforms.callback import callback
from xjax._transforms.control_flow import cond, fori_loop, while_loop
from xjax._transforms.derivatives import grad, jvp, value_and_grad, vjp
from xjax._transforms.jacobians import hessian, jacfwd, jacrev
from xjax._transforms.jit import jit
from xjax._transforms.lift import lift
from xjax._transforms.scan import scan
from xjax._transforms.shard_map import shard_map
from xjax._transforms.vmap import vmap

if TYPE_CHECKING:
    from xjax import compat, dask, debug, haiku, io, nnx, orbax, random, testing, typing  # noqa: F401
else:
    __getattr__ = _setup.submodule

__version__ = "0.4.0"

__all__ = [
    "Layout",
    "callback",
    "cond",
    "errors",
    "export",
    "fori_loop",
    "grad",
    "hessian",
    "interp_along",
    "jacfwd",
    "jacrev",
    "jit",
    "jvp",
    "lift",
    "load",
    "losses",
    "pack",
    "register",
    "relabel",
    "scan",
    "shard",
    "shard_map",
    "to_jax",
    "to_numpy",
    "traceable",
    "tree",
    "unwrap",
    "value_and_grad",
    "vjp",
    "vmap",
    "weights",
    "while_loop",
]
