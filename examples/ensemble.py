"""Train an NNX ensemble forecast through a rollout, on CRPS. Run it again to resume.

    python examples/ensemble.py
    python examples/ensemble.py --data era5.zarr

The default data is yearly air temperature from the Met Office's E1 climate run, on a 360-day
calendar, from the iris-sample-data package. The last quarter of the record is held out.
"""

import argparse
import sys
from pathlib import Path

import grain
import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
import xarray as xr
from flax import nnx
from tqdm import tqdm

import xjax
from xjax.orbax import Save, restore

PAST, LEADS = 4, 3  # how many times the model sees, and how many it predicts
MEMBERS, BATCH, NOISES = 4, 4, 4
# A window's times, counted from the last one that the model sees.
OFFSETS = xr.DataArray(np.arange(1 - PAST, LEADS + 1), {"lead": np.arange(1 - PAST, LEADS + 1)})
PAST_LEADS, FUTURE = {"lead": slice(0)}, {"lead": slice(1, None)}
GRID = ("batch", "lat", "lon")
SCORES = {"CRPS": xjax.losses.crps, "spread": xjax.losses.spread}


def open_record(path: Path) -> xr.Dataset:
    """The variables along (valid_time, lat, lon), whatever the store calls those. None is read."""
    store = xr.open_dataset(path, engine="zarr" if path.is_dir() else "netcdf4", cache=False)
    times = [dim for dim, index in store.indexes.items() if hasattr(index, "month")]
    lat = xjax.weights.latitude(store).dims[0]
    names = [k for k, v in store.items() if {*times, lat} < set(v.dims) and v.dtype.kind in "fiu"]
    if len(times) != 1 or not names or store.sizes[times[0]] < 4 * OFFSETS.size:
        raise ValueError(f"it needs maps of numbers at {4 * OFFSETS.size} dates or more")
    lon = [dim for dim in store[names[0]].dims if dim not in (*times, lat)][-1]
    record = store[[k for k in names if lon in store[k].dims]].reset_coords(drop=True)
    return record.rename({times[0]: "valid_time", lat: "lat", lon: "lon"}).sortby("valid_time")


def windows(record: xr.Dataset, starts: grain.MapDataset) -> grain.IterDataset:
    """Batches along (batch, lead). Each is read when it is needed."""

    def read(batch: np.ndarray) -> xr.Dataset:
        cases = record.isel(valid_time=xr.DataArray(batch, dims="batch") + OFFSETS)
        return cases.load().astype("float32")

    return starts.batch(BATCH).map(read).to_iter_dataset(grain.ReadOptions(1, 2))


class Model(nnx.Module):
    """Predicts each column from its last few times, from the date, and from noise."""

    def __init__(self, sample: xr.Dataset, rngs: nnx.Rngs) -> None:
        change = sample.diff("valid_time").std("valid_time")
        self.scale = nnx.Variable(xjax.to_jax(change.where(change > 0, 1)))
        channels = xjax.pack(sample.isel(valid_time=0), keep=GRID[1:])[0].shape[-1]
        self.hidden = nnx.Linear(PAST * channels + 6 + NOISES, 16, rngs=rngs)
        self.output = nnx.Linear(16, channels, rngs=rngs)
        self.rngs = rngs

    def __call__(self, past: xr.Dataset, time: xr.DataArray) -> xr.Dataset:
        scale, level = self.scale.get_value(), past.mean("lead")
        year, day = 2 * np.pi * time.dt.dayofyear / 365, 2 * np.pi * time.dt.hour / 24
        clock = [np.sin(year), np.cos(year), np.sin(day), np.cos(day), (time.dt.year - 2000) / 100]
        inputs = ((past - level) / scale).assign(
            clock=xr.concat(clock, "term"),
            north=past.lat / 90,
            noise=(("batch", "draw"), self.rngs.noise.normal((time.size, NOISES))),
        )
        features, unpack = xjax.pack(inputs, keep=GRID)[0], xjax.pack(level, keep=GRID)[1]
        return level + unpack(self.output(nnx.gelu(self.hidden(features)))) * scale


def forecast(model: Model, cases: xr.Dataset) -> xr.Dataset:
    """An ensemble at the positive leads, from the others."""

    def step(carry: tuple[Model, xr.Dataset], time: xr.DataArray) -> tuple[tuple, xr.Dataset]:
        model, past = carry
        new = model(past, time)
        return (model, xr.concat([past.isel(lead=slice(1, None)), new], "lead")), new

    def member(model: Model, _: xr.DataArray) -> xr.Dataset:
        # Gaps, such as land, are NaN in the targets, which the loss skips. Inputs must be finite.
        past = cases.sel(PAST_LEADS).drop_vars(["lead", "valid_time"]).fillna(0)
        return xjax.nnx.scan(step, (model, past), cases.valid_time.sel(FUTURE), dim="lead")[1]

    return xjax.nnx.vmap(member, "member")(model, xr.DataArray(range(MEMBERS), dims="member"))


