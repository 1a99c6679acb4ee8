"""`scan` and `vmap` keep time. The answers come from Python loops on NumPy data."""

import haiku as hk
import jax
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.dynamic.test_reads import HOUR, NORMALS, STARTS, batch, later
from tests.samples import assert_same, counting, dated, message_of


def looped(f, carry, xs, dim, reverse=False):
    ys = {}
    for i in range(xs.sizes[dim])[:: -1 if reverse else 1]:
        carry, ys[i] = f(carry, xs.isel({dim: i}))
    return carry, [ys[i] for i in sorted(ys)]


def assert_slices(stacked, slices, dim, ignore=()):
    for i, want in enumerate(slices):
        got = stacked.isel({dim: i}).drop_vars(ignore)
        assert_same(got, want.drop_vars(ignore, errors="ignore"), atol=1e-4)


def forced(x):
    normal = NORMALS.sel(dayofyear=x.time.dt.dayofyear, drop=True)
    return x * np.cos(x.time.dt.hour * x.lat) + x.valid.dt.day - normal


@pytest.mark.parametrize("kind", ["numpy", "360_day"])
def test_each_slice_reads_its_own_coords_and_compiles_once(kind):
    def both(a):
        scanned = xjax.scan(lambda c, x: (c, forced(x)), 0.0, a, dim="time", keep_coords=True)
        return scanned[1], xjax.vmap(forced, "time", keep_coords=True)(a)

    step, traces = counting(both, xjax.jit, dynamic="time")
    for run, start in [(both, STARTS[0]), *((step, start) for start in STARTS)]:
        data = batch(start, kind)
        for got in run(data):
            assert_slices(got, [forced(each) for each in data], "time")
            assert got.indexes["time"].equals(data.indexes["time"])
    assert len(traces) == 2


def test_nested_maps_and_scans_read_both_their_dims():
    def rollout(column):
        def step(c, x):
            return c, x * x.valid.dt.hour + x.x + x.time.dt.hour

        return xjax.scan(step, 0.0, column, dim="time", keep_coords=True)[1]

    step = xjax.jit(xjax.vmap(rollout, "x", keep_coords=True), dynamic="time")
    for a in map(batch, STARTS[:2]):
        assert_same(step(a).transpose(*a.dims), a * a.valid.dt.hour + a.x + a.time.dt.hour)


def test_a_slice_may_relabel_its_result():
    data = batch(STARTS[0])
    got = xjax.vmap(lambda x: x.assign_coords(time=later(x.time)), "time", keep_coords=True)(data)
    assert_same(got, data.assign_coords(time=later(data.time)))
    assert got.sel(time=later(data.time[0])).x.size == 3


@pytest.mark.parametrize("read", [lambda x: x.time.dt.hour, lambda x: x["time.hour"]])
def test_the_error_for_an_absent_coord_names_the_option(read):
    for run in (
        lambda: xjax.vmap(read, "time")(dated()),
        lambda: xjax.scan(lambda c, x: (c, read(x)), 0.0, dated(), dim="time"),
    ):
        with pytest.raises((AttributeError, KeyError)) as error:
            run()
        assert "keep_coords=True" in message_of(error)


def swallowing(x):
    try:
        return x * x.time.dt.hour.item()
    except ValueError:
        return x


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x if x.time.dt.hour > 6 else -x,
        lambda x: x * x.time.dt.hour.values,
        lambda x: x * x.time.equals(dated().time[0]),
        lambda x: x[: x.time.dt.hour.data // 6],
        swallowing,
    ],
)
def test_a_read_that_differs_between_slices_is_refused(f):
    with pytest.raises(ValueError, match="labels of 'time' differ from part to part"):
        xjax.vmap(f, "time", keep_coords=True)(dated())


def test_a_read_that_is_the_same_in_all_slices_works_and_slices_print():
    printed = []

    def f(x):
        printed.append(repr(x))
        return x * int(x.time.dt.year)

    step = xjax.jit(xjax.vmap(f, "time", keep_coords=True), dynamic="time")
    for year in (2020, 2021):
        assert_same(step(dated(str(year))), dated(str(year)) * year)
    assert "differs from slice to slice" in printed[0]


