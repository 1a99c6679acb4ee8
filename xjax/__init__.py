"""xarray's labelled arrays inside JAX.

Importing xjax makes xarray objects JAX pytrees, and makes xarray compute with jax.numpy
wherever the data is JAX's.
"""

from typing import TYPE_CHECKING

from xjax import _setup, losses, tree, weights
from xjax._packing import pack
from xjax._pytree.moving import to_jax, to_numpy, unwrap
from xjax._transforms.callback import callback
from xjax._transforms.grad import grad, value_and_grad
from xjax._transforms.jit import jit
from xjax._transforms.scan import scan
from xjax._transforms.sharding import shard, shard_map
from xjax._transforms.vmap import vmap

if TYPE_CHECKING:
    from xjax import compat, haiku, io, nnx, testing, typing  # noqa: F401
else:
    __getattr__ = _setup.submodule

__version__ = "0.1.0"

__all__ = [
    "callback",
    "grad",
    "jit",
    "losses",
    "pack",
    "scan",
    "shard",
    "shard_map",
    "to_jax",
    "to_numpy",
    "tree",
    "unwrap",
    "value_and_grad",
    "vmap",
    "weights",
]