@xjax.nnx.jit(dynamic="valid_time")  # each batch has other dates, and this compiles once
def update(model: Model, optimiser: nnx.Optimizer, cases: xr.Dataset) -> jax.Array:
    def loss(model: Model) -> jax.Array:
        scale, truth = model.scale.get_value(), cases.sel(FUTURE)
        members, weights = forecast(model, cases), xjax.weights.latitude(cases)
        return xjax.losses.crps(members / scale, truth / scale, weights=weights).total.data

    value, gradient = nnx.value_and_grad(loss)(model)
    optimiser.update(model, gradient)
    return value


def train(model: Model, record: xr.Dataset, steps: int, folder: Path) -> None:
    """Fit the model, from the last checkpoint if there is one."""
    adam = optax.adam(optax.cosine_decay_schedule(1e-2, steps))
    trained = model, xjax.nnx.Optimizer(model, adam, wrt=nnx.Param)
    starts = grain.MapDataset.range(PAST - 1, record.valid_time.size - LEADS).shuffle(0).repeat()
    options = ocp.CheckpointManagerOptions(max_to_keep=2)
    with ocp.CheckpointManager(folder.resolve(), options=options) as manager:
        if done := manager.latest_step() or 0:
            nnx.update(trained, restore(folder / str(done) / "state", like=nnx.state(trained)))
        batches = iter(windows(record, starts[done * BATCH :]))
        for step in (bar := tqdm(range(done + 1, steps + 1), "training", steps, initial=done)):
            bar.set_postfix(crps=f"{update(*trained, next(batches)):.3f}", refresh=False)
            if step % 20 == 0 or step == steps:
                manager.save(step, args=ocp.args.Composite(state=Save(nnx.state(trained))))


@xjax.nnx.jit(dynamic="valid_time")
def verify(model: Model, cases: xr.Dataset) -> tuple[xr.Dataset, xr.DataArray]:
    """The forecast; and its scores, beside those of the last few times taken as an ensemble."""
    recent = cases.sel(PAST_LEADS).drop_vars(["lead", "valid_time"]).rename(lead="member")
    is_known, scale = recent.notnull().all("member"), model.scale.get_value()
    members, truth = forecast(model, cases), cases.sel(FUTURE).where(is_known)
    is_north = cases.lat > np.median(cases.lat)
    regions = xr.Dataset({"south": ~is_north, "north": is_north}).to_dataarray("region")
    how = {"weights": [xjax.weights.latitude(cases), regions], "keep": ("batch", "lead", "region")}
    scores = xr.Dataset()
    for name, each in {"model": members, "recent times": recent.fillna(0)}.items():
        both = [score(each / scale, truth / scale, **how).total for score in SCORES.values()]
        scores[name] = xr.concat(both, xr.DataArray(list(SCORES), dims="score"))
    return members.where(is_known), scores.to_dataarray("forecast")


def run(record: xr.Dataset, steps: int, output: Path) -> None:
    size = record.sizes["valid_time"]
    split = size - size // 4
    model = Model(record.isel(valid_time=slice(min(split, 32))).load(), nnx.Rngs(params=0, noise=1))
    train(model, record.isel(valid_time=slice(split)), steps, output / "checkpoints")

    mean, held_out = 0, grain.MapDataset.range(split - 1, size - LEADS)
    for i, cases in enumerate(windows(record, held_out)):
        members, scores = verify(model, cases)
        members.valid_time.encoding["dtype"] = "float64"  # so that later dates fit the same units
        how = {"append_dim": "batch"} if i else {"mode": "w"}
        members.to_zarr(output / "forecast.zarr", zarr_format=2, **how)
        mean += scores.sum("batch") / len(held_out)
    print(mean.to_series().unstack(["score", "lead"]).round(3))
    panels = mean.rename("in typical changes").plot.line(
        x="lead",
        hue="forecast",
        row="score",
        col="region",
        marker="o",
        xticks=mean.lead,
        size=2.4,
        aspect=1.7,
    )
    panels.set_xlabels("time steps ahead")
    panels.fig.savefig(output / "ensemble.png", dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="a NetCDF file or a Zarr store (default: E1)")
    parser.add_argument("--steps", type=int, default=400, help="training steps (default: 400)")
    parser.add_argument("--output", type=Path, default=Path("ensemble"), help="where to write")
    args = parser.parse_args()
    if args.steps < 1:
        parser.error("--steps must be at least 1")
    if args.data is None:
        import iris_sample_data

        args.data = Path(iris_sample_data.path) / "E1_north_america.nc"
    try:
        record = open_record(args.data)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {args.data}: {error}")
    run(record, args.steps, args.output)
