import contextlib
import itertools
import json
import os
import re
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import grain
import iris_sample_data
import jax
import numpy as np
import pytest
import xarray as xr
from distributed import LocalCluster

import xjax
from examples import ensemble, validated_request
from tests.manual import ROOT


def launching(name, *args):
    # The short runs keep the tests' flags, with which they compile sooner.
    is_short = name in ("ensemble", "assimilation", "large_store", "fine_tune") or "--data" in args
    environment = {k: v for k, v in os.environ.items() if k != "XLA_FLAGS" or is_short}
    environment |= {"JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, ROOT / "examples" / f"{name}.py", *map(str, args)]
    return {"args": command, "env": environment}


def run(name, *args):
    return subprocess.run(**launching(name, *args), capture_output=True, text=True)


def errors_of(method, printed):
    return np.array(re.search(rf"(?m)^{method} +(.*)$", printed)[1].split(), float)


def test_the_forecast_beats_persistence_on_months_it_never_saw(tmp_path):
    done = run("forecast", "--steps", 40, "--output", tmp_path)
    assert done.returncode == 0, done.stderr
    assert (errors_of("model", done.stdout) < errors_of("anomaly persistence", done.stdout)).all()
    assert (errors_of("model", done.stdout) < errors_of("persistence", done.stdout)).all()
    forecast = xr.load_dataarray(tmp_path / "forecast.nc")
    assert forecast.dims == ("time", "lead", "latitude", "longitude") and forecast.units == "K"
    assert 0.2 < float(forecast.isnull().mean()) < 0.3 and 295 < float(forecast.mean()) < 305
    assert (tmp_path / "forecast.png").read_bytes().startswith(b"\x89PNG")


@pytest.fixture
def own_file(tmp_path):
    """Packed, on a 360-day calendar, with latitude descending and other dim names."""
    time = xr.date_range("2000", periods=30, freq="10D", calendar="360_day", use_cftime=True)
    values = np.random.default_rng(0).normal(size=(8, 1, 30, 5))
    coords = {"t": time, "Y": ("Y", np.linspace(60, -60, 5), {"units": "degrees_north"})}
    dataset = xr.Dataset({"tas": (("X", "z", "t", "Y"), values), "mask": ("Y", np.ones(5))}, coords)
    packing = {"dtype": "int16", "scale_factor": 0.001, "_FillValue": -32767}
    dataset.to_netcdf(tmp_path / "own.nc", encoding={"tas": packing})
    return tmp_path / "own.nc"


@pytest.mark.thorough
def test_the_forecast_runs_on_another_file(own_file):
    done = run(
        "forecast",
        "--data",
        own_file,
        "--variable",
        "tas",
        "--steps",
        2,
        "--output",
        own_file.parent,
    )
    assert done.returncode == 0, done.stderr
    assert xr.load_dataarray(own_file.parent / "forecast.nc").dims == ("time", "lead", "Y", "X")


@pytest.mark.parametrize(
    ("file", "variable", "words"),
    [
        ("absent.nc", "tas", "does not exist"),
        (__file__, "tas", "not a NetCDF file"),
        ("own.nc", "tos", "it has tas, mask"),
        ("own.nc", "mask", "two more dims"),
    ],
    ids=["absent", "not_netcdf", "no_such_name", "not_a_field"],
)
@pytest.mark.sampled
def test_a_wrong_file_or_name_gets_one_line(own_file, file, variable, words):
    done = run("forecast", "--data", own_file.parent / file, "--variable", variable)
    assert done.returncode == 1 and words in done.stderr and len(done.stderr.splitlines()) == 1


@pytest.fixture
def store(tmp_path):
    """Two variables, one with levels and a gap, six-hourly, with latitude descending."""
    rng, time = np.random.default_rng(0), xr.date_range("2000", periods=40, freq="6h")
    wind = rng.normal(size=(40, 2, 4, 3))
    wind[:, :, 0, 0] = np.nan
    variables = {
        "wind": (("t", "level", "Y", "X"), wind),
        "sst": (("t", "Y", "X"), rng.integers(0, 30, (40, 4, 3))),
        "land": (("Y", "X"), np.ones((4, 3))),
    }
    coords = {"t": time, "Y": ("Y", [60, 20, -20, -60], {"units": "degrees_north"})}
    xr.Dataset(variables, coords).to_zarr(tmp_path / "store", zarr_format=2)
    return tmp_path / "store"


def saved_state(output, step):
    state = xjax.orbax.restore(output / "checkpoints" / str(step) / "state")
    return [jax.random.key_data(x) if "key" in str(x.dtype) else x for x in jax.tree.leaves(state)]


@pytest.mark.thorough
def test_the_ensemble_compiles_once_and_ends_the_same_if_it_is_killed(store, caplog):
    whole, resumed = store.parent / "whole", store.parent / "resumed"
    options = "ensemble", "--data", store, "--steps", 100, "--output", resumed
    with subprocess.Popen(**launching(*options), stderr=subprocess.DEVNULL) as first:
        while not (resumed / "checkpoints" / "20").exists() and first.poll() is None:
            time.sleep(0.01)
        first.kill()
    assert not (resumed / "checkpoints" / "100").exists()
    done = run(*options)
    assert done.returncode == 0 and "| 1/100" not in done.stderr, done.stderr

    record = ensemble.open_record(store)
    with jax.log_compiles():
        ensemble.run(record, 100, whole)
    assert caplog.text.count("Finished XLA compilation of jit(update)") == 1
    for got, want in zip(saved_state(resumed, 100), saved_state(whole, 100), strict=True):
        np.testing.assert_array_equal(got, want)

    forecast = xr.open_zarr(resumed / "forecast.zarr").load()
    starts = xr.DataArray(record.valid_time.values[29:37], dims="batch")
    want = starts + forecast.lead * np.timedelta64(6, "h")
    assert (forecast.valid_time == want).all() and set(forecast) == {"wind", "sst"}
    assert (forecast.wind.isnull() == record.wind[0].isnull().drop_vars("valid_time")).all()
    assert (forecast.sst.std("member") > 0).all()
    assert (resumed / "ensemble.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.long
@pytest.mark.parametrize("seed", range(3))
def test_the_ensemble_beats_climatology_and_persistence_on_months_it_never_saw(tmp_path, seed):
    done = run("ensemble", "--seed", seed, "--output", tmp_path)
    assert done.returncode == 0, done.stderr
    for baseline in "climatology", "persistence":
        assert (errors_of("model", done.stdout) < errors_of(baseline, done.stdout))[:3].all()


def test_the_ensemble_reads_only_the_times_of_a_batch(tmp_path):
    time = xr.date_range("1900", periods=8000, calendar="360_day", use_cftime=True)
    field = xr.DataArray(
        np.ones((8000, 50, 50), "f4"), {"t": time, "lat": np.arange(50)}, ("t", "lat", "x")
    )
    field.to_dataset(name="v").to_netcdf(tmp_path / "long.nc")
    tracemalloc.start()
    try:
        record = ensemble.open_record(tmp_path / "long.nc")
        batches = ensemble.windows(record, grain.MapDataset.range(3, 7997).shuffle(seed=0))
        sizes = [batch.v.shape for batch in itertools.islice(batches, 20)]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert sizes == [(4, 7, 50, 50)] * 20 and peak < field.nbytes / 5


@pytest.mark.thorough
def test_sharded_training_learns_the_rate():
    done = run("sharded_training")
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"learned rate: (\S+)", done.stdout)[1]) < 1e-3


