import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

from examples import validated_request
from tests.manual import ROOT


def run(name, *args):
    environment = {k: v for k, v in os.environ.items() if k != "XLA_FLAGS"}
    environment |= {"JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, ROOT / "examples" / f"{name}.py", *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, env=environment)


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
def test_a_wrong_file_or_name_gets_one_line(own_file, file, variable, words):
    done = run("forecast", "--data", own_file.parent / file, "--variable", variable)
    assert done.returncode == 1 and words in done.stderr and len(done.stderr.splitlines()) == 1


def test_sharded_training_learns_the_rate():
    done = run("sharded_training")
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"learned rate: (\S+)", done.stdout)[1]) < 1e-3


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
