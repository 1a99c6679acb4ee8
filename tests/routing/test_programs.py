"""What can be counted about the programs that xarray code turns into."""

import collections
import re

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xjax
from tests.samples import assert_as_on_numpy, dated, equation_count


def daily(days, rest=(4, 5)):
    time = pd.date_range("2001-01-01", periods=days)
    return xr.DataArray(jnp.zeros((days, *rest)), {"time": time}, ("time", "lat", "lon"))


def anomaly(a):
    return a.groupby("time.dayofyear") - a.groupby("time.dayofyear").mean()


@pytest.mark.parametrize("days", [365, 1000])
def test_a_day_of_year_anomaly_is_under_60_equations(days):
    assert equation_count(anomaly, daily(days, (90, 180))) < 60


@pytest.mark.parametrize("name", ["sum", "mean", "std", "max", "median", "count", "first", "last"])
def test_a_grouped_reduction_does_not_grow_with_the_groups(name):
    def reduce(a):
        return getattr(a.resample(time="7D"), name)()

    assert equation_count(reduce, daily(30)) == equation_count(reduce, daily(3000))


@pytest.mark.parametrize("by", ["time.dayofyear", "holes"])
def test_a_grouped_reduction_over_another_dim_does_not_grow_with_the_groups(by):
    def sample(days):
        holes = np.where(np.arange(days) % 7, np.arange(days) % (days // 4), np.nan)
        values = np.random.default_rng(0).normal(size=(days, 4, 5)).astype("float32")
        return daily(days).copy(data=values).assign_coords(holes=("time", holes))

    def reduce(a):
        return a.to_dataset(name="t").groupby(by).mean("lon")

    assert equation_count(reduce, sample(400)) == equation_count(reduce, sample(800))
    assert equation_count(reduce, sample(400)) < 60
    assert_as_on_numpy(reduce, sample(400))


def test_very_uneven_groups_are_not_padded_to_the_largest():
    labels = np.concatenate([np.zeros(2000, int), np.arange(1, 501)])
    host = xr.DataArray(np.random.default_rng(0).normal(size=2500), {"g": ("x", labels)}, "x")
    grouped_std = jax.jit(lambda a: a.groupby("g").std())
    np.testing.assert_allclose(
        grouped_std(host), host.to_series().groupby(labels).std(ddof=0), atol=1e-5
    )
    assert temporary_bytes(grouped_std, host) < 20 * 4 * host.size


def temporary_bytes(f, *args):
    return jax.jit(f).lower(*args).compile().memory_analysis().temp_size_in_bytes


@pytest.mark.parametrize("name", ["sum", "mean", "min", "max", "count", "std", "var"])
@pytest.mark.thorough
def test_a_rolling_reduction_does_not_grow_with_the_window(name):
    def rolled(size):
        return lambda a: getattr(a.rolling(time=size), name)()

    data = daily(2000)
    assert temporary_bytes(rolled(400), data) <= 1.3 * temporary_bytes(rolled(50), data)
    assert temporary_bytes(rolled(400), data) <= 3.1 * data.nbytes
    assert equation_count(rolled(400), data) == equation_count(rolled(4), data)


def operations(f, *args):
    text = jax.jit(f).lower(*args).compile().as_text()
    return collections.Counter(re.findall(r"= \S+ ([a-z-]+)\(", text))


WEIGHTS = np.linspace(1, 2, 4, dtype="float32")
SAME_PROGRAM = {
    "arithmetic": (lambda a, b: (a - b) ** 2 / 3 + a, lambda a, b: (a - b) ** 2 / 3 + a),
    "ufunc": (lambda a, b: np.sqrt(a * a + np.exp(b)), lambda a, b: jnp.sqrt(a * a + jnp.exp(b))),
    "sum": (
        lambda a, b: (a * b).sum(["lat", "lon"], skipna=False),
        lambda a, b: (a * b).sum((1, 2)),
    ),
    "nanmax": (lambda a, b: (a + b).max("lon"), lambda a, b: jnp.nanmax(a + b, 2)),
    "where": (lambda a, b: a.where(b > 0, 0), lambda a, b: jnp.where(b > 0, a, 0)),
    "static_weights": (
        lambda a, b: ((a - b) * xr.DataArray(WEIGHTS, dims="lat")).sum(skipna=False),
        lambda a, b: ((a - b) * WEIGHTS[:, None]).sum(),
    ),
}


@pytest.mark.parametrize("name", SAME_PROGRAM)
def test_labels_add_no_compiled_operations(name):
    labelled, by_hand = SAME_PROGRAM[name]
    a = daily(6)
    assert operations(labelled, a, a) == operations(by_hand, a.data, a.data)


# JAX's own forms of these multiply by a reciprocal, where xjax divides as NumPy does.
SAME_PASSES = {
    "mean": (lambda a: a.mean(["lat", "lon"], skipna=False), lambda a: a.mean((1, 2))),
    "nanmean": (lambda a: a.mean("time"), lambda a: jnp.nanmean(a, 0)),
    "std": (lambda a: a.std("lon", skipna=False), lambda a: a.std(2)),
}


@pytest.mark.parametrize("name", SAME_PASSES)
def test_labels_add_no_pass_over_the_data(name):
    labelled, by_hand = SAME_PASSES[name]
    a = daily(6)
    own, plain = operations(labelled, a), operations(by_hand, a.data)
    # The deviations are summed too, which corrects for the rounding of their mean.
    assert (
        0 < own["reduce"] <= plain["reduce"] + (name == "std")
        and not own["copy"] + own["transpose"]
    )
    # JAX 0.4 stores the counts, which have the size of the result. Nothing has that of the data.
    assert temporary_bytes(labelled, a) - temporary_bytes(by_hand, a.data) < a.nbytes / 2


def test_an_unused_large_coord_is_not_baked_into_the_program():
    grid = np.random.default_rng(0).random((300, 300))
    a = xr.DataArray(jnp.ones(grid.shape), {"lat": (("y", "x"), grid)}, ("y", "x"))
    assert len(jax.jit(lambda a: (a * a).isel(x=slice(9))).lower(a).as_text()) < 3000


def test_the_energy_score_and_its_gradient_need_memory_linear_in_members():
    def scratch(members):
        ensemble = xr.DataArray(jnp.zeros((members, 5000)), dims=("member", "x"))
        step = xjax.value_and_grad(lambda p, t: xjax.losses.energy(p, t).total)
        return temporary_bytes(step, ensemble, ensemble[0]) / ensemble.nbytes

    assert scratch(100) < 6


def test_crps_memory_is_linear_in_members():
    def crps_bytes(members):
        ensemble = xr.DataArray(jnp.zeros((members, 50)), dims=("member", "x"))
        return temporary_bytes(lambda p, t: xjax.losses.crps(p, t).total, ensemble, ensemble[0])

    assert crps_bytes(400) < 15 * crps_bytes(40)


def binned_total(a):
    return a.groupby_bins(a.rename("v"), np.linspace(0, 1, 2001)).std().sum()


LINEAR_IN_MEMORY = {
    "isin": lambda a: a.isin(np.arange(5000.0)),
    "isin_traced": lambda a: a.isin(a.data[:5000, 0]),
    "interp_along": lambda a: xjax.interp_along(a, a.cumsum("t"), "t", {"p": np.arange(5000.0)}),
    "traced_bins": xjax.grad(binned_total),
    "weighted_quantile": lambda a: a.weighted(a).quantile(np.linspace(0, 1, 500)),
}


@pytest.mark.parametrize("name", LINEAR_IN_MEMORY)
def test_scratch_memory_is_not_the_product_of_two_sizes(name):
    data = xr.DataArray(np.ones((100_000, 10), "f4"), dims=("t", "x"))
    assert temporary_bytes(LINEAR_IN_MEMORY[name], data) < 20 * data.nbytes


def test_interp_along_finds_the_first_crossing_among_many_levels_and_targets():
    rng = np.random.default_rng(0)
    position, values = np.float32(rng.normal(size=(2, 200)).cumsum(1))
    position[rng.random(200) < 0.1], targets = np.nan, np.float32(rng.normal(size=90) * 5)
    share = (targets[:, None] - position[:-1]) / np.diff(position)
    crosses = (share >= 0) & (share <= 1)
    first = crosses.argmax(1)
    want = values[first] + share[np.arange(90), first] * np.diff(values)[first]
    data, heights = (xr.DataArray(x, dims="level") for x in (values, position))
    got = xjax.interp_along(data, heights, "level", {"z": targets})
    np.testing.assert_allclose(got, np.where(crosses.any(1), want, np.nan), atol=1e-4)


NAMED = {
    "mean": lambda a: a.mean("time"),
    "cumsum": lambda a: a.cumsum("time"),
    "rolling.mean": lambda a: a.rolling(time=2).mean(),
    "rolling.std": lambda a: a.rolling(time=2).std(),
    "rolling_exp.sum": lambda a: a.rolling_exp(time=2).sum(),
    "groupby.std": lambda a: a.groupby("time.day").std(),
    "groupby.quantile": lambda a: a.groupby("time.day").quantile(0.3),
    "resample.max": lambda a: a.resample(time="1D").max(),
    "coarsen.sum": lambda a: a.coarsen(time=2).sum(),
    "weighted.mean": lambda a: a.weighted(a.x).mean(),
    "interp": lambda a: a.interp(x=[1.5]),
    "interpolate_na": lambda a: a.interpolate_na("x"),
    "ffill": lambda a: a.ffill("time"),
    "differentiate": lambda a: a.differentiate("x"),
}


@pytest.mark.parametrize("name", NAMED)
@pytest.mark.sampled
def test_compiled_operations_carry_xarrays_names(name):
    program = jax.jit(NAMED[name]).lower(dated(periods=8)).compile().as_text()
    assert re.search(rf'op_name="[^"]*/{re.escape(name)}/', program)


def test_the_gradient_of_one_variable_of_a_loss_does_not_look_at_the_others():
    data = xr.Dataset({name: daily(3) for name in "abc"})
    gradient = xjax.grad(lambda p, t: xjax.losses.mse(p, t).total)
    program = jax.jit(lambda p, t: gradient(p, t).a).lower(data, data)
    # JAX drops the arguments that a program does not use.
    assert program.as_text().split("@main(")[1].split("->")[0].count("%arg") == 2