def windows(start):
    """Two cases of four leads."""
    first = xr.DataArray(xr.date_range(start, periods=2, freq="31h").values, dims="batch")
    lead = xr.DataArray(np.arange(4) * np.timedelta64(6 * 3600 * 10**9, "ns"), dims="lead")
    values = np.random.default_rng(0).normal(size=(2, 4)).astype("float32")
    return xr.DataArray(values, {"lead": lead, "valid_time": first + lead}, ("batch", "lead"))


@pytest.mark.parametrize("keep_coords", [False, True])
@pytest.mark.parametrize("f", [lambda c, x: c + x, lambda c, x: c + x.data], ids=["met", "unmet"])
def test_the_valid_times_of_xs_win_over_those_of_the_carry(f, keep_coords):
    def rollout(data):
        state, forcings = data.isel(lead=0).drop_vars("lead"), data.isel(lead=slice(1, None))
        return xjax.scan(
            lambda c, x: (f(c, x),) * 2, state, forcings, dim="lead", keep_coords=keep_coords
        )

    step = xjax.jit(rollout, dynamic="valid_time")
    for run, start in [(rollout, STARTS[0]), (step, STARTS[0]), (step, STARTS[1])]:
        data = windows(start)
        final, forecast = run(data)
        assert_same(
            forecast.transpose(*data.dims), data.cumsum("lead").assign_coords(data.coords)[:, 1:]
        )
        want, _ = looped(
            lambda c, x: (f(c, x), None), data[:, 0].drop_vars("lead"), data[:, 1:], "lead"
        )
        assert all(final[name].equals(want[name]) for name in final.coords)


def test_a_step_may_not_read_a_date_that_its_carry_loses():
    data = windows(STARTS[0]).drop_vars("lead")
    with pytest.raises(ValueError, match="reads the carry's 'valid_time', but returns a carry"):
        xjax.scan(lambda c, x: (c * c.valid_time.dt.hour + x, None), data[:, 0], data, dim="lead")


def test_a_coord_of_xs_does_not_come_back_on_cells_that_have_moved():
    data = batch(STARTS[0])
    _, got = xjax.scan(lambda c, x: (c, x.drop_vars("valid")[::-1]), 0.0, data, dim="time")
    assert "valid" not in got.coords and "lat" in got.coords


@pytest.mark.parametrize("keep_coords", [False, True])
def test_the_final_carry_keeps_its_start_date_only_if_the_loop_does(keep_coords):
    data = dated()
    for f in (lambda c, x: (c + x, None), lambda c, x: (c + x.data, None)):
        final, _ = xjax.scan(f, data[0], data[1:], dim="time", keep_coords=keep_coords)
        assert_same(final, looped(f, data[0], data[1:], "time")[0])


def advancing(state, x):
    state = state + x.data * state.time.dt.hour
    state = state.assign_coords(time=later(state.time))
    return state, state


def sliding(window, x):
    latest = window.isel(time=[-1])
    new = latest * latest.time.dt.hour / 24 - window.isel(time=0, drop=True) + x.data
    window = xr.concat([latest, new.assign_coords(time=later(latest.time))], "time")
    return window, window.isel(time=-1)


@pytest.mark.parametrize(
    ("f", "first", "kind", "options"),
    [
        (advancing, 0, "numpy", {"remat": True}),
        (advancing, 0, "360_day", {"reverse": True}),
        (sliding, slice(2), "numpy", {}),
        (sliding, slice(2), "360_day", {}),
    ],
)
def test_a_carry_advances_its_own_labels(f, first, kind, options):
    xs = xr.DataArray(np.arange(5, dtype="float32"), dims="step")

    def rollout(state):
        return xjax.scan(f, state, xs, dim="step", **options)

    (step, traces), counts = counting(rollout, xjax.jit, dynamic="time"), set()
    for run, start in [(step, STARTS[0]), (step, STARTS[1]), (rollout, STARTS[2])]:
        state = batch(start, kind).drop_vars(["lat", "valid"])[first]
        (final, ys), (want, slices) = run(state), looped(f, state, xs, "step", "reverse" in options)
        assert_same(final, want, atol=1e-4)
        assert_slices(ys, slices, "step")
        counts.add(len(traces))
    assert counts == {2}


