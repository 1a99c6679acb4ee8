import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.samples import needs, series, weather
from xjax import losses

TARGET = weather(0)[["sst", "height"]]
PREDICTION = weather(1)[["sst", "height"]].fillna(0.3)
NORMAL = weather(2)[["sst", "height"]].fillna(0).mean("time")
ENSEMBLE = xr.concat(
    [weather(seed)[["sst", "height"]].fillna(0.1 * seed) for seed in range(3, 8)], "member"
)
# Its cells have from none of the members to all of them.
GAPPY = ENSEMBLE.map(
    lambda a: a.where(np.random.default_rng(0).random(a.shape) < np.linspace(0.4, 1, 6))
)
LATITUDE, LEVEL = xjax.weights.latitude(TARGET), xjax.weights.level(TARGET)


def crps_by_pairs(p, t, fair):
    size = p.count("member")
    size = size.where(size > fair)
    spread = abs(p - p.rename(member="other")).sum(["member", "other"]) / (2 * size * (size - fair))
    return abs(p - t).mean("member") - spread


def energy_by_pairs(mean, p, t, fair=1):
    p, size = p.where(t.notnull()), p.sizes["member"]
    apart = np.sqrt(mean((p - p.rename(member="other")) ** 2)).sum(["member", "other"])
    return np.sqrt(mean((p - t) ** 2)).mean("member") - apart / (2 * size * (size - fair))


def almost_fair(p, t, share):
    return share * crps_by_pairs(p, t, True) + (1 - share) * crps_by_pairs(p, t, False)


def acc_by_means(mean, p, t):
    p, t = (p - NORMAL[t.name]).where(t.notnull()), t - NORMAL[t.name]
    return mean(p * t) / np.sqrt(mean(p**2) * mean(t**2))


# The function, its options, its prediction, and its definition in terms of a weighted mean.
SCORES = {
    "mse": (losses.mse, {}, PREDICTION, lambda mean, p, t: mean((p - t) ** 2)),
    "rmse": (losses.rmse, {}, PREDICTION, lambda mean, p, t: np.sqrt(mean((p - t) ** 2))),
    "mae": (losses.mae, {}, PREDICTION, lambda mean, p, t: mean(abs(p - t))),
    "bias": (losses.bias, {}, PREDICTION, lambda mean, p, t: mean(p - t)),
    "huber": (
        losses.huber,
        {"delta": 0.5},
        PREDICTION,
        lambda mean, p, t: mean(
            xr.where(abs(p - t) < 0.5, (p - t) ** 2 / 2, abs(p - t) / 2 - 1 / 8)
        ),
    ),
    "acc": (losses.acc, {"climatology": NORMAL}, PREDICTION, acc_by_means),
    "crps": (losses.crps, {}, ENSEMBLE, lambda mean, p, t: mean(crps_by_pairs(p, t, True))),
    "unfair_crps": (
        losses.crps,
        {"fair": False},
        ENSEMBLE,
        lambda mean, p, t: mean(crps_by_pairs(p, t, False)),
    ),
    "almost_fair_crps": (
        losses.crps,
        {"fair": 0.95},
        ENSEMBLE,
        lambda mean, p, t: mean(almost_fair(p, t, 0.95)),
    ),
    "energy": (losses.energy, {}, ENSEMBLE, energy_by_pairs),
    "unfair_energy": (losses.energy, {"fair": False}, ENSEMBLE, lambda *x: energy_by_pairs(*x, 0)),
    "gappy_crps": (
        losses.crps,
        {"fair": 0.9, "skip_missing_members": True},
        GAPPY,
        lambda mean, p, t: mean(almost_fair(p, t, 0.9)),
    ),
    "gappy_unfair_crps": (
        losses.crps,
        {"fair": False, "skip_missing_members": True},
        GAPPY,
        lambda mean, p, t: mean(crps_by_pairs(p, t, False)),
    ),
    "gappy_spread_skill": (
        losses.spread_skill,
        {"skip_missing_members": True},
        GAPPY,
        lambda mean, p, t: np.sqrt(
            mean(p.var("member", ddof=1).where(t.notnull()) * (1 + 1 / p.count("member")))
            / mean((p.mean("member") - t).where(p.count("member") > 1) ** 2)
        ),
    ),
    "spread": (
        losses.spread,
        {},
        ENSEMBLE,
        lambda mean, p, t: np.sqrt(mean(p.var("member", ddof=1).where(t.notnull()))),
    ),
    "plain_spread_skill": (
        losses.spread_skill,
        {"fair": False},
        ENSEMBLE,
        lambda mean, p, t: np.sqrt(
            mean(p.var("member", ddof=1).where(t.notnull())) / mean((p.mean("member") - t) ** 2)
        ),
    ),
    "weighted": (
        lambda *a, **k: losses.weighted(lambda p, t: np.log1p(abs(p - t)) * t.lon, *a, **k),
        {},
        PREDICTION,
        lambda mean, p, t: mean(np.log1p(abs(p - t)) * t.lon),
    ),
}


