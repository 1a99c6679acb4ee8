"""Train on a mesh of devices, with the data cut by dim name.

    python examples/sharded_training.py

It simulates eight CPU devices, learns a diffusion stencil for each latitude, and checks the loss
and gradient against one device. On a cluster, call `jax.distributed.initialize()` first and run
it in each process: `xjax.shard` then reads only that process's slabs from the file.
"""

import os
import tempfile
from pathlib import Path

os.environ.setdefault("XLA_FLAGS", "--xla_force_host_platform_device_count=8")

import jax
import numpy as np
import optax
import xarray as xr

import xjax

CUTS = {"batch": "data", "lon": "model"}


def diffuse(field: xr.DataArray, rate: xr.DataArray) -> xr.DataArray:
    """One step of diffusion round each latitude circle. XLA exchanges the edges of the shards."""
    return field + rate * (field.roll(lon=1) - 2 * field + field.roll(lon=-1))


def loss(params: xr.Dataset, data: xr.Dataset) -> xr.DataArray:
    prediction = diffuse(data.before, params.rate)
    return xjax.losses.mse(prediction, data.after, weights=xjax.weights.latitude(data)).total


def main() -> None:
    devices = np.array(jax.devices())
    mesh = jax.sharding.Mesh(devices.reshape(-1, 2 - len(devices) % 2), ("data", "model"))
    coords = {
        "batch": np.arange(8 * mesh.shape["data"]),
        "lat": np.linspace(-75, 75, 16),
        "lon": np.arange(0, 360, 5.625),
    }
    before = xr.DataArray(
        np.random.default_rng(0).normal(size=[len(x) for x in coords.values()]), coords
    )
    true_rate = 0.25 * np.cos(np.deg2rad(before.lat))
    whole = xr.Dataset({"before": before, "after": diffuse(before, true_rate)})

    with tempfile.TemporaryDirectory() as folder:
        whole.to_netcdf(Path(folder) / "pairs.nc")
        with xr.open_dataset(Path(folder) / "pairs.nc") as lazy:
            data = xjax.shard(lazy, mesh, CUTS)
    print(
        f"Mesh {dict(mesh.shape)}; each device holds "
        f"{data.before.data.addressable_shards[0].data.shape}"
    )

    start = xr.Dataset({"rate": xr.zeros_like(true_rate)})
    params, step = xjax.shard(start, mesh, CUTS), xjax.jit(xjax.value_and_grad(loss))
    for on_mesh, on_one in zip(step(params, data), step(start, whole), strict=True):
        xr.testing.assert_allclose(xjax.to_numpy(on_mesh), xjax.to_numpy(on_one), rtol=1e-4)
    print("The loss and gradient equal those of one device.")

    optimiser = optax.adam(0.02)

    @xjax.jit
    def update(params: xr.Dataset, state: optax.OptState, data: xr.Dataset):
        changes, state = optimiser.update(xjax.grad(loss)(params, data), state)
        return optax.apply_updates(params, changes), state

    state = optimiser.init(params)
    for _ in range(200):
        # Waiting keeps simulated devices, which share a few threads, from queueing up collectives.
        params, state = jax.block_until_ready(update(params, state, data))
    print(f"Largest error in the learned rate: {float(abs(params.rate - true_rate).max()):.1e}")

    # With shard_map, each device computes on its block and the collectives are explicit.
    def energy(block: xr.DataArray) -> xr.DataArray:
        return jax.lax.pmean((block**2).mean(["lat", "lon"]), "model")

    by_sample = xjax.jit(xjax.shard_map(energy, mesh, CUTS))(data.after)
    print(
        f"Mean energy of {by_sample.sizes['batch']} samples: "
        f"{float(xjax.jit(xr.DataArray.mean)(by_sample)):.3f}"
    )


if __name__ == "__main__":
    main()