def test_a_carry_that_advances_labels_the_dim_of_the_results():
    _, ys = xjax.scan(
        lambda c, _: advancing(c, xr.DataArray(1.0)), dated()[0], dim="time", length=3
    )
    assert ys.indexes["time"].equals(dated().indexes["time"][1:])


def test_a_window_takes_the_labels_of_each_slice_and_selects_by_them():
    def f(window, x):
        new = x + window.sel(time=x.time - 6 * HOUR, drop=True)
        return xr.concat([window[1:], new.expand_dims("time")], "time"), new

    def rollout(a):
        return xjax.scan(f, a[:2], a[2:], dim="time", keep_coords=True)

    step = xjax.jit(rollout, dynamic="time")
    for data in (dated(start, periods=6) for start in STARTS[:2]):
        (final, ys), (want, slices) = step(data), looped(f, data[:2], data[2:], "time")
        assert_same(final, want)
        assert_slices(ys, slices, "time")


def test_the_gradient_goes_through_a_carry_that_advances():
    def loss(gain, scan):
        xs = xr.DataArray(np.ones(3, "float32"), dims="step") * gain
        return (scan(advancing, dated()[1], xs, dim="step")[0] ** 2).sum()

    slope = xjax.grad(loss)(0.5, xjax.scan)
    assert float(slope) == pytest.approx(
        float(loss(0.6, looped) - loss(0.4, looped)) / 0.2, rel=1e-4
    )


def test_a_carry_that_reads_its_labels_into_python_to_advance_them_is_refused():
    def f(c, _):
        return c.assign_coords(time=c.time.values + HOUR), None

    with pytest.raises(ValueError, match="labels of 'time' differ from part to part"):
        xjax.scan(f, dated()[0], dim="step", length=3)


def test_haiku_keeps_time_too():
    xs = xr.DataArray(np.ones(3, "float32"), {"step": [1, 2, 3]})

    @hk.without_apply_rng
    @hk.transform
    def model(state):
        def f(c, x):
            gain = hk.get_parameter("gain", (), init=hk.initializers.Constant(2))
            return advancing(c, x * x.step * gain)

        final, _ = xjax.haiku.scan(f, state, xs, dim="step", keep_coords=True)
        return xjax.haiku.vmap(lambda cell: cell * cell.x, "x", keep_coords=True)(final)

    params, apply = model.init(None, dated()[0]), xjax.jit(model.apply, dynamic="time")
    for state in (dated(start)[0] for start in STARTS[:2]):
        want, _ = looped(advancing, state, xs * xs.step * 2, "step")
        assert_same(apply(params, state), want * want.x)


def test_a_callback_gets_the_labels_of_each_step():
    def on_host(x):
        return x * x.time.values.astype("datetime64[h]").astype(int).item() % 7

    data = xr.ones_like(dated())
    _, ys = xjax.scan(
        lambda c, x: (c, xjax.callback(on_host, x, like=x)), 0.0, data, dim="time", keep_coords=True
    )
    assert_slices(jax.device_get(ys), [on_host(each) for each in data], "time")


def test_scan_and_vmap_pass_jaxs_check_for_leaked_tracers():
    def step(total, x):
        return total + x * x.time.dt.hour, x

    def f(a):
        doubled = xjax.vmap(lambda x: x * 2, "time", keep_coords=True)(a)
        return xjax.scan(step, a.sum("time"), doubled, dim="time", keep_coords=True)[0]

    with jax.checking_leaks():
        got = xjax.jit(f, dynamic="time")(dated())
    assert_same(got, (dated() * (1 + 2 * dated().time.dt.hour)).sum("time"), atol=1e-4)


def test_no_steps_give_no_labels():
    final, ys = xjax.scan(lambda c, x: (c + x, x), dated()[0], batch(STARTS[0])[:0], dim="time")
    assert ys.sizes["time"] == 0 and ys.valid.shape == (0, 3)
    np.testing.assert_array_equal(final, dated()[0])
