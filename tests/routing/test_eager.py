"""Without jit an operation is one program, and what is remembered of it is never stale."""

import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import xjax
from benchmarks.operations import OPERATIONS, daily
from tests.samples import assert_same, line, needs, series
from xjax._routing import eager

_compiles, _traces = [], []


def _count(name, _, **__):
    if "backend_compile" in name or "jaxpr_trace" in name:
        (_compiles if "backend_compile" in name else _traces).append(name)


jax.monitoring.register_event_duration_secs_listener(_count)


def compiles_of(f, *args):
    before = len(_compiles)
    f(*args)
    return len(_compiles) - before


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.sampled
def test_an_operation_compiles_at_most_twice_and_not_again_for_new_labels(name):
    first = xjax.to_jax(daily(59, 6, 14))
    time = first.time + np.timedelta64(365, "D")
    second = first.assign_coords(time=time, lat=first.lat / 2 + 1, lon=first.lon**1.1)
    assert compiles_of(OPERATIONS[name], first) <= 2
    assert compiles_of(OPERATIONS[name], second) == 0


OTHERS = {
    "integrate": lambda a: a.integrate("lat"),
    "cumulative_integrate": lambda a: a.cumulative_integrate("lon"),
    "polyfit": lambda a: a.polyfit("lat", 1),
    "diff": lambda a: a.diff("time", 2),
    "roll": lambda a: a.roll(lon=3, lat=1),
    "sel": lambda a: a.sel(lat=[80, -3, 40], method="nearest"),
    "idxmax": lambda a: a.idxmax("lat"),
    "rolling.count": lambda a: a.rolling(time=3).count(),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_operations_of_many_steps_take_few_programs(name):
    host = daily(11, 7, 13)
    assert compiles_of(OTHERS[name], xjax.to_jax(host)) <= 4
    assert_same(OTHERS[name](xjax.to_jax(host)), OTHERS[name](host), atol=1e-4)


def assigned(array, key, value):
    array = array.copy(deep=isinstance(array.data, np.ndarray))
    array[key] = value
    return array


SINGLE = {
    "rolling.median": lambda a: a.rolling(time=3).median(),
    "sortby": lambda a: a.sortby(np.cos(9 * a.lat)),
    "floor_divide": lambda a: a // 0.3,
    "assignment": lambda a: assigned(a, {"lat": 3}, 2),
    "assignment to a list": lambda a: assigned(a, {"lat": [0, 1, 3]}, a.variable.dtype.type(2)),
    "set_dims": lambda a: a.variable.set_dims(("lon", "run", "time", "lat")),
}


@pytest.mark.parametrize("name", SINGLE)
def test_these_take_one_program(name):
    host = daily(9, 5, 17)
    assert compiles_of(SINGLE[name], xjax.to_jax(host)) == 1
    assert_same(SINGLE[name](xjax.to_jax(host)), SINGLE[name](host))


def test_new_positions_compile_nothing_and_pick_their_own_cells():
    host = daily(12, 7, 3)
    data = xjax.to_jax(host)
    data.isel(time=[0, 5, 6], lat=1)
    assert compiles_of(data.isel, {"time": [9, 1, 2], "lat": 4}) == 0
    assert_same(data.isel(time=[9, 1, 2], lat=4), host.isel(time=[9, 1, 2], lat=4))


@pytest.mark.parametrize(
    "key",
    [
        lambda i: i,
        lambda i: np.int64(-1 - i),
        lambda i: slice(i, i + 3),
        lambda i: slice(i + 3, i, -1),
        lambda i: np.array([i, 0, i]),
    ],
    ids=["position", "from the end", "slice", "backwards", "array"],
)
def test_a_loop_along_a_dim_compiles_once(key):
    host = daily(13, 3, 2).assign_attrs(units="K")
    data = xjax.to_jax(host)
    data.isel(time=key(0), lon=1)
    for i in range(1, 9):
        assert compiles_of(data.isel, {"time": key(i), "lon": 0}) == 0
        assert_same(data.isel(time=key(i), lon=0), host.isel(time=key(i), lon=0))


@pytest.mark.parametrize("key", [13, -14, np.array([0, 13])], ids=str)
def test_a_position_past_the_end_is_an_error(key):
    with pytest.raises(IndexError):
        xjax.to_jax(daily(13, 3, 2)).variable[key, :, :]


def test_an_array_of_positions_may_be_reused_at_once():
    data, positions = xjax.to_jax(line([5, 6, 7])), np.int32([2, 0])
    picked = data.isel(x=positions)
    positions[:] = 1
    assert picked.values.tolist() == [7, 5]


def test_arithmetic_with_new_numbers_compiles_nothing():
    host = line([1.5, np.nan, -3, 0, 8, 9, 1])
    data, steps = xjax.to_jax(host), lambda a, x: (x - a * x) // x > a % x
    steps(data, 0.5), steps(data, 1)
    for x in 2.5, -0.0, np.inf, 3, -(2**30):
        assert compiles_of(steps, data, x) == 0
        with np.errstate(all="ignore"):
            assert_same(steps(data, x), steps(host, x))


def test_the_first_repeat_of_a_call_is_not_traced_again():
    data = xjax.to_jax(daily(5, 4, 9))
    for f in lambda a: a.mean("time"), lambda a: a.weighted(a.lat + 90).std(), np.exp:
        f(data)
        before = len(_traces)
        assert data.attrs == data.lat.attrs == {}  # to read them changes them from None
        f(data)
        assert len(_traces) == before


@needs("cftime")
@pytest.mark.parametrize("days", [40, 1500])
def test_dates_of_another_calendar_do_not_break_a_program_up(days):
    time = xr.date_range("2001", periods=days, calendar="360_day", use_cftime=True)
    host = daily(days, 3, 2).assign_coords(time=time)
    for name in "weighted(area).std", 'resample(time="MS").mean':
        assert compiles_of(OPERATIONS[name], xjax.to_jax(host)) <= 2
        assert_same(OPERATIONS[name](xjax.to_jax(host)), OPERATIONS[name](host))


def test_the_count_sees_each_step_where_steps_run_singly():
    data = xjax.to_jax(daily(7, 3, 5)).assign_coords(height=("lon", jnp.arange(5.0)))
    assert compiles_of(OPERATIONS["weighted(area).std"], data) > 4


def test_the_variables_of_a_dataset_share_their_programs():
    one = xjax.to_jax(daily(9, 3, 5))
    many = xr.Dataset({f"v{i}": one + i for i in range(6)})
    for f in lambda d: d.weighted(d.lat + 90).std("lat"), lambda d: d.groupby("time.day").max():
        assert compiles_of(f, many) <= 2
        assert_same(f(many), f(xjax.to_numpy(many)))


def test_new_numbers_compile_nothing_and_give_their_own_answers():
    data = series([1.0, np.nan, 3.0, 7.0, 8.0], range(5))
    data.fillna(2.5)
    assert compiles_of(data.fillna, 4.5) == 0
    assert [float(data.fillna(x)[1]) for x in (2.5, 4.5, 2.5)] == [2.5, 4.5, 2.5]


def profile():
    return xr.DataArray(np.float32([[1, 2, 4], [3, 5, 6]]), {"x": [0.0, 1, 3]}, ("y", "x"), "t")


EDITS = {
    "weights": lambda a, w: w.values.__setitem__(0, 9),
    "name": lambda a, w: setattr(a, "name", "u"),
    "attrs": lambda a, w: a.attrs["range"].append(3),
    "coord": lambda a, w: a.height.values.__setitem__(0, -1),
    "encoding": lambda a, w: a.height.encoding.update(dtype="int16"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_between_two_calls_is_seen(edit):
    host = profile().assign_coords(height=("y", [10, 20])).assign_attrs(range=[1, 2])
    results = []
    for data in (host.copy(deep=True), xjax.to_jax(host.copy(deep=True))):
        weights = xr.DataArray([1.0, 2, 3], dims="x")
        earlier = data.weighted(weights).mean("x", keep_attrs=True).copy(deep=True)
        EDITS[edit](data, weights)
        results.append((earlier, data.weighted(weights).mean("x", keep_attrs=True)))
    for want, got in zip(*results, strict=True):
        assert_same(got, want)
        assert got.height.encoding == want.height.encoding


def test_editing_a_result_does_not_reach_the_next():
    data = xjax.to_jax(profile().assign_coords(height=("y", [10, 20])).assign_attrs(range=[1]))
    first = data.weighted(data.x).sum("x", keep_attrs=True)
    first.height.values[0] = -1
    first.attrs["range"].append(2)
    again = data.weighted(data.x).sum("x", keep_attrs=True)
    assert (again.height[0], again.attrs) == (10, {"range": [1]})


def test_xarrays_options_and_x64_are_heeded_on_each_call(request):
    data = series([1, 2, 4], dtype="int32", units="K")
    for keep in True, False, True:
        with xr.set_options(keep_attrs=keep):
            assert bool(data.weighted(data.x).mean().attrs) == keep
    assert data.mean().dtype == "float32"
    request.getfixturevalue("x64")
    assert data.mean().dtype == "float64"


def test_options_that_are_jax_arrays_are_read_on_each_call():
    data = series([1.0, 2.0, 3.0])
    medians = [float(data.quantile(jnp.array(q))) for q in (0.0, 0.5)]
    assert medians == [1, 2]
    at = [float(data.interp(x=jnp.array([x]))[0]) for x in (15.0, 25.0)]
    assert at == [1.5, 2.5]


CHECKS = {
    "All-NaN slice": (lambda a: a.argmax("x"), [np.nan] * 4),
    "bounds_error": (
        lambda a: a.interpolate_na("x", method="slinear", bounds_error=True),
        [np.nan, 1, 2, 3],
    ),
    "needs 4 points": (lambda a: a.interpolate_na("x", method="cubic"), [0, np.nan, 2, 3]),
    "finite values": (lambda a: a.interp(x=[0.5], method="pchip"), [0, np.inf, 2, 3]),
    "negative integer powers": (lambda a: np.power(2, a.astype(int)), [0, 1, -2, 3]),
}


@needs("scipy")
@pytest.mark.parametrize("words", CHECKS)
def test_a_check_on_values_is_made_on_each_call(words):
    f, wrong = CHECKS[words]
    for _ in range(2):
        f(xjax.to_jax(line([0, 1, 2, 3], x=range(4))))
        with pytest.raises(ValueError, match=words):
            f(xjax.to_jax(line(wrong, x=range(4))))


def test_coords_on_jax_are_compared_by_their_values():
    a = xjax.to_jax(profile()).assign_coords(height=("y", jnp.array([1, 2])))
    b = a.assign_coords(height=("y", jnp.array([1, 3])))
    assert "height" in xr.cov(a, a, "x").coords
    assert "height" not in xr.cov(a, b, "x").coords


def test_an_attr_of_an_unknown_class_stays_the_same_object():
    marker = object()
    data = series().assign_attrs(source=marker)
    assert data.mean(keep_attrs=True).source is marker


def test_large_host_weights_are_read_on_each_call():
    data = xr.DataArray(jnp.arange(70_000.0), dims="x")
    weights = xr.DataArray(np.zeros(70_000), dims="x")
    for position in 5, 60_000:
        weights[:], weights[position] = 0, 1
        assert data.weighted(weights).mean() == position


def test_no_data_is_kept_alive():
    data = xjax.to_jax(daily(5, 3, 2))
    results = [data.mean("time"), data.weighted(data.lat).std(), data.groupby("time.day").sum()]
    held = [weakref.ref(each.data) for each in (data, *results)]
    del data, results
    gc.collect()
    assert [each() for each in held] == [None] * 4


def test_a_fit_compiles_nothing_for_new_labels():
    first, second = (xjax.to_jax(line(np.arange(8) ** 2, x=np.arange(8.0) + i)) for i in (0, 1))
    first.polyfit("x", 1)
    assert compiles_of(second.polyfit, "x", 1) == 0


def test_a_quantile_keeps_attrs_where_there_are_none():
    a = xr.DataArray([1.0, 2.0, 4.0], dims="x")
    assert_same(xjax.to_jax(a).quantile(0.5, keep_attrs=True), a.quantile(0.5, keep_attrs=True))


@pytest.mark.parametrize("on_jax", ["nothing", "data", "weights"])
def test_a_weighted_reduction_is_traced_only_for_jax_data(on_jax):
    data = xr.Dataset({"a": ("x", [1.0, 2, 4])})
    weights = xr.DataArray([1.0, 0, 1], dims="x")
    data = xjax.to_jax(data) if on_jax == "data" else data
    weights = xjax.to_jax(weights) if on_jax == "weights" else weights
    eager.trace_cache.clear()
    before = len(_traces)
    mean = data.weighted(weights).mean()
    assert (len(_traces) > before) == (on_jax != "nothing")
    assert mean.a == 2.5