def by_definition(definition, prediction, keep):
    def score(target):
        weights = LATITUDE * LEVEL if "level" in target.dims else LATITUDE
        dims = [dim for dim in target.dims if dim not in keep]
        return definition(lambda x: x.weighted(weights).mean(dims), prediction[target.name], target)

    return xr.Dataset({name: score(target) for name, target in TARGET.items()})


@pytest.mark.parametrize("keep", [(), ("lon", "time")], ids=str)
@pytest.mark.parametrize("name", SCORES)
@pytest.mark.sampled
def test_values_and_gradients_match_the_definition(name, keep):
    function, options, prediction, definition = SCORES[name]

    def scored(p):
        return function(
            p,
            TARGET,
            weights=[LATITUDE, LEVEL],
            variable_weights={"height": 0.1},
            keep=keep,
            **options,
        )

    def total(p):
        each = by_definition(definition, p, keep)
        return each.sst + 0.1 * each.height

    got = xjax.to_numpy(jax.jit(scored)(prediction))
    xr.testing.assert_allclose(
        got.per_variable, by_definition(definition, prediction, keep), rtol=1e-4, atol=1e-5
    )
    xr.testing.assert_allclose(got.total, total(prediction), rtol=1e-4, atol=1e-5)
    gradient = xjax.to_numpy(jax.jit(xjax.grad(lambda p: scored(p).total.sum()))(prediction))
    assert np.isfinite(gradient.sst).all()
    step = prediction.map(lambda a: a.copy(data=np.random.default_rng(0).normal(size=a.shape)))
    want = (total(prediction + 1e-6 * step) - total(prediction - 1e-6 * step)).sum() / 2e-6
    assert float((gradient * step).sum().to_dataarray().sum()) == pytest.approx(
        float(want), rel=2e-3, abs=1e-5
    )


@pytest.mark.parametrize("name", SCORES)
@pytest.mark.long
def test_gradients_are_finite_at_zero_error_and_on_masked_slices(name):
    function, options, prediction, _ = SCORES[name]
    perfect = TARGET.fillna(0).broadcast_like(prediction.height)

    def loss(p):
        result = function(p, TARGET, keep=["lat", "lon"], **options)
        return result.total.sum(), result

    gradient, result = xjax.grad(loss, has_aux=True)(perfect)
    assert all(np.isfinite(array).all() for array in gradient.values())
    assert np.isnan(result.per_variable.sst[1, 2])


def test_a_variable_with_no_valid_target_adds_nothing_to_the_total():
    target = xr.Dataset({"a": series(), "b": series([np.nan] * 3)})
    result = losses.mse(target.fillna(0) + 2, target)
    assert float(result.total) == 4 and np.isnan(result.per_variable.b)
    assert np.isnan(losses.mse(series(), target.b).total)


def test_a_nan_prediction_shows_only_at_a_valid_target():
    gap = series([1, np.nan, 3])
    assert np.isnan(losses.mse(gap, series()).total) and float(losses.mse(gap, gap).total) == 0
    assert np.isnan(losses.mse(series(), gap, skipna=False).total)


@pytest.mark.parametrize("skipna", [True, False])
@pytest.mark.parametrize(
    "weights", [(), LATITUDE, TARGET.height, [TARGET.lon, LEVEL]], ids=["none", "lat", "2d", "last"]
)
def test_each_way_of_summing_gives_the_weighted_mean(weights, skipna):
    p, t = PREDICTION.sst, TARGET.sst if skipna else TARGET.sst.fillna(0)
    product = (
        weights
        if isinstance(weights, xr.DataArray)
        else weights[0] * weights[1]
        if weights
        else xr.DataArray(1)
    )
    got = losses.mse(p, t, weights=weights, keep="time", skipna=skipna)
    want = ((p - t) ** 2).weighted(product).mean(["level", "lat", "lon"])
    xr.testing.assert_allclose(xjax.to_numpy(got.total), want)
    assert got.per_variable.name == "sst"


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
@pytest.mark.parametrize("shape", [(300, 1000), (300000,)], ids=str)
def test_sums_are_wide_and_the_result_has_the_inputs_dtype(dtype, shape):
    zeros = xr.DataArray(jnp.zeros(shape, dtype))
    result = losses.mse(zeros + 17, zeros, weights=xr.DataArray(np.ones(shape[0])))
    assert result.total.dtype == result.per_variable.dtype == jnp.dtype(dtype)
    assert float(result.total.data) == float(jnp.asarray(289, dtype))


