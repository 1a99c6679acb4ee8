"""The file of an export: what it may hold, that old ones open, and that bad ones are refused."""

import inspect
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import xjax
from tests.samples import assert_same, dated
from xjax._base.listed import OWN_OPERATIONS
from xjax._jax.releases import with_x64
from xjax._serving.operations import operations
from xjax.errors import FormatError, XjaxError

FIXTURES = Path(__file__).parents[1] / "fixtures"
NORMALS = xr.DataArray(np.arange(36.0).reshape(12, 3), {"month": range(1, 13), "x": [1, 2, 3]})


def forecast(state, station):
    """The function in `export_1.xjax`, which JAX 0.4.38 and xarray 2023.12 wrote."""

    def step(state, _):
        valid = state.time + np.timedelta64(18, "h")
        normal = NORMALS.sel(month=valid.dt.month, drop=True).variable
        new = (state * np.cos(valid.dt.dayofyear) + normal).assign_coords(time=valid)
        return new, new

    steps = xjax.scan(step, state.isel(time=-1), dim="time", length=3)[1]
    anomaly = state.groupby("time.month") - NORMALS
    return {"steps": steps, "anomaly": anomaly, "at": steps.sel(x=station, drop=True)}


def assert_forecasts(served):
    request = dated("2032-02-28", seed=1)
    got, want = served(request.isel(x=[2, 0, 1]), 2), forecast(request, 2)
    for name in ("steps", "anomaly", "at"):
        xr.testing.assert_allclose(xjax.to_numpy(got[name]), xjax.to_numpy(want[name]), atol=1e-5)
    with pytest.raises(KeyError, match="7"):
        served(request, 7)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "model"
    xjax.export(forecast, dated(), 1, dynamic="time").save(path)
    return path


def test_a_saved_function_is_loaded_with_no_pickle(saved, monkeypatch):
    monkeypatch.delattr(pickle, "loads")
    assert_forecasts(xjax.load(saved))
    assert [each.name for each in saved.parent.iterdir()] == ["model"]


def test_version_1_opens():
    assert_forecasts(xjax.load(FIXTURES / "export_1.xjax"))


def listed_lines():
    # The ufuncs are whichever the installed NumPy and SciPy have.
    for name, (function, *_) in operations().items():
        if name in OWN_OPERATIONS:
            yield f"{name}({', '.join(inspect.signature(function).parameters)})"
        elif not isinstance(function, np.ufunc):
            yield name


def test_the_list_of_operations_is_pinned():
    assert sorted(listed_lines()) == (FIXTURES / "export_operations.txt").read_text().splitlines()


def rewritten(saved, folder, change=None, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(folder / "new", "w", compression) as new:
        record = json.loads(old.read("record.json"))
        members = {name: old.read(name) for name in old.namelist() if name != "record.json"}
        change and change(record, members)
        for name, data in {"record.json": json.dumps(record), **members}.items():
            new.writestr(name, data)
    return folder / "new"


def with_step(call, *args):
    def change(record, members):
        step = {"call": call, "args": list(args), "options": {}, "inputs": [], "is_pinned": False}
        record["plan"]["steps"].append(step | {"blocks": [[], [], 0], "name": None, "line": ""})

    return change


ARRAY = {"$stored": ["<i1", [1], 0]}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda record, _: record.update(xjax_export=2), "version 2.*Upgrade"),
        (lambda record, _: record.pop("plan"), "'plan'"),
        (lambda record, _: record["plan"]["steps"][-1].update(inputs=[999]), "IndexError"),
        (lambda record, _: record["plan"]["steps"][-1].update(blocks=[[2**30], [], 0]), "memory"),
        (lambda record, _: record.update(checks=[["SystemExit", "", "", "int32"]]), "SystemExit"),
        (lambda record, _: record.update(x={"$stored": ["<f8", [2**30, 2**10], 0]}), "memory"),
        (lambda record, _: record.update(x={"$stored": ["O", [1], 0]}), "dtype"),
        (lambda _, members: members.update({"arrays.bin": b""}), "record.json"),
        (lambda _, members: members.update({"program.bin": b"x" * 99}), "cannot read the program"),
        (lambda _, members: members.pop("program.bin"), "damaged"),
        (with_step("numpy.save", "written", ARRAY), "'numpy.save', which is not on the list"),
        (
            with_step("xjax.method", ARRAY, "tofile", "written"),
            "'tofile', which is not on the list",
        ),
        (with_step("getattr", ARRAY, "__class__"), "'__class__', which is not on the list"),
        (
            with_step("xjax.changed_copy", ARRAY, {"$listed": ["xjax.method"]}, "dump", "written"),
            "'dump', which is not on the list",
        ),
    ],
)
def test_a_file_with_other_contents_is_refused(saved, tmp_path, monkeypatch, change, words):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FormatError, match=words):
        xjax.load(rewritten(saved, tmp_path, change))
    assert [each.name for each in tmp_path.iterdir()] == ["new"]


def test_a_file_that_is_cut_short_or_has_a_wrong_byte_is_refused(saved, tmp_path):
    whole, rng = saved.read_bytes(), np.random.default_rng(0)
    # The first bytes and the last have dates and permissions, which do not matter.
    places = rng.integers(100, len(whole) - 300, 20).tolist()
    wrong = [whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :] for i in places]
    for data in [b"", b"some text", *(whole[:i] for i in places), *wrong]:
        (tmp_path / "bad").write_bytes(data)
        with pytest.raises(FormatError, match="damaged"):
            xjax.load(tmp_path / "bad")


def test_a_file_that_is_too_large_or_could_grow_is_refused(saved, tmp_path):
    with pytest.raises(FormatError, match="max_bytes=1000"):
        xjax.load(saved, max_bytes=1000)
    with pytest.raises(FormatError, match="compressed"):
        xjax.load(rewritten(saved, tmp_path, compression=zipfile.ZIP_DEFLATED))


def test_a_save_that_fails_leaves_the_older_file(saved, tmp_path, monkeypatch):
    served = xjax.load(saved)
    (tmp_path / "model").write_text("older")
    monkeypatch.setattr(zipfile.ZipFile, "writestr", lambda *args: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        served.save(tmp_path / "model")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["older"]


def test_the_width_of_the_floats_is_that_of_the_export(saved, tmp_path):
    wide = dated().astype("float64")
    with with_x64(True):
        xjax.export(lambda a: a * a.time.dt.hour, wide, dynamic="time").save(tmp_path / "wide")
        assert_same(xjax.load(tmp_path / "wide")(wide), wide * wide.time.dt.hour, rtol=1e-14)
        assert xjax.load(saved)(wide, 2)["steps"].dtype == "float32"
    with pytest.raises(XjaxError, match="jax_enable_x64"):
        xjax.load(tmp_path / "wide")


def test_a_file_does_not_tell_the_folders_of_the_machine_that_wrote_it(saved):
    written = saved.read_bytes()
    assert Path(__file__).name.encode() in written
    for folder in (Path(__file__).parent, Path(xjax.__file__).parent, Path(xr.__file__).parent):
        assert str(folder).encode() not in written
