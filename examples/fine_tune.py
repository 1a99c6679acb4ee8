"""Train a Haiku model, fine-tune it with one more variable, export it, and serve a new date.

    python examples/fine_tune.py

The first model forecasts sea-surface temperature from the Met Office's OSTIA analysis. The second
also has the Southern Oscillation Index at Darwin. Both files are in the iris-sample-data package.
The last year is held out, and `serve.py` answers a request from it in a process of its own.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import haiku as hk
import iris_sample_data
import jax
import numpy as np
import optax
import xarray as xr

import xjax

GRID = ["latitude", "longitude"]
MONTH = np.timedelta64(730, "h")
HELD_OUT, BATCH, LEADS = 12, 4, 3
OPTIMISER = optax.adamw(2e-3, weight_decay=0.1)


def open_record() -> xr.Dataset:
    """The monthly temperatures, and the index of each month."""
    folder = Path(iris_sample_data.path)
    sst = xr.load_dataset(folder / "ostia_monthly.nc").surface_temperature.reset_coords(drop=True)
    soi = xr.load_dataset(folder / "SOI_Darwin.nc").SOI_Darwin
    soi = soi.sel(time=sst.time, method="ffill").assign_coords(time=sst.time)
    return xr.Dataset({"sst": sst, "soi": soi}).astype("float32")


@hk.without_apply_rng
@hk.transform
def network(features: jax.Array, channels: int) -> jax.Array:
    """It sees only numbers. The layouts say what they are."""
    hidden = jax.nn.gelu(hk.Conv2D(16, 3, name="first")(features))
    return hk.Conv2D(channels, (1, 5), rate=(1, 4), w_init=jax.numpy.zeros, name="last")(hidden)


class Model:
    """One month's step, for the variables of the data that it is trained on."""

    def __init__(self, training: xr.Dataset) -> None:
        self.training, self.weights = training, xjax.weights.latitude(training)
        self.normals = training.groupby("time.month").mean()
        self.scales = (training.groupby("time.month") - self.normals).std()
        fields = self.fields(training)
        self.inputs = xjax.Layout(self.with_season(fields), ["time", *GRID], dynamic="time")
        self.outputs = xjax.Layout(fields, ["time", *GRID], dynamic="time")

    def normal(self, time: xr.DataArray) -> xr.Dataset:
        return self.normals.sel(month=time.dt.month).drop_vars("month")

    def fields(self, state: xr.Dataset) -> xr.Dataset:
        """The scaled anomalies, each on the whole grid, with 0 on land."""
        anomalies = ((state - self.normal(state.time)) / self.scales).fillna(0)
        return anomalies.broadcast_like(state.sst).drop_attrs()

    def with_season(self, fields: xr.Dataset) -> xr.Dataset:
        angle = 2 * np.pi * fields.time.dt.dayofyear / 365
        return fields.assign(year_sin=np.sin(angle), year_cos=np.cos(angle))

    def fresh_params(self) -> hk.Params:
        features = self.inputs.pack(self.with_season(self.fields(self.training.head(time=1))))
        return network.init(jax.random.key(0), features, len(self.outputs.channels))

    def step(self, params: hk.Params, state: xr.Dataset) -> xr.Dataset:
        fields = self.fields(state)
        features = self.inputs.pack(self.with_season(fields))
        change = network.apply(params, features, len(self.outputs.channels))
        fields = fields + self.outputs.unpack(change, like=fields)
        # An index has no grid, so each cell has a vote on it.
        anomalies = fields.map(lambda x: x if x.name == "sst" else x.mean(GRID))
        later = state.assign_coords(time=state.time + MONTH)
        values = self.normal(later.time) + anomalies.assign_coords(time=later.time) * self.scales
        return xjax.tree.conform(values, like=later)  # which gives it the state's attrs

    def errors(self, params: hk.Params, state: xr.Dataset, target: xr.Dataset) -> xr.Dataset:
        """The mean squared error of each variable, as a share of its variance."""
        prediction = self.step(params, state).assign_coords(time=target.time)
        return ((prediction - target) ** 2).weighted(self.weights).mean() / self.scales**2


def pairs(record: xr.Dataset, starts: np.ndarray) -> tuple[xr.Dataset, xr.Dataset]:
    return record.isel(time=starts), record.isel(time=starts + 1)


def train(model: Model, params: hk.Params, steps: int) -> tuple[hk.Params, optax.OptState]:
    @xjax.jit(dynamic="time")  # each batch has other dates, and this compiles once
    def update(params: hk.Params, state: optax.OptState, *batch: xr.Dataset):
        gradient = xjax.grad(lambda p: model.errors(p, *batch).to_dataarray().sum())(params)
        changes, state = OPTIMISER.update(gradient, state, params)
        return optax.apply_updates(params, changes), state

    state, rng = OPTIMISER.init(params), np.random.default_rng(0)
    for _ in range(steps):
        starts = np.sort(rng.choice(model.training.sizes["time"] - 1, BATCH, replace=False))
        params, state = update(params, state, *pairs(model.training, starts))
    return params, state


def transferred(params: hk.Params, old: Model, new: Model) -> hk.Params:
    """The new input counts for nothing at first, so the model starts as good as it was."""
    first, last = params["first"], params["last"]
    return {
        "first": first | {"w": new.inputs.transfer(first["w"], old.inputs, axis=-2, fill=0)},
        "last": new.outputs.transfer(last, old.outputs, axis=-1, fill=new.fresh_params()["last"]),
    }


def run(steps: int, output: Path) -> None:
    record = open_record()
    training, held_out = record.isel(time=slice(-HELD_OUT)), record.tail(time=HELD_OUT)

    def report(title: str, model: Model, params: hk.Params) -> None:
        batch = pairs(held_out[list(model.training)], np.arange(HELD_OUT - 1))
        errors = xjax.jit(model.errors)(params, *batch)
        print(f"{title:20}", *(f"{name} {float(x):.5f}" for name, x in errors.items()))

    print("Held-out squared error, as a share of the variance of the anomalies:")
    old = Model(training[["sst"]])
    report("anomaly persistence", old, old.fresh_params())
    params, state = train(old, old.fresh_params(), steps)
    report("trained", old, params)
    layouts = {"inputs": old.inputs, "outputs": old.outputs}
    xjax.orbax.save(output / "trained", {"params": params, "optimiser": state, **layouts})

    # This reads no optimiser, and would refuse a checkpoint whose channels were others.
    like = {"params": old.fresh_params(), **layouts}
    params = xjax.orbax.restore(output / "trained", like, partial=True)["params"]
    new = Model(training)
    params = transferred(params, old, new)
    report("transferred", new, params)
    params, _ = train(new, params, steps // 2)
    report("fine-tuned", new, params)
    print(f"\n{new.inputs}\n")

    def forecast(state: xr.Dataset) -> xr.Dataset:
        months = [state := new.step(params, state) for _ in range(LEADS)]
        return xr.concat(months, "time")

    xjax.export(forecast, training.head(time=1), dynamic="time").save(output / "model.xjax")
    held_out.tail(time=1).to_netcdf(output / "request.nc")
    files = (output / name for name in ("model.xjax", "request.nc", "forecast.nc"))
    subprocess.run([sys.executable, Path(__file__).with_name("serve.py"), *files], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--steps", type=int, default=100, help="training steps (default: 100)")
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("fine_tune"),
        metavar="DIR",
        help="a new folder to write to (default: fine_tune)",
    )
    args = parser.parse_args()
    if (args.output / "trained").exists():
        parser.error(f"{args.output} has a model already; give another --output")
    run(args.steps, args.output)


if __name__ == "__main__":
    main()
