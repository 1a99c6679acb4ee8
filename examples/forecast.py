"""Train a small Haiku model to forecast a gridded field, by default sea-surface temperature.

    python examples/forecast.py
    python examples/forecast.py --data my.nc --variable t2m

The default data is the Met Office's OSTIA analysis, from the iris-sample-data package. The last
quarter of the record is held out, and the forecast is scored on it.
"""

import argparse
import sys
from pathlib import Path

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import xarray as xr
from matplotlib.figure import Figure
from tqdm import trange

import xjax

PAST = [0, -1]  # the leads that the model sees
FUTURE = [1, 2, 3]  # those that it predicts, each from its own last prediction
LEAD = xr.DataArray(PAST + FUTURE, {"lead": PAST + FUTURE})
BATCH = 4
FEWEST_TIMES = 16


class InputError(Exception):
    """The file or the variable cannot be used."""


def open_field(path: Path, name: str) -> xr.DataArray:
    """The variable with dims (time, latitude, the other), whatever the file calls them."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    try:
        dataset = xr.open_dataset(path)
    except (OSError, ValueError):
        raise InputError(f"{path} is not a NetCDF file that xarray can read") from None
    with dataset:
        if name not in dataset.data_vars:
            raise InputError(
                f"{path} has no variable {name!r}; it has {', '.join(map(str, dataset))}"
            )
        field = dataset[name].squeeze(drop=True).load()
    times = [dim for dim in field.dims if hasattr(field.indexes.get(dim), "month")]
    if field.ndim != 3 or len(times) != 1 or field.dtype.kind not in "fiu":
        raise InputError(
            f"{name!r} must be numbers along dates and two more dims, not {field.dims}"
        )
    if field.sizes[times[0]] < FEWEST_TIMES:
        raise InputError(f"{name!r} has {field.sizes[times[0]]} times; it needs {FEWEST_TIMES}")
    field = field.rename({times[0]: "time"}).sortby("time").astype("float32")
    if not np.isfinite(field.std()) or field.std() == 0:
        raise InputError(f"{name!r} has no values that vary")
    try:
        latitude = xjax.weights.latitude(field).dims
    except ValueError as error:
        raise InputError(f"{name!r} needs a latitude dim: {str(error).split('. ')[0]}") from None
    return field.reset_coords(drop=True).transpose("time", *latitude, ...)


def monthly_climatology(training: xr.DataArray) -> xr.DataArray:
    """The mean for each calendar month."""
    by_month = training.groupby("time.month").mean().reindex(month=range(1, 13))
    return by_month.fillna(training.mean("time"))


def cases(field: xr.DataArray, starts: np.ndarray) -> xr.DataArray:
    """The times round each start, along (time, lead). The start's date labels `time`."""
    start = xr.DataArray(starts, {"time": field.time.values[starts]})
    return field.rename(time="valid_time").isel(valid_time=start + LEAD)


def normal_at(case: xr.DataArray, normals: xr.DataArray) -> xr.DataArray:
    """The climatology at each valid time."""
    return normals.sel(month=case.valid_time.dt.month).drop_vars("month")


