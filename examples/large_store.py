"""Score forecasts over a Zarr store, and fit a bias correction by its gradient, block by block.

    python examples/large_store.py
    python examples/large_store.py --data era5.zarr --variable t2m --scheduler tcp://127.0.0.1:8786

The forecasts are persistence. The default data is the Met Office's OSTIA analysis of sea-surface
temperature, from the iris-sample-data package. The last third of the record is held out.
"""

import argparse
import contextlib
import sys
from pathlib import Path

import numpy as np
import xarray as xr
from distributed import Client
from matplotlib.figure import Figure
from tqdm import trange

import xjax
from xjax.dask import map_blocks, sum_blocks

LEADS = xr.DataArray([1, 2, 3], {"lead": [1, 2, 3]})


def default_store(path: Path) -> Path:
    """Write the sample record as Zarr, with a chunk for each half year."""
    import iris_sample_data

    with xr.open_dataset(Path(iris_sample_data.path) / "ostia_monthly.nc") as source:
        record = source[["surface_temperature"]].reset_coords(drop=True).drop_encoding()
        record.chunk(time=6).to_zarr(path, mode="w", zarr_format=2)
    return path


def open_record(path: Path, name: str | None) -> xr.DataArray:
    """The lazy variable, or the largest one, with its dim of dates called time."""
    store = xr.open_zarr(path.resolve())
    record = store[name or max(store, key=lambda each: store[each].size)].reset_coords(drop=True)
    times = [dim for dim, index in record.indexes.items() if hasattr(index, "month")]
    if len(times) != 1 or record.sizes[times[0]] < 6 * LEADS.size:
        raise ValueError(f"{record.name!r} needs one dim of {6 * LEADS.size} dates or more")
    xjax.weights.latitude(record)  # which says so if there is no latitude
    return record.rename({times[0]: "time"}).sortby("time")


def persistence_errors(record: xr.DataArray) -> xr.DataArray:
    """The error at each time of the forecast that says nothing changes."""
    return xr.concat([record.shift(time=n) - record for n in LEADS.values], LEADS)


def seasons(time: xr.DataArray) -> xr.DataArray:
    """A constant, and the first harmonic of the year. Each has a mean square of 1."""
    angle = 2 * np.pi * time.dt.dayofyear / 365.25
    return xr.concat([xr.ones_like(angle), 2**0.5 * np.sin(angle), 2**0.5 * np.cos(angle)], "term")


def squares(bias: xr.DataArray, errors: xr.DataArray) -> xr.DataArray:
    return (errors - (bias * seasons(errors.time)).sum("term")) ** 2


@xjax.jit  # so that it is compiled once for all the passes
@xjax.value_and_grad
def misfit(bias: xr.DataArray, errors: xr.DataArray) -> xr.DataArray:
    return squares(bias, errors).sum()


def rmse(bias: xr.DataArray, errors: xr.DataArray) -> xr.DataArray:
    """By lead. A mean is not a sum over blocks, but its numerator and its denominator are."""

    def sums(bias: xr.DataArray, errors: xr.DataArray, area: xr.DataArray) -> tuple:
        weighted = squares(bias, errors).weighted(area)
        others = [dim for dim in errors.dims if dim != "lead"]
        return weighted.sum(others), weighted.sum_of_weights(others).fillna(0)

    # The weights are made outside: they have a mean of 1 over the globe, and not over each block.
    total, weight = sum_blocks(sums, bias, errors, xjax.weights.latitude(errors))
    return np.sqrt(total / weight)


def run(record: xr.DataArray, passes: int, output: Path) -> None:
    errors = map_blocks(persistence_errors, record)
    split = record.time.size * 2 // 3
    training, held_out = errors.isel(time=slice(split)), errors.isel(time=slice(split, None))
    layout = {"term": 3} | {dim: size for dim, size in errors.sizes.items() if dim != "time"}
    coords = errors.drop_vars("time").coords
    none = bias = xr.DataArray(np.zeros([*layout.values()]), coords, layout)
    for _ in (bar := trange(passes, desc="passes over the store")):
        value, gradient = sum_blocks(misfit, bias, training)
        bias = bias - gradient / (3 * split)  # the curvature is about twice the number of times
        bar.set_postfix(misfit=f"{float(value):.4g}")

    scores = xr.Dataset({"persistence": rmse(none, held_out), "corrected": rmse(bias, held_out)})
    print(scores.to_dataframe().T.round(3))
    figure = Figure((9, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=[1, 2])
    by_lead = scores.to_dataarray("forecast", f"Held-out RMSE ({record.attrs.get('units', '')})")
    by_lead.plot.line(x="lead", marker="o", xticks=LEADS, ax=left)
    amplitude = np.hypot(bias[1, 0], bias[2, 0]) * 2**0.5
    amplitude = amplitude.isel(dict.fromkeys(amplitude.dims[:-2], 0))
    amplitude.where(amplitude > 0).rename("amplitude").plot(ax=right, robust=True)
    right.set_title("Seasonal bias at lead 1")
    figure.savefig(output / "large_store.png", dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="a Zarr store (default: OSTIA)")
    parser.add_argument("--variable", help="its variable (default: the largest)")
    parser.add_argument("--scheduler", help="the address of a dask cluster that can read the store")
    parser.add_argument("--passes", type=int, default=8, help="gradient steps (default: 8)")
    parser.add_argument("--output", type=Path, default=Path("large_store"), help="where to write")
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    path = args.data or default_store(args.output / "ostia.zarr")
    try:
        record = open_record(path, args.variable)
    except (KeyError, OSError, ValueError) as error:
        sys.exit(f"error: {path}: {error}")
    with Client(args.scheduler) if args.scheduler else contextlib.nullcontext():
        run(record, args.passes, args.output)
