# ruff: noqa: E501
"""Small inputs on which the obvious jax.numpy call gives another answer than NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xjax
from tests.samples import assert_as_on_numpy, assert_same, line, message_of
from xjax._base.errors import XjaxError
from xjax._kernels import quantiles

INF, NAN = np.inf, np.nan
SECONDS = 1_700_000_000 + 60 * np.arange(5)
JULIAN_DAYS = 2459000.5 + np.arange(4) / 24

CASES = {
    "narrow_cumsum": (lambda a: a.cumsum("x"), line(np.ones(365), "int8")),
    "too_few_integers": (lambda a: a.std(ddof=2, skipna=True), line([1, 0], "int32")),
    "too_few_booleans": (lambda a: a.var(ddof=3, skipna=True), line([1, 0], "bool")),
    "narrow_cumprod": (lambda a: a.cumprod("x"), line([100, 100], "uint8")),
    "large_python_int": (lambda a, n: (a < n) & (a > -1), line([0, 100, 255], "uint8"), 300),
    "huge_python_int": (lambda a: a < 10**30, line([0, 2**31 - 1], "int32")),
    "wide_clip": (lambda a, n: a.clip(0, n), line([0, 200, 255], "uint8"), 300),
    "unsigned_against_signed": (lambda a: a > a.x, line([3e9, 1], "uint32", x=[-1, 1])),
    "seconds_against_a_float": (lambda a: a > 1_700_000_030.5, line(SECONDS, "int32")),
    "float_over_huge_int": (lambda a: a / 10**10, line([1e10, 3e10])),
    "ramp_beside_nan": (lambda a: a.pad(x=(1, 3), mode="linear_ramp"), line([NAN, 6])),
    "ramp_of_integers": (lambda a: a.pad(x=3, mode="linear_ramp", end_values=2), line([-5, 7], "int8")),
    "imaginary_truth": (lambda a: a.all() & a.any() & a.groupby("x").any(), line([2j, 1j], "complex64", x=[0, 0])),
    "lone_cell_reflected": (lambda a: a.pad(x=2, mode="reflect", reflect_type="odd"), line([INF])),
    "int_by_zero": (lambda a: 7 // a, line([0, 2], "int32")),
    "int_round": (lambda a: a.round(-1), line([14, 25, 35, -15], "int32")),
    "nan_times_false": (lambda a: a * (a > 0), line([NAN, -INF, 1])),
    "half_beside_large_integers": (lambda a: a.where(a > 1, a.x), line([1, 2], "float16", x=[70000, 1])),
    "grouped_min_count": (lambda a: a.groupby("g").sum(min_count=2, skipna=True), line([1, 2, 3], "int32", g=[0, 0, 1])),
    "groups_of_one": (lambda a: a.groupby("g").mean(), line([1, 2, 3], g=[0, 1, 2], h=[7, 8, 9])),
    "median_of_infinities": (lambda a: a.median(), line([-INF, -INF, -1, 2])),
    "quantile_beside_huge": (lambda a: a.quantile(1), line([-1e20, 1])),
    "interpolate_na_to_infinity": (lambda a: a.interpolate_na("x"), line([INF, NAN, 1, NAN, 3], x=range(5))),
    "differentiate_infinity": (lambda a: a.differentiate("x"), line([1, INF, 2, 3], x=[0, 1, 3, 4])),
    "complex_rolling_var": (lambda a: a.rolling(x=2).var(), line([1 + 2j, 1 + 3j], "complex64")),
    "complex_argmax": (lambda a: a.argmax("x"), line([1 + 2j, NAN, 1 + 3j], "complex64")),
    "complex_nan_has_no_order": (lambda a: (a < 1) | (a >= 1), line([complex(0, NAN), 2j], "complex64")),
    "stable_argsort": (lambda a: a.argsort(kind="stable"), line([3, 1, 3])),
    "traced_seconds": (lambda a, t: a.interp(x=t).drop_vars("x"), line(range(5), x=SECONDS), 1_700_000_090),
    "nearest_second": (lambda a, t: a.sel(x=t, method="nearest"), line(range(5), x=SECONDS), 1_700_000_091),
    "label_of_a_tenth": (lambda a: a.sel(x=a.idxmax("x")).drop_vars("x"), line([1, 5], x=[0.1, 0.2])),
    "dims_named_like_arguments": (lambda a: a.interp(original=[0.5]).shift(obj=1), line([1, 2], x=[0, 1]).rename(x="original").expand_dims(method=2, obj=2)),
}  # fmt: skip


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", CASES)
@pytest.mark.sampled
def test_gives_numpys_answer(name):
    assert_as_on_numpy(*CASES[name])


def test_a_python_int_outside_the_dtype_raises_as_in_numpy_2():
    for f in (lambda a: a + 300, lambda a: -1 % a, lambda a: np.maximum(a, 300)):
        with pytest.raises(OverflowError, match="out of bounds for uint8"):
            f(xjax.to_jax(line([1], "uint8")))


def test_signed_and_unsigned_integers_are_right_or_refused_with_a_fix():
    def add(a):
        return a + line([-2], "int32")

    small, large = (xjax.to_jax(line([x], "uint32")) for x in (1, 3e9))
    assert add(small).item() == -1
    for run in (
        lambda: add(large),
        lambda: jax.jit(add)(small),
        lambda: large.where(large < 0, line([-2], "int32")),
    ):
        with pytest.raises(XjaxError, match=r"(?s)signed and unsigned.*astype\(float\)"):
            run()
    assert jax.jit(lambda a: add(a.astype(float)))(large).item() == pytest.approx(3e9)


def test_interp_keeps_a_small_value_beside_a_huge_one_and_an_infinity():
    data = xjax.to_jax(line([1e20, 1, INF, INF], x=range(4)).expand_dims(y=1))
    np.testing.assert_allclose(data.interp(x=[1, 1 - 1e-20, 1.5, 2.5])[0], [1, 1, INF, INF])


def test_interp_along_a_dim_of_length_one_gives_its_value():
    data = xjax.to_jax(line([7], x=[2]).expand_dims(y=1))
    np.testing.assert_array_equal(data.interp(x=[2, 3])[0], [7, NAN])


@pytest.mark.parametrize("start", [1000, 1e20])
def test_rolling_exp_forgets_a_large_start(start):
    data = line([start] + [1e-5] * 90)
    want = pd.Series(data.values).ewm(span=2).mean()
    np.testing.assert_allclose(xjax.to_jax(data).rolling_exp(x=2).mean(), want, rtol=1e-4)


def test_rolling_exp_keeps_an_infinity():
    np.testing.assert_array_equal(
        xjax.to_jax(line([1, INF, 2])).rolling_exp(x=3).mean(), [1, INF, INF]
    )


@pytest.mark.parametrize(
    "method", ["lower", "higher", "nearest", "inverted_cdf", "midpoint", "linear"]
)
@pytest.mark.thorough
def test_a_long_quantile_picks_numpys_sample(method):
    q = np.r_[np.arange(101) / 100, 1 / 3, np.pi / 4, 1e-7, 0.09 + 1e-12]
    for size in (10001, 12345, 100_000):
        got = quantiles.quantile(jnp.arange(size, dtype=float), q, skipna=True, method=method)
        np.testing.assert_allclose(got, np.quantile(np.arange(size), q, method=method), 2e-7, 1e-6)


def from_first(a):
    return a.assign_coords({"x": a["x"] - a["x"][0].item()})


TOO_FINE = {
    "idxmax": (lambda a, t: a.idxmax("x"), "argmax"),
    "isel": (lambda a, t: a.isel(x=a.argmax("x")), "drop_vars"),
    "sel": (lambda a, t: a.sel(x=a.x[0].item() + t, method="nearest"), "[0].item()"),
    "interp": (lambda a, t: a.interp(x=a.x[0].item() + t), "[0].item()"),
    "polyval": (
        lambda a, t: xr.polyval(a.x, a.polyfit("x", 1).polyfit_coefficients),
        "start near 0",
    ),
}


@pytest.mark.parametrize("name", TOO_FINE)
def test_labels_that_float32_cannot_tell_apart_are_refused_until_they_start_at_zero(name):
    (f, fix), data = TOO_FINE[name], line([1, 2, 5, 3], x=JULIAN_DAYS)
    with pytest.raises(XjaxError) as error:
        jax.jit(f)(data, 0.05)
    assert fix in message_of(error)
    xr.testing.assert_allclose(
        xjax.to_numpy(jax.jit(f)(from_first(data), 0.05)), f(from_first(data), 0.05)
    )


def test_eagerly_idxmax_gives_such_labels_exactly():
    assert xjax.to_jax(line([1, 2, 5, 3], x=JULIAN_DAYS)).idxmax("x").item() == JULIAN_DAYS[2]


def test_a_trend_on_minutes_has_the_right_slope_but_cannot_be_evaluated():
    data = line(np.arange(24) + 10, x=pd.date_range("2020", periods=24, freq="min"))
    fit = xjax.to_jax(data).polyfit("x", 1).polyfit_coefficients
    assert fit.sel(degree=1).item() == pytest.approx(1 / 60e9, rel=1e-4, abs=0)
    with pytest.raises(XjaxError, match="too coarse"):
        xr.polyval(data.x, fit)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "int8"])
def test_a_traced_python_number_does_not_widen(dtype):
    def fill(a, n):
        return [
            a.where(a > 1, n),
            a.fillna(n),
            a.clip(n),
            a.shift(x=1, fill_value=n),
            a * n,
            xr.where(a > 1, n, a),
        ]

    data = xjax.to_jax(line([1, 2, 3])).astype(dtype)
    assert {each.dtype for each in jax.jit(fill)(data, 7)} == {jnp.dtype(dtype)}


def test_bfloat16_can_be_interpolated_searched_and_used_on_the_host():
    host = line([1, 3, NAN], x=[0, 1, 2])
    data = xjax.to_jax(host, "bfloat16")
    for f in (
        lambda a: a.interp(x=0.5),
        lambda a: a.rolling(x=2, min_periods=1).argmax(),
        lambda a: a.interp_like(a[:1]),
    ):
        assert_same(f(data), f(xjax.to_jax(host)))
    assert float(xjax.to_numpy(data).mean()) == 2
    assert float(jax.jit(lambda a: xjax.callback(lambda x: x.mean(), a, like=a.sum()))(data)) == 2


@pytest.mark.parametrize(
    "call",
    [
        lambda a: a.interp(x=[9], kwargs={"fillvalue": 0}),
        lambda a: a.interp(x=[9], kwargs={"bounds_error": True}),
        lambda a: a.interpolate_na("x", maxgap=1),
        lambda a: a.interpolate_na("x", "nearest", bounds_error=True),
        lambda a: a.interpolate_na("x", fill_value=[1, 2, 3]),
        lambda a: a.rolling(x=2).sum(ddof=1),
        lambda a: a.groupby("x").mean(typo=1),
    ],
)
def test_an_option_that_numpy_data_rejects_is_rejected(call):
    host = line([NAN, 1, NAN, 3], x=range(4))
    for data in (host, xjax.to_jax(host)):
        with (
            xr.set_options(use_bottleneck=False, use_numbagg=False, use_flox=False),
            pytest.raises((TypeError, ValueError)),
        ):
            call(data)


def test_the_variance_of_booleans_in_a_window_is_that_of_floats():
    host = line([True, True, False], bool)
    got = xjax.to_jax(host).rolling(x=2, min_periods=1).var()
    np.testing.assert_array_equal(got, [0, 0, 0.25])


@pytest.mark.parametrize(
    "labels", [pd.CategoricalIndex(list("cab")), pd.Index(list("cab"), object)]
)
def test_the_label_of_one_extreme_keeps_its_dtype(labels):
    data = xjax.to_jax(line([3, 1, 2], x=labels))
    found = data.idxmin("x")
    assert (found.dtype, found.item()) == (object, "a")
    assert data.expand_dims(y=2).idxmin("x", skipna=False).values.tolist() == ["a", "a"]


def test_padding_with_the_maximum_of_complex_numbers_heeds_nan():
    data = xjax.to_jax(line([1 + 1j, NAN, 2j], "complex64"))
    assert np.isnan(data.pad(x=1, mode="maximum").values).tolist() == [1, 0, 1, 0, 1]


def test_booleans_are_looked_up_at_traced_targets():
    flags = line([True, False, True], bool, x=[0, 10, 20])
    data = xr.Dataset({"flag": flags, "value": flags * 2.0}).assign_coords(odd=~flags.variable)
    targets = np.float32([2.5, 12.5, 30])
    got = jax.jit(lambda d, x: d.interp(x=x))(data, targets)
    assert_same(got, data.interp(x=targets))
    both = data.assign(other=("y", [True, False])).assign_coords(y=[0, 1])
    got = jax.jit(lambda d, x: d.interp(x=x, y=[0.2, 0.9]))(both, targets)
    assert_same(got, both.interp(x=targets, y=[0.2, 0.9]))


@pytest.mark.parametrize(
    "use",
    [
        lambda a, w: a * w,
        lambda a, w: a.where(a > 1, w),
        lambda a, w: a.where(w > 0, 0),
        lambda a, w: xr.dot(a, w),
        lambda a, w: a.weighted(w).sum(),
        lambda a, w: xr.concat([a, w], "x"),
        lambda a, w: a.expand_dims(y=2) + w.expand_dims(y=2),
    ],
)
def test_a_host_array_that_is_edited_later_counts_as_it_was(use):
    def f(a):
        weights, total = xr.DataArray(np.zeros(3, "float32"), dims="x"), 0
        for step in range(3):
            weights[:] = step
            total = total + use(a, weights)
        return total

    assert_as_on_numpy(f, line([1, 2, 3]))


def test_a_long_window_counts_complex_cells():
    waves = xr.DataArray(np.where(np.arange(70) % 3, 1j, np.nan).astype("complex64"), dims="x")
    assert_as_on_numpy(lambda a: a.rolling(x=60, min_periods=1).count(), waves)


def test_a_float_bound_lets_the_other_exceed_the_dtype():
    assert_as_on_numpy(lambda a: a.clip(300, 400.5), xr.DataArray(np.uint8([1, 255])))


def test_a_dot_with_half_floats_keeps_large_integers():
    counts, shares = xr.DataArray(np.int32([100_000, 3])), xr.DataArray(np.float16([0, 0.5]))
    assert_as_on_numpy(xr.dot, counts, shares)
