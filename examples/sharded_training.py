"""A job of two processes: load, train, checkpoint, resume on another mesh, and write.

    python examples/sharded_training.py

It starts both on this machine, each with two simulated devices, and learns a rate of diffusion for
each latitude. On a cluster, call `jax.distributed.initialize()` and then `job` in each process.
"""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
import optax
import xarray as xr

import xjax

PROCESSES = 2
OPTIMISER = optax.adam(0.02)
State = tuple[xr.Dataset, optax.OptState]


def diffuse(field: xr.DataArray, rate: xr.DataArray) -> xr.DataArray:
    """One step of diffusion round each latitude circle. Only the edges of the shards travel."""
    return field + rate * (field.roll(lon=1) - 2 * field + field.roll(lon=-1))


def loss(params: xr.Dataset, data: xr.Dataset) -> xr.DataArray:
    prediction = diffuse(data.before, params.rate)
    return xjax.losses.mse(prediction, data.after, weights=xjax.weights.latitude(data)).total


@xjax.jit
def update(state: State, data: xr.Dataset) -> State:
    params, moments = state
    changes, moments = OPTIMISER.update(xjax.grad(loss)(params, data), moments)
    return optax.apply_updates(params, changes), moments


def train(state: State, data: xr.Dataset, steps: int) -> State:
    for _ in range(steps):
        # Waiting keeps simulated devices, which share a few threads, from queueing up collectives.
        state = jax.block_until_ready(update(state, data))
    value = float(xjax.jit(loss)(state[0], data))
    if jax.process_index() == 0:
        block = data.before.data.addressable_shards[0].data.shape
        print(f"With blocks of {block}, the loss has fallen to {value:.1e}.")
    return state


def job(folder: Path) -> None:
    """What each process runs."""
    pairs = xr.open_zarr(folder / "pairs.zarr", chunks=None)
    params = xr.Dataset({"rate": xr.zeros_like(pairs.lat)})
    start = params, OPTIMISER.init(params)

    # Each process loads its own samples, as a data loader would. What lacks "batch" is replicated.
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("data",))
    own = np.array_split(range(pairs.sizes["batch"]), jax.process_count())[jax.process_index()]
    data = xjax.shard(pairs.isel(batch=own), mesh, {"batch": "data"}, local=True)
    state = train(xjax.shard(start, mesh, {}), data, 100)
    xjax.orbax.save(folder / "checkpoint", state)

    # Now the grid is cut, and the rates with it. Each process reads its own slabs of the whole.
    mesh = jax.sharding.Mesh(np.reshape(jax.devices(), (2, -1)), ("y", "x"))
    cuts = {"lat": "y", "lon": "x"}
    data = xjax.shard(pairs, mesh, cuts)
    state = xjax.orbax.restore(folder / "checkpoint", like=xjax.shard(start, mesh, cuts))
    params, _ = train(state, data, 100)

    forecast = xjax.jit(diffuse)(data.before, params.rate)
    xjax.io.to_zarr(params.assign(forecast=forecast), folder / "result.zarr")


def launch(folder: Path) -> None:
    """Run `job` in each of some processes that talk over loopback."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    simulated = {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
    workers = [
        subprocess.Popen(
            [sys.executable, __file__, address, str(i), folder], env=os.environ | simulated
        )
        for i in range(PROCESSES)
    ]
    try:
        if any(worker.wait() for worker in workers):
            sys.exit("A process has failed.")
    finally:
        for worker in workers:
            worker.kill()


def work(address: str, process: str, folder: str) -> None:
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    jax.distributed.initialize(
        address,
        PROCESSES,
        int(process),
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
    )
    job(Path(folder))
    jax.distributed.shutdown()


def main() -> None:
    coords = {"batch": range(32), "lat": np.linspace(-75, 75, 16), "lon": np.arange(0, 360, 5.625)}
    before = xr.DataArray(np.random.default_rng(0).normal(size=(32, 16, 64)), coords)
    true_rate = 0.25 * np.cos(np.deg2rad(before.lat))
    pairs = xr.Dataset({"before": before, "after": diffuse(before, true_rate)})
    with tempfile.TemporaryDirectory() as name:
        pairs.to_zarr(Path(name, "pairs.zarr"), zarr_format=2)
        launch(Path(name))
        result = xr.open_zarr(Path(name, "result.zarr")).load()
    print(f"Largest error in the learned rate: {float(abs(result.rate - true_rate).max()):.1e}")
    print(f"Largest error in the forecast: {float(abs(result.forecast - pairs.after).max()):.1e}")


if __name__ == "__main__":
    work(*sys.argv[1:]) if sys.argv[1:] else main()