@pytest.mark.thorough
def test_face_matching_agrees_with_scipy():
    done = run("face_matching")
    assert "50 of 50 faces matched" in done.stdout, done.stderr


def test_a_request_is_answered_or_refused_with_the_reason():
    field = xr.DataArray(
        [[[280.0, 290.0]]], {"lat": [0], "lon": [0], "time": [1, 2]}, attrs={"units": "K"}
    )
    status, answer = validated_request.handle(
        json.dumps({"temperature": field.to_dict(), "gain_and_offset": [2, 1]})
    )
    mean = validated_request.Response.model_validate_json(answer).area_mean
    assert status == 200 and mean.to_series().to_dict() == {1: 561, 2: 581}
    status, answer = validated_request.handle(
        json.dumps({"temperature": field[0].to_dict(), "gain_and_offset": [2, 1]})
    )
    assert status == 422 and "lacks 'lat'" in json.loads(answer)["temperature"]


@pytest.mark.thorough
def test_the_assimilation_recovers_the_wind_and_draws_three_panels(tmp_path):
    done = run("assimilation", "--output", tmp_path / "figure.png")
    assert done.returncode == 0, done.stderr
    truth, guess, analysis = (
        errors_of(x, done.stdout) for x in ("truth", "first guess", "analysis")
    )
    assert abs(analysis - truth).max() < 0.01 < abs(guess - truth).min()
    errors = np.array(re.findall(r"'[xy]': ([\d.]+)", done.stdout), float)
    assert len(errors) == 2 and ((errors > 0) & (errors < 0.01)).all()
    assert (tmp_path / "figure.png").stat().st_size > 10_000


