"""Train an NNX ensemble forecast through a rollout, on CRPS. Run it again to resume.

    python examples/ensemble.py
    python examples/ensemble.py --data era5.zarr

The default data is monthly sea-surface temperature from the Met Office's OSTIA analysis, in the
iris-sample-data package. The last quarter of the record is held out. To choose settings without
seeing it, pass --validate: that drops it, and scores the last quarter of the rest.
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
SCORED_MEMBERS = 16  # more than training needs, so that the scores are less noisy
LEARNING_RATE, WEIGHT_DECAY = 1e-2, 0.1
MOST_SAMPLED = 96  # how many times of the training period its statistics are taken from
# A window's times, counted from the last one that the model sees.
OFFSETS = xr.DataArray(np.arange(1 - PAST, LEADS + 1), {"lead": np.arange(1 - PAST, LEADS + 1)})
PAST_LEADS, FUTURE = {"lead": slice(0)}, {"lead": slice(1, None)}
GRID, TIME = ("batch", "lat", "lon"), "valid_time"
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


def read(record: xr.Dataset, starts: np.ndarray) -> xr.Dataset:
    """The window round each start, along (batch, lead)."""
    cases = record.isel(valid_time=xr.DataArray(starts, dims="batch") + OFFSETS)
    return cases.load().astype("float32")


def windows(record: xr.Dataset, starts: grain.MapDataset) -> grain.IterDataset:
    """Batches of windows. Each is read when it is needed."""
    batches = starts.batch(BATCH).map(lambda batch: read(record, batch))
    return batches.to_iter_dataset(grain.ReadOptions(1, 2))


def evenly(positions: np.ndarray, most: int) -> np.ndarray:
    return positions[np.linspace(0, len(positions) - 1, min(len(positions), most)).astype(int)]


def climate_of(training: xr.Dataset) -> xr.Dataset:
    """Some states of each calendar month, along (month, member). A month with none gets any."""
    months, chosen = training.valid_time.dt.month.values, []
    for month in range(1, 13):
        own = np.flatnonzero((months == month) | (month not in months))
        states = training.isel(valid_time=evenly(own, MOST_SAMPLED // 12)).load().astype("float32")
        chosen.append(states.assign_coords({TIME: range(states.sizes[TIME])}))
    by_month = xr.concat(chosen, xr.DataArray(range(1, 13), dims="month"), join="outer")
    return by_month.rename({TIME: "member"})


def in_month(normals: xr.Dataset, time: xr.DataArray) -> xr.Dataset:
    return normals.sel(month=time.dt.month).drop_vars("month")


class Model(nnx.Module):
    """Predicts each cell's anomaly from its last few, its surroundings, the date and noise."""

    def __init__(self, climate: xr.Dataset, rngs: nnx.Rngs) -> None:
        scale = np.sqrt(climate.var("member").mean(["month", "lat", "lon"]))
        self.scale = nnx.Variable(xjax.to_jax(scale.where(scale > 0, 1)))
        self.normals = nnx.Variable(xjax.to_jax(climate.mean("member").fillna(0)))
        channels = xjax.pack(climate.isel(month=0, member=0), keep=GRID[1:])[0].shape[-1]
        self.hidden = nnx.Linear(2 * PAST * channels + 5 + NOISES, 16, rngs=rngs)
        self.output = nnx.Linear(16, channels, rngs=rngs)
        self.rngs = rngs

    def normal(self, time: xr.DataArray) -> xr.Dataset:
        return in_month(self.normals.get_value(), time)

    def __call__(self, past: xr.Dataset, time: xr.DataArray) -> xr.Dataset:
        year, day = 2 * np.pi * time.dt.dayofyear / 365, 2 * np.pi * time.dt.hour / 24
        around = past.rolling(lon=past.lon.size // 12 + 1, center=True, min_periods=1).mean()
        inputs = xr.concat([past, around], "reach").assign(
            clock=xr.concat([np.sin(year), np.cos(year), np.sin(day), np.cos(day)], "term"),
            north=past.lat / 90,
            noise=(("batch", "draw"), self.rngs.noise.normal((time.size, NOISES))),
        )
        latest = past.isel(lead=-1)
        features, unpack = xjax.pack(inputs, keep=GRID)[0], xjax.pack(latest, keep=GRID)[1]
        return latest + unpack(self.output(nnx.gelu(self.hidden(features))))


def forecast(model: Model, cases: xr.Dataset, size: int = MEMBERS) -> xr.Dataset:
    """An ensemble at the positive leads, from the others."""
    scale, normal = model.scale.get_value(), model.normal(cases.valid_time)
    # Gaps, such as land, are NaN in the targets, which the loss skips. Inputs must be finite.
    start = ((cases - normal) / scale).sel(PAST_LEADS).drop_vars(["lead", TIME]).fillna(0)

    def step(carry: tuple[Model, xr.Dataset], time: xr.DataArray) -> tuple[tuple, xr.Dataset]:
        model, past = carry
        new = model(past, time)
        return (model, xr.concat([past.isel(lead=slice(1, None)), new], "lead")), new

    def member(model: Model, _: xr.DataArray) -> xr.Dataset:
        return xjax.nnx.scan(step, (model, start), cases.valid_time.sel(FUTURE), dim="lead")[1]

    members = xr.DataArray(range(size), dims="member")
    return xjax.nnx.vmap(member, "member")(model, members) * scale + normal.sel(FUTURE)


@xjax.nnx.jit(dynamic="valid_time")  # each batch has other dates, and this compiles once
def update(
    model: Model, optimiser: nnx.Optimizer, cases: xr.Dataset, stretch: xr.DataArray
) -> jax.Array:
    def loss(model: Model) -> jax.Array:
        scale, normal = model.scale.get_value(), model.normal(cases.valid_time)
        # Each of these states has pulled its own normal towards it, as no later one can.
        unseen = normal + (cases - normal) * in_month(stretch, cases.valid_time)
        members, truth, weights = (
            forecast(model, unseen),
            unseen.sel(FUTURE),
            xjax.weights.latitude(cases),
        )
        return xjax.losses.crps(members / scale, truth / scale, weights=weights).total.data

    value, gradient = nnx.value_and_grad(loss)(model)
    optimiser.update(model, gradient)
    return value


def train(model: Model, record: xr.Dataset, steps: int, folder: Path, seed: int) -> None:
    """Fit the model, from the last checkpoint if there is one."""
    adam = optax.adamw(optax.cosine_decay_schedule(LEARNING_RATE, steps), weight_decay=WEIGHT_DECAY)
    trained = model, xjax.nnx.Optimizer(model, adam, wrt=nnx.Param)
    starts = grain.MapDataset.range(PAST - 1, record.valid_time.size - LEADS).shuffle(seed).repeat()
    counts = record.valid_time.groupby("valid_time.month").count().reindex(month=range(1, 13))
    stretch = (counts / (counts - 1)).where(counts > 1, 1)
    options = ocp.CheckpointManagerOptions(max_to_keep=2)
    with ocp.CheckpointManager(folder.resolve(), options=options) as manager:
        if done := manager.latest_step() or 0:
            nnx.update(trained, restore(folder / str(done) / "state", like=nnx.state(trained)))
        batches = iter(windows(record, starts[done * BATCH :]))
        for step in (bar := tqdm(range(done + 1, steps + 1), "training", steps, initial=done)):
            bar.set_postfix(crps=f"{update(*trained, next(batches), stretch):.3f}", refresh=False)
            if step % 20 == 0 or step == steps:
                manager.save(step, args=ocp.args.Composite(state=Save(nnx.state(trained))))


def persistence(model: Model, cases: xr.Dataset) -> dict[str, xr.Dataset]:
    """The last state as a forecast; and its anomaly, on top of each lead's own month."""
    normal = model.normal(cases.valid_time).drop_vars(TIME)
    last = cases.drop_vars(TIME).sel(lead=0, drop=True)
    moved = last - normal.sel(lead=0, drop=True) + normal.sel(FUTURE)
    return {"persistence": last, "anomaly persistence": moved}


@xjax.nnx.jit(dynamic="valid_time")
def verify(
    model: Model, cases: xr.Dataset, climate: xr.Dataset, misses: dict[str, xr.Dataset]
) -> tuple[xr.Dataset, xr.DataArray]:
    """The forecast; and its scores, beside those of three baselines."""
    is_known, scale = cases.sel(PAST_LEADS).notnull().all("lead"), model.scale.get_value()
    truth = cases.sel(FUTURE).where(is_known)
    rivals = {"model": forecast(model, cases, SCORED_MEMBERS)}
    rivals["climatology"] = in_month(climate, truth.valid_time)
    for name, guess in persistence(model, cases).items():
        noise = xjax.random.normal(model.rngs.noise(), guess, sizes={"member": SCORED_MEMBERS})
        rivals[name] = guess + misses[name] * noise
    is_north = cases.lat > np.median(cases.lat)
    regions = xr.Dataset({"all": is_north | True, "south": ~is_north, "north": is_north})
    weights = [xjax.weights.latitude(cases), regions.to_dataarray("region")]
    how = {"weights": weights, "keep": ("batch", "lead", "region"), "skip_missing_members": True}
    scores = xr.Dataset()
    for name, each in rivals.items():
        both = [score(each / scale, truth / scale, **how).total for score in SCORES.values()]
        scores[name] = xr.concat(both, xr.DataArray(list(SCORES), dims="score"))
    return rivals["model"].where(is_known), scores.to_dataarray("forecast")


@np.errstate(invalid="ignore")  # land has no mean
def run(record: xr.Dataset, steps: int, output: Path, seed: int = 0) -> None:
    size = record.sizes[TIME]
    split = size - size // 4
    training = record.isel(valid_time=slice(split))
    model = Model(climate := climate_of(training), nnx.Rngs(params=2 * seed, noise=2 * seed + 1))
    train(model, training, steps, output / "checkpoints", seed)

    # The noise on persistence is as large as its errors were in training, at each cell and lead.
    past = read(training, evenly(np.arange(PAST - 1, split - LEADS), MOST_SAMPLED // 3))
    errors = {name: guess - past.sel(FUTURE) for name, guess in persistence(model, past).items()}
    misses = {name: np.sqrt((error**2).mean("batch")) for name, error in errors.items()}

    mean, held_out = 0, grain.MapDataset.range(split - 1, size - LEADS)
    for i, cases in enumerate(windows(record, held_out)):
        members, scores = verify(model, cases, climate, misses)
        members.valid_time.encoding["dtype"] = "float64"  # so that later dates fit the same units
        how = {"append_dim": "batch"} if i else {"mode": "w"}
        members.to_zarr(output / "forecast.zarr", zarr_format=2, **how)
        mean += scores.sum("batch") / len(held_out)
    print(f"Scores from {len(held_out)} starts, in standard deviations of the anomalies:")
    print(mean.sel(region="all", drop=True).to_series().unstack(["score", "lead"]).round(3))
    panels = (
        mean.drop_sel(region="all")
        .rename("standard deviations")
        .plot.line(
            x="lead",
            hue="forecast",
            row="score",
            col="region",
            marker="o",
            xticks=mean.lead,
            size=2.4,
            aspect=1.7,
        )
    )
    panels.set_xlabels("time steps ahead")
    panels.fig.subplots_adjust(right=0.76)  # room for the legend
    panels.fig.savefig(output / "ensemble.png", dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="a NetCDF file or a Zarr store (default: OSTIA)")
    parser.add_argument("--steps", type=int, default=200, help="training steps (default: 200)")
    parser.add_argument("--output", type=Path, default=Path("ensemble"), help="where to write")
    parser.add_argument("--seed", type=int, default=0, help="for the weights, noise and batches")
    parser.add_argument("--validate", action="store_true", help="leave the last quarter unseen")
    args = parser.parse_args()
    if args.steps < 1:
        parser.error("--steps must be at least 1")
    if args.data is None:
        import iris_sample_data

        args.data = Path(iris_sample_data.path) / "ostia_monthly.nc"
    try:
        record = open_record(args.data)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {args.data}: {error}")
    size = record.sizes[TIME]
    kept = record.isel(valid_time=slice(size - size // 4 if args.validate else size))
    run(kept, args.steps, args.output / ("validation" if args.validate else ""), args.seed)