def test_labels_dims_and_variables_in_another_order_are_aligned():
    shuffled = PREDICTION[["height", "sst"]].sortby("lat").transpose()
    got = losses.mse(shuffled, TARGET, weights=LATITUDE.sortby("lat"), keep="lat")
    want = losses.mse(PREDICTION, TARGET, weights=LATITUDE, keep="lat")
    xr.testing.assert_allclose(xjax.to_numpy(got.total), xjax.to_numpy(want.total))
    assert float(losses.mse(dict(PREDICTION), TARGET).total) == float(
        losses.mse(PREDICTION, TARGET).total
    )


def test_a_prediction_with_fewer_dims_is_broadcast():
    assert float(losses.mse(NORMAL.sst, TARGET.sst).total) == pytest.approx(
        float(((NORMAL.sst - TARGET.sst) ** 2).mean())
    )


MISTAKES = {
    r"target has \['height'\]": lambda: losses.mse(PREDICTION[["sst"]], TARGET),
    r"prediction has \['height'\]": lambda: losses.mse(PREDICTION, TARGET[["sst"]]),
    r"'level' differ.*Only in the target: \[850\]": lambda: losses.mse(
        PREDICTION.isel(level=[0, 1]), TARGET
    ),
    r"'lon' has size 5": lambda: losses.mse(PREDICTION.drop_vars("lon").isel(lon=slice(5)), TARGET),
    r"'lat' differ between the weights": lambda: losses.mse(
        PREDICTION, TARGET, weights=LATITUDE[1:]
    ),
    r"Rename one": lambda: losses.mse(PREDICTION.rename(lat="y"), TARGET),
    r"Did you mean 'height'": lambda: losses.mse(
        PREDICTION, TARGET, variable_weights={"heigth": 2}
    ),
    r"Did you mean 'time'": lambda: losses.mse(PREDICTION, TARGET, keep="tim"),
    r"weights hold NaN": lambda: losses.mse(PREDICTION, TARGET, weights=TARGET.sst),
    r"one is a DataArray": lambda: losses.mse(PREDICTION.sst, TARGET),
    r"member_dim=": lambda: losses.crps(PREDICTION, TARGET),
    r"two ensemble members": lambda: losses.crps(ENSEMBLE.isel(member=[0]), TARGET),
    r"climatology.sel\(month": lambda: losses.acc(
        PREDICTION, TARGET, climatology=TARGET.groupby("time.month").mean()
    ),
    r"one error for each cell": lambda: losses.weighted(
        lambda p, t: (p - t).mean(), PREDICTION, TARGET
    ),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_mistakes_are_named(words):
    with pytest.raises(ValueError, match=words):
        MISTAKES[words]()


@needs("scores")
def test_the_scores_package_agrees():
    import scores

    p, t, members, weights = PREDICTION.sst, TARGET.sst, ENSEMBLE.sst, LATITUDE
    ours, theirs = (
        {"weights": weights, "keep": "time"},
        {"weights": weights, "preserve_dims": ["time"]},
    )
    centred = [x.where(t.notnull()) - x.where(t.notnull()).mean() for x in (p, t)]
    pairs = [
        (losses.mse(p, t, **ours), scores.continuous.mse(p, t, **theirs)),
        (losses.rmse(p, t, **ours), scores.continuous.rmse(p, t, **theirs)),
        (losses.mae(p, t, **ours), scores.continuous.mae(p, t, **theirs)),
        (losses.bias(p, t, **ours), scores.continuous.additive_bias(p, t, **theirs)),
        (
            losses.huber(p, t, delta=0.7, **ours),
            2
            * scores.continuous.consistent_huber_score(
                p, t, 0.7, lambda x: x**2 / 2, lambda x: x, **theirs
            ),
        ),
        (
            losses.crps(members, t, **ours),
            scores.probability.crps_for_ensemble(members, t, "member", method="fair", **theirs),
        ),
        (
            losses.crps(members, t, fair=False, **ours),
            scores.probability.crps_for_ensemble(members, t, "member", **theirs),
        ),
        *(
            (
                losses.crps(GAPPY.sst, t, fair=fair, skip_missing_members=True, **ours),
                scores.probability.crps_for_ensemble(GAPPY.sst, t, "member", method=name, **theirs),
            )
            for fair, name in ((True, "fair"), (False, "ecdf"))
        ),
        (
            losses.acc(*centred, climatology=xr.DataArray(0.0)),
            scores.continuous.correlation.pearsonr(p, t),
        ),
    ]
    for got, want in pairs:
        np.testing.assert_allclose(got.total, want, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(("size", "cells"), [(2, 3), (17, 3), (17, 70), (130, 3)])
def test_crps_and_its_gradient_equal_the_pairwise_formula_at_each_size(size, cells):
    rng = np.random.default_rng(size)
    members = xr.DataArray(rng.normal(size=(size, cells)), dims=("member", "x"))
    truth = xr.DataArray(rng.normal(size=cells), dims="x")
    got, want = (
        jax.jit(xjax.value_and_grad(f))(members, truth)
        for f in (
            lambda p, t: losses.crps(p, t).total,
            lambda p, t: crps_by_pairs(p, t, True).mean(),
        )
    )
    np.testing.assert_allclose(got[0], want[0], atol=1e-6)
    np.testing.assert_allclose(got[1], want[1], atol=1e-6)


def test_almost_fair_crps_is_accurate_in_bfloat16_far_from_zero():
    rng = np.random.default_rng(0)
    members, truth = (
        xjax.to_jax(xr.DataArray(280 + 4 * rng.normal(size=shape), dims=dims), "bfloat16")
        for shape, dims in (((50, 900), ("member", "x")), (900, "x"))
    )
    got = losses.crps(members, truth, fair=0.95).total
    want = almost_fair(*(xjax.to_numpy(x).astype(float) for x in (members, truth)), 0.95).mean()
    assert got.dtype == "bfloat16" and float(got) == pytest.approx(float(want), rel=2**-8)


@pytest.mark.parametrize("score", [losses.crps, losses.energy])
@pytest.mark.parametrize("fair", [-0.1, 95, np.nan])
def test_a_share_of_fairness_lies_between_0_and_1(score, fair):
    with pytest.raises(ValueError, match="between 0 and 1"):
        score(ENSEMBLE, TARGET, fair=fair)


@pytest.mark.parametrize("score", [losses.crps, losses.spread, losses.spread_skill])
@pytest.mark.parametrize("skipna", [True, False])
@pytest.mark.sampled
def test_a_missing_member_spoils_a_score_unless_it_is_skipped(score, skipna):
    members, truth = ENSEMBLE.height, TARGET.height
    gappy = members.where(members.member != 2)
    assert np.isnan(score(gappy, truth).total)
    value, gradient = xjax.value_and_grad(
        lambda p: score(p, truth, skipna=skipna, skip_missing_members=True).total
    )(gappy)
    want, slope = xjax.value_and_grad(lambda p: score(p, truth).total)(members[[0, 1, 3, 4]])
    np.testing.assert_allclose(value, want, rtol=1e-5)
    np.testing.assert_allclose(gradient, np.insert(slope.values, 2, 0, 0), atol=1e-6)


def test_the_energy_score_keeps_close_members_apart_and_has_a_gradient_at_equal_ones():
    members = (1000 + ENSEMBLE.height[[0, 0, 0, 1]] + [[[0]], [[0]], [[1e-3]], [[0]]]).astype("f4")
    truth = (1000 + TARGET.height).astype("f4")
    value, gradient = xjax.value_and_grad(lambda p: losses.energy(p, truth).total)(members)
    want = energy_by_pairs(lambda x: x.mean(truth.dims), members.astype(float), truth)
    assert float(value) == pytest.approx(float(want), rel=2e-6)
    assert np.isfinite(gradient).all()


def test_the_energy_score_of_many_members_and_its_gradient():
    rng = np.random.default_rng(0)
    members = xr.concat(
        [ENSEMBLE.sst + rng.normal(size=ENSEMBLE.sst.shape) for _ in "ab"], "member"
    )
    step, dims = rng.normal(size=members.shape), TARGET.sst.dims
    value, gradient = xjax.value_and_grad(
        lambda p: losses.energy(p, TARGET.sst, weights=LATITUDE).total
    )(members)
    low, want, high = (
        float(
            energy_by_pairs(
                lambda x: x.weighted(LATITUDE).mean(dims), members + k * step, TARGET.sst
            )
        )
        for k in (-1e-6, 0, 1e-6)
    )
    assert float(value) == pytest.approx(want, rel=1e-5)
    assert np.vdot(gradient, step) == pytest.approx((high - low) / 2e-6, rel=1e-3)


def test_the_energy_score_of_single_cells_is_their_crps():
    each_cell = {"keep": ("lat", "lon"), "fair": 0.7}
    got, want = (
        f(ENSEMBLE.height, TARGET.height, **each_cell) for f in (losses.energy, losses.crps)
    )
    np.testing.assert_allclose(got.total, want.total, atol=1e-6)


@pytest.mark.parametrize("score", ["mse", "crps", "energy"])
@pytest.mark.sampled
def test_a_cell_of_no_weight_does_not_count_even_if_its_prediction_is_nan(score):
    target, weights = xr.DataArray([1.0, 2.0, 3.0], dims="x"), xr.DataArray([1.0, 0, 2], dims="x")
    offsets = 1.0 if score == "mse" else xr.DataArray([1.0, -2.0], dims="member")

    def total(bias, cells):
        prediction = (target + offsets * bias).where(weights > 0).isel(x=cells)
        return getattr(xjax.losses, score)(prediction, target[cells], weights=weights[cells]).total

    got, want = (xjax.value_and_grad(total)(1.5, cells) for cells in ([0, 1, 2], [0, 2]))
    np.testing.assert_allclose(got, want, rtol=1e-6)


def test_complex_scores_go_by_the_modulus():
    truth = xr.DataArray([1j, 2 + 1j], dims="x")
    members = xr.DataArray([[1 + 2j, 3 - 1j], [2j, 4 + 2j], [-2, 1 + 3j]], dims=("member", "x"))
    error = (abs(members.mean("member") - truth) ** 2).mean()
    want = np.sqrt(members.var("member", ddof=1).mean() * (4 / 3) / error)
    for skips in False, True:
        got = xjax.losses.spread_skill(members, truth, skip_missing_members=skips).total
        np.testing.assert_allclose(got, want, rtol=1e-5)
    a, b = members.values[0], truth.values
    cosine = np.vdot(a, b).real / np.linalg.norm(a) / np.linalg.norm(b)
    got = xjax.losses.acc(members[0], truth, climatology=0 * truth).total
    np.testing.assert_allclose(got, cosine, rtol=1e-5)


@pytest.mark.parametrize("skips", [False, True])
def test_spread_does_not_depend_on_how_far_the_target_is(skips):
    members = xr.DataArray(np.float32([1e-3, 2e-3, 3e-3]), dims="member")
    got = xjax.losses.spread(members, xr.DataArray(1e5), skip_missing_members=skips).total
    np.testing.assert_allclose(got, 1e-3, rtol=1e-5)


@pytest.mark.parametrize("transform", [lambda f: f, lambda f: xjax.jit(f, dynamic="x")])
def test_names_in_another_order_are_paired(transform):
    stations = xr.DataArray([1.0, 2.0, 4.0], {"name": ("x", ["b", "c", "a"])}, "x")
    score = transform(lambda p, t: xjax.losses.bias(p, t, keep="x").total)
    for order in [2, 0, 1], [0, 1, 2], [1, 0, 2]:
        got = score(2 * stations[order], stations)
        xr.testing.assert_allclose(xjax.to_numpy(got), stations)


def test_traced_coords_that_differ_raise_as_the_program_runs():
    field = xr.DataArray([1.0, 2.0], dims="x")

    @jax.jit
    def score(mine, theirs):
        return xjax.losses.mse(*(field.assign_coords(id=("x", x)) for x in (mine, theirs))).total

    assert score(np.array([4, 5]), np.array([4, 5])) == 0
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="'id' is 5 in a cell"):
        jax.block_until_ready(score(np.array([5, 4]), np.array([4, 5])))


@pytest.mark.parametrize("size", [2, 3, 10])
def test_a_calibrated_ensemble_of_any_size_has_as_much_spread_as_error(size):
    draws = xr.DataArray(
        np.random.default_rng(0).normal(size=(size + 1, 20_000)), dims=("member", "x")
    )
    assert float(losses.spread_skill(draws[1:], draws[0]).total) == pytest.approx(1, abs=0.02)