def corrected_by_least_squares():
    """The held-out RMSE of the large store's example, from NumPy's solver."""
    sst = xr.load_dataset(Path(iris_sample_data.path) / "ostia_monthly.nc").surface_temperature
    angle = 2 * np.pi * sst.time.dt.dayofyear.values / 365.25
    terms, scores = np.stack([angle * 0 + 1, np.sin(angle), np.cos(angle)], 1), []
    for lead in (1, 2, 3):
        errors = sst.shift(time=lead) - sst
        known = errors[lead:36].fillna(0).values.reshape(36 - lead, -1)
        fitted = (terms[36:] @ np.linalg.lstsq(terms[lead:36], known)[0]).reshape(errors[36:].shape)
        weights = np.cos(np.deg2rad(sst.latitude))
        scores.append(float(((errors[36:] - fitted) ** 2).weighted(weights).mean() ** 0.5))
    return scores


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.long)])
@pytest.mark.thorough
def test_the_large_store_is_corrected_as_by_least_squares(tmp_path, workers):
    how = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=workers, **how) if workers else contextlib.nullcontext() as cluster:
        address = ["--scheduler", cluster.scheduler_address] if workers else []
        done = run("large_store", "--output", tmp_path, *address)
    assert done.returncode == 0 and "8/8" in done.stderr, done.stderr
    want = corrected_by_least_squares()
    np.testing.assert_allclose(errors_of("corrected", done.stdout), want, atol=2e-3)
    assert (errors_of("persistence", done.stdout) > want).all()
    assert (tmp_path / "large_store.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.thorough
def test_a_model_is_fine_tuned_from_where_it_was_and_served_by_another_process(tmp_path):
    done = run("fine_tune", "--steps", 40, "--output", tmp_path)
    assert done.returncode == 0, done.stderr
    errors = {k: float(x) for k, x in re.findall(r"(?m)^(.+?) +sst (\S+)", done.stdout)}
    assert errors["transferred"] == pytest.approx(errors["trained"], abs=2e-5)
    assert max(errors["trained"], errors["fine-tuned"]) < errors["anomaly persistence"]
    request, answer = (xr.load_dataset(tmp_path / f"{x}.nc") for x in ("request", "forecast"))
    leads = (answer.time.values - request.time.values) / np.timedelta64(730, "h")
    assert leads.tolist() == [1, 2, 3] and answer.soi.dims == ("time",) and answer.sst.units == "K"
    np.testing.assert_allclose(answer.sst[0], request.sst[0], atol=4)

    request.sst.attrs["units"] = "degC"
    request.to_netcdf(tmp_path / "celsius.nc")
    done = run("serve", *(tmp_path / x for x in ("model.xjax", "celsius.nc", "none.nc")))
    assert done.returncode == 1 and "degC" in done.stderr and "Traceback" not in done.stderr
