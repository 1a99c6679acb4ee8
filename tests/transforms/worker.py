"""Jobs of two processes on `jax.distributed`."""

import json
import os
import pkgutil
import socket
import subprocess
import sys
from pathlib import Path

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


def loss_and_reads(path):
    from tests.transforms.test_sharding import CUTS, DATA, loss

    keys = []
    is_zarr = path.endswith(".zarr")
    record_reads(zarr.ZarrArrayWrapper if is_zarr else netCDF4_.NetCDF4ArrayWrapper, keys)
    mesh = jax.sharding.Mesh(np.reshape(jax.devices(), (2, 2)), ("data", "model"))
    with xr.open_dataset(path, engine="zarr" if is_zarr else None) as lazy:
        data = xjax.shard(lazy, mesh, CUTS)
    results = xjax.jit(xjax.value_and_grad(loss))(0.7, data)
    return {
        "loss_and_gradient": [float(each) for each in results],
        "times_read": sorted({int(t) for key in keys for t in np.arange(8)[key[0]]}),
        "cells_read": sum(DATA.wind.values[key].size for key in keys),
    }


def main(address, job, path, process):
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    jax.distributed.initialize(
        address,
        2,
        int(process),
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
    )
    report = pkgutil.resolve_name(job)(path)
    jax.distributed.shutdown()
    print(json.dumps(report))


def run_two_processes(job, path):
    """What the function named `job` gives for `path`, in each of two processes of two devices."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    environment = os.environ | {
        "XLA_FLAGS": "--xla_force_host_platform_device_count=2",
        "JAX_PLATFORMS": "cpu",
    }
    command = [sys.executable, "-m", "tests.transforms.worker", address, job, str(path)]
    root = Path(__file__).parents[2]
    workers = [
        subprocess.Popen([*command, str(i)], stdout=subprocess.PIPE, env=environment, cwd=root)
        for i in range(2)
    ]
    try:
        return [json.loads(x.communicate(timeout=180)[0].splitlines()[-1]) for x in workers]
    finally:
        for worker in workers:
            worker.kill()


if __name__ == "__main__":
    main(*sys.argv[1:])
