"""Weights, coords and grid variables that a loss could otherwise pass over in silence."""

import jax
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.samples import assert_same, dated, line, weather
from xjax.losses import crps, mse

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

TARGET = weather()[["temp", "sst", "height"]]
PREDICTION = weather(1)[["temp", "sst", "height"]].fillna(0)
REGIONS = xr.DataArray(
    [[1, 1, 0, 0], [0, 0, 1, 1]], {"region": ["north", "south"], "lat": TARGET.lat}
)


def test_a_weight_that_fits_no_variable_is_refused():
    with pytest.raises(xjax.errors.XjaxError, match=r"\('latitude',\) fits no variable.*'lat'"):
        mse(PREDICTION, TARGET, weights=xr.DataArray(np.ones(4), dims="latitude"))


def test_a_weight_that_fits_in_part_is_refused_and_its_factors_are_not():
    factors = [xjax.weights.latitude(TARGET), xjax.weights.level(TARGET)]
    with pytest.raises(xjax.errors.XjaxError, match=r"\('lat', 'level'\) does not fit 'height'"):
        mse(PREDICTION, TARGET, weights=factors[0] * factors[1])
    whole = mse(PREDICTION.temp, TARGET.temp, weights=factors[0] * factors[1])
    assert_same(mse(PREDICTION, TARGET, weights=factors).per_variable.temp, whole.per_variable)


@pytest.mark.parametrize("skipna", [True, False])
def test_a_dim_of_the_weights_that_is_kept_comes_out_in_the_result(skipna):
    area, target = xjax.weights.latitude(TARGET), TARGET if skipna else TARGET.fillna(1)
    reordered = REGIONS.isel(region=[1, 0]).mean("lat") * 0 + 1

    def score(p, t):
        return mse(p, t, weights=[area, REGIONS, reordered], keep=("time", "region"), skipna=skipna)

    got = jax.jit(score)(PREDICTION, target)
    errors = (PREDICTION - target) ** 2
    want = errors.map(lambda e: e.weighted(area * REGIONS).mean(set(e.dims) - {"time"}))
    xr.testing.assert_allclose(
        xjax.to_numpy(got.per_variable), want.transpose(..., "region"), rtol=1e-4
    )
    xr.testing.assert_allclose(
        xjax.to_numpy(got.total), sum(want.values()).transpose(..., "region"), rtol=1e-4
    )


def test_an_ensemble_is_scored_by_region():
    members = xr.concat([PREDICTION, PREDICTION * 2], "member")
    got = crps(members, TARGET, weights=REGIONS, keep="region").total.sel(region="south", drop=True)
    assert_same(got, crps(members.isel(lat=[2, 3]), TARGET.isel(lat=[2, 3])).total)


def test_other_stations_are_refused_but_not_stations_that_the_index_pairs():
    stations = line([1, 2, 3], name=list("ABC"))
    with pytest.raises(xjax.errors.XjaxError, match=r"'name' is \[A, B, D\] against \[A, B, C\]"):
        mse(line([1, 2, 3], name=list("ABD")), stations)
    indexed = stations.assign_coords(x=[0, 1, 2])
    assert float(mse(indexed[::-1], indexed).total) == 0
    with pytest.raises(xjax.errors.XjaxError, match="'name' is"):
        mse(stations[::-1].assign_coords(x=indexed.x.values), indexed)


def test_another_scalar_coord_is_warned_of_at_the_callers_line():
    series = line([1, 3], x=[0, 1])
    with pytest.warns(xjax.errors.MismatchWarning, match="'x' is") as caught:
        assert float(mse(series[0], series[1]).total) == 4
    assert caught[0].filename == __file__


def test_other_valid_times_are_refused_when_they_are_dynamic_too():
    def valid(start):
        return dated(start).rename(time="valid").swap_dims(valid="lead")

    loss = xjax.jit(lambda p, t: mse(p, t).total, dynamic="valid")
    loss(valid("2020"), valid("2020"))
    with pytest.raises(xjax.errors.XjaxError, match="'valid'"):
        loss(valid("2020"), valid("2021"))
    fixed = valid("2020")
    assert float(xjax.jit(lambda p: mse(p, fixed).total, dynamic="valid")(fixed)) == 0


def test_variables_that_describe_the_grid_are_not_scored_but_are_still_packed():
    attrs = {"grid_mapping": "crs: x other:x", "cell_measures": "area: cells volume: boxes"}
    grid = {"crs": ((), 0), "other": ((), 0), "cells": ("x", [1.0, 2]), "boxes": ("x", [1.0, 2])}
    target = xr.Dataset({"t": ("x", [1.0, 2], attrs), **grid})
    without_attrs = target.map(lambda a: xr.DataArray(a.data + 1, dims=a.dims), keep_attrs=False)
    assert list(mse(without_attrs, target, variable_weights={"cells": 0}).per_variable) == ["t"]
    assert xjax.pack(target, keep="x")[0].shape == (2, 5)


def test_a_custom_error_is_matched_by_label():
    a = xr.DataArray([1.0, 2.0], {"x": [0, 30]})
    score = xjax.losses.weighted(lambda p, t: ((p - t) ** 2)[::-1], a, 0 * a, keep="x")
    assert score.total.to_series().to_dict() == {0: 1, 30: 4}
    with pytest.raises(ValueError, match="differ between the result of fn and the target"):
        xjax.losses.weighted(lambda p, t: (p - t).assign_coords(x=[1, 2]), a, a)


def test_a_dataset_gives_each_variable_its_own_weights():
    area, level = xjax.weights.latitude(TARGET), xjax.weights.level(TARGET)
    own = xr.Dataset({"temp": level**2, "sst": 1 / level * (1 + TARGET.lon)})
    got = jax.jit(lambda w: mse(PREDICTION, TARGET, weights=[area, w]))(own.isel(level=[2, 0, 1]))
    errors = (PREDICTION - TARGET) ** 2
    want = xr.Dataset({k: x.weighted(area * own.get(k, 1)).mean() for k, x in errors.items()})
    xr.testing.assert_allclose(xjax.to_numpy(got.per_variable), want)
    alone = mse(PREDICTION.temp, TARGET.temp, weights=own[["temp"]] * area).total
    np.testing.assert_allclose(alone, want.temp, rtol=1e-5)


def test_the_recipe_for_weights_that_keep_their_scale():
    level = xjax.weights.level(TARGET)
    own = xr.Dataset({"temp": 3 * level, "height": 0.1})
    prediction, target = PREDICTION[list(own)], TARGET[list(own)]
    with pytest.raises(xjax.errors.XjaxError, match=r"variable_weights=w.mean\(\)"):
        mse(prediction, target, variable_weights=own)
    got = mse(prediction, target, weights=own, variable_weights=own.mean()).total
    want = (own * (prediction - target) ** 2).mean().to_dataarray().sum()
    np.testing.assert_allclose(got, want, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("tmep", "'tmep', but there is no such variable.*'temp'"),
        ("height", "does not fit 'height'|fits no variable"),
    ],
)
def test_weights_for_another_variable_are_refused(name, words):
    with pytest.raises(xjax.errors.XjaxError, match=words):
        mse(PREDICTION, TARGET, weights=xr.Dataset({name: xjax.weights.level(TARGET)}))