@hk.without_apply_rng
@hk.transform
def model(case: xr.DataArray, normals: xr.DataArray, scale: float) -> xr.DataArray:
    """Roll the anomaly forward, one residual step for each future lead."""
    grid, normal = case.dims[-2:], normal_at(case, normals)
    past = (case - normal).sel(lead=PAST).drop_vars(["lead", "valid_time"]).rename(lead="lag")
    network = hk.Sequential(
        [
            hk.Conv2D(16, 3),
            jax.nn.gelu,
            hk.Conv2D(1, (1, 5), rate=(1, 4), w_init=jnp.zeros, with_bias=False),
        ]
    )

    def step(anomalies: xr.DataArray, normal: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
        inputs = xr.Dataset({"anomaly": anomalies, "zonal_mean": anomalies.mean(grid[1])})
        features, _ = xjax.pack(inputs.astype(jnp.bfloat16), keep=("time", *grid))
        latest = anomalies.isel(lag=0)
        latest = latest + latest.copy(data=network(features)[..., 0])
        anomalies = xr.concat([latest, anomalies.isel(lag=slice(-1))], "lag")
        return anomalies, normal + latest * scale

    # Land is NaN in the targets, which the loss skips. The inputs must be finite.
    start, future = (past / scale).fillna(0), normal.sel(lead=FUTURE).fillna(0)
    return xjax.haiku.scan(step, start, future, dim="lead")[1]


def predict(
    params: hk.Params, case: xr.DataArray, normals: xr.DataArray, scale: float
) -> xr.DataArray:
    """The network computes in bfloat16, from parameters that are kept in float32."""
    return model.apply(xjax.to_jax(params, dtype=jnp.bfloat16), case, normals, scale)


def train(field: xr.DataArray, normals: xr.DataArray, scale: float, steps: int) -> hk.Params:
    """Fit the model through its whole rollout."""
    weights, starts = xjax.weights.latitude(field), np.arange(-min(PAST), len(field) - max(FUTURE))
    optimiser = optax.adamw(optax.cosine_decay_schedule(3e-3, steps), weight_decay=0.1)

    def loss(params: hk.Params, case: xr.DataArray) -> xr.DataArray:
        prediction, truth = predict(params, case, normals, scale), case.sel(lead=FUTURE)
        return xjax.losses.mse(prediction, truth, weights=weights).total / scale**2

    @xjax.jit(dynamic="time")  # each batch has other dates, and this compiles once
    def update(params: hk.Params, state: optax.OptState, case: xr.DataArray):
        value, gradient = xjax.value_and_grad(loss)(params, case)
        changes, state = optimiser.update(gradient, state, params)
        return optax.apply_updates(params, changes), state, value

    params = xjax.jit(model.init)(jax.random.key(0), cases(field, starts[:1]), normals, scale)
    params = xjax.to_jax(params, dtype=jnp.float32)
    state, rng = optimiser.init(params), np.random.default_rng(0)
    for _ in (progress := trange(steps, desc="training")):
        batch = cases(field, rng.choice(starts, BATCH, replace=False))
        params, state, value = update(params, state, batch)
        progress.set_postfix(loss=f"{float(value):.3f}", refresh=False)
    return params


def draw(maps: dict[str, xr.DataArray], errors: xr.DataArray, units: str, path: Path) -> None:
    """The last forecast's anomaly beside the observed one, and the errors by lead."""
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    axes = figure.subplot_mosaic(
        [["observed", "errors"], ["forecast", "errors"]], width_ratios=[5, 2]
    )
    last = {"time": -1, "lead": 0}
    limit = np.nanquantile(abs(maps["observed"][last]), 0.99)
    for name, anomaly in maps.items():
        label = {"label": f"anomaly ({units})"}
        anomaly[last].plot(ax=axes[name], vmin=-limit, vmax=limit, cmap="RdBu_r", cbar_kwargs=label)
        axes[name].set(title=f"{name.capitalize()}, {str(anomaly.valid_time[last].values)[:10]}")
        axes[name].set(xlabel="", ylabel="latitude", facecolor="0.75")
    errors.plot.line(ax=axes["errors"], x="lead", marker="o")
    axes["errors"].set(
        title="Held-out RMSE", xlabel="time steps ahead", ylabel=units, xticks=errors.lead, ylim=0
    )
    figure.savefig(path, dpi=100)


def run(field: xr.DataArray, steps: int, output: Path) -> None:
    """Train on the first three quarters of `field`, and forecast the rest."""
    size = field.sizes["time"]
    split = size - size // 4
    training, normals = field[:split], monthly_climatology(field[:split])
    scale = float((training.groupby("time.month") - normals).std()) or float(field.std())
    params = train(training, normals, scale, steps)

    starts = np.arange(split - 1, size - max(FUTURE))
    case = cases(field, starts)
    truth, last = case.sel(lead=FUTURE), case.sel(lead=0, drop=True)
    normal = normal_at(truth, normals)
    forecast = xjax.jit(predict)(params, case, normals, scale).where(normal.notnull())
    # Where the last state has a gap, persistence falls back on the climatology.
    anomaly = (last - normal_at(last, normals)).drop_vars("valid_time").fillna(0)
    rivals = {
        "model": forecast,
        "persistence": last.drop_vars("valid_time").fillna(normal),
        "anomaly persistence": anomaly + normal,
        "climatology": normal,
    }
    scored, weights = truth.where(normal.notnull()), xjax.weights.latitude(field)
    by_lead = [
        xjax.losses.rmse(x, scored, weights=weights, keep="lead").total for x in rivals.values()
    ]
    errors = xr.concat(by_lead, "method").assign_coords(method=list(rivals))
    print(f"Held-out RMSE ({field.attrs.get('units', 'no units')}), from {len(starts)} starts:")
    print(errors.to_pandas().rename_axis(index=None).round(3))

    forecast.name = field.name
    forecast.attrs = {
        k: v for k, v in field.attrs.items() if k in ("units", "standard_name", "long_name")
    }
    forecast.time.attrs = {"long_name": "start of the forecast"}
    forecast.lead.attrs = {"long_name": "time steps ahead"}
    forecast.transpose("time", "lead", ...).to_netcdf(output / "forecast.nc")
    maps = {"observed": truth - normal, "forecast": forecast - normal}
    draw(maps, errors, field.attrs.get("units", ""), output / "forecast.png")
    print(f"Wrote {output / 'forecast.nc'} and {output / 'forecast.png'}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", type=Path, metavar="FILE", help="a NetCDF file (default: OSTIA)")
    parser.add_argument(
        "--variable",
        default="surface_temperature",
        metavar="NAME",
        help="a field along time, latitude and one more dim",
    )
    parser.add_argument("--steps", type=int, default=200, help="training steps (default: 200)")
    parser.add_argument(
        "--output", type=Path, default=Path(), metavar="DIR", help="where to write (default: here)"
    )
    args = parser.parse_args()
    if args.steps < 1:
        parser.error("--steps must be at least 1")
    if args.data is None:
        import iris_sample_data

        args.data = Path(iris_sample_data.path) / "ostia_monthly.nc"
    try:
        field = open_field(args.data, args.variable)
        args.output.mkdir(parents=True, exist_ok=True)
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
    run(field, args.steps, args.output)


if __name__ == "__main__":
    main()
