"""One of the two processes of the distributed test."""

import json
import sys

import jax
import numpy as np
import xarray as xr
from xarray.backends import netCDF4_, zarr

import xjax


def record_reads(wrapper, keys):
    read = wrapper.__getitem__

    def recording(self, key):
        name = getattr(self, "variable_name", None) or self.get_array().basename
        if name == "wind":
            keys.append(key.tuple)
        return read(self, key)

    wrapper.__getitem__ = recording


def main(address, path, process):
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    jax.distributed.initialize(
        address,
        2,
        int(process),
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
    )
    from tests.transforms.test_sharding import CUTS, DATA, loss

    keys = []
    is_zarr = path.endswith(".zarr")
    record_reads(zarr.ZarrArrayWrapper if is_zarr else netCDF4_.NetCDF4ArrayWrapper, keys)
    mesh = jax.sharding.Mesh(np.reshape(jax.devices(), (2, 2)), ("data", "model"))
    with xr.open_dataset(path, engine="zarr" if is_zarr else None) as lazy:
        data = xjax.shard(lazy, mesh, CUTS)
    results = xjax.jit(xjax.value_and_grad(loss))(0.7, data)
    report = {
        "loss_and_gradient": [float(each) for each in results],
        "times_read": sorted({int(t) for key in keys for t in np.arange(8)[key[0]]}),
        "cells_read": sum(DATA.wind.values[key].size for key in keys),
    }
    jax.distributed.shutdown()
    print(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
